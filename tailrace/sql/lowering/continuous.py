"""Planning a continuous SELECT: rules, then a logical plan, then one lowering to a QueryPlan."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tailrace.model.definitions import ActiveTable, Column, Stream
from tailrace.model.errors import SqlError
from tailrace.model.permits import Permit
from tailrace.plan.logical.sources import Planned
from tailrace.plan.plans import Bound, Emit, QueryPlan, Stamp, Strategy
from tailrace.sql.bound import trees
from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.bound.relational import logical_plan
from tailrace.sql.lowering import own_windows, probes, shared_state
from tailrace.sql.lowering.framing import framed, groups_by_tick
from tailrace.sql.lowering.lowered import LogicalQuery, Lowered
from tailrace.sql.lowering.results import Results
from tailrace.sql.lowering.tick_sql import Form, reads_start
from tailrace.sql.rules.ordering import leaves_ties_open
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
        self.results, self._can_fail = Results(query), trees.query_can_fail(query.tree)
        self._query = query = rewritten(replace(query, tree=query.tree.copy()), LAST_RULES, planning)
        self._context = context = planning.context
        self.columns, self.time_type = self.results.columns, query.time_type
        assert query.emit is not None
        root, has_limit = logical_plan(query.tree), (query.offset, query.limit) != (None, None)
        self.logical = LogicalQuery(
            root, query.tree, query.emit, planning.replaces, has_limit, context.zone, context.adaptive
        )

    def plan(self, columns: Sequence[Column] | None = None, stamp: Stamp | None = None) -> QueryPlan:
        return self.planned(columns, stamp).plan

    def planned(self, columns: Sequence[Column] | None = None, stamp: Stamp | None = None) -> Planned:
        """The results are converted to `columns`. One more than the query has takes the tick's time."""
        query, logical, results, context = self._query, self.logical, self.results, self._context
        columns, lowered = tuple(columns or self.columns), lower(logical)
        tick_sql = framed(logical, lowered, results, columns, self.time_type)
        bounds = [(index, bound) for index in range(len(self.columns)) if (bound := results.bound_of(index))]
        padded_bounds = tuple(index for index, _ in bounds if results.lineage.may_be_nulled(index))
        if len(columns) > len(self.columns):
            bounds.append((len(self.columns), Bound.END))
        form = lowered.form
        bounds_fit = all(columns[index].type == self.time_type for index, _ in bounds)
        if lowered.strategy is Strategy.SHARED and bounds_fit and groups_by_tick(logical, tick_sql.tree):
            form = Form.GROUPED
        one_tick = form if form in (Form.UNTIMED, Form.GROUPED) else Form.ONE_TICK
        tick_sql.check(one_tick)
        has_open_ties = leaves_ties_open(tick_sql.tree)
        try:
            if form is not one_tick:
                tick_sql.check(form)
            many_ticks_sql = None if has_open_ties else tick_sql.sql(form)
        except SqlError:
            many_ticks_sql = None
        own = {column.name: column.type for column in lowered.columns_of(0)}
        is_copy = logical.emit is Emit.RSTREAM and list(map(own.get, lowered.copies)) == [c.type for c in columns]
        identity = range(len(columns), len(columns) + len(tick_sql.hidden)) if logical.root.is_row_wise else ()

        inner = {each.stream: each.input.inline.plan for each in logical.windows if each.input.inline}
        followed = (scan.relation for scan in logical.stored if scan.is_followed)
        # Otherwise the clock of the stream that it fills is held back by the oldest row in its windows.
        is_prompt = stamp is None or stamp.bound is Bound.END or lowered.inputs[stamp.input].window.is_now
        plan = QueryPlan(
            text=query.text,
            strategy=lowered.strategy,
            inputs=lowered.inputs,
            streams=tick_sql.streams,
            followed=tuple({each: None for each in followed if isinstance(each, Stream | ActiveTable)}),
            tables=tuple({scan.relation: None for scan in logical.stored if scan not in logical.inputs}),
            inner=tuple(inner.items()),
            columns=columns,
            time_type=self.time_type,
            one_tick_sql=tick_sql.sql(one_tick),
            many_ticks_sql=many_ticks_sql,
            emit=logical.emit,
            compared=(*identity, *results.compared(logical.emit, by_identity=bool(identity))),
            bounds=tuple(bounds),
            lacks_bounds=form is Form.GROUPED,
            padded_bounds=padded_bounds,
            leaves_ties_open=has_open_ties,
            copies=lowered.copies if is_copy else (),
            reads_start=reads_start(query.tree),
            state=lowered.state,
            predicate=lowered.predicate,
            adaptive=context.adaptive,
            constants=tick_sql.constants,
            probes=lowered.probes,
            shares_windows=lowered.shares_windows and is_prompt,
            replaces=logical.replaces,
            can_fail=self._can_fail,
            offset=query.offset or 0,
            limit=query.limit,
            stamp=stamp,
            max_state=context.max_state,
            zone=context.zone,
            needs=query.needs,
            notices=tuple(dict.fromkeys([*(each for plan in inner.values() for each in plan.notices), *query.notices])),
            strata=query.strata,
            shed_logs=query.shed_logs,
        )
        plan = replace(plan, permit=Permit.to_read(context.role, plan.oids_read))
        return Planned(logical.root, plan, lowered.input_numbers, lowered.routed)
