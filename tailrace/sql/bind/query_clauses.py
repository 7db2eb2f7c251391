"""Rewrites of a query's clauses that need no names resolved."""

from sqlglot import exp

from tailrace.duck.quoting import raising
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.notes import BoundCall, Mark
from tailrace.sql.bound.scope import Labels, Output
from tailrace.sql.bound.uses import stream_tables
from tailrace.sql.parse.query import EmitClause
from tailrace.sql.rules.simplifying import selected_from

TAIL = ("with_", "order", "limit", "offset")
# Of a row's rank, the count and the offset. The last row that is counted must be there to tie with.
_KEPT_WITH_TIES = (
    f"CASE WHEN $2 < 0 THEN {raising(SqlState.INVALID_LIMIT, 'LIMIT must not be negative')} "
    "ELSE $2 IS NULL OR $2 > 0 AND $1 - coalesce(CAST($3 AS BIGINT), 0) <= $2 END"
)


def as_select(node: exp.Expr) -> exp.Expr:
    """VALUES ... ORDER BY x, or (query) ORDER BY x, as a query that has that tail. The caller adds the rows."""
    tail = {key: node.args[key].pop() for key in TAIL if node.args.get(key)}
    inner = node.this.unnest() if isinstance(node, exp.Subquery) else None
    clashing = (*tail, "limit", "offset")
    if isinstance(inner, exp.Select | exp.SetOperation) and not any(map(inner.args.get, clashing)):
        for key, clause in tail.items():
            inner.set(key, clause)
        return inner
    if isinstance(node, exp.Values):
        return exp.Select(**tail)
    select = exp.Select(expressions=[exp.Star()], from_=exp.From(this=exp.Subquery(this=node.this)), **tail)
    # ISTREAM and its kin are for the whole, and would otherwise make the inner query a stream.
    if emit := EmitClause.take_from(clauses.branches(node.this)[0]):
        emit.put_on(select)
    return select


def select_from_recursive(alias: exp.TableAlias, body: exp.Expr) -> exp.Expr:
    """Return a recursive WITH query as a subquery that stands alone, which an inline derived stream needs."""
    clause = exp.With(expressions=[exp.CTE(this=body, alias=alias.copy())], recursive=True)
    Mark.STANDS_ALONE.put_on(clause)
    return exp.Select(expressions=[exp.Star()], from_=exp.From(this=exp.Table(this=alias.this.copy())), with_=clause)


def drop_unused_ctes(query: exp.Expr) -> None:
    """In a bound query. The streams in a WITH query whose every use has a window must not make this one tick."""
    if not (clause := query.args.get("with_")):
        return
    for cte in reversed(list(clause.expressions)):
        own = {id(table) for table in cte.find_all(exp.Table)}
        is_used = any(table.name == cte.alias and id(table) not in own for table in query.find_all(exp.Table))
        if not is_used and stream_tables(cte):
            (cte if len(clause.expressions) > 1 else clause).pop()


def inline_named_windows(select: exp.Select) -> None:
    """f() OVER w ... WINDOW w AS (ORDER BY a)  ->  f() OVER (ORDER BY a)"""
    definitions, named = select.args.pop("windows", None) or [], dict[str, exp.Expr]()
    for window in [*definitions, *(node for node in trees.own_nodes(select) if isinstance(node, exp.Window))]:
        if base := window.args.pop("alias", None):
            if base.name not in named:
                message = f'window "{base.name}" does not exist'
                raise SqlError(SqlState.UNDEFINED_OBJECT, message, position=trees.position_of(base))
            for key, value in named[base.name].copy().args.items():
                if key in ("partition_by", "order", "spec") and not window.args.get(key):
                    window.set(key, value)
        if isinstance(window.this, exp.Identifier):
            named[window.name] = window


def output_index(key: exp.Expr, outputs: list[Output], projections: list[exp.Expr] | None) -> int | None:
    if isinstance(key, exp.Literal) and key.is_int:
        if not 1 <= int(key.name) <= len(outputs):
            message = f"position {key.name} is not in select list"
            raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message, position=trees.position_of(key))
        return int(key.name) - 1
    if not isinstance(key, exp.Column) or key.table:
        return None
    found = [index for index, output in enumerate(outputs) if output.name == key.name]
    if any(projections is None or projections[index].this != projections[found[0]].this for index in found[1:]):
        raise SqlError(SqlState.AMBIGUOUS_COLUMN, f'"{key.name}" is ambiguous', position=trees.position_of(key))
    return found[0] if found else None


def force_aggregation(select: exp.Select) -> None:
    """advance_agg and wtime become constants, but must still fold their query's rows into one."""
    calls = filter(None, map(BoundCall.of, trees.own_nodes(select)))
    if any(call.is_aggregate for call in calls) and not trees.is_grouped(select):
        always = exp.GTE(this=exp.Count(this=exp.Star()), expression=exp.Literal.number(0))
        select.set("having", exp.Having(this=always))


def with_ties(query: exp.Expr, aliases: Labels) -> exp.Expr:
    """DuckDB lacks WITH TIES.

    ... ORDER BY a OFFSET 1 LIMIT 3  ->  ... QUALIFY rank() OVER (ORDER BY a) <= 1 + 3 ORDER BY a OFFSET 1
    """
    order, counts = query.args["order"], filter(None, map(query.args.get, ("limit", "offset")))
    if any(trees.is_volatile(node) for each in counts for node in each.walk()):
        raise not_built("a volatile count or offset under WITH TIES")
    is_plain = isinstance(query, exp.Select) and not query.args.get("distinct")
    is_plain &= not any(map(trees.is_volatile, query.walk()))
    if not is_plain or any(part.find(exp.Window, exp.Explode) for part in (*query.expressions, order)):
        # Its rows exist only after the place where QUALIFY would act.
        query = selected_from(query, aliases.new("ties"))
    keys = [key.copy() for key in query.args["order"].expressions]
    for key in keys:
        if key.this.is_int:
            key.set("this", query.expressions[int(key.this.name) - 1].this.copy())
    rank = exp.Window(this=trees.call("rank"), order=exp.Order(expressions=keys), over="OVER")
    count = trees.cast(query.args.pop("limit").expression, "BIGINT")
    skipped = offset.expression.copy() if (offset := query.args.get("offset")) else exp.Literal.number(0)
    kept = trees.template(_KEPT_WITH_TIES, rank, count, skipped)
    query.set("qualify", exp.Qualify(this=kept))
    return query
