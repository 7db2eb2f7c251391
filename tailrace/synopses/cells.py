"""Counts in a fixed number of cells, and the two answers that are read from such counts.

A list has one number for each cell that is not empty: the cell above COUNT_BITS, and its count below.
"""

import json

import numpy as np
import pyarrow as pa

from tailrace.model.times import Int64s
from tailrace.synopses.lists import nested, unnested

COUNT_BITS = 48
SIGNED_CELLS = 16_384
"""Each two are one counter: the values that add to it, and those that subtract."""
WAVELET_CELLS = 1024


def added(lists: pa.Array) -> pa.Array:
    """Add up the entries for each cell."""
    groups, cells, counts = _entries(lists)
    keys, totals = _totals(groups * SIGNED_CELLS + cells, counts)
    return nested(pa.array(keys % SIGNED_CELLS << COUNT_BITS | totals), keys // SIGNED_CELLS, len(lists))


def second_moment(lists: pa.Array) -> pa.Array:
    """Alon, Matias and Szegedy's estimate: the signs make the products of different values cancel."""
    groups, cells, counts = _entries(lists)
    keys, totals = _totals(groups * SIGNED_CELLS + cells // 2, np.where(cells % 2, counts, -counts))
    return pa.array(np.bincount(keys // SIGNED_CELLS, totals.astype(float) ** 2, len(lists)).astype(float))


def wavelet_histogram(lists: pa.Array, lows: pa.Array, highs: pa.Array, sizes: pa.Array) -> pa.Array:
    groups, cells, counts = _entries(lists)
    edges = np.searchsorted(groups, np.arange(len(lists) + 1))
    texts = [
        _wavelet_steps(np.bincount(cells[first:after], counts[first:after], WAVELET_CELLS), low, high, size)
        if first < after
        else None
        for first, after, low, high, size in zip(
            edges, edges[1:], lows.to_pylist(), highs.to_pylist(), sizes.to_pylist(), strict=False
        )
    ]
    return pa.array(texts, pa.string())


def _wavelet_steps(counts: np.ndarray, low: float, high: float, size: int) -> str:
    """Keep the total and the largest other Haar coefficients, which leaves the least squared error."""
    levels = []
    while len(counts) > 1:
        levels.append(counts[::2] - counts[1::2])
        counts = counts[::2] + counts[1::2]
    details = np.concatenate(levels[::-1])
    energies = np.concatenate([level**2 * len(level) for level in levels[::-1]])
    details[np.argsort(-energies, kind="stable")[size - 1 :]] = 0
    while (known := len(counts)) < WAVELET_CELLS:
        differences = details[known - 1 : 2 * known - 1]
        counts = np.stack((counts + differences, counts - differences), axis=1).ravel() / 2
    starts = np.flatnonzero(np.append(True, counts[1:] != counts[:-1]))
    bounds = (low + (high - low) * np.append(starts, WAVELET_CELLS) / WAVELET_CELLS).tolist()
    steps = zip(bounds, bounds[1:], np.add.reduceat(counts, starts).tolist(), strict=False)
    return json.dumps([{"lo": lo, "hi": hi, "count": count} for lo, hi, count in steps])


def _entries(lists: pa.Array) -> tuple[Int64s, Int64s, Int64s]:
    items, groups = unnested(lists)
    numbers = items.to_numpy()
    return groups, numbers >> COUNT_BITS, numbers & ((1 << COUNT_BITS) - 1)


def _totals(keys: Int64s, counts: Int64s) -> tuple[Int64s, Int64s]:
    order = np.argsort(keys)
    distinct, starts = np.unique(keys[order], return_index=True)
    return distinct, np.add.reduceat(counts[order], starts)
