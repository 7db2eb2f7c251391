"""The recent rows of one variable of EVENT, found by key and by a range of stream order."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.engine.fanout import runs
from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, Fifo, spread
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import NO_SPANS, Store

NO_KEY = -1
_ID_BITS = 32
_ID_MASK = (1 << _ID_BITS) - 1


@dataclass(frozen=True)
class Found:
    """What some lookups found: in each run of an index, where each one's entries start and how many they are."""

    index: "OrderedIndex"
    starts: list[Int64s]
    counts: list[Int64s]
    totals: Int64s

    def pairs(self, most: int) -> Iterator[tuple[Int64s, Int64s]]:
        """Yield the lookups' numbers, each beside an id that it found, about `most` at a time."""
        for part in runs(self.totals, most):
            numbers, which, ids = np.arange(part.start, part.stop), [NONE], [NONE]
            by_run = zip(self.index.runs, self.index.bases, self.starts, self.counts, strict=True)
            for run, base, starts, counts in by_run:
                which.append(np.repeat(numbers, counts[part]))
                ids.append((run[spread(starts[part], counts[part])] & _ID_MASK) + base)
            yield np.concatenate(which), np.concatenate(ids)


class OrderedIndex(Stateful):
    """A few sorted runs, each of later ids than the one before. An entry is a key's code, then an id less the base."""

    STATE = stored("runs", "bases", "end")

    def __init__(self) -> None:
        self.runs: list[Int64s] = []
        self.bases: list[int] = []
        self.end = 0

    def add(self, codes: Int64s, first_id: int, first_alive: int) -> None:
        self.end, base = first_id + len(codes), first_id
        if not len(run := np.sort((codes << _ID_BITS | np.arange(len(codes)))[codes != NO_KEY])):
            return
        while self.runs and len(self.runs[-1]) <= 2 * len(run):
            older, older_base = self.runs.pop(), self.bases.pop()
            dead = max(0, first_alive - older_base)
            older = older[older & _ID_MASK >= dead] - dead if dead else older
            run, base = np.sort(np.append(older, run + (base - older_base - dead)), kind="stable"), older_base + dead
        self.runs.append(run)
        self.bases.append(base)

    def drop_before(self, first_alive: int) -> None:
        while self.runs and [*self.bases, self.end][1] <= first_alive:
            del self.runs[0], self.bases[0]

    def find(self, codes: Int64s, low: Int64s, high: Int64s) -> Found:
        """Look up the ids in [low, high) under each code. It is fastest if the codes are sorted."""
        starts, counts, keys, high = [], [], codes << _ID_BITS, np.maximum(low, high)
        for run, base in zip(self.runs, self.bases, strict=True):
            first, after = (np.searchsorted(run, keys + np.clip(edge - base, 0, _ID_MASK)) for edge in (low, high))
            starts.append(first)
            counts.append(after - first)
        return Found(self, starts, counts, sum(counts, np.zeros(len(codes), np.int64)))


class Occurrences(Stateful):
    """Ids count up in stream order. A row's ordinal is its place among the rows of all variables.

    `indexes` has one for each key by which it is `searched`.
    """

    STATE = stored("store", "ordinals", "times", "codes", "indexes")

    def __init__(self, key_count: int, searched: set[int]) -> None:
        self._searched = searched
        self.store = Store()
        self.ordinals, self.times = Fifo(), Fifo()
        self.codes = [Fifo() for _ in range(key_count)]
        self.indexes = [OrderedIndex() for _ in range(key_count)]

    def add(self, rows: pa.Table, ordinals: Int64s, times: Int64s, codes: list[Int64s]) -> None:
        first_id = self.times.first + self.times.size
        if rows.num_columns:
            self.store.add(rows)
        for fifo, values in zip((self.ordinals, self.times, *self.codes), (ordinals, times, *codes), strict=True):
            fifo.extend(values)
        for key in self._searched:
            self.indexes[key].add(codes[key], first_id, self.times.first)

    def drop_before(self, time: int) -> int:
        """Return how many rows that was."""
        old_first, first = self.times.first, int(self.times.search(np.array([time]))[0])
        if first > old_first:
            if self.store.chunks:
                self.store.settle(NO_SPANS, np.arange(old_first, first))
            for each in (self.ordinals, self.times, *self.codes):
                each.drop_before(first)
            for index in self.indexes:
                index.drop_before(first)
        return first - old_first
