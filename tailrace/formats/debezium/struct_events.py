"""Change events that come with types of their own, as Debezium's Avro converter writes them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.quoting import literal
from tailrace.formats.debezium.envelope import Image, changes
from tailrace.formats.debezium.values import UNKNOWN, Cells, FieldType, cells_of
from tailrace.formats.text.decoded import Decoded, Verdicts, mask
from tailrace.formats.values.parse import computed
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout

LOGICAL_TYPE = b"connect.name"
"""The key, in an Arrow field's metadata, of a name such as io.debezium.time.MicroTimestamp. Avro's schema has it too."""


def read_events(events: pa.Table, first_line: int, fields: tuple[Column, ...], layout: TextLayout) -> Decoded:
    """`events` has the column `op`, and the structs `before` and `after`. `fields` are as for an `EventReader`."""
    names, verdicts = events.column_names, _verdicts(len(events), first_line, layout)
    if "op" not in names and (names == ["ts_ms"] or {"ddl", "tableChanges", "event_count"} & {*names}):
        verdicts.skip(np.ones(len(events), bool))
    op, before, after = (
        events[name].combine_chunks() if name in names else pa.nulls(len(events)) for name in ("op", "before", "after")
    )
    return changes(verdicts, op.cast(pa.string()), _image(before, layout), _image(after, layout), fields)


def read_keys(keys: pa.Table, first_line: int, fields: tuple[Column, ...], layout: TextLayout) -> Decoded:
    """Return a delete for each key of a message that has no value."""
    before, after = _image(keys.to_struct_array().combine_chunks(), layout), _image(pa.nulls(len(keys)), layout)
    return changes(_verdicts(len(keys), first_line, layout), pa.repeat("d", len(keys)), before, after, fields)


def _verdicts(count: int, first_line: int, layout: TextLayout) -> Verdicts:
    return Verdicts(pa.repeat(b"", count), first_line + np.arange(count), np.zeros(count, bool), layout)


def _image(rows: pa.Array, layout: TextLayout) -> Image:
    is_struct = pa.types.is_struct(rows.type)
    members = (
        {field.name: (field, values) for field, values in zip(rows.type, rows.flatten(), strict=True)}
        if is_struct
        else {}
    )
    members = {name.lower(): member for name, member in members.items()} | members

    def cells(column: Column) -> Cells:
        if (member := members.get(column.name) or members.get(column.name.lower())) is None:
            return cells_of(pa.nulls(len(rows), pa.string()), UNKNOWN, column, layout)
        return cells_of(_as_json(member[1]), _field_type(member[0]), column, layout)

    return Image(mask(rows.is_valid()) & is_struct, cells)


def _field_type(field: pa.Field) -> FieldType:
    """A time or a decimal that Arrow knows for one is written as text, whatever its logical type."""
    kind, name = field.type, (field.metadata or {}).get(LOGICAL_TYPE, b"").decode()
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return FieldType("string")
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return FieldType("array", items=_field_type(kind.value_field))
    return FieldType("bytes" if _is_binary(kind) else str(kind), name)


def _is_binary(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind))


def _as_json(values: pa.Array) -> pa.StringArray:
    """Spell the values as the JSON converter would."""
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type) or pa.types.is_null(values.type):
        return values.cast(pa.string()).fill_null("null")
    template = f"CAST(to_json({_for_json('$1', values.type)}) AS VARCHAR)"
    return pc.if_else(values.is_valid(), computed(template, values).cast(pa.string()), "null")


def _for_json(value: str, kind: pa.DataType, depth: int = 0) -> str:
    """Return SQL for the value with its bytes as base64, and its decimals as text, which keeps all their digits."""
    if _is_binary(kind):
        return f"to_base64({value})"
    if pa.types.is_decimal(kind):
        return f"CAST({value} AS VARCHAR)"
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return f"list_transform({value}, lambda item{depth}: {_for_json(f'item{depth}', kind.value_type, depth + 1)})"
    if pa.types.is_struct(kind) and kind.names == ["scale", "value"]:
        parts = (f"{literal(each.name)}: {_for_json(f'{value}[{literal(each.name)}]', each.type)}" for each in kind)
        return f"CASE WHEN {value} IS NOT NULL THEN {{{', '.join(parts)}}} END"
    return value
