"""Arrow values as PostgreSQL prints them, and rows of them as CSV or COPY text."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import text_forms
from tailrace.formats.values.addresses import is_v4_host, show_v4_hosts
from tailrace.formats.values.parse import computed, mostly
from tailrace.functions.float_text import float_text
from tailrace.functions.numeric.columns import Numerics
from tailrace.kernels.fields import SPARE
from tailrace.kernels.primitives import Bytes, Int32s
from tailrace.kernels.row_output import write_lines
from tailrace.kernels.value_output import (
    DATES,
    LONGEST,
    TIMES,
    TIMESTAMPS,
    ZONED,
    write_decimals,
    write_instants,
)
from tailrace.model import types
from tailrace.model.arrow import (
    digits_of,
    in_one_piece,
    numbers_of,
    text_from_parts,
    text_parts,
    validity_of,
)
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout
from tailrace.model.times import DAY, EARLIEST, LATEST, UTC
from tailrace.model.types import SqlType

_INSTANTS = {"date": DATES, "time": TIMES, "timestamp": TIMESTAMPS, "timestamptz": ZONED}


def render_columns(rows: pa.Table, columns: Sequence[Column], zone: str = UTC) -> list[pa.StringArray]:
    return [
        render(in_one_piece(values), column.type, zone) for values, column in zip(rows.columns, columns, strict=True)
    ]


def render(values: pa.Array, sql_type: SqlType, zone: str = UTC) -> pa.StringArray:
    if sql_type.array:
        return _arrays(values, sql_type.element, zone)
    match sql_type.name:
        case "boolean":
            return pc.if_else(values, "t", "f")
        case "real" | "double precision":
            return float_text(values)
        case "numeric":
            return _numerics(values)
        case "timestamptz" if zone != UTC:
            return computed(text_forms.writer(sql_type), values, zone).cast(pa.string())
        case "date" | "time" | "timestamp" | "timestamptz":
            return _instants(values, sql_type)
        case "inet":
            return mostly(is_v4_host(values), show_v4_hosts, text_forms.writer(sql_type), values)
        case "interval" | "bytea" | "cidr" | "character" | "int2vector" | "oidvector":
            return computed(text_forms.writer(sql_type), values).cast(pa.string())
    return values.cast(pa.string())


def render_lines(texts: Sequence[pa.StringArray], layout: TextLayout, line_end: str = "") -> pa.StringArray:
    """Join rendered columns into one line for each row."""
    null, end = (np.frombuffer(each.encode(), np.uint8) for each in (layout.null, line_end))
    offsets, text, valid = one_after_another(texts)
    ends = np.empty(len(texts[0]) + 1, np.int32)
    out = np.empty(2 * len(text) + (3 + len(null) + len(end)) * len(valid) + SPARE, np.uint8)
    marks = ord(layout.delimiter), ord(layout.quote) if layout.quote else 0
    return text_from_parts(ends, out[: write_lines(offsets, text, valid, *marks, null, end, ends, out)], None)


def one_after_another(fields: Sequence[pa.Array]) -> tuple[Int32s, Bytes, Bytes]:
    """Lay out columns of text or bytes as the kernels for rows take them."""
    joined = pa.concat_arrays([each if each.type == pa.string() else each.view(pa.string()) for each in fields])
    valid = validity_of(joined)
    return *text_parts(joined), np.ones(len(joined), np.uint8) if valid is None else valid.view(np.uint8)


def render_rows(rows: pa.Table, columns: Sequence[Column], layout: TextLayout) -> pa.StringArray:
    """Return each row as a whole line."""
    if layout.json:
        return _json_lines(rows, columns, layout.zone)
    return render_lines(render_columns(rows, columns, layout.zone), layout, "\n")


def render_header(columns: Sequence[Column], layout: TextLayout) -> pa.StringArray:
    if layout.json:
        return pa.array([""])
    return render_lines([pa.array([column.name]) for column in columns], layout, "\n")


def concatenated(values: pa.Array) -> memoryview:
    """Return the bytes of all of a string or binary array's values, without a copy."""
    offsets, data = text_parts(values)
    return data[offsets[0] : offsets[-1]].data


def _json_lines(rows: pa.Table, columns: Sequence[Column], zone: str) -> pa.StringArray:
    parts: list[str | pa.Array] = []
    for values, column in zip(rows.columns, columns, strict=True):
        text = computed(text_forms.json_writer(column.type), values, zone).cast(pa.string())
        if column.type.name == "json":
            text = pc.replace_substring_regex(text, r"[\r\n]", " ")
        parts += [f"{',' if parts else '{'}{json.dumps(column.name, ensure_ascii=False)}:", text.fill_null("null")]
    return pc.binary_join_element_wise(*parts, "}\n", "")


def _written(write: Callable[..., int], values: pa.Array, words: npt.NDArray[Any], *settings: int) -> pa.StringArray:
    offsets, text = np.empty(len(words) + 1, np.int32), np.empty(LONGEST * len(words), np.uint8)
    size = write(words.astype(np.int64, copy=False), *settings, offsets, text)
    return text_from_parts(offsets, text[:size], validity_of(values))


def _by_duckdb(values: pa.Array) -> pa.StringArray:
    return computed("CAST($1 AS VARCHAR)", values).cast(pa.string())


def _numerics(values: pa.Array) -> pa.StringArray:
    digits = digits_of(values) if pa.types.is_decimal(values.type) else None
    if digits is not None and digits.min(initial=0) > -(2**63):
        return _written(write_decimals, values, digits, values.type.scale)
    return Numerics.of(values).text


def _instants(values: pa.Array, sql_type: SqlType) -> pa.StringArray:
    numbers, unit = numbers_of(values).astype(np.int64, copy=False), DAY if sql_type == types.DATE else 1
    if int(numbers.min(initial=0)) * unit < EARLIEST or int(numbers.max(initial=0)) * unit > LATEST:
        return computed(text_forms.writer(sql_type), values).cast(pa.string())
    return _written(write_instants, values, numbers * unit, _INSTANTS[sql_type.name])


def _arrays(values: pa.ListArray, element: SqlType, zone: str) -> pa.StringArray:
    text = render(values.values, element, zone)
    needs_quotes = pc.match_substring_regex(text, r'(?i)[{},"\\\s\v]|^$|^null$')
    escaped = pc.replace_substring_regex(text, r'(["\\])', r"\\\1")
    items = pc.if_else(needs_quotes, pc.binary_join_element_wise('"', escaped, '"', ""), text).fill_null("NULL")
    joined = pc.binary_join(pa.ListArray.from_arrays(values.offsets, items), ",")
    return pc.if_else(values.is_valid(), pc.binary_join_element_wise("{", joined, "}", ""), None)
