"""CREATE, ALTER and DROP."""

import re

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.model import types
from tailrace.model.definitions import Column, ConnectorName, FunctionName, Name, RoleName
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.secrets import Secret
from tailrace.sql.bound.type_names import sql_type
from tailrace.sql.parse import options, syntax
from tailrace.sql.parse.query import parse_query
from tailrace.sql.parse.roles import parse_role
from tailrace.sql.parse.tokens import Tokens, tokenize, word
from tailrace.sql.parse.window import parse_micros

_OTHER_OBJECTS = (
    *("PROCEDURE", "INDEX", "UNIQUE", "SEQUENCE", "TYPE"),
    *("DATABASE", "EXTENSION", "TRIGGER", "DOMAIN", "TEMP", "TEMPORARY", "UNLOGGED", "AGGREGATE"),
)
_COLUMN_OPTIONS = (
    *(",", "NOT", "NULL", "DEFAULT", "PRIMARY KEY", "UNIQUE", "CHECK", "CONSTRAINT", "REFERENCES", "COLLATE"),
    *("GENERATED", "CQTIME", "TIMESTAMPCOLUMN", "SLACK"),
)
_FUNCTION_CLAUSES = ("RETURN", "RETURNS", "AS", "LANGUAGE", "STRICT", "IMMUTABLE", "STABLE", "VOLATILE", "PARALLEL")
_KINDS = ("stream", "active table", "table", "view", "materialized view", "function", "source", "sink", "schema")
_NAMESPACES = {"function": FunctionName, "source": ConnectorName, "sink": ConnectorName}
_ALTERED_OPTIONS = ("slack", *options.STREAM_OPTIONS)
_SERIALS = {"SMALLSERIAL": types.SMALLINT, "SERIAL": types.INTEGER, "BIGSERIAL": types.BIGINT}


def parse_create(tokens: Tokens) -> syntax.CatalogStatement:
    if kind := tokens.accept_one("ROLE", "USER"):
        return parse_role(tokens, is_new=True, is_user=kind == "USER")
    if tokens.accept("INDEX"):
        return _index(tokens)
    return syntax.CreateOrReplace(_create(tokens)) if tokens.accept("OR", "REPLACE") else _create(tokens)


def parse_alter(tokens: Tokens) -> syntax.CatalogStatement | syntax.SetWorkers:
    if tokens.accept("SYSTEM"):
        return _alter_system(tokens)
    if tokens.accept_one("ROLE", "USER"):
        return parse_role(tokens, is_new=False)
    if kind := tokens.accept_one("SOURCE", "SINK"):
        return _alter_connector(tokens, kind.lower())
    if tokens.accept("STREAM"):
        return _alter_stream(tokens)
    for kind in ("active table", "materialized view"):
        if tokens.accept(*kind.upper().split()):
            name = tokens.name()
            if action := tokens.accept_one("PAUSE", "RESUME"):
                return syntax.SetPaused(kind, name, action == "PAUSE")
            raise not_built(f"this form of ALTER {kind.upper()}", "It takes PAUSE and RESUME.", tokens.position)
    raise not_built(f"ALTER {tokens.peek()}", position=tokens.position)


def parse_drop(tokens: Tokens) -> syntax.Drop:
    tokens.refuse("DROP {}", *_OTHER_OBJECTS)
    kind = "role" if tokens.accept_one("ROLE", "USER") else _kind(tokens)
    if_exists = tokens.accept("IF", "EXISTS")

    def target() -> Name | RoleName | str:
        if kind == "role":
            return RoleName(tokens.identifier())
        if kind == "schema":
            return tokens.identifier()
        name = tokens.name()
        if kind == "function" and tokens.accept("(") and not tokens.accept(")"):
            tokens.through_closing()
        return _NAMESPACES.get(kind, Name)(name.schema, name.name)

    return syntax.Drop(kind, tokens.separated(target), if_exists, tokens.accept_one("CASCADE", "RESTRICT") == "CASCADE")


def parse_refresh(tokens: Tokens) -> syntax.Refresh:
    """Readers are never held up, so CONCURRENTLY changes nothing."""
    if not (is_view := tokens.accept("MATERIALIZED", "VIEW")):
        tokens.expect("ACTIVE", "TABLE", hint="Expected MATERIALIZED VIEW or ACTIVE TABLE.")
    if tokens.remaining > 1 and tokens.peek(1) not in (".", "WITH"):
        tokens.expect("CONCURRENTLY")
    name = tokens.name()
    if tokens.accept("WITH", "NO", "DATA"):
        raise _no_data()
    tokens.accept("WITH", "DATA")
    return syntax.Refresh("materialized view" if is_view else "active table", name)


