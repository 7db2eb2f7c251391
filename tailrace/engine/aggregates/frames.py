"""OVER along a stream: each row's partial aggregates over its own frame."""

import numpy as np
import pyarrow as pa

from tailrace.engine.aggregates.aggregator import Aggregator
from tailrace.engine.aggregates.folds import PICKS, Count, Values, monoid_for
from tailrace.engine.aggregates.frame_starts import FewRowsBack, FrameStarts, Runs, SinceFirst, TimeBack
from tailrace.engine.windows.kinds import new_window
from tailrace.engine.windows.windows import PARTITION, Arrivals, Beat
from tailrace.model.times import Int64s
from tailrace.plan.partials import Fold, Grouping
from tailrace.plan.plans import KEY, Running
from tailrace.plan.windows import LastRows, Range
from tailrace.state.arrays import grown
from tailrace.state.keys import KeyCodes
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import NO_SPANS, Store

# Every key has room for this many rows, whether it has them or not.
_FEW_ROWS = 16


class Frames(Stateful):
    def partials(self, measured: pa.Table, times: Int64s) -> tuple[pa.Table, Int64s]:
        """Take some rows, which all count. Return their partials in any order, and the row that each is for."""
        raise NotImplementedError


def new_frames(running: Running, no_rows: pa.Table) -> Frames:
    frame, grouping = running.frame, running.grouping
    if frame.keeps_all:
        return _FromTotals(grouping, SinceFirst())
    if all(fold in PICKS or isinstance(monoid_for(fold, column.type), Count) for column, fold in grouping.partials):
        if isinstance(frame.extent, Range):
            return _FromTotals(grouping, TimeBack(frame.extent.span, frame.zone))
        if isinstance(frame.extent, LastRows) and 1 < frame.extent.count <= _FEW_ROWS:
            return _FromTotals(grouping, FewRowsBack(frame.extent.count - 1))
    return _FromWindow(running, no_rows)


class _FromTotals(Frames):
    """A frame is its key's running totals, less what they were before its first row. No row between is looked at.

    Unless frames start at a key's first row, the totals must be whole numbers. Those may wrap around.
    """

    STATE = stored("starts", "codes", "totals", "store")

    def __init__(self, grouping: Grouping, starts: FrameStarts) -> None:
        self._partials = grouping.partials
        self._monoids = {c.name: monoid_for(fold, c.type) for c, fold in grouping.partials if fold not in PICKS}
        self._subtracts = not isinstance(starts, SinceFirst)
        self.starts = starts
        self.codes = KeyCodes()
        self.totals = [monoid.identity[:, :0] for monoid in self._monoids.values()]
        self.store = Store()
        """Of each row that a frame may yet start at: what FIRST picks, and the totals before it."""

    def partials(self, measured: pa.Table, times: Int64s) -> tuple[pa.Table, Int64s]:
        runs = Runs.of(self.codes.encode(measured[KEY]))
        kept = {"#row": pa.nulls(len(times))} | {c.name: measured[c.name] for c, f in self._partials if f is Fold.FIRST}
        totals = {}
        for index, (name, monoid) in enumerate(self._monoids.items()):
            own = monoid.lift(measured[name].combine_chunks()).take(runs.order, axis=1)
            totals[name] = self._add_up(index, name, own, runs)
            if self._subtracts:
                before = np.empty_like(own)
                before[:, runs.order] = totals[name] - own
                kept |= {f"{name} {part}": values for part, values in enumerate(before)}
        found = self.starts.find(runs, self.store.add(pa.table(kept)), times)
        starts, columns = self.store.take(found.starts), {}
        self.store.settle(NO_SPANS, found.gone)
        self.codes.release(found.idle_keys)
        for column, fold in self._partials:
            if fold in PICKS:
                values = starts[column.name] if fold is Fold.FIRST else measured[column.name].take(runs.order)
            else:
                total = totals[column.name]
                if self._subtracts:
                    for part in range(len(total)):
                        total[part] -= starts[f"{column.name} {part}"].to_numpy()
                values = self._monoids[column.name].lower(total)
            columns[column.name] = values.cast(column.type.arrow)
        return pa.table(columns), runs.order

    def _add_up(self, index: int, name: str, own: Values, runs: Runs) -> Values:
        monoid = self._monoids[name]
        self.totals[index] = by_key = grown(self.totals[index], self.codes.size, monoid.identity)
        in_batch = monoid.ranges(own, runs.first, np.arange(1, len(runs.first) + 1))
        totals = monoid.combine(by_key.take(runs.codes, axis=1), in_batch)
        by_key[:, runs.codes[runs.is_last]] = totals[:, runs.is_last]
        return totals


class _FromWindow(Frames):
    """Any frame is an eager window whose groups are the keys."""

    STATE = stored("store", "window", "aggregator")

    def __init__(self, running: Running, no_rows: pa.Table) -> None:
        self._names = [column.name for column, _ in running.grouping.partials]
        self.store = Store()
        self.window = new_window(running.frame, self.store, stamped_at_end=False)
        self.aggregator = Aggregator(running.grouping, self.store, no_rows)

    def partials(self, measured: pa.Table, times: Int64s) -> tuple[pa.Table, Int64s]:
        ids = self.store.add(measured.append_column(PARTITION, measured[KEY]))
        ticks = np.arange(len(ids))
        moves = self.window.move(Arrivals(ids, ticks), Beat(times, times, ticks, 0))
        regrouped = self.aggregator.regroup(moves.spans, len(ticks))
        # Versions are made in order of group, and read in that order, which is far faster than at random.
        partials = self.aggregator.versions.take(regrouped.made, self._names)
        self.aggregator.versions.settle(regrouped.spans, regrouped.gone)
        self.store.settle(moves.spans, moves.gone)
        return partials, regrouped.entered - ids[0]
