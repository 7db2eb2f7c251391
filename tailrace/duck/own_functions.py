"""The functions that DuckDB calls back for synopses, window_shed() and the clock. Only planned SQL can name them."""

import time

import numpy as np
import pyarrow as pa

from tailrace.functions.signature import Function
from tailrace.model.times import instants
from tailrace.synopses import cells, distinct, frequent, quantiles
from tailrace.synopses.shed_log import ShedLog

SHED_LOGS: dict[tuple[int, int], ShedLog] = {}
"""By a stream's oid and a grain. The runtime keeps those that its queries read."""


def shed(streams: pa.Array, grains: pa.Array, starts: pa.Array, ends: pa.Array) -> pa.Array:
    """The stream and the grain are constants."""
    log = SHED_LOGS.get((streams[0].as_py(), grains[0].as_py()))
    return pa.array(log.between(instants(starts), instants(ends)) if log else np.zeros(len(ends), np.int64))


def clock(chance: pa.Array) -> pa.Array:
    """The argument is random(), which keeps DuckDB from taking the call for a constant."""
    return pa.repeat(time.time_ns() // 1000, len(chance))


OWN_FUNCTIONS: dict[str, Function] = {
    "clock": Function(clock, ("DOUBLE",), "BIGINT"),
    "shed": Function(shed, ("BIGINT",) * 4, "BIGINT"),
    "distinct_count": Function(distinct.estimate, ("BIGINT",), "BIGINT"),
    "added_cells": Function(cells.added, ("BIGINT[]",), "BIGINT[]"),
    "second_moment": Function(cells.second_moment, ("BIGINT[]",), "DOUBLE"),
    "wavelet_histogram": Function(cells.wavelet_histogram, ("BIGINT[]", "DOUBLE", "DOUBLE", "INTEGER"), "VARCHAR"),
    "pruned_counters": Function(frequent.pruned, ("VARCHAR[]",), "VARCHAR[]"),
    "top": Function(frequent.top, ("VARCHAR[]", "INTEGER"), "VARCHAR"),
    "ranks": Function(quantiles.of_values, ("DOUBLE[]",), "BLOB"),
    "merged_ranks": Function(quantiles.merged, ("BLOB[]",), "BLOB"),
    "percentile": Function(quantiles.percentile, ("BLOB", "DOUBLE"), "DOUBLE"),
    "histogram": Function(quantiles.histogram, ("BLOB", "INTEGER"), "VARCHAR"),
}
"""By name after the prefix."""
