"""Rewrites of single expressions, where DuckDB would silently answer otherwise than PostgreSQL."""

import re
from collections.abc import Callable
from types import UnionType
from typing import Any

from sqlglot import exp

from tailrace import __version__
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.system import POSTGRES_VERSION
from tailrace.sql.bound import failing, kinds, printing, trees
from tailrace.sql.bound.function_table import BUILT, OVERLOADS
from tailrace.sql.bound.notes import Mark
from tailrace.sql.bound.overloads import json
from tailrace.sql.bound.type_names import sql_type
from tailrace.sql.postgres import (
    casts,
    float_checks,
    floats,
    json_calls,
    number_series,
    numerics,
    padded_text,
    pattern_operators,
    range_frames,
    shields,
    text_calls,
    time_calls,
    time_operators,
)
from tailrace.sql.postgres.built_calls import build_call
from tailrace.sql.postgres.calls import bind_operands
from tailrace.sql.postgres.regressions import mend_regression
from tailrace.sql.postgres.rows import compare_rows
from tailrace.sql.postgres.subscripts import bind_subscript, one_dimension
from tailrace.sql.postgres.synopses import bind_synopsis
from tailrace.sql.postgres.time_aggregates import bind_interval_aggregate
from tailrace.sql.postgres.try_casts import try_cast
from tailrace.sql.postgres.unifying import extreme_by_value

_PLANNED_FUNCTIONS = {
    *("time_bucket", "row", "row_to_json", "nextval", "currval", "setval", "pg_notify"),
    *(*json_calls.OF_MEMBERS, *json.NOT_BUILT, "array_fill", "abbrev", "inet_merge"),
}
# These are DuckDB's own, and reach past a query's rows: into its settings, logs, catalog or SQL text.
_FORBIDDEN_FUNCTIONS = re.compile(
    r"getenv|getvariable|invoke|write_log|error|stats|setseed|sleep_ms|current_(query|connection|transaction)\w*|txid_current"
    r"|json_(de)?serialize\w*|in_search_path|get_block_size|(duckdb|pragma|pg|python|tailrace|parse|__internal)_\w+|\W.*"
)
_SUM_TYPES = {"SMALLINT": "BIGINT", "INTEGER": "BIGINT", "BIGINT": types.WHOLE_NUMERIC.duck, "FLOAT": "FLOAT"}
_INTEGERS = (types.SMALLINT, types.INTEGER, types.BIGINT)


def mend(node: exp.Expr) -> exp.Expr:
    """Apply each rewrite to a node whose children are already bound and mended."""
    for kind, rewrite in _REWRITES:
        if isinstance(node, kind):
            node = rewrite(node)
            if trees.is_template(node):
                break
    return kinds.inherit(node)


def _functions(node: exp.Expr) -> exp.Expr:
    name = trees.function_name(node)
    if name in _PLANNED_FUNCTIONS:
        raise not_built(f"the function {name}", position=trees.position_of(node))
    is_foreign = isinstance(node, exp.Anonymous) and name not in OVERLOADS and name not in BUILT
    if is_foreign and (_FORBIDDEN_FUNCTIONS.fullmatch(name) or not name.isidentifier()):
        raise SqlError(SqlState.UNDEFINED_FUNCTION, f"function {name} does not exist", position=trees.position_of(node))
    if name in ("clock_timestamp", "statement_timestamp"):
        return (Mark.PRESENT_TIME if name == "clock_timestamp" else Mark.STATEMENT_TIME).put_on(exp.CurrentTimestamp())
    if name == "transaction_timestamp":
        return exp.CurrentTimestamp()
    if name == "version":
        return kinds.declare(exp.Literal.string(f"PostgreSQL {POSTGRES_VERSION} (Tailrace {__version__})"), types.TEXT)
    return node


def _casts(node: exp.Cast) -> exp.Expr:
    """A cast to timestamp(3) rounds to that many decimals."""
    if kinds.declared(node):
        return node
    digits = next((each.name for each in node.to.expressions if node.to.is_type(*time_calls.WITH_PRECISION)), "")
    if digits.isdecimal():
        node.to.set("expressions", None)
    target = sql_type(node.to, trees.position_of(node))
    is_try = isinstance(node, exp.TryCast)
    result = try_cast(node.this, target) if is_try else casts.as_written(node.this, target, explicit=True)
    return time_calls.with_precision(result, target, int(digits)) if digits.isdecimal() else result


