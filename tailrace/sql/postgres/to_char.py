"""The patterns of to_char, as templates, and those of to_date and to_timestamp."""

import re

from tailrace.duck.templates import piped
from tailrace.model import types
from tailrace.model.errors import not_built
from tailrace.model.types import SqlType

# For each: its value, and how many digits it takes.
_NUMBERS = {
    **{"Y" * size: (f"year($1) % {10**size}", size) for size in (1, 2, 3)},
    "YYYY": ("year($1)", 4),
    "IYYY": ("isoyear($1)", 4),
    "MM": ("month($1)", 2),
    "Q": ("quarter($1)", 1),
    "DDD": ("dayofyear($1)", 3),
    "DD": ("day($1)", 2),
    "D": ("dayofweek($1) + 1", 1),
    "ID": ("isodow($1)", 1),
    "IW": ("week($1)", 2),
    "WW": ("(dayofyear($1) + 6) // 7", 2),
    "W": ("(day($1) + 6) // 7", 1),
    "HH24": ("hour($1)", 2),
    "HH12": ("(hour($1) + 11) % 12 + 1", 2),
    "HH": ("(hour($1) + 11) % 12 + 1", 2),
    "MI": ("minute($1)", 2),
    "SS": ("second($1)", 2),
    **dict.fromkeys(("SSSS", "SSSSS"), ("3600 * hour($1) + 60 * minute($1) + second($1)", 1)),
    "MS": ("millisecond($1) % 1000", 3),
    "US": ("microsecond($1) % 1000000", 6),
}
_WORDS = {
    "MONTH": "monthname($1)",
    "MON": "monthname($1)[:3]",
    "DAY": "dayname($1)",
    "DY": "dayname($1)[:3]",
    **dict.fromkeys(("AM", "PM"), "if(hour($1) < 12, 'am', 'pm')"),
}
_NOT_BUILT = ("TZ", "OF", "BC", "AD", "CC", "RM", "FF", "TM", "TH", "J", "IY", "A.M.", "P.M.")
_KEYWORDS = "|".join(map(re.escape, sorted((*_NUMBERS, *_WORDS, *_NOT_BUILT), key=len, reverse=True)))
_TIME_PIECE = re.compile(rf'"([^"]*)"|(FM)?({_KEYWORDS})|(.)', re.IGNORECASE | re.DOTALL)
_NUMBER_PATTERN = re.compile(r"(FM)?([90,G]*)(?:[.D]([90]*))?", re.IGNORECASE)
_DIRECTIVES = {
    "YYYY": "%Y",
    "YY": "%y",
    "MM": "%m",
    "DD": "%d",
    "DDD": "%j",
    "HH24": "%H",
    "HH12": "%I",
    "HH": "%I",
    "MI": "%M",
    "SS": "%S",
    "MS": "%g",
    "US": "%f",
    "MONTH": "%B",
    "MON": "%b",
    "DAY": "%A",
    "DY": "%a",
    "AM": "%p",
    "PM": "%p",
}


def for_strptime(pattern: str) -> str:
    pieces = []
    for quoted, _, keyword, other in _TIME_PIECE.findall(pattern):
        if keyword and keyword.upper() not in _DIRECTIVES:
            raise not_built(f"{keyword} in a pattern to read by")
        pieces.append(_DIRECTIVES[keyword.upper()] if keyword else (quoted or other).replace("%", "%%"))
    return "".join(pieces)


def of_time(pattern: str, source: SqlType) -> tuple[str, list[str]]:
    """Return a template, and the texts that are its arguments after the time."""
    pieces, texts = ["''"], list[str]()
    for quoted, unpadded, keyword, other in _TIME_PIECE.findall(pattern):
        name = keyword.upper()
        if name in _NOT_BUILT or (name in _WORDS and source == types.INTERVAL):
            raise not_built(f"{name} in the pattern of to_char")
        if name in _NUMBERS:
            value, digits = _NUMBERS[name]
            pieces.append(f"printf('%0{1 if unpadded and name not in ('MS', 'US') else digits}d', {value})")
        elif name in _WORDS:
            word = (
                f"upper({_WORDS[name]})"
                if keyword.isupper()
                else f"lower({_WORDS[name]})"
                if keyword.islower()
                else _WORDS[name]
            )
            pieces.append(f"rpad({word}, 9, ' ')" if name in ("MONTH", "DAY") and not unpadded else word)
        else:
            texts.append(quoted or other)
            pieces.append(f"${len(texts) + 1}")
    return f"CASE WHEN $1 IS NOT NULL THEN concat({', '.join(pieces)}) END", texts


def of_number(pattern: str) -> str:
    if not (parts := _NUMBER_PATTERN.fullmatch(pattern)) or len(pattern) > types.MAX_PRECISION:
        raise not_built("a pattern of to_char for numbers with more than FM, 9, 0, a point and commas")
    whole, decimals = parts[2].upper().replace("G", ","), parts[3]
    width, scale = len(whole.replace(",", "")), len(decimals or "")
    # The digits that show even if they are leading zeros.
    least = len(whole[whole.index("0") :].replace(",", "")) if "0" in whole else int(not scale)
    # Under FM, a zero whose decimals all go shows one digit, and not a point alone.
    shown_zeros = f"if(ltrim($1.digits, '0') = '', {max(least, 1)}, {least})"
    fewest = shown_zeros if parts[1] and width and "0" not in (decimals or "") else least
    places, left = [], width
    for mark in whole:
        shown = "','" if mark == "," else f"$1.digits[-{left + scale}]"
        places.append(f"if($1.size > {left - (mark != ',')}, {shown}, '')")
        left -= mark != ","
    fraction = f"right($1.digits, {scale})"
    if parts[1] and decimals:
        fraction = f"regexp_replace({fraction}, '0{{0,{len(decimals) - len(decimals.rstrip('9'))}}}$', '')"
    text = f"concat($1.sign, {', '.join(places) or 'NULL'})" + f" || '.' || {fraction}" * (decimals is not None)
    overflow = re.sub("[90]", "#", whole) + ("" if decimals is None else "." + "#" * scale)
    text = f"if($1.size > {width}, $1.sign || '{overflow}', {text})"
    text = text if parts[1] else f"lpad({text}, {len(overflow) + 1}, ' ')"
    return piped(
        f"CAST($1 AS DECIMAL(38,{scale}))",
        "{sign: if($1 < 0, '-', ''), digits: lpad(replace(CAST(abs($1) AS VARCHAR), '.', ''), 40, '0')}",
        f"{{sign: $1.sign, digits: $1.digits, size: greatest({fewest}, len(ltrim($1.digits, '0')) - {scale})}}",
        f"CASE WHEN $1.digits IS NOT NULL THEN {text} END",
    )
