"""Times and zones as constants in SQL."""

import re
from typing import NamedTuple

import pyarrow as pa

from tailrace.duck import time_forms
from tailrace.functions.times import iso_time
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import HOUR, MINUTE, SECOND
from tailrace.model.types import SqlType
from tailrace.model.zones import OFFSETS, named_zone

_POSIX_ZONE = re.compile(r"(?:[a-z]{3,})?([+-]?)(\d\d?)(?::([0-5]?\d)(?::([0-5]?\d))?)?", re.ASCII)


class Zone(NamedTuple):
    """The clock of a named zone, put forward by some microseconds."""

    name: str
    shift: int = 0


def is_iso(text: str, target: SqlType) -> bool:
    return bool(re.fullmatch(time_forms.plain_shape(target), text, re.ASCII))


def as_iso(text: str, target: SqlType) -> str:
    """A timestamptz that names no zone comes out with none, and so is read in the session's."""
    if is_iso(text, target):
        return text
    return str(iso_time(pa.array([text]), pa.array([target.name]), pa.array([True]))[0].as_py())


def zone_of(text: str) -> Zone:
    """To DuckDB, BST is Bangladesh's time, and CET has a summer. As in POSIX, UTC+3 and +3 lie west of Greenwich."""
    if (offset := OFFSETS.get(text.lower())) is not None:
        return Zone("UTC", offset)
    if posix := _POSIX_ZONE.fullmatch(text.lower()):
        west = sum(int(part or 0) * unit for part, unit in zip(posix.groups()[1:], (HOUR, MINUTE, SECOND), strict=True))
        return Zone("UTC", west if posix[1] == "-" else -west)
    if name := named_zone(text):
        return Zone(name)
    hint = "Use a name such as 'Europe/Paris', or a usual abbreviation."
    if re.fullmatch(r"(?i)[a-z]{2,6}|[^/]*\d[^/]*", text):
        raise not_built(f'the time zone "{text}"', hint)
    raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'time zone "{text}" not recognized', hint=hint)
