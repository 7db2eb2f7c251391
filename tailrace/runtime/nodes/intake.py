"""Rows as they reach a stream: filling in what the sender left out, and explaining those that are refused."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import assigned, identifier, typed_rows
from tailrace.engine.streams.clock import Verdict
from tailrace.engine.streams.producers import Producers
from tailrace.engine.ticks.projection import project
from tailrace.formats.values.render import render_columns, render_lines
from tailrace.ipc.messages import Rows
from tailrace.model.definitions import Column, Stream, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import CSV, MAX_RAW_CHARACTERS, MAX_REFUSALS, Delivery, Refusal, Tally, late_advice
from tailrace.model.times import NO_TIME, Int64s, format_duration, format_instant, instants
from tailrace.plan.plans import INDEX, ROWS
from tailrace.state.arrays import Mask, beside, scattered

Outcome = tuple[Tally, list[Refusal]]
# The SQLSTATE and message for a row whose generated column fails.
_FAILURE = "#failure"


class Screened(NamedTuple):
    batch: Rows
    duplicates: int
    """How many rows have been left out of it."""


def screened(batches: Sequence[Rows], producers: Producers, time_column: str = "") -> list[Screened | SqlError]:
    """Leave out what was delivered before, also by an earlier one of these. The producers stay as they are.

    If the producers have `crash_clocks`, the rows must have their times.
    """
    names = (each.delivery.producer for each in batches if each.delivery)
    trial = Producers({name: producers.delivered.get(name, []) for name in names})

    def screen(batch: Rows) -> Screened | SqlError:
        if (delivery := batch.delivery) is None:
            return Screened(batch, 0)
        try:
            is_new = trial.unseen(delivery)
        except SqlError as error:
            return error
        if producers.crash_clocks:
            times = np.full(delivery.count, NO_TIME)
            times[np.delete(np.arange(delivery.count), delivery.refused)] = instants(
                batch.rows[time_column].fill_null(0)
            )
            is_new &= ~producers.released_before_crashes(delivery, times)
        if new := int(np.count_nonzero(is_new)):
            trial.note(delivery)
        return Screened(batch if new == delivery.count else only_new(batch, delivery, is_new), delivery.count - new)

    return list(map(screen, batches))


def shared_out(batches: Sequence[Rows], whole: Tally, refusals: list[Refusal], behind: Int64s) -> Iterator[Outcome]:
    """Yield each one's part in the outcome of all their rows.

    That has every refusal, with its row's index as line. For each row that was `behind`, it has its batch's index.
    """
    starts = [0, *accumulate(each.rows.num_rows for each in batches)]
    refused: dict[int, list[Refusal]] = defaultdict(list)
    for refusal in refusals:
        index = bisect_right(starts, refusal.line or 0) - 1
        lines, row = batches[index].lines, (refusal.line or 0) - starts[index]
        refused[index].append(replace(refusal, line=line_of(row, lines)))
    counts = np.bincount(behind, minlength=len(batches)).tolist()
    for index, batch in enumerate(batches):
        own = refused[index]
        late = sum(each.reason == "late" for each in own)
        needed = whole.slack_needed if late else 0
        yield Tally(batch.rows.num_rows - len(own), len(own) - late, late, needed, behind=counts[index]), own


def only_new(batch: Rows, delivery: Delivery, is_new: Mask) -> Rows:
    """Leave out the rows, malformed ones too, whose numbers were delivered before."""
    kept, refused = np.flatnonzero(np.delete(is_new, delivery.refused)), is_new[delivery.refused]
    lines = None if batch.lines is None else batch.lines + kept if isinstance(batch.lines, int) else batch.lines[kept]
    refusals = [each for index, each in enumerate(batch.refusals) if index >= len(refused) or refused[index]]
    malformed = batch.malformed - int(np.count_nonzero(~refused))
    return replace(batch, rows=batch.rows.take(kept), lines=lines, malformed=malformed, refusals=refusals)


def complete(rows: pa.Table, stream: Stream, now: int, database: Connection) -> pa.Table:
    """Return the rows with all of the stream's columns that are not generated, in its order."""
    columns = [column for column in stream.columns if not column.generated]
    if rows.schema.names == [column.name for column in columns]:
        return rows
    if stream.system_time and stream.time_column not in rows.column_names:
        rows = rows.append_column(stream.time_column, pa.array(np.full(len(rows), now)).view(stream.time_type.arrow))
    return with_defaults(rows, columns, database)


def with_defaults(rows: pa.Table, columns: Sequence[Column], database: Connection) -> pa.Table:
    if missing := [column for column in columns if column.name not in rows.column_names]:
        defaults = ", ".join(assigned(column.default or "NULL", column) for column in missing)
        values = conform(database.query(f"SELECT {defaults} FROM range({len(rows)})"), arrow_schema(missing))
        rows = beside(rows, values)
    return rows.select([column.name for column in columns])


def widened(rows: pa.Table, stream: Stream, database: Connection) -> pa.Table:
    """Give rows that were accepted before ALTER STREAM the columns that it adds."""
    columns = stream.as_queried.columns
    made = [column for column in columns if column.generated and column.name not in rows.column_names]
    rows = with_defaults(rows, given := [column for column in columns if column not in made], database)
    if made:
        values = ", ".join(assigned(column.generated or "", column) for column in made)
        sql = f"SELECT {values} FROM ({typed_rows(given, ROWS)})"
        rows = beside(rows, conform(database.query(sql, {ROWS: rows}), arrow_schema(made)))
    return rows.select([column.name for column in columns])


