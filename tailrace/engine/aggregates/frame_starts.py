"""For each row that arrives, the first row of its frame: of the rows of its key, those that the frame reaches."""

from dataclasses import dataclass

import numpy as np

from tailrace.engine.windows.calendar import shift
from tailrace.kernels.frames import NO_ROW, drop_old_rows, enter_frames
from tailrace.model.times import DAY, Int64s, Span
from tailrace.state.arrays import NONE, Fifo, Mask, distinct, flat, grown, run_starts, stable_order, starts_run
from tailrace.state.stateful import Stateful, stored


@dataclass(frozen=True)
class Runs:
    """A batch, sorted by key and then by arrival. Row i came at `order[i]`, and its key's run begins at `first[i]`."""

    order: Int64s
    codes: Int64s
    first: Int64s
    is_first: Mask
    is_last: Mask

    @staticmethod
    def of(codes: Int64s) -> "Runs":
        codes = codes[order := stable_order(codes)]
        is_first = starts_run(codes)
        return Runs(order, codes, run_starts(codes), is_first, np.roll(is_first, -1))


@dataclass(frozen=True)
class Found:
    """`starts` are row ids, in the order of the runs. No later frame has the rows `gone`, or any of `idle_keys`."""

    starts: Int64s
    gone: Int64s
    idle_keys: Int64s


class FrameStarts(Stateful):
    def find(self, runs: Runs, ids: Int64s, times: Int64s, floor: int) -> Found:
        """`ids` go on from those of the batch before. They and `times` are in order of arrival.

        Each key's times never fall, and no later row is before `floor`.
        """
        raise NotImplementedError


class SinceFirst(FrameStarts):
    STATE = stored("oldest")

    def __init__(self) -> None:
        self.oldest = NONE

    def find(self, runs: Runs, ids: Int64s, times: Int64s, floor: int) -> Found:
        ids, self.oldest = ids[runs.order], grown(self.oldest, runs.codes[-1] + 1, NO_ROW)
        begins = runs.is_first & (self.oldest[runs.codes] == NO_ROW)
        self.oldest[runs.codes[begins]] = ids[begins]
        return Found(self.oldest[runs.codes], ids[~begins], NONE)


class FewRowsBack(FrameStarts):
    """Each key has room for `back` rows, at least one. Until it has that many, its first row fills the room."""

    STATE = stored("latest")

    def __init__(self, back: int) -> None:
        self.latest = np.empty((back, 0), np.int64)

    def find(self, runs: Runs, ids: Int64s, times: Int64s, floor: int) -> Found:
        ids, back = ids[runs.order], len(self.latest)
        self.latest = grown(self.latest, runs.codes[-1] + 1, NO_ROW)
        begins = runs.is_first & (self.latest[0, runs.codes] == NO_ROW)
        self.latest[:, runs.codes[begins]] = ids[begins]

        def counted_back(rows: Int64s, steps: Int64s | int) -> Int64s:
            nth = rows - runs.first[rows] - steps
            return np.where(
                nth < 0, self.latest[np.minimum(nth, -1), runs.codes[rows]], ids[np.maximum(rows - steps, 0)]
            )

        starts, lasts = counted_back(np.arange(len(ids)), back), np.flatnonzero(runs.is_last)
        self.latest[:, runs.codes[lasts]] = counted_back(lasts, np.arange(back)[::-1, None])
        return Found(starts, distinct(starts[starts != self.latest[0, runs.codes]]), NONE)


class TimeBack(FrameStarts):
    """Each row points to the next of its key. It leaves once that key's newest row, or the floor, is a span ahead."""

    STATE = stored("times", "codes", "nexts", "oldest", "newest")

    def __init__(self, span: Span, zone: str | None) -> None:
        self._span = span
        self._zone = zone
        self.times, self.codes, self.nexts = Fifo(), Fifo(), Fifo()
        self.oldest = self.newest = NONE

    def find(self, runs: Runs, ids: Int64s, times: Int64s, floor: int) -> Found:
        codes = np.empty_like(runs.codes)
        codes[runs.order] = runs.codes
        starts, gone, _ = self.enter(codes, times)
        dropped, idle_keys = self.drop(floor)
        return Found(starts[runs.order], np.append(gone, dropped), idle_keys)

    def enter(self, codes: Int64s, times: Int64s) -> tuple[Int64s, Int64s, Int64s]:
        """Return the first row of each one's frame, the rows that leave, and the new row at which each does."""
        self.oldest, self.newest = (grown(each, codes.max() + 1, NO_ROW) for each in (self.oldest, self.newest))
        for each, values in ((self.times, times), (self.codes, codes), (self.nexts, np.full(len(codes), NO_ROW))):
            each.extend(values)
        edges, starts = shift(times, self._span, -1, self._zone), np.empty_like(codes)
        gone = np.empty((2, self.times.size), np.int64)
        count = enter_frames(*self._lists, self.newest, flat(edges), starts, *gone)
        return starts, gone[0, :count], gone[1, :count]

    def drop(self, floor: int) -> tuple[Int64s, Int64s]:
        """No later row is before `floor`. Return the rows that so leave, and the keys that have none left."""
        # A month before the 31st at 01:00 can be earlier than a month before the 30th at 23:00.
        edge = int(shift(np.array([floor]), self._span, -1, self._zone)[0]) - DAY * self._span.is_calendar
        first, was_held = self.times.first, np.empty(self.times.size, np.int64)
        count = drop_old_rows(*self._lists, edge, was_held)
        held = np.flatnonzero(was_held[:count])
        idle_keys = self.codes.values[held[self.nexts.values[held] == NO_ROW]]
        for each in (self.times, self.codes, self.nexts):
            each.drop_before(first + count)
        return first + held, idle_keys

    @property
    def _lists(self) -> tuple[int, Int64s, Int64s, Int64s, Int64s]:
        return self.times.first, self.times.values, self.codes.values, self.nexts.values, self.oldest
