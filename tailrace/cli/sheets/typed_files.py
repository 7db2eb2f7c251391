"""Parquet and Avro, which come with names and types, as sheets."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.cli.inputs import Input
from tailrace.cli.sheets.sheet import NoRowsError, Sheet, column_names, with_columns
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.typed import as_text
from tailrace.formats.values.render import render_columns
from tailrace.model import types
from tailrace.model.feeds import TextLayout
from tailrace.model.times import UTC
from tailrace.model.types import SqlType

_PARQUET_ROWS = 65_536


def parquet_sheet(source: Input, keeps_names: bool) -> Sheet:
    """Row n is line n + 1, as under a header."""
    with source.reading():
        file = pq.ParquetFile(source.file)
    names = file.schema_arrow.names if keeps_names else column_names(file.schema_arrow.names)

    def read(to_the_end: bool, short_rows: bool) -> Iterator[Decoded]:
        count = 0
        with source.reading():
            for batch in file.iter_batches(_PARQUET_ROWS):
                yield Decoded(pa.table([as_text(values) for values in batch.columns], names=names), count + 2)
                count += len(batch)
                source.done = (source.size or 0) * count // max(1, file.metadata.num_rows)

    declared = {name: _sql_type(field.type) for name, field in zip(names, file.schema_arrow, strict=True)}
    return Sheet(names, read, declared={name: kind for name, kind in declared.items() if kind})


def _sql_type(kind: pa.DataType) -> SqlType | None:
    """Return None where the text tells as well."""
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= types.MAX_PRECISION:
        return SqlType("numeric", kind.precision, kind.scale)
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        return types.JSONB
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return types.DOUBLE if pa.types.is_floating(kind) else types.TEXT if is_text else None


def avro_sheet(source: Input, layout: TextLayout) -> Sheet:
    # fastavro is slow to load.
    from tailrace.formats.avro.decoder import read_tables

    columns, _ = next(read_tables(source.raw(False), layout))
    if not columns:
        raise NoRowsError
    names = column_names([column.name for column in columns], str.lower)
    fields = {column.name: name for column, name in zip(columns, names, strict=True)}

    def read(to_the_end: bool, short_rows: bool) -> Iterator[Decoded]:
        for own, batch in read_tables(source.raw(to_the_end), layout):
            rows = pa.table(render_columns(batch.rows, own, UTC), names=[column.name for column in own])
            yield replace(batch, rows=with_columns(rows, fields))

    return Sheet(names, read, declared={fields[column.name]: column.type for column in columns})
