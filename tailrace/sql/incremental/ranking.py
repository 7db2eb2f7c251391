"""What depends on the order of rows: OVER, LIMIT and OFFSET."""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.duck.quoting import identifier
from tailrace.plan.circuit import Direction
from tailrace.plan.plans import GROUP
from tailrace.sql.bound import clauses, kinds, trees
from tailrace.sql.incremental import values
from tailrace.sql.incremental.relations import First, Project, Regroup, Relation, SortKey, Union


def direction_of(ordered: exp.Expr) -> Direction:
    return Direction(bool(ordered.args.get("desc")), bool(ordered.args.get("nulls_first")))


def sort_keys(order: Sequence[exp.Expr]) -> list[SortKey]:
    """Take the translated keys of an ORDER BY."""
    return [SortKey(values.equality_key(each.this), direction_of(each)) for each in order if each.find(exp.Column)]


def limited(
    rows: Relation, by: Sequence[exp.Expr], order: Sequence[SortKey], offset: int, limit: int | None
) -> Relation:
    """OFFSET 2 LIMIT 3  ->  the first 5, less the first 2"""
    upper = rows if limit is None else First(rows, by, order, offset + limit)
    return Union((1, upper), (-1, First(rows, by, order, offset)), keys=rows.keys) if offset else upper


def with_overs(rows: Relation, keys: Sequence[exp.Expr], overs: Sequence[exp.Expr]) -> tuple[Relation, list[exp.Expr]]:
    """Take translated calls, and return a column for each. `keys` are the domain's, which part the rows too."""
    columns, by_partition = list(map(values.column_for, overs)), dict[tuple[exp.Expr, ...], list[int]]()
    for place, over in enumerate(overs):
        by_partition.setdefault(tuple(over.args.get("partition_by") or ()), []).append(place)
    for partition, places in by_partition.items():
        calls = [(columns[place], _within_group(overs[place])) for place in places]
        rows = Regroup(rows, [*keys, *(values.equality_key(each) for each in _parts(partition))], calls, folds=False)
    return rows, columns


def with_rank_limit(rows: Relation, conditions: Sequence[exp.Expr]) -> Relation:
    """row_number() OVER (...) <= 3  ->  the same over just each group's first 3 rows"""
    if not (isinstance(rows, Regroup) and len(rows.calls) == 1 and not rows.folds):
        return rows
    [(column, over)] = rows.calls
    limits = [limit for each in conditions if (limit := _upper_limit(each, column)) is not None]
    if trees.function_name(trees.core_of(over)) != "row_number" or not limits:
        return rows
    first = First(rows.input, rows.by, sort_keys(clauses.order_keys(over)), max(min(limits), 0))
    if min(limits) == 1:
        return Project.extending(first, [(column, exp.Literal.number(1))])
    return Regroup(first, rows.by, rows.calls, folds=False)


def _upper_limit(condition: exp.Expr, column: exp.Expr) -> int | None:
    if not isinstance(condition, exp.EQ | exp.LT | exp.LTE | exp.GT | exp.GTE):
        return None
    one, other = kinds.bare(condition.this), kinds.bare(condition.expression)
    if isinstance(condition, exp.GT | exp.GTE) or (isinstance(condition, exp.EQ) and other == column):
        one, other = other, one
    if one != column or not (isinstance(other, exp.Literal) and other.is_int):
        return None
    return int(other.name) - isinstance(condition, exp.LT | exp.GT)


def _parts(partition: Sequence[exp.Expr]) -> list[exp.Expr]:
    """PARTITION BY (a, b)  ->  PARTITION BY a, b"""
    bare = map(kinds.bare, partition)
    return [part for each in bare for part in (_parts(each.expressions) if isinstance(each, exp.Tuple) else [each])]


def _within_group(over: exp.Expr) -> exp.Expr:
    (over := over.copy()).set("partition_by", [trees.raw(identifier(GROUP))])
    return over
