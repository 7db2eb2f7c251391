"""Single values in their commonest spellings, for statements' parameters. All else is left to the readers of columns.

A plain text is valid for its type, and means the same to Python, DuckDB and PostgreSQL.
"""

import re
import struct
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

from tailrace.model import types
from tailrace.model.types import SqlType

_MICROSECOND = timedelta(microseconds=1)
_EPOCH, _YEAR_2000 = datetime(1970, 1, 1), datetime(2000, 1, 1)
_DATE = r"\d{4}-\d\d-\d\d"
_TIMESTAMP = _DATE + r"[ T]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?"


def _shaped(shape: str, read: Callable[[str], object]) -> Callable[[str], object]:
    pattern = re.compile(shape, re.ASCII)

    def checked(text: str) -> object:
        if not pattern.fullmatch(text):
            raise ValueError
        return read(text)

    return checked


def _integer(bits: int) -> Callable[[str], object]:
    def read(text: str) -> int:
        if not -(1 << bits - 1) <= (number := int(text)) < 1 << bits - 1:
            raise ValueError
        return number

    return _shaped(r"-?\d{1,19}", read)


def _microseconds(text: str) -> int:
    time = datetime.fromisoformat(text)
    return (time.replace(tzinfo=None) - _EPOCH - (time.utcoffset() or timedelta())) // _MICROSECOND


READERS: dict[SqlType, Callable[[str], object]] = {
    types.BOOLEAN: _shaped("t|f|true|false", lambda text: text[0] == "t"),
    types.SMALLINT: _integer(16),
    types.INTEGER: _integer(32),
    types.BIGINT: _integer(64),
    # With so few digits, rounding to a double first changes no real.
    types.REAL: _shaped(r"-?\d{1,7}(\.\d{1,7})?", float),
    types.DOUBLE: _shaped(r"-?\d{1,20}(\.\d{1,24})?(e-0\d)?", float),
    types.NUMERIC: _shaped(r"-?\d{1,18}(\.\d{1,9})?", Decimal),
    types.TEXT: str,
    SqlType("character varying"): str,
    types.UUID: _shaped(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", str),
    types.DATE: _shaped(_DATE, date.fromisoformat),
    types.TIMESTAMP: _shaped(_TIMESTAMP, _microseconds),
    types.TIMESTAMPTZ: _shaped(_TIMESTAMP + r"(Z|[+-](0\d|1[0-5])(:[0-5]\d)?)", _microseconds),
}
"""Each returns the value as Arrow takes it, or raises ValueError if the text is not plain."""


def _double(number: float) -> str | None:
    return repr(number).removesuffix(".0") if number == 0 or 1e-4 <= abs(number) < 1e15 else None


def _timestamp(microseconds: int) -> str:
    return (_YEAR_2000 + microseconds * _MICROSECOND).isoformat(" ", "microseconds").rstrip("0").removesuffix(".")


_BINARY: dict[SqlType, tuple[str, Callable[..., str | None]]] = {
    types.BOOLEAN: ("?", lambda value: "t" if value else "f"),
    types.SMALLINT: ("!h", str),
    types.INTEGER: ("!i", str),
    types.BIGINT: ("!q", str),
    types.DOUBLE: ("!d", _double),
    types.UUID: ("16s", lambda data: str(UUID(bytes=data))),
    types.DATE: ("!i", lambda days: str(_YEAR_2000.date() + timedelta(days))),
    types.TIMESTAMP: ("!q", _timestamp),
    types.TIMESTAMPTZ: ("!q", lambda microseconds: f"{_timestamp(microseconds)}+00"),
}


def binary_as_text(data: bytes, sql_type: SqlType) -> str | None:
    """Return what `binary.read_as_text` would, or None to leave the value to that."""
    try:
        layout, spell = _BINARY[sql_type]
        return spell(*struct.unpack(layout, data))
    except (KeyError, struct.error, OverflowError):
        return None
