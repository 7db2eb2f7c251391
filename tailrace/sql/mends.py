"""Rewrites of single expressions, where DuckDB would silently answer otherwise than PostgreSQL."""

import re
from collections.abc import Callable

from sqlglot import exp

from tailrace import __version__
from tailrace.model import types
from tailrace.model.definitions import DEFAULT_SCHEMA
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.system import POSTGRES_VERSION
from tailrace.sql import trees
from tailrace.sql.type_names import sql_type

_PLANNED_FUNCTIONS = {
    *("approx_count_distinct", "approx_percentile", "approx_top_k", "approx_self_join_size", "approx_histogram"),
    *("wavelet_histogram", "reservoir_sample", "window_shed", "time_bucket", "date_bin"),
    *("regexp_matches", "to_hex"),
    *("current_user", "session_user", "current_database", "current_catalog", "current_setting", "pg_typeof"),
}
_SUM_TYPES = {"SMALLINT": "BIGINT", "INTEGER": "BIGINT", "BIGINT": types.WHOLE_NUMERIC.duck}
_PLAIN_TIME_FORMAT = re.compile(r"(%[YmdHMS]|[^A-Za-z%])*")


def mend(node: exp.Expr) -> exp.Expr:
    """Apply each rewrite to a node whose children are already bound and mended."""
    for rewrite in _REWRITES:
        node = rewrite(node)
    return node


def _functions(node: exp.Expr) -> exp.Expr:
    name = trees.function_name(node)
    if name in _PLANNED_FUNCTIONS:
        raise not_built(f"the function {name}", position=trees.position_of(node))
    if isinstance(node, exp.TimeToStr) and not (
        node.args["format"].is_string and _PLAIN_TIME_FORMAT.fullmatch(node.args["format"].name)
    ):
        raise not_built("to_char with patterns other than YYYY, MM, DD, HH24, MI and SS")
    if name in ("clock_timestamp", "statement_timestamp", "transaction_timestamp"):
        return exp.CurrentTimestamp()
    if name == "version":
        return exp.Literal.string(f"PostgreSQL {POSTGRES_VERSION} (Tailrace {__version__})")
    return exp.Literal.string(DEFAULT_SCHEMA) if isinstance(node, exp.CurrentSchema) else node


def _casts(node: exp.Expr) -> exp.Expr:
    """x::numeric -> x::DECIMAL(38,9);  x::varchar(3) -> left(x::VARCHAR, 3);  '1.5'::int -> an error"""
    if not isinstance(node, exp.Cast):
        return node
    target, value = sql_type(node.to, trees.position_of(node)), node.this
    if target.is_integer and value.is_string and not re.fullmatch(r"\s*[+-]?\d+\s*", value.name):
        message = f'invalid input syntax for type {target}: "{value.name}"'
        raise SqlError(SqlState.INVALID_TEXT, message, position=trees.position_of(value))
    node.set("to", trees.cast(exp.Null(), target.duck).to)
    if target.is_text and not isinstance(value, exp.Literal):
        node = _number_as_text(node)
    return trees.call("left", node, exp.Literal.number(target.length)) if target.max_characters else node


def _number_as_text(cast: exp.Cast) -> exp.Expr:
    """1::float8::text is '1', and an unconstrained numeric has no padding zeros."""
    kind = trees.type_of(cast.this)
    if kind in ("FLOAT", "DOUBLE") or (
        kind.startswith("DECIMAL") and kind.endswith(")") and types.from_duck(kind).length is None
    ):
        return trees.call(
            "regexp_replace", cast, exp.Literal.string(r"(\.\d*[1-9])0+$|\.0+$"), exp.Literal.string(r"\1")
        )
    return cast


def _rows_and_bits(node: exp.Expr) -> exp.Expr:
    """(a, b) = (c, d) -> a = c AND b = d, since DuckDB takes NULLs in rows for equal"""
    if isinstance(node, exp.BitString | exp.HexString):
        raise not_built("a bit string")
    if not (isinstance(node, exp.Binary) and isinstance(node.this, exp.Tuple)):
        return node
    if isinstance(node, exp.EQ | exp.NEQ) and len(node.this.expressions) == len(node.expression.expressions):
        pairs = zip(node.this.expressions, node.expression.expressions, strict=True)
        equal = exp.Paren(
            this=exp.and_(*(exp.EQ(this=exp.Paren(this=a), expression=exp.Paren(this=b)) for a, b in pairs), copy=False)
        )
        return equal if isinstance(node, exp.EQ) else exp.Not(this=equal)
    if isinstance(node, exp.Is):
        raise not_built("IS NULL of a row", position=trees.position_of(node))
    return node


def _range_frames(node: exp.Expr) -> exp.Expr:
    """RANGE '2 s' PRECEDING -> RANGE '2 s'::INTERVAL PRECEDING"""
    for side in ("start", "end") if isinstance(node, exp.WindowSpec) and node.text("kind").upper() == "RANGE" else ():
        if isinstance(bound := node.args.get(side), exp.Literal) and bound.is_string and not bound.name.isdecimal():
            node.set(side, trees.cast(bound, "INTERVAL"))
    return node


def _real_arithmetic(node: exp.Expr) -> exp.Expr:
    """real * integer -> real::DOUBLE * integer"""
    if isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div) and any(map(_is_real, node.walk())):
        left, right = trees.types_of([node.this, node.expression])
        if (left == "FLOAT") != (right == "FLOAT"):
            side = "this" if left == "FLOAT" else "expression"
            node.set(side, trees.cast(node.args[side], "DOUBLE"))
    return node


def _is_real(node: exp.Expr) -> bool:
    return node.meta.get("type") == "FLOAT" or (isinstance(node, exp.Cast) and node.to.is_type("float"))


