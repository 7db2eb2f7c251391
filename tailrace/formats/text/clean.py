"""The fast way to read records: pyarrow's parser, for a run in which nothing is wrong or unusual.

Wherever pyarrow might read a row differently from `careful`, this declines the whole run.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.duck.text_forms import FALSE_WORDS, TRUE_WORDS
from tailrace.formats.text.records import MAX_ROW_BYTES, NEWLINE, Records, positions
from tailrace.formats.values.parse import parse_values
from tailrace.formats.values.times import TIME_TYPES
from tailrace.model import types
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.feeds import TextLayout
from tailrace.model.times import UTC
from tailrace.model.types import SqlType

_RETURN = ord("\r")
# A large run is parsed in blocks, on all cores. No line that gets this far is longer than a block.
_BLOCK_BYTES = MAX_ROW_BYTES


class CleanReader:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        self._columns = columns
        self._layout = layout
        self._schema = arrow_schema(columns)
        self._parse = pa.csv.ParseOptions(delimiter=layout.delimiter, quote_char=layout.quote or False)
        # pyarrow reads a timestamptz column either all with zones or all without, and only as in ISO 8601.
        has_zones = layout.zone == UTC and any(column.type == types.TIMESTAMPTZ for column in columns)
        ways = [] if layout.time_format else ["zoned", *["plain"] * has_zones]
        ways += ["apart"] * (not ways or any(column.type in TIME_TYPES for column in columns))
        self._conversions = [self._conversion(way) for way in ways]

    def read(self, records: Records) -> pa.Table | None:
        """Return one row for each line, or None."""
        if not self._looks_plain(records.data):
            return None
        threads = len(records.data) > _BLOCK_BYTES
        read = pa.csv.ReadOptions(column_names=self._schema.names, use_threads=threads, block_size=_BLOCK_BYTES)
        for index, conversion in enumerate(self._conversions):
            try:
                rows = pa.csv.read_csv(pa.py_buffer(records.data), read, self._parse, conversion)
            except pa.ArrowInvalid:
                continue
            if rows.num_rows != records.line_count or all(values.null_count for values in rows.columns):
                return None
            # The way that is not pyarrow's own stays last, or one odd time would slow all later batches.
            if index == 1 < len(self._conversions) - 1:
                self._conversions[:2] = self._conversions[1::-1]
            return checked(rows, self._columns, self._layout)
        return None

    def _conversion(self, times: str) -> pa.csv.ConvertOptions:
        def parsed_as(column: Column) -> pa.DataType:
            if column.type == types.TIMESTAMPTZ and times == "plain":
                return types.TIMESTAMP.arrow
            is_apart = is_parsed_apart(column.type) or (times == "apart" and column.type in TIME_TYPES)
            return pa.string() if is_apart else column.type.arrow

        return pa.csv.ConvertOptions(
            column_types={column.name: parsed_as(column) for column in self._columns},
            null_values=[self._layout.null],
            true_values=[*TRUE_WORDS, "TRUE", "True"],
            false_values=[*FALSE_WORDS, "FALSE", "False"],
            decimal_point=self._layout.decimal,
            check_utf8=False,
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )

    def _looks_plain(self, data: bytes) -> bool:
        """Searches for one byte are many times faster than for two, so they come first."""
        # pyarrow reads hexadecimal integers, drops a byte order mark, and ends a line at a lone CR.
        view = np.frombuffer(data, np.uint8)
        if b"\0" in data or data.startswith(b"\xef\xbb"):
            return False
        if any(x in data and ((view[:-1] == ord("0")) & (view[1:] == x)).any() for x in b"xX"):
            return False
        if b"+" in data and b"+-" in data:
            return False
        if not data.isascii() and not is_utf8(data):
            return False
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


def is_parsed_apart(sql_type: SqlType) -> bool:
    return sql_type.array or sql_type.is_hidden or sql_type.name in ("time", "interval", "uuid", "json", "bytea")


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def checked(rows: pa.Table, columns: tuple[Column, ...], layout: TextLayout) -> pa.Table | None:
    """Finish what pyarrow has parsed, or has left as text. Return None if any value is bad."""
    values = [_checked(each, column, layout) for each, column in zip(rows.columns, columns, strict=True)]
    return None if any(each is None for each in values) else pa.Table.from_arrays(values, schema=arrow_schema(columns))


def _checked(values: pa.ChunkedArray, column: Column, layout: TextLayout) -> pa.ChunkedArray | pa.Array | None:
    sql_type = column.type
    if column.not_null and values.null_count:
        return None
    if is_parsed_apart(sql_type) or (values.type == pa.string() and not sql_type.is_text):
        parsed = parse_values(values.combine_chunks(), sql_type, layout)
        return parsed if parsed.null_count == values.null_count else None
    if sql_type.is_float and not all(map(_is_finite, values.chunks)):
        return None
    if (limit := sql_type.max_characters) and _any_longer(values, limit):
        return None
    if sql_type.is_numeric:
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            return None
    return values if values.type == sql_type.arrow else values.cast(sql_type.arrow)


def _is_finite(values: pa.Array) -> bool:
    return bool(np.isfinite((values.fill_null(0) if values.null_count else values).to_numpy()).all())


def _any_longer(text: pa.ChunkedArray, limit: int) -> bool:
    """Text has no more characters than bytes, and those can be read off its offsets."""
    ends = (
        np.frombuffer(each.buffers()[1], np.int32, len(each) + 1, 4 * each.offset) for each in text.chunks if len(each)
    )
    return any((each[1:] - each[:-1]).max() > limit for each in ends) and pc.max(pc.utf8_length(text)).as_py() > limit
