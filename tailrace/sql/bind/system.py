"""Functions and casts that look at the catalog or the session. The catalog's are queries, put in line like users'."""

import re
from typing import TYPE_CHECKING, NamedTuple

from sqlglot import exp

from tailrace.catalog.pg_rows import description_of
from tailrace.duck.quoting import as_written, literal, raising
from tailrace.model import types
from tailrace.model.definitions import DEFAULT_SCHEMA, Column
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import format_instant
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import Mark, Slot, untyped_parameter
from tailrace.sql.bound.query import columns_of
from tailrace.sql.bound.scope import Context, Output, Scope, SessionFacts
from tailrace.sql.bound.type_names import sql_type
from tailrace.sql.parse.tokens import Tokens
from tailrace.sql.postgres import casts
from tailrace.sql.postgres.arguments import constant_text, constant_value
from tailrace.sql.postgres.time_calls import WITH_PRECISION

if TYPE_CHECKING:
    from tailrace.sql.bind.binder import Binder


class _Reference(NamedTuple):
    """A type such as regclass points into a `table`, whose `column` has the name."""

    table: str
    column: str
    noun: str
    when_missing: SqlState = SqlState.UNDEFINED_OBJECT


_REFERENCES = {
    "regclass": _Reference("pg_class", "_name", "relation", SqlState.UNDEFINED_TABLE),
    "regtype": _Reference("pg_type", "_name", "type"),
    "regproc": _Reference("pg_proc", "proname", "function", SqlState.UNDEFINED_FUNCTION),
    "regnamespace": _Reference("pg_namespace", "nspname", "schema", SqlState.UNDEFINED_SCHEMA),
    "regrole": _Reference("pg_roles", "rolname", "role"),
}


def _lookup(value: str, table: str, key: str = "oid") -> str:
    return f"(SELECT {value} FROM pg_catalog.{table} WHERE {key} = $1::oid)"


