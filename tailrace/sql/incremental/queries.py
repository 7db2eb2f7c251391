"""A bound query as a circuit, clause by clause."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.duck.connection import calculator
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.circuit import ASCENDING, Circuit
from tailrace.sql.bound import clauses, failing, kinds, printing, trees
from tailrace.sql.bound.uses import CteUse
from tailrace.sql.incremental import from_items, grouping, joining, ranking, reducing, subqueries, values
from tailrace.sql.incremental.blocks import Block, Domain, Result, Sources
from tailrace.sql.incremental.calls import Calls
from tailrace.sql.incremental.relations import First, Project, SortKey, Union
from tailrace.sql.incremental.steps import Rows, Steps

# By the operation and whether it is DISTINCT: how many copies a row has, given its counts on the left and right.
_COPIES = {
    ("intersect", True): "least($1, $2, 1)",
    ("intersect", False): "least($1, $2)",
    ("except", True): "CASE WHEN $2 = 0 THEN 1 ELSE 0 END",
    ("except", False): "greatest($1 - $2, 0)",
}
_MOST_ROWS = 2**60
TIMES = ("TIMESTAMP", "TIMESTAMP WITH TIME ZONE", "DATE")


def circuit_of(query: exp.Expr, duck_types: Sequence[str], sources: Sources) -> Circuit:
    """The result has the query's first columns, in these types."""
    planner = QueryPlanner(sources)
    result = planner.query(_with_ctes_in_line(query), Domain(planner))
    wanted = [values.as_type(value, kind) for value, kind in zip(result.values, duck_types, strict=False)]
    rows, steps = result.block.rows(), Steps()
    rows.want(wanted)
    last = Rows(rows.select(steps, wanted), wanted)
    for place, value in sorted(enumerate(wanted), key=lambda each: values.type_of(each[1]) not in TIMES):
        if horizon := rows.horizon(value):
            return _with_keys(steps.leading_to(steps.result(last, place, horizon)), rows.keys, wanted)
    return _with_keys(steps.leading_to(last.step), rows.keys, wanted)


def _with_keys(circuit: Circuit, keys: Sequence[set[str]], shown: Sequence[exp.Expr]) -> Circuit:
    places = {value.name: place for place, value in enumerate(map(kinds.bare, shown)) if isinstance(value, exp.Column)}
    own = tuple(frozenset(places[name] for name in key) for key in keys if key <= places.keys())
    return (*circuit[:-1], replace(circuit[-1], keys=own))


class QueryPlanner:
    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    def subquery(self, node: exp.Expr, block: Block) -> exp.Expr | None:
        return subqueries.answer(node, block)

    def query(self, query: exp.Expr, domain: Domain) -> Result:
        query = clauses.inner_query(query) or query
        result = self._set_operation(query, domain) if isinstance(query, exp.SetOperation) else _select(query, domain)
        return _limited(query, result) if clauses.is_limited(query) else result

    def _set_operation(self, query: exp.SetOperation, domain: Domain) -> Result:
        sides = [self.query(side, domain) for side in (query.this, query.expression)]
        keys, side_column = list(map(values.column_for, domain.columns)), values.new_column("BOOLEAN", "left")
        columns = [
            values.new_column("VARCHAR" if kind == '"NULL"' else kind, values.shown([value]), value)
            for value, kind in zip(sides[0].values, printing.describe(query), strict=True)
        ]
        terms = []
        for side in sides:
            given = zip([*keys, *columns], [*side.block.keys, *side.values], strict=True)
            terms.append((1, Project(side.block.rows(), [*given, (side_column, exp.Boolean(this=side is sides[0]))])))
        block, is_distinct = domain.over(Union(*terms), keys), bool(query.args.get("distinct"))
        if isinstance(query, exp.Union):
            return grouping.grouped(block, columns) if is_distinct else Result(block, columns)

        def copies(calls: Calls) -> list[exp.Expr]:
            counts = calls.count(side_column), calls.count(exp.not_(side_column))
            return [trees.template(_COPIES[query.key, is_distinct], *counts)]

        result = grouping.grouped(block, columns, copies)
        if is_distinct:
            result.block.conditions.append(exp.Paren(this=result.values.pop()) > 0)
        else:
            result.block.extend([exp.Explode(this=trees.call("range", result.values.pop()))])
        return result


def _select(select: exp.Expr, domain: Domain) -> Result:
    select, merge = reducing.reduced(select, domain.planner)
    block, has_one_row = domain.start(), False
    where = joining.conjuncts(clause.this) if (clause := select.args.get("where")) else []
    from_items.add_from(block, select, where)
    from_items.require_all(block, where)
    distinct, having, qualify = (select.args.get(key) for key in ("distinct", "having", "qualify"))
    picks = distinct.args.get("on") if distinct else None
    order = clauses.order_keys(select) if picks or clauses.is_limited(select) else []
    shown = [*select.expressions, *order, *filter(None, (picks, qualify))]
    if trees.is_grouped(select):
        result = grouping.group(select, block, [*shown, *filter(None, [having])], merge)
        block, has_one_row = result.block, result.has_one_row and not (having or qualify)
        from_items.require_all(block, joining.conjuncts(having.this) if having else [])
    if overs := _outermost(shown, exp.Window):
        calls = [_with_row_values(grouping.with_arguments(each, block), block) for each in overs]
        rows, columns = ranking.with_overs(block.rows(), block.keys, calls)
        block.inputs = [rows]
        block.computed |= dict(zip(overs, map(grouping.like, calls, columns), strict=True))
    if qualify:
        block.require(qualify.this)
    has_sets = _add_sets(block, [*select.expressions, *clauses.order_keys(select)] if order else select.expressions)
    result = Result(block, [block.value(each.this) for each in select.expressions], has_one_row and not has_sets)
    if picks:
        by = [values.equality_key(_by_number(each, result)) for each in picks.expressions]
        order_keys = _order_of(select, result)
        block.inputs = [First(block.rows(), [*block.keys, *by], order_keys, 1)]
    elif distinct:
        return grouping.grouped(block, result.values)
    return result


