"""The rows that a window holds, and how a run of ticks moves them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.model.times import FOREVER, Int64s
from tailrace.state.arrays import NONE, Mask, grown, inverse, search, stable_order
from tailrace.state.delta import Delta
from tailrace.state.parts import Part, as_part, pager, short_length
from tailrace.state.stateful import Stateful, stored

ALREADY = -1
"""As the tick at which a row enters: it was inside before these ticks."""
NEVER = FOREVER
"""As the tick at which a row leaves: it is still inside after them."""

_DEAD, _OUTSIDE, _INSIDE = 0, 1, 2
_MERGE_BELOW_ROWS = 32_768
# Searching for an id at random costs more than laying out the states of this many.
_IDS_PER_SEARCH = 32
_SCANNED_AT_ONCE = 1 << 18
_NONE_SWEPT = Part(NONE)
_CODEC = pa.Codec("zstd", 1)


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


def packed(states: npt.NDArray[np.int8]) -> npt.NDArray[np.uint8]:
    """Rows' states change in place, so each snapshot has them all. They come in long runs, and pack well."""
    return np.frombuffer(_CODEC.compress(states), np.uint8)


class Store(Stateful):
    """Rows by id. Ids count up from 0, and a row is outside the window, inside it, or dead.

    The rows are in chunks, which are parts. A first chunk whose rows are all dead is dropped, and other dead rows are
    swept out once they are the majority. So each operation costs what it touches.
    """

    STATE = stored("chunks", "edges", "states", "slots", "dead", "next_id", swept_ids="swept")

    def __init__(self) -> None:
        self.chunks: list[Part] = []
        self.edges = np.zeros(1, np.int64)
        """The first slot of each chunk, and the end of the last."""
        self.states = np.empty(0, np.int8)
        self.swept = _NONE_SWEPT
        """The ids of the first slots. Those of the slots after them are consecutive, up to `next_id`."""
        self.slots = self.dead = self.next_id = 0

    def state_to_save(self) -> dict[str, Any]:
        return super().state_to_save() | {"states": packed(self.states[: self.slots])}

    def derive(self) -> None:
        self.chunks, self.swept = list(map(as_part, self.chunks)), as_part(self.swept)
        self.states = np.frombuffer(_CODEC.decompress(self.states, self.slots), np.int8).copy()

    def add(self, rows: pa.Table) -> Int64s:
        count, kept = rows.num_rows, len(self.chunks)
        if not count and kept:
            return NONE
        self.states = grown(self.states, self.slots + count, _DEAD)
        self.states[self.slots : self.slots + count] = _OUTSIDE
        self.slots, self.next_id = self.slots + count, self.next_id + count
        parts, length, nbytes, short = [rows], count, 0, short_length(_MERGE_BELOW_ROWS, kept)
        while kept and (own := self.edges.item(kept) - self.edges.item(kept - 1)) <= min(2 * length, short):
            if 2 * (nbytes := nbytes + self.chunks[kept - 1].nbytes) > pager.part_bytes:
                break
            kept, length = kept - 1, length + own
            parts.insert(0, self._chunk(kept))
        self.chunks = [*self.chunks[:kept], Part(pa.concat_tables(parts).combine_chunks())]
        self.edges = np.append(self.edges[: kept + 1], self.slots)
        return np.arange(self.next_id - count, self.next_id)

    def change_columns(self, change: Callable[[pa.Table], pa.Table]) -> None:
        self.chunks = [Part(change(self._chunk(index))) for index in range(len(self.chunks))]

    def alive(self, ids: Int64s) -> Mask:
        swept = self._swept_ids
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
        slots = self._slots(ids)
        in_order = bool((slots[1:] > slots[:-1]).all())
        if not len(slots) or (len(self.chunks) == 1 and not in_order):
            return self._chunk(-1, names).take(slots)
        # Arrow would first copy all of the chunks into one.
        order = NONE if in_order else stable_order(slots)
        slots = slots if in_order else slots[order]
        cuts, parts = np.searchsorted(slots, self.edges), []
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            own, chunk = slots[cuts[index] : cuts[index + 1]] - self.edges[index], self._chunk(index, names)
            is_run = in_order and own[-1] - own[0] == len(own) - 1
            parts.append(chunk.slice(own[0], len(own)) if is_run else chunk.take(own))
        return pa.concat_tables(parts) if in_order else pa.concat_tables(parts).take(inverse(order))

    def inside(self) -> Int64s:
        return self._ids(np.flatnonzero(self.states[: self.slots] == _INSIDE))

    def first(self, outside: bool) -> Int64s:
        """Return the id, if there is one, of the first row that is alive, or that is outside."""
        for start in range(0, self.slots, _SCANNED_AT_ONCE):
            states = self.states[start : min(start + _SCANNED_AT_ONCE, self.slots)]
            if (found := states == _OUTSIDE if outside else states != _DEAD).any():
                return self._ids(np.array([start + found.argmax()]))
        return NONE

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
        while len(gone) and self._is_first_chunk_dead():
            length = self.edges.item(1)
            self.chunks, self.edges, self.states = self.chunks[1:], self.edges[1:] - length, self.states[length:]
            self.swept, self.slots, self.dead = _NONE_SWEPT, self.slots - length, self.dead - length
        if 2 * self.dead > self.slots:
            self._sweep()

    def _is_first_chunk_dead(self) -> bool:
        """It must also have all the slots that have swept ids."""
        if len(self.chunks) < 2 or not self._swept_count <= (length := self.edges.item(1)) <= self.dead:
            return False
        return bool(self.states[length - 1] == _DEAD and (self.states[:length] == _DEAD).all())

    def _sweep(self) -> None:
        chunks, lengths = [], [0]
        for length, chunk in self._living_chunks():
            chunks.append(chunk)
            lengths.append(length)
        ids = self._ids(kept := np.flatnonzero(self.states[: self.slots] != _DEAD))
        is_consecutive = not len(ids) or ids[0] == self.next_id - len(ids)
        self.chunks, self.edges, self.swept = chunks, np.cumsum(lengths), _NONE_SWEPT if is_consecutive else Part(ids)
        self.states, self.slots, self.dead = self.states[kept], len(kept), 0

    def _living_chunks(self) -> Iterator[tuple[int, Part]]:
        """Yield the rows that are alive in at least one chunk, each with its length."""
        gathered, nbytes = list[pa.Table](), 0
        for index, (start, end) in enumerate(pairwise(self.edges.tolist())):
            alive, is_last = np.flatnonzero(self.states[start:end] != _DEAD), index == len(self.chunks) - 1
            if len(alive) or is_last:
                rows = self._chunk(index)
                is_run = len(alive) and alive[-1] - alive[0] == len(alive) - 1
                gathered.append(rows.slice(alive[0], len(alive)) if is_run else rows.take(alive))
                nbytes += self.chunks[index].nbytes * len(alive) // max(end - start, 1)
            if is_last or 2 * nbytes > pager.part_bytes:
                rows = pa.concat_tables(gathered)
                # A slice would keep its whole chunk alive.
                copies = [pa.concat_arrays(each.chunks) if each.num_chunks else each for each in rows.columns]
                yield len(rows), Part(pa.table(copies, schema=rows.schema))
                gathered, nbytes = [], 0

    def _chunk(self, index: int, names: list[str] | None = None) -> pa.Table:
        [rows] = self.chunks[index].contents
        return rows if names is None else rows.select(names)

    @property
    def _swept_count(self) -> int:
        return self.swept.nbytes // NONE.itemsize

    @property
    def _swept_ids(self) -> Int64s:
        ids: Int64s = self.swept.contents[0]
        return ids

    @property
    def _has_gaps(self) -> bool:
        return len(swept := self._swept_ids) > 0 and swept[-1] - swept[0] >= len(swept)

    def _ids(self, slots: Int64s) -> Int64s:
        ids = slots + (self.next_id - self.slots)
        swept = slots < self._swept_count
        ids[swept] = self._swept_ids[slots[swept]]
        return ids

    def _slots(self, ids: Int64s) -> Int64s:
        """Return -1 for an id that has been swept out."""
        swept = self._swept_ids
        slots = ids - (self.next_id - self.slots)
        if len(old := np.flatnonzero(slots < len(swept))) and len(swept):
            consecutive = not self._has_gaps
            found = ids[old] - swept[0] if consecutive else search(swept, ids[old])
            found = np.clip(found, 0, len(swept) - 1)
            slots[old] = np.where((found + swept[0] if consecutive else swept[found]) == ids[old], found, -1)
        elif len(old):
            slots[old] = -1
        return slots
