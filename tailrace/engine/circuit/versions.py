"""The versions that groups go through in one delta."""

import numpy as np

from tailrace.model.times import Int64s
from tailrace.state.arrays import starts_run


class Versions:
    """Each group has a version from before the delta, and one for each tick at which it changes.

    changes    group 0 at 3, at 3, at 5    group 1 at 4
    versions   0: before  1: at 3  2: at 5    3: before  4: at 4
    """

    def __init__(self, groups: Int64s, ticks: Int64s) -> None:
        """The changes are sorted by group and then by tick. No group's number is skipped."""
        is_new = starts_run(groups) | starts_run(ticks)
        self.of_changes = np.cumsum(is_new) + groups
        sizes = np.bincount(groups[is_new]) + 1
        self.lasts = np.cumsum(sizes) - 1
        self.befores = self.lasts - sizes + 1
        self.groups = np.repeat(np.arange(len(sizes)), sizes)
        self.firsts = self.befores[self.groups]
        self.later = self.of_changes[is_new]
        """All versions but those from before."""
        self.ticks = np.full(len(self.groups), -1)
        self.ticks[self.later] = ticks[is_new]

    def __len__(self) -> int:
        return len(self.groups)

    def at(self, groups: Int64s, ticks: Int64s) -> Int64s:
        """Return the versions that these groups get at these ticks."""
        span = int(self.ticks.max()) + 2
        return np.searchsorted(self.groups * span + self.ticks, groups * span + ticks)
