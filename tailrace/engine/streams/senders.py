"""A stream's senders, and how far they let its clock go.

    sender a    1  4  7
    sender b    2  3  9  12         9 and 12 wait for a
    sender c    (silent too long)
    clock             7             less the slack

A sender *holds* the clock at its own newest time, unless that is behind the clock or has not risen for the timeout. A
*newcomer* has sent no row yet, and holds the clock where it stands. `now` is always the wall clock.
"""

import heapq
from dataclasses import dataclass
from typing import NamedTuple

from tailrace.model.times import FOREVER, NO_TIME

# A sender whose next rows have reached the server gets this many timeouts, in which they take their turn.
_BACKLOG_TIMEOUTS = 5
# Timeouts that are this close together, as a part of their length, are noticed at once.
_TIMER_GRAIN = 50
# A sender gains on a live stream if its times pass this much faster than the newest row's, or than the wall clock.
_GAINING_PACE = 1.1


class Hold(NamedTuple):
    time: int
    sender: int


class _Review(NamedTuple):
    """When a sender's pace was last measured, and its own and the stream's newest time then."""

    at: int
    own: int
    newest: int


@dataclass
class _Sender:
    name: str
    newest: int = NO_TIME
    deadline: int = 0
    more_coming: bool = False
    has_risen: bool = False
    """Its time has risen since it last waited for an answer."""
    unanswered: int = 0
    review: _Review | None = None
    is_gaining: bool = True
    is_cut_off: bool = False
    """It will not say that it has ended, so it goes at its timeout."""


