"""Which columns may hold times, going by a sample of the rows and by their names."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.proposal.numbers import any_like
from tailrace.cli.proposal.time_readings import DAY_FRACTION, YEAR_AND_DAY, TimeReading, any_has_zone, as_counts
from tailrace.cli.sheets.sheet import texts
from tailrace.cli.sheets.words import MISSING_MARKERS, is_named_as_quantity, is_named_as_time
from tailrace.formats.text.headers import plain_name
from tailrace.formats.values.spellings import without_missing
from tailrace.formats.values.time_formats import AUTO, COMPACT, EPOCHS, NAMED_FORMATS, SERIALS, without_compact_gap
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout
from tailrace.model.times import DAY, Int64s

DATE_ORDERS = ("MDY", "DMY", "YMD")
_YEAR = DAY * 36525 // 100
_MONTH_PATTERNS = ("%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%YM%m")
_DATE_PARTS = ("year|yr|yyyy|yy|jahr", "month|mon|mo|mnth|mm|monat", "day|dd|dy|da|day_?of_?month|tag")
_DAY_OF_YEAR = "doy|day_?of_?year|yday|jday|julian_?day"
_CLOCK_PARTS = ("hour|hr|hh|stunde", "minute|min|mn|mi|mm_2", "second|sec|ss")
_CLOCK_NAME = "time|hhmm|hhmmss|uhrzeit|zeit|heure|hora|ora|tijd|clock|utc|gmt"


@dataclass(frozen=True)
class Sample:
    """Some of the rows. The `wanted` columns are known to hold times, from a flag or from the stream."""

    rows: pa.Table
    layout: TextLayout
    unnamed: frozenset[str]
    wanted: frozenset[str]
    now: int

    def values(self, name: str) -> pa.StringArray:
        return pc.ascii_trim_whitespace(without_missing(texts(self.rows, name), MISSING_MARKERS).drop_null())

    def times(self, reading: TimeReading) -> Int64s:
        """Return those that can be read, in the order of day and month that gives the most."""
        orders = [self.layout.date_order] if self.layout.date_order or reading.format != AUTO else DATE_ORDERS
        found = max((reading.read(self.rows, order).drop_null() for order in orders), key=len)
        return np.asarray(found.view(pa.int64()))

    def fits(self, reading: TimeReading, share: float, first_year: int = 0, last_year: int | None = 9999) -> bool:
        """With no `last_year`, the times must be past."""
        times, latest = self.times(reading), self.now + DAY if last_year is None else (last_year - 1970) * _YEAR
        count = np.count_nonzero((times >= (first_year - 1970) * _YEAR) & (times <= latest))
        return bool(count and count >= share * min(len(self.values(name)) for name in reading.fields))


def candidates(sample: Sample) -> list[TimeReading]:
    """Those of one column come first, in the order of the columns."""
    names = sample.rows.column_names
    dates = [reading for name in names if (reading := _of_column(name, sample))]
    if any(each.format in ("epoch_ms", "epoch_us") for each in dates):
        # Exchanges call a trade's id t, and its time T.
        dates = [
            replace(each, is_doubtful=True) if (each.format, each.names) == ("epoch", ("t",)) else each
            for each in dates
        ]
    dates += [reading for reading in _dates_in_parts(names) if sample.fits(reading, 0.9, 1000)]
    joined = [each for date in dates if date.is_date and (each := _with_its_clock(date, sample))]
    return dates + joined


def with_clock(date: TimeReading, clock: Sequence[str], sample: Sample) -> TimeReading:
    values, digits = sample.values(clock[0]), 0
    if date.format in SERIALS and len(clock) == 1 and _mostly_like(values, r"^0([.,]\d+)?$"):
        return replace(date, clock=tuple(clock), clock_format=DAY_FRACTION, is_date=False, is_doubtful=False)
    if len(clock) == 1 and _mostly_like(values, r"^\d{1,6}(\.\d+)?$"):
        longest = pc.max(pc.binary_length(pc.extract_regex(values, r"^(?P<whole>\d{1,6})(?:\.\d+)?$").field(0))).as_py()
        digits = longest + longest % 2
    # Without seconds, 03:00-04:00 is a span of time.
    has_zones = any_like(values, r"(?i):\d\d:\d\d(\.\d+)? ?(z|utc|[+-]\d\d(:?\d\d)?)$")
    return replace(date, clock=tuple(clock), clock_digits=digits, has_zones=has_zones, is_date=False, is_doubtful=False)


def _of_column(name: str, sample: Sample) -> TimeReading | None:
    values, is_wanted = sample.values(name), name in sample.wanted
    is_named = is_wanted or is_named_as_time(plain_name(name))
    if not len(values) or (is_named_as_quantity(plain_name(name)) and not is_wanted and not any_like(values, "[-/:]")):
        return None
    if given := sample.layout.time_format_of(Column(name, types.TIMESTAMP)):
        reading = TimeReading((name,), given, has_zones=given in EPOCHS or given.endswith("%z"))
        reading = replace(reading, is_date=given not in EPOCHS and _are_midnights(sample.times(reading)))
        is_own = any(each.lower() == name for each, _ in sample.layout.time_formats)
        if is_own or sample.fits(reading, 0.5, *(() if is_wanted or given not in NAMED_FORMATS else (1973, 2100))):
            return reading if given != AUTO else _of_text(name, sample, is_named)
    counts = as_counts(without_compact_gap(values))
    if _mostly_like(counts, r"^\d+(\.\d+)?$") and (found := _of_digits(name, counts, sample, is_named)):
        return found
    return None if _mostly_like(values, r"^[+-]?\d+$") else _of_text(name, sample, is_named)


def _of_text(name: str, sample: Sample, is_named: bool) -> TimeReading | None:
    values = sample.values(name)
    # The reader of times is lenient, and would take a version or a grouped number for a date.
    if not any_like(values, r"\d") or _mostly_like(values, r"^\d{1,4}[ ,][\d ,]*(\.\d+)?$|^[\d.]*,\d+$"):
        return None
    if not is_named and _mostly_like(values, r"^(\d\.\d+|\d+\.\d)\.\d\d$"):
        return None
    for each in (AUTO, *_MONTH_PATTERNS):
        reading = TimeReading((name,), each, has_zones=any_has_zone(values))
        if each != AUTO and not (
            _mostly_like(values, r"^(\d{4}\D\d\d?|\w+\W\d{4})$") and (is_named or name in sample.unnamed)
        ):
            break
        if sample.fits(reading, 0.5):
            return replace(reading, is_date=not reading.has_zones and _are_midnights(sample.times(reading)))
    return None


def _of_digits(name: str, counts: pa.StringArray, sample: Sample, is_named: bool) -> TimeReading | None:
    """Without a name that says so, nearly all values must be times of recent years."""
    is_unnamed, is_wanted = name in sample.unnamed, name in sample.wanted
    digits = int(np.median(pc.binary_length(pc.replace_substring_regex(counts, r"\..*", ""))))
    # Few other numbers happen to have a month and a day in their places.
    compact = TimeReading(
        (name,), COMPACT, is_date=digits == 8, is_doubtful=not (is_named or is_unnamed or len(counts.unique()) > 2)
    )
    if digits in (8, 10, 12, 14, 17) and sample.fits(compact, 0.9, *((1700, 2200) if is_named else (1900, None))):
        return compact
    month = TimeReading((name,), "%Y%m", is_date=True, is_doubtful=not is_wanted)
    if digits == 6 and (is_named or "month" in name) and sample.fits(month, 0.9, 1800, 2100):
        return month
    year = TimeReading((name,), "%Y", is_date=True, is_doubtful=not is_wanted)
    if digits == 4 and (is_wanted or re.fullmatch(_DATE_PARTS[0], name)) and sample.fits(year, 0.9, 1000, 2100):
        return year
    if digits == 5 and (is_named or is_unnamed):
        says_so = re.search(
            "(date|datum|fecha|stamp|stempel|zeitpunkt|(^|_)(at|ts))($|_|time)|^(day|when|date.*)$", name
        ) or (is_named and any_like(counts, r"\.\d{5}"))
        serial = TimeReading((name,), "excel", is_date=not any_like(counts, r"\.0*[1-9]"))
        serial = replace(serial, is_doubtful=not (says_so or is_wanted))
        return serial if sample.fits(serial, 0.9, *((2000, None) if serial.is_doubtful else (1950, 2100))) else None
    if 9 <= digits <= 19:
        unit = [*EPOCHS][(digits - 8) // 3]
        # Ids of ten digits are common, and so are those of nineteen that are made from a clock.
        is_sure = is_named or (is_unnamed and unit in ("epoch_ms", "epoch_us"))
        epoch = TimeReading((name,), unit, has_zones=True, is_doubtful=not is_sure)
        years = () if is_wanted else (1979, 2100) if is_named else (1995, None)
        return epoch if sample.fits(epoch, 0.5 if is_named else 0.9, *years) else None
    return None


def _dates_in_parts(names: list[str]) -> Iterator[TimeReading]:
    for name in names:
        year = re.fullmatch(f"(.*_)?(?:{_DATE_PARTS[0]})", name)
        if year and len(parts := _parts(names, year[1] or "", _DATE_PARTS)) > 1:
            yield TimeReading(parts, is_date=True)
        elif year and len(parts := _parts(names, year[1] or "", (_DATE_PARTS[0], _DAY_OF_YEAR))) > 1:
            yield TimeReading(parts, YEAR_AND_DAY, is_date=True)


def _parts(names: list[str], prefix: str, patterns: Sequence[str]) -> tuple[str, ...]:
    """Return the columns for the first patterns, up to one that has none."""
    found: list[str] = []
    for pattern in patterns:
        if (name := next((n for n in names if re.fullmatch(f"{re.escape(prefix)}(?:{pattern})", n)), None)) is None:
            break
        found.append(name)
    return tuple(found)


def _with_its_clock(date: TimeReading, sample: Sample) -> TimeReading | None:
    """A date's clock has the same stem in its name, as `order_time` has for `order_date`, or else stands beside it."""
    names, last = sample.rows.column_names, date.fields[-1]
    has_days = date.format in (AUTO, COMPACT, *SERIALS) or re.search("%-?[dj]", date.format)
    if (len(date.fields) == 2 and date.format == AUTO) or not has_days:
        return None
    stem = re.sub("date|datum|day|fecha|tag|jour", "", last).strip("_")
    named = [n for n in names if (rest := re.sub(_CLOCK_NAME, "", n)) != n and rest.strip("_") in (stem, "")]
    if date.is_doubtful and not named and last not in sample.unnamed:
        return None
    place = names.index(last)
    beside = [n for n in names[place + 1 : place + 2] + names[max(place - 1, 0) : place] if not is_named_as_quantity(n)]
    hours = [_parts(names, prefix, _CLOCK_PARTS) for prefix in (f"{stem}_", "")]
    named.sort(key=lambda name: stem not in name)
    for clock in [*((name,) for name in named), *filter(None, hours), *((name,) for name in beside)]:
        joined = with_clock(date, clock, sample)
        # Bare digits are a time of day only by their name, and a "time" of 12 may be a count of minutes.
        is_bare = joined.clock_digits > 0 or joined.clock_format == DAY_FRACTION
        is_plausible = not is_bare or clock in hours or (clock[0] in named and joined.clock_digits != 2)
        if is_plausible and clock[0] not in date.fields and sample.fits(joined, 0.9):
            return joined
    return None


def _are_midnights(times: Int64s) -> bool:
    return not np.any(times % DAY)


def _mostly_like(values: pa.StringArray, pattern: str) -> bool:
    return bool(2 * pc.match_substring_regex(values, pattern).true_count > len(values))
