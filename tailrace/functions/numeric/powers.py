"""Roots, powers, logarithms and common divisors, each correctly rounded to the scale that PostgreSQL 15 gives it.

The standard library's `decimal` and `math` compute them. Both are C, and `map` calls them with no Python between.
"""

import decimal
import math
from collections.abc import Callable, Iterable
from decimal import Context, Decimal
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.functions.numeric.arithmetic import subtract
from tailrace.functions.numeric.columns import Exact, Numerics, division_by_zero, read, too_large
from tailrace.kernels.numeric_keys import MOST_DIGITS, NAN
from tailrace.kernels.primitives import Floats, Int64s
from tailrace.model.arrow import Mask, numbers_of
from tailrace.model.errors import SqlError, SqlState

Objects = npt.NDArray[np.object_]
_DIGITS = 16
"""A result has at least about this many."""
_GUARD_DIGITS = 24
_LOG10_E = 0.434294481903252
_EXACT = Context(decimal.MAX_PREC, decimal.ROUND_HALF_UP, decimal.MIN_EMIN, decimal.MAX_EMAX)
_ROUGH = Context(30)
_ONE = np.array(Decimal(1))


def square_root(values: Exact, scales: Int64s | None = None) -> Numerics:
    a = Numerics.of(values)
    if (a.present & (a.signs < 0)).any():
        raise SqlError(SqlState.INVALID_POWER, "cannot take square root of a negative number")
    if scales is None:
        scales = _scales(2 * ((a.exponents - 1) // 4) + 1, a.scales)
    rows, wanted = a.is_finite, scales[a.is_finite].astype(object)
    roots = _each(math.isqrt, map(int, map(_EXACT.scaleb, _decimals(a, rows), 2 * wanted + 2)))
    return _placed(_each(_EXACT.scaleb, (roots + 5) // 10, -wanted), rows, a)


def exponential(values: Exact) -> Numerics:
    a = Numerics.of(values)
    rows = a.is_finite
    weights = _floats(a)[rows] * _LOG10_E
    results = _computed(partial(_each, Context.exp), weights, _scales(weights, a.scales[rows]), _decimals(a, rows))
    return _placed(results, rows, a.with_floats(a.present & ~rows, np.exp(a.stand_ins)))


def natural_logarithm(values: Exact) -> Numerics:
    _check_logarithm(a := Numerics.of(values), a.present)
    numbers = _decimals(a, rows := a.is_finite)
    weights = _logarithm_weights(numbers)
    return _placed(_computed(partial(_each, Context.ln), weights, _scales(weights, a.scales[rows]), numbers), rows, a)


def logarithm(bases: Exact, values: Exact) -> Numerics:
    b, a = Numerics.of(bases), Numerics.of(values)
    present, rows = a.present & b.present, a.is_finite & b.is_finite
    for each in (a, b):
        _check_logarithm(each, present & (a.codes != NAN) & (b.codes != NAN))
    numbers, base = _decimals(a, rows), _decimals(b, rows)
    if (base == 1).any():
        raise division_by_zero()
    weights = _logarithm_weights(numbers) - _logarithm_weights(base)
    scales = _scales(weights, np.maximum(a.scales, b.scales)[rows])
    with np.errstate(all="ignore"):
        others = a.with_floats(present & ~rows, a.stand_ins / b.stand_ins).only(present)
    return _placed(_computed(_quotient_of_logarithms, weights, scales, numbers, base), rows, others)


def power(bases: Exact, exponents: Exact) -> Numerics:
    a, b = Numerics.of(bases), Numerics.of(exponents)
    present, rows, is_whole = a.present & b.present, a.is_finite & b.is_finite, b.least_scales == 0
    if (present & (a.signs == 0) & (b.signs < 0)).any():
        raise SqlError(SqlState.INVALID_POWER, "zero raised to a negative power is undefined")
    if (present & (a.signs < 0) & ~is_whole).any():
        raise SqlError(
            SqlState.INVALID_POWER, "a negative number raised to a non-integer power yields a complex result"
        )
    base, exponent = _decimals(a, rows), _decimals(b, rows)
    is_zero, is_integer = base == 0, is_whole[rows] & (exponent >= -(2**31)) & (exponent < 2**31)
    weights = _power_weights(np.where(is_zero, _ONE, _each(Decimal.copy_abs, base)), exponent)
    least = np.where(is_integer, a.scales[rows], np.maximum(a.scales, b.scales)[rows] * ~is_zero)
    scales = _scales(np.where(is_integer, 0, weights), least)
    results = _computed(partial(_each, Context.power), weights, scales, np.where(exponent == 0, _ONE, base), exponent)
    others = a.only(present)
    if (special := present & ~rows).any():
        with np.errstate(all="ignore"):
            others = others.with_floats(special, np.power(_beside_one(a), _with_parity(b)))
    return _placed(results, rows, others)


def common(function: Callable[[int, int], int], left: Exact, right: Exact) -> Numerics:
    """This is gcd or lcm."""
    a, b = Numerics.of(left), Numerics.of(right)
    present, rows = a.present & b.present, a.is_finite & b.is_finite
    scales = np.maximum(a.scales, b.scales)[rows].astype(object)
    whole = _each(function, *(map(int, map(_EXACT.scaleb, _decimals(each, rows), scales)) for each in (a, b)))
    others = a.with_floats(present & ~rows, np.full(len(a), np.nan)).only(present)
    return _placed(_each(_EXACT.scaleb, whole, -scales), rows, others)


def _each(function: Callable[..., Any], *arguments: Iterable[Any]) -> Objects:
    return np.fromiter(map(function, *arguments), object)


def _decimals(values: Numerics, rows: Mask) -> Objects:
    return _each(Decimal, values.text.to_numpy(zero_copy_only=False)[rows])


def _floats(values: Numerics) -> Floats:
    return numbers_of(values.text.cast(pa.float64()), "f")


def _placed(results: Objects, rows: Mask, others: Numerics) -> Numerics:
    texts = np.full(len(rows), None, object)
    texts[rows] = _each(str, results)
    return read(pa.array(texts, pa.string())).where(rows, others)


def _scales(weights: npt.NDArray[Any], least: Int64s) -> Int64s:
    """`weights` estimate each result's power of ten."""
    whole = np.clip(weights, -2 * MOST_DIGITS, 2 * MOST_DIGITS).astype(np.int64)
    return np.asarray(np.clip(np.maximum(_DIGITS - whole, least), 0, MOST_DIGITS))


def _computed(function: Callable[..., Any], weights: npt.NDArray[Any], scales: Int64s, *arguments: Objects) -> Objects:
    """Call the function with a context for each row that has enough digits. Rows that need about as many share one."""
    if (weights > MOST_DIGITS + 1).any():
        raise too_large()
    needed = np.maximum(weights + scales, 0).astype(np.int64) // _GUARD_DIGITS + 2
    results = np.full(len(scales), Decimal(0), object)
    for size in np.unique(needed).tolist():
        rows = np.flatnonzero((needed == size) & (weights > -2 * MOST_DIGITS))
        contexts = [Context(size * _GUARD_DIGITS)] * len(rows)
        results[rows] = function(contexts, *(each[rows] for each in arguments))
    return _rounded(results, scales)


def _quotient_of_logarithms(contexts: list[Context], numbers: Objects, bases: Objects) -> Objects:
    return _each(Context.divide, contexts, map(Context.ln, contexts, numbers), map(Context.ln, contexts, bases))


def _rounded(numbers: Objects, scales: Int64s) -> Objects:
    return _each(_EXACT.quantize, numbers, map(Decimal(1).scaleb, (-scales).tolist()))


def _check_logarithm(values: Numerics, rows: Mask) -> None:
    if (rows & (values.signs <= 0)).any():
        what = "a negative number" if (rows & (values.signs < 0)).any() else "zero"
        raise SqlError(SqlState.INVALID_LOGARITHM, f"cannot take logarithm of {what}")


def _logarithm_weights(numbers: Objects) -> Int64s:
    """Estimate the power of ten of each natural logarithm. Near 1, that is the number's distance from 1."""
    is_near = (numbers >= Decimal("0.9")) & (numbers <= Decimal("1.1"))
    near = _each(Decimal.adjusted, map(_EXACT.subtract, numbers, [1] * len(numbers))).astype(np.int64) * (numbers != 1)
    tens = _each(Decimal.adjusted, numbers)
    logarithms = np.log(_each(_ROUGH.scaleb, numbers, -tens).astype(float)) + tens.astype(float) * math.log(10)
    return np.where(is_near, near, np.log10(np.abs(np.where(is_near, 1, logarithms))).astype(np.int64))


def _power_weights(bases: Objects, exponents: Objects) -> Floats:
    """Estimate the power of ten of each result from eight digits, whose rounding decides the scale of 100 ^ 0.5."""
    scales = np.maximum(8 - _logarithm_weights(bases), 0)
    logarithms = _rounded(_each(_ROUGH.ln, bases), scales)
    weights: Floats = _rounded(_each(_EXACT.multiply, logarithms, exponents), scales).astype(float) * _LOG10_E
    return weights


def _beside_one(values: Numerics) -> Floats:
    """Return floats on the same sides of -1, 0 and 1."""
    one = Numerics.of_words(values.signs)
    return values.stand_ins * np.where(values.is_finite, 2.0 ** (subtract(values, one).signs * values.signs), 1)


def _with_parity(values: Numerics) -> Floats:
    """Return floats with the same signs, that are odd just where the values are."""
    is_odd = np.zeros(len(values), bool)
    is_odd[values.is_finite] = _each(int, _decimals(values, values.is_finite)) % 2 == 1
    return values.stand_ins * np.where(is_odd, 1, 2)
