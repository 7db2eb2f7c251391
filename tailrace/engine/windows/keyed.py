"""Windows of which each tick holds one key's rows alone: sessions, and a partition that advances by rows."""

import numpy as np
import pyarrow as pa

from tailrace.engine.windows.last_rows import newest_by_key
from tailrace.engine.windows.windows import MAX_BEAT_ROWS, PARTITION, TIME, Arrivals, Beat, Moves, WindowOperator
from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.plan.windows import Landmark, LastRows, Session, Window
from tailrace.state.arrays import NONE, distinct, ends_run, grown, run_starts, spread, stable_order, starts_run
from tailrace.state.index import index_of, with_earlier_rows
from tailrace.state.keys import KeyCodes
from tailrace.state.series import Series
from tailrace.state.stateful import stored
from tailrace.state.store import ALREADY, NEVER, NO_SPANS, Spans, Store

# Each tick lists its rows anew, so a beat is kept to about this many in all.
_MAX_LISTED_ROWS = 2_000_000
_ROWS_TO_ASSUME = 10_000


class _KeyedWindow(WindowOperator):
    STATE = stored("codes", "index", "shown", "retired")

    def __init__(self, window: Window, store: Store, stamped_at_end: bool) -> None:
        super().__init__(window, store, stamped_at_end)
        self.codes = KeyCodes()
        self.index = index_of(store.alive)
        self.shown = NONE
        """The rows of the latest tick. They are inside until the next."""
        self.retired = NONE
        """Those of them that no later tick needs."""

    def _encode(self, ids: Int64s) -> Int64s:
        return self.codes.encode(self._store.take(ids, [PARTITION])[PARTITION])

    def _show(self, ids: Int64s, ticks: Int64s, tick_count: int, done_with: Int64s) -> tuple[Spans, Int64s]:
        spans = NO_SPANS
        if tick_count:
            before = Spans(self.shown, np.full(len(self.shown), ALREADY), np.zeros(len(self.shown), np.int64))
            spans = before + Spans(ids, ticks, np.where(ticks == tick_count - 1, NEVER, ticks + 1))
            self.shown = ids[ticks == tick_count - 1]
        done_with = distinct(np.append(self.retired, done_with))
        still_shown = np.isin(done_with, self.shown)
        self.retired = done_with[still_shown]
        return spans, done_with[~still_shown]


