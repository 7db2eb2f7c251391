"""A DSTREAM's columns that are computed from the window's bounds.

Its rows were evaluated at the tick before, and the runtime restamps only columns that are a bound and no more. So the
rest are computed afterwards, over an inline derived stream.
"""

from dataclasses import replace

from sqlglot import exp

from tailrace.plan.plans import Emit
from tailrace.sql.bound import clauses, trees
from tailrace.sql.bound.lineage import ColumnLineage
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.bound.scope import Output
from tailrace.sql.bound.uses import use_of
from tailrace.sql.rules import estimates, inline
from tailrace.sql.rules.emitting import take_tail
from tailrace.sql.rules.hoisting import hoist_bounds
from tailrace.sql.rules.simplifying import flatten, selected_from


def compute_after_dstream(query: BoundQuery, planning: Planning) -> BoundQuery:
    """SELECT DSTREAM window_end() - ts ...  ->  SELECT e - ts FROM (SELECT DSTREAM window_end() e, ts ...)"""
    if query.emit is not Emit.DSTREAM or planning.replaces:
        return query
    alias = planning.aliases.new("removed")
    tail = take_tail(inner := query.tree.copy())
    if not isinstance(inner, exp.Select):
        inner = selected_from(inner, f"{alias}#all")
    flatten(inner)
    hoist_bounds(inner)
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
        return query
    for key in inner.args["order"].expressions if inner.args.get("order") else []:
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
    table = inline.as_table(planning.make_stream(replace(query, tree=inner, outputs=outputs), alias), alias)
    for read, index in reads:
        read.replace(trees.column(alias, *use_of(table).columns[index]))
    outer = exp.Select(
        expressions=[trees.aliased(value.this, each.label) for value, each in zip(values, query.outputs, strict=True)],
        from_=exp.From(this=table),
    )
    for key, clause in (("limit", exp.Limit), ("offset", exp.Offset)):
        outer.set(key, clause(expression=exp.Literal.number(tail[key])) if key in tail else None)
    return replace(query, tree=outer, emit=Emit.RSTREAM)
