"""Aggregates of pairs, such as corr(y, x), by PostgreSQL's rules for NULL, NaN and overflow."""

import re
from collections.abc import Collection

from sqlglot import exp

from tailrace.duck.quoting import identifier
from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import WhenPrinted
from tailrace.sql.bound.overloads.floats import OVERFLOW
from tailrace.sql.postgres.float_checks import invoked, likewise

# Of the pairs that have no NULL: their count, the sums, and the sums of the products of deviations.
_FORMULAS = {
    "corr": "CASE WHEN {xx} <> 0 AND {yy} <> 0 THEN {xy} / sqrt({xx} * {yy}) END",
    "covar_pop": "{xy} / nullif({n}, 0)",
    "covar_samp": "CASE WHEN {n} > 1 THEN {xy} / ({n} - 1) END",
    "regr_slope": "{xy} / nullif({xx}, 0)",
    "regr_intercept": "({y} - {x} * {xy} / nullif({xx}, 0)) / {n}",
    "regr_r2": "CASE WHEN {xx} = 0 THEN NULL WHEN {yy} = 0 THEN 1 ELSE {xy} * {xy} / ({xx} * {yy}) END",
    "regr_sxx": "{xx}",
    "regr_syy": "{yy}",
    "regr_sxy": "{xy}",
    "regr_avgx": "{x} / {n}",
    "regr_avgy": "{y} / {n}",
}
_NAMES = {name: identifier(f"#{name}") for name in ("n", "x", "y", "xx", "yy", "xy", "x_finite", "y_finite")}
_FINITE = {name: " AND ".join(f"{{{side}_finite}}" for side in name) for name in ("x", "y", "xx", "yy", "xy")}
_OVERFLOWED = " OR ".join(f"(NOT isfinite({{{name}}}) AND {finite})" for name, finite in _FINITE.items())


def mend_regression(node: exp.Expr) -> exp.Expr:
    """For a call with any FILTER and OVER."""
    core = trees.core_of(node)
    is_whole_call = trees.function_name(core) in _FORMULAS and trees.whole_call(node) is node
    if is_whole_call and len(list(core.iter_expressions())) == 2 and not core.find(exp.Distinct, exp.Order):
        WhenPrinted(_from_sums).put_on(node)
    return node


def _from_sums(whole: exp.Expr, _: Collection[exp.Expr]) -> exp.Expr:
    core = trees.core_of(whole)
    y, x = (trees.cast(each.copy(), "DOUBLE") for each in core.iter_expressions())
    calls = {"n": trees.call("regr_count", y.copy(), x.copy())}
    for name in ("xx", "yy", "xy"):
        calls[name] = trees.call(f"regr_s{name}", y.copy(), x.copy())
    for name, own, other in (("x", x, y), ("y", y, x)):
        paired = trees.template("CASE WHEN $1 IS NOT NULL THEN $2 END", other.copy(), own.copy())
        calls[name] = trees.call("sum", paired)
        calls[f"{name}_finite"] = trees.call("bool_and", trees.call("isfinite", paired.copy()))

    def spoiled(place: re.Match[str]) -> str:
        return f"(CASE WHEN NOT ({_FINITE[place[1]]}) THEN CAST('nan' AS DOUBLE) ELSE {place[0]} END)"

    formula = re.sub(r"\{([xy]{2})\}", spoiled, _FORMULAS[trees.function_name(core)])
    body = f"CASE WHEN {_OVERFLOWED} THEN {OVERFLOW} ELSE {formula} END".format(**_NAMES)
    return invoked(body, {_NAMES[name]: likewise(whole, call) for name, call in calls.items()})
