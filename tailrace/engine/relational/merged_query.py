"""A query over any windows and any number of streams. The plan's strategy evaluates the ticks of its `windows`."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.aggregates.aggregator import FAULTY
from tailrace.engine.relational.group_changes import GroupChanges, Regrouping
from tailrace.engine.relational.merged_windows import MergedWindows, Moved
from tailrace.engine.relational.own_share import OwnShare
from tailrace.engine.relational.prober import Matches
from tailrace.engine.streams.clock import Release
from tailrace.engine.streams.merger import Overflow, WaitingRows
from tailrace.engine.ticks.evaluation import Failed, Slices, Stays, Ticks, held_counts, with_bounds
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Emitted, Outputs, Position, Query
from tailrace.model.definitions import CQSEQ, ActiveTable, Stream, SystemTable, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import NO_TIME, instants
from tailrace.plan.plans import CAUSE, KEY, ORDER, Bound, Groups, QueryPlan, recent_name, seen_name
from tailrace.plan.windows import LastRows, Range, Unbounded
from tailrace.state import stateful
from tailrace.state.arrays import NONE
from tailrace.state.stateful import stored
from tailrace.state.store import NO_SPANS, Spans

_WORTH_A_THREAD = 20_000
_helper = ThreadPoolExecutor(1, "groups")


class MergedQuery(Query):
    """Its windows may be those of other queries too, and then hold more than its `share`."""

    STATE = stored("windows", "share", "groups", "has_ticked")

    def __init__(
        self,
        plan: QueryPlan,
        position: Position,
        database: Connection,
        new_overflow: Callable[[], Overflow],
        inspect: Callable[[SystemTable], pa.Table],
    ) -> None:
        super().__init__(plan, position, database)
        self._inspect = inspect
        self._recent = {recent_name(each): _no_recent_rows(each) for each in plan.followed if each in plan.tables}
        self.windows = MergedWindows(plan, database, new_overflow)
        self.share = OwnShare(plan)
        self.groups = GroupChanges(plan, database) if isinstance(plan.strategy, Groups) else None
        self._evaluating: tuple[Callable[[], Regrouping], bool, SqlError] | None = None
        self.has_ticked = False

    @property
    def has_begun(self) -> bool:
        return self.windows.has_begun and self.position.start is not None

    @property
    def lanes(self) -> list[WaitingRows]:
        return self.windows.merger.lanes

    @property
    def is_before_start_at(self) -> bool:
        start_at, latest = self.plan.start_at, self.windows.latest
        return start_at is not None and bool(latest) and latest[1] < start_at

    def take_as_emitted(self, latest_tick: Outputs) -> None:
        if self.windows.prober:
            self.has_ticked = True
            self.windows.prober.take_as_seen()
        elif self.changes or self.groups:
            list(latest_tick)

    def raise_floors(self, floors: list[int]) -> None:
        """From now on, see no row of an input below this cqseq."""
        self.share.floors = [max(pair) for pair in zip(floors, self.share.floors or floors, strict=True)]

    def columns_read(self, source: int) -> list[str]:
        return list(self.windows.merger.lanes[source].head.column_names)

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
            yield from self._finish_groups()
            if self.finished:
                position.clock = max(position.clock, min(clocks))
                self.windows.close()
        self._recent = {name: rows.slice(0, 0) for name, rows in self._recent.items()}

    def take_beat(self, beat: Moved | Failed, every_tick: bool) -> Outputs:
        if isinstance(beat, Failed):
            yield beat
            return
        if len(beat.ticks):
            yield from self._evaluate(beat.ticks, beat.spans, beat.matches, every_tick)
        self.position.clock = max(self.position.clock, beat.clock)
        self.position.seen = [max(pair) for pair in zip(self.position.seen, beat.seen, strict=True)]

    def latest_again(self) -> Outputs:
        """Evaluate the latest tick that the query had, or would have had, with the windows as they are."""
        if (windows := self.windows).latest:
            start, end, *marks = (np.array([value]) for value in windows.latest)
            names = [ORDER, CAUSE, *map(seen_name, range(len(self.plan.streams)))]
            ticks = Ticks(np.zeros(1, np.int64), start, end, dict(zip(names, marks, strict=True)))
            unmoved = [NO_SPANS] * len(windows.inputs)
            matches = windows.prober.match(unmoved, 1) if windows.prober else None
            yield from self._evaluate(ticks, unmoved, matches, every_tick=True)
            yield from self._finish_groups()

    def output_clock(self) -> int:
        stamp, clock = self.plan.output.stamp, self.position.clock
        if stamp is None or stamp.bound is Bound.END or self.plan.inputs[stamp.input].window.is_now:
            return clock
        operator, window = self.windows.inputs[stamp.input], self.plan.inputs[stamp.input].window
        clock = min(clock, self.windows.reached)
        earliest = operator.window.earliest(clock)
        if stamp.emits_once and self.has_ticked and not window.ticks_by_key:
            return min(
                clock,
                max(earliest if isinstance(window.extent, Range) else NO_TIME, operator.oldest(clock, outside=True)),
            )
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

    def next_due(self) -> Iterator[int]:
        if self.has_begun and not self.finished:
            yield from self.windows.next_due()

    def state_bytes(self) -> int:
        return int(self.windows_bytes() * self.share.fraction(self.windows)) + stateful.weigh(
            [self.groups, self.changes]
        )

    def windows_bytes(self) -> int:
        return stateful.weigh([self.windows.inputs, self.windows.tables, self.windows.prober])

    def is_too_large(self) -> bool:
        """Its own share takes longer to weigh than the whole."""
        whole = self.windows_bytes() + stateful.weigh([self.groups, self.changes])
        return whole > self.plan.settings.max_state and super().is_too_large()

    def close(self) -> None:
        self.windows.close()

    def _evaluate(self, ticks: Ticks, moved: list[Spans], matches: Matches | None, every_tick: bool) -> Outputs:
        is_first, self.has_ticked = not self.has_ticked, True
        present = {each.stored_name: self._inspect(each) for each in self.plan.tables if isinstance(each, SystemTable)}
        ticks = self.share.with_own_starts(replace(ticks, tables=self._recent | present))
        if matches:
            yield from self._probe(ticks, matches)
        elif self.groups:
            yield from self._changed_groups(self.groups, ticks, moved[0], is_first, every_tick)
        else:
            yield from self._whole(ticks, moved, every_tick)

    def _whole(self, ticks: Ticks, moved: list[Spans], every_tick: bool) -> Outputs:
        inputs, held = self.windows.inputs, []
        for index, (operator, own) in enumerate(zip(inputs, moved, strict=True)):
            spans = self.share.spans(index, operator.store, operator.visible.with_the_rest(own), ticks)
            held.append(Stays(operator.visible.take(spans.ids, self.share.names[index]), spans.enter, spans.leave))
        faulty = np.flatnonzero(instants(held[0].rows[FAULTY])) if inputs[0].aggregator else NONE
        spoiled = held_counts(held[0].enter[faulty], held[0].leave[faulty], len(ticks)) > 0
        ticks, end, size = replace(ticks, holdings=tuple(held)), len(ticks), len(ticks) if every_tick else 1
        # If only the last good tick matters, look for it from the end.
        while end:
            start, found = max(0, end - size), False
            for result in self._run_around(ticks[start:end], spoiled[start:end], lambda _: self._fault()):
                found |= not isinstance(result, Failed)
                yield result
            end, size = 0 if found else start, 2 * size

    def _probe(self, ticks: Ticks, matches: Matches) -> Outputs:
        """Each new row, with its partners, is evaluated like a tick of its own."""
        numbers, holdings = np.arange(len(matches.ticks)), []
        ticks = replace(ticks.picked(matches.ticks), numbers=numbers)
        for index, (operator, pairs) in enumerate(zip(self.windows.inputs, matches.pairs, strict=True)):
            rows, ids = self.share.pairs(index, operator.store, pairs, ticks)
            after = np.cumsum(counts := np.bincount(rows, minlength=len(numbers)))
            holdings.append(Slices(operator.store.take(ids, self.share.names[index]), after - counts, after))
        yield from self._run(replace(ticks, holdings=tuple(holdings)))

    def _changed_groups(
        self, groups: GroupChanges, ticks: Ticks, moved: Spans, is_first: bool, every_tick: bool
    ) -> Outputs:
        """A large beat's groups are evaluated on another core, while the next beat moves the window."""
        versions = self.windows.inputs[0].visible
        spans = versions.at_first_tick(moved) if is_first else moved
        work, fault = partial(groups.over, versions.take(spans.ids), spans, ticks, every_tick), self._fault()
        yield from self._finish_groups()
        self._evaluating = (_helper.submit(work).result if len(spans.ids) > _WORTH_A_THREAD else work), is_first, fault
        if len(spans.ids) <= _WORTH_A_THREAD:
            yield from self._finish_groups()

    def _finish_groups(self) -> Outputs:
        if self._evaluating is None:
            return
        (result, is_first, fault), self._evaluating = self._evaluating, None
        ticks, delta, spoiled, error = result()
        for index in np.flatnonzero(spoiled)[:MAX_REPORTED_TICKS]:
            yield Failed(int(ticks.ends[index]), error or fault)
        rows = self._result_columns(with_bounds(delta.rows, self.plan, ticks, delta.at))
        if self.plan.output.replaces:
            rows = rows.append_column(KEY, delta.rows[KEY].cast(pa.binary()))
        yield self._counted(Emitted(replace(delta, rows=rows), ticks.picked(slice(None)), afresh=is_first))

    def _fault(self) -> SqlError:
        measurer = self.windows.inputs[0].measurer
        earlier = SqlError(SqlState.DATA_EXCEPTION, "a group that failed at an earlier tick is still in the window")
        return measurer.error if measurer and measurer.fault else earlier


def _no_recent_rows(relation: Stream | ActiveTable) -> pa.Table:
    marks = [CQSEQ.name] if isinstance(relation, Stream) else [ORDER, CAUSE]
    return pa.schema([*arrow_schema(relation.columns), *((name, pa.int64()) for name in marks)]).empty_table()
