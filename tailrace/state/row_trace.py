"""A bag of rows in sorted runs of their bytes. It finds rows by their leading columns, by range, or from the first on.

    runs    [a+1 b+1 c+2 e+1]  [b-1 d+1]  [a-1]        holds c twice, d and e

A removal is an entry with a negative count, which cancels its row when their runs are merged. A new run is merged with
those before it that are not much longer, so there are O(log n) runs. Runs never change: a copy of the list is a
snapshot, and the runs that were added since the last commit are all that the next must store.

The runs in memory become one file when they are large, or when the budget asks for it. Files are merged only with each
other, and a little with each addition, so no call takes long. What keeps changing cancels in memory and stays there.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from operator import add
from typing import NamedTuple, cast

import numpy as np

from tailrace.kernels.primitives import Int64s
from tailrace.model.sizes import UNLIMITED, state_too_large
from tailrace.state.arrays import NONE, Mask, spread
from tailrace.state.filed_run import FiledRun, RunWriter
from tailrace.state.merging import AnyRun, Merge, due_for_merging, summed
from tailrace.state.spill import IN_MEMORY, NoRoomError, Spill
from tailrace.state.strings import EMPTY_RUN, Run, Strings, chained, concatenated, sums_of_runs

Contents = tuple[list[AnyRun], list[AnyRun] | None]
"""A trace's runs, and those that are yet to be saved."""
KeyRange = tuple[bytes, bytes]
"""The rows from the first bytes on, and below the second."""
_GROWTH = 4
_SHORT_RUN = 1024
# So little is not worth a file.
_FEW_BYTES = 8 << 10
# One run is the quickest to search, but more than this would take too long to merge in one call.
_MOST_BYTES = 256 << 20
# Beside files, it keeps about this share of their size in memory. Less would write each change more often.
_SHARE_BESIDE_FILES, _LEAST_BESIDE_FILES = 1 / 10, 8 << 20
_CLEARED_AT_ONCE = 64 << 20
# For each byte that is added, each merge of files reads so many.
_MERGE_PACE = 4


class Found(NamedTuple):
    """`owners` say for each entry which of the keys or ranges it was found by."""

    entries: Strings
    counts: Int64s
    owners: Int64s

    def only(self, which: Int64s | Mask) -> "Found":
        return Found(self.entries[which], self.counts[which], self.owners[which])


class Edge(NamedTuple):
    """Places in the order of rows: just before the rows that begin with each prefix, or else just after them."""

    prefixes: Strings
    is_after: bool = False

    def in_run(self, run: AnyRun) -> Int64s:
        return run.stretches(self.prefixes)[self.is_after]


NOTHING_FOUND = Found(EMPTY_RUN.entries, NONE, NONE)


