"""The times by which entries are merged."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from tailrace.connectors.messages.entries import CONTROL
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import typed_rows
from tailrace.formats.text.decoded import mask
from tailrace.formats.values.parse import parse_instant
from tailrace.model.connectors import Job
from tailrace.model.errors import SqlError
from tailrace.model.times import NO_TIME, Int64s

_HEARTBEAT = "\\advance"


def entry_times(job: Job, entries: pa.Table, wall: int) -> Int64s:
    """Return the CQTIME of each row and heartbeat, and NO_TIME for the rest.

    A row that max_ahead will refuse does not move the stream's clock, so it has NO_TIME too.
    """
    if job.stream.system_time:
        return np.full(len(entries), NO_TIME)
    times: Int64s = _row_times(job, entries).cast(pa.int64()).fill_null(NO_TIME).to_numpy().copy()
    controls = entries[CONTROL].combine_chunks()
    for index in np.flatnonzero(mask(controls.is_valid())).tolist():
        times[index] = _heartbeat_time(job, controls[index].as_py())
    times[times > wall + job.stream.max_ahead] = NO_TIME
    return times


def _row_times(job: Job, entries: pa.Table) -> pa.ChunkedArray | pa.Array:
    column = next(each for each in job.stream.columns if each.name == job.stream.time_column)
    if not column.generated:
        return entries[column.name]
    sql = f"SELECT TRY(CAST({column.generated} AS {column.type.duck})) FROM ({typed_rows(job.columns, 'given')})"
    try:
        return calculator().query(sql, {"given": entries.select([each.name for each in job.columns])}).column(0)
    except SqlError:
        # Only the runtime can compute some expressions, such as those that call a user's function.
        return pa.nulls(len(entries), pa.int64())


def _heartbeat_time(job: Job, control: str) -> int:
    if control.startswith(_HEARTBEAT):
        with suppress(SqlError):
            return parse_instant(control.removeprefix(_HEARTBEAT).strip().strip("'"), job.stream.time_type, job.layout)
    return NO_TIME
