"""Comparisons, and the logic of true, false and NULL."""

from functools import partial, reduce

import numpy as np
import pyarrow.compute as pc

from tailrace.evaluator.arithmetic import Function
from tailrace.evaluator.vectors import BOOLEAN, Kind, UnsupportedError, Vector, both_valid, is_true
from tailrace.model.arrow import Mask

_COMPARISONS = {
    "COMPARE_EQUAL": "equal",
    "COMPARE_NOTEQUAL": "not_equal",
    "COMPARE_LESSTHAN": "less",
    "COMPARE_LESSTHANOREQUALTO": "less_equal",
    "COMPARE_GREATERTHAN": "greater",
    "COMPARE_GREATERTHANOREQUALTO": "greater_equal",
}
"""With the name that NumPy and Arrow both have for each."""
# Each item of IN costs a pass over the rows.
_LONGEST_LIST = 16


def condition(name: str, kinds: list[Kind]) -> Function:
    """`name` is the expression's type in the plan."""
    match name:
        case "OPERATOR_IS_NULL":
            return lambda a: Vector.of(BOOLEAN, ~_is_valid(a))
        case "OPERATOR_IS_NOT_NULL":
            return lambda a: Vector.of(BOOLEAN, _is_valid(a))
    if not kinds[0].is_comparable or any(kind != kinds[0] for kind in kinds):
        raise UnsupportedError
    match name:
        case "OPERATOR_NOT":
            return _not
        case "CONJUNCTION_AND":
            return lambda *parts: reduce(_and, parts)
        case "CONJUNCTION_OR":
            return lambda *parts: reduce(_or, parts)
        case "COMPARE_NOT_DISTINCT_FROM":
            return _is_same
        case "COMPARE_DISTINCT_FROM":
            return lambda a, b: _not(_is_same(a, b))
        case "COMPARE_BETWEEN":
            return lambda a, low, high: _and(_compared("greater_equal", a, low), _compared("less_equal", a, high))
        case "COMPARE_IN" if len(kinds) <= _LONGEST_LIST:
            return lambda a, *items: reduce(_or, (_compared("equal", a, item) for item in items))
        case _ if name in _COMPARISONS:
            return partial(_compared, _COMPARISONS[name])
    raise UnsupportedError


def _is_valid(a: Vector) -> Mask:
    return np.ones(a.count, bool) if a.valid is None else a.valid


def _compared(how: str, a: Vector, b: Vector) -> Vector:
    if a.kind.is_text:
        return Vector(BOOLEAN, arrow=pc.call_function(how, [a.arrow, b.arrow]))
    return Vector.of(BOOLEAN, getattr(np, how)(a.values, b.values), both_valid(a, b))


def _is_same(a: Vector, b: Vector) -> Vector:
    same = is_true(_compared("equal", a, b))
    return Vector.of(BOOLEAN, same if a.valid is None or b.valid is None else same | ~(a.valid | b.valid))


def _not(a: Vector) -> Vector:
    return Vector.of(BOOLEAN, ~a.values, a.valid)


def _or(a: Vector, b: Vector) -> Vector:
    either, valid = is_true(a) | is_true(b), both_valid(a, b)
    return Vector.of(BOOLEAN, either, None if valid is None else valid | either)


def _and(a: Vector, b: Vector) -> Vector:
    return _not(_or(_not(a), _not(b)))
