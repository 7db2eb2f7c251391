"""Change events as JSON. Kafka Connect's converter writes each alone, or as `payload` beside its `schema`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.debezium.envelope import Image, changes, columns_among, key_among
from tailrace.formats.debezium.sources import NAME_PARTS, Sources, sources_of
from tailrace.formats.debezium.values import UNKNOWN, Cells, FieldType, cells_of
from tailrace.formats.json.members import members_of_lines, members_of_values
from tailrace.formats.json.values import unquoted
from tailrace.formats.text.decoded import Decoded, Mask, Verdicts, mask, matches, with_true_lines
from tailrace.formats.text.records import Records
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout

_EVENT = ("before", "after", "op", "source", "ddl", "tableChanges", "status", "event_count")
_WRAPPER = ("schema", "payload")
_NOTHING = rb"^\s*(null\s*)?$"
_HEARTBEAT = rb'^\s*\{\s*"ts_ms"\s*:\s*\d+\s*\}\s*$'


class EventReader:
    """`fields` are those of `envelope.fields_for`, or a stream's columns."""

    def __init__(self, fields: tuple[Column, ...], layout: TextLayout) -> None:
        self._fields = fields
        self._layout = layout
        self._names = tuple(column.name for column in columns_among(fields))
        self._key = key_among(fields)

    def read(self, records: Records) -> Iterator[Decoded]:
        verdicts = self._verdicts(records, matches(records.lines, _NOTHING))
        outer = members_of_lines(records, (*_WRAPPER, *_EVENT), verdicts)
        is_wrapped = mask(outer["payload"].is_valid()) & mask(outer["op"].is_null())
        event, whole = outer, records.lines
        if is_wrapped.any():
            inner = members_of_values(outer["payload"], _EVENT)
            event = inner if is_wrapped.all() else {n: pc.if_else(is_wrapped, inner[n], outer[n]) for n in _EVENT}
            whole = pc.if_else(is_wrapped, outer["payload"].view(pa.binary()), whole)
        if event["op"].null_count:
            verdicts.skip(mask(event["op"].is_null()) & _are_about_no_row(event, whole))
        schemas = _Schemas(outer["schema"])
        before = self._image(event["before"], self._key, schemas, "before")
        after = self._image(event["after"], self._names, schemas, "after")
        op, sources = unquoted(event["op"]), self._sources(event["source"])
        yield with_true_lines(records, changes(verdicts, op, sources, before, after, self._fields))

    def read_keys(self, records: Records) -> Decoded:
        """Return a delete for each key of a message, which is an object with or without its schema."""
        verdicts = self._verdicts(records, np.zeros(records.line_count, bool))
        outer = members_of_lines(records, _WRAPPER, verdicts)
        is_wrapped = mask(outer["schema"].is_valid()) & mask(pc.starts_with(outer["payload"], "{"))
        whole = pc.if_else(np.isin(np.arange(records.line_count), verdicts.sound), records.lines, None)
        keys = pc.if_else(is_wrapped, outer["payload"], pc.ascii_trim_whitespace(whole.view(pa.string())))
        schemas, nothing = _Schemas(outer["schema"]), pa.nulls(len(keys), pa.string())
        before, after = self._image(keys, self._key, schemas, None), self._image(nothing, self._names, schemas, None)
        return changes(verdicts, pa.repeat("d", len(keys)), self._sources(nothing), before, after, self._fields)

    def _verdicts(self, records: Records, empty: Mask) -> Verdicts:
        return Verdicts(records.lines, records.first_line + np.arange(records.line_count), empty, self._layout)

    def _sources(self, given: pa.StringArray) -> Sources:
        parts = members_of_values(given, NAME_PARTS)
        texts = {name: unquoted(_only(values, '"')) for name, values in parts.items()}
        return sources_of(_only(given, "{"), texts, self._layout)

    def _image(self, rows: pa.StringArray, names: tuple[str, ...], schemas: "_Schemas", side: str | None) -> Image:
        members = members_of_values(rows, names)

        def cells(column: Column) -> Cells:
            given, found = members[column.name], None
            for field, chosen in schemas.types_of(side, column.name):
                own = cells_of(given if chosen.all() else pc.if_else(chosen, given, None), field, column, self._layout)
                found = own if found is None else own.where(chosen, found)
            assert found is not None
            return found

        return Image(mask(pc.starts_with(rows, "{")), cells)


def _only(values: pa.StringArray, opening: str) -> pa.StringArray:
    """Return NULL for the values of another kind than the one that opens so."""
    return pc.if_else(pc.starts_with(values, opening), values, None)


def _are_about_no_row(event: dict[str, pa.StringArray], whole: pa.BinaryArray) -> Mask:
    """Find tombstones, heartbeats, changes of the schema, and the bounds of transactions."""
    has = {name: mask(values.is_valid()) for name, values in event.items()}
    is_bound = has["event_count"] & matches(event["status"], b'^"(BEGIN|END)"$')
    return matches(whole, _NOTHING) | matches(whole, _HEARTBEAT) | has["ddl"] | has["tableChanges"] | is_bound


class _Schemas:
    """Each event has its own, but few of them differ."""

    def __init__(self, texts: pa.StringArray) -> None:
        distinct = texts.fill_null("null").dictionary_encode()
        self._types = list(map(_field_types, distinct.dictionary.to_pylist()))
        self._of_event = distinct.indices.to_numpy()

    def types_of(self, side: str | None, name: str) -> list[tuple[FieldType, Mask]]:
        """Return each type that a field of `before` or `after` has, or with no `side` of a key, and in which events."""
        schemas: dict[FieldType, list[int]] = defaultdict(list)
        for index, types in enumerate(self._types):
            schemas[types.get((side, name)) or types.get((side, name.lower()), UNKNOWN)].append(index)
        return [(field, np.isin(self._of_event, indexes)) for field, indexes in schemas.items()]


@lru_cache(16)
def _field_types(schema: str) -> dict[tuple[str | None, str], FieldType]:
    """Each is under its name, and under that in lower case. A schema of another shape says nothing."""
    found: dict[tuple[str | None, str], FieldType] = {}
    try:
        for outer in json.loads(schema)["fields"]:
            found[None, outer["field"]] = _field_type(outer)
            if outer["field"] in ("before", "after"):
                found |= {(outer["field"], each["field"]): _field_type(each) for each in outer["fields"]}
        return {(side, name.lower()): field for (side, name), field in found.items()} | found
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        return {}


def _field_type(schema: dict[str, Any]) -> FieldType:
    scale = str((schema.get("parameters") or {}).get("scale", ""))
    return FieldType(
        str(schema["type"]),
        str(schema.get("name")),
        int(scale) if 0 < len(scale) <= 4 else None,
        _field_type(schema["items"]) if "items" in schema else None,
    )
