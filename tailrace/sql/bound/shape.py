"""Questions about the shape of a bound continuous query."""

from collections.abc import Callable, Iterator
from functools import cached_property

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


def has_over(query: exp.Expr) -> bool:
    return any(isinstance(node, exp.Window) for node in trees.own_nodes(query))


def is_limited(query: exp.Expr) -> bool:
    return bool(query.args.get("limit") or query.args.get("offset"))


def is_row_wise(tree: exp.Expr) -> bool:
    """Does it only filter, project, join and concatenate its streams?"""
    return not any(folds_rows(query) or has_over(query) or is_limited(query) for query in live_queries(tree))


def from_items(select: exp.Expr) -> Iterator[tuple[exp.Expr, bool]]:
    """Yield each item of a FROM clause, and whether an outer join may pad it with NULLs."""
    if clause := select.args.get("from_"):
        yield from _joined(clause.this, select.args.get("joins") or [])


def _joined(first: exp.Expr, joins: list[exp.Join]) -> list[tuple[exp.Expr, bool]]:
    closed: list[tuple[exp.Expr, bool]] = []
    group = _items(first)
    for join in joins:
        if is_comma(join):
            closed, group = closed + group, []
        group = [(item, padded or join.side in ("RIGHT", "FULL")) for item, padded in group]
        group += [(item, padded or join.side in ("LEFT", "FULL")) for item, padded in _items(join.this)]
    return closed + group


def _items(item: exp.Expr) -> list[tuple[exp.Expr, bool]]:
    own = _items(item.this) if isinstance(item, exp.Subquery) and not item.alias else [(item, False)]
    for join in item.args.get("joins") or []:
        own = [(each, padded or join.side in ("RIGHT", "FULL")) for each, padded in own]
        own += [(each, padded or join.side in ("LEFT", "FULL")) for each, padded in _items(join.this)]
    return own


def may_be_padded(table: exp.Expr) -> bool:
    """Can an outer join, at any level, put NULLs in place of this table's row?"""
    padded = (item for query in queries_above(table) for item, is_padded in from_items(query) if is_padded)
    return any(node is table for item in padded for node in item.walk())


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


def is_linear(tree: exp.Expr) -> bool:
    """Is the result for many rows just the results for each row, put together?"""
    if len(live_tables(tree)) != 1 or not is_row_wise(tree):
        return False
    query: exp.Expr | None = tree
    while isinstance(query, exp.Select):
        item = next((item for item, padded in from_items(query) if not padded and holds_live(item)), None)
        if item is None or is_live(item):
            return item is not None
        query = None if isinstance(item, exp.Lateral) else inner_query(item)
    return False


def groups_plainly(tree: exp.Expr) -> bool:
    """Would a further key in GROUP BY give, for each of its values, the answer for the stream's rows with that value?

    Bounds of the window, and lifted constants, may only be whole columns or keys.
    """
    if not isinstance(tree, exp.Select) or not (group := tree.args.get("group")) or len(live := live_tables(tree)) != 1:
        return False
    if group.find(exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple) or not group.expressions:
        return False
    if tree.args.get("distinct") or has_over(tree) or is_limited(tree):
        return False
    whole = [*group.expressions, *(each.this for each in tree.expressions)]
    return any(item is live[0] and not padded for item, padded in from_items(tree)) and all(
        any(bound is each for each in whole) for bound in tree.find_all(exp.Placeholder)
    )


def holds_live(item: exp.Expr) -> bool:
    return is_live(item) or bool((query := inner_query(item)) and live_tables(query))


class ColumnLineage:
    """Follows a query's columns down through its subqueries."""

    def __init__(self, tree: exp.Expr) -> None:
        self._tree = tree
        self._items = {item.alias: item for select in tree.find_all(exp.Select) for item, _ in from_items(select)}

    @cached_property
    def subtotalled(self) -> list[exp.Expr]:
        return [key for group in self._tree.find_all(exp.Group) for key in subtotalled_keys(group)]

    def origins(self, index: int) -> list[exp.Expr]:
        """Return the expressions that a result column passes on unchanged."""
        return self._origins(self._tree, index)

    def depends_on(self, index: int, test: Callable[[exp.Expr], bool]) -> bool:
        return any(self.depends(origin, test) for origin in self.origins(index))

    def depends_on_rows(self, index: int) -> bool:
        def reads_rows(node: exp.Expr) -> bool:
            is_stored = isinstance(node, exp.Column) and self.follow(node)[0] is node
            return is_stored or isinstance(node, exp.Table | exp.Window) or trees.is_aggregate(node)

        return self.depends_on(index, reads_rows)

    def is_subtotalled(self, index: int) -> bool:
        """Does a result column pass on a key that is NULL in a subtotal?"""
        return any(origin in self.origins(index) for key in self.subtotalled for origin in self.follow(key))

    def is_stream_time(self, node: exp.Expr) -> bool:
        item = self._items.get(node.table) if isinstance(node, exp.Column) else None
        return item is not None and is_live(item) and node.name == use_of(item).stream.time_column

    def _origins(self, query: exp.Expr, index: int) -> list[exp.Expr]:
        return [origin for select in branches(query) for origin in self.follow(select.expressions[index].this)]

    def follow(self, node: exp.Expr) -> list[exp.Expr]:
        while isinstance(node, exp.Paren) or (isinstance(node, exp.Cast) and trees.changes_nothing(node)):
            node = node.this
        item = self._items.get(node.table) if isinstance(node, exp.Column) else None
        if item is not None and (query := inner_query(item)):
            return self._origins(query, labels_of(item).index(node.name))
        if isinstance(item, exp.Values) and len(item.expressions) == 1:
            return self.follow(listed_values(item, node.name)[0])
        return [node]

    def depends(self, node: exp.Expr, test: Callable[[exp.Expr], bool]) -> bool:
        for each in node.walk():
            sources = self._made_from(each) if isinstance(each, exp.Column) else []
            if test(each) or any(self.depends(source, test) for source in sources):
                return True
        return False

    def _made_from(self, column: exp.Column) -> list[exp.Expr]:
        item = self._items.get(column.table)
        if isinstance(item, exp.Values):
            return listed_values(item, column.name)
        if item is not None and is_function(item):
            return [item.this]
        return [origin for origin in self.follow(column) if origin is not column]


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
