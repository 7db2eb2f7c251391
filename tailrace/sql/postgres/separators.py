"""string_agg with a separator that varies, which DuckDB lacks."""

from sqlglot import exp

from tailrace.duck.templates import piped
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark
from tailrace.sql.postgres import casts

# These take a list of [value, separator]. Each value but the first has its own separator before it.
_WITHOUT_REPEATS = "list_filter($1, lambda @pair, @place: @place = 1 OR @pair IS DISTINCT FROM $1[@place - 1])"
_JOINED = piped(
    "list_filter($1, lambda @pair: @pair[1] IS NOT NULL)",
    "list_transform($1, lambda @pair, @place: concat(CASE WHEN @place > 1 THEN @pair[2] END, @pair[1]))",
    "list_aggregate($1, 'string_agg', '')",
)


def with_own_separators(whole: exp.Expr, core: exp.Expr) -> exp.Expr:
    """string_agg(x, s ORDER BY y) FILTER (...) -> the joined pairs of array_agg([x, s] ORDER BY y) FILTER (...)"""
    separator = core.args.get("separator")
    if separator is None or not any(map(_varies, separator.walk())):
        return whole
    keys, value = (core.this.expressions, core.this.this) if isinstance(core.this, exp.Order) else ([], core.this)
    is_distinct = isinstance(value, exp.Distinct)
    arguments = [_bare(value.expressions[0] if is_distinct else value), _bare(separator)]
    for each in arguments:
        if (found := kinds.type_of(each)) and found.duck != types.TEXT.duck:
            message = f"function string_agg does not take {found}"
            raise SqlError(SqlState.UNDEFINED_FUNCTION, message, position=trees.position_of(whole))
    if is_distinct and any(_bare(key.this) not in arguments for key in keys):
        message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list"
        raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message, position=trees.position_of(whole))
    pair: exp.Expr = trees.template("[$1, $2]", *(casts.converted(each.copy(), types.TEXT) for each in arguments))
    keys = keys + [exp.Ordered(this=each.copy(), nulls_first=False) for each in arguments if is_distinct]
    pairs = exp.ArrayAgg(this=exp.Order(this=pair, expressions=keys) if keys else pair)
    Mark.LIST_TO_JOIN.put_on(pairs)
    if core is not whole:
        core.replace(pairs)
    joined = piped(_WITHOUT_REPEATS, _JOINED) if is_distinct else _JOINED
    return kinds.declare(trees.template(joined, pairs if core is whole else whole), types.TEXT)


def _bare(node: exp.Expr) -> exp.Expr:
    return node.unnest() if isinstance(node, exp.Paren) else node


def _varies(node: exp.Expr) -> bool:
    return isinstance(node, exp.Column | exp.Placeholder | exp.Select) or trees.is_volatile(node)
