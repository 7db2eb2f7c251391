"""Cuts bytes, which may end anywhere, into runs of whole records and control lines.

Where the cuts fall never depends on how the bytes arrived.
"""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.kernels import csv_input
from tailrace.model.feeds import TextLayout
from tailrace.model.times import Int64s

MAX_ROW_BYTES = csv_input.MAX_ROW_BYTES
NEWLINE = ord("\n")
TOO_LONG = "row is longer than 1 MiB"
CUT_OFF = "row was cut off when the connection ended"
OPEN_ARRAY = "the array is not closed, so rows may be missing at its end"
WHOLE_WITHOUT_NEWLINE = (b"\\.", b"\\sync")
# For so few, a kernel's call costs more than its work.
_FEW_BYTES = 1024
COPY_CONTROLS = rb"\\\."
PORT_CONTROLS = rb"\\\.|\\sync|\\describe|\\header|\\reject(?: [\w%./~-]+){1,2}|\\advance(?:[ \t][^\n]{0,100})?"
END_OF_DATA = "\\."


@dataclass(frozen=True)
class Records:
    """Whole records, each with balanced quotes. `data` is `line_count` lines and ends with a newline."""

    data: bytes
    first_line: int
    line_count: int
    true_lines: Int64s | None = None
    """Where each line of `data` began in the feed, if it was laid out otherwise there."""

    @cached_property
    def lines(self) -> pa.BinaryArray:
        """Each with its newline."""
        offsets = np.concatenate(([0], positions(self.data, NEWLINE) + 1)).astype(np.int32)
        return pa.Array.from_buffers(
            pa.binary(), self.line_count, [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        )


@dataclass(frozen=True)
class Control:
    text: str
    line: int


@dataclass(frozen=True)
class BrokenLine:
    data: bytes
    line: int
    detail: str


Piece = Records | Control | BrokenLine
PAUSE = Records(b"", 0, 0)
"""It comes before a line is judged by its number of fields, which a header in the pieces before may change."""


def positions(data: bytes, byte: int) -> Int64s:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == byte)


def whole_lines(chunks: list[bytes]) -> tuple[bytes, bytes]:
    """Split after the last newline, copying each byte once."""
    for index in reversed(range(len(chunks))):
        if end := chunks[index].rfind(b"\n") + 1:
            lines = b"".join([*chunks[:index], memoryview(chunks[index])[:end]])
            return lines, b"".join([chunks[index][end:], *chunks[index + 1 :]])
    return b"", b"".join(chunks)


