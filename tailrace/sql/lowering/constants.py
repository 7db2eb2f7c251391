"""Taking constants out of a query's SQL, so that queries that differ only in those are evaluated in one call.

SELECT 'A', sum(v) FROM s HAVING sum(v) > 5   ->   SELECT #0, sum(v) FROM s HAVING sum(v) > #1

Each becomes a column of TICKS, which holds its text.
"""

from sqlglot import exp

from tailrace.duck.quoting import identifier
from tailrace.plan.plans import constant_name
from tailrace.sql.bound import printing, trees
from tailrace.sql.bound.notes import Constant
from tailrace.sql.lowering.tick_sql import THIS_TICK

_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between)
_MOST = 16


def lift_constants(tree: exp.Expr) -> tuple[tuple[str, ...], dict[str, str]]:
    """Return their texts, and by label, the SQL for the result's columns that were one of them."""
    if not isinstance(tree, exp.Select):
        return (), {}
    group = tree.args.get("group") or exp.Group()
    if group.find(exp.Rollup, exp.Cube, exp.GroupingSets, *_COMPARISONS):
        # A constant may then be a key, or a part of one.
        return (), {}
    columns = [each for each in tree.expressions if _is_constant(each.this)]
    thresholds = _thresholds(having.this) if (having := tree.args.get("having")) else []
    nodes = [*(each.this for each in columns), *thresholds][:_MOST]
    texts, lifted = tuple(node.name for node in nodes), {}
    for index, (node, duck_type) in enumerate(zip(nodes, printing.types_of(nodes), strict=True)):
        if index < len(columns):
            lifted[columns[index].alias] = f"CAST({THIS_TICK}.{identifier(constant_name(index))} AS {duck_type})"
            node.replace(trees.cast(exp.Null(), duck_type))
        else:
            node.replace(trees.cast(exp.Placeholder(this=constant_name(index)), duck_type))
    return texts, lifted


def _is_constant(node: exp.Expr) -> bool:
    """The `name` of such a cast is that of its literal."""
    is_text = isinstance(node, exp.Cast) and node.to.is_type("text", "varchar") and node.this.is_string
    return is_text or isinstance(node, exp.Literal)


def _thresholds(condition: exp.Expr) -> list[exp.Expr]:
    nodes = condition.walk(bfs=False, prune=lambda each: not isinstance(each, exp.And | exp.Or | exp.Not | exp.Paren))
    sides = (side for node in nodes if isinstance(node, _COMPARISONS) for side in node.iter_expressions())
    return [side for side in sides if isinstance(side, exp.Literal) and (side.is_number or Constant.of(side))]
