"""CREATE and DROP."""

from sqlglot import exp

from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.parse_query import parse_query, parse_size
from tailrace.sql.syntax import (
    ColumnClause,
    Create,
    CreateActiveTable,
    CreateSchema,
    CreateStream,
    CreateTable,
    Drop,
    Elements,
    Key,
)
from tailrace.sql.tokens import Tokens
from tailrace.sql.type_names import sql_type

_OTHER_OBJECTS = (
    *("VIEW", "MATERIALIZED", "FUNCTION", "PROCEDURE", "SOURCE", "SINK", "INDEX", "UNIQUE", "SEQUENCE", "TYPE"),
    *("ROLE", "USER", "DATABASE", "EXTENSION", "TRIGGER", "DOMAIN", "TEMP", "TEMPORARY", "UNLOGGED", "AGGREGATE"),
)
_COLUMN_OPTIONS = (
    *(",", "NOT", "NULL", "DEFAULT", "PRIMARY KEY", "UNIQUE", "CHECK", "CONSTRAINT", "REFERENCES", "COLLATE"),
    *("GENERATED", "CQTIME", "TIMESTAMPCOLUMN", "SLACK"),
)
_SERIALS = {"SMALLSERIAL": types.SMALLINT, "SERIAL": types.INTEGER, "BIGSERIAL": types.BIGINT}
_PLANNED_OPTIONS = ("retention", "idle", "late_into", "max_lag", "priority")


def parse_create(tokens: Tokens) -> Create:
    tokens.refuse("CREATE {} REPLACE", "OR")
    tokens.refuse("CREATE {}", *_OTHER_OBJECTS)
    kind = _kind(tokens)
    if_not_exists = tokens.accept("IF", "NOT", "EXISTS")
    if kind == "schema":
        return CreateSchema(tokens.identifier(), if_not_exists)
    name = tokens.name()
    if kind == "table":
        if tokens.accept("AS"):
            return CreateTable(name, if_not_exists, Elements(), parse_query(tokens.rest()))
        return CreateTable(name, if_not_exists, _elements(tokens, of_stream=False), None)
    if kind == "active table":
        column_names = tokens.parenthesised(tokens.identifier) if tokens.peek() == "(" else []
        if not (mode := tokens.accept_one("APPEND", "REPLACE")):
            raise tokens.unexpected("Expected APPEND, to keep every tick, or REPLACE, to keep the latest.")
        _options(tokens, allowed=())
        tokens.expect("AS")
        return CreateActiveTable(name, if_not_exists, column_names, mode == "REPLACE", parse_query(tokens.rest()))

    columns = [] if tokens.peek() in ("AS", "TYPE", "WITH") else _elements(tokens, of_stream=True).columns
    archived = tokens.accept("TYPE", "ARCHIVED")
    if not archived and tokens.accept("TYPE"):
        tokens.expect("UNARCHIVED", hint="Expected ARCHIVED or UNARCHIVED.")
    if tokens.accept("ON", "OVERLOAD"):
        tokens.refuse("ON OVERLOAD {}", "SPOOL", "DROP", "SUMMARIZE")
        tokens.expect("BLOCK")
    max_ahead = _options(tokens, allowed=("max_ahead",)).get("max_ahead")
    query = parse_query(tokens.rest()) if tokens.accept("AS") else None
    return CreateStream(name, if_not_exists, columns, archived, max_ahead, query)


def parse_drop(tokens: Tokens) -> Drop:
    tokens.refuse("DROP {}", *_OTHER_OBJECTS)
    kind = _kind(tokens)
    if_exists = tokens.accept("IF", "EXISTS")
    names = tokens.separated(tokens.identifier) if kind == "schema" else tokens.separated(tokens.name)
    return Drop(kind, names, if_exists, tokens.accept_one("CASCADE", "RESTRICT") == "CASCADE")


def _kind(tokens: Tokens) -> str:
    for kind in ("stream", "active table", "table", "schema"):
        if tokens.accept(*kind.upper().split()):
            return kind
    raise tokens.unexpected("Expected STREAM, ACTIVE TABLE, TABLE or SCHEMA.")


