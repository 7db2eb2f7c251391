"""COPY, and the first lines of the ingress and egress ports, which borrow its syntax."""

from dataclasses import replace

from tailrace.duck.quoting import identifier, identifiers
from tailrace.model.definitions import Name
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.feeds import CSV, POSTGRES_TEXT, Credentials, Producer, TextLayout
from tailrace.sql.parse_query import parse_query
from tailrace.sql.syntax import CopyFrom, CopyTo, Select
from tailrace.sql.tokens import Tokens, syntax_error, tokenize

_BUILT = (
    "format",
    "header",
    "delimiter",
    "quote",
    "null",
    "encoding",
    "on_error",
    "producer",
    "offset",
    "user",
    "password",
)
_PLANNED = (
    *("decimal", "datestyle", "time_format"),
    *("escape", "force_quote", "force_null", "force_not_null", "freeze", "default"),
)
_MAX_PRODUCER_NAME = 500
_MAX_OFFSET_DIGITS = 18
_BOOLEANS = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


def parse_copy(tokens: Tokens, default_format: str = "text") -> CopyFrom | CopyTo:
    if tokens.accept("("):
        query = parse_query(tokens.until())
        tokens.expect(")")
    else:
        name = tokens.name()
        column_names = tokens.parenthesised(tokens.identifier) if tokens.peek() == "(" else []
        if tokens.accept("FROM"):
            _expect_client(tokens, "STDIN")
            options = _options(tokens)
            if (on_error := options.get("on_error", "stop").lower()) not in ("stop", "ignore"):
                raise _invalid(f'COPY ON_ERROR "{on_error}" not recognized')
            layout, skips = _layout(options, default_format), on_error == "ignore"
            return CopyFrom(name, column_names, layout, skips, _producer(options), _credentials(options))
        query = _select(name, column_names)
    tokens.expect("TO")
    _expect_client(tokens, "STDOUT")
    if _producer(options := _options(tokens)):
        raise _invalid("PRODUCER is for COPY FROM")
    return CopyTo(query, _layout(options, default_format), _credentials(options))


def parse_feed_line(line: str) -> CopyFrom:
    tokens = _line_tokens(line)
    if _is_copy(tokens):
        if isinstance(statement := parse_copy(tokens, "csv"), CopyFrom):
            return statement
    elif "csvwrapper," in line:
        raise not_built("TelegraphCQ's header")
    elif _is_name(tokens):
        return CopyFrom(tokens.name(), [], CSV)
    raise syntax_error(
        "the first line must name a stream", hint="Send its name, or COPY name FROM STDIN, then the rows."
    )


def parse_reader_line(line: str) -> CopyTo:
    tokens = _line_tokens(line)
    if _is_copy(tokens):
        if isinstance(statement := parse_copy(tokens, "csv"), CopyTo):
            return statement
        raise syntax_error("this port sends results", hint="Send rows to the ingress port.")
    return CopyTo(_select(tokens.name(), []) if _is_name(tokens) else parse_query(tokens), CSV)


def _line_tokens(line: str) -> Tokens:
    return Tokens(line, tokenize(line.rstrip("; ")))


def _is_name(tokens: Tokens) -> bool:
    return len(tokens.tokens) == 1 or (len(tokens.tokens) == 3 and tokens.peek(1) == ".")


def _is_copy(tokens: Tokens) -> bool:
    return not _is_name(tokens) and tokens.accept("COPY")


def _select(name: Name, column_names: list[str]) -> Select:
    text = f"SELECT {identifiers(column_names) or '*'} FROM {identifier(name.schema)}.{identifier(name.name)}"
    select = parse_query(Tokens(text, tokenize(text)))
    for node in select.tree.walk():
        # The user never wrote this text, so a position in it would mislead.
        node.meta.pop("start", None)
    return select


def _expect_client(tokens: Tokens, channel: str) -> None:
    if tokens.is_string() or tokens.peek() == "PROGRAM":
        raise not_built("COPY with a file or program on the server", "Use psql's \\copy.", tokens.position)
    tokens.expect(channel)


