"""Joins by equal keys, and by a threshold. Outer, semi and anti joins are made of these and Aggregate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import Batch, consolidate
from tailrace.engine.circuit.operator import AnyOperator, Changes, Operator, Surroundings
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.model.times import Int64s
from tailrace.plan import circuit
from tailrace.plan.circuit import Direction, Step
from tailrace.state.arrays import NONE, count_up_to, distinct, spread
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode, encode
from tailrace.state.row_trace import Edge, RowTrace
from tailrace.state.strings import Run, Strings

_BYTES_OF_A_PAIR = 32


@dataclass(frozen=True)
class Indexed:
    """An index's changes, and the rows that it had before them."""

    batch: Batch | None
    before: RowTrace

    def __len__(self) -> int:
        return len(self.batch or ())


class Index(Operator[circuit.Index]):
    """Keeps all rows of its input."""

    def __init__(self, step: Step, inputs: Sequence[AnyOperator], surroundings: Surroundings) -> None:
        super().__init__(step, inputs, surroundings)
        self.rows = RowTrace()

    def unchanged(self) -> Indexed:
        return Indexed(None, self.rows)

    def traces(self) -> Iterator[tuple[str, RowTrace]]:
        yield "rows", self.rows

    def apply(self, changes: Changes) -> Indexed:
        batch = Batch(_without_nulls(changes, self.operation.not_null), self.operation.keys)
        before = RowTrace(self.rows.runs)
        self.rows.add(batch.as_run())
        return Indexed(batch, before)


class Join(Operator[circuit.Join]):
    """Δ(A ⋈ B) = ΔA ⋈ B + A ⋈ ΔB + ΔA ⋈ ΔB, and a pair changes at the later of its rows' ticks."""

    def apply(self, left: Indexed, right: Indexed) -> Changes:
        parts = []
        if left.batch:
            parts.append(self._paired(*_matches(left.batch, *self._stored(1, right, left.batch.keys))))
        if right.batch:
            parts.append(
                self._paired(*_matches(right.batch, *self._stored(0, left, right.batch.keys)), is_swapped=True)
            )
        if not (left.batch and right.batch):
            return parts[0]
        # The right's changes are sorted by key, so each of the left's keys has a stretch of them.
        keys = Run(*right.batch.keys.packed(), np.ones(len(right.batch.keys), np.int64))
        edges = np.searchsorted(right.batch.groups[right.batch.changes.rows], np.arange(len(keys) + 1))
        lows, highs = keys.stretches(left.batch.keys)
        parts.append(self._paired(*_matches(left.batch, right.batch.as_delta(), edges[lows], edges[highs])))
        return consolidate(parts[0] + parts[1] + parts[2])

    def _stored(self, side: int, indexed: Indexed, keys: Strings) -> tuple[Changes, Int64s, Int64s]:
        """Return a side's earlier rows with these keys, and where those of each start and end."""
        found = indexed.before.find(keys)
        rows = decode(found.entries, self.inputs[side].schema) if len(found.counts) else pa.table({})
        edges = np.searchsorted(found.owners, np.arange(len(keys) + 1))
        return Delta(rows, np.zeros_like(found.counts), found.counts), edges[:-1], edges[1:]

    def _paired(
        self, batch: Batch, others: Changes, firsts: Int64s, sizes: Int64s, is_swapped: bool = False
    ) -> Changes:
        if not (total := int(sizes.sum())):
            return self.nothing
        if total * _BYTES_OF_A_PAIR > (most := self._surroundings.most_bytes):
            message = f"one change gives {total} rows of a join, which take more than max_state ({format_size(most)})"
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Join by equal keys, or SET max_state higher.")
        own, theirs = batch.changes[np.repeat(np.arange(len(sizes)), sizes)], spread(firsts, sizes)
        sides = [(batch.delta.rows, pa.array(batch.rows[own.rows])), (others.rows, pa.array(theirs))]
        columns = [(column, places) for rows, places in sides[:: -1 if is_swapped else 1] for column in rows.columns]
        rows = self._table([column.take(places) for column, places in map(columns.__getitem__, self.operation.columns)])
        return Delta(rows, np.maximum(own.at, others.at[theirs]), own.signs * others.signs[theirs])


