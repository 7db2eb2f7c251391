"""The functions that DuckDB calls back for synopses and window_shed(). Only planned SQL can name them."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tailrace.model.times import instants
from tailrace.synopses import cells, distinct, frequent, quantiles
from tailrace.synopses.shed_log import ShedLog

PREFIX = "tailrace_"

SHED_LOGS: dict[tuple[int, int], ShedLog] = {}
"""By a stream's oid and a grain. The runtime keeps those that its queries read."""


def shed(streams: pa.Array, grains: pa.Array, starts: pa.Array, ends: pa.Array) -> pa.Array:
    """The stream and the grain are constants."""
    log = SHED_LOGS.get((streams[0].as_py(), grains[0].as_py()))
    return pa.array(log.between(instants(starts), instants(ends)) if log else np.zeros(len(ends), np.int64))


OWN_FUNCTIONS: dict[str, tuple[Callable[..., pa.Array], tuple[str, ...], str]] = {
    "shed": (shed, ("BIGINT",) * 4, "BIGINT"),
    "distinct_count": (distinct.estimate, ("BIGINT",), "BIGINT"),
    "added_cells": (cells.added, ("BIGINT[]",), "BIGINT[]"),
    "second_moment": (cells.second_moment, ("BIGINT[]",), "DOUBLE"),
    "wavelet_histogram": (cells.wavelet_histogram, ("BIGINT[]", "DOUBLE", "DOUBLE", "INTEGER"), "VARCHAR"),
    "pruned_counters": (frequent.pruned, ("VARCHAR[]",), "VARCHAR[]"),
    "top": (frequent.top, ("VARCHAR[]", "INTEGER"), "VARCHAR"),
    "ranks": (quantiles.of_values, ("DOUBLE[]",), "BLOB"),
    "merged_ranks": (quantiles.merged, ("BLOB[]",), "BLOB"),
    "percentile": (quantiles.percentile, ("BLOB", "DOUBLE"), "DOUBLE"),
    "histogram": (quantiles.histogram, ("BLOB", "INTEGER"), "VARCHAR"),
}
"""By name after the prefix: the function, and DuckDB's types for its arguments and its result."""
