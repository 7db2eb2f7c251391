"""TABLESAMPLE, as a filter in a subquery.

FROM s < w > TABLESAMPLE BERNOULLI (10)  ->  FROM (SELECT * FROM s < w > WHERE lot(cqseq) < 10%)

A stream's row draws its lot once, so it is in the sample for all windows that hold it, and panes can keep it.
"""

import zlib
from collections.abc import Callable

from sqlglot import exp

from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Stream
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import Mark
from tailrace.sql.bound.scope import Scope
from tailrace.sql.bound.uses import Use, use_of
from tailrace.sql.postgres.arguments import constant_value

_LOTS = 1 << 62


def lot(seed: int) -> str:
    """Return a template that gives a cqseq a number that is as good as random."""
    return f"CAST(hash(xor(hash($1), CAST({seed} AS UBIGINT))) >> 2 AS BIGINT)"


def sampled(
    item: exp.Expr, clause: exp.Expr, scope: Scope, alias: str, bind: Callable[[exp.Expr], exp.Expr]
) -> exp.Expr:
    """Take a bound FROM item, which is the last in view, and bring the sample into view in its place."""
    position = trees.position_of(clause)
    if clause.text("method").upper() != "BERNOULLI":
        raise not_built("this kind of TABLESAMPLE", "Write TABLESAMPLE BERNOULLI (percent).", position)
    if not isinstance(item, exp.Table) or not Use.of(item):
        message = "TABLESAMPLE can only be applied to tables and streams"
        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, position=position)
    percent, seed = (
        constant_value(bind(given), types.DOUBLE, 100) if (given := clause.args.get(key)) else None
        for key in ("percent", "seed")
    )
    if percent is None or not 0 <= percent <= 100:
        raise SqlError(SqlState.INVALID_SAMPLE, "sample percentage must be between 0 and 100", position=position)
    if seed is None and clause.args.get("seed"):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, "the seed of REPEATABLE cannot be null", position=position)
    if isinstance(use_of(item).relation, Stream):
        template = lot(zlib.crc32(repr(item.alias if seed is None else seed).encode()))
        # An archive's row has no cqseq while it waits out the slack.
        template = f"CASE WHEN $1 IS NULL THEN CAST(random() * {_LOTS} AS BIGINT) ELSE {template} END"
        drawn = Mark.CANNOT_FAIL.put_on(trees.template(template, trees.column(item.alias, CQSEQ.name, "BIGINT")))
        condition = exp.LT(this=drawn, expression=exp.Literal.number(round(percent / 100 * _LOTS)))
    elif seed is None:
        condition = exp.LT(this=exp.Rand(), expression=exp.Literal.number(f"{percent / 100:.17f}"))
    else:
        raise not_built("REPEATABLE for a table", position=position)
    columns = [trees.aliased(trees.column(item.alias, label, kind), label) for label, kind in use_of(item).columns]
    for field in scope.sources[-1].fields:
        field.value.set("table", trees.name(alias))
    query = exp.Select(expressions=columns, from_=exp.From(this=item), where=exp.Where(this=condition))
    return exp.Subquery(this=query, alias=trees.table_alias(alias))
