"""Planning CREATE and DROP."""

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tailrace.catalog.catalog import Catalog
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import assigned, identifier, identifiers
from tailrace.model.definitions import (
    CQSEQ,
    ActiveTable,
    Column,
    Definition,
    Derivation,
    Name,
    Relation,
    Schema,
    Stream,
    Table,
)
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.model.plans import Bound, Emit, QueryPlan, Stamp
from tailrace.model.windows import TimeWindow
from tailrace.sql import commands, syntax, trees
from tailrace.sql.binder import Binder
from tailrace.sql.continuous import ContinuousQuery
from tailrace.sql.parser import parse
from tailrace.sql.queries import bind_continuous, plan_query
from tailrace.sql.scope import Field, Scope, no_such_column

MAX_COLUMNS = 1600
_ADDED_TIME = "cqtime"


def plan_create(statement: syntax.Create, catalog: Catalog, oid: int) -> commands.Create | commands.Skip:
    if statement.if_not_exists and (found := catalog.find(statement.name)):
        notice = Notice(f'{found.kind} "{statement.name}" already exists, skipping', state=SqlState.DUPLICATE_TABLE)
        return commands.Skip(f"CREATE {found.kind.upper()}", notice)
    catalog.check_free(statement.name)
    match statement:
        case syntax.CreateSchema():
            return commands.Create(Schema(oid, statement.name))
        case syntax.CreateTable(query=None):
            return commands.Create(_table(statement, catalog, oid))
        case syntax.CreateTable(query=syntax.Select() as query):
            return _table_as(statement.name, query, catalog, oid)
        case syntax.CreateActiveTable():
            return _active_table(statement, catalog, oid)
        case syntax.CreateStream(query=syntax.Select() as query):
            return _derived_stream(statement, bind_continuous(query, catalog), catalog, oid)
    assert isinstance(statement, syntax.CreateStream)
    return commands.Create(_stream(statement, catalog, oid))


def plan_stored(relation: Relation, derivation: Derivation, catalog: Catalog) -> QueryPlan:
    """Plan again, at a restart, the query that feeds a derived stream or active table."""
    [select] = parse(derivation.text)
    assert isinstance(select, syntax.Select)
    query = bind_continuous(select, catalog, Emit.RSTREAM if getattr(relation, "replace", False) else None)
    if not isinstance(relation, Stream):
        return query.plan(relation.columns)
    index = [column.name for column in relation.columns].index(relation.time_column)
    return query.plan(relation.columns, _stamp(query, index)[0])


def plan_drop(statement: syntax.Drop, catalog: Catalog) -> commands.Drop:
    kind = statement.kind
    targets: dict[int, Definition] = {}
    notices = []
    for name in statement.names:
        found = catalog.find(name)
        if found is None and statement.if_exists:
            notices.append(Notice(f'{kind} "{name}" does not exist, skipping'))
        elif found is None:
            state = SqlState.UNDEFINED_SCHEMA if kind == "schema" else SqlState.UNDEFINED_TABLE
            raise SqlError(state, f'{kind} "{name}" does not exist')
        elif found.oid <= 0:
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'{found.kind} "{name}" is built in, and cannot be dropped')
        elif found.kind != kind and (found.kind, kind) != ("active table", "table"):
            message = f'"{name}" is not {"an" if kind == "active table" else "a"} {kind}'
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint=f"Use DROP {found.kind.upper()}.")
        else:
            targets[found.oid] = found
    return commands.Drop(f"DROP {kind.upper()}", list(targets.values()), statement.cascade, notices)


