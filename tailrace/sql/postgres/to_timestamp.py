"""The patterns of to_date and to_timestamp, as a regular expression and a template that puts its groups together.

As in PostgreSQL, the text may end early or go on past the pattern, and one separator stands for any other.
"""

import re

from tailrace.duck.quoting import raising
from tailrace.duck.templates import piped
from tailrace.duck.time_forms import out_of_range
from tailrace.model import types
from tailrace.model.errors import SqlState, not_built
from tailrace.model.times import HOUR, MINUTE, SECOND
from tailrace.model.types import SqlType
from tailrace.sql.postgres.to_char import Piece, pieces

_MONTHS = "january|february|march|april|may|june|july|august|september|october|november|december"
_SHORT_MONTHS = [name[:3] for name in _MONTHS.split("|")]
_NUMBERS = {
    **{"Y" * digits: ("year", digits) for digits in range(1, 5)},
    **dict.fromkeys(("HH24", "HH12", "HH"), ("hour", 2)),
    "MM": ("month", 2),
    "DD": ("day", 2),
    "DDD": ("ordinal", 3),
    "MI": ("minute", 2),
    "SS": ("second", 2),
    "MS": ("fraction", 3),
    "US": ("fraction", 6),
    "TZM": ("zone_minute", 2),
}
"""Each keyword's group, and its digits where another number follows at once."""
_WORDS = {
    "MONTH": ("month", _MONTHS),
    "MON": ("month", "|".join(_SHORT_MONTHS)),
    "DAY": ("weekday", "sunday|monday|tuesday|wednesday|thursday|friday|saturday"),
    "DY": ("weekday", "sun|mon|tue|wed|thu|fri|sat"),
    **dict.fromkeys(("AM", "PM"), ("half", "[ap]m")),
    **dict.fromkeys(("A.M.", "P.M."), ("half", r"[ap]\.m\.")),
    **dict.fromkeys(("AD", "BC"), ("era", "ad|bc")),
    "TZH": ("zone_hour", r"[+-]\d\d?"),
}
_SIZES = {"hour": HOUR, "minute": MINUTE, "second": SECOND, "fraction": 1}
_LIMITS = {"hour": 24, "minute": 60, "second": 60, "fraction": SECOND, "zone_hour": 16, "zone_minute": 60}
_SEPARATOR = r"[\s!-/:-@\[-`{-~]"
_MISFIT = raising(SqlState.INVALID_DATETIME, "the text does not fit the pattern")
_BAD_HOUR = raising(SqlState.INVALID_DATETIME, "the hour is invalid for the 12-hour clock")


def reader(pattern: str, result: SqlType) -> tuple[str, str]:
    """Return a template of the text $1 and the regular expression $2, and that expression."""
    keywords, expression = _expression(list(pieces(pattern)))
    if "ordinal" in keywords and keywords.keys() & {"month", "day"}:
        raise not_built("DDD beside a month or a day in a pattern to read by")
    groups = _Groups(keywords)
    number, year = groups.number, groups.year()
    first = f"TRY(make_date({year}, greatest({groups.month()}, 1), greatest({number('day')}, 1)))"
    date = f"{first} + CAST(least(greatest({number('ordinal')}, 1), 999) - 1 AS INTEGER)"
    clock = {name: number(name) for name in _SIZES} | {"hour": groups.hour(), "fraction": groups.fraction()}
    values = clock | {"zone_hour": f"abs({number('zone_hour')})", "zone_minute": number("zone_minute")}
    checks = [f"{value} < {_LIMITS[name]}" for name, value in values.items() if name in keywords]
    checks.append(f"({number('ordinal')} = 0 OR {number('year')} > 0)")
    time = " + ".join(f"CAST({_SIZES[name]} AS BIGINT) * {value}" for name, value in clock.items())
    made = f"{{date: {date}, year: {year}, time: if({' AND '.join(checks)}, {time}, NULL), shift: {groups.offset()}}}"
    local = "($1.date + to_microseconds($1.time))"
    instant = f"coalesce(timezone('UTC', {local} - to_microseconds($1.shift)), CAST({local} AS TIMESTAMPTZ))"
    names = [*keywords, "rest"]
    # Text is left over though a field is missing. Spaces after a field are no fault.
    is_left = f"if($1.{names[0]} = '', $1.rest <> '', regexp_matches($1.rest, '\\S'))"
    has_failed = f"{is_left} AND $1.{names[-2]} = ''" if keywords else "false"
    template = piped(
        f"regexp_extract($1, $2, {names})",
        f"CASE WHEN {has_failed} THEN {_MISFIT} WHEN $1.rest IS NOT NULL THEN {made} END",
        f"CASE WHEN $1.time IS NOT NULL AND year($1.date) = $1.year AND $1.year BETWEEN -4712 AND 294246 "
        f"THEN {'$1.date' if result == types.DATE else instant} "
        f"WHEN $1.year IS NOT NULL THEN {out_of_range('date/time field value')} END",
    )
    return template, expression


