"""Rewrites that keep numerics exact.

A quotient or average of exact numbers is computed as a double, in which 19.99 / 2 is a little less than 9.995. So it
is cut to 15 digits before it is rounded, compared or stored.
"""

from sqlglot import exp

from tailrace.model import types
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import known_types
from tailrace.sql.postgres import casts

_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.In)
_SHORT_DECIMAL_DIGITS = 18


def mend_numerics(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.Round | exp.Trunc | exp.Ceil | exp.Floor):
        return _rounded(node)
    if isinstance(node, _COMPARISONS):
        sides = [side for side in node.iter_expressions() if not isinstance(side, exp.Query)]
        has_real = [_may_be(side, "FLOAT") and kinds.type_of(side) == types.REAL for side in sides]
        for side, is_real in zip(sides, has_real, strict=True):
            if is_real and not all(has_real) and not node.args.get("query"):
                casts.replace(side, types.DOUBLE)
            elif _is_quotient(side):
                side.replace(exp.Null()).replace(_snapped(side))
    if isinstance(node, exp.Mul) and _may_be(node, "DECIMAL"):
        _widen(node)
    return node


def _may_be(node: exp.Expr, duck_type: str) -> bool:
    """A quick test, to spare a call to DuckDB."""
    return any((each.given or each.described or "").startswith(duck_type) for each in map(known_types, node.walk()))


def _is_quotient(node: exp.Expr) -> bool:
    may_be = any(isinstance(each, exp.Div | exp.Avg) or kinds.declared(each) == types.QUOTIENT for each in node.walk())
    found = kinds.type_of(node) if may_be and not isinstance(node, exp.Any | exp.All | exp.Tuple) else None
    return found is not None and found.duck == "DOUBLE" and kinds.is_exact(node)


def _snapped(node: exp.Expr) -> exp.Expr:
    return kinds.template(f"CAST({casts.FIFTEEN_DIGITS} AS DOUBLE)", types.QUOTIENT, node)


def _rounded(node: exp.Expr) -> exp.Expr:
    """round(double) takes a half to the even side. A numeric comes out with the decimals that were asked for."""
    source, digits = kinds.type_of(node.this), node.args.get("decimals")
    while isinstance(digits, exp.Cast):
        digits = digits.this
    scale = 0 if digits is None else int(digits.name) if isinstance(digits, exp.Literal) and digits.is_int else None
    scale = int(digits.name) if digits is not None and digits.is_string and digits.name.isdecimal() else scale
    is_quotient = source is not None and source.duck == "DOUBLE" and kinds.is_exact(node.this)
    if is_quotient and scale is not None and scale < types.WIDE_SCALE:
        # With enough decimals to tell the last digit of any double that is not far below the unit asked for.
        exact = f"CAST({casts.FIFTEEN_DIGITS} AS DECIMAL({types.MAX_PRECISION},{scale + 12}))"
        node.set("this", trees.template(exact, node.this))
    elif is_quotient:
        node.set("this", _snapped(node.this))
        return node
    elif source and source.is_float and digits is None and isinstance(node, exp.Round):
        return trees.call("round_even", node.this, exp.Literal.number(0))
    elif not (source and source.is_numeric and scale and scale < types.WIDE_SCALE):
        return node
    return trees.cast(node, f"DECIMAL({types.MAX_PRECISION},{scale})")


def _widen(product: exp.Expr) -> None:
    """DuckDB keeps the product of two short decimals short, and so it overflows at 18 digits."""
    sides = [kinds.type_of(product.this), kinds.type_of(product.expression)]
    digits = [side.length if side.is_numeric else 2 * side.size + 2 for side in sides if side and not side.is_float]
    is_short = len(digits) == 2 and all(each and each <= _SHORT_DECIMAL_DIGITS for each in digits)
    if is_short and sum(each or 0 for each in digits) > _SHORT_DECIMAL_DIGITS:
        for key, side in zip(("this", "expression"), sides, strict=True):
            if side and side.is_numeric:
                product.set(key, trees.cast(product.args[key], f"DECIMAL({_SHORT_DECIMAL_DIGITS + 1},{side.scale})"))
                break
