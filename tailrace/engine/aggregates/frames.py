"""OVER along a stream: each row's partial aggregates over its own frame."""

import numpy as np
import pyarrow as pa

from tailrace.engine.aggregates.aggregator import Aggregator
from tailrace.engine.aggregates.folds import PICKS, Count, Values, monoid_for
from tailrace.engine.aggregates.frame_starts import FewRowsBack, FrameStarts, Runs, SinceFirst, TimeBack
from tailrace.engine.windows.kinds import new_window
from tailrace.engine.windows.windows import PARTITION, TIME, Arrivals, Beat
from tailrace.model.times import NO_TIME, Int64s, Span
from tailrace.plan.partials import Fold, Grouping
from tailrace.plan.plans import KEY, Running
from tailrace.plan.windows import LastRows, Range
from tailrace.state.arrays import NONE, grown, stable_order
from tailrace.state.keys import KeyCodes
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import ALREADY, NEVER, NO_SPANS, Spans, Store

# Every key has room for this many rows, whether it has them or not.
_FEW_ROWS = 16


class Frames(Stateful):
    def partials(self, measured: pa.Table, times: Int64s, floor: int) -> tuple[pa.Table, Int64s]:
        """Take some rows, which all count. Return their partials in any order, and the row that each is for.

        Each key's times never fall, and no later row is before `floor`.
        """
        raise NotImplementedError

    def newest(self, keys: pa.ChunkedArray) -> Int64s:
        """Return the time of each key's newest row. If that is before the floor, any such time will do."""
        raise NotImplementedError


class _ByCode(Frames):
    STATE = stored("codes", "times")

    def __init__(self) -> None:
        self.codes = KeyCodes()
        self.times = NONE
        """By code, that of the key's newest row."""

    def newest(self, keys: pa.ChunkedArray) -> Int64s:
        codes = self.codes.find(keys)
        return np.where(codes < 0, NO_TIME, self.times[codes]) if len(self.times) else np.full(len(codes), NO_TIME)

    def _encode(self, measured: pa.Table, times: Int64s) -> Int64s:
        codes = self.codes.encode(measured[KEY])
        self.times = grown(self.times, self.codes.size, NO_TIME)
        np.maximum.at(self.times, codes, times)
        return codes


def new_frames(running: Running, no_rows: pa.Table) -> Frames:
    frame, grouping = running.frame, running.grouping
    if frame.keeps_all:
        return _FromTotals(grouping, SinceFirst())
    if all(fold in PICKS or isinstance(monoid_for(fold, column.type), Count) for column, fold in grouping.partials):
        if isinstance(frame.extent, Range):
            return _FromTotals(grouping, TimeBack(frame.extent.span, frame.zone))
        if isinstance(frame.extent, LastRows) and 1 < frame.extent.count <= _FEW_ROWS:
            return _FromTotals(grouping, FewRowsBack(frame.extent.count - 1))
    if isinstance(frame.extent, Range):
        return _FromTimes(running, frame.extent.span, no_rows)
    return _FromWindow(running, no_rows)


class _FromTotals(_ByCode):
    """A frame is its key's running totals, less what they were before its first row. No row between is looked at.

    Unless frames start at a key's first row, the totals must be whole numbers. Those may wrap around.
    """

    STATE = stored("starts", "totals", "store")

    def __init__(self, grouping: Grouping, starts: FrameStarts) -> None:
        super().__init__()
        self._partials = grouping.partials
        self._monoids = {c.name: monoid_for(fold, c.type) for c, fold in grouping.partials if fold not in PICKS}
        self._subtracts = not isinstance(starts, SinceFirst)
        self.starts = starts
        self.totals = [monoid.identity[:, :0] for monoid in self._monoids.values()]
        self.store = Store()
        """Of each row that a frame may yet start at: what FIRST picks, and the totals before it."""

    def partials(self, measured: pa.Table, times: Int64s, floor: int) -> tuple[pa.Table, Int64s]:
        runs = Runs.of(self._encode(measured, times))
        kept = {"#row": pa.nulls(len(times))} | {c.name: measured[c.name] for c, f in self._partials if f is Fold.FIRST}
        totals = {}
        for index, (name, monoid) in enumerate(self._monoids.items()):
            own = monoid.lift(measured[name].combine_chunks()).take(runs.order, axis=1)
            totals[name] = self._add_up(index, name, own, runs)
            if self._subtracts:
                before = np.empty_like(own)
                before[:, runs.order] = totals[name] - own
                kept |= {f"{name} {part}": values for part, values in enumerate(before)}
        found = self.starts.find(runs, self.store.add(pa.table(kept)), times, floor)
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


