"""The result of a query's circuit, and what comes out of its changes.

    ticks      0    1    2    3
    spoiled         x         x        tick 1's changes come out with tick 2's, and tick 3's stay `unsent`

Rows are kept as bytes that sort in the order of output.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import conform
from tailrace.engine.circuit.batch import Batch, running
from tailrace.engine.circuit.operator import Changes, schema_of
from tailrace.engine.fanout import runs
from tailrace.engine.relational.ticking import by_tick
from tailrace.engine.ticks.evaluation import MAX_CALL_ROWS, held_counts
from tailrace.engine.ticks.query import cancelled_by_value
from tailrace.model.times import Int64s
from tailrace.plan.plans import KEY, Emit, Incremental, QueryPlan
from tailrace.state.arrays import Mask, run_starts, spread, stable_order
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode
from tailrace.state.row_trace import RowTrace
from tailrace.state.spill import Spill
from tailrace.state.strings import Run


class Result:
    """What it returns is laid out as a plan's SQL would return it, but for the tick's number and the bounds."""

    def __init__(self, plan: QueryPlan, strategy: Incremental, spill: Spill) -> None:
        self._new_trace = partial(RowTrace, spill=spill)
        self._plan, self._directions, self._columns = plan, strategy.directions, strategy.columns
        self._schema = schema_of(strategy.circuit[-1].types)
        self._saved = [*self._columns, *(each for each in range(len(self._schema)) if each not in self._columns)]
        self._sent = self._new_trace()
        """The relation of the last good tick."""
        self._unsent = self._new_trace()

    @property
    def nbytes(self) -> int:
        return self._sent.nbytes + self._unsent.nbytes

    @property
    def filed_bytes(self) -> int:
        return self.nbytes - self._sent.memory_bytes - self._unsent.memory_bytes

    def hold(self, changes: Changes) -> None:
        """These belong to the next good tick."""
        if len(changes):
            self._unsent.add(self._batch(changes).as_run())

    def due(self, changes: Changes, spoiled: Mask, afresh: bool) -> Batch:
        """Return the changes that come out at these ticks, of which one is good. If `afresh`, all rows are new."""
        if afresh:
            self._unsent.add(self._sent.whole())
            self._sent = self._new_trace()
        if self._unsent.runs:
            changes, self._unsent = self._as_changes(self._unsent.whole()) + changes, self._new_trace()
        good = np.flatnonzero(~spoiled)
        if (is_late := changes.at > good[-1]).any():
            self.hold(changes[np.flatnonzero(is_late)])
            changes = changes[np.flatnonzero(~is_late)]
        return self._batch(replace(changes, at=good[np.searchsorted(good, changes.at)]) if spoiled.any() else changes)

    def note_sent(self, batch: Batch) -> None:
        self._sent.add(batch.as_run())

    def differences(self, batch: Batch) -> Changes:
        """Return what ISTREAM or DSTREAM emits."""
        sign = 1 if self._plan.output.emit is Emit.ISTREAM else -1
        rows, changes = self._laid_out(batch), by_tick(_one_by_one(batch.changes))
        if abs(changes.signs.sum()) < len(changes):
            changes = cancelled_by_value(changes, rows, self._plan)
        side = changes.side(sign)
        return Delta(rows.take(side.rows), side.at)

    def relations(self, batch: Batch, start: int, end: int) -> Iterator[tuple[slice, Changes]]:
        """Yield runs of these ticks with all rows of each. The batch must be `afresh`."""
        rows, stays = self._laid_out(batch), batch.stays(end)
        stays = stays.only(np.repeat(np.arange(len(stays.rows)), stays.counts))
        sizes = held_counts(stays.enter - start, stays.leave - start, end - start)
        for run in runs(np.maximum(sizes, 1), MAX_CALL_ROWS):
            first = np.maximum(stays.enter, start + run.start)
            counts = np.maximum(np.minimum(stays.leave, start + run.stop) - first, 0)
            held = by_tick(Delta(np.repeat(stays.rows, counts), spread(first, counts)))
            yield slice(start + run.start, start + run.stop), Delta(rows.take(held.rows), held.at)

    def updates(self, batch: Batch) -> Changes:
        """Return a REPLACE table's changes. A row's KEY is its bytes, and which of its copies it is."""
        own, old, counts = batch.changes, self._sent.find(batch.entries), np.zeros(len(batch.entries), np.int64)
        counts[old.owners] = old.counts
        after = counts[own.rows] + running(own.signs, run_starts(own.rows))
        copies, own = spread(np.minimum(after, after - own.signs), abs(own.signs)), _one_by_one(own)
        order = stable_order(2 * own.at + (own.signs > 0))
        own, numbers = own[order], pa.array(copies[order]).view(pa.binary(8)).cast(pa.large_binary())
        offsets, data = batch.entries[own.rows].packed()
        entries = pa.Array.from_buffers(pa.large_binary(), len(own), [None, pa.py_buffer(offsets), pa.py_buffer(data)])
        keys = pc.binary_join_element_wise(entries, numbers, pa.scalar(b"", pa.large_binary())).cast(pa.binary())
        return replace(own, rows=self._laid_out(batch).take(own.rows).append_column(KEY, keys))

    def as_previous(self) -> pa.Table:
        """Return the relation of the last good tick as `Changes` keeps it, and after that, any other sort keys."""
        sent = self._as_changes(self._sent.whole())
        return _after_tick(sent.rows.take(np.repeat(np.arange(len(sent)), sent.signs)), self._saved)

    def compare_with(self, previous: pa.Table) -> None:
        """Take this as the relation of the last good tick, in place of an empty one. It may lack the sort keys."""
        given = dict(zip(self._saved, previous.columns[1:], strict=False))
        columns = [given.get(index, pa.nulls(len(previous))) for index in range(len(self._schema))]
        old = Delta.removing(conform(pa.table(columns, self._schema.names), self._schema), np.zeros(len(previous), int))
        self._sent, self._unsent = self._unsent, self._new_trace()
        batch = self._batch(self._as_changes(self._sent.whole()) + old)
        changes = cancelled_by_value(_one_by_one(batch.changes), self._laid_out(batch), self._plan)
        self.hold(replace(changes, rows=batch.delta.rows.take(batch.rows[changes.rows])))
        self._sent.add(-self._unsent.whole())

    def _batch(self, changes: Changes) -> Batch:
        return Batch(changes, 0, self._directions)

    def _as_changes(self, run: Run) -> Changes:
        return Delta(decode(run.entries, self._schema, self._directions), np.zeros(len(run), np.int64), run.counts)

    def _laid_out(self, batch: Batch) -> pa.Table:
        """Return a row for each rank."""
        return _after_tick(batch.delta.rows, self._columns).take(batch.rows)


def _after_tick(rows: pa.Table, columns: list[int] | tuple[int, ...]) -> pa.Table:
    picked = [pa.array(np.zeros(len(rows), np.int64)), *map(rows.column, columns)]
    return pa.table(picked, [f"c{index}" for index in range(len(picked))])


def _one_by_one(changes: Delta[Int64s]) -> Delta[Int64s]:
    """Return changes whose counts are all 1 or -1."""
    each = changes[np.repeat(np.arange(len(changes)), abs(changes.signs))]
    return replace(each, counts=np.sign(each.signs))
