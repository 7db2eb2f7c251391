"""The patterns of to_char for numbers, as templates."""

import re

from tailrace.duck import numeric_forms
from tailrace.duck.templates import piped
from tailrace.model import types
from tailrace.model.errors import not_built

_NUMBER_PATTERN = re.compile(r"(FM)?([90,G]*)(?:[.D]([90]*))?", re.IGNORECASE)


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
    text = f"concat($1.sign, {', '.join(places) or 'NULL'})"
    overflow = re.sub("[90]", "#", whole)
    if decimals is not None:
        text += f" || '.' || {fraction}"
        overflow += "." + "#" * scale
    text = f"if($1.size > {width}, $1.sign || '{overflow}', {text})"
    text = text if parts[1] else f"lpad({text}, {len(overflow) + 1}, ' ')"
    return piped(
        f"CAST({numeric_forms.call('fitted', '$1', 38, scale, 'true')} AS DECIMAL(38,{scale}))",
        "{sign: if($1 < 0, '-', ''), digits: lpad(replace(CAST(abs($1) AS VARCHAR), '.', ''), 40, '0')}",
        f"{{sign: $1.sign, digits: $1.digits, size: greatest({fewest}, len(ltrim($1.digits, '0')) - {scale})}}",
        f"CASE WHEN $1.digits IS NOT NULL THEN {text} END",
    )
