"""Where the parts of a date or time stand in the shape of a feed's value."""

import re
from functools import lru_cache

from tailrace.functions.shaped_text import FRACTION_DIGITS, MONTHS, Shape
from tailrace.model.zones import OFFSETS, named_zone

_DAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
_NOISE = {name[:size] for name in _DAY_NAMES.split() for size in (3, 4, 5, 9)} | {"at", "on"}
_OFFSET = r"(?P<sign>[+-])(?P<zone_hour>99?)(?::?(?P<zone_minute>99)(?::(?P<zone_second>99))?)?(?!9)"
_FRACTION = rf"(?:[.,](?P<fraction>9{{0,{FRACTION_DIGITS}}})9*)?"
_COMPACT = re.compile(
    rf"^(?P<year>9999)(?P<month>99)(?P<day>99)(?:[t ]?(?P<hour>99)(?P<minute>99)(?P<second>99){_FRACTION})?(?!9)"
)
_CLOCK = re.compile(
    rf"(?:(?<=9)[t:]|(?<![9:]))(?P<hour>99?):(?P<minute>99)(?::(?P<second>99){_FRACTION})?(?!9)(?: *(?P<half>[ap]m)\b)?"
)
_HOUR_ALONE = re.compile(r"(?<=^9999-99-99)[t ](?P<hour>99)(?![9:])")
_ZONE_OFFSET = re.compile(rf"(?<= ){_OFFSET}")
_WORD = re.compile(r"[a-z][a-z_]*(?:/[a-z][a-z_-]*)*")


@lru_cache(4096)
def read_shape(text: str, has_date: bool, date_order: str | None) -> Shape | None:
    """
    >>> shape = read_shape("jun 9 9999 pdt", True, None)
    >>> shape.spans, shape.month, shape.offset
    ({'day': (4, 5), 'year': (6, 10)}, 6, -25200000000)
    """
    shape = Shape()
    for pattern in (_COMPACT, _CLOCK, _HOUR_ALONE, _ZONE_OFFSET):
        is_taken = "hour" in shape.spans and pattern is not _ZONE_OFFSET
        if not is_taken and (found := pattern.search(text)):
            parts = {name: part for name, part in found.groupdict().items() if part}
            shape.spans |= {name: found.span(name) for name, part in parts.items() if part[0] == "9"}
            shape.half = parts.get("half", shape.half)
            shape.sign = {"+": 1, "-": -1}.get(parts.get("sign", ""), 0)
            text = _blanked(text, found)
    month_place = None
    for word in _WORD.finditer(text):
        has_zone = shape.sign or shape.zone or shape.offset is not None
        if word[0] in MONTHS and not shape.month:
            shape.month, month_place = MONTHS[word[0]], word.start()
        elif word[0] in OFFSETS and not has_zone:
            shape.offset = OFFSETS[word[0]]
        elif "/" in word[0] and not has_zone and (zone := named_zone(word[0])):
            shape.zone = zone
        elif word[0] not in _NOISE:
            return None
        text = _blanked(text, word)
    numbers = [found.span() for found in re.finditer("9+", text)]
    if not has_date or "year" in shape.spans:
        is_whole = ("year" in shape.spans) == has_date and (has_date or "minute" in shape.spans)
        return shape if is_whole and not text.strip() and not shape.month else None
    if not re.fullmatch(r"[ ,]*9+(?:(?:[ ,.]+|[-/] *[-/]?)9+){1,2}[ ,]*", text.lstrip(" -/.")):
        return None
    return shape if _place_date(shape, numbers, month_place, date_order) else None


def _place_date(shape: Shape, numbers: list[tuple[int, int]], month_place: int | None, order: str | None) -> bool:
    sizes = [end - start for start, end in numbers]
    if sizes[0] == 4:
        order = "YMD"
    elif month_place is not None and (sizes[-1] == 4 or month_place < numbers[0][0]):
        order = "DMY"
    elif order is None and sizes[-1] == 4:
        order, shape.either = "MDY", True
    names = [{"Y": "year", "M": "month", "D": "day"}[each] for each in order or "" if each != "M" or not shape.month]
    if len(names) != len(numbers):
        return False
    shape.spans |= zip(names, numbers, strict=True)
    return all(size in ((2, 4) if name == "year" else (1, 2)) for name, size in zip(names, sizes, strict=True))


def _blanked(text: str, found: re.Match[str]) -> str:
    return text[: found.start()] + " " * len(found[0]) + text[found.end() :]
