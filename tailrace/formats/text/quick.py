"""Reading records with the kernels. What they decline, and every row with a bad value, goes to the careful reader."""

import json
import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.json.values import as_csv_text, with_default
from tailrace.formats.text import ops
from tailrace.formats.text.decoded import Decoded, mask
from tailrace.formats.text.records import MAX_ROW_BYTES, Records
from tailrace.formats.values.parse import parse_column
from tailrace.formats.values.render import concatenated
from tailrace.formats.values.time_formats import AUTO, EPOCHS
from tailrace.kernels import fields, times
from tailrace.kernels.csv_input import read_csv
from tailrace.kernels.json_input import read_json
from tailrace.kernels.numbers import widen_decimals
from tailrace.kernels.primitives import Bytes
from tailrace.model import types
from tailrace.model.arrow import fixed_width, text_from_parts
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.feeds import OpField, TextLayout
from tailrace.model.times import UTC, Int64s
from tailrace.model.types import SqlType

_KINDS = {
    types.DOUBLE: fields.DOUBLE,
    types.REAL: fields.REAL,
    types.BOOLEAN: fields.BOOLEAN,
    types.DATE: fields.DATE,
    types.TIME: fields.TIME,
}
_UNREAD = fields.TEXT | fields.ESCAPED
_READ_BY_KERNELS = r"\d|nan|inf|^(t|f|true|false)$"
"""A marker of missing values that a kernel might take for a value, as it would -999."""
_NO_ROWS = np.empty(0, np.int64)
_SHORTEST_OBJECT = len('{"":1}\n')


