"""SQL text as sqlglot's tokens, and a cursor over them for the statements that we parse ourselves."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import ClassVar, TypeVar

from sqlglot import exp
from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import ParseError, TokenError
from sqlglot.parsers.postgres import PostgresParser
from sqlglot.tokenizer_core import Token, TokenType

from tailrace.model.definitions import DEFAULT_SCHEMA, Name
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.sql.bound.function_table import BUILT, OVERLOADS
from tailrace.sql.bound.notes import Spelling

T = TypeVar("T")

MAX_STATEMENT_BYTES = 8 << 20
MAX_NESTING = 200
STRINGS = (TokenType.STRING, TokenType.BYTE_STRING, TokenType.HEREDOC_STRING, TokenType.NATIONAL_STRING)
_NOT_WORDS = (*STRINGS, TokenType.IDENTIFIER, TokenType.HEX_STRING, TokenType.BIT_STRING, TokenType.UNICODE_STRING)
NESTING = {"(": 1, "[": 1, ")": -1, "]": -1}
_ASCII_LOWER = str.maketrans("ABCDEFGHIJKLMNOPQRSTUVWXYZ", "abcdefghijklmnopqrstuvwxyz")
_POSTGRES = Postgres()
_RUNS_ON = re.compile(r"[eE][+-]?\d+(?=[+-])")
# Only later versions of PostgreSQL have this escape.
_POSTGRES.UNESCAPED_SEQUENCES = Postgres.UNESCAPED_SEQUENCES | {"\\v": "v"}
# No user's name has a NUL. With it in front, sqlglot takes a function for one that it does not know.
UNKNOWN = "\0"
_OWN_SYNTAX = {"unnest", "text", "substring", "overlay"}
_OWN_FUNCTIONS = {name for name in (*OVERLOADS, *BUILT) if name.isidentifier()} - _OWN_SYNTAX
_SYSTEM_SCHEMAS = ("pg_catalog", "information_schema")

# sqlglot would bind these as loosely as LIKE, and take `a ~ b || c` for `a ~ (b || c)`. Each is as strong as ||.
_OPERATORS: dict[str, type[exp.Expr]] = {
    "||": exp.DPipe,
    "@>": exp.ArrayContainsAll,
    "<@": exp.ArrayContainedBy,
    "&&": exp.ArrayOverlaps,
    "?&": exp.JSONBContainsAllTopKeys,
    "?|": exp.JSONBContainsAnyTopKeys,
    "#-": exp.JSONBDeleteAtPath,
    "^@": exp.StartsWith,
    "~": exp.RegexpLike,
    "~*": exp.RegexpILike,
    "~~": exp.Like,
    "~~*": exp.ILike,
}
_SHIFTS = {TokenType.LT: exp.BitwiseLeftShift, TokenType.GT: exp.BitwiseRightShift}


class _Tokenizer(Postgres.Tokenizer):
    # sqlglot would take all that follows FETCH, SHOW and the like as one string.
    COMMANDS: ClassVar[set[TokenType]] = set()


class _Parser(PostgresParser):
    # sqlglot would take f(a -> b) for a lambda.
    LAMBDAS: ClassVar = {TokenType.FARROW: PostgresParser.LAMBDAS[TokenType.FARROW]}
    # Other dialects' synopses take other arguments.
    FUNCTIONS: ClassVar = {name: build for name, build in PostgresParser.FUNCTIONS.items() if "APPROX" not in name}
    # sqlglot would take the end of the slice a[:n] for a parameter.
    PLACEHOLDER_PARSERS: ClassVar = {
        token: parse for token, parse in PostgresParser.PLACEHOLDER_PARSERS.items() if token != TokenType.COLON
    }

    def _parse_bitwise(self) -> exp.Expr | None:
        """Parse all that PostgreSQL ranks as "any other operator", from left to right."""
        this = self._parse_term()
        while this is not None and self._curr:
            kind, symbol = self._curr.token_type, word(self._curr)
            if is_negated := symbol == "!" and bool(self._next) and word(self._next).startswith("~"):
                self._advance()
                symbol = word(self._curr)
            if build := _OPERATORS.get(symbol) or self.BITWISE.get(kind):
                self._advance()
                this = self.expression(build(this=this, expression=self._parse_term()))
                this = _negated(this) if is_negated else this
            elif kind in _SHIFTS and self._match_pair(kind, kind):
                this = self.expression(_SHIFTS[kind](this=this, expression=self._parse_term()))
            elif self._match_set(self.JSON_OPERATORS):
                this = self.JSON_OPERATORS[kind](self, this, self._parse_term())
            else:
                break
        return this

    def _parse_type(self, parse_interval: bool = True, fallback_to_identifier: bool = False) -> exp.Expr | None:
        """sqlglot would take date '2024-01-05'::text for a date."""
        start = self._index
        if self._curr and self._curr.token_type in self.TYPE_TOKENS and self._curr.token_type != TokenType.INTERVAL:
            kind = self._parse_types(check_func=True, allow_identifiers=False)
            if kind and self._match_pair(TokenType.STRING, TokenType.DCOLON, advance=False):
                return self._parse_column_ops(exp.Cast(this=self._parse_primary(), to=kind))
            self._retreat(start)
        return super()._parse_type(parse_interval, fallback_to_identifier)

    def _parse_cube_or_rollup(self, with_prefix: bool = False) -> exp.Cube | exp.Rollup | None:
        """sqlglot's keys stop before a comparison, as do those of its grouping sets."""
        if with_prefix or not self._match_set((TokenType.CUBE, TokenType.ROLLUP)):
            return super()._parse_cube_or_rollup(with_prefix)
        kind = exp.Cube if self._prev.token_type is TokenType.CUBE else exp.Rollup
        return self.expression(kind(expressions=self._parse_wrapped_csv(self._parse_disjunction)))

    def _parse_grouping_set(self) -> exp.Expr | None:
        return self._parse_grouping_element()

    def _parse_table_sample(self, as_modifier: bool = False) -> exp.TableSample | None:
        """sqlglot's takes only bare numbers."""
        if not self._match(TokenType.TABLE_SAMPLE):
            return None
        method, percent = self._parse_var(any_token=True, upper=True), self._parse_wrapped(self._parse_assignment)
        seed = self._parse_wrapped(self._parse_assignment) if self._match_text_seq("REPEATABLE") else None
        return exp.TableSample(method=method, percent=percent, seed=seed)


