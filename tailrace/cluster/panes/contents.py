"""How much each partition holds, as of its last report. So nobody waits for a worker to learn a size."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from tailrace.engine.shared.pane_store import LANE, PaneStore
from tailrace.engine.shared.reading import Reading
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import PaneGrid
from tailrace.state.arrays import distinct
from tailrace.state.parts import Part

_STRETCH = np.dtype([(name, np.int64) for name in ("lane", "start", "end", "rows", "bytes")])
"""A lane's share of one piece of a store. Its partials are taken to be spread evenly over the places [start, end)."""
NO_STRETCHES = np.empty(0, _STRETCH)


class Counter:
    """In a worker. It reads each piece of a store only once."""

    def __init__(self) -> None:
        self._counts: dict[tuple[Part, tuple[int, ...]], Int64s] = {}

    def stretches(self, stores: Mapping[PaneGrid, PaneStore]) -> np.ndarray:
        known, self._counts, found = self._counts, {}, [NO_STRETCHES]
        for grid, store in stores.items():
            for piece in store.rows.pieces:
                if len(store.lanes) == 1:
                    lanes, rows = np.array(list(store.lanes)), np.array([len(piece)])
                else:
                    if (counts := known.get(key := (piece.part, piece.bounds))) is None:
                        counts = np.bincount(instants(piece.run().rows[LANE.name]))
                    self._counts[key] = counts
                    rows = counts[lanes := np.flatnonzero(counts)]
                found.append(own := np.empty(len(lanes), _STRETCH))
                own["lane"], own["start"], own["end"] = lanes, piece.first_key, piece.last_key + grid.width
                own["rows"], own["bytes"] = rows, rows * piece.nbytes // len(piece)
        return np.concatenate(found)


class Contents:
    """In the runtime. It never changes, so any thread may read it."""

    def __init__(self, by_partition: Iterable[np.ndarray]) -> None:
        self.by_partition = tuple(by_partition)

    def updated(self, news: Mapping[int, np.ndarray]) -> "Contents":
        return Contents(news.get(partition, each) for partition, each in enumerate(self.by_partition))

    def without(self, lane: int) -> "Contents":
        return Contents(each[each["lane"] != lane] for each in self.by_partition)

    @cached_property
    def nbytes(self) -> int:
        return int(self._all["bytes"].sum())

    def bytes_from(self, places: Mapping[int, int]) -> int:
        """Take a place for each lane that is to count."""
        if not places:
            return 0
        lanes = np.array(sorted(places))
        own = self._all[np.isin(self._all["lane"], lanes)]
        lows = np.array([places[lane] for lane in lanes.tolist()])[np.searchsorted(lanes, own["lane"])]
        shares = (own["end"] - np.clip(lows, own["start"], own["end"])) / (own["end"] - own["start"])
        return int((own["bytes"] * shares).sum())

    def read_by(self, reading: Reading) -> tuple[list[int], int]:
        """Return the partitions in which these ticks may hold rows, and how many they hold at most, all told."""
        stretches, (start, end) = self._all, reading.span
        ticks = np.bincount(reading.lanes, minlength=int(stretches["lane"].max(initial=0)) + 1)[stretches["lane"]]
        rows = stretches["rows"] * ticks * ((stretches["start"] < end) & (start < stretches["end"]))
        return distinct(self._partitions[rows > 0]).tolist(), int(rows.sum())

    @cached_property
    def _all(self) -> np.ndarray:
        return np.concatenate(self.by_partition)

    @cached_property
    def _partitions(self) -> Int64s:
        return np.repeat(np.arange(len(self.by_partition)), [len(each) for each in self.by_partition])
