"""Planning CREATE, CREATE OR REPLACE and DROP."""

from dataclasses import replace

from sqlglot import exp

from tailrace.catalog.catalog import Catalog, describe
from tailrace.duck.quoting import as_written, identifier, identifiers
from tailrace.model.definitions import (
    ActiveTable,
    Constraint,
    Definition,
    Derivation,
    Function,
    MaterializedView,
    Name,
    Relation,
    Schema,
    Stream,
    Table,
    View,
    derivation_of,
)
from tailrace.model.errors import Notice, SqlError, SqlState, not_built
from tailrace.model.types import BPCHAR
from tailrace.plan.plans import QueryPlan
from tailrace.sql.bind.functions import bind_body
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.bound.query import columns_of
from tailrace.sql.bound.scope import Context, no_such_column
from tailrace.sql.bound.uses import use_of
from tailrace.sql.parse import syntax
from tailrace.sql.parse.query import emit_of
from tailrace.sql.postgres import casts
from tailrace.sql.rules.liveness import mark_live
from tailrace.sql.statements import commands
from tailrace.sql.statements.columns import (
    check_sql,
    checked,
    declared,
    invalid,
    named,
    writable,
    written,
)
from tailrace.sql.statements.connectors import plan_connector
from tailrace.sql.statements.keys import check_sinks_keep_keys
from tailrace.sql.statements.queries import new_binder, plan_query
from tailrace.sql.statements.rebuilds import plan_new_view
from tailrace.sql.statements.streams import plan_active_table, plan_stream
from tailrace.sql.statements.views import plan_materialized_view


def plan_create(statement: syntax.Create, context: Context, oid: int) -> commands.Create | commands.Skip:
    if statement.if_not_exists and (found := context.catalog.find(statement.name)):
        notice = Notice(f'{found.kind} "{statement.name}" already exists, skipping', state=SqlState.DUPLICATE_TABLE)
        return commands.Skip(f"CREATE {found.kind.upper()}", notice)
    context.catalog.check_free(statement.name)
    return _definition(statement, context, oid)


def plan_replace(statement: syntax.Create, context: Context, oid: int) -> commands.Command:
    """What is replaced keeps its oid, its rows and its dependents, and so must keep its columns."""
    catalog = context.catalog
    is_raw_stream = isinstance(statement, syntax.CreateStream) and statement.query is None
    if is_raw_stream or isinstance(statement, syntax.CreateSchema | syntax.CreateTable | syntax.CreateConnector):
        raise invalid("OR REPLACE is for views, functions, derived streams and active tables")
    if (old := catalog.find(statement.name)) is None:
        return plan_create(statement, context, oid)
    if isinstance(statement, syntax.CreateMaterializedView) and type(old) is ActiveTable and old.replace:
        return _replace_as_active_table(statement, context, oid)
    command = _definition(statement, context, oid)
    new, derivation = replace(command.definition, oid=old.oid), derivation_of(command.definition)
    if type(old) is not type(new) or derivation_of(old) is None or derivation is None:
        kind = "derived stream" if isinstance(new, Stream) else new.kind
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'"{old.name}" is not a {kind}')
    dependents = catalog.dependents([old])
    if {old.oid, *(each.oid for each in dependents)} & set(derivation.needs):
        raise SqlError(SqlState.INVALID_RECURSION, f'{old.kind} "{old.name}" would depend on itself')
    may_widen = isinstance(old, MaterializedView) or (isinstance(old, View) and not dependents)
    if _outline(old) != _outline(new)[: len(_outline(old)) if may_widen else None]:
        raise invalid(f'cannot change the columns, types or kind of {old.kind} "{old.name}"', "DROP it first.")
    running = [each for each in dependents if isinstance(each, Stream | ActiveTable)]
    if running and isinstance(old, View | Function):
        message = f"cannot replace {describe([old])} while {describe(running)} runs it"
        hint = "Make the new one under another name, and replace those."
        raise SqlError(SqlState.DEPENDENT_OBJECTS, message, hint=hint)
    if isinstance(new, ActiveTable):
        check_sinks_keep_keys(new, catalog)
    if isinstance(old, MaterializedView) and isinstance(new, MaterializedView) and command.plan:
        return plan_new_view(old, new, command.plan, catalog, oid)
    if isinstance(old, Stream) and isinstance(new, Stream):
        new = replace(new, is_revised=old.is_revised)
    return replace(command, definition=new, old=old)


