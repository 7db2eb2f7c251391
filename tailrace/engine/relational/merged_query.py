"""A query over any windows and any number of streams. A subclass evaluates the ticks of its `windows`."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.relational import stragglers
from tailrace.engine.relational.inputs import InputOperator
from tailrace.engine.relational.merged_windows import MergedWindows, Moved
from tailrace.engine.streams.merger import Overflow, WaitingRows
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed, Ticks
from tailrace.engine.ticks.query import Outputs, Position, Query
from tailrace.engine.windows.windows import TIME, Slider
from tailrace.model.definitions import CQSEQ, ActiveTable, Stream, SystemTable, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import EARLIEST, FOREVER, NO_TIME, Int64s, instants
from tailrace.plan.plans import CAUSE, ORDER, Bound, QueryPlan, recent_name, seen_name
from tailrace.plan.windows import LastRows, Range, Unbounded
from tailrace.state import stateful
from tailrace.state.arrays import count_up_to
from tailrace.state.spill import IN_MEMORY, Spill
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import NEVER, NO_SPANS, Spans, Store, staying

# A query's share of larger windows is estimated from this many rows.
_SAMPLED_ROWS = 1 << 16


class OwnShare(Stateful):
    """What one query sees of windows that it shares: none of the rows before its own, and its own length of time.

    shared    [---------------------------------)
    floor            |
    own                     [-------------------)

    It has no `floors`, which are a cqseq for each input, until the windows are first shared.
    """

    STATE = stored("floors")

    def __init__(self, plan: QueryPlan) -> None:
        self._plan = plan
        self.floors: list[int] = []

    def rows(self, index: int, store: Store, ids: Int64s) -> pa.Table:
        """Return rows of an input. Windows that can be shared may have more columns than the query's SQL reads."""
        names = [column.name for column in (*self._plan.inputs[index].read, CQSEQ)]
        return store.take(ids, names if self._plan.shares_windows else None)

    def length(self, index: int) -> int | None:
        extent = self._plan.inputs[index].window.extent
        return extent.span.micros if isinstance(extent, Range) else None

    def with_own_starts(self, ticks: Ticks) -> Ticks:
        return replace(ticks, starts=ticks.ends - length) if self.floors and (length := self.length(0)) else ticks

    def spans(self, index: int, store: Store, spans: Spans, ticks: Ticks) -> Spans:
        if not self.floors:
            return spans
        is_own, last_times = self._of_rows(index, store, spans.ids)
        own = Spans(spans.ids, spans.enter, np.minimum(spans.leave, count_up_to(ticks.ends, last_times)))
        return own[is_own & (np.maximum(own.enter, 0) < own.leave)]

    def pairs(self, index: int, store: Store, pairs: tuple[Int64s, Int64s], ticks: Ticks) -> tuple[Int64s, Int64s]:
        """Take pairs of a tick and an id."""
        if not self.floors:
            return pairs
        is_own, last_times = self._of_rows(index, store, pairs[1])
        is_own &= ticks.ends[pairs[0]] <= last_times
        return pairs[0][is_own], pairs[1][is_own]

    def drop_expired(self, windows: MergedWindows) -> None:
        """Raise the floors past the rows that only a longer window still holds. They then say all that it sees."""
        for index, operator in enumerate(windows.inputs if self.floors and windows.latest else ()):
            ids = operator.store.inside()
            expired = ids[self._of_rows(index, operator.store, ids)[1] < windows.latest[1]]
            last = instants(operator.store.take(expired[-1:], [CQSEQ.name]).column(0))
            self.floors[index] = max(self.floors[index], int(last.max(initial=-1)) + 1)

    def moves(self, index: int, operator: InputOperator, moved: Spans, ends: Int64s, since: int) -> Spans:
        """Like `spans`, for just the rows that enter or leave. `since` is the end of the tick before these."""
        if not self.floors:
            return moved
        if (length := self.length(index)) is not None and len(ends):
            # The shared window may keep rows that leave this one.
            window = operator.window
            assert isinstance(window, Slider)
            low, high = window.places.search(np.array([max(since, EARLIEST) - length - 1, ends[-1] - length + 1]))
            moved = staying(np.setdiff1d(np.arange(low, min(high, window.after)), moved.ids)) + moved
        is_own, last_times = self._of_rows(index, operator.store, moved.ids)
        expiry = count_up_to(ends, last_times)
        own = replace(moved, leave=np.minimum(moved.leave, np.where(expiry < len(ends), expiry, NEVER)))
        return own[is_own & (last_times >= since) & (own.enter < own.leave)]

    def fraction(self, windows: MergedWindows) -> float:
        if not (self.floors and windows.latest):
            return 1.0
        own = whole = 0
        for index, operator in enumerate(windows.inputs):
            ids = operator.store.inside()
            step = len(ids) // _SAMPLED_ROWS + 1
            is_own, last_times = self._of_rows(index, operator.store, ids[::step])
            own += step * int(np.count_nonzero(is_own & (windows.latest[1] <= last_times)))
            whole += step * len(is_own)
        return own / max(whole, 1)

    def _of_rows(self, index: int, store: Store, ids: Int64s) -> tuple[np.ndarray, Int64s]:
        """Return which of the rows it may see at all, and the time of the last tick that can hold each."""
        rows, stream = store.take(ids, [CQSEQ.name, TIME]), self._plan.inputs[index].relation
        is_own = instants(rows[CQSEQ.name]) >= self.floors[index]
        if (length := self.length(index)) is None:
            return is_own, np.full(len(ids), FOREVER)
        return is_own, instants(rows[TIME]) + (length - (isinstance(stream, Stream) and stream.stamped_at_end))