def _filtered_arguments(node: exp.Expr) -> exp.Expr:
    """sum(1 / x) FILTER (WHERE p) -> sum(CASE WHEN p THEN 1 / x END) FILTER (WHERE p)"""
    if isinstance(node, exp.Filter):

        def guard(argument: exp.Expr) -> exp.Expr:
            if isinstance(argument, exp.Distinct | exp.Order | exp.Ordered):
                exp.replace_children(argument, guard)
            elif argument.find(exp.Column) and trees.can_fail(argument):
                return exp.Case(ifs=[exp.If(this=node.expression.this.copy(), true=argument)])
            return argument

        if isinstance(node.this, exp.WithinGroup):
            guard(node.this.expression)
        else:
            exp.replace_children(node.this, guard)
    return node


def _integer_sums(node: exp.Expr) -> exp.Expr:
    """sum(integer) -> sum(integer)::BIGINT;  sum(bigint) is numeric, so that dividing it keeps the fraction"""
    core = trees.core_of(node)
    if isinstance(core.this, exp.Distinct) and not core.this.expressions:
        raise SqlError(SqlState.SYNTAX_ERROR, "DISTINCT needs an argument", position=trees.position_of(node))
    if isinstance(core, exp.Sum) and trees.whole_call(node) is node:
        argument = core.this.expressions[0] if isinstance(core.this, exp.Distinct) else core.this
        if not isinstance(argument, exp.Order) and (result := _SUM_TYPES.get(trees.type_of(argument))):
            return trees.cast(node, result)
    return node


def _percentiles(node: exp.Expr) -> exp.Expr:
    """percentile_cont(p) WITHIN GROUP (ORDER BY x) -> ... (ORDER BY x::DOUBLE)"""
    if isinstance(node, exp.WithinGroup) and isinstance(node.this, exp.PercentileCont):
        key = node.expression.expressions[0]
        if trees.type_of(key.this).startswith(("DECIMAL", "FLOAT")):
            key.set("this", trees.cast(key.this, "DOUBLE"))
    return node


def _extracts(node: exp.Expr) -> exp.Expr:
    """extract(second FROM t) keeps its fraction, and no part is an integer that would divide as one."""
    if not isinstance(node, exp.Extract):
        return node
    unit = node.this.name.lower().removesuffix("s")
    if divisor := {"second": 1_000_000, "millisecond": 1000}.get(unit):
        node.set("this", exp.Var(this="MICROSECOND"))
        return exp.Paren(this=exp.Div(this=trees.cast(node, "DOUBLE"), expression=exp.Literal.number(divisor)))
    return trees.cast(node, "DOUBLE")


def _like_escapes(node: exp.Expr) -> exp.Expr:
    r"""a LIKE b -> a LIKE b ESCAPE '\'"""
    if not isinstance(node, exp.Like | exp.ILike) or isinstance(node.parent, exp.Escape):
        return node
    pattern = node.expression
    if isinstance(pattern, exp.Any | exp.All):
        raise not_built("LIKE with ANY or ALL", position=trees.position_of(node))
    if pattern.is_string and "\\" not in pattern.name:
        return node
    return exp.Escape(this=node, expression=exp.Literal.string("\\"))


def _rounding(node: exp.Expr) -> exp.Expr:
    """round(double) takes a half to the even side."""
    if (
        isinstance(node, exp.Round)
        and not node.args.get("decimals")
        and trees.type_of(node.this) in ("FLOAT", "DOUBLE")
    ):
        return trees.call("round_even", node.this, exp.Literal.number(0))
    return node


def _negative_positions(node: exp.Expr) -> exp.Expr:
    """DuckDB counts a position below 1 from the end. In PostgreSQL it lies before the start."""
    if isinstance(node, exp.Substring) and (start := node.args.get("start")):
        if start.is_string:
            raise not_built("substring with a pattern", position=trees.position_of(node))
        if not (isinstance(start, exp.Literal) and start.is_int):
            if length := node.args.get("length"):
                end = exp.Paren(this=start.copy()) + exp.Paren(this=length) - 1
                node = exp.Substring(this=trees.call("left", node.this, _at_least(0, end)))
            node.set("start", _at_least(1, start))
    if isinstance(node, exp.Bracket) and len(node.expressions) == 1 and not isinstance(node.expressions[0], exp.Slice):
        # sqlglot holds a subscript as counted from 0.
        index = node.expressions[0]
        if not (isinstance(index, exp.Literal) and index.is_int):
            from_start = exp.GTE(this=exp.Paren(this=index.copy()), expression=exp.Literal.number(0))
            return exp.Case(ifs=[exp.If(this=from_start, true=node)])
    return node


def _at_least(least: int, value: exp.Expr) -> exp.Expr:
    """Unlike greatest, this keeps a NULL."""
    below = exp.LT(this=exp.Paren(this=value.copy()), expression=exp.Literal.number(least))
    return exp.Case(ifs=[exp.If(this=below, true=exp.Literal.number(least))], default=value)


def _strings(node: exp.Expr) -> exp.Expr:
    """E'a', N'a' and $$a$$ -> 'a'"""
    return exp.Literal.string(node.name) if isinstance(node, exp.ByteString | exp.RawString | exp.National) else node


_REWRITES: tuple[Callable[[exp.Expr], exp.Expr], ...] = (
    _strings,
    _functions,
    _casts,
    _rows_and_bits,
    _range_frames,
    _real_arithmetic,
    _filtered_arguments,
    _percentiles,
    _integer_sums,
    _extracts,
    _like_escapes,
    _rounding,
    _negative_positions,
)
