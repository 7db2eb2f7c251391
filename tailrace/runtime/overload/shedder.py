"""Thinning the rows that a stream has just accepted, as its policy says."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier, typed_rows
from tailrace.engine.streams import shedding
from tailrace.model.definitions import WEIGHT, Overload, Stream
from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.plan.plans import INDEX, ROWS, Strata
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.state.arrays import Mask


def shed(stream_node: StreamNode, keep: int, strata: Sequence[Strata], database: Connection) -> Int64s:
    """Keep about so many of the rows that it has accepted since it last ran, and return their indexes."""
    rows, stream, chance = stream_node.clock.fresh_rows(), stream_node.stream, np.random.default_rng()
    if keep >= rows.num_rows:
        return np.arange(rows.num_rows)
    times = instants(rows[stream.time_column])
    if stream.overload is Overload.DROP:
        kept = shedding.survivors(_goes_first(rows, stream, database), keep, chance)
        survivors = rows.take(kept)
    else:
        grain = int(np.gcd.reduce([each.grain for each in strata if each.grain > 1] or [FOREVER]))
        keys = list(dict.fromkeys(name for each in strata for name in each.keys))
        measures = list(dict.fromkeys(name for each in strata for name in each.measures))
        kept, weights = shedding.representatives(rows, times // grain, keys, measures, keep, chance)
        survivors = rows.take(kept).drop_columns(WEIGHT.name)
        survivors = survivors.append_column(WEIGHT.name, pa.array(weights, WEIGHT.type.arrow))
    stream_node.keep_only(survivors, kept, np.delete(times, kept))
    return kept


def _goes_first(rows: pa.Table, stream: Stream, database: Connection) -> Mask:
    """A row on which the condition fails does not match it."""
    marked = np.zeros(rows.num_rows, bool)
    if stream.drop_first:
        typed = typed_rows(stream.columns, ROWS, INDEX)
        sql = f"SELECT {identifier(INDEX)} FROM ({typed}) WHERE TRY({stream.drop_first})"
        numbered = rows.append_column(INDEX, pa.array(np.arange(rows.num_rows)))
        marked[instants(database.query_again(sql, {ROWS: numbered}).column(0))] = True
    return marked
