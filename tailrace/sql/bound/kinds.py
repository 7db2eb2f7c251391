"""The SQL types of bound expressions.

DuckDB knows most. But it holds several SQL types in one of its own: inet is text to it, and jsonb is JSON. Such an
expression has a declared SQL type, which `inherit` passes up the tree.
"""

from collections.abc import Iterable

from sqlglot import exp

from tailrace.duck import numeric_forms
from tailrace.model import types
from tailrace.model.errors import SqlError
from tailrace.model.types import SqlType
from tailrace.sql.bound import printing, trees
from tailrace.sql.bound.notes import Types, known_duck_type, known_types

OF_FIRST_ARGUMENT = (
    *(exp.Paren, exp.Alias, exp.Min, exp.Max, exp.First, exp.Last, exp.AnyValue, exp.Mode, exp.Nullif, exp.Lag),
    *(exp.Lead, exp.FirstValue, exp.LastValue, exp.NthValue, exp.Window, exp.Filter, exp.Ordered),
    *(exp.ArgMax, exp.ArgMin, exp.IgnoreNulls),
)


def declare(node: exp.Expr, sql_type: SqlType | None) -> exp.Expr:
    known = known_types(node)
    return Types(known.given, known.described, sql_type).put_on(node)


def note(node: exp.Expr, sql_type: SqlType) -> exp.Expr:
    """Record the type that DuckDB gives an expression, to spare asking it."""
    return Types(described=sql_type.duck).put_on(node)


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
    described = known.described or known_duck_type(node) or printing.type_of(node)
    Types(known.given, described).put_on(node)
    try:
        return None if described == '"NULL"' else types.from_duck(described)
    except SqlError:
        return None


def evident_type(node: exp.Expr) -> SqlType | None:
    """Like `type_of`, but only if that needs no call to DuckDB."""
    known = known_types(node)
    if known.declared or known.given or known.described:
        return type_of(node)
    if isinstance(node, exp.Paren | exp.Neg):
        return evident_type(node.this)
    if not isinstance(node, exp.Literal) or node.is_string:
        return None
    whole, point, fraction = node.name.partition(".")
    if point:
        return SqlType("numeric", len(whole + fraction), len(fraction))
    return types.INTEGER if int(whole) < 2**31 else types.BIGINT


def digits(node: exp.Expr) -> tuple[int, int]:
    """Return how many an integer or a decimal can have before its point, and after it."""
    if (inner := bare(node)).is_int and isinstance(inner, exp.Literal | exp.Neg):
        return len(str(inner.to_py()).lstrip("-")), 0
    found = evident_type(node) or type_of(node)
    assert found is not None
    return numeric_forms.digits(found)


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
    """Give a node the type that follows from its children's, if that is a hidden one or a numeric."""
    if declared(node):
        return node
    if isinstance(node, exp.WithinGroup):
        found = None if isinstance(node.this, exp.PercentileCont) else _inherited(node.expression.expressions[0])
        is_many = found and isinstance(node.this, exp.PercentileDisc) and printing.type_of(node.this.this).endswith("]")
        found = found.as_array if found and is_many else found
    elif isinstance(node, OF_FIRST_ARGUMENT):
        found = _inherited(node.this)
        found = found.as_array if found and (node.args.get("count") or _has_count(node)) else found
    elif isinstance(node, exp.Array | exp.ArrayAgg):
        items = [node.this] if isinstance(node, exp.ArrayAgg) else node.expressions
        found = found.as_array if (found := common_hidden(map(_inherited, items))) and not found.array else None
    else:
        found = common_hidden(map(_inherited, alternatives(node)))
    if found is None:
        return node
    # Only a column or a cast has a declared precision.
    return note(node, found) if found.scale is not None else declare(node, found)


def common_hidden(given: Iterable[SqlType | None]) -> SqlType | None:
    """Return the type of a value that is any of these. It is the first, but beside an inet, a cidr is an inet."""
    known = list(filter(None, given))
    return next((each for each in known if each.name == "inet"), next(iter(known), None))


def _inherited(node: exp.Expr | None) -> SqlType | None:
    while isinstance(node, exp.Order | exp.Distinct):
        node = node.this if isinstance(node, exp.Order) else next(iter(node.expressions), None)
    found = evident_type(node) if node is not None else None
    return found if found and (found.is_hidden or found.name == "numeric") else None


def _has_count(call: exp.Expr) -> bool:
    """DuckDB's min(x, n) is a list."""
    return isinstance(call, exp.Min | exp.Max) and bool(call.expressions)


def visible_type(node: exp.Expr, duck_type: str) -> SqlType | None:
    """Return the SQL type of a result column, if that says more than DuckDB's type does."""
    return found if (found := declared(node)) and found.duck == duck_type else None