def _replace_as_active_table(statement: syntax.CreateMaterializedView, context: Context, oid: int) -> commands.Command:
    """A folder of format 1 has each materialized view as a REPLACE table, and the scripts that made it still run."""
    table = syntax.CreateActiveTable(
        statement.name, False, statement.column_names, True, statement.query, statement.retention
    )
    hint = "To make it a materialized view, DROP it first."
    try:
        command = plan_replace(table, context, oid)
    except SqlError as error:
        raise replace(error, hint=f'"{statement.name}" is an active table. {hint}') from None
    assert isinstance(command, commands.Create)
    notice = Notice(f'"{statement.name}" is an active table with REPLACE, and stays one', hint=hint)
    return replace(command, tag="CREATE MATERIALIZED VIEW", notices=(notice,))


def _outline(definition: Definition) -> list[object]:
    if isinstance(definition, Function):
        return [definition.returns, *(parameter.type for parameter in definition.parameters)]
    assert isinstance(definition, Relation)
    traits = [getattr(definition, name, None) for name in ("replace", "archived", "time_column", "stamped_at_end")]
    return [*traits, *((column.name, column.type.name, column.type.duck) for column in definition.columns)]


def _definition(statement: syntax.Create, context: Context, oid: int) -> commands.Create:
    match statement:
        case syntax.CreateSchema():
            return commands.Create(Schema(oid, statement.name))
        case syntax.CreateTable(query=syntax.Select() as query):
            return _table_as(statement.name, query, context, oid)
        case syntax.CreateTable():
            return commands.Create(_table(statement, context, oid))
        case syntax.CreateActiveTable():
            return plan_active_table(statement, context, oid)
        case syntax.CreateMaterializedView():
            return plan_materialized_view(statement, context, oid)
        case syntax.CreateConnector():
            return commands.Create(plan_connector(statement, context.catalog, oid))
        case syntax.CreateView():
            return commands.Create(_view(statement, context, oid))
        case syntax.CreateFunction():
            return commands.Create(_function(statement, context, oid))
    return plan_stream(statement, context, oid)


_DROPPED_AS: dict[type, tuple[str, ...]] = {
    ActiveTable: ("table", "active table", "materialized view"),
    MaterializedView: ("active table", "materialized view"),
}


def plan_drop(statement: syntax.Drop, catalog: Catalog) -> commands.Drop:
    kind = statement.kind
    targets: dict[int, Definition] = {}
    notices = []
    for name in statement.names:
        found = catalog.find(name)
        if found is None and statement.if_exists:
            notices.append(Notice(f'{kind} "{name}" does not exist, skipping'))
        elif found is None:
            state = SqlState.UNDEFINED_OBJECT if kind in ("role", "source", "sink") else SqlState.UNDEFINED_TABLE
            state = SqlState.UNDEFINED_SCHEMA if kind == "schema" else state
            raise SqlError(state, f'{kind} "{name}" does not exist')
        elif found.oid <= 0:
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'{found.kind} "{name}" is built in, and cannot be dropped')
        elif kind not in _DROPPED_AS.get(type(found), (found.kind,)):
            message = f'"{name}" is not {"an" if kind == "active table" else "a"} {kind}'
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint=f"Use DROP {found.kind.upper()}.")
        else:
            targets[found.oid] = found
    return commands.Drop(f"DROP {kind.upper()}", list(targets.values()), statement.cascade, notices)


def plan_pause(statement: syntax.SetPaused, catalog: Catalog) -> commands.SetPaused:
    kind, found = statement.kind, catalog.relation(statement.name, kind=statement.kind)
    if not (isinstance(found, Stream | ActiveTable) and found.derivation):
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'{found.kind} "{found.name}" has no standing query')
    if kind not in _DROPPED_AS.get(type(found), (found.kind,)):
        message = f'"{found.name}" is not {"an" if kind == "active table" else "a"} {kind}'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint=f"Use ALTER {found.kind.upper()}.")
    return commands.SetPaused(f"ALTER {kind.upper()}", found, statement.paused)


