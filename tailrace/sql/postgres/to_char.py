"""The patterns of to_char, as templates, and those of to_date and to_timestamp."""

import re
from typing import NamedTuple

from tailrace.model import types
from tailrace.model.errors import not_built
from tailrace.model.types import SqlType


class _Keyword(NamedTuple):
    """`directive` is strptime's, if the keyword can be read. A word has no `digits`."""

    value: str
    digits: int | None
    directive: str | None = None


_KEYWORDS = {
    "Y": _Keyword("year($1) % 10", 1),
    "YY": _Keyword("year($1) % 100", 2, "%y"),
    "YYY": _Keyword("year($1) % 1000", 3),
    "YYYY": _Keyword("year($1)", 4, "%Y"),
    "IYYY": _Keyword("isoyear($1)", 4),
    "MM": _Keyword("month($1)", 2, "%m"),
    "Q": _Keyword("quarter($1)", 1),
    "DDD": _Keyword("dayofyear($1)", 3, "%j"),
    "DD": _Keyword("day($1)", 2, "%d"),
    "D": _Keyword("dayofweek($1) + 1", 1),
    "ID": _Keyword("isodow($1)", 1),
    "IW": _Keyword("week($1)", 2),
    "WW": _Keyword("(dayofyear($1) + 6) // 7", 2),
    "W": _Keyword("(day($1) + 6) // 7", 1),
    "HH24": _Keyword("hour($1)", 2, "%H"),
    **dict.fromkeys(("HH12", "HH"), _Keyword("(hour($1) + 11) % 12 + 1", 2, "%I")),
    "MI": _Keyword("minute($1)", 2, "%M"),
    "SS": _Keyword("second($1)", 2, "%S"),
    **dict.fromkeys(("SSSS", "SSSSS"), _Keyword("3600 * hour($1) + 60 * minute($1) + second($1)", 1)),
    "MS": _Keyword("millisecond($1) % 1000", 3, "%g"),
    "US": _Keyword("microsecond($1) % 1000000", 6, "%f"),
    "MONTH": _Keyword("monthname($1)", None, "%B"),
    "MON": _Keyword("monthname($1)[:3]", None, "%b"),
    "DAY": _Keyword("dayname($1)", None, "%A"),
    "DY": _Keyword("dayname($1)[:3]", None, "%a"),
    **dict.fromkeys(("AM", "PM"), _Keyword("if(hour($1) < 12, 'am', 'pm')", None, "%p")),
}
_NOT_BUILT = ("TZ", "OF", "BC", "AD", "CC", "RM", "FF", "TM", "TH", "J", "IY", "A.M.", "P.M.")
_ANY_KEYWORD = "|".join(map(re.escape, sorted((*_KEYWORDS, *_NOT_BUILT), key=len, reverse=True)))
_TIME_PIECE = re.compile(rf'"([^"]*)"|(FM)?({_ANY_KEYWORD})|(.)', re.IGNORECASE | re.DOTALL)


def for_strptime(pattern: str) -> str:
    pieces = []
    for quoted, _, keyword, other in _TIME_PIECE.findall(pattern):
        if not keyword:
            pieces.append((quoted or other).replace("%", "%%"))
        elif (known := _KEYWORDS.get(keyword.upper())) and known.directive:
            pieces.append(known.directive)
        else:
            raise not_built(f"{keyword} in a pattern to read by")
    return "".join(pieces)


def of_time(pattern: str, source: SqlType) -> tuple[str, list[str]]:
    """Return a template, and the texts that are its arguments after the time."""
    pieces, texts = ["''"], list[str]()
    for quoted, unpadded, keyword, other in _TIME_PIECE.findall(pattern):
        name = keyword.upper()
        known = _KEYWORDS.get(name)
        if name in _NOT_BUILT or (known and not known.digits and source == types.INTERVAL):
            raise not_built(f"{name} in the pattern of to_char")
        if known is None:
            texts.append(quoted or other)
            pieces.append(f"${len(texts) + 1}")
        elif known.digits:
            digits = 1 if unpadded and name not in ("MS", "US") else known.digits
            pieces.append(f"printf('%0{digits}d', {known.value})")
        else:
            word = known.value
            if keyword.isupper() or keyword.islower():
                word = f"upper({word})" if keyword.isupper() else f"lower({word})"
            pieces.append(f"rpad({word}, 9, ' ')" if name in ("MONTH", "DAY") and not unpadded else word)
    return f"CASE WHEN $1 IS NOT NULL THEN concat({', '.join(pieces)}) END", texts
