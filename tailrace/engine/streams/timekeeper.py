"""Where a stream's clock stands: the slack behind its slowest sender or its newest row, or at its latest heartbeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailrace.engine.streams import wrong_clocks
from tailrace.engine.streams.senders import Senders
from tailrace.model.definitions import Stream
from tailrace.model.times import EARLIEST, MINUTE, NO_TIME, Int64s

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


class Timekeeper:
    """The part of a clock that knows only times. Unless it `follows_rows`, only heartbeats move it."""

    def __init__(self, stream: Stream, state: ClockState, follows_rows: bool) -> None:
        self.state = state
        self.follows_rows = follows_rows
        self.senders = Senders(_sender_timeout(stream))
        self._stream = stream
        self._first_heartbeat: int | None = None

    @property
    def is_held(self) -> bool:
        """It is further behind the newest row than its slack."""
        newest = self.state.newest
        return self.follows_rows and newest is not None and self._clock < newest - self._stream.slack

    @property
    def holder(self) -> str | None:
        """The name of the sender that holds it back."""
        return self.senders.slowest(self._clock) if self.is_held else None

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

    def heartbeat(self, time: int) -> None:
        if self._move(time) and self._first_heartbeat is None:
            self._first_heartbeat = time
        if self.is_held:
            self.follow_senders()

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

    def _adopt(self, stream: Stream) -> None:
        self._stream = stream
        if self.senders.timeout != _sender_timeout(stream):
            self.senders.timeout = _sender_timeout(stream)
            self.senders.forget_times()
            self.follow_senders()

    def _move(self, time: int) -> bool:
        if self.state.clock is not None and time < self.state.clock:
            return False
        self.state.clock = time
        return True


def _sender_timeout(stream: Stream) -> int:
    """Rows that the server stamps are in order as they come."""
    return 0 if stream.system_time else stream.sender_timeout
