"""Where a query's result columns come from."""

from collections.abc import Callable
from functools import cached_property

from sqlglot import exp

from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.uses import use_of


class ColumnLineage:
    """Follows a query's columns down through its subqueries."""

    def __init__(self, tree: exp.Expr) -> None:
        self._tree = tree
        selects = tree.find_all(exp.Select)
        self._items = {item.alias: item for select in selects for item, _ in clauses.from_items(select)}

    @cached_property
    def subtotalled(self) -> list[exp.Expr]:
        return [key for group in self._tree.find_all(exp.Group) for key in clauses.subtotalled_keys(group)]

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

    def may_be_nulled(self, index: int) -> bool:
        """Can an outer join or a subtotal put NULL in place of what a result column passes on?"""
        origins = self.origins(index)
        holders = (self._items.get(origin.text("table"), origin) for origin in origins)
        is_subtotalled = any(origin in origins for key in self.subtotalled for origin in self.follow(key))
        return is_subtotalled or any(map(_may_be_padded, holders))

    def is_stream_time(self, node: exp.Expr) -> bool:
        item = self._items.get(node.table) if isinstance(node, exp.Column) else None
        return item is not None and clauses.is_live(item) and node.name == use_of(item).stream.time_column

    def _origins(self, query: exp.Expr, index: int) -> list[exp.Expr]:
        values = (select.expressions[index].this for select in clauses.branches(query))
        return [origin for value in values for origin in self.follow(value)]

    def follow(self, node: exp.Expr) -> list[exp.Expr]:
        while isinstance(node, exp.Paren) or (isinstance(node, exp.Cast) and trees.changes_nothing(node)):
            node = node.this
        item = self._items.get(node.table) if isinstance(node, exp.Column) else None
        if item is not None and (query := clauses.inner_query(item)):
            return self._origins(query, clauses.labels_of(item).index(node.name))
        if isinstance(item, exp.Values) and len(item.expressions) == 1:
            return self.follow(clauses.listed_values(item, node.name)[0])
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
            return clauses.listed_values(item, column.name)
        if item is not None and clauses.is_function(item):
            return [item.this]
        return [origin for origin in self.follow(column) if origin is not column]


def _may_be_padded(part: exp.Expr) -> bool:
    """Can an outer join, at any level, put NULLs in place of this part's row?"""
    items = (each for query in clauses.queries_above(part) for each in clauses.from_items(query))
    return any(node is part for item, is_padded in items if is_padded for node in item.walk())