def _table(statement: syntax.CreateTable, catalog: Catalog, oid: int) -> Table:
    elements = statement.elements
    columns = _columns(elements.columns, catalog)
    names = [column.name for column in columns]
    if sum(key.primary for key in elements.keys) > 1:
        raise _invalid(f'multiple primary keys for table "{statement.name}" are not allowed')
    constraints = []
    for key in elements.keys:
        if unknown := next((name for name in key.columns if name not in names), None):
            raise no_such_column(unknown, names)
        constraints.append(f"{'PRIMARY KEY' if key.primary else 'UNIQUE'} ({identifiers(key.columns)})")
    scope = Scope(fields=[Field(column.name, trees.column("", column.name, column.type.duck)) for column in columns])
    for check in elements.checks:
        condition = _simple_expression(check, catalog, scope, "a check constraint")
        for column in condition.find_all(exp.Column):
            column.set("table", None)
        constraints.append(f"CHECK ({trees.to_sql(condition)})")
    return Table(oid, statement.name, columns, tuple(constraints))


def _table_as(name: Name, select: syntax.Select, catalog: Catalog, oid: int) -> commands.Create:
    query = plan_query(select, catalog)
    if isinstance(query, QueryPlan):
        message = "a table cannot be filled once from a continuous query"
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint="Use CREATE ACTIVE TABLE name APPEND AS ...")
    table = Table(oid, name, _checked(query.columns))
    fill = f"INSERT INTO {identifier(table.stored_name)} SELECT * FROM ({query.sql})"
    return commands.Create(table, fill=commands.Write(fill, "SELECT {}", (table,), query.relations))


def _active_table(statement: syntax.CreateActiveTable, catalog: Catalog, oid: int) -> commands.Create:
    query = bind_continuous(statement.query, catalog, Emit.RSTREAM if statement.replace else None)
    names = statement.column_names
    if len(names) > len(query.columns):
        raise _invalid(f"{len(names)} column names are given, but the query has {len(query.columns)} columns")
    named = [Column(name, column.type) for name, column in zip(names, query.columns, strict=False)]
    plan = query.plan(_checked([*named, *query.columns[len(names) :]]))
    return commands.Create(ActiveTable(oid, statement.name, plan.columns, statement.replace, _derivation(plan)), plan)


def _stream(statement: syntax.CreateStream, catalog: Catalog, oid: int) -> Stream:
    clause = _time_clause(statement.columns)
    if clause is None:
        hint = "Mark the column that holds each row's time: ts timestamp CQTIME."
        raise _invalid(f'stream "{statement.name}" has no CQTIME column', hint)
    if clause.system_time and len(statement.columns) == 1:
        raise _invalid("a stream needs a column that senders supply")
    columns = _columns(statement.columns, catalog, of_stream=True)
    stream = Stream(
        oid, statement.name, columns, clause.name, clause.slack or 0, clause.system_time, statement.archived
    )
    return stream if statement.max_ahead is None else replace(stream, max_ahead=statement.max_ahead)


def _derived_stream(
    statement: syntax.CreateStream, query: ContinuousQuery, catalog: Catalog, oid: int
) -> commands.Create:
    columns = list(_columns(statement.columns, catalog) if statement.columns else query.columns)
    if len(columns) != len(query.columns):
        raise _invalid(f"{len(columns)} columns are declared, but the query has {len(query.columns)}")
    clause = _time_clause(statement.columns)
    if clause and clause.system_time:
        raise _invalid("a derived stream cannot have CQTIME SYSTEM")
    index = statement.columns.index(clause) if clause else _natural_time(query, columns)
    if index == len(columns):
        columns.append(Column(_ADDED_TIME, query.stream.time_type))
    columns[index] = replace(columns[index], not_null=True)
    stamp, stamped_at_end = _stamp(query, index)
    plan = query.plan(_checked(columns, of_stream=True), stamp)
    stream = Stream(
        oid,
        statement.name,
        plan.columns,
        columns[index].name,
        slack=(clause.slack or 0) if clause and stamp is None else 0,
        archived=statement.archived,
        stamped_at_end=stamped_at_end,
        derivation=_derivation(plan),
    )
    return commands.Create(
        stream if statement.max_ahead is None else replace(stream, max_ahead=statement.max_ahead), plan
    )


