"""Numbers and times as PostgreSQL prints them. Each kernel makes Arrow's text of a column, and returns its size.

`text` has LONGEST bytes for each value.
"""

import numpy as np

from tailrace.kernels.calling import kernel
from tailrace.kernels.numbers import MINUS, PLUS, POWERS_OF_TEN, ZERO
from tailrace.kernels.primitives import Bytes, Int32s, Int64s, high_product, is_below, put_word
from tailrace.kernels.times import DAY, MINUTE, SECOND

LONGEST = 48
_POINT, _COLON, _SPACE, _E = b".: e"
_NAN, _INFINITY = (int.from_bytes(word, "little") for word in (b"NaN", b"Infinity"))
DATES, TIMES, TIMESTAMPS, ZONED = range(4)
"""What `write_instants` writes."""
_LOWEST_POWER = -292
_SCALED_POWERS = [(10 ** (power - _LOWEST_POWER) << 1200, 10**-_LOWEST_POWER) for power in range(_LOWEST_POWER, 325)]
# The leading 128 bits of each power of ten from the lowest on, rounded up, as two words.
_LEADING_BITS = np.array(
    [divmod(-(-top // (bottom << (top // bottom).bit_length() - 128)), 2**64) for top, bottom in _SCALED_POWERS],
    np.uint64,
).view(np.int64)


@kernel
def write_decimals(values: Int64s, scale: int, offsets: Int32s, text: Bytes) -> int:
    """The values are their digits, and none is the lowest integer."""
    at = offsets[0] = 0
    for row in range(len(values)):
        text[at] = MINUS
        offsets[row + 1] = at = _write_fixed(abs(values[row]), scale, text, at + (values[row] < 0))
    return at


@kernel
def write_floats(bits: Int64s, is_real: int, offsets: Int32s, text: Bytes) -> int:
    """Write the shortest digits that read back as each double, or real. A real's sign fills the upper bits."""
    fraction_bits, top_exponent, plain_below = (23, 255, 6) if is_real else (52, 2047, 15)
    at = offsets[0] = 0
    for row in range(len(bits)):
        fraction, exponent = bits[row] & ((1 << fraction_bits) - 1), bits[row] >> fraction_bits & top_exponent
        is_nan = exponent == top_exponent and fraction != 0
        text[at] = MINUS
        at += bits[row] < 0 and not is_nan
        if exponent == top_exponent:
            put_word(text, at, _NAN if is_nan else _INFINITY)
            at += 3 if is_nan else 8
        elif exponent == 0 and fraction == 0:
            at = _write_digits(0, 1, text, at)
        else:
            mantissa = fraction | (exponent > 0) << fraction_bits
            twos = max(exponent, 1) - top_exponent // 2 - fraction_bits
            digits, tens = _shortest(mantissa, twos, fraction == 0 and exponent > 1)
            at = _write_float(digits, tens, plain_below, text, at)
        offsets[row + 1] = at
    return at


@kernel
def write_instants(values: Int64s, kind: int, offsets: Int32s, text: Bytes) -> int:
    """The values are microseconds, in the years 1 to 9999, or for a time, up to a day."""
    at = offsets[0] = 0
    for row in range(len(values)):
        days, time = (0, values[row]) if kind == TIMES else (values[row] // DAY, values[row] % DAY)
        if kind != TIMES:
            at = _write_date(days, text, at)
            text[at] = _SPACE
        if kind != DATES:
            at = _write_time(time, text, at + (kind != TIMES))
        if kind == ZONED:
            text[at] = PLUS
            at = _write_digits(0, 2, text, at + 1)
        offsets[row + 1] = at
    return at


def _write_digits(value: int, count: int, text: Bytes, at: int) -> int:
    """Write the last `count` digits. Like those below, it returns where its text ends."""
    for place in range(at + count - 1, at - 1, -1):
        tens = high_product(value, -0x3333333333333333) >> 3
        text[place], value = ZERO + value - 10 * tens, tens
    return at + count


def _digit_count(value: int) -> int:
    count = 1
    while count < len(POWERS_OF_TEN) and value >= POWERS_OF_TEN[count]:
        count += 1
    return count


def _write_fixed(digits: int, decimals: int, text: Bytes, at: int) -> int:
    end = _write_digits(digits, max(_digit_count(digits), decimals + 1), text, at)
    if not decimals:
        return end
    for place in range(end, end - decimals, -1):
        text[place] = text[place - 1]
    text[end - decimals] = _POINT
    return end + 1


def _write_float(digits: int, tens: int, plain_below: int, text: Bytes, at: int) -> int:
    for zeros in (8, 8, 4, 2, 1):
        if digits % POWERS_OF_TEN[zeros] == 0:
            digits, tens = digits // POWERS_OF_TEN[zeros], tens + zeros
    count = _digit_count(digits)
    exponent = count - 1 + tens
    if -4 <= exponent < plain_below:
        return _write_fixed(digits * POWERS_OF_TEN[max(tens, 0)], max(-tens, 0), text, at)
    at = _write_fixed(digits, count - 1, text, at)
    text[at], text[at + 1] = _E, MINUS if exponent < 0 else PLUS
    return _write_digits(abs(exponent), 3 if abs(exponent) > 99 else 2, text, at + 2)


def _shortest(mantissa: int, twos: int, is_power_of_two: bool) -> tuple[int, int]:
    """Return the digits and the power of ten of `mantissa * 2**twos`, by Giulietti's Schubfach method.

    The value, and the halfway points to its neighbours, are scaled so that about one integer lies between those.
    PostgreSQL never takes a halfway point itself, even where that would read back: 1e23 is 9.999999999999999e+22.
    All three are counted in quarters. The constants are log10(2), log10(4/3) and log2(10).
    """
    tens = (twos * 1262611 - (524031 if is_power_of_two else 0)) >> 22
    shift = twos + (-tens * 1741647 >> 19) + 1
    low = _scaled((4 * mantissa - 2 + is_power_of_two) << shift, -tens) + 1
    high = _scaled((4 * mantissa + 2) << shift, -tens) - 1
    value = _scaled(4 * mantissa << shift, -tens)
    below = value >> 2
    fewer = below // 10
    if fewer and (low <= 40 * fewer) != (40 * fewer + 40 <= high):
        return fewer + (40 * fewer + 40 <= high), tens + 1
    if (low <= 4 * below) != (4 * below + 4 <= high):
        return below + (4 * below + 4 <= high), tens
    return below + (value + (below & 1) > 4 * below + 2), tens


def _scaled(factor: int, power: int) -> int:
    """Return the top word of a product with a power of ten, made odd if it is not exact."""
    upper, lower = _LEADING_BITS[power - _LOWEST_POWER, 0], _LEADING_BITS[power - _LOWEST_POWER, 1]
    middle = upper * factor + high_product(lower, factor)
    return (high_product(upper, factor) + is_below(middle, upper * factor)) | is_below(1, middle)


def _write_date(days: int, text: Bytes, at: int) -> int:
    # Years that start with March repeat every 146,097 days.
    era, day = (days + 719_468) // 146_097, (days + 719_468) % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    _write_digits(400 * era + year + (month >= 10), 4, text, at)
    _write_digits((month + 2) % 12 + 1, 2, text, at + 5)
    text[at + 4] = text[at + 7] = MINUS
    return _write_digits(day - (153 * month + 2) // 5 + 1, 2, text, at + 8)


def _write_time(time: int, text: Bytes, at: int) -> int:
    _write_digits(time // (60 * MINUTE), 2, text, at)
    _write_digits(time // MINUTE % 60, 2, text, at + 3)
    _write_digits(time // SECOND % 60, 2, text, at + 6)
    text[at + 2] = text[at + 5] = _COLON
    if time % SECOND == 0:
        return at + 8
    text[at + 8] = _POINT
    end = _write_digits(time % SECOND, 6, text, at + 9)
    while text[end - 1] == ZERO:
        end -= 1
    return end
