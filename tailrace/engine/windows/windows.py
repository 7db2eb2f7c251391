"""Windows as arithmetic on row ids: which ticks a beat brings, and which rows enter and leave at each."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.engine.windows.calendar import Grid, shift
from tailrace.engine.windows.ticker import MAX_EMPTY_WINDOWS
from tailrace.model.times import DAY, FOREVER, NO_TIME, Int64s, Span, instants
from tailrace.plan.windows import Landmark, LastRows, Range, Window
from tailrace.state.arrays import NONE, count_up_to
from tailrace.state.series import Series
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import ALREADY, NEVER, NO_SPANS, Spans, Store

TIME = "#time"
PARTITION = "#partition"
MAX_BEAT_ROWS = 131_072


@dataclass(frozen=True)
class Beat:
    """A stretch of a query's input: its streams' rows in one order, and the clock after them.

    `ticking` are the positions of the rows on which eager windows move. A row that is behind has the place and time
    of the clock that it met. Only a beat with such rows has `own_times` too.
    """

    places: Int64s
    times: Int64s
    ticking: Int64s
    clock: int
    own_times: Int64s | None = None
    ordinals: Int64s | None = None
    """In a partition, the ORDINAL that each row is to be kept with."""

    def times_of(self, positions: Int64s) -> Int64s:
        """Return those rows' own times."""
        return (self.times if self.own_times is None else self.own_times)[positions]


@dataclass(frozen=True)
class Arrivals:
    """One window's new rows, which its store has already: their ids, and their positions in the beat."""

    ids: Int64s
    positions: Int64s


@dataclass(frozen=True)
class Moves:
    """A window's ticks, and what they do.

    A tick's `order` is twice the number of the beat's rows before it, plus one if it is the next row's own.
    `gone` are the rows that can be forgotten.
    """

    orders: Int64s
    ends: Int64s
    starts: Int64s
    spans: Spans
    gone: Int64s


NO_MOVES = Moves(NONE, NONE, NONE, NO_SPANS, NONE)


class Skip(NamedTuple):
    """The ticks in (after, until] are skipped. If they begin a gap, it has its `first_tick`."""

    after: int
    until: int
    first_tick: int | None


class WindowOperator(Stateful):
    def __init__(self, window: Window, store: Store, stamped_at_end: bool) -> None:
        self._window = window
        self._store = store
        self._lag = int(stamped_at_end)
        """How far a row's place is before its time."""

    def __str__(self) -> str:
        return str(self._window)

    def begin(self, start: int, first_place: int) -> None:
        """The query starts at `start`. Rows that fill its windows may go back to `first_place`."""

    def resize(self, window: Window) -> None:
        """Take one that differs only in its length of time. Rows that have left do not come back."""
        self._window = window

    def move(self, arrivals: Arrivals, beat: Beat) -> Moves:
        raise NotImplementedError

    def newest(self, keys: pa.ChunkedArray) -> Int64s:
        """For a window of ROWS: return the time of the newest row in each key's partition, or NO_TIME."""
        last = np.array([self._store.next_id - 1])
        is_held = self._store.next_id and self._store.alive(last)[0]
        return np.full(len(keys), instants(self._store.take(last, [TIME])[TIME])[0] if is_held else NO_TIME)

    def horizon(self) -> int:
        """Return how far the clock may go in one beat."""
        return FOREVER

    def most_rows(self) -> int:
        return MAX_BEAT_ROWS

    @property
    def quiet_since(self) -> int:
        """The time from which it has counted empty windows towards a gap, if it is doing so."""
        return FOREVER

    def skip_gap(self, until: int) -> Skip | None:
        """Skip to `until` if too many windows in a row were empty."""
        return None

    def begin_in_gap(self) -> None:
        """Too many windows before its start were empty."""

    def next_tick(self) -> int | None:
        """Return when the clock alone will next make it tick."""
        return None

    def tick_after(self, time: int) -> int:
        """The same for any time, whatever rows come. A session may close at any moment."""
        return time + 1 if self._window.ticks_by_time else FOREVER

    def earliest(self, clock: int) -> int:
        """Return a time that no later tick's left edge is before."""
        tick = self.next_tick()
        edges = self._left_edge(np.array([clock if tick is None else tick]), by_row=False)
        if edges is None:
            return (self._window.extent.at or 0) if isinstance(self._window.extent, Landmark) else clock
        # A month before the 31st at 01:00 can be earlier than a month before the 30th at 23:00.
        by_months = isinstance(extent := self._window.extent, Range) and extent.span.months and tick is None
        return int(edges[0]) - DAY if by_months else int(edges[0])

    def _left_edge(self, ends: Int64s, by_row: bool) -> Int64s | None:
        """Return the time before which each tick holds no row, if the window has such an edge."""
        zone = self._window.zone
        match self._window.extent:
            case Range(span) | LastRows(_, Span() as span):
                return shift(ends, span, -1, zone)
            case Landmark(at, Span() as reset):
                return Grid(reset, zone, at).floor(ends if by_row else ends - 1)
        return None