def _matches(batch: Batch, others: Changes, lows: Int64s, highs: Int64s) -> tuple[Batch, Changes, Int64s, Int64s]:
    """Given the stretch of `others` for each key of the batch, return that for each of its changes."""
    groups = batch.groups[batch.changes.rows]
    return batch, others, lows[groups], (highs - lows)[groups]


class Threshold(Operator[circuit.Threshold]):
    """Keeps its rows in the order in which they pass, so that a new threshold touches just the rows that it crosses.

    rows    3  4 | 6  7 | 9          from 5 to 8, 6 and 7 leave
    """

    def __init__(self, step: Step, inputs: Sequence[AnyOperator], surroundings: Surroundings) -> None:
        super().__init__(step, inputs, surroundings)
        self._directions = [Direction(is_descending=not self.operation.is_above, nulls_first=False)]
        self._rows, self._value = RowTrace(), RowTrace()

    def traces(self) -> Iterator[tuple[str, RowTrace]]:
        yield from (("rows", self._rows), ("value", self._value))

    def apply(self, changes: Changes, values: Changes) -> Changes:
        edge, ticks, in_force = self._thresholds(consolidate(_without_nulls(values, 1)))
        batch = Batch(_without_nulls(changes, 1), 1, self._directions)
        own = Run(*batch.entries.packed(), np.ones(len(batch.entries), np.int64))
        places = np.append(edge.in_run(own), len(own))
        passes = batch.changes.rows >= places[in_force[count_up_to(ticks, batch.changes.at)]]
        result = batch.as_delta()[np.flatnonzero(passes)]
        if len(ticks):
            # The thresholds are numbered in order, and -1 is past them all.
            old, new = (np.where(each < 0, len(edge.prefixes), each) for each in (in_force[:-1], in_force[1:]))
            lows, highs, signs = np.minimum(old, new), np.maximum(old, new), np.sign(old - new)
            entries, counts, owners = self._rows.between(edge, lows, highs)
            result += Delta(decode(entries, self.schema, self._directions), ticks[owners], counts * signs[owners])
            firsts, afters = (np.searchsorted(batch.changes.rows, places[each]) for each in (lows, highs))
            owners, crossed = np.repeat(np.arange(len(ticks)), afters - firsts), spread(firsts, afters - firsts)
            is_earlier = batch.changes.at[crossed] < ticks[owners]
            earlier, owners = batch.as_delta()[crossed[is_earlier]], owners[is_earlier]
            result = consolidate(result + Delta(earlier.rows, ticks[owners], earlier.signs * signs[owners]))
        self._rows.add(batch.as_run())
        if self.operation.only_rises and (last := in_force[-1]) >= 0:
            self._rows.forget(Edge(edge.prefixes[last : last + 1], edge.is_after), is_below=self.operation.is_above)
        return result

    def _thresholds(self, values: Changes) -> tuple[Edge, Int64s, Int64s]:
        """Return all thresholds in order, the ticks at which it changes, and which holds before those and at each."""
        old = decode(self._value.whole().entries, self.inputs[1].schema, self._directions)
        known = encode(pa.concat_tables([old, values.rows]).columns, len(old) + len(values), 1, self._directions).rows
        by_value, ticks = known.sorted(), distinct(values.at) if len(values) else NONE
        ranks, in_force = by_value.ranks, np.full(len(ticks) + 1, -1)
        added = np.flatnonzero(values.signs > 0)
        in_force[: len(old)] = ranks[: len(old)]
        in_force[np.searchsorted(ticks, values.at[added]) + 1] = ranks[len(old) + added]
        self._value.add(Run.of(known[len(old) :], values.signs))
        return Edge(known[by_value.firsts], self.operation.is_strict), ticks, in_force


def _without_nulls(changes: Changes, key_count: int) -> Changes:
    valid = [np.asarray(key.is_valid()) for key in changes.rows.columns[:key_count] if key.null_count]
    return changes[np.flatnonzero(np.logical_and.reduce(valid))] if valid else changes
