"""The SQL types of bound expressions.

DuckDB knows most. But it holds several SQL types in one of its own: inet is text to it, and jsonb is JSON. Such an
expression has a declared SQL type, which `inherit` passes up the tree.
"""

from sqlglot import exp

from tailrace.model import types
from tailrace.model.errors import SqlError
from tailrace.model.types import SqlType
from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import Types, known_types

_OF_FIRST_ARGUMENT = (
    *(exp.Paren, exp.Alias, exp.Min, exp.Max, exp.First, exp.Last, exp.AnyValue, exp.Mode, exp.Nullif, exp.Lag),
    *(exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue, exp.Window, exp.Filter, exp.Order, exp.Ordered),
)
# Of exact numbers, PostgreSQL gives a numeric for these.
_KEEP_NUMERIC = (
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg, exp.Abs, exp.Sum, exp.Avg, exp.Round, exp.Trunc),
    *(exp.Stddev, exp.StddevSamp, exp.StddevPop, exp.Variance, exp.VariancePop, exp.Case, exp.If, exp.Coalesce),
    *(exp.Greatest, exp.Least, exp.Distinct, exp.Count, exp.Star, *_OF_FIRST_ARGUMENT),
)
_NUMERIC_OF_NUMERIC = (exp.Sqrt, exp.Ln, exp.Log, exp.Exp, exp.Pow, exp.Ceil, exp.Floor)


def declare(node: exp.Expr, sql_type: SqlType | None) -> exp.Expr:
    known = known_types(node)
    return Types(known.given, known.described, sql_type).put_on(node)


def column(source: str, label: str, sql_type: SqlType) -> exp.Expr:
    return declare(trees.column(source, label, sql_type.duck), sql_type)


def template(text: str, sql_type: SqlType | None, *arguments: exp.Expr) -> exp.Expr:
    return declare(trees.template(text, *arguments), sql_type)


def cast(node: exp.Expr, sql_type: SqlType) -> exp.Expr:
    """Return DuckDB's own cast. `casts.converted` gives PostgreSQL's."""
    return declare(trees.cast(node, sql_type.duck), sql_type)


def bare(node: exp.Expr) -> exp.Expr:
    """Strip parentheses, but not those of a subquery."""
    return node.unnest() if isinstance(node, exp.Paren) else node


def declared(node: exp.Expr) -> SqlType | None:
    return known_types(node).declared


def is_untyped(node: exp.Expr) -> bool:
    """A quoted literal, NULL or parameter takes its type from where it stands."""
    node = bare(node)
    is_constant = isinstance(node, exp.Null) or (isinstance(node, exp.Literal) and node.is_string)
    return is_constant and not declared(node)


def type_of(node: exp.Expr) -> SqlType | None:
    """Return None for an untyped constant, and for what has no SQL type of ours."""
    if is_untyped(node) or declared(node):
        return declared(node)
    known = known_types(node)
    described = known.described or trees.type_of(node)
    Types(known.given, described).put_on(node)
    try:
        return None if described == '"NULL"' else types.from_duck(described)
    except SqlError:
        return None


def evident_type(node: exp.Expr) -> SqlType | None:
    """Like `type_of`, but only if that needs no call to DuckDB."""
    if isinstance(node, exp.Literal) and not node.is_string:
        return types.INTEGER if node.is_int and len(node.name) < 10 else types.NUMERIC
    known = known_types(node)
    return type_of(node) if known.declared or known.given or known.described else None


def hidden_type(node: exp.Expr | None) -> SqlType | None:
    """Return the node's type if DuckDB cannot tell it from another."""
    found = declared(node) if node is not None else None
    return found if found and found.is_hidden else None


def is_address(sql_type: SqlType | None) -> bool:
    return sql_type is not None and sql_type.name in ("inet", "cidr")


def alternatives(node: exp.Expr) -> list[exp.Expr]:
    """Return the children of which the node's value is one."""
    if isinstance(node, exp.Case):
        return [*(each.args["true"] for each in node.args["ifs"]), *filter(None, [node.args.get("default")])]
    return [node.this, *node.expressions] if isinstance(node, exp.Coalesce | exp.Greatest | exp.Least) else []


def inherit(node: exp.Expr) -> exp.Expr:
    """Give a node the hidden type that follows from its children's."""
    if declared(node):
        return node
    if isinstance(node, exp.WithinGroup):
        found = None if isinstance(node.this, exp.PercentileCont) else hidden_type(node.expression.expressions[0])
    elif isinstance(node, exp.Distinct):
        found = hidden_type(next(iter(node.expressions), None))
    elif isinstance(node, _OF_FIRST_ARGUMENT):
        found = hidden_type(node.this)
    elif isinstance(node, exp.Array | exp.ArrayAgg):
        items = [node.this] if isinstance(node, exp.ArrayAgg) else node.expressions
        found = next((each.as_array for each in map(hidden_type, items) if each), None)
    else:
        found = next((each for each in map(hidden_type, alternatives(node)) if each and each != types.QUOTIENT), None)
    return declare(node, found) if found else node


def visible_type(node: exp.Expr, duck_type: str) -> SqlType | None:
    """Return the SQL type of a result column, if that says more than DuckDB's type does."""
    if (found := declared(node)) and found.duck == duck_type:
        return found
    return types.QUOTIENT if duck_type == "DOUBLE" and is_exact(node) else None


def is_exact(node: exp.Expr) -> bool:
    """Would PostgreSQL compute this number without floating point?"""
    is_computed = isinstance(node, _KEEP_NUMERIC + _NUMERIC_OF_NUMERIC) and not declared(node)
    if not is_computed and (found := evident_type(node)):
        return not found.is_float
    if isinstance(node, exp.Null):
        return True
    operands = [node.this] if isinstance(node, _OF_FIRST_ARGUMENT) else list(node.iter_expressions())
    children = alternatives(node) or operands
    if isinstance(node, _NUMERIC_OF_NUMERIC):
        given = [type_of(child) for child in children]
        return all(map(is_exact, children)) and any(each and not each.is_integer for each in given)
    if isinstance(node, _KEEP_NUMERIC):
        return isinstance(node, exp.Count) or all(map(is_exact, children))
    return (found := type_of(trees.whole_call(node))) is not None and not found.is_float
