"""The rows that a window holds, and how a run of ticks moves them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.model.times import FOREVER, Int64s
from tailrace.state.arrays import NONE, Mask, grown, inverse, search, stable_order
from tailrace.state.delta import Delta
from tailrace.state.stateful import Stateful, stored

ALREADY = -1
"""As the tick at which a row enters: it was inside before these ticks."""
NEVER = FOREVER
"""As the tick at which a row leaves: it is still inside after them."""

_DEAD, _OUTSIDE, _INSIDE = 0, 1, 2
_MERGE_BELOW_ROWS = 32_768
# Searching for an id at random costs more than laying out the states of this many.
_IDS_PER_SEARCH = 32


@dataclass(frozen=True)
class Spans:
    """Row `ids[i]` is in the window from tick `enter[i]` until just before tick `leave[i]`."""

    ids: Int64s
    enter: Int64s
    leave: Int64s

    def __getitem__(self, which: Mask | Int64s) -> "Spans":
        if which.dtype == bool and which.all():
            return self
        return Spans(self.ids[which], self.enter[which], self.leave[which])

    def __add__(self, other: "Spans") -> "Spans":
        return Spans(*(np.append(a, b) for a, b in zip(vars(self).values(), vars(other).values(), strict=True)))

    def as_delta(self) -> Delta[Int64s]:
        """Return the removals and then the additions. The rows are the spans' indexes."""
        leaving, entering = np.flatnonzero(self.leave != NEVER), np.flatnonzero(self.enter != ALREADY)
        return Delta.removing(leaving, self.leave[leaving]) + Delta(entering, self.enter[entering])

    def renumbered(self, ticks: Int64s) -> "Spans":
        """Tick i becomes `ticks[i]`. A row that is then inside at no tick is left out."""
        lookup = np.concatenate((ticks, [NEVER, ALREADY]))
        spans = Spans(self.ids, lookup[self.enter], lookup[np.minimum(self.leave, len(ticks))])
        return spans[spans.enter < spans.leave]


def staying(ids: Int64s) -> Spans:
    return Spans(ids, np.full(len(ids), ALREADY), np.full(len(ids), NEVER))


NO_SPANS = staying(NONE)


