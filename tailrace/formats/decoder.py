"""A feed of CSV or COPY text as Arrow batches, refusals and control lines, in the order sent."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from tailrace.formats.careful import Decoded, first_record_size, malformed, read_carefully
from tailrace.formats.clean import CleanReader
from tailrace.formats.records import BrokenLine, Control, Piece, RecordCutter, Records
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout

END_OF_DATA = "\\."
_COPY_CONTROLS = rb"\\\."
_PORT_CONTROLS = rb"\\\.|\\sync|\\advance(?:[ \t][^\n]{0,100})?"


class Decoder:
    """On the ingress port (`on_port`) there are more control lines, and empty rows are skipped."""

    def __init__(self, columns: tuple[Column, ...], layout: TextLayout, on_port: bool) -> None:
        self._columns = columns
        self._layout = layout
        self._on_port = on_port
        self._header_due = layout.header
        self._cutter = RecordCutter(layout, len(columns), _PORT_CONTROLS if on_port else _COPY_CONTROLS)
        self._clean = CleanReader(columns, layout)
        self.no_rows = pa.Table.from_batches([], arrow_schema(columns))

    def feed(self, *chunks: bytes) -> Iterator[Decoded | Control]:
        return self._decode(self._cutter.feed(chunks))

    def finish(self, clean: bool) -> Iterator[Decoded | Control]:
        return self._decode(self._cutter.finish(clean))

    def _decode(self, pieces: Iterable[Piece]) -> Iterator[Decoded | Control]:
        for piece in pieces:
            match piece:
                case Control():
                    yield piece
                case BrokenLine(data, line, detail):
                    self._header_due = False
                    yield Decoded(self.no_rows, line, 1, [malformed(line, SqlState.BAD_COPY_FORMAT, detail, data)])
                case Records() if (records := self._without_header(piece)).data:
                    rows = self._clean.read(records)
                    if rows is None:
                        yield read_carefully(records, self._columns, self._layout, skip_empty=self._on_port)
                    else:
                        yield Decoded(rows, records.first_line)

    def _without_header(self, records: Records) -> Records:
        if not self._header_due:
            return records
        self._header_due = False
        size = first_record_size(records, self._layout)
        lines = records.data.count(b"\n", 0, size)
        return Records(records.data[size:], records.first_line + lines, records.line_count - lines)
