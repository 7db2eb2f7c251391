"""The recent rows of one variable of EVENT, found by key and by a range of stream order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.engine.fanout import runs
from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, Mask, search, spread
from tailrace.state.index import Index
from tailrace.state.series import Series
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import NO_SPANS, Store
from tailrace.state.trace import Run

NO_KEY = -1
_ID_BITS = 32
_ID_MASK = (1 << _ID_BITS) - 1


@dataclass(frozen=True)
class Found:
    """What some lookups found: in each run of an index, where each one's entries start and how many they are."""

    runs: list[Run[Int64s]]
    base: int
    starts: list[Int64s]
    counts: list[Int64s]
    totals: Int64s

    def pairs(self, most: int) -> Iterator[tuple[Int64s, Int64s]]:
        """Yield the lookups' numbers, each beside an id that it found, about `most` at a time."""
        for part in runs(self.totals, most):
            numbers, which, ids = np.arange(part.start, part.stop), [NONE], [NONE]
            for run, starts, counts in zip(self.runs, self.starts, self.counts, strict=True):
                which.append(np.repeat(numbers, counts[part]))
                ids.append((run.keys[spread(starts[part], counts[part])] & _ID_MASK) + self.base)
            yield np.concatenate(which), np.concatenate(ids)


class Occurrences(Stateful):
    """Ids count up in stream order. A row's ordinal is its place among the rows of all variables.

    It has an index for each key by which it is `searched`. An entry there is the key's code, then the id less a base.
    """

    STATE = stored("store", "ordinals", "times", "codes", base="_base", indexes="_indexes", indexed="_indexed")

    def __init__(self, key_count: int, searched: set[int]) -> None:
        self._searched = sorted(searched)
        self.store = Store()
        self.ordinals, self.times = Series(), Series()
        self.codes = [Series() for _ in range(key_count)]
        self._index_again()

    def derive(self) -> None:
        """Format 1 has no indexes, and another release's plan may search by other keys."""
        if self._indexed != self._searched:
            self._index_again()

    def find(self, key: int, codes: Int64s, low: Int64s, high: Int64s) -> Found:
        """Look up the ids in [low, high) under each code. It is fastest if the codes are sorted."""
        edges = [(codes << _ID_BITS) + np.clip(ids - self._base, 0, _ID_MASK) for ids in (low, np.maximum(low, high))]
        runs, starts, counts = [], [], []
        for run in self._indexes[self._searched.index(key)].runs():
            runs.append(run)
            starts.append(first := search(run.keys, edges[0]))
            counts.append(search(run.keys, edges[1]) - first)
        return Found(runs, self._base, starts, counts, sum(counts, np.zeros(len(codes), np.int64)))

    def add(self, rows: pa.Table, ordinals: Int64s, times: Int64s, codes: list[Int64s]) -> None:
        first_id = self.times.first + self.times.size
        if rows.num_columns:
            self.store.add(rows)
        for series, values in zip((self.ordinals, self.times, *self.codes), (ordinals, times, *codes), strict=True):
            series.extend(values)
        if first_id + len(times) - self._base < _ID_MASK:
            for key, index in zip(self._searched, self._indexes, strict=True):
                self._index(index, codes[key], first_id)
        else:
            self._index_again()

    def drop_before(self, time: int) -> int:
        """Return how many rows that was."""
        old_first, first = self.times.first, int(self.times.search(np.array([time]))[0])
        if first > old_first:
            if self.store.chunks:
                self.store.settle(NO_SPANS, np.arange(old_first, first))
            for each in (self.ordinals, self.times, *self.codes):
                each.drop_before(first)
            if any(len(index) > 4 * self.times.size for index in self._indexes):
                self._index_again()
        return first - old_first

    def _index_again(self) -> None:
        self._base, self._indexed = self.times.first, list(self._searched)
        self._indexes = [Index(np.empty((0, 0), np.int64), self._alive) for _ in self._searched]
        for key, index in zip(self._searched, self._indexes, strict=True):
            for first_id, codes in self.codes[key].stretches():
                self._index(index, codes, first_id)

    def _index(self, index: Index, codes: Int64s, first_id: int) -> None:
        keyed = np.flatnonzero(codes != NO_KEY)
        entries = codes[keyed] << _ID_BITS | keyed + (first_id - self._base)
        index.add(entries, np.empty((0, len(entries)), np.int64))

    def _alive(self, run: Run[Int64s]) -> Mask:
        return run.keys & _ID_MASK >= self.times.first - self._base
