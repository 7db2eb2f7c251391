"""Ranks, by the KLL sketch of Apache DataSketches, which is stored in that library's own format."""

import json
import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
from datasketches import kll_doubles_sketch as Sketch

from tailrace.synopses.lists import unnested

SIZE = 512


def of_values(lists: pa.Array) -> pa.Array:
    def sketch(values: pa.Array) -> bytes:
        made = Sketch(SIZE)
        made.update(np.array(values.drop_null(), np.float64))
        return bytes(made.serialize())

    return pa.array([sketch(values) for values in _each(lists)], pa.binary())


def merged(lists: pa.Array) -> pa.Array:
    def union(parts: pa.Array) -> bytes:
        made = Sketch(SIZE)
        for part in parts.drop_null().to_pylist():
            made.merge(Sketch.deserialize(part))
        return bytes(made.serialize())

    return pa.array([union(parts) for parts in _each(lists)], pa.binary())


def percentile(sketches: pa.Array, fractions: pa.Array) -> pa.Array:
    pairs = zip(_loaded(sketches), fractions.to_pylist(), strict=True)
    return pa.array([each and _values_at(each, [fraction])[0] for each, fraction in pairs], pa.float64())


def histogram(sketches: pa.Array, sizes: pa.Array) -> pa.Array:
    pairs = zip(_loaded(sketches), sizes.to_pylist(), strict=True)
    return pa.array([each and _equal_depths(each, size) for each, size in pairs], pa.string())


def _equal_depths(sketch: Sketch, size: int) -> str:
    """A bucket holds (lo, hi], and the first its lo too. Those that end at the same value are one."""
    lowest, *highs = _values_at(sketch, np.linspace(0, 1, size + 1).tolist())
    highs = list(dict.fromkeys(highs))
    counts = np.diff(np.rint(np.array([0, *sketch.get_cdf(highs[:-1], True)]) * sketch.n).astype(np.int64))
    bounds = [each if math.isfinite(each) else json.dumps(each) for each in (lowest, *highs)]
    buckets = zip(bounds, bounds[1:], counts.tolist(), strict=False)
    return json.dumps([{"lo": lo, "hi": hi, "count": count} for lo, hi, count in buckets])


def _values_at(sketch: Sketch, fractions: list[float]) -> list[float]:
    """The sketch knows its two ends exactly."""
    ends = {0.0: sketch.get_min_value(), 1.0: sketch.get_max_value()}
    return [ends.get(at, near) for at, near in zip(fractions, sketch.get_quantiles(fractions, True), strict=True)]


def _loaded(sketches: pa.Array) -> Iterator[Sketch | None]:
    for data in sketches.to_pylist():
        yield None if data is None or (sketch := Sketch.deserialize(data)).is_empty() else sketch


def _each(lists: pa.Array) -> Iterator[pa.Array]:
    items, groups = unnested(lists)
    edges = np.searchsorted(groups, np.arange(len(lists) + 1)).tolist()
    return (items[first:after] for first, after in pairwise(edges))
