"""A SELECT as a one-time query or a continuous one."""

from tailrace.catalog.catalog import Catalog
from tailrace.model.plans import Emit
from tailrace.sql import trees
from tailrace.sql.binder import Binder
from tailrace.sql.commands import Query, Read
from tailrace.sql.continuous import ContinuousQuery, check_one_time, columns_of, mark_live, relations_in
from tailrace.sql.syntax import Select


def plan_query(select: Select, catalog: Catalog) -> Query:
    tree, outputs = Binder(catalog).query(select.tree.copy())
    if live := mark_live(tree, needs_stream=select.emit is not None):
        return ContinuousQuery(select, catalog, live[0].meta["relation"]).plan()
    check_one_time(tree)
    return Read(trees.to_sql(tree), columns_of(outputs), relations_in(tree))


def bind_continuous(select: Select, catalog: Catalog, force_emit: Emit | None = None) -> ContinuousQuery:
    """For what needs a continuous query: if nothing else in it is live, its archived streams are."""
    tree, _ = Binder(catalog).query(select.tree.copy())
    return ContinuousQuery(select, catalog, mark_live(tree, needs_stream=True)[0].meta["relation"], force_emit)
