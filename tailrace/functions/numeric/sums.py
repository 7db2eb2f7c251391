"""Sums, averages and variances.

DuckDB cannot be given an aggregate. So a value is split into limbs, which it sums, and those sums are joined again.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.functions.numeric.arithmetic import add, divide, multiply, subtract
from tailrace.functions.numeric.columns import Exact, Numerics, too_large, written
from tailrace.functions.numeric.powers import square_root
from tailrace.kernels import numeric_sums
from tailrace.kernels.numeric_keys import LIMB_DIGITS, NAN
from tailrace.kernels.primitives import Int64s
from tailrace.model.arrow import Mask, digits_of, fixed_width, numbers_of, validity_of
from tailrace.model.errors import SqlError, SqlState

LIMBS = tuple(f"limb{place}" for place in range(7))
_DECIMAL_LIMBS = 4
"""The limbs hold 24 digits before the point and 32 after it. The rare value outside those is summed from a list."""
FOLDED_LIMBS = 7
"""On each side of the point, in the aggregates that operators keep up to date themselves."""


def split(values: Numerics, width: int, decimal_limbs: int) -> tuple[Int64s, Mask]:
    """Return a line for each limb, and which values they cannot hold. Those, and NULLs, have zeros."""
    limbs, outside = np.zeros((width, len(values)), np.int64), np.zeros(len(values), np.uint8)
    numeric_sums.split(values.offsets, values.keys, decimal_limbs, limbs, outside)
    if values.valid is None:
        return limbs, outside.view(bool)
    return limbs * values.valid, outside.view(bool) & values.valid


def joined(limbs: Int64s, decimal_limbs: int, scales: Int64s) -> Numerics:
    scratch, flat = np.empty(len(limbs) + 2, np.int64), np.ascontiguousarray(limbs)
    return Numerics(*written(len(scales), numeric_sums.join, flat, decimal_limbs, scratch), scales, None)


def limbs_of(values: pa.Array) -> pa.Array:
    """Most amounts need two limbs, and the others are then one column of zeros."""
    a, whole_limbs = Numerics.of(values), len(LIMBS) - _DECIMAL_LIMBS
    after = min(-(-int(a.scales.max(initial=0)) // LIMB_DIGITS), _DECIMAL_LIMBS)
    before = min(max(-(-a.greatest_exponent // LIMB_DIGITS), 1), whole_limbs)
    (limbs, outside), zeros = split(a, before + after, after), np.zeros(len(a), np.int64)
    lines = [*[zeros] * (_DECIMAL_LIMBS - after), *limbs, *[zeros] * (whole_limbs - before)]
    columns = [*(fixed_width(line, None, pa.int64()) for line in lines), fixed_width(outside, None, pa.bool_())]
    return pa.StructArray.from_arrays(columns, [*LIMBS, "outside"])


def total(scales: pa.Array, outside: pa.Array, *sums: pa.Array) -> Numerics:
    """Make each group's sum of its greatest scale, the list of its values outside the limbs, and its limbs' sums."""
    lines = [line for line in map(digits_of, sums) if line is not None]
    if len(lines) < len(sums):
        raise too_large()
    result = joined(np.array(lines), _DECIMAL_LIMBS, numbers_of(scales).astype(np.int64))
    if outside.null_count < len(outside):
        rest = _list_sums(outside.flatten(), _lengths(outside))
        result = add(result, rest).where(rest.present, result)
    return replace(result, valid=validity_of(scales))


def spread(counts: Exact, sums: Exact, squares: Exact, is_sample: bool, is_root: bool) -> Numerics:
    """Return variances, or standard deviations."""
    count = Numerics.of(counts)
    degrees = subtract(count, Numerics.of_words(np.full(len(count), int(is_sample))))
    scatter = subtract(multiply(count, squares), multiply(sums, sums)).only(degrees.signs > 0)
    variance = divide(scatter, multiply(count, degrees))
    result = square_root(variance, variance.scales) if is_root else variance
    return replace(result, scales=result.scales * (scatter.signs > 0))


def of_lists(lists: pa.Array, name: str) -> Numerics:
    """Compute the aggregate of this name over each list."""
    items, owners = lists.flatten(), np.repeat(np.arange(len(lists)), _lengths(lists))
    values, lengths = (
        Numerics.of(items.drop_null()),
        np.bincount(owners[np.asarray(items.is_valid())], minlength=len(lists)),
    )
    sums, counts = _list_sums(values.arrow, lengths), Numerics.of_words(lengths)
    if name in ("sum", "avg"):
        return sums if name == "sum" else divide(sums, counts)
    squares = _list_sums(multiply(values, values).arrow, lengths)
    return spread(counts, sums, squares, name.endswith("_samp"), name.startswith("stddev"))


def folded(values: pa.Array) -> pa.Array:
    """Pass on an operator's partials. A NaN with a scale stands for one that met a value too long for its limbs."""
    if (((a := Numerics.of(values)).codes == NAN) & (a.scales > 0)).any():
        most = FOLDED_LIMBS * LIMB_DIGITS
        message = f"a running aggregate takes numerics of at most {most} digits on each side of the point"
        raise SqlError(SqlState.OUT_OF_RANGE, message)
    return values


def _lengths(lists: pa.Array) -> Int64s:
    return numbers_of(lists.value_lengths()).astype(np.int64)


def _list_sums(values: pa.Array, lengths: Int64s) -> Numerics:
    """Each round adds the values of every list in pairs."""
    while lengths.max(initial=0) > 1:
        places = np.arange(len(values)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        firsts = np.flatnonzero(places % 2 == 0)
        has_partner = places[firsts] + 1 < np.repeat(lengths, lengths)[firsts]
        own, partners = Numerics.of(values.take(firsts)), values.take(firsts + has_partner)
        values, lengths = add(own.only(has_partner), partners).where(has_partner, own).arrow, (lengths + 1) // 2
    return Numerics.of(values.take(pa.array(np.cumsum(lengths) - 1, mask=lengths == 0)))
