"""The MATCH_RECOGNIZE clause. Its expressions are sqlglot's trees, in which FINAL leaves Mark.FINAL on a call."""

from dataclasses import dataclass, field

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.plan.row_patterns import Rows, Skip
from tailrace.sql.bound.notes import Mark
from tailrace.sql.parse.row_pattern import PatternParser, Term
from tailrace.sql.parse.tokens import NESTING, UNKNOWN, Tokens, backward, like, syntax_error, word
from tailrace.sql.parse.window import parse_micros

# Before one of these, FINAL and RUNNING are names of columns.
_AFTER_A_VALUE = ("AND", "OR", "IN", "NOT", "WHEN", "THEN", "ELSE", "BETWEEN", "LIKE", "ILIKE", "ESCAPE", "FROM", "FOR")
NAVIGATION = ("PREV", "NEXT", "FIRST", "LAST")
_ORDER_HINT = (
    "The parts go in this order: PARTITION BY, ORDER BY, MEASURES, ONE ROW or ALL ROWS PER MATCH, AFTER MATCH SKIP,"
    " PATTERN, WITHIN, SUBSET, DEFINE."
)
_MISPLACED = "MATCH_RECOGNIZE must follow a stream, view or subquery in FROM"
_NOT_IN_AN_ITEM = ("SELECT", "ON", "USING", "WHERE", "GROUP BY", "HAVING", "WINDOW", "ORDER BY", "LIMIT", "OFFSET")
_PART_WORDS = ("PARTITION BY", "ORDER BY", "MEASURES", "DEFINE")
_PART_PHRASES = (("ONE", "ROW"), ("ALL", "ROWS"), ("AFTER", "MATCH"), ("PATTERN", "("))


@dataclass(frozen=True)
class Named:
    name: str
    position: int


@dataclass
class RecognizeClause:
    """`spellings` has each variable of the pattern as it was first written."""

    position: int
    pattern: Term
    text: str
    spellings: dict[str, str]
    partition: list[exp.Expr]
    order: list[exp.Expr]
    measures: list[exp.Expr]
    rows: Rows
    skip: Skip
    skip_to: Named | None
    skips_to_first: bool
    within: int | None = None
    subsets: list[tuple[Named, list[Named]]] = field(default_factory=list)
    definitions: list[tuple[Named, exp.Expr]] = field(default_factory=list)


def starts_recognize(tokens: Tokens) -> bool:
    return tokens.sees("MATCH_RECOGNIZE", "(") and _starts_part(tokens, ahead=2)


def lift_recognize(tokens: Tokens, before: list[Token]) -> tuple[Token, RecognizeClause]:
    """Parse the clause, and make the FROM item at the end of `before` a subquery. Also return that one's SELECT."""
    opening, position = tokens.take(), tokens.position
    tokens.expect("(")
    clause = _clause(inside := tokens.until(), position)
    if not inside.done:
        raise inside.unexpected(_ORDER_HINT)
    tokens.expect(")")
    start = len(before)
    for index in backward(before):
        if word(before[index]) in ("FROM", "JOIN", ","):
            break
        if word(before[index]) in _NOT_IN_AN_ITEM:
            hint = "To filter or join its rows first, write FROM (SELECT ...) MATCH_RECOGNIZE (...)."
            raise syntax_error(_MISPLACED, opening.start + 1, hint)
        start = index
    if not 0 < start < len(before):
        raise syntax_error(_MISPLACED, opening.start + 1)
    *head, closing = (like(opening, each.token_type, each.text) for each in Tokens.of("(SELECT * FROM)").tokens)
    before[start:] = [*head, *before[start:], closing]
    return head[1], clause


def _clause(tokens: Tokens, position: int) -> RecognizeClause:
    partition = _list(tokens, exp.Column) if tokens.accept("PARTITION BY") else []
    order = _list(tokens, exp.Ordered) if tokens.accept("ORDER BY") else []
    measures = _list(tokens, exp.Expr) if tokens.accept("MEASURES") else []
    rows, skip = _rows(tokens), _skip(tokens)
    tokens.expect("PATTERN", "(", hint=_ORDER_HINT)
    parser = PatternParser(written := tokens.through_closing())
    text = f"MATCH_RECOGNIZE ({' '.join(written.source.split())})"
    clause = RecognizeClause(position, parser.parse(), text, parser.spellings, partition, order, measures, rows, *skip)
    clause.within = _within(tokens)
    if tokens.accept("SUBSET"):
        clause.subsets = tokens.separated(lambda: _subset(tokens))
    if tokens.accept("DEFINE"):
        clause.definitions = tokens.separated(lambda: _definition(tokens))
    clause.within = clause.within or _within(tokens)
    return clause


def _list(tokens: Tokens, kind: type[exp.Expr]) -> list[exp.Expr]:
    return tokens.separated(lambda: _expression(tokens, kind))


