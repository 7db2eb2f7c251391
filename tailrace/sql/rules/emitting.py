"""Rules that settle which rows a continuous query puts out."""

from dataclasses import replace

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.plans import Emit
from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.bound.uses import use_of


def limit_whole_stream(query: BoundQuery, planning: Planning) -> BoundQuery:
    """With no ORDER BY, the outermost LIMIT and OFFSET count the rows of all ticks together.

    SELECT v FROM s LIMIT 3  ->  SELECT v FROM s, ending after 3 rows
    """
    counts = take_tail(query.tree)
    return replace(query, offset=counts.get("offset"), limit=counts.get("limit"))


def settle_emit(query: BoundQuery, planning: Planning) -> BoundQuery:
    """Choose for a query that does not say what it emits. A REPLACE table takes each tick whole, whatever it says.

    SELECT v FROM s < VISIBLE 5 ROWS >  ->  SELECT ISTREAM v FROM s < VISIBLE 5 ROWS >
    """
    return replace(query, emit=Emit.RSTREAM if planning.replaces else query.emit or _default_emit(query.tree))


def skip_comparing_new_rows(query: BoundQuery, planning: Planning) -> BoundQuery:
    """Under NOW, each row of a linear query is new, so no tick needs comparing with the one before.

    SELECT ISTREAM v FROM s < NOW >  ->  SELECT RSTREAM v FROM s < NOW >
    """
    is_now = use_of(clauses.live_tables(query.tree)[0]).window.is_now
    if query.emit is Emit.ISTREAM and is_now and logical_plan(query.tree).is_linear:
        return replace(query, emit=Emit.RSTREAM)
    return query


def _default_emit(tree: exp.Expr) -> Emit:
    outer = (item for select in clauses.branches(tree) for item, _ in clauses.from_items(select))
    if any(clauses.is_live(item) and use_of(item).window.is_now for item in outer):
        return Emit.RSTREAM
    if all(use_of(table).window.is_eager for table in clauses.live_tables(tree)):
        return Emit.ISTREAM
    return Emit.RSTREAM if any(map(clauses.folds_rows, clauses.live_queries(tree))) else Emit.ISTREAM


def take_tail(tree: exp.Expr) -> dict[str, int]:
    """Remove and return the top-level LIMIT and OFFSET that, with no ORDER BY, count the rows of all ticks together."""
    counts: dict[str, int] = {}
    for key in () if tree.args.get("order") else ("offset", "limit"):
        if clause := tree.args.get(key):
            if clause.find(exp.Select, exp.Placeholder):
                raise not_built(f"in a continuous query, a {key.upper()} that is not a constant")
            count = calculator().query(f"SELECT CAST({trees.to_sql(clause.expression)} AS BIGINT)")[0][0].as_py()
            if count is not None:
                counts[key] = count
            tree.set(key, None)
    if any(count < 0 for count in counts.values()):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "LIMIT and OFFSET must not be negative")
    return counts
