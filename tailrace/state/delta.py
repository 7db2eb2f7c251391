"""A delta: how a relation changes over a run of ticks."""

from dataclasses import dataclass
from typing import Generic

import numpy as np
import pyarrow as pa

from tailrace.kernels.hash_tables import EMPTY, cancel
from tailrace.model.times import Int64s
from tailrace.state.arrays import Mask, Rows, flat, joined, taken


@dataclass(frozen=True)
class Delta(Generic[Rows]):
    """At tick `at[i]`, `counts[i]` copies of `rows[i]` are added, or removed if that is negative.

    One that only adds needs no `counts`. The rows are an Arrow table, or numbers that stand for rows.
    """

    rows: Rows
    at: Int64s
    counts: Int64s | None = None

    def __len__(self) -> int:
        return len(self.at)

    def __getitem__(self, which: slice | Int64s) -> "Delta[Rows]":
        return Delta(taken(self.rows, which), self.at[which], None if self.counts is None else self.counts[which])

    def __add__(self, other: "Delta[Rows]") -> "Delta[Rows]":
        counts = np.append(self.signs, other.signs)
        return Delta(joined([self.rows, other.rows]), np.append(self.at, other.at), counts)

    @classmethod
    def removing(cls, rows: Rows, at: Int64s) -> "Delta[Rows]":
        return cls(rows, at, np.full(len(at), -1))

    @property
    def signs(self) -> Int64s:
        return np.ones(len(self), np.int64) if self.counts is None else self.counts

    def side(self, sign: int) -> "Delta[Rows]":
        """Return the rows that it adds (1) or removes (-1), as a delta that adds them."""
        which = np.flatnonzero(self.signs == sign)
        return Delta(taken(self.rows, which), self.at[which])


def consolidated(delta: Delta[Int64s], values: pa.Array, hashes: Int64s) -> Delta[Int64s]:
    """Cancel each removal against an equal addition at the same tick. Of equal changes, the last ones remain.

    The delta's rows are indexes into `values`, by which they are compared, and into the `hashes` of those.

    >>> letters, hashes = pa.array(["a", "a", "b", "a"]), np.array([0, 0, 1, 0])
    >>> delta = Delta.removing(np.array([0]), np.array([7])) + Delta(np.array([1, 2, 3]), np.array([7, 7, 7]))
    >>> consolidated(delta, letters, hashes).rows.tolist()
    [2, 3]
    """
    if abs(delta.signs.sum()) == len(delta):
        return delta
    firsts, remains = _cancelled(delta, hashes)
    repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
    if not len(repeats):
        return delta
    if not values.take(delta.rows[repeats]).equals(values.take(delta.rows[firsts[repeats]])):
        # Unequal values share a hash.
        _, remains = _cancelled(delta, values.dictionary_encode().indices.to_numpy())
    return delta[np.flatnonzero(remains)]


def _cancelled(delta: Delta[Int64s], hashes: Int64s) -> tuple[Int64s, Mask]:
    """Return the first change that is like each, and which remain."""
    slots = np.full(2 << len(delta).bit_length(), EMPTY, np.int32)
    firsts, remains = np.empty(len(delta), np.int64), np.empty(len(delta), bool)
    cancel(
        flat(delta.at), flat(hashes[delta.rows]), delta.signs.astype(np.int64), slots, firsts, remains.view(np.uint8)
    )
    return firsts, remains
