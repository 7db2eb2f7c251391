"""Planning a continuous SELECT: rules, then a logical plan, then one lowering to a QueryPlan."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tailrace.model.definitions import ActiveTable, Column, Stream
from tailrace.plan.logical.sources import Planned
from tailrace.plan.plans import Bound, OutputSpec, Probing, QueryPlan, Settings, Shared, Stamp, Strategy, Whole
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.lowering import own_windows, probes, shared_state
from tailrace.sql.lowering.framing import evaluation_of, framed
from tailrace.sql.lowering.lowered import LogicalQuery, Lowered
from tailrace.sql.lowering.results import Results
from tailrace.sql.rules.rewriting import LAST_RULES, RULES, rewritten

LOWERINGS: tuple[Callable[[LogicalQuery], Lowered | None], ...] = (
    shared_state.row_by_row,
    shared_state.into_panes,
    shared_state.over_buffer,
    probes.by_probes,
    own_windows.changed_groups,
    own_windows.all_groups,
)
"""The first that fits is taken. Failing all, each tick evaluates its whole windows."""


def lower(query: LogicalQuery) -> Lowered:
    return next(filter(None, (rule(query) for rule in LOWERINGS)), None) or own_windows.whole_windows(query)


class ContinuousQuery:
    """What it feeds can look at its columns before asking for a plan."""

    def __init__(self, query: BoundQuery, planning: Planning) -> None:
        query = rewritten(query, RULES, planning)
        self.results = Results(query)
        self._query = query = rewritten(replace(query, tree=query.tree.copy()), LAST_RULES, planning)
        context = planning.context
        self.columns, self.time_type = self.results.columns, query.time_type
        assert query.emit is not None
        root, has_limit = logical_plan(query.tree), (query.offset, query.limit) != (None, None)
        settings = Settings(context.max_state, context.zone, context.adaptive)
        self.logical = LogicalQuery(root, query.tree, query.emit, planning.replaces, has_limit, settings)

    def plan(self, columns: Sequence[Column] | None = None, stamp: Stamp | None = None) -> QueryPlan:
        return self.planned(columns, stamp).plan

    def planned(self, columns: Sequence[Column] | None = None, stamp: Stamp | None = None) -> Planned:
        """The results are converted to `columns`. One more than the query has takes the tick's time."""
        query, logical, results = self._query, self.logical, self.results
        columns, lowered = tuple(columns or self.columns), lower(logical)
        tick_sql = framed(logical, lowered, results, columns, self.time_type)
        evaluation = evaluation_of(logical, lowered, results, columns, tick_sql)
        identity = range(len(columns), len(columns) + len(tick_sql.hidden)) if logical.root.is_row_wise else ()
        compared = (*identity, *results.compared(logical.emit, by_identity=bool(identity)))
        inner = {each.stream: each.input.inline.plan for each in logical.windows if each.input.inline}
        followed = (scan.relation for scan in logical.stored if scan.is_followed)
        plan = QueryPlan(
            text=query.text,
            columns=columns,
            time_type=self.time_type,
            inputs=lowered.inputs,
            streams=tick_sql.streams,
            followed=tuple({each: None for each in followed if isinstance(each, Stream | ActiveTable)}),
            tables=tuple({scan.relation: None for scan in logical.stored if scan not in logical.inputs}),
            inner=tuple(inner.items()),
            needs=query.needs,
            strategy=_fitted(lowered, tick_sql.constants, columns, stamp),
            evaluation=evaluation,
            output=OutputSpec(logical.emit, compared, logical.replaces, query.offset or 0, query.limit, stamp),
            settings=logical.settings,
            shedding=query.shedding,
            notices=tuple(dict.fromkeys([*(each for plan in inner.values() for each in plan.notices), *query.notices])),
            permit=query.permit,
        )
        return Planned(logical.root, plan, lowered.input_numbers, lowered.routed)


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
