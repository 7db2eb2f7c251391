"""GROUP BY and DISTINCT, for the aggregates whose work follows the change and not the size of the group."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit import sums
from tailrace.engine.circuit.batch import Batch, running
from tailrace.engine.circuit.first import leading
from tailrace.engine.circuit.operator import AnyOperator, Changes, Failures, Operator, Surroundings
from tailrace.engine.circuit.sums import Ledger, Result
from tailrace.engine.circuit.versions import Versions
from tailrace.model.arrow import Mask, in_one_piece
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import Int64s
from tailrace.plan import circuit
from tailrace.plan.circuit import ASCENDING, Accumulator, Count, Pick, Scatter, Step, column_name
from tailrace.state.arrays import NONE, stable_order, starts_run
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode, encode
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run


class Subtotals(Delta[pa.Table]):
    """Each stands for `counts` rows of one group and tick. It has the columns of one of them, and then their totals."""


class Aggregate(Operator[circuit.Aggregate]):
    """Keeps an entry for each group: its key and totals, counted once for each of its rows.

    A Pick also keeps its columns of all rows, or if its input only appends, of each group's first.
    """

    def __init__(self, step: Step, inputs: Sequence[AnyOperator], surroundings: Surroundings) -> None:
        super().__init__(step, inputs, surroundings)
        self._key_count, self._accumulators = self.operation.keys, self.operation.accumulators
        self._groups = self._new_trace()
        self._candidates = {each: self._new_trace() for each in self._accumulators if isinstance(each, Pick)}
        self.keeps_winners_only = bool(self._candidates) and inputs[0].step.only_appends
        kinds = self.schema.types[: self._key_count] + [t for each in self._accumulators for t in self._stored(each)]
        self._entry = pa.schema([(column_name(index), kind) for index, kind in enumerate(kinds)])

    def traces(self) -> Iterator[tuple[str, RowTrace]]:
        yield from super().traces()
        yield "groups", self._groups
        yield from ((f"pick {index}", trace) for index, trace in enumerate(self._candidates.values()))

    def winner_traces(self) -> list[RowTrace]:
        return list(self._candidates.values())

    def apply(self, changes: Changes) -> Changes:
        columns = list(map(in_one_piece, changes.rows.columns))
        keys = encode(columns[: self._key_count], len(changes)).rows
        order, is_new = keys.sorted(stable_order(changes.at))
        versions, firsts = Versions(np.cumsum(is_new) - 1, changes.at[order]), order[is_new]
        lines = np.empty_like(order)
        lines[order] = versions.of_changes
        old = self._groups.find(keys[firsts])
        old_totals = decode(old.entries, self._entry).columns[self._key_count :] if len(self._entry) else []
        old_versions = versions.befores[old.owners]
        ledger = Ledger(versions, lines, changes.signs, list(map(in_one_piece, old_totals)), old_versions, [])
        if isinstance(changes, Subtotals):
            # They are added as the stored totals are, and their own values count only for Picks.
            ledger.old = list(
                map(pa.concat_arrays, zip(ledger.old, columns[len(self.inputs[0].schema) :], strict=True))
            )
            ledger.old_versions, ledger.weights = np.append(old_versions, lines), np.zeros_like(lines)

        sizes = np.zeros(len(versions), np.int64)
        np.add.at(sizes, lines, changes.signs)
        sizes[old_versions] = old.counts
        sizes = running(sizes, versions.firsts)
        kinds = self.schema.types[self._key_count :]
        results = [
            self._value(*pair, columns, changes, sizes, ledger) for pair in zip(self._accumulators, kinds, strict=True)
        ]

        key_columns = [column.take(firsts) for column in columns[: self._key_count]]
        entries = encode([*key_columns, *ledger.new], len(firsts)).rows
        self._groups.add(Run.of_sorted(old.entries, -old.counts) + Run.of_sorted(entries, sizes[versions.lasts]))
        return self._differences(key_columns, results, sizes > 0, versions)

    def reduce(self, changes: Changes) -> Subtotals:
        """Return what `apply` can take in place of some changes. If it has a Pick, they must all be additions."""
        columns = list(map(in_one_piece, changes.rows.columns))
        # Removals are added up apart, since a total cannot hold counts of scales that differ in sign.
        lots = 2 * changes.at + (changes.signs < 0)
        order, is_new = encode(columns[: self._key_count], len(changes)).rows.sorted(stable_order(lots))
        is_new = is_new | starts_run(lots[order])
        lots[order] = np.cumsum(is_new) - 1
        # A row that a Pick may want begins a subtotal of its own, and so is passed on.
        is_winner = np.zeros(len(changes), bool)
        for pick in self._candidates:
            is_winner[_winners(pick, columns, lots)] = True
        is_new |= is_winner[order]
        versions, firsts = Versions(np.cumsum(is_new) - 1, changes.at[order]), order[is_new]
        lines, sizes = np.empty_like(order), np.zeros(len(versions), np.int64)
        lines[order] = versions.of_changes
        np.add.at(sizes, lines, changes.signs)
        no_totals = [pa.array([], kind) for kind in self._entry.types[self._key_count :]]
        ledger = Ledger(versions, lines, changes.signs, no_totals, NONE, [])
        for accumulator, kind in zip(self._accumulators, self.schema.types[self._key_count :], strict=True):
            if isinstance(accumulator, Pick):
                ledger.new.append(pa.nulls(len(firsts), *self._stored(accumulator)))
            else:
                self._value(accumulator, kind, columns, changes, sizes, ledger)
        own = [*(column.take(firsts) for column in columns), *ledger.new]
        rows = pa.table(own, names=list(map(column_name, range(len(own)))))
        return Subtotals(rows, changes.at[firsts], sizes[versions.lasts])

    def _stored(self, accumulator: Accumulator) -> list[pa.DataType]:
        given = self.inputs[0].schema.types
        if isinstance(accumulator, Count):
            return [] if accumulator.column is None else [sums.COUNT]
        if isinstance(accumulator, Pick):
            return [given[accumulator.columns[-1]]]
        return sums.stored_types(given[accumulator.column], isinstance(accumulator, Scatter))

    def _value(
        self,
        of: Accumulator,
        kind: pa.DataType,
        columns: list[pa.Array],
        changes: Changes,
        sizes: Int64s,
        ledger: Ledger,
    ) -> Result:
        if isinstance(of, Count):
            values = pa.array(sizes if of.column is None else ledger.count(np.asarray(columns[of.column].is_valid())))
        elif isinstance(of, Pick):
            values = self._picked(of, changes, ledger)
        elif isinstance(of, Scatter):
            return sums.scatter_of(columns[of.column], ledger)
        else:
            return sums.sum_of(columns[of.column], kind, ledger)
        return Result(values, np.zeros(len(sizes), bool))

    def _picked(self, pick: Pick, changes: Changes, ledger: Ledger) -> pa.Array:
        """A version has the value of the row that came first at its tick, or else that of the version before."""
        counted, versions = np.flatnonzero(changes.rows.column(pick.when).is_valid()), ledger.versions
        rows = changes.rows.select([*range(self._key_count), *pick.columns])
        own, directions = Delta(rows, changes.at, changes.counts), [ASCENDING] * self._key_count + [*pick.directions]
        batch = Batch(own if len(counted) == len(own) else own[counted], self._key_count, directions)
        entries, groups, moved = result = leading(self._candidates[pick], batch, 1, self.keeps_winners_only)
        if self.winner_falls is not None:
            self.winner_falls.append(result.has_fallen)
        of_batch = np.empty(len(batch.keys), np.int64)
        of_batch[batch.groups] = versions.groups[ledger.lines[counted[batch.rows]]]
        touched, added = versions.at(of_batch[groups[moved.rows]], moved.at), np.flatnonzero(moved.signs > 0)
        old, new = ledger.old[len(ledger.new)], decode(entries[moved.rows[added]], rows.schema, directions).columns[-1]
        places, is_set = np.full(len(versions), -1), np.zeros(len(versions), bool)
        places[ledger.old_versions], places[touched[added]] = np.arange(len(old)), len(old) + np.arange(len(added))
        is_set[versions.befores] = is_set[touched] = True
        places = places[np.maximum.accumulate(np.where(is_set, np.arange(len(versions)), 0))]
        values = pa.concat_arrays([old, in_one_piece(new)]).take(pa.array(places, mask=places < 0))
        ledger.new.append(values.take(versions.lasts))
        return values

    def _differences(self, keys: list[pa.Array], results: list[Result], exists: Mask, versions: Versions) -> Changes:
        fails = exists & np.logical_or.reduce([np.zeros_like(exists), *(each.overflows for each in results)])
        is_shown, later = exists & ~fails, versions.later
        if fails.any():
            counts = fails[later].astype(np.int64) - fails[later - 1]
            errors = [SqlError(SqlState.OUT_OF_RANGE, "value out of range: overflow")] if (counts > 0).any() else []
            self._note_failures(Failures(versions.ticks[later], counts, errors))
        values = [each.values for each in results]
        differs = encode(values, len(versions)).rows.differ_from_previous()
        changed = later[differs[later] | (is_shown[later] != is_shown[later - 1])]
        gone, come = changed[is_shown[changed - 1]], changed[is_shown[changed]]
        shown = np.append(gone - 1, come)
        rows = self._table(
            [*(key.take(versions.groups[shown]) for key in keys), *(each.take(shown) for each in values)]
        )
        return Delta(rows, versions.ticks[np.append(gone, come)], np.repeat([-1, 1], [len(gone), len(come)]))


def _winners(pick: Pick, columns: list[pa.Array], lots: Int64s) -> Int64s:
    """Return the row of each lot that a Pick puts first."""
    values = [pa.array(lots), *(columns[each] for each in pick.columns)]
    counted = np.flatnonzero(columns[pick.when].is_valid())
    rows = encode(values, len(lots), 1, [ASCENDING, *pick.directions]).rows[counted]
    order = counted[rows.sorted().order]
    return order[starts_run(lots[order])]
