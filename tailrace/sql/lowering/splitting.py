"""The rewrite that reduces each row once, into partial aggregates, and answers from those.

SELECT k, avg(x) FROM s WHERE x > 0 GROUP BY k

    as rows come:   SELECT k, sum(x) AS a, count(x) AS b FROM s WHERE x > 0 GROUP BY k
    for each tick:  SELECT k, sum(a) / sum(b) FROM partials GROUP BY k

Joins to tables come after the partials, so a table is still read as it stands at the tick.
"""

from sqlglot import exp

from tailrace.model.errors import SqlError
from tailrace.plan.partials import Grouping
from tailrace.plan.plans import PaneSpec
from tailrace.plan.windows import Window
from tailrace.sql.bound import clauses, nesting, printing, trees
from tailrace.sql.bound.uses import change_use
from tailrace.sql.postgres.synopses import Synopsis
from tailrace.sql.rules.partials import Partials, UnsuitableError


def split_into_panes(tree: exp.Expr) -> PaneSpec | None:
    """Make the tree of a query that `aggregates_window` read partials. After None, the tree is of no use."""
    try:
        return _split(tree, whole=False)[1].pane_spec()
    except (UnsuitableError, SqlError):
        return None


def split_into_groups(tree: exp.Expr, window: Window, whole: bool, stays_mergeable: bool = False) -> Grouping | None:
    """Likewise. If `whole`, the query's groups must be the partials' own, and it then no longer aggregates at all."""
    try:
        select, partials = _split(tree, whole, stays_mergeable)
        # A group's rows must leave in the order that they came, which they do only within one partition.
        if window.needs_keys and not set(window.partition) <= partials.key_columns.keys():
            return None
        ungrouped = not select.args.get("group")
        if whole:
            _stop_grouping(select, partials)
        return partials.grouping(has_empty_group=whole and ungrouped, in_order=False)
    except (UnsuitableError, SqlError):
        return None


def _split(tree: exp.Expr, whole: bool, stays_mergeable: bool = False) -> tuple[exp.Expr, Partials]:
    [table] = clauses.live_tables(tree)
    select = table.parent_select
    if select is None or trees.has_volatile(select):
        raise UnsuitableError
    partials = Partials(table, whole, stays_mergeable=stays_mergeable)

    conjuncts = trees.conjuncts(select.args.get("where"))
    rest = [conjunct for conjunct in conjuncts if not partials.is_own(conjunct)]
    for conjunct in filter(partials.is_own, conjuncts):
        partials.add_filter(conjunct)
    trees.set_where(select, rest)

    for call in nesting.in_order(filter(trees.is_aggregate, trees.own_nodes(select)), select):
        if isinstance(call, exp.Grouping) and not whole:
            continue
        outer = trees.whole_call(call)
        merged = partials.aggregate(outer)
        outer = outer.parent if Synopsis.of(call) and outer.parent else outer
        outer.replace(trees.cast(merged, printing.type_of(outer)))
    _push_keys(select, table, partials)
    # Rows that a later join or filter discards must not be able to fail a partial.
    if partials.may_fail and (len(clauses.from_items(select)) > 1 or rest):
        raise UnsuitableError
    columns = (*partials.keys.values(), *partials.columns)
    change_use(table, columns=tuple((column.name, column.type.duck) for column in columns))
    return select, partials


def _push_keys(select: exp.Expr, table: exp.Table, partials: Partials) -> None:
    """Whatever else of the stream is read after the partials must be one of their keys."""
    keys = group.expressions if (group := select.args.get("group")) else []
    grouped = [key.copy() for key in keys if key.find(exp.Column) and partials.is_own(key)]
    folded = {column.name for column in partials.columns}

    def is_key(node: exp.Expr) -> bool:
        is_read = isinstance(node, exp.Column) and node.table == table.alias and node.name not in folded
        return is_read or node in grouped

    for node in [node for node in select.walk(prune=is_key) if is_key(node)]:
        column = partials.key(node)
        node.replace(trees.column(table.alias, column.name, column.type.duck))


def _stop_grouping(select: exp.Expr, partials: Partials) -> None:
    group = select.args.get("group")
    keys = list(group.iter_expressions()) if group else []
    same_keys = all(isinstance(key, exp.Column) for key in keys) and len(set(keys)) == len(partials.keys)
    if not same_keys or select.args.get("where") or len(clauses.from_items(select)) > 1:
        raise UnsuitableError
    having = select.args.get("having")
    select.set("where", exp.Where(this=having.this) if having else None)
    select.set("group", None)
    select.set("having", None)
