"""Numbers from their usual spellings. Each function reads `data[start:end]`, and returns NOT_READ for any other."""

import numpy as np

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.primitives import (
    Bytes,
    Int64s,
    bits_of,
    high_product,
    is_below,
    leading_zeros,
    shift_right,
    trailing_zeros,
    word_at,
)

NOT_READ = -(2**63) + 1
"""No value that is read here has these bits."""
POWERS_OF_TEN = np.array([10**power for power in range(19)])
MINUS, PLUS, ZERO = b"-+0"
_LOWER_CASE, _EXPONENT = 32, ord("e")
_ONES = 0x0101010101010101
_ZEROS = ZERO * _ONES
_SIGN = -(2**63)
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_FURTHEST_POWER = 99
# The leading 64 bits of each power of ten from the smallest on, rounded down.
_LEADING_BITS = np.array(
    [
        (scaled := 10 ** (power + _FURTHEST_POWER) * 2**600 // 10**_FURTHEST_POWER) >> (scaled.bit_length() - 64)
        for power in range(-_FURTHEST_POWER, _FURTHEST_POWER + 1)
    ],
    np.uint64,
).view(np.int64)
SHIFT_BITS = 5
"""A decimal is read as its digits, and in its lowest bits, the power of ten that brings those to its type's scale."""


def short_number(word: int, size: int) -> int:
    """Return the value of the word's first `size` bytes, or -1 unless they are one to eight digits."""
    word = (word ^ _ZEROS) << ((64 - 8 * size) & 63)
    if not 0 < size <= 8 or _non_digits(word):
        return -1
    # With the last digit in the highest byte, three products add up the pairs, the fours and all eight.
    word = shift_right(word * (1 + (10 << 8)), 8) & 0x00FF00FF00FF00FF
    word = shift_right(word * (1 + (100 << 16)), 16) & 0x0000FFFF0000FFFF
    return shift_right(word * (1 + (10000 << 32)), 32)


def _non_digits(word: int) -> int:
    """Of bytes from which _ZEROS are taken, the first that is no digit has bits in the result, and none before it."""
    return ((word + 6 * _ONES) | word) & ~(15 * _ONES)


def leading_digits(data: Bytes, start: int, end: int, value: int) -> tuple[int, int]:
    """Append to `value` the digits from `start` on. Return it, and where they end. Past 18 digits it is of no use."""
    while True:
        word = word_at(data, start)
        count = min(trailing_zeros(_non_digits(word ^ _ZEROS)) >> 3, end - start)
        if count <= 0:
            return value, start
        value, start = value * POWERS_OF_TEN[count] + short_number(word, count), start + count
        if count < 8:
            return value, start


def _fixed_point(data: Bytes, start: int, end: int, point: int) -> tuple[int, int, int, int]:
    """Read digits with at most one point. Return their value, their number, how many are decimals, and their end."""
    word, size = word_at(data, start), end - start
    if size <= 8:
        whole = min(trailing_zeros(_non_digits(word ^ _ZEROS)) >> 3, 7)
        has_point, before = whole < size and word >> (8 * whole) & 0xFF == point, (1 << (8 * whole)) - 1
        digits = short_number((word & before) | (word >> 8 & ~before) if has_point else word, size - has_point)
        if digits >= 0:
            return digits, size - has_point, size - whole - 1 if has_point else 0, end
    digits, at = leading_digits(data, start, end, 0)
    if at == end or data[at] != point:
        return digits, at - start, 0, at
    digits, after = leading_digits(data, at + 1, end, digits)
    return digits, after - start - 1, after - at - 1, after


def read_integer(data: Bytes, start: int, end: int, largest: int) -> int:
    value = short_number(word_at(data, start), end - start)
    if 0 <= value <= largest:
        return value
    is_negative = data[start] == MINUS
    start += is_negative
    value, after = leading_digits(data, start, end, 0)
    # With 19 digits, a value that is too large has wrapped around to below zero.
    if after != end or not 0 < end - start <= 19 or not 0 <= value <= largest:
        return NOT_READ
    return -value if is_negative else value


def read_decimal(data: Bytes, start: int, end: int, point: int, precision: int, scale: int) -> int:
    """One that would need rounding is not read."""
    is_negative = data[start] == MINUS
    digits, count, decimals, at = _fixed_point(data, start + is_negative, end, point)
    if at != end or not 0 < count <= 17 or not 0 <= scale - decimals <= 18:
        return NOT_READ
    room = precision - scale + decimals
    if count > room and digits >= POWERS_OF_TEN[room]:
        return NOT_READ
    return (-digits if is_negative else digits) << SHIFT_BITS | (scale - decimals)


@kernel
def widen_decimals(values: Int64s, wide: Int64s) -> int:
    """Turn what `read_decimal` gave into Arrow's two words for each."""
    for row in range(len(values)):
        digits, factor = values[row] >> SHIFT_BITS, POWERS_OF_TEN[values[row] & ((1 << SHIFT_BITS) - 1)]
        wide[2 * row] = digits * factor
        wide[2 * row + 1] = high_product(digits, factor) - (factor if digits < 0 else 0)
    return 0


def read_double(data: Bytes, start: int, end: int, point: int) -> int:
    """Return the bits of the nearest double."""
    sign = _SIGN if data[start] == MINUS else 0
    start += sign != 0
    digits, count, decimals, at = _fixed_point(data, start, end, point)
    power = -decimals
    if count == 0 or (count > 18 and count - _leading_zero_digits(data, start, at, point) > 18):
        return NOT_READ
    if at < end:
        if data[at] | _LOWER_CASE != _EXPONENT or not 2 <= end - at <= 5:
            return NOT_READ
        first = at + 1 + (data[at + 1] == MINUS or data[at + 1] == PLUS)
        exponent, after = leading_digits(data, first, end, 0)
        if after != end or after == first:
            return NOT_READ
        power += -exponent if data[at + 1] == MINUS else exponent
    if digits < 2**53 and -22 <= power <= 22:
        # Both are exact as doubles, so there is one rounding.
        return sign | bits_of(digits / _EXACT_POWERS[-power] if power < 0 else digits * _EXACT_POWERS[power])
    bits = _nearest_double(digits, power)
    return NOT_READ if bits == NOT_READ else sign | bits


def read_real(data: Bytes, start: int, end: int, point: int) -> int:
    """Return the bits of a double, if the real that is nearest to that is surely the nearest to the text."""
    bits = read_double(data, start, end, point)
    is_halfway = bits & (2**29 - 1) == 2**28
    is_normal = 1023 - 126 <= (bits >> 52 & 2047) < 1023 + 127
    return bits if (is_normal and not is_halfway) or bits << 1 == 0 else NOT_READ


@outlined
def _leading_zero_digits(data: Bytes, start: int, end: int, point: int) -> int:
    count = 0
    while start < end and (data[start] == ZERO or data[start] == point):
        count += data[start] == ZERO
        start += 1
    return count


@outlined
def _nearest_double(digits: int, power: int) -> int:
    """Eisel and Lemire's method, with the leading word of the power alone. It gives up where the rest could matter."""
    if digits == 0 or abs(power) > _FURTHEST_POWER:
        return NOT_READ
    shift = leading_zeros(digits)
    digits, factor = digits << shift, _LEADING_BITS[power + _FURTHEST_POWER]
    high, low = high_product(digits, factor), digits * factor
    spare = 10 if high < 0 else 9
    mantissa, rest = shift_right(high, spare), high & ((1 << spare) - 1)
    may_carry = rest == (1 << spare) - 1 and is_below(low + digits, digits)
    if may_carry or (rest == 0 and low == 0):
        return NOT_READ
    # 217706 / 2**16 is log2(10). A mantissa that is rounded up to the next power of two carries into the exponent.
    exponent = (217706 * power >> 16) + 1023 + 54 + spare - shift
    return ((exponent - 1) << 52) + ((mantissa + 1) >> 1)
