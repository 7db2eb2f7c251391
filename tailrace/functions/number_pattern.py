"""Reading a pattern of to_char for numbers."""

import re
from dataclasses import dataclass
from functools import lru_cache

from tailrace.model.errors import SqlError, SqlState, not_built

_KEYWORDS = "EEEE|FM|MI|PL|PR|RN|SG|SP|TH|[BCDGLSV]"
_PIECE = re.compile(rf'({_KEYWORDS}|{_KEYWORDS.lower()}|[09.,])|"((?:\\.|[^"])*)"?|\\(")|(.)', re.DOTALL)
_SYNONYMS = {"D": ".", "G": ",", "th": "th"}
_SIGNS = {"S", "MI", "PL", "SG", "PR"}
_CANNOT_FOLLOW = {
    **dict.fromkeys("90", frozenset({"PR"})),
    ".": frozenset(".V"),
    **dict.fromkeys(("MI", "PL", "SG"), frozenset("S")),
    "V": frozenset("."),
    "S": frozenset(_SIGNS),
    "PR": frozenset(_SIGNS - {"PR"}),
    "EEEE": frozenset({*_SIGNS, "FM", "V"}),
}


@dataclass
class NumberPattern:
    pieces: list[tuple[str, str]]
    """Each is a keyword and "", or else "" and literal text."""
    keywords: set[str]
    whole: int = 0
    """The number of places before the point."""
    decimals: int = 0
    shift: int = 0
    """The power of ten by which V multiplies."""
    first_zero: int | None = None
    """The place, counted from 0, from which leading zeros show."""
    through_zeros: int = 0
    """The number of places up to the last 0."""
    sign_leads: bool = False
    """Is there an S that goes before the digits?"""


@lru_cache(maxsize=256)
def read_pattern(text: str) -> NumberPattern:
    """
    >>> (pattern := read_pattern("S990.00")).whole, pattern.decimals, pattern.first_zero, pattern.sign_leads
    (3, 2, 2, True)
    """
    pattern, before_sign = NumberPattern([], set()), None
    for written, quoted, quote, character in _PIECE.findall(text):
        keyword = _SYNONYMS.get(written) or _SYNONYMS.get(written.upper(), written.upper())
        pattern.pieces.append((keyword, re.sub(r"(?s)\\(.)", r"\1", quoted) + quote + character))
        if not keyword:
            continue
        if keyword == "RN":
            raise not_built("RN in the pattern of to_char")
        if clashes := pattern.keywords & {"EEEE", *_CANNOT_FOLLOW.get(keyword, ())}:
            raise SqlError(SqlState.SYNTAX_ERROR, f'"{keyword}" cannot follow "{min(clashes)}" in a number\'s pattern')
        if keyword in ("9", "0"):
            _add_place(pattern, keyword)
        elif keyword == "S" and "." not in pattern.keywords:
            before_sign = pattern.whole
        pattern.keywords.add(keyword)
    pattern.whole += pattern.shift
    pattern.sign_leads = before_sign not in (None, pattern.whole)
    return pattern


def _add_place(pattern: NumberPattern, digit: str) -> None:
    if "." in pattern.keywords:
        pattern.decimals += 1
    elif digit == "9" and "V" in pattern.keywords:
        pattern.shift += 1
    else:
        if digit == "0" and pattern.first_zero is None:
            pattern.first_zero = pattern.whole
        pattern.whole += 1
    if digit == "0":
        pattern.through_zeros = pattern.whole + pattern.decimals
