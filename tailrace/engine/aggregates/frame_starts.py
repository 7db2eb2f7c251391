"""For each row that arrives, the first row of its frame: of the rows of its key, those that the frame reaches."""

from dataclasses import dataclass

import numpy as np

from tailrace.engine.windows.calendar import shift
from tailrace.model.times import Int64s, Span
from tailrace.state.arrays import NONE, Fifo, Mask, distinct, grown, run_starts, stable_order, starts_run
from tailrace.state.stateful import Stateful, stored

_NO_ROW = -1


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
    def find(self, runs: Runs, ids: Int64s, times: Int64s) -> Found:
        """`ids` go on from those of the batch before. They and `times` are in order of arrival."""
        raise NotImplementedError


class SinceFirst(FrameStarts):
    STATE = stored("oldest")

    def __init__(self) -> None:
        self.oldest = NONE

    def find(self, runs: Runs, ids: Int64s, times: Int64s) -> Found:
        ids, self.oldest = ids[runs.order], grown(self.oldest, runs.codes[-1] + 1, _NO_ROW)
        begins = runs.is_first & (self.oldest[runs.codes] == _NO_ROW)
        self.oldest[runs.codes[begins]] = ids[begins]
        return Found(self.oldest[runs.codes], ids[~begins], NONE)


class FewRowsBack(FrameStarts):
    """Each key has room for `back` rows, at least one. Until it has that many, its first row fills the room."""

    STATE = stored("latest")

    def __init__(self, back: int) -> None:
        self.latest = np.empty((back, 0), np.int64)

    def find(self, runs: Runs, ids: Int64s, times: Int64s) -> Found:
        ids, back = ids[runs.order], len(self.latest)
        self.latest = grown(self.latest, runs.codes[-1] + 1, _NO_ROW)
        begins = runs.is_first & (self.latest[0, runs.codes] == _NO_ROW)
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
    """Rows leave in order of arrival. Each points to the next of its key, which then becomes the key's oldest."""

    STATE = stored("times", "codes", "nexts", "oldest", "newest")

    def __init__(self, span: Span, zone: str | None) -> None:
        self._span = span
        self._zone = zone
        self.times, self.codes, self.nexts = Fifo(), Fifo(), Fifo()
        self.oldest = self.newest = NONE

    def find(self, runs: Runs, ids: Int64s, times: Int64s) -> Found:
        self._link(runs, ids, times)
        edges = np.maximum.accumulate(np.minimum(self.times.search(shift(times, self._span, -1, self._zone)), ids))
        gone, starts = np.arange(first := self.times.first, edges[-1]), self.oldest[runs.codes]
        if not len(gone):
            return Found(starts, NONE, NONE)
        # A frame whose key's oldest row is out of reach starts after the last such row of that key.
        leaving, edges = Runs.of(self.codes.values[: len(gone)]), edges[runs.order]
        moved, stride, nexts = starts < edges, len(gone) + 1, self.nexts.values[leaving.order]
        wanted = runs.codes[moved] * stride + (edges[moved] - first)
        starts[moved] = nexts[np.searchsorted(leaving.codes * stride + leaving.order, wanted) - 1]
        keys, nexts = leaving.codes[leaving.is_last], nexts[leaving.is_last]
        self.oldest[keys] = nexts
        for each in (self.times, self.codes, self.nexts):
            each.drop_before(first + len(gone))
        return Found(starts, gone, keys[nexts == _NO_ROW])

    def _link(self, runs: Runs, ids: Int64s, times: Int64s) -> None:
        self.oldest, self.newest = (grown(each, runs.codes[-1] + 1, _NO_ROW) for each in (self.oldest, self.newest))
        ids, (codes, nexts) = ids[runs.order], np.empty((2, len(ids)), np.int64)
        codes[runs.order], nexts[runs.order] = runs.codes, np.where(runs.is_last, _NO_ROW, np.roll(ids, -1))
        for each, values in ((self.times, times), (self.codes, codes), (self.nexts, nexts)):
            each.extend(values)
        keys, firsts = runs.codes[runs.is_first], ids[runs.is_first]
        begins = self.oldest[keys] == _NO_ROW
        self.oldest[keys[begins]] = firsts[begins]
        self.nexts.values[self.newest[keys[~begins]] - self.nexts.first] = firsts[~begins]
        self.newest[keys] = ids[runs.is_last]