class RecordCutter:
    """`controls` matches a whole control line, without its line end. Each starts with a backslash.

    Each character of the layout's delimiter is taken for one.
    """

    def __init__(self, layout: TextLayout, fewest: int, field_count: int, controls: bytes) -> None:
        self._quote = layout.quote.encode() if layout.quote else None
        self._control = re.compile(rb"^(" + controls + rb")[ \t]*\r?\n", re.MULTILINE)
        self.pending = b""
        self.skipping = False
        self.line = 1
        self.expect(layout, fewest, field_count)

    def expect(self, layout: TextLayout, fewest: int, field_count: int) -> None:
        """Say what a record of several lines must look like. It can change between two pieces."""
        quote, delimiters = re.escape(self._quote or b'"'), re.escape(layout.delimiter.encode())
        delimiter = b"[%b]" % delimiters
        opened = rb"%b(?:[^%b]++|%b%b)*+" % (quote, quote, quote, quote)
        field = rb"(?:%b%b|[^%b%b\n]*+)" % (opened, quote, quote, delimiters)
        self._whole_record = re.compile(
            rb"(?:%b%b){%d,%d}%b\r?\n"
            % (field, delimiter, 0 if layout.short_rows else fewest - 1, field_count - 1, field)
        )
        self._open_record = re.compile(rb"(?:%b%b){0,%d}%b" % (field, delimiter, field_count - 1, opened))

    def feed(self, chunks: Sequence[bytes]) -> Iterator[Piece]:
        if self.skipping:
            _, newline, rest = b"".join(chunks).partition(b"\n")
            chunks, self.skipping = [rest], not newline
        lines, unfinished = whole_lines([self.pending, *chunks])
        used = yield from self._cut(lines, len(unfinished))
        self.pending = lines[used:] + unfinished
        if len(self.pending) > MAX_ROW_BYTES:
            yield self._broken(self.pending, TOO_LONG)
            self.pending, self.skipping = b"", True

    def finish(self, clean: bool) -> Iterator[Piece]:
        """A last line with no newline counts only if the sender closed cleanly."""
        data, self.pending = self.pending, b""
        if data and not data.endswith(b"\n") and (clean or data in WHOLE_WITHOUT_NEWLINE):
            data += b"\n"
        end = data.rfind(b"\n") + 1
        yield from self._cut(data[:end], unfinished=MAX_ROW_BYTES)
        if data[end:]:
            yield self._broken(data[end:], CUT_OFF)

    @property
    def after_open_quote(self) -> bytes | None:
        """If a whole line waits for its quote to close: the whole lines after it."""
        _, newline, rest = self.pending.partition(b"\n")
        return rest[: rest.rfind(b"\n") + 1] if newline else None

    def save(self) -> list[Any]:
        return [self.pending.decode("latin-1"), self.skipping, self.line]

    def restore(self, saved: list[Any]) -> None:
        pending, self.skipping, self.line = saved
        self.pending = pending.encode("latin-1")

    def cut_off(self) -> BrokenLine:
        """Give up all that waits, as one row."""
        data, self.pending = self.pending, b""
        return self._broken(data, CUT_OFF)

    def _cut(self, data: bytes, unfinished: int) -> Generator[Piece, None, int]:
        """Yield the pieces of these whole lines, and return how many bytes they took."""
        start = 0
        spans: list[tuple[int, int]] = []
        line_count, may_have_control, open_lines = self._scan(data)
        if not (open_lines or may_have_control):
            yield from self._records(data, line_count)
            return len(data)
        index = 0
        while index < len(open_lines):
            line_start, line_end = open_lines[index]
            line_start = max(line_start, start)
            index += 1
            room = min(len(data), line_start + MAX_ROW_BYTES)
            closing = open_lines[index][1] if index < len(open_lines) else None
            if not (is_whole := self._is_whole(data, line_start, closing, room)):
                yield from self._between(data, start, line_start, spans)
                yield PAUSE
                start, spans = line_start, []
            if closing and (is_whole or self._is_whole(data, line_start, closing, room)):
                spans.append((line_start, closing))
                index += 1
                continue
            may_close = not closing and len(data) + unfinished - line_start < MAX_ROW_BYTES
            if may_close and self._open_record.fullmatch(data, line_start):
                return line_start
            yield self._broken(data[line_start:line_end], "unterminated CSV quoted field")
            start = line_end
        yield from self._between(data, start, len(data), spans)
        return len(data)

    def _is_whole(self, data: bytes, start: int, closing: int | None, room: int) -> bool:
        return closing is not None and closing <= room and bool(self._whole_record.fullmatch(data, start, closing))

    def _scan(self, data: bytes, room: int = 64) -> tuple[int, bool, list[tuple[int, int]]]:
        """Return the number of lines, whether any starts with a backslash, and those with an odd number of quotes."""
        if len(data) <= _FEW_BYTES and not (self._quote and self._quote in data):
            return data.count(b"\n"), data.startswith(b"\\") or b"\n\\" in data, []
        odd, counts = np.empty((room, 2), np.int64), np.empty(2, np.int64)
        lines = csv_input.scan_lines(np.frombuffer(data, np.uint8), self._quote[0] if self._quote else 0, odd, counts)
        odd_lines, backslashes = counts.tolist()
        return self._scan(data, odd_lines) if odd_lines > room else (lines, backslashes > 0, odd[:odd_lines].tolist())

    def _between(self, data: bytes, start: int, end: int, multiline: list[tuple[int, int]]) -> Iterator[Piece]:
        """Split off the control lines, except those inside a record of several lines."""
        if data.find(b"\\", start, end) >= 0:
            data, offset = data[start:end], start
            start, end = 0, len(data)
            for control in self._control.finditer(data):
                if not any(first < offset + control.start() < last for first, last in multiline):
                    yield from self._records(data[start : control.start()])
                    yield Control(control[1].decode(errors="replace").strip(), self.line)
                    self.line += 1
                    start = control.end()
        yield from self._records(data[start:end])

    def _records(self, data: bytes, count: int = 0) -> Iterator[Records]:
        if data:
            count = count or self._scan(data)[0]
            yield Records(data, self.line, count)
            self.line += count

    def _broken(self, data: bytes, detail: str) -> BrokenLine:
        self.line += 1
        return BrokenLine(data, self.line - 1, TOO_LONG if len(data) > MAX_ROW_BYTES else detail)
