"""Strings of bytes in bulk, and sorted runs of them with counts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tailrace.kernels import sorted_runs
from tailrace.kernels.primitives import Bytes, Int64s
from tailrace.kernels.sorted_runs import SLACK
from tailrace.state.arrays import NONE, Mask, flat, spread


class Sorted(NamedTuple):
    """`is_new` marks the places in the `order` at which the value changes."""

    order: Int64s
    is_new: Mask

    @property
    def firsts(self) -> Int64s:
        """The first index that has each value."""
        return self.order[self.is_new]

    @property
    def ranks(self) -> Int64s:
        """For each index, how many distinct values are below its own."""
        ranks = np.empty_like(self.order)
        ranks[self.order] = np.cumsum(self.is_new) - 1
        return ranks


@dataclass(frozen=True, slots=True)
class Strings:
    """String i is `data[starts[i]:ends[i]]`, so picking some, or their beginnings, copies no bytes."""

    starts: Int64s
    ends: Int64s
    data: Bytes

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, which: slice | Int64s | Mask) -> "Strings":
        return Strings(self.starts[which], self.ends[which], self.data)

    def packed(self) -> tuple[Int64s, Bytes]:
        """Return a copy with nothing between the strings, as offsets and bytes."""
        offsets, data = np.empty(len(self) + 1, np.int64), np.empty(self.size + SLACK, np.uint8)
        sorted_runs.gather(self.starts, self.ends, self.data, offsets, data)
        return offsets, data

    @property
    def size(self) -> int:
        return int((self.ends - self.starts).sum())

    def sorted(self, order: Int64s | None = None) -> Sorted:
        """Equal strings stay in their given `order`."""
        order, is_new = np.arange(len(self)) if order is None else order.copy(), np.zeros(len(self), np.uint8)
        sorted_runs.sort_strings(self.starts, self.ends, self.data, order, is_new, np.empty(5 * len(self) + 256, int))
        return Sorted(order, is_new.view(bool))

    def differ_from_previous(self) -> Mask:
        sorted_runs.mark_new(self.starts, self.ends, self.data, is_new := np.empty(len(self), np.uint8))
        return is_new.view(bool)


def concatenated(parts: Sequence[Strings]) -> Strings:
    if len(parts := [each for each in parts if len(each)]) < 2:
        return parts[0] if parts else EMPTY_RUN.entries
    packed, starts, ends, base = [each.packed() for each in parts], [], [], 0
    for offsets, data in packed:
        starts.append(offsets[:-1] + base)
        ends.append(offsets[1:] + base)
        base += len(data)
    return Strings(np.concatenate(starts), np.concatenate(ends), np.concatenate([data for _, data in packed]))


@dataclass(frozen=True, slots=True)
class Run:
    """Distinct entries in order, each with a count other than zero. It never changes."""

    offsets: Int64s
    data: Bytes
    counts: Int64s

    @classmethod
    def of_sorted(cls, entries: Strings, counts: Int64s) -> "Run":
        """The entries are distinct and in order, but their counts may be zero."""
        kept = np.flatnonzero(counts)
        return cls(*entries[kept].packed(), counts[kept])

    @classmethod
    def of(cls, entries: Strings, counts: Int64s) -> "Run":
        order, is_new = entries.sorted()
        return cls.of_sorted(entries[order[is_new]], sums_of_runs(counts[order], is_new))

    def __len__(self) -> int:
        return len(self.counts)

    def __neg__(self) -> "Run":
        return Run(self.offsets, self.data, -self.counts)

    def __add__(self, other: "Run") -> "Run":
        if not (len(self) and len(other)):
            return self if len(self) else other
        most = len(self) + len(other)
        offsets, counts = np.empty(most + 1, np.int64), np.empty(most, np.int64)
        data = np.empty(self._size + other._size + SLACK, np.uint8)
        parts = (self.offsets, self.data, self.counts, other.offsets, other.data, other.counts)
        count = sorted_runs.merge(*parts, offsets, data, counts)
        # Resizing hands back the room of the entries that cancelled.
        for array, size in ((data, offsets[count]), (offsets, count + 1), (counts, count)):
            array.resize(size, refcheck=False)
        return Run(offsets, data, counts)

    @property
    def entries(self) -> Strings:
        return Strings(self.offsets[:-1], self.offsets[1:], self.data)

    @property
    def nbytes(self) -> int:
        return self._size + 16 * len(self)

    def part(self, low: int, high: int) -> "Run":
        return Run(self.offsets[low : high + 1], self.data, self.counts[low:high])

    def pieces(self, nbytes: int) -> Iterator["Run"]:
        """Yield it in order, in parts of equal length that have at most about so many bytes."""
        step = -(-len(self) // (self.nbytes // nbytes + 1))
        return (self.part(low, min(low + step, len(self))) for low in range(0, len(self), step or 1))

    def take(self, places: Int64s) -> tuple[Strings, Int64s]:
        return self.entries[places], self.counts[places]

    def find(self, prefixes: Strings) -> "Run":
        """Return a copy of the entries that begin with any of these, which are sorted and distinct."""
        lows, highs = self.stretches(prefixes)
        if not (sizes := highs - lows).any():
            return EMPTY_RUN
        entries, counts = self.take(spread(lows, sizes))
        return Run(*entries.packed(), counts)

    def stretches(self, prefixes: Strings) -> tuple[Int64s, Int64s]:
        """Return where the entries that begin with each prefix start and end. It is quickest if those are sorted."""
        lows, highs = np.empty(len(prefixes), np.int64), np.empty(len(prefixes), np.int64)
        sorted_runs.find_prefixes(self.offsets, self.data, prefixes.starts, prefixes.ends, prefixes.data, lows, highs)
        return lows, highs

    @property
    def _size(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])


EMPTY_RUN = Run(np.zeros(1, np.int64), np.empty(0, np.uint8), NONE)


def chained(runs: Sequence[Run]) -> Run:
    """Join runs of which each begins after the one before it has ended."""
    if len(runs := [each for each in runs if len(each)]) < 2:
        return runs[0] if runs else EMPTY_RUN
    data = [each.data[each.offsets[0] : each.offsets[-1]] for each in runs]
    bases = np.cumsum([0, *map(len, data)])
    offsets = [each.offsets[:-1] + (base - each.offsets[0]) for each, base in zip(runs, bases, strict=False)]
    return Run(np.concatenate([*offsets, bases[-1:]]), np.concatenate(data), np.concatenate([r.counts for r in runs]))


def sums_of_runs(values: Int64s, is_new: Mask) -> Int64s:
    """
    >>> sums_of_runs(np.array([1, 2, 4]), np.array([True, False, True])).tolist()
    [3, 4]
    """
    return flat(np.add.reduceat(values, np.flatnonzero(is_new))) if len(values) else NONE
