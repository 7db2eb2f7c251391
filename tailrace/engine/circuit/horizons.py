"""From a source's times to the buckets that they fall into, and back. A bucket's *key* is its value as bytes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import identifier
from tailrace.engine.circuit.linear import with_index
from tailrace.engine.circuit.operator import schema_of
from tailrace.model.errors import SqlError
from tailrace.model.times import DAY, FOREVER, SECOND, Int64s, instants
from tailrace.plan.circuit import Bucket, Horizon
from tailrace.plan.plans import INDEX, ROWS
from tailrace.state.arrays import as_times, distinct
from tailrace.state.ranges import Ranges
from tailrace.state.row_bytes import PAST_ALL, just_above, sort_keys
from tailrace.state.row_trace import KeyRange

Clocks = Mapping[int, int | None]
_INSTANT = pa.timestamp("us")
_PROBES = 1 << 11


def as_instants(column: pa.ChunkedArray) -> Int64s:
    """Unlike `instants`, it takes dates too."""
    return instants(column.cast(_INSTANT))


def horizon_value(horizon: Horizon, clocks: Clocks, database: Connection) -> pa.Table | None:
    """Return it as a table of one value, if the clocks tell."""
    found = []
    for bucket in horizon.buckets:
        if (clock := clocks.get(bucket.source)) is None:
            return None
        try:
            found.append(_values(bucket, np.array([clock - bucket.margin]), database))
        except SqlError:
            return None
    return None if any(each.column(0).null_count for each in found) else min(found, key=_first_key)


def horizon_time(horizon: Horizon, clocks: Clocks, database: Connection) -> int | None:
    """For a column of times."""
    value = horizon_value(horizon, clocks, database)
    return None if value is None else int(as_instants(value.column(0))[0])


def horizon_key(horizon: Horizon, clocks: Clocks, database: Connection) -> bytes:
    """It is below all keys if the clocks do not tell."""
    value = horizon_value(horizon, clocks, database)
    return b"" if value is None else _first_key(value)


def keys_at(bucket: Bucket, times: Int64s, database: Connection) -> pa.Array:
    return sort_keys(_values(bucket, times, database).column(0))


def key_after(bucket: Bucket, time: int, database: Connection) -> bytes:
    """Return a key above the buckets of all times up to this one."""
    if time >= FOREVER:
        return PAST_ALL
    return just_above(_first_key(_values(bucket, np.array([time + bucket.margin]), database)))


def keys_around(bucket: Bucket, times: Int64s, database: Connection) -> list[KeyRange]:
    """Return the buckets of these times. Those that are finer than a second come a second's worth at a time."""
    starts = distinct(times // SECOND) * SECOND
    keys = keys_at(bucket, np.append(starts, starts + SECOND - 1), database)
    pairs = pa.table({"first": keys[: len(starts)], "last": keys[len(starts) :]})
    firsts, lasts = pairs.group_by(["first", "last"], use_threads=False).aggregate([]).to_pydict().values()
    return [(first, just_above(last)) for first, last in zip(firsts, lasts, strict=True)]


def times_in(bucket: Bucket, keys: Sequence[KeyRange], span: tuple[int, int], database: Connection) -> Ranges:
    """Return all times that fall into these buckets, and perhaps a few more. Only the `span` is searched."""
    edges = _first_times(bucket, pa.array([key for pair in keys for key in pair], pa.binary()), span, database)
    margins = np.where(_is_near_a_shift(edges, database), bucket.margin, 0) if bucket.margin else np.zeros_like(edges)
    lows = np.where(edges[::2] <= span[0], -FOREVER, edges[::2] - margins[::2])
    return Ranges.of(lows, np.where(edges[1::2] > span[1], FOREVER, edges[1::2] - 1 + margins[1::2]))


def _first_times(bucket: Bucket, keys: pa.Array, span: tuple[int, int], database: Connection) -> Int64s:
    """Return when the buckets reach each key. They never fall, so this is a search, with many probes in each call."""
    lows, highs, each = np.full(len(keys), span[0] - 1), np.full(len(keys), span[1] + 1), np.arange(len(keys))
    count = max(3, _PROBES // len(keys))
    wanted = keys.take(np.repeat(each, count))
    while (highs - lows > 1).any():
        steps = (highs - lows) // (count + 1) + 1
        probes = np.minimum(lows[:, None] + steps[:, None] * np.arange(1, count + 1), highs[:, None] - 1)
        is_below = np.asarray(pc.less(keys_at(bucket, probes.ravel(), database), wanted)).reshape(probes.shape)
        passed = np.logical_and.accumulate(is_below | (probes <= lows[:, None]), axis=1).sum(axis=1)
        edges = np.column_stack((lows, probes, highs))
        lows, highs = edges[each, passed], edges[each, passed + 1]
    return highs


def _is_near_a_shift(times: Int64s, database: Connection) -> np.ndarray:
    """Buckets go back only where the time zone's offset changes."""
    before, after = (f"date_part('timezone', make_timestamptz(time + {days * DAY}))" for days in (-2, 2))
    sql = f"SELECT {before} <> {after} FROM {identifier(ROWS)} ORDER BY {identifier(INDEX)}"
    return np.asarray(database.query(sql, {ROWS: with_index(pa.table({"time": times}))}).column(0))


def _values(bucket: Bucket, times: Int64s, database: Connection) -> pa.Table:
    schema = schema_of([bucket.time_type])
    rows = pa.table([as_times(times, _INSTANT).cast(schema.types[0], safe=False)], schema=schema)
    result = database.query_again(bucket.sql, {ROWS: with_index(rows)}).sort_by(INDEX)
    return conform(result.select([1]), schema_of([bucket.type]))


def _first_key(values: pa.Table) -> bytes:
    key: bytes = sort_keys(values.column(0))[0].as_py()
    return key
