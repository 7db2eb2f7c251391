"""Dropping the rows that no change can touch any more, such as the groups of time buckets that are over."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.engine.circuit.linear import with_index
from tailrace.engine.circuit.operator import schema_of
from tailrace.model.errors import SqlError
from tailrace.model.times import instants
from tailrace.plan.circuit import Horizon
from tailrace.plan.plans import ROWS
from tailrace.state.arrays import as_times
from tailrace.state.row_bytes import encode
from tailrace.state.row_trace import Edge, RowTrace

_FEW_ENTRIES = 1024
_INSTANT = pa.timestamp("us")


def horizon_value(horizon: Horizon, clocks: Mapping[int, int | None], database: Connection) -> pa.Table | None:
    """Return it as a table of one value, if the clocks tell."""
    times = [clocks.get(source) for source in horizon.sources]
    if None in times:
        return None
    schema = schema_of(horizon.clock_types)
    rows = pa.table([as_times(np.array([time]), _INSTANT) for time in times], schema.names).cast(schema)
    try:
        result = database.query_again(horizon.sql, {ROWS: with_index(rows)}).select([1])
    except SqlError:
        return None
    return None if result.column(0).null_count else conform(result, schema_of([horizon.type]))


def horizon_time(horizon: Horizon, clocks: Mapping[int, int | None], database: Connection) -> int | None:
    """For a column of times."""
    value = horizon_value(horizon, clocks, database)
    return None if value is None else int(instants(value.column(0).cast(_INSTANT))[0])


class Forgetter:
    """For traces whose first column has a horizon. It looks only once they have grown by half."""

    def __init__(self, horizon: Horizon, database: Connection) -> None:
        self._horizon = horizon
        self._database = database
        self._kept = 0

    def forget(self, traces: Sequence[RowTrace], clocks: Mapping[int, int | None]) -> None:
        size = sum(map(len, traces))
        self._kept = min(self._kept, size)
        if size < self._kept * 3 // 2 + _FEW_ENTRIES:
            return
        if (value := horizon_value(self._horizon, clocks, self._database)) is not None:
            edge = Edge(encode(value.columns, 1).rows)
            for trace in traces:
                trace.forget(edge)
        self._kept = sum(map(len, traces))
