"""What is worked out once for each row: what PREV reads, the fixed definitions, and aggregates' arguments."""

import numpy as np
import pyarrow as pa

from tailrace.engine.patterns.block import Block
from tailrace.engine.patterns.query import Test
from tailrace.engine.patterns.registers import bits_of
from tailrace.engine.relational.inputs import arguments_schema
from tailrace.model.times import Int64s
from tailrace.plan.row_patterns import RowPattern, lagged_name
from tailrace.state.arrays import beside, scattered
from tailrace.state.store import Store


class Intake:
    def __init__(self, pattern: RowPattern, store: Store, test: Test) -> None:
        self._pattern, self._store, self._test = pattern, store, test

    def admit(self, rows: pa.Table, block: Block, positions: Int64s) -> None:
        """Store rows that have their positions and ids in the block, and note there which definitions they meet."""
        for rows_back in {back for _, back in self._pattern.lags}:
            rows = beside(rows, self._lagged(rows, block, positions, rows_back))
        rows = rows.select(sorted(rows.column_names))
        meets, faults = np.full(len(rows), -1), np.zeros(len(rows), np.int64)
        for tests in self._pattern.definitions.fixed:
            tested = self._test(tests.sql, rows)
            faults[tested.failed] |= bits_of(tests.variables)
            for variable, holds in zip(tests.variables, tested.rows.columns, strict=True):
                meets[tested.kept[~holds.to_numpy()]] &= ~(1 << variable)
        for total in self._pattern.definitions.totals:
            measured = self._test(total.grouping.measure_sql, rows)
            faults[measured.failed] |= bits_of(total.variables)
            schema = arguments_schema(total.grouping)
            arguments = measured.rows.rename_columns(schema.names).cast(schema).remove_column(0)
            rows = beside(rows, scattered(arguments, measured.kept, len(rows)))
        block.meets[positions], block.faults[positions] = meets, faults
        self._store.add(rows)

    def read(self, block: Block, names: list[str], positions: Int64s) -> pa.Table:
        """Return columns of the rows at these positions. What NEXT reads is not stored, as it comes later."""
        leads = {lagged_name(column, -ahead): (column, ahead) for column, ahead in self._pattern.leads}
        ids, wanted = block.ids, dict.fromkeys(names)
        rows = self._store.take(ids[positions], [name for name in wanted if name not in leads])
        for name in filter(leads.__contains__, wanted):
            column, ahead = leads[name]
            there = np.flatnonzero(positions + ahead < block.afters[block.owners[positions]])
            found = self._store.take(ids[positions[there] + ahead], [column]).rename_columns([name])
            rows = beside(rows, scattered(found, there, len(positions)))
        return rows

    def _lagged(self, rows: pa.Table, block: Block, positions: Int64s, rows_back: int) -> pa.Table:
        names = [name for name, back in self._pattern.lags if back == rows_back]
        is_missing = positions - rows_back < block.firsts[block.owners[positions]]
        ids, source = block.ids.take(positions - rows_back, mode="clip"), rows.select(names)
        places = ids - self._store.next_id
        if len(old := np.flatnonzero((places < 0) & ~is_missing)):
            source = pa.concat_tables([source, self._store.take(ids[old], names)])
            places[old] = len(rows) + np.arange(len(old))
        lagged = source.take(pa.array(places, mask=is_missing))
        return lagged.rename_columns([lagged_name(name, rows_back) for name in names])
