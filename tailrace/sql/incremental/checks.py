"""Leaving out an outer row whose own part of a join's condition fails. Otherwise it would seem to have no partner.

a LEFT JOIN b ON a.ok AND b.k = a.text::integer     a's check is  CASE WHEN a.ok THEN a.text::integer END
"""

from collections.abc import Callable, Sequence

from sqlglot import exp

from tailrace.sql.bound import clauses, failing, kinds, trees
from tailrace.sql.bound.notes import Types, known_types
from tailrace.sql.incremental import joining, values
from tailrace.sql.incremental.blocks import Block, free_names
from tailrace.sql.incremental.relations import Filter, Relation

_KEYS = (exp.EQ, exp.NullSafeEQ)
_COMPARISONS = (*_KEYS, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)


def of_side(side: Relation, conditions: Sequence[exp.Expr]) -> list[exp.Expr]:
    """Take the translated conditions of a join."""
    return _checks(conditions, side.has)


def of_correlated(item: exp.Expr, block: Block) -> list[exp.Expr]:
    """Take a query, or a function in FROM, that may read the block's columns."""
    free = set(free_names(item))

    def is_outer(column: exp.Expr) -> bool:
        return (column.text("table"), column.name) in free

    query = clauses.inner_query(item) or item
    if where := query.args.get("where"):
        found = _checks(joining.conjuncts(where.this), is_outer)
    else:
        call = item.this if clauses.is_function(item) else None
        lists = [call.expressions[0] if trees.function_name(call) == "unnest" else call] if call else []
        found = [each for each in lists if _reads_only(each, is_outer) and failing.can_fail(each)]
    return list(map(block.translated, found))


def passing(rows: Relation, checks: Sequence[exp.Expr]) -> Relation:
    return Filter(rows, [after(checks, exp.true())]) if checks else rows


def after(checks: Sequence[exp.Expr], value: exp.Expr) -> exp.Expr:
    """Return the same value, but such that it fails where a check does."""
    if not checks:
        return value
    cases = [exp.If(this=exp.Paren(this=each.copy()).is_(exp.Null()), true=value.copy()) for each in checks]
    own = Types(described=values.type_of(value), declared=known_types(value).declared)
    return own.put_on(exp.Case(ifs=cases, default=value.copy()))


def _checks(conditions: Sequence[exp.Expr], is_outer: Callable[[exp.Expr], bool]) -> list[exp.Expr]:
    """Return what the join computes for each outer row, whichever partners it has."""
    guards = [each for each in conditions if _reads_only(each, is_outer)]
    shared = [each for each in conditions if each not in guards and any(map(is_outer, each.find_all(exp.Column)))]
    # Beside a key, another comparison is made only for the rows that the key pairs.
    compared = [each for each in shared if isinstance(each, _COMPARISONS if len(shared) == 1 else _KEYS)]
    operands = [kinds.bare(side) for each in compared for side in (each.this, each.expression)]
    operands = [each for each in operands if _reads_only(each, is_outer) and failing.can_fail(each)]
    if not guards:
        return operands
    guard = failing.guarded(exp.and_(*guards))
    checks: list[exp.Expr] = [exp.Case(ifs=[exp.If(this=guard.copy(), true=each.copy())]) for each in operands]
    return checks or [guard] * any(map(failing.can_fail, guards))


def _reads_only(value: exp.Expr, is_outer: Callable[[exp.Expr], bool]) -> bool:
    if value.find(exp.Query, exp.Tuple, exp.Any, exp.All, exp.Placeholder, exp.CurrentTimestamp):
        return False
    columns = list(value.find_all(exp.Column))
    return bool(columns) and all(map(is_outer, columns)) and not values.is_unrepeatable(value)
