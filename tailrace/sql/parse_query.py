"""Queries: the stream clauses are lifted out of the tokens, and sqlglot parses the plain SQL that is left."""

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.plans import Emit
from tailrace.model.times import parse_duration
from tailrace.model.windows import NowWindow, TimeWindow, Window
from tailrace.sql.syntax import Modify, Select
from tailrace.sql.tokens import Tokens, syntax_error, word

WINDOW_HINT = "A window is written like < VISIBLE '1 minute' ADVANCE '5 seconds' >."
# After one of these, ISTREAM and its like are the name of a column.
_AFTER_A_COLUMN = {",", "FROM", "AS", ".", "::", ")", "+", "-", "/", "=", "<", ">", "<>", "<=", ">=", "||", "IS", "["}


def parse_query(tokens: Tokens) -> Select:
    if not isinstance(statement := parse_query_or_change(tokens), Select):
        tokens.at = 0
        raise tokens.unexpected("Expected a query.")
    return statement


def parse_query_or_change(tokens: Tokens) -> Select | Modify:
    plain, windows, emit = _lift(tokens)
    try:
        tree = Tokens(tokens.text, plain).tree()
    except SqlError:
        if pattern := next((token for token in plain if word(token) in ("EVENT", "MATCH_RECOGNIZE")), None):
            raise not_built(f"the {word(pattern)} clause", position=pattern.start + 1) from None
        raise
    _attach(tree, windows)
    if isinstance(tree, exp.Insert | exp.Update | exp.Delete) and emit is None:
        return Modify(tree)
    if not isinstance(tree, exp.Query | exp.Values):
        tokens.at = 0
        raise tokens.unexpected()
    return Select(tree, tokens.source, emit)


def parse_size(tokens: Tokens, clause: str, zero_allowed: bool = False) -> int:
    position = tokens.position
    try:
        size = parse_duration(tokens.constant())
    except SqlError as error:
        error.position = error.position or position
        raise
    if size < 0 or (size == 0 and not zero_allowed):
        rule = "not be negative" if zero_allowed else "be greater than zero"
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f"{clause} must {rule}", position=position)
    return size


def _lift(tokens: Tokens) -> tuple[list[Token], dict[int, Window], Emit | None]:
    """Return the plain tokens, each window by the offset of the name before it, and any ISTREAM or its like."""
    plain: list[Token] = []
    windows: dict[int, Window] = {}
    emit = Emit[word(tokens.take())] if tokens.peek() in Emit.__members__ and tokens.peek(1) == "(" else None
    depth = outermost = 0
    while not tokens.done:
        if plain and _starts_window(tokens):
            if word(plain[-1]) == ")":
                raise not_built("a window over a subquery", "Make it a derived stream.", tokens.position)
            if plain[-1].start in windows:
                raise tokens.unexpected("A stream takes one window.")
            windows[plain[-1].start] = _window(tokens)
        elif _starts_brackets(tokens):
            raise not_built("a window in square brackets", WINDOW_HINT, tokens.position)
        elif plain and word(plain[-1]) == "SELECT" and _starts_emit(tokens):
            if depth > outermost or emit:
                raise not_built(f"{tokens.peek()} inside a query", position=tokens.position)
            emit = Emit[word(tokens.take())]
        else:
            plain.append(tokens.take())
            depth += {"(": 1, ")": -1}.get(word(plain[-1]), 0)
            if depth == len(plain):
                outermost = depth
    return plain, windows, emit


def _starts_window(tokens: Tokens) -> bool:
    """No word is reserved, so this looks only for what no comparison could be."""
    if tokens.peek() != "<" or tokens.at + 2 >= len(tokens.tokens):
        return False
    first, second = tokens.peek(1), tokens.peek(2)
    if first == "NOW":
        return second in (">", "START", "TIME")
    if first == "PARTITION BY" or (first == "LANDMARK" and second in ("RESET", "ADVANCE")):
        return True
    if first in ("VISIBLE", "SESSION"):
        is_number = tokens.tokens[tokens.at + 2].token_type is TokenType.NUMBER
        return is_number or tokens.is_string(2) or second in ("UNBOUNDED", "INTERVAL", "CAST", "NULL")
    # A misspelt window: any other word before a string, unless it is a type as in `< date '2026-01-05'`.
    return tokens.tokens[tokens.at + 1].token_type is TokenType.VAR and tokens.is_string(2)


def _starts_brackets(tokens: Tokens) -> bool:
    first, second = tokens.peek(1), tokens.peek(2)
    sized = first in ("RANGE", "ROWS") and (
        second in ("BY", "UNBOUNDED") or second[:1].isdigit() or tokens.is_string(2)
    )
    return tokens.peek() == "[" and (sized or first == "PARTITION BY" or (first, second) == ("NOW", "]"))


def _starts_emit(tokens: Tokens) -> bool:
    if tokens.peek() not in Emit.__members__ or tokens.at + 1 == len(tokens.tokens):
        return False
    return tokens.peek(2) in ("FROM", ",") if tokens.peek(1) == "*" else tokens.peek(1) not in _AFTER_A_COLUMN


def _window(tokens: Tokens) -> Window:
    start = tokens.position
    tokens.expect("<")
    tokens.refuse("a window with {}", "PARTITION BY", "LANDMARK", "SESSION")
    window: Window = NowWindow()
    if not tokens.accept("NOW"):
        tokens.expect("VISIBLE", hint=WINDOW_HINT)
        tokens.refuse("VISIBLE {}", "UNBOUNDED")
        visible = _time_size(tokens, "VISIBLE")
        if tokens.peek() in (">", "START", "TIME"):
            raise not_built("a window without ADVANCE", WINDOW_HINT, start)
        tokens.expect("ADVANCE", hint=WINDOW_HINT)
        window = TimeWindow(visible, _time_size(tokens, "ADVANCE"))
    tokens.refuse("{} in a window", "START")
    tokens.refuse("{} ZONE in a window", "TIME")
    tokens.expect(">", hint=WINDOW_HINT)
    return window


def _time_size(tokens: Tokens, clause: str) -> int:
    size = parse_size(tokens, clause)
    tokens.refuse("a window that counts {}", "ROWS")
    return size


def _attach(tree: exp.Expr, windows: dict[int, Window]) -> None:
    for table in tree.find_all(exp.Table):
        alias = table.args.get("alias")
        for name in (table.this, alias and alias.this):
            if isinstance(name, exp.Identifier) and name.meta.get("start") in windows and "window" not in table.meta:
                table.meta["window"] = windows.pop(name.meta["start"])
    if any(
        subquery.args["alias"].this.meta.get("start") in windows
        for subquery in tree.find_all(exp.Subquery)
        if subquery.alias
    ):
        raise not_built("a window over a subquery", "Make it a derived stream.", min(windows) + 1)
    if windows:
        raise syntax_error("a window must follow the name of a stream in FROM", min(windows) + 1, WINDOW_HINT)