def computed(rows: pa.Table, stream: Stream, now: int, database: Connection) -> pa.Table:
    """Return the rows with all of the stream's columns, and if a generated one fails for any, with `_FAILURE` too."""
    names = [column.name for column in stream.columns]
    if rows.schema.names[: len(names)] == names:
        return rows
    rows = complete(rows, stream, now, database)
    if not (generated := [column for column in stream.columns if column.generated]):
        return rows
    given = [column for column in stream.columns if not column.generated]
    values = ", ".join(assigned(column.generated or "", column) for column in generated)
    made = project(database, f"SELECT {identifier(INDEX)}, {values} FROM ({typed_rows(given, ROWS, INDEX)})", rows)
    columns = conform(made.rows, arrow_schema(generated))
    if not len(made.failed):
        return beside(rows, columns).select(names)
    failures = pa.table({_FAILURE: [f"{error.state.value} {error.message}" for error in made.errors]})
    whole = beside(rows, scattered(columns, made.kept, len(rows))).select(names)
    return beside(whole, scattered(failures, made.failed, len(rows)))


def without_failed(
    rows: pa.Table, stream: Stream, lines: Int64s | int | None
) -> tuple[pa.Table, Int64s | int | None, list[Refusal], Int64s | None]:
    """Take `computed` rows. Return those that have all their columns, their lines, refusals, and their indexes."""
    if _FAILURE not in rows.schema.names:
        return rows, lines, [], None
    has_failed = rows[_FAILURE].is_valid().to_numpy()
    kept, failed = np.flatnonzero(~has_failed), np.flatnonzero(has_failed)[:MAX_REFUSALS]
    given, reported = [column for column in stream.columns if not column.generated], rows.take(failed)
    raws = render_lines(render_columns(reported.select([column.name for column in given]), given), CSV).to_pylist()
    refused = []
    for index, failure, raw in zip(failed.tolist(), reported[_FAILURE].to_pylist(), raws, strict=True):
        state, _, message = failure.partition(" ")
        refused.append(Refusal(line_of(index, lines), "malformed", SqlState(state), message, raw[:MAX_RAW_CHARACTERS]))
    own_lines = None if lines is None else lines + kept if isinstance(lines, int) else lines[kept]
    return rows.drop_columns(_FAILURE).take(kept), own_lines, refused, kept


def tally(rows: pa.Table, stream: Stream, verdict: Verdict) -> Tally:
    rejected, late = len(verdict.impossible) + len(verdict.future), len(verdict.late)
    needed = _slack_needed(instants(rows[stream.time_column].take(verdict.late)), stream, verdict).max() if late else 0
    return Tally(rows.num_rows - rejected - late, rejected, late, int(needed), behind=len(verdict.behind))


def refusals(rows: pa.Table, stream: Stream, verdict: Verdict, lines: Int64s | int | None) -> list[Refusal]:
    if not len(verdict.impossible) + len(verdict.future) + len(verdict.late):
        return []
    indexes = np.sort(np.concatenate((verdict.impossible, verdict.future, verdict.late)))[:MAX_REFUSALS]
    refused = rows.select([column.name for column in stream.columns]).take(indexes)
    raws = render_lines(render_columns(refused, stream.columns), CSV).to_pylist()
    times = instants(rows[stream.time_column])
    slacks = _slack_needed(times[verdict.late], stream, verdict)
    late = {index: place for place, index in enumerate(verdict.late[:MAX_REFUSALS].tolist())}
    future = set(verdict.future[:MAX_REFUSALS].tolist())

    def refusal(index: int, raw: str) -> Refusal:
        line = line_of(index, lines)
        time, state = format_instant(times[index]), SqlState.DATETIME_OUT_OF_RANGE
        if index in future:
            return future_refusal(line, int(times[index]), stream, raw)
        if index not in late:
            return Refusal(line, "malformed", state, "CQTIME is before the year 1", raw)
        advice = late_advice(stream, int(slacks[late[index]]), "it")
        clock = format_instant(verdict.clocks[late[index]])
        return Refusal(line, "late", state, f"late row: {time} is before the stream's clock, {clock}; {advice}", raw)

    return [refusal(index, raw[:MAX_RAW_CHARACTERS]) for index, raw in zip(indexes.tolist(), raws, strict=True)]


def future_refusal(line: int | None, time: int, stream: Stream, raw: str) -> Refusal:
    shown = "infinity" if time == np.iinfo(np.int64).max else format_instant(time)
    detail = f"{shown} is more than max_ahead ({format_duration(stream.max_ahead)}) past the wall clock"
    return Refusal(line, "future", SqlState.DATETIME_OUT_OF_RANGE, detail, raw)


def line_of(row: int, lines: Int64s | int | None) -> int | None:
    return None if lines is None else lines + row if isinstance(lines, int) else int(lines[row])


def _slack_needed(late_times: Int64s, stream: Stream, verdict: Verdict) -> Int64s:
    """Zero where a heartbeat had set the clock and no slack would have helped, or retention is the cause."""
    if lateness := stream.effective_lateness:
        return np.where(verdict.clocks - late_times > lateness, verdict.clocks - late_times, 0)
    return np.where(verdict.clocks == verdict.newest - stream.slack, verdict.newest - late_times, 0)
