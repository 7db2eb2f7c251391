"""Queries: the stream clauses are lifted out of the tokens, and sqlglot parses the plain SQL that is left.

Afterwards a FROM item that had a window carries a WindowClause. A Select carries an EmitClause if it had ISTREAM or
its like, and a PatternClause if it had EVENT or MATCH_RECOGNIZE.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self, TypeGuard

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.duck.quoting import identifier, identifiers
from tailrace.model.definitions import Name
from tailrace.model.errors import SqlError
from tailrace.plan.plans import Emit
from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import Note
from tailrace.sql.parse.event import EVENT_HINT, EventClause, lift_event, starts_event
from tailrace.sql.parse.recognize import RecognizeClause, lift_recognize, starts_recognize
from tailrace.sql.parse.syntax import Modify, Select
from tailrace.sql.parse.tokens import Tokens, backward, syntax_error, word
from tailrace.sql.parse.window import WINDOW_HINT, WindowClause, parse_window, starts_window

_QUERY_STARTS = ("SELECT", "WITH", "(")
# After one of these, ISTREAM and its like are the name of a column.
_AFTER_A_COLUMN = {",", "FROM", "AS", ".", "::", ")", "+", "-", "/", "=", "<", ">", "<>", "<=", ">=", "||", "IS", "["}


@dataclass(frozen=True)
class EmitClause(Note):
    emit: Emit


@dataclass(frozen=True)
class PatternClause(Note):
    clause: EventClause | RecognizeClause

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """The binder changes the clause's expressions in place."""
        return replace(self, clause=deepcopy(self.clause, memo))


def parse_query(tokens: Tokens) -> Select:
    if not isinstance(statement := parse_query_or_change(tokens), Select):
        tokens.at = 0
        raise tokens.unexpected("Expected a query.")
    return statement


def parse_query_or_change(tokens: Tokens) -> Select | Modify:
    lifted = _Lifted(tokens)
    try:
        tree = Tokens(tokens.text, lifted.plain).tree()
    except SqlError as error:
        if not error.hint and any(word(token) in ("EVENT", "FOLLOWS", "PRECEDES") for token in lifted.plain):
            error.hint = EVENT_HINT
        raise
    lifted.attach(tree)
    if isinstance(tree, exp.Insert | exp.Update | exp.Delete):
        return Modify(tree)
    if not isinstance(tree, exp.Query | exp.Values):
        tokens.at = 0
        raise tokens.unexpected()
    return Select(tree, tokens.source)


def select_from(name: Name, column_names: Sequence[str] = ()) -> Select:
    text = f"SELECT {identifiers(column_names) or '*'} FROM {identifier(name.schema)}.{identifier(name.name)}"
    select = parse_query(Tokens.of(text))
    for node in select.tree.walk():
        # The user never wrote this text, so a position in it would mislead.
        node.meta.pop("start", None)
    return select


def emit_of(query: exp.Expr) -> Emit | None:
    """Return the ISTREAM or its like that a query, as parsed, starts with."""
    while isinstance(query, exp.Subquery | exp.SetOperation):
        query = query.this
    return clause.emit if (clause := EmitClause.of(query)) else None


