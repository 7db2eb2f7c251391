"""What DuckDB calls back for synopses, window_shed(), the clock and memory. Only planned SQL can name these."""

import time
from collections.abc import Callable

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


class Room:
    """DuckDB makes the values of 2,048 rows in one step, in memory that it does not count and with no interrupt."""

    def __init__(self) -> None:
        self.claim: Callable[[int], None] = lambda _: None
        """It raises unless so many bytes may be taken. The runtime takes this over."""

    def lacks(self, sizes: pa.Array) -> pa.Array:
        """Raise, or return false for each of the values that are about to be made."""
        self.claim(int(sizes.fill_null(0).to_numpy().sum()))
        return pa.repeat(False, len(sizes))


ROOM = Room()
OWN_FUNCTIONS: dict[str, Function] = {
    "lacks_room": Function(ROOM.lacks, ("BIGINT",), "BOOLEAN"),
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
