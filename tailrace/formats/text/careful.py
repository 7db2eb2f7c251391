"""The general way to read records, in which a bad one costs only itself. It defines what a record means."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text import ops
from tailrace.formats.text.decoded import Decoded, Mask, Verdicts, matches, slices
from tailrace.formats.text.records import NEWLINE, Records, positions
from tailrace.formats.values.parse import parse_column
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlState
from tailrace.model.feeds import OpField, TextLayout
from tailrace.model.times import Int64s

_TEXT_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_NUMERIC_ESCAPE = rb"(^|[^\\])(\\\\)*\\([0-7]|x[0-9A-Fa-f])"


class _Grid:
    """Where the records and fields of a run lie."""

    def __init__(self, records: Records, layout: TextLayout) -> None:
        self.data = data = records.data
        view = np.frombuffer(data, np.uint8)
        all_newlines = newlines = positions(data, NEWLINE)
        delimiters = positions(data, ord(layout.delimiter))
        if layout.quote:
            quotes = positions(data, ord(layout.quote))
            newlines, delimiters = (at[np.searchsorted(quotes, at) % 2 == 0] for at in (newlines, delimiters))
        elif b"\\" in data:
            unescaped = np.frombuffer(data.replace(b"\\\\", b"__"), np.uint8)
            delimiters = delimiters[unescaped[delimiters - 1] != ord("\\")]
        self.starts = np.concatenate(([0], newlines[:-1] + 1))
        self.ends = newlines - (view[newlines - 1] == ord("\r"))
        self.sizes = newlines + 1 - self.starts
        self.lines = records.first_line + np.searchsorted(all_newlines, self.starts)
        # The last entry is for the fields that a record lacks.
        self._delimiters = np.append(delimiters, 0)
        self._first_delimiter = np.searchsorted(delimiters, self.starts)
        self.field_counts = np.searchsorted(delimiters, newlines) - self._first_delimiter + 1

    def fields(self, records: Int64s, index: int) -> pa.Array:
        """Return field `index` of the given records. It is empty in those that have fewer."""
        counts, ends = self.field_counts[records], self.ends[records]
        after = self._first_delimiter[records] + np.minimum(index, counts - 1)
        starts = np.where(index < counts, self._delimiters[after - 1] + 1, ends) if index else self.starts[records]
        return slices(self.data, starts, np.where(index < counts - 1, self._delimiters[after], ends))


def read_carefully(records: Records, columns: tuple[Column, ...], layout: TextLayout, skip_empty: bool) -> Decoded:
    """With `skip_empty`, blank lines and rows of only delimiters are neither rows nor errors."""
    grid = _Grid(records, layout)
    whole = slices(records.data, grid.starts, grid.ends)
    empty = matches(whole, rb"^[%b]*$" % re.escape(layout.delimiter).encode()) & skip_empty
    if len(columns) > 1:
        empty |= matches(whole, rb"^\s*$") & skip_empty
    verdicts = Verdicts(whole, grid.lines, empty, layout)
    verdicts.check_bytes(grid.sizes)
    verdicts.refuse(grid.field_counts > len(columns), SqlState.BAD_COPY_FORMAT, "extra data after last expected column")
    if layout.quote is None:
        message = "an octal or hexadecimal escape is not supported yet"
        verdicts.refuse(matches(whole, _NUMERIC_ESCAPE), SqlState.FEATURE_NOT_SUPPORTED, message)
    fewest = 1 if layout.short_rows else len(columns)
    is_short = (grid.field_counts < fewest) & ~_are_short_deletes(grid, verdicts.sound, columns, layout)
    for count in np.unique(grid.field_counts[is_short]).tolist():
        message = f'missing data for column "{columns[count].name}"'
        verdicts.refuse(is_short & (grid.field_counts == count), SqlState.BAD_COPY_FORMAT, message)
    shaped = verdicts.sound
    texts = [_unquoted(grid.fields(shaped, index), layout) for index in range(len(columns))]
    if layout.short_rows:
        texts = [pc.if_else(grid.field_counts[shaped] > index, text, None) for index, text in enumerate(texts)]
    values = [parse_column(text, column, layout) for text, column in zip(texts, columns, strict=True)]
    return verdicts.decoded(columns, texts, values)


def _are_short_deletes(grid: _Grid, records: Int64s, columns: tuple[Column, ...], layout: TextLayout) -> Mask:
    """A delete may end once it has had its op and its key."""
    found = np.zeros(len(grid.starts), bool)
    for index, op in enumerate(columns):
        if isinstance(op, OpField):
            last = max(place for place, column in enumerate(columns) if column.name in (op.name, *op.key))
            short = records[(grid.field_counts[records] > last) & (grid.field_counts[records] < len(columns))]
            found[short] = ops.are_deletes(_unquoted(grid.fields(short, index), layout))
    return found


def runs_by_width(records: Records, layout: TextLayout, fewest: int, most: int) -> Iterator[tuple[Records, int]]:
    """Split into runs of records with the same number of fields, taking too few or too many for the nearest."""
    grid = _Grid(records, layout)
    widths = np.clip(grid.field_counts, fewest, most)
    firsts = np.flatnonzero(np.append(True, widths[1:] != widths[:-1]))
    starts = [*grid.starts[firsts].tolist(), len(records.data)]
    lines = [*grid.lines[firsts].tolist(), records.first_line + records.line_count]
    for index, width in enumerate(widths[firsts].tolist()):
        yield (
            Records(records.data[starts[index] : starts[index + 1]], lines[index], lines[index + 1] - lines[index]),
            width,
        )


def first_record_size(records: Records, layout: TextLayout) -> int:
    return int(_Grid(records, layout).sizes[0])


def _unquoted(fields: pa.Array, layout: TextLayout) -> pa.StringArray:
    text = fields.cast(pa.string())
    text = pc.if_else(pc.equal(text, layout.null), None, text)
    if layout.quote:
        if not pc.any(pc.match_substring(text, layout.quote)).as_py():
            return text
        quote = re.escape(layout.quote)
        text = pc.replace_substring_regex(text, f"{quote}((?:[^{quote}]|{quote}{quote})*){quote}", r"\1")
        return pc.replace_substring(text, layout.quote * 2, layout.quote)
    # No field holds a NUL, so one can stand in for an escaped backslash meanwhile.
    text = pc.replace_substring(text, "\\\\", "\0")
    for letter, character in _TEXT_ESCAPES.items():
        text = pc.replace_substring(text, "\\" + letter, character)
    return pc.replace_substring(pc.replace_substring(text, "\\", ""), "\0", "\\")
