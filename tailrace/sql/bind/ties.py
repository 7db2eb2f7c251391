"""FETCH FIRST ... WITH TIES, which DuckDB lacks."""

from sqlglot import exp

from tailrace.duck.quoting import raising
from tailrace.model.errors import SqlState, not_built
from tailrace.sql.bound import trees
from tailrace.sql.bound.scope import Labels
from tailrace.sql.rules.simplifying import selected_from

# Of a row's rank, the count and the offset. The last row that is counted must be there to tie with.
_KEPT = (
    f"CASE WHEN $2 < 0 THEN {raising(SqlState.INVALID_LIMIT, 'LIMIT must not be negative')} "
    "ELSE $2 IS NULL OR $2 > 0 AND $1 - coalesce(CAST($3 AS BIGINT), 0) <= $2 END"
)


def with_ties(query: exp.Expr, aliases: Labels) -> exp.Expr:
    """... ORDER BY a OFFSET 1 LIMIT 3  ->  ... QUALIFY rank() OVER (ORDER BY a) <= 1 + 3 ORDER BY a OFFSET 1"""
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
    kept = trees.template(_KEPT, rank, count, skipped)
    query.set("qualify", exp.Qualify(this=kept))
    return query
