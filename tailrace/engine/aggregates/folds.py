"""Partial aggregates as columns of numbers that combine in any grouping.

Only whole numbers are ever subtracted. Floats are always combined afresh, so a NaN or a huge value leaves no trace
once its row has gone.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.functions.floats import OVERFLOW
from tailrace.functions.numeric import sums
from tailrace.functions.numeric.columns import Numerics
from tailrace.kernels.ordering import sum_ranges
from tailrace.model import types
from tailrace.model.arrow import numbers_of
from tailrace.model.times import Int64s
from tailrace.model.types import SqlType
from tailrace.plan.partials import Fold
from tailrace.state.arrays import Mask, flat

Values = npt.NDArray[Any]
"""One row for each component of a partial, and one column for each row or group."""

PICKS = (Fold.FIRST, Fold.LAST)
_LARGEST = np.iinfo(np.int64).max
_LIMB = 32
_TOO_LONG = 1 << 14


class Monoid:
    identity: Values

    def lift(self, arguments: pa.Array) -> Values:
        raise NotImplementedError

    def combine(self, a: Values, b: Values) -> Values:
        raise NotImplementedError

    def lower(self, values: Values) -> pa.Array:
        raise NotImplementedError

    def ranges(self, values: Values, first: Int64s, after: Int64s) -> Values:
        """Combine each `values[first:after]`, from blocks of 1, 2, 4, ... as the bits of its length say."""
        result = np.repeat(self.identity, len(first), axis=1)
        lengths, at, size = after - first, first.copy(), 1
        longest = lengths.max(initial=0)
        blocks = np.hstack((values, self.identity))
        while size <= longest:
            # Ranges that have no block of this size take the identity, which is last.
            bit = lengths & size
            result = self.combine(result, blocks.take(at | (bit - 1) >> 63, axis=1))
            at += bit
            if 2 * size <= longest:
                blocks[:, : -size - 1] = self.combine(blocks[:, : -size - 1], blocks[:, size:-1])
            size *= 2
        return result

    def suffixes(self, values: Values, ends: Int64s) -> Values:
        """Combine each `values[i : ends[i]]`."""
        lengths, size = ends - np.arange(len(ends)), 1
        while size < lengths.max(initial=0):
            longer = self.combine(values[:, :-size], values[:, size:])
            np.copyto(values[:, :-size], longer, where=lengths[:-size] > size)
            size *= 2
        return values


class Count(Monoid):
    identity = np.zeros((1, 1), np.int64)

    def lift(self, arguments: pa.Array) -> Values:
        return _present(arguments).astype(np.int64)[None]

    def combine(self, a: Values, b: Values) -> Values:
        return np.asarray(a + b)

    def lower(self, values: Values) -> pa.Array:
        return pa.array(values[0])

    def ranges(self, values: Values, first: Int64s, after: Int64s) -> Values:
        totals = np.hstack((self.identity, np.cumsum(values, axis=1)))
        return np.asarray(totals.take(after, axis=1) - totals.take(first, axis=1))

    def suffixes(self, values: Values, ends: Int64s) -> Values:
        return self.ranges(values, np.arange(len(ends)), ends)


class WholeSum(Count):
    """(count, sum), of integers small enough that the sum fits."""

    identity = np.zeros((2, 1), np.int64)

    def lift(self, arguments: pa.Array) -> Values:
        return np.array([_present(arguments), pc.fill_null(arguments, 0).to_numpy()], np.int64)

    def lower(self, values: Values) -> pa.Array:
        return pa.array(values[1], mask=values[0] == 0)


class DecimalSum(Count):
    """The count, and a sum for each 32 bits of the 128. Carries wait until the end."""

    identity = np.zeros((5, 1), np.int64)

    def __init__(self, sql_type: SqlType) -> None:
        self._type = sql_type.arrow

    def lift(self, arguments: pa.Array) -> Values:
        limbs = np.ascontiguousarray(numbers_of(arguments)).view(np.uint32).T.astype(np.int64)
        limbs[3] = limbs[3].astype(np.int32)
        return np.vstack((np.ones(len(arguments), np.int64), limbs)) * _present(arguments)

    def lower(self, values: Values) -> pa.Array:
        limbs = values[1:].copy()
        for index in range(3):
            limbs[index + 1] += limbs[index] >> _LIMB
        # A total past 128 bits is pinned to a value that no DECIMAL(38) can hold, and so fails when it is cast.
        limbs[3] = np.clip(limbs[3], -(2**31), 2**31 - 1)
        return _decimals(limbs.astype(np.uint32), self._type, is_present=values[0] > 0)


class FloatSum(Monoid):
    """The sum is one component and the count the other, held as one complex number so that they move together.

    A value that is not finite counts as infinitely many, which tells its sum from one that has overflowed.
    """

    identity = np.array([[complex(-0.0, 0)]])
    """Adding -0 changes no float, while adding 0 changes -0."""

    def lift(self, arguments: pa.Array) -> Values:
        values = np.empty((1, len(arguments)), np.complex128)
        values.real, values.imag = pc.fill_null(arguments, -0.0).to_numpy(), _present(arguments)
        values.imag[~np.isfinite(values.real)] = np.inf
        return values

    def combine(self, a: Values, b: Values) -> Values:
        with np.errstate(all="ignore"):
            return np.asarray(a + b)

    def lower(self, values: Values) -> pa.Array:
        sums, counts = values[0].real.copy(), values[0].imag
        if not (is_finite := np.isfinite(sums)).all():
            sums[~is_finite & np.isfinite(counts)] = OVERFLOW
        return pa.array(sums, mask=counts == 0)

    def ranges(self, values: Values, first: Int64s, after: Int64s) -> Values:
        pairs, sums = np.ascontiguousarray(values).view(np.float64), np.empty((1, len(first)), np.complex128)
        sum_ranges(pairs, flat(first), flat(after), np.empty(pairs.shape, np.float64), sums.view(np.float64))
        return sums

    def suffixes(self, values: Values, ends: Int64s) -> Values:
        return self.ranges(values, np.arange(len(ends)), ends)


class Extreme(Monoid):
    """(whether absent, value). Values become integers that sort alike, flipped for a maximum."""

    identity = np.array([[1], [_LARGEST]])

    def __init__(self, sql_type: SqlType, largest: bool) -> None:
        self._type = sql_type
        self._flip = -int(largest)

    def lift(self, arguments: pa.Array) -> Values:
        if self._type.is_float:
            floats = pc.fill_null(arguments, 0).to_numpy().astype(np.float64)
            numbers = _float_order(np.where(np.isnan(floats), np.nan, floats).view(np.int64))
        else:
            whole = arguments.cast(pa.int32()) if self._type == types.DATE else arguments
            numbers = pc.fill_null(whole.cast(pa.int64()), 0).to_numpy()
        present = _present(arguments)
        return np.array([~present, np.where(present, numbers ^ self._flip, _LARGEST)], np.int64)

    def combine(self, a: Values, b: Values) -> Values:
        return np.asarray(np.minimum(a, b))

    def lower(self, values: Values) -> pa.Array:
        absent, numbers = values[0] == 1, np.where(values[0] == 1, 0, values[1] ^ self._flip)
        if self._type.is_float:
            return pa.array(_float_order(numbers).view(np.float64), mask=absent).cast(self._type.arrow)
        whole = pa.array(numbers, mask=absent)
        return (whole.cast(pa.int32()) if self._type == types.DATE else whole).cast(self._type.arrow)


class DecimalExtreme(Monoid):
    """(whether absent, high 64 bits, low 64 bits), compared in that order."""

    identity = np.array([[1], [0], [0]])

    def __init__(self, sql_type: SqlType, largest: bool) -> None:
        self._type = sql_type.arrow
        # The low bits have no sign, so their top bit is flipped to make them sort as if they had.
        self._flips = np.array([[0], [~_LARGEST]]) ^ -int(largest)

    def lift(self, arguments: pa.Array) -> Values:
        return np.vstack((~_present(arguments), numbers_of(arguments).T[::-1] ^ self._flips))

    def combine(self, a: Values, b: Values) -> Values:
        a_first = np.where(a[0] != b[0], a[0] < b[0], np.where(a[1] != b[1], a[1] < b[1], a[2] <= b[2]))
        return np.where(a_first, a, b)

    def lower(self, values: Values) -> pa.Array:
        return _decimals((values[1:] ^ self._flips)[::-1], self._type, is_present=values[0] != 1)


class Pick(Monoid):
    """(rank, id) of the row with the least or greatest rank. Of equal ranks, it is the first or the last to arrive."""

    def __init__(self, is_last: bool) -> None:
        self._later_wins = np.greater_equal if is_last else np.less
        self.identity = np.array([[~_LARGEST if is_last else _LARGEST], [-1]])

    def combine(self, a: Values, b: Values) -> Values:
        """The rows of `a` arrived before those of `b`."""
        return np.where(self._later_wins(b[0], a[0]), b, a)

    def lower(self, values: Values) -> pa.Array:
        return pa.array(values[1], mask=values[1] < 0)


class _Numerics(Monoid):
    """For plain numerics: the scale, the limbs, and what `_kinds` makes of NULL, NaN and the infinities.

    A value that the limbs cannot hold has the scale _TOO_LONG. It spoils each partial that it is in, and no other.
    """

    def lift(self, arguments: pa.Array) -> Values:
        values = Numerics.of(arguments)
        limbs, outside = sums.split(values, 2 * sums.FOLDED_LIMBS, sums.FOLDED_LIMBS)
        scales = np.where(outside, _TOO_LONG, values.scales) * values.is_finite
        return np.vstack((scales, limbs, self._kinds(values, scales == _TOO_LONG) * values.present))

    def _kinds(self, values: Numerics, is_too_long: Mask) -> Values:
        raise NotImplementedError

    def _lowered(self, values: Values, floats: Values, is_present: Mask) -> pa.Array:
        floats = np.where(is_spoiled := values[0] == _TOO_LONG, np.nan, floats)
        result = sums.joined(values[1 : 1 + 2 * sums.FOLDED_LIMBS], sums.FOLDED_LIMBS, values[0] * ~is_spoiled)
        result = result.with_floats(~np.isfinite(floats), floats)
        return replace(result, scales=result.scales + is_spoiled).only(is_present).arrow


class NumericSum(_Numerics):
    """It counts all values, those that are infinite upwards, and downwards. NaN is both."""

    identity = np.zeros((2 * sums.FOLDED_LIMBS + 4, 1), np.int64)

    def _kinds(self, values: Numerics, is_too_long: Mask) -> Values:
        floats = values.stand_ins
        return np.array([values.present, ~(floats < np.inf), ~(floats > -np.inf)])

    def combine(self, a: Values, b: Values) -> Values:
        total = np.asarray(a + b)
        total[0] = np.maximum(a[0], b[0])
        return total

    def lower(self, values: Values) -> pa.Array:
        count, up, down = values[-3:] > 0
        return self._lowered(values, np.select([up & down, up, down], [np.nan, np.inf, -np.inf]), count)

    def ranges(self, values: Values, first: Int64s, after: Int64s) -> Values:
        totals = np.hstack((self.identity, np.cumsum(values, axis=1)))
        result = np.asarray(totals.take(after, axis=1) - totals.take(first, axis=1))
        result[:1] = _Greatest().ranges(values[:1], first, after)
        return result

    def suffixes(self, values: Values, ends: Int64s) -> Values:
        return self.ranges(values, np.arange(len(ends)), ends)


class _Greatest(Monoid):
    identity = np.zeros((1, 1), np.int64)

    def combine(self, a: Values, b: Values) -> Values:
        return np.asarray(np.maximum(a, b))


class NumericExtreme(_Numerics):
    """The last component ranks -Infinity, finite values, Infinity and NaN from 1 to 4. They compare from the last."""

    identity = np.zeros((2 * sums.FOLDED_LIMBS + 2, 1), np.int64)

    def __init__(self, largest: bool) -> None:
        self._sign = 1 if largest else -1

    def _kinds(self, values: Numerics, is_too_long: Mask) -> Values:
        floats = values.stand_ins
        ranks = np.select([np.isnan(floats), floats == np.inf, floats == -np.inf], [4, 3, 1], 2)
        return np.where(is_too_long, 5 * self._sign, ranks)[None]

    def combine(self, a: Values, b: Values) -> Values:
        steps = (a - b)[::-1]
        deciding = np.take_along_axis(steps, (steps != 0).argmax(axis=0)[None], axis=0)[0]
        return np.where((b[-1] == 0) | ((a[-1] != 0) & (self._sign * deciding >= 0)), a, b)

    def lower(self, values: Values) -> pa.Array:
        return self._lowered(values, np.array([0, -np.inf, 0, np.inf, np.nan])[values[-1] % 5], values[-1] != 0)


class Moments(Monoid):
    """(count, mean, sum of squared deviations), merged by Chan's formula."""

    identity = np.zeros((3, 1))

    def lift(self, arguments: pa.Array) -> Values:
        return np.array([_present(arguments), pc.fill_null(arguments, 0).to_numpy(), np.zeros(len(arguments))], float)

    def combine(self, a: Values, b: Values) -> Values:
        count = a[0] + b[0]
        share = b[0] / np.maximum(count, 1)
        with np.errstate(all="ignore"):
            step = b[1] - a[1]
            # Only a value that is not finite may spoil the mean. An overflow shows in the squares.
            mean = np.where(np.isinf(step), a[1] * (1 - share) + b[1] * share, a[1] + step * share)
            return np.array([count, mean, a[2] + b[2] + step * (step * a[0] * share)])

    def lower(self, values: Values) -> pa.Array:
        offsets = pa.array(np.arange(values.shape[1] + 1, dtype=np.int32) * 3)
        return pa.ListArray.from_arrays(offsets, pa.array(values.T.ravel()), mask=pa.array(values[0] == 0))


