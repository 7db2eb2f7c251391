"""Where PostgreSQL finds the parts of a date or time in a shape, with the month first.

A feed's rules are others: it takes no date that could be read two ways, and some spellings that PostgreSQL does not.
"""

import re
from functools import lru_cache

from tailrace.functions.shaped_text import FRACTION_DIGITS, MONTHS, Shape
from tailrace.model.zones import OFFSETS, named_zone

_WEEKDAYS = "sun sunday mon monday tue tues tuesday wed weds wednesday thu thur thurs thursday fri friday sat saturday"
_OF_THE_CLOCK = ("now", "today", "tomorrow", "yesterday")
_LABELS = ("j", "jd", "julian", "y", "m", "d", "h", "mm", "s", "dst", "epoch", "infinity", "allballs")
_KEYWORDS = "|".join((*MONTHS, *_WEEKDAYS.split(), *_LABELS, "t", "am", "pm", "ad", "bc", "at", "on"))
_FIELD = re.compile(
    r"(?P<clock>9+:[9:.]*)"
    r"|(?P<date>9+(?P<mark>[-/.])9+(?P=mark)(?:9|(?P=mark))*|9+[-/]9+|9+(?P<dash>[-/.])(?!9)(?:[a-z9]|(?P=dash))*"
    rf"|(?:[a-z]+[-/.]|(?!(?:{_KEYWORDS})[+9])[a-z]+[+9])[-+/_.:a-z9]*)"
    r"|(?P<number>9+(?:\.9+)?)|(?P<word>[a-z]+)|(?P<offset>[+-] *9[9:.-]*)|(?P<bad>[^ -~\n\r\f\v]|[-+.])"
)
_FRACTION = r"(?:\.(?P<fraction>9*))"
_CLOCKS = (
    re.compile(rf"(?P<minute>9+):(?P<second>9+){_FRACTION}"),
    re.compile(rf"(?P<hour>9+):(?P<minute>9*)(?::(?P<second>9*){_FRACTION}?)?"),
)
_PACKED_CLOCK = re.compile(rf"(?P<hour>99)(?P<minute>99)(?P<second>99)?{_FRACTION}?")
_PACKED_DATE = re.compile("(?P<year>99+)(?P<month>99)(?P<day>99)")
_OFFSETS = (
    re.compile("[+-] *(?P<zone_hour>9+)(?P<zone_minute>99)"),
    re.compile("[+-] *(?P<zone_hour>9+)(?::(?P<zone_minute>9*)(?::(?P<zone_second>9*))?)?"),
)
_DATE = {"year", "month", "day"}
_LONGEST_NUMBER = 9
_Span = tuple[int, int]


class _InvalidError(Exception):
    pass


class _RefusedError(Exception):
    pass


@lru_cache(4096)
def read_sql_shape(text: str, has_date: bool) -> Shape | None:
    """
    >>> read_sql_shape("9/99/99 bc", True).spans
    {'month': (0, 1), 'day': (2, 4), 'year': (5, 7)}
    """
    try:
        return _Reader(text, has_date).read()
    except _InvalidError:
        return None
    except _RefusedError:
        return Shape(is_refused=True)