def _alter_system(tokens: Tokens) -> syntax.SetWorkers:
    is_reset = tokens.expect_one("SET", "RESET") == "RESET"
    if not (tokens.accept("WORKERS") or (is_reset and tokens.accept("ALL"))):
        raise not_built(f'ALTER SYSTEM for "{tokens.identifier()}"', "Only workers can be set.")
    if is_reset:
        return syntax.SetWorkers(None)
    tokens.expect_one("=", "TO")
    if tokens.accept("DEFAULT"):
        return syntax.SetWorkers(None)
    if not re.fullmatch("[1-9][0-9]{0,8}", count := tokens.constant()):
        message = f'invalid value for parameter "workers": "{count}"'
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint="It is a whole number above 0.")
    return syntax.SetWorkers(int(count))


def _no_data() -> SqlError:
    return not_built("WITH NO DATA", "A materialized view is always kept up to date.")


def _kind(tokens: Tokens) -> str:
    for kind in _KINDS:
        if tokens.accept(*kind.upper().split()):
            return kind
    raise tokens.unexpected(f"Expected {', '.join(_KINDS[:-1]).upper()} or {_KINDS[-1].upper()}.")


def _alter_stream(tokens: Tokens) -> syntax.AlterStream | syntax.ResetClock | syntax.SetPaused:
    name, elements, changed = tokens.name(), syntax.Elements(), syntax.Options()
    if change := tokens.accept_one("PAUSE", "RESUME"):
        return syntax.SetPaused("stream", name, change == "PAUSE")
    if tokens.accept("RESET", "CLOCK"):
        return syntax.ResetClock(name, tokens.constant() if tokens.accept("TO") else None)

    def action() -> None:
        tokens.refuse("ALTER STREAM ... {}", "DROP", "RENAME", "OWNER", "ON")
        if tokens.accept("ADD", "WRAPPER"):
            tokens.expect("CSVWRAPPER", hint="Every stream takes CSV, and there is no other wrapper.")
        elif tokens.accept("ADD"):
            tokens.accept("COLUMN")
            _column(tokens, elements)
        elif tokens.accept("RESET"):
            changed.update(tokens.parenthesised(lambda: (options.parse_option_name(tokens, _ALTERED_OPTIONS), None)))
        elif tokens.peek(1) == "(":
            if tokens.accept_one("SET", "WITH"):
                changed.update(options.parse_options(tokens, _ALTERED_OPTIONS))
        else:
            if tokens.accept("ALTER"):
                tokens.accept("COLUMN")
                tokens.identifier()
            tokens.accept("SET")
            hint = "Expected ADD COLUMN, SET SLACK 'interval', SET (option = value), RESET (option) or RESET CLOCK."
            tokens.expect("SLACK", hint=hint)
            changed["slack"] = parse_micros(tokens, "SLACK", zero_allowed=True)

    tokens.separated(action)
    if elements.keys or elements.checks or any(c.cqtime or c.serial for c in elements.columns):
        message = "an added column cannot be CQTIME or serial, or have a key or check"
        raise SqlError(SqlState.INVALID_DEFINITION, message)
    return syntax.AlterStream(name, elements.columns, changed)


def _alter_connector(tokens: Tokens, kind: str) -> syntax.AlterConnector:
    written = tokens.name()
    name = ConnectorName(written.schema, written.name)
    if action := tokens.accept_one("PAUSE", "RESUME"):
        return syntax.AlterConnector(kind, name, action == "PAUSE", {})
    if tokens.accept("RESET"):
        return syntax.AlterConnector(kind, name, None, dict.fromkeys(tokens.parenthesised(tokens.identifier)))
    tokens.expect("SET", hint="Expected PAUSE, RESUME, SET (url = '...', option = value) or RESET (option).")
    return syntax.AlterConnector(kind, name, None, {**options.parse_connector_options(tokens)})


