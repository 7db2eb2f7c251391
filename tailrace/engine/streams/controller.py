"""How many of a stream's waiting rows to take in one turn, and how many of those to keep.

It is told how long rows have waited and how long each turn took, and reads no clock. It learns the batch that the
queries finish in a short turn. While rows have waited less than half of max_lag, it takes one batch and keeps it all.
After that it takes as many as keeps each row within max_lag, at the evenest pace that does, and keeps one batch.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from tailrace.model.times import Int64s

LEAST_BATCH = 64
_GROWTH = 8


class Turn(NamedTuple):
    take: int
    keep: int


class Waiting(NamedTuple):
    """For each group of rows that arrived together, oldest first: how many seconds it has waited, and its size."""

    seconds: npt.NDArray[np.float64]
    rows: Int64s


def turn_seconds(max_lag: float) -> float:
    return min(max(max_lag / 8, 0.005), 0.25)


class Controller:
    """With a `max_lag` of infinity it never sheds. `span` is the longest window whose work all falls at its ticks."""

    def __init__(self, max_lag: float, turn: float, span: int | None = None) -> None:
        self._max_lag = max_lag
        self._turn = turn
        self._batch = 4 * LEAST_BATCH
        self._recent: deque[tuple[int, float]] = deque(maxlen=16)
        self._overhead = self._strain = self._cycle = self._allowed = 0.0
        self._full_turns = self._doubted = 0
        self._ceiling = _Ceiling(max_lag, span) if span and math.isfinite(max_lag) else None

    def allow(self, seconds: float) -> None:
        """Its next turn may take this long, if that is longer than usual."""
        usual, self._allowed = self._target, seconds
        self._batch = max(LEAST_BATCH, round(self._batch * self._target / usual))

    def doubt(self) -> None:
        """Rows may cost more from now on. Start small, and return to the batch as fast as the turns bear it out."""
        self._doubted, self._batch = max(self._doubted, self._batch), min(self._batch, 4 * LEAST_BATCH)

    def plan(self, waiting: Waiting, cycle: float, share: float = 1.0, may_shed: bool = True) -> Turn:
        """`cycle` is the time since its last turn began. `share` is the part of a batch that other streams leave it."""
        total, lag = int(waiting.rows.sum()), waiting.seconds.max(initial=0)
        self._cycle += (min(cycle, self._max_lag) - self._cycle) / 2
        keep = min(total, int(self._batch * share))
        # What a few rows cost says little about many, so nothing is shed on the word of small turns.
        is_measured = self._full_turns >= 2 and self._strain >= 1.5 * self._target
        if not (may_shed and lag >= self._max_lag / 2 and (is_measured or share < 1)):
            take = keep = keep if share >= 1 else 0
        else:
            cycle = min(max(self._cycle, self._target), self._max_lag / 2)
            turns_left = np.maximum((self._max_lag - waiting.seconds) / cycle, 1)
            take = min(total, max(keep, math.ceil((np.cumsum(waiting.rows) / turns_left).max())))
        return Turn(take, min(keep, self._ceiling.allows(take)) if self._ceiling else keep)

    def learn(self, done: Turn, seconds: float, left: int, clock: int | None = None) -> None:
        """Take how long the queries were busy with a turn, how many rows it `left`, and the stream's clock after it."""
        if self._ceiling and clock is not None:
            self._ceiling.learn(done, seconds, clock)
        if not done.keep:
            return
        is_full = left > 0 or done.keep >= self._batch
        self._full_turns, self._strain = (self._full_turns + 1, self._strain + seconds) if is_full else (0, 0.0)
        is_stale = self._note_overhead(done.keep, seconds)
        fitting = done.keep * self._target / max(seconds, 1e-6)
        if seconds <= self._target:
            net = done.keep * (self._target - self._overhead) / max(seconds - self._overhead, 1e-6)
            batch = max(self._batch, min(max(fitting, min(net, self._doubted)), _GROWTH * done.keep))
        else:
            self._doubted = 0
            batch = fitting if 2 * done.keep >= self._batch else max(fitting, self._batch / 4)
        self._batch = max(LEAST_BATCH, done.keep // 4 if is_stale and is_full else int(batch))

    @property
    def _target(self) -> float:
        return max(self._turn, self._allowed, min(2 * self._overhead, self._max_lag))

    def _note_overhead(self, rows: int, seconds: float) -> bool:
        """Where a turn costs much however small it is, shrinking the batch would only lose rows.

        Return whether turns are long on that account, and no small one has lately borne it out.
        """
        # Beside a turn that had leave to be long, an ordinary one would pass for small.
        if self._turn < seconds <= 1.5 * self._allowed:
            return False
        self._recent.append((rows, seconds))
        most = max(count for count, _ in self._recent)
        small = [took for count, took in self._recent if 4 * count <= most or count <= LEAST_BATCH]
        self._overhead = min(small, default=self._overhead)
        return not small and self._target > max(self._turn, self._allowed)


@dataclass
class _Stretch:
    clock: int
    taken: int = 0
    kept: int = 0


class _Ceiling:
    """A limit on the rows in one window, once a single tick has taken longer than max_lag.

    Such rows cost nothing as they come, so no measure of the turns that take them could foresee it.
    """

    def __init__(self, max_lag: float, span: int) -> None:
        self._max_lag = max_lag
        self._span = span
        self._window: deque[_Stretch] = deque()
        self._rows: float | None = None
        self._since = 0
        self._slowest = 0.0

    def allows(self, take: int) -> int:
        if self._rows is None:
            return take
        evenly = take * self._rows / max(self._rows, take + sum(each.taken for each in self._window))
        room = 1.25 * self._rows - sum(each.kept for each in self._window)
        return math.ceil(min(evenly, max(room, evenly / 8)))

    def learn(self, done: Turn, seconds: float, clock: int) -> None:
        if not self._window or clock - self._window[-1].clock > self._span // 16:
            self._window.append(_Stretch(clock))
        self._window[-1].taken += done.take
        self._window[-1].kept += done.keep
        self._slowest = max(self._slowest, seconds)
        if seconds > self._max_lag:
            held = sum(each.kept for each in self._window)
            self._rows, self._since = max(LEAST_BATCH, held * 0.6 * self._max_lag / seconds), clock
        elif self._rows is not None and clock - self._since > self._span:
            self._rows *= 1.5 if self._slowest < 0.45 * self._max_lag else 1
            if self._rows > 4 * sum(each.taken for each in self._window) and self._slowest < 0.1 * self._max_lag:
                self._rows = None
            self._since, self._slowest = clock, 0.0
        while self._window[0].clock < clock - self._span:
            self._window.popleft()
