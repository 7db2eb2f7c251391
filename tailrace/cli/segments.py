"""Cutting a feed into the pieces that `tailrace send` has acknowledged one by one."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from tailrace.formats.text.decoded import malformed
from tailrace.formats.text.decoder import MAX_TITLE_LINES
from tailrace.formats.text.headers import DELIMITERS
from tailrace.formats.text.readers import cutter_for
from tailrace.formats.text.records import (
    END_OF_DATA,
    PORT_CONTROLS,
    BrokenLine,
    Piece,
    Records,
)
from tailrace.formats.text.rejections import reject_line
from tailrace.formats.xml.cutter import XmlCutter
from tailrace.formats.xml.scans import Scan
from tailrace.kernels import xml_input as xml
from tailrace.model.errors import SqlState, StartupError
from tailrace.model.feeds import Refusal, TextLayout
from tailrace.model.times import Int64s

_MOST_FIELDS = 2000
_MOST_HELD_BYTES = 32 << 20
QUESTIONS = ("\\sync", "\\header", "\\describe")
"""The input's own are not sent, since their answers would be taken for those to ours."""
_ANSWERED = (END_OF_DATA, *QUESTIONS)


@dataclass(frozen=True)
class Segment:
    """Whole records. One that `may_be_header` is a single record."""

    data: bytes
    first_line: int
    line_count: int
    may_be_header: bool = False
    true_lines: Int64s | None = None
    """For each line of `data`, that of the input, if they do not simply count on from the first."""
    unsent: int = 0
    """How many malformed rows it stands for. The server lists them, but does not count them."""

    def line_at(self, offset: int) -> int:
        return self.first_line + offset if self.true_lines is None else int(self.true_lines[offset])


def rejections(refusals: list[Refusal], count: int) -> Segment:
    """Tell the server of `count` malformed rows, of which the `refusals` are the first."""
    lines = np.array([each.line or 0 for each in refusals], np.int64)
    return Segment(b"".join(map(reject_line, refusals)), 0, len(lines), true_lines=lines, unsent=count)


def segments(chunks: Iterable[bytes], layout: TextLayout) -> Iterator[Segment]:
    """The first lines go alone, since only the server can tell which of them is a header."""
    if layout.format == "xml":
        yield from _xml_segments(chunks, layout)
        return
    opening = MAX_TITLE_LINES + 1 if layout.is_delimited else 0
    for piece in (pieces := _pieces(chunks, layout)):
        if isinstance(piece, Records):
            whole, start = Segment(piece.data, piece.first_line, piece.line_count, true_lines=piece.true_lines), 0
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
        elif isinstance(piece, BrokenLine) and layout.json:
            # Sent on, half an element might swallow the next.
            yield rejections([malformed(piece.line, SqlState.BAD_COPY_FORMAT, piece.detail, piece.data)], 1)
        elif isinstance(piece, BrokenLine):
            yield Segment(piece.data.removesuffix(b"\n") + b"\n", piece.line, 1)
        elif piece.text == END_OF_DATA:
            if any(not isinstance(each, Records) or each.data.strip() for each in pieces):
                raise StartupError(f"line {piece.line} is {END_OF_DATA}, which ends a feed, so the rest was not sent")
        elif piece.text not in QUESTIONS:
            yield Segment(piece.text.encode() + b"\n", piece.line, 1)


def _xml_segments(chunks: Iterable[bytes], layout: TextLayout) -> Iterator[Segment]:
    """They are in UTF-8, and end between rows. One waits for a bad row's end tag, which alone would count as a row."""
    cutter, held, first_line = XmlCutter(layout), bytearray(), 0
    for chunk in itertools.chain(chunks, [None]):
        for scan in cutter.feed(chunk or b"", is_last=chunk is None):
            if held or len(scan.rows().items) or any(text not in _ANSWERED for _, text in scan.controls()):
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
        if text in _ANSWERED:
            data[scan.items[index, xml.START]] = ord(" ")
    return data


def _pieces(chunks: Iterable[bytes], layout: TextLayout) -> Iterator[Piece]:
    delimiters = DELIMITERS if layout.finds_delimiter else layout.delimiter
    cutter = cutter_for(replace(layout, delimiter=delimiters), 1, _MOST_FIELDS, PORT_CONTROLS)
    for chunk in chunks:
        yield from cutter.feed([chunk])
    yield from cutter.finish(clean=True)