class _Lifted:
    """A window is found again by the name before it. Failing a name, it and ISTREAM leave a comment on a SELECT."""

    def __init__(self, tokens: Tokens) -> None:
        self.plain: list[Token] = []
        self._windows: dict[int, WindowClause] = {}
        self._patterns: dict[str, EventClause | RecognizeClause] = {}
        self._variables: dict[int, list[str]] = {}
        """By where the first of a list of variables starts, the others."""
        for token in tokens.tokens:
            token.comments = []
        while not tokens.done:
            before = word(self.plain[-1]) if self.plain else ""
            if self.plain and starts_window(tokens):
                self._window(tokens)
            elif starts_event(tokens):
                self._event(tokens)
            elif starts_recognize(tokens):
                self._pattern(*lift_recognize(tokens, self.plain))
            elif before == "SELECT" and _starts_emit(tokens):
                self.plain[-1].comments.append(word(tokens.take()))
                _unwrap_select_list(tokens)
            elif tokens.peek() in Emit.__members__ and tokens.peek(1) == "(" and tokens.peek(2) in _QUERY_STARTS:
                emit = word(tokens.take())
                _main_select(tokens.tokens, tokens.at).comments.append(emit)
            else:
                if before == ")" and tokens.sees("AS", "(", ahead=1) and self._in_with_list():
                    self.plain.append(Token(TokenType.COMMA, ",", start=tokens.position, end=tokens.position))
                self.plain.append(tokens.take())

    def attach(self, tree: exp.Expr) -> None:
        for item in tree.find_all(exp.Table, exp.Subquery):
            alias = item.args.get("alias")
            for name in (item.this, alias and alias.this):
                start = name.meta.get("start") if isinstance(name, exp.Identifier) or _is_changes(name) else None
                if start in self._windows and not WindowClause.of(item):
                    self._windows.pop(start).put_on(item)
        for select in tree.find_all(exp.Select):
            for comment in select.pop_comments():
                if comment in Emit.__members__:
                    EmitClause(Emit[comment]).put_on(select)
                elif comment in self._patterns:
                    PatternClause(self._patterns[comment]).put_on(select)
                elif (subquery := _from_item_around(select)) and not WindowClause.of(subquery):
                    self._windows.pop(int(comment)).put_on(subquery)
        if self._windows:
            message = "a window must follow a stream, view or subquery in FROM"
            raise syntax_error(message, min(self._windows) + 1, WINDOW_HINT)
        for item in reversed(list(tree.find_all(exp.Table, exp.Subquery))) if self._variables else ():
            if (alias := item.args.get("alias")) and (others := self._variables.get(alias.this.meta.get("start"))):
                _repeat_item(item, others)

    def _pattern(self, select: Token, clause: EventClause | RecognizeClause) -> None:
        if any(comment in self._patterns for comment in select.comments):
            raise syntax_error("a query takes one EVENT clause", clause.position, "Combine events with AND (...).")
        self._patterns[label := f"pattern {len(self._patterns)}"] = clause
        select.comments.append(label)

    def _event(self, tokens: Tokens) -> None:
        select, clause, lists = lift_event(tokens, self.plain)
        self._pattern(select, clause)
        for first, *others in lists:
            self._variables[first.start] = [Tokens(tokens.text, [each]).identifier() for each in others]
            if others[-1].start in self._windows:
                self._windows[first.start] = self._windows.pop(others[-1].start)

    def _window(self, tokens: Tokens) -> None:
        last = self.plain[-1]
        if last.start in self._windows:
            raise tokens.unexpected("A stream takes one window.")
        self._windows[last.start] = parse_window(tokens)
        if word(last) == ")":
            opening = _opening(self.plain)
            if word(self.plain[opening + 1]) in _QUERY_STARTS:
                _main_select(self.plain, opening).comments.append(str(last.start))
            elif opening:
                # The parentheses are an alias's column names, or those of CHANGES.
                self._windows[self.plain[opening - 1].start] = self._windows.pop(last.start)

    def _in_with_list(self) -> bool:
        """TelegraphCQ leaves out the commas between WITH queries."""
        opening = _opening(self.plain)
        follows_as = opening > 0 and word(self.plain[opening - 1]) == "AS"
        return follows_as and word(self.plain[opening + 1]) in _QUERY_STARTS


def _is_changes(node: object) -> TypeGuard[exp.Anonymous]:
    return isinstance(node, exp.Anonymous) and trees.function_name(node) == "changes"


def _repeat_item(item: exp.Expr, aliases: list[str]) -> None:
    """FROM reads a  ->  FROM reads a CROSS JOIN reads b"""
    holder, select = item.parent, item.parent_select
    assert holder and select
    joins = select.args.get("joins") or []
    at, copies = holder.index + 1 if holder.index is not None else 0, [item.copy() for _ in aliases]
    for copy, alias in zip(copies, aliases, strict=True):
        copy.set("alias", trees.table_alias(alias))
    added = [exp.Join(this=copy, kind="CROSS") for copy in copies]
    if on := holder.args.get("on"):
        added[-1] = exp.Join(this=copies[-1], on=on.pop())
    select.set("joins", [*joins[:at], *added, *joins[at:]])


def _unwrap_select_list(tokens: Tokens) -> None:
    """CQL writes SELECT Istream(a, b) FROM ..."""
    start = tokens.at
    if tokens.accept("(") and tokens.peek() not in ("SELECT", "WITH", ")"):
        tokens.until()
        if tokens.sees(")", "FROM"):
            tokens.tokens = [*tokens.tokens[: tokens.at], *tokens.tokens[tokens.at + 1 :]]
            start += 1
    tokens.at = start


def _opening(tokens: list[Token]) -> int:
    """Return the index of the "(" that the last token closes."""
    if (opening := next(backward(tokens), None)) is None:
        raise syntax_error('syntax error at or near ")"', tokens[-1].start + 1)
    return opening


def _main_select(tokens: list[Token], opening: int) -> Token:
    """Return the first SELECT in the parentheses that is not in a WITH query."""
    depth, skip_to = 0, None
    for index in range(opening, len(tokens)):
        current = word(tokens[index])
        if current == "(" and skip_to is None and index > opening and word(tokens[index - 1]) in ("AS", "MATERIALIZED"):
            skip_to = depth
        depth += {"(": 1, ")": -1}.get(current, 0)
        if skip_to is None and current == "SELECT":
            return tokens[index]
        if depth == skip_to:
            skip_to = None
    raise syntax_error("expected a SELECT in these parentheses", tokens[opening].start + 1)


def _from_item_around(select: exp.Expr) -> exp.Expr | None:
    node = select
    while isinstance(node.parent, exp.Subquery | exp.SetOperation):
        node = node.parent
    return node if isinstance(node, exp.Subquery) and isinstance(node.parent, exp.From | exp.Join) else None


def _starts_emit(tokens: Tokens) -> bool:
    if tokens.peek() not in Emit.__members__ or tokens.remaining == 1:
        return False
    return tokens.peek(2) in ("FROM", ",") if tokens.peek(1) == "*" else tokens.peek(1) not in _AFTER_A_COLUMN
