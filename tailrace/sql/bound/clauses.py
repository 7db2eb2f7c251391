"""Reading the clauses of a bound syntax tree. Questions about a whole query are for its logical plan."""

from collections.abc import Iterator

from sqlglot import exp

from tailrace.sql.bound import trees
from tailrace.sql.bound.uses import Use, table_columns, use_of


def is_comma(join: exp.Join) -> bool:
    return not any(join.args.get(key) for key in ("on", "using", "side", "kind", "method"))


def queries_above(node: exp.Expr) -> Iterator[exp.Query]:
    """Yield each query that a node is in, the innermost first."""
    while node.parent:
        node = node.parent
        if isinstance(node, exp.Select | exp.SetOperation):
            yield node


def is_live(node: exp.Expr) -> bool:
    return (use := Use.of(node)) is not None and use.is_live


def is_bound(node: exp.Expr) -> bool:
    return isinstance(node, exp.Placeholder)


def is_function(item: exp.Expr) -> bool:
    return isinstance(item, exp.Table) and isinstance(item.this, exp.Func)


def live_tables(node: exp.Expr) -> list[exp.Table]:
    return [table for table in node.find_all(exp.Table, bfs=False) if is_live(table)]


def live_in_order(tree: exp.Expr) -> list[exp.Table]:
    """Return the live tables as they stand in the user's text."""
    return sorted(live_tables(tree), key=lambda table: use_of(table).position or 0)


def stored(tree: exp.Expr) -> list[exp.Table]:
    """Return the uses of relations that are read from the database."""
    return [table for table in tree.find_all(exp.Table) if (use := Use.of(table)) and not use.is_live]


def live_queries(tree: exp.Expr) -> list[exp.Expr]:
    """Return each Select and set operation whose rows depend on a live stream."""
    ctes = {cte.alias for cte in tree.find_all(exp.CTE) if live_tables(cte)}
    return [
        query
        for query in tree.find_all(exp.Select, exp.SetOperation)
        if any(is_live(table) or table.name in ctes for table in query.find_all(exp.Table))
    ]


def folds_rows(query: exp.Expr) -> bool:
    """Does this one query aggregate, group or remove duplicates?"""
    if isinstance(query, exp.SetOperation):
        return not isinstance(query, exp.Union) or bool(query.args.get("distinct"))
    return bool(query.args.get("distinct")) or trees.is_grouped(query)


def folds_any_branch(query: exp.Expr) -> bool:
    """Like `folds_rows`, for a query together with the sides of its set operations."""
    query = inner_query(query) or query
    sides = (query.this, query.expression) if isinstance(query, exp.SetOperation) else ()
    return folds_rows(query) or any(map(folds_any_branch, sides))


def has_over(query: exp.Expr) -> bool:
    return any(map(trees.is_over, trees.own_nodes(query)))


def order_keys(node: exp.Expr) -> list[exp.Expr]:
    """Return those of a query's or an OVER's ORDER BY."""
    return order.expressions if (order := node.args.get("order")) else []


def is_limited(query: exp.Expr) -> bool:
    return bool(query.args.get("limit") or query.args.get("offset"))


def from_items(select: exp.Expr) -> list[tuple[exp.Expr, bool]]:
    """Return each item of a FROM clause, and whether an outer join may pad it with NULLs."""
    clause = select.args.get("from_")
    return _joined(_items(clause.this), select) if clause else []


def _items(item: exp.Expr) -> list[tuple[exp.Expr, bool]]:
    is_parenthesised = isinstance(item, exp.Subquery) and not item.alias
    return _joined(_items(item.this) if is_parenthesised else [(item, False)], item)


def _joined(group: list[tuple[exp.Expr, bool]], owner: exp.Expr) -> list[tuple[exp.Expr, bool]]:
    """Add to a group of items those that the owner's joins bring."""
    closed: list[tuple[exp.Expr, bool]] = []
    for join in owner.args.get("joins") or []:
        if is_comma(join):
            closed, group = closed + group, []
        group = [(item, padded or join.side in ("RIGHT", "FULL")) for item, padded in group]
        group += [(item, padded or join.side in ("LEFT", "FULL")) for item, padded in _items(join.this)]
    return closed + group


def subtotalled_keys(group: exp.Expr) -> set[exp.Expr]:
    """Return the keys of a GROUP BY that one of its grouping sets leaves out."""

    def in_some_and_in_all(node: exp.Expr) -> tuple[set[exp.Expr], set[exp.Expr]]:
        if not isinstance(node, exp.Group | exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple | exp.Paren):
            return {node}, {node}
        parts = [in_some_and_in_all(each) for each in node.iter_expressions()]
        some = {key for keys, _ in parts for key in keys}
        if isinstance(node, exp.Rollup | exp.Cube):
            return some, set()
        needs = all if isinstance(node, exp.GroupingSets) else any
        return some, {key for key in some if needs(key in always for _, always in parts)}

    some, always = in_some_and_in_all(group)
    return some - always


def inner_query(item: exp.Expr) -> exp.Expr | None:
    """Return the query of a FROM item that is a subquery."""
    while isinstance(item, exp.Subquery | exp.Lateral):
        item = item.this
    return item if isinstance(item, exp.Select | exp.SetOperation) else None


def branches(query: exp.Expr) -> list[exp.Expr]:
    """Return the Selects of a set operation, or the Select itself."""
    query = inner_query(query) or query
    return branches(query.this) + branches(query.expression) if isinstance(query, exp.SetOperation) else [query]


def listed_values(values: exp.Values, label: str) -> list[exp.Expr]:
    """Return what each row of a VALUES has in this column."""
    index = labels_of(values).index(label)
    return [row.expressions[index] for row in values.expressions]


def labels_of(item: exp.Expr) -> list[str]:
    """Return the names of the columns of an item in FROM."""
    if inner := inner_query(item):
        return [each.alias for each in branches(inner)[0].expressions]
    columns = table_columns(item)
    return item.alias_column_names if columns is None else [label for label, _ in columns]
