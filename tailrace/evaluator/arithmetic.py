"""Casts and arithmetic. Exact numbers are computed in 64 bits, and declined if they might need more."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow.compute as pc

from tailrace.evaluator.vectors import (
    LARGEST,
    DeclinedError,
    Kind,
    UnsupportedError,
    Values,
    Vector,
    both_valid,
)
from tailrace.model.arrow import Mask
from tailrace.model.times import DAY, LATEST

Function = Callable[..., Vector]
_LARGEST_EXACT_DOUBLE = 2**53
_EXACT_POWERS_OF_TEN = 22
_UFUNCS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "//": np.divide}


def cast(source: Kind, target: Kind) -> Function:
    if source == target:
        return lambda value: value
    if source.is_exact and target.is_exact and source.scale <= target.scale <= source.scale + 18:
        return partial(_rescaled, target, 10 ** (target.scale - source.scale))
    if source.is_exact and target.name == "DOUBLE" and source.scale <= _EXACT_POWERS_OF_TEN:
        return partial(_as_double, target)
    if source.name == "FLOAT" and target.name == "DOUBLE":
        return lambda value: Vector.of(target, value.values.astype(np.float64), value.valid)
    if source.name == "DATE" and target.name == "TIMESTAMP":
        return partial(_at_midnight, target)
    if source.is_text and (target.is_exact or target.name == "DOUBLE"):
        return partial(_read_number, target)
    raise UnsupportedError


def operation(name: str, result: Kind, kinds: list[Kind]) -> Function:
    """DuckDB has brought the operands to one type, but for the scales of a product's."""
    if result.is_float and all(kind == result for kind in kinds):
        if len(kinds) == 1 and name in ("-", "abs"):
            ufunc = np.negative if name == "-" else np.absolute
            return lambda a: Vector.of(result, ufunc(a.values), a.valid)
        if len(kinds) == 2 and name in _UFUNCS:
            return partial(_of_floats, _UFUNCS[name], result)
    if result.is_exact and all(kind.is_exact for kind in kinds):
        scales = [kind.scale for kind in kinds]
        if kinds == [result] and name == "+":
            return lambda a: a
        if scales == [result.scale] and name in ("-", "abs"):
            ufunc = np.negative if name == "-" else np.absolute
            return lambda a: _exact(result, a.magnitude, ufunc(a.values), a.valid)
        if scales == [result.scale] * 2 and name in ("+", "-"):
            add = _UFUNCS[name]
            return lambda a, b: _exact(result, a.magnitude + b.magnitude, add(a.values, b.values), both_valid(a, b))
        if sum(scales) == result.scale and name == "*":
            return lambda a, b: _exact(result, a.magnitude * b.magnitude, a.values * b.values, both_valid(a, b))
        if result.name != "DECIMAL" and name in ("//", "%"):
            return partial(_divided, name == "%", result)
    raise UnsupportedError


def checked(value: Vector) -> Vector:
    """Decline values that do not fit their type."""
    if value.magnitude > value.kind.largest:
        raise DeclinedError
    return value


def finite(value: Vector) -> Vector:
    """Decline Infinity and NaN."""
    if not np.isfinite(value.values).all():
        raise DeclinedError
    return value


def _exact(kind: Kind, bound: int, values: Values, valid: Mask | None) -> Vector:
    """No true result is further from zero than `bound`."""
    if bound > LARGEST:
        raise DeclinedError
    result = Vector.of(kind, values, valid)
    return result if bound <= kind.largest else checked(result)


def _rescaled(kind: Kind, factor: int, value: Vector) -> Vector:
    if factor == 1:
        result = Vector.of(kind, value.values, value.valid)
        return result if value.kind.largest <= kind.largest else checked(result)
    return _exact(kind, value.magnitude * factor, value.values * factor, value.valid)


def _as_double(kind: Kind, value: Vector) -> Vector:
    """DuckDB rounds larger values in steps of its own."""
    if value.kind.largest > _LARGEST_EXACT_DOUBLE and value.magnitude > _LARGEST_EXACT_DOUBLE:
        raise DeclinedError
    values = value.values.astype(np.float64)
    return Vector.of(kind, values / float(10**value.kind.scale) if value.kind.scale else values, value.valid)


def _at_midnight(kind: Kind, date: Vector) -> Vector:
    if date.magnitude * DAY > LATEST:
        raise DeclinedError
    return Vector.of(kind, date.values.astype(np.int64) * DAY, date.valid)


def _read_number(kind: Kind, text: Vector) -> Vector:
    """The constants of a cohort's queries come as text."""
    whole = {"DECIMAL": kind.width - kind.scale, "DOUBLE": 15}.get(kind.name, len(str(kind.largest)) - 1)
    decimals = 15 if kind.is_float else kind.scale
    pattern = (rf"^-?\d{{1,{whole}}}" if whole else "^-?0") + (rf"(\.\d{{1,{decimals}}})?$" if decimals else "$")
    if pc.match_substring_regex(text.arrow, pattern).false_count:
        raise DeclinedError
    return Vector(kind, arrow=text.arrow.cast(kind.arrow))


def _of_floats(ufunc: np.ufunc, kind: Kind, a: Vector, b: Vector) -> Vector:
    """A zero divisor is an error to DuckDB even beside NULL, if it is a constant."""
    right = b.values if b.valid is None else np.where(b.valid, b.values, 1)
    try:
        with np.errstate(under="raise"):
            return finite(Vector.of(kind, ufunc(a.values, right), both_valid(a, b)))
    except FloatingPointError as error:
        raise DeclinedError from error


def _divided(wants_remainder: bool, kind: Kind, a: Vector, b: Vector) -> Vector:
    """The quotient is cut towards zero."""
    divisors = b.values if b.valid is None else np.where(b.valid, b.values, 1)
    if a.magnitude > kind.largest or not divisors.all():
        raise DeclinedError
    remainders = np.fmod(a.values, divisors)
    return Vector.of(kind, remainders if wants_remainder else (a.values - remainders) // divisors, both_valid(a, b))
