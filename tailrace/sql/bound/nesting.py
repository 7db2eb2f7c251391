"""The order of a query's aggregates and OVERs, which numbers the partials in its snapshots and so is stored.

The least deeply nested comes first, and then the leftmost. Depth is counted on the expression as it was written, by
the rules here, so that no change in a rewrite can make one sum take up the total of another. Format 1 took the depth
of the rewritten expression, and the rules give that for numbers. Around other values, it may have had one level more.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sqlglot import exp

from tailrace.duck.numeric_forms import SHORT_DIGITS
from tailrace.model import types
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Note

_ARITHMETIC = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In)
_ROUNDING = (exp.Round, exp.Trunc, exp.Ceil, exp.Floor)
_DIVIDING = (
    *(exp.Div, exp.Avg, exp.Stddev, exp.StddevSamp, exp.StddevPop, exp.Variance, exp.VariancePop),
    *(exp.Sqrt, exp.Ln, exp.Log, exp.Exp, exp.Pow),
)
_ONE_LEVEL = (
    *(exp.Paren, exp.Neg, exp.Not, exp.And, exp.Or, exp.Is, exp.Filter, exp.Coalesce, exp.Nullif, exp.Case, exp.If),
    *(exp.Greatest, exp.Least, exp.Abs, exp.Sqrt, exp.Ln, exp.Log, exp.Exp, exp.Pow, exp.Array),
)
_FEW_DECIMALS = 9
_numbers = itertools.count(1)


@dataclass(frozen=True)
class _Depth(Note):
    """Of a call: its levels below the expression numbered `top`, or its query. `guesses` are numbers of expressions."""

    levels: int
    top: int | None
    guesses: frozenset[int] = frozenset()


@dataclass(frozen=True)
class _Top(Note):
    """Of an expression that has calls in it."""

    number: int


@dataclass(frozen=True)
class _Quotient(Note):
    """Of an exact number that format 1 computed as a double. It `divides` if it has a / or an avg in it."""

    divides: bool


@dataclass(frozen=True)
class _RoundedInteger(Note):
    """Of a double that was an integer in format 1, and of what is computed from it."""


@dataclass(frozen=True)
class Doubtful(Note):
    """Of a call that may have had another place in format 1."""


def counted(node: exp.Expr, rewrite: Callable[[exp.Expr], exp.Expr]) -> exp.Expr:
    """Rewrite a node whose children are bound, and add its levels to the calls in it."""
    children = list(node.iter_expressions())
    holders, is_call = [each for each in children if _Top.of(each)], _is_call(node)
    is_quotient = (isinstance(node, _DIVIDING) or any(map(_Quotient.of, children))) and not _fixes_scale(node)
    if not (holders or is_call or is_quotient):
        return rewrite(node)
    number = next(_numbers)
    for child in holders:
        levels = _levels(node, child)
        for call in child.walk():
            if depth := _Depth.of(call):
                guesses = depth.guesses if levels else depth.guesses | {number}
                _Depth(depth.levels + (levels or 1), number, guesses).put_on(call)
    if is_call and not isinstance(node, exp.Anonymous):
        _Depth(int(_is_widened_sum(trees.core_of(node))), number).put_on(node)
    divides = isinstance(node, exp.Div | exp.Avg) or _Quotient(True) in map(_Quotient.of, children)
    rounds = bool(holders) and isinstance(node, _ROUNDING) and (kinds.type_of(node.this) or types.TEXT).is_integer
    result = rewrite(node)
    if rounds or (any(map(_RoundedInteger.of, children)) and not isinstance(node, exp.Cast)):
        _RoundedInteger().put_on(result)
    if holders or is_call:
        _Top(number).put_on(result)
    _Quotient.take_from(result)
    return _Quotient(divides).put_on(result) if is_quotient and kinds.evident_type(result) == types.NUMERIC else result


def in_order(calls: Iterable[exp.Expr], select: exp.Expr) -> list[exp.Expr]:
    """Sort a query's own calls, and note which are `Doubtful`."""
    wanted = set(map(id, calls))
    found = [(_depth_in(select, node), node) for node in select.dfs() if id(node) in wanted]
    ranked = sorted(enumerate(found), key=lambda each: each[1][0].levels)
    for index, (place, (depth, call)) in enumerate(ranked):
        for later_place, (later, other) in ranked[index + 1 :] if depth.guesses else ():
            deepest = depth.levels + len(depth.guesses - later.guesses)
            if (deepest, place) > (later.levels, later_place) and _could_be_mistaken(call, other):
                Doubtful().put_on(trees.core_of(call))
    return [call for _, (_, call) in ranked]


