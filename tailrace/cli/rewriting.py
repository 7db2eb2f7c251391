"""A sheet's rows as plain CSV under a header, so that the server reads them as the proposal has."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.inputs import GATHER_SECONDS
from tailrace.cli.proposal.proposing import Proposal
from tailrace.cli.segments import QUESTIONS, Segment, rejections
from tailrace.cli.sheets.sheet import Sheet
from tailrace.formats.text.decoded import Decoded, malformed, mask
from tailrace.formats.text.records import END_OF_DATA, Control
from tailrace.formats.values.render import concatenated, render_lines
from tailrace.model.errors import SqlState, StartupError
from tailrace.model.feeds import CSV, MAX_REFUSALS
from tailrace.model.times import DAY, FOREVER, SECOND, Int64s

_MOST_NOTES = 20


def copy_options(proposal: Proposal) -> dict[str, str]:
    return {"header": "match", "delimiter": ","} | ({"datestyle": proposal.date_order} if proposal.date_order else {})


def rewritten(
    sheet: Sheet, proposal: Proposal, note: Callable[[str], None], speed: float | None = None
) -> Iterator[Segment]:
    header = segment_of([pa.array([column.name]) for column in proposal.columns], np.ones(1, np.int64))
    yield replace(header, may_be_header=True)
    events = _data(sheet, proposal, note)
    for event in _paced(events, proposal, speed) if speed else events:
        if isinstance(event, Decoded) and event.malformed:
            yield rejections(event.refusals, event.malformed)
        elif isinstance(event, Decoded):
            texts = [column.text(event.rows, proposal.date_order) for column in proposal.columns]
            yield from _row_segments(texts, event.row_lines)
        elif event.text not in QUESTIONS:
            yield Segment(event.text.encode() + b"\n", event.line, 1)


def segment_of(texts: list[pa.StringArray], lines: Int64s) -> Segment:
    rows = render_lines(texts, CSV, "\n")
    data = bytes(concatenated(rows))
    if data.count(b"\n") > len(lines):
        lines = np.repeat(lines, pc.count_substring(rows, "\n").to_numpy())
    return Segment(data, int(lines[0]), len(lines), true_lines=lines)


def _row_segments(texts: list[pa.StringArray], lines: Int64s) -> Iterator[Segment]:
    """The server would skip a row of only NULLs as a blank line, and tell nobody. So such rows are rejected here."""
    if all(each.null_count for each in texts):
        is_empty = np.logical_and.reduce([mask(each.is_null()) for each in texts])
        if empty := lines[is_empty].tolist():
            state, detail = SqlState.BAD_COPY_FORMAT, "no column has a value"
            yield rejections([malformed(line, state, detail, b"") for line in empty[:MAX_REFUSALS]], len(empty))
        texts, lines = [each.filter(pa.array(~is_empty)) for each in texts], lines[~is_empty]
    if len(lines):
        yield segment_of(texts, lines)


def _data(sheet: Sheet, proposal: Proposal, note: Callable[[str], None]) -> Iterator[Decoded | Control]:
    """Yield what is to be sent, and tell of the rest. A batch has either rows or refusals."""
    aside_count = 0
    for event in (events := sheet.read(True, proposal.short_rows)):
        if isinstance(event, Decoded):
            batch, asides = proposal.asides.removed_from(event) if proposal.asides else (event, {})
            for line in sorted(asides)[: max(0, _MOST_NOTES - aside_count)]:
                note(asides[line])
            aside_count += len(asides)
            if batch.malformed:
                yield Decoded(pa.table({}), None, batch.malformed, batch.refusals)
            if batch.rows.num_rows:
                yield Decoded(batch.rows, batch.lines)
        elif event.text != END_OF_DATA:
            yield event
        elif any(isinstance(each, Control) or each.rows.num_rows or each.malformed for each in events):
            raise StartupError(f"line {event.line} is {END_OF_DATA}, which ends a feed, so the rest was not sent")
    if aside_count > _MOST_NOTES:
        note(f"{aside_count - _MOST_NOTES:,} more totals and footnotes are left out.")


def _paced(events: Iterable[Decoded | Control], proposal: Proposal, speed: float) -> Iterator[Decoded | Control]:
    """Yield each row when its time has come, counted from the first row's."""
    assert proposal.times
    reading, origin, horizon = proposal.times.reading, None, time.time_ns() // 1000 + DAY
    for event in events:
        if isinstance(event, Control) or event.malformed:
            yield event
            continue
        times = np.asarray(reading.read(event.rows, proposal.date_order).view(pa.int64()).fill_null(FOREVER))
        # The server refuses a row from the future or with no time, so it is not waited for.
        if not (is_timed := times <= horizon).any():
            yield event
            continue
        origin = origin or (int(times[is_timed][0]), time.monotonic())
        times = np.maximum.accumulate(np.where(is_timed, times, origin[0]))
        dues, lines, sent = origin[1] + (times - origin[0]) / SECOND / speed, event.row_lines, 0
        while sent < len(lines):
            time.sleep(max(0, dues[sent] - time.monotonic()))
            count = int(np.searchsorted(dues, max(dues[sent], time.monotonic()) + GATHER_SECONDS, "right"))
            yield Decoded(event.rows[sent:count], lines[sent:count])
            sent = count
