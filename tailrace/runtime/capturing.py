"""Running a write to a followed table such that its transaction learns which rows it changes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import Relation, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import STEP_BYTES, format_size
from tailrace.plan.views import BEFORE, Capture
from tailrace.runtime.storage.database import numbers_among
from tailrace.state.row_bytes import encode
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run


@dataclass
class Noted:
    """What one transaction has done to followed tables, net."""

    changes: dict[int, RowTrace] = field(default_factory=dict)
    removes_from: set[int] = field(default_factory=set)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.changes.values())

    def run(
        self,
        capture: Capture,
        database: Connection,
        inputs: Mapping[str, pa.Table],
        returned: Callable[[pa.Table], None],
    ) -> int:
        """Return how many rows it wrote. Its own RETURNING's columns are the first of those that are `returned`."""
        table, width, count = capture.table, len(capture.table.columns), 0
        if capture.before:
            before = database.query(capture.before, inputs)
            before = before.rename_columns([f"c{number}" for number in range(before.num_columns)])
            old = before.filter(before.column(width).is_valid())
            if len(old):
                condition, supplied = numbers_among("rowid", np.asarray(old.column(width)), BEFORE)
                database.execute(f"DELETE FROM {identifier(table.stored_name)} WHERE {condition}", supplied)
                self._note(table, old, -1)
            inputs = {BEFORE: before}
        for rows in database.batches(capture.sql, inputs):
            self._note(table, rows.select(range(rows.num_columns - width, rows.num_columns)), capture.sign)
            returned(rows)
            count += len(rows)
        return count

    def _note(self, table: Relation, rows: pa.Table, sign: int) -> None:
        entries = encode(conform(rows, arrow_schema(table.columns)).columns, len(rows)).rows
        self.changes.setdefault(table.oid, RowTrace()).add(Run.of(entries, np.full(len(rows), sign)))
        self.removes_from |= {table.oid} if sign < 0 else set()
        if self.nbytes > STEP_BYTES:
            message = f"a transaction may change at most {format_size(STEP_BYTES)} of tables that views follow"
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Commit in smaller parts.")