def _literals(node: exp.Expr) -> exp.Expr:
    """1e3 is a numeric. INTERVAL '1' DAY is '1 day'::interval."""
    if isinstance(node, exp.BitString | exp.HexString):
        raise not_built("a bit string")
    if isinstance(node, exp.Literal) and not node.is_string and not _is_read_exactly(node):
        return casts.as_written(exp.Literal.string(node.name), types.NUMERIC)
    if isinstance(node, exp.Interval) and isinstance(node.this, exp.Literal):
        return time_calls.interval_literal(node)
    return node


def _is_read_exactly(number: exp.Literal) -> bool:
    """DuckDB takes a number with an exponent, or with many digits, for a double."""
    if number.name.isdecimal():
        return len(number.name) < 20 and int(number.name) < 2**63 + isinstance(number.parent, exp.Neg)
    return "e" not in number.name.lower() and len(number.name) <= types.MAX_PRECISION + 1


def _result_types(node: exp.Expr) -> exp.Expr:
    """Where DuckDB has the right value in another type."""
    if isinstance(trees.core_of(node), exp.Ntile | exp.Grouping) and trees.whole_call(node) is node:
        return trees.cast(node, "INTEGER")
    if isinstance(node, exp.GenerateSeries):
        is_small = all(kinds.type_of(each) in _INTEGERS[:2] for each in node.iter_expressions())
        arguments = filter(None, map(node.args.get, ("start", "end", "step")))
        rows = exp.Explode(this=trees.call("generate_series", *arguments))
        return trees.cast(rows, "INTEGER") if is_small else rows
    return node


def _filtered_arguments(node: exp.Filter) -> exp.Expr:
    """sum(1 / x) FILTER (WHERE p) -> sum(CASE WHEN p THEN 1 / x END) FILTER (WHERE p)"""

    def guard(argument: exp.Expr) -> exp.Expr:
        if isinstance(argument, exp.Distinct | exp.Order | exp.Ordered):
            exp.replace_children(argument, guard)
        elif argument.find(exp.Column) and failing.can_raise(argument):
            return exp.Case(ifs=[exp.If(this=node.expression.this.copy(), true=argument)])
        return argument

    if isinstance(node.this, exp.WithinGroup):
        guard(node.this.expression)
    else:
        exp.replace_children(node.this, guard)
    return node


def _filtered_picks(node: exp.Window) -> exp.Expr:
    """last(x) FILTER (...) OVER w -> (array_agg(x) FILTER (...) OVER w)[-1], since DuckDB takes it for last_value"""
    call = trees.core_of(node)
    if not (isinstance(node.this, exp.Filter) and isinstance(call, exp.First | exp.Last)):
        return node
    call.replace(exp.ArrayAgg(this=(value := call.this)))
    return kinds.template("$1[1]" if isinstance(call, exp.First) else "$1[-1]", kinds.declared(value), node)


def _integer_sums(node: exp.Expr) -> exp.Expr:
    """sum(integer) -> sum(integer)::BIGINT;  sum(bigint) is numeric, so that dividing it keeps the fraction"""
    core = trees.core_of(node)
    if isinstance(core.this, exp.Distinct) and not core.this.expressions:
        raise SqlError(SqlState.SYNTAX_ERROR, "DISTINCT needs an argument", position=trees.position_of(node))
    if isinstance(core, exp.Sum) and trees.whole_call(node) is node and not kinds.declared(core):
        argument = core.this.expressions[0] if isinstance(core.this, exp.Distinct) else core.this
        if not isinstance(argument, exp.Order) and (result := _SUM_TYPES.get(printing.type_of(argument))):
            return trees.cast(node, result)
    return node


def _percentiles(node: exp.WithinGroup) -> exp.Expr:
    """percentile_cont(p) WITHIN GROUP (ORDER BY x) -> ... (ORDER BY x::DOUBLE)"""
    if isinstance(node.this, exp.PercentileDisc) and kinds.type_of(node.this.this) == types.NUMERIC.as_array:
        casts.replace(node.this.this, types.DOUBLE.as_array)
    if isinstance(node.this, exp.PercentileCont):
        key = node.expression.expressions[0]
        if (given := kinds.type_of(key.this)) and (given.is_numeric or given == types.REAL):
            casts.replace(key.this, types.DOUBLE)
    return node


