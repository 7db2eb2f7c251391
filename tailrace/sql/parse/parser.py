"""Text to statements. sqlglot reads the utility statements wrongly or not at all, so they are parsed here."""

from collections.abc import Callable, Sequence

from tailrace.model.errors import not_built
from tailrace.model.types import Parameter
from tailrace.plan.plans import Emit
from tailrace.sql.parse import syntax
from tailrace.sql.parse.copy import parse_copy
from tailrace.sql.parse.ddl import parse_alter, parse_create, parse_drop, parse_refresh
from tailrace.sql.parse.parameters import with_stand_ins, with_values
from tailrace.sql.parse.query import parse_query, parse_query_or_change
from tailrace.sql.parse.roles import parse_grant
from tailrace.sql.parse.subscribe import parse_query_or_subscribe, parse_subscribe
from tailrace.sql.parse.tokens import Tokens, check_size, split_statements, syntax_error
from tailrace.sql.parse.window import parse_micros

_CHANGES = ("INSERT", "UPDATE", "DELETE")
_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "TABLE", "(", *Emit.__members__, *_CHANGES)
_PLANNED = (
    *(
        "ANALYZE",
        "CALL",
        "CHECKPOINT",
        "COMMENT",
        "DO",
        "EXECUTE",
        "LOCK",
        "MERGE",
        "NOTIFY",
        "PREPARE",
    ),
    "VACUUM",
)


def parse(text: str) -> list[syntax.Statement]:
    check_size(text)
    return [_statement(tokens) for tokens in split_statements(text)]


def parse_stored(text: str) -> syntax.Select:
    """Parse the query of a view, derived stream or active table."""
    [tokens] = split_statements(text)
    return parse_query(tokens)


def parse_prepared(text: str, parameters: Sequence[Parameter], has_values: bool) -> syntax.Statement | None:
    """Without values, the statement is only fit to be described."""
    filled = with_values(text, parameters) if has_values else with_stand_ins(text, parameters)
    statements = [_statement(tokens) for tokens in split_statements(filled)]
    if len(statements) > 1:
        raise syntax_error("cannot insert multiple commands into a prepared statement")
    return statements[0] if statements else None


def _statement(tokens: Tokens) -> syntax.Statement:
    if tokens.peek() in _QUERY_STARTS:
        return parse_query_or_change(tokens)
    tokens.refuse("{}", *_PLANNED)
    statement = _PARSERS[tokens.expect_one(*_PARSERS)](tokens)
    tokens.expect_end()
    return statement


def _advance(tokens: Tokens) -> syntax.Advance:
    tokens.expect("STREAM")
    name = tokens.name()
    how = tokens.expect_one("TO", "BY", hint="Expected TO 'timestamp' or BY 'interval'.")
    return syntax.Advance(name, how == "BY", tokens.constant())


def _declare(tokens: Tokens) -> syntax.Declare:
    name = tokens.identifier()
    while tokens.accept("NO", "SCROLL") or tokens.accept_one("INSENSITIVE", "ASENSITIVE"):
        pass
    tokens.refuse("a {} cursor", "BINARY", "SCROLL")
    tokens.expect("CURSOR")
    hold = not tokens.accept("WITHOUT", "HOLD") and tokens.accept("WITH", "HOLD")
    tokens.expect("FOR")
    return syntax.Declare(name, hold, parse_query_or_subscribe(tokens.rest()))


def _fetch(tokens: Tokens, move: bool = False) -> syntax.Fetch:
    count: int | None = 1
    if tokens.remaining > 1 and tokens.peek(1) != "WITH":
        tokens.refuse("FETCH {}", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "BACKWARD")
        tokens.refuse("fetching backward", "-")
        tokens.accept_one("NEXT", "FORWARD")
        if tokens.accept("ALL"):
            count = None
        elif tokens.peek() == "CAST" or tokens.peek().isdecimal() or tokens.is_string():
            if not (digits := tokens.constant()).isdecimal():
                raise tokens.unexpected("Expected a number of rows.")
            count = int(digits[:18])
        tokens.accept_one("FROM", "IN")
    name, timeout = tokens.identifier(), None
    if tokens.accept("WITH"):
        tokens.expect("(", "TIMEOUT", hint="Write WITH (TIMEOUT '2 s').")
        tokens.accept("=")
        timeout = parse_micros(tokens, "TIMEOUT", zero_allowed=True)
        tokens.expect(")")
    return syntax.Fetch(name, count, timeout, move)


def _begin(tokens: Tokens) -> syntax.Begin:
    tokens.accept_one("WORK", "TRANSACTION")
    return syntax.Begin(_is_read_only(tokens))


def _is_read_only(tokens: Tokens) -> bool | None:
    """Read a transaction's modes."""
    read_only = None
    while not tokens.done:
        if tokens.accept("ISOLATION", "LEVEL"):
            tokens.refuse("an isolation level above READ COMMITTED", "REPEATABLE", "SERIALIZABLE")
            tokens.expect("READ")
            tokens.accept_one("COMMITTED", "UNCOMMITTED")
        elif tokens.accept("READ"):
            if not (read_only := tokens.accept("ONLY")):
                tokens.expect("WRITE")
        elif not (tokens.accept("NOT", "DEFERRABLE") or tokens.accept_one("DEFERRABLE", ",")):
            raise tokens.unexpected()
    return read_only


def _end(tokens: Tokens, commit: bool) -> syntax.End | syntax.Savepoint:
    tokens.accept_one("WORK", "TRANSACTION")
    if not commit and tokens.accept("TO"):
        return _savepoint(tokens, "ROLLBACK")
    tokens.refuse("a prepared transaction", "PREPARED")
    return syntax.End(commit, not tokens.accept("AND", "NO", "CHAIN") and tokens.accept("AND", "CHAIN"))


