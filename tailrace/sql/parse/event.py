"""The EVENT clause, and what goes with it in FROM: lists of variables, and PARTITION BY."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.sql.parse.tokens import Tokens, backward, syntax_error, word
from tailrace.sql.parse.window import parse_micros

EVENT_HINT = "An event is written like EVENT AND (FOLLOWS(a, b, '1 minute'), NOT PRECEDES(c, b, '1 hour'))."
_ORDERS = ("FOLLOWS", "PRECEDES", "BOTH", "NOTFOLLOWS", "NOTPRECEDES")
_JOIN_WORDS = (",", "JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "ON", "USING")
_AFTER_FROM = ("WHERE", "GROUP BY", "HAVING", "WINDOW", "ORDER BY", "LIMIT", "OFFSET")


@dataclass(frozen=True)
class Order:
    """Under a NOT that names no bound variable, the `anchor` is bound and the other is absent."""

    earlier: str
    later: str
    within: int
    anchor: str
    position: int


@dataclass(frozen=True)
class Not:
    event: "Event"


@dataclass(frozen=True)
class Junction:
    needs_all: bool
    events: tuple["Event", ...]


Event = Order | Not | Junction


@dataclass(frozen=True)
class EventClause:
    """`listed` are the names that stand in a list of variables."""

    event: Event
    text: str
    position: int
    partition: list[exp.Expr]
    listed: list[str]


def starts_event(tokens: Tokens) -> bool:
    """No word is reserved, so EVENT counts only before one of the orders."""
    if tokens.peek() != "EVENT" or (tokens.peek(1) in ("AND", "OR") and tokens.peek(2) != "("):
        return False
    ahead = 1
    while tokens.peek(ahead) in ("AND", "OR", "NOT", "("):
        ahead += 1
    return tokens.peek(ahead) in _ORDERS and tokens.peek(ahead + 1) == "("


def lift_event(tokens: Tokens, before: list[Token]) -> tuple[Token, EventClause, list[list[Token]]]:
    """Parse the clause, and take PARTITION BY and all but the first of each list of variables out of `before`.

    Also return the query's SELECT, and the lists.
    """
    position, first = tokens.position, tokens.at + 1
    tokens.expect("EVENT")
    event = _either(tokens)
    text = "EVENT " + " ".join(tokens.since(first).source.split())
    if tokens.peek() == "PARTITION BY":
        raise tokens.unexpected("PARTITION BY goes in FROM, after the variables.")
    select, start = _select_and_from(before, position)
    rest = Tokens(tokens.text, before[start:])
    kept, partition, lists = list[Token](), list[exp.Expr](), list[list[Token]]()
    while not rest.done and rest.peek() not in _AFTER_FROM:
        if rest.accept("PARTITION BY"):
            partition += rest.separated(lambda: _key(rest))
        elif not kept or word(kept[-1]) in (",", "JOIN"):
            kept += _item(rest, lists)
        elif rest.peek() in (",", "JOIN"):
            kept.append(rest.take())
        else:
            kept += rest.until(*_JOIN_WORDS, *_AFTER_FROM, "PARTITION BY").tokens
    before[start:] = kept + rest.tokens[rest.at :]
    listed = [Tokens(tokens.text, [token]).identifier() for names in lists for token in names]
    return select, EventClause(event, text, position, partition, listed), lists


def orders_in(event: Event) -> Iterator[Order]:
    if isinstance(event, Order):
        yield event
    else:
        for each in (event.event,) if isinstance(event, Not) else event.events:
            yield from orders_in(each)


def _select_and_from(before: list[Token], position: int) -> tuple[Token, int]:
    """Return the SELECT that is open at the end of these tokens, and where its FROM items start."""
    start = None
    for index in backward(before):
        if word(before[index]) == "FROM" and word(before[index - 1]) != "DISTINCT":
            start = index + 1
        if word(before[index]) == "SELECT":
            if start is None:
                break
            return before[index], start
    raise syntax_error("EVENT must follow the FROM or WHERE of a SELECT", position)


def _item(tokens: Tokens, lists: list[list[Token]]) -> list[Token]:
    """reads s c d  ->  reads s"""
    start = tokens.at
    if tokens.accept("("):
        tokens.through_closing()
    elif _is_name(tokens) and tokens.peek() != "LATERAL":
        tokens.name()
    else:
        return [tokens.take()]
    tokens.accept("AS")
    end, names = tokens.at + 1, []
    while _is_name(tokens):
        names.append(tokens.take())
    if len(names) > 1:
        lists.append(names)
    return tokens.tokens[start : min(end, tokens.at)]


def _is_name(tokens: Tokens) -> bool:
    if tokens.kind() is TokenType.IDENTIFIER:
        return True
    return tokens.peek().isidentifier() and tokens.peek() not in (*_JOIN_WORDS, *_AFTER_FROM, "TABLESAMPLE")


def _key(tokens: Tokens) -> exp.Expr:
    start = tokens.at
    tokens.identifier()
    if tokens.peek() in (".", "("):
        raise tokens.unexpected("PARTITION BY takes the names of columns that every variable has.")
    return tokens.since(start).tree(exp.Column)


def _either(tokens: Tokens) -> Event:
    """AND and OR may also stand between their operands."""
    alternatives = [[_operand(tokens)]]
    while joint := tokens.accept_one("AND", "OR"):
        if joint == "OR":
            alternatives.append([])
        alternatives[-1].append(_operand(tokens))
    return _joined(False, [_joined(True, each) for each in alternatives])


def _joined(needs_all: bool, events: list[Event]) -> Event:
    return events[0] if len(events) == 1 else Junction(needs_all, tuple(events))


def _operand(tokens: Tokens) -> Event:
    negations = 0
    while tokens.accept("NOT"):
        negations += 1
    if joint := tokens.accept_one("AND", "OR"):
        event = _joined(joint == "AND", tokens.parenthesised(lambda: _either(tokens)))
    elif tokens.accept("("):
        event = _either(tokens)
        tokens.expect(")")
    else:
        event = _order(tokens)
    if negations % 2:
        return event.event if isinstance(event, Not) else Not(event)
    return event


def _order(tokens: Tokens) -> Event:
    position, kind = tokens.position, tokens.expect_one(*_ORDERS, hint=EVENT_HINT)
    usage = f"Write {kind}(a, b, '1 minute')."
    tokens.expect("(", hint=usage)
    first = tokens.identifier()
    tokens.expect(",", hint=usage)
    second = tokens.identifier()
    tokens.expect(",", hint=usage)
    within = parse_micros(tokens, f"the interval of {kind}")
    tokens.expect(")", hint=usage)
    if first == second:
        raise syntax_error(f"{kind} needs two different variables", position, "Name the stream twice: FROM reads a b.")
    forward = Order(first, second, within, second if kind == "PRECEDES" else first, position)
    backward = Order(second, first, within, first, position)
    forms: dict[str, Event] = {
        "BOTH": Junction(False, (forward, backward)),
        "NOTFOLLOWS": Not(forward),
        "NOTPRECEDES": Not(backward),
    }
    return forms.get(kind, forward)
