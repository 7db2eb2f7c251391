"""Dates and times in ISO 8601. Each function reads `data[start:end]`, and returns NOT_READ for any other spelling."""

import numpy as np

from tailrace.kernels.calling import outlined
from tailrace.kernels.numbers import MINUS, NOT_READ, PLUS, POWERS_OF_TEN, leading_digits, short_number
from tailrace.kernels.primitives import Bytes, Int64s, word_at

SECOND = 1_000_000
MINUTE = 60 * SECOND
DAY = 24 * 60 * MINUTE
_AFTER_9999 = 253_402_300_800
_COLON, _POINT, _SPACE, _T, _Z = b":. TZ"
_MONTH_DAYS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
MEMORY = 3
"""The words in which `read_timestamp` remembers the last minute that it read: its text, and its value."""
IGNORED, OPTIONAL, REQUIRED = range(3)
"""What the offset of a zone is to `read_timestamp`."""


def read_date(data: Bytes, start: int, end: int) -> int:
    """Return the days since 1970."""
    if end - start != 10 or data[start + 4] != MINUS or data[start + 7] != MINUS:
        return NOT_READ
    century, year = _two_digits(data, start, 99), _two_digits(data, start + 2, 99)
    month, day = _two_digits(data, start + 5, 12), _two_digits(data, start + 8, 31)
    if century <= 0 or year < 0 or month <= 0 or day <= 0:
        return NOT_READ
    is_leap = (year if year else century) % 4 == 0
    if day > _MONTH_DAYS[month] + (is_leap and month == 2):
        return NOT_READ
    # In years that start with March, the leap day is the last.
    year, month = 100 * century + year - (month <= 2), (month + 9) % 12
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469


def read_time(data: Bytes, start: int, end: int) -> int:
    if end - start < 8:
        return NOT_READ
    minutes = _minutes(data, start, 23)
    seconds, after = _seconds(data, start + 5, end)
    return minutes * MINUTE + seconds if minutes >= 0 and seconds >= 0 and after == end else NOT_READ


def read_timestamp(data: Bytes, start: int, end: int, offsets: int, memory: Int64s, at: int) -> int:
    """Its MEMORY starts at `memory[at]`."""
    if end - start < 19:
        return NOT_READ
    first, second = word_at(data, start), word_at(data, start + 8)
    if first != memory[at] or second != memory[at + 1]:
        minute = _minute(data, start)
        if minute == NOT_READ:
            return NOT_READ
        memory[at], memory[at + 1], memory[at + 2] = first, second, minute
    seconds, after = _seconds(data, start + 16, end)
    if seconds < 0:
        return NOT_READ
    time: int = memory[at + 2] + seconds
    if after == end:
        return NOT_READ if offsets == REQUIRED else time
    offset = _offset(data, after, end)
    if offset == NOT_READ:
        return NOT_READ
    return time if offsets == IGNORED else time - offset


def read_epoch(data: Bytes, start: int, end: int, digits_below_second: int) -> int:
    """Read a count since 1970, whose unit has this many digits below a second."""
    units, at = leading_digits(data, start, end, 0)
    if not 0 < at - start <= 19 or units < 0:
        return NOT_READ
    if digits_below_second > 6:
        return (units // 100 + 5) // 10 if at == end else NOT_READ
    places, fraction = 6 - digits_below_second, 0
    if units >= _AFTER_9999 * POWERS_OF_TEN[digits_below_second]:
        return NOT_READ
    if at < end:
        fraction, after = leading_digits(data, at + 1, end, 0)
        if data[at] != _POINT or after != end or end - at - 1 > places:
            return NOT_READ
        fraction *= POWERS_OF_TEN[places - (end - at - 1)]
    return int(units * POWERS_OF_TEN[places] + fraction)


@outlined
def _minute(data: Bytes, start: int) -> int:
    days, minutes = read_date(data, start, start + 10), _minutes(data, start + 11, 23)
    if days == NOT_READ or minutes < 0 or (data[start + 10] != _SPACE and data[start + 10] != _T):
        return NOT_READ
    return days * DAY + minutes * MINUTE


def _two_digits(data: Bytes, at: int, largest: int) -> int:
    """Return -1 if they are none, or too large. So do the next two."""
    value = short_number(word_at(data, at), 2)
    return value if value <= largest else -1


def _minutes(data: Bytes, at: int, last_hour: int) -> int:
    """Read HH:MM."""
    hour, minute = _two_digits(data, at, last_hour), _two_digits(data, at + 3, 59)
    return 60 * hour + minute if hour >= 0 and minute >= 0 and data[at + 2] == _COLON else -1


def _seconds(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Read :SS and up to six decimals. Return the microseconds, and where they end."""
    word = word_at(data, at)
    seconds = short_number(word >> 8, 2)
    if not 0 <= seconds < 60 or word & 0xFF != _COLON:
        return -1, at
    if at + 3 == end or word >> 24 & 0xFF != _POINT:
        return seconds * SECOND, at + 3
    fraction, after = short_number(word_at(data, at + 4), end - at - 4), end
    if fraction < 0:
        fraction, after = leading_digits(data, at + 4, end, 0)
    if not 0 < after - at - 4 <= 6:
        return -1, at
    return seconds * SECOND + fraction * POWERS_OF_TEN[at + 10 - after], after


def _offset(data: Bytes, at: int, end: int) -> int:
    """Read Z, +HH or +HH:MM."""
    if end - at == 1 and data[at] == _Z:
        return 0
    minutes = -1
    if end - at == 3:
        minutes = 60 * _two_digits(data, at + 1, 15)
    elif end - at == 6:
        minutes = _minutes(data, at + 1, 15)
    if minutes < 0 or (data[at] != PLUS and data[at] != MINUS):
        return NOT_READ
    return minutes * MINUTE if data[at] == PLUS else -minutes * MINUTE
