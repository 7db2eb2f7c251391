"""A relation between small numbers, for following it from many of them at once."""

from collections.abc import Iterator

import numpy as np

from tailrace.model.times import Int64s
from tailrace.state.arrays import spread, stable_order, starts_run


class Fanout:
    """Each of `sources`, which are below `size`, leads to the target beside it.

    >>> [each.tolist() for each in Fanout(np.array([2, 0, 2]), np.array([7, 8, 9]), 3).follow(np.array([1, 2, 0]))]
    [[1, 1, 2], [7, 9, 8]]
    """

    def __init__(self, sources: Int64s, targets: Int64s, size: int) -> None:
        order = stable_order(sources)
        self.sources, self.targets, self.size = sources[order], targets[order], size
        self.counts = np.bincount(sources, minlength=size)
        self.widest = int(self.counts.max(initial=0))
        self._firsts = np.cumsum(self.counts) - self.counts

    @property
    def converges(self) -> bool:
        """Do two sources lead to the same target?"""
        return not starts_run(np.sort(self.targets)).all()

    def follow(self, values: Int64s) -> tuple[Int64s, Int64s]:
        """Return, for each way on from these sources, the index of its source and its target."""
        counts = self.counts[values]
        if self.widest <= 1:
            which = np.flatnonzero(counts)
            return which, self.targets[self._firsts[values[which]]]
        return np.repeat(np.arange(len(values)), counts), self.targets[spread(self._firsts[values], counts)]


def runs(sizes: Int64s, most: int) -> Iterator[slice]:
    """Cut items into runs whose sizes add up to at most this. A larger item is a run of its own.

    >>> [(each.start, each.stop) for each in runs(np.array([2, 2, 9, 1]), 5)]
    [(0, 2), (2, 3), (3, 4)]
    """
    totals, start = sizes.cumsum(), 0
    while start < len(sizes):
        done = totals[start - 1] if start else 0
        end = max(start + 1, int(totals.searchsorted(done + most, side="right")))
        yield slice(start, end)
        start = end
