"""Cutting a feed into the pieces that `tailrace send` has acknowledged one by one, and pacing them."""

import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tailrace.cli.inputs import GATHER_SECONDS
from tailrace.cli.proposal import TimeReader
from tailrace.formats.text.decoder import MAX_TITLE_LINES
from tailrace.formats.text.headers import DELIMITERS
from tailrace.formats.text.records import (
    END_OF_DATA,
    NEWLINE,
    PORT_CONTROLS,
    Control,
    Piece,
    RecordCutter,
    Records,
    positions,
)
from tailrace.formats.xml.cutter import XmlCutter
from tailrace.formats.xml.scans import Scan
from tailrace.kernels import xml_input as xml
from tailrace.model.errors import StartupError
from tailrace.model.feeds import TextLayout
from tailrace.model.times import DAY, SECOND

_MOST_FIELDS = 2000
_MOST_HELD_BYTES = 32 << 20


@dataclass(frozen=True)
class Segment:
    """Whole records. One that `may_be_header` is a single record."""

    data: bytes
    first_line: int
    line_count: int
    may_be_header: bool = False


def segments(chunks: Iterable[bytes], layout: TextLayout) -> Iterator[Segment]:
    """The first lines go alone, since only the server can tell which of them is a header."""
    if layout.format == "xml":
        yield from _xml_segments(chunks, layout)
        return
    opening = MAX_TITLE_LINES + 1
    for piece in (pieces := _pieces(chunks, layout)):
        if isinstance(piece, Records):
            whole, start = Segment(piece.data, piece.first_line, piece.line_count), 0
            while opening and whole.line_count:
                end = piece.data.index(b"\n", start) + 1
                while layout.quote and piece.data.count(layout.quote.encode(), start, end) % 2:
                    end = piece.data.index(b"\n", end) + 1
                line, count = piece.data[start:end], piece.data.count(b"\n", start, end)
                yield Segment(line, whole.first_line, count, may_be_header=bool(line.strip()))
                opening, start = opening - bool(line.strip(DELIMITERS.encode() + b" \r\n")), end
                whole = Segment(b"", whole.first_line + count, whole.line_count - count)
            if whole.line_count:
                yield replace(whole, data=piece.data[start:])
        elif not isinstance(piece, Control):
            yield Segment(piece.data.removesuffix(b"\n") + b"\n", piece.line, 1)
        elif piece.text == END_OF_DATA:
            if any(not isinstance(each, Records) or each.data.strip() for each in pieces):
                raise StartupError(f"line {piece.line} is {END_OF_DATA}, which ends a feed, so the rest was not sent")
        elif piece.text != "\\sync":
            yield Segment(piece.text.encode() + b"\n", piece.line, 1)


def _xml_segments(chunks: Iterable[bytes], layout: TextLayout) -> Iterator[Segment]:
    """They are in UTF-8, and end between rows. One waits for a bad row's end tag, which alone would count as a row."""
    cutter, held, first_line = XmlCutter(layout), bytearray(), 0
    for chunk in itertools.chain(chunks, [None]):
        for scan in cutter.feed(chunk or b"", is_last=chunk is None):
            if len(scan.items) or held:
                first_line = first_line if held else scan.first_line
                held += _without_answered_controls(scan)
            if held and (not scan.ends_in_bad_row or len(held) > _MOST_HELD_BYTES or chunk is None):
                yield Segment(bytes(held) + b"\n", first_line, held.count(b"\n") + 1)
                held.clear()
    cutter.check_for_rows()


def _without_answered_controls(scan: Scan) -> bytearray:
    """Those would put the server's answers out of step. In XML, they are only text between rows."""
    data = bytearray(scan.data[: scan.settled])
    for index, text in scan.controls():
        if text in (END_OF_DATA, "\\sync"):
            data[scan.items[index, xml.START]] = ord(" ")
    return data


def _pieces(chunks: Iterable[bytes], layout: TextLayout) -> Iterator[Piece]:
    delimiters = DELIMITERS if layout.finds_delimiter else layout.delimiter
    cutter = RecordCutter(replace(layout, delimiter=delimiters), 1, _MOST_FIELDS, PORT_CONTROLS)
    for chunk in chunks:
        yield from cutter.feed([chunk])
    yield from cutter.finish(clean=True)


def paced(given: Iterable[Segment], reader: TimeReader, speed: float) -> Iterator[Segment]:
    """Yield each row when its time has come, counted from the first row's."""
    origin: tuple[int, float] | None = None
    read, horizon = 0, time.time_ns() // 1000 + DAY
    for segment in given:
        found = list(reader.read(segment.data))
        first_read, read = read + 1, read + segment.line_count
        lines, times = (np.concatenate([np.empty(0, np.int64), *(each[index] for each in found)]) for index in (0, 1))
        # The server refuses a row from the future, so it is not waited for.
        is_timed = (lines >= first_read) & (times <= horizon)
        if not is_timed.any():
            yield segment
            continue
        lines, times = lines[is_timed] - first_read, np.maximum.accumulate(times[is_timed])
        origin = origin or (int(times[0]), time.monotonic())
        dues = origin[1] + (times - origin[0]) / SECOND / speed
        starts, cuts, sent = np.append(0, positions(segment.data, NEWLINE) + 1), np.append(lines, segment.line_count), 0
        cuts[0] = 0
        while sent < len(lines):
            time.sleep(max(0, dues[sent] - time.monotonic()))
            count = int(np.searchsorted(dues, max(dues[sent], time.monotonic()) + GATHER_SECONDS, "right"))
            first, after = int(cuts[sent]), int(cuts[count])
            yield Segment(segment.data[starts[first] : starts[after]], segment.first_line + first, after - first)
            sent = count
