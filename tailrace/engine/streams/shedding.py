"""Choosing the rows that an overloaded stream keeps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.functions.numeric.columns import Numerics
from tailrace.model.times import Int64s
from tailrace.model.types import NUMERIC
from tailrace.state.arrays import Mask, stable_order, starts_run

_MOST_COLUMNS = 4
_STRATA_IN_A_RUN = 4
_SHARING_ROUNDS = 5
# So many panes each keep a row, however few rows are wanted, which keeps their counts exact.
_FEW_PANES = 16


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
    stratum's size as its weight. So any weighted sum is unbiased, and nearly exact if it goes by those columns. No
    stratum spans two panes, or two keys that have many rows, while there is room for that.
    """
    count = rows.num_rows
    pane_numbers, pane_count = _codes(pa.array(panes))
    if pane_count > max(keep // 4, _FEW_PANES):
        pane_numbers, pane_count = np.zeros(count, np.int64), 1
    runs, run_count, least = np.zeros(count, np.int64), 1, max(_STRATA_IN_A_RUN, 2 * pane_count) * count / keep
    for name in [name for index, name in enumerate(keys) if not index or name not in measures][:_MOST_COLUMNS]:
        runs, run_count = _refined(runs, run_count, rows[name], least)
    runs += pane_numbers * run_count
    values = [each for each in (_magnitudes(rows[name]) for name in measures[:_MOST_COLUMNS]) if each is not None]
    order = np.argsort(values[0]) if values else np.arange(count)
    order = order[stable_order(runs[order])]
    is_edge = starts_run(runs[order])
    claims = [np.ones(count), *(_claims(each[order], is_sorted=each is values[0]) for each in values)]
    # A quiet pane beside a busy one keeps a larger share, since its answers are as much wanted.
    by_pane = (np.bincount(pane_numbers) ** -0.75)[pane_numbers[order]]
    first = np.flatnonzero(is_edge | _cuts(by_pane * sum(each / each.sum() for each in claims), is_edge, keep))
    sizes = np.diff(first, append=count)
    drawn = order[first + chance.integers(sizes)]
    in_order = np.argsort(drawn)
    return drawn[in_order], sizes[in_order]


def _refined(runs: Int64s, run_count: int, key: pa.ChunkedArray, least: float) -> tuple[Int64s, int]:
    """Split from each run the rows of each value that it has at least so often."""
    codes, size = _codes(key)
    pairs = runs * size + codes
    if run_count * size > 4 * len(runs):
        pairs = _codes(pa.array(pairs))[0]
    is_common = np.bincount(pairs) >= least
    numbers = np.where(is_common, run_count + np.cumsum(is_common) - 1, -1)[pairs]
    return np.where(numbers < 0, runs, numbers), run_count + int(np.count_nonzero(is_common))


def _claims(values: npt.NDArray[Any], is_sorted: bool) -> npt.NDArray[Any]:
    """Return each row's claim to a stratum of its own: a large value, and a large step from the one before."""
    large = np.abs(values)
    steps = np.sqrt(np.maximum(np.diff(values, prepend=values[0]), 0))
    return np.asarray(large + steps * (large.sum() / steps.sum()) if is_sorted and steps.any() else large)


def _cuts(claims: Any, is_edge: Mask, wanted: int) -> Mask:
    """Share out so many strata, the edges included. What a row claims beyond one whole stratum goes to the others."""
    claims = np.where(is_edge, 0, claims)
    wanted = max(wanted - int(np.count_nonzero(is_edge)), 0)
    shares = np.zeros(len(claims))
    for _ in range(_SHARING_ROUNDS):
        left, open_claims = wanted - shares.sum(), np.where(shares < 1, claims, 0)
        if left <= wanted / 100 or not open_claims.any():
            break
        shares = np.minimum(shares + open_claims * (left / open_claims.sum()), 1)
    return starts_run(np.floor(np.cumsum(shares))) | (shares >= 1)


def _codes(values: pa.Array | pa.ChunkedArray) -> tuple[Int64s, int]:
    """Number the distinct values from 0. An array cannot be a key, and counts as one value."""
    if pa.types.is_list(values.type):
        return np.zeros(len(values), np.int64), 1
    whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    whole = whole.flatten()[0] if whole.type == NUMERIC.arrow else whole
    encoded = pc.dictionary_encode(whole, null_encoding="encode")
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def _magnitudes(values: pa.ChunkedArray) -> npt.NDArray[Any] | None:
    """Return numbers between -1 and 1, unless the column is not of numbers or has only zeros."""
    if values.type == NUMERIC.arrow:
        values = Numerics.of(values.combine_chunks()).text.cast(pa.float64())
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type) or pa.types.is_decimal(values.type)):
        return None
    numbers = np.nan_to_num(values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False), posinf=0, neginf=0)
    largest = np.abs(numbers).max()
    return numbers / largest if largest else None
