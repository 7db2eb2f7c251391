"""Stream order as one number for each row, so that partials which are merged can tell whose row came first."""

import numpy as np
import pyarrow as pa

from tailrace.model.arrow import fixed_width
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import EARLIEST, Int64s, instants
from tailrace.plan.partials import STREAM_ORDER


def order_keys(times: Int64s | int, cqseqs: Int64s) -> pa.Array:
    """Return (time - EARLIEST) * 2^64 + cqseq."""
    words = np.empty((len(cqseqs), 2), np.int64)
    words[:, 0] = cqseqs
    np.subtract(times, EARLIEST, out=words[:, 1])
    return fixed_width(words, None, STREAM_ORDER.type.arrow)


def with_stream_order(rows: pa.Table, time_column: str | None) -> pa.Table:
    """Append STREAM_ORDER, if there is a column to make it of."""
    if time_column is None:
        return rows
    return rows.append_column(STREAM_ORDER.name, order_keys(instants(rows[time_column]), instants(rows[CQSEQ.name])))
