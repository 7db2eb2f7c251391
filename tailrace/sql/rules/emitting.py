"""Rules that settle which rows a continuous query puts out."""

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.plans import Emit
from tailrace.sql.bound import clauses, printing
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.bound.uses import use_of


def limit_whole_stream(query: BoundQuery, planning: Planning) -> None:
    """With no ORDER BY, the outermost LIMIT and OFFSET count the rows of all ticks together.

    SELECT v FROM s LIMIT 3  ->  SELECT v FROM s, ending after 3 rows
    """
    if query.tree.args.get("order"):
        return
    query.offset, query.limit = _take_count(query.tree, "offset"), _take_count(query.tree, "limit")
    if min(query.offset or 0, query.limit or 0) < 0:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "LIMIT and OFFSET must not be negative")


def settle_emit(query: BoundQuery, planning: Planning) -> None:
    """Choose for a query that does not say what it emits. A REPLACE table takes each tick whole, whatever it says.

    SELECT v FROM s < VISIBLE 5 ROWS >  ->  SELECT ISTREAM v FROM s < VISIBLE 5 ROWS >
    """
    query.emit = Emit.RSTREAM if planning.replaces else query.emit or _default_emit(query.tree)


def skip_comparing_new_rows(query: BoundQuery, planning: Planning) -> None:
    """Under NOW, each row of a linear query is new, so no tick needs comparing with the one before.

    SELECT ISTREAM v FROM s < NOW >  ->  SELECT RSTREAM v FROM s < NOW >
    """
    is_now = use_of(clauses.live_tables(query.tree)[0]).window.is_now
    if query.emit is Emit.ISTREAM and is_now and logical_plan(query.tree).is_linear:
        query.emit = Emit.RSTREAM


def _default_emit(tree: exp.Expr) -> Emit:
    outer = (item for select in clauses.branches(tree) for item, _ in clauses.from_items(select))
    if any(clauses.is_live(item) and use_of(item).window.is_now for item in outer):
        return Emit.RSTREAM
    if all(use_of(table).window.is_eager for table in clauses.live_tables(tree)):
        return Emit.ISTREAM
    return Emit.RSTREAM if any(map(clauses.folds_rows, clauses.live_queries(tree))) else Emit.ISTREAM


def _take_count(tree: exp.Expr, key: str) -> int | None:
    if not (clause := tree.args.get(key)):
        return None
    tree.set(key, None)
    if clause.find(exp.Select, exp.Placeholder):
        raise not_built(f"in a continuous query, a {key.upper()} that is not a constant")
    count: int | None = calculator().query(f"SELECT CAST({printing.to_sql(clause.expression)} AS BIGINT)")[0][0].as_py()
    return count