def _sorted_distinct(node: exp.Expr) -> exp.Expr:
    """array_agg(DISTINCT x) -> array_agg(DISTINCT x ORDER BY x), which is how PostgreSQL finds the distinct ones"""
    distinct = node.this
    if isinstance(distinct, exp.Distinct) and distinct.expressions and trees.is_aggregate(node):
        node.set("this", exp.Order(this=distinct, expressions=[exp.Ordered(this=distinct.expressions[0].copy())]))
    return node


# In order, each with the nodes that it is for.
_REWRITES: tuple[tuple[type | UnionType | tuple[type, ...], Callable[[Any], exp.Expr]], ...] = (
    # E'a', $$a$$ and N'a' -> 'a'
    (exp.ByteString | exp.RawString | exp.National, lambda node: exp.Literal.string(node.name)),
    (exp.Expr, _functions),
    (exp.Literal | exp.Interval | exp.BitString | exp.HexString, _literals),
    (exp.Cast, _casts),
    (exp.CurrentTimestamp | exp.CurrentDate | exp.Localtimestamp | exp.Localtime, time_calls.clock_word),
    (exp.Date, time_calls.date_of),
    (exp.Overlaps, time_operators.overlaps),
    (exp.GenerateSeries, time_operators.series),
    (exp.GenerateSeries, number_series.series),
    (exp.Bracket, bind_subscript),
    (exp.Array | exp.ArrayAgg, one_dimension),
    (exp.Expr, build_call),
    (exp.Func, numerics.function),
    (exp.Upper | exp.Trim | exp.Substring | exp.Overlay | exp.StrPosition, text_calls.mend_text_call),
    (pattern_operators.Operator, pattern_operators.mend_pattern),
    (exp.Func | exp.DPipe, padded_text.mend_call),
    (exp.Window, padded_text.mend_partitions),
    (padded_text.Comparison, padded_text.mend_comparison),
    (padded_text.Alternatives, padded_text.mend_alternatives),
    (floats.OF_DOUBLES, floats.of_doubles),
    (exp.BitwiseLeftShift | exp.BitwiseRightShift, floats.shifted),
    (exp.Neg, floats.negated),
    (exp.Expr, bind_operands),
    (exp.Lag | exp.Lead | exp.Nullif, floats.widened),
    (exp.Add | exp.Sub | exp.Mul | exp.Div | exp.Mod, numerics.operator),
    (exp.Neg, numerics.negation),
    (exp.Greatest | exp.Least, extreme_by_value),
    (exp.AggFunc, numerics.aggregate),
    (exp.Window, range_frames.bind_range),
    (exp.BitwiseXor, lambda node: trees.call("xor", node.this, node.expression)),
    (exp.Expr, compare_rows),
    (exp.Add | exp.Sub | exp.Mul | exp.Div, floats.real_arithmetic),
    (exp.Add | exp.Sub | exp.Mul | exp.Div, float_checks.check_arithmetic),
    (exp.Connector | exp.Coalesce | exp.Case, shields.shield_operands),
    (exp.Filter, _filtered_arguments),
    (exp.Window, _filtered_picks),
    (exp.Expr, bind_synopsis),
    (exp.Expr, bind_interval_aggregate),
    (exp.WithinGroup, _percentiles),
    (exp.WithinGroup | exp.Filter, floats.percentile),
    (exp.Expr, float_checks.check_aggregate),
    (exp.Expr, mend_regression),
    (exp.Expr, _integer_sums),
    (exp.EQ | exp.NEQ | exp.LT | exp.LTE | exp.GT | exp.GTE | exp.Between | exp.In, floats.reals_compared),
    (exp.Predicate, numerics.computed_as_written),
    (exp.Between | exp.In, shields.shield_comparison),
    (exp.Window, shields.shield_default),
    (exp.ArrayAgg | exp.GroupConcat, _sorted_distinct),
    (exp.Func, numerics.as_doubles),
    (exp.Expr, _result_types),
)
