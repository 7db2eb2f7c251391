"""Which rows of shared state each tick holds, and which ticks hold a fault."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa

from tailrace.engine.shared.window_state import PLACE, Spoiled, View
from tailrace.engine.ticks.evaluation import Slices, Ticks
from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s
from tailrace.state.arrays import distinct, stable_order


@dataclass(frozen=True)
class Reading:
    """Each of the ticks reads one of the `lanes`, from one of the `first_rows` on."""

    ticks: Ticks
    lanes: Int64s
    first_rows: Int64s

    @property
    def span(self) -> tuple[int, int]:
        return int(self.ticks.starts.min()), int(self.ticks.ends.max())

    def picked(self, which: slice | Int64s) -> "Reading":
        return Reading(self.ticks.picked(which), self.lanes[which], self.first_rows[which])

    def by_first_row(self, view: View) -> Iterator[tuple["Reading", View]]:
        """A query sees no row before its first. Those can be cut off a window, unless some rows were behind."""
        if not self.first_rows.any() or (not view.faults and view.has_rising_cqseqs):
            yield self, view
            return
        # Queries that see all rows share a call.
        least = min([view.least_cqseq, *(cqseq for _, _, cqseq in view.faults)])
        first_rows = np.where(self.first_rows <= least, 0, self.first_rows)
        for first_row in distinct(first_rows).tolist():
            own = np.flatnonzero(first_rows == first_row)
            yield Reading(self.ticks.picked(own), self.lanes[own], 0 * own), view.since(first_row)

    def held(self, view: View, names: list[str]) -> Slices:
        """Return these columns of each tick's rows. Both this and the view come from `by_first_row`."""
        rows, first_rows = view.rows.select(names), self.first_rows
        first = np.maximum(
            view.count_below(PLACE, self.ticks.starts), view.count_below(CQSEQ, first_rows) if first_rows.any() else 0
        )
        after = np.maximum(view.count_below(PLACE, self.ticks.ends), first)
        if view.lanes is None:
            return Slices(rows, first, after)
        order = stable_order(view.lanes)
        return by_lane(rows, view.lanes[order] * len(rows) + order, self.lanes, first, after)

    def errors(self, faults: Mapping[Spoiled, SqlError]) -> dict[int, SqlError]:
        """Return, by index, the first error in each tick's window."""
        errors: dict[int, SqlError] = {}
        starts, ends = self.ticks.starts, self.ticks.ends
        for lane, group in groupby(sorted(faults), lambda spoiled: spoiled[0]):
            spoiled, own = list(group), np.flatnonzero(self.lanes == lane)
            _, places, cqseqs = np.array(spoiled).T
            first = np.maximum(np.searchsorted(places, starts[own]), np.searchsorted(cqseqs, self.first_rows[own]))
            hit = first < np.searchsorted(places, ends[own])
            errors |= {
                tick: faults[spoiled[at]] for tick, at in zip(own[hit].tolist(), first[hit].tolist(), strict=True)
            }
        return errors


def by_lane(rows: pa.Table, keys: Int64s, lanes: Int64s, first: Int64s, after: Int64s) -> Slices:
    """`keys` are the sorted numbers `lane * row_count + row`. A tick holds its lane's rows in [first, after)."""
    count = max(rows.num_rows, 1)
    first, after = np.searchsorted(keys, (lanes * count + first, lanes * count + after))
    return Slices(rows, first, after, keys % count)
