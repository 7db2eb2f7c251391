"""The recent rows of one variable of EVENT, found by key and by a range of stream order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.engine.fanout import runs
from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, Fifo, Mask, search, spread
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import NO_SPANS, Store
from tailrace.state.trace import Run, Trace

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

    STATE = stored("store", "ordinals", "times", "codes")

    def __init__(self, key_count: int, searched: set[int]) -> None:
        self._searched = searched
        self.store = Store()
        self.ordinals, self.times = Fifo(), Fifo()
        self.codes = [Fifo() for _ in range(key_count)]
        self.derive()

    def derived(self) -> list[object]:
        return [*self._indexes.values()]

    def derive(self) -> None:
        self._base = self.times.first
        self._indexes = {key: Trace(np.empty((0, 0), np.int64), self._alive) for key in self._searched}
        self._index([each.values for each in self.codes], self._base)

    def find(self, key: int, codes: Int64s, low: Int64s, high: Int64s) -> Found:
        """Look up the ids in [low, high) under each code. It is fastest if the codes are sorted."""
        edges = [(codes << _ID_BITS) + np.clip(ids - self._base, 0, _ID_MASK) for ids in (low, np.maximum(low, high))]
        runs = self._indexes[key].runs
        starts = [search(run.keys, edges[0]) for run in runs]
        counts = [search(run.keys, edges[1]) - first for run, first in zip(runs, starts, strict=True)]
        return Found(runs, self._base, starts, counts, sum(counts, np.zeros(len(codes), np.int64)))

    def add(self, rows: pa.Table, ordinals: Int64s, times: Int64s, codes: list[Int64s]) -> None:
        first_id = self.times.first + self.times.size
        if rows.num_columns:
            self.store.add(rows)
        for fifo, values in zip((self.ordinals, self.times, *self.codes), (ordinals, times, *codes), strict=True):
            fifo.extend(values)
        if first_id + len(times) - self._base < _ID_MASK:
            self._index(codes, first_id)
        else:
            self.derive()

    def drop_before(self, time: int) -> int:
        """Return how many rows that was."""
        old_first, first = self.times.first, int(self.times.search(np.array([time]))[0])
        if first > old_first:
            if self.store.chunks:
                self.store.settle(NO_SPANS, np.arange(old_first, first))
            for each in (self.ordinals, self.times, *self.codes):
                each.drop_before(first)
            if any(len(index) > 4 * self.times.size for index in self._indexes.values()):
                self.derive()
        return first - old_first

    def _index(self, codes: list[Int64s], first_id: int) -> None:
        for key, index in self._indexes.items():
            keyed = np.flatnonzero(codes[key] != NO_KEY)
            entries = codes[key][keyed] << _ID_BITS | keyed + (first_id - self._base)
            index.add(entries, np.empty((0, len(entries)), np.int64))

    def _alive(self, run: Run[Int64s]) -> Mask:
        return run.keys & _ID_MASK >= self.times.first - self._base