def _with_row_values(over: exp.Expr, block: Block) -> exp.Expr:
    """Compute first the arguments and sort keys that may fail, so that a bad row does not cost its partition."""
    only = next((each.expression.this for each in over.find_all(exp.Filter)), None)
    given = [(each, only) for each in trees.core_of(over).iter_expressions()]
    given += [(each.this, None) for each in clauses.order_keys(over)] + [(only, None)] * bool(only)
    for node, condition in given:
        if isinstance(node, exp.Func | exp.Binary | exp.Unary) and node.find(exp.Column) and failing.can_fail(node):
            value = node.copy() if condition is None else values.when(condition, node)
            node.replace(block.extend([value])[0].copy())
    return over


def _outermost(parts: Sequence[exp.Expr], kind: type[exp.Expr]) -> list[exp.Expr]:
    nodes = (node for part in parts for node in part.walk(prune=lambda each: isinstance(each, exp.Query | kind)))
    return list(dict.fromkeys(node for node in nodes if isinstance(node, kind)))


def _add_sets(block: Block, parts: Sequence[exp.Expr]) -> bool:
    """Functions that return sets run side by side, after any that are inside them. Return whether there are any."""
    own = [
        node for part in parts for node in part.walk(prune=lambda e: isinstance(e, exp.Query) or e in block.computed)
    ]
    sets = list(dict.fromkeys(node for node in own if isinstance(node, exp.Explode) and node not in block.computed))
    has_sets = bool(sets)
    while sets:
        level = [each for each in sets if not any(node in sets for node in each.this.walk())]
        columns = block.extend([exp.Explode(this=block.value(each.this)) for each in level])
        block.computed |= {node: grouping.like(node, column) for node, column in zip(level, columns, strict=True)}
        sets = [each for each in sets if each not in level]
    return has_sets


def _limited(query: exp.Expr, result: Result) -> Result:
    block, order = result.block, _order_of(query, result)
    counts = [clause and clause.expression for clause in map(query.args.get, ("offset", "limit"))]
    if not any(each.find(exp.Column, exp.Query) or trees.has_volatile(each) for each in counts if each):
        offset, limit = map(_count, counts)
        block.inputs = [ranking.limited(block.rows(), block.keys, order, offset or 0, limit)]
        return Result(block, result.values)
    ordered = [exp.Ordered(this=key.copy(), desc=way.is_descending, nulls_first=way.nulls_first) for key, way in order]
    number = exp.Window(this=exp.RowNumber(), order=exp.Order(expressions=ordered) if order else None, over="OVER")
    rows, [place] = ranking.with_overs(block.rows(), block.keys, [number])
    block.inputs, template = [rows], "$1 - coalesce($2, 0) BETWEEN 1 AND coalesce($3, $1)"
    given = [trees.cast(block.value(each) if each else exp.Null(), "BIGINT") for each in counts]
    block.conditions.append(trees.template(template, place.copy(), *given))
    return Result(block, result.values)


def _order_of(query: exp.Expr, result: Result) -> list[SortKey]:
    """Ties go by all that the query shows, so that which rows it gives does not depend on which columns are read."""
    keys = [key.copy() for key in clauses.order_keys(query)]
    for key in keys:
        key.set("this", _by_number(key.this, result).copy())
    order = ranking.sort_keys(keys)
    sorted_by = [each.value for each in order]
    return order + [SortKey(each, ASCENDING) for each in values.columns_in(result.values) if each not in sorted_by]


def _by_number(key: exp.Expr, result: Result) -> exp.Expr:
    return result.values[int(key.name) - 1] if isinstance(key, exp.Literal) and key.is_int else result.block.value(key)


def _count(node: exp.Expr | None) -> int | None:
    count: int | None = (
        calculator().query(f"SELECT CAST({printing.to_sql(node or exp.Null())} AS BIGINT)")[0][0].as_py()
    )
    if count is not None and count < 0:
        raise SqlError(SqlState.INVALID_LIMIT, "LIMIT and OFFSET must not be negative")
    return count and min(count, _MOST_ROWS)


def _with_ctes_in_line(query: exp.Expr) -> exp.Expr:
    """Equal steps are made once, so a WITH query that is used twice is still computed once, as a rule."""
    holder = exp.Paren(this=query.copy())
    while clause := next((each for each in reversed(list(holder.find_all(exp.With)))), None):
        owner, ctes = clause.parent, clause.pop().expressions
        assert owner
        for cte in reversed(ctes):
            if any(CteUse.of(table) and table.name == cte.alias for table in cte.find_all(exp.Table)):
                raise not_built("in a live view, a recursive query", "An active table can run one at each tick.")
            uses = [table for table in owner.find_all(exp.Table) if CteUse.of(table) and table.name == cte.alias]
            if len(uses) > 1 and any(values.draws(each) and trees.is_volatile(each) for each in cte.walk()):
                raise not_built("in a live view, a WITH query that is left to chance and is used twice")
            for table in uses:
                table.replace(
                    exp.Subquery(this=cte.this.copy(), alias=table.args["alias"], joins=table.args.get("joins"))
                )
    result: exp.Expr = holder.this.pop()
    return result
