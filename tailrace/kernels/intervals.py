"""Intervals as PostgreSQL reads them: in words, in the SQL standard's fields, or by ISO 8601's designators.

`total` gathers the months, days and microseconds of one value, and `total[_STATUS]` says how its reading went.
"""

import numpy as np

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.numbers import MINUS, NOT_READ, PLUS, ZERO, read_double
from tailrace.kernels.primitives import Bytes, Int32s, Int64s, float_of
from tailrace.kernels.times import DAY, MINUTE, SECOND

READ, INVALID, TOO_LARGE, NOT_BUILT = range(4)
MOST_FIELDS = 25
_MONTHS, _DAYS, _TIME, _STATUS = range(4)
_LARGEST = 2**63 - 1
_LARGEST_COUNT = 2**31 - 1
_LONGEST_TIME = _LARGEST // 1000
_POINT, _COLON, _SLASH, _P, _T = b".:/PT"
_NO_UNIT, _MICRO, _MILLI, _SECOND, _MINUTE, _HOUR, _DAY, _WEEK, _MONTH, _YEAR = range(10)
_AGO = 13
_SIZES = np.array([0, 1, 1000, SECOND, MINUTE, 60 * MINUTE, 1, 7, 1, 12, 120, 1200, 12000])
"""By unit: its microseconds, days or months."""
_ALL_SECONDS = 1 << _MICRO | 1 << _MILLI | 1 << _SECOND
_CLOCK = _ALL_SECONDS | 1 << _MINUTE | 1 << _HOUR
UNIT_WORDS = (
    "microsecond us usec usecs usecond useconds",
    "millisecond ms msec msecs msecond mseconds",
    "second s sec secs seconds",
    "minute m min mins minutes",
    "hour h hr hrs hours",
    "day d days",
    "week w weeks",
    "month mon mons months",
    "year y yr yrs years",
    "decade dec decs decades",
    "century c cent centuries",
    "millennium mil mils millennia",
)
"""The spellings of each unit, of which only ten letters count."""
_SPELLINGS = [(word[:10], unit) for unit, words in enumerate((*UNIT_WORDS, "ago"), 1) for word in words.split()]
# A word is a number, with five bits for each letter.
_WORDS = np.array([sum((ord(c) & 31) << 5 * i for i, c in enumerate(word)) for word, _ in _SPELLINGS])
_UNIT_OF_WORD = np.array([unit for _, unit in _SPELLINGS])
_MAY_TOUCH_A_NUMBER = np.array([word in ("s", "m", "h", "d", "y", "mon", "dec") for word, _ in _SPELLINGS], np.int64)


@kernel
def read_intervals(offsets: Int32s, data: Bytes, fields: Int64s, total: Int64s, out: Int64s, statuses: Bytes) -> int:
    """Fill two words of `out` for each text, as Arrow lays out an interval. `fields` is room for their edges."""
    for row in range(len(statuses)):
        start, end = int(offsets[row]), int(offsets[row + 1])
        total[_MONTHS] = total[_DAYS] = total[_TIME] = total[_STATUS] = 0
        if end - start > 1 and data[start] == _P:
            _read_designators(data, start + 1, end, total)
        else:
            _read_fields(data, fields, _split(data, start, end, fields, total), total)
        if abs(total[_TIME]) > _LONGEST_TIME or total[_TIME] < -_LARGEST:
            _fail(total, TOO_LARGE)
        statuses[row] = total[_STATUS]
        out[2 * row], out[2 * row + 1] = total[_DAYS] << 32 | total[_MONTHS] & 0xFFFFFFFF, total[_TIME] * 1000
    return 0


def _fail(total: Int64s, status: int) -> None:
    total[_STATUS] = total[_STATUS] or status


def _at(data: Bytes, at: int, end: int) -> int:
    return int(data[at]) if at < end else 0


def _is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


def _is_letter(byte: int) -> bool:
    return 97 <= byte | 32 <= 122


def _is_space(byte: int) -> bool:
    return byte == 32 or 9 <= byte <= 13


def _after_digits(data: Bytes, at: int, end: int) -> int:
    while _is_digit(_at(data, at, end)):
        at += 1
    return at


