"""Calls of synopses, as three steps that panes can take apart.

approx_percentile(x, 0.5)  ->  percentile(ranks(list(x)), 0.5)
                               answer     made  gathered
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from tailrace.duck import time_forms
from tailrace.duck.templates import piped
from tailrace.functions.signature import PREFIX
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import DAY
from tailrace.model.types import SqlType
from tailrace.sql.bound import by_value, kinds, trees
from tailrace.sql.bound.function_table import SYNOPSES
from tailrace.sql.bound.notes import Mark, Note
from tailrace.sql.postgres import casts
from tailrace.sql.postgres.arguments import constant_value, in_place_of
from tailrace.sql.postgres.json_calls import json_text
from tailrace.synopses import cells, distinct, frequent

MOST_BUCKETS, MOST_SAMPLED = 1000, 100_000


@dataclass(frozen=True)
class Synopsis(Note):
    """`gathered` is an aggregate of each row's $1. `made` turns that into a value of `type`, and `merged` is the
    aggregate of such values, as {0}.

    A sample has `ranked` too: the aggregate of each row's lot, as $2, which its merge reads as {1}.
    """

    gathered: str
    made: str
    merged: str
    type: SqlType
    ranked: "Synopsis | None" = None


_HASH = "CASE WHEN $1 IS NOT NULL THEN hash($1) END"
_LEVEL_BITS = f"(($1 >> {distinct.BUCKET_BITS}) | {1 << distinct.LEVELS - 1})"
_COUPON = (
    f"CAST(CAST($1 & {(1 << distinct.BUCKET_BITS) - 1} AS INTEGER) * {distinct.LEVELS}"
    f" + bit_count(xor({_LEVEL_BITS}, {_LEVEL_BITS} - 1)) - 1 - {1 << 15} AS SMALLINT)"
)
_COUPONS = Synopsis(
    "list(DISTINCT $1)", "list_distinct($1)", "list_distinct(flatten(list({0})))", types.SMALLINT.as_array
)
_CELLS = Synopsis(
    "histogram($1)",
    f"list_transform(map_entries($1), lambda @e: (@e.key << {cells.COUNT_BITS}) + CAST(@e.value AS BIGINT))",
    f"{PREFIX}added_cells(flatten(list({{0}})))",
    types.BIGINT.as_array,
)
_COUNTERS = Synopsis(
    "histogram($1)",
    f"{PREFIX}pruned_counters(list_transform(map_entries($1),"
    f" lambda @e: repeat(lpad(CAST(@e.value AS VARCHAR), {frequent.DIGITS}, '0'), 2) || @e.key))",
    f"{PREFIX}pruned_counters(flatten(list({{0}})))",
    types.TEXT.as_array,
)
_RANKS = Synopsis("list($1)", f"{PREFIX}ranks($1)", f"{PREFIX}merged_ranks(list({{0}}))", types.BYTEA)

Gather = Callable[[Synopsis, str, exp.Expr], exp.Expr]
"""Make a synopsis of what a template gives for each row's value."""


def bind_synopsis(whole: exp.Expr) -> exp.Expr:
    """Replace the call, with any FILTER and OVER, if it is one of these.

    The aggregate in the result carries its Synopsis, and what is `made` of it is right above it.
    """
    core = trees.core_of(whole)
    name, position = trees.function_name(core), trees.position_of(whole)
    if name not in SYNOPSES or not isinstance(core, exp.Anonymous) or trees.whole_call(whole) is not whole:
        return whole
    build, usage = _BUILDERS[name], SYNOPSES[name]
    has_modifier = any(isinstance(each, exp.Distinct | exp.Order) for each in core.expressions)
    if has_modifier or isinstance(core.parent, exp.WithinGroup):
        raise not_built(f"DISTINCT, ORDER BY or WITHIN GROUP in {name}", position=position)
    if len(core.expressions) != len(usage.split(", ")) or isinstance(core.expressions[0], exp.Star):
        message = f"function {name} does not take these arguments"
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, hint=f"Write {name}({usage}).", position=position)

    def gather(synopsis: Synopsis, of_row: str, value: exp.Expr) -> exp.Expr:
        argument = value if of_row == "$1" else Mark.CANNOT_FAIL.put_on(trees.template(of_row, value))
        function, _, arguments = synopsis.gathered.removesuffix(")").partition("(")
        first, *others = arguments.split(", ")
        aggregate = trees.call(
            function,
            argument if first == "$1" else exp.Distinct(expressions=[argument]),
            *(trees.raw(each.replace("$2", "random()")) for each in others),
        )
        return trees.template(synopsis.made, in_place_of(core, whole, synopsis.put_on(aggregate)))

    value, *settings = core.expressions
    try:
        return build(gather, value, *settings)
    except SqlError as error:
        error.message, error.position = f"{name}: {error.message}", error.position or position
        raise


def _count_distinct(gather: Gather, value: exp.Expr) -> exp.Expr:
    coupons = gather(_COUPONS, piped(_HASH, _COUPON), _hashable(value))
    return _answer("distinct_count(len($1))", coupons, types.BIGINT)


def _percentile(gather: Gather, value: exp.Expr, fraction: exp.Expr) -> exp.Expr:
    at = _setting(fraction, "the fraction", types.DOUBLE, 0, 1)
    return _answer(f"percentile($1, {at!r})", gather(_RANKS, "CAST($1 AS DOUBLE)", _number(value)), types.DOUBLE)