def _negated(match: exp.Expr) -> exp.Expr:
    """`a !~ ANY (b)` is not `NOT a ~ ANY (b)`."""
    right = match.expression
    is_quantified = isinstance(right, exp.Any | exp.All) or (
        isinstance(right, exp.Anonymous) and right.name.lower() == "all"
    )
    if not is_quantified:
        return exp.Paren(this=exp.Not(this=match))
    match.set("negate", True)
    return match


def word(token: Token) -> str:
    """Return a keyword, bare name or symbol in capitals, and nothing for quoted text."""
    return "" if token.token_type in _NOT_WORDS else token.text.upper()


def fold(name: str) -> str:
    """Fold a name that was not quoted. PostgreSQL folds only ASCII."""
    return name.translate(_ASCII_LOWER)


def syntax_error(message: str, position: int | None = None, hint: str | None = None) -> SqlError:
    return SqlError(SqlState.SYNTAX_ERROR, message, hint=hint, position=position)


def _scan(text: str) -> list[Token]:
    """sqlglot takes 1e3+1 for one number. So it is shown digits in place of such an exponent."""
    tokens = _Tokenizer(_POSTGRES).tokenize(text)
    if not any(each.token_type is TokenType.NUMBER and _RUNS_ON.search(each.text) for each in tokens):
        return tokens
    shown = list(text)
    for token in tokens:
        for found in _RUNS_ON.finditer(token.text) if token.token_type is TokenType.NUMBER else ():
            shown[token.start + found.start() : token.start + found.end()] = "0" * len(found[0])
    tokens = _scan("".join(shown))
    for token in tokens:
        token.text = text[token.start : token.end + 1] if token.token_type is TokenType.NUMBER else token.text
    return tokens


def tokenize(text: str) -> list[Token]:
    try:
        tokens = _scan(text)
    except TokenError:
        raise syntax_error("unterminated quoted string, name or comment") from None
    if len(tokens) > MAX_NESTING and max(accumulate(NESTING.get(word(each), 0) for each in tokens)) > MAX_NESTING:
        raise SqlError(SqlState.TOO_COMPLEX, f"the statement is nested more than {MAX_NESTING} deep")
    return tokens


def backward(tokens: list[Token]) -> Iterator[int]:
    """Yield each index from the last to the "(" that is still open. Of closed parentheses, only their "(" counts."""
    depth = 0
    for index in reversed(range(len(tokens))):
        depth += {")": 1, "(": -1}.get(word(tokens[index]), 0)
        if depth < 0:
            return
        if depth == 0:
            yield index


def like(token: Token, kind: TokenType, text: str) -> Token:
    """Return a new token at this one's place in the text."""
    return Token(kind, text, token.line, token.col, token.start, token.end, list(token.comments))


def check_size(text: str) -> None:
    if len(text) > MAX_STATEMENT_BYTES:
        raise SqlError(SqlState.PROGRAM_LIMIT, "the statement is longer than 8 MiB", hint="Send rows with COPY.")


