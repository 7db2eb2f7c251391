"""A view's rows in the database, where readers find them as they do a table's."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.circuit.batch import Batch
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import Relation, arrow_schema
from tailrace.model.times import Int64s, instants
from tailrace.plan.views import ROW_ID
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.storage.database import numbers_among
from tailrace.runtime.storage.writer import SUPPLIED
from tailrace.state.arrays import NONE, run_starts, stable_order
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode, encode
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run, Strings

_ID = pa.schema([(ROW_ID, pa.int64())])
_ID_BYTES = 9


class Written(NamedTuple):
    """The rows that were added, with ROW_ID, and the ids of those that were removed."""

    added: Changes
    removed: Delta[Int64s]


class ViewTable:
    """Unless it `only_appends`, it keeps each row's id by the row's value, to know which to delete."""

    def __init__(self, view: Relation, only_appends: bool, next_id: int, services: Services) -> None:
        self.next_id = next_id
        self._name, self._schema = view.stored_name, arrow_schema(view.columns)
        self._services = services
        self._only_appends = only_appends
        self._ids = None if only_appends else RowTrace()

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes if self._ids else 0

    def load(self) -> None:
        if self._ids is not None:
            for rows in self._stored_rows():
                self._remember(rows)

    def subtract_from(self, result: RowTrace) -> None:
        """Leave in a result how it differs from the committed rows, and be ready to delete any of those."""
        self._ids = RowTrace()
        for rows in self._stored_rows():
            self._remember(rows)
            result.add(Run.of(encode(rows.columns[:-1], len(rows)).rows, np.full(len(rows), -1)))

    def release(self) -> None:
        """No row will be deleted."""
        self._ids = None

    def clear(self) -> None:
        self._services.writer.delete(self._name)
        self._ids = None if self._only_appends else RowTrace()

    def apply(self, changes: Changes) -> Written:
        """No row may be both added and removed at one tick. One that comes and goes gets an id, but is not stored."""
        order, first = stable_order(changes.at), self.next_id
        added = changes[np.repeat(order, np.maximum(changes.signs[order], 0))]
        ids = np.arange(first, first + len(added))
        rows, self.next_id = added.rows.append_column(ROW_ID, pa.array(ids)), first + len(added)
        self._remember(rows)
        removed = self._forget(changes[np.flatnonzero(changes.signs < 0)])
        if len(stored := removed.rows[removed.rows < first]):
            condition, supplied = numbers_among(identifier(ROW_ID), stored, SUPPLIED)
            self._services.writer.delete(self._name, condition, supplied.get(SUPPLIED))
        passing = removed.rows[removed.rows >= first] - first
        self._services.writer.append(self._name, rows.take(np.delete(ids, passing) - first) if len(passing) else rows)
        return Written(Delta(rows, added.at), removed)

    def _stored_rows(self) -> Iterator[pa.Table]:
        schema = self._schema.append(_ID.field(0))
        with closing(self._services.storage.connect()) as database:
            for rows in database.batches(f"SELECT {identifiers(schema.names)} FROM {identifier(self._name)}"):
                yield conform(rows, schema)

    def _remember(self, rows: pa.Table) -> None:
        if self._ids is not None and len(rows):
            self._ids.add(Run.of(encode(rows.columns, len(rows)).rows, np.ones(len(rows), np.int64)))

    def _forget(self, removals: Changes) -> Delta[Int64s]:
        """Return the ids of the oldest copies."""
        if not len(removals):
            return Delta(NONE, NONE)
        assert self._ids is not None
        batch = Batch(removals)
        wanted = batch.as_run()
        found, _ = self._ids.first(wanted.entries, -wanted.counts)
        found = found.only(np.arange(len(found.counts)) - run_starts(found.owners) < -wanted.counts[found.owners])
        if len(found.counts) != -wanted.counts.sum():
            raise AssertionError("a view was to lose a row that it does not have")
        self._ids.add(Run.of_sorted(found.entries, -found.counts))
        ends = found.entries.ends
        ids = instants(decode(Strings(ends - _ID_BYTES, ends, found.entries.data), _ID)[ROW_ID])
        return Delta(ids, np.repeat(batch.changes.at, -batch.changes.signs))
