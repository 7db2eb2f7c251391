"""Arrow values as PostgreSQL prints them, and rows of them as CSV or COPY text."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import text_forms
from tailrace.duck.templates import piped
from tailrace.formats.values.addresses import is_v4_host, show_v4_hosts
from tailrace.formats.values.parse import computed, mostly
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout
from tailrace.model.times import DAY, EARLIEST, LATEST, UTC
from tailrace.model.types import SqlType

# Arrow prints a decimal with a larger scale in scientific notation.
_PLAIN_DECIMAL_SCALE = 6
# PostgreSQL gives a quotient 16 digits or a few more. A double has no more than that, so only exact ones are padded.
_QUOTIENT = piped(
    f"{{size: abs($1), text: CASE WHEN abs($1) BETWEEN 1e-20 AND 1e-4 THEN CAST(CAST($1 AS DECIMAL(38,36)) AS VARCHAR) "
    f"WHEN abs($1) >= 1e15 AND isfinite($1) THEN printf('%.0f', $1) ELSE {text_forms.writer(types.DOUBLE)} END}}",
    "{text: if($1.size < 1e-4 AND $1.size >= 1e-20, regexp_extract(rtrim($1.text, '0'), '^-?[0.]*\\d{1,16}'), "
    "$1.text), scale: CAST(16 - 4 * floor(log10(greatest(least($1.size, 1e15), 0.5)) / 4) AS INTEGER)}",
    r"CASE WHEN regexp_full_match($1.text, '[-\d.]{1,15}') AND len(split_part($1.text, '.', 2)) < $1.scale THEN "
    "split_part($1.text, '.', 1) || '.' || rpad(split_part($1.text, '.', 2), $1.scale, '0') ELSE $1.text END",
)
_TEXT_ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\r", "\\r"), ("\t", "\\t"))


def render_columns(rows: pa.Table, columns: Sequence[Column], zone: str = UTC) -> list[pa.StringArray]:
    return [
        render(values.combine_chunks(), column.type, zone) for values, column in zip(rows.columns, columns, strict=True)
    ]


def render(values: pa.Array, sql_type: SqlType, zone: str = UTC) -> pa.StringArray:
    if sql_type.array:
        return _arrays(values, sql_type.element, zone)
    match sql_type.name:
        case "boolean":
            return pc.if_else(values, "t", "f")
        case "real":
            return _floats(values, plain_below=6)
        case "double precision":
            return _floats(values, plain_below=15)
        case "numeric" if sql_type.scale is None:
            return computed(_QUOTIENT, values).cast(pa.string())
        case "numeric":
            plain = values.type.scale <= _PLAIN_DECIMAL_SCALE
            text = values.cast(pa.string()) if plain else _by_duckdb(values)
            return text if sql_type.length else _without_trailing_zeros(text)
        case "time":
            # Arrow has no 24:00:00.
            return _by_duckdb(values)
        case "timestamptz" if zone != UTC:
            return _by_duckdb(values, zone)
        case "date" | "timestamp" | "timestamptz":
            return _instants(values, sql_type)
        case "inet":
            return mostly(is_v4_host(values), show_v4_hosts, text_forms.writer(sql_type), values)
        case "interval" | "bytea" | "cidr" | "character" | "int2vector" | "oidvector":
            return computed(text_forms.writer(sql_type), values).cast(pa.string())
    return values.cast(pa.string())


def render_lines(texts: Sequence[pa.StringArray], layout: TextLayout) -> pa.StringArray:
    """Join rendered columns into one line for each row, without the line end."""
    fields = [pc.fill_null(_protect(text, layout), layout.null) for text in texts]
    return pc.binary_join_element_wise(*fields, layout.delimiter)


def render_rows(rows: pa.Table, columns: Sequence[Column], layout: TextLayout) -> pa.StringArray:
    """Return each row as a whole line."""
    if layout.json:
        return _json_lines(rows, columns, layout.zone)
    return _append(render_lines(render_columns(rows, columns, layout.zone), layout), "\n")


def render_header(columns: Sequence[Column], layout: TextLayout) -> pa.StringArray:
    if layout.json:
        return pa.array([""])
    return _append(render_lines([pa.array([column.name]) for column in columns], layout), "\n")


def concatenated(values: pa.Array) -> memoryview:
    """Return the bytes of all of a string or binary array's values, without a copy."""
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int32)
    return memoryview(data or b"").cast("B")[ends[values.offset] : ends[values.offset + len(values)]]


def _json_lines(rows: pa.Table, columns: Sequence[Column], zone: str) -> pa.StringArray:
    parts: list[str | pa.Array] = []
    for values, column in zip(rows.columns, columns, strict=True):
        text = computed(text_forms.json_writer(column.type), values, zone).cast(pa.string())
        if column.type.name == "json":
            text = pc.replace_substring_regex(text, r"[\r\n]", " ")
        parts += [f"{',' if parts else '{'}{json.dumps(column.name, ensure_ascii=False)}:", text.fill_null("null")]
    return pc.binary_join_element_wise(*parts, "}\n", "")


