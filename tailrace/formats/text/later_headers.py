"""Headers in mid-feed, as where files are joined or a writer has changed. The rows below one are read by its names.

Such a line is first read as a row. It is a bad one, unless all its columns are text.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text import headers
from tailrace.formats.text.decoded import Decoded, Verdicts, malformed, matches
from tailrace.formats.text.records import Records
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout

_FEWEST_AMONG_WORDS = 3
"""How many names make a header of a line that is also a good row, if it has other words too."""


class Header(NamedTuple):
    delimiter: str
    names: list[str]


class HeaderFinder:
    """`names` are those of the header in force, if there is one."""

    def __init__(self, columns: Sequence[Column], names: list[str] | None, layout: TextLayout) -> None:
        self._columns = columns
        self._has_names = names is not None
        self._usual = {"", *map(headers.plain_name, names or ())}
        words = headers.words_of([*self._usual, *(column.name for column in columns)])
        self._first_word = f"(?i)^[^a-z0-9]*(?:{'|'.join([*sorted(words), '$'])})".encode()
        self._quote = layout.quote
        self._delimiters = layout.delimiter + headers.DELIMITERS.replace(layout.delimiter, "") * layout.finds_delimiter

    def may_be_in(self, text: str) -> bool:
        """This is quick for a short text, and never wrongly says no."""
        text, found = text.lower().replace(self._quote or "", ""), 0
        for column in self._columns:
            found += all(word in text for word in headers.words_of([column.name]))
        return found >= min(2, len(self._columns))

    def among(self, records: Records, batches: list[Decoded]) -> Iterator[tuple[int, Header]]:
        """Yield each header with the index of its line. `batches` are the records as they were read."""
        refused = np.concatenate([each.refused_lines for each in batches]) - records.first_line
        suspects = refused
        if len(self._columns) > 1 and (wordy := [each.row_lines for each in batches if self._may_be_words(each)]):
            rows = np.concatenate(wordy) - records.first_line
            suspects = np.union1d(refused, rows[matches(records.lines, self._first_word)[rows]])
        if not len(suspects):
            return
        pattern = headers.header_pattern(self._columns, self._delimiters)
        suspects = suspects[matches(records.lines.take(suspects), pattern)]
        for index, is_refused in zip(suspects.tolist(), np.isin(suspects, refused).tolist(), strict=True):
            if header := self.read(records.lines[index].as_py().decode(errors="replace"), is_refused):
                yield index, header

    def read(self, line: str, is_refused: bool) -> Header | None:
        if self._quote and line.count(self._quote) % 2:
            return None
        for delimiter in self._delimiters:
            names = headers.split_fields(line.removeprefix("\ufeff"), delimiter, self._quote)
            if self._is_header(names, is_refused):
                return Header(delimiter, names)
        return None

    def _may_be_words(self, batch: Decoded) -> bool:
        names = batch.rows.column_names
        return all(column.type.is_text for column in self._columns if column.name in names)

    def _is_header(self, names: list[str], is_refused: bool) -> bool:
        found, _ = headers.best_matches(names, self._columns)
        known = {column for column in found if column}
        others = [name for name, column in zip(names, found, strict=True) if not column]
        strangers = [name for name in others if headers.plain_name(name) not in self._usual]
        if len(known) < min(2, len(self._columns)):
            return False
        if not strangers or (is_refused and len(known) == len(self._columns)):
            return True
        if any(re.match(r"\W*\d", name) for name in strangers):
            return False
        if not self._has_names and len(known) < len(self._columns) and self._are_in_place(found):
            # As at a feed's start, it is reported, and the rows go on being read by position.
            return False
        return is_refused or len(known) >= max(_FEWEST_AMONG_WORDS, len(others) + 1)

    def _are_in_place(self, found: list[Column | None]) -> bool:
        return len(found) == len(self._columns) and all(
            f in (None, c) for f, c in zip(found, self._columns, strict=True)
        )


def warning_about(header: Header, line: int, columns: Sequence[Column]) -> Decoded | None:
    """A header that may have misspelled a column is reported like a row, but is in no total."""
    reading = headers.reading_of(header.names, columns)
    if reading.problem is None or not reading.is_usable:
        return None
    detail = f"the header {reading.problem}; the rows below are read by its names, without those two"
    refusal = malformed(line, SqlState.BAD_COPY_FORMAT, detail, header.delimiter.join(header.names).encode())
    return Decoded(arrow_schema(columns).empty_table(), line, 0, [refusal])


def opening_for(header: Header, columns: Sequence[Column], quote: str) -> str:
    """A header that has a problem is taken only below another, and for sure if that is wider."""
    lines = [header.names]
    if headers.reading_of(header.names, columns).problem:
        lines.insert(0, [column.name for column in columns] + [""] * len(header.names))
    return "".join(header.delimiter.join(f"{quote}{name}{quote}" for name in line) + "\n" for line in lines)


class RefusingReader:
    """For the rows below a later header that cannot be used. The feed goes on with the next header."""

    def __init__(self, columns: Sequence[Column], problem: str, layout: TextLayout) -> None:
        self._columns = columns
        self._detail = f"the header above {problem}"
        self._layout = layout

    def read(self, records: Records) -> Iterator[Decoded]:
        starts = np.arange(records.line_count)
        if self._layout.quote:
            quotes = pc.count_substring(records.lines, self._layout.quote).to_numpy()
            starts = starts[(np.cumsum(quotes) - quotes) % 2 == 0]
        lines = records.lines.take(starts)
        is_empty = matches(lines, rb"^[\s%b]*$" % re.escape(self._layout.delimiter).encode())
        verdicts = Verdicts(lines, records.first_line + starts, is_empty, self._layout)
        verdicts.refuse(~is_empty, SqlState.BAD_COPY_FORMAT, self._detail)
        nothing = [pa.array([], column.type.arrow) for column in self._columns]
        yield verdicts.decoded(self._columns, nothing, nothing)
