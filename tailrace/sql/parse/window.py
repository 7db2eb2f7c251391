"""Windows, in our own angle brackets and in the square ones of TelegraphCQ and CQL."""

from dataclasses import dataclass, replace
from typing import cast

from sqlglot import exp
from sqlglot.tokenizer_core import TokenType

from tailrace.formats.values.parse import parse_instant
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import TextLayout
from tailrace.model.times import UTC, Span, find_zone, parse_span
from tailrace.model.types import TIMESTAMPTZ, SqlType
from tailrace.plan.windows import Extent, Landmark, LastRows, Now, Range, Session, Unbounded, Window
from tailrace.sql.bound.notes import Note
from tailrace.sql.bound.scope import errors_at
from tailrace.sql.parse.tokens import Tokens

WINDOW_HINT = "A window is written like < VISIBLE '1 minute' ADVANCE '5 seconds' >."
_MAX_ROWS = 2**40
_AFTER_A_SIZE = ("ROWS", "ROW", "ADVANCE", "SLIDE", "START", "TIME", "WHERE", "PRECEDING", "RESET", "NOT", "DEFAULT")


@dataclass(frozen=True)
class WindowClause(Note):
    """`window` lacks its partition until the binder has resolved `partition`. `filter` is CQL's WHERE.

    `instants` has the text of each timestamp in it, by its value in UTC. An implied one `stands_for` a pattern.
    """

    window: Window
    partition: list[exp.Column]
    filter: exp.Expr | None
    instants: dict[int, str]
    stands_for: str = "a window"

    def for_stream(self, time_type: SqlType, zone: str, partition: tuple[str, ...]) -> Window:
        """Return the window with its timestamps read as the stream's rows would be."""
        times: dict[int | None, int] = {
            utc: parse_instant(text, time_type, TextLayout(zone=zone)) for utc, text in self.instants.items()
        }
        extent = self.window.extent
        extent = replace(extent, at=times.get(extent.at)) if isinstance(extent, Landmark) else extent
        return replace(self.window, extent=extent, partition=partition, start_at=times.get(self.window.start_at))


def starts_window(tokens: Tokens) -> bool:
    """No word is reserved, so this looks only for what no comparison or subscript could be."""
    if tokens.peek() not in ("<", "[") or tokens.remaining <= 2:
        return False
    first, second = tokens.peek(1), tokens.peek(2)
    has_size = tokens.is_string(2) or second[:1].isdigit() or second in ("UNBOUNDED", "INTERVAL", "CAST", "NULL")
    if first == "PARTITION BY":
        return True
    if tokens.sees("[", "NOW"):
        return second in ("]", "WHERE")
    if tokens.sees("["):
        return first in ("RANGE", "ROWS") and (has_size or second == "BY")
    if first == "NOW":
        return second in (">", "START", "TIME")
    if first in ("VISIBLE", "SESSION", "LANDMARK"):
        negative = second == "-" and tokens.peek(4) in ("ROWS", "ADVANCE")
        return has_size or negative or second in ("RESET", "ADVANCE", "TIMESTAMP", "TIMESTAMPTZ")
    # A misspelt window: any other word before a string, unless it is a type as in `< date '2026-01-05'`.
    return tokens.kind(1) is TokenType.VAR and (tokens.is_string(2) or tokens.peek(3) == "ROWS")


def parse_window(tokens: Tokens) -> WindowClause:
    position, is_square = tokens.position, tokens.take().text == "["
    partition = tokens.separated(lambda: _column(tokens)) if tokens.accept("PARTITION BY") else []
    instants: dict[int, str] = {}
    if tokens.accept("NOW"):
        window = Window(Now())
    elif is_square:
        window = _square(tokens)
    else:
        window = _angled(tokens, instants)
    window = _with_start_and_zone(tokens, window, instants)
    condition = tokens.until().tree(exp.Condition) if is_square and tokens.accept("WHERE") else None
    tokens.expect("]" if is_square else ">", hint=WINDOW_HINT)
    if partition and isinstance(window.extent, Now | Landmark):
        raise _invalid("PARTITION BY goes with VISIBLE or SESSION", position)
    if window.start_after is not None and window.ticks_by_time:
        raise _invalid("START AFTER needs a window that ticks on rows", position, "Use START AT 'timestamp'.")
    return WindowClause(window if window.zone else _in_utc(window), partition, condition, instants)


def parse_micros(tokens: Tokens, clause: str, zero_allowed: bool = False) -> int:
    """Read an interval that has one length."""
    position = tokens.position
    if (span := _span(tokens, clause, zero_allowed).in_utc()).months:
        raise _invalid(f"{clause} cannot be in months or years", position, "Use days or a smaller unit.")
    return span.micros