def split_statements(text: str) -> Iterator["Tokens"]:
    statement: list[Token] = []
    for token in [*tokenize(text), None]:
        if token is not None and token.token_type is not TokenType.SEMICOLON:
            statement.append(token)
        elif statement:
            yield Tokens(text, statement)
            statement = []


class Tokens:
    """`text` is all that the client sent, so that positions in errors are the client's."""

    def __init__(self, text: str, tokens: list[Token]) -> None:
        self.text = text
        self.tokens = tokens
        self.at = 0

    @classmethod
    def of(cls, text: str) -> "Tokens":
        return cls(text, tokenize(text))

    @property
    def remaining(self) -> int:
        return len(self.tokens) - self.at

    @property
    def done(self) -> bool:
        return self.remaining <= 0

    @property
    def position(self) -> int:
        if self.done:
            return self.tokens[-1].end + 2 if self.tokens else len(self.text) + 1
        return self.tokens[self.at].start + 1

    @property
    def source(self) -> str:
        return self.text[self.tokens[0].start : self.tokens[-1].end + 1]

    def peek(self, ahead: int = 0) -> str:
        return word(self.tokens[self.at + ahead]) if ahead < self.remaining else ""

    def kind(self, ahead: int = 0) -> TokenType | None:
        return self.tokens[self.at + ahead].token_type if ahead < self.remaining else None

    def is_string(self, ahead: int = 0) -> bool:
        return self.kind(ahead) in STRINGS

    def sees(self, *words: str, ahead: int = 0) -> bool:
        return all(self.peek(index) == expected for index, expected in enumerate(words, ahead))

    def accept(self, *words: str) -> bool:
        """Take these words if they all come next."""
        if found := self.sees(*words):
            self.at += len(words)
        return found

    def cut_end(self, *words: str) -> bool:
        """Drop these words if the tokens end with them."""
        if found := self.remaining > len(words) and self.sees(*words, ahead=self.remaining - len(words)):
            self.tokens = self.tokens[: -len(words)]
        return found

    def accept_one(self, *choices: str) -> str | None:
        return next((choice for choice in choices if self.accept(choice)), None)

    def expect(self, *words: str, hint: str | None = None) -> None:
        for expected in words:
            if not self.accept(expected):
                raise self.unexpected(hint or f"Expected {expected}.")

    def expect_one(self, *choices: str, hint: str | None = None) -> str:
        if not (found := self.accept_one(*choices)):
            raise self.unexpected(hint)
        return found

    def expect_end(self) -> None:
        if not self.done:
            raise self.unexpected()

    def refuse(self, feature: str, *choices: str) -> None:
        """Fail with 0A000 if one of these words comes next."""
        if self.peek() in choices:
            raise not_built(feature.format(self.peek()), position=self.position)

    def unexpected(self, hint: str | None = None) -> SqlError:
        if self.done:
            return syntax_error("syntax error at end of input", self.position, hint)
        token = self.tokens[self.at]
        return syntax_error(f'syntax error at or near "{self.text[token.start : token.end + 1]}"', self.position, hint)

    def take(self) -> Token:
        if self.done:
            raise self.unexpected()
        self.at += 1
        return self.tokens[self.at - 1]

    def identifier(self) -> str:
        if self.kind() is TokenType.IDENTIFIER and self.tokens[self.at].text:
            return self.take().text
        if not self.peek().replace("$", "_").isidentifier():
            raise self.unexpected("Expected a name.")
        return fold(self.take().text)

    def name(self) -> Name:
        first = self.identifier()
        return Name(first, self.identifier()) if self.accept(".") else Name(DEFAULT_SCHEMA, first)

    def constant(self) -> str:
        """Take a string or number, typed or not, and return its text."""
        if self.accept("CAST", "("):
            value = self.constant()
            self.through_closing()
            return value
        if self.peek() in ("INTERVAL", "TIMESTAMP", "TIMESTAMPTZ") and self.is_string(1):
            self.at += 1
        sign = self.accept_one("-", "+") or ""
        if self.kind() not in (*STRINGS, TokenType.NUMBER):
            raise self.unexpected("Expected a constant in single quotes, or a number.")
        value = sign + self.take().text
        if self.accept("::"):
            self.take()
            if self.sees("WITH", "TIME") or self.sees("WITHOUT", "TIME"):
                self.at += 3
        return value

    def separated(self, read: Callable[[], T]) -> list[T]:
        items = [read()]
        while self.accept(","):
            items.append(read())
        return items

    def parenthesised(self, read: Callable[[], T]) -> list[T]:
        self.expect("(")
        items = self.separated(read)
        self.expect(")", hint='Expected "," or ")".')
        return items

    def column_names(self) -> list[str]:
        """Take names in parentheses, if any come next."""
        return self.parenthesised(self.identifier) if self.sees("(") else []

    def since(self, start: int) -> "Tokens":
        return Tokens(self.text, self.tokens[start : self.at])

    def until(self, *stops: str) -> "Tokens":
        """Take at least one token, up to a stop word outside brackets, or a bracket that closes."""
        start, depth = self.at, 0
        while not self.done:
            if depth == 0 and (self.peek() in (")", "]") or (self.at > start and self.peek() in stops)):
                break
            depth += NESTING.get(word(self.take()), 0)
        if self.at == start:
            raise self.unexpected()
        return self.since(start)

    def through_closing(self) -> "Tokens":
        """Take the rest of a parenthesis that is open, and return that without the ")"."""
        inside = self.until()
        self.expect(")")
        return inside

    def rest(self) -> "Tokens":
        if self.done:
            raise self.unexpected()
        start, self.at = self.at, len(self.tokens)
        return self.since(start)

    def tree(self, into: type[exp.Expr] | None = None) -> exp.Expr:
        """Parse all of the tokens with sqlglot. Names come out folded and quoted."""
        parser, tokens = _Parser(dialect=_POSTGRES), _respelled(self.tokens)
        try:
            [tree] = parser.parse_into(into, tokens, self.text) if into else parser.parse(tokens, self.text)
        except ParseError as error:
            if isinstance(error.__cause__ or error.__context__, RecursionError):
                raise RecursionError from None
            place = error.errors[0] if error.errors else {}
            found = (i for i, t in enumerate(self.tokens) if (t.line, t.col) == (place.get("line"), place.get("col")))
            self.at = next(found, len(self.tokens))
            raise self.unexpected() from None
        if tree is None:
            raise self.unexpected()
        for node in tree.walk():
            if isinstance(node, exp.Identifier) and not node.quoted:
                node.set("this", fold(node.name.removeprefix(UNKNOWN)))
                node.set("quoted", True)
            elif isinstance(node, exp.Anonymous) and isinstance(node.this, str):
                node.set("this", node.this.removeprefix(UNKNOWN))
            elif isinstance(node, exp.Func) and "start" in node.meta:
                Spelling(fold(self.text[node.meta["start"] : node.meta["end"] + 1]).strip('"')).put_on(node)
        return tree


