"""A list for each key, taken out and put back for many keys at once, at a cost that follows those keys alone."""

import numpy as np

from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, grown, spread
from tailrace.state.stateful import Stateful, stored

_SMALL = 1024


class Shelves(Stateful):
    """An item is a column of `lines` numbers. Lists are put at the end of the heap, which is swept when it is full."""

    STATE = stored("heap", "firsts", "counts", "used", "alive")

    def __init__(self, lines: int) -> None:
        self.heap = np.zeros((lines, 0), np.int64)
        self.firsts = self.counts = NONE
        self.used = self.alive = 0

    def take(self, keys: Int64s) -> tuple[Int64s, Int64s]:
        """Return the items of these sorted, distinct keys, and how many each has."""
        self.firsts, self.counts = (grown(each, int(keys[-1]) + 1, 0) for each in (self.firsts, self.counts))
        counts = self.counts[keys]
        self.counts[keys], self.alive = 0, self.alive - int(counts.sum())
        return self.heap.take(spread(self.firsts[keys], counts), axis=1), counts

    def put(self, keys: Int64s, items: Int64s, counts: Int64s) -> None:
        """The keys must have been taken."""
        size, room = items.shape[1], self.heap.shape[1]
        if self.used + size > room or room > 8 * (self.alive + size) + _SMALL:
            kept = self.heap.take(spread(self.firsts, self.counts), axis=1)
            self.heap = np.zeros((len(kept), 2 * (self.alive + size)), np.int64)
            self.heap[:, : self.alive] = kept
            self.firsts, self.used = np.cumsum(self.counts) - self.counts, self.alive
        self.heap[:, self.used : self.used + size] = items
        self.firsts[keys], self.counts[keys] = self.used + np.cumsum(counts) - counts, counts
        self.used, self.alive = self.used + size, self.alive + size