class QuickReader:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout, careful: Callable[[Records], Decoded]) -> None:
        self._columns = columns
        self._layout = layout
        self._careful = careful
        self._schema = arrow_schema(columns)
        self._types = self._schema.types
        self._longest_plain = [_longest_plain(column.type) for column in columns]
        self._quote = ord(layout.quote) if layout.quote else 0
        self._null = np.frombuffer(layout.null.encode(), np.uint8)
        self._table, names = np.zeros((len(columns), fields.ENTRY_WORDS), np.int64), b""
        for entry, column in zip(self._table, columns, strict=True):
            entry[fields.KIND : fields.NAME_START] = _kind_and_settings(column, layout)
            entry[fields.NAME_START] = len(names)
            names += json.dumps(column.name.lower(), ensure_ascii=False)[1:].encode()
            entry[fields.NAME_END] = len(names)
        self._names = np.frombuffer(names, np.uint8)

    def read(self, records: Records) -> Decoded:
        data, table, layout = np.frombuffer(records.data, np.uint8), self._table.copy(), self._layout
        shape = len(table), min(records.line_count, 1 + len(data) // (_SHORTEST_OBJECT if layout.json else len(table)))
        words, states = np.empty(shape, np.int64), np.empty(shape, np.uint8)
        row_of_line = np.empty(records.line_count, np.int64)
        if layout.json:
            count = read_json(data, self._names, table, words, states, row_of_line)
        else:
            marks = ord(layout.delimiter), self._quote, ord(layout.decimal)
            count = read_csv(data, *marks, self._null, table, words, states, row_of_line)
        if not count:
            return self._careful(records)
        columns, bad = [], []
        for index, entry in enumerate(table.tolist()):
            values, bad_rows = self._column(index, data, words[index, :count], states[index, :count], entry)
            columns.append(values)
            if len(bad_rows):
                bad.append(bad_rows)
        rows = pa.Table.from_arrays(columns, schema=self._schema)
        if count == records.line_count and not bad:
            return Decoded(rows, records.first_line)
        return self._with_the_rest(records, rows, row_of_line, bad)

    def _column(
        self, index: int, data: Bytes, words: Int64s, states: Bytes, entry: list[int]
    ) -> tuple[pa.Array, Int64s]:
        """Return its values, and the rows in which it has none that is valid."""
        column, kind, seen = self._columns[index], entry[fields.KIND], entry[fields.STATES_SEEN]
        if kind in (fields.AS_TEXT, fields.AS_WRITTEN):
            values = self._text(data, words, states, entry)
            if is_converted := entry[fields.LONGEST_TEXT] > self._longest_plain[index]:
                text = as_csv_text(values, column) if kind == fields.AS_WRITTEN else values
                values = parse_column(text, column, self._layout)
        elif is_converted := seen & _UNREAD > 0:
            is_unread = states & _UNREAD > 0
            read = parse_column(self._text(data, words[is_unread], states[is_unread], entry), column, self._layout)
            values = _from_words(np.where(is_unread, 0, words), states, kind, read.type)
            values = pc.replace_with_mask(values, pa.array(is_unread), read)
        else:
            values = _from_words(words, None if seen == fields.VALUE else states, kind, self._types[index])
        if column.default and seen & fields.MISSING:
            values = with_default(values, pa.array(states == fields.MISSING), column)
        if isinstance(column, OpField):
            return values, np.flatnonzero(ops.are_unknown(values))
        if not ((is_converted or column.not_null) and values.null_count):
            return values, _NO_ROWS
        return values, np.flatnonzero(mask(values.is_null()) & (column.not_null | (states & _UNREAD > 0)))

    def _text(self, data: Bytes, words: Int64s, states: Bytes, entry: list[int]) -> pa.StringArray:
        offsets, text = (
            np.empty(len(words) + 1, np.int32),
            np.empty(entry[fields.TEXT_BYTES] + fields.SPARE, np.uint8),
        )
        fields.gather_text(data, words, states, self._quote, offsets, text)
        has_nulls = entry[fields.STATES_SEEN] & (fields.NULL | fields.MISSING)
        return text_from_parts(offsets, text, states & _UNREAD > 0 if has_nulls else None)

    def _with_the_rest(self, records: Records, rows: pa.Table, row_of_line: Int64s, bad: list[Int64s]) -> Decoded:
        """Have the careful reader judge the declined records and the `bad` rows, and put all in the order sent."""
        # The last entry is that of the row -1.
        is_good = np.append(np.ones(len(rows), bool), False)
        for each in bad:
            is_good[each] = False
        is_settled = is_good[row_of_line]
        lines = np.flatnonzero(is_settled & (np.diff(row_of_line, prepend=-1) != 0)) + records.first_line
        if is_settled.all():
            return Decoded(rows, lines)
        rows, others = rows.filter(pa.array(is_good[:-1])) if bad else rows, np.flatnonzero(~is_settled)
        rest = self._careful(Records(bytes(concatenated(records.lines.take(others))), 0, len(others)))
        others += records.first_line
        if rest.rows.num_rows:
            order = np.argsort(lines := np.concatenate((lines, others[rest.row_lines])), kind="stable")
            rows, lines = pa.concat_tables([rows, rest.rows]).take(order), lines[order]
        refusals = [replace(each, line=int(others[each.line or 0])) for each in rest.refusals]
        return Decoded(rows, lines, rest.malformed, refusals, others[rest.refused_lines])


def _kind_and_settings(column: Column, layout: TextLayout) -> tuple[int, int, int]:
    sql_type, time_format = column.type, layout.time_format_of(column)
    is_structured = sql_type.array or sql_type.duck == "JSON"
    if not is_structured and any(re.search(_READ_BY_KERNELS, marker) for marker in layout.missing):
        return fields.AS_TEXT, 0, 0
    if sql_type.is_integer:
        return fields.INTEGER, 2 ** (8 * sql_type.size - 1) - 1, 0
    if sql_type.is_decimal:
        return fields.DECIMAL, sql_type.arrow.precision, sql_type.arrow.scale
    if sql_type.is_timestamp and time_format in EPOCHS:
        return fields.EPOCH, 10 - len(str(EPOCHS[time_format])), 0
    if time_format not in (None, AUTO):
        return fields.AS_TEXT, 0, 0
    if sql_type == types.TIMESTAMP:
        return fields.TIMESTAMP, times.IGNORED, 0
    if sql_type == types.TIMESTAMPTZ:
        return fields.TIMESTAMP, times.OPTIONAL if layout.zone == UTC else times.REQUIRED, 0
    if layout.json and is_structured:
        return fields.AS_WRITTEN, 0, 0
    return _KINDS.get(sql_type, fields.AS_TEXT), 0, 0


def _longest_plain(sql_type: SqlType) -> int:
    """Return up to how many bytes any text is a value of the type as it stands, or -1."""
    return (sql_type.max_characters or MAX_ROW_BYTES) if sql_type.is_text and sql_type.name != "character" else -1


def _from_words(words: Int64s, states: Bytes | None, kind: int, arrow_type: pa.DataType) -> pa.Array:
    valid = None if states is None else states == fields.VALUE
    if kind == fields.DECIMAL:
        widen_decimals(words, wide := np.empty((len(words), 2), np.int64))
        return fixed_width(wide, valid, arrow_type)
    if kind == fields.REAL:
        return fixed_width(words.view(np.float64).astype(np.float32), valid, arrow_type)
    if kind == fields.BOOLEAN:
        return fixed_width(words != 0, valid, arrow_type)
    return fixed_width(words.astype(f"i{arrow_type.byte_width}", copy=False), valid, arrow_type)