class Senders:
    """Rows from a sender that has not joined, such as an INSERT's, hold nothing.

    >>> senders = Senders(timeout=2)
    >>> for key, newest in ((1, 7), (2, 12)):
    ...     senders.join(key, "a device", now=0, clock=NO_TIME, newest=NO_TIME)
    ...     senders.hear(key, newest, now=key)
    >>> senders.limit(clock=0)
    7
    >>> senders.expire(now=3)
    >>> senders.limit(clock=7)
    12
    """

    def __init__(self, timeout: int) -> None:
        self.timeout = timeout
        self.next_due = FOREVER
        """No sender times out before this."""
        self._senders: dict[int, _Sender] = {}
        self._holds: dict[int, Hold] = {}
        self._heap: list[Hold] = []
        """It also has holds that have been given up or moved, until they come to the top."""
        self._newcomers: set[int] = set()
        self._newcomers_time, self._newcomers_until = NO_TIME, 0

    def join(self, key: int, name: str, now: int, clock: int, newest: int, more_coming: bool = False) -> None:
        """Start a sender's timer. If it has joined before, it holds the clock again."""
        sender = self._senders.setdefault(key, _Sender(name))
        sender.more_coming, sender.is_cut_off = more_coming, False
        sender.has_risen |= more_coming
        if sender.newest > NO_TIME:
            self._hold(key, sender.newest, now)
        elif key in self._newcomers:
            self._restart_timer(sender, now)
        else:
            self._hold(key, self._place_for_newcomer(now, clock, newest), now)
            self._newcomers.add(key)

    def await_return(self, key: int, name: str, now: int, clock: int) -> None:
        """Hold the clock for one timeout, in place of senders that may come back."""
        self.join(key, name, now, clock, newest=clock)
        self.cut_off(key)

    def leave(self, key: int) -> None:
        self._let_go(key)
        self._senders.pop(key, None)

    def cut_off(self, key: int) -> None:
        if key in self._holds:
            self._senders[key].is_cut_off = True
        else:
            self.leave(key)

    def hear(self, key: int, newest: int, now: int, more_coming: bool = False) -> None:
        """Take the newest time in a sender's message."""
        if (sender := self._senders.get(key)) and newest > sender.newest:
            sender.newest, sender.more_coming, sender.has_risen = newest, more_coming, True
            self._newcomers.discard(key)
            self._hold(key, newest, now)

    def limit_lag(self, key: int, newest: int, most: int, now: int) -> None:
        """Have a sender hold nothing while it is more than `most` behind the stream's `newest`, and not gaining."""
        if (sender := self._senders.get(key)) is None or sender.newest == NO_TIME:
            return
        if (last := sender.review) is None or now - last.at >= self.timeout:
            if last:
                sender.is_gaining = sender.newest - last.own > _GAINING_PACE * min(newest - last.newest, now - last.at)
            sender.review = _Review(now, sender.newest, newest)
        if not sender.is_gaining and sender.newest < newest - most:
            self._let_go(key)

    def limit(self, clock: int, but: int | None = None) -> int:
        """Return the earliest time at which a sender holds the clock, leaving one out, or FOREVER."""
        first = self._first(clock)
        if first and first.sender == but:
            heapq.heappop(self._heap)
            own, first = first, self._first(clock)
            heapq.heappush(self._heap, own)
        return first.time if first else FOREVER

    def slowest(self, clock: int) -> str | None:
        return self._senders[first.sender].name if (first := self._first(clock)) else None

    def keep_waiting(self, key: int, now: int, more_coming: bool = False) -> bool:
        """Stop a sender's timer until it is `answered`, and return True, if its time has risen."""
        if (sender := self._senders.get(key)) is None or not sender.has_risen:
            return False
        # An answer that only asks for more rows is not the one that the sender waits for.
        sender.has_risen = sender.more_coming = more_coming
        sender.unanswered += 1
        self._restart_timer(sender, now)
        return True

    def answered(self, key: int, now: int) -> None:
        if (sender := self._senders.get(key)) and sender.unanswered:
            sender.unanswered -= 1
            self._restart_timer(sender, now)

    def excuse(self, duration: int, now: int) -> None:
        """The server has not listened for this long."""
        self._newcomers_until += duration
        for sender in map(self._senders.__getitem__, self._holds):
            sender.deadline = min(sender.deadline + duration, now + self._patience(sender))

    def expire(self, now: int) -> None:
        if now < self.next_due:
            return
        for key in [key for key in self._holds if self._senders[key].deadline <= now]:
            if (sender := self._senders[key]).unanswered:
                self._restart_timer(sender, now)
            else:
                self._let_go(key)
        earliest = min((self._senders[key].deadline for key in self._holds), default=FOREVER)
        self.next_due = max(earliest, now + self.timeout // _TIMER_GRAIN)

    def forget_times(self) -> None:
        """The clock has been taken back, or the timeout has changed. Each sender holds again from its next row."""
        for key in list(self._holds):
            self._let_go(key)
        self._senders = {key: _Sender(sender.name) for key, sender in self._senders.items()}

    def _place_for_newcomer(self, now: int, clock: int, newest: int) -> int:
        """Newcomers wait for each other during one timeout only, or a steady flow of them would stop the clock."""
        if not self._newcomers:
            self._newcomers_time, self._newcomers_until = min(self.limit(clock), newest), now + self.timeout
        elif now >= self._newcomers_until:
            others = (time for time, key in self._holds.values() if time >= clock and key not in self._newcomers)
            self._newcomers_time, self._newcomers_until = min([newest, *others]), now + self.timeout
        return max(self._newcomers_time, clock)

    def _hold(self, key: int, time: int, now: int) -> None:
        self._restart_timer(self._senders[key], now)
        if not self.timeout or self._holds.get(key) == (hold := Hold(time, key)):
            return
        self._holds[key] = hold
        heapq.heappush(self._heap, hold)
        if len(self._heap) > 2 * len(self._holds) + 16:
            self._heap = sorted(self._holds.values())

    def _patience(self, sender: _Sender) -> int:
        return self.timeout * (_BACKLOG_TIMEOUTS if sender.more_coming else 1)

    def _restart_timer(self, sender: _Sender, now: int) -> None:
        sender.deadline = now + self._patience(sender)
        self.next_due = min(self.next_due, sender.deadline)

    def _let_go(self, key: int) -> None:
        self._newcomers.discard(key)
        if self._holds.pop(key, None) and self._senders[key].is_cut_off:
            del self._senders[key]

    def _first(self, clock: int) -> Hold | None:
        while self._heap:
            if self._holds.get((first := self._heap[0]).sender) is first:
                if first.time >= clock:
                    return first
                self._let_go(first.sender)
            heapq.heappop(self._heap)
        return None
