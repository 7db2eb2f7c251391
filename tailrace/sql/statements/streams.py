"""Planning the DDL of what runs: streams, derived streams and active tables."""

from dataclasses import fields, replace
from typing import Any

from sqlglot import exp

from tailrace.catalog.catalog import Catalog
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import identifier
from tailrace.formats.layouts import invalid_option
from tailrace.model.definitions import ActiveTable, Column, Derivation, LateTable, Overload, Relation, Stream, Table
from tailrace.model.errors import SqlError, SqlState, warning
from tailrace.model.types import BOOLEAN
from tailrace.plan.plans import QueryPlan
from tailrace.sql.bound.scope import Context
from tailrace.sql.lowering.continuous import lower
from tailrace.sql.lowering.lowered import LogicalQuery
from tailrace.sql.lowering.stamps import stamp_of, with_time
from tailrace.sql.parse import syntax
from tailrace.sql.parse.parser import parse_stored
from tailrace.sql.postgres.casts import widens
from tailrace.sql.statements.columns import checked, declared, invalid, named, row_expression, writable
from tailrace.sql.statements.commands import Create
from tailrace.sql.statements.queries import bind_continuous

_WITH_OWN_FORMS = ("inet", "cidr", "jsonb", "bytea")
_OPTIONS_OF_RAW_STREAMS = ("lateness", "sender_timeout", "max_lag", "priority", "max_spool", "send_flags")


def as_stream(relation: Relation, hint: str | None = None) -> Stream:
    if not isinstance(relation, Stream):
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'"{relation.name}" is not a stream', hint=hint)
    return relation


def plan_stream(statement: syntax.CreateStream, context: Context, oid: int) -> Create:
    if statement.query:
        return _derived_stream(statement, statement.query, context, oid)
    if (clause := _time_clause(statement.columns)) is None:
        hint = "Mark the column that holds each row's time: ts timestamp CQTIME."
        raise invalid(f'stream "{statement.name}" has no CQTIME column', hint)
    columns = declared(statement.columns, context, of_stream=True)
    stream = Stream(
        oid, statement.name, columns, clause.name, clause.slack or 0, clause.system_time, statement.archived
    )
    if not stream.sent_columns:
        raise invalid("a stream needs a column that senders supply")
    stream = _with_options(stream, statement.options, context.catalog)
    drop_first = _drop_first(statement.drop_first, columns, context)
    chosen = replace(stream, overload=statement.overload, drop_first=drop_first)
    if chosen.sheds and stream.archived:
        message = f'archived streams never shed, so "{stream.name}" slows its senders instead'
        return Create(stream, notices=(warning(message, hint="ON OVERLOAD SPOOL lets them keep their pace."),))
    return Create(chosen)


def plan_active_table(statement: syntax.CreateActiveTable, context: Context, oid: int) -> Create:
    if statement.replace and statement.retention:
        raise invalid_option("retention is for APPEND tables: a REPLACE table keeps no past")
    query = bind_continuous(statement.query, context, statement.replace)
    plan = lower(query, named(active_columns(query, statement.replace), statement.column_names)).plan
    derivation = _derivation(plan, oid)
    table = ActiveTable(oid, statement.name, plan.columns, statement.replace, derivation, statement.retention)
    return Create(table, plan)


def active_columns(query: LogicalQuery, replaces: bool) -> tuple[Column, ...]:
    return query.columns if replaces else writable(query.columns, query.results.outputs)


def plan_alter(statement: syntax.AlterStream, stream: Stream, context: Context, oid: int) -> Create:
    if stream.derivation and (statement.added or "slack" in statement.options):
        message = f'cannot change the columns or slack of derived stream "{stream.name}"'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint="They follow from its query.")
    new = declared(statement.added, context, earlier=stream.columns) if statement.added else ()
    added = [replace(column, since=oid) for column in new]
    for column in added:
        if column.not_null and not (column.default or column.generated):
            message = f'column "{column.name}" needs a default, for old rows and old senders'
            raise SqlError(SqlState.NOT_NULL_VIOLATION, message)
    altered = replace(stream, columns=checked([*stream.columns, *added], of_stream=True))
    return Create(_with_options(altered, statement.options, context.catalog), old=stream, tag="ALTER STREAM")


def plan_stored(relation: Stream | ActiveTable, derivation: Derivation, catalog: Catalog) -> QueryPlan:
    """Plan again, at a restart, the query that feeds a derived stream or active table."""
    context = Context(catalog, derivation.max_state, derivation.zone, derivation.as_of)
    replaces = isinstance(relation, ActiveTable) and relation.replace
    query, stamp = bind_continuous(parse_stored(derivation.text), context, replaces), None
    if isinstance(relation, Stream):
        index = [column.name for column in relation.columns].index(relation.time_column)
        stamp, _ = stamp_of(query, index, relation.time_type)
    return lower(query, relation.columns, stamp).plan


