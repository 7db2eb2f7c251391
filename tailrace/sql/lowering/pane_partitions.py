"""How much of a tick over panes can be evaluated in each partition of their keys."""

from sqlglot import exp

from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.types import SqlType
from tailrace.plan.circuit import ASCENDING, Direction
from tailrace.plan.logical.node import Node, column
from tailrace.plan.logical.operators import Filter, Over, Project, TopN
from tailrace.plan.plans import Interleaved, PaneSpec, Shared, Shortlisted
from tailrace.sql.bound import trees
from tailrace.sql.lowering.lowered import has_sets
from tailrace.sql.lowering.tick_sql import TickSql

_RANKS = ("rank", "dense_rank", "row_number")


def in_partitions(tick_sql: TickSql, strategy: Shared, columns: tuple[Column, ...]) -> Interleaved | Shortlisted | None:
    """Workers have no tables, and each would draw its own value of now() or random()."""
    query, spec = tick_sql.query, strategy.state
    if not (isinstance(spec, PaneSpec) and spec.route) or query.stored or tick_sql.hidden:
        return None
    if trees.has_volatile(query.syntax) or has_sets(query.syntax):
        return None
    keys = {column(query.windows[0].input.alias, each.name): key for each, key in spec.route}
    # A cast to the column that takes the result could change both order and equality.
    kinds = [own.type if own.type == target.type else None for own, target in zip(query.columns, columns, strict=False)]
    if _goes_by_each(query.root, keys):
        return _interleaved(tick_sql, kinds)
    if (ranked := _ranked(query.root)) and _goes_by_each(ranked, keys):
        for index, kind in enumerate(kinds):
            origin, *others = query.results.lineage.origins(index)
            if origin in keys and not others and kind and _is_plain(kind):
                return Shortlisted(index, keys[origin])
    return None


def _goes_by_each(node: Node, keys: dict[exp.Expr, str]) -> bool:
    """Rows are routed by all these columns together, so two that differ in any one may be parted."""
    return all(any(route.sources == {key} for route in node.partitioning.routes) for key in keys)


def _is_plain(kind: SqlType) -> bool:
    """Are its values equal, and in order, just as their bytes are?"""
    is_text = kind.is_text and kind.unlimited != types.BPCHAR
    is_time = kind.is_timestamp or kind == types.DATE
    return not kind.array and (kind.is_integer or kind.is_decimal or is_text or is_time or kind == types.BOOLEAN)


def _interleaved(tick_sql: TickSql, kinds: list[SqlType | None]) -> Interleaved | None:
    """A tick's rows go by its ORDER BY and then by each column. The columns after a key decide nothing."""
    results = tick_sql.query.results
    labels = [output.label for output in results.outputs]
    if not all(key.this.name in labels for key in tick_sql.sort_keys):
        return None
    written = [
        (labels.index(key.this.name), Direction(bool(key.args.get("desc")), bool(key.args.get("nulls_first"))))
        for key in tick_sql.sort_keys
    ]
    settled = {
        index for index in range(len(labels)) if results.bound_of(index) and not results.lineage.may_be_nulled(index)
    }
    order = []
    for index, direction in [*written, *((index, ASCENDING) for index in range(len(labels)))]:
        if any(key <= {column("", labels[each]) for each in settled} for key in tick_sql.query.root.keys):
            break
        if index not in settled:
            if not ((kind := kinds[index]) and (_is_plain(kind) or kind.is_float)):
                return None
            order.append((index, direction))
            settled.add(index)
    return Interleaved(tuple(order))


def _ranked(root: Node) -> Node | None:
    """If the query keeps just the first rows of some node by an order, return that node.

    ... ORDER BY n DESC LIMIT 3
    SELECT k FROM (SELECT k, rank() OVER (ORDER BY n DESC) AS place ...) WHERE place <= 3
    """
    node = root
    while isinstance(node, Project | TopN) and not node.combines_rows:
        node = node.input
    if isinstance(node, TopN):
        return node.input if node.offset is None else None
    if not (isinstance(node, Filter) and len(node.conditions) == 1 and isinstance(project := node.input, Project)):
        return None
    if not (
        isinstance(over := project.input, Over) and len(over.calls) == 1 and (place := _limited(node.conditions[0]))
    ):
        return None
    values = {column(project.alias, label): value for label, value in zip(project.labels, project.values, strict=True)}
    call = over.calls[0]
    is_rank = trees.function_name(trees.core_of(call)) in _RANKS
    return over.input if is_rank and place in values and _bare(values[place]) is call else None


def _limited(condition: exp.Expr) -> exp.Expr | None:
    """Return x, of x = 1, x < 4 or x <= 3."""
    condition = condition.unnest()
    if not isinstance(condition, exp.EQ | exp.LT | exp.LTE):
        return None
    limit = _bare(condition.expression)
    is_limit = (
        isinstance(limit, exp.Literal) and limit.is_int and (limit.name == "1" or not isinstance(condition, exp.EQ))
    )
    return _bare(condition.this) if is_limit else None


def _bare(node: exp.Expr) -> exp.Expr:
    while isinstance(node, exp.Paren) or (isinstance(node, exp.Cast) and node.to.is_type("bigint")):
        node = node.this
    return node