@outlined
def _split(data: Bytes, at: int, end: int, fields: Int64s, total: Int64s) -> int:
    """Note where each word or number starts and ends, and return their count. Other punctuation only parts them."""
    count = 0
    while at < end:
        start, byte = at, int(data[at])
        at += 1
        if _is_letter(byte):
            while _is_letter(_at(data, at, end)):
                at += 1
            after = _at(data, at, end)
            word = _find_word(data, start, at)
            is_touched = after == PLUS or _is_digit(after)
            if word < 0 or MINUS <= after <= _SLASH or (is_touched and not _MAY_TOUCH_A_NUMBER[word]):
                _fail(total, INVALID)
        elif byte in (PLUS, MINUS):
            while _is_space(_at(data, at, end)):
                at += 1
            if not _is_digit(_at(data, at, end)):
                _fail(total, INVALID)
            while _is_digit(_at(data, at, end)) or _at(data, at, end) in (_COLON, _POINT, MINUS):
                at += 1
        elif byte == _POINT:
            at = _after_digits(data, at, end)
        elif _is_digit(byte):
            at = _after_digits(data, at, end)
            mark = _at(data, at, end)
            if mark == _COLON:
                while _is_digit(_at(data, at, end)) or _at(data, at, end) in (_COLON, _POINT):
                    at += 1
            elif MINUS <= mark <= _SLASH:
                is_bare = not _is_digit(_at(data, at + 1, end))
                at = _after_digits(data, at + 1, end)
                if _at(data, at, end) == mark or (is_bare and _is_letter(_at(data, at, end))):
                    _fail(total, INVALID)
        else:
            if not (_is_space(byte) or 32 < byte < 127):
                _fail(total, INVALID)
            continue
        if count == MOST_FIELDS:
            _fail(total, INVALID)
            break
        fields[2 * count], fields[2 * count + 1] = start, at
        count += 1
    return count


@outlined
def _find_word(data: Bytes, start: int, end: int) -> int:
    word = 0
    for place in range(min(end - start, 10)):
        word |= (int(data[start + place]) & 31) << 5 * place
    for index in range(len(_WORDS)):
        if _WORDS[index] == word:
            return index
    return -1


@outlined
def _read_fields(data: Bytes, fields: Int64s, count: int, total: Int64s) -> None:
    """A unit follows its number, so this goes from the right. A bare number is seconds, or before hours, days."""
    unit, seen, is_ago = _SECOND, 0, False
    for index in range(count - 1, -1, -1):
        if total[_STATUS]:
            return
        at, end = fields[2 * index], fields[2 * index + 1]
        if _is_letter(int(data[at])):
            unit = _UNIT_OF_WORD[_find_word(data, at, end)]
            is_ago = is_ago or unit == _AGO
            continue
        sign = -1 if data[at] == MINUS else 1
        while not (_is_digit(int(data[at])) or data[at] == _POINT):
            at += 1
        after = _after_digits(data, at, end)
        whole, fraction, mark = _whole(data, at, after, total), 0.0, _at(data, after, end)
        if mark == _COLON:
            # PostgreSQL 15 drops here what a fraction of a day to the right has added.
            total[_TIME] = sign * _clock(data, whole, after + 1, end, total)
            given, unit = _CLOCK, _DAY
        else:
            if mark == MINUS:
                months = _whole(data, after + 1, end, total)
                if months > 11 or whole > _LARGEST_COUNT:
                    _fail(total, TOO_LARGE)
                whole, unit = 12 * whole + months, _MONTH
            elif after < end:
                fraction = _fraction(data, after, end, total)
            _add(total, unit, sign * whole, sign * fraction)
            given = _ALL_SECONDS if unit == _SECOND and fraction else 1 << unit
            unit = _DAY if unit == _HOUR else unit
        if seen & given:
            _fail(total, INVALID)
        seen |= given
    if not seen:
        _fail(total, INVALID)
    if is_ago:
        if min(total[_MONTHS], total[_DAYS]) < -_LARGEST_COUNT:
            _fail(total, TOO_LARGE)
        total[_MONTHS], total[_DAYS], total[_TIME] = -total[_MONTHS], -total[_DAYS], -total[_TIME]


