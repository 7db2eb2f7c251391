"""A query over one plain time window or NOW. Its rows are in the state that the stream's queries share."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.shared.cohort import Cohort, Results, Seat
from tailrace.engine.shared.router import Memo
from tailrace.engine.shared.window_state import WindowState
from tailrace.engine.streams.release import NONE_BEHIND, Behind, Release
from tailrace.engine.ticks.evaluation import MAX_CALL_ROWS, Evaluated, Failed
from tailrace.engine.ticks.query import Emitted, Outputs, Position, Query, gap
from tailrace.engine.windows.ticker import Gap, Ticker
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import FOREVER, instants
from tailrace.plan.plans import Bound, PaneSpec, QueryPlan
from tailrace.plan.windows import TimeWindow

Steps = Iterator[tuple["SharedQuery", Evaluated | Emitted | Failed]]
"""Each result is for its query's `output`."""


class SharedQuery(Query):
    """Its state has a release's rows before the query hears of them."""

    def __init__(self, plan: QueryPlan, position: Position, database: Connection) -> None:
        super().__init__(plan, position, database)
        self._state: WindowState | None = None
        self._lane = 0
        self._window = plan.inputs[0].window.plain
        self._release: Release | None = None
        self.spare = 0
        """For how long its state is to keep the windows of its past ticks."""
        self.restates_output = False
        """Its sink takes revised ticks."""

    @property
    def window(self) -> TimeWindow:
        assert self._window
        return self._window

    @property
    def last_tick(self) -> int:
        """The latest that the clock has reached."""
        return self._position.next_tick - self.window.advance

    @property
    def reach(self) -> int:
        """How far back a tick's output depends on rows. ISTREAM compares it with the tick before."""
        return self.window.visible + (self.window.advance if self.changes else 0)

    @property
    def kept_from(self) -> int:
        """The place from which its state has all its rows."""
        kept, oldest = self._position.kept_from, self.oldest_needed
        return -FOREVER if oldest is None else oldest if kept is None else kept

    @property
    def first_kept_tick(self) -> int:
        return self.kept_from + self.reach

    def let_go(self, spare: int) -> int:
        """Return the place before which its state need keep nothing from now on, but for the `spare` time."""
        position = self._position
        if (oldest := self.oldest_needed) is None:
            return -FOREVER
        if not (self.spare or position.touched):
            position.kept_from = None
            return oldest - spare
        wanted = min([oldest - self.spare, *(low - self.reach for low, _ in position.touched[:1])])
        position.kept_from = max(self.kept_from, wanted)
        return min(position.kept_from, oldest - spare)

    @property
    def oldest_needed(self) -> int | None:
        """The start of the next window, if it has time windows and has started."""
        if self._window is None or self._position.start is None:
            return None
        return self._position.next_tick - self._window.visible

    @cached_property
    def own_cohort(self) -> Cohort:
        return Cohort(self.plan, self._database)

    def use(self, state: WindowState, lane: int) -> None:
        self._state, self._lane = state, lane

    def columns_read(self, source: int) -> list[str]:
        spec, stream = self.plan.shared.state, self.plan.streams[0]
        read = spec.inputs if isinstance(spec, PaneSpec) else spec.columns if spec else self.plan.inputs[0].columns
        names = (column.name for column in (*read, *self.plan.shared.predicate.reads))
        return list(dict.fromkeys([*names, stream.time_column, CQSEQ.name]))

    def begin(self, start: int) -> None:
        super().begin(start)
        if self._window:
            self.position.next_tick = self.position.quiet_from = self._window.tick_after(start)

    def push(self, source: int, release: Release) -> None:
        self._release = release

    def step(self, every_tick: bool) -> Outputs:
        release, self._release = self._release, None
        if release is not None:
            yield from self._outputs(self.step_together(self.own_cohort, [self], release))

    @staticmethod
    def step_together(cohort: Cohort, queries: Sequence["SharedQuery"], release: Release) -> Steps:
        """The queries have begun, and have the cohort's shape."""
        seen = release.last_cqseq
        for position in (each._position for each in queries):
            position.clock, position.seen = max(position.clock, release.clock), [max(position.seen[0], seen)]
        if queries[0]._window is None:
            yield from _tick_on_rows(cohort, queries, release.rows, release.memo, release.behind)
            return
        release = release.in_time
        by_position: dict[tuple[TimeWindow | None, int, int], list[SharedQuery]] = {}
        for each in queries:
            by_position.setdefault((each._window, each._position.next_tick, each._position.quiet_from), []).append(each)
        dues = [(alike, _due(alike, release)) for alike in by_position.values()]
        while next_ones := [(alike, due) for alike, rest in dues if (due := next(rest, None))]:
            seats: dict[Seat, list[SharedQuery]] = {}
            for alike, due in next_ones:
                for each in alike:
                    if isinstance(due, Gap):
                        yield each, gap(due.first_skipped)
                    elif not each.finished:
                        seats.setdefault(each.seat(due), []).append(each)
            if seats:
                cohort.serve(each._plan.shared.predicate for each in queries)
                yield from _to_queries(cohort.tick(queries[0]._kept(), list(seats), release.memo), seats)

    def tick_again(self, tick: int) -> Outputs:
        self.own_cohort.serve([self.plan.shared.predicate])
        seat = self.seat(range(tick, tick + 1))
        yield from self._outputs(_to_queries(self.own_cohort.tick(self._kept(), [seat], {}), {seat: [self]}))

    def tick_on_rows(self, rows: pa.Table) -> Outputs:
        yield from self._outputs(_tick_on_rows(self.own_cohort, [self], rows, {}, NONE_BEHIND))

    def takes_behind(self, source: int) -> bool:
        return True

    def tick_after(self, time: int) -> int:
        return self._window.tick_after(time) if self._window else FOREVER

    def output_clock(self) -> int:
        position, stamp = self.position, self.plan.output.stamp
        if self._window is None or stamp is None:
            return position.clock
        visible = self._window.visible
        before_end = {Bound.START: visible, Bound.MID: visible - visible // 2, Bound.END: 0}
        earliest = position.next_tick - before_end[stamp.bound or Bound.START]
        if stamp.emits_once and position.last_good_tick is not None:
            earliest = max(earliest, position.last_good_tick)
        return min(position.clock, earliest)

    def next_due(self) -> Iterator[int]:
        if self.oldest_needed is not None:
            yield self.position.next_tick

    def state_bytes(self) -> int:
        return 0 if self.oldest_needed is None else self._kept().bytes_from(self._lane, self.oldest_needed)

    def spare_bytes(self) -> int:
        """Return the size of what is kept for its past ticks alone."""
        return self._kept().bytes_from(self._lane, self.kept_from) - self.state_bytes()

    def is_too_large(self) -> bool:
        """Its own share takes longer to weigh than the whole."""
        return self._state is not None and self._state.nbytes > self._plan.settings.max_state and super().is_too_large()

    def _kept(self) -> WindowState:
        assert self._state
        return self._state

    def seat(self, due: range) -> Seat:
        plan, visible = self._plan, self._window.visible if self._window else 0
        first_row = self._position.first_row if due else 0
        return Seat(plan.shared.predicate.key, plan.shared.constants, self._lane, first_row, visible, due)

    def _outputs(self, steps: Steps) -> Outputs:
        yield from (self.output(result) for _, result in steps)


def _due(alike: list[SharedQuery], release: Release) -> Iterator[range | Gap]:
    """Yield the ticks of queries that have the same window and stand at the same point, and then move them on."""
    window, position = alike[0]._window, alike[0].position
    assert window
    ticker = Ticker(window, position.next_tick, position.quiet_from)
    for due in ticker.due(release.places, release.clock):
        if isinstance(due, Gap):
            yield due
        else:
            yield from (due[start : start + MAX_CALL_ROWS] for start in range(0, len(due), MAX_CALL_ROWS))
    for position in (each.position for each in alike):
        position.next_tick, position.quiet_from = ticker.next_tick, ticker.quiet_from
        position.note_skipped(ticker.skipped)


def _tick_on_rows(cohort: Cohort, queries: Sequence[SharedQuery], rows: pa.Table, memo: Memo, behind: Behind) -> Steps:
    """A row that a query's predicate discards is a tick all the same."""
    seats: dict[Seat, list[SharedQuery]] = {}
    for each in queries:
        if rows.num_rows and not each.finished:
            seats.setdefault(each.seat(range(0)), []).append(each)
    if not seats:
        return
    last, failed = int(instants(rows[cohort.plan.streams[0].time_column])[-1]), set()
    cohort.serve(each.plan.shared.predicate for each in queries)
    for query, result in _to_queries(cohort.tick_on_rows(rows, list(seats), memo, behind), seats):
        if isinstance(result, Failed) and result.tick == last:
            failed.add(query)
        yield query, result
    for each in queries:
        if each.plan.shared.predicate.conjuncts and not (each in failed or each.finished):
            each.position.last_good_tick = last


def _to_queries(results: Results, seats: dict[Seat, list[SharedQuery]]) -> Steps:
    seated = list(seats.values())
    yield from ((query, result) for seat, result in results for query in seated[seat] if not query.finished)
