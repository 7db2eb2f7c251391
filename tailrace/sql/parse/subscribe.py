"""SUBSCRIBE, and the places where it may stand for a query."""

from tailrace.sql.parse.options import parse_option_name
from tailrace.sql.parse.query import parse_query, select_from
from tailrace.sql.parse.syntax import Select, Subscribe
from tailrace.sql.parse.tokens import Tokens, syntax_error

_TRUTH = {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}


def parse_query_or_subscribe(tokens: Tokens) -> Select | Subscribe:
    if not tokens.accept("SUBSCRIBE"):
        return parse_query(tokens)
    statement = parse_subscribe(tokens)
    tokens.expect_end()
    return statement


def parse_subscribe(tokens: Tokens) -> Subscribe:
    tokens.accept("TO")
    query = parse_query(tokens.through_closing()) if tokens.accept("(") else select_from(tokens.name())
    options = tokens.parenthesised(lambda: _option(tokens)) if tokens.accept("WITH") else []
    if len(given := dict(options)) < len(options):
        raise syntax_error("conflicting or redundant options")
    return Subscribe(query, tokens.source, given.get("snapshot", True), given.get("progress", False))


def _option(tokens: Tokens) -> tuple[str, bool]:
    name = parse_option_name(tokens, ("snapshot", "progress"))
    if tokens.peek() in (",", ")"):
        return name, True
    tokens.accept("=")
    position, value = tokens.position, tokens.identifier() if tokens.peek().isalpha() else tokens.constant()
    if value.lower() not in _TRUTH:
        raise syntax_error(f"{name.upper()} must be true or false", position)
    return name, _TRUTH[value.lower()]
