"""Instants and durations. Both are whole microseconds; instants count from 1970-01-01 UTC."""

import re
import zoneinfo
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.model.errors import SqlError, SqlState

Int64s = npt.NDArray[np.int64]

UTC = "UTC"
SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
_AVERAGE_MONTH = 2_629_746 * SECOND
EARLIEST = -62_135_596_800 * SECOND  # 0001-01-01
LATEST = 253_402_300_800 * SECOND - 1  # the end of 9999
# In days since 1970. PostgreSQL's dates run from 4714-11-24 BC to 5874897, and our timestamps to the end of 294246.
FIRST_DAY, LAST_DAY, LAST_TIMESTAMP_DAY = -2_440_588, 2_145_042_905, 106_751_981
INTERVAL_LAYOUT = np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
LONGEST_INTERVAL_TIME = (2**63 - 1) // 1000  # as Arrow counts nanoseconds
# Sums of a few instants and durations stay far inside 64 bits.
LONGEST = 10_000 * 366 * DAY
FOREVER = 2**62
NO_TIME = -FOREVER


@dataclass(frozen=True)
class Span:
    """A length of time. Months, and days in a time zone, are calendar units whose length varies."""

    micros: int = 0
    days: int = 0
    months: int = 0

    def __str__(self) -> str:
        parts = [f"{n} {unit}" + "s" * (n != 1) for n, unit in ((self.months, "month"), (self.days, "day")) if n]
        return " ".join(parts + [format_duration(self.micros)] * bool(self.micros or not parts))

    @property
    def is_calendar(self) -> bool:
        return bool(self.days or self.months)

    @property
    def nominal(self) -> int:
        return self.micros + self.days * DAY + self.months * _AVERAGE_MONTH

    def in_utc(self) -> "Span":
        """In UTC every day has 24 hours."""
        return Span(self.micros + self.days * DAY, 0, self.months)


_UNITS = {
    spelling: size
    for size, spellings in {
        Span(1): "us usec usecs microsecond microseconds",
        Span(1000): "ms msec msecs millisecond milliseconds",
        Span(SECOND): "s sec secs second seconds",
        Span(MINUTE): "m min mins minute minutes",
        Span(HOUR): "h hr hrs hour hours",
        Span(days=1): "d day days",
        Span(days=7): "w week weeks",
        Span(months=1): "mon mons month months",
        Span(months=12): "y yr yrs year years",
    }.items()
    for spelling in spellings.split()
}
_PART = re.compile(
    r"\s*(?P<sign>[+-]?)\s*(?:(?P<hours>\d{1,20}):(?P<minutes>[0-5]?\d)(?::(?P<seconds>[0-5]?\d(?:\.\d{1,20})?))?"
    r"|(?P<amount>\d{1,20}\.?\d{0,20}|\.\d{1,20})\s*(?P<unit>[a-z]+|$))[\s,]*"
)
_ISO = re.compile(
    r"p(?:([\d.]+)y)?(?:([\d.]+)m)?(?:([\d.]+)w)?(?:([\d.]+)d)?(?:t(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s)?)?"
)


def parse_span(text: str) -> Span:
    """Read an interval as PostgreSQL spells it. A bare number is seconds.

    >>> print(parse_span("1 min 1.5 sec"), parse_span("00:01:30"), parse_span("P1M1.5D"), sep="; ")
    61.5 seconds; 90 seconds; 1 month 1 day 12 hours
    """
    invalid = SqlError(
        SqlState.INVALID_DATETIME,
        f'invalid input syntax for type interval: "{text}"',
        hint="Write a number and a unit, such as '5 seconds' or '250 ms'.",
    )
    rest = text.lower().strip().removeprefix("@")
    if iso := _ISO.fullmatch(rest):
        rest = " ".join(n + unit for n, unit in zip(iso.groups(), ("y", "mon", *"wdhms"), strict=True) if n)
    if not rest:
        raise invalid
    micros = days = months = Fraction()
    while rest:
        if not (part := _PART.match(rest)) or (unit := _UNITS.get(part["unit"] or "s")) is None:
            raise invalid
        if part["hours"]:
            amount = int(part["hours"]) * 3600 + int(part["minutes"]) * 60 + Fraction(part["seconds"] or 0)
        else:
            amount = Fraction(part["amount"])
        amount *= -1 if part["sign"] == "-" else 1
        micros, days, months = micros + amount * unit.micros, days + amount * unit.days, months + amount * unit.months
        rest = rest[part.end() :]
    # Fractions pass down to the next unit, at 30 days to the month.
    days += (months - int(months)) * 30
    span = Span(round(micros + (days - int(days)) * DAY), int(days), int(months))
    if abs(span.micros) + abs(span.days) * DAY + abs(span.months) * _AVERAGE_MONTH > LONGEST:
        raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, f'interval out of range: "{text}"')
    return span


def has_clear_units(interval: str) -> bool:
    """A bare number may be meant as days, and an m as months, unless it stands beside hours or seconds.

    >>> [has_clear_units(each) for each in ("30", "6m", "1d 6 M", "2 days 3", "1h30m", "6 min", "0:30", "PT6M")]
    [False, False, False, False, True, True, True, True]
    """
    text = interval.lower().strip()
    if _ISO.fullmatch(text):
        return True
    units = [part["unit"] for part in _PART.finditer(text) if part["amount"]]
    is_time_of_day = any(_UNITS.get(unit) in (Span(HOUR), Span(SECOND)) for unit in units)
    return "" not in units and ("m" not in units or is_time_of_day)


def parse_duration(text: str) -> int:
    """Read an interval that must have one length."""
    if (span := parse_span(text).in_utc()).months:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'"{text}" has no fixed length', hint="Use days or less.")
    return span.micros


def format_duration(duration: int) -> str:
    """Spell a duration exactly, so that `parse_duration` reads it back.

    >>> format_duration(2 * MINUTE), format_duration(SECOND), format_duration(1_500_000)
    ('2 minutes', '1 second', '1.5 seconds')
    """
    for size, unit in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute"), (SECOND, "second")):
        if duration and duration % size == 0:
            return f"{duration // size} {unit}" + "s" * (duration != size)
    whole, fraction = divmod(duration, SECOND)
    return f"{whole}.{fraction:06}".rstrip("0").rstrip(".") + " seconds"


def format_instant(instant: int) -> str:
    """
    >>> format_instant(-500_000)
    '1969-12-31 23:59:59.5'
    """
    return str(np.datetime64(int(instant), "us")).replace("T", " ").rstrip("0").rstrip(".")


def find_zone(name: str) -> str:
    """Return a time zone's proper name."""
    if re.fullmatch(r"(etc/)?(utc|gmt)|z|[+-]?0+(:00)?", name.lower()):
        return UTC
    if found := _zones().get(name.lower()):
        return found
    hint = "Use a name such as 'Europe/Paris'."
    raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'time zone "{name}" not recognized', hint=hint)


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in zoneinfo.available_timezones() if "/" in zone}


def instants(column: pa.ChunkedArray) -> Int64s:
    """View a timestamp or bigint column that has no NULLs as numbers."""
    numbers: Int64s = column.to_numpy().view(np.int64)
    return numbers


def interval_parts(values: pa.Array) -> npt.NDArray[np.void]:
    """Return the "months", "days" and "nanoseconds" of Arrow's intervals, without a copy."""
    start = values.offset * INTERVAL_LAYOUT.itemsize
    return np.frombuffer(values.buffers()[1] or b"", INTERVAL_LAYOUT, len(values), start)
