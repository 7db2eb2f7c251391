"""The frame around a lowered query's SQL: its result's columns, their order, and the form for many ticks."""

from sqlglot import exp

from tailrace.duck.comparing import key_sql
from tailrace.duck.quoting import assigned, identifier
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError
from tailrace.model.types import SqlType
from tailrace.plan.logical.operators import Distinct, GroupBy, TopN
from tailrace.plan.plans import Bound, Evaluation, Groups, Shared
from tailrace.sql.bound import clauses, failing, kinds, printing, trees
from tailrace.sql.bound.notes import known_duck_type
from tailrace.sql.lowering.constants import lift_constants
from tailrace.sql.lowering.lowered import Form, LogicalQuery, Lowered, has_sets
from tailrace.sql.lowering.tick_sql import RESULT, TICK_END, TickSql, reads_start, takes_stand_ins
from tailrace.sql.postgres import casts
from tailrace.sql.rules.ordering import (
    expose_identity,
    expose_order,
    expose_sort_keys,
    expose_stream_order,
    leaves_ties_open,
)


def framed(query: LogicalQuery, lowered: Lowered, columns: tuple[Column, ...]) -> TickSql:
    """The results are converted to `columns`. This changes the lowered syntax."""
    tree, results, by_groups = lowered.syntax, query.results, isinstance(lowered.strategy, Groups)
    constants, lifted = lift_constants(tree) if isinstance(lowered.strategy, Shared) else ((), {})
    for having in reversed(list(tree.find_all(exp.Having))):
        having.set("this", failing.guarded(having.this))
    is_grouped = lowered.inputs[0].grouping is not None
    identity = [] if is_grouped else [f"{RESULT}.{identifier(label)}" for label in expose_identity(tree)]
    if has_sets(tree) and not by_groups:
        labelled = expose_order(tree)
    else:
        labelled = expose_sort_keys(tree)
        # A row that was behind must stand where it would have in order, since readers downstream go by that.
        if identity and any(each.window.ticks_by_time for each in query.windows):
            labelled += expose_stream_order(tree)
    if isinstance(root := query.root, TopN) and not _order_picks_rows(root):
        tree.set("order", None)
    values = {f"{RESULT}.{identifier(output.label)}": output.duck_type for output in results.outputs}
    # Unless something multiplies them, the input rows that made a row settle its order alone.
    multiplied = query.stored or tree.find(exp.Explode, exp.GenerateSeries, exp.Values, exp.Lateral)
    settled = identity and root.is_row_wise and not multiplied
    sort_keys = [_of_result(key.copy(), tree) for key in labelled]
    order = [*map(printing.to_sql, sort_keys), *identity] + ([] if settled else list(values))
    shown = [lifted.get(output.label, value) for output, value in zip(results.outputs, values, strict=True)]
    targets = [results.unchecked(index, column) for index, column in enumerate(columns)]
    shown = [
        _as_type(sql, own.type, target.type) for sql, own, target in zip(shown, results.columns, columns, strict=False)
    ]
    converted = [assigned(value, column) for value, column in zip([*shown, TICK_END], targets, strict=False)]
    hidden = identity
    if by_groups:
        indexes = results.compared(query.emit, by_identity=False)
        own = [(sql, results.columns[index].type) for index, sql in enumerate(values) if index in indexes]
        compared = {sql if kind.name == "json" else key_sql(sql, kind.duck): kind.duck for sql, kind in own}
        same = trees.sort_key({} if query.replaces else compared)
        leading = [(printing.to_sql(key.this), key) for key in sort_keys]
        by_order = trees.sort_key(compared, leading) if leading and not query.replaces else same
        hidden = [same, f"CAST(hash({same}) >> 1 AS BIGINT)", by_order]
    return TickSql(query, lowered, converted, hidden, order, labelled, constants)


def _as_type(sql: str, source: SqlType, target: SqlType) -> str:
    """A derived stream may declare other types than its query gives."""
    if source == target:
        return sql
    return printing.to_sql(casts.converted(kinds.declare(trees.raw(sql), source), target))


def _of_result(ordered: exp.Expr, tree: exp.Expr) -> exp.Expr:
    """Make a sort key that names one of the tree's columns read it from the tree's result."""
    label = ordered.this.name
    value = next(each.this for each in clauses.branches(tree)[0].expressions if each.alias == label)
    kind = known_duck_type(value)
    ordered.set("this", trees.raw(trees.sortable(key_sql(f"{RESULT}.{identifier(label)}", kind), kind)))
    return ordered


def evaluation_of(tick_sql: TickSql, columns: tuple[Column, ...]) -> Evaluation:
    """Print the SQL for one tick and for many, and have DuckDB check both."""
    query, lowered = tick_sql.query, tick_sql.lowered
    results, width = query.results, len(query.columns)
    bounds = [(index, bound) for index in range(width) if (bound := results.bound_of(index))]
    padded_bounds = tuple(index for index, _ in bounds if results.lineage.may_be_nulled(index))
    if len(columns) > width:
        bounds.append((width, Bound.END))
    form, bounds_fit = lowered.form, all(columns[index].type == query.time_type for index, _ in bounds)
    if isinstance(lowered.strategy, Shared) and bounds_fit and _groups_by_tick(query, lowered.syntax):
        form = Form.GROUPED
    one_tick = form if form in (Form.UNTIMED, Form.GROUPED) else Form.ONE_TICK
    tick_sql.check(one_tick)
    has_open_ties = leaves_ties_open(lowered.syntax)
    try:
        if form is not one_tick:
            tick_sql.check(form)
        many_ticks_sql = None if has_open_ties else tick_sql.sql(form)
    except SqlError:
        many_ticks_sql = None
    return Evaluation(
        one_tick_sql=tick_sql.sql(one_tick),
        many_ticks_sql=many_ticks_sql,
        bounds=tuple(bounds),
        lacks_bounds=form is Form.GROUPED,
        padded_bounds=padded_bounds,
        reads_start=reads_start(query.syntax),
        leaves_ties_open=has_open_ties,
        can_fail=results.can_fail,
    )


def _groups_by_tick(query: LogicalQuery, tree: exp.Expr) -> bool:
    """Would the tick, as a further key in GROUP BY, give each tick's answer? `tree` is the query as framed."""
    block = query.window_block
    if block is None or block.aggregate is None or block.aggregate.by is not GroupBy.KEYS or block.over:
        return False
    root = query.root.input if isinstance(query.root, TopN) and not query.root.combines_rows else query.root
    return root is block.project and takes_stand_ins(tree)


def _order_picks_rows(top: TopN) -> bool:
    """Otherwise it is enough that the frame sorts."""
    return top.combines_rows or (isinstance(top.input, Distinct) and top.input.picks)
