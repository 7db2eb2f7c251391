"""Debezium's change events, as its Avro converter writes them. `debezium.envelope` says what each does."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.avro.rows import Aliases, named_fields, with_raw
from tailrace.formats.avro.schema import AvroType
from tailrace.formats.avro.values import Values, as_json, for_column
from tailrace.formats.debezium.envelope import Image, changes, columns_among
from tailrace.formats.debezium.sources import NAME_PARTS, Sources, sources_of
from tailrace.formats.debezium.values import UNKNOWN, Cells, FieldType, are_unavailable, cells_of
from tailrace.formats.text.decoded import Decoded, Mask, Verdicts, mask
from tailrace.formats.typed import as_text, read_column
from tailrace.formats.values.parse import parse_values
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout
from tailrace.model.times import Int64s

_UNAVAILABLE = b"__debezium_unavailable_value"
_INFINITY = 9_223_372_036 * 10**9
"""Debezium writes an infinite timestamp as a count beyond this, in any unit."""


def read_events(
    schema: AvroType, records: pa.Array, lines: Int64s, fields: tuple[Column, ...], layout: TextLayout, aliases: Aliases
) -> Decoded:
    whole = Values.of(schema, records)
    event = whole.fields() if whole.type.kind == "record" else {}
    # A null, a heartbeat, a change of the schema and a transaction's bound are about no row.
    is_other = "op" not in event and (
        [*event] == ["ts_ms"] or bool(event.keys() & {"ddl", "tableChanges", "event_count"})
    )
    verdicts = Verdicts(pa.repeat(b"", len(records)), lines, mask(records.is_null()) | is_other, layout)
    op = as_text(for_column(event["op"], types.TEXT)) if "op" in event else pa.nulls(len(records), pa.string())

    def image(rows: Values | None) -> Image:
        if rows is None or rows.type.kind != "record":
            return Image(np.zeros(len(records), bool), lambda column: _missing(len(records), column, layout))
        members, names = rows.fields(), named_fields(rows.type, columns_among(fields), aliases)
        return Image(
            mask(rows.stored.is_valid()),
            lambda column: (
                _cells(members[names[column]], column, layout)
                if column in names
                else _missing(len(records), column, layout)
            ),
        )

    sources, before, after = _sources(event.get("source"), op, layout), event.get("before"), event.get("after")
    return with_raw(changes(verdicts, op, sources, image(before), image(after), fields), records, lines)


def _sources(source: Values | None, op: pa.StringArray, layout: TextLayout) -> Sources:
    nothing = pa.nulls(len(op), pa.string())
    if source is None or source.type.kind != "record":
        return sources_of(nothing, dict.fromkeys(NAME_PARTS, nothing), layout)
    given = source.fields()
    parts = {name: as_text(for_column(given[name], types.TEXT)) if name in given else nothing for name in NAME_PARTS}
    # Writing JSON takes time, and a snapshot or an update has no use for it.
    is_needed = pc.is_in(op, pa.array(["c", "d"])).true_count
    return sources_of(as_json(source) if is_needed else nothing, parts, layout)


def _missing(count: int, column: Column, layout: TextLayout) -> Cells:
    return cells_of(pa.nulls(count, pa.string()), UNKNOWN, column, layout)


def _cells(field: Values, column: Column, layout: TextLayout) -> Cells:
    is_unavailable, is_infinite = _are_unavailable(field), np.zeros(len(field.stored), bool)
    if "timestamp-" in field.type.logical and column.type.is_timestamp:
        counts = field.stored.fill_null(0).to_numpy()
        is_infinite = (counts >= _INFINITY) | (counts <= -_INFINITY)
    kept = replace(field, faults=[])
    if (is_left_out := is_unavailable | is_infinite).any():
        kept = replace(kept, stored=pc.if_else(is_left_out, None, field.stored))
    if field.type.kind == "string" and column.type == types.BYTEA:
        # Debezium can be set to write bytes as base64 or hex.
        spelled = cells_of(as_json(kept), FieldType("string"), column, layout)
        text, values, doubts = spelled.text, spelled.values, spelled.doubts
    else:
        text, values, doubts = *read_column(for_column(kept, column.type), column, layout), []
    text = as_text(text)
    if is_infinite.any():
        text = pc.if_else(is_infinite, pc.if_else(pc.less(field.stored, 0), "-infinity", "infinity"), text)
        values = pc.if_else(is_infinite, parse_values(text, column.type), values)
    doubts += [(np.isin(field.owners, each.records), f'{each.detail} (column "{column.name}")') for each in kept.faults]
    return Cells(text, values, np.zeros(len(values), bool), is_unavailable, doubts)


def _are_unavailable(field: Values) -> Mask:
    if field.type.kind in ("string", "bytes"):
        return mask(pc.equal(field.stored, _UNAVAILABLE))
    if field.type.kind in ("array", "map"):
        return are_unavailable(as_json(replace(field, faults=[])))
    return np.zeros(len(field.stored), bool)
