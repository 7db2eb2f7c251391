"""What needs all rows of a group: OVER, aggregates such as percentiles, and what is left to chance."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import Batch, netted, running
from tailrace.engine.circuit.linear import by_halves, picked, source_rows, with_index
from tailrace.engine.circuit.operator import (
    MOST_REPORTED_ERRORS,
    AnyOperator,
    Changes,
    Failures,
    Operator,
    Surroundings,
)
from tailrace.engine.circuit.versions import Versions
from tailrace.model.errors import SqlError
from tailrace.model.sizes import state_too_large
from tailrace.model.times import Int64s
from tailrace.plan import circuit
from tailrace.plan.circuit import Step
from tailrace.plan.plans import GROUP, ROWS
from tailrace.state.arrays import ends_run, run_starts, spread, stable_order
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run, concatenated

_BYTES_OF_A_ROW = 32


class Regroup(Operator[circuit.Regroup]):
    """Keeps all rows of its input, and its result too, since computing that again might not give the very same."""

    def __init__(self, step: Step, inputs: Sequence[AnyOperator], surroundings: Surroundings) -> None:
        super().__init__(step, inputs, surroundings)
        self._key_count, self._map = self.operation.keys, self.operation.map
        self._rows, self._result, self._failed = self._new_trace(), self._new_trace(), self._new_trace()

    def traces(self) -> Iterator[tuple[str, RowTrace]]:
        yield from super().traces()
        yield from (("rows", self._rows), ("result", self._result), ("failed", self._failed))

    def apply(self, changes: Changes) -> Changes:
        if not (batch := Batch(changes, self._key_count)):
            return self.nothing
        if len(np.unique(batch.groups[batch.changes.rows])) < len(batch.keys):
            # Some groups' changes have cancelled.
            batch = Batch(batch.as_delta(), self._key_count)
        own = batch.changes[stable_order(batch.changes.at)]
        own = own[stable_order(batch.groups[own.rows])]
        versions = Versions(batch.groups[own.rows], own.at)
        rows, owners = self._rows_of(versions, batch, Delta(own.rows, versions.of_changes, own.signs))
        self._rows.add(batch.as_run())

        result, errors = self._evaluate(rows, owners, len(versions))
        self._note_failed(batch, versions, errors)
        made, old = picked(rows, result, self._map, self.schema), self._result.find(batch.keys)
        of_made = owners[source_rows(result)]
        passing = np.flatnonzero(of_made != versions.lasts[versions.groups[of_made]])
        old_ticks = versions.ticks[versions.befores[old.owners] + 1]
        total = Delta(decode(old.entries, self.schema), old_ticks, -old.counts) + Delta(made, versions.ticks[of_made])
        net = Batch(total + Delta.removing(made.take(passing), versions.ticks[of_made[passing] + 1]))
        self._result.add(net.as_run())
        return net.as_delta()

    def _rows_of(self, versions: Versions, batch: Batch, own: Delta[Int64s]) -> tuple[pa.Table, Int64s]:
        """Return all rows of the new versions, and the version of each. The ticks of `own` are versions."""
        old = self._rows.find(batch.keys, self.surroundings.most_bytes)
        entries = concatenated([old.entries, batch.entries])
        by_entry, old_count = entries.sorted(), len(old.counts)
        ranks = by_entry.ranks
        held = Delta(ranks[:old_count], versions.befores[old.owners] + 1, old.counts)
        held = netted(held + Delta(ranks[old_count + own.rows], own.at, own.counts))
        copies = running(held.signs, run_starts(held.rows))
        lasts = np.where(ends_run(held.rows), versions.lasts[versions.groups[held.at]], np.roll(held.at, -1) - 1)
        lengths = lasts - held.at + 1
        if int((lengths * copies).sum()) * _BYTES_OF_A_ROW > self._surroundings.most_bytes:
            raise state_too_large(self._surroundings.most_bytes, False)
        spans = np.repeat(np.arange(len(held)), copies)
        owners, members = spread(held.at[spans], lengths[spans]), np.repeat(held.rows[spans], lengths[spans])
        order = stable_order(owners)
        return decode(entries[by_entry.firsts], self.inputs[0].schema).take(members[order]), owners[order]

    def _evaluate(self, rows: pa.Table, owners: Int64s, count: int) -> tuple[pa.Table, dict[int, SqlError]]:
        given, edges = (
            with_index(rows).append_column(GROUP, pa.array(owners)),
            np.searchsorted(owners, np.arange(count + 1)),
        )

        def attempt(low: int, high: int) -> pa.Table:
            if edges[low] == edges[high]:
                return pa.table({})
            return self._surroundings.database.query_again(self._map.sql or "", {ROWS: given[edges[low] : edges[high]]})

        parts, errors = by_halves(attempt, count)
        return pa.concat_tables([each for each in parts if len(each)] or [pa.table({})]), errors

    def _note_failed(self, batch: Batch, versions: Versions, errors: dict[int, SqlError]) -> None:
        if not (errors or self._failed.runs):
            return
        fails, later = np.zeros(len(versions), np.int64), versions.later
        fails[list(errors)] = fails[versions.befores[self._failed.find(batch.keys).owners]] = 1
        self._failed.add(Run.of_sorted(batch.keys, fails[versions.lasts] - fails[versions.befores]))
        new = [error for version, error in errors.items() if not fails[version - 1]][:MOST_REPORTED_ERRORS]
        self._note_failures(Failures(versions.ticks[later], fails[later] - fails[later - 1], new))