def _respelled(tokens: list[Token]) -> list[Token]:
    """sqlglot would refuse some of PostgreSQL's SQL, or read another dialect's meaning into it."""
    result: list[Token] = []
    texts = [_bare(token) for token in tokens] + [""] * 5
    at = 0
    while at < len(tokens):
        token, before, ahead = tokens[at], texts[at - 1] if at else "", texts[at : at + 5]
        at += 1
        if ahead[0] in _SYSTEM_SCHEMAS and ahead[1] == "." and _qualifies_built_in(before, ahead):
            at += 1
        elif ahead[:4] == ["operator", "(", "pg_catalog", "."] and ")" in texts[at:]:
            closing = texts.index(")", at)
            result += _respelled(tokens[at + 3 : closing])
            at = closing + 1
        elif ahead[0] + ahead[1] in ("<<=", ">>=") and token.end + 1 == tokens[at].start:
            parts = [(TokenType.OPERATOR, "OPERATOR"), (TokenType.L_PAREN, "("), (TokenType.VAR, ahead[0] + ahead[1])]
            result += [like(token, kind, text) for kind, text in (*parts, (TokenType.R_PAREN, ")"))]
            at += 1
        elif ahead[0] == "similar" and ahead[2] == "escape":
            # substring(a SIMILAR b ESCAPE c) is substring(a FROM b FOR c).
            result += [like(token, TokenType.FROM, "FROM"), tokens[at], like(tokens[at + 1], TokenType.FOR, "FOR")]
            at += 2
        elif ahead[0] in _OWN_FUNCTIONS and ahead[1] == "(":
            result.append(like(token, TokenType.VAR, UNKNOWN + ahead[0]))
        elif token.token_type is TokenType.OBJECT_IDENTIFIER:
            result.append(like(token, TokenType.VAR, UNKNOWN + token.text))
        else:
            result.append(token)
    return result


def _qualifies_built_in(before: str, ahead: list[str]) -> bool:
    """Only relations keep their schema: functions, types and collations are all built in."""
    return before in ("::", "collate") or (ahead[3] == "(" and before != "into")


def _bare(token: Token) -> str:
    is_quoted = token.token_type is TokenType.IDENTIFIER or token.token_type.name.endswith("STRING")
    return "" if is_quoted else token.text.lower()
