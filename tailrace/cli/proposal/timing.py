"""The first pass over a sheet: its candidates for a time, the order of its dates, its event time, and its footer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.cli.proposal.date_order import DateOrder, find_date_order
from tailrace.cli.proposal.event_time import NO_TIME, Survey, choose
from tailrace.cli.proposal.footers import Asides, Tail, are_labelled
from tailrace.cli.proposal.time_candidates import Sample, candidates, with_clock
from tailrace.cli.proposal.time_readings import TimeReading
from tailrace.cli.sheets.sheet import NoRowsError, Sheet, listed, shown
from tailrace.cli.sheets.words import is_named_as_time
from tailrace.formats.text.decoded import Mask
from tailrace.formats.text.headers import plain_name
from tailrace.model.errors import StartupError
from tailrace.model.feeds import Refusal, TextLayout
from tailrace.model.times import DAY

_SAMPLED_ROWS = 2000


@dataclass(frozen=True)
class Timing:
    event: Survey | None
    readings: Mapping[str, TimeReading]
    """For each column that holds times by itself."""
    date_order: str | None
    is_order_proven: bool
    asides: Asides | None


def study_times(
    sheet: Sheet, layout: TextLayout, asked: str | None, known: set[str], usual_order: str | None, now: int
) -> Timing:
    """`asked` is as --time-column has it. The columns that are `known` hold times, be they the event's or not."""
    wanted = _named(sheet, asked)
    unnamed = sheet.unnamed if sheet.delimiter or not sheet.has_names else frozenset()
    sample = Sample(_sampled_rows(sheet), layout, unnamed, frozenset(known | {*(wanted or ())[:1]}), now)
    readings = candidates(sample)
    given = DateOrder(layout.date_order, is_proven=True)
    date_order, is_proven = given if given.order else find_date_order(sheet.batches(), readings, sample, usual_order)
    rivals = readings if wanted is None else [_reading_of(wanted, readings, sample)] if wanted else []
    surveys, tail, row_count = [Survey(each) for each in rivals], Tail(sheet), 0
    for batch in sheet.batches():
        row_count += int(_are_solid(batch.rows).sum()) if sheet.delimiter else len(batch.rows)
        tail.add(batch)
        for survey in surveys:
            survey.add(survey.reading.read(batch.rows, date_order), now + DAY)
    event = surveys[0] if wanted else choose(surveys, row_count, unnamed)
    if event is None and wanted is None:
        _check_for_unread_times(sample)
    time = event.reading if event else None
    footer = tail.footer(time, date_order) if sheet.delimiter and sheet.is_whole else {}
    own = {each.names[0]: each for each in readings if len(each.names) == 1 and not each.is_doubtful}
    return Timing(event, own, date_order, is_proven, Asides(time, date_order, footer) if sheet.delimiter else None)


def _named(sheet: Sheet, asked: str | None) -> tuple[str, ...] | None:
    """Return the columns that --time-column names, which may be none."""
    if asked is None:
        return None
    names = {plain_name(name): name for name in reversed(sheet.names)} | {name: name for name in sheet.names}
    for parts in ([asked], asked.split(",")):
        if all(found := [names.get(each, names.get(plain_name(each), "")) for each in parts]):
            return tuple(found)
    if asked.lower() != NO_TIME:
        raise StartupError(f'there is no column "{asked}" for the time, but only {listed(sheet.names, 50)}')
    return ()


def _sampled_rows(sheet: Sheet) -> pa.Table:
    """Take them evenly from the first batches, without the totals and footnotes that would weigh in a short file."""
    batches, refusals = [], list[Refusal]()
    for batch in sheet.batches():
        batches.append(batch.rows)
        refusals = refusals or batch.refusals
        if sum(map(len, batches)) >= _SAMPLED_ROWS:
            break
    if not sum(map(len, batches)):
        raise (
            StartupError(f"no row can be read; line {refusals[0].line}: {refusals[0].detail}")
            if refusals
            else NoRowsError()
        )
    rows = pa.concat_tables(batches)
    rows = rows.take(np.arange(0, len(rows), max(1, len(rows) // _SAMPLED_ROWS))).combine_chunks()
    is_solid = _are_solid(rows)
    return rows.filter(pa.array(is_solid)) if sheet.delimiter and 4 * is_solid.sum() > len(rows) else rows


def _are_solid(rows: pa.Table) -> Mask:
    """These are surely neither totals nor footnotes."""
    filled = sum(np.array(column.is_valid(), np.int16) if column.null_count else 1 for column in rows.columns)
    return np.asarray(~are_labelled(rows) & (filled >= min(2, rows.num_columns)))


def _reading_of(wanted: tuple[str, ...], readings: list[TimeReading], sample: Sample) -> TimeReading:
    if found := next((each for each in readings if each.names == wanted), None):
        return found
    dates = [each for each in readings if each.names == wanted[: len(each.names)] and not each.clock]
    choices = [with_clock(date, wanted[len(date.names) :], sample) for date in dates]
    if len(wanted) > 1:
        date = TimeReading(wanted[:3], is_date=True)
        choices.append(with_clock(date, wanted[3:], sample) if wanted[3:] else date)
    if found := next((each for each in choices if sample.fits(each, 0.5)), None):
        return found
    raise _unread(wanted[0] if not dates else wanted[-1], sample, "")


def _check_for_unread_times(sample: Sample) -> None:
    """Rows are not stamped on arrival beside a column that surely has their times in an unknown spelling."""
    for name in filter(is_named_as_time, map(str, sample.rows.column_names)):
        values = sample.values(name)[:100].to_pylist()
        has_year = [each for each in values if re.search(r"(19|20)\d\d\D|\D(19|20)\d\d", each) and not _is_number(each)]
        # Under such a name, 930113 and /Date(1710410400000)/ are dates too.
        is_date = re.search(r"(^|_)(date|datum)($|_)", name) and all(re.search(r"\d{6}", each) for each in values)
        if 2 * len(has_year) > len(values) or (values and is_date):
            raise _unread(name, sample, f", or --time-column {NO_TIME} to stamp rows as they arrive")


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?\d+\.?\d*", text))


def _unread(name: str, sample: Sample, advice: str) -> StartupError:
    if not (values := sample.values(name)[:1].to_pylist()):
        return StartupError(f'column "{name}" has no times in its first rows')
    return StartupError(f'column "{name}" has values such as {shown(values[0])}; give --time-format for them{advice}')
