"""The window that holds each key's last rows."""

import numpy as np
import pyarrow as pa

from tailrace.engine.windows.windows import PARTITION, TIME, Arrivals, Beat, Moves, Slider, first_above
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.plan.windows import LastRows, Window
from tailrace.state.arrays import NONE, distinct, stable_order
from tailrace.state.index import Index, index_of, with_earlier_rows
from tailrace.state.keys import KeyCodes
from tailrace.state.stateful import stored
from tailrace.state.store import ALREADY, NEVER, NO_SPANS, Spans, Store


class LastRowsByKey(Slider):
    """PARTITION BY ... VISIBLE n ROWS: a row also leaves when the nth after it of its key enters."""

    STATE = stored("codes", "index", behind="_behind")

    def __init__(self, window: Window, store: Store, stamped_at_end: bool, needs_starts: bool) -> None:
        super().__init__(window, store, stamped_at_end)
        self._needs_starts = needs_starts
        self._latest = NO_SPANS
        self._behind = NONE
        """Under WITHIN, the rows that were behind. They are too old before the rows around them are."""
        self.codes = KeyCodes()
        self.index = index_of(store.alive)

    def move(self, arrivals: Arrivals, beat: Beat) -> Moves:
        if self._keeps_places and beat.own_times is not None:
            is_behind = beat.times_of(arrivals.positions) < beat.times[arrivals.positions]
            self._behind = np.append(self._behind, arrivals.ids[is_behind])
        return super().move(arrivals, beat)

    def newest(self, keys: pa.ChunkedArray) -> Int64s:
        return newest_by_key(self.codes.find(keys), self.index, self._store)

    def _own_places(self, ids: Int64s) -> Int64s:
        return instants(self._store.take(ids, [TIME])[TIME]) - self._lag

    def _too_old(self, edges: Int64s | None) -> tuple[Int64s, Int64s]:
        """Return the rows that were behind and leave at these ticks, and the tick of each."""
        if edges is None or not len(self._behind):
            return NONE, NONE
        ids = self._behind[self._store.alive(self._behind)]
        ticks = first_above(np.maximum.accumulate(edges), self._own_places(ids))
        self._behind = ids[ticks == NEVER]
        return ids[ticks != NEVER], ticks[ticks != NEVER]

    def _spans(self, edges: Int64s | None, first: Int64s, after: Int64s) -> tuple[Spans, Int64s]:
        assert isinstance(self._window.extent, LastRows)
        count, new_ids = self._window.extent.count, np.arange(self.after, after[-1])
        new_codes = self.codes.encode(self._store.take(new_ids, [PARTITION])[PARTITION])
        ids, codes = with_earlier_rows(self.index, new_ids, new_codes)
        old_ids = ids[: len(ids) - len(new_ids)]
        order = stable_order(codes)
        displaced_by = np.full(len(ids), NEVER)
        same_key = codes[order[count:]] == codes[order[:-count]]
        displaced_by[order[:-count][same_key]] = ids[order[count:][same_key]]

        expired, (old, old_at) = np.arange(self.first, min(first[-1], self.after)), self._too_old(edges)
        expired = np.union1d(expired, old[old < self.after]) if len(old) else expired
        expired = np.setdiff1d(expired[self._store.alive(expired)], old_ids, assume_unique=True)
        ids, displaced_by = np.append(expired, ids), np.append(np.full(len(expired), NEVER), displaced_by)
        leave = np.minimum(first_above(after, displaced_by), first_above(first, ids))
        spans = Spans(ids, self._entering(ids, after), leave)
        if len(expired):
            spans = spans[np.argsort(ids, kind="stable")]
        np.minimum.at(spans.leave, np.searchsorted(spans.ids, old), old_at)
        stays = spans.leave[len(expired) + len(old_ids) :] == NEVER
        if self.index.add(new_codes[stays], new_ids[stays]):
            self.codes.release_all_but(self.index.distinct_keys())
        self._latest = spans[(spans.enter < spans.leave) & ((spans.enter != ALREADY) | (spans.leave != NEVER))]
        return self._latest, spans.ids[spans.leave != NEVER]

    def _starts(self, edges: Int64s | None, first: Int64s, after: Int64s) -> Int64s:
        """Finding the oldest row means looking at all of them, so it is done only for a query that asks."""
        starts = np.full(len(first), NO_TIME)
        if self._needs_starts and len((spans := self._store.with_the_rest(self._latest)).ids):
            spans, ticks = spans[np.argsort(spans.ids)], np.arange(len(first))
            oldest = np.minimum(np.searchsorted(np.maximum.accumulate(spans.leave), ticks, "right"), len(spans.ids) - 1)
            held = (spans.enter[oldest] <= ticks) & (ticks < spans.leave[oldest])
            starts[held] = instants(self._store.take(spans.ids[oldest[held]], [TIME])[TIME])
        return starts


def newest_by_key(codes: Int64s, index: Index, store: Store) -> Int64s:
    """Return the time of the newest indexed row with each code, or NO_TIME."""
    touched = distinct(codes)
    (which, ids), newest = index.find(touched), np.full(len(touched), NO_TIME)
    if len(ids):
        np.maximum.at(newest, which, instants(store.take(ids, [TIME])[TIME]))
    return newest[np.searchsorted(touched, codes)]
