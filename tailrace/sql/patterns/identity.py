"""Telling whether two items of FROM have the same rows, whatever their aliases."""

from sqlglot import exp

from tailrace.plan.plans import Emit
from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.uses import Use, use_of
from tailrace.sql.rules import liveness


def query_of(item: exp.Expr) -> exp.Expr | None:
    """Return the query of a subquery, or of an inline derived stream that the user wrote."""
    inline = use.inline if (use := Use.of(item)) else None
    if inline is None or inline.written is None:
        return clauses.inner_query(item)
    liveness.mark_live(inline.written, needs_stream=True)
    return inline.written


def emit_written(item: exp.Expr) -> Emit | None:
    return use.inline.emit if (use := Use.of(item)) and use.inline else None


def identity_of(item: exp.Expr) -> object:
    if (query := query_of(item)) is None:
        use = use_of(item)
        return use.inline.identity if use.inline and use.inline.identity else use.relation.oid
    live = clauses.live_tables(query := query.copy())
    streams = tuple((identity_of(each), use_of(each).window) for each in live)
    for table in live:
        table.set("this", trees.name("live"))
    filters = [condition.copy() for each in live if (condition := use_of(each).filter)]
    whole = exp.Tuple(expressions=[query, *filters])
    numbers = {alias.name: str(number) for number, alias in enumerate(whole.find_all(exp.TableAlias))}
    for node in whole.find_all(exp.TableAlias, exp.Column):
        if node.text(key := "table" if isinstance(node, exp.Column) else "this") in numbers:
            node.set(key, trees.name(numbers[node.text(key)]))
    return trees.to_sql(whole), streams, emit_written(item)
