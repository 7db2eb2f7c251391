"""Rewrites of a bound continuous query that keep its meaning, and bring it to a shape that has a fast path."""

from sqlglot import exp

from tailrace.sql.bound import by_value, clauses, failing, printing, trees
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.rules.ordering import expose_sort_keys

_NOT_IN_KEYS = (exp.Select, exp.Placeholder, exp.Explode)


def pull_up_subqueries(query: BoundQuery, planning: Planning) -> None:
    """Pull up each subquery that only filters and projects one live stream.

    SELECT y FROM (SELECT v + 1 AS y FROM s WHERE p) AS x  ->  SELECT v + 1 FROM s WHERE p
    """
    flatten(query.tree)


def flatten(tree: exp.Expr) -> None:
    for select in reversed(list(tree.find_all(exp.Select))):
        for item, padded in clauses.from_items(select):
            inner = None if isinstance(item, exp.Lateral) else clauses.inner_query(item)
            if isinstance(inner, exp.Select) and not padded and _is_plain(inner, select) and not item.args.get("joins"):
                _pull_up(select, item, inner)


def distinct_as_grouping(query: BoundQuery, planning: Planning) -> None:
    """Groups can be kept as partials, which DISTINCT cannot.

    SELECT DISTINCT a, b  ->  SELECT a, b ... GROUP BY a, b
    """
    for select in clauses.live_queries(query.tree):
        distinct = select.args.get("distinct")
        if isinstance(distinct, exp.Distinct) and not distinct.args.get("on"):
            values = [projection.this for projection in select.expressions]
            is_simple = all(each.find(exp.Column) and not each.find(*_NOT_IN_KEYS) for each in values)
            if is_simple and not (trees.is_grouped(select) or clauses.has_over(select) or trees.has_volatile(select)):
                select.set("distinct", None)
                select.set("group", exp.Group(expressions=[value.copy() for value in values]))
                by_value.group_by_keys(select, by_value.has_padding)


def selected_from(query: exp.Expr, alias: str) -> exp.Expr:
    """query ORDER BY a LIMIT 3  ->  SELECT ... FROM (query) ORDER BY a LIMIT 3"""
    width, keys = len(clauses.branches(query)[0].expressions), expose_sort_keys(query)
    tail = {key: query.args.pop(key, None) for key in ("with_", "limit", "offset")}
    labels = [each.alias for each in clauses.branches(query)[0].expressions]
    kinds = dict(zip(labels, printing.describe(query), strict=True))
    for key in keys:
        key.set("this", trees.column(alias, key.this.name, kinds[key.this.name]))
    return exp.Select(
        expressions=[trees.aliased(trees.column(alias, label, kinds[label]), label) for label in labels[:width]],
        from_=exp.From(this=exp.Subquery(this=query.copy(), alias=trees.table_alias(alias))),
        order=exp.Order(expressions=keys) if keys else None,
        **tail,
    )


def _is_plain(inner: exp.Select, outer: exp.Select) -> bool:
    items = [item for item, _ in clauses.from_items(inner)]
    # Two columns with the same value would become one key, though a subtotal may leave out only one of them.
    if (group := outer.args.get("group")) and clauses.subtotalled_keys(group):
        return False
    if len(items) != 1 or not clauses.is_live(items[0]) or clauses.folds_rows(inner) or clauses.has_over(inner):
        return False
    if any(inner.args.get(key) for key in ("order", "limit", "offset", "with_")):
        return False
    parts = [*(projection.this for projection in inner.expressions), *filter(None, [inner.args.get("where")])]
    if any(trees.has_volatile(part) or part.find(exp.Select, exp.Explode, exp.GenerateSeries) for part in parts):
        return False
    # A constant must not end up in GROUP BY or ORDER BY as a column's number, and the inner filter must still
    # shield the outer conditions from rows on which they would fail.
    conditions = [outer.args.get("where"), *(join.args.get("on") for join in outer.args.get("joins") or [])]
    exposed = inner.args.get("where") and (
        any(failing.can_fail(each) for each in conditions if each)
        or (any(map(failing.can_fail, parts)) and any(conditions))
    )
    return not exposed and all(part.find(exp.Column, exp.Placeholder) for part in parts[: len(inner.expressions)])


def _pull_up(select: exp.Select, item: exp.Expr, inner: exp.Select) -> None:
    values = {projection.alias: projection.this for projection in inner.expressions}
    for column in [column for column in select.find_all(exp.Column) if column.table == item.alias]:
        value = values[column.name].copy()
        column.replace(value if isinstance(value, exp.Column | exp.Placeholder) else exp.Paren(this=value))
    if where := inner.args.get("where"):
        trees.set_where(select, [each.this for each in (where, select.args.get("where")) if each])
    item.replace(inner.args["from_"].this)