class _Groups:
    """SQL for the parts of a match $1. One that the pattern or the text lacks is 0."""

    def __init__(self, keywords: dict[str, str]) -> None:
        self._keywords = keywords

    def number(self, group: str) -> str:
        return f"CAST(if($1.{group} = '', '0', $1.{group}) AS BIGINT)" if group in self._keywords else "0"

    def year(self) -> str:
        """A short one is the nearest to 2020."""
        year = self.number("year")
        if self._keywords.get("year", "YYYY") != "YYYY":
            century = f"if({year} < 70 OR {year} BETWEEN 100 AND 519, 2000, if({year} < 100, 1900, 1000))"
            year = f"({year} + if(len($1.year) BETWEEN 1 AND 3, {century}, 0))"
        return f"if(lower($1.era) = 'bc' AND {year} > 0, 1 - {year}, {year})" if "era" in self._keywords else year

    def month(self) -> str:
        if self._keywords.get("month", "MM") == "MM":
            return self.number("month")
        return f"coalesce(list_position({_SHORT_MONTHS}, lower($1.month[:3])), 0)"

    def hour(self) -> str:
        hour, half = self.number("hour"), "$1.half" if "half" in self._keywords else "''"
        of_twelve = "$1.hour" if self._keywords.get("hour", "HH24") != "HH24" else "''"
        if half == of_twelve:
            return hour
        moved = f"if({hour} BETWEEN 1 AND 12, {hour} % 12 + if(lower({half}[:1]) = 'p', 12, 0), {_BAD_HOUR})"
        return f"if({half} || {of_twelve} = '', {hour}, {moved})"

    def fraction(self) -> str:
        if "fraction" not in self._keywords:
            return "0"
        digits = _NUMBERS[self._keywords["fraction"]][1]
        return f"{self.number('fraction')} * CAST(10 ** (6 - least(len($1.fraction), {digits})) AS BIGINT)"

    def offset(self) -> str:
        """It is NULL if the text has none."""
        if "zone_hour" not in self._keywords:
            return "CAST(NULL AS BIGINT)"
        size = f"abs({self.number('zone_hour')}) * {HOUR} + {self.number('zone_minute')} * {MINUTE}"
        return f"CASE $1.zone_hour[:1] WHEN '+' THEN {size} WHEN '-' THEN -({size}) END"


def _expression(pattern: list[Piece]) -> tuple[dict[str, str], str]:
    """Also return the keyword of each group. All that follows a group is optional, so a match never goes back."""
    keywords, gap, steps = dict[str, str](), list[Piece](), []
    for index, piece in enumerate(pattern):
        if not (name := piece.keyword.upper()):
            gap.append(piece)
            continue
        if name not in _NUMBERS | _WORDS or piece.prefix == "TM" or piece.suffix == "SP":
            raise not_built(f"{piece.prefix}{name}{piece.suffix} in a pattern to read by")
        if name in _NUMBERS:
            group, digits = _NUMBERS[name]
            after = pattern[index + 1] if index + 1 < len(pattern) else Piece()
            is_packed = after.keyword.upper() in _NUMBERS or after.text.isdigit()
            shape = rf"(\d{{{digits}}})" if is_packed and not (piece.prefix or piece.suffix) else r"(\d+)"
            shape += "(?:st|nd|rd|th)" * bool(piece.suffix)
        else:
            group, shape = _WORDS[name][0], f"({_WORDS[name][1]})"
        if group in keywords or (name == "TZM" and "zone_hour" not in keywords):
            raise not_built(f"{name} at this place in a pattern to read by")
        keywords[group] = name
        steps.append(f"(?:{_gap(gap, is_exact=name == 'TZH')}{shape}")
        gap = []
    return keywords, f"(?is)^{''.join(steps)}{')?' * len(steps)}(.*)"


def _gap(gap: list[Piece], is_exact: bool) -> str:
    """A gap of separators takes up to as many of any kind. One with other text must be met as it stands."""
    if is_exact or not all(not each.prefix and re.fullmatch(_SEPARATOR, each.text, re.ASCII) for each in gap):
        return "".join(f"\\x{{{ord(each.text):x}}}" for each in gap)
    return rf"\s*{_SEPARATOR}{{0,{len(gap)}}}\s*"
