"""What both kinds of pattern do alike: take their streams' rows in one order, and tell old matches from new ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tailrace.duck.connection import Connection
from tailrace.engine.streams.clock import Release
from tailrace.engine.streams.merger import Merged, Merger, Overflow, WaitingRows
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Emitted, Outputs, Position, Query
from tailrace.model.definitions import CQSEQ, Column, Stream, arrow_schema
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


@dataclass(frozen=True)
class PatternBeat:
    """Rows in order, and which of them may cause a tick. After them, each deadline before `reached` has passed."""

    merged: Merged
    is_news: Mask
    reached: int


class PatternQuery(Query):
    STATE = stored("merger", "rows_in", "fault")

    def __init__(
        self, plan: QueryPlan, position: Position, database: Connection, new_overflow: Callable[[], Overflow]
    ) -> None:
        super().__init__(plan, position, database)
        no_rows = [arrow_schema(self._read_of(stream)).empty_table() for stream in plan.streams]
        self.merger = Merger(plan.streams, no_rows, new_overflow)
        self.rows_in = 0
        self.fault: list[str] = []
        """The state and message of the latest error of a condition."""

    @property
    def queues(self) -> list[WaitingRows]:
        return self.merger.queues

    def columns_read(self, source: int) -> list[str]:
        return list(self.merger.queues[source].head.column_names)

    def push(self, source: int, release: Release) -> None:
        self.merger.queues[source].put(release.rows)
        self.merger.queues[source].clock = release.clock

    def step(self, every_tick: bool) -> Outputs:
        position, queues, made = self.position, self.merger.queues, 0
        clocks = [queue.clock for queue in queues if queue.clock is not None]
        while len(clocks) == len(queues):
            merged = self.merger.take(FOREVER, _BEAT_ROWS)
            for result in self._take(beat := self._beat(merged)):
                made += result.delta.rows.nbytes if isinstance(result, Emitted) else 0
                if made > max(self.plan.settings.max_state, _LEAST_ROOM_FOR_MATCHES):
                    raise state_too_large(self.plan.settings.max_state)
                yield result
            self.rows_in += len(merged.times)
            position.clock = max(position.clock, beat.reached)
            position.seen = [int(merged.cqseqs(i)[-1:].max(initial=seen)) for i, seen in enumerate(position.seen)]
            if merged.clock >= min(clocks) and (not len(merged.places) or not self.waiting_rows):
                return
            self._check_size()

    def output_clock(self) -> int:
        return self.position.clock

    def next_due(self) -> Iterator[int]:
        if (deadline := self._next_deadline()) != FOREVER:
            yield deadline + 1
        yield from (queue.next_place + 1 for queue in self.merger.queues if queue.next_place is not None)

    def state_bytes(self) -> int:
        return stateful.weigh(self) - stateful.weigh(self.merger)

    def close(self) -> None:
        for queue in self.merger.queues:
            queue.close()

    def _take(self, beat: PatternBeat) -> Outputs:
        raise NotImplementedError

    def _next_deadline(self) -> int:
        raise NotImplementedError

    def _check_size(self) -> None:
        if self.is_too_large():
            raise state_too_large(self.plan.settings.max_state)

    def _is_heard(self, beat: PatternBeat, rows: Int64s, times: Int64s) -> Mask:
        """Which ticks are not history? Each is on a row of the beat, or with -1 for that, at a deadline."""
        first = max(self.position.clock, NO_TIME if self.plan.start_at is None else self.plan.start_at)
        heard: Mask = np.where(rows >= 0, np.append(beat.is_news, False)[rows], times >= first)
        return heard & (not self._muted)

    def _note_fault(self, errors: list[SqlError]) -> None:
        if errors:
            self.fault = [errors[-1].state.value, errors[-1].message]

    def _failures(self, times: Int64s, error: SqlError | None = None) -> Outputs:
        for time in times[:MAX_REPORTED_TICKS].tolist():
            yield Failed(time, error or SqlError(SqlState(self.fault[0]), self.fault[1]))

    def _beat(self, merged: Merged) -> PatternBeat:
        is_news = np.empty(len(merged.places), bool)
        for queue, positions in enumerate(merged.positions):
            is_news[positions] = merged.cqseqs(queue) > self.position.seen[queue]
        if self.plan.start_at is not None:
            is_news &= merged.times >= self.plan.start_at
        # A row that is stamped with a window's end comes through while the clock is still just before its time.
        has_deadlines = self.plan.pattern is not None and self.plan.pattern.has_deadlines
        latest = int(merged.times[-1:].max(initial=merged.clock))
        return PatternBeat(merged, is_news, latest if has_deadlines else merged.clock)

    def _read_of(self, stream: Stream) -> list[Column]:
        names = {column.name for spec in self.plan.inputs if spec.relation == stream for column in spec.columns}
        return [*(column for column in stream.columns if column.name in {*names, stream.time_column}), CQSEQ]