def _create(tokens: Tokens) -> syntax.Create:
    tokens.refuse("CREATE {}", *_OTHER_OBJECTS)
    kind = _kind(tokens)
    if_not_exists = tokens.accept("IF", "NOT", "EXISTS")
    if kind == "schema":
        return syntax.CreateSchema(tokens.identifier(), if_not_exists)
    name = tokens.name()
    if kind in ("source", "sink"):
        return _connector(tokens, ConnectorName(name.schema, name.name), if_not_exists, kind == "source")
    if kind == "function":
        return _function(tokens, FunctionName(name.schema, name.name), if_not_exists)
    if kind == "stream":
        return _stream(tokens, name, if_not_exists)
    if kind == "table":
        if tokens.accept("AS"):
            return syntax.CreateTable(name, if_not_exists, syntax.Elements(), parse_query(tokens.rest()))
        return syntax.CreateTable(name, if_not_exists, _elements(tokens, of_stream=False), None)

    column_names, mode, retention = tokens.column_names(), "REPLACE", None
    if kind == "active table":
        hint = "Expected APPEND, to keep every tick, or REPLACE, to keep the latest."
        mode = tokens.expect_one("APPEND", "REPLACE", hint=hint)
    if kind != "view" and tokens.accept("WITH"):
        retention = options.parse_options(tokens, ("retention",))["retention"]
    tokens.expect("AS")
    if kind == "materialized view" and tokens.cut_end("WITH", "NO", "DATA"):
        raise _no_data()
    if kind == "materialized view":
        tokens.cut_end("WITH", "DATA")
    select = parse_query(tokens.rest())
    if kind == "view":
        return syntax.CreateView(name, if_not_exists, column_names, select)
    if kind == "materialized view":
        return syntax.CreateMaterializedView(name, if_not_exists, column_names, select, retention)
    return syntax.CreateActiveTable(name, if_not_exists, column_names, mode == "REPLACE", select, retention)


def _stream(tokens: Tokens, name: Name, if_not_exists: bool) -> syntax.CreateStream:
    columns = [] if tokens.peek() in ("AS", "TYPE", "ON", "WITH") else _elements(tokens, of_stream=True).columns
    archived = tokens.accept("TYPE", "ARCHIVED")
    if not archived and tokens.accept("TYPE"):
        tokens.expect("UNARCHIVED", hint="Expected ARCHIVED or UNARCHIVED.")
    overload, drop_first = options.parse_overload(tokens)
    given = options.parse_options(tokens, options.STREAM_OPTIONS) if tokens.accept("WITH") else {}
    query = parse_query(tokens.rest()) if tokens.accept("AS") else None
    return syntax.CreateStream(name, if_not_exists, columns, archived, given, query, overload, drop_first)


def _connector(tokens: Tokens, name: ConnectorName, if_not_exists: bool, is_source: bool) -> syntax.CreateConnector:
    form = "SOURCE name FROM 'url' INTO stream" if is_source else "SINK name FROM stream TO 'url'"
    hint = f"Write CREATE {form}."

    def url() -> Secret:
        if not (tokens.is_string() or tokens.peek() == "CAST"):
            raise tokens.unexpected(hint)
        return Secret(tokens.constant())

    tokens.expect("FROM", hint=hint)
    if is_source:
        address = url()
        tokens.expect("INTO", hint=hint)
    stream = tokens.name()
    if not is_source:
        tokens.expect("TO", hint=hint)
        address = url()
    given = options.parse_connector_options(tokens) if tokens.accept("WITH") else {}
    return syntax.CreateConnector(name, if_not_exists, is_source, stream, address, given)


def _index(tokens: Tokens) -> syntax.CreateIndex:
    def key() -> str:
        name = tokens.identifier()
        tokens.accept_one("ASC", "DESC")
        tokens.refuse("an index on an expression", "(")
        return name

    tokens.accept("IF", "NOT", "EXISTS")
    if tokens.peek() != "ON":
        tokens.identifier()
    tokens.expect("ON")
    table = tokens.name()
    tokens.accept("USING", "BTREE")
    return syntax.CreateIndex(table, tokens.parenthesised(key))


