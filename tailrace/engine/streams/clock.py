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
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.engine.streams import wrong_clocks
from tailrace.engine.streams.pending import PendingRows, Spill
from tailrace.engine.streams.release import Release, released
from tailrace.engine.streams.senders import Senders
from tailrace.model.arrow import fixed_width
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.model.times import EARLIEST, FOREVER, MINUTE, NO_TIME, Int64s, instants
from tailrace.state.arrays import NONE, is_sorted

# On a live archived stream, a sender that is not gaining holds the clock back by no more than this.
_LONGEST_HOLD = MINUTE


@dataclass
class ClockState:
    """All but the waiting rows. `origin` is the earliest time of a released row, or that of the first heartbeat."""

    clock: int | None = None
    newest: int | None = None
    origin: int | None = None
    accepted: int = 0
    released: int = 0
    came_live: bool = False
    """The newest row was near the wall clock when it came."""
    strays_since: int | None = None
    """The wall time since which all rows have been from a wrong clock."""


class Message(NamedTuple):
    """Of the rows that are judged together, those from `start` on are this sender's."""

    sender: int | None = None
    start: int = 0
    more_coming: bool = False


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


class StreamClock:
    """Unless it `follows_rows`, only heartbeats move it, and no row is too far ahead."""

    def __init__(
        self, stream: Stream, state: ClockState, follows_rows: bool = True, spill: Spill | None = None
    ) -> None:
        self.state = state
        self.senders = Senders(_sender_timeout(stream))
        self._spill = spill
        self._stream = stream
        self.follows_rows = follows_rows
        self._no_rows = pa.Table.from_batches([], arrow_schema(stream.columns))
        self._fresh: list[_Accepted] = []
        self._held_back: int | None = None
        self._waiting = PendingRows(self._no_rows, stream.time_column, spill)
        self._first_heartbeat: int | None = None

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
    def is_held(self) -> bool:
        """It is further behind the newest row than its slack."""
        newest = self.state.newest
        return self.follows_rows and newest is not None and self._clock < newest - self._stream.slack

    @property
    def holder(self) -> str | None:
        """The name of the sender that holds it back."""
        return self.senders.slowest(self._clock) if self.is_held else None

    @property
    def next_release(self) -> int | None:
        return self._waiting.first_time if self._waiting else None

    def waiting_rows(self) -> pa.Table:
        return self._waiting.rows()

    def fresh_rows(self) -> pa.Table:
        """Return those accepted since the last release, in their order of arrival."""
        return self._joined(self._fresh).rows

    def keep_only(self, rows: pa.Table, indexes: Int64s) -> None:
        """Put these in place of the fresh rows at `indexes`, and drop the others. The clock stays where it is."""
        fresh = self._joined(self._fresh)
        self.state.accepted += rows.num_rows - len(fresh)
        self._fresh = [replace(fresh[indexes], rows=rows)]

    def alter(self, stream: Stream, widen: Callable[[pa.Table], pa.Table]) -> None:
        self._stream, self._no_rows = stream, widen(self._no_rows)
        self.restore_waiting(widen(self.waiting_rows()))
        if self.senders.timeout != _sender_timeout(stream):
            self.senders.timeout = _sender_timeout(stream)
            self.senders.forget_times()
            self.follow_senders()

    def restore_waiting(self, rows: pa.Table) -> None:
        self._waiting = PendingRows(self._no_rows, self._stream.time_column, self._spill)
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

    def join(self, sender: int, name: str, now: int, more_coming: bool = False) -> None:
        self.senders.join(sender, name, now, self._clock, self._newest, more_coming)

    def await_senders(self, now: int) -> None:
        """After a restart, give the senders that held it the time to come back."""
        if self.is_held:
            self.senders.await_return(0, "the senders from before the restart", now, self._clock)

    def follow_senders(self) -> bool:
        """Go as far as the senders now allow, and return whether that is further than before."""
        before = self._clock
        if self.follows_rows and (leading := self._leading()) > NO_TIME:
            self._move(leading - self._stream.slack)
        return self._clock > before

    def set_aside(self) -> pa.Table:
        """While a sender keeps it from having a clock, have the fresh rows wait, and return them."""
        if not self.is_held:
            return self._no_rows
        fresh, self._fresh = self._sorted(self._fresh), []
        self._wait(fresh.due, fresh.rows.combine_chunks())
        return fresh.rows

    def heartbeat(self, time: int) -> None:
        if self._move(time) and self._first_heartbeat is None:
            self._first_heartbeat = time
        if self.is_held:
            self.follow_senders()

    def note_origin(self, time: int) -> None:
        """A derived stream's query has gained ticks before its first."""
        self.state.origin = time if self.state.origin is None else min(self.state.origin, time)

    def release(self, next_tick: Callable[[Int64s, Int64s], int] | None = None) -> Release | None:
        """Return None while the stream has no clock.

        Some readers must have had a row that is behind before their `next_tick` after the clock that it met. The
        release then stops short of that tick, and the clock `has_more`. So it does after a slice of the rows on disk.
        """
        state, fresh = self.state, self._sorted(self._fresh)
        if state.clock is None:
            return None
        clock = min(state.clock, self._waiting.end_of_slice())
        if next_tick and fresh.tags is not None:
            times = self._times(fresh.rows)
            if len(behind := np.flatnonzero(fresh.due > times)):
                clock = min(clock, next_tick(times[behind], fresh.due[behind]) - 1)
        cut = int(np.searchsorted(fresh.due, clock, side="right"))
        due, left = (fresh, _Accepted(self._no_rows, NONE)) if cut == len(fresh) else (fresh[:cut], fresh[cut:])
        self._fresh, self._held_back = ([left], clock) if clock < state.clock else ([], None)
        had_waited = self._waiting.first_time <= clock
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

    @property
    def _clock(self) -> int:
        return NO_TIME if self.state.clock is None else self.state.clock

    @property
    def _newest(self) -> int:
        return NO_TIME if self.state.newest is None else self.state.newest

    def _leading(self) -> int:
        """Return the time that the clock follows, by its slack."""
        return min(self.senders.limit(self._clock), self._newest)

    def _hear(self, message: Message, newest: int, wall: int) -> None:
        """Follow a message that has this newest time."""
        state = self.state
        if newest > self._newest:
            state.newest, state.came_live = newest, abs(newest - wall) <= wrong_clocks.NEAR
        if message.sender is not None:
            self.senders.hear(message.sender, newest, wall, message.more_coming)
            if self._stream.archived and abs(self._newest - wall) <= wrong_clocks.NEAR:
                self.senders.limit_lag(message.sender, self._newest, _LONGEST_HOLD, wall)
        self.follow_senders()

    def _hear_all(self, messages: Sequence[Message], times: Int64s, wall: int) -> Int64s:
        """Return the leading time that each row met. One that does not count has the time EARLIEST."""
        ends = [*(each.start for each in messages[1:]), len(times)]
        messages = [each for each, end in zip(messages, ends, strict=True) if each.start < end]
        starts, leading, limits = np.array([each.start for each in messages]), [], []
        for message, newest in zip(messages, np.maximum.reduceat(times, starts).tolist(), strict=True):
            leading.append(self._leading())
            limits.append(self.senders.limit(self._clock, but=message.sender))
            if newest > EARLIEST:
                self._hear(message, newest, wall)
        # A row moves the clock for the next one as far as the other senders allow.
        met = np.append(NO_TIME, np.minimum(times, np.repeat(limits, np.diff(starts, append=len(times))))[:-1])
        met[starts] = np.maximum(met[starts], leading)
        return np.maximum.accumulate(met)

    def _is_live(self, wall: int) -> bool:
        return self.state.came_live or abs(self._newest - wall) <= wrong_clocks.NEAR

    def _may_have_strays(self, oldest: int, newest: int, wall: int) -> bool:
        """A derived stream's rows have been judged by its sources."""
        if self._stream.derivation or self._stream.oid < 0:
            return False
        is_ahead = newest > wall + wrong_clocks.AHEAD and (self._is_live(wall) or oldest <= wall + wrong_clocks.NEAR)
        return is_ahead or self.state.strays_since is not None

    def _without_strays(self, times: Int64s, wall: int) -> Int64s:
        """Put EARLIEST in place of the times from a wrong clock."""
        state = self.state
        if not self._may_have_strays(EARLIEST, int(times.max()), wall):
            return times
        has_lasted = state.strays_since is not None and wall - state.strays_since >= wrong_clocks.PATIENCE
        is_stray = wrong_clocks.strays(times, wall, self._newest, self._is_live(wall))
        is_sound = times > EARLIEST
        if has_lasted and is_stray[is_sound.argmax()]:
            is_stray = wrong_clocks.strays(times, wall, self._newest, is_live=False)
        if (is_sound & ~is_stray).any():
            state.strays_since = None
        if state.strays_since is None and is_stray[is_sound][-1:].any():
            state.strays_since = wall
        return np.where(is_stray, EARLIEST, times)

    def _wait(self, times: Int64s, rows: pa.Table) -> None:
        """Rows that only wait out the slack are soon needed, and stay in memory."""
        self._waiting.add(times, rows)
        self._waiting.spill_if_past(self._clock + self._stream.slack)

    def _move(self, time: int) -> bool:
        if self.state.clock is not None and time < self.state.clock:
            return False
        self.state.clock = time
        return True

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


def _sender_timeout(stream: Stream) -> int:
    """Rows that the server stamps are in order as they come."""
    return 0 if stream.system_time else stream.sender_timeout