class _FromTimes(_ByCode):
    """Any frame of time. The keys are an aggregator's groups, and each row is a tick."""

    STATE = stored("starts", "store", "aggregator")

    def __init__(self, running: Running, span: Span, no_rows: pa.Table) -> None:
        super().__init__()
        self._names = [column.name for column, _ in running.grouping.partials]
        self.starts = TimeBack(span, running.frame.zone)
        self.store = Store()
        self.aggregator = Aggregator(running.grouping, self.store, no_rows)

    def partials(self, measured: pa.Table, times: Int64s, floor: int) -> tuple[pa.Table, Int64s]:
        _, gone, gone_at = self.starts.enter(self._encode(measured, times), times)
        dropped, idle_keys = self.starts.drop(floor)
        self.codes.release(idle_keys)
        # The rows that are dropped leave at one more tick.
        gone, gone_at = np.append(gone, dropped), np.append(gone_at, np.full(len(dropped), len(times)))
        ids = self.store.add(measured)
        new = Spans(ids, np.arange(len(ids)), np.full(len(ids), NEVER))
        new.leave[gone[gone >= ids[0]] - ids[0]] = gone_at[gone >= ids[0]]
        old = np.flatnonzero(gone < ids[0])
        old = old[stable_order(gone[old])]
        spans = Spans(gone[old], np.full(len(old), ALREADY), gone_at[old]) + new
        partials, entered = _at_entry(self.aggregator, spans, len(ids) + 1, self._names)
        self.store.settle(spans, gone)
        return partials, entered - ids[0]


class _FromWindow(Frames):
    """Any frame of rows is an eager window whose groups are the keys."""

    STATE = stored("store", "window", "aggregator")

    def __init__(self, running: Running, no_rows: pa.Table) -> None:
        self._names = [column.name for column, _ in running.grouping.partials]
        self.store = Store()
        self.window = new_window(running.frame, self.store, stamped_at_end=False)
        self.aggregator = Aggregator(running.grouping, self.store, no_rows)

    def partials(self, measured: pa.Table, times: Int64s, floor: int) -> tuple[pa.Table, Int64s]:
        ids = self.store.add(measured.append_column(PARTITION, measured[KEY]).append_column(TIME, pa.array(times)))
        ticks = np.arange(len(ids))
        moves = self.window.move(Arrivals(ids, ticks), Beat(times, times, ticks, 0))
        partials, entered = _at_entry(self.aggregator, moves.spans, len(ticks), self._names)
        self.store.settle(moves.spans, moves.gone)
        return partials, entered - ids[0]

    def newest(self, keys: pa.ChunkedArray) -> Int64s:
        return self.window.newest(keys)


def _at_entry(aggregator: Aggregator, moved: Spans, tick_count: int, names: list[str]) -> tuple[pa.Table, Int64s]:
    """Return the partials that groups have as rows enter them, and the ids of those rows."""
    regrouped = aggregator.regroup(moved, tick_count)
    # Versions are made in order of group, and read in that order, which is far faster than at random.
    partials = aggregator.versions.take(regrouped.made, names)
    aggregator.versions.settle(regrouped.spans, regrouped.gone)
    return partials, regrouped.entered
