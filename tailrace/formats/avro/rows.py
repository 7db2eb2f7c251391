"""Records as a feed's rows. A field fills the column of its name, or else that of one of its aliases."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.avro.schema import AvroType
from tailrace.formats.avro.values import Fault, Values, for_column
from tailrace.formats.json.values import with_default
from tailrace.formats.text import ops
from tailrace.formats.text.decoded import Decoded, Verdicts, mask
from tailrace.formats.text.headers import named_columns
from tailrace.formats.typed import as_text, read_column
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import MAX_RAW_CHARACTERS, MAX_REFUSALS, OpField, TextLayout
from tailrace.model.times import UTC, Int64s

Aliases = Mapping[str, Sequence[str]]
"""For a field's name, other names that it has in later schemas."""


class _Source(NamedTuple):
    field: Values
    is_present: pa.BooleanArray
    """Which records have this field."""


class _Read(NamedTuple):
    texts: pa.Array
    values: pa.Array
    faults: list[Fault]


def read_rows(
    schema: AvroType,
    records: pa.Array,
    lines: Int64s,
    columns: Sequence[Column],
    layout: TextLayout,
    aliases: Aliases,
) -> Decoded:
    """Raise if no record of this schema could be a row."""
    whole = Values.of(schema, records)
    verdicts = Verdicts(pa.repeat(b"", len(records)), lines, np.zeros(len(records), bool), layout)
    verdicts.refuse(mask(records.is_null()), SqlState.BAD_COPY_FORMAT, "the record is null")
    sources = _sources(whole, columns, aliases)
    # The runtime numbers the rows that leave out a serial.
    filled = [column for column in columns if sources[column] or not column.serial]
    read = {column: _column(sources[column], column, len(records), layout) for column in filled}
    op = next((column for column in filled if isinstance(column, OpField)), None)
    for column, each in read.items():
        for fault in each.faults:
            is_faulty = np.isin(whole.owners, fault.records)
            if op and column.name not in op.key:
                is_faulty &= ~ops.are_deletes(read[op].values)
            verdicts.refuse(is_faulty, fault.state, f'{fault.detail} (column "{column.name}")')
    sound = verdicts.sound
    texts, values = [e.texts.take(sound) for e in read.values()], [e.values.take(sound) for e in read.values()]
    return with_raw(verdicts.decoded(filled, texts, values), records, lines)


def with_raw(decoded: Decoded, records: pa.Array, lines: Int64s) -> Decoded:
    """Show each refused record as JSON, with its values as they are stored."""
    refused = records.take(np.searchsorted(lines, decoded.refused_lines[:MAX_REFUSALS]))
    texts = (
        json.dumps(each.as_py(), default=lambda data: data.decode(errors="replace"), ensure_ascii=False)
        for each in refused
    )
    refusals = [
        replace(each, raw=text[:MAX_RAW_CHARACTERS]) for each, text in zip(decoded.refusals, texts, strict=True)
    ]
    return replace(decoded, refusals=refusals)


def _sources(whole: Values, columns: Sequence[Column], aliases: Aliases) -> dict[Column, list[_Source]]:
    """Return each column's fields. It can have several if the schema is a union of records."""
    sources: dict[Column, list[_Source]] = {column: [] for column in columns}
    shapes = whole.fields().values() if whole.type.kind == "union" else [whole]
    names: list[str] = []
    for shape in shapes:
        is_present = shape.stored.is_valid()
        if shape.type.kind == "record" and not shape.type.logical:
            fields = shape.fields()
            names += fields
            for column, name in named_fields(shape.type, columns, aliases).items():
                sources[column].append(_Source(fields[name], is_present))
        elif len(columns) == 1:
            sources[columns[0]].append(_Source(shape, is_present))
    for column in columns:
        if not sources[column] and (column.needs_value or not any(sources.values())):
            others = f"but only {', '.join(names[:50])}" if names else "nor any other"
            raise SqlError(SqlState.UNDEFINED_COLUMN, f'the Avro schema has no field "{column.name}", {others}')
    return sources


def named_fields(record: AvroType, columns: Sequence[Column], aliases: Aliases) -> dict[Column, str]:
    names = [field.name for field in record.fields]
    found = {column: name for column, name in zip(named_columns(names, columns), names, strict=True) if column}
    # A field that fills the column of its own name may fill that of its former name too.
    others = [(alias, f.name) for f in record.fields for alias in dict.fromkeys([*f.aliases, *aliases.get(f.name, ())])]
    by_alias = named_columns([alias for alias, _ in others], [column for column in columns if column not in found])
    return found | {column: name for column, (_, name) in zip(by_alias, others, strict=True) if column}


def _column(sources: list[_Source], column: Column, count: int, layout: TextLayout) -> _Read:
    texts, values = pa.nulls(count, pa.string()), pa.nulls(count, column.type.arrow)
    is_missing, faults = pa.repeat(True, count), list[Fault]()
    for field, is_present in sources:
        given = for_column(replace(field, faults=faults), column.type)
        if given.type == types.TIMESTAMP.arrow and column.type == types.TIMESTAMPTZ and layout.zone != UTC:
            given = as_text(given)
        own_texts, own_values = read_column(given, column, layout)
        if len(sources) == 1:
            texts, values = own_texts, own_values
        else:
            texts, values = pc.coalesce(as_text(own_texts), texts), pc.if_else(is_present, own_values, values)
        is_missing = pc.and_not(is_missing, is_present)
    if column.default and is_missing.true_count:
        values = with_default(values, is_missing, column)
    return _Read(texts, values, faults)