class NowOperator(WindowOperator):
    """A row leaves at the query's next tick, whichever window causes that. The caller sees to it."""

    def move(self, arrivals: Arrivals, beat: Beat) -> Moves:
        ticks, times = np.arange(len(arrivals.ids)), beat.times[arrivals.positions]
        return Moves(2 * arrivals.positions + 1, times, times, Spans(arrivals.ids, ticks, ticks + 1), arrivals.ids)


class Slider(WindowOperator):
    """A window that holds the ids [first, after), both of which only grow."""

    STATE = stored("places", "first", "after", "empty_run", "cursor", "first_time", "origin", "skipping")

    def __init__(self, window: Window, store: Store, stamped_at_end: bool) -> None:
        super().__init__(window, store, stamped_at_end)
        extent = window.extent
        ages_out = not (isinstance(extent, LastRows) and window.partition and not extent.within)
        self._keeps_places = ages_out and not window.keeps_all
        self.places = Series()
        self.first = self.after = self.empty_run = self.cursor = 0
        self.first_time: int | None = None
        self.origin: int | None = None
        self.skipping = False

    @property
    def _grid(self) -> Grid | None:
        advance = self._window.advance
        return Grid(advance, self._window.zone, self.origin) if isinstance(advance, Span) else None

    def begin(self, start: int, first_place: int) -> None:
        """`cursor` is the time up to which time ticks are done."""
        window, extent = self._window, self._window.extent
        self.cursor, self.origin = min(start, first_place), window.start_at
        if window.whole_first and isinstance(extent, Range) and (grid := self._grid):
            first_start = np.array([window.start_at]) if window.start_at is not None else grid.floor(np.array([start]))
            self.origin = int(shift(first_start, extent.span, 1, window.zone)[0])
        if self.origin is not None:
            self.cursor = max(self.cursor, self.origin - 1)
        if isinstance(extent, Landmark) and extent.at is not None:
            self.cursor = max(self.cursor, extent.at)

    def move(self, arrivals: Arrivals, beat: Beat) -> Moves:
        positions, advance = arrivals.positions, self._window.advance
        places, before = beat.places[positions], self._store.next_id - len(positions)
        if self._keeps_places:
            # With one partition, the rows' own times never fall.
            by_own = beat.own_times is not None and not self._window.partition
            self.places.extend(beat.times_of(positions) - self._lag if by_own else places)
        if self.first_time is None and len(places):
            self.first_time = int(places[0]) + self._lag
        if grid := self._grid:
            ends = grid.between(self.cursor, beat.clock) if beat.clock > self.cursor else NONE
            self.cursor = max(self.cursor, beat.clock)
            orders, after = 2 * np.searchsorted(beat.places, ends), before + np.searchsorted(places, ends)
        else:
            ticking = positions[(-before - 1) % advance :: advance] if isinstance(advance, int) else beat.ticking
            orders, ends = 2 * ticking + 1, beat.times[ticking]
            after = before + count_up_to(positions, ticking)
        return self.tick(orders, ends, after)

    def tick(self, orders: Int64s, ends: Int64s, after: Int64s) -> Moves:
        if not len(ends):
            return NO_MOVES
        extent, by_row = self._window.extent, not self._window.ticks_by_time
        edges = self._left_edge(ends, by_row and not self._lag)
        first = np.zeros(len(ends), np.int64) if edges is None else self.places.search(edges)
        if isinstance(extent, LastRows) and not self._window.partition:
            first = np.maximum(first, after - extent.count)
        first = np.maximum.accumulate(np.clip(first, self.first, after))
        spans, gone = self._spans(edges, first, after)
        starts = self._starts(edges, first, after)
        filled = np.flatnonzero(first < after)
        self.empty_run = len(ends) - 1 - int(filled[-1]) if len(filled) else self.empty_run + len(ends)
        self.skipping &= not len(filled)
        self.first, self.after = int(first[-1]), int(after[-1])
        self.places.drop_before(self.first)
        return Moves(orders, ends, starts, spans, gone)

    def horizon(self) -> int:
        advance = self._window.advance
        if not isinstance(advance, Span):
            return FOREVER
        return self.cursor + advance.nominal * max(1, MAX_EMPTY_WINDOWS - self.empty_run)

    @property
    def quiet_since(self) -> int:
        advance = self._window.advance
        if not isinstance(advance, Span) or not self.empty_run or self.skipping:
            return FOREVER
        return self.cursor - self.empty_run * advance.nominal

    def skip_gap(self, until: int) -> Skip | None:
        if self.empty_run < MAX_EMPTY_WINDOWS or self.after < self._store.next_id or (tick := self.next_tick()) is None:
            return None
        if tick > until:
            return None
        skip = Skip(self.cursor, until, None if self.skipping else tick)
        self.cursor, self.skipping = until, True
        return skip

    def begin_in_gap(self) -> None:
        self.empty_run, self.skipping = MAX_EMPTY_WINDOWS, True

    def next_tick(self) -> int | None:
        return grid.after(self.cursor) if (grid := self._grid) else None

    def tick_after(self, time: int) -> int:
        if self._window.whole_first and self.origin is None:
            return time + 1
        return grid.after(time) if (grid := self._grid) else FOREVER

    def _spans(self, edges: Int64s | None, first: Int64s, after: Int64s) -> tuple[Spans, Int64s]:
        gone = np.arange(self.first, first[-1])
        ids = np.append(gone[gone < self.after], np.arange(self.after, after[-1]))
        spans = Spans(ids, self._entering(ids, after), first_above(first, ids))
        return spans[spans.enter < spans.leave], gone

    def _entering(self, ids: Int64s, after: Int64s) -> Int64s:
        return np.where(ids < self.after, ALREADY, count_up_to(after, ids))

    def _starts(self, edges: Int64s | None, first: Int64s, after: Int64s) -> Int64s:
        match self._window.extent:
            case Landmark(at, None):
                return np.full(len(first), at or 0)
            case LastRows() if self._keeps_places and self.places.size:
                oldest = self.places.at(np.minimum(first, self.places.first + self.places.size - 1)) + self._lag
                return np.where(first < after, oldest, NO_TIME)
            case Range() | Landmark() if edges is not None:
                return edges
        return np.where(first < after, self.first_time or 0, NO_TIME)


def first_above(edges: Int64s, ids: Int64s) -> Int64s:
    """Return the first tick whose edge has passed each id, or NEVER."""
    ticks = count_up_to(edges, ids)
    return np.where(ticks < len(edges), ticks, NEVER)