def _angled(tokens: Tokens, instants: dict[int, str]) -> Window:
    extent: Extent
    if tokens.accept("SESSION"):
        return Window(Session(parse_micros(tokens, "SESSION")))
    if tokens.accept("LANDMARK"):
        at = None if tokens.peek() in ("RESET", "ADVANCE") else _instant(tokens, instants)
        extent = Landmark(at, _span(tokens, "RESET") if tokens.accept("RESET") else None)
        tokens.expect("ADVANCE", hint="A LANDMARK window needs ADVANCE 'interval' or ADVANCE n ROWS.")
        return Window(extent, _size(tokens, "ADVANCE"))
    tokens.expect("VISIBLE", hint=WINDOW_HINT)
    if tokens.accept("UNBOUNDED"):
        extent = Unbounded()
    elif isinstance(size := _size(tokens, "VISIBLE"), Span):
        extent = Range(size)
    else:
        extent = LastRows(size, _span(tokens, "WITHIN") if tokens.accept("WITHIN") else None)
    return Window(extent, _size(tokens, "ADVANCE") if tokens.accept("ADVANCE") else None)


def _square(tokens: Tokens) -> Window:
    extent: Extent
    if tokens.accept("RANGE", "BY"):
        extent = Range(_span(tokens, "RANGE BY"))
        tokens.expect("SLIDE", "BY", hint="Write [RANGE BY '1 minute' SLIDE BY '5 seconds'].")
        return Window(extent, _span(tokens, "SLIDE BY"), whole_first=True)
    by_rows = tokens.accept("ROWS")
    if not by_rows:
        tokens.expect("RANGE", hint="Write [RANGE 10 MINUTES], [ROWS 100] or [NOW].")
    if tokens.accept("UNBOUNDED"):
        extent = Unbounded()
    else:
        extent = LastRows(_count(tokens, "ROWS")) if by_rows else Range(_span(tokens, "RANGE"))
    tokens.accept_one("PRECEDING", "RECENT")
    if not tokens.accept("SLIDE"):
        return Window(extent)
    counts_rows = by_rows and not tokens.is_string() and tokens.peek(1) in ("]", "WHERE")
    return Window(extent, _count(tokens, "SLIDE") if counts_rows else _size(tokens, "SLIDE"))


def _with_start_and_zone(tokens: Tokens, window: Window, instants: dict[int, str]) -> Window:
    while True:
        if window.start_at is None and window.start_after is None and tokens.accept("START"):
            if tokens.accept("AFTER"):
                window = replace(window, start_after=_count(tokens, "START AFTER", least=0))
            else:
                tokens.expect("AT", hint="Write START AT 'timestamp' or START AFTER cqseq.")
                window = replace(window, start_at=_instant(tokens, instants))
        elif window.zone is None and tokens.accept("TIME", "ZONE"):
            zone = find_zone(tokens.constant())
            window = replace(window, zone=None if zone == UTC else zone)
        else:
            return window


def _in_utc(window: Window) -> Window:
    extent = window.extent
    match extent:
        case Range(span):
            extent = Range(span.in_utc())
        case LastRows(count, Span() as within):
            extent = LastRows(count, within.in_utc())
        case Landmark(at, Span() as reset):
            extent = Landmark(at, reset.in_utc())
    advance = window.advance
    return replace(window, extent=extent, advance=advance.in_utc() if isinstance(advance, Span) else advance)


def _column(tokens: Tokens) -> exp.Column:
    start = tokens.at
    tokens.identifier()
    if tokens.accept("."):
        tokens.identifier()
    return cast(exp.Column, tokens.since(start).tree(exp.Column))


def _size(tokens: Tokens, clause: str) -> Span | int:
    start = tokens.at
    tokens.constant()
    by_rows, tokens.at = tokens.peek() in ("ROWS", "ROW"), start
    if not by_rows:
        return _span(tokens, clause)
    count = _count(tokens, clause)
    tokens.take()
    return count


def _count(tokens: Tokens, clause: str, least: int = 1) -> int:
    position, text = tokens.position, tokens.constant()
    if not (text.isdecimal() and len(text) < 19 and least <= int(text) <= (_MAX_ROWS if least else 2**62)):
        raise _invalid(f"{clause} needs a whole number of rows, from {least}", position)
    return int(text)


def parse_interval_text(tokens: Tokens) -> str:
    """As in CQL, a number's unit may follow it without quotes."""
    text = tokens.constant()
    if text.replace(".", "").isdecimal() and tokens.peek().isalpha() and tokens.peek() not in _AFTER_A_SIZE:
        text += " " + tokens.take().text
    return text


def _span(tokens: Tokens, clause: str, zero_allowed: bool = False) -> Span:
    position, text = tokens.position, parse_interval_text(tokens)
    with errors_at(position):
        span = parse_span(text)
    if min(span.months, span.in_utc().micros) < 0 or not (span.nominal or zero_allowed):
        raise _invalid(f"{clause} must {'not be negative' if zero_allowed else 'be greater than zero'}", position)
    return span


def _instant(tokens: Tokens, instants: dict[int, str]) -> int:
    position, text = tokens.position, tokens.constant()
    with errors_at(position):
        instant = parse_instant(text, TIMESTAMPTZ)
    instants[instant] = text
    return instant


def _invalid(message: str, position: int, hint: str | None = None) -> SqlError:
    return SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint=hint, position=position)
