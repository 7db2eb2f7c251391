"""A stream's clock, and the rows that wait for it.

late            released               waiting             future
------------|=================|...................|.........|---------->  CQTIME
            clock before      clock               newest    wall + max_ahead
                              <------ slack ------>
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.model.arrow import fixed_width
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.model.times import EARLIEST, FOREVER, Int64s, instants
from tailrace.state.arrays import NONE, is_sorted
from tailrace.state.trace import Run, Trace


@dataclass
class ClockState:
    """All but the waiting rows. `origin` is the time of the first released row or heartbeat."""

    clock: int | None = None
    newest: int | None = None
    origin: int | None = None
    accepted: int = 0
    released: int = 0


@dataclass(frozen=True)
class Verdict:
    """The indexes of the rows that were refused. For each late one, the clock and the newest time that it met."""

    impossible: Int64s
    future: Int64s
    late: Int64s
    clocks: Int64s
    newest: Int64s


@dataclass(frozen=True)
class Release:
    """The rows that the clock has reached, in stream order and with their cqseq, and where the clock now stands.

    A row's `place` decides its windows. It is its time, or just before that if the time is a window's end.
    """

    rows: pa.Table
    places: Int64s
    clock: int
    origin: int | None
    had_waited: bool = False
    """Some of the rows were left waiting by an earlier release."""
    left_waiting: pa.Table | None = None
    """The rows accepted since the release before that must still wait."""
    replayed: bool = False
    """The rows come from the archive."""
    memo: dict[Any, Any] = field(default_factory=dict)
    """What one operator has computed while taking this in, for the others."""


class StreamClock:
    """Unless it `follows_rows`, only heartbeats move it, and no row is too far ahead."""

    def __init__(self, stream: Stream, state: ClockState, follows_rows: bool = True) -> None:
        self.state = state
        self._stream = stream
        self.follows_rows = follows_rows
        self._no_rows = pa.Table.from_batches([], arrow_schema(stream.columns))
        self._fresh: list[pa.Table] = []
        self._waiting = Trace(self._no_rows)
        self._first_heartbeat: int | None = None

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    @property
    def waiting_bytes(self) -> int:
        return self._waiting.nbytes

    @property
    def next_release(self) -> int | None:
        return self._waiting.first_key if self._waiting.runs else None

    def waiting_rows(self) -> pa.Table:
        return self._waiting.between().rows

    def fresh_rows(self) -> pa.Table:
        """Return those accepted since the last release, in their order of arrival."""
        return pa.concat_tables(self._fresh or [self._no_rows])

    def keep_only(self, rows: pa.Table) -> None:
        """Put these in place of the fresh rows. The clock stays where all of those have moved it."""
        self.state.accepted += rows.num_rows - sum(map(len, self._fresh))
        self._fresh = [rows]

    def alter(self, stream: Stream, widen: Callable[[pa.Table], pa.Table]) -> None:
        self._stream, self._no_rows = stream, widen(self._no_rows)
        self.restore_waiting(widen(self.waiting_rows()))

    def restore_waiting(self, rows: pa.Table) -> None:
        self._waiting = Trace(self._no_rows)
        self._waiting.add(self._times(rows), rows)

    def accept(self, rows: pa.Table, wall: int) -> Verdict:
        """Judge each row by the clock as the rows before it left it, and keep those that pass."""
        state, slack = self.state, self._stream.slack
        times = self._times(rows)
        if not len(times):
            return Verdict(NONE, NONE, NONE, NONE, NONE)
        clock = EARLIEST if state.clock is None else state.clock
        horizon = wall + self._stream.max_ahead if self.follows_rows else FOREVER
        if times[0] >= clock and times[-1] <= horizon and is_sorted(times):
            verdict, newest = Verdict(NONE, NONE, NONE, NONE, NONE), int(times[-1])
        else:
            impossible, future = times < EARLIEST, times > horizon
            counted = np.where(impossible | future, EARLIEST, times)
            before = np.maximum.accumulate(np.append(EARLIEST if state.newest is None else state.newest, counted[:-1]))
            clocks = np.maximum(before - slack, clock) if self.follows_rows else np.full(len(times), clock)
            late = (times < clocks) & ~impossible & ~future
            where = np.flatnonzero
            verdict = Verdict(where(impossible), where(future), where(late), clocks[late], before[late])
            if not (kept := ~(impossible | future | late)).any():
                return verdict
            rows, newest = rows if kept.all() else rows.filter(pa.array(kept)), int(times[kept].max())
        self._fresh.append(rows)
        state.accepted += rows.num_rows
        state.newest = newest if state.newest is None else max(state.newest, newest)
        if self.follows_rows:
            self._move(newest - slack)
        return verdict

    def heartbeat(self, time: int) -> None:
        if self._move(time) and self._first_heartbeat is None:
            self._first_heartbeat = time

    def release(self) -> Release | None:
        """Return None while the stream has no clock."""
        state = self.state
        if state.clock is None:
            return None
        fresh, self._fresh = self._sorted(self._fresh), []
        cut = int(np.searchsorted(fresh.keys, state.clock, side="right"))
        due, left = (fresh, Run(NONE, self._no_rows)) if cut == len(fresh) else (fresh[:cut], fresh[cut:])
        had_waited = self._waiting.first_key <= state.clock
        if had_waited:
            due = self._sorted([self._waiting.take_before(state.clock + 1).rows, due.rows])
        self._waiting.add(left.keys, left.rows.combine_chunks() if len(left) else left.rows)
        rows, times = due.rows, due.keys
        if state.origin is None:
            firsts = [*times[:1].tolist(), self._first_heartbeat]
            state.origin = min((time for time in firsts if time is not None), default=None)
        numbers = np.arange(state.released + 1, state.released + 1 + len(times))
        state.released += len(times)
        rows = rows.append_column(CQSEQ.name, fixed_width(numbers, None, pa.int64()))
        return Release(rows, places_of(rows, self._stream), state.clock, state.origin, had_waited, left.rows)

    def _move(self, time: int) -> bool:
        if self.state.clock is not None and time < self.state.clock:
            return False
        self.state.clock = time
        return True

    def _sorted(self, tables: list[pa.Table]) -> Run[pa.Table]:
        rows = pa.concat_tables([table for table in tables if table.num_rows] or [self._no_rows])
        times = self._times(rows)
        # With the times in one piece, they are read from here on without a copy.
        if rows[self._stream.time_column].num_chunks > 1:
            field = rows.field(index := rows.schema.get_field_index(self._stream.time_column))
            rows = rows.set_column(index, field, fixed_width(times, None, field.type))
        return Run(times, rows).sorted()

    def _times(self, rows: pa.Table) -> Int64s:
        return instants(rows[self._stream.time_column])


def places_of(rows: pa.Table, stream: Stream) -> Int64s:
    times = instants(rows[stream.time_column])
    return times - 1 if stream.stamped_at_end else times
