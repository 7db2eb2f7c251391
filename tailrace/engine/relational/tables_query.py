"""A query on a circuit that also reads tables, each as of its last commit.

It reads them once for each beat, as its SQL would, and gives the circuit what differs from its copy. So their writers
pay nothing. A large table is better searched than copied, and from then on the query evaluates its ticks whole.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.circuit.operator import Changes
from tailrace.engine.relational.circuit_query import CircuitQuery
from tailrace.engine.relational.merged_windows import Moved
from tailrace.engine.relational.whole_query import WholeQuery
from tailrace.engine.ticks.query import Outputs
from tailrace.model.definitions import Relation, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.plan.plans import MOST_COPIED_ROWS
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode, encode
from tailrace.state.strings import EMPTY_RUN, Run, Strings

# A table may take this fraction of max_state. The circuit has it several times over.
_MOST_SHARE = 1 / 32


class TablesQuery(CircuitQuery, WholeQuery):
    """A replay cannot see the tables as they were, so `changes` has the latest relation, for each commit to store."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.changes = self._restored
        self._copies: dict[int, Strings] = {}
        """By the circuit's source."""
        self._is_whole = False

    def own_bytes(self) -> int:
        copies = sum(each.data.nbytes for each in list(self._copies.values()))
        return super().own_bytes() + WholeQuery.own_bytes(self) + copies

    def _evaluate(self, moved: Moved, every_tick: bool) -> Outputs:
        if self._muted:
            return
        if self._is_whole or (tables := self._read_tables()) is None:
            self._give_up_circuit()
            yield from WholeQuery._evaluate(self, moved, every_tick)
            return
        changes = {source: own for source, rows in tables.items() if (own := self._changes_of(source, rows))}
        if not self._is_filled:
            self._fill(moved.spans, changes)
        elif changes:
            self._hold(changes)
        yield from super()._evaluate(moved, every_tick)
        if self.changes:
            self.changes.previous = self._result.as_previous()

    def _read_tables(self) -> dict[int, pa.Table] | None:
        """Return them by source, all as of one moment, unless one is too large or cannot be read."""
        numbered = enumerate(self.plan.tables, len(self.plan.inputs) + 1)
        self._database.execute("BEGIN")
        try:
            tables = {source: self._read(each, self._names[source]) for source, each in numbered if self._names[source]}
        except SqlError:
            return None
        finally:
            self._database.roll_back()
        most_bytes = self.plan.settings.step_bytes * _MOST_SHARE
        return tables if all(len(t) < MOST_COPIED_ROWS and t.nbytes < most_bytes for t in tables.values()) else None

    def _read(self, table: Relation, names: list[str]) -> pa.Table:
        sql = f"SELECT {identifiers(names)} FROM {identifier(table.stored_name)} LIMIT {MOST_COPIED_ROWS}"
        columns = {column.name: column for column in table.columns}
        return conform(self._database.query(sql), arrow_schema(columns[name] for name in names))

    def _changes_of(self, source: int, rows: pa.Table) -> Changes | None:
        old, new = self._copies.get(source, EMPTY_RUN.entries), encode(rows.columns, len(rows)).rows
        if np.array_equal(old.data, new.data):
            return None
        self._copies[source] = new
        net = Run.of(new, np.ones(len(new), np.int64)) + Run.of(old, np.full(len(old), -1))
        return Delta(decode(net.entries, rows.schema), np.zeros(len(net), np.int64), net.counts)

    def _give_up_circuit(self) -> None:
        if not self._is_whole:
            self._is_whole, self._copies = True, {}
            self._empty_circuit()
            if self.changes and (previous := self.changes.previous) is not None:
                self.changes.previous = previous.select(range(1 + len(self._strategy.columns)))