def _expression(tokens: Tokens, kind: type[exp.Expr]) -> exp.Expr:
    """It ends at a comma, or at a phrase that starts another part."""
    taken, finals, open_finals, depth = list[Token](), set[int](), set[int](), 0
    while not tokens.done and (depth or not taken or not _ends_expression(tokens)):
        depth += NESTING.get(current := tokens.peek(), 0)
        token = tokens.take()
        if current in ("RUNNING", "FINAL") and tokens.peek().isidentifier() and tokens.peek(1) == "(":
            if tokens.peek() not in _AFTER_A_VALUE:
                # FINAL f(x) is parsed as final(f(x)), since sqlglot gives some calls no position to find them by.
                if current == "FINAL":
                    taken += [like(token, TokenType.VAR, UNKNOWN + "final"), like(token, TokenType.L_PAREN, "(")]
                    finals.add(token.start)
                    open_finals.add(depth)
                continue
        elif current in NAVIGATION and tokens.peek() == "(":
            token = like(token, TokenType.VAR, UNKNOWN + current.lower())
        taken.append(token)
        if current == ")" and depth in open_finals:
            taken.append(token)
            open_finals.remove(depth)
    if not taken:
        raise tokens.unexpected()
    holder = exp.Paren(this=Tokens(tokens.text, taken).tree(kind))
    for marker in [each for each in holder.find_all(exp.Anonymous) if each.meta.get("start") in finals]:
        Mark.FINAL.put_on(marker.replace(marker.expressions[0]))
    tree: exp.Expr = holder.this.pop()
    return tree


def _ends_expression(tokens: Tokens) -> bool:
    if tokens.peek() == "WITHIN":
        return tokens.peek(1) != "GROUP"
    if (tokens.peek(), tokens.peek(2), tokens.peek(3)) == ("SUBSET", "=", "("):
        return True
    return tokens.peek() == "," or (_starts_part(tokens) and word(tokens.tokens[tokens.at - 1]) not in (".", "AS"))


def _starts_part(tokens: Tokens, ahead: int = 0) -> bool:
    return tokens.peek(ahead) in _PART_WORDS or any(tokens.sees(*phrase, ahead=ahead) for phrase in _PART_PHRASES)


def _rows(tokens: Tokens) -> Rows:
    if not tokens.accept("ALL", "ROWS"):
        if tokens.accept("ONE"):
            tokens.expect("ROW", "PER", "MATCH")
        return Rows.ONE
    tokens.expect("PER", "MATCH")
    if tokens.accept("WITH"):
        tokens.expect("UNMATCHED", "ROWS")
        return Rows.ALL_AND_UNMATCHED
    if choice := tokens.accept_one("SHOW", "OMIT"):
        tokens.expect("EMPTY", "MATCHES")
    return Rows.ALL_BUT_EMPTY if choice == "OMIT" else Rows.ALL


def _skip(tokens: Tokens) -> tuple[Skip, Named | None, bool]:
    if not tokens.accept("AFTER"):
        return Skip.PAST_LAST_ROW, None, False
    hint = "Write AFTER MATCH SKIP PAST LAST ROW, TO NEXT ROW, TO FIRST variable or TO LAST variable."
    tokens.expect("MATCH", "SKIP", hint=hint)
    if tokens.accept("PAST", "LAST", "ROW"):
        return Skip.PAST_LAST_ROW, None, False
    tokens.expect("TO", hint=hint)
    if tokens.accept("NEXT", "ROW"):
        return Skip.TO_NEXT_ROW, None, False
    to_first = tokens.peek(2) != "(" and tokens.accept_one("FIRST", "LAST") == "FIRST"
    return Skip.TO_VARIABLE, _named(tokens), to_first


def _within(tokens: Tokens) -> int | None:
    if not tokens.accept("WITHIN"):
        return None
    # The standard puts the unit after the quotes: INTERVAL '5' MINUTE.
    start = tokens.at
    while not tokens.done and tokens.peek() not in ("SUBSET", "DEFINE"):
        tokens.take()
    span = Tokens(tokens.text, tokens.tokens[start : tokens.at] or [tokens.take()])
    within = parse_micros(span, "WITHIN")
    span.expect_end()
    return within


def _subset(tokens: Tokens) -> tuple[Named, list[Named]]:
    name = _named(tokens)
    tokens.expect("=", hint="Write SUBSET name = (a, b).")
    return name, tokens.parenthesised(lambda: _named(tokens))


def _definition(tokens: Tokens) -> tuple[Named, exp.Expr]:
    name = _named(tokens)
    tokens.expect("AS", hint="Write DEFINE variable AS condition.")
    return name, _expression(tokens, exp.Condition)


def _named(tokens: Tokens) -> Named:
    position = tokens.position
    return Named(tokens.identifier(), position)
