"""The patterns of to_char for times and intervals, as templates."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tailrace.duck.quoting import raising
from tailrace.duck.time_forms import DAYS, MONTHS
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import SqlType
from tailrace.sql.postgres.time_fields import JULIAN_DAY


class Piece(NamedTuple):
    """A keyword, in the case that it was written in, or else one character of `text`."""

    keyword: str = ""
    text: str = ""
    prefix: str = ""
    suffix: str = ""


_FRACTION = "microsecond($1) % 1000000"
_OF_BOTH = {
    **{f"FF{digits}": (f"{_FRACTION} // {10 ** (6 - digits)}", digits) for digits in range(1, 7)},
    "MS": (f"{_FRACTION} // 1000", 3),
    "US": (_FRACTION, 6),
    "HH24": ("hour($1)", 2),
    **dict.fromkeys(("HH12", "HH"), ("if(hour($1) % 12 = 0, 12, hour($1) % 12)", 2)),
    "MI": ("minute($1)", 2),
    "SS": ("second($1)", 2),
    **dict.fromkeys(("SSSS", "SSSSS"), ("3600 * hour($1) + 60 * minute($1) + second($1)", 1)),
    "DD": ("day($1)", 2),
    "W": ("(day($1) - 1) // 7 + 1", 1),
    "MM": ("month($1)", 2),
}


def _years(letters: tuple[str, ...], year: str) -> dict[str, tuple[str, int]]:
    return {name: (year if len(name) == 4 else f"{year} % {10 ** len(name)}", len(name)) for name in letters}


_YEAR_LETTERS = ("Y", "YY", "YYY", "YYYY")
_YEAR = "if(year($1) > 0, year($1), 1 - year($1))"
_OF_TIMESTAMPS = {
    **_OF_BOTH,
    **_years(_YEAR_LETTERS, _YEAR),
    **_years(("I", "IY", "IYY", "IYYY"), _YEAR.replace("year", "isoyear")),
    "CC": ("if(year($1) > 0, (year($1) + 99) // 100, year($1) // 100 - 1)", 2),
    "Q": ("quarter($1)", 1),
    "DDD": ("dayofyear($1)", 3),
    "IDDD": ("7 * (week($1) - 1) + isodow($1)", 3),
    "D": ("dayofweek($1) + 1", 1),
    "ID": ("isodow($1)", 1),
    "IW": ("week($1)", 2),
    "WW": ("(dayofyear($1) + 6) // 7", 2),
    "J": (JULIAN_DAY, 1),
}
"""The number that each keyword shows, and its least digits."""
_OF_INTERVALS = {
    **_OF_BOTH,
    **_years(_YEAR_LETTERS, "year($1)"),
    "CC": ("year($1) // 100", 2),
    "DDD": (f"30 * {MONTHS} + {DAYS}", 3),
    "WW": (f"(30 * {MONTHS} + {DAYS} - 1) // 7 + 1", 2),
}
# The minus sign of any other counts as one of its digits.
_WIDER_IF_NEGATIVE = {"HH24", "MI", "SS", "MM", "CC", *_YEAR_LETTERS[1:], "HH", "HH12"}
_SIGN_OF = {"HH": "hour($1)", "HH12": "hour($1)", "YY": "year($1)", "YYY": "year($1)"}
_HALVES = {
    **dict.fromkeys(("AM", "PM"), "if(hour($1) % 24 >= 12, 'pm', 'am')"),
    **dict.fromkeys(("A.M.", "P.M."), "if(hour($1) % 24 >= 12, 'p.m.', 'a.m.')"),
}
_WORDS = {
    **{name: (word, 0) for name, word in _HALVES.items()},
    **dict.fromkeys(("AD", "BC"), ("if(year($1) > 0, 'ad', 'bc')", 0)),
    **dict.fromkeys(("A.D.", "B.C."), ("if(year($1) > 0, 'a.d.', 'b.c.')", 0)),
    "MONTH": ("monthname($1)", 9),
    "MON": ("monthname($1)[:3]", 0),
    "DAY": ("dayname($1)", 9),
    "DY": ("dayname($1)[:3]", 0),
    "RM": ("string_split('i ii iii iv v vi vii viii ix x xi xii', ' ')[month($1)]", 4),
}
"""Each with the width that it is padded to."""
_OTHERS = ("TZ", "TZH", "TZM", "OF", "FX", "Y,YYY")
_NAMES = [*_OF_TIMESTAMPS, *_WORDS, *_OTHERS]
_SPELLINGS = sorted([*_NAMES, *map(str.lower, _NAMES), "Month", "Mon", "Day", "Dy"], key=len, reverse=True)
_PIECE = re.compile(
    rf'(FM|fm|TM|tm)?(?:({"|".join(map(re.escape, _SPELLINGS))})(TH|th|SP)?|"((?:\\.|[^"])*)"?|\\(")|(.)|$)', re.DOTALL
)
_ORDINAL = "CASE WHEN abs({0}) % 100 // 10 = 1 THEN 'th' ELSE coalesce(['st', 'nd', 'rd'][abs({0}) % 10], 'th') END"
_NO_ZONE_NAME = raising(SqlState.FEATURE_NOT_SUPPORTED, "TZ in the pattern of to_char is supported only in UTC")


def pieces(pattern: str) -> Iterator[Piece]:
    for prefix, keyword, suffix, quoted, escaped, other in _PIECE.findall(pattern):
        if keyword:
            yield Piece(keyword, "", prefix.upper(), suffix)
        for character in re.sub(r"(?s)\\(.)", r"\1", quoted):
            yield Piece(text=character, prefix='"')
        if escaped or other:
            yield Piece(text=escaped or other)


def of_time(pattern: str, source: SqlType) -> tuple[str, list[str]]:
    """Return a template, and the texts that are its arguments after the timestamp or interval."""
    parts, texts = ["''"], list[str]()
    for piece in pieces(pattern):
        if piece.keyword:
            part = _keyword(piece, source)
            # Of a timestamptz, DuckDB would give a year without its era.
            parts.append(part if source == types.INTERVAL else part.replace("year($1)", "year(CAST($1 AS TIMESTAMP))"))
        elif texts and parts[-1] == f"${len(texts) + 1}":
            texts[-1] += piece.text
        else:
            texts.append(piece.text)
            parts.append(f"${len(texts) + 1}")
    has_text = "false" if not pattern else "$1 IS NOT NULL" if source == types.INTERVAL else "isfinite($1)"
    return f"CASE WHEN {has_text} THEN concat({', '.join(parts)}) END", texts


def _keyword(piece: Piece, source: SqlType) -> str:
    name, is_interval = piece.keyword.upper(), source == types.INTERVAL
    if number := (_OF_INTERVALS if is_interval else _OF_TIMESTAMPS).get(name):
        return _number(piece, *number)
    if name == "FX":
        return "''"
    if is_interval and name not in _HALVES:
        if name in ("D", "ID", *_WORDS, *_OTHERS[:4]) and name != "RM":
            raise SqlError(SqlState.INVALID_DATETIME, "invalid format specification for an interval value")
        raise not_built(f"{name} in the pattern of to_char for an interval")
    if name == "Y,YYY":
        return f"printf('%d,%03d', {_YEAR} // 1000, {_YEAR} % 1000){_ordinal(piece, _YEAR)}"
    if name in _OTHERS and name != "TZ":
        return _offset(piece, "datepart('timezone', $1)" if source == types.TIMESTAMPTZ else "0")
    zone = f"if(current_setting('TimeZone') = 'UTC', 'UTC', {_NO_ZONE_NAME})" if source == types.TIMESTAMPTZ else "''"
    word, width = _WORDS.get(name, (zone, 0))
    if piece.keyword.isupper() or piece.keyword.islower():
        word = f"upper({word})" if piece.keyword.isupper() else f"lower({word})"
    is_padded = width and piece.prefix != "FM" and (piece.prefix != "TM" or name == "RM")
    return f"rpad({word}, {width}, ' ')" if is_padded else word


def _number(piece: Piece, value: str, digits: int) -> str:
    name = piece.keyword.upper()
    digits = 1 if piece.prefix == "FM" and not name.startswith(("MS", "US", "FF")) else digits
    shape = f"'%0{digits}d'"
    if name in _WIDER_IF_NEGATIVE and digits > 1:
        shape = f"if({_SIGN_OF.get(name, value)} < 0, '%0{digits + 1}d', {shape})"
    return f"printf({shape}, {value}){_ordinal(piece, value)}"


def _ordinal(piece: Piece, value: str) -> str:
    ending = _ORDINAL.format(value)
    return {"th": f" || {ending}", "TH": f" || upper({ending})"}.get(piece.suffix, "")


def _offset(piece: Piece, seconds: str) -> str:
    name = piece.keyword.upper()
    digits = 1 if name == "OF" and piece.prefix == "FM" else 2
    hours = f"if({seconds} < 0, '-', '+') || printf('%0{digits}d', abs({seconds}) // 3600)"
    minutes = f"printf('%02d', abs({seconds}) % 3600 // 60)"
    return {"TZH": hours, "TZM": minutes}.get(name, f"{hours} || if({seconds} % 3600 = 0, '', ':' || {minutes})")
