"""One running continuous query: releases in, results and failed ticks out."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.plans import Emit, QueryPlan
from tailrace.model.times import instants
from tailrace.model.windows import TimeWindow
from tailrace.runtime.operators.changes import Changes
from tailrace.runtime.operators.clock import Release
from tailrace.runtime.operators.evaluation import MAX_CALL_ROWS, Evaluated, Failed, Ticks, evaluate
from tailrace.runtime.operators.ticker import MAX_EMPTY_WINDOWS, Gap, Ticker
from tailrace.runtime.operators.window_state import WindowState


@dataclass
class QueryState:
    """The query sees the rows from cqseq `first_row` on. `start` is its starting point, once it has one."""

    first_row: int = 0
    start: int | None = None
    next_tick: int = 0
    quiet_from: int = 0
    last_good_tick: int | None = None
    rows_made: int = 0


@dataclass(frozen=True)
class Emitted:
    """The rows of one or more ticks. Under RSTREAM, the final `last_tick_rows` are those of `last_tick`."""

    rows: pa.Table
    last_tick: int
    last_tick_rows: int


class Query:
    def __init__(self, plan: QueryPlan, state: QueryState, database: Connection) -> None:
        self.plan = plan
        self.state = state
        self.changes = None if plan.emit is Emit.RSTREAM else Changes(plan, database)
        self.time_window = plan.window if isinstance(plan.window, TimeWindow) else None
        self._database = database
        self._schema = arrow_schema(plan.columns)
        self._inputs = [*plan.inputs, CQSEQ.name]

    @property
    def finished(self) -> bool:
        return self.plan.limit is not None and self.state.rows_made >= self.plan.offset + self.plan.limit

    @property
    def oldest_needed(self) -> int | None:
        """The start of the next window, if it has time windows and has started."""
        if self.time_window is None or self.state.start is None:
            return None
        return self.state.next_tick - self.time_window.visible

    def begin(self, start: int) -> None:
        self.state.start = start
        if self.time_window:
            self.state.next_tick = self.state.quiet_from = self.time_window.tick_after(start)

    def output_clock(self, clock: int) -> int | None:
        """Hold the stream's clock back to the earliest stamp that can still come out, if that is known."""
        if self.plan.stamp is None or self.time_window is None:
            return clock if self.plan.stamp else None
        earliest = self.state.next_tick - self.plan.stamp.lag
        if self.plan.stamp.emits_once and self.state.last_good_tick is not None:
            earliest = max(earliest, self.state.last_good_tick)
        return min(clock, earliest)

    def step(self, release: Release, kept: WindowState | None) -> Iterator[Emitted | Failed]:
        """`kept` already has the release's rows. It is None under NOW, which keeps nothing."""
        if self.time_window is None or kept is None:
            yield from self.tick_on_rows(release.rows)
            return
        ticker = Ticker(self.time_window, self.state.next_tick, self.state.quiet_from)
        for due in ticker.due(release.places, release.clock):
            if isinstance(due, Gap):
                message = f"{MAX_EMPTY_WINDOWS} windows in a row were empty; the rest of the gap is skipped"
                yield Failed(due.first_skipped, SqlError(SqlState.PROGRAM_LIMIT, message))
            else:
                for start in range(0, len(due), MAX_CALL_ROWS):
                    yield from self.tick_at(due[start : start + MAX_CALL_ROWS], kept)
        self.state.next_tick, self.state.quiet_from = ticker.next_tick, ticker.quiet_from

    def tick_on_rows(self, rows: pa.Table) -> Iterator[Emitted | Failed]:
        numbers, ends = instants(rows[CQSEQ.name]), instants(rows[self.plan.stream.time_column])
        first = np.arange(len(numbers))
        yield from self._run(Ticks(rows.select(self._inputs), numbers, ends, first, first + 1, visible=0))

    def tick_at(self, due: range, kept: WindowState) -> Iterator[Emitted | Failed]:
        assert self.time_window
        visible = self.time_window.visible
        view = kept.view(due[0] - visible, due[-1], self.state.first_row)
        ends = np.arange(len(due)) * due.step + due.start
        first, after = np.searchsorted(view.places, ends - visible), np.searchsorted(view.places, ends)
        ticks = Ticks(view.rows.select(self._inputs), ends // due.step, ends, first, after, visible)
        done = 0
        for place, error in sorted(view.faults, key=lambda fault: fault[0]):
            spoiled_from, spoiled_to = (
                max(done, int(i)) for i in np.searchsorted(ends, (place, place + visible), "right")
            )
            yield from self._run(ticks[done:spoiled_from])
            yield from (Failed(end, error) for end in due[spoiled_from:spoiled_to] if not self.finished)
            done = spoiled_to
        yield from self._run(ticks[done:])

    def _run(self, ticks: Ticks) -> Iterator[Emitted | Failed]:
        for call in ticks.calls():
            if self.finished:
                return
            for result in evaluate(self.plan, call, self._database):
                yield self._emit(result) if isinstance(result, Evaluated) else result
                if self.finished:
                    return

    def _emit(self, evaluated: Evaluated) -> Emitted:
        rows = self.changes.of(evaluated) if self.changes else evaluated.rows
        made, self.state.rows_made = self.state.rows_made, self.state.rows_made + rows.num_rows
        if self.plan.limit is not None:
            rows = rows.slice(0, self.plan.offset + self.plan.limit - made)
        rows = rows.slice(min(rows.num_rows, max(0, self.plan.offset - made)))
        self.state.last_good_tick = last_tick = int(evaluated.ticks.ends[-1])
        in_last_tick = int(np.count_nonzero(instants(rows.column(0)) == evaluated.ticks.numbers[-1]))
        return Emitted(conform(rows.remove_column(0), self._schema), last_tick, in_last_tick)
