"""How many rows a stream has shed, by their time."""

import numpy as np
import pyarrow as pa

from tailrace.model.times import Int64s, instants

MAX_ENTRIES = 65_536


class ShedLog:
    """Times are rounded down to a multiple of `grain`. When it is full, the older half becomes half as fine."""

    def __init__(self, grain: int, saved: pa.Table | None = None) -> None:
        self._grain = grain
        self._times: Int64s = instants(saved["time"]) if saved else np.empty(0, np.int64)
        self._before: Int64s = np.append(0, np.cumsum(instants(saved["count"]) if saved else self._times))

    def add(self, times: Int64s) -> None:
        """Take each shed row's time."""
        counts = np.ones(len(times), np.int64)
        times, counts = np.append(self._times, times - times % self._grain), np.append(np.diff(self._before), counts)
        order = np.argsort(times, kind="stable")
        times, starts = times[order], np.flatnonzero(np.diff(times[order], prepend=times.min(initial=0) - 1))
        while len(starts) > MAX_ENTRIES:
            starts = np.append(starts[: len(starts) // 2 : 2], starts[len(starts) // 2 :])
        totals = np.append(0, np.cumsum(counts[order]))
        self._times, self._before = times[starts], np.append(totals[starts], totals[-1])

    def between(self, starts: Int64s, ends: Int64s) -> Int64s:
        """
        >>> log = ShedLog(10)
        >>> log.add(np.array([3, 25, 14, 11]))
        >>> log.between(np.array([0, 10, 30]), np.array([20, 30, 40])).tolist()
        [3, 3, 0]
        """
        return self._before[np.searchsorted(self._times, ends)] - self._before[np.searchsorted(self._times, starts)]

    def save(self) -> pa.Table:
        return pa.table({"time": self._times, "count": np.diff(self._before)})
