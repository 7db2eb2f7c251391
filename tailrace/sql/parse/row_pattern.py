"""What stands in PATTERN (...): a regular expression over variables."""

import itertools
from dataclasses import dataclass

from sqlglot.tokenizer_core import Token, TokenType

from tailrace.model.errors import SqlError, SqlState
from tailrace.sql.parse.tokens import Tokens, word

MOST_PERMUTED = 5
_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


@dataclass(frozen=True)
class Sequence:
    terms: tuple["Term", ...]


@dataclass(frozen=True)
class Choice:
    terms: tuple["Term", ...]


@dataclass(frozen=True)
class Repeat:
    term: "Term"
    least: int
    most: int | None
    greedy: bool


@dataclass(frozen=True)
class Excluded:
    term: "Term"


@dataclass(frozen=True)
class Start:
    """The anchor ^, which holds before a partition's first row."""


Term = str | Start | Sequence | Choice | Repeat | Excluded


class PatternParser:
    def __init__(self, written: Tokens) -> None:
        self._tokens = Tokens(written.text, [part for token in written.tokens for part in _symbols_apart(token)])
        self.spellings: dict[str, str] = {}

    def parse(self) -> Term:
        pattern = self._choice()
        self._tokens.expect_end()
        return pattern

    def _choice(self) -> Term:
        terms = [self._sequence()]
        while self._tokens.accept("|"):
            terms.append(self._sequence())
        return Choice(tuple(terms))

    def _sequence(self) -> Term:
        terms = [self._quantified(self._primary())]
        while not self._tokens.done and self._tokens.peek() not in ("|", ")", ",", "-"):
            terms.append(self._quantified(self._primary()))
        return Sequence(tuple(terms))

    def _primary(self) -> Term:
        tokens, position = self._tokens, self._tokens.position
        if "$" in tokens.peek():
            message = "the anchor $ cannot match, since a stream has no last row"
            hint = "EVENT NOT FOLLOWS finds silence."
            raise SqlError(SqlState.WINDOWING_ERROR, message, hint=hint, position=position)
        if tokens.accept("^"):
            return Start()
        if tokens.accept("(", ")"):
            return Sequence(())
        if tokens.accept("("):
            term = self._choice()
            tokens.expect(")")
            return term
        if tokens.accept("{", "-"):
            term = Excluded(self._choice())
            tokens.expect("-", "}", hint="Rows to leave out are written {- a b -}.")
            return term
        if tokens.peek(1) == "(" and tokens.accept("PERMUTE"):
            if len(terms := tokens.parenthesised(self._choice)) > MOST_PERMUTED:
                raise SqlError(SqlState.TOO_COMPLEX, f"PERMUTE has over {MOST_PERMUTED} parts", position=position)
            return Choice(tuple(map(Sequence, itertools.permutations(terms))))
        name = tokens.identifier()
        self.spellings.setdefault(name, tokens.tokens[tokens.at - 1].text)
        return name

    def _quantified(self, term: Term) -> Term:
        tokens, position = self._tokens, self._tokens.position
        if symbol := tokens.accept_one(*_QUANTIFIERS):
            least, most = _QUANTIFIERS[symbol]
        elif tokens.peek(1) != "-" and tokens.accept("{"):
            if tokens.peek() == "}":
                raise tokens.unexpected("Write {n}, {n,}, {,m} or {n,m}.")
            least = (given := self._count()) or 0
            most = self._count() if tokens.accept(",") else given
            tokens.expect("}", hint="Write {n}, {n,}, {,m} or {n,m}.")
            if most is not None and most < max(least, 1):
                message = "a quantifier's upper bound must be above zero, and not below its lower bound"
                raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, position=position)
        else:
            return term
        return Repeat(term, least, most, greedy=not tokens.accept("?"))

    def _count(self) -> int | None:
        text = self._tokens.peek()
        return int(self._tokens.take().text) if text.isdecimal() and len(text) < 19 else None


def _symbols_apart(token: Token) -> list[Token]:
    """SQL's tokenizer takes ?| and the like for one operator."""
    if any(character.isalnum() or character == "_" for character in word(token) or "quoted"):
        return [token]
    places = enumerate(token.text, token.start)
    return [Token(TokenType.OPERATOR, character, token.line, token.col, at, at, []) for at, character in places]