def _savepoint(tokens: Tokens, tag: str) -> syntax.Savepoint:
    if tag != "SAVEPOINT" and tokens.remaining > 1:
        tokens.expect("SAVEPOINT")
    return syntax.Savepoint(tokens.identifier(), tag)


def _setting_name(tokens: Tokens) -> str:
    if tokens.accept("TIME", "ZONE"):
        return "timezone"
    if tokens.accept("TRANSACTION", "ISOLATION", "LEVEL"):
        return "transaction_isolation"
    return str(tokens.name()).lower()


def _set(tokens: Tokens) -> syntax.Set:
    local = tokens.accept_one("SESSION", "LOCAL") == "LOCAL"
    prefix = "default_" if tokens.accept("CHARACTERISTICS", "AS") else ""
    if prefix or tokens.peek() == "TRANSACTION":
        tokens.expect("TRANSACTION")
        if (read_only := _is_read_only(tokens)) is None:
            return syntax.Set("transaction_isolation", None)
        return syntax.Set(f"{prefix}transaction_read_only", str(read_only))
    tokens.refuse("SET {}", "ROLE", "AUTHORIZATION", "CONSTRAINTS")
    name = {"names": "client_encoding", "schema": "search_path"}.get(name := _setting_name(tokens), name)
    tokens.accept_one("=", "TO")
    if tokens.accept_one("DEFAULT", "LOCAL"):
        return syntax.Set(name, None, local=local)

    def value() -> str:
        is_constant = tokens.is_string() or (tokens.peek() and not tokens.peek().isidentifier())
        return tokens.constant() if is_constant else tokens.identifier()

    return syntax.Set(name, ", ".join(tokens.separated(value)), local=local)


def _deallocate(tokens: Tokens) -> syntax.Deallocate:
    tokens.accept("PREPARE")
    return syntax.Deallocate(None if tokens.accept("ALL") else tokens.identifier())


def _discard(tokens: Tokens) -> syntax.Discard:
    what = tokens.expect_one("ALL", "PLANS", "SEQUENCES", "TEMP", "TEMPORARY")
    return syntax.Discard(what.removesuffix("ORARY"))


def _explain(tokens: Tokens) -> syntax.Explain | syntax.ExplainAnalyze:
    analyze = tokens.accept_one("ANALYZE", "ANALYSE") or tokens.accept("(", "ANALYZE", ")")
    tokens.refuse("EXPLAIN {}", "VERBOSE", "SUBSCRIBE", *_CHANGES)
    if tokens.peek() == "(" and tokens.peek(1) not in _QUERY_STARTS:
        raise not_built("EXPLAIN with options", position=tokens.position)
    if analyze:
        tokens.accept("MATERIALIZED", "VIEW")
        return syntax.ExplainAnalyze(parse_query(tokens.rest()) if tokens.peek() in _QUERY_STARTS else tokens.name())
    if tokens.accept("MATERIALIZED", "VIEW"):
        return syntax.Explain(tokens.name())
    if tokens.accept("CREATE"):
        create = parse_create(tokens)
        create = create.create if isinstance(create, syntax.CreateOrReplace) else create
        if not isinstance(create, syntax.CreateMaterializedView):
            raise not_built("EXPLAIN of this CREATE", "Explain its query.")
        return syntax.Explain(create)
    return syntax.Explain(parse_query(tokens.rest()))


def _truncate(tokens: Tokens) -> syntax.Truncate:
    if tokens.peek(1) not in ("CASCADE", "RESTRICT", ",", ".") and tokens.remaining > 1:
        tokens.accept_one("TABLE", "STREAM")
    names = tokens.separated(tokens.name)
    tokens.refuse("TRUNCATE with {}", "RESTART")
    return syntax.Truncate(names, tokens.accept_one("CASCADE", "RESTRICT") == "CASCADE")


_PARSERS: dict[str, Callable[[Tokens], syntax.Statement]] = {
    "CREATE": parse_create,
    "ALTER": parse_alter,
    "REFRESH": parse_refresh,
    "GRANT": lambda tokens: parse_grant(tokens, gives=True),
    "REVOKE": lambda tokens: parse_grant(tokens, gives=False),
    "SUBSCRIBE": parse_subscribe,
    "LISTEN": lambda tokens: syntax.Listen(tokens.name()),
    "UNLISTEN": lambda tokens: syntax.Unlisten(None if tokens.accept("*") else str(tokens.name())),
    "SAVEPOINT": lambda tokens: _savepoint(tokens, "SAVEPOINT"),
    "RELEASE": lambda tokens: _savepoint(tokens, "RELEASE"),
    "DROP": parse_drop,
    "COPY": parse_copy,
    "ADVANCE": _advance,
    "TRUNCATE": _truncate,
    "BACKUP": lambda _: syntax.Backup(),
    "EXPLAIN": _explain,
    "DECLARE": _declare,
    "FETCH": _fetch,
    "MOVE": lambda tokens: _fetch(tokens, move=True),
    "CLOSE": lambda tokens: syntax.CloseCursor(None if tokens.accept("ALL") else tokens.identifier()),
    "BEGIN": _begin,
    "START": _begin,
    "COMMIT": lambda tokens: _end(tokens, commit=True),
    "END": lambda tokens: _end(tokens, commit=True),
    "ROLLBACK": lambda tokens: _end(tokens, commit=False),
    "ABORT": lambda tokens: _end(tokens, commit=False),
    "SET": _set,
    "RESET": lambda tokens: syntax.Set(None if tokens.accept("ALL") else _setting_name(tokens), None, "RESET"),
    "SHOW": lambda tokens: syntax.Show(_setting_name(tokens)),
    "DEALLOCATE": _deallocate,
    "DISCARD": _discard,
}
