"""The four operations, remainders and rounding."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.functions.numeric.columns import Exact, NotShortError, Numerics, division_by_zero, words_of, written
from tailrace.kernels import numeric_arithmetic as kernels
from tailrace.kernels.numeric_keys import MOST_DIGITS, NAN
from tailrace.kernels.primitives import Int64s
from tailrace.model.arrow import Mask, numbers_of, validity_of
from tailrace.model.errors import SqlError, SqlState

_ON_FLOATS = {kernels.ADD: np.add, kernels.SUBTRACT: np.subtract, kernels.MULTIPLY: np.multiply}


def add(a: Exact, b: Exact) -> Numerics:
    return _calculated(kernels.ADD, a, b)


def subtract(a: Exact, b: Exact) -> Numerics:
    return _calculated(kernels.SUBTRACT, a, b)


def multiply(a: Exact, b: Exact) -> Numerics:
    plain, other = (b, a) if _is_fixed(a) else (a, b)
    if _is_fixed(other) and (short := words_of(other)) and np.abs(short[0]).max(initial=0) < kernels.SHORT_FACTOR:
        plain = Numerics.of(plain)
        with suppress(NotShortError):
            offsets, keys = written(len(plain), kernels.multiply_by_words, plain.offsets, plain.keys, *short)
            product = Numerics(offsets, keys, plain.scales + short[1], plain.valid)
            return product if (valid := validity_of(other)) is None else product.only(valid)
    return _calculated(kernels.MULTIPLY, plain, other)


def _is_fixed(values: Exact) -> bool:
    return isinstance(values, pa.Array) and not pa.types.is_struct(values.type)


def divide(a: Exact, b: Exact) -> Numerics:
    return _calculated(kernels.DIVIDE, a, b)


def divide_down(a: Exact, b: Exact) -> Numerics:
    return _calculated(kernels.DIVIDE_DOWN, a, b)


def remainder(a: Exact, b: Exact) -> Numerics:
    return _calculated(kernels.REMAINDER, a, b)


def _calculated(operation: int, left: Exact, right: Exact) -> Numerics:
    a, b = Numerics.of(left), Numerics.of(right)
    finite, present = a.is_finite & b.is_finite, a.present & b.present
    operands = a.offsets, a.keys, b.offsets, b.keys, finite.view(np.uint8)
    scales = a.scales + b.scales if operation == kernels.MULTIPLY else np.maximum(a.scales, b.scales)
    scales *= finite & (operation != kernels.DIVIDE_DOWN)
    if operation == kernels.DIVIDE:
        kernels.quotient_scales(*operands, scales)
    scratch = np.empty((3, kernels.LIMBS), np.int64)
    result = Numerics(*written(len(a), kernels.calculate, operation, *operands, scales, *scratch), scales, None)
    if finite.all():
        return result
    return _beyond_finite(operation, a, b, present & ~finite, result).only(present)


def _beyond_finite(operation: int, a: Numerics, b: Numerics, rows: Mask, result: Numerics) -> Numerics:
    """NaN and the infinities act as a double's do."""
    if not rows.any():
        return result
    if operation not in _ON_FLOATS and (rows & (b.signs == 0) & (a.codes != NAN)).any():
        raise division_by_zero()
    on_floats = np.fmod if operation == kernels.REMAINDER else _ON_FLOATS.get(operation, np.divide)
    with np.errstate(all="ignore"):
        floats = on_floats(a.stand_ins, b.stand_ins)
    result = result.with_floats(rows, floats)
    return a.where(rows & np.isfinite(floats), result) if operation == kernels.REMAINDER else result


def rounded(values: Exact, places: pa.Array | Int64s | int = 0, way: int = kernels.NEAREST) -> Numerics:
    a = Numerics.of(values)
    if isinstance(places, pa.Array):
        a, places = a.only(np.asarray(places.is_valid())), numbers_of(places.cast(pa.int64()))
    wanted = np.clip(np.broadcast_to(places, len(a)), -2 * MOST_DIGITS, 2 * MOST_DIGITS) * a.is_finite
    scratch, finite = np.empty(kernels.LIMBS, np.int64), a.is_finite.view(np.uint8)
    offsets, keys = written(len(a), kernels.round_keys, way, a.offsets, a.keys, finite, wanted, scratch)
    return a.where(a.present & ~a.is_finite, Numerics(offsets, keys, np.maximum(wanted, 0), a.valid))


def absolute(values: Exact) -> Numerics:
    return multiply(a := Numerics.of(values), Numerics.of_words(a.signs))


def sign(values: Exact) -> Numerics:
    a = Numerics.of(values)
    return a.where(a.codes == NAN, Numerics.of_words(a.signs, valid=a.valid))


def trim_scale(values: Exact) -> Numerics:
    return replace(a := Numerics.of(values), scales=a.least_scales)


def bucket(values: Exact, low: Exact, high: Exact, counts: pa.Array) -> pa.Array:
    """This is width_bucket."""
    x, a, b, count = map(Numerics.of, (values, low, high, counts))
    present = x.present & a.present & b.present & count.present
    width = subtract(b, a).only(present)
    if (present & ((count.signs <= 0) | (x.codes == NAN) | ~width.is_finite | (width.signs == 0))).any():
        message = "width_bucket needs a positive count, two different finite bounds, and no NaN"
        raise SqlError(SqlState.INVALID_WIDTH_BUCKET, message)
    offset = subtract(x, a)
    is_before, is_after = offset.signs * width.signs < 0, subtract(x, b).signs * width.signs >= 0
    inside = divide(multiply(offset.only(~is_before & ~is_after), count), width)
    before = numbers_of(rounded(inside, 0, kernels.DOWN).text.cast(pa.int64()))
    buckets = np.select([is_before, is_after], [0, numbers_of(counts.cast(pa.int64())) + 1], before + 1)
    if (present & (buckets >= 2**31)).any():
        raise SqlError(SqlState.OUT_OF_RANGE, "integer out of range")
    return pa.array(buckets.astype(np.int32), mask=~present)
