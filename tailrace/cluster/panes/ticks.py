"""Ticks over partitioned panes. They go in one of three ways, which all give the same rows.

    in each partition                          in the runtime
    merge each tick's partials by key          run the query's SQL over those
    the same, for the keys that lead there     the same
    run the query's SQL                        interleave the rows

The first suits any query. So it is also how a tick that fails in a partition gets the error that one worker would give.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.cluster.lineage import Call
from tailrace.cluster.panes.contents import Contents
from tailrace.cluster.panes.partition import Answer, TickSql
from tailrace.cluster.partitions import Partitions
from tailrace.engine.fanout import runs
from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.reading import Reading
from tailrace.engine.ticks.evaluation import MAX_CALL_ROWS, Evaluated, Failed, Slices, evaluate, with_bounds
from tailrace.model.definitions import arrow_schema
from tailrace.model.times import instants
from tailrace.plan.circuit import ASCENDING
from tailrace.plan.plans import TICK, Interleaved, PaneSpec, Shortlisted
from tailrace.state import row_bytes
from tailrace.state.arrays import is_sorted, stable_order

# For fewer partials than this in each partition, one call in the runtime costs less than a call in each.
_WORTH_A_CALL = 1024
# Unless the tick is just one more key of a GROUP BY, the query's SQL takes DuckDB this many times as long to begin.
_SLOWER_START = 32


class Ticking:
    """Some ticks of one cohort, which hold no fault."""

    def __init__(self, partitions: Partitions, contents: Contents, cohort: Cohort, reading: Reading) -> None:
        self._partitions, self._cohort, self._plan, self._reading = partitions, cohort, cohort.plan, reading
        self.holders, self._most_rows = contents.read_by(reading)

    def results(self) -> Iterator[Evaluated | Failed]:
        reading, limit = self._reading, MAX_CALL_ROWS * len(self.holders)
        if len(reading.ticks) == 1 or self._most_rows <= limit:
            yield from self._evaluate(reading, self._most_rows)
            return
        sizes = np.sum(self._ask("sizes", reading), axis=0)
        for run in runs(sizes, limit):
            yield from self._evaluate(reading.picked(run), int(sizes[run].sum()))

    def _evaluate(self, reading: Reading, size: int) -> Iterator[Evaluated | Failed]:
        plan, sql = self._plan, TickSql(self._plan.evaluation, self._plan.time_type.arrow)
        least = _WORTH_A_CALL * len(self.holders)
        way = (
            plan.shared.in_partitions if size > least * (1 if plan.evaluation.lacks_bounds else _SLOWER_START) else None
        )
        if isinstance(way, Interleaved) and all(answers := self._ask("results", reading, sql)):
            rows = _interleaved(pa.concat_tables(self._tables(answers)), way)
            if plan.evaluation.lacks_bounds and plan.evaluation.bounds:
                rows = with_bounds(rows, plan, reading.ticks, reading.ticks.indexes_of(rows))
            yield Evaluated(reading.ticks, rows)
            return
        if isinstance(way, Shortlisted):
            answers = self._ask("shortlist", reading, sql, way)
        else:
            answers = self._ask("partials", reading, size > least)
        for call in replace(reading.ticks, holdings=(self._held(reading, self._tables(answers)),)).calls():
            yield from evaluate(plan, call, self._cohort.database)

    def _held(self, reading: Reading, tables: list[pa.Table]) -> Slices:
        spec = self._plan.shared.state
        assert isinstance(spec, PaneSpec)
        if not tables:
            return Slices(arrow_schema(spec.columns).empty_table(), *np.zeros((2, len(reading.ticks)), np.int64))
        partials = pa.concat_tables(tables)
        if not is_sorted(numbers := instants(partials[TICK])):
            partials, numbers = partials.take(order := stable_order(numbers)), numbers[order]
        first, after = np.searchsorted(numbers, (reading.ticks.numbers, reading.ticks.numbers + 1))
        return Slices(partials.drop_columns(TICK), first, after)

    def _ask(self, method: str, *arguments: object) -> list[Any]:
        calls = dict.fromkeys(self.holders, Call(method, arguments))
        return list(self._partitions.ask(calls, changes=False).values()) if calls else []

    def _tables(self, answers: list[Answer]) -> list[pa.Table]:
        self._cohort.rows_in += sum(each.held for each in answers)
        return [table for each in answers for table in each.tables]


def _interleaved(rows: pa.Table, way: Interleaved) -> pa.Table:
    """The rows are as a plan's SQL returns them."""
    rows = rows.combine_chunks()
    keys = [rows.column(0), *(_as_compared(rows.column(index + 1)) for index, _ in way.order)]
    directions = [ASCENDING, *(direction for _, direction in way.order)]
    return rows.take(row_bytes.encode(keys, len(rows), directions=directions).rows.sorted().order)


def _as_compared(values: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """To ORDER BY, -0 equals 0, and each NaN is above all numbers, whatever its sign."""
    if not pa.types.is_floating(values.type):
        return values
    numbers = values.to_numpy().astype(np.float64)
    return pa.array(np.where(np.isnan(numbers), np.nan, numbers + 0.0), mask=values.is_null().to_numpy())