def _protect(text: pa.StringArray, layout: TextLayout) -> pa.StringArray:
    if (quote := layout.quote) is None:
        extra = [] if layout.delimiter == "\t" else [(layout.delimiter, "\\" + layout.delimiter)]
        for character, escape in (*_TEXT_ESCAPES, *extra):
            text = pc.replace_substring(text, character, escape)
        return text
    special = rf"[{re.escape(layout.delimiter + quote)}\r\n]|^\\\.$"
    needs_quotes, data = pc.equal(text, layout.null), bytes(concatenated(text))
    if any(character.encode() in data for character in f"{layout.delimiter}{quote}\r\n\\"):
        needs_quotes = pc.or_(pc.match_substring_regex(text, special), needs_quotes)
    if not pc.any(needs_quotes).as_py():
        return text
    return _quote_where(needs_quotes, text, pc.replace_substring(text, quote, quote * 2), quote)


def _quote_where(mask: pa.Array, text: pa.StringArray, escaped: pa.StringArray, quote: str) -> pa.StringArray:
    return pc.if_else(mask, pc.binary_join_element_wise(quote, escaped, quote, ""), text)


def _append(text: pa.StringArray, suffix: str) -> pa.StringArray:
    return pc.binary_join_element_wise(text, suffix, "")


def _without_trailing_zeros(text: pa.StringArray) -> pa.StringArray:
    """For text that always has a decimal point."""
    return pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")


def _by_duckdb(values: pa.Array, zone: str = UTC) -> pa.StringArray:
    return computed("CAST($1 AS VARCHAR)", values, zone).cast(pa.string())


def _instants(values: pa.Array, sql_type: SqlType) -> pa.StringArray:
    is_date = sql_type == types.DATE
    unit = DAY if is_date else 1
    span = pc.min_max(values.cast(pa.int32() if is_date else pa.int64())).as_py()
    if span["min"] is not None and not (span["min"] * unit >= EARLIEST and span["max"] * unit <= LATEST):
        return pc.replace_substring_regex(_by_duckdb(values), r"(.*) \(BC\)(.*)", r"\1\2 BC")
    if is_date:
        return values.cast(pa.string())
    text = _without_trailing_zeros(values.cast(pa.timestamp("us")).cast(pa.string()))
    return _append(text, "+00") if sql_type == types.TIMESTAMPTZ else text


def _floats(values: pa.Array, plain_below: int) -> pa.StringArray:
    """Both print the shortest exact digits. PostgreSQL has no exponent from 1e-4 up to 1e`plain_below`, and Arrow
    none from 1e-6 up to 1e10, so the text outside the common range is respelled."""
    text = values.cast(pa.string())
    size = np.abs((values.fill_null(0) if values.null_count else values).to_numpy(), dtype=np.float64)
    is_usual = ((size > 1e-4) & (size < 10.0 ** min(plain_below, 10))) | (size == 0)
    if is_usual.all():
        return text
    unusual = pa.array(~is_usual)
    rules = [("^nan$", "NaN"), ("inf$", "Infinity")]
    rules += [(rf"^(-?)0\.0{{{power - 1}}}([1-9])(\d*)$", rf"\1\2.\3e-{power}") for power in (5, 6)]
    for power in range(plain_below, 10):
        rules.append((rf"^(-?\d)(\d{{{power}}})(?:\.(\d*))?$", rf"\1.\2\3e+{power}"))
    for power in range(10, plain_below):
        rules.append((rf"^(-?\d)\.?(\d*)e\+{power}$", rf"\1\2{'0' * power}#"))
        rules.append((rf"^(-?\d{{{power + 1}}})(\d*?)0*#$", r"\1.\2"))
    rules += [(r"(\.\d*?)0+e", r"\1e"), (r"\.(e|$)", r"\1"), (r"e([+-])(\d)$", r"e\10\2")]
    respelled = text.filter(unusual)
    for pattern, replacement in rules:
        respelled = pc.replace_substring_regex(respelled, pattern, replacement, max_replacements=1)
    return pc.replace_with_mask(text, unusual, respelled)


def _arrays(values: pa.ListArray, element: SqlType, zone: str) -> pa.StringArray:
    text = render(values.values, element, zone)
    needs_quotes = pc.match_substring_regex(text, r'(?i)[{},"\\\s]|^$|^null$')
    escaped = pc.replace_substring_regex(text, r'(["\\])', r"\\\1")
    items = pc.fill_null(_quote_where(needs_quotes, text, escaped, '"'), "NULL")
    joined = pc.binary_join(pa.ListArray.from_arrays(values.offsets, items), ",")
    return pc.if_else(values.is_valid(), pc.binary_join_element_wise("{", joined, "}", ""), None)
