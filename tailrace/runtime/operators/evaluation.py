"""The general path: a plan's SQL over many ticks in one call."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.model.errors import SqlError
from tailrace.model.plans import ROWS, TICK, TICKS, Bound, QueryPlan
from tailrace.model.times import Int64s

# A row of a sliding window is copied once for each tick that holds it, so calls are capped.
MAX_CALL_ROWS = 262_144


@dataclass(frozen=True)
class Ticks:
    """Tick i has the number `numbers[i]`, ends at `ends[i]`, and holds `rows[first[i] : after[i]]`."""

    rows: pa.Table
    numbers: Int64s
    ends: Int64s
    first: Int64s
    after: Int64s
    visible: int

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, part: slice) -> "Ticks":
        return Ticks(self.rows, self.numbers[part], self.ends[part], self.first[part], self.after[part], self.visible)

    def bound(self, bound: Bound) -> Int64s:
        return self.ends - bound.before_end(self.visible)

    def calls(self) -> Iterator["Ticks"]:
        """Split into runs that are small enough for one call."""
        sizes = np.cumsum(np.maximum(self.after - self.first, 1))
        start = 0
        while start < len(self):
            done = sizes[start - 1] if start else 0
            end = max(start + 1, int(np.searchsorted(sizes, done + MAX_CALL_ROWS, side="right")))
            yield self[start:end]
            start = end

    def inputs(self, time_type: pa.DataType) -> dict[str, pa.Table]:
        counts = self.after - self.first
        rows = self.rows.slice(self.first[0], self.after[-1] - self.first[0])
        if not np.array_equal(self.first[1:], self.after[:-1]):
            shifts = self.first - self.first[0] - (np.cumsum(counts) - counts)
            rows = rows.take(np.arange(counts.sum()) + np.repeat(shifts, counts))
        bounds = {bound.value: pa.array(self.bound(bound)).view(time_type) for bound in Bound}
        return {
            ROWS: rows.append_column(TICK, pa.array(np.repeat(self.numbers, counts))),
            TICKS: pa.table({TICK: self.numbers, **bounds}),
        }


@dataclass(frozen=True)
class Evaluated:
    """`rows` are as the plan's SQL returns them."""

    ticks: Ticks
    rows: pa.Table


@dataclass(frozen=True)
class Failed:
    tick: int
    error: SqlError


def evaluate(plan: QueryPlan, ticks: Ticks, database: Connection) -> Iterator[Evaluated | Failed]:
    """Yield the ticks' results in order. Halving a call that fails finds the ticks at fault."""
    if sql := plan.one_tick_sql if len(ticks) == 1 else plan.many_ticks_sql:
        try:
            rows = database.query(sql, ticks.inputs(plan.stream.time_type.arrow))
        except SqlError as error:
            if len(ticks) == 1:
                yield Failed(int(ticks.ends[0]), error)
                return
        else:
            yield Evaluated(ticks, rows)
            return
    middle = len(ticks) // 2
    yield from evaluate(plan, ticks[:middle], database)
    yield from evaluate(plan, ticks[middle:], database)
