"""Choosing an order for inner joins, and the keys of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlglot import exp

from tailrace.plan import circuit
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark, Note
from tailrace.sql.incremental import values
from tailrace.sql.incremental.ranking import with_rank_limit
from tailrace.sql.incremental.relations import Filter, Join, JoinKey, Relation, Threshold, has_one_partner

# For each: whether its left side must be above its right, and strictly so.
_ORDERS: dict[type, tuple[bool, bool]] = {
    exp.GT: (True, True),
    exp.GTE: (True, False),
    exp.LT: (False, True),
    exp.LTE: (False, False),
}


@dataclass(frozen=True)
class OnlyRises(Note):
    """A single row's column that never goes back, as now() does not."""


def conjuncts(condition: exp.Expr) -> list[exp.Expr]:
    """Return terms that must all be true, as many as it can.

    x BETWEEN a AND b           ->  x >= a, x <= b
    (a AND b) OR (a AND c)      ->  a, (a AND b) OR (a AND c)
    """
    found: list[exp.Expr] = []
    for term in map(kinds.bare, trees.conjuncts(condition)):
        if isinstance(term, exp.Between) and not term.args.get("symmetric") and not values.is_unrepeatable(term.this):
            value, low, high = (exp.Paren(this=term.args[key].copy()) for key in ("this", "low", "high"))
            found += [exp.GTE(this=value, expression=low), exp.LTE(this=value.copy(), expression=high)]
            continue
        if isinstance(term, exp.Or) and not term.find(exp.Query) and not values.is_unrepeatable(term):
            first, *others = (list(map(kinds.bare, trees.conjuncts(each))) for each in term.flatten())
            found += [each for each in first if all(each in other for other in others)]
        found.append(term)
    return found


def joined(inputs: Sequence[Relation], conditions: Sequence[exp.Expr]) -> Relation:
    """Each condition is tested as early as it can be. Joins go as written, but those by a unique key come first."""
    pending = list(conditions)
    waiting = [_filtered(each, pending) for each in inputs]
    for single in [each for each in waiting if each.is_single]:
        own = [each for each in pending if values.names_in(each) & single.columns.keys()]
        for place, other in enumerate(waiting):
            if own and other is not single and all(_is_between(other, single, each) for each in own):
                waiting[place] = _join(other, single, pending)
                waiting.remove(single)
                break
    waiting.sort(key=lambda each: each.is_single)
    rows = waiting.pop(0)
    while waiting:
        waiting.remove(best := max(waiting, key=lambda each: _merit(rows, each, pending)))
        rows = _join(rows, best, pending)
    return rows


def join_key(condition: exp.Expr, left: Relation, right: Relation) -> JoinKey | None:
    if not isinstance(condition, exp.EQ | exp.NullSafeEQ) or (sides := _sides(condition, left, right)) is None:
        return None
    keys = sides if Mark.AS_STORED.is_on(condition) else comparable(*sides)
    return JoinKey(keys[0], keys[1], isinstance(condition, exp.NullSafeEQ))


def _merit(left: Relation, right: Relation, pending: list[exp.Expr]) -> tuple[bool, bool]:
    keys = [key for each in pending if (key := join_key(each, left, right))]
    is_unique = has_one_partner(right, [k.right for k in keys]) or has_one_partner(left, [k.left for k in keys])
    return bool(keys), is_unique


def _join(left: Relation, right: Relation, pending: list[exp.Expr]) -> Relation:
    keys = [(each, key) for each in pending if (key := join_key(each, left, right))]
    _take(pending, [each for each, _ in keys])
    orders = [(each, sides) for each in pending if type(each) in _ORDERS and (sides := _sides(each, left, right))]
    if keys or not (orders and right.is_single):
        return _filtered(Join(left, right, [key for _, key in keys]), pending)
    condition, (value, bound) = orders[0]
    _take(pending, [condition])
    (is_above, is_strict), is_flipped = _ORDERS[type(condition)], right.has(condition.this)
    keys_of = comparable(value, bound)
    how = circuit.Threshold(is_above != is_flipped, is_strict, bool(OnlyRises.of(bound)))
    return _filtered(Threshold((left, right), condition, *keys_of, how), pending)


def _filtered(rows: Relation, pending: list[exp.Expr]) -> Relation:
    _take(pending, own := list(filter(rows.has, pending)))
    return Filter(with_rank_limit(rows, own), own) if own else rows


def _take(pending: list[exp.Expr], taken: list[Any]) -> None:
    pending[:] = [each for each in pending if not any(each is other for other in taken)]


def _is_between(left: Relation, right: Relation, condition: exp.Expr) -> bool:
    return values.names_in(condition) <= left.columns.keys() | right.columns.keys()


def _sides(comparison: exp.Expr, left: Relation, right: Relation) -> tuple[exp.Expr, exp.Expr] | None:
    """Return its operand from each relation, if it has one from each."""
    one, other = kinds.bare(comparison.this), kinds.bare(comparison.expression)
    if any(isinstance(each, exp.Tuple | exp.Any | exp.All) or not each.find(exp.Column) for each in (one, other)):
        return None
    return next(((a, b) for a, b in ((one, other), (other, one)) if left.has(a) and right.has(b)), None)


def comparable(a: exp.Expr, b: exp.Expr) -> tuple[exp.Expr, exp.Expr]:
    """Give both the type in which DuckDB would compare them."""
    common = values.type_of(a)
    if common != values.type_of(b):
        common = values.type_of(exp.Coalesce(this=a.copy(), expressions=[b.copy()]))
    return values.equality_key(values.as_type(a, common)), values.equality_key(values.as_type(b, common))