_MODIFIER = (
    "CASE WHEN $2::integer < 4 OR $2::integer IS NULL THEN '' WHEN $1::oid IN (1700, 1231) THEN "
    "'(' || ($2::integer - 4) / 65536 || ',' || ($2::integer - 4) % 65536 || ')' ELSE '(' || $2::integer - 4 || ')' END"
)
_DESCRIPTION = "(SELECT description FROM pg_catalog.pg_description WHERE objoid = $1::oid AND objsubid = {})"
_SIZES = tuple(f"pg_{what}_size" for what in ("table", "relation", "total_relation", "database"))
_FUNCTIONS = {
    "format_type": rf"regexp_replace({_lookup('_name', 'pg_type')}, '(\[\])?$', {_MODIFIER} || '\1')",
    "pg_get_expr": "$1::text",
    "pg_get_viewdef": "(SELECT _query FROM pg_catalog.pg_class WHERE oid = $1::regclass AND relkind IN ('v', 'm'))",
    "pg_get_constraintdef": _lookup("_definition", "pg_constraint"),
    "pg_get_indexdef": _lookup(
        "CASE WHEN $2::integer > 0 THEN _columns[$2::integer] ELSE _definition END", "pg_index", "indexrelid"
    ),
    "pg_get_function_result": _lookup("_result", "pg_proc"),
    "pg_get_function_arguments": _lookup("_arguments", "pg_proc"),
    "pg_get_function_identity_arguments": _lookup("_arguments", "pg_proc"),
    "pg_get_serial_sequence": "(SELECT _sequence FROM pg_catalog.pg_attribute "
    "WHERE attrelid = $1::regclass AND attname = $2)",
    "pg_get_userbyid": _lookup("rolname", "pg_roles"),
    "pg_table_is_visible": _lookup("relnamespace IN (11, 2200)", "pg_class"),
    "pg_function_is_visible": _lookup("pronamespace IN (11, 2200)", "pg_proc"),
    "pg_type_is_visible": _lookup("true", "pg_type"),
    "pg_collation_is_visible": _lookup("true", "pg_collation"),
    "obj_description": _DESCRIPTION.format(0),
    "col_description": _DESCRIPTION.format("$2::integer"),
    "pg_encoding_to_char": "(CASE WHEN $1::integer = 6 THEN 'UTF8' ELSE '' END)::name",
    "pg_client_encoding": "'UTF8'::name",
    "current_schema": f"{literal(DEFAULT_SCHEMA)}::name",
    "current_schemas": f"CASE WHEN $1 THEN '{{pg_catalog,{DEFAULT_SCHEMA}}}' ELSE '{{{DEFAULT_SCHEMA}}}'::name[] END",
    # These are about what Tailrace does not have, or does not measure.
    "pg_my_temp_schema": "0::oid",
    "pg_is_other_temp_schema": "false",
    "pg_is_in_recovery": "false",
    "pg_relation_is_publishable": "false",
    "pg_advisory_unlock_all": "''::text",
    "pg_partition_ancestors": "unnest('{}'::oid[])",
    **dict.fromkeys(("shobj_description", "pg_get_statisticsobjdef_columns", "pg_get_partkeydef"), "NULL::text"),
    **dict.fromkeys(("pg_get_triggerdef", "pg_get_ruledef"), "NULL::text"),
    **dict.fromkeys(_SIZES, "NULL::bigint"),
}
_PRIVILEGES = {
    **{f"has_{kind}_privilege": "regclass" for kind in ("table", "column", "any_column")},
    "has_schema_privilege": "regnamespace",
    "has_function_privilege": "regproc",
    "has_database_privilege": None,
}
_PRIVILEGE_NAME = re.compile(
    r"(?i)\s*(select|insert|update|delete|truncate|references|trigger|create|usage|connect|temp|temporary|execute)"
    r"(\s+with grant option)?\s*"
)
# Tools compute names, with schemas and quotes of their own.
_SPELLED = """CASE WHEN strpos($1, '"') > 0 THEN replace($1, '"', '') ELSE lower($1) END"""
_BY_COMPUTED_NAME = {
    "regclass": "(SELECT min(c.oid) FROM pg_catalog.pg_class c "
    "JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace "
    f"WHERE {_SPELLED} IN (CASE WHEN n.oid IN (11, 2200) THEN c.relname::text END, n.nspname || '.' || c.relname))",
    "regtype": f"(SELECT min(oid) FROM pg_catalog.pg_type WHERE {_SPELLED} IN (_name::text, typname::text))",
}
_HAS_COLUMN = "(SELECT bool_or(true) FROM pg_catalog.pg_attribute WHERE attrelid = $1::oid AND {} = $2)"
_MOST_ARGUMENTS = 3
_OF_SESSION = ("current_user", "session_user", "user", "current_role", "current_database", "current_catalog")
SIGNALS = ("pg_cancel_backend", "pg_terminate_backend")


def misplaced_signal(call: exp.Expr) -> SqlError:
    name = trees.function_name(call)
    hint = f"Write SELECT {name}(pid) FROM pg_stat_activity WHERE ..."
    return not_built(f"{name} but as a column of a SELECT that runs once", hint, trees.position_of(call))


def bind_session_call(node: exp.Expr, binder: "Binder", scope: Scope) -> exp.Expr | None:
    """Return None unless the node is one of these functions."""
    is_bare = isinstance(node, exp.Column) and not node.table and node.name in ("user", "current_role")
    name = node.name if is_bare and not scope.resolves(node.name) else trees.function_name(node)
    if name in SIGNALS:
        raise misplaced_signal(node)
    is_known = name in (*_FUNCTIONS, *_OF_SESSION, "current_setting", "set_config", "pg_backend_pid")
    if not is_known and not (name.startswith("to_") and name[3:] in _REFERENCES) and name not in _PRIVILEGES:
        return None
    arguments = [each for each in node.iter_expressions() if not isinstance(each, exp.Identifier)]
    given = [binder.expression(each, scope) for each in arguments]
    if name in _SIZES and not any(each.find(exp.Column) for each in given):
        # Tools that list relations ask for their sizes too, and take NULL for unknown.
        raise not_built(f"the function {name}", position=trees.position_of(node))
    if name == "set_config" and not _runs_once(node):
        raise not_built("set_config but as a column of a SELECT without FROM", position=trees.position_of(node))
    if name in _FUNCTIONS:
        left_out = [exp.Null() for _ in range(_MOST_ARGUMENTS)]
        return binder.body(_FUNCTIONS[name], [*given, *left_out])
    if name.startswith("to_") and given:
        return _reference(given[0], types.named(name[3:]), binder, must_exist=False)
    if (session := binder.context.session) is None:
        raise not_built(f"{name} in a definition or on this port", position=trees.position_of(node))
    binder.uses_session = True
    if name in _OF_SESSION:
        answer = session.database if name in ("current_database", "current_catalog") else session.user
        return casts.converted(exp.Literal.string(answer), types.NAME)
    if name == "pg_backend_pid":
        return exp.Literal.number(session.process_id)
    if name in _PRIVILEGES:
        return _privilege(name, given, binder, session)
    return _setting(name, given, binder, session)


