"""What both kinds of pattern do alike: take their streams' rows in one order, and tell old matches from new ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.streams.merger import Merged, Merger, Overflow, WaitingRows
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.projection import Projected, project
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Emitted, Outputs, Position, Query
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import state_too_large
from tailrace.model.times import FOREVER, NO_TIME, Int64s
from tailrace.plan.plans import QueryPlan
from tailrace.state import stateful
from tailrace.state.arrays import Mask
from tailrace.state.stateful import stored

_BEAT_ROWS = 262_144
# The matches of one batch are in memory together, until the query over them has run.
_LEAST_ROOM_FOR_MATCHES = 256 << 20

Test = Callable[[str, pa.Table], Projected]
"""It runs the SQL of a condition over some rows."""


class RoomForMatches:
    def __init__(self, plan: QueryPlan) -> None:
        self._step_bytes, self._used = plan.settings.step_bytes, 0

    def take(self, result: Emitted | Failed) -> Emitted | Failed:
        self._used += result.delta.rows.nbytes if isinstance(result, Emitted) else 0
        if self._used > max(self._step_bytes, _LEAST_ROOM_FOR_MATCHES):
            raise state_too_large(self._step_bytes)
        return result


def with_pattern_clock(merged: Merged, plan: QueryPlan) -> Merged:
    """A row that is stamped with a window's end comes through while the clock is just before its time."""
    if plan.pattern and plan.pattern.has_deadlines:
        return replace(merged, clock=int(merged.times[-1:].max(initial=merged.clock)))
    return merged


class PatternQuery(Query):
    STATE = stored("merger", "rows_in", "fault")

    def __init__(
        self, plan: QueryPlan, position: Position, database: Connection, new_overflow: Callable[[], Overflow]
    ) -> None:
        super().__init__(plan, position, database)
        self._connections = defaultdict[str, Connection](database.another)
        """One for each SQL, so that its input stays registered."""
        self.merger = Merger(plan, new_overflow)
        self.rows_in = 0
        self.fault: list[str] = []
        """The state and message of the latest error of a condition."""

    @property
    def queues(self) -> list[WaitingRows]:
        return self.merger.queues

    def push(self, source: int, release: Release) -> None:
        self.merger.queues[source].put(release)

    def step(self, every_tick: bool) -> Outputs:
        position, queues, room = self.position, self.merger.queues, RoomForMatches(self.plan)
        clocks = [queue.clock for queue in queues if queue.clock is not None]
        while len(clocks) == len(queues):
            merged = self.merger.take(FOREVER, _BEAT_ROWS, position.seen)
            yield from map(room.take, self._take(beat := with_pattern_clock(merged, self.plan)))
            self.rows_in += len(merged.times)
            position.clock = max(position.clock, beat.clock)
            position.note_seen([int(merged.cqseqs(index)[-1:].max(initial=0)) for index in range(len(queues))])
            if merged.clock >= min(clocks) and (not len(merged.places) or not self.waiting_rows):
                return
            if self.is_too_large():
                raise state_too_large(self.plan.settings.max_state)

    def take_merged(self, beat: Merged) -> Outputs:
        yield from map(RoomForMatches(self.plan).take, self._take(beat))
        self.rows_in += len(beat.times)

    def output_clock(self) -> int:
        return self.position.clock

    def next_due(self) -> Iterator[int]:
        if (deadline := self._next_deadline()) != FOREVER:
            yield deadline + 1
        yield from self.merger.next_due()

    def state_bytes(self) -> int:
        return stateful.weigh(self) - stateful.weigh(self.merger)

    def _take(self, beat: Merged) -> Outputs:
        """After these rows, each deadline before the beat's clock has passed."""
        raise NotImplementedError

    def _next_deadline(self) -> int:
        raise NotImplementedError

    def _is_heard(self, beat: Merged, rows: Int64s, times: Int64s) -> Mask:
        """Which ticks are not history? Each is on a row of the beat, or with -1 for that, at a deadline."""
        first = max(self.position.clock, NO_TIME if self.plan.start_at is None else self.plan.start_at)
        heard: Mask = np.where(rows >= 0, np.append(beat.is_news, False)[rows], times >= first)
        return heard & (not self._muted)

    def _test(self, sql: str, rows: pa.Table) -> Projected:
        """Run a condition, and keep its latest error for the matches that this spoils."""
        tested = project(self._connections[sql], sql, rows)
        if tested.errors:
            self.fault = [tested.errors[-1].state.value, tested.errors[-1].message]
        return tested

    def _failures(self, times: Int64s, error: SqlError | None = None) -> Outputs:
        for time in times[:MAX_REPORTED_TICKS].tolist():
            yield Failed(time, error or SqlError(SqlState(self.fault[0]), self.fault[1]))
