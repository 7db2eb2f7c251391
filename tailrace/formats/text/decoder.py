"""A feed of CSV, COPY text, JSON Lines or a log as Arrow batches, refusals and control lines, in the order sent.

On the ingress port, CSV has an opening that is read line by line: title lines, and then a header or a first good row,
either of which settles the delimiter. `later_headers` finds those that come after it.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tailrace.formats.text import headers
from tailrace.formats.text.ahead import ReadAhead
from tailrace.formats.text.careful import first_record_size
from tailrace.formats.text.csv_rows import CsvReader
from tailrace.formats.text.decoded import Decoded, malformed, without_logins
from tailrace.formats.text.later_headers import Header, HeaderFinder, RefusingReader, opening_for, warning_about
from tailrace.formats.text.logs import LogReader
from tailrace.formats.text.readers import Reader, advice_on_format, cutter_for, json_reader
from tailrace.formats.text.records import (
    COPY_CONTROLS,
    CUT_OFF,
    MAX_ROW_BYTES,
    OPEN_ARRAY,
    PORT_CONTROLS,
    BrokenLine,
    Control,
    Piece,
    RecordCutter,
    Records,
)
from tailrace.formats.text.together import Unread
from tailrace.formats.text.transcoder import Transcoder
from tailrace.formats.values.render import concatenated
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import MAX_REFUSALS, TextLayout

Event = Decoded | Control
MAX_TITLE_LINES = 20
_MAX_OPENING_LINES = 1000
_CONTROL_LINE = re.compile(rb"(%b)[ \t]*\r?\n" % PORT_CONTROLS)


class Decoder:
    """On the ingress port (`on_port`) there are more control lines, and empty rows are skipped."""

    def __init__(self, columns: tuple[Column, ...], layout: TextLayout, on_port: bool, numbered: bool = False) -> None:
        self._columns = columns
        self._is_all_text = all(column.type.is_text for column in columns)
        self._on_port = on_port
        self._numbered = numbered
        self._layout = layout
        self._skips_first = layout.header
        self._is_first = False
        self._transcoder = Transcoder(layout, finds_line_end=on_port)
        self._titles_left = MAX_TITLE_LINES if on_port and layout.is_delimited else 0
        self._names: list[str] | None = None
        self._ahead = ReadAhead()
        self._cutter = RecordCutter(layout, 1, 1, PORT_CONTROLS)
        self._settle(layout.delimiter, None)
        self.no_rows = arrow_schema(columns).empty_table()

    def feed(self, *chunks: bytes) -> Iterator[Event]:
        return self._take(self._transcoder.feed(chunks))

    def feed_lazily(self, *chunks: bytes) -> Iterator[Event | Unread]:
        """Like `feed`, but leave unread the short runs of records that cannot change how later ones are read."""
        if self._titles_left or self._skips_first or self._is_first:
            yield from self.feed(*chunks)
            return
        for piece in self._cutter.feed(self._transcoder.feed(chunks)):
            if isinstance(piece, Records) and 0 < piece.line_count <= MAX_REFUSALS and self._is_only_rows(piece):
                yield Unread(piece, self._reader, self._settings)
            else:
                yield from self._decode([piece])

    def finish(self, clean: bool) -> Iterator[Event]:
        """A sender that is killed also closes cleanly, so a producer's rows count only if they are surely whole."""
        yield from self._take(self._transcoder.feed([], is_last=True))
        if self._titles_left and self._cutter.pending and clean and not self._numbered:
            yield from self._take([b"\n"])
        if self._numbered and (rest := self._cutter.after_open_quote) is not None and not self._has_rows(rest):
            yield from self._decode([self._cutter.cut_off()])
        else:
            yield from self._decode(self._cutter.finish(clean and not self._numbered))

    @property
    def held_line(self) -> int | None:
        """The number of a line with an open quote, if whole lines wait behind it."""
        return self._cutter.line if self._cutter.after_open_quote else None

    def give_up_held_line(self) -> Iterator[Event]:
        """Refuse that line and read those behind it, unless they are no rows, and so may be part of its field."""
        cutter = self._cutter
        if self._has_rows(cutter.after_open_quote or b""):
            whole, newline, unfinished = cutter.pending.rpartition(b"\n")
            cutter.pending = whole + newline
            yield from self._decode(cutter.finish(clean=False))
            cutter.pending = unfinished

    @property
    def header(self) -> Header | None:
        """The one by which the next rows are read."""
        return Header(self._layout.delimiter, self._names) if self._names else None

    @property
    def opening(self) -> str | None:
        """What a new feed must open with, to read its rows by that header."""
        return opening_for(self.header, self._columns, self._layout.quote or "") if self.header else None

    def assume(self, header: Header) -> None:
        """Read by the header of an earlier file or connection, unless this feed opens with one of its own."""
        if self._titles_left:
            self._settle(header.delimiter if self._layout.finds_delimiter else self._layout.delimiter, header.names)

    def save(self) -> dict[str, Any]:
        """Return, as JSON, all that `restore` needs to go on with the next byte."""
        return {
            "transcoder": self._transcoder.save(),
            "layout": [self._layout.delimiter, self._names, self._titles_left, self._skips_first, self._is_first],
            "cutter": self._cutter.save(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self._transcoder.restore(saved["transcoder"])
        delimiter, names, self._titles_left, self._skips_first, self._is_first = saved["layout"]
        self._settle(delimiter, names)
        self._cutter.restore(saved["cutter"])

    def _settle(self, delimiter: str, names: list[str] | None) -> None:
        line, (fewest, most) = self._cutter.line, self._read_as(delimiter, names)
        self._cutter = cutter_for(self._layout, fewest, most, PORT_CONTROLS if self._on_port else COPY_CONTROLS)
        self._cutter.line = line

    def _read_as(self, delimiter: str, names: list[str] | None) -> tuple[int, int]:
        """Return the fewest and most fields of a record."""
        self._layout = replace(self._layout, delimiter=delimiter)
        fields, problem, is_usable = headers.reading_of(names, self._columns) if names else (self._columns, None, True)
        # Senders that predate ALTER STREAM leave out the columns that it added.
        fewest = len(fields) if names else next((i for i in range(len(fields), 1, -1) if not fields[i - 1].since), 1)
        self._names = names
        self._reader: Reader = (
            CsvReader(fields, fewest, self._layout, self._on_port)
            if self._layout.is_delimited
            else (json_reader if self._layout.json else LogReader)(fields, self._layout)
        )
        if not is_usable:
            self._reader = RefusingReader(self._columns, problem or "", self._layout)
        self._settings = repr((fields, problem, self._layout, self._on_port))
        self._has_one_width = fewest == len(fields)
        self._finder = HeaderFinder(self._columns, names, self._layout)
        return fewest, len(fields)

    def _is_only_rows(self, records: Records) -> bool:
        """Are they surely of one width, with no header or login among them?"""
        if self._layout.format == "log":
            return not (self._is_all_text and b"password" in records.data.lower())
        if not self._layout.is_delimited:
            # Only where rows and lines correspond can those of several feeds be told apart.
            return records.true_lines is None and not self._layout.envelope
        text = records.data.decode(errors="replace").lower().replace(self._layout.quote or "", "")
        may_have_login = self._is_all_text and "password" in text
        return self._has_one_width and not may_have_login and not self._finder.may_be_in(text)

    def _take(self, chunks: Iterable[bytes]) -> Iterator[Event]:
        if self._titles_left:
            data, start, self._cutter.pending = b"".join([self._cutter.pending, *chunks]), 0, b""
            while self._titles_left and (end := data.find(b"\n", start, start + MAX_ROW_BYTES) + 1):
                if (events := self._opening_line(data[start:end])) is not None:
                    start, self._cutter.line = end, self._cutter.line + 1
                    yield from events
            if self._titles_left and len(data) - start < MAX_ROW_BYTES:
                self._cutter.pending = data[start:]
                return
            chunks, self._titles_left = [data[start:]], 0
        yield from self._decode(self._ahead.cut(list(chunks), self._cutter, self._reader))

    def _opening_line(self, line: bytes) -> list[Event] | None:
        """Return None if the opening is over, and the line is the first of the rest."""
        number, text, layout = self._cutter.line, line.decode(errors="replace"), self._layout
        if control := _CONTROL_LINE.fullmatch(line):
            return [Control(control[1].decode(errors="replace").strip(), number)]
        choices = headers.DELIMITERS if layout.finds_delimiter else layout.delimiter
        split = {each: headers.split_fields(text, each, layout.quote) for each in choices}
        width = len(self._columns)
        order = sorted(choices, key=lambda each: (len(split[each]) != width, -len(split[each])))
        is_odd = layout.quote is not None and text.count(layout.quote) % 2 > 0
        if (is_odd and re.search(f"(^|[{re.escape(choices)}]){re.escape(layout.quote or '')}", text)) or (
            number > _MAX_OPENING_LINES
        ):
            self._titles_left, self._is_first = 0, True
            self._settle(order[0], self._names)
            return None
        skips, self._skips_first = self._skips_first, False
        if self._names and not is_odd and (header := self._finder.read(text, is_refused=not self._is_all_text)):
            self._titles_left = 0
            return list(self._go_by(header, number))
        for delimiter in () if is_odd else order:
            if headers.header_fields(split[delimiter], self._columns, 0 if layout.must_match else 2):
                self._titles_left = 0
                self._settle(delimiter, split[delimiter])
                return []
        if skips:
            self._check_for_misread(split[order[0]])
            self._settle(layout.delimiter, None)
            return []
        if is_odd:
            return list(self._decode([BrokenLine(line, number, "unterminated CSV quoted field")]))
        return [
            self._first_row(Records(line, number, 1), [each for each in order if len(split[each]) > 1] or order[:1])
        ]

    def _first_row(self, line: Records, delimiters: list[str]) -> Decoded:
        """The delimiter under which it is a good row is the feed's."""
        trials: list[Decoded] = []
        for delimiter in delimiters if len(self._columns) > 1 or not self._layout.finds_delimiter else ",":
            self._settle(delimiter, self._names)
            trials += self._rows_in(line)
            if trials[-1].rows.num_rows:
                self._titles_left = 0
                return trials[-1]
        if len(trials) > 1:
            self._settle(delimiters[0], self._names)
        self._titles_left -= trials[0].malformed
        advice = advice_on_format(line.data)
        if not re.search(rb"\d", line.data):
            text = line.data.decode(errors="replace")
            self._check_for_misread(headers.split_fields(text, self._layout.delimiter, self._layout.quote))
            if line.first_line == 1 and not self._names and not advice:
                advice = "; if it is a header, its names are not the columns', so the rows are read by position"
                advice += ", and the option HEADER skips it"
        return replace(trials[0], refusals=[replace(each, detail=each.detail + advice) for each in trials[0].refusals])

    def _check_for_misread(self, names: list[str]) -> None:
        """In a line that is no row, but is as wide as one, even a single name in another column's place is too many."""
        if len(names) == len(self._columns) and all(names):
            headers.header_fields(names, self._columns, least=1)

    def _has_rows(self, lines: bytes) -> bool:
        """Rows or control lines after an open quote show that it is a mistake, and not a field that was cut off."""
        trial = Decoder(self._columns, replace(self._layout, encoding="utf-8", header=False), self._on_port)
        trial._titles_left = 0
        trial._settle(self._layout.delimiter, self._names)
        return any(isinstance(event, Control) or event.rows.num_rows for event in trial.feed(lines))

    def _decode(self, pieces: Iterable[Piece]) -> Iterator[Event]:
        for piece in pieces:
            match piece:
                case Control():
                    yield piece
                case BrokenLine(data, line, detail):
                    self._skips_first = self._is_first = False
                    refusal = malformed(line, SqlState.BAD_COPY_FORMAT, detail, data)
                    numbered = np.array([] if detail in (CUT_OFF, OPEN_ARRAY) else [line], np.int64)
                    yield Decoded(self.no_rows, line, 1, [refusal], numbered)
                case Records() if piece.data and (records := self._without_first(piece)).data:
                    yield from self._read(records)

    def _without_first(self, records: Records) -> Records:
        """The first record may be a header, though it has several lines and so was not part of the opening."""
        if not (self._skips_first or self._is_first):
            return records
        size, layout = first_record_size(records, self._layout), self._layout
        skips, may_name, self._skips_first, self._is_first = self._skips_first, self._is_first, False, False
        names = headers.split_fields(records.data[:size].decode(errors="replace"), layout.delimiter, layout.quote)
        is_wide = may_name and len(names) == len(self._columns)
        if is_wide and headers.header_fields(names, self._columns):
            self._read_as(layout.delimiter, names)
        elif not skips:
            return records
        lines = records.data.count(b"\n", 0, size)
        return Records(records.data[size:], records.first_line + lines, records.line_count - lines)

    def _rows_in(self, records: Records) -> Iterator[Decoded]:
        may_have_login = self._on_port and self._is_all_text and not self._layout.json
        for batch in self._ahead.read(self._reader, records):
            yield without_logins(batch, records) if may_have_login else batch

    def _read(self, records: Records) -> Iterator[Decoded]:
        batches = list(self._rows_in(records))
        found = dict(self._finder.among(records, batches)) if self._on_port and self._layout.is_delimited else {}
        if not found:
            yield from batches
        elif records.line_count == 1:
            yield from self._go_by(found[0], records.first_line)
        else:
            # What is a header depends on the one in force, so each part is looked at again in its turn.
            for start, end in pairwise(sorted({0, records.line_count, *found, *(index + 1 for index in found)})):
                data = bytes(concatenated(records.lines[start:end]))
                yield from self._read(Records(data, records.first_line + start, end - start))

    def _go_by(self, header: Header, line: int) -> Iterator[Decoded]:
        if header != self.header:
            widths = self._read_as(*header)
            self._cutter.expect(self._layout, *widths)
            if warning := warning_about(header, line, self._columns):
                yield warning