def stand_in(new: exp.Expr, call: exp.Expr, levels: int) -> exp.Expr:
    """Give the `new` aggregate the depth of a call that it replaces, and so many more levels."""
    depth = _depth_in(call.parent_select, call)
    return _Depth(depth.levels + levels, None, depth.guesses).put_on(new)


def _depth_in(select: exp.Expr | None, call: exp.Expr) -> _Depth:
    """What a rewrite has made, and what lies above a written expression, counts as it stands."""
    depth, node = _Depth.of(call), call
    if depth and depth.top is None:
        return depth
    while depth and node.parent and node is not select and _Top.of(node) != _Top(depth.top or 0):
        node = node.parent
    above = select.depth if select else 0
    if depth is None or node is select:
        return _Depth(call.depth - above, None)
    return _Depth(depth.levels + node.depth - above, None, depth.guesses)


def _is_call(node: exp.Expr) -> bool:
    return trees.is_over(node) or (isinstance(node, exp.Func) and trees.is_aggregate(node))


def _could_be_mistaken(call: exp.Expr, other: exp.Expr) -> bool:
    own, others = (kinds.type_of(trees.whole_call(each)) for each in (call, other))
    return own == others or (_is_number(own) and _is_number(others))


def _is_number(given: SqlType | None) -> bool:
    return given is not None and (given.is_exact or given.is_float)


def _is_widened_sum(call: exp.Expr) -> bool:
    if not isinstance(call, exp.Sum) or isinstance(call.this, exp.Distinct | exp.Order | exp.Star | None):
        return False
    return (given := kinds.type_of(call.this)) is not None and (given.is_integer or given == types.REAL)


def _decimals(node: exp.Expr) -> int | None:
    digits = node.args.get("decimals")
    return 0 if digits is None else int(digits.name) if isinstance(digits, exp.Literal) and digits.is_int else None


def _fixes_scale(node: exp.Expr) -> bool:
    return isinstance(node, exp.Cast) or (isinstance(node, _ROUNDING) and _decimals(node) in range(_FEW_DECIMALS))


def _levels(node: exp.Expr, child: exp.Expr) -> int | None:
    """Return how far a child lies below the node's result, if the rules say."""
    if isinstance(node, _ONE_LEVEL):
        return 1
    if not isinstance(node, (*_ARITHMETIC, *_COMPARISONS, *_ROUNDING, exp.Cast)):
        return None
    given, is_quotient = kinds.type_of(child), bool(_Quotient.of(child))
    if given is None or given == types.REAL or given == types.SMALLINT:
        return None
    if isinstance(node, _COMPARISONS):
        return 1 + (_Quotient.of(child) == _Quotient(True))
    if not _is_number(given) or (_RoundedInteger.of(child) and not isinstance(node, exp.Add | exp.Sub)):
        return None
    if isinstance(node, _ROUNDING):
        is_fixed = _fixes_scale(node) and (is_quotient or (given.is_numeric and bool(_decimals(node))))
        return 1 + is_quotient + is_fixed
    if isinstance(node, exp.Cast):
        if node.to.is_type("decimal"):
            return 1 + (is_quotient or given.is_float)
        if node.to.is_type("smallint", "int", "bigint"):
            return 1 + is_quotient
        return 1 if node.to.is_type("float", "double") else None
    sides = [kinds.type_of(each) for each in (node.this, node.expression)]
    if not all(side is None or _is_number(side) for side in sides):
        return None
    return 1 + (isinstance(node, exp.Mul) and _widened_factor(node, sides) is child)


def _widened_factor(product: exp.Expr, sides: list[SqlType | None]) -> exp.Expr | None:
    """It is the first decimal of two short numbers whose product is not short."""
    digits = [2 * side.size + 2 if side.is_integer else side.length or 0 for side in sides if side]
    if len(digits) < 2 or not all(0 < each <= SHORT_DIGITS for each in digits) or sum(digits) <= SHORT_DIGITS:
        return None
    factors = zip((product.this, product.expression), sides, strict=True)
    return next((factor for factor, side in factors if side and side.is_decimal), None)