class RowTrace:
    def __init__(self, runs: Sequence[AnyRun] = (), spill: Spill = IN_MEMORY) -> None:
        self.runs = list(runs)
        """Files come first. Another thread may weigh them, so the list is replaced and never changed."""
        self.unsaved: RowTrace | None = None
        """If its owner stores it: what has been added since that was last done."""
        self._spill = spill
        self._merges: list[Merge] = []
        self._skipped = self._held = 0

    def __len__(self) -> int:
        """How many entries it has, of which some may cancel."""
        return sum(map(len, self.runs))

    @property
    def nbytes(self) -> int:
        return sum(run.nbytes for run in self.runs)

    @property
    def memory_bytes(self) -> int:
        return sum(run.nbytes for run in self.runs if isinstance(run, Run))

    @property
    def in_memory(self) -> list[Run]:
        return [run for run in self.runs if isinstance(run, Run)]

    @property
    def filed(self) -> list[FiledRun]:
        return [run for run in self.runs if isinstance(run, FiledRun)]

    def add(self, run: Run) -> None:
        if not len(run):
            return
        if self.unsaved is not None:
            self.unsaved.add(run)
        runs, total = list(self.runs), run
        while runs and isinstance(last := runs[-1], Run) and len(last) <= max(_GROWTH * len(total), _SHORT_RUN):
            total = last + total
            runs.pop()
        self.runs = [*runs, total] if len(total) else runs
        if self._spill is not IN_MEMORY:
            self._account()
            if self.runs and isinstance(self.runs[0], FiledRun):
                self._merge_files(_MERGE_PACE * run.nbytes)

    def restore(self, runs: Sequence[AnyRun]) -> None:
        """Take what its owner has stored."""
        self.runs, self.unsaved = list(runs), RowTrace()
        self._account()

    def contents(self) -> Contents:
        return self.runs, None if self.unsaved is None else self.unsaved.runs

    def go_on_with(self, contents: Contents) -> None:
        """Take what it had earlier, or what a copy of it has come to."""
        runs, unsaved = contents
        self.unsaved = None if unsaved is None else RowTrace(unsaved)
        if runs is self.runs:
            return
        added = sum(run.nbytes for run in runs if isinstance(run, Run)) - self._held
        self.runs = runs
        if self._spill is not IN_MEMORY:
            self._account()
            if added > 0 and self.filed:
                self._merge_files(_MERGE_PACE * added)

    def spill(self) -> None:
        """Move all that it has in memory to a file. If the disk has no room, it stays."""
        with suppress(NoRoomError):
            if runs := self.in_memory:
                writer = RunWriter(self._spill)
                for piece, _ in summed(runs):
                    writer.append(piece)
                self.runs = [*self.filed, *filter(None, [writer.finish()])]
            self._held = 0
            self._spill.hold(self, 0)

    def pieces(self) -> Iterator[Run]:
        """Yield all its rows in order, a few megabytes at a time. Later changes do not show."""
        return (piece for piece, _ in summed(self.runs) if len(piece))

    def whole(self) -> Run:
        """Return all its rows as one run in memory. Unless it has files, it goes on with that."""
        if self.filed:
            return chained(list(self.pieces()))
        run = reduce(add, reversed(self.in_memory), EMPTY_RUN)
        self.runs, self._skipped = [run] if len(run) else [], 0
        return run

    def find(self, keys: Strings, most_bytes: int = UNLIMITED) -> Found:
        """Return, in order, the rows that begin with any of these sorted, distinct keys.

        Raise rather than read more than `most_bytes` of them from files.
        """
        if len(self.runs) == 1 and isinstance(self.runs[0], Run):
            return _between(self.runs[0], *self.runs[0].stretches(keys))
        parts, size = [run.find(keys) for run in self.in_memory], 0
        for run in self.filed:
            blocks = []
            for block in run.find(keys):
                blocks.append(block)
                if (size := size + block.nbytes) > most_bytes:
                    raise state_too_large(most_bytes, is_pattern=False)
            parts.append(chained(blocks))
        if not (parts := list(filter(None, parts))):
            return NOTHING_FOUND
        total = reduce(add, sorted(parts, key=len))
        lows, highs = total.stretches(keys)
        return Found(total.entries, total.counts, np.repeat(np.arange(len(keys)), highs - lows))

    def first(self, keys: Strings, wanted: Int64s) -> tuple[Found, Mask]:
        """Like `find`, but it may stop after the `wanted` number of rows of a key. Also return for which it did."""
        stretches, most = [run.stretches(keys) for run in self.runs], wanted + 1
        while True:
            found, is_cut = self._first(stretches, most)
            is_short = is_cut & (np.bincount(found.owners, found.counts, len(keys)) < wanted)
            if not is_short.any():
                break
            # A queue's removals pile up in front of its rows. Merging clears them, once it costs less than they have.
            self._skipped += int(most[is_short].sum())
            most = np.where(is_short, _GROWTH * most, most)
        if self._skipped > len(self):
            self._clear_removals()
        return found, is_cut

    def between(self, edge: Edge, lows: Int64s, highs: Int64s) -> Found:
        """Return the entries between pairs of places, given by their numbers. -1 is the end. Entries may cancel."""
        parts = []
        for run in self.runs:
            places = np.append(edge.in_run(run), len(run))
            parts.append(_between(run, places[lows], places[highs]))
        return _together(parts)

    def within(self, ranges: Sequence[KeyRange]) -> Run:
        """The ranges may overlap."""
        edges: list[bytes] = []
        for low, high in sorted(ranges):
            if edges and low <= edges[-1]:
                edges[-1] = max(edges[-1], high)
            else:
                edges += (low, high)
        lows = np.arange(0, len(edges), 2)
        found = self.between(_edge_at(edges), lows, lows + 1)
        return Run.of(found.entries, found.counts) if len(found.counts) else EMPTY_RUN

    def forget_below(self, key: bytes, spared: Sequence[KeyRange]) -> None:
        """What is spared is no longer stored, since its owner cannot tell it from what was forgotten."""
        kept = self.within([(low, min(high, key)) for low, high in spared if low < key])
        self.forget(_edge_at([key]))
        if len(kept):
            self.runs = [*self.filed, *sorted([*self.in_memory, kept], key=len, reverse=True)]

    def forget(self, edge: Edge, is_below: bool = True) -> None:
        """Drop all that is on one side of one place. No change to those rows may matter any more."""
        if self.unsaved is not None:
            self.unsaved.forget(edge, is_below)
        left = {id(run): _side_of(run, int(edge.in_run(run)[0]), is_below) for run in self.runs}
        for merge in self._merges:
            merge.inputs = [part for run in merge.inputs if len(part := cast(FiledRun, left.get(id(run), run)))]
        self.runs = [left[id(run)] for run in self.runs if len(left[id(run)])]
        self._account()

    def _account(self) -> None:
        size = self.memory_bytes
        if (held := size if size > _FEW_BYTES else 0) != self._held:
            self._held = held
            self._spill.hold(self, held)
        beside_files = self.nbytes - size if size > _LEAST_BESIDE_FILES else 0
        if size > _MOST_BYTES or size > _SHARE_BESIDE_FILES * beside_files > 0:
            self.spill()

    def _merge_files(self, nbytes: int) -> None:
        """Advance each merge by so many bytes. One whose inputs are gone, as when runs are put back, is dropped."""
        filed = {*self.filed}
        merges, self._merges = [each for each in self._merges if each.inputs and filed.issuperset(each.inputs)], []
        with suppress(NoRoomError):
            busy = {run for each in merges for run in each.inputs}
            due = due_for_merging([run for run in self.filed if run not in busy])
            if due and self._spill.has_room(sum(run.nbytes for run in due)):
                merges.append(Merge(due, self._spill))
            for merge in merges:
                if merge.advance(nbytes):
                    others = [run for run in self.filed if run not in merge.inputs]
                    self.runs = [*merge.result(), *others, *self.in_memory]
                else:
                    self._merges.append(merge)

    def _clear_removals(self) -> None:
        """Merge all runs. For files, that takes several calls."""
        if not self.filed:
            self.whole()
            return
        with suppress(NoRoomError):
            if not self._merges:
                self.spill()
                self._merges = [Merge(self.filed, self._spill)] if self.filed else []
        self._merge_files(_CLEARED_AT_ONCE)
        self._skipped = self._skipped if self._merges else 0

    def _first(self, stretches: list[tuple[Int64s, Int64s]], most: Int64s) -> tuple[Found, Mask]:
        """Read up to `most` entries of each key from each run. Past the end of a cut run, nothing is sure."""
        parts, lasts, is_cut = [NOTHING_FOUND], [np.zeros(0, bool)], np.zeros(len(most), bool)
        for run, (lows, highs) in zip(self.runs, stretches, strict=True):
            sizes = np.minimum(highs - lows, most)
            parts.append(part := _between(run, lows, lows + sizes))
            lasts.append(is_last := np.zeros(len(part.counts), bool))
            is_last[np.cumsum(sizes)[has_more := sizes < highs - lows] - 1] = True
            is_cut |= has_more
        entries, counts, owners = _together(parts)
        by_entry, is_last = entries.sorted(), np.concatenate(lasts)
        limits = np.full(len(most), len(counts))
        np.minimum.at(limits, owners[is_last], by_entry.ranks[is_last])
        firsts = by_entry.firsts
        found = Found(entries[firsts], sums_of_runs(counts[by_entry.order], by_entry.is_new), owners[firsts])
        return found.only((np.arange(len(firsts)) <= limits[found.owners]) & (found.counts != 0)), is_cut


def _edge_at(keys: Sequence[bytes]) -> Edge:
    offsets = np.cumsum([0, *map(len, keys)])
    return Edge(Strings(offsets[:-1], offsets[1:], np.frombuffer(bytearray().join(keys), np.uint8)))


def _side_of(run: AnyRun, place: int, is_after: bool) -> AnyRun:
    part = run.part(place, len(run)) if is_after else run.part(0, place)
    if len(part) == len(run):
        return run
    # A part keeps all of its run's memory.
    if isinstance(part, Run) and len(part) and 2 * part.nbytes < len(part.data):
        return Run.of_sorted(part.entries, part.counts)
    return part


def _between(run: AnyRun, lows: Int64s, highs: Int64s) -> Found:
    if not (sizes := highs - lows).any():
        return NOTHING_FOUND
    return Found(*run.take(spread(lows, sizes)), np.repeat(np.arange(len(lows)), sizes))


def _together(parts: list[Found]) -> Found:
    entries, counts, owners = zip(NOTHING_FOUND, *parts, strict=True)
    return Found(concatenated(entries), np.concatenate(counts), np.concatenate(owners))
