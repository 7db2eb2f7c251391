"""A feed of XML as Arrow batches, refusals and control lines, in the order sent."""

from collections.abc import Iterator
from typing import Any

from tailrace.formats.text.decoded import Decoded, malformed
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.records import CUT_OFF, END_OF_DATA, Control
from tailrace.formats.xml.cutter import XmlCutter
from tailrace.formats.xml.rows import XmlReader
from tailrace.formats.xml.scans import Scan
from tailrace.kernels import xml_input as xml
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout


class XmlDecoder:
    """Off the ingress port (`on_port`), the only control line is the one that ends the data."""

    def __init__(self, columns: tuple[Column, ...], layout: TextLayout, on_port: bool, numbered: bool = False) -> None:
        self._on_port = on_port
        self._numbered = numbered
        self._row = layout.row
        self._cutter = XmlCutter(layout)
        self._reader = XmlReader(columns, layout)
        self._no_rows = arrow_schema(columns).empty_table()
        self._has_warned = False

    def feed(self, *chunks: bytes) -> Iterator[Event]:
        for scan in self._cutter.feed(b"".join(chunks)):
            yield from self._events(scan)

    def finish(self, clean: bool) -> Iterator[Event]:
        """An open row was cut off if the sender was. A producer's may have been, unless a control line follows."""
        for scan in self._cutter.feed(b"", is_last=True):
            is_open = len(scan.items) > 0 and scan.kinds[0] == xml.NO_END
            if is_open and (not any(scan.controls()) if self._numbered else not clean and len(scan.items) == 1):
                line = int(scan.lines[0])
                refusal = malformed(line, SqlState.BAD_COPY_FORMAT, CUT_OFF, scan.data[scan.items[0, xml.START] :])
                yield Decoded(self._no_rows, line, 1, [refusal])
                return
            yield from self._events(scan)
            if not clean:
                return
        self._cutter.check_for_rows()

    def save(self) -> dict[str, Any]:
        return self._cutter.save()

    def restore(self, saved: dict[str, Any]) -> None:
        self._cutter.restore(saved)

    def warn_of_no_rows(self) -> str | None:
        """For a feed that has no end at which to raise: say once that it has had some elements, but no row."""
        if self._has_warned or not (seen := self._cutter.seen_instead_of_rows()):
            return None
        self._has_warned = True
        return f'the XML has had no element "{self._row}" so far, which the option row names; {seen}'

    @property
    def held_line(self) -> int | None:
        """The line of a row that is still open, and so may hold up others."""
        return self._cutter.line_of_open_row

    def give_up_held_line(self) -> Iterator[Event]:
        for scan in self._cutter.give_up_open_row():
            yield from self._rows(scan)

    def _events(self, scan: Scan) -> Iterator[Event]:
        start = 0
        for index, text in scan.controls():
            if self._on_port or text == END_OF_DATA:
                yield from self._rows(scan.rows(start, index))
                if text == END_OF_DATA:
                    self._cutter.check_for_rows()
                yield Control(text, int(scan.lines[index]))
                start = index + 1
        yield from self._rows(scan.rows(start))

    def _rows(self, scan: Scan) -> Iterator[Decoded]:
        if len(scan.items):
            yield self._reader.read(scan)
