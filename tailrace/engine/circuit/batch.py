"""A delta in the order of its rows' bytes, as traces need it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tailrace.engine.circuit.operator import Changes
from tailrace.model.times import Int64s
from tailrace.plan.circuit import Direction
from tailrace.state.arrays import ends_run, run_starts, stable_order, starts_run
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import encode
from tailrace.state.strings import Run, Strings, sums_of_runs


class Stays(NamedTuple):
    """From tick `enter[i]` until just before `leave[i]`, the changes of row `rows[i]` add up to `counts[i]`."""

    rows: Int64s
    enter: Int64s
    leave: Int64s
    counts: Int64s

    def only(self, which: Int64s) -> "Stays":
        return Stays(*(each[which] for each in self))


class Batch:
    """The distinct rows of a delta are its `entries`, and their numbers in that order are their ranks.

    `changes` has at most one change for each rank and tick, sorted by both.
    """

    def __init__(self, delta: Changes, key_count: int = 0, directions: Sequence[Direction] = ()) -> None:
        rows, keys = encode(delta.rows.columns, len(delta), key_count, directions)
        order, is_new = rows.sorted(stable_order(delta.at))
        self.delta = delta
        self.rows = order[is_new]
        """For each rank, a row of the delta that has it."""
        self.entries, self._keys = rows[self.rows], keys[self.rows]
        self.changes = netted(Delta(np.cumsum(is_new) - 1, delta.at[order], delta.signs[order]), is_sorted=True)

    def __len__(self) -> int:
        return len(self.changes)

    @cached_property
    def groups(self) -> Int64s:
        """For each rank, the number of its key."""
        return np.cumsum(self._keys.differ_from_previous()) - 1

    @cached_property
    def keys(self) -> Strings:
        """Sorted, and each once."""
        return self._keys[starts_run(self.groups)]

    def as_run(self) -> Run:
        """Return what all its ticks together change."""
        return run_of(self.entries, self.changes)

    def stays(self, end: int) -> Stays:
        """Return its changes as stretches of ticks, by rank. What lasts leaves at `end`."""
        own = self.changes
        counts = running(own.signs, run_starts(own.rows))
        leave = np.where(ends_run(own.rows), end, np.roll(own.at, -1))
        return Stays(own.rows, own.at, leave, counts).only(np.flatnonzero(counts))

    def as_delta(self) -> Changes:
        return Delta(self.delta.rows.take(self.rows[self.changes.rows]), self.changes.at, self.changes.counts)


def consolidate(delta: Changes) -> Changes:
    """Add up the changes of equal rows at each tick, so that a row that is as it was does not come."""
    return delta if not len(delta) or (delta.signs > 0).all() or (delta.signs < 0).all() else Batch(delta).as_delta()


def netted(changes: Delta[Int64s], is_sorted: bool = False) -> Delta[Int64s]:
    """Like `consolidate`, for rows that are small numbers. The result is sorted by those, and then by tick."""
    if not is_sorted:
        changes = changes[stable_order(changes.at)]
        changes = changes[stable_order(changes.rows)]
    is_new = starts_run(changes.rows) | starts_run(changes.at)
    if is_new.all():
        return changes
    counts = sums_of_runs(changes.signs, is_new)
    kept = np.flatnonzero(is_new)[counts != 0]
    return Delta(changes.rows[kept], changes.at[kept], counts[counts != 0])


def run_of(entries: Strings, changes: Delta[Int64s]) -> Run:
    """The changes are sorted by their rows, which are ranks of the sorted entries."""
    is_new = starts_run(changes.rows)
    return Run.of_sorted(entries[changes.rows[is_new]], sums_of_runs(changes.signs, is_new))


def running(values: Int64s, firsts: Int64s) -> Int64s:
    """Return each `values[firsts[i] : i + 1].sum()`."""
    totals = np.cumsum(values)
    return np.asarray(totals - (totals - values)[firsts])
