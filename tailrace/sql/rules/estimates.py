"""Queries over streams that shed: weighted aggregates, and window_shed().

Under SUMMARIZE a row that is kept has a weight: one for itself, and one for each shed row that it stands for. So one
pass gives the exact result for the kept rows plus the estimate for the others, through filters, inner joins and groups.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from sqlglot import exp

from tailrace.duck import numeric_forms
from tailrace.functions.signature import PREFIX
from tailrace.model import types
from tailrace.model.definitions import WEIGHT
from tailrace.model.errors import not_built
from tailrace.model.times import FOREVER
from tailrace.plan.plans import Strata
from tailrace.plan.windows import Landmark, LastRows, Now, Range, Unbounded, Window
from tailrace.sql.bound import clauses, kinds, nesting, printing, trees
from tailrace.sql.bound.lineage import ColumnLineage
from tailrace.sql.bound.notes import ExactAggregate, Mark
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.bound.uses import change_use, use_of
from tailrace.sql.rules.liveness import raw_streams
from tailrace.sql.rules.partials import is_number

SHED = f"{PREFIX}shed"


def weigh_aggregates(query: BoundQuery, planning: Planning) -> None:
    """Count each row by its weight, and note what the streams that summarise should be sampled by.

    count(*), sum(x), avg(x)  ->  sum(w), sum(x * w), sum(x * w) / sum(w)
    """
    tree = query.tree
    if not (weighted := list(filter(_has_weights, clauses.live_tables(tree)))):
        return
    keys, conditions, measures = list[exp.Expr](), list[exp.Expr](), list[exp.Expr]()
    lineage = ColumnLineage(tree)
    for select in list(tree.find_all(exp.Select)):
        calls = list(filter(_can_be_estimated, trees.own_nodes(select)))
        if calls and (weight := _weight(select)) is not None:
            keys += [each.copy() for each in select.args["group"].expressions] if select.args.get("group") else []
            conditions += [each.copy() for each in select.find_all(exp.Where)]
            conditions += [each.args["on"].copy() for each in select.find_all(exp.Join) if each.args.get("on")]
            measures += [each.this.copy() for each in calls if not isinstance(each, exp.Count)]
            for call in calls:
                _estimate(call, weight)
    strata = tuple(_strata(table, keys + conditions, measures, lineage) for table in weighted)
    query.shedding = replace(query.shedding, strata=strata)


def count_shed(query: BoundQuery, planning: Planning) -> None:
    """Give window_shed() its meaning, and note the stream and the grain of each log that it reads.

    window_shed()  ->  the sum, over the raw streams that shed, of their logs between the window's bounds
    """
    if not (calls := [node for node in query.tree.find_all(exp.Anonymous) if node.this == SHED]):
        return
    catalog, live = planning.context.catalog, [use_of(table) for table in clauses.live_in_order(query.tree)]
    windows: dict[int, list[Window]] = {}
    for use in live:
        for oid in filter(catalog.sheds, sorted(raw_streams(use, catalog))):
            if use.stream.stamped_at_end and not use.window.ticks_by_time:
                hint = "Call it in the query that has the time window, and pass that column on."
                raise not_built("window_shed() for single rows that are results of time windows", hint)
            windows.setdefault(oid, []).append(use.window)
    logs, terms = [], []
    for oid, own in windows.items():
        logs.append((oid, grain := math.gcd(*(each.grain for each in own))))
        starts = ", ".join(_start(each, is_first=each == live[0].window) for each in own)
        past_end = 0 if all(each.ticks_by_time for each in own) else 1
        terms.append(f"{SHED}({oid}, {grain}, least({starts}), epoch_us($2) + {past_end})")
    for call in calls:
        bounds = [each.copy() for each in call.find_all(exp.Placeholder, bfs=False)]
        total = trees.template(" + ".join(terms), *bounds) if terms else trees.cast(exp.Literal.number(0), "BIGINT")
        call.replace(total)
    query.shedding = replace(query.shedding, shed_logs=tuple(logs))


def pass_weight_on(tree: exp.Expr) -> bool:
    """Add the weight as the last column of a subquery that is to be a stream, if it only passes on rows."""
    table = clauses.live_tables(tree)[0]
    if not (logical_plan(tree).is_linear and use_of(table).window.is_now and WEIGHT in use_of(table).stream.columns):
        return False
    change_use(table, passes_weight=True)
    return _passes_weight(tree)


def _start(window: Window, is_first: bool) -> str:
    """The bounds, $1 and $2, are those of the query's first window. Another's start is taken from its length."""
    if not is_first and isinstance(window.extent, Range | Landmark | Unbounded):
        return f"epoch_us($2) - {window.length}" if window.length else str(-FOREVER)
    return f"coalesce(epoch_us($1), {-FOREVER})"


def shed_call(start: exp.Expr, end: exp.Expr) -> exp.Expr:
    """Return what stands for window_shed() until it is known which streams are live."""
    bounds = (trees.call("epoch_us", each) for each in (start, end))
    return kinds.declare(trees.call(SHED, exp.Literal.number(0), exp.Literal.number(0), *bounds), types.BIGINT)


def _strata(table: exp.Table, keys: list[exp.Expr], measures: list[exp.Expr], lineage: ColumnLineage) -> Strata:
    use = use_of(table)
    own = {column.name for column in use.stream.columns} - {use.stream.time_column}

    def names(nodes: list[exp.Expr]) -> tuple[str, ...]:
        read = (column for node in nodes for column in _columns(node, lineage) if column.table == table.alias)
        return tuple(dict.fromkeys(column.name for column in read if column.name in own))

    return Strata(use.stream.oid, use.window.grain, names(keys), names(measures))


def _has_weights(table: exp.Expr) -> bool:
    """A window of so many rows is full whatever was shed."""
    is_by_rows = isinstance(use_of(table).window.extent, Now | LastRows) and not use_of(table).passes_weight
    return WEIGHT in use_of(table).stream.columns and not is_by_rows


def _can_be_estimated(node: exp.Expr) -> bool:
    if not (isinstance(node, exp.Count | exp.Sum | exp.Avg) and trees.is_aggregate(node)):
        return False
    if isinstance(node.this, exp.Order):
        node.set("this", node.this.this)
    if isinstance(node.this, exp.Distinct | None):
        return False
    return isinstance(node, exp.Count) or bool((given := kinds.type_of(node.this)) and is_number(given))


def _weight(select: exp.Expr) -> exp.Expr | None:
    """Return that of a row of its FROM clause: the product of its parts' weights."""
    factors: list[exp.Expr] = []
    for item, padded in clauses.from_items(select):
        inner = clauses.inner_query(item)
        if (clauses.is_live(item) and _has_weights(item)) or (inner and _passes_weight(inner)):
            factor = trees.column(item.alias, WEIGHT.name, WEIGHT.type.duck)
            factors.append(exp.Coalesce(this=factor, expressions=[exp.Literal.number(1)]) if padded else factor)
    return reduce(_product, factors) if factors else None


