"""A DSTREAM's columns that are computed from the window's bounds.

Its rows were evaluated at the tick before, and the runtime restamps only columns that are a bound and no more. So the
rest are computed afterwards, over an inline derived stream.
"""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.plan.plans import Emit
from tailrace.sql.bound import clauses, printing, trees
from tailrace.sql.bound.lineage import ColumnLineage
from tailrace.sql.bound.query import BoundQuery, Planning, as_table
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.bound.scope import Output
from tailrace.sql.bound.uses import use_of
from tailrace.sql.rules import estimates
from tailrace.sql.rules.simplifying import flatten, selected_from


def compute_after_dstream(query: BoundQuery, planning: Planning) -> None:
    """SELECT DSTREAM window_end() - ts ...  ->  SELECT e - ts FROM (SELECT DSTREAM window_end() e, ts ...)"""
    if query.emit is not Emit.DSTREAM or planning.replaces:
        return
    alias, inner = planning.aliases.new("removed"), query.tree.copy()
    if not isinstance(inner, exp.Select):
        inner = selected_from(inner, f"{alias}#all")
    flatten(inner)
    _hoist_bounds(inner)
    row_wise, aliases = logical_plan(inner).is_row_wise, {item.alias for item, _ in clauses.from_items(inner)}
    lineage, outputs = ColumnLineage(inner), list(query.outputs)
    stale = [
        index
        for index, each in enumerate(inner.expressions)
        if lineage.depends(each, clauses.is_bound)
        and not isinstance(each.this, exp.Column)
        and not isinstance(lineage.origins(index)[0], exp.Placeholder)
        and not each.find(exp.Explode, exp.Table)
        and not any(node.name == estimates.SHED for node in each.find_all(exp.Anonymous))
        and (row_wise or not lineage.depends_on_rows(index))
    ]
    # Whether a subtotal has made a computed key NULL cannot be told from the bound.
    computed = [key for key in lineage.subtotalled if not isinstance(key, exp.Column | exp.Placeholder)]
    if not stale or any(lineage.depends(key, clauses.is_bound) for key in computed):
        return
    for key in clauses.order_keys(inner):
        if key.this.is_int and int(key.this.name) - 1 in stale:
            key.set("this", exp.Paren(this=inner.expressions[int(key.this.name) - 1].this.copy()))

    values = [exp.Paren(this=each.this.copy()) for each in inner.expressions]
    reads: list[tuple[exp.Expr, int]] = []
    for index, value in enumerate(values):
        if index not in stale:
            reads.append((value.this, index))
            continue
        # A constant holds its place, since ORDER BY and GROUP BY may name columns by number.
        inner.expressions[index].set("this", exp.Literal.number(0))
        outputs[index] = replace(outputs[index], duck_type="INTEGER", declared=None)
        for node in value.find_all(exp.Column, exp.Placeholder):
            if isinstance(node, exp.Placeholder) or node.text("table") in aliases:
                reads.append((node, len(outputs)))
                outputs.append(Output(label := f"#read{len(outputs)}", label, trees.given_type(node)))
                inner.append("expressions", trees.aliased(node.copy(), label))
    removed = replace(query, tree=inner, outputs=outputs, offset=None, limit=None)
    table = as_table(planning.make_stream(removed, alias), alias)
    for read, index in reads:
        read.replace(trees.column(alias, *use_of(table).columns[index]))
    selected = [trees.aliased(value.this, each.label) for value, each in zip(values, query.outputs, strict=True)]
    query.tree, query.emit = exp.Select(expressions=selected, from_=exp.From(this=table)), Emit.RSTREAM


def _hoist_bounds(select: exp.Expr) -> None:
    """Move what subqueries compute from the bounds up into this select list, unless a subtotal could make it NULL.

    SELECT age FROM (SELECT window_end() - ts AS age FROM ...)  ->  SELECT window_end() - ts FROM (SELECT ts FROM ...)
    """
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
            elif row_wise and not clauses.folds_any_branch(query):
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
        return isinstance(node, exp.Select | exp.Explode | exp.Window) or trees.is_aggregate(node)

    return not (any(map(stays, value.walk())) or trees.has_volatile(value))


def _as_type(value: exp.Expr, wanted: str) -> exp.Expr:
    return exp.Paren(this=value) if printing.type_of(value) == wanted else trees.cast(value, wanted)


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
