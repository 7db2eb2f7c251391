"""Merging the partitions of a topic by time, each in its own order.

    partition 0   1  4  7          more is unread
    partition 1   2  3  9  12      more is unread
    partition 2   5                caught up
    released      1  2  3  4  5  7

A partition's frontier is a time that its unread entries are taken not to be older than. Entries are released up to the
earliest frontier. Reading an entry moves the frontier to its time. So that a quiet partition does not hold the others
back, being caught up moves it too: if a partition has been read to the end that it had at some moment, it has nothing
older than what the other partitions had shown before that moment.
"""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from tailrace.model.times import NO_TIME, Int64s


@dataclass
class _Queue:
    times: Int64s = field(default_factory=lambda: np.empty(0, np.int64))
    """Of the entries that are held. Each is raised to the newest before it, which keeps the partition's order."""
    newest: int = NO_TIME
    caught_up_to: int = NO_TIME

    @property
    def frontier(self) -> int:
        return max(self.newest, self.caught_up_to)


@dataclass(frozen=True)
class Release:
    """Take `counts[p]` entries from the front of each partition p, one partition after another, then put in `order`."""

    counts: dict[int, int]
    order: Int64s


class TimeMerge:
    """It holds only times. An entry with NO_TIME follows the one before it in its partition.

    `skew` is how many seconds a message may reach its partition after a newer one has been read from another.

    >>> merge = TimeMerge(skew=0.1)
    >>> merge.add(0, np.array([1, 4, 7]), now=0.0)
    >>> merge.add(1, np.array([2, 3, 9]), now=0.0)
    >>> merge.release(most=100)
    Release(counts={0: 3, 1: 2}, order=array([0, 3, 4, 1, 2]))
    """

    def __init__(self, skew: float) -> None:
        self._skew = skew
        self._queues: dict[int, _Queue] = {}
        self._recent: deque[tuple[float, int]] = deque()
        """When entries were added, and their newest time."""
        self._settled = NO_TIME

    def include(self, partition: int) -> None:
        self._queues.setdefault(partition, _Queue())

    def add(self, partition: int, times: Int64s, now: float) -> None:
        if not len(times):
            return
        self.include(partition)
        queue = self._queues[partition]
        raised = np.maximum(np.maximum.accumulate(times), queue.newest)
        queue.times, queue.newest = np.concatenate((queue.times, raised)), int(raised[-1])
        self._recent.append((now, queue.newest))

    def settled_time(self, now: float) -> int:
        """Return the newest time that was added at least `skew` ago. By now the broker has all that is older."""
        while self._recent and self._recent[0][0] <= now - self._skew:
            self._settled = max(self._settled, self._recent.popleft()[1])
        return self._settled

    def catch_up(self, partition: int, settled_time: int) -> None:
        """The partition has been read to an end that it had after `settled_time` was returned."""
        self._queues[partition].caught_up_to = settled_time

    def release(self, most: int) -> Release | None:
        frontier = min((queue.frontier for queue in self._queues.values()), default=NO_TIME)
        due = {
            partition: queue.times[: min(most, int(np.searchsorted(queue.times, frontier, side="right")))]
            for partition, queue in self._queues.items()
            if len(queue.times) and queue.times[0] <= frontier
        }
        if not due:
            return None
        owners = np.repeat(np.arange(len(due)), [len(times) for times in due.values()])
        chosen = np.argsort(np.concatenate(list(due.values())), kind="stable")[:most]
        counts = dict(zip(due, np.bincount(owners[chosen], minlength=len(due)).tolist(), strict=True))
        for partition, count in counts.items():
            self._queues[partition].times = self._queues[partition].times[count:]
        return Release(counts, order=np.searchsorted(np.sort(chosen), chosen))