def _options(tokens: Tokens, allowed: tuple[str, ...]) -> dict[str, int]:
    def option() -> tuple[str, int]:
        position, name = tokens.position, tokens.identifier()
        if name in _PLANNED_OPTIONS:
            raise not_built(f"the option {name}", position=position)
        if name not in allowed:
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'unrecognized option "{name}"', position=position)
        tokens.expect("=")
        return name, parse_size(tokens, name, zero_allowed=True)

    return dict(tokens.parenthesised(option)) if tokens.accept("WITH") else {}


def _elements(tokens: Tokens, of_stream: bool) -> Elements:
    elements = Elements()

    def element() -> None:
        position = tokens.position
        if not _constraint(tokens, elements, None):
            _column(tokens, elements)
        if of_stream and (elements.keys or elements.checks or elements.columns[-1].serial):
            message = "a stream cannot have keys, checks or serial columns"
            raise SqlError(SqlState.INVALID_DEFINITION, message, hint="cqseq numbers its rows.", position=position)
        if not of_stream and elements.columns and elements.columns[-1].cqtime:
            message = "a table cannot have a CQTIME column"
            raise SqlError(SqlState.INVALID_DEFINITION, message, hint="Use CREATE STREAM.", position=position)

    tokens.parenthesised(element)
    return elements


def _constraint(tokens: Tokens, elements: Elements, column: str | None) -> bool:
    if named := tokens.accept("CONSTRAINT"):
        tokens.identifier()
    tokens.refuse("a foreign key", "REFERENCES", "FOREIGN KEY")
    tokens.refuse("{} in CREATE", "LIKE", "COLLATE")
    if key := tokens.accept_one("PRIMARY KEY", "UNIQUE"):
        elements.keys.append(Key(key != "UNIQUE", [column] if column else tokens.parenthesised(tokens.identifier)))
    elif tokens.accept("CHECK", "("):
        elements.checks.append(tokens.until().tree(exp.Condition))
        tokens.expect(")")
    elif named and not column:
        raise tokens.unexpected()
    else:
        return named
    return True


def _column(tokens: Tokens, elements: Elements) -> None:
    position, name = tokens.position, tokens.identifier()
    if serial := tokens.accept_one(*_SERIALS):
        column = ColumnClause(name, _SERIALS[serial], position, not_null=True, serial=True)
    else:
        column = ColumnClause(name, _column_type(tokens), position)
    elements.columns.append(column)
    while not tokens.done and tokens.peek() not in (",", ")"):
        tokens.refuse("a {} column", "GENERATED", "TIMESTAMPCOLUMN")
        if tokens.accept("NOT", "NULL"):
            column.not_null = True
        elif tokens.accept("DEFAULT"):
            column.default = tokens.until(*_COLUMN_OPTIONS).tree(exp.Condition)
        elif tokens.accept("CQTIME"):
            column.cqtime = True
            if source := tokens.accept_one("USER", "SYSTEM"):
                column.system_time = source == "SYSTEM"
                if tokens.peek(1) != "ALWAYS":
                    tokens.accept("GENERATED")
        elif column.cqtime and tokens.accept("SLACK"):
            column.slack = parse_size(tokens, "SLACK", zero_allowed=True)
        elif not tokens.accept("NULL") and not _constraint(tokens, elements, name):
            raise tokens.unexpected()


def _column_type(tokens: Tokens) -> types.SqlType:
    position = tokens.position
    if tokens.peek() in _COLUMN_OPTIONS:
        raise tokens.unexpected("Expected the column's type.")
    written = tokens.until(*_COLUMN_OPTIONS)
    try:
        node = written.tree(exp.DataType)
    except SqlError:
        if len(written.tokens) > 1:
            raise
        raise SqlError(
            SqlState.UNDEFINED_OBJECT, f'type "{written.source}" does not exist', position=position
        ) from None
    if (found := sql_type(node, position)).array:
        raise not_built("declaring an array column", position=position)
    return found
