"""Moving what subqueries compute from the window's bounds up into the outermost select list.

SELECT age FROM (SELECT window_end() - ts AS age FROM ...)  ->  SELECT window_end() - ts FROM (SELECT ts FROM ...)
"""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.lineage import ColumnLineage
from tailrace.sql.bound.relational import logical_plan


def hoist_bounds(select: exp.Expr) -> None:
    """A column that cannot be moved stays as it is. None can be moved past a subtotal, which would make it NULL."""
    lineage, row_wise = ColumnLineage(select), logical_plan(select).is_row_wise
    if any(lineage.depends(key, clauses.is_bound) for key in lineage.subtotalled):
        return

    def hoisted(value: exp.Expr, owner: exp.Expr) -> exp.Expr:
        holder, items = exp.Paren(this=value.copy()), {each[0].alias: each for each in clauses.from_items(owner)}
        for column in [each for each in holder.find_all(exp.Column) if each.table in items]:
            item, padded = items[column.table]
            if not lineage.depends(column, clauses.is_bound):
                continue
            if isinstance(item, exp.Values) and len(item.expressions) == 1:
                column.replace(clauses.listed_values(item, column.name)[0].copy())
            if not (query := clauses.inner_query(item)):
                continue
            index, branches = clauses.labels_of(item).index(column.name), clauses.branches(query)
            values = [hoisted(each.expressions[index].this, each) for each in branches]
            if not all(_can_move(each, lineage) for each in values):
                continue
            values = [_as_type(each, trees.given_type(column)) for each in values]
            if not (padded or values[0].find(exp.Column)) and all(each == values[0] for each in values):
                column.replace(values[0])
            elif row_wise and _takes_columns(query):
                column.replace(_by_branch(values, branches, item.alias))
        result: exp.Expr = holder.this
        return result

    for index, projection in enumerate(select.expressions):
        if row_wise or not lineage.depends_on_rows(index):
            projection.set("this", hoisted(projection.this, select))


def _can_move(value: exp.Expr, lineage: ColumnLineage) -> bool:
    def stays(node: exp.Expr) -> bool:
        if isinstance(node, exp.Column):
            return lineage.depends(node, clauses.is_bound) and not all(map(clauses.is_bound, lineage.follow(node)))
        return (
            isinstance(node, exp.Select | exp.Explode | exp.Window)
            or trees.is_aggregate(node)
            or trees.is_volatile(node)
        )

    return not any(map(stays, value.walk()))


def _as_type(value: exp.Expr, wanted: str) -> exp.Expr:
    return exp.Paren(this=value) if trees.type_of(value) == wanted else trees.cast(value, wanted)


def _takes_columns(query: exp.Expr) -> bool:
    """Do its rows stay the same with more columns?"""
    parts = query.walk(prune=lambda node: isinstance(node, exp.Select))
    queries = [each for each in parts if isinstance(each, exp.Select | exp.SetOperation)]
    return not any(map(clauses.folds_rows, queries))


def _by_branch(values: list[exp.Expr], branches: list[exp.Expr], alias: str) -> exp.Expr:
    """Pass up what the values read, and which branch made the row. That is NULL where an outer join pads."""

    def passed_up(each_branch: Sequence[exp.Expr], kind: str) -> exp.Expr:
        label = f"#hoisted{len(branches[0].expressions)}"
        for branch, own in zip(branches, each_branch, strict=True):
            branch.append("expressions", trees.aliased(own, label))
        return trees.column(alias, label, kind)

    for number, value in enumerate(values):
        for read in list(value.find_all(exp.Column)):
            kind = trees.given_type(read)
            own = [read.copy() if each == number else trees.cast(exp.Null(), kind) for each in range(len(branches))]
            read.replace(passed_up(own, kind))
    made_by = passed_up([exp.Literal.number(number) for number in range(len(branches))], "INTEGER")
    return exp.Case(ifs=[exp.If(this=made_by.eq(number), true=value) for number, value in enumerate(values)])
