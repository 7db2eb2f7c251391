"""SQL types, each with its name in PostgreSQL, in DuckDB and in Arrow."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from tailrace.model.errors import not_built

MAX_PRECISION = 38
# A numeric with no precision keeps this many decimals: few enough that a product of three still has room.
WIDE_SCALE = 9


class _Facts(NamedTuple):
    duck: str
    arrow: pa.DataType
    oid: int
    array_oid: int
    size: int


_FACTS = {
    "boolean": _Facts("BOOLEAN", pa.bool_(), 16, 1000, 1),
    "smallint": _Facts("SMALLINT", pa.int16(), 21, 1005, 2),
    "integer": _Facts("INTEGER", pa.int32(), 23, 1007, 4),
    "bigint": _Facts("BIGINT", pa.int64(), 20, 1016, 8),
    "real": _Facts("FLOAT", pa.float32(), 700, 1021, 4),
    "double precision": _Facts("DOUBLE", pa.float64(), 701, 1022, 8),
    "numeric": _Facts("DECIMAL", pa.null(), 1700, 1231, -1),
    "text": _Facts("VARCHAR", pa.string(), 25, 1009, -1),
    "character varying": _Facts("VARCHAR", pa.string(), 1043, 1015, -1),
    "date": _Facts("DATE", pa.date32(), 1082, 1182, 4),
    "time": _Facts("TIME", pa.time64("us"), 1083, 1183, 8),
    "timestamp": _Facts("TIMESTAMP", pa.timestamp("us"), 1114, 1115, 8),
    "timestamptz": _Facts("TIMESTAMP WITH TIME ZONE", pa.timestamp("us", "UTC"), 1184, 1185, 8),
    "interval": _Facts("INTERVAL", pa.month_day_nano_interval(), 1186, 1187, 16),
    "uuid": _Facts("UUID", pa.string(), 2950, 2951, 16),
    "json": _Facts("JSON", pa.string(), 114, 199, -1),
}


@dataclass(frozen=True)
class SqlType:
    """`length` is a varchar's limit or a numeric's precision. `array` makes it a list of that type."""

    name: str
    length: int | None = None
    scale: int | None = None
    array: bool = False

    def __str__(self) -> str:
        modifiers = ",".join(str(n) for n in (self.length, self.scale) if n is not None)
        return self.name + (f"({modifiers})" if self.length else "") + "[]" * self.array

    @property
    def element(self) -> "SqlType":
        return SqlType(self.name, self.length, self.scale)

    @property
    def duck(self) -> str:
        digits = f"({self.length or MAX_PRECISION},{self.scale})" if self.name == "numeric" else ""
        return _FACTS[self.name].duck + digits + "[]" * self.array

    @property
    def arrow(self) -> pa.DataType:
        if self.array:
            return pa.list_(self.element.arrow)
        if self.name == "numeric":
            return pa.decimal128(self.length or MAX_PRECISION, self.scale)
        return _FACTS[self.name].arrow

    @property
    def oid(self) -> int:
        return _FACTS[self.name].array_oid if self.array else _FACTS[self.name].oid

    @property
    def size(self) -> int:
        return -1 if self.array else _FACTS[self.name].size

    @property
    def max_characters(self) -> int | None:
        return self.length if self.name == "character varying" and not self.array else None

    @property
    def is_integer(self) -> bool:
        return self in (SMALLINT, INTEGER, BIGINT)

    @property
    def is_float(self) -> bool:
        return self in (REAL, DOUBLE)

    @property
    def is_numeric(self) -> bool:
        return self.name == "numeric" and not self.array

    @property
    def is_text(self) -> bool:
        return self.duck == "VARCHAR"

    @property
    def is_timestamp(self) -> bool:
        return self in (TIMESTAMP, TIMESTAMPTZ)


class Parameter(NamedTuple):
    """A value for `$n`. With no `type_name`, it takes its type from where it stands, like a quoted literal."""

    text: str | None
    type_name: str | None


BOOLEAN = SqlType("boolean")
SMALLINT = SqlType("smallint")
INTEGER = SqlType("integer")
BIGINT = SqlType("bigint")
REAL = SqlType("real")
DOUBLE = SqlType("double precision")
NUMERIC = SqlType("numeric", None, WIDE_SCALE)
WHOLE_NUMERIC = SqlType("numeric", MAX_PRECISION, 0)
TEXT = SqlType("text")
DATE = SqlType("date")
TIME = SqlType("time")
TIMESTAMP = SqlType("timestamp")
TIMESTAMPTZ = SqlType("timestamptz")
INTERVAL = SqlType("interval")
UUID = SqlType("uuid")
JSON = SqlType("json")

_BY_DUCK_NAME = {facts.duck: SqlType(name) for name, facts in reversed(_FACTS.items())} | {
    '"NULL"': TEXT,
    "TINYINT": SMALLINT,
    "UTINYINT": SMALLINT,
    "USMALLINT": INTEGER,
    "UINTEGER": BIGINT,
    "UBIGINT": WHOLE_NUMERIC,
    "HUGEINT": WHOLE_NUMERIC,
}


def from_duck(name: str) -> SqlType:
    """Return the type under which clients see a DuckDB type.

    >>> print(from_duck("DECIMAL(5,2)[]"))
    numeric(5,2)[]
    """
    element, array = name.removesuffix("[]"), name.endswith("[]")
    if digits := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", element):
        precision, scale = map(int, digits.groups())
        unconstrained = precision == MAX_PRECISION and scale >= WIDE_SCALE
        return SqlType("numeric", None if unconstrained else precision, scale, array)
    if element not in _BY_DUCK_NAME:
        raise not_built(f"a value of type {name.lower()}")
    found = _BY_DUCK_NAME[element]
    return SqlType(found.name, found.length, found.scale, array)


def name_of_oid(oid: int) -> str | None:
    """Return the SQL name of a PostgreSQL type, or None if it is not one of ours."""
    for name, facts in _FACTS.items():
        if oid in (facts.oid, facts.array_oid):
            return name if oid == facts.oid else f"{name}[]"
    return None
