"""The operators that keep no rows."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.engine.circuit.batch import consolidate
from tailrace.engine.circuit.operator import MOST_REPORTED_ERRORS, Changes, Failures, Operator
from tailrace.engine.halving import parts_and_errors
from tailrace.model.arrow import in_one_piece, numbers_of
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s
from tailrace.plan import circuit
from tailrace.plan.plans import INDEX, ROWS
from tailrace.state.arrays import NONE
from tailrace.state.delta import Delta

# These classes of SQLSTATE blame the server, and not a row: a lack of memory or room, a cancel, a fault of ours.
_NOT_OF_A_ROW = ("53", "57", "58", "XX")


class _FatalError(Exception):
    """Carries such an error past the halving."""


class Read(Operator[circuit.Read]):
    def apply(self, changes: Changes) -> Changes:
        return Delta(conform(changes.rows.select(self.operation.names), self.schema), changes.at, changes.counts)


class Union(Operator[circuit.Union]):
    def apply(self, *changes: Changes) -> Changes:
        parts = [(each, sign) for each, sign in zip(changes, self.operation.signs, strict=True) if len(each)]
        rows, at = pa.concat_tables([each.rows for each, _ in parts]), np.concatenate([each.at for each, _ in parts])
        total = Delta(rows, at, np.concatenate([sign * each.signs for each, sign in parts]))
        return consolidate(total) if len(parts) > 1 else total


class Map(Operator[circuit.Map]):
    """It gives the same for a row's removal as for its addition, so a failure is withdrawn with its row."""

    def apply(self, changes: Changes) -> Changes:
        operation = self.operation
        if operation.sql is None:
            return Delta(self._table([changes.rows.column(i) for i in operation.columns]), changes.at, changes.counts)
        rows, database = with_index(changes.rows), self._surroundings.database
        try:
            result = database.query_again(operation.sql, {ROWS: rows})
        except SqlError:
            result = self._around_failures(operation, rows, changes)
        sources = source_rows(result)
        counts = None if changes.counts is None else changes.counts[sources]
        return Delta(picked(changes.rows, result, operation, self.schema), changes.at[sources], counts)

    def _around_failures(self, operation: circuit.Map, rows: pa.Table, changes: Changes) -> pa.Table:
        database, sql = self._surroundings.database, operation.sql or ""
        failed, errors = _failing_rows(database, operation, rows, changes.signs > 0)
        rest = rows.take(others := np.delete(np.arange(len(rows)), failed))
        parts, more = by_halves(lambda low, high: database.query(sql, {ROWS: rest[low:high]}), len(rest))
        failed = np.append(failed, others[list(more)])
        errors += [error for index, error in more.items() if changes.signs[others[index]] > 0]
        self._note_failures(Failures(changes.at[failed], changes.signs[failed], errors[:MOST_REPORTED_ERRORS]))
        return pa.concat_tables(parts) if parts else pa.table({INDEX: NONE})


def _failing_rows(
    database: Connection, operation: circuit.Map, rows: pa.Table, is_added: np.ndarray
) -> tuple[Int64s, list[SqlError]]:
    """Find them in one call, if DuckDB can. Halving takes two calls for each."""
    with suppress(SqlError):
        failed = source_rows(database.query(operation.failing_sql, {ROWS: rows})) if operation.failing_sql else NONE
        sample = rows.take(failed[is_added[failed]][:MOST_REPORTED_ERRORS])
        _, errors = by_halves(
            lambda low, high: database.query(operation.sql or "", {ROWS: sample[low:high]}), len(sample)
        )
        if len(errors) == len(sample):
            return failed, list(errors.values())
    return NONE, []


def by_halves(attempt: Callable[[int, int], pa.Table], count: int) -> tuple[list[pa.Table], dict[int, SqlError]]:
    """Return the results of the items that succeed, and the errors of those that are to blame for their failure."""

    def checked(low: int, high: int) -> pa.Table:
        try:
            return attempt(low, high)
        except SqlError as error:
            if error.state.value.startswith(_NOT_OF_A_ROW):
                raise _FatalError from error
            raise

    try:
        return parts_and_errors(checked, count) if count else ([], {})
    except _FatalError as fatal:
        raise fatal.__cause__ or fatal from None


def with_index(rows: pa.Table) -> pa.Table:
    return rows.append_column(INDEX, pa.array(np.arange(len(rows))))


def source_rows(result: pa.Table) -> Int64s:
    return numbers_of(in_one_piece(result.column(0))) if len(result) else NONE


def picked(rows: pa.Table, result: pa.Table, operation: circuit.Map, schema: pa.Schema) -> pa.Table:
    """Return a Map's columns, given its input and what its SQL made of that."""
    if not len(sources := source_rows(result)):
        return schema.empty_table()
    is_whole = len(sources) == len(rows) and bool((sources == np.arange(len(rows))).all())
    indexes = pa.array(sources)

    def columns() -> Iterator[pa.ChunkedArray]:
        for number in operation.columns:
            if number >= rows.num_columns:
                yield result.column(1 + number - rows.num_columns)
            else:
                yield rows.column(number) if is_whole else rows.column(number).take(indexes)

    return conform(pa.table(list(columns()), names=schema.names), schema)
