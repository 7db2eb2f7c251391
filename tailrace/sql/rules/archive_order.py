"""Stream order for the aggregates and OVERs that read an archive, whose rows are stored as they arrived.

SELECT last(v) FROM s  ->  SELECT last(v ORDER BY s.ts, s.cqseq, s.rowid) FROM s
"""

from sqlglot import exp

from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.uses import stream_tables
from tailrace.sql.rules import ordering
from tailrace.sql.rules.set_order import numbered


def order_archives_beside_streams(query: BoundQuery, planning: Planning) -> None:
    """Like `order_archives`, for the subqueries of a continuous query that read no live stream.

    (SELECT last(v) FROM a)  ->  (SELECT last(v ORDER BY a.ts, a.cqseq) FROM a)
    """
    live = {id(each) for each in clauses.live_queries(query.tree)}
    _settle([select for select in query.tree.find_all(exp.Select) if id(select) not in live], runs_once=False)


def order_archives(tree: exp.Expr) -> None:
    """For a query that runs once, and is ready to be printed."""
    if stream_tables(tree):
        _settle(list(tree.find_all(exp.Select)), runs_once=True)


def _settle(selects: list[exp.Select], runs_once: bool) -> None:
    orders = _Orders(runs_once)
    for select in reversed(selects):
        if any(_reads_archive(item) for item, _ in clauses.from_items(select)):
            ordering.settle_calls(select, orders.of_from)
            if isinstance(select.parent, exp.Array) and not clauses.folds_rows(select):
                ordering.extend_order(select, orders.of_from(select))


class _Orders:
    """Finds sort keys for rows that come from archives. If it `runs_once`, rows that still wait go by arrival."""

    def __init__(self, runs_once: bool) -> None:
        self._runs_once = runs_once

    def of_from(self, select: exp.Expr) -> list[exp.Expr]:
        return [key for item, _ in clauses.from_items(select) if _reads_archive(item) for key in self._of_item(item)]

    def _of_item(self, item: exp.Expr) -> list[exp.Expr]:
        if isinstance(item, exp.Table) and ordering.is_stream(item):
            if self._runs_once and not ordering.RowPlace.of(item):
                ordering.RowPlace(numbered(item)).put_on(item)
            return ordering.stream_order(item)
        keys = self._of_query(query) if (query := clauses.inner_query(item)) else []
        for key in keys:
            key.this.set("table", trees.name(item.alias))
        return keys

    def _of_query(self, query: exp.Expr) -> list[exp.Expr]:
        """A subquery hands on its rows by its ORDER BY, and then as they came to it, unless it folds them."""
        if clauses.folds_any_branch(query):
            return ordering.expose_sort_keys(query)
        if isinstance(query, exp.Select):
            own = self.of_from(query) + ordering.positions(query)
            return ordering.expose_sort_keys(query) + ordering.exposed(query, own)
        # The sides of a UNION ALL come one after the other.
        keys, sides = ordering.expose_sort_keys(query), clauses.branches(query)
        if not keys:
            label = f"#side{len(sides[0].expressions)}"
            for number, side in enumerate(sides):
                own = [each.copy() for each in self.of_from(side)]
                place = exp.Window(this=exp.RowNumber(), order=exp.Order(expressions=own) if own else None)
                side.append("expressions", trees.aliased(place + (number << 48), label))
            keys = [exp.Ordered(this=exp.column(label, quoted=True), nulls_first=False)]
        return keys


def _reads_archive(item: exp.Expr) -> bool:
    if ordering.is_stream(item):
        return True
    sides = clauses.branches(query) if (query := clauses.inner_query(item)) else []
    return any(_reads_archive(each) for side in sides for each, _ in clauses.from_items(side))
