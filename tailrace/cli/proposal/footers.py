"""The rows of a report that are no data: totals, and the notes at its foot."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.proposal.numbers import DECIMAL_MARKS, plain_numbers, without_ornaments
from tailrace.cli.proposal.time_readings import TimeReading
from tailrace.cli.sheets.preamble import Kind, kind_of
from tailrace.cli.sheets.sheet import Sheet, shown, texts
from tailrace.cli.sheets.words import TOTAL_LABEL
from tailrace.formats.text.decoded import Decoded, Mask, mask
from tailrace.formats.values.parse import parse_values
from tailrace.model import types

_MOST_LINES = 100


class _Record(NamedTuple):
    """`row` is None for one that the reader refused."""

    line: int
    cells: list[str]
    row: pa.Table | None


@dataclass(frozen=True)
class Asides:
    """Finds the rows to leave out: the `footer`, and wherever they stand the totals that have no event time."""

    time: TimeReading | None = None
    date_order: str | None = None
    footer: dict[int, str] = field(default_factory=dict)
    """For each line, the note about it."""

    def removed_from(self, batch: Decoded) -> tuple[Decoded, dict[int, str]]:
        """Return the batch without them, and a note for each."""
        lines, footer = batch.row_lines, list(self.footer)
        is_aside, was_refused = np.isin(lines, footer), np.isin(batch.refused_lines, footer)
        notes = {
            line: self.footer[line] for line in [*lines[is_aside].tolist(), *batch.refused_lines[was_refused].tolist()]
        }
        if self.time and len(labelled := np.flatnonzero(are_labelled(batch.rows) & ~is_aside)):
            totals = labelled[mask(self.time.read(batch.rows.take(labelled), self.date_order).is_null())]
            is_aside[totals] = True
            labels = _first_cells(batch.rows.take(totals)).to_pylist()
            notes |= {
                line: _note(line, "a total", label) for line, label in zip(lines[totals].tolist(), labels, strict=True)
            }
        if not notes:
            return batch, notes
        refusals = [each for each in batch.refusals if each.line not in self.footer]
        rows, malformed = batch.rows.filter(pa.array(~is_aside)), batch.malformed - int(was_refused.sum())
        return Decoded(rows, lines[~is_aside], malformed, refusals, batch.refused_lines[~was_refused]), notes


def are_labelled(rows: pa.Table) -> Mask:
    """Does a row start with a word such as Total?"""
    return mask(pc.match_substring_regex(_first_cells(rows), TOTAL_LABEL))


class Tail:
    """Keeps the last records of the batches that it is shown, and the very first, which may be a total too."""

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._batches: deque[Decoded] = deque(maxlen=_MOST_LINES)
        self._first: _Record | None = None

    def add(self, batch: Decoded) -> None:
        if self._first is None and len(row := batch.rows.slice(0, 1)):
            self._first = _Record(int(batch.row_lines[0]), _filled(list(row.to_pylist()[0].values())), row)
        last = np.arange(max(0, len(batch.rows) - _MOST_LINES), len(batch.rows))
        if len(last) == _MOST_LINES:
            self._batches.clear()
        # A sentence may have more commas than a row. Other faults are not those of a footnote.
        too_wide = [each for each in batch.refusals if each.detail.startswith("extra data")]
        self._batches.append(Decoded(batch.rows.take(last), batch.row_lines[last], 0, too_wide[-_MOST_LINES:]))

    def footer(self, time: TimeReading | None, date_order: str | None) -> dict[int, str]:
        """Return the lines of totals and footnotes, each with a note. A row that may be data is not among them."""
        records, width = self._records(), len(self._sheet.names)

        def is_data(record: _Record) -> bool:
            if record.row is None or time:
                return record.row is not None and time is not None and not time.read(record.row, date_order).null_count
            return (len(record.cells) > 1 or width == 1) and not _is_label(record.cells[:1])

        last = next((index for index in reversed(range(len(records))) if is_data(records[index])), None)
        if last is None:
            return {}
        found: dict[int, str] = {}
        row = records[last].row
        is_unnamed = time is None and row is not None and not row[0][0].as_py()
        if last and (is_unnamed or _is_label(records[last].cells)) and self._adds_up(records[last]):
            found[records[last].line] = _note(records[last].line, "a total", " ".join(records[last].cells))
        for before, record in zip(records[last:], records[last + 1 :], strict=False):
            kinds, text = [kind_of(each) for each in record.cells], " ".join(record.cells)
            is_apart = record.line > before.line + 1 or before.line in found
            is_prose = kinds[:1] == [Kind.WORD] and (text[0].isalpha() or not text[0].isdecimal() or is_apart)
            is_prose &= is_apart or not {Kind.NUMBER, Kind.TIME} & {*kinds}
            is_narrow = record.row is None or len(kinds) == 1 or 2 * len(kinds) <= width or is_apart
            is_labelled = _is_label(record.cells[:1])
            if (is_labelled and (time or len(kinds) < width or is_apart)) or self._adds_up(record):
                found[record.line] = _note(record.line, "a total", text)
            elif is_prose and is_narrow and (time or is_apart or width > 2):
                found[record.line] = _note(record.line, "a footnote", text)
        if time is None and (top := self._first) and _is_label(top.cells[:1]):
            below = range(top.line + 1, min(found, default=records[-1].line + 1))
            found |= {top.line: _note(top.line, "a total", " ".join(top.cells))} if self._adds_up(top, below) else {}
        return found

    def _records(self) -> list[_Record]:
        records = []
        for batch in self._batches:
            for index, (line, row) in enumerate(zip(batch.row_lines.tolist(), batch.rows.to_pylist(), strict=True)):
                records.append(_Record(line, _filled(list(row.values())), batch.rows.slice(index, 1)))
            records += [
                _Record(each.line or 0, _filled([*each.raw.split(self._sheet.delimiter)]), None)
                for each in batch.refusals
            ]
        return sorted(records, key=lambda each: each.line)[-_MOST_LINES:]

    def _adds_up(self, record: _Record, lines: range | None = None) -> bool:
        """Are most of its numbers the sums of those in these lines, or else above? This reads the input once more."""
        row, lines = record.row, range(record.line) if lines is None else lines
        names = [name for name, [cell] in row.to_pydict().items() if kind_of(cell or "") == Kind.NUMBER] if row else []
        if row is None or not names:
            return False
        sums, count = dict.fromkeys([(name, mark) for name in names for mark in DECIMAL_MARKS], 0.0), 0
        for batch in self._sheet.batches():
            parts = batch.rows.filter(pa.array((batch.row_lines >= lines.start) & (batch.row_lines < lines.stop)))
            count += len(parts)
            sums = {key: total + _sum(parts, *key) for key, total in sums.items()}
        equal = {key[0] for key, total in sums.items() if total and math.isclose(total, _sum(row, *key), abs_tol=0.005)}
        return count > 1 and 2 * len(equal) >= len(names)


def _sum(rows: pa.Table, name: str, mark: str) -> float:
    numbers = plain_numbers(without_ornaments(pc.ascii_trim_whitespace(texts(rows, name))), mark)
    return float(pc.sum(parse_values(numbers, types.DOUBLE), min_count=0).as_py())


def _first_cells(rows: pa.Table) -> pa.StringArray:
    first = texts(rows, rows.column_names[0])
    for name in rows.column_names[1:]:
        if not (is_empty := pc.equal(first, "").fill_null(True)).true_count:
            break
        first = pc.if_else(is_empty, texts(rows, name), first)
    return first


def _filled(cells: list[str | None]) -> list[str]:
    return [cell.strip() for cell in cells if cell and cell.strip()]


def _is_label(cells: list[str]) -> bool:
    return bool(pc.match_substring_regex(pa.array(cells, pa.string()), TOTAL_LABEL).true_count)


def _note(line: int, what: str, text: str) -> str:
    return f"Line {line} is {what}, and is left out: {shown(text)}."
