"""The options of streams, active tables and connectors, and ON OVERLOAD."""

from sqlglot import exp

from tailrace.model import sizes
from tailrace.model.definitions import Name, Overload
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.secrets import Secret
from tailrace.model.times import has_clear_units
from tailrace.sql.parse.syntax import Options
from tailrace.sql.parse.tokens import Tokens
from tailrace.sql.parse.window import parse_interval_text, parse_micros

STREAM_OPTIONS = (
    *("max_ahead", "idle", "retention", "lateness", "late_into", "sender_timeout"),
    *("max_lag", "priority", "max_spool", "send_flags"),
)


def parse_overload(tokens: Tokens) -> tuple[Overload, exp.Expr | None]:
    """Return the policy, and the condition of DROP WHERE."""
    if not tokens.accept("ON", "OVERLOAD"):
        return Overload.BLOCK, None
    policy = tokens.expect_one(*Overload, hint="Expected BLOCK, SPOOL, DROP or SUMMARIZE.")
    if policy == Overload.DROP and tokens.accept("WHERE"):
        return Overload.DROP, tokens.until("WITH", "AS").tree(exp.Condition)
    return Overload(policy), None


def parse_option_name(tokens: Tokens, allowed: tuple[str, ...]) -> str:
    position, name = tokens.position, tokens.identifier()
    if name not in allowed:
        hint = f"There are: {', '.join(allowed)}."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'unrecognized option "{name}"', hint=hint, position=position)
    return name


def parse_options(tokens: Tokens, allowed: tuple[str, ...]) -> Options:
    def option() -> tuple[str, int | str | Name | None]:
        name = parse_option_name(tokens, allowed)
        tokens.expect("=")
        return name, _value(tokens, name)

    return dict(tokens.parenthesised(option))


def parse_connector_options(tokens: Tokens) -> dict[str, Secret]:
    def option() -> tuple[str, Secret]:
        name = tokens.identifier()
        tokens.accept("=")
        is_word = tokens.peek().isidentifier() and tokens.peek() != "CAST"
        return name, Secret(tokens.identifier() if is_word else tokens.constant())

    return dict(tokens.parenthesised(option))


def _value(tokens: Tokens, name: str) -> int | str | Name | None:
    if name == "send_flags":
        return tokens.constant()
    if name == "late_into":
        return Tokens.of(tokens.constant()).name() if tokens.is_string() else tokens.name()
    if name == "max_spool":
        return sizes.parse_size(tokens.constant())
    if name == "priority":
        position, digits = tokens.position, tokens.constant()
        if not (len(digits) < 10 and digits.removeprefix("-").isdecimal()):
            message = "priority must be a whole number of up to nine digits"
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, position=position)
        return int(digits)
    if name == "idle" and tokens.tokens[min(tokens.at, len(tokens.tokens) - 1)].text.lower() == "off":
        tokens.take()
        return None
    if name == "retention":
        return _retention(tokens)
    return parse_micros(tokens, name, zero_allowed=name != "max_lag")


def _retention(tokens: Tokens) -> int:
    """A retention deletes rows, so one that may have been meant in days or months is not guessed at."""
    start, position, text = tokens.at, tokens.position, parse_interval_text(tokens)
    tokens.at = start
    micros = parse_micros(tokens, "retention")
    if not has_clear_units(text):
        message, hint = f'retention "{text}" needs a clear unit', "Write it out, as in '30 days' or '6 minutes'."
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint=hint, position=position)
    return micros
