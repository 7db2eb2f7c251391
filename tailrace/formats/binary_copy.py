"""COPY's binary format: a header, rows of values that each start with their length, and a trailer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.formats.text.decoded import Decoded, Verdicts
from tailrace.formats.text.records import MAX_ROW_BYTES, TOO_LONG
from tailrace.formats.values.binary import chained, numbers_at, read_as_text, sliced, write_values
from tailrace.formats.values.parse import parse_values
from tailrace.formats.values.render import one_after_another
from tailrace.kernels.fields import SPARE
from tailrace.kernels.row_output import write_tuples
from tailrace.model.arrow import text_from_parts
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import CSV
from tailrace.model.times import Int64s

_SIGNATURE = b"PGCOPY\n\xff\r\n\0"
HEADER = _SIGNATURE + bytes(8)
TRAILER = b"\xff\xff"


def tuples(fields: Sequence[pa.Array]) -> pa.BinaryArray:
    """Return each row as its number of fields, and those. A DataRow message is laid out alike."""
    offsets, text, valid = one_after_another(fields)
    ends, out = np.empty(len(fields[0]) + 1, np.int32), np.empty(len(text) + 6 * len(valid) + SPARE, np.uint8)
    return text_from_parts(ends, out[: write_tuples(offsets, text, valid, ends, out)], None).view(pa.binary())


def binary_rows(rows: pa.Table, columns: Sequence[Column]) -> pa.BinaryArray:
    return tuples([write_values(each.combine_chunks(), c.type) for each, c in zip(rows.columns, columns, strict=True)])


class BinaryDecoder:
    """A row's line is its number. A fault in the layout ends the feed, since no later row could be found."""

    def __init__(self, columns: tuple[Column, ...]) -> None:
        self._columns = columns
        self._pending = b""
        self._has_header = False
        self._line = 1

    def feed(self, *chunks: bytes) -> Iterator[Decoded]:
        self._pending += b"".join(chunks)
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
        starts_a_row = len(self._pending) >= 2 and self._pending != TRAILER
        if starts_a_row and int.from_bytes(self._pending[:2]) != len(self._columns):
            raise _bad(f"row {self._line} does not have {len(self._columns)} fields")
        if len(self._pending) > MAX_ROW_BYTES:
            raise _bad(TOO_LONG)

    def finish(self, clean: bool) -> Iterator[Decoded]:
        if not self._has_header or self._pending not in (b"", TRAILER):
            raise _bad("unexpected end of COPY data")
        return iter(())

    def save(self) -> dict[str, Any]:
        return {"pending": self._pending.hex(), "has_header": self._has_header, "line": self._line}

    def restore(self, saved: dict[str, Any]) -> None:
        self._pending, self._has_header, self._line = (
            bytes.fromhex(saved["pending"]),
            saved["has_header"],
            saved["line"],
        )

    def _read(self, data: bytes, starts: Int64s) -> Decoded:
        at, texts = starts + 2, []
        for column in self._columns:
            sizes = numbers_at(data, at, ">i4")
            texts.append(read_as_text(sliced(data, at + 4, sizes), column.type))
            at = at + 4 + np.maximum(sizes, 0)
        values = [parse_values(text, column.type) for text, column in zip(texts, self._columns, strict=True)]
        count = len(starts)
        verdicts = Verdicts(pa.repeat(b"", count), self._line + np.arange(count), np.zeros(count, bool), CSV)
        self._line += count
        return verdicts.decoded(self._columns, texts, values)


def _row_starts(data: bytes, field_count: int) -> tuple[Int64s, int]:
    """Return where the whole rows start, and where the last ends. Any place with the field count may start one."""
    view, padded = np.frombuffer(data, np.uint8), data + bytes(4)
    starts = np.flatnonzero((view[:-1] == field_count >> 8) & (view[1:] == field_count & 255))
    ends = starts + 2
    for _ in range(field_count):
        sizes = numbers_at(padded, ends, ">i4")
        ends = ends + 4 + np.maximum(sizes, 0)
        fits = (ends <= len(data)) & (sizes >= -1)
        starts, ends = starts[fits], ends[fits]
    chain = chained(starts, ends)
    return starts[chain], int(ends[chain].max(initial=0))


def _bad(message: str) -> SqlError:
    return SqlError(SqlState.BAD_COPY_FORMAT, message)