def _natural_time(query: ContinuousQuery, columns: list[Column]) -> int:
    """Return the column that is CQTIME when none is marked. One past the last means the tick's time."""
    timestamps = [index for index, column in enumerate(columns) if column.type.is_timestamp]
    ends = [index for index in timestamps if query.bound_of(index) is Bound.END]
    passes_time = query.emit is Emit.ISTREAM or (
        query.emit is Emit.RSTREAM and not isinstance(query.window, TimeWindow)
    )
    passed = [index for index in timestamps if passes_time and query.is_stream_time(index)]
    return next((found[0] for found in (ends, passed) if len(found) == 1), len(columns))


def _stamp(query: ContinuousQuery, index: int) -> tuple[Stamp | None, bool]:
    """Return how far back this column's values can lie, if that is known, and whether they are ends of windows."""
    bound = Bound.END if index == len(query.columns) else query.bound_of(index)
    passed = bound is None and query.is_stream_time(index) and query.emit is not Emit.DSTREAM
    if bound is None and not passed:
        return None, False
    if not isinstance(query.window, TimeWindow):
        return Stamp(0), query.stream.stamped_at_end
    if bound is None:
        return Stamp(query.window.visible, query.emits_rows_once), query.stream.stamped_at_end
    return Stamp(bound.before_end(query.window.visible)), bound is Bound.END


def _derivation(plan: QueryPlan) -> Derivation:
    return Derivation(plan.text, plan.stream.oid, tuple(table.oid for table in plan.tables))


def _time_clause(clauses: list[syntax.ColumnClause]) -> syntax.ColumnClause | None:
    marked = [clause for clause in clauses if clause.cqtime]
    if len(marked) > 1:
        raise _invalid("a stream has exactly one CQTIME column", position=marked[1].position)
    if marked and not marked[0].type.is_timestamp:
        message = f'CQTIME column "{marked[0].name}" must be a timestamp or timestamptz, not {marked[0].type}'
        raise _invalid(message, position=marked[0].position)
    return marked[0] if marked else None


def _columns(clauses: list[syntax.ColumnClause], catalog: Catalog, of_stream: bool = False) -> tuple[Column, ...]:
    columns = []
    for clause in clauses:
        column = Column(clause.name, clause.type, clause.not_null or clause.cqtime, serial=clause.serial)
        if clause.default is not None:
            default = trees.to_sql(_simple_expression(clause.default, catalog, Scope(), "a default"))
            # A default that cannot be computed would otherwise fail every row that needs it.
            calculator().query(f"SELECT {assigned(default, column)}")
            column = replace(column, default=default)
        columns.append(column)
    return _checked(columns, of_stream)


def _simple_expression(node: exp.Expr, catalog: Catalog, scope: Scope, place: str) -> exp.Expr:
    bound = Binder(catalog).expression(node.copy(), scope)
    if bound.find(exp.Select, exp.Window, exp.Placeholder) or any(map(trees.is_aggregate, bound.walk())):
        raise _invalid(f"{place} cannot have a subquery, aggregate or window", position=trees.position_of(node))
    return bound


def _checked(columns: Sequence[Column], of_stream: bool = False) -> tuple[Column, ...]:
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise _invalid(f"a table or stream has from 1 to {MAX_COLUMNS} columns")
    seen: dict[str, str] = {}
    for name in (column.name for column in columns):
        if name.startswith("#") or (of_stream and name.lower() == CQSEQ.name):
            raise SqlError(
                SqlState.DUPLICATE_COLUMN, f'the column name "{name}" is reserved', hint="Rename it with AS."
            )
        if (first := seen.get(name.lower())) is not None:
            clash = "specified more than once" if first == name else f'differs from "{first}" only in case'
            raise SqlError(SqlState.DUPLICATE_COLUMN, f'column "{name}" {clash}', hint="Give each a name of its own.")
        seen[name.lower()] = name
    return tuple(columns)


def _invalid(message: str, hint: str | None = None, position: int | None = None) -> SqlError:
    return SqlError(SqlState.INVALID_DEFINITION, message, hint=hint, position=position)
