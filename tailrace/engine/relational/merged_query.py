"""A query over any windows and any number of streams. A subclass evaluates the ticks of its `windows`."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.relational.merged_windows import MergedWindows, Moved
from tailrace.engine.relational.own_share import OwnShare
from tailrace.engine.relational.windowed_query import WindowedQuery
from tailrace.engine.streams.merger import Merged, Overflow, WaitingRows
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed, Ticks
from tailrace.engine.ticks.query import Outputs, Position
from tailrace.model.definitions import CQSEQ, ActiveTable, Stream, SystemTable, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import NO_TIME
from tailrace.plan.plans import CAUSE, ORDER, Bound, QueryPlan, recent_name, seen_name
from tailrace.plan.windows import LastRows, Range, Unbounded
from tailrace.state import stateful
from tailrace.state.spill import IN_MEMORY, Spill
from tailrace.state.stateful import stored
from tailrace.state.store import NO_SPANS


class MergedQuery(WindowedQuery):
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
    def clocks(self) -> list[int | None]:
        return self.windows.clocks

    @property
    def reached(self) -> int:
        return self.windows.reached

    @property
    def latest_end(self) -> int:
        return self.windows.latest[1] if self.windows.latest else NO_TIME

    @property
    def latest_start(self) -> int:
        return self.windows.latest_start

    @property
    def quiet_since(self) -> int:
        return self.windows.quiet_since

    def earliest(self, clock: int) -> int:
        return self.windows.inputs[0].window.earliest(clock)

    def begin_in_gap(self) -> None:
        self.windows.inputs[0].window.begin_in_gap()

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

    def take_merged(self, beat: Merged) -> Outputs:
        for moved in self.windows.beat(beat, self.position, False, []):
            yield from self.take_beat(moved, every_tick=True)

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

    def as_new(self) -> Self:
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
