"""sum, avg and the variances of exact numbers, as DuckDB gets them. Until a tree is printed, each is one call."""

from collections.abc import Callable

from sqlglot import exp

from tailrace.duck import numeric_forms
from tailrace.duck.templates import filled
from tailrace.model import types
from tailrace.sql.bound import trees
from tailrace.sql.bound.by_value import without_repeats
from tailrace.sql.bound.notes import ExactAggregate


def rewrite(call: exp.Expr, exact: ExactAggregate, to_sql: Callable[[exp.Expr], str]) -> None:
    """avg(x) FILTER (...) OVER w  ->  divide(sum(x) FILTER (...) OVER w, count(x) FILTER (...) OVER w)"""
    whole, argument = trees.whole_call(call), call.this.this if isinstance(call.this, exp.Order) else call.this
    is_distinct = isinstance(argument, exp.Distinct)
    value, only, over = f"({to_sql(argument.expressions[0] if is_distinct else argument)})", None, ""
    if isinstance(call.parent, exp.Filter) and call.arg_key == "this":
        only = to_sql(call.parent.expression.this)
    if isinstance(whole, exp.Window):
        window = whole.copy()
        window.set("this", trees.raw(""))
        over = to_sql(window)
    # The value is spelled several times, and one that is left to chance would differ each time.
    if exact.in_one_list or is_distinct or trees.has_volatile(whole):
        sql = _of_list(exact, value, is_distinct, only, over)
    else:
        sql = _of_sums(exact, value, only, over)
    whole.replace(trees.raw(sql))


def _of_sums(exact: ExactAggregate, value: str, only: str | None, over: str) -> str:
    summed = numeric_forms.total(value, exact.argument, only, over)
    if exact.name == "sum":
        return summed
    count = f"count({value})" + (f" FILTER (WHERE {only})" if only else "") + over
    squares = numeric_forms.total(*numeric_forms.square(value, exact.argument), only, over)
    return numeric_forms.statistic(exact.name, count, summed, squares)


def _of_list(exact: ExactAggregate, value: str, is_distinct: bool, only: str | None, over: str) -> str:
    values = f"list({'DISTINCT ' * is_distinct}{value})" + (f" FILTER (WHERE {only})" if only else "") + over
    if is_distinct and exact.argument == types.NUMERIC:
        values = filled(without_repeats(numeric_forms.KEY), f"list_sort({values})")
    return numeric_forms.call("of_list", values, f"'{exact.name}'")