def _histogram(gather: Gather, value: exp.Expr, buckets: exp.Expr) -> exp.Expr:
    size = _setting(buckets, "the number of buckets", types.INTEGER, 1, MOST_BUCKETS)
    return _answer(f"histogram($1, {size})", gather(_RANKS, "CAST($1 AS DOUBLE)", _number(value)), types.JSON)


def _top(gather: Gather, value: exp.Expr, count: exp.Expr) -> exp.Expr:
    size = _setting(count, "k", types.INTEGER, 1, frequent.COUNTERS)
    counters = gather(_COUNTERS, "$1", Mark.CANNOT_FAIL.put_on(json_text(value, "NULL")))
    return _answer(f"top($1, {size})", counters, types.JSON)


def _self_join_size(gather: Gather, value: exp.Expr) -> exp.Expr:
    counts = gather(_CELLS, f"CAST({_HASH} % {cells.SIGNED_CELLS} AS BIGINT)", _hashable(value))
    return _answer("second_moment($1)", counts, types.DOUBLE)


def _wavelet(gather: Gather, value: exp.Expr, low: exp.Expr, high: exp.Expr, coefficients: exp.Expr) -> exp.Expr:
    lo = _setting(low, "lo", types.DOUBLE, -1e300, 1e300, stand_in=-1e300)
    hi = _setting(high, "hi", types.DOUBLE, -1e300, 1e300, stand_in=1e300)
    size = _setting(coefficients, "the number of coefficients", types.INTEGER, 1, count := cells.WAVELET_CELLS)
    if hi <= lo:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "lo must be below hi")
    start, end = f"CAST('{lo!r}' AS DOUBLE)", f"CAST('{hi!r}' AS DOUBLE)"
    place = f"floor(($1 - {start}) / ({end} - {start}) * {count})"
    cell = f"CASE WHEN $1 BETWEEN {start} AND {end} THEN least(CAST({place} AS BIGINT), {count - 1}) END"
    counts = gather(_CELLS, piped("CAST($1 AS DOUBLE)", cell), _number(value))
    return _answer(f"wavelet_histogram($1, {start}, {end}, {size})", counts, types.JSON)


def _sample(gather: Gather, value: exp.Expr, count: exp.Expr) -> exp.Expr:
    """The rows that draw the lowest lots are a uniform sample, in a pane and in any union of panes."""
    size = _setting(count, "n", types.INTEGER, 1, MOST_SAMPLED)
    if (given := kinds.type_of(value := casts.typed(value))) is None or given.array:
        raise not_built("a sample of arrays or rows")
    lots = Synopsis(
        f"min(CASE WHEN $1 IS NOT NULL THEN $2 END, {size})",
        "$1",
        f"list_sort(flatten(list({{0}})))[:{size}]",
        types.BIGINT.as_array,
    )
    merged = f"nullif(list_select(flatten(list({{0}})), list_grade_up(flatten(list({{1}})))[:{size}]), [])"
    values = Synopsis(f"arg_min($1, $2, {size})", "$1", merged, given.as_array, lots)
    return kinds.template("$1", given.as_array, gather(values, "$1", value))


def _answer(call: str, synopsis: exp.Expr, result: SqlType) -> exp.Expr:
    return kinds.template(f"CAST({PREFIX}{call} AS {result.duck})", result, synopsis)


def _hashable(value: exp.Expr) -> exp.Expr:
    """DuckDB's hash of an interval confuses its fields, so it becomes the length by which it is compared."""
    if kinds.type_of(value := casts.typed(value)) != types.INTERVAL:
        return by_value.key(value)
    months, days, micros = (f"CAST({each} AS HUGEINT)" for each in time_forms.PARTS)
    length = f"CAST(({months} * 30 + {days}) * {DAY} + {micros} AS VARCHAR)"
    return Mark.CANNOT_FAIL.put_on(trees.template(length, value))


def _number(value: exp.Expr) -> exp.Expr:
    if (given := kinds.type_of(value)) is None:
        return casts.converted(value, types.DOUBLE)
    if not (given.is_integer or given.is_float or given.is_numeric):
        hint = "extract(epoch FROM x) makes a number of a time or an interval."
        raise SqlError(SqlState.UNDEFINED_FUNCTION, f"it takes numbers, not {given}", hint=hint)
    return casts.converted(value, types.DOUBLE) if given == types.NUMERIC else value


def _setting(node: exp.Expr, what: str, kind: SqlType, least: float, most: float, stand_in: float = 1) -> Any:
    varies = any(trees.is_volatile(each) or trees.is_aggregate(each) for each in node.walk())
    if varies or node.find(exp.Column, exp.Select, exp.Placeholder):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f"{what} must be a constant")
    if (given := kinds.type_of(node)) and not (given.is_integer or given.is_float or given.is_numeric):
        raise SqlError(SqlState.UNDEFINED_FUNCTION, f"{what} must be a number, not {given}")
    value = constant_value(node, kind, stand_in)
    if value is None or not (math.isfinite(value) and least <= value <= most):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f"{what} must be from {least:g} to {most:g}")
    return value


_BUILDERS: dict[str, Callable[..., exp.Expr]] = {
    "approx_count_distinct": _count_distinct,
    "approx_percentile": _percentile,
    "approx_histogram": _histogram,
    "approx_top_k": _top,
    "approx_self_join_size": _self_join_size,
    "wavelet_histogram": _wavelet,
    "reservoir_sample": _sample,
}
