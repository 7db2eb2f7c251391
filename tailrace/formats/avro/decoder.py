"""A container file as a feed's rows, or as tables of its own fields."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tailrace.formats.avro.container import Batch, Container, Lost
from tailrace.formats.avro.events import read_events
from tailrace.formats.avro.rows import read_rows
from tailrace.formats.avro.schema import AvroType
from tailrace.formats.avro.values import own_type
from tailrace.formats.text.decoded import Decoded, malformed
from tailrace.model import types
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout


class AvroDecoder:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        self._columns = columns
        self._layout = layout
        self._container = Container()

    def feed(self, *chunks: bytes) -> Iterator[Decoded]:
        for each in self._container.feed(*chunks):
            yield _decoded(each, self._columns, self._layout)

    def feed_some(self, data: bytes) -> tuple[list[Decoded], int]:
        read, taken = self._container.feed_some(data)
        return [_decoded(each, self._columns, self._layout) for each in read], taken

    def finish(self, clean: bool) -> Iterator[Decoded]:
        """A block ends with a marker, so one that was cut off is never taken for whole."""
        for each in self._container.finish():
            yield _decoded(each, self._columns, self._layout)

    def save(self) -> dict[str, Any]:
        return self._container.save()

    def restore(self, saved: dict[str, Any]) -> None:
        self._container.restore(saved)


def _decoded(read: Batch | Lost, columns: tuple[Column, ...], layout: TextLayout) -> Decoded:
    if isinstance(read, Batch):
        lines = read.first_line + np.arange(len(read.records))
        return (read_events if layout.envelope else read_rows)(read.schema, read.records, lines, columns, layout, {})
    refusal = malformed(read.first_line, SqlState.BAD_COPY_FORMAT, read.detail, b"")
    lines = read.first_line + np.arange(0 if read.is_cut_off else read.count)
    return Decoded(arrow_schema(columns).empty_table(), read.first_line, read.count, [refusal], lines)


def read_tables(chunks: Iterable[bytes], layout: TextLayout) -> Iterator[tuple[tuple[Column, ...], Decoded]]:
    """Yield batches of a container's rows, each with its columns: one for each field, of the type that suits it.

    What cannot be read is in the batches' refusals. The last batch is empty. `render_columns` makes text.
    """
    container, columns = Container(), None
    for chunk in chunks:
        for each in container.feed(chunk):
            columns = own_columns(each.schema) if isinstance(each, Batch) else columns or own_columns(container.schema)
            yield columns, _decoded(each, columns, layout)
    ends = list(container.finish())
    columns = columns or own_columns(container.schema)
    for lost in ends:
        yield columns, _decoded(lost, columns, layout)
    yield columns, Decoded(arrow_schema(columns).empty_table(), 1)


def own_columns(schema: AvroType | None) -> tuple[Column, ...]:
    if schema is None:
        return ()
    schema = schema.without_null
    shapes = [each.type for each in schema.branches] if schema.kind == "union" else [schema]
    if any(each.kind != "record" or each.logical for each in shapes):
        return (Column("value", own_type(schema)),)
    found: dict[str, types.SqlType] = {}
    for field in (field for shape in shapes for field in shape.fields):
        own = own_type(field.type)
        found[field.name] = own if found.get(field.name, own) == own else types.TEXT
    return tuple(Column(name, own) for name, own in found.items())
