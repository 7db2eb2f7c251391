"""Telling whether two items of FROM have the same rows, whatever their aliases."""

from sqlglot import exp

from tailrace.sql.bound import shape, trees
from tailrace.sql.rules import liveness


def query_of(item: exp.Expr) -> exp.Expr | None:
    """Return the query of a subquery, or of an inline derived stream that the user wrote."""
    if "query" not in item.meta:
        return shape.inner_query(item)
    tree: exp.Expr = item.meta["query"].tree
    liveness.mark_live(tree, needs_stream=True)
    return tree


def identity_of(item: exp.Expr) -> object:
    """A stream of matches is given its meta["identity"] when it is planned."""
    if (query := query_of(item)) is None:
        return item.meta.get("identity", item.meta["relation"].oid)
    live = shape.live_tables(query := query.copy())
    streams = tuple((identity_of(each), each.meta["window"]) for each in live)
    for table in live:
        table.set("this", trees.name("live"))
    whole = exp.Tuple(expressions=[query, *(each.meta["filter"].copy() for each in live if "filter" in each.meta)])
    numbers = {alias.name: str(number) for number, alias in enumerate(whole.find_all(exp.TableAlias))}
    for node in whole.find_all(exp.TableAlias, exp.Column):
        if node.text(key := "table" if isinstance(node, exp.Column) else "this") in numbers:
            node.set(key, trees.name(numbers[node.text(key)]))
    return trees.to_sql(whole), streams, item.meta["query"].emit if "query" in item.meta else None
