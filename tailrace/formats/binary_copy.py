"""COPY's binary format: a header, rows of values that each start with their length, and a trailer."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Decoded, malformed
from tailrace.formats.text.records import MAX_ROW_BYTES, TOO_LONG
from tailrace.formats.values.binary import joined, numbers_at, read_as_text, sliced, with_lengths, write_values
from tailrace.formats.values.parse import explain_bad_value, parse_values
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import MAX_REFUSALS
from tailrace.model.times import Int64s

_SIGNATURE = b"PGCOPY\n\xff\r\n\0"
HEADER = _SIGNATURE + bytes(8)
TRAILER = b"\xff\xff"


def tuples(fields: Sequence[pa.Array]) -> pa.BinaryArray:
    """Return each row as its number of fields, and those. A DataRow message is laid out alike."""
    return joined(pa.scalar(len(fields).to_bytes(2), pa.binary()), *map(with_lengths, fields))


def binary_rows(rows: pa.Table, columns: Sequence[Column]) -> pa.BinaryArray:
    return tuples([write_values(each.combine_chunks(), c.type) for each, c in zip(rows.columns, columns, strict=True)])


class BinaryDecoder:
    """A row's line is its number. A fault in the layout ends the feed, since no later row could be found."""

    def __init__(self, columns: tuple[Column, ...]) -> None:
        self._columns = columns
        self._pending = b""
        self._has_header = False
        self._line = 1

    def feed(self, data: bytes) -> Iterator[Decoded]:
        self._pending += data
        if not self._has_header:
            if not _SIGNATURE.startswith(self._pending[: len(_SIGNATURE)]):
                raise _bad("COPY file signature not recognized")
            size = len(HEADER) + int.from_bytes(self._pending[len(HEADER) - 4 : len(HEADER)])
            if len(self._pending) < size <= MAX_ROW_BYTES:
                return
            self._pending, self._has_header = self._pending[size:], True
        data = self._pending
        starts, end = _row_starts(data, len(self._columns))
        self._pending = data[end:]
        if len(starts):
            yield self._read(data, starts)
        if (
            len(self._pending) >= 2
            and self._pending != TRAILER
            and int.from_bytes(self._pending[:2]) != len(self._columns)
        ):
            raise _bad(f"row {self._line} does not have {len(self._columns)} fields")
        if len(self._pending) > MAX_ROW_BYTES:
            raise _bad(TOO_LONG)

    def finish(self, clean: bool) -> Iterator[Decoded]:
        if not self._has_header or self._pending not in (b"", TRAILER):
            raise _bad("unexpected end of COPY data")
        return iter(())

    def _read(self, data: bytes, starts: Int64s) -> Decoded:
        at, texts = starts + 2, []
        for column in self._columns:
            sizes = numbers_at(data, at, ">i4")
            texts.append(read_as_text(sliced(data, at + 4, sizes), column.type))
            at = at + 4 + np.maximum(sizes, 0)
        values = [parse_values(text, column.type) for text, column in zip(texts, self._columns, strict=True)]
        invalid = np.array(
            [
                pc.and_(value.is_null(), pc.or_(text.is_valid(), column.not_null)).to_numpy(zero_copy_only=False)
                for value, text, column in zip(values, texts, self._columns, strict=True)
            ]
        )
        bad, lines = invalid.any(axis=0), np.arange(len(starts)) + self._line
        self._line += len(starts)
        refusals = []
        for row in np.flatnonzero(bad)[:MAX_REFUSALS].tolist():
            index = int(invalid[:, row].argmax())
            refusals.append(
                malformed(int(lines[row]), *explain_bad_value(texts[index][row].as_py(), self._columns[index]), b"")
            )
        rows = pa.Table.from_arrays(values, schema=arrow_schema(self._columns)).filter(pa.array(~bad))
        return Decoded(rows, lines[~bad], int(bad.sum()), refusals, lines[bad])


def _row_starts(data: bytes, field_count: int) -> tuple[Int64s, int]:
    """Return where the whole rows start, and where the last of them ends.

    Any place that holds the field count may start a row. Find where each such row would end, and follow the chain
    from the first, in steps that double.
    """
    view, padded = np.frombuffer(data, np.uint8), data + bytes(4)
    starts = np.flatnonzero((view[:-1] == field_count >> 8) & (view[1:] == field_count & 255))
    ends = starts + 2
    for _ in range(field_count):
        sizes = numbers_at(padded, ends, ">i4")
        ends = ends + 4 + np.maximum(sizes, 0)
        fits = (ends <= len(data)) & (sizes >= -1)
        starts, ends = starts[fits], ends[fits]
    if not len(starts) or starts[0]:
        return starts[:0], 0
    following = np.minimum(np.searchsorted(starts, ends), len(starts) - 1)
    jump = np.append(np.where(starts[following] == ends, following, len(starts)), len(starts))
    chain = np.zeros(1, np.int64)
    while chain[-1] < len(starts):
        chain, jump = np.append(chain, jump[chain]), jump[jump]
    chain = chain[chain < len(starts)]
    return starts[chain], int(ends[chain[-1]])


def _bad(message: str) -> SqlError:
    return SqlError(SqlState.BAD_COPY_FORMAT, message)
