"""COPY, and the first lines of the ingress and egress ports, which borrow its syntax."""

import re

from tailrace.formats.layouts import CHANGE_OPTIONS, LAYOUT_OPTIONS, check_writable, invalid_option, layout_of
from tailrace.model.definitions import Name
from tailrace.model.errors import not_built
from tailrace.model.feeds import CSV, Credentials, Producer, TextLayout
from tailrace.sql.parse.query import select_from
from tailrace.sql.parse.subscribe import parse_query_or_subscribe
from tailrace.sql.parse.syntax import CopyFrom, CopyTo
from tailrace.sql.parse.tokens import Tokens, syntax_error, tokenize

_BUILT = (*LAYOUT_OPTIONS, *CHANGE_OPTIONS, "on_error", "producer", "digest", "offset", "user", "password")
_PLANNED = ("escape", "force_quote", "force_null", "force_not_null", "freeze", "default")
_MAX_PRODUCER_NAME = 500
_MAX_OFFSET_DIGITS = 18


def parse_copy(tokens: Tokens, default_format: str = "text") -> CopyFrom | CopyTo:
    if tokens.accept("("):
        query = parse_query_or_subscribe(tokens.until())
        tokens.expect(")")
    else:
        name, column_names = tokens.name(), tokens.column_names()
        if tokens.accept("FROM"):
            _expect_client(tokens, "STDIN")
            return _copy_from(name, column_names, _options(tokens), default_format)
        query = select_from(name, column_names)
    tokens.expect("TO")
    _expect_client(tokens, "STDOUT")
    if _producer(options := _options(tokens)):
        raise invalid_option("PRODUCER is for COPY FROM")
    check_writable(options)
    return CopyTo(query, _layout(options, default_format), _credentials(options))


def parse_feed_line(line: str) -> CopyFrom:
    if header := re.fullmatch(r"\d+ *csvwrapper,(.*)", line):
        name = (tokens := _line_tokens(header[1])).name()
        tokens.expect_end()
        return CopyFrom(name, [], _layout({"datestyle": "MDY"}, "csv"))
    tokens = _line_tokens(line)
    if _is_copy(tokens):
        if isinstance(statement := parse_copy(tokens, "csv"), CopyFrom):
            return statement
    elif _is_name(tokens):
        return CopyFrom(tokens.name(), [], _layout({}, "csv"))
    hint = "Send its name, or COPY name FROM STDIN, then the rows."
    raise syntax_error("the first line must name a stream or table", hint=hint)


def parse_post(target: str, options: dict[str, str]) -> CopyFrom:
    """The last part of a URL's path is written as in COPY: a name, and perhaps columns in parentheses."""
    name, column_names = (tokens := _line_tokens(target)).name(), tokens.column_names()
    tokens.expect_end()
    for option in options:
        _check_known(option, None)
    return _copy_from(name, column_names, options, "csv")


def parse_reader_line(line: str) -> CopyTo:
    tokens = _line_tokens(line)
    if _is_copy(tokens):
        if isinstance(statement := parse_copy(tokens, "csv"), CopyTo):
            return statement
        raise syntax_error("this port sends results", hint="Send rows to the ingress port.")
    return CopyTo(select_from(tokens.name()) if _is_name(tokens) else parse_query_or_subscribe(tokens), CSV)


def _copy_from(name: Name, column_names: list[str], options: dict[str, str], default_format: str) -> CopyFrom:
    if (on_error := options.get("on_error", "stop").lower()) not in ("stop", "ignore"):
        raise invalid_option(f'COPY ON_ERROR "{on_error}" not recognized')
    layout, skips = _layout(options, default_format), on_error == "ignore"
    changes = {option: options[option] for option in CHANGE_OPTIONS if option in options}
    return CopyFrom(name, column_names, layout, skips, _producer(options), _credentials(options), changes)


def _check_known(option: str, position: int | None) -> None:
    if option in _PLANNED:
        raise not_built(f"the option {option.upper()}", position=position)
    if option not in _BUILT:
        raise syntax_error(f'option "{option}" not recognized', position)


def _line_tokens(line: str) -> Tokens:
    return Tokens(line, tokenize(line.rstrip("; ")))


def _is_name(tokens: Tokens) -> bool:
    return len(tokens.tokens) == 1 or (len(tokens.tokens) == 3 and tokens.peek(1) == ".")


def _is_copy(tokens: Tokens) -> bool:
    return not _is_name(tokens) and tokens.accept("COPY")


def _expect_client(tokens: Tokens, channel: str) -> None:
    if tokens.is_string() or tokens.peek() == "PROGRAM":
        raise not_built("COPY with a file or program on the server", "Use psql's \\copy.", tokens.position)
    tokens.expect(channel)


def _options(tokens: Tokens) -> dict[str, str]:
    def option(parenthesised: bool) -> tuple[str, str]:
        position, name = tokens.position, tokens.identifier()
        if not parenthesised and name in ("csv", "binary"):
            return "format", name
        _check_known(name, position)
        if name in ("header", "short_rows") and (not parenthesised or tokens.peek() in (",", ")")):
            return name, "true"
        tokens.accept("AS")
        is_constant = tokens.is_string() or tokens.peek() == "CAST" or tokens.peek().isdecimal()
        if name in ("producer", "digest", "password") and not is_constant:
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
            raise invalid_option("OFFSET needs PRODUCER: it is the number of the first row, and skips none")
        if "digest" in options:
            raise invalid_option("DIGEST needs PRODUCER, for a table or a stream that stamps its rows")
        return None
    name, offset, digest = options["producer"], options.get("offset", "0"), options.get("digest")
    for option in ("producer", "digest"):
        if option in options and not 0 < len(options[option]) <= _MAX_PRODUCER_NAME:
            raise invalid_option(f"{option.upper()} must have 1 to {_MAX_PRODUCER_NAME} characters")
    if not (offset.isascii() and offset.isdecimal() and len(offset) <= _MAX_OFFSET_DIGITS):
        raise invalid_option(f"OFFSET must be a whole number, not negative, of at most {_MAX_OFFSET_DIGITS} digits")
    return Producer(name, int(offset), digest)


def _layout(options: dict[str, str], default_format: str) -> TextLayout:
    on_port = default_format == "csv"
    if (layout := layout_of(options, default_format, finds_delimiter=on_port)).binary and on_port:
        raise not_built("FORMAT binary on this port")
    return layout