class Store(Stateful):
    """Rows by id. Ids count up from 0, and a row is outside the window, inside it, or dead.

    The dead are swept out once they are the majority, so each operation costs what it touches.
    """

    STATE = stored("chunks", "states", "swept_ids", "slots", "dead", "next_id")

    def __init__(self) -> None:
        self.chunks: list[pa.Table] = []
        self.states = np.empty(0, np.int8)
        self.swept_ids = NONE
        """The ids of the first slots. Those of the slots after them are consecutive, up to `next_id`."""
        self.slots = self.dead = self.next_id = 0

    def add(self, rows: pa.Table) -> Int64s:
        count = rows.num_rows
        self.states = grown(self.states, self.slots + count, _DEAD)
        self.states[self.slots : self.slots + count] = _OUTSIDE
        self.slots, self.next_id = self.slots + count, self.next_id + count
        parts = [rows]
        while self.chunks and len(self.chunks[-1]) <= min(2 * sum(map(len, parts)), _MERGE_BELOW_ROWS):
            parts.insert(0, self.chunks.pop())
        if count or len(parts) > 1 or not self.chunks:
            self.chunks.append(pa.concat_tables(parts).combine_chunks())
        return np.arange(self.next_id - count, self.next_id)

    def alive(self, ids: Int64s) -> Mask:
        swept = self.swept_ids
        if self._has_gaps and self.next_id - swept[0] <= _IDS_PER_SEARCH * len(ids):
            by_id = np.zeros(self.next_id - swept[0] + 1, bool)
            by_id[swept - swept[0]] = self.states[: len(swept)] != _DEAD
            by_id[len(swept) - self.slots - 1 : -1] = self.states[len(swept) : self.slots] != _DEAD
            return np.asarray(by_id[np.maximum(ids - swept[0], -1)], bool)
        slots = self._slots(ids)
        alive: Mask = slots >= 0
        alive[alive] = self.states[slots[alive]] != _DEAD
        return alive

    def take(self, ids: Int64s, names: list[str] | None = None) -> pa.Table:
        chunks = self.chunks if names is None else [chunk.select(names) for chunk in self.chunks]
        slots = self._slots(ids)
        in_order = bool((slots[1:] > slots[:-1]).all())
        if not len(slots) or (len(chunks) == 1 and not in_order):
            return chunks[0].take(slots)
        # Arrow would first copy all of the chunks into one.
        firsts = np.cumsum([0, *map(len, chunks)])
        order = NONE if in_order else stable_order(slots)
        slots = slots if in_order else slots[order]
        cuts, parts = np.searchsorted(slots, firsts), []
        for index in np.flatnonzero(np.diff(cuts)):
            own = slots[cuts[index] : cuts[index + 1]] - firsts[index]
            is_run = in_order and own[-1] - own[0] == len(own) - 1
            parts.append(chunks[index].slice(own[0], len(own)) if is_run else chunks[index].take(own))
        return pa.concat_tables(parts) if in_order else pa.concat_tables(parts).take(inverse(order))

    def inside(self) -> Int64s:
        return self._ids(np.flatnonzero(self.states[: self.slots] == _INSIDE))

    def first(self, outside: bool) -> Int64s:
        """Return the id, if there is one, of the first row that is alive, or that is outside."""
        states = self.states[: self.slots]
        found = states == _OUTSIDE if outside else states != _DEAD
        return self._ids(np.array([found.argmax()])) if found.any() else NONE

    def with_the_rest(self, moved: Spans) -> Spans:
        """Add the rows that are inside and do not move."""
        still = self.states[: self.slots] == _INSIDE
        still[self._slots(moved.ids[moved.enter == ALREADY])] = False
        return staying(self._ids(np.flatnonzero(still))) + moved

    def at_first_tick(self, moved: Spans) -> Spans:
        """The relation before a query's first tick is empty, so all rows that it holds enter at it."""
        spans = self.with_the_rest(moved)
        spans = spans[np.argsort(spans.ids, kind="stable")]
        return Spans(spans.ids, np.maximum(spans.enter, 0), spans.leave)[spans.leave > 0]

    def settle(self, moved: Spans, gone: Int64s) -> None:
        """Record where the ticks left each row. `gone` are distinct ids that will never be inside again."""
        self.states[self._slots(moved.ids[moved.enter == ALREADY])] = _OUTSIDE
        self.states[self._slots(moved.ids[moved.leave == NEVER])] = _INSIDE
        self.states[self._slots(gone)] = _DEAD
        self.dead += len(gone)
        if 2 * self.dead > self.slots:
            kept = np.flatnonzero(self.states[: self.slots] != _DEAD)
            rows = self.take(ids := self._ids(kept))
            # A slice would keep its whole chunk alive.
            copies = [pa.concat_arrays(each.chunks) if each.num_chunks else each for each in rows.columns]
            self.chunks = [pa.table(copies, schema=rows.schema)]
            self.states, self.swept_ids, self.slots, self.dead = self.states[kept], ids, len(kept), 0

    @property
    def _has_gaps(self) -> bool:
        return len(swept := self.swept_ids) > 0 and swept[-1] - swept[0] >= len(swept)

    def _ids(self, slots: Int64s) -> Int64s:
        ids = slots + (self.next_id - self.slots)
        swept = slots < len(self.swept_ids)
        ids[swept] = self.swept_ids[slots[swept]]
        return ids

    def _slots(self, ids: Int64s) -> Int64s:
        """Return -1 for an id that has been swept out."""
        swept = self.swept_ids
        slots = ids - (self.next_id - self.slots)
        if len(old := np.flatnonzero(slots < len(swept))) and len(swept):
            consecutive = not self._has_gaps
            found = ids[old] - swept[0] if consecutive else search(swept, ids[old])
            found = np.clip(found, 0, len(swept) - 1)
            slots[old] = np.where((found + swept[0] if consecutive else swept[found]) == ids[old], found, -1)
        elif len(old):
            slots[old] = -1
        return slots
