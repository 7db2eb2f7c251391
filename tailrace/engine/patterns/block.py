"""The rows of MATCH_RECOGNIZE: by key on shelves between beats, and in one block for the keys that a beat touches."""

import numpy as np

from tailrace.kernels.automaton import PASSED
from tailrace.kernels.ordering import copy_ranges
from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, grown
from tailrace.state.stateful import Stateful, stored

_SMALL_HEAP = 1024
LINES = 8
"""How many a block has. Their order is part of the stored format."""


class Block:
    """A row's position is its column in `lines`, which have its own facts, and those of the attempt that starts at it.

    `meets` has a bit for each variable that it may be mapped to, and `faults` for those of them where that is an error.
    Key i has the positions [firsts[i], afters[i]), first those kept and then the new. `owners` has each position's i.
    """

    def __init__(self, lines: Int64s, counts: Int64s) -> None:
        self.lines = lines
        self.ids, self.times, self.meets, self.faults, self.is_covered, self.status, self.lengths, self.marks = lines
        self.afters = np.cumsum(counts)
        self.firsts, self.owners = self.afters - counts, np.repeat(np.arange(len(counts)), counts)

    def __len__(self) -> int:
        return len(self.owners)

    def heads(self) -> Int64s:
        """Return each key's first attempt that the search has not gone beyond."""
        return self.firsts + self.count_by_key(np.flatnonzero(self.status == PASSED))

    def count_by_key(self, positions: Int64s) -> Int64s:
        return np.bincount(self.owners[positions], minlength=len(self.firsts))


class Shelves(Stateful):
    """A list for each key, taken out and put back for many keys at once, at a cost that follows those keys alone.

    An item is a column of `lines` numbers. Lists are put at the end of the heap, which is swept when it is full.
    """

    STATE = stored("heap", "firsts", "counts", "used", "alive")

    def __init__(self, lines: int) -> None:
        self.heap = np.zeros((lines, 0), np.int64)
        self.firsts = self.counts = NONE
        self.used = self.alive = 0

    def take(self, keys: Int64s, room: Int64s | int = 0) -> tuple[Int64s, Int64s]:
        """Return the items of these sorted, distinct keys, with `room` of zeros after each key's, and their counts."""
        self.firsts, self.counts = (grown(each, int(keys[-1]) + 1, 0) for each in (self.firsts, self.counts))
        counts = self.counts[keys]
        self.counts[keys], self.alive = 0, self.alive - int(counts.sum())
        afters = np.cumsum(counts + room)
        items = np.zeros((len(self.heap), afters[-1]), np.int64)
        copy_ranges(len(items), self.heap, self.firsts[keys], counts, items, afters - counts - room)
        return items, counts

    def put(self, keys: Int64s, items: Int64s, firsts: Int64s, counts: Int64s) -> None:
        """Give each key a range of the items. The keys must have been taken."""
        size, (height, room) = int(counts.sum()), self.heap.shape
        if self.used + size > room or room > 8 * (self.alive + size) + _SMALL_HEAP:
            heap, places = np.zeros((height, 2 * (self.alive + size)), np.int64), np.cumsum(self.counts) - self.counts
            copy_ranges(height, self.heap, self.firsts, self.counts, heap, places)
            self.heap, self.firsts, self.used = heap, places, self.alive
        places = self.used + np.cumsum(counts) - counts
        copy_ranges(height, np.ascontiguousarray(items), firsts, counts, self.heap, places)
        self.firsts[keys], self.counts[keys] = places, counts
        self.used, self.alive = self.used + size, self.alive + size
