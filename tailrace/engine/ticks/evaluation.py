"""A plan's SQL over many ticks in one call."""

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.fanout import runs
from tailrace.engine.halving import Culprit, by_halves
from tailrace.model.arrow import fixed_width
from tailrace.model.definitions import CQSEQ, Stream
from tailrace.model.errors import SqlError
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.plan.plans import MET, TICK, TICKS, Bound, QueryPlan, rows_name
from tailrace.state.arrays import as_times, count_up_to, spread

# A row of a sliding window is copied once for each tick that holds it, so calls are capped.
MAX_CALL_ROWS = 262_144
SEAT = "#seat"
SHOWN_END = "#shown end"
"""A mark of ticks among which some are of rows that are behind: the end that the query sees, which may go back."""
ROW, TIE = "#row", "#tie"
"""Marks of a partition's ticks: the ORDINAL of the row that caused each, or else -1, and what orders those that tie."""


@dataclass(frozen=True)
class Slices:
    """Tick i holds `rows[first[i] : after[i]]`, or with an `order`, the rows that it lists there."""

    rows: pa.Table
    first: Int64s
    after: Int64s
    order: Int64s | None = None

    def sizes(self, start: int, end: int) -> Int64s:
        return self.after[start:end] - self.first[start:end]

    def tagged(self, start: int, numbers: Int64s) -> pa.Table:
        first, after = self.first[start : start + len(numbers)], self.after[start : start + len(numbers)]
        low = first.min()
        if self.order is not None:
            rows = self.rows.take(self.order[spread(first, after - first)])
        elif np.array_equal(first[1:], after[:-1]):
            rows = self.rows.slice(low, after[-1] - low)
        else:
            rows = self.rows.slice(low, after.max() - low).take(spread(first - low, after - first))
        if len(numbers) == 1 and len(rows) > MAX_CALL_ROWS:
            # A window may be more than memory holds, so all its rows share one short array.
            same = fixed_width(np.repeat(numbers, MAX_CALL_ROWS), None, pa.int64())
            return rows.append_column(TICK, pa.chunked_array([same] * (len(rows) // len(same) + 1))[: len(rows)])
        return rows.append_column(TICK, fixed_width(np.repeat(numbers, after - first), None, pa.int64()))


@dataclass(frozen=True)
class Stays:
    """Row i is held by the ticks [enter[i], leave[i])."""

    rows: pa.Table
    enter: Int64s
    leave: Int64s

    def sizes(self, start: int, end: int) -> Int64s:
        return held_counts(self.enter - start, self.leave - start, end - start)

    def tagged(self, start: int, numbers: Int64s) -> pa.Table:
        first = np.maximum(self.enter - start, 0)
        counts = np.maximum(np.minimum(self.leave - start, len(numbers)) - first, 0)
        rows = self.rows.take(np.repeat(np.arange(len(counts)), counts))
        return rows.append_column(TICK, pa.array(numbers[spread(first, counts)]))


def held_counts(enter: Int64s, leave: Int64s, tick_count: int) -> Int64s:
    """Return how many of the spans [enter, leave) hold each tick."""
    came, went = (np.bincount(np.clip(ticks, 0, tick_count), minlength=tick_count + 1) for ticks in (enter, leave))
    return np.cumsum(came - went)[:tick_count]


@dataclass(frozen=True)
class Ticks:
    """Ticks in order, with rising `numbers`. `marks` are further columns of TICKS: ORDER, CAUSE and the like.

    The first is tick `offset` of each input's `holdings`. `tables` go to each call as they are.
    Each of `constants` is a column too, and has a value for each number in the mark SEAT.
    """

    numbers: Int64s
    starts: Int64s
    ends: Int64s
    marks: Mapping[str, Int64s]
    holdings: tuple[Slices | Stays, ...] = ()
    tables: Mapping[str, pa.Table] = field(default_factory=dict)
    constants: Mapping[str, pa.Array] = field(default_factory=dict)
    offset: int = 0

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, part: slice) -> "Ticks":
        return replace(self.picked(part), holdings=self.holdings, offset=self.offset + (part.start or 0))

    def picked(self, which: slice | Int64s) -> "Ticks":
        """Return some of the ticks, without their rows."""
        marks = {name: values[which] for name, values in self.marks.items()}
        return Ticks(self.numbers[which], self.starts[which], self.ends[which], marks, (), self.tables, self.constants)

    def bound(self, bound: Bound) -> Int64s:
        ends = self.marks.get(SHOWN_END, self.ends)
        if bound is Bound.MID:
            return np.where(self.starts == NO_TIME, NO_TIME, self.starts + (ends - self.starts) // 2)
        return self.starts if bound is Bound.START else ends

    def indexes_of(self, rows: pa.Table) -> Int64s:
        """Return which of them each row belongs to, of rows as the plan's SQL returns them."""
        return count_up_to(self.numbers, instants(rows.column(0))) - 1

    def calls(self) -> Iterator["Ticks"]:
        """Split into runs that are small enough for one call."""
        sizes = sum(holding.sizes(self.offset, self.offset + len(self)) for holding in self.holdings)
        yield from (self[run] for run in runs(np.maximum(sizes, np.ones(len(self), np.int64)), MAX_CALL_ROWS))

    def inputs(self, sql: str, time_type: pa.DataType) -> dict[str, pa.Table]:
        """Return all but the `tables`."""
        rows = {rows_name(i): holding.tagged(self.offset, self.numbers) for i, holding in enumerate(self.holdings)}
        if TICKS not in sql:
            return rows
        bounds = {bound.value: as_times(self.bound(bound), time_type) for bound in Bound}
        constants = {name: values.take(self.marks[SEAT]) for name, values in self.constants.items()}
        marks = {name: values for name, values in self.marks.items() if name not in (MET, SHOWN_END, ROW, TIE)}
        return {TICKS: pa.table({TICK: self.numbers, **bounds, **marks, **constants}), **rows}


@dataclass(frozen=True)
class Evaluated:
    """`rows` are as the plan's SQL returns them."""

    ticks: Ticks
    rows: pa.Table


@dataclass(frozen=True)
class Failed:
    tick: int
    error: SqlError
    number: int = 0
    start: int | None = None
    """That of its window, if the failure is a tick's and not a row's."""
    row: int = 0
    tie: int = 0
    """In a partition, these are its marks ROW and TIE."""


def evaluate(plan: QueryPlan, ticks: Ticks, database: Connection) -> Iterator[Evaluated | Failed]:
    """Yield the ticks' results in order."""
    if copies := plan.shared.copies:
        yield Evaluated(ticks, ticks.holdings[0].tagged(ticks.offset, ticks.numbers).select([TICK, *copies]))
        return
    calls = [(0, len(ticks))] if plan.evaluation.many_ticks_sql else [(each, each + 1) for each in range(len(ticks))]
    for call in calls:
        for result in by_halves(lambda start, end: _call(plan, ticks[start:end], database), *call):
            if isinstance(result, Culprit):
                at = result.item
                marks = (int(ticks.marks[name][at]) for name in (ROW, TIE) if name in ticks.marks)
                yield Failed(int(ticks.ends[at]), result.error, int(ticks.numbers[at]), int(ticks.starts[at]), *marks)
            else:
                yield result


def _call(plan: QueryPlan, ticks: Ticks, database: Connection) -> Evaluated:
    sql = plan.evaluation.sql_for(len(ticks))
    inputs = ticks.inputs(sql, plan.time_type.arrow)
    run = database.query_again
    if plan.evaluation.leaves_ties_open:
        # The small evaluator would settle them otherwise, and the answer must not depend on which of the two runs.
        relations, run = (each.relation for each in plan.inputs), database.query
        times = {rows_name(i): each.time_column for i, each in enumerate(relations) if isinstance(each, Stream)}
        inputs = {name: _in_stream_order(table, times.get(name)) for name, table in inputs.items()}
    rows = run(sql, ChainMap(inputs, cast(dict[str, pa.Table], ticks.tables)) if ticks.tables else inputs)
    if plan.evaluation.lacks_bounds and plan.evaluation.bounds:
        rows = with_bounds(rows, plan, ticks, ticks.indexes_of(rows))
    return Evaluated(ticks, rows)


def _in_stream_order(rows: pa.Table, time_column: str | None) -> pa.Table:
    keys = [(name, "ascending") for name in (time_column, CQSEQ.name) if name in rows.column_names]
    return rows.sort_by(keys) if CQSEQ.name in rows.column_names else rows


def with_bounds(rows: pa.Table, plan: QueryPlan, ticks: Ticks, at: Int64s) -> pa.Table:
    """Make the bounds in rows, laid out as the plan's SQL returns them, those of the ticks `at`."""
    rows = rows.set_column(0, rows.field(0), pa.array(ticks.numbers[at]))
    for column, bound in plan.evaluation.bounds:
        values = ticks.bound(bound)[at]
        if column in plan.evaluation.padded_bounds:
            values = np.where(rows.column(column + 1).is_null().to_numpy(), NO_TIME, values)
        times = as_times(values, plan.time_type.arrow)
        rows = rows.set_column(column + 1, rows.field(column + 1), times.cast(rows.field(column + 1).type))
    return rows
