"""Statements to commands."""

from collections.abc import Callable
from dataclasses import replace

from tailrace.catalog.catalog import Catalog
from tailrace.duck.quoting import identifier, literal
from tailrace.formats.values.parse import parse_instant
from tailrace.model.definitions import MaterializedView, Name, Role, Stream
from tailrace.model.errors import Notice, SqlError, SqlState, denied
from tailrace.model.feeds import NOBODY, Credentials, FeedTarget, TextLayout
from tailrace.model.system import OPERATORS
from tailrace.model.times import parse_duration
from tailrace.sql.bound.scope import Context, no_such_column
from tailrace.sql.lowering.continuous import lower
from tailrace.sql.parse import syntax
from tailrace.sql.parse.copy import parse_feed_line, parse_post, parse_reader_line
from tailrace.sql.parse.parser import parse_stored
from tailrace.sql.parse.query import select_from
from tailrace.sql.statements import commands
from tailrace.sql.statements.connectors import plan_alter_connector
from tailrace.sql.statements.ddl import plan_create, plan_drop, plan_pause, plan_replace
from tailrace.sql.statements.queries import bind_continuous, bind_query
from tailrace.sql.statements.rebuilds import plan_refresh
from tailrace.sql.statements.roles import plan_grant, plan_role
from tailrace.sql.statements.streams import as_stream, plan_alter
from tailrace.sql.statements.subscriptions import plan_results, plan_subscription
from tailrace.sql.statements.views import plan_stored_view, plan_view
from tailrace.sql.statements.writes import check_may_feed, plan_copy_from, plan_modify, plan_truncate

_RoleFor = Callable[[Credentials, Catalog], Role]
# Each of these checks the role's rights to what it names.
_NOT_ONLY_FOR_ADMINISTRATORS = (
    *(syntax.Select, syntax.Declare, syntax.Explain, syntax.ExplainAnalyze, syntax.CopyTo, syntax.Listen),
    *(syntax.Modify, syntax.CopyFrom, syntax.Advance, syntax.DefineRole, syntax.Subscribe),
)


def plan(statement: syntax.Statement, context: Context, new_oid: Callable[[], int]) -> commands.Command:
    catalog = context.catalog
    if isinstance(statement, syntax.CopyFrom | syntax.CopyTo) and statement.credentials != NOBODY:
        raise SqlError(SqlState.SYNTAX_ERROR, "USER and PASSWORD are for the ingress and egress ports")
    if not (context.role.is_administrator or isinstance(statement, _NOT_ONLY_FOR_ADMINISTRATORS)):
        raise denied("this statement, which is for administrators")
    if isinstance(statement, syntax.Create | syntax.CreateOrReplace | syntax.Refresh):
        # The setting is for comparing, and is not stored with a standing query.
        context = replace(context, adaptive=True)
    match statement:
        case syntax.DefineRole():
            return plan_role(statement, context, new_oid())
        case syntax.Grant():
            return plan_grant(statement, catalog)
        case syntax.Listen():
            return _listen(statement.name, context)
        case syntax.Select() | syntax.Subscribe():
            return plan_results(statement, context)
        case syntax.Modify():
            return plan_modify(statement, context)
        case syntax.Truncate():
            return plan_truncate(statement, catalog)
        case syntax.CreateIndex():
            known = [column.name for column in catalog.relation(statement.table).columns]
            if missing := next((name for name in statement.column_names if name not in known), None):
                raise no_such_column(missing, known)
            return commands.Skip("CREATE INDEX", Notice("no index is made: tables are stored and scanned by column"))
        case syntax.CreateOrReplace():
            return plan_replace(statement.create, context, new_oid())
        case syntax.Refresh():
            return plan_refresh(statement, context, new_oid())
        case syntax.AlterStream():
            return plan_alter(statement, as_stream(catalog.relation(statement.name, kind="stream")), context, new_oid())
        case syntax.AlterConnector():
            return plan_alter_connector(statement, catalog)
        case syntax.Drop():
            return plan_drop(statement, catalog)
        case syntax.SetPaused():
            return plan_pause(statement, catalog)
        case syntax.Advance():
            return _advance(statement, context)
        case syntax.ResetClock():
            return _reset_clock(statement, context)
        case syntax.CopyFrom():
            return plan_copy_from(replace(statement, layout=replace(statement.layout, zone=context.zone)), context)
        case syntax.CopyTo():
            layout = replace(statement.layout, zone=context.zone)
            return commands.CopyOut(plan_results(statement.query, context), layout)
        case syntax.Declare():
            return commands.Declare(statement.name, statement.hold, plan_results(statement.query, context))
        case syntax.Explain():
            return _explain(statement.query, context)
        case syntax.ExplainAnalyze():
            # What it shows of shared operators is about other people's queries too.
            if not context.role.may_read(OPERATORS):
                raise denied(f'{OPERATORS.kind} "{OPERATORS.name}"')
            if isinstance(statement.target, syntax.Select):
                bind_query(statement.target, context)
    return plan_create(statement, context, new_oid()) if isinstance(statement, syntax.Create) else statement


