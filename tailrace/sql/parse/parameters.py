"""A prepared statement's parameters. Their values are put into its text, so that one can stand anywhere."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from tailrace.duck.quoting import literal
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import Parameter, SqlType
from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import Slot, StandIn
from tailrace.sql.parse.tokens import check_size, tokenize, word
from tailrace.sql.postgres import casts

MAX_PARAMETERS = 65_535
# Where our own parser wants a constant: after these words, a parameter has this type.
_BEFORE_DURATION = ("VISIBLE", "ADVANCE", "SESSION", "RESET", "WITHIN", "SLACK", "TIMEOUT", "RANGE", "SLIDE")
_BEFORE_COUNT = ("AFTER", "FETCH", "FORWARD", "MOVE")
_STAND_INS = {types.INTERVAL: "'1 s'", types.BIGINT: "1", types.TIMESTAMP: "'2000-01-01'"}


class _Use(NamedTuple):
    number: int
    start: int
    end: int
    constant: SqlType | None


def count_parameters(text: str) -> int:
    check_size(text)
    return max((use.number for use in _uses(text)), default=0)


def count_uses(text: str) -> int:
    return sum(1 for _ in _uses(text))


def with_values(text: str, parameters: Sequence[Parameter]) -> str:
    check_size(text)

    def value(use: _Use) -> str:
        given = parameters[use.number - 1]
        constant = "NULL" if given.text is None else literal(given.text)
        return f"CAST({constant} AS {given.sql_type})" if given_type(given.sql_type) else constant

    return _substituted(text, value)


def with_stand_ins(text: str, parameters: Sequence[Parameter]) -> str:
    """Those in expressions stay, for `unknown_parameter`."""

    def stand_in(use: _Use) -> str:
        if use.constant is None:
            return f"${use.number}"
        given = parameters[use.number - 1]
        given.sql_type = given.sql_type or use.constant
        return _STAND_INS[use.constant]

    return _substituted(text, stand_in)


def unknown_parameter(node: exp.Expr, parameters: Sequence[Parameter]) -> exp.Expr:
    if not (node.name.isdecimal() and 0 < int(node.name) <= len(parameters)):
        message = f"there is no parameter {node.sql('postgres')}"
        raise SqlError(SqlState.UNDEFINED_PARAMETER, message, position=trees.position_of(node))
    parameter, null = parameters[int(node.name) - 1], exp.Null()
    StandIn(parameter).put_on(null)
    if slot := Slot.of(node):
        slot.put_on(null)
    given = given_type(parameter.sql_type)
    return casts.converted(null, given) if given else null


def given_type(sent: SqlType | None) -> SqlType | None:
    """Drivers send as text what they cannot name, and PostgreSQL would have taken it for unknown."""
    return None if sent is None or sent.is_text else sent


def _substituted(text: str, replacement: Callable[[_Use], str]) -> str:
    pieces, done = [], 0
    for use in _uses(text):
        pieces += [text[done : use.start], f" {replacement(use)} "]
        done = use.end
    return "".join(pieces) + text[done:]


def _uses(text: str) -> Iterator[_Use]:
    tokens = tokenize(text) if "$" in text else []
    words = [*map(word, tokens), "", "", ""]
    for at, token in enumerate(tokens):
        if token.token_type is TokenType.PARAMETER and (digits := words[at + 1]).isdecimal():
            if len(digits) > 5 or not 1 <= int(digits) <= MAX_PARAMETERS:
                raise SqlError(SqlState.UNDEFINED_PARAMETER, f"there is no parameter ${digits}")
            yield _Use(int(digits), token.start, tokens[at + 1].end + 1, _constant_type(words, at))


def _constant_type(words: list[str], at: int) -> SqlType | None:
    before = words[at - 2] if words[at - 1] == "BY" and words[at - 2] in _BEFORE_DURATION else words[at - 1]
    if words[0] == "ADVANCE":
        return types.INTERVAL if before == "BY" else types.TIMESTAMP
    if before in _BEFORE_COUNT or (before in _BEFORE_DURATION and words[at + 2] == "ROWS"):
        return types.BIGINT
    if before in _BEFORE_DURATION and words[at + 2] not in ("PRECEDING", "FOLLOWING"):
        return types.INTERVAL
    return types.TIMESTAMP if before == "LANDMARK" or (words[at - 2], before) == ("START", "AT") else None