def monoid_for(fold: Fold, sql_type: SqlType, has_ranks: bool = False) -> Monoid:
    """FIRST and LAST find the row's id, from which the caller gets the value."""
    match fold:
        case Fold.COUNT:
            return Count()
        case Fold.SUM | Fold.MIN | Fold.MAX if sql_type == types.NUMERIC:
            return NumericSum() if fold is Fold.SUM else NumericExtreme(fold is Fold.MAX)
        case Fold.SUM:
            return FloatSum() if sql_type.is_float else DecimalSum(sql_type) if sql_type.is_numeric else WholeSum()
        case Fold.MIN | Fold.MAX:
            return (DecimalExtreme if sql_type.is_numeric else Extreme)(sql_type, fold is Fold.MAX)
        case Fold.FIRST | Fold.LAST:
            return Pick(fold is Fold.LAST) if has_ranks else Extreme(types.BIGINT, fold is Fold.LAST)
    return Moments()


def _present(values: pa.Array) -> Mask:
    return np.asarray(values.is_valid()) if values.null_count else np.ones(len(values), bool)


def _decimals(words: Values, kind: pa.DataType, is_present: Mask) -> pa.Array:
    """Each column of `words` has one decimal's 128 bits, the lowest first."""
    decimals = pa.Array.from_buffers(kind, len(is_present), [None, pa.py_buffer(words.T.tobytes())])
    return pc.if_else(pa.array(is_present), decimals, None)


def _float_order(bits: Int64s) -> Int64s:
    """Its own inverse. NaN sorts above infinity, as in PostgreSQL."""
    return bits ^ (bits >> 63 & _LARGEST)