def _table(statement: syntax.CreateTable, context: Context, oid: int) -> Table:
    elements = statement.elements
    if any(clause.generated for clause in elements.columns):
        raise not_built("a generated column in a table")
    columns = declared(elements.columns, context)
    names = [column.name for column in columns]
    if sum(key.primary for key in elements.keys) > 1:
        raise invalid(f'multiple primary keys for table "{statement.name}" are not allowed')
    constraints = []
    for key in elements.keys:
        if unknown := next((name for name in key.columns if name not in names), None):
            raise no_such_column(unknown, names)
        if any(column.name in key.columns and column.type.element == BPCHAR for column in columns):
            raise not_built("a key on a bpchar with no length", "Use char(n) or text.")
        kind = "PRIMARY KEY" if key.primary else "UNIQUE"
        text = f"{kind} ({', '.join(map(as_written, key.columns))})"
        constraints.append(Constraint(kind, tuple(key.columns), f"{kind} ({identifiers(key.columns)})", text))
        columns = tuple(replace(c, not_null=c.not_null or (key.primary and c.name in key.columns)) for c in columns)
    for each in elements.checks:
        used = tuple(dict.fromkeys(column.name for column in each.find_all(exp.Column)))
        sql = check_sql(each, columns, context)
        constraints.append(Constraint("CHECK", used, f"CHECK ({sql})", f"CHECK ({written(each)})"))
    return Table(oid, statement.name, columns, tuple(constraints))


def _table_as(name: Name, select: syntax.Select, context: Context, oid: int) -> commands.Create:
    query = plan_query(select, context)
    if isinstance(query, QueryPlan):
        message = "a table cannot be filled once from a continuous query"
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint="Use CREATE ACTIVE TABLE name APPEND AS ...")
    _, outputs = new_binder(context).query(select.tree.copy())
    table = Table(oid, name, checked(writable(query.columns, outputs)))
    values = (
        printing.to_sql(casts.converted(kinds.column("given", column.name, result.type), column.type))
        for column, result in zip(table.columns, query.columns, strict=True)
    )
    rows = f"({query.sql}) AS given ({identifiers(column.name for column in table.columns)})"
    fill = f"INSERT INTO {identifier(table.stored_name)} SELECT {', '.join(values)} FROM {rows}"
    return commands.Create(table, fill=commands.Write(fill, "SELECT {}", (table,), query.relations))


def _view(statement: syntax.CreateView, context: Context, oid: int) -> View:
    binder, select = new_binder(context), statement.query
    tree, outputs = binder.query(select.tree.copy())
    # Its mistakes are found now if it has windows of its own. Otherwise what it means depends on its use.
    if emit_of(select.tree) or any(use_of(table).has_written_window for table in mark_live(tree, needs_stream=False)):
        plan_query(select, context)
    columns = named(columns_of(outputs), statement.column_names)
    return View(oid, statement.name, columns, Derivation(select.text, tuple(sorted(binder.names)), oid))


def _function(statement: syntax.CreateFunction, context: Context, oid: int) -> Function:
    if trees.is_built_in(statement.name.name):
        raise SqlError(SqlState.DUPLICATE_FUNCTION, f'function "{statement.name.name}" is built in')
    parameters, binder = tuple(statement.parameters), new_binder(context)
    derivation = Derivation(statement.body, (), oid)
    function = Function(oid, statement.name, parameters, statement.returns, derivation, statement.strict)
    body = bind_body(function, [kinds.column("", "argument", each.type) for each in parameters], binder)
    printing.type_of(body)
    combines_rows = any(trees.is_aggregate(node) or trees.is_over(node) for node in trees.own_nodes(body))
    if combines_rows or mark_live(body, needs_stream=False):
        raise invalid("a function cannot read a live stream, or be an aggregate or window function")
    return replace(function, derivation=replace(derivation, needs=tuple(sorted(binder.needs))))
