"""Text as typed values, a column at a time, where any value may be bad."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import text_forms
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier
from tailrace.duck.templates import filled
from tailrace.duck.text_forms import NOT_FINITE, NUMBER_SHAPES
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import UTC, format_duration
from tailrace.model.types import SqlType

_DATE = r"\d{4}-\d\d?-\d\d?"
_TIME = r"\d\d?:\d\d(:\d\d(\.\d*)?)?"
_ZONE = r"(z|utc|[+-]\d\d(:?\d\d)?)"
_TIMESTAMP = rf"{_DATE}([ t](\d\d|{_TIME}) ?{_ZONE}?)?"
_TIME_SHAPES = {"date": _TIMESTAMP, "time": _TIME, "timestamp": _TIMESTAMP, "timestamptz": _TIMESTAMP}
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
        text = pc.ascii_rtrim(text, " ") if sql_type.name == "character" else text
        limit = sql_type.max_characters
        return text if limit is None else pc.if_else(pc.less_equal(pc.utf8_length(text), limit), text, None)
    template = text_forms.reader(sql_type)
    if shape := None if sql_type.array else _TIME_SHAPES.get(sql_type.name) or NUMBER_SHAPES.get(sql_type.name):
        text = pc.ascii_trim_whitespace(text)
        text, template = pc.if_else(_matches(text, shape), text, None), f"TRY_CAST($1 AS {sql_type.duck})"
    if shape == _TIMESTAMP:
        for pattern, replacement in _TIMESTAMP_SPELLINGS:
            text = pc.replace_substring_regex(text, pattern, replacement, max_replacements=1)
    values = computed(template, text, zone)
    if sql_type.is_float:
        values = pc.if_else(pc.or_(pc.is_finite(values), _matches(text, NOT_FINITE)), values, None)
    return values.cast(sql_type.arrow)


def computed(template: str, values: pa.Array, zone: str = UTC) -> pa.Array:
    sql = f"SELECT {filled(template, identifier('v'))} FROM given"
    return calculator(zone).query(sql, {"given": pa.table({"v": values})}).column(0).combine_chunks()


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
    if sql_type.name in NUMBER_SHAPES and _matches(pa.scalar(text.strip()), NUMBER_SHAPES[sql_type.name]).as_py():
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
