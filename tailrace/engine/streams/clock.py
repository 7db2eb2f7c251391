"""A stream's clock, and the rows that wait for it.

late        behind         released             waiting          future
------|.............|=================|.................|.......|---------->  CQTIME
                    clock before      clock             newest  wall + max_ahead
      <- lateness ->                  <----- slack ----->

A row is *due* at its own time, or if it is behind, at the clock that it met. Rows are released in that order.
The clock stays further back than the slack while one of the `senders` holds it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.release import Release, released
from tailrace.engine.streams.timekeeper import ClockState, Message, Timekeeper
from tailrace.model.arrow import fixed_width
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.model.times import EARLIEST, FOREVER, Int64s, instants
from tailrace.state.arrays import NONE, is_sorted
from tailrace.state.parts import pager
from tailrace.state.trace import Trace

# Past this, the rows that wait for a slow sender go to disk, and leave the budget to state that is in use.
_MEMORY_BYTES = 32 << 20


@dataclass(frozen=True)
class Verdict:
    """The indexes of the rows that were refused, and of those that were accepted from behind the clock.

    For each late one, it has the clock and the newest time that it met.
    """

    impossible: Int64s
    future: Int64s
    late: Int64s
    clocks: Int64s
    newest: Int64s
    behind: Int64s


ALL_IN_TIME = Verdict(NONE, NONE, NONE, NONE, NONE, NONE)


@dataclass(frozen=True)
class _Accepted:
    """Rows with the time at which each is due. They have `tags` only if some are behind."""

    rows: pa.Table
    due: Int64s
    tags: Int64s | None = None

    def __len__(self) -> int:
        return len(self.due)

    def __getitem__(self, which: slice | Int64s) -> "_Accepted":
        rows = self.rows[which] if isinstance(which, slice) else self.rows.take(which)
        return _Accepted(rows, self.due[which], None if self.tags is None else self.tags[which])


class StreamClock(Timekeeper):
    """Unless it `follows_rows`, only heartbeats move it, and no row is too far ahead."""

    def __init__(self, stream: Stream, state: ClockState, follows_rows: bool = True) -> None:
        super().__init__(stream, state, follows_rows)
        self._no_rows = pa.Table.from_batches([], arrow_schema(stream.columns))
        self._fresh: list[_Accepted] = []
        self._held_back: int | None = None
        self._waiting = Trace(self._no_rows)

    @property
    def reached(self) -> int | None:
        """The clock as its readers have it."""
        return self.state.clock if self._held_back is None else self._held_back

    @property
    def has_more(self) -> bool:
        """Its last release stopped short of the clock."""
        return self._held_back is not None

    @property
    def waiting_count(self) -> int:
        return len(self._waiting)

    @property
    def waiting_bytes(self) -> int:
        """Of those that are in memory."""
        return self._waiting.memory_bytes

    @property
    def has_spilled(self) -> bool:
        return self._waiting.has_spilled

    @property
    def next_release(self) -> int | None:
        return self._waiting.first_key if self._waiting else None

    def waiting_rows(self) -> pa.Table:
        return self._waiting.between().rows

    def fresh_rows(self) -> pa.Table:
        """Return those accepted since the last release, in their order of arrival."""
        return self._joined(self._fresh).rows

    def keep_only(self, rows: pa.Table, indexes: Int64s) -> None:
        """Put these in place of the fresh rows at `indexes`, and drop the others. The clock stays where it is."""
        fresh = self._joined(self._fresh)
        self.state.accepted += rows.num_rows - len(fresh)
        self._fresh = [replace(fresh[indexes], rows=rows)]

    def alter(self, stream: Stream, widen: Callable[[pa.Table], pa.Table]) -> None:
        self._adopt(stream)
        self._no_rows = widen(self._no_rows)
        self.restore_waiting(widen(self.waiting_rows()))

    def restore_waiting(self, rows: pa.Table) -> None:
        self._waiting = Trace(self._no_rows)
        self._wait(self._times(rows), rows)

    def accept(
        self,
        rows: pa.Table,
        wall: int,
        tags: Int64s | int = 0,
        met: Int64s | None = None,
        messages: Sequence[Message] = (Message(),),
    ) -> Verdict:
        """Judge each row by the clock as the rows before it left it, and keep those that pass.

        A row that a query made of one that was behind has `met` that one's clock.
        """
        times, clock = self._times(rows), max(self._clock, EARLIEST)
        if not len(times):
            return ALL_IN_TIME
        horizon = wall + self._stream.max_ahead if self.follows_rows else FOREVER
        is_plain = met is None and len(messages) == 1 and times[0] >= clock and times[-1] <= horizon
        if is_plain and not self._may_have_strays(times[0], times[-1], wall) and is_sorted(times):
            self._hear(messages[0], int(times[-1]), wall)
            verdict, accepted = ALL_IN_TIME, _Accepted(rows, times)
        else:
            impossible, future = times < EARLIEST, times > horizon
            is_sound = ~(impossible | future)
            before = self._hear_all(messages, self._without_strays(np.where(is_sound, times, EARLIEST), wall), wall)
            clocks = np.maximum(before - self._stream.slack, clock) if self.follows_rows else np.full(len(times), clock)
            clocks = clocks if met is None or self.follows_rows else np.maximum(clocks, met)
            below = np.flatnonzero((times < clocks) & is_sound)
            is_late = times[below] < self._stream.oldest_accepted(clocks[below], wall)
            late, behind, where = below[is_late], below[~is_late], np.flatnonzero
            verdict = Verdict(where(impossible), where(future), late, clocks[late], before[late], behind)
            accepted, is_sound[late] = _Accepted(rows, times), False
            if len(behind):
                accepted = _Accepted(rows, np.maximum(times, clocks), np.broadcast_to(tags, len(times)))
            if not is_sound.any():
                return verdict
            accepted = accepted if is_sound.all() else accepted[where(is_sound)]
        self._fresh.append(accepted)
        self.state.accepted += len(accepted)
        return verdict

    def set_aside(self) -> pa.Table:
        """While a sender keeps it from having a clock, have the fresh rows wait, and return them."""
        if not self.is_held:
            return self._no_rows
        fresh, self._fresh = self._sorted(self._fresh), []
        self._wait(fresh.due, fresh.rows.combine_chunks())
        return fresh.rows

    def go_back(self, time: int, waiting: pa.Table) -> None:
        """Stand at an earlier time, at which these are all the rows that wait."""
        state, self._first_heartbeat = self.state, time
        state.newest, state.origin = (
            None if each is None else min(each, time) for each in (state.newest, state.origin)
        )
        state.clock, state.strays_since = time, None
        self.senders.forget_times()
        self.restore_waiting(waiting)

    def note_origin(self, time: int) -> None:
        """A derived stream's query has gained ticks before its first."""
        self.state.origin = time if self.state.origin is None else min(self.state.origin, time)

    def release(self, next_tick: Callable[[Int64s, Int64s], int] | None = None) -> Release | None:
        """Return None while the stream has no clock.

        Some readers must have had a row that is behind before their `next_tick` after the clock that it met. The
        release then stops short of that tick, and the clock `has_more`. So it does after a slice of many waiting rows.
        """
        state, fresh = self.state, self._sorted(self._fresh)
        if state.clock is None:
            return None
        clock = self._waiting.end_of_slice(-FOREVER, state.clock + 1) - 1
        if next_tick and fresh.tags is not None:
            times = self._times(fresh.rows)
            if len(behind := np.flatnonzero(fresh.due > times)):
                clock = min(clock, next_tick(times[behind], fresh.due[behind]) - 1)
        cut = int(np.searchsorted(fresh.due, clock, side="right"))
        due, left = (fresh, _Accepted(self._no_rows, NONE)) if cut == len(fresh) else (fresh[:cut], fresh[cut:])
        self._fresh, self._held_back = ([left], clock) if clock < state.clock else ([], None)
        had_waited = self._waiting.first_key <= clock
        if had_waited:
            waited = self._waiting.take_before(clock + 1)
            due = self._sorted([_Accepted(waited.rows, waited.keys), due])
        if self.has_more:
            left = left[:0]
        self._wait(left.due, left.rows.combine_chunks() if len(left) else left.rows)

        rows = due.rows.append_column(CQSEQ.name, self.take_numbers(len(due)))
        release = released(rows, self._stream, due.due, due.tags, clock)
        firsts = [state.origin, *due.due[:1].tolist()] + [self._first_heartbeat] * (state.origin is None)
        firsts += [int(release.behind.places.min()) + self._stream.stamped_at_end] if release.behind else []
        state.origin = min((time for time in firsts if time is not None), default=None)
        return replace(release, origin=state.origin, had_waited=had_waited, left_waiting=left.rows)

    def take_numbers(self, count: int) -> pa.Array:
        """Return the next cqseqs."""
        numbers = np.arange(self.state.released + 1, self.state.released + 1 + count)
        self.state.released += count
        return fixed_width(numbers, None, pa.int64())

    def _wait(self, times: Int64s, rows: pa.Table) -> None:
        """Rows that only wait out the slack are soon needed, and stay in memory while the budget allows."""
        self._waiting.add(times, rows)
        if self._waiting.last_key > self._clock + self._stream.slack and self.waiting_bytes > _MEMORY_BYTES:
            pager.spill_early(piece.part for piece in self._waiting.pieces)

    def _joined(self, parts: list[_Accepted]) -> _Accepted:
        if len(parts := [each for each in parts if len(each)]) < 2:
            return parts[0] if parts else _Accepted(self._no_rows, NONE)
        rows = pa.concat_tables([each.rows for each in parts])
        if all(each.tags is None for each in parts):
            return _Accepted(rows, self._times(rows))
        tags = [np.zeros(len(each), np.int64) if each.tags is None else each.tags for each in parts]
        return _Accepted(rows, np.concatenate([each.due for each in parts]), np.concatenate(tags))

    def _sorted(self, parts: list[_Accepted]) -> _Accepted:
        whole, name = self._joined(parts), self._stream.time_column
        # With the times in one piece, they are read from here on without a copy.
        if whole.rows[name].num_chunks > 1:
            times = whole.due if whole.tags is None else self._times(whole.rows)
            field = whole.rows.field(index := whole.rows.schema.get_field_index(name))
            whole = replace(whole, rows=whole.rows.set_column(index, field, fixed_width(times, None, field.type)))
        return whole if is_sorted(whole.due) else whole[np.argsort(whole.due, kind="stable")]

    def _times(self, rows: pa.Table) -> Int64s:
        return instants(rows[self._stream.time_column])
