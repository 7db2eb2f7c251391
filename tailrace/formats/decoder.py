"""A feed of CSV or COPY text as Arrow batches, refusals and control lines, in the order sent."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tailrace.formats.careful import Decoded, first_record_size, malformed, read_carefully, runs_by_width
from tailrace.formats.clean import CleanReader
from tailrace.formats.records import CUT_OFF, BrokenLine, Control, Piece, RecordCutter, Records
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout

END_OF_DATA = "\\."
_COPY_CONTROLS = rb"\\\."
_PORT_CONTROLS = rb"\\\.|\\sync|\\advance(?:[ \t][^\n]{0,100})?"


class Decoder:
    """On the ingress port (`on_port`) there are more control lines, and empty rows are skipped."""

    def __init__(self, columns: tuple[Column, ...], layout: TextLayout, on_port: bool, numbered: bool = False) -> None:
        self._columns = columns
        self._layout = layout
        self._on_port = on_port
        self._numbered = numbered
        self._at_start = True
        self._readers: dict[int, CleanReader] = {}
        # Senders that predate ALTER STREAM leave out the columns that it added.
        self._fewest = next((i for i in range(len(columns), 1, -1) if not columns[i - 1].since), 1)
        self._cutter = RecordCutter(layout, self._fewest, len(columns), _PORT_CONTROLS if on_port else _COPY_CONTROLS)
        self.no_rows = pa.Table.from_batches([], arrow_schema(columns))

    def feed(self, *chunks: bytes) -> Iterator[Decoded | Control]:
        return self._decode(self._cutter.feed(chunks))

    def finish(self, clean: bool) -> Iterator[Decoded | Control]:
        """A sender that is killed also closes cleanly, so a producer's rows count only if they are surely whole."""
        if self._numbered and (rest := self._cutter.after_open_quote) is not None and not self._has_rows(rest):
            return self._decode([self._cutter.cut_off()])
        return self._decode(self._cutter.finish(clean and not self._numbered))

    def _has_rows(self, lines: bytes) -> bool:
        """Rows or control lines after an open quote show that it is a mistake, and not a field that was cut off."""
        trial = Decoder(self._columns, self._layout, self._on_port)
        return any(isinstance(event, Control) or event.rows.num_rows for event in trial.feed(lines))

    def _decode(self, pieces: Iterable[Piece]) -> Iterator[Decoded | Control]:
        for piece in pieces:
            match piece:
                case Control():
                    yield piece
                case BrokenLine(data, line, detail):
                    self._at_start = False
                    refusal = malformed(line, SqlState.BAD_COPY_FORMAT, detail, data)
                    yield Decoded(self.no_rows, line, 1, [refusal], np.array([line] * (detail != CUT_OFF), np.int64))
                case Records() if (records := self._without_header(piece)).data:
                    if self._fewest == len(self._columns):
                        yield self._read(records, len(self._columns))
                    else:
                        for run, width in runs_by_width(records, self._layout, self._fewest, len(self._columns)):
                            yield self._read(run, width)

    def _read(self, records: Records, width: int) -> Decoded:
        columns = self._columns[:width]
        if width not in self._readers:
            self._readers[width] = CleanReader(columns, self._layout)
        if (rows := self._readers[width].read(records)) is not None:
            return Decoded(rows, records.first_line)
        return read_carefully(records, columns, self._layout, skip_empty=self._on_port)

    def _without_header(self, records: Records) -> Records:
        """On the port, a first row of the columns' names, in any case and order, says which is which."""
        if not self._at_start or not (self._layout.header or self._on_port):
            return records
        self._at_start = False
        size = first_record_size(records, self._layout)
        fields = records.data[:size].decode(errors="replace").split(self._layout.delimiter)
        names = [field.strip().strip(self._layout.quote or "").lower() for field in fields]
        by_name = {column.name.lower(): column for column in self._columns}
        if self._on_port and sorted(names) == sorted(by_name):
            self._columns, self._fewest = tuple(by_name[name] for name in names), len(names)
        elif not self._layout.header:
            return records
        lines = records.data.count(b"\n", 0, size)
        return Records(records.data[size:], records.first_line + lines, records.line_count - lines)
