"""Joins by equal keys, and by a threshold. Outer, semi and anti joins are made of these and Aggregate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import Batch, Stays, consolidate
from tailrace.engine.circuit.operator import MANY_ROWS, AnyOperator, Changes, ManyRowsError, Operator, Surroundings
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size, state_too_large
from tailrace.model.times import Int64s
from tailrace.plan import circuit
from tailrace.plan.circuit import Direction, Step
from tailrace.state.arrays import NONE, count_up_to, distinct, spread, stable_order
from tailrace.state.delta import Delta
from tailrace.state.merging import AnyRun
from tailrace.state.row_bytes import decode, encode
from tailrace.state.row_trace import Edge, RowTrace
from tailrace.state.strings import Run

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
        self.rows = self._new_trace()

    def unchanged(self) -> Indexed:
        return Indexed(None, RowTrace(self.rows.runs))

    def traces(self) -> Iterator[tuple[str, RowTrace]]:
        yield "rows", self.rows

    def apply(self, changes: Changes) -> Indexed:
        batch = Batch(_without_nulls(changes, self.operation.not_null), self.operation.keys)
        before = RowTrace(self.rows.runs)
        self.rows.add(batch.as_run())
        return Indexed(batch, before)


class Join(Operator[circuit.Join]):
    """Δ(A ⋈ B) = ΔA ⋈ B + A ⋈ ΔB + ΔA ⋈ ΔB"""

    @property
    def most_pairs(self) -> int:
        most = self.surroundings.most_bytes
        return min(most // _BYTES_OF_A_PAIR, self.surroundings.most_pairs or most)

    def apply(self, left: Indexed, right: Indexed) -> Changes:
        parts = []
        if left.batch:
            parts.append(self._with_stored(left.batch, right.before, 1))
        if right.batch:
            parts.append(self._with_stored(right.batch, left.before, 0))
        if not (left.batch and right.batch):
            return parts[0]
        return consolidate(parts[0] + parts[1] + self._with_each_other(left.batch, right.batch))

    def _with_stored(self, batch: Batch, stored: RowTrace, side: int) -> Changes:
        """The `stored` rows are those of input number `side`."""
        if not len((found := stored.find(batch.keys, self.surroundings.most_bytes)).counts):
            return self.nothing
        edges, groups = np.searchsorted(found.owners, np.arange(len(batch.keys) + 1)), batch.groups[batch.changes.rows]
        ours, theirs = self._pairs(edges[groups], edges[groups + 1])
        own = batch.changes[ours]
        sides = [(batch.delta.rows, batch.rows[own.rows]), (decode(found.entries, self.inputs[side].schema), theirs)]
        return Delta(self._rows(sides if side else sides[::-1]), own.at, own.signs * found.counts[theirs])

    def _with_each_other(self, left: Batch, right: Batch) -> Changes:
        """Rows pair only if they are there at the same tick, so a key's many passing rows cost no more than that.

        left     [a-----)   [b---)
        right        [x--------)    [y-       x enters in a's stay and b in x's, while y meets neither
        """
        end = max(int(each.changes.at.max()) for each in (left, right)) + 1
        lows, highs = Run(*right.keys.packed(), np.ones(len(right.keys), np.int64)).stretches(left.keys)
        ours, our_keys = _by_key(left.stays(end), np.where(lows < highs, lows, -1)[left.groups], end)
        theirs, their_keys = _by_key(right.stays(end), right.groups, end)
        our_places, their_places = our_keys + ours.enter, their_keys + theirs.enter
        a, x = self._pairs(*(np.searchsorted(their_places, each) for each in (our_places, our_keys + ours.leave)))
        y, b = self._pairs(
            *(np.searchsorted(our_places, each) for each in (their_places + 1, their_keys + theirs.leave))
        )
        ours, theirs = ours.only(np.append(a, b)), theirs.only(np.append(x, y))
        counts, leave = ours.counts * theirs.counts, np.minimum(ours.leave, theirs.leave)
        leaving = np.flatnonzero(leave < end)
        pairs = Delta(np.arange(len(counts)), np.maximum(ours.enter, theirs.enter), counts)
        pairs += Delta(leaving, leave[leaving], -counts[leaving])
        sides = [(each.delta.rows, each.rows[own.rows[pairs.rows]]) for each, own in ((left, ours), (right, theirs))]
        return Delta(self._rows(sides), pairs.at, pairs.counts)

    def _pairs(self, lows: Int64s, highs: Int64s) -> tuple[Int64s, Int64s]:
        """Pair each i with the numbers from `lows[i]` up to `highs[i]`."""
        sizes, most = highs - lows, self.surroundings.most_bytes
        if (total := int(sizes.sum())) > self.most_pairs:
            message = f"one change gives {total} rows of a join, which take more than {format_size(most)}"
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Join by equal keys, or SET max_state higher.")
        if total > MANY_ROWS and not self.is_aside:
            raise ManyRowsError
        return np.repeat(np.arange(len(sizes)), sizes), spread(lows, sizes)

    def _rows(self, sides: list[tuple[pa.Table, Int64s]]) -> pa.Table:
        """Take the left's rows and which of them each pair has, and then the right's."""
        columns = [(column, places) for rows, places in sides for column in rows.columns]
        return self._table([column.take(places) for column, places in map(columns.__getitem__, self.operation.columns)])


def _by_key(stays: Stays, keys: Int64s, end: int) -> tuple[Stays, Int64s]:
    """Sort by key and entry, and leave out the key -1. Also return the keys, spaced so that a tick can be added."""
    order = np.flatnonzero(keys[stays.rows] >= 0)
    order = order[stable_order(stays.enter[order])]
    stays = stays.only(order[stable_order(keys[stays.rows[order]])])
    return stays, keys[stays.rows] * end


class Threshold(Operator[circuit.Threshold]):
    """Keeps its rows in the order in which they pass, so that a new threshold touches just the rows that it crosses.

    rows    3  4 | 6  7 | 9          from 5 to 8, 6 and 7 leave
    """

    def __init__(self, step: Step, inputs: Sequence[AnyOperator], surroundings: Surroundings) -> None:
        super().__init__(step, inputs, surroundings)
        self._directions = [Direction(is_descending=not self.operation.is_above, nulls_first=False)]
        self._rows, self._value = self._new_trace(), RowTrace()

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
            if len(ticks) > 1 or self._rows.filed:
                self._check_crossings([own, *self._rows.runs], edge, lows, highs)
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

    def _check_crossings(self, runs: list[AnyRun], edge: Edge, lows: Int64s, highs: Int64s) -> None:
        """A threshold that swings may cross the same rows at each of many ticks."""
        places = [np.append(edge.in_run(run), len(run)) for run in runs]
        total = sum(int((each[highs] - each[lows]).sum()) for each in places)
        if total * _BYTES_OF_A_PAIR > self._surroundings.most_bytes:
            raise state_too_large(self._surroundings.most_bytes, False)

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