def _function(tokens: Tokens, name: FunctionName, if_not_exists: bool) -> syntax.CreateFunction:
    def parameter() -> Column:
        unnamed = tokens.peek(1) in (",", ")", "(")
        return Column("" if unnamed else tokens.identifier(), _type(tokens, (",", "DEFAULT")))

    parameters = [] if tokens.accept("(", ")") else tokens.parenthesised(parameter)
    tokens.expect("RETURNS")
    tokens.refuse("a function that returns {}", "TABLE", "SETOF", "TRIGGER")
    returns, body, strict = _type(tokens, _FUNCTION_CLAUSES), None, False
    while not tokens.done:
        if tokens.accept("RETURN"):
            body = tokens.rest().source
        elif tokens.accept("AS"):
            query = tokens.constant().strip().rstrip(";")
            words = tokenize(query)
            is_bare = not any(word(each) in ("FROM", "WHERE", "UNION", "AS") for each in words) and len(words) > 1
            body = query[words[1].start :] if is_bare and word(words[0]) == "SELECT" else f"({query}\n)"
        elif tokens.accept("LANGUAGE"):
            if tokens.take().text.lower() != "sql":
                hint = "Start the server with --functions for Python."
                raise not_built("a function in another language than SQL", hint)
        elif tokens.accept("STRICT") or tokens.accept("RETURNS", "NULL", "ON", "NULL", "INPUT"):
            strict = True
        elif not (tokens.accept_one("IMMUTABLE", "STABLE", "VOLATILE") or tokens.accept("PARALLEL", "SAFE")):
            raise tokens.unexpected("Expected RETURN expression.")
    if body is None:
        raise tokens.unexpected("Expected RETURN expression.")
    return syntax.CreateFunction(name, if_not_exists, parameters, returns, body, strict)


def _elements(tokens: Tokens, of_stream: bool) -> syntax.Elements:
    elements = syntax.Elements()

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


def _constraint(tokens: Tokens, elements: syntax.Elements, column: str | None) -> bool:
    if named := tokens.accept("CONSTRAINT"):
        tokens.identifier()
    tokens.refuse("a foreign key", "REFERENCES", "FOREIGN KEY")
    tokens.refuse("{} in CREATE", "LIKE", "COLLATE")
    if key := tokens.accept_one("PRIMARY KEY", "UNIQUE"):
        elements.keys.append(
            syntax.Key(key != "UNIQUE", [column] if column else tokens.parenthesised(tokens.identifier))
        )
    elif tokens.accept("CHECK", "("):
        elements.checks.append(tokens.until().tree(exp.Condition))
        tokens.expect(")")
    elif named and not column:
        raise tokens.unexpected()
    else:
        return named
    return True


def _column(tokens: Tokens, elements: syntax.Elements) -> None:
    position, name = tokens.position, tokens.identifier()
    if serial := tokens.accept_one(*_SERIALS):
        column = syntax.ColumnClause(name, _SERIALS[serial], position, not_null=True, serial=True)
    else:
        column = syntax.ColumnClause(name, _type(tokens, _COLUMN_OPTIONS), position)
    elements.columns.append(column)
    while not tokens.done and tokens.peek() not in (",", ")"):
        if tokens.accept("GENERATED"):
            if not tokens.accept("ALWAYS", "AS", "("):
                raise not_built("an identity column", "Use serial.", tokens.position)
            column.generated = tokens.until().tree(exp.Condition)
            tokens.expect(")")
            tokens.accept("STORED")
        elif tokens.accept("NOT", "NULL"):
            column.not_null = True
        elif tokens.accept("DEFAULT"):
            column.default = tokens.until(*_COLUMN_OPTIONS).tree(exp.Condition)
        elif tokens.accept_one("CQTIME", "TIMESTAMPCOLUMN"):
            column.cqtime = True
            if source := tokens.accept_one("USER", "SYSTEM"):
                column.system_time = source == "SYSTEM"
                if tokens.peek(1) != "ALWAYS":
                    tokens.accept("GENERATED")
        elif column.cqtime and tokens.accept("SLACK"):
            column.slack = parse_micros(tokens, "SLACK", zero_allowed=True)
        elif not tokens.accept("NULL") and not _constraint(tokens, elements, name):
            raise tokens.unexpected()


def _type(tokens: Tokens, stops: tuple[str, ...]) -> types.SqlType:
    position = tokens.position
    if tokens.peek() in stops:
        raise tokens.unexpected("Expected a type.")
    # sqlglot takes a name that it does not know for a type only in a cast.
    written = tokens.until(*stops)
    prefix = [Token(TokenType.NULL, "NULL"), Token(TokenType.DCOLON, "::")]
    cast = Tokens(written.text, prefix + written.tokens).tree()
    if not isinstance(cast, exp.Cast) or not isinstance(cast.this, exp.Null):
        written.at = 1
        raise written.unexpected()
    if (found := sql_type(cast.to, position)).name.startswith("reg"):
        raise not_built(f"storing a {found}", position=position)
    return found
