"""Running SQL that takes each row alone, such as a filter or a key, and finding the rows on which it fails."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import Connection
from tailrace.engine.halving import parts_and_errors
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import INDEX, KEY, ROWS
from tailrace.state.key_bytes import key_bytes


@dataclass(frozen=True)
class Projected:
    """`rows` are the results for the input rows `kept`. The rows `failed` made the SQL fail."""

    rows: pa.Table
    kept: Int64s
    failed: Int64s
    errors: list[SqlError]


def project(database: Connection, sql: str, rows: pa.Table) -> Projected:
    """Run SQL that maps ROWS to INDEX and more, row by row. Any key among those comes back as its bytes."""
    numbered = rows.append_column(INDEX, pa.array(np.arange(rows.num_rows)))

    def run(start: int, end: int) -> pa.Table:
        return database.query_again(sql, {ROWS: numbered.slice(start, end - start)})

    parts, errors = parts_and_errors(run, rows.num_rows)
    result, failed = pa.concat_tables(parts or [run(0, 0)]), np.array(list(errors), np.int64)
    return Projected(_values(result), instants(result.column(0)), failed, list(errors.values()))


def project_all(database: Connection, sql: str, rows: pa.Table) -> pa.Table | None:
    """Like `project`, for SQL that keeps every row. Return None if it fails on any."""
    try:
        numbered = rows.append_column(INDEX, pa.array(np.arange(rows.num_rows)))
        return _values(database.query_again(sql, {ROWS: numbered}))
    except SqlError:
        return None


def _values(result: pa.Table) -> pa.Table:
    rows = result.remove_column(0)
    for index, field in enumerate(rows.schema):
        if pa.types.is_struct(field.type) and field.type[0].name.startswith(KEY):
            parts = rows.column(index).combine_chunks()
            keys = key_bytes(parts.flatten(), " ".join(part.name for part in field.type), len(parts))
            keys = pc.if_else(parts.is_valid(), keys, None) if parts.null_count else keys
            rows = rows.set_column(index, field.name, keys)
    return rows