def _runs_once(node: exp.Expr) -> bool:
    """A setting is changed once for its statement, and so cannot depend on rows or conditions."""
    select = node.parent.parent if isinstance(node.parent, exp.Alias) else node.parent
    is_bare = isinstance(select, exp.Select) and select.parent is None
    return is_bare and select is not None and all(key == "expressions" for key, value in select.args.items() if value)


def _privilege(function: str, given: list[exp.Expr], binder: "Binder", session: SessionFacts) -> exp.Expr:
    """An administrator may do anything to what exists. A name that does not is an error, and such an oid gives NULL."""
    count = 3 if function == "has_column_privilege" else 2
    role, given = (given[0], given[1:]) if len(given) > count else (None, given)
    if not binder.context.role.is_administrator or (role and constant_text(role, "a role") != session.user):
        raise not_built(f"{function} for another role than the administrator who asks")
    if len(given) != count:
        raise SqlError(SqlState.UNDEFINED_FUNCTION, f"function {function} does not take these arguments")
    for each in constant_text(given[-1], "a privilege").split(",") if given[-1].is_string else ():
        if not _PRIVILEGE_NAME.fullmatch(each):
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'unrecognized privilege type: "{each.strip()}"')
    if (kind := _PRIVILEGES[function]) is None:
        return exp.true()
    if kind == "regproc" and not ((source := kinds.type_of(given[0])) and not source.is_text):
        raise not_built(f"{function} by a function's signature", "Give its oid.")
    target = _reference(given[0], types.named(kind), binder, must_exist=True)
    if function != "has_column_privilege":
        return binder.body(_lookup("true", _REFERENCES[kind].table), [target])
    if (source := kinds.type_of(given[1])) and source.is_integer:
        return binder.body(_HAS_COLUMN.format("attnum"), [target, given[1]])
    name = casts.typed(given[1])
    return _or_error(
        binder.body(_HAS_COLUMN.format("attname"), [target, name]), name, "column", SqlState.UNDEFINED_COLUMN
    )


def _or_error(found: exp.Expr, name: exp.Expr, noun: str, state: SqlState) -> exp.Expr:
    missing = raising(state, f'{noun} "', "$2", literal('" does not exist'))
    return trees.template(f"coalesce($1, CASE WHEN $2 IS NOT NULL THEN {missing} END)", found, name.copy())


def bind_oid_cast(node: exp.Expr, binder: "Binder") -> exp.Expr | None:
    """Return None unless this casts between an oid and a name."""
    if not isinstance(node, exp.Cast) or node.to.is_type(*WITH_PRECISION):
        return None
    target, source = sql_type(node.to, trees.position_of(node)), kinds.declared(node.this)
    if target.name in _REFERENCES and not target.array:
        return _reference(node.this, target, binder, must_exist=not isinstance(node, exp.TryCast))
    return _name_of(node.this, source, binder) if source and source.name in _REFERENCES and target.is_text else None


def with_names_for_oids(tree: exp.Expr, outputs: list[Output], binder: "Binder") -> tuple[exp.Expr, tuple[Column, ...]]:
    """A client sees a regclass or its like as its name."""
    columns = list(columns_of(outputs))
    for index, column in enumerate(columns):
        if column.type.name in _REFERENCES and not column.type.array and isinstance(tree, exp.Select):
            alias = tree.expressions[index]
            alias.set("this", _name_of(alias.this, column.type, binder))
            columns[index] = Column(column.name, types.TEXT)
    return tree, tuple(columns)


