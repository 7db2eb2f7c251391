"""A view's rows in the database, where readers find them as they do a table's."""

from collections.abc import Mapping
from contextlib import closing

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.circuit.batch import Batch
from tailrace.engine.circuit.forgetting import Forgetter
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import MaterializedView, arrow_schema
from tailrace.model.times import Int64s, instants
from tailrace.plan.circuit import Step
from tailrace.plan.views import ROW_ID
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.storage.database import numbers_among
from tailrace.runtime.storage.writer import SUPPLIED
from tailrace.state.arrays import run_starts
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode, encode
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run, Strings

_ID = pa.schema([(ROW_ID, pa.int64())])
_ID_BYTES = 9


class ViewTable:
    """Unless the `result` only appends, it keeps each row's id by the row's value, to know which to delete.

    It forgets the ids of the rows below the result's horizon, so that column comes first.
    """

    def __init__(self, view: MaterializedView, result: Step, next_id: int, services: Services) -> None:
        self.next_id = next_id
        self._name, self._schema = view.stored_name, arrow_schema(view.columns)
        self._view, self._services = view, services
        self._ids = None if result.only_appends else RowTrace()
        self._forgetter = result.horizon and Forgetter(result.horizon, services.private.another(view.derivation.zone))
        first = result.horizon.column if result.horizon else 0
        self._order = sorted(range(len(view.columns)), key=lambda column: column != first)

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes if self._ids else 0

    def load(self, clocks: Mapping[int, int | None]) -> None:
        if self._ids is not None:
            schema = self._schema.append(_ID.field(0))
            with closing(self._services.storage.connect()) as database:
                for rows in database.batches(f"SELECT {identifiers(schema.names)} FROM {identifier(self._name)}"):
                    self._remember(conform(rows, schema))
                    self.forget(clocks)

    def forget(self, clocks: Mapping[int, int | None]) -> None:
        if self._forgetter and self._ids is not None:
            self._forgetter.forget([self._ids], clocks)

    def expire(self, condition: str, is_followed: bool) -> Changes | None:
        """Delete rows that are below the horizon. They must all be committed."""
        rows = self._services.storage.rows_of(self._view, condition) if is_followed else None
        self._services.writer.delete(self._name, condition)
        return Delta.removing(rows, np.zeros(len(rows), np.int64)) if rows else None

    def clear(self) -> None:
        self._services.writer.delete(self._name)
        self._ids = None if self._ids is None else RowTrace()

    def apply(self, changes: Changes) -> None:
        """No row may be both added and removed."""
        if len(removed := np.flatnonzero(changes.signs < 0)):
            ids = self._take_ids(Batch(Delta(changes.rows.select(self._order), changes.at, changes.counts)[removed]))
            condition, supplied = numbers_among(identifier(ROW_ID), ids, SUPPLIED)
            self._services.writer.delete(self._name, condition, supplied.get(SUPPLIED))
        rows = changes.rows
        if changes.counts is not None:
            rows = rows.take(np.repeat(np.arange(len(changes)), np.maximum(changes.counts, 0)))
        if len(rows):
            rows = rows.append_column(ROW_ID, pa.array(np.arange(self.next_id, self.next_id + len(rows))))
            self.next_id += len(rows)
            self._remember(rows)
            self._services.writer.append(self._name, rows)

    def _remember(self, rows: pa.Table) -> None:
        if self._ids is not None:
            rows = rows.select([*self._order, len(self._order)])
            self._ids.add(Run.of(encode(rows.columns, len(rows)).rows, np.ones(len(rows), np.int64)))

    def _take_ids(self, removals: Batch) -> Int64s:
        """Return the ids of the oldest copies."""
        assert self._ids is not None
        wanted = removals.as_run()
        found, _ = self._ids.first(wanted.entries, -wanted.counts)
        found = found.only(np.arange(len(found.counts)) - run_starts(found.owners) < -wanted.counts[found.owners])
        if len(found.counts) != -wanted.counts.sum():
            raise AssertionError("a view was to lose a row that it does not have")
        self._ids.add(Run.of_sorted(found.entries, -found.counts))
        ends = found.entries.ends
        return instants(decode(Strings(ends - _ID_BYTES, ends, found.entries.data), _ID)[ROW_ID])
