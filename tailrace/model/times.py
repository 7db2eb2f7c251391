"""Instants and durations. Both are whole microseconds; instants count from 1970-01-01 UTC."""

import re
from fractions import Fraction

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.model.errors import SqlError, SqlState, not_built

Int64s = npt.NDArray[np.int64]

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EARLIEST = -62_135_596_800 * SECOND  # 0001-01-01
LATEST = 253_402_300_800 * SECOND - 1  # the end of 9999
# Sums of a few instants and durations stay far inside 64 bits.
LONGEST = 10_000 * 366 * DAY

_UNITS = {
    spelling: size
    for size, spellings in {
        1: "us usec usecs microsecond microseconds",
        1000: "ms msec msecs millisecond milliseconds",
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_CALENDAR_UNIT = re.compile(r"mons?|months?|y|yrs?|years?|decades?|century|centuries")
_PART = re.compile(
    r"\s*(?P<sign>[+-]?)\s*(?:(?P<hours>\d{1,20}):(?P<minutes>[0-5]?\d)(?::(?P<seconds>[0-5]?\d(?:\.\d{1,20})?))?"
    r"|(?P<amount>\d{1,20}\.?\d{0,20}|\.\d{1,20})\s*(?P<unit>[a-z]+|$))[\s,]*"
)
_ISO = re.compile(r"p(?:([\d.]+)w)?(?:([\d.]+)d)?(?:t(?:([\d.]+)h)?(?:([\d.]+)m)?(?:([\d.]+)s)?)?")


def parse_duration(text: str) -> int:
    """Read an interval as PostgreSQL spells it. A bare number is seconds.

    >>> parse_duration("1 min 1.5 sec"), parse_duration("00:01:01.5"), parse_duration("PT1M"), parse_duration("2")
    (61500000, 61500000, 60000000, 2000000)
    """
    invalid = SqlError(
        SqlState.INVALID_DATETIME,
        f'invalid input syntax for type interval: "{text}"',
        hint="Write a number and a unit, such as '5 seconds' or '250 ms'.",
    )
    rest = text.lower().strip().removeprefix("@")
    if iso := _ISO.fullmatch(rest):
        rest = " ".join(amount + unit for amount, unit in zip(iso.groups(), "wdhms", strict=True) if amount)
    if not rest:
        raise invalid
    total = Fraction()
    while rest:
        if not (part := _PART.match(rest)):
            raise invalid
        if part["hours"]:
            size = int(part["hours"]) * HOUR + int(part["minutes"]) * MINUTE + Fraction(part["seconds"] or 0) * SECOND
        elif (unit := part["unit"] or "s") in _UNITS:
            size = Fraction(part["amount"]) * _UNITS[unit]
        elif _CALENDAR_UNIT.fullmatch(unit):
            raise not_built("an interval of months or years", hint="Use days or a smaller unit.")
        else:
            raise invalid
        total += -size if part["sign"] == "-" else size
        rest = rest[part.end() :]
    if abs(total) > LONGEST:
        raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, f'interval out of range: "{text}"')
    return round(total)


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


def instants(column: pa.ChunkedArray) -> Int64s:
    """View a timestamp or bigint column that has no NULLs as numbers."""
    numbers: Int64s = column.to_numpy().view(np.int64)
    return numbers