def at_transaction_time(tree: exp.Expr, context: Context) -> exp.Expr:
    """In a statement that runs once, now() is when its transaction began. DuckDB's own starts at the first write."""
    if context.session is None:
        return tree
    holder = exp.Paren(this=tree)
    for node in list(holder.find_all(exp.CurrentTimestamp)):
        node.replace(trees.cast(_time_told(node, context.session), types.TIMESTAMPTZ.duck))
    result: exp.Expr = holder.this.pop()
    return result


def _time_told(now: exp.Expr, session: SessionFacts) -> exp.Expr:
    if Mark.PRESENT_TIME.is_on(now):
        return trees.call("make_timestamptz", trees.call("tailrace_clock", exp.Rand()))
    is_of_statement = Mark.STATEMENT_TIME.is_on(now)
    if session.began is None:
        if is_of_statement:
            raise not_built("statement_timestamp in a generic plan")
        return Slot(0).put_on(exp.Null())
    return exp.Literal.string(f"{format_instant(session.statement_began if is_of_statement else session.began)}+00")


def _name_of(node: exp.Expr, source: SqlType, binder: "Binder") -> exp.Expr:
    reference = _REFERENCES[source.name]
    name = _lookup(f"{reference.column}::text", reference.table)
    body = f"coalesce({name}, CASE WHEN $1::oid = 0 THEN '-' ELSE $1::oid::text END)"
    return kinds.declare(binder.body(body, [node]), types.TEXT)


def _reference(node: exp.Expr, target: SqlType, binder: "Binder", must_exist: bool) -> exp.Expr:
    table, column, noun, when_missing = _REFERENCES[target.name]
    if untyped_parameter(node):
        node = casts.converted(node, types.TEXT)
    source, constant = kinds.type_of(node), node.this if isinstance(node, exp.Cast) else node
    is_number = (source and not source.is_text) or (constant.is_string and constant.name.isdecimal())
    if is_number or isinstance(constant, exp.Null):
        return kinds.cast(node, target)
    if not constant.is_string:
        body = _BY_COMPUTED_NAME.get(target.name, f"(SELECT min(oid) FROM pg_catalog.{table} WHERE {column} = $1)")
        found = binder.body(body, [node])
        return kinds.declare(_or_error(found, node, noun, when_missing) if must_exist else found, target)
    session = binder.context.session
    rows = description_of(binder.context.catalog, session.database if session else "").rows[table]
    wanted = _plain_name(constant.name, target)
    oid = next((row["oid"] for row in rows if row[column] == wanted), None)
    if oid is None and must_exist:
        raise SqlError(when_missing, f'{noun} "{constant.name}" does not exist')
    return kinds.cast(exp.Null() if oid is None else exp.Literal.number(oid), target)


def _plain_name(text: str, target: SqlType) -> str | None:
    """Return a name as the catalog spells it."""
    tokens = Tokens.of(text)
    try:
        if target.name == "regtype":
            return sql_type(tokens.tree(exp.DataType)).long_name
        name = tokens.name()
    except SqlError:
        return None
    if target.name != "regclass":
        return name.name
    schema = "" if name.schema in (DEFAULT_SCHEMA, "pg_catalog") else f"{as_written(name.schema)}."
    return schema + as_written(name.name)


def _setting(function: str, given: list[exp.Expr], binder: "Binder", session: SessionFacts) -> exp.Expr:
    if len(given) not in ((1, 2) if function == "current_setting" else (3,)):
        raise SqlError(SqlState.UNDEFINED_FUNCTION, f"function {function} does not take {len(given)} arguments")
    name = constant_text(given[0], "a setting's name").lower()
    if len(given) > 1 and given[-1].find(exp.Column):
        raise not_built(f"{function} with a last argument that is not a constant")
    is_set = len(given) > 1 and bool(constant_value(given[-1], types.BOOLEAN, False))
    if function == "set_config":
        binder.settings_made.append((name, value := constant_text(given[1], "a setting's value"), is_set))
        return casts.converted(exp.Literal.string(value), types.TEXT)
    settings = {**session.settings, **{each: value for each, value, _ in binder.settings_made}}
    if name and name not in settings and not is_set:
        raise SqlError(SqlState.UNDEFINED_OBJECT, f'unrecognized configuration parameter "{name}"')
    setting = exp.Literal.string(settings[name]) if name in settings else exp.Null()
    return casts.converted(setting, types.TEXT)
