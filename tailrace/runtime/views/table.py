"""A view's rows in the database, where readers find them as they do a table's."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.circuit.batch import Batch
from tailrace.engine.circuit.forgetting import Forgetter
from tailrace.engine.circuit.horizons import Clocks, as_instants, horizon_key
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import MaterializedView, arrow_schema
from tailrace.model.times import EARLIEST, LATEST, Int64s, instants
from tailrace.plan.circuit import Step
from tailrace.plan.views import ROW_ID
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.storage.database import numbers_among
from tailrace.runtime.storage.writer import SUPPLIED
from tailrace.state.arrays import NONE, run_starts, stable_order
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode, encode, just_above, sort_keys
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run, Strings

_ID = pa.schema([(ROW_ID, pa.int64())])
_ID_BYTES = 9
_IDS = "row ids"


class MissingRowError(AssertionError):
    pass


class Written(NamedTuple):
    """The rows that were added, with ROW_ID, and the ids of those that were removed."""

    added: Changes
    removed: Delta[Int64s]


class ViewTable:
    """Unless the `result` only appends, it keeps each row's id by the row's value, to know which to delete.

    It forgets the ids of the rows below the result's horizon, so that column comes first. Ids that it lacks are
    read from the table. While they are few, a start reads them all from there, and once they spill they are stored.
    """

    def __init__(self, view: MaterializedView, result: Step, next_id: int, services: Services) -> None:
        self.next_id = next_id
        self._name, self._schema = view.stored_name, arrow_schema(view.columns)
        self._services, self._only_appends = services, result.only_appends
        self._ids = None if result.only_appends else self._no_ids()
        self._horizon, self._forgetter = result.horizon, Forgetter()
        self._database = result.horizon and services.private.another(view.derivation.zone)
        self._types = [column.type.duck for column in view.columns]
        first = result.horizon.column if result.horizon else 0
        self._order = sorted(range(len(view.columns)), key=lambda column: column != first)

    @property
    def nbytes(self) -> int:
        return self._ids.nbytes if self._ids else 0

    @property
    def memory_bytes(self) -> int:
        return self._ids.memory_bytes if self._ids else 0

    def traces(self) -> dict[str, RowTrace]:
        """Return what is to be stored with the circuit's state."""
        if self._ids is not None and self._ids.filed:
            return {_IDS: self._ids}
        if self._ids is not None:
            self._ids.unsaved = None
        return {}

    def restore(self, stored: Mapping[str, RowTrace]) -> None:
        if self._ids is not None and _IDS in stored:
            self._ids.restore(stored[_IDS].runs)

    def load(self, clocks: Clocks) -> None:
        if self._ids is not None and self._ids.runs:
            self.forget(clocks, at_once=True)
        elif self._ids is not None:
            for rows in self._stored_rows():
                self._remember(rows)
                self.forget(clocks)

    def subtract_from(self, result: RowTrace, width: int) -> None:
        """Leave in a result how it differs from the committed rows, and be ready to delete any of those.

        They have only so many of the columns yet.
        """
        self._ids, self._forgetter = self._no_ids(), Forgetter()
        for rows in self._stored_rows(width=width):
            self._remember(rows)
            result.add(Run.of(encode(rows.columns[:-1], len(rows)).rows, np.full(len(rows), -1)))

    def release(self) -> None:
        """Only a correction will delete a row by its value."""
        self._ids = None

    def forget(self, clocks: Clocks, at_once: bool = False) -> None:
        if self._horizon and self._database and self._ids is not None:
            self._forgetter.forget([self._ids], partial(horizon_key, self._horizon, clocks, self._database), at_once)

    def span_of(self, column: int) -> tuple[int, int]:
        """Return the least and the greatest time in a column."""
        name = identifier(self._schema.names[column])
        found = self._query(f"min({name}), max({name})", "true")
        low, high = (0 if each.null_count else int(as_instants(each)[0]) for each in found.columns)
        return low, high

    def rows_between(self, column: int, low: int, high: int, names: Sequence[str]) -> pa.Table:
        """Return the rows with such a time in a column, committed or not."""
        kind = self._types[column]
        times = (min(max(time, EARLIEST), LATEST) for time in (low, high))
        first, last = (f"make_timestamp{'tz' * ('ZONE' in kind)}({time}::BIGINT)" for time in times)
        rows = self._query(identifiers(names), f"{identifier(self._schema.names[column])} BETWEEN {first} AND {last}")
        return conform(rows, pa.schema(map(self._schema.field, names)))

    def expire(self, condition: str, is_followed: bool) -> tuple[Changes | None, Written]:
        """Delete rows that are below the horizon, and say which if it `is_followed`. They must all be committed."""
        none = self._schema.append(_ID.field(0)).empty_table()
        rows = pa.concat_tables([none, *(self._stored_rows(condition) if is_followed else ())])
        self._services.writer.delete(self._name, condition)
        at = np.zeros(len(rows), np.int64)
        written = Written(Delta(none, NONE), Delta(instants(rows[ROW_ID]), at))
        return Delta.removing(rows.drop_columns(ROW_ID), at) if len(rows) else None, written

    def clear(self) -> None:
        self._services.writer.delete(self._name)
        self._ids, self._forgetter = None if self._only_appends else self._no_ids(), Forgetter()

    def apply(self, changes: Changes) -> Written:
        """No row may be both added and removed at one tick. One that comes and goes gets an id, but is not stored."""
        order, first = stable_order(changes.at), self.next_id
        is_plain = changes.counts is None and not changes.at.any()
        added = changes if is_plain else changes[np.repeat(order, np.maximum(changes.signs[order], 0))]
        ids = np.arange(first, first + len(added))
        rows, self.next_id = added.rows.append_column(ROW_ID, pa.array(ids)), first + len(added)
        removals, keeps_ids = changes[np.flatnonzero(changes.signs < 0)], self._ids is not None
        if len(removals):
            self._recall(removals.rows)
        self._remember(rows)
        removed = self._take_ids(removals)
        self._ids = self._ids if keeps_ids else None
        if len(stored := removed.rows[removed.rows < first]):
            condition, supplied = numbers_among(identifier(ROW_ID), stored, SUPPLIED)
            self._services.writer.delete(self._name, condition, supplied.get(SUPPLIED))
        passing = removed.rows[removed.rows >= first] - first
        self._services.writer.append(self._name, rows.take(np.delete(ids, passing) - first) if len(passing) else rows)
        return Written(Delta(rows, added.at), removed)

    def _no_ids(self) -> RowTrace:
        return RowTrace(spill=self._services.spill_files)

    def _stored_rows(self, condition: str = "true", width: int | None = None) -> Iterator[pa.Table]:
        schema, stored = self._schema.append(_ID.field(0)), self._schema.names[:width]
        sql = f"SELECT {identifiers([*stored, ROW_ID])} FROM {identifier(self._name)} WHERE {condition}"
        with closing(self._services.storage.connect()) as database:
            for rows in database.batches(sql):
                *columns, ids = rows.columns
                blanks = [pa.nulls(len(rows), kind) for kind in self._schema.types[len(stored) :]]
                yield conform(pa.table([*columns, *blanks, ids], names=schema.names), schema)

    def _query(self, values: str, condition: str, supplied: pa.Table | None = None) -> pa.Table:
        sql = f"SELECT {values} FROM {identifier(self._name)} AS own WHERE {condition}"
        return self._services.writer.query(self._name, sql, supplied)

    def _recall(self, rows: pa.Table) -> None:
        """Read the ids of these rows if it keeps none, or else those of their buckets that it has forgotten."""
        if self._ids is None:
            self._ids = RowTrace()
            self._remember(self._rows_like(rows, self._order))
        elif self._forgetter.edge:
            keys = sort_keys(rows.column(self._order[0]))
            old = keys.filter(pc.less(keys, self._forgetter.edge)).unique().to_pylist()
            if buckets := self._forgetter.touch((key, just_above(key)) for key in old):
                firsts = pc.index_in(pa.array([key for key, _ in buckets]), keys)
                self._ids.add(-self._ids.within(buckets))
                self._remember(self._rows_like(rows.take(firsts), self._order[:1]))

    def _rows_like(self, rows: pa.Table, columns: Sequence[int]) -> pa.Table:
        """Return the stored rows that agree with any of these in some columns."""

        def agrees(column: int) -> str:
            name = identifier(self._schema.names[column])
            # An equality lets DuckDB skip the row groups of other times.
            operator = "=" if self._horizon and column == self._horizon.column else "IS NOT DISTINCT FROM"
            return f"own.{name} {operator} CAST(other.{name} AS {self._types[column]})"

        schema = self._schema.append(_ID.field(0))
        condition = f"EXISTS (FROM {identifier(SUPPLIED)} AS other WHERE {' AND '.join(map(agrees, columns))})"
        return conform(self._query(identifiers(schema.names), condition, rows.select(columns)), schema)

    def _remember(self, rows: pa.Table) -> None:
        if self._ids is not None and len(rows):
            rows = rows.select([*self._order, len(self._order)])
            self._ids.add(Run.of(encode(rows.columns, len(rows)).rows, np.ones(len(rows), np.int64)))

    def _take_ids(self, removals: Changes) -> Delta[Int64s]:
        """Return the ids of the oldest copies."""
        if not len(removals):
            return Delta(NONE, NONE)
        assert self._ids is not None
        batch = Batch(Delta(removals.rows.select(self._order), removals.at, removals.counts))
        wanted = batch.as_run()
        found, _ = self._ids.first(wanted.entries, -wanted.counts)
        found = found.only(np.arange(len(found.counts)) - run_starts(found.owners) < -wanted.counts[found.owners])
        if len(found.counts) != -wanted.counts.sum():
            raise MissingRowError("a view was to lose a row that it does not have")
        self._ids.add(Run.of_sorted(found.entries, -found.counts))
        ends = found.entries.ends
        ids = instants(decode(Strings(ends - _ID_BYTES, ends, found.entries.data), _ID)[ROW_ID])
        return Delta(ids, np.repeat(batch.changes.at, -batch.changes.signs))
