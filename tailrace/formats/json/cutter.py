"""Cuts JSON into records of one line each: JSON Lines, an array's elements, and objects that are laid out."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.records import (
    MAX_ROW_BYTES,
    OPEN_ARRAY,
    TOO_LONG,
    WHOLE_WITHOUT_NEWLINE,
    BrokenLine,
    Control,
    Piece,
    RecordCutter,
    Records,
    whole_lines,
)
from tailrace.formats.values.render import concatenated
from tailrace.kernels import json_records as kernels
from tailrace.kernels.fields import SPARE
from tailrace.kernels.json_records import IS_IN_ARRAY, LINE, SKIPPING
from tailrace.model.feeds import JSON_LINES
from tailrace.model.times import Int64s


class JsonCutter(RecordCutter):
    """While each line is one object, as is usual, the lines are cut as those of any format, and are not copied."""

    def __init__(self, controls: bytes) -> None:
        super().__init__(JSON_LINES, 1, 1, controls)
        self._state = np.zeros(kernels.STATE_WORDS, np.int64)

    def feed(self, chunks: Sequence[bytes]) -> Iterator[Piece]:
        chunks = [self.pending, *chunks]
        if not (self.skipping or self._state[IS_IN_ARRAY]):
            lines, unfinished = whole_lines(chunks)
            chunks = [lines, unfinished]
            if lines and (plain := self._plain_lines(lines)) is not None:
                self._state[:], chunks = 0, [unfinished]
                yield from plain
        data = b"".join(chunks)
        if data[:1] in (b"", b"{") and not self._state.any() and not self.skipping and _may_end_soon(data):
            self.pending = data
        else:
            yield from self._cut_by_kernel(data, [0, len(data)], is_whole=False)

    def finish(self, clean: bool) -> Iterator[Piece]:
        """Unless the end is `clean`, a record that is still open may have been cut off."""
        if self.pending.rpartition(b"\n")[2] in WHOLE_WITHOUT_NEWLINE:
            yield from self.feed([b"\n"])
        if clean:
            data = self.pending.removesuffix(b"\n") + b"\n"
            yield from self._cut_by_kernel(data, [0, len(data)], is_whole=True)
        elif self.pending:
            yield self.cut_off()

    def cut_messages(self, texts: pa.BinaryArray) -> Iterator[Piece]:
        """Each text is whole, and ends with a newline. Their lines are counted as those of one text."""
        edges = np.cumsum(np.append(0, pc.binary_length(texts).to_numpy()))
        return self._cut_by_kernel(bytes(concatenated(texts)), edges, is_whole=True)

    @property
    def after_open_quote(self) -> None:
        """A string cannot have several lines."""

    def save(self) -> list[Any]:
        return [*super().save(), self._state.tolist()]

    def restore(self, saved: list[Any]) -> None:
        super().restore(saved[:3])
        # Format 1 has only what any cutter saves.
        self._state[:] = saved[3] if len(saved) > 3 else 0

    def _plain_lines(self, lines: bytes) -> Iterator[Piece] | None:
        backslashes = np.empty(1, np.int64)
        if (count := kernels.count_plain_lines(np.frombuffer(lines, np.uint8), backslashes)) < 0:
            return None
        if lines.startswith(b"\\") and self._state.any():
            return None
        return self._between(lines, 0, len(lines), []) if backslashes[0] else self._records(lines, count)

    def _cut_by_kernel(self, data: bytes, edges: Sequence[int] | Int64s, is_whole: bool) -> Iterator[Piece]:
        state, most = self._state, len(data) + len(edges)
        state[LINE], state[SKIPPING] = self.line, state[SKIPPING] or kernels.A_LINE * self.skipping
        # Room that is not used costs no memory.
        out, records = np.empty(2 * most + SPARE, np.uint8), np.empty((most, kernels.RECORD_WORDS), np.int64)
        used = kernels.cut_records(np.frombuffer(data, np.uint8), np.asarray(edges), is_whole, state, out, records)
        self.pending, self.skipping, self.line = data[used:], bool(state[SKIPPING]), int(state[LINE])
        ends, lines, kinds = records[: state[kernels.COUNT]].T.copy()
        state[LINE] = state[kernels.COUNT] = 0
        starts, first = np.append(0, ends), 0
        for index in np.flatnonzero(kinds).tolist():
            if piece := self._unusual(out[starts[index] : ends[index]].tobytes(), int(lines[index]), kinds[index]):
                yield from _as_records(out[starts[first] : starts[index]].tobytes(), lines[first:index])
                yield piece
                first = index + 1
        yield from _as_records(out[starts[first] : starts[-1]].tobytes(), lines[first:])

    def _unusual(self, text: bytes, line: int, kind: int) -> Control | BrokenLine | None:
        if kind != kernels.MAY_BE_CONTROL:
            return BrokenLine(text, line, TOO_LONG if kind == kernels.TOO_LONG else OPEN_ARRAY)
        control = self._control.fullmatch(text)
        return Control(control[1].decode(errors="replace").strip(), line) if control else None


def _may_end_soon(unfinished: bytes) -> bool:
    """Is it a part of one line, which can still be short enough?"""
    return len(unfinished) < MAX_ROW_BYTES and b"\n" not in unfinished


def _as_records(data: bytes, lines: Int64s) -> Iterator[Records]:
    if data:
        yield Records(data, int(lines[0]), len(lines), None if (np.diff(lines) == 1).all() else lines)
