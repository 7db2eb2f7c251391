"""Planning materialized views."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.catalog.catalog import Catalog
from tailrace.model.definitions import ActiveTable, Derivation, MaterializedView, Name, Stream
from tailrace.model.errors import Notice, SqlError, SqlState, not_built
from tailrace.plan.circuit import Aggregate, Circuit, First, Index, Read, Regroup, Threshold
from tailrace.plan.plans import Settings
from tailrace.plan.views import Part, ViewPlan
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound import clauses
from tailrace.sql.bound.query import BoundQuery, columns_of
from tailrace.sql.bound.scope import Context
from tailrace.sql.bound.uses import Use
from tailrace.sql.incremental.queries import TIMES, circuit_of
from tailrace.sql.parse import syntax
from tailrace.sql.parse.parser import parse_stored
from tailrace.sql.rules import estimates, ordering, simplifying
from tailrace.sql.statements.columns import named
from tailrace.sql.statements.commands import Create
from tailrace.sql.statements.queries import new_binder, planning_with
from tailrace.sql.statements.view_aggregates import cut_aggregates
from tailrace.sql.statements.view_parts import Parts, PartUse, windowed_tables
from tailrace.sql.statements.view_sources import ViewSources


def plan_materialized_view(statement: syntax.CreateMaterializedView, context: Context, oid: int) -> Create:
    plan = plan_view(statement.query, context, statement.column_names)
    rising = horizon.column if (horizon := plan.circuit[-1].horizon) and horizon.type in TIMES else None
    if statement.retention and rising is None:
        hint = "Show a stream's CQTIME, or a bucket such as date_trunc('hour', ts), and join no table."
        raise SqlError(
            SqlState.INVALID_PARAMETER_VALUE,
            "retention needs a column of times that follow a stream's clock",
            hint=hint,
        )
    read = [*plan.sources, *(stream for part in plan.parts for stream in part.plan.named_streams)]
    live = tuple({each.oid: None for each in read if isinstance(each, Stream | ActiveTable)})
    derivation = Derivation(plan.text, plan.needs, oid, live, context.max_state, context.zone)
    view = MaterializedView(oid, statement.name, plan.columns, True, derivation, statement.retention)
    return Create(view if statement.retention else replace(view, rising_column=rising), plan)


def plan_stored_view(view: MaterializedView, catalog: Catalog) -> ViewPlan:
    derivation = view.derivation
    context = Context(catalog, derivation.max_state, derivation.zone, derivation.as_of)
    return plan_view(parse_stored(derivation.text), context, [column.name for column in view.columns])


def plan_view(
    select: syntax.Select, context: Context, column_names: Sequence[str] = (), is_stored: bool = True
) -> ViewPlan:
    binder = new_binder(context)
    binder.is_for_circuit = True
    query = binder.bounded(*binder.query(select.tree.copy()), select)
    if binder.uses_session:
        raise not_built("in a materialized view, a function of the session such as current_user")
    _cut_out_windows(query, binder)
    columns = named(columns_of(query.outputs), list(column_names))
    sources = ViewSources(context.zone, can_refill=is_stored and not _reads_streams(query.tree))
    circuit = circuit_of(query.tree, [column.type.duck for column in columns], sources)
    read, settings = tuple(sources.numbers), Settings(context.max_state, context.zone)
    notices = [notice for each in read if isinstance(each, Part) for notice in each.plan.notices]
    notices = list(dict.fromkeys([*notices, *_growing(circuit, read)]))
    strata = query.shedding.strata
    return ViewPlan(
        select.text, tuple(columns), circuit, read, query.needs, settings, tuple(notices), query.permit, strata
    )


def _reads_streams(query: exp.Expr) -> bool:
    tables = query.find_all(exp.Table)
    return any(PartUse.of(each) or ((use := Use.of(each)) and isinstance(use.relation, Stream)) for each in tables)


def _cut_out_windows(query: BoundQuery, binder: Binder) -> None:
    parts, planning = Parts(query, binder), planning_with(binder)
    parts.mark_streams()
    if windowed_tables(query.tree):
        simplifying.pull_up_subqueries(query, planning)
        simplifying.distinct_as_grouping(query, planning)
        cut_aggregates(parts)
    estimates.weigh_aggregates(query, planning)
    live = clauses.live_queries(query.tree)
    for each in reversed(list(query.tree.find_all(exp.Select, exp.SetOperation))):
        if any(each is other for other in live) or any(map(PartUse.of, each.find_all(exp.Table))):
            ordering.settle_query(each)
    parts.cut_rows()
    parts.cut_bounds()


def _growing(steps: Circuit, sources: Sequence[object]) -> Iterator[Notice]:
    """Tell of each stream of which an operator keeps every row, and not just something for each key."""
    carried: list[list[Name]] = []
    for step in steps:
        operation, names = step.operation, [name for number in step.inputs for name in carried[number]]
        if isinstance(operation, Read):
            source = sources[operation.source]
            stream = source.stream if isinstance(source, Part) else source
            names = [stream.name] if isinstance(stream, Stream) else []
        forgets = step.horizon is not None or (isinstance(operation, Threshold) and operation.only_rises)
        keeps_rows = isinstance(operation, Index | Regroup | Threshold)
        for name in names if keeps_rows and not forgets else ():
            message = f'stream "{name}" has no window here, so it covers all rows, and its state may grow'
            yield Notice(message, hint=f"A window bounds it: {name} < VISIBLE '1 hour' >.")
        carried.append([] if keeps_rows or isinstance(operation, Aggregate | First) else names)