def _derived_stream(statement: syntax.CreateStream, select: syntax.Select, context: Context, oid: int) -> Create:
    clause = _time_clause(statement.columns)
    if statement.overload is not Overload.BLOCK:
        raise _only_for_raw("ON OVERLOAD")
    query = bind_continuous(select, context)
    columns = list(declared(statement.columns, context) if statement.columns else query.columns)
    if len(columns) != len(query.columns):
        raise invalid(f"{len(columns)} columns are declared, but the query has {len(query.columns)}")
    for column, given in zip(columns, query.columns, strict=True):
        has_own_form = any(each.type.name in _WITH_OWN_FORMS or each.type.array for each in (column, given))
        if has_own_form and not widens(given.type, column.type):
            message = f'column "{column.name}" is declared as {column.type}, but the query gives {given.type}'
            raise SqlError(SqlState.DATATYPE_MISMATCH, message, hint="Cast it in the query.")
    if (clause and clause.system_time) or any(column.generated for column in columns):
        raise invalid("a derived stream cannot have CQTIME SYSTEM or a generated column")
    columns, index = with_time(query, columns, statement.columns.index(clause) if clause else None)
    stamp, stamped_at_end = stamp_of(query, index, columns[index].type)
    plan = lower(query, checked(columns, of_stream=True), stamp).plan
    stream = Stream(
        oid,
        statement.name,
        plan.columns,
        columns[index].name,
        slack=(clause.slack or 0) if clause and stamp is None else 0,
        archived=statement.archived,
        stamped_at_end=stamped_at_end,
        derivation=_derivation(plan, oid),
        is_revised=plan.withdraws_rows,
    )
    return Create(_with_options(stream, statement.options, context.catalog), plan)


def _with_options(stream: Stream, options: syntax.Options, catalog: Catalog) -> Stream:
    defaults = {each.name: each.default for each in fields(stream)}
    given: dict[str, Any] = {name: defaults[name] if value is None else value for name, value in options.items()}
    if late_into := options.get("late_into"):
        given["late_into"] = _late_table(stream, catalog.relation(late_into))
    if options.get("idle") is not None and (stream.derivation or stream.system_time):
        raise invalid_option("idle is for a stream whose clock follows its senders' rows")
    if options.get("retention") and not stream.archived:
        message = f'retention is for archives, and stream "{stream.name}" has none'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint="Create it with TYPE ARCHIVED.")
    if stream.derivation and (name := next((each for each in _OPTIONS_OF_RAW_STREAMS if each in options), None)):
        raise _only_for_raw(name)
    return replace(stream, **given)


def _only_for_raw(what: str) -> SqlError:
    message, hint = f"{what} is for a stream that has senders", "Give it to the streams that this one reads."
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint=hint)


def _drop_first(condition: exp.Expr | None, columns: tuple[Column, ...], context: Context) -> str | None:
    if condition is None:
        return None
    sql = row_expression(condition, columns, context, "DROP WHERE", BOOLEAN)
    nulls = ", ".join(f"CAST(NULL AS {each.type.duck}) AS {identifier(each.name)}" for each in columns)
    try:
        calculator().describe(f"SELECT TRY({sql}) FROM (SELECT {nulls})")
    except SqlError:
        raise invalid("the condition of DROP WHERE must depend on the row alone") from None
    return sql


def _late_table(stream: Stream, table: Relation) -> LateTable:
    """The runtime's commit must not fail, so nothing may be able to refuse a row."""
    if not isinstance(table, Table) or table.oid < 0:
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'late_into needs a table, and "{table.name}" is not one')
    own = {column.name: column for column in table.columns}
    for column in stream.columns:
        kept = own.pop(column.name, None)
        if kept is None or kept.type not in (column.type, column.type.unlimited) or kept.not_null > column.not_null:
            message = f'table "{table.name}" needs the column "{column.name}" {column.type}, as in the stream'
            raise SqlError(SqlState.DATATYPE_MISMATCH, message)
    if own or table.constraints:
        raise invalid(f'table "{table.name}" must have no other columns than the stream, and no keys or checks')
    return LateTable(table.oid, table.stored_name, tuple(column.name for column in stream.columns))


def _derivation(plan: QueryPlan, as_of: int) -> Derivation:
    live = tuple(stream.oid for stream in plan.named_streams)
    return Derivation(plan.text, plan.needs, as_of, live, plan.settings.max_state, plan.settings.zone)


def _time_clause(clauses: list[syntax.ColumnClause]) -> syntax.ColumnClause | None:
    marked = [clause for clause in clauses if clause.cqtime]
    if len(marked) > 1:
        raise invalid("a stream has exactly one CQTIME column", position=marked[1].position)
    if marked and not marked[0].type.is_timestamp:
        message = f'CQTIME column "{marked[0].name}" must be a timestamp or timestamptz, not {marked[0].type}'
        raise invalid(message, position=marked[0].position)
    return marked[0] if marked else None