@outlined
def _clock(data: Bytes, first: int, at: int, end: int, total: Int64s) -> int:
    """Read the rest of H:M, H:M:S, H:M:S.f or M:S.f."""
    after = _after_digits(data, at, end)
    hours, minutes, seconds = first, _whole(data, at, after, total), 0
    if _at(data, after, end) == _POINT:
        hours, minutes, seconds = 0, hours, minutes
    elif after < end:
        if data[after] != _COLON:
            _fail(total, INVALID)
        at, after = after + 1, _after_digits(data, after + 1, end)
        seconds = _whole(data, at, after, total)
    fraction = _fraction(data, after, end, total) * SECOND if after < end else 0.0
    micros = int(fraction)
    micros += fraction - micros > 0.5 or (fraction - micros == 0.5 and micros % 2 == 1)
    if hours > _LARGEST_COUNT or minutes > 59 or seconds > 60:
        _fail(total, TOO_LARGE)
    return (60 * hours + minutes) * MINUTE + seconds * SECOND + micros


@outlined
def _read_designators(data: Bytes, at: int, end: int, total: Int64s) -> None:
    """Read what follows the P of P1Y2M3DT4H5M6.5S."""
    is_time = False
    while at < end and not total[_STATUS]:
        if data[at] == _T:
            is_time, at = True, at + 1
            continue
        start = at
        at = _after_digits(data, at + (data[at] == MINUS), end)
        if _at(data, at, end) == _POINT:
            at = _after_digits(data, at + 1, end)
        mark, bits = _at(data, at, end), read_double(data, start, at, _POINT)
        if is_time:
            unit = _HOUR if mark == 72 else _MINUTE if mark == 77 else _SECOND if mark == 83 else _NO_UNIT  # H, M, S
        else:
            unit = _YEAR if mark == 89 else _MONTH if mark == 77 else _WEEK if mark == 87 else _NO_UNIT  # Y, M, W
            unit = _DAY if mark == 68 else unit
        if at == start:
            _fail(total, INVALID)
        elif bits == NOT_READ or unit == _NO_UNIT:
            # It may be the alternative format, P0001-02-03T04:05:06, or have an exponent.
            _fail(total, NOT_BUILT if bits == NOT_READ or mark in (0, MINUS, _COLON, _T, 69, 101) else INVALID)
        elif abs(float_of(bits)) > 1e15:
            _fail(total, TOO_LARGE)
        else:
            whole = int(float_of(bits))
            _add(total, unit, whole, float_of(bits) - whole)
        at += 1


@outlined
def _whole(data: Bytes, start: int, end: int, total: Int64s) -> int:
    value = 0
    for at in range(start, end):
        if not _is_digit(int(data[at])):
            _fail(total, INVALID)
        elif value >= _LARGEST // 10:
            _fail(total, TOO_LARGE)
        else:
            value = 10 * value + int(data[at]) - ZERO
    return value


@outlined
def _fraction(data: Bytes, point: int, end: int, total: Int64s) -> float:
    if data[point] != _POINT or _after_digits(data, point + 1, end) != end:
        _fail(total, INVALID)
    elif end > point + 1:
        bits = read_double(data, point, end, _POINT)
        if bits != NOT_READ:
            return float_of(bits)
        _fail(total, NOT_BUILT)
    return 0.0


@outlined
def _add(total: Int64s, unit: int, whole: int, fraction: float) -> None:
    """A year's fraction is rounded to months. That of a month, at 30 days, and all others pass down to microseconds."""
    if unit == _AGO:
        _fail(total, INVALID)
        return
    size = _SIZES[unit]
    _add_to(total, _MONTHS if unit >= _MONTH else _DAYS if unit >= _DAY else _TIME, whole, size)
    if unit >= _YEAR:
        exact = abs(fraction) * (size // 12) * 12
        months = int(exact)
        months += exact - months > 0.5 or (exact - months == 0.5 and months % 2 == 1)
        _add_to(total, _MONTHS, -months if fraction < 0 else months, 1)
        return
    if unit >= _WEEK:
        fraction *= 7 if unit == _WEEK else 30
        _add_to(total, _DAYS, int(fraction), 1)
        fraction -= int(fraction)
    fraction *= DAY if unit >= _DAY else size
    rest = fraction - int(fraction)
    _add_to(total, _TIME, int(fraction) + (rest > 0.5) - (rest < -0.5), 1)


@outlined
def _add_to(total: Int64s, part: int, count: int, size: int) -> None:
    largest = _LARGEST // 2 if part == _TIME else _LARGEST_COUNT
    if abs(count) <= (largest + 1) // size and -largest - 1 <= total[part] + count * size <= largest:
        total[part] += count * size
    else:
        _fail(total, TOO_LARGE)
