"""The first rows of each group: for LIMIT, DISTINCT ON, row_number(), min and max."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tailrace.engine.circuit.batch import Batch, netted, run_of
from tailrace.engine.circuit.operator import AnyOperator, Changes, Operator, Surroundings
from tailrace.kernels.leading import lead
from tailrace.model.times import Int64s
from tailrace.plan import circuit
from tailrace.plan.circuit import ASCENDING, Step
from tailrace.state.arrays import stable_order
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Strings, concatenated


class Leading(NamedTuple):
    """How the first rows change. The changes' rows are ranks of the `entries`, whose `groups` are the batch's."""

    entries: Strings
    groups: Int64s
    changes: Delta[Int64s]

    @property
    def has_fallen(self) -> bool:
        """Has a group lost one of its first rows, without gaining one that comes before that?"""
        ranks, signs = self.changes.rows, self.changes.signs
        groups, size = self.groups[ranks], int(self.groups.max(initial=0)) + 1
        last_gone, last_new = np.full(size, -1), np.full(size, -1)
        np.maximum.at(last_gone, groups[signs < 0], ranks[signs < 0])
        np.maximum.at(last_new, groups[signs > 0], ranks[signs > 0])
        return bool(((last_gone >= 0) & ((last_new > last_gone) | (np.bincount(groups, signs, size) < 0))).any())


class First(Operator[circuit.First]):
    """Keeps all rows of its input, or if that only appends, just the first."""

    def __init__(self, step: Step, inputs: Sequence[AnyOperator], surroundings: Surroundings) -> None:
        super().__init__(step, inputs, surroundings)
        self.rows, self.keeps_winners_only = self._new_trace(), inputs[0].step.only_appends

    def traces(self) -> Iterator[tuple[str, RowTrace]]:
        yield "rows", self.rows

    def apply(self, changes: Changes) -> Changes:
        first = self.operation
        directions = [ASCENDING] * first.keys + [*first.directions]
        batch = Batch(changes, first.keys, directions)
        entries, _, moved = result = leading(self.rows, batch, first.count, self.keeps_winners_only)
        if self.winner_falls is not None:
            self.winner_falls.append(result.has_fallen)
        return Delta(decode(entries[moved.rows], self.schema, directions), moved.at, moved.counts)


def leading(trace: RowTrace, batch: Batch, count: int, winners_only: bool) -> Leading:
    """Add a batch to a trace. Of the trace, it reads each group's first rows, and one more for each that is removed."""
    own = batch.changes
    removed = np.bincount(batch.groups[own.rows], np.maximum(-own.signs, 0), len(batch.keys)).astype(np.int64)
    old, is_cut = trace.first(batch.keys, count + removed)
    candidates = concatenated([old.entries, batch.entries])
    by_entry, old_count = candidates.sorted(), len(old.counts)
    ranks, groups = by_entry.ranks, np.append(old.owners, batch.groups)[by_entry.firsts]
    # A row behind all that were read has enough rows before it at every tick.
    limits = np.where(is_cut, -1, len(ranks))
    np.maximum.at(limits, old.owners, ranks[:old_count])
    new = Delta(ranks[old_count + own.rows], own.at + 1, own.signs)
    new = new[np.flatnonzero(new.rows <= limits[groups[new.rows]])]
    new = new[stable_order(new.at)]
    # The old rows come first, as the changes of a tick of their own.
    moved = _moves(Delta(ranks[:old_count], np.zeros(old_count, np.int64), old.counts) + new, groups, count)
    moved = netted(moved[np.flatnonzero(moved.at)])
    result = Leading(candidates[by_entry.firsts], groups, Delta(moved.rows, moved.at - 1, moved.counts))
    trace.add(run_of(result.entries, moved) if winners_only and not removed.any() else batch.as_run())
    return result


def _moves(changes: Delta[Int64s], groups: Int64s, count: int) -> Delta[Int64s]:
    edges, own = np.searchsorted(groups, np.arange(groups.max(initial=0) + 2)), groups[changes.rows]
    room = 2 * len(changes)
    while True:
        notes, tree = np.empty((3, room), np.int64), np.zeros(len(groups), np.int64)
        size = lead(changes.rows, changes.signs, edges[own], edges[own + 1], count, tree, *notes)
        if size <= room:
            causes, ranks, counts = notes[:, :size]
            return Delta(ranks, changes.at[causes], counts)
        room = size
