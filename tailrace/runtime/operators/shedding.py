"""Choosing the rows that an overloaded stream keeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.times import Int64s
from tailrace.runtime.operators.arrays import Mask, stable_order, starts_run

_MOST_COLUMNS = 4


def survivors(goes_first: Mask, keep: int, chance: np.random.Generator) -> Int64s:
    """Return the indexes of so many rows, drawn at random. A marked one is among them only if all others are."""
    marked, others = np.flatnonzero(goes_first), np.flatnonzero(~goes_first)
    if keep <= len(others):
        return np.sort(chance.choice(others, keep, replace=False, shuffle=False))
    return np.sort(np.append(others, chance.choice(marked, keep - len(others), replace=False, shuffle=False)))


def representatives(
    rows: pa.Table, panes: Int64s, keys: Sequence[str], measures: Sequence[str], keep: int, chance: np.random.Generator
) -> tuple[Int64s, Int64s]:
    """Return the indexes of about so many rows, and how many rows each stands for.

    Rows are lined up by pane, key and value, and cut into strata of neighbours. One row is drawn from each, and has its
    stratum's size as its weight. So any weighted sum is unbiased, and nearly exact if it goes by those columns. Large
    values get small strata. While there is room, no stratum spans two panes or keys, which makes their counts exact.
    """
    count = rows.num_rows
    runs, run_count = _codes(pa.array(panes))
    edges = runs if run_count <= max(keep // 2, 2) else None
    runs = np.zeros(count, np.int64) if edges is None else runs
    for index, name in enumerate(keys[:_MOST_COLUMNS]):
        codes, size = _codes(rows[name])
        finer, finer_count = _codes(pa.array(runs * size + codes))
        if finer_count <= keep // 2:
            edges = runs = finer
        elif index == 0:
            runs = runs * size + codes
            break
    values = [each for each in (_magnitudes(rows[name]) for name in measures[:_MOST_COLUMNS]) if each is not None]
    order = np.argsort(values[0]) if values else np.arange(count)
    order = order[stable_order(runs[order])]
    is_edge = starts_run(np.zeros(count, bool) if edges is None else edges[order])
    mass = sum((np.abs(each) / np.abs(each).sum() for each in values), np.full(count, max(len(values), 1) / count))
    progress = np.cumsum(mass[order])
    strata = max(keep - int(np.count_nonzero(is_edge)), 1)
    first = np.flatnonzero(is_edge | starts_run(np.ceil(progress * (strata / progress[-1]))))
    sizes = np.diff(first, append=count)
    drawn = order[first + chance.integers(sizes)]
    in_order = np.argsort(drawn)
    return drawn[in_order], sizes[in_order]


def _codes(values: pa.Array | pa.ChunkedArray) -> tuple[Int64s, int]:
    """Number the distinct values from 0. An array cannot be a key, and counts as one value."""
    if pa.types.is_list(values.type):
        return np.zeros(len(values), np.int64), 1
    whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    encoded = pc.dictionary_encode(whole, null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def _magnitudes(values: pa.ChunkedArray) -> npt.NDArray[Any] | None:
    """Return numbers between -1 and 1, unless the column is not of numbers or has only zeros."""
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)):
        return None
    numbers = np.nan_to_num(values.cast(pa.float64(), safe=False).to_numpy(), posinf=0, neginf=0)
    largest = np.abs(numbers).max()
    return numbers / largest if largest else None