def _passes_weight(query: exp.Expr) -> bool:
    """Add the weight to a subquery's columns. It is 1 in a branch whose rows depend on each other."""
    selects = clauses.branches(query)
    if any(each.alias == WEIGHT.name for each in selects[0].expressions):
        return True

    def is_row_wise(select: exp.Expr) -> bool:
        around = (each for each in query.find_all(exp.SetOperation) if any(select is b for b in clauses.branches(each)))
        combines = any(clauses.folds_rows(each) or clauses.is_limited(each) for each in (select, *around))
        return not (combines or clauses.has_over(select))

    weights = [_weight(each) if is_row_wise(each) else None for each in selects]
    if all(each is None for each in weights):
        return False
    for select, weight in zip(selects, weights, strict=True):
        select.append("expressions", trees.aliased(weight or exp.Literal.number(1), WEIGHT.name))
    return True


def _estimate(call: exp.Expr, weight: exp.Expr) -> None:
    whole, value = trees.whole_call(call), call.this
    result = printing.type_of(whole)

    def total(argument: exp.Expr) -> exp.Expr:
        summed = nesting.stand_in(exp.Sum(this=argument), call, 1 if isinstance(call, exp.Sum) else 2)
        if kinds.declared(argument) == types.NUMERIC:
            ExactAggregate("sum", types.NUMERIC).put_on(summed)
        return summed if whole is call else exp.Filter(this=summed, expression=whole.expression.copy())

    counted = weight.copy()
    if not isinstance(value, exp.Star):
        counted = exp.Case(ifs=[exp.If(this=exp.Paren(this=value.copy()).is_(exp.Null()).not_(), true=counted)])
    if isinstance(call, exp.Count):
        estimate: exp.Expr = exp.Coalesce(this=total(counted), expressions=[exp.Literal.number(0)])
    else:
        estimate = total(_product(value.copy(), weight.copy()))
    if isinstance(call, exp.Avg):
        quotient = numeric_forms.call("divide", "$1", "$2") if ExactAggregate.of(call) else "CAST($1 AS DOUBLE) / $2"
        estimate = trees.template(quotient, estimate, total(counted))
    whole.replace(kinds.declare(trees.cast(estimate, result), kinds.declared(whole)))


def _product(value: exp.Expr, weight: exp.Expr) -> exp.Expr:
    """It is computed in a type that is wide enough for any weight."""
    given = types.from_duck(printing.type_of(value))
    if given == types.NUMERIC:
        return kinds.template(numeric_forms.call("multiply", "$1", "$2"), given, value, weight)
    product = trees.template(f"CAST($1 AS {numeric_forms.sum_type(given).duck}) * $2", value, weight)
    return Mark.CANNOT_FAIL.put_on(product) if (given.length or 0) < types.MAX_PRECISION - 10 else product


def _columns(node: exp.Expr, lineage: ColumnLineage) -> Iterator[exp.Column]:
    """Yield the stored columns that an expression rests on, through any subqueries."""
    for column in node.find_all(exp.Column, bfs=False):
        for origin in lineage.follow(column):
            yield from [column] if origin is column else _columns(origin, lineage)
