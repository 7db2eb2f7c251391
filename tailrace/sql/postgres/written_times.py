"""Times and zones as they are written in SQL. DuckDB reads only ISO 8601 right: it would drop a PM in silence."""

import re

import pyarrow as pa
from sqlglot import exp

from tailrace.duck.quoting import raising
from tailrace.formats.values.render import render
from tailrace.formats.values.times import parse_times
from tailrace.formats.values.zones import OFFSETS, named_zone
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.feeds import TextLayout
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees

_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d{1,6})?)?"
_ZONE = r"(z|[+-](0\d|1[0-5])(:?\d\d)?| utc| [a-z_]+/[a-z_/-]+)"
_ISO = rf"(?i)\s*(\d{{4,6}}-\d\d?-\d\d?([ t]{_CLOCK}|[ t]\d\d:\d\d:\d\d(\.\d{{1,6}})?{_ZONE})?|-?infinity|epoch)\s*"


def _iso(target: SqlType) -> str:
    return rf"\s*{_CLOCK}\s*" if target == types.TIME else _ISO


def is_iso(text: str, target: SqlType) -> bool:
    return bool(re.fullmatch(_iso(target), text, re.ASCII))


def as_iso(text: str, target: SqlType) -> str:
    """A timestamptz that names no zone comes out with none, and so is read in the session's."""
    if is_iso(text, target):
        return text

    def read(kind: SqlType, zone: str = "UTC") -> str | None:
        times = parse_times(pa.array([text]), kind, TextLayout(zone=zone, date_order="MDY"))
        found: str | None = render(times, kind)[0].as_py()
        return found

    is_local = target == types.TIMESTAMPTZ and read(target) != read(target, "Asia/Tokyo")
    if found := read(types.TIMESTAMP if is_local else target) or (target == types.TIME and read(types.TIMESTAMP)):
        return found.rpartition(" ")[2] if target == types.TIME else found
    if before := re.fullmatch(r"(?i)(\d{4}-\d\d-\d\d)(.*) bc", text):
        return f"{before[1]} (BC){before[2]}"
    raise SqlError(SqlState.INVALID_DATETIME, f'invalid input syntax for type {target}: "{text[:100]}"')


def iso_reader(target: SqlType) -> str:
    """Return a template for text that is no constant."""
    error = raising(SqlState.INVALID_DATETIME, f'invalid input syntax for type {target}: "', """left($1, 100) || '"'""")
    shape = _iso(target).replace(r"\d{1,6})", r"\d+)")
    return f"CASE WHEN $1 IS NULL OR regexp_full_match($1, '{shape}') THEN $1 ELSE {error} END"


def at_time_zone(value: exp.Expr, zone: exp.Expr) -> exp.Expr:
    """To DuckDB, BST is Bangladesh's time, and CET has a summer."""
    is_local = kinds.type_of(value) == types.TIMESTAMP
    result = types.TIMESTAMPTZ if is_local else types.TIMESTAMP
    if kinds.type_of(value) == types.TIME:
        raise not_built("a time of day AT TIME ZONE", position=trees.position_of(value))
    value = value if is_local else trees.cast(value, types.TIMESTAMPTZ.duck)
    if not zone.is_string:
        unknown = raising(SqlState.FEATURE_NOT_SUPPORTED, "a zone that is no constant must be UTC or a full name")
        template = f"timezone(CASE WHEN $2 IS NULL OR regexp_matches($2, '(?i)/|^utc$') THEN $2 ELSE {unknown} END, $1)"
        return kinds.template(template, result, value, zone)
    if offset := OFFSETS.get(zone.name.lower()):
        shift = f"to_microseconds({offset})"
        template = f"timezone('UTC', $1 - {shift})" if is_local else f"timezone('UTC', $1) + {shift}"
        return kinds.template(template, result, value)
    if (name := "UTC" if offset == 0 else named_zone(zone.name)) is None:
        hint = "Use a name such as 'Europe/Paris', or a usual abbreviation."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'time zone "{zone.name}" not recognized', hint=hint)
    return kinds.declare(exp.AtTimeZone(this=value, zone=exp.Literal.string(name)), result)
