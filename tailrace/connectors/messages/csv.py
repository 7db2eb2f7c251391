"""Reading messages of CSV in bulk: those with the same header, or with none and the same delimiter, go together.

A message is declined if its quotes are out of place, if a header may stand below its first line, or if its first line
is neither a header nor as wide as a row. A decoder knows what to make of those.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.messages.entries import MESSAGE, messages_with_rows
from tailrace.connectors.messages.texts import Texts
from tailrace.formats.text import headers
from tailrace.formats.text.csv_rows import CsvReader
from tailrace.formats.text.decoded import Mask, matches
from tailrace.formats.values.render import concatenated
from tailrace.model.connectors import Job
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError


class CsvMessages:
    """`parts` are the entries of the messages that could be read in bulk, and `declined` the numbers of the others."""

    def __init__(self, job: Job) -> None:
        self.parts: list[pa.Table] = []
        self.declined: list[int] = []
        self._columns, self._layout = job.columns, job.layout
        self._quote = job.layout.quote or '"'
        self._delimiters = headers.DELIMITERS if job.layout.finds_delimiter else job.layout.delimiter

    def read(self, texts: Texts) -> None:
        header = headers.header_pattern(self._columns, self._delimiters)
        first_lines, rests = _split_first_line(texts.values)
        is_headed = matches(first_lines, header) | self._layout.header
        is_sound = matches(texts.values, _well_quoted_pattern(self._delimiters, self._quote))
        if len(concatenated(rests)):
            below_header = pc.if_else(pa.array(is_headed), rests, texts.values)
            is_doubtful = matches(below_header, _wrong_header_pattern(self._columns, self._delimiters))
            is_sound = is_sound & ~is_doubtful & ~matches(rests, header)
        self._decline(texts.only(~is_sound))
        self._read_by_position(texts.only(is_sound & ~is_headed))
        self._read_headed(texts.only(is_sound & is_headed))

    def _decline(self, texts: Texts) -> None:
        self.declined += texts.numbers.tolist()

    def _read_headed(self, texts: Texts) -> None:
        first_lines, rests = _split_first_line(texts.values)
        distinct = first_lines.dictionary_encode()
        which = distinct.indices.to_numpy()
        for index, line in enumerate(distinct.dictionary.to_pylist()):
            is_chosen = which == index
            bodies = Texts(texts.numbers, rests, first_line=2).only(is_chosen)
            with suppress(SqlError):
                if self._read_below(line.decode(errors="replace"), bodies):
                    continue
            self._decline(bodies)

    def _read_below(self, line: str, bodies: Texts) -> bool:
        """Return False if the line is no header. Raise if it is a wrong one."""
        if line.count(self._quote) % 2:
            return False
        width = len(self._columns)
        split = {each: headers.split_fields(line, each, self._quote) for each in self._delimiters}
        order = sorted(split, key=lambda each: (len(split[each]) != width, -len(split[each])))
        bodies = bodies.only(pc.binary_length(bodies.values).to_numpy() > 0)
        for delimiter in order:
            if fields := headers.header_fields(split[delimiter], self._columns, 0 if self._layout.must_match else 2):
                self.parts.append(self._entries(bodies, delimiter, fields, len(fields)))
                return True
        if not self._layout.header or any(headers.named_columns(split[order[0]], self._columns)):
            return False
        self._read_by_position(bodies)
        return True

    def _read_by_position(self, texts: Texts) -> None:
        """Of the delimiters that fit a message's first record, the first that gives a good row is the message's."""
        if not len(texts):
            return
        fewest = _fewest_fields(self._columns)
        fitting = self._fitting_delimiters(texts, fewest)
        self._decline(texts.only(~np.logical_or.reduce(list(fitting.values()))))
        is_unread = np.ones(len(texts), bool)
        while fitting:
            delimiter = next(iter(fitting))
            is_tried = fitting.pop(delimiter) & is_unread
            if not is_tried.any():
                continue
            entries = self._entries(texts.only(is_tried), delimiter, self._columns, fewest)
            is_retried = is_tried & np.logical_or.reduce(list(fitting.values()))
            if is_retried.any():
                is_retried &= ~np.isin(texts.numbers, messages_with_rows(entries))
                entries = entries.filter(~np.isin(entries[MESSAGE].to_numpy(), texts.numbers[is_retried]))
            is_unread &= ~is_tried | is_retried
            self.parts.append(entries)

    def _fitting_delimiters(self, texts: Texts, fewest: int) -> dict[str, Mask]:
        """Return for each delimiter the messages whose first record it makes as nearly a whole row as any does."""
        width = len(self._columns)
        if width == 1 or not self._layout.finds_delimiter:
            return {self._layout.delimiter: np.ones(len(texts), bool)}
        quote = re.escape(self._quote)
        first_records, _ = _split_first_line(pc.replace_substring_regex(texts.values, f"{quote}[^{quote}]*{quote}", ""))
        counts = np.array([pc.count_substring(first_records, each).to_numpy() + 1 for each in self._delimiters])
        best = np.where(counts <= width, counts, 0).max(axis=0)
        return dict(zip(self._delimiters, (counts == best) & (best >= fewest), strict=True))

    def _entries(self, texts: Texts, delimiter: str, fields: tuple[Column, ...], fewest: int) -> pa.Table:
        reader = CsvReader(fields, fewest, replace(self._layout, delimiter=delimiter), skip_empty=True)
        return texts.read(reader, self._columns)


def _split_first_line(values: pa.BinaryArray) -> tuple[pa.BinaryArray, pa.BinaryArray]:
    """Each value has a newline."""
    halves = pc.split_pattern(values, "\n", max_splits=1).flatten()
    firsts = np.arange(0, len(halves), 2)
    return halves.take(firsts), halves.take(firsts + 1)


def _fewest_fields(columns: Sequence[Column]) -> int:
    """Senders that predate ALTER STREAM leave out the columns that it added."""
    return max((place for place, column in enumerate(columns, 1) if not column.since), default=1)


def _well_quoted_pattern(delimiters: str, quote: str) -> bytes:
    """Match whole records whose quotes all close: within their line, or else around a whole field."""
    delimiters, quote = re.escape(delimiters), re.escape(quote)
    field = rf"(?:{quote}[^{quote}]*{quote})+|(?:[^{quote}\n]|{quote}[^{quote}\n]*{quote})*"
    return rf"^(?:(?:{field})(?:[{delimiters}]|\r?\n))*$".encode()


def _wrong_header_pattern(columns: Sequence[Column], delimiters: str) -> bytes:
    """Match text in which rows follow a line of words, one of which may be a name."""
    name, delimiter = headers.names_pattern(columns), f"[{re.escape(delimiters)}]"
    return rf"(?m)^(?:[^\d\n]*{delimiter})?{name}(?:{delimiter}[^\d\n]*)?\n(?s:.)".encode()