class EveryKthByKey(_KeyedWindow):
    STATE = stored("since_tick", "places")

    def __init__(self, window: Window, store: Store, stamped_at_end: bool) -> None:
        super().__init__(window, store, stamped_at_end)
        assert isinstance(window.advance, int)
        self._step = window.advance
        self._count = window.extent.count if isinstance(window.extent, LastRows) else FOREVER
        self.since_tick = NONE
        """For each key, how many rows it has had since it ticked."""
        self.places = Series()

    def newest(self, keys: pa.ChunkedArray) -> Int64s:
        return newest_by_key(self.codes.find(keys), self.index, self._store)

    def most_rows(self) -> int:
        each = _ROWS_TO_ASSUME if self._count == FOREVER else self._count
        return min(MAX_BEAT_ROWS, max(1, _MAX_LISTED_ROWS * self._step // each))

    def move(self, arrivals: Arrivals, beat: Beat) -> Moves:
        new_codes = self._encode(arrivals.ids)
        self.since_tick = grown(self.since_tick, self.codes.size, 0)
        ids, codes = with_earlier_rows(self.index, arrivals.ids, new_codes)
        order, old_count = stable_order(codes), len(ids) - len(new_codes)
        ids, codes, key_start = ids[order], codes[order], run_starts(codes[order])

        new = np.flatnonzero(order >= old_count)
        nth = self.since_tick[codes[new]] + np.arange(len(new)) - run_starts(codes[new]) + 1
        self.since_tick[codes[new]] = nth % self._step
        last = new[nth % self._step == 0]
        last = last[np.argsort(ids[last])]
        positions = arrivals.positions[order[last] - old_count]
        ends = beat.times[positions]

        first = np.maximum(key_start[last], last + 1 - self._count)
        done_with = ids[: -self._count][codes[: -self._count] == codes[self._count :]]
        edges = self._left_edge(np.append(ends, beat.clock), by_row=not self._lag)
        if edges is not None:
            self.places.extend(beat.places[arrivals.positions])
            oldest, stride = self.places.search(edges), self._store.next_id + 1
            first = np.maximum(first, np.searchsorted(key_start * stride + ids, key_start[last] * stride + oldest[:-1]))
            expired = np.arange(self.places.first, oldest[-1])
            done_with = np.append(done_with, expired[self._store.alive(expired)])
            self.places.drop_before(int(oldest[-1]))
        if isinstance(extent := self._window.extent, Landmark) and not extent.reset:
            starts = np.full(len(ends), extent.at or 0)
        elif edges is None or isinstance(extent, LastRows):
            starts = instants(self._store.take(ids[first], [TIME])[TIME])
        else:
            starts = edges[:-1]

        if self.index.add(new_codes, arrivals.ids):
            self.codes.release_all_but(np.append(self.index.distinct_keys(), np.flatnonzero(self.since_tick)))
        counts = last + 1 - first
        listed = self._show(ids[spread(first, counts)], np.repeat(np.arange(len(last)), counts), len(last), done_with)
        return Moves(2 * positions + 1, ends, starts, *listed)


class Sessions(_KeyedWindow):
    """For each key's open session: the id and time of its first row, and of its last. FOREVER where it has none."""

    STATE = stored("open")

    def __init__(self, window: Window, store: Store, stamped_at_end: bool) -> None:
        super().__init__(window, store, stamped_at_end)
        assert isinstance(window.extent, Session)
        self._gap = window.extent.gap
        self.open = np.empty((4, 0), np.int64)

    def next_tick(self) -> int | None:
        last_time = int(self.open[3].min(initial=FOREVER))
        return None if last_time == FOREVER else last_time + self._gap

    def earliest(self, clock: int) -> int:
        return int(self.open[1].min(initial=clock))

    def move(self, arrivals: Arrivals, beat: Beat) -> Moves:
        new_codes, times = self._encode(arrivals.ids), beat.times[arrivals.positions]
        self.open = grown(self.open, self.codes.size, FOREVER)
        old = distinct(np.append(new_codes, np.flatnonzero(self.open[3] <= beat.clock - self._gap)))
        old = old[self.open[3, old] != FOREVER]
        # An open session and a new row are both pieces: a first and a last row.
        pieces, codes = np.hstack((self.open[:, old], [arrivals.ids, times] * 2)), np.append(old, new_codes)
        order = stable_order(codes)
        pieces, codes = pieces[:, order], codes[order]
        begins = starts_run(codes)
        begins[1:] |= pieces[1, 1:] - pieces[3, :-1] >= self._gap
        heads, session_of = np.flatnonzero(begins), np.cumsum(begins) - 1
        sessions = np.vstack((pieces[:2, heads], pieces[2:, ends_run(session_of)]))
        ends = sessions[3] + self._gap
        is_closed = ends <= beat.clock
        closed = np.flatnonzero(is_closed)
        closed = closed[np.lexsort((sessions[2, closed], ends[closed]))]
        tick_of = np.full(len(heads), -1)
        tick_of[closed] = np.arange(len(closed))

        ticks = np.empty(len(order), np.int64)
        ticks[order] = tick_of[session_of]
        old_ticks, new_ticks = ticks[: len(old)], ticks[len(old) :]
        closing = np.flatnonzero(old_ticks >= 0)
        which, found = self.index.find(old[closing])
        own = found >= self.open[0, old[closing[which]]]
        ids = np.append(found[own], arrivals.ids[new_ticks >= 0])
        listed = self._show(ids, np.append(old_ticks[closing[which[own]]], new_ticks[new_ticks >= 0]), len(closed), ids)

        self.open[:, codes[heads]] = FOREVER
        self.open[:, codes[heads[~is_closed]]] = sessions[:, ~is_closed]
        self.codes.release(distinct(codes[self.open[0, codes] == FOREVER]))
        self.index.add(new_codes[new_ticks < 0], arrivals.ids[new_ticks < 0])
        return Moves(2 * np.searchsorted(beat.places, ends[closed]), ends[closed], sessions[1, closed], *listed)
