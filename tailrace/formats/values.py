"""Text as typed values, a column at a time, where any value may be bad.

DuckDB's casts accept more than PostgreSQL does ('1.5' as an integer, '1_0', '0x10'), so each value must
first have the shape of its type.
"""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import calculator
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import UTC, format_duration
from tailrace.model.types import SqlType

TRUE_WORDS = ("t", "tr", "tru", "true", "y", "ye", "yes", "on", "1")
FALSE_WORDS = ("f", "fa", "fal", "fals", "false", "n", "no", "of", "off", "0")

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_NOT_FINITE = r"[+-]?(inf|infinity|nan)"
_DATE = r"\d{4}-\d\d?-\d\d?"
_TIME = r"\d\d?:\d\d(:\d\d(\.\d*)?)?"
_ZONE = r"(z|utc|[+-]\d\d(:?\d\d)?)"
_TIMESTAMP = rf"{_DATE}([ t](\d\d|{_TIME}) ?{_ZONE}?)?"
_SHAPES = {
    "smallint": r"[+-]?\d+",
    "integer": r"[+-]?\d+",
    "bigint": r"[+-]?\d+",
    "real": f"{_NUMBER}|{_NOT_FINITE}",
    "double precision": f"{_NUMBER}|{_NOT_FINITE}",
    "numeric": _NUMBER,
    "date": _TIMESTAMP,
    "time": _TIME,
    "timestamp": _TIMESTAMP,
    "timestamptz": _TIMESTAMP,
}
# DuckDB wants seconds before a zone, and no space there.
_TIMESTAMP_SPELLINGS = (
    (rf"(?i)^({_DATE})[ t]", r"\1 "),
    (r"^(\S+ \d\d)($|[^:\d])", r"\1:00\2"),
    (r"^(\S+ \d\d?:\d\d)($|[^:\d])", r"\1:00\2"),
    (r"(?i) ?(z|utc)$", "+00"),
    (r" ([+-])", r"\1"),
)
_TIME_TYPES = (types.DATE, types.TIME, types.TIMESTAMP, types.TIMESTAMPTZ, types.INTERVAL)


def parse_values(text: pa.StringArray, sql_type: SqlType, zone: str = UTC) -> pa.Array:
    """Return the values, with NULL also where the text is not valid for the type."""
    if sql_type.is_text:
        if sql_type.max_characters is None:
            return text
        return pc.if_else(pc.less_equal(pc.utf8_length(text), sql_type.max_characters), text, None)
    if sql_type != types.JSON:
        text = pc.ascii_trim_whitespace(text)
    if sql_type == types.BOOLEAN:
        place = pc.index_in(pc.ascii_lower(text), pa.array(TRUE_WORDS + FALSE_WORDS))
        return pc.less(place, len(TRUE_WORDS))
    if shape := _SHAPES.get(sql_type.name):
        text = pc.if_else(_matches(text, shape), text, None)
    if shape == _TIMESTAMP:
        for pattern, replacement in _TIMESTAMP_SPELLINGS:
            text = pc.replace_substring_regex(text, pattern, replacement, max_replacements=1)
    cast = f"SELECT TRY_CAST(v AS {sql_type.duck}) FROM parsed"
    values = calculator(zone).query(cast, {"parsed": pa.table({"v": text})}).column(0).combine_chunks()
    if sql_type.is_float:
        values = pc.if_else(pc.or_(pc.is_finite(values), _matches(text, _NOT_FINITE)), values, None)
    return values.cast(sql_type.arrow)


def explain_bad_value(text: str | None, column: Column) -> tuple[SqlState, str]:
    """Say why `parse_values` gave NULL, or why the column cannot take that."""
    sql_type, where = column.type, f'(column "{column.name}")'
    if text is None:
        return SqlState.NOT_NULL_VIOLATION, f"null value violates not-null constraint {where}"
    if sql_type.is_text:
        return SqlState.STRING_TOO_LONG, f"value too long for type {sql_type} {where}"
    shown = text if len(text) <= 100 else text[:100] + "..."
    if sql_type in _TIME_TYPES:
        example = {types.TIME: "09:30:00", types.INTERVAL: format_duration(90_000_000)}.get(sql_type)
        message = f'invalid input syntax for type {sql_type}: "{shown}" {where}'
        return SqlState.INVALID_DATETIME, f"{message}; write it like {example or '2026-01-05 09:30:00'}"
    if sql_type.name in _SHAPES and _matches(pa.scalar(text.strip()), _SHAPES[sql_type.name]).as_py():
        return SqlState.OUT_OF_RANGE, f'value "{shown}" is out of range for type {sql_type} {where}'
    return SqlState.INVALID_TEXT, f'invalid input syntax for type {sql_type}: "{shown}" {where}'


def parse_instant(text: str, sql_type: SqlType, zone: str = UTC) -> int:
    """Read a heartbeat's timestamp as a row's would be read."""
    instant: int | None = parse_values(pa.array([text]), sql_type, zone).cast(pa.int64())[0].as_py()
    if instant is None:
        message = f'invalid input syntax for type {sql_type}: "{text}"'
        raise SqlError(SqlState.INVALID_DATETIME, message, hint="Write it like 2026-01-05 09:30:00.")
    return instant


def _matches(text: pa.Array, shape: str) -> pa.Array:
    return pc.match_substring_regex(text, f"(?i)^(?:{shape})$")
