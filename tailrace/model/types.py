"""SQL types, each with its name in PostgreSQL, in DuckDB and in Arrow."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa

from tailrace.model.errors import not_built

MAX_PRECISION = 38
"""Of a numeric(p, s), which is a DECIMAL to DuckDB."""
# A plain numeric, as `functions.numeric` holds it.
_PLAIN_DUCK = "STRUCT(digits VARCHAR, scale SMALLINT)"
_PLAIN_ARROW = pa.struct([("digits", pa.string()), ("scale", pa.int16())])


class Facts(NamedTuple):
    """`short_name`, the oids, `size` and `category` are those of PostgreSQL's pg_type."""

    duck: str
    arrow: pa.DataType
    short_name: str
    oid: int
    array_oid: int
    size: int
    category: str


# Of the types that DuckDB holds alike, the first is the one that it means.
FACTS = {
    "boolean": Facts("BOOLEAN", pa.bool_(), "bool", 16, 1000, 1, "B"),
    "smallint": Facts("SMALLINT", pa.int16(), "int2", 21, 1005, 2, "N"),
    "integer": Facts("INTEGER", pa.int32(), "int4", 23, 1007, 4, "N"),
    "bigint": Facts("BIGINT", pa.int64(), "int8", 20, 1016, 8, "N"),
    "real": Facts("FLOAT", pa.float32(), "float4", 700, 1021, 4, "N"),
    "double precision": Facts("DOUBLE", pa.float64(), "float8", 701, 1022, 8, "N"),
    "numeric": Facts(_PLAIN_DUCK, _PLAIN_ARROW, "numeric", 1700, 1231, -1, "N"),
    "text": Facts("VARCHAR", pa.string(), "text", 25, 1009, -1, "S"),
    "character varying": Facts("VARCHAR", pa.string(), "varchar", 1043, 1015, -1, "S"),
    "character": Facts("VARCHAR", pa.string(), "bpchar", 1042, 1014, -1, "S"),
    "date": Facts("DATE", pa.date32(), "date", 1082, 1182, 4, "D"),
    "time": Facts("TIME", pa.time64("us"), "time", 1083, 1183, 8, "D"),
    "timestamp": Facts("TIMESTAMP", pa.timestamp("us"), "timestamp", 1114, 1115, 8, "D"),
    "timestamptz": Facts("TIMESTAMP WITH TIME ZONE", pa.timestamp("us", "UTC"), "timestamptz", 1184, 1185, 8, "D"),
    "interval": Facts("INTERVAL", pa.month_day_nano_interval(), "interval", 1186, 1187, 16, "T"),
    "uuid": Facts("UUID", pa.string(), "uuid", 2950, 2951, 16, "U"),
    "bytea": Facts("BLOB", pa.binary(), "bytea", 17, 1001, -1, "U"),
    "json": Facts("JSON", pa.string(), "json", 114, 199, -1, "U"),
    "jsonb": Facts("JSON", pa.string(), "jsonb", 3802, 3807, -1, "U"),
    "inet": Facts("VARCHAR", pa.string(), "inet", 869, 1041, -1, "I"),
    "cidr": Facts("VARCHAR", pa.string(), "cidr", 650, 651, -1, "I"),
    "name": Facts("VARCHAR", pa.string(), "name", 19, 1003, 64, "S"),
    '"char"': Facts("VARCHAR", pa.string(), "char", 18, 1002, 1, "Z"),
    "oid": Facts("BIGINT", pa.int64(), "oid", 26, 1028, 4, "N"),
    "regproc": Facts("BIGINT", pa.int64(), "regproc", 24, 1008, 4, "N"),
    "regclass": Facts("BIGINT", pa.int64(), "regclass", 2205, 2210, 4, "N"),
    "regtype": Facts("BIGINT", pa.int64(), "regtype", 2206, 2211, 4, "N"),
    "regnamespace": Facts("BIGINT", pa.int64(), "regnamespace", 4089, 4090, 4, "N"),
    "regrole": Facts("BIGINT", pa.int64(), "regrole", 4096, 4097, 4, "N"),
    "int2vector": Facts("SMALLINT[]", pa.list_(pa.int16()), "int2vector", 22, 1006, -1, "A"),
    "oidvector": Facts("BIGINT[]", pa.list_(pa.int64()), "oidvector", 30, 1013, -1, "A"),
}
_VECTORS = {"int2vector": "smallint", "oidvector": "oid"}
_LONG_NAMES = {
    "time": "time without time zone",
    "timestamp": "timestamp without time zone",
    "timestamptz": "timestamp with time zone",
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
        return SqlType(_VECTORS.get(self.name, self.name), self.length, self.scale)

    @property
    def as_array(self) -> "SqlType":
        return replace(self.element, array=True)

    @property
    def unlimited(self) -> "SqlType":
        """The same with no limit to its length or digits."""
        return replace(self, length=None, scale=None)

    @property
    def long_name(self) -> str:
        return _LONG_NAMES.get(self.name, self.name) + "[]" * self.array

    @property
    def modifier(self) -> int:
        """PostgreSQL's one number for a length, or for a precision and scale."""
        if self.length is None:
            return -1
        return (self.length if self.scale is None else self.length << 16 | self.scale) + 4

    @property
    def is_hidden(self) -> bool:
        """Would DuckDB's type for it pass for one that is printed or compared otherwise?"""
        return self.name != "character varying" and from_duck(self.duck).name != self.name

    @property
    def is_oid(self) -> bool:
        return not self.array and (self.name == "oid" or self.name.startswith("reg"))

    @property
    def duck(self) -> str:
        own = FACTS[self.name].duck if self.scale is None else f"DECIMAL({self.length},{self.scale})"
        return own + "[]" * self.array

    @property
    def arrow(self) -> pa.DataType:
        if self.array:
            return pa.list_(self.element.arrow)
        return FACTS[self.name].arrow if self.scale is None else pa.decimal128(self.length, self.scale)

    @property
    def oid(self) -> int:
        return FACTS[self.name].array_oid if self.array else FACTS[self.name].oid

    @property
    def size(self) -> int:
        return -1 if self.array else FACTS[self.name].size

    @property
    def max_characters(self) -> int | None:
        return self.length if self.is_text else None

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
    def is_decimal(self) -> bool:
        """Is it a numeric(p, s), and not a plain one?"""
        return self.is_numeric and self.scale is not None

    @property
    def is_exact(self) -> bool:
        return self.is_integer or self.is_numeric

    @property
    def is_text(self) -> bool:
        return self.duck == "VARCHAR" and self.name not in ("inet", "cidr")

    @property
    def is_timestamp(self) -> bool:
        return self in (TIMESTAMP, TIMESTAMPTZ)


@dataclass
class Parameter:
    """A value for `$n`. With no `sql_type`, it takes its type from where it stands, like a quoted literal."""

    text: str | None
    sql_type: SqlType | None


BOOLEAN = SqlType("boolean")
SMALLINT = SqlType("smallint")
INTEGER = SqlType("integer")
BIGINT = SqlType("bigint")
REAL = SqlType("real")
DOUBLE = SqlType("double precision")
NUMERIC = SqlType("numeric")
WHOLE_NUMERIC = SqlType("numeric", MAX_PRECISION, 0)
TEXT = SqlType("text")
DATE = SqlType("date")
TIME = SqlType("time")
TIMESTAMP = SqlType("timestamp")
TIMESTAMPTZ = SqlType("timestamptz")
INTERVAL = SqlType("interval")
UUID = SqlType("uuid")
JSON = SqlType("json")
JSONB = SqlType("jsonb")
BYTEA = SqlType("bytea")
INET = SqlType("inet")
NAME = SqlType("name")
BPCHAR = SqlType("character")
"""With no length, each value keeps its own padding. A char(n) is held without any."""

_BY_DUCK_NAME = {facts.duck: SqlType(name) for name, facts in reversed(FACTS.items()) if name not in _VECTORS} | {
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
        return SqlType("numeric", int(digits[1]), int(digits[2]), array)
    if element not in _BY_DUCK_NAME:
        raise not_built(f"a value of type {name.lower()}")
    found = _BY_DUCK_NAME[element]
    return SqlType(found.name, found.length, found.scale, array)


def named(name: str) -> SqlType:
    """Return a type by either of its names in FACTS, with no length.

    >>> print(named("int4[]"))
    integer[]
    """
    element = name.removesuffix("[]")
    element = element if element in FACTS else {facts.short_name: long for long, facts in FACTS.items()}[element]
    return SqlType(element).as_array if name.endswith("[]") else SqlType(element)


def with_oid(oid: int) -> SqlType | None:
    for name, facts in FACTS.items():
        if oid in (facts.oid, facts.array_oid):
            return named(name if oid == facts.oid else f"{name}[]")
    return None
