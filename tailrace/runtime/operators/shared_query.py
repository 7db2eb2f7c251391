"""A query over one plain time window or NOW. Its rows are in the state that the stream's queries share."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError
from tailrace.model.plans import CAUSE, ORDER, Bound, PaneSpec, QueryPlan
from tailrace.model.times import instants
from tailrace.runtime.operators.clock import Release, places_of
from tailrace.runtime.operators.evaluation import MAX_CALL_ROWS, Slices, Ticks, held_counts
from tailrace.runtime.operators.query import Outputs, Position, Query, gap
from tailrace.runtime.operators.ticker import Gap, Ticker
from tailrace.runtime.operators.window_state import WindowState


class SharedQuery(Query):
    """Its state has a release's rows before the query hears of them."""

    def __init__(self, plan: QueryPlan, position: Position, database: Connection) -> None:
        super().__init__(plan, position, database)
        self._state: WindowState | None = None
        self._window = plan.inputs[0].window.plain
        read = plan.state.columns if isinstance(plan.state, PaneSpec) else plan.inputs[0].columns
        self._names = [column.name for column in (*read, CQSEQ)]
        self._release: Release | None = None

    @property
    def oldest_needed(self) -> int | None:
        """The start of the next window, if it has time windows and has started."""
        if self._window is None or self.position.start is None:
            return None
        return self.position.next_tick - self._window.visible

    def use(self, state: WindowState) -> None:
        self._state = state

    def columns_read(self, source: int) -> list[str]:
        spec, stream = self.plan.state, self.plan.streams[0]
        read = spec.inputs if isinstance(spec, PaneSpec) else spec.columns if spec else self.plan.inputs[0].columns
        return list(dict.fromkeys([*(column.name for column in read), stream.time_column, CQSEQ.name]))

    def begin(self, start: int) -> None:
        super().begin(start)
        if self._window:
            self.position.next_tick = self.position.quiet_from = self._window.tick_after(start)

    def push(self, source: int, release: Release) -> None:
        self._release = release

    def step(self, every_tick: bool) -> Outputs:
        release, self._release, position = self._release, None, self.position
        if release is None:
            return
        position.clock = max(position.clock, release.clock)
        if release.rows.num_rows:
            position.seen = [max(position.seen[0], release.rows[CQSEQ.name][-1].as_py())]
        if self._window is None:
            yield from self.tick_on_rows(release.rows)
            return
        ticker = Ticker(self._window, position.next_tick, position.quiet_from)
        for due in ticker.due(release.places, release.clock):
            if isinstance(due, Gap):
                yield gap(due.first_skipped)
            else:
                for start in range(0, len(due), MAX_CALL_ROWS):
                    yield from self._tick_at(due[start : start + MAX_CALL_ROWS])
        position.next_tick, position.quiet_from = ticker.next_tick, ticker.quiet_from

    def tick_again(self, tick: int) -> Outputs:
        assert self._window
        yield from self._tick_at(range(tick, tick + 1, self._window.advance))

    def output_clock(self) -> int:
        position, stamp = self.position, self.plan.stamp
        if self._window is None or stamp is None:
            return position.clock
        visible = self._window.visible
        earliest = position.next_tick - {Bound.END: 0, Bound.MID: visible - visible // 2}.get(
            stamp.bound or Bound.START, visible
        )
        if stamp.emits_once and position.last_good_tick is not None:
            earliest = max(earliest, position.last_good_tick)
        return min(position.clock, earliest)

    def next_due(self) -> Iterator[int]:
        if self.oldest_needed is not None:
            yield self.position.next_tick

    def state_bytes(self) -> int:
        return 0 if self.oldest_needed is None else self._kept().bytes_from(self.oldest_needed)

    def tick_on_rows(self, rows: pa.Table) -> Outputs:
        stream = self.plan.streams[0]
        numbers, times, first = instants(rows[CQSEQ.name]), instants(rows[stream.time_column]), np.arange(len(rows))
        marks = {ORDER: 2 * places_of(rows, stream) + 1, CAUSE: numbers}
        yield from self._run(Ticks(numbers, times, times, marks, (Slices(rows.select(self._names), first, first + 1),)))

    def _kept(self) -> WindowState:
        assert self._state
        return self._state

    def _tick_at(self, due: range) -> Outputs:
        assert self._window
        visible = self._window.visible
        view = self._kept().view(due[0] - visible, due[-1], self.position.first_row)
        ends = np.arange(len(due)) * due.step + due.start
        held = Slices(view.rows.select(self._names), *np.searchsorted(view.places, (ends - visible, ends)))
        ticks = Ticks(ends // due.step, ends - visible, ends, {ORDER: 2 * ends, CAUSE: np.zeros_like(ends)}, (held,))
        faults = np.array([place for place, _ in view.faults], np.int64)

        def error_at(index: int) -> SqlError:
            return next(error for place, error in view.faults if due[index] - visible <= place < due[index])

        first, after = np.searchsorted(ends, (faults, faults + visible), "right")
        spoiled = held_counts(first, after, len(ends)) > 0
        yield from self._run_around(ticks, spoiled, error_at)