def plan_feed(first_line: str, catalog: Catalog, role_for: _RoleFor) -> FeedTarget:
    statement = parse_feed_line(first_line)
    return plan_copy_from(statement, Context(catalog, role=role_for(statement.credentials, catalog)), on_port=True)


def plan_post(target: str, options: dict[str, str], catalog: Catalog, role: Role) -> FeedTarget:
    return plan_copy_from(parse_post(target, options), Context(catalog, role=role), on_port=True)


def plan_reader(first_line: str, catalog: Catalog, role_for: _RoleFor) -> tuple[commands.Continuous, TextLayout]:
    statement = parse_reader_line(first_line)
    context = Context(catalog, role=role_for(statement.credentials, catalog))
    if isinstance(statement.query, syntax.Subscribe):
        return plan_subscription(statement.query, context), statement.layout
    return lower(bind_continuous(statement.query, context)).plan, statement.layout


def _explain(target: syntax.Select | syntax.CreateMaterializedView | Name, context: Context) -> commands.Explain:
    if isinstance(target, syntax.CreateMaterializedView):
        return commands.Explain(plan_view(target.query, context, target.column_names))
    if isinstance(target, Name):
        if not isinstance(view := context.catalog.relation(target, kind="materialized view"), MaterializedView):
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'"{target}" is not a materialized view')
        if not context.role.may_read(view):
            raise denied(f'{view.kind} "{view.name}"')
        return commands.Explain(plan_stored_view(view, context.catalog), view.oid)
    if isinstance(query := bind_query(target, context), commands.Read):
        heading = "This query runs once. A materialized view of it would have this circuit:"
        return commands.Explain(plan_view(target, context), heading=(heading,))
    return commands.Explain(lower(query))


def _listen(name: Name, context: Context) -> commands.Listen:
    if not isinstance(stream := context.catalog.relation(name), Stream):
        changes = syntax.Subscribe(select_from(name), f"LISTEN {name}", snapshot=False)
        return commands.Listen(str(name), plan_subscription(changes, context))
    members = ", ".join(f"{literal(column.name)}, {identifier(column.name)}" for column in stream.columns)
    query = f"SELECT json_build_object({members}) FROM {identifier(name.schema)}.{identifier(name.name)} < NOW >"
    return commands.Listen(str(name), lower(bind_continuous(parse_stored(query), context)).plan)


def _advance(statement: syntax.Advance, context: Context) -> commands.Advance:
    stream = as_stream(context.catalog.relation(statement.name, kind="stream"))
    check_may_feed(stream, context)
    if stream.derivation:
        message = f'cannot advance derived stream "{stream.name}"'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint="Its clock follows that of the stream that it reads.")
    if statement.relative:
        return commands.Advance(stream, parse_duration(statement.value), relative=True)
    time = parse_instant(statement.value, stream.time_type, TextLayout(zone=context.zone))
    return commands.Advance(stream, time, relative=False)


def _reset_clock(statement: syntax.ResetClock, context: Context) -> commands.ResetClock:
    stream = as_stream(context.catalog.relation(statement.name, kind="stream"))
    if stream.derivation or stream.system_time:
        hint = f"Its clock follows {'that of the stream that it reads' if stream.derivation else 'the wall clock'}."
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'cannot reset the clock of stream "{stream.name}"', hint=hint)
    if statement.time is None:
        return commands.ResetClock(stream, None)
    return commands.ResetClock(stream, parse_instant(statement.time, stream.time_type, TextLayout(zone=context.zone)))
