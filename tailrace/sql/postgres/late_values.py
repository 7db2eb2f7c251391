"""Computing a subquery's column only for the rows that read it, since it might fail on others.

These rewrites wait until the tree is printed.
"""

from collections.abc import Callable, Collection

from sqlglot import exp

from tailrace.duck.quoting import identifier, raising
from tailrace.model.errors import SqlState
from tailrace.sql.bound import clauses, failing, printing, trees
from tailrace.sql.bound.notes import WhenPrinted, known_types
from tailrace.sql.bound.uses import CteUse

_TOO_MANY_ROWS = raising(
    SqlState.CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression"
)
_ROW = identifier("#row")
# Views on views would otherwise make an expression grow without bound.
_MOST_NODES = 300


def delay_columns(select: exp.Select, is_correlated: bool) -> None:
    """For a query that may discard rows of its subqueries in a way that DuckDB does not pass down to them."""
    items, where = [item for item, _ in clauses.from_items(select)], select.args.get("where")
    discards = is_correlated or len(items) > 1 or (where and where.find(exp.Select))
    if discards and any(isinstance(item, exp.Subquery) or CteUse.of(item) for item in items):
        WhenPrinted(_with_columns_pulled_up).put_on(select)


def delay_value(subquery: exp.Subquery) -> None:
    """For a subquery that is one value. DuckDB runs it even if no row reads that."""
    select = subquery.this
    if isinstance(select, exp.Select) and len(select.expressions) == 1:
        is_one_row = not select.args.get("from_") or (trees.is_grouped(select) and not select.args.get("group"))
        if not is_one_row or _can_wait(select.expressions[0].this, select):
            WhenPrinted(_computed_when_read).put_on(subquery)


def _with_columns_pulled_up(select: exp.Expr, _: Collection[exp.Expr] = ()) -> exp.Expr:
    """SELECT q.x FROM s JOIN (SELECT 1 / a AS x ...) q  ->  SELECT 1 / q.a FROM s JOIN (SELECT a ...) q

    A column that a condition reads stays where it is, behind the subquery's own WHERE.
    """
    for item, _padded in clauses.from_items(select):
        if not isinstance(inner := _query_of(item), exp.Select):
            continue
        values = {each.alias: each.this for each in _with_columns_pulled_up(inner).expressions}
        columns = [each for each in select.find_all(exp.Column) if each.table == item.alias]
        if select.args.get("group") and any(each.parent_select is not select for each in columns):
            # A subquery can read only keys that are plain columns.
            continue
        for column in columns:
            is_shown = column.find_ancestor(exp.Where, exp.Join, exp.From, exp.Select) is select
            if is_shown and column.name in values and _can_wait(values[column.name], inner):
                column.replace(known_types(column).put_on(_pulled_up(values[column.name], inner, item.alias)))
    return select


def _query_of(item: exp.Expr) -> exp.Expr | None:
    if not CteUse.of(item):
        return clauses.inner_query(item) if isinstance(item, exp.Subquery) else None
    return next((cte.this for cte in item.root().find_all(exp.CTE) if cte.alias == item.name), None)


def _pulled_up(value: exp.Expr, inner: exp.Expr, alias: str) -> exp.Expr:
    def outside(part: exp.Expr) -> exp.Expr:
        return known_types(part).put_on(exp.column(_selected(part, inner), alias, quoted=True))

    # An outer join may pad the row, and the value is then NULL whatever it is made of.
    return exp.Case(ifs=[exp.If(this=outside(exp.true()), true=_over_parts(value, outside))])


def _computed_when_read(subquery: exp.Expr, _: Collection[exp.Expr]) -> exp.Expr:
    """(SELECT 1 / a FROM t)  ->  1 / r.a, unless r.n > 1, where r is (SELECT {n: count(*), a: first(a)} FROM t)"""
    select, labels = subquery.this, dict[str, None]()

    def outside(part: exp.Expr) -> exp.Expr:
        labels[label := identifier(_selected(part, select))] = None
        return trees.raw(f"struct_extract({_ROW}, 'c{list(labels).index(label)}')")

    value = select.expressions[0].this
    body = printing.to_sql(_over_parts(value, outside) if _can_wait(value, select) else outside(value))
    fields = "".join(f", c{index}: first({_ROW}.{label})" for index, label in enumerate(labels))
    found = exp.Select(expressions=[trees.raw(f"{{n: count(*){fields}}}")])
    found.set("from_", exp.From(this=exp.Subquery(this=select, alias=trees.table_alias("#row"))))
    checked = f"CASE struct_extract({_ROW}, 'n') WHEN 0 THEN NULL WHEN 1 THEN {body} ELSE {_TOO_MANY_ROWS} END"
    return trees.call("invoke", trees.raw(f"lambda {_ROW}: {checked}"), exp.Subquery(this=found))


def _can_wait(value: exp.Expr, select: exp.Expr) -> bool:
    """Might one of a query's columns fail, and can it as well be computed outside that query?"""
    group = select.args.get("group")
    if select.args.get("distinct") or (group and not all(isinstance(key, exp.Column) for key in group.expressions)):
        return False
    if value.find(exp.Select, exp.Explode) or trees.has_volatile(value) or len(list(value.walk())) > _MOST_NODES:
        return False
    outer = _over_parts(value, lambda _: exp.column("part"))
    return outer.find(exp.Column) is not None and failing.can_raise(outer)


def _over_parts(value: exp.Expr, outside: Callable[[exp.Expr], exp.Expr]) -> exp.Expr:
    """Return a copy in which `outside` has replaced each part that only the value's own query can compute."""

    def is_part(node: exp.Expr) -> bool:
        return isinstance(node, exp.Column | exp.Window) or trees.is_aggregate(trees.core_of(node))

    holder = exp.Paren(this=value.copy())
    for part in [node for node in holder.walk(prune=is_part) if is_part(node)]:
        part.replace(outside(part.copy()))
    return holder


def _selected(part: exp.Expr, select: exp.Expr) -> str:
    """Return the label of a query's column that has this value, and add one if there is none."""
    if found := next((each.alias for each in select.expressions if each.this == part), None):
        return str(found)
    select.append("expressions", trees.aliased(part, label := f"#part{len(select.expressions)}"))
    return label
