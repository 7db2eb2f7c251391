"""Rows that come with types of their own, from Parquet, Avro or a packet capture, as a stream's rows."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from tailrace.duck import text_forms
from tailrace.duck.templates import filled
from tailrace.formats.text.decoded import Decoded, Verdicts
from tailrace.formats.text.headers import named_columns
from tailrace.formats.values.parse import computed, parse_column
from tailrace.formats.values.render import render
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import TextLayout
from tailrace.model.types import SqlType

ADDRESSES = {b"type": b"inet"}
"""The metadata of a field that holds addresses as `duck.networks` does."""


def read_typed(rows: pa.Table, first_line: int, columns: tuple[Column, ...], layout: TextLayout) -> Decoded:
    """Fields are matched by name. A value that is not of its column's type is converted through its text."""
    places = {column: index for index, column in enumerate(named_columns(rows.column_names, columns)) if column}
    for column in columns:
        if column not in places and (not places or column.needs_value):
            message = f'the file has no column "{column.name}", but only {", ".join(rows.column_names[:50])}'
            raise SqlError(SqlState.UNDEFINED_COLUMN, message)
    texts, values = [], []
    for column, index in places.items():
        given = rows[index].combine_chunks()
        if rows.field(index).metadata == ADDRESSES and column.type == types.INET:
            text, value = given, given
        elif rows.field(index).metadata == ADDRESSES:
            text, value = read_column(render(given, types.INET), column, layout)
        else:
            text, value = read_column(given, column, layout)
        texts.append(text)
        values.append(value)
    lines, raw = first_line + np.arange(len(rows)), pa.repeat(b"", len(rows))
    return Verdicts(raw, lines, np.zeros(len(rows), bool), layout).decoded(list(places), texts, values)


def read_column(given: pa.Array, column: Column, layout: TextLayout) -> tuple[pa.Array, pa.Array]:
    """Return the texts and the values, as `Verdicts.decoded` takes them."""
    kind = column.type
    if pa.types.is_timestamp(given.type) and kind.is_timestamp:
        given = given.cast(pa.timestamp("us", given.type.tz), safe=False).view(kind.arrow)
    if pa.types.is_integer(given.type) and kind.is_integer:
        with suppress(pa.ArrowInvalid):
            given = given.cast(kind.arrow)
    if given.type == kind.arrow and (kind == types.BYTEA or not (_needs_checking(kind) or kind.max_characters)):
        return given, given
    text = as_text(given, kind.duck == "JSON")
    return text, parse_column(text, column, layout)


def as_text(values: pa.Array, as_json: bool = False) -> pa.StringArray:
    """A list is spelled as an array unless it is wanted `as_json`, and a struct or map as JSON."""
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    values = values.cast(pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and kind.tz else kind)
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        template = text_forms.writer(types.BYTEA)
    elif hasattr(kind, "value_type") and not pa.types.is_nested(kind.value_type) and not as_json:
        template = filled(text_forms.writer(types.TEXT.as_array), "CAST($1 AS VARCHAR[])")
    elif pa.types.is_nested(kind):
        template = "CAST(to_json($1) AS VARCHAR)"
    elif pa.types.is_duration(kind) or isinstance(kind, pa.BaseExtensionType):
        template = "CAST($1 AS VARCHAR)"
    else:
        return values.cast(pa.string())
    return computed(template, values).cast(pa.string())


def _needs_checking(kind: SqlType) -> bool:
    """Can a value of its Arrow type fail to be one of its own?"""
    return kind.array or kind.is_hidden or kind == types.NUMERIC or kind.name in ("time", "interval", "uuid", "json")