class MergedQuery(Query):
    """Its windows may be those of other queries too, and then hold more than its `share`."""

    STATE = stored("windows", "share", "has_ticked")

    def __init__(
        self,
        plan: QueryPlan,
        position: Position,
        database: Connection,
        new_overflow: Callable[[], Overflow],
        inspect: Callable[[SystemTable], pa.Table],
        spill: Spill = IN_MEMORY,
    ) -> None:
        super().__init__(plan, position, database)
        self._inspect, self._new_overflow, self._spill = inspect, new_overflow, spill
        self._recent = {recent_name(each): _no_recent_rows(each) for each in plan.followed if each in plan.tables}
        self.windows = self._new_windows()
        self.share = OwnShare(plan)
        self.has_ticked = False
        self._deferred: Outputs = iter(())
        """Output that must come before that of any later tick, and before a step ends."""

    @property
    def has_begun(self) -> bool:
        return self.windows.has_begun and self.position.start is not None

    @property
    def queues(self) -> list[WaitingRows]:
        return self.windows.merger.queues

    @property
    def is_before_start_at(self) -> bool:
        start_at, latest = self.plan.start_at, self.windows.latest
        return start_at is not None and bool(latest) and latest[1] < start_at

    @property
    def latest_end(self) -> int:
        """The time of its windows' latest tick, silent or not."""
        return self.windows.latest[1] if self.windows.latest else NO_TIME

    def takes_behind(self, source: int) -> bool:
        """An archive that it follows is read as of each tick, like a table."""
        streams = self.plan.streams
        return source >= len(streams) or stragglers.takes_behind(self.plan, streams[source])

    def raise_floors(self, floors: list[int]) -> None:
        """From now on, see no row of an input below this cqseq."""
        self.share.floors = [max(pair) for pair in zip(floors, self.share.floors or floors, strict=True)]

    def begin(self, start: int) -> None:
        """If it goes on from another query or an earlier run, only its windows begin."""
        if self.position.start is None:
            super().begin(start)
        if not self.windows.has_begun:
            self.windows.begin(start)

    def push(self, source: int, release: Release) -> None:
        self.windows.push(source, release)
        if (name := recent_name(self.plan.sources[source])) in self._recent and not release.replayed:
            self._recent[name] = release.rows.select(self._recent[name].column_names)

    def step(self, every_tick: bool) -> Outputs:
        position, clocks = self.position, [clock for clock in self.windows.clocks if clock is not None]
        if position.start is not None and len(clocks) == len(self.plan.sources):
            # The ticks before the last are only a fallback for a REPLACE table, in case the last fails.
            only_last = not (every_tick or self.plan.evaluation.can_fail)
            for beat in self.windows.beats(position, every_tick, only_last, lambda: self.finished):
                yield from self.take_beat(beat, every_tick)
            yield from self._deferred
            if self.finished:
                position.clock = max(position.clock, min(clocks))
                self.close()
        self.forget_recent_rows()

    def forget_recent_rows(self) -> bool:
        had_rows = any(map(len, self._recent.values()))
        self._recent |= {name: rows.slice(0, 0) for name, rows in self._recent.items()}
        return had_rows

    def take_beat(self, beat: Moved | Failed, every_tick: bool) -> Outputs:
        if isinstance(beat, Failed):
            yield beat
            return
        if not self._muted:
            self.misses.extend(beat.misses)
        if len(beat.ticks):
            yield from self._take_ticks(beat, every_tick)
        self.position.clock = max(self.position.clock, beat.clock)
        self.position.note_seen(beat.seen)
        self.position.note_skipped(beat.skipped)

    def latest_again(self) -> Outputs:
        """Evaluate the latest tick that the query had, or would have had, with the windows as they are."""
        if (windows := self.windows).latest:
            start, end, *marks = (np.array([value]) for value in windows.latest)
            names = [ORDER, CAUSE, *map(seen_name, range(len(self.plan.streams)))]
            ticks = Ticks(np.zeros(1, np.int64), start, end, dict(zip(names, marks, strict=True)))
            # Silent ticks have not moved the tables that it follows.
            moved = [NO_SPANS] * len(windows.inputs)
            for table in windows.tables:
                operator = windows.inputs[table.input]
                moved[table.input] = operator.apply(*table.advance(operator, ticks), 1)
            matches = windows.prober.match(moved, 1) if windows.prober else None
            yield from self._take_ticks(Moved(ticks, moved, matches, self.position.clock, []), every_tick=True)
            yield from self._deferred
            for table in windows.tables:
                windows.inputs[table.input].settle()

    def output_clock(self) -> int:
        stamp, clock = self.plan.output.stamp, self.position.clock
        if stamp is None or stamp.bound is Bound.END or self.plan.inputs[stamp.input].window.is_now:
            return clock
        operator, window = self.windows.inputs[stamp.input], self.plan.inputs[stamp.input].window
        clock = min(clock, self.windows.reached)
        earliest = operator.window.earliest(clock)
        if stamp.emits_once and self.has_ticked and not window.ticks_by_key:
            left_edge = earliest if isinstance(window.extent, Range) else NO_TIME
            return min(clock, max(left_edge, operator.oldest(clock, outside=True)))
        if (
            len(self.windows.inputs) > 1
            or isinstance(window.extent, LastRows | Unbounded)
            or (window.partition and not window.ticks_by_time)
        ):
            # Its present rows may come out again, at another window's tick or at their own key's.
            earliest = min(earliest, operator.oldest(clock))
        if stamp.bound and len(self.windows.inputs) > 1 and self.windows.latest_start != NO_TIME:
            earliest = min(earliest, self.windows.latest_start)
        return min(clock, earliest)

    def take_over(self, old: "MergedQuery", copy: bool) -> None:
        """Go on with the windows of a query whose inputs are the same. Unless we `copy`, it gets our empty ones."""
        self.share.floors = list(old.share.floors)
        if copy:
            stateful.restore(self.windows, dict(stateful.save(old.windows)))
        else:
            self.windows, old.windows = old.windows, self.windows

    def copy_windows(self) -> None:
        """Go on with a copy of windows that it has shared."""
        shared, self.windows = self.windows, self._new_windows()
        stateful.restore(self.windows, dict(stateful.save(shared)))

    def next_due(self) -> Iterator[int]:
        if self.has_begun and not self.finished:
            yield from self.windows.next_due()

    def tick_after(self, time: int) -> int:
        if not self.has_begun and self.plan.start_at is not None:
            return time + 1
        return min(each.window.tick_after(time) for each in self.windows.inputs)

    def as_new(self) -> "MergedQuery":
        """Return the same query with these windows, as though it had had no tick yet."""
        query = type(self)(self.plan, self.position, self._database, self._new_overflow, self._inspect)
        query.take_over(self, copy=False)
        return query

    def state_bytes(self) -> int:
        return int(self.windows_bytes() * self.share.fraction(self.windows)) + self.own_bytes()

    def own_bytes(self) -> int:
        """Return the size of its state but for the windows."""
        return stateful.weigh(self.changes)

    def windows_bytes(self) -> int:
        return stateful.weigh([self.windows.inputs, self.windows.tables, self.windows.prober])

    def is_too_large(self) -> bool:
        """Its own share takes longer to weigh than the whole."""
        whole = self.windows_bytes() + self.own_bytes()
        return whole > self.plan.settings.max_state and super().is_too_large()

    def _new_windows(self) -> MergedWindows:
        """Those that other queries may come to share can be at work while this one is."""
        database = self._database.another() if self.plan.shares_windows else self._database
        return MergedWindows(self.plan, database, self._new_overflow)

    def _take_ticks(self, moved: Moved, every_tick: bool) -> Outputs:
        present = {each.stored_name: self._inspect(each) for each in self.plan.tables if isinstance(each, SystemTable)}
        # The recent rows are looked up at each call, since they may be forgotten in mid-step.
        tables = ChainMap(self._recent, present) if self._recent else present
        ticks = self.share.with_own_starts(replace(moved.ticks, tables=tables))
        yield from self._evaluate(replace(moved, ticks=ticks), every_tick)
        self.has_ticked = True

    def _evaluate(self, moved: Moved, every_tick: bool) -> Outputs:
        """Yield the output of some ticks, or leave it in `_deferred`."""
        raise NotImplementedError

    def _fault(self) -> SqlError:
        measurer = self.windows.inputs[0].measurer
        earlier = SqlError(SqlState.DATA_EXCEPTION, "a group that failed at an earlier tick is still in the window")
        return measurer.error if measurer and measurer.fault else earlier


def _no_recent_rows(relation: Stream | ActiveTable) -> pa.Table:
    marks = [CQSEQ.name] if isinstance(relation, Stream) else [ORDER, CAUSE]
    return pa.schema([*arrow_schema(relation.columns), *((name, pa.int64()) for name in marks)]).empty_table()
