"""The order of the rows that unnest, generate_series and their like give beside a table.

PostgreSQL takes each row of the table, and then the function's rows in turn. DuckDB joins them in any order.
"""

from sqlglot import exp

from tailrace.duck.quoting import identifier
from tailrace.model.definitions import Stream, Table
from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.uses import Use
from tailrace.sql.rules.ordering import RowPlace, settle_query

_PLACE, _ROW_ID = "#place", "rowid"


def order_sets_beside_streams(query: BoundQuery, planning: Planning) -> None:
    """Like `order_sets`, for the subqueries of a continuous query that read no stream.

    (SELECT array_agg(x) FROM unnest(s.a) x)  ->  (SELECT array_agg(x ORDER BY n) FROM ... WITH ORDINALITY u (x, n))
    """
    live = {id(each) for each in clauses.live_queries(query.tree)}
    for select in _with_sets(query.tree):
        if id(select) not in live:
            _settle(select)


def order_sets(tree: exp.Expr) -> None:
    """For a query that runs once, and is ready to be printed.

    SELECT x FROM t, unnest(t.a) x  ->  SELECT x FROM t, unnest(t.a) WITH ORDINALITY u (x, n) ORDER BY t.rowid, n
    """
    for select in _with_sets(tree):
        if _shows_order(select):
            _number_tables(select)
            _settle(select)


def _with_sets(tree: exp.Expr) -> list[exp.Expr]:
    """Return the queries whose sets DuckDB might leave out of order, the innermost first."""
    if not any(isinstance(node, exp.Explode) or clauses.is_function(node) for node in tree.walk()):
        return []
    return [select for select in reversed(list(tree.find_all(exp.Select))) if _mixes_sets(select)]


def _mixes_sets(select: exp.Expr) -> bool:
    if select.args.get("distinct") and not select.args["distinct"].args.get("on"):
        return False
    if isinstance(select.parent, exp.Exists) or ((clause := select.find_ancestor(exp.With)) and clause.recursive):
        return False
    items = [item for item, _ in clauses.from_items(select)]
    own = {alias.name for alias in select.find_all(exp.TableAlias)}
    is_correlated = any(column.table and column.table not in own for column in select.find_all(exp.Column))
    has_sets = any(map(_has_set, items)) or any(isinstance(node, exp.Explode) for node in trees.own_nodes(select))
    return has_sets and (is_correlated or len(items) > 1 or bool(clauses.order_keys(select)))


def _has_set(item: exp.Expr) -> bool:
    return any(isinstance(node, exp.Explode) or clauses.is_function(node) for node in item.walk())


def _shows_order(select: exp.Expr) -> bool:
    """Counts and sums do not."""
    blind = (exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max)
    folds = [node for node in trees.own_nodes(select) if trees.is_aggregate(node)]
    return not trees.is_grouped(select) or not all(isinstance(each, blind) for each in folds)


def _settle(select: exp.Expr) -> None:
    settle_query(select, sorts_rows=not trees.is_grouped(select))
    if isinstance(select.parent, exp.SetOperation) and clauses.order_keys(select):
        select.replace(around := exp.Subquery())
        around.set("this", select)


def _number_tables(query: exp.Expr) -> None:
    """Let each table's rows go in the order in which they are stored."""
    for select in clauses.branches(query):
        for item, _ in clauses.from_items(select):
            if inner := clauses.inner_query(item):
                _number_tables(inner)
            elif isinstance(item, exp.Table) and not clauses.is_function(item) and not RowPlace.of(item):
                RowPlace(numbered(item)).put_on(item)


def numbered(table: exp.Table) -> str:
    """Return the column that has each row's place, and add it if there is none."""
    relation = use.relation if (use := Use.of(table)) else None
    if isinstance(relation, Table | Stream) and all(column.name.lower() != _ROW_ID for column in relation.columns):
        return _ROW_ID
    rows = f"SELECT *, row_number() OVER () AS {identifier(_PLACE)} FROM {identifier(table.name)}"
    table.set("this", trees.raw(f"({rows})"))
    return _PLACE
