"""The general way to read records, in which a bad one costs only itself. It defines what a record means."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.records import MAX_ROW_BYTES, NEWLINE, TOO_LONG, Records, positions
from tailrace.formats.values import explain_bad_value, parse_values
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import MAX_RAW_CHARACTERS, MAX_REFUSALS, Refusal, TextLayout
from tailrace.model.times import Int64s

Mask = npt.NDArray[np.bool_]

_TEXT_ESCAPES = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_NUMERIC_ESCAPE = rb"(^|[^\\])(\\\\)*\\([0-7]|x[0-9A-Fa-f])"
_VALID_UTF8 = (
    rb"^([\x01-\x7f]|[\xc2-\xdf][\x80-\xbf]|\xe0[\xa0-\xbf][\x80-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]{2}"
    rb"|\xed[\x80-\x9f][\x80-\xbf]|\xf0[\x90-\xbf][\x80-\xbf]{2}|[\xf1-\xf3][\x80-\xbf]{3}"
    rb"|\xf4[\x80-\x8f][\x80-\xbf]{2})*$"
)


@dataclass(frozen=True)
class Decoded:
    """`lines` is each row's line, or the first if they are consecutive. `refusals` are the first of `malformed`.

    `refused_lines` are the lines of all malformed rows but one that was cut off, which has no producer's number.
    """

    rows: pa.Table
    lines: Int64s | int | None
    malformed: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    refused_lines: Int64s = field(default_factory=lambda: np.empty(0, np.int64))


def malformed(line: int, state: SqlState, detail: str, raw: bytes) -> Refusal:
    text = raw[: 4 * MAX_RAW_CHARACTERS].rstrip(b"\r\n").replace(b"\0", b"\xff").decode(errors="replace")
    return Refusal(line, "malformed", state, detail, text[:MAX_RAW_CHARACTERS])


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
        self._delimiters = delimiters
        self._first_delimiter = np.searchsorted(delimiters, self.starts)
        self.field_counts = np.searchsorted(delimiters, newlines) - self._first_delimiter + 1

    def fields(self, records: Int64s, index: int, count: int) -> pa.Array:
        """Return field `index` of the given records, which all have `count` fields."""
        after = self._first_delimiter[records] + index
        starts = self._delimiters[after - 1] + 1 if index else self.starts[records]
        return self.slices(starts, self._delimiters[after] if index < count - 1 else self.ends[records])

    def slices(self, starts: Int64s, ends: Int64s) -> pa.Array:
        offsets = np.append(np.column_stack((starts, ends)).ravel(), len(self.data)).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers).take(np.arange(0, len(offsets) - 1, 2))


def read_carefully(records: Records, columns: tuple[Column, ...], layout: TextLayout, skip_empty: bool) -> Decoded:
    """With `skip_empty`, blank lines and rows of only delimiters are neither rows nor errors."""
    grid = _Grid(records, layout)
    whole = grid.slices(grid.starts, grid.ends)
    empty = _matches(whole, rb"^[%b]*$" % re.escape(layout.delimiter).encode()) & skip_empty
    if len(columns) > 1:
        empty |= _matches(whole, rb"^\s*$") & skip_empty
    faults = [
        (grid.sizes > MAX_ROW_BYTES, SqlState.PROGRAM_LIMIT, TOO_LONG),
        (~_matches(whole, _VALID_UTF8), SqlState.INVALID_ENCODING, 'invalid byte sequence for encoding "UTF8"'),
        (grid.field_counts > len(columns), SqlState.BAD_COPY_FORMAT, "extra data after last expected column"),
    ]
    if layout.quote is None:
        message = "an octal or hexadecimal escape is not supported yet"
        faults.append((_matches(whole, _NUMERIC_ESCAPE), SqlState.FEATURE_NOT_SUPPORTED, message))
    bad = np.logical_or.reduce([mask for mask, _, _ in faults]) | (grid.field_counts < len(columns))
    shaped = np.flatnonzero(~bad & ~empty)

    texts = [_unquoted(grid.fields(shaped, index, len(columns)), layout) for index in range(len(columns))]
    values = [parse_values(text, column.type, layout.zone) for text, column in zip(texts, columns, strict=True)]
    invalid = np.array(
        [_nulls(v) & (column.not_null | ~_nulls(text)) for v, text, column in zip(values, texts, columns, strict=True)]
    )
    good = ~invalid.any(axis=0)
    bad[shaped[~good]] = True
    refused = np.flatnonzero(bad & ~empty)

    def cause(record: int) -> tuple[SqlState, str]:
        for mask, state, detail in faults:
            if mask[record]:
                return state, detail
        if grid.field_counts[record] < len(columns):
            return SqlState.BAD_COPY_FORMAT, f'missing data for column "{columns[grid.field_counts[record]].name}"'
        row = int(np.searchsorted(shaped, record))
        index = int(invalid[:, row].argmax())
        return explain_bad_value(texts[index][row].as_py(), columns[index])

    refusals = [malformed(int(grid.lines[r]), *cause(r), whole[r].as_py()) for r in refused[:MAX_REFUSALS].tolist()]
    rows = pa.Table.from_arrays(values, schema=arrow_schema(columns)).filter(pa.array(good))
    return Decoded(rows, grid.lines[shaped[good]], len(refused), refusals, grid.lines[refused])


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
        quote = re.escape(layout.quote)
        text = pc.replace_substring_regex(text, f"{quote}((?:[^{quote}]|{quote}{quote})*){quote}", r"\1")
        return pc.replace_substring(text, layout.quote * 2, layout.quote)
    # No field holds a NUL, so one can stand in for an escaped backslash meanwhile.
    text = pc.replace_substring(text, "\\\\", "\0")
    for letter, character in _TEXT_ESCAPES.items():
        text = pc.replace_substring(text, "\\" + letter, character)
    return pc.replace_substring(pc.replace_substring(text, "\\", ""), "\0", "\\")


def _matches(values: pa.Array, pattern: bytes) -> Mask:
    mask: Mask = pc.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)
    return mask


def _nulls(values: pa.Array) -> Mask:
    mask: Mask = values.is_null().to_numpy(zero_copy_only=False)
    return mask
