"""Which expressions might raise an error for some row, and conditions that skip those."""

from sqlglot import exp

from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import FloatResult, Mark

_SMALL_INTEGERS = ("SMALLINT", "INTEGER")
_SAFE_NODES = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Star, exp.Paren, exp.Where, exp.Distinct),
    *(exp.And, exp.Or, exp.Not, exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ),
    *(exp.Is, exp.In, exp.Between, exp.Case, exp.If, exp.Coalesce, exp.Like, exp.Lower, exp.Upper, exp.Length),
)


def can_fail(node: exp.Expr) -> bool:
    """Might some row make this expression raise an error? When in doubt, it might.

    A double that overflows does not count. That is too rare to cost a query its shared state.
    """
    return not all(isinstance(each, _SAFE_NODES) or _is_safe_arithmetic(each) for each in node.walk())


def can_raise(node: exp.Expr) -> bool:
    """Like `can_fail`, but any error counts."""
    return can_fail(node) or any(map(FloatResult.of, node.walk()))


def query_can_fail(query: exp.Expr) -> bool:
    """Like `can_fail`, for a query that at most filters and makes plain aggregates of one table."""
    parts = (exp.Select, exp.Alias, exp.From, exp.Table, exp.TableAlias, exp.Group, exp.Having, exp.Filter, exp.Count)
    folds = (exp.Sum, exp.Avg, exp.Min, exp.Max, exp.First, exp.Last)
    has_decimals = any(
        trees.given_type(node).startswith(("DECIMAL(38", "STRUCT")) for node in query.find_all(exp.Column)
    )
    safe = (*_SAFE_NODES, *parts, *folds)
    return has_decimals or not all(isinstance(each, safe) or _is_safe_arithmetic(each) for each in query.walk())


def _is_safe_arithmetic(node: exp.Expr) -> bool:
    if isinstance(node, exp.DataType) or Mark.CANNOT_FAIL.is_on(node):
        return True
    if (
        isinstance(node, exp.Cast)
        and isinstance(node.this, exp.Sum)
        and trees.given_type(node.this.this) in _SMALL_INTEGERS
    ):
        return True
    if isinstance(node, exp.Neg) and isinstance(node.this, exp.Literal):
        return True
    return isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Neg | exp.Cast) and _is_double(node)


def _is_double(node: exp.Expr) -> bool:
    if isinstance(node, exp.Add | exp.Sub | exp.Mul):
        return _is_double(node.this) or _is_double(node.expression)
    if isinstance(node, exp.Paren | exp.Neg | exp.Sum | exp.Avg | exp.Min | exp.Max):
        return _is_double(node.this)
    if isinstance(node, exp.Cast):
        return node.to.is_type("double") and trees.given_type(node.this) in ("FLOAT", "DOUBLE", "INTEGER", "BIGINT")
    return trees.given_type(node) == "DOUBLE"


def guarded(condition: exp.Expr, wanted: bool = True) -> exp.Expr:
    """Return what is true just where a condition has the `wanted` value, and skips what earlier operands decide.

    a = 0 OR 1 / a > 2  ->  CASE WHEN a = 0 THEN true WHEN 1 / a > 2 THEN true ELSE false END

    DuckDB does so in a plain WHERE, but not wherever planning may move a condition.
    """
    inner = condition.unnest() if isinstance(condition, exp.Paren) else condition
    if isinstance(inner, exp.Not) and inner.find(exp.Connector) and can_raise(inner):
        return guarded(inner.this, not wanted)
    if not (isinstance(inner, exp.And | exp.Or) and can_raise(inner)):
        return condition.copy() if wanted else exp.Not(this=exp.Paren(this=condition.copy()))
    needs_all = isinstance(inner, exp.And) == wanted
    operands = [guarded(each, wanted) for each in inner.flatten(unnest=False)]
    deciding = [exp.Paren(this=each).is_(exp.true()).not_(copy=False) for each in operands] if needs_all else operands
    cases = [exp.If(this=each, true=exp.Boolean(this=not needs_all)) for each in deciding]
    return exp.Case(ifs=cases, default=exp.Boolean(this=needs_all))
