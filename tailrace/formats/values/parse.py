"""Text as typed values, a column at a time, where any value may be bad."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import text_forms
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier
from tailrace.duck.templates import filled
from tailrace.duck.text_forms import NUMBER, NUMBER_SHAPES
from tailrace.formats.values.addresses import is_dotted_quad, read_dotted_quads
from tailrace.formats.values.spellings import SEPARATORS, without_missing, without_thousands
from tailrace.formats.values.time_formats import AUTO, EPOCHS, NAMED_FORMATS, microseconds, parse_formatted
from tailrace.formats.values.time_shapes import read_shape
from tailrace.formats.values.times import TIME_TYPES, parse_times
from tailrace.functions import json
from tailrace.functions.numeric.columns import read as read_numerics
from tailrace.functions.numeric.narrowing import fitted
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import CSV, TextLayout
from tailrace.model.times import UTC, format_duration
from tailrace.model.types import SqlType


def parse_column(text: pa.StringArray, column: Column, layout: TextLayout) -> pa.Array:
    """Like `parse_values`, for a column of a feed, which may have a time format of its own."""
    text, time_format = present(text, column, layout), layout.time_format_of(column)
    if time_format and column.type in TIME_TYPES:
        return parse_formatted(text, column.type, time_format, layout)
    if time_format in EPOCHS and column.type == types.INTERVAL:
        counts = microseconds(pc.ascii_trim_whitespace(text), time_format).cast(pa.string())
        text = pc.coalesce(pc.binary_join_element_wise(counts, "microseconds", " "), text)
    return parse_values(text, column.type, layout)


def present(text: pa.Array, column: Column, layout: TextLayout) -> pa.Array:
    """Return NULL where the option MISSING says so. In a column of text, NA may be Namibia, so it stays."""
    applies = layout.missing and not column.type.is_text and text.type == pa.string()
    return without_missing(text, layout.missing) if applies else text


def parse_values(text: pa.StringArray, sql_type: SqlType, layout: TextLayout = CSV) -> pa.Array:
    """Return the values, with NULL also where the text is not valid for the type."""
    if sql_type.is_text:
        if (limit := sql_type.max_characters) is None:
            return text
        text = pc.ascii_rtrim(text, " ") if sql_type.name == "character" else text
        fits = pc.less_equal(pc.utf8_length(pc.ascii_rtrim(text, " ")), limit)
        return pc.if_else(fits, pc.utf8_slice_codeunits(text, 0, limit), None)
    if sql_type.is_timestamp and layout.time_format:
        return parse_formatted(text, sql_type, layout.time_format, layout)
    if sql_type in TIME_TYPES:
        return parse_times(text, sql_type, layout)
    if sql_type == types.INET:
        return mostly(is_dotted_quad(text), read_dotted_quads, text_forms.reader(sql_type), text)
    if sql_type.duck == "JSON":
        return json.read(text, is_jsonb=sql_type == types.JSONB)
    if sql_type.array or sql_type.name not in NUMBER_SHAPES:
        return computed(text_forms.reader(sql_type), text, layout.zone).cast(sql_type.arrow)
    if layout.thousands:
        text = without_thousands(text, SEPARATORS[layout.thousands], layout.decimal)
    if layout.decimal != ".":
        # A point may then be a separator of thousands.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), layout.decimal, ".")
    if sql_type.is_numeric:
        numerics = read_numerics(text, is_strict=False)
        if sql_type.length is None or sql_type.scale is None:
            return numerics.arrow
        return fitted(numerics, sql_type.length, sql_type.scale, is_strict=False).cast(sql_type.arrow)
    text = pc.ascii_trim_whitespace(text)
    text = pc.if_else(_matches(text, NUMBER_SHAPES[sql_type.name]), text, None)
    values = None
    with suppress(pa.ArrowInvalid):
        values = text.cast(sql_type.arrow) if sql_type.is_integer or sql_type.is_float else None
    values = computed(f"TRY_CAST($1 AS {sql_type.duck})", text) if values is None else values
    if sql_type.is_float:
        is_ordinary = pc.and_(pc.is_finite(values), pc.not_equal(values, 0))
        values = pc.if_else(pc.and_not(pc.match_substring_regex(text, "^[^eE]*[1-9]"), is_ordinary), None, values)
    return values.cast(sql_type.arrow)


def computed(template: str, values: pa.Array, zone: str = UTC) -> pa.Array:
    sql = f"SELECT {filled(template, identifier('v'))} FROM given"
    return calculator(zone).query(sql, {"given": pa.table({"v": values})}).column(0).combine_chunks()


def mostly(is_usual: pa.Array, quickly: Callable[[pa.Array], pa.Array], template: str, text: pa.Array) -> pa.Array:
    """Like `computed`, from text to text, where there is a quicker way for the usual values."""
    if is_usual.true_count == len(text) > 0:
        return quickly(text)
    result = pa.nulls(len(text), pa.string())
    if is_usual.true_count:
        result = pc.replace_with_mask(result, is_usual, quickly(text.filter(is_usual)))
    if (is_odd := pc.and_not(text.is_valid(), is_usual)).true_count:
        result = pc.replace_with_mask(result, is_odd, computed(template, text.filter(is_odd)).cast(pa.string()))
    return result


def explain_bad_value(text: str | None, column: Column, layout: TextLayout = CSV) -> tuple[SqlState, str]:
    """Say why `parse_values` gave NULL, or why the column cannot take that."""
    sql_type, where = column.type, f'(column "{column.name}")'
    if text is None:
        return SqlState.NOT_NULL_VIOLATION, f"null value violates not-null constraint {where}"
    if sql_type.is_text:
        return SqlState.STRING_TOO_LONG, f"value too long for type {sql_type} {where}"
    shown = text if len(text) <= 100 else text[:100] + "..."
    message = f'invalid input syntax for type {sql_type}: "{shown}" {where}'
    if sql_type in (*TIME_TYPES, types.INTERVAL):
        return SqlState.INVALID_DATETIME, f"{message}; {_time_advice(shown.strip(), column, layout)}"
    if not sql_type.array and (shape := NUMBER_SHAPES.get(sql_type.name)):
        number = (
            shown.strip().replace(".", "?").replace(layout.decimal, ".") if layout.decimal != "." else shown.strip()
        )
        if re.fullmatch(shape, number, re.ASCII | re.IGNORECASE):
            return SqlState.OUT_OF_RANGE, f'value "{shown}" is out of range for type {sql_type} {where}'
        if re.fullmatch(r"[+-]?\d*,\d+", number) and not (sql_type.is_integer or layout.json):
            message += "; if the comma is a decimal point, give the option DECIMAL ','"
        elif re.fullmatch(r"[+-]?\d{1,3}([,? '\u00a0\u202f.]\d{3})+([.,]\d+)?", number):
            message += "; for separators of thousands, give the option THOUSANDS" * (not re.fullmatch(NUMBER, number))
    return SqlState.INVALID_TEXT, message


def _time_advice(text: str, column: Column, layout: TextLayout) -> str:
    sql_type, time_format = column.type, layout.time_format_of(column)
    is_number = re.fullmatch(r"-?\d+([.,]\d*)?", text)
    if time_format not in (None, AUTO) and (is_number or time_format not in NAMED_FORMATS):
        return f"it does not fit TIME_FORMAT '{time_format}'"
    if is_number and sql_type in (types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ):
        own = f"{column.name}=" * (not sql_type.is_timestamp or bool(layout.time_format or layout.time_formats))
        digits = len(re.split("[.,]", text.lstrip("-"))[0])
        if re.fullmatch(r"(19|20)\d\d(0\d|1[0-2])[0-3]\d[0-2]\d([0-5]\d)?", text):
            return f"if it is a date and a time with no separators, give the option TIME_FORMAT '{own}compact'"
        if 9 <= digits <= 19:
            return f"if it counts from 1970, give the option TIME_FORMAT '{own}{[*EPOCHS][(digits - 8) // 3]}'"
        if digits == 5:
            return f"if it is a spreadsheet's count of days, give the option TIME_FORMAT '{own}excel'"
    shape = re.sub(r"\d", "9", text.lower())
    if sql_type != types.TIME and layout.date_order is None and (read := read_shape(shape, True, "MDY")):
        alone = read_shape(shape, True, None)
        if alone is None or (alone.either and all(int(text[slice(*read.spans[p])]) <= 12 for p in ("month", "day"))):
            return "it could be read in several ways, so give the option DATESTYLE 'MDY', 'DMY' or 'YMD'"
    example = {types.TIME: "09:30:00", types.INTERVAL: format_duration(90_000_000)}.get(sql_type)
    pattern = ", or give the option TIME_FORMAT" * sql_type.is_timestamp
    return f"write it like {example or '2026-01-05 09:30:00'}{pattern}"


def parse_instant(text: str, sql_type: SqlType, layout: TextLayout = CSV) -> int:
    """Read a heartbeat's timestamp as a row's would be read, or else as it is usually written."""
    for each in (layout, replace(layout, time_format=None)):
        if (instant := parse_values(pa.array([text]), sql_type, each).cast(pa.int64())[0].as_py()) is not None:
            return int(instant)
    message = f'invalid input syntax for type {sql_type}: "{text}"'
    raise SqlError(SqlState.INVALID_DATETIME, message, hint="Write it like 2026-01-05 09:30:00.")


def _matches(text: pa.Array, shape: str) -> pa.Array:
    return pc.match_substring_regex(text, f"(?i)^(?:{shape})$")
