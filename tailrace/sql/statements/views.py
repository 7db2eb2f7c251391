"""Planning materialized views."""

from collections.abc import Sequence

from sqlglot import exp

from tailrace.catalog.catalog import Catalog
from tailrace.duck.connection import calculator
from tailrace.model import types
from tailrace.model.definitions import ActiveTable, Column, Derivation, MaterializedView, Relation, Stream, Table
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import UTC
from tailrace.plan.plans import Settings
from tailrace.plan.views import VALUE, Builtin, ViewPlan, clock_margin
from tailrace.sql.bound import clauses, kinds, printing, trees
from tailrace.sql.bound.query import columns_of
from tailrace.sql.bound.scope import Context
from tailrace.sql.bound.uses import change_use, stream_tables, use_of
from tailrace.sql.incremental import relations, values
from tailrace.sql.incremental.joining import OnlyRises
from tailrace.sql.incremental.queries import TIMES, circuit_of
from tailrace.sql.parse import syntax
from tailrace.sql.parse.parser import parse_stored
from tailrace.sql.rules import liveness, ordering
from tailrace.sql.statements.columns import named
from tailrace.sql.statements.commands import Create
from tailrace.sql.statements.queries import new_binder


def plan_materialized_view(statement: syntax.CreateMaterializedView, context: Context, oid: int) -> Create:
    plan = plan_view(statement.query, context, statement.column_names)
    if statement.retention and not ((horizon := plan.circuit[-1].horizon) and horizon.type in TIMES):
        hint = "Show a stream's CQTIME, or a bucket such as date_trunc('hour', ts), and join no table."
        raise SqlError(
            SqlState.INVALID_PARAMETER_VALUE,
            "retention needs a column of times that follow a stream's clock",
            hint=hint,
        )
    live = tuple(each.oid for each in plan.sources if isinstance(each, Stream | ActiveTable))
    derivation = Derivation(plan.text, plan.needs, oid, live, context.max_state, context.zone)
    return Create(MaterializedView(oid, statement.name, plan.columns, True, derivation, statement.retention), plan)


def plan_stored_view(view: MaterializedView, catalog: Catalog) -> ViewPlan:
    derivation = view.derivation
    context = Context(catalog, derivation.max_state, derivation.zone, derivation.as_of)
    return plan_view(parse_stored(derivation.text), context, [column.name for column in view.columns])


def plan_view(select: syntax.Select, context: Context, column_names: Sequence[str] = ()) -> ViewPlan:
    binder = new_binder(context)
    binder.is_for_circuit = True
    query = binder.bounded(*binder.query(select.tree.copy()), select)
    if binder.uses_session:
        raise not_built("in a materialized view, a function of the session such as current_user")
    liveness.check_one_time(query.tree)
    for table in stream_tables(query.tree):
        change_use(table, is_live=True)
    for each in reversed(clauses.live_queries(query.tree)):
        ordering.settle_query(each)
    columns, sources = named(columns_of(query.outputs), list(column_names)), _Sources(context.zone)
    circuit = circuit_of(query.tree, [column.type.duck for column in columns], sources)
    settings = Settings(context.max_state, context.zone)
    return ViewPlan(
        select.text, tuple(columns), circuit, tuple(sources.numbers), query.needs, settings, permit=query.permit
    )


class _Sources:
    def __init__(self, zone: str) -> None:
        self.numbers: dict[Relation | Builtin, int] = {}
        self._zone = zone

    def one_row(self) -> relations.Relation:
        return self._builtin(Builtin.ONE_ROW, Column(VALUE, types.BOOLEAN))

    def table(self, table: exp.Expr) -> tuple[relations.Relation, dict[str, exp.Expr]]:
        use = use_of(table)
        relation, is_stream = use.relation, isinstance(use.relation, Stream)
        if use.has_written_window or use.inline or not isinstance(relation, Table | Stream | ActiveTable):
            raise not_built(
                f"in a materialized view, this use of {relation.kind} {relation.name}", position=use.position
            )
        if relation.oid < 0:
            raise not_built(f"in a materialized view, {relation.name}", position=use.position)
        declared = {column.name: column.type for column in relation.columns}
        columns = {
            label: kinds.declare(values.new_column(kind, f"{table.alias}.{label}"), declared.get(label))
            for label, kind in use.columns
        }
        unique = [each.columns for each in getattr(relation, "constraints", ()) if each.kind == "PRIMARY KEY"]
        keys = [{columns[name].name for name in names} for names in unique]
        title = f"{relation.kind} {relation.name}"
        rows = relations.Source(self._number(relation), title, columns, keys, only_appends=is_stream)
        if isinstance(relation, Stream):
            rows.follow_clock(columns[relation.time_column], clock_margin(self._zone))
        return rows, columns

    def varying(self, value: exp.Expr) -> tuple[relations.Relation, exp.Expr]:
        clock = self._builtin(Builtin.CLOCK, Column(VALUE, types.TIMESTAMPTZ))
        [now] = clock.columns.values()
        computed = values.rewritten(value, lambda node: now if isinstance(node, exp.CurrentTimestamp) else None)
        column = values.column_for(value)
        rows = relations.Project(clock, [(column, computed)])
        return rows, OnlyRises().put_on(column.copy()) if _only_rises(value, self._zone) else column

    def _builtin(self, source: Builtin, column: Column) -> relations.Relation:
        columns = {column.name: values.new_column(column.type.duck, "now()" if source is Builtin.CLOCK else "true")}
        return relations.Source(self._number(source), source.value, columns, [set()], source is Builtin.ONE_ROW)

    def _number(self, source: Relation | Builtin) -> int:
        return self.numbers.setdefault(source, len(self.numbers))


def _only_rises(value: exp.Expr, zone: str) -> bool:
    """now() - interval '1 month' goes back at the end of some months, and with a day, when the clocks are changed."""
    value = kinds.bare(value)
    if zone != UTC or not isinstance(value, exp.Add | exp.Sub) or not isinstance(value.this, exp.CurrentTimestamp):
        return zone == UTC and isinstance(value, exp.CurrentTimestamp)
    if trees.has_volatile(value.expression) or values.type_of(value.expression) != "INTERVAL":
        return False
    span = calculator().query(f"SELECT {printing.to_sql(value.expression)}")[0][0].as_py()
    return span is not None and span.months == 0
