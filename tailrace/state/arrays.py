"""Array idioms that the operators share."""

from typing import Any, Literal, TypeVar

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.kernels import ordering
from tailrace.model.times import NO_TIME, Int64s
from tailrace.state.stateful import Stateful, stored

Mask = npt.NDArray[np.bool_]
Rows = TypeVar("Rows", Int64s, pa.Table)
"""An Arrow table, or an array whose last axis counts the rows."""
NONE: Int64s = np.empty(0, np.int64)
# A table with a place for each number in a range pays while it has no more than this many for each value at hand.
_DENSE = 4
_FEW = 128


def flat(numbers: npt.NDArray[Any]) -> Int64s:
    """Return whole numbers as a kernel takes them."""
    return np.ascontiguousarray(numbers, np.int64)


def spread(first: Int64s, counts: Int64s) -> Int64s:
    """Return the ranges [first, first + count), one after the other.

    >>> spread(np.array([10, 0, 5]), np.array([2, 0, 3])).tolist()
    [10, 11, 5, 6, 7]
    """
    numbers = np.empty((int(counts.sum()),), np.int64)
    ordering.spread(flat(first), flat(counts), numbers)
    return numbers


def is_sorted(values: Int64s) -> bool:
    return len(values) < 2 or bool((values[1:] >= values[:-1]).all())


def taken(rows: Rows, which: slice | Int64s) -> Rows:
    if isinstance(rows, np.ndarray):
        return rows[..., which] if isinstance(which, slice) else rows.take(which, axis=-1)
    return rows[which] if isinstance(which, slice) else rows.take(which)


def joined(parts: list[Rows]) -> Rows:
    return np.concatenate(parts, axis=-1) if isinstance(parts[0], np.ndarray) else pa.concat_tables(parts)


def stable_order(codes: Int64s) -> Int64s:
    """Argsort small non-negative numbers: by counting, or if they are sparse, with their places in the low bits."""
    if is_sorted(codes):
        return np.arange(len(codes))
    least, greatest = int(codes.min()), int(codes.max())
    if greatest - least < _DENSE * len(codes):
        order = np.empty(codes.shape, np.int64)
        ordering.counting_sort(flat(codes), least, np.zeros(greatest - least + 1, np.int32), order)
        return order
    bits = len(codes).bit_length()
    return np.sort(codes << bits | np.arange(len(codes))) & ((1 << bits) - 1)


def inverse(order: Int64s) -> Int64s:
    """Return where each element comes in an order."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def starts_run(values: npt.NDArray[Any]) -> Mask:
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def ends_run(values: npt.NDArray[Any]) -> Mask:
    ends = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=ends[:-1])
    return ends


def distinct(values: Int64s) -> Int64s:
    """Return the values sorted, each once."""
    values = np.sort(values)
    return values[starts_run(values)]


def run_starts(values: Int64s) -> Int64s:
    """Return, for each element, where its run of equal values starts."""
    return np.maximum.accumulate(np.where(starts_run(values), np.arange(len(values)), 0))


def count_up_to(edges: Int64s, values: Int64s) -> Int64s:
    """Return how many of the sorted edges are at or below each value.

    >>> count_up_to(np.array([3, 3, 5]), np.array([9, 2, 3, 4])).tolist()
    [3, 0, 2, 2]
    """
    return search(edges, values, "right")


def search(edges: Int64s, values: Int64s, side: Literal["left", "right"] = "left") -> Int64s:
    """As numpy's searchsorted, which misses the cache at each step. For many values, the edges are put in buckets.

    >>> search(np.array([2, 5, 7]), np.array([7, 0, 6, 2])).tolist()
    [2, 0, 2, 0]
    """
    if not len(edges) or len(values) < _FEW + len(edges) // 16:
        return np.searchsorted(edges, values, side)
    span, counts = int(edges[-1]) - int(edges[0]), np.empty(values.shape, np.int64)
    shift = 0 if span < _DENSE * (len(edges) + len(values)) else (span // len(edges)).bit_length()
    buckets = np.zeros((span >> shift) + 2, np.int32)
    ordering.search(flat(edges), flat(values), side == "right", shift, buckets, counts)
    return counts


def grown(array: npt.NDArray[Any], size: int, filler: Any) -> npt.NDArray[Any]:
    """Return the array with room for `size` along its last axis."""
    if (have := array.shape[-1]) >= size:
        return array
    larger = np.empty((*array.shape[:-1], max(size, 2 * have)), array.dtype)
    larger[..., :have], larger[..., have:] = array, filler
    return larger


def beside(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table([*left.columns, *right.columns], names=[*left.column_names, *right.column_names])


def scattered(rows: pa.Table, at: Int64s, count: int) -> pa.Table:
    """Return `count` rows, of which those `at` are the given ones, and the others are NULL."""
    places = np.full(count, -1)
    places[at] = np.arange(len(at))
    return rows.take(pa.array(places, mask=places < 0))


def as_times(times: Int64s, time_type: pa.DataType) -> pa.Array:
    missing = times == NO_TIME
    return pa.array(times, mask=missing if missing.any() else None).view(time_type)


class Fifo(Stateful):
    """Numbers, added at one end and dropped at the other. Each keeps its index: the first one's is `first`."""

    STATE = stored("buffer", "offset", "size", "first")

    def __init__(self) -> None:
        self.buffer = NONE
        self.offset = self.size = self.first = 0

    def state_to_save(self) -> dict[str, Any]:
        return super().state_to_save() | {"buffer": self.values, "offset": 0}

    @property
    def values(self) -> Int64s:
        return self.buffer[self.offset : self.offset + self.size]

    def at(self, indexes: Int64s) -> Int64s:
        return self.buffer.take(indexes + (self.offset - self.first))

    def extend(self, values: Int64s) -> None:
        if self.offset + self.size + len(values) > len(self.buffer):
            self.buffer, self.offset = np.append(self.values, np.zeros(self.size + 2 * len(values), np.int64)), 0
        self.buffer[self.offset + self.size : self.offset + self.size + len(values)] = values
        self.size += len(values)

    def drop_before(self, index: int) -> None:
        count = min(max(index - self.first, 0), self.size)
        self.offset, self.size, self.first = self.offset + count, self.size - count, self.first + count
        if len(self.buffer) > 8 * self.size + 1024:
            self.buffer, self.offset = self.values.copy(), 0

    def search(self, values: Int64s) -> Int64s:
        """Return the index of the first number that is not below each value."""
        return search(self.values, values) + self.first
