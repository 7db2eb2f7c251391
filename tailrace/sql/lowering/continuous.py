"""From a logical plan, through the first lowering that fits it, to a QueryPlan."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tailrace.model.definitions import ActiveTable, Column, Stream
from tailrace.plan.logical.sources import Planned
from tailrace.plan.plans import Bound, OutputSpec, Probing, QueryPlan, Shared, Stamp, Strategy, Whole
from tailrace.sql.lowering import own_windows, probes, shared_state
from tailrace.sql.lowering.circuits import as_circuit
from tailrace.sql.lowering.framing import evaluation_of, framed
from tailrace.sql.lowering.lowered import LogicalQuery, Lowered
from tailrace.sql.lowering.pane_partitions import in_partitions

LOWERINGS: tuple[Callable[[LogicalQuery], Lowered | None], ...] = (
    shared_state.row_by_row,
    shared_state.into_panes,
    shared_state.over_buffer,
    probes.by_probes,
    own_windows.changed_groups,
    own_windows.groups_as_rows,
    own_windows.all_groups,
)
"""The first that fits is taken. Failing all, each tick evaluates its whole windows."""


def lower(query: LogicalQuery, columns: Sequence[Column] | None = None, stamp: Stamp | None = None) -> Planned:
    """The results are converted to `columns`. One more than the query has takes the tick's time."""
    lowered = next(filter(None, (rule(query) for rule in LOWERINGS)), None) or own_windows.whole_windows(query)
    bound, columns = query.bound, tuple(columns or query.columns)
    tick_sql = framed(query, lowered, columns)
    evaluation = evaluation_of(tick_sql, columns)
    strategy = _fitted(lowered, tick_sql.constants, columns, stamp)
    if isinstance(strategy, Shared) and evaluation.many_ticks_sql:
        strategy = replace(strategy, in_partitions=in_partitions(tick_sql, strategy, columns))
    if isinstance(strategy, Whole) and (incremental := as_circuit(tick_sql, evaluation, columns)):
        strategy = replace(incremental, shares_windows=strategy.shares_windows)
    identity = range(len(columns), len(columns) + len(tick_sql.hidden)) if query.root.is_row_wise else ()
    compared = (*identity, *query.results.compared(query.emit, by_identity=bool(identity)))
    inner = {each.stream: each.input.inline.plan for each in query.windows if each.input.inline}
    followed = (scan.relation for scan in query.stored if scan.is_followed)
    plan = QueryPlan(
        text=bound.text,
        columns=columns,
        time_type=query.time_type,
        inputs=lowered.inputs,
        streams=query.streams,
        followed=tuple({each: None for each in followed if isinstance(each, Stream | ActiveTable)}),
        tables=query.tables,
        inner=tuple(inner.items()),
        needs=bound.needs,
        strategy=strategy,
        evaluation=evaluation,
        output=OutputSpec(query.emit, compared, query.replaces, bound.offset or 0, bound.limit, stamp),
        settings=query.settings,
        shedding=bound.shedding,
        notices=tuple(dict.fromkeys([*(each for plan in inner.values() for each in plan.notices), *bound.notices])),
        permit=bound.permit,
    )
    return Planned(query.root, plan, lowered.input_numbers, lowered.routed)


def _fitted(lowered: Lowered, constants: tuple[str, ...], columns: tuple[Column, ...], stamp: Stamp | None) -> Strategy:
    """Return the lowered strategy, less any short cut that does not suit what the query fills."""
    strategy = lowered.strategy
    if isinstance(strategy, Shared):
        own = {column.name: column.type for column in lowered.columns_of(0)}
        is_copy = [own.get(name) for name in strategy.copies] == [column.type for column in columns]
        return replace(strategy, constants=constants, copies=strategy.copies if is_copy else ())
    # Otherwise the clock of the stream that it fills is held back by the oldest row in its windows.
    is_prompt = stamp is None or stamp.bound is Bound.END or lowered.inputs[stamp.input].window.is_now
    if isinstance(strategy, Whole | Probing) and not is_prompt:
        return replace(strategy, shares_windows=False)
    return strategy