def _options(tokens: Tokens) -> dict[str, str]:
    def option(parenthesised: bool) -> tuple[str, str]:
        position, name = tokens.position, tokens.identifier()
        if not parenthesised and name in ("csv", "binary"):
            return "format", name
        if name in _PLANNED:
            raise not_built(f"the option {name.upper()}", position=position)
        if name not in _BUILT:
            raise syntax_error(f'option "{name}" not recognized', position)
        if name == "header" and (not parenthesised or tokens.peek() in (",", ")")):
            return name, "true"
        tokens.accept("AS")
        if name in ("producer", "password") and not (
            tokens.is_string() or tokens.peek() == "CAST" or tokens.peek().isdecimal()
        ):
            raise syntax_error(f"{name.upper()} needs text in single quotes", tokens.position)
        return name, tokens.identifier() if tokens.peek().isidentifier() else tokens.constant()

    tokens.accept("WITH")
    options = tokens.parenthesised(lambda: option(True)) if tokens.peek() == "(" else []
    while not tokens.done:
        tokens.refuse("COPY with {}", "WHERE")
        options.append(option(False))
    if len(dict(options)) < len(options):
        raise syntax_error("conflicting or redundant options")
    return dict(options)


def _credentials(options: dict[str, str]) -> Credentials:
    return Credentials(options.get("user"), options.get("password"))


def _producer(options: dict[str, str]) -> Producer | None:
    if "producer" not in options:
        if "offset" in options:
            raise _invalid("OFFSET needs PRODUCER: it is the number of the first row, and skips none")
        return None
    name, offset = options["producer"], options.get("offset", "0")
    if not 0 < len(name) <= _MAX_PRODUCER_NAME:
        raise _invalid(f"PRODUCER must have 1 to {_MAX_PRODUCER_NAME} characters")
    if not (offset.isascii() and offset.isdecimal() and len(offset) <= _MAX_OFFSET_DIGITS):
        raise _invalid(f"OFFSET must be a whole number, not negative, of at most {_MAX_OFFSET_DIGITS} digits")
    return Producer(name, int(offset))


def _layout(options: dict[str, str], default_format: str) -> TextLayout:
    name = options.get("format", default_format).lower()
    if name == "json" or (name == "binary" and default_format == "csv"):
        raise not_built(f"FORMAT {name}" + " on this port" * (name == "binary"))
    if name == "binary":
        if clash := options.keys() & {"header", "delimiter", "quote", "null"}:
            raise syntax_error(f"cannot specify {min(clash).upper()} in BINARY mode")
        return replace(POSTGRES_TEXT, binary=True)
    if name not in ("csv", "text"):
        raise _invalid(f'COPY format "{name}" not recognized')
    if options.get("encoding", "utf8").lower().replace("-", "") != "utf8":
        raise not_built("an ENCODING other than UTF8")
    if (header := _BOOLEANS.get(options.get("header", "false").lower())) is None:
        raise _invalid("HEADER requires a Boolean value")
    if name == "text" and "quote" in options:
        raise _invalid("QUOTE is available only in CSV")
    layout = CSV if name == "csv" else POSTGRES_TEXT
    layout = replace(
        layout,
        delimiter=options.get("delimiter", layout.delimiter),
        quote=options.get("quote", layout.quote),
        null=options.get("null", layout.null),
        header=header,
    )
    marks = [layout.delimiter] if layout.quote is None else [layout.delimiter, layout.quote]
    if not all(len(mark) == 1 and mark.isascii() and not mark.isalnum() and mark not in "\r\n\\" for mark in marks):
        raise _invalid("DELIMITER and QUOTE must each be one ASCII character, and no letter, digit or backslash")
    if layout.delimiter == layout.quote or any(mark in layout.null for mark in (*marks, "\r", "\n")):
        raise _invalid("DELIMITER, QUOTE and NULL must not share a character")
    return layout


def _invalid(message: str) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message)
