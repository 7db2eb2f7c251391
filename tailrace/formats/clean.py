"""The fast way to read records: pyarrow's parser, for a run in which nothing is wrong or unusual.

Wherever pyarrow might read a row differently from `careful`, this declines the whole run.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.duck.text_forms import FALSE_WORDS, TRUE_WORDS
from tailrace.formats.records import MAX_ROW_BYTES, NEWLINE, Records, positions
from tailrace.formats.values import parse_values
from tailrace.model import types
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.feeds import TextLayout
from tailrace.model.times import UTC
from tailrace.model.types import SqlType

_RETURN = ord("\r")
# A large run is parsed in blocks, on all cores. No line that gets this far is longer than a block.
_BLOCK_BYTES = MAX_ROW_BYTES // 2


class CleanReader:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        self._columns = columns
        self._layout = layout
        self._schema = arrow_schema(columns)
        self._parse = pa.csv.ParseOptions(delimiter=layout.delimiter, quote_char=layout.quote or False)
        # pyarrow reads a timestamptz column either all with zones or all without.
        has_zones = layout.zone == UTC and any(column.type == types.TIMESTAMPTZ for column in columns)
        self._conversions = [self._conversion(zoned) for zoned in ((True, False) if has_zones else (True,))]

    def read(self, records: Records) -> pa.Table | None:
        """Return one row for each line, or None."""
        if not self._looks_plain(records.data) or (rows := self._parse_all(records.data)) is None:
            return None
        if rows.num_rows != records.line_count or all(values.null_count for values in rows.columns):
            return None
        checked = [_checked(values, column) for values, column in zip(rows.columns, self._columns, strict=True)]
        if any(values is None for values in checked):
            return None
        return pa.Table.from_arrays(checked, schema=self._schema)

    def _conversion(self, zoned: bool) -> pa.csv.ConvertOptions:
        def parsed_as(column: Column) -> pa.DataType:
            if column.type == types.TIMESTAMPTZ and not zoned:
                return types.TIMESTAMP.arrow
            return pa.string() if _is_parsed_apart(column.type) else column.type.arrow

        return pa.csv.ConvertOptions(
            column_types={column.name: parsed_as(column) for column in self._columns},
            null_values=[self._layout.null],
            true_values=[*TRUE_WORDS, "TRUE", "True"],
            false_values=[*FALSE_WORDS, "FALSE", "False"],
            check_utf8=False,
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )

    def _parse_all(self, data: bytes) -> pa.Table | None:
        read = pa.csv.ReadOptions(
            column_names=self._schema.names, use_threads=len(data) > _BLOCK_BYTES, block_size=_BLOCK_BYTES
        )
        for conversion in list(self._conversions):
            try:
                return pa.csv.read_csv(pa.py_buffer(data), read, self._parse, conversion)
            except pa.ArrowInvalid:
                self._conversions.reverse()
        return None

    def _looks_plain(self, data: bytes) -> bool:
        """Searches for one byte are many times faster than for two, so they come first."""
        # pyarrow reads hexadecimal integers, drops a byte order mark, and ends a line at a lone CR.
        if b"\0" in data or any(x in data and b"0" + x in data for x in (b"x", b"X")) or data.startswith(b"\xef\xbb"):
            return False
        if b"+" in data and b"+-" in data:
            return False
        if not data.isascii() and not _is_utf8(data):
            return False
        view = np.frombuffer(data, np.uint8)
        if b"\r" in data and (view[positions(data, _RETURN) + 1] != NEWLINE).any():
            return False
        half = _BLOCK_BYTES // 2
        if any(data.find(b"\n", start, start + half) < 0 for start in range(0, len(data), half)):
            return False
        if self._layout.quote is None:
            return b"\\" not in data
        quote = ord(self._layout.quote)
        if quote not in data:
            return True
        # pyarrow takes a quote in mid-field as data; PostgreSQL does not.
        quotes, edges = positions(data, quote), [quote, ord(self._layout.delimiter), NEWLINE, _RETURN]
        # It also cuts its blocks at any newline, quoted or not.
        if (np.searchsorted(quotes, positions(data, NEWLINE)) % 2).any():
            return False
        return bool(np.isin(view[quotes[::2] - 1], edges).all() and np.isin(view[quotes[1::2] + 1], edges).all())


def _is_parsed_apart(sql_type: SqlType) -> bool:
    return sql_type.array or sql_type.is_hidden or sql_type.name in ("time", "interval", "uuid", "json", "bytea")


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _checked(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray | pa.Array | None:
    sql_type = column.type
    if column.not_null and values.null_count:
        return None
    if _is_parsed_apart(sql_type):
        parsed = parse_values(values.combine_chunks(), sql_type)
        return parsed if parsed.null_count == values.null_count else None
    if sql_type.is_float and pc.all(pc.is_finite(values)).as_py() is False:
        return None
    if (limit := sql_type.max_characters) and _any_longer(values, limit):
        return None
    if sql_type.is_numeric:
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            return None
    return values if values.type == sql_type.arrow else values.cast(sql_type.arrow)


def _any_longer(text: pa.ChunkedArray, limit: int) -> bool:
    return all((pc.max(length(text)).as_py() or 0) > limit for length in (pc.binary_length, pc.utf8_length))
