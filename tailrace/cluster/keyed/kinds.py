"""The stand-ins for a PatternQuery and for a MergedQuery."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tailrace.cluster.keyed.query import PartitionedQuery
from tailrace.cluster.keyed.reports import Report
from tailrace.engine.patterns.query import RoomForMatches, with_pattern_clock
from tailrace.engine.relational.stragglers import new_leeway
from tailrace.engine.relational.windowed_query import WindowedQuery
from tailrace.engine.streams.merger import ORDINAL, Merged
from tailrace.engine.ticks.evaluation import Ticks
from tailrace.engine.ticks.query import Changes, Outputs
from tailrace.engine.windows.kinds import new_window
from tailrace.model.sizes import state_too_large
from tailrace.model.times import FOREVER, NO_TIME, Int64s, instants
from tailrace.plan.plans import Bound
from tailrace.plan.routing import emits_history
from tailrace.state import stateful
from tailrace.state.arrays import NONE
from tailrace.state.stateful import stored
from tailrace.state.store import Store

_PATTERN_BEAT_ROWS = 1 << 20
# A beat is this many times what one query's windows would take, so that each call has enough rows.
_LONGER_BEATS = 4


class PartitionedPattern(PartitionedQuery):
    def step(self, every_tick: bool) -> Outputs:
        room = RoomForMatches(self.plan)
        for beat in self._beats(_PATTERN_BEAT_ROWS):
            yield from map(room.take, self._take(with_pattern_clock(beat, self.plan)))
            if self.waiting_rows and self.is_too_large():
                raise state_too_large(self.plan.settings.max_state, is_pattern=True)

    def output_clock(self) -> int:
        return self.position.clock


class PartitionedWindows(PartitionedQuery, WindowedQuery):
    """Its windows have no ticks that all keys share, so they have no gaps either."""

    STATE = stored("leeways", "has_unseen_rows", "earliests", reached="_reached", latest_end="_latest_end")
    quiet_since, latest_start = FOREVER, NO_TIME

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        windows = (new_window(each.window, Store(), stamped_at_end=False) for each in self.plan.inputs)
        self._beat_rows = _LONGER_BEATS * min(each.most_rows() for each in windows)
        self._reached = self._latest_end = NO_TIME
        self.leeways = [new_leeway(each) for each in self.plan.inputs]
        """How far behind a row may be depends on how many have come since, of any key."""
        self.has_unseen_rows = False
        """Its latest row was history, so all partitions have output at the next tick."""
        self.earliests = np.full(self.partition_count, FOREVER)
        """The start of each partition's oldest open session."""

    @property
    def has_begun(self) -> bool:
        return self._reached != NO_TIME and self.position.start is not None

    @property
    def clocks(self) -> list[int | None]:
        return [queue.clock for queue in self.queues]

    @property
    def reached(self) -> int:
        return self._reached

    @property
    def latest_end(self) -> int:
        return self._latest_end

    def earliest(self, clock: int) -> int:
        return int(self.earliests.min(initial=clock)) if self.plan.revises else NO_TIME

    def begin(self, start: int) -> None:
        if self.position.start is None:
            super().begin(start)
        if self._reached == NO_TIME:
            self._reached = min(start, *(queue.next_place for queue in self.queues))

    def begin_in_gap(self) -> None:
        pass

    def step(self, every_tick: bool) -> Outputs:
        position, clocks = self.position, [clock for clock in self.clocks if clock is not None]
        if position.start is None or len(clocks) < len(self.queues):
            return
        for beat in self._beats(self._beat_rows):
            yield from self._take(beat, self._first_ticks(beat), list(self._earliest_times(beat)))
            self._reached = beat.clock
        if self.finished:
            position.clock = max(position.clock, min(clocks))
            self.close()

    def output_clock(self) -> int:
        stamp, clock = self.plan.output.stamp, self.position.clock
        if stamp is None or stamp.bound is Bound.END or not self.plan.revises:
            return clock
        return self.earliest(min(clock, self._reached))

    def next_due(self) -> Iterator[int]:
        if self.has_begun and not self.finished:
            yield from super().next_due()

    def tick_after(self, time: int) -> int:
        is_waiting = not self.has_begun and self.plan.start_at is not None
        return time + 1 if is_waiting or self.plan.revises else FOREVER

    def latest_again(self) -> Outputs:
        """It fills no REPLACE table, so this is only for the next tick to be compared with."""
        if self.changes:
            answers = self._partitions.ask(self._partitions.to_all("latest_tick"), changes=False)
            if latest := max((ticks for own in answers.values() for ticks in own), key=_order_of, default=None):
                yield from self._evaluate(latest)

    def take_as_emitted(self, latest_tick: Outputs) -> None:
        super().take_as_emitted(latest_tick)
        if self.has_unseen_rows:
            self._partitions.note(self._partitions.to_all("take_as_emitted"))
            self.has_unseen_rows = False

    def as_new(self) -> Self:
        self.changes = self.changes and Changes(self.plan)
        return self

    def take_over(self, old: Self, copy: bool) -> None:
        self.restore(old.save() | dict(stateful.save(self.changes, "/changes")))

    def _note(self, partition: int, report: Report) -> None:
        super()._note(partition, report)
        self.misses += report.misses
        self._latest_end, self.earliests[partition] = max(self._latest_end, report.latest_end), report.earliest

    def _first_ticks(self, beat: Merged) -> Int64s:
        """Return the positions of the rows that follow history."""
        if not (emits_history(self.plan) and len(beat.is_news)):
            return NONE
        follows_history = np.append(self.has_unseen_rows, ~beat.is_news)
        self.has_unseen_rows = bool(follows_history[-1])
        return np.flatnonzero(follows_history[:-1] & beat.is_news)

    def _earliest_times(self, beat: Merged) -> Iterator[tuple[int, int, Int64s]]:
        for index, (spec, leeway) in enumerate(zip(self.plan.inputs, self.leeways, strict=True)):
            stream = self.plan.sources.index(spec.relation)
            if leeway and len(dues := beat.times[beat.positions[stream]]):
                if beat.own_times is not None:
                    yield index, stream, leeway.earliest(dues)
                leeway.note(dues)


def _order_of(tick: Ticks) -> tuple[int, int]:
    """Those of a window by key go by their ends, and then by their last rows."""
    return int(tick.ends[0]), int(instants(tick.holdings[0].rows[ORDINAL]).max(initial=-1))