class _Reader:
    def __init__(self, text: str, has_date: bool) -> None:
        self._text, self._has_date = text, has_date
        self._shape = Shape()
        self._seen: set[str] = set()

    def read(self) -> Shape:
        fields, after_t = list(_FIELD.finditer(self._text)), False
        if not self._has_date and [each.lastgroup for each in fields[:2]] == ["date", "clock"]:
            self._date(fields.pop(0).span())
        for found in fields:
            kind, span = found.lastgroup, found.span()
            if kind == "clock":
                self._take("clock", span, *_CLOCKS)
            elif kind == "number":
                self._number(span, after_t)
            elif kind == "date":
                self._date_or_zone(span, after_t)
            elif after_t or kind == "bad":
                raise _InvalidError
            elif kind == "offset":
                self._offset(span)
            else:
                self._word(found[0])
            after_t = found[0] == "t"
        if after_t or not (self._seen >= _DATE if self._has_date else "clock" in self._seen):
            raise _InvalidError
        sizes = {name: end - start for name, (start, end) in self._shape.spans.items()}
        is_long = sizes.pop("fraction", 0) > FRACTION_DIGITS or max(sizes.values()) > _LONGEST_NUMBER
        if is_long or "unknown zone" in self._seen or (self._shape.zone and not self._seen >= _DATE):
            raise _RefusedError
        return self._shape

    def _see(self, *parts: str) -> None:
        if self._seen.intersection(parts):
            raise _InvalidError
        self._seen.update(parts)

    def _take(self, part: str, span: _Span, *patterns: re.Pattern[str]) -> None:
        if not (found := next(filter(None, (each.fullmatch(self._text, *span) for each in patterns)), None)):
            raise _InvalidError
        self._see(*part.split())
        self._shape.spans |= {name: found.span(name) for name, digits in found.groupdict().items() if digits}

    def _offset(self, span: _Span) -> None:
        self._take("zone", span, *_OFFSETS)
        self._shape.sign = -1 if self._text[span[0]] == "-" else 1

    def _date_or_zone(self, span: _Span, after_t: bool) -> None:
        text = self._text[slice(*span)]
        if self._has_date and not after_t and not self._seen >= {"month", "day"}:
            self._date(span)
        elif text[0] == "9":
            # 093000-05
            if not self._has_date or "-" not in text:
                raise _InvalidError if self._has_date else _RefusedError
            dash = span[0] + text.index("-")
            self._number((span[0], dash), after_t=True)
            self._offset((dash, span[1]))
        elif after_t:
            raise _InvalidError
        else:
            self._zone(text)

    def _date(self, span: _Span) -> None:
        text = self._text[slice(*span)]
        if not re.fullmatch(r"(9+|[a-z]+)([-/.]+(9+|[a-z]+))*[-/.]?", text) or not self._seen <= {*_DATE, "zone"}:
            raise _InvalidError
        for word in re.findall("[a-z]+", text):
            if word not in MONTHS:
                raise _InvalidError
            self._see("month")
            self._shape.month = MONTHS[word]
        for number in re.compile("9+").finditer(self._text, *span):
            self._date_part(number.span())
        if not self._seen >= _DATE:
            raise _InvalidError

    def _number(self, span: _Span, after_t: bool) -> None:
        text = self._text[slice(*span)]
        if after_t or not self._has_date or self._seen >= _DATE:
            self._take("clock", span, _PACKED_CLOCK)
        elif "." in text:
            raise _RefusedError if self._seen & _DATE or re.fullmatch(r"999+\.999", text) else _InvalidError
        elif len(text) >= 6 and not (self._seen & _DATE and "clock" in self._seen):
            self._take("year month day", span, _PACKED_DATE)
        else:
            self._date_part(span)

    def _date_part(self, span: _Span) -> None:
        """A number of three digits or more is the year, where a year can stand."""
        size, known = span[1] - span[0], self._seen & _DATE
        if known == _DATE:
            raise _InvalidError
        if known == {"year"} and size == 3:
            # It is a day of the year.
            raise _RefusedError
        is_year = size >= 3 and (not known or (known == {"month"} and self._shape.month))
        part = "year" if is_year else next(each for each in ("month", "day", "year") if each not in known)
        self._see(part)
        self._shape.spans[part] = span

    def _word(self, word: str) -> None:
        shape = self._shape
        if word in MONTHS and self._has_date:
            if "month" in shape.spans and "day" not in self._seen:
                shape.spans["day"] = shape.spans.pop("month")
                self._see("day")
            else:
                self._see("month")
            shape.month = MONTHS[word]
        elif word in ("am", "pm"):
            self._see("half")
            shape.half = word
        elif word in ("ad", "bc"):
            self._see("era")
            shape.is_bc = word == "bc"
        elif word in _WEEKDAYS.split() and self._has_date:
            self._see("weekday")
        elif word in (*_OF_THE_CLOCK, *_LABELS):
            raise _RefusedError
        elif word == "t":
            if self._has_date and not self._seen >= _DATE:
                raise _InvalidError
        elif word not in ("at", "on"):
            self._zone(word)

    def _zone(self, name: str) -> None:
        self._see("zone")
        if name in OFFSETS:
            self._shape.offset = OFFSETS[name]
        elif "/" in name and (zone := named_zone(name)):
            self._shape.zone = zone
        else:
            self._see("unknown zone")
