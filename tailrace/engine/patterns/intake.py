"""What is worked out once for each row: what PREV reads, the fixed definitions, and aggregates' arguments."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.patterns.block import FAULTS, ID, MEETS, Block
from tailrace.engine.patterns.registers import bits_of
from tailrace.engine.relational.inputs import arguments_schema
from tailrace.engine.ticks.projection import project
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s
from tailrace.plan.row_patterns import RowPattern, lagged_name
from tailrace.state.arrays import beside
from tailrace.state.store import Store


class Intake:
    def __init__(self, pattern: RowPattern, database: Connection, on_errors: Callable[[list[SqlError]], None]) -> None:
        self._pattern = pattern
        self._tests = [(tests, database.another()) for tests in pattern.definitions.fixed]
        self._totals = [(total, database.another()) for total in pattern.definitions.totals]
        self._on_errors = on_errors

    def admit(self, rows: pa.Table, store: Store, block: Block, positions: Int64s) -> None:
        """Store rows that have their positions and ids in the block, and note there which definitions they meet."""
        for rows_back in {back for _, back in self._pattern.lags}:
            rows = beside(rows, self._lagged(rows, store, block, positions, rows_back))
        rows = rows.select(sorted(rows.column_names))
        meets, faults = np.full(len(rows), -1), np.zeros(len(rows), np.int64)
        for tests, database in self._tests:
            tested = project(database, tests.sql, rows)
            self._on_errors(tested.errors)
            faults[tested.failed] |= bits_of(tests.variables)
            for variable, holds in zip(tests.variables, tested.rows.columns, strict=True):
                meets[tested.kept[~holds.to_numpy()]] &= ~(1 << variable)
        for total, database in self._totals:
            measured = project(database, total.grouping.measure_sql, rows)
            self._on_errors(measured.errors)
            faults[measured.failed] |= bits_of(total.variables)
            places, schema = np.full(len(rows), -1), arguments_schema(total.grouping)
            places[measured.kept] = np.arange(len(measured.kept))
            arguments = measured.rows.rename_columns(schema.names).cast(schema).remove_column(0)
            rows = beside(rows, arguments.take(pa.array(places, mask=places < 0)))
        block.lines[MEETS, positions], block.lines[FAULTS, positions] = meets, faults
        store.add(rows)

    def read(self, store: Store, block: Block, names: list[str], positions: Int64s) -> pa.Table:
        """Return columns of the rows at these positions. What NEXT reads is not stored, as it comes later."""
        leads = {lagged_name(column, -ahead): (column, ahead) for column, ahead in self._pattern.leads}
        ids, wanted = block.lines[ID], dict.fromkeys(names)
        rows = store.take(ids[positions], [name for name in wanted if name not in leads])
        for name in filter(leads.__contains__, wanted):
            column, ahead = leads[name]
            is_there = positions + ahead < block.afters[block.owners[positions]]
            found = store.take(ids[positions[is_there] + ahead], [column])
            led = found.take(pa.array(np.cumsum(is_there) - 1, mask=~is_there))
            rows = beside(rows, led.rename_columns([name]))
        return rows

    def _lagged(self, rows: pa.Table, store: Store, block: Block, positions: Int64s, rows_back: int) -> pa.Table:
        names = [name for name, back in self._pattern.lags if back == rows_back]
        is_missing = positions - rows_back < block.firsts[block.owners[positions]]
        ids, source = block.lines[ID].take(positions - rows_back, mode="clip"), rows.select(names)
        places = ids - store.next_id
        if len(old := np.flatnonzero((places < 0) & ~is_missing)):
            source = pa.concat_tables([source, store.take(ids[old], names)])
            places[old] = len(rows) + np.arange(len(old))
        lagged = source.take(pa.array(places, mask=is_missing))
        return lagged.rename_columns([lagged_name(name, rows_back) for name in names])
