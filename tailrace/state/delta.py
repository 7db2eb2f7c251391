"""A delta: how a relation changes over a run of ticks."""

from dataclasses import dataclass
from typing import Generic

import numpy as np
import pyarrow as pa

from tailrace.model.times import Int64s
from tailrace.state.arrays import Rows, joined, run_starts, stable_order, starts_run, taken


@dataclass(frozen=True)
class Delta(Generic[Rows]):
    """At tick `at[i]`, `rows[i]` is added if `counts[i]` is 1, and removed if it is -1.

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
    rows, at, signs = delta.rows, delta.at, delta.signs
    if abs(signs.sum()) == len(signs):
        return delta
    # Sorting by tick, then value, then sign, in one number. A part of the hash stands for the value.
    spare_bits = 61 - len(rows).bit_length() - int(at.max()).bit_length()
    changes = (at << spare_bits | hashes[rows] & ((1 << spare_bits) - 1)) << 1 | (signs < 0)
    order = stable_order(changes)
    repeats = np.flatnonzero(~starts_run(changes[order] >> 1))
    if not len(repeats):
        return delta
    if not values.take(rows[order[repeats]]).equals(values.take(rows[order[repeats - 1]])):
        # Unequal values share that part of their hashes.
        changes = (at * len(values) + values.dictionary_encode().indices.to_numpy()[rows]) << 1 | (signs < 0)
        order = np.argsort(changes, kind="stable")
    changes = changes[order]
    group = np.cumsum(starts_run(changes >> 1)) - 1
    opposed = np.bincount(2 * group + (changes & 1), minlength=2 * group[-1] + 2)[2 * group + (~changes & 1)]
    remains = np.empty(len(order), bool)
    remains[order] = np.arange(len(order)) - run_starts(changes) >= opposed
    return delta[np.flatnonzero(remains)]
