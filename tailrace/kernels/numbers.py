"""Numbers from their usual spellings. Each function reads `data[start:end]`, and returns NOT_READ for any other."""

import numpy as np

from tailrace.kernels.calling import kernel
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
    wrapping_add,
)

NOT_READ = -(2**63) + 1
"""No value that is read here has these bits."""
POWERS_OF_TEN = np.array([10**power for power in range(19)])
MINUS, PLUS, ZERO = b"-+0"
_LOWER_CASE, _EXPONENT = 32, ord("e")
_ZEROS = int.from_bytes(b"00000000")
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


def leading_digits(data: Bytes, start: int, end: int, value: int) -> tuple[int, int]:
    """Append to `value` the digits from `start` on. Return it, and where they end. Past 18 digits it is of no use."""
    while True:
        word = word_at(data, start) ^ _ZEROS
        others = (wrapping_add(word, 0x0606060606060606) | word) & ~0x0F0F0F0F0F0F0F0F
        count = min(trailing_zeros(others) >> 3, end - start)
        if count <= 0:
            return value, start
        # With the last digit in the highest byte, three products add up the pairs, the fours and all eight.
        word <<= 64 - 8 * count
        word = shift_right(word * (1 + (10 << 8)), 8) & 0x00FF00FF00FF00FF
        word = shift_right(word * (1 + (100 << 16)), 16) & 0x0000FFFF0000FFFF
        value = wrapping_add(value * POWERS_OF_TEN[count], shift_right(word * (1 + (10000 << 32)), 32))
        start += count
        if count < 8:
            return value, start


def read_integer(data: Bytes, start: int, end: int, largest: int) -> int:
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
    start += is_negative
    digits, at = leading_digits(data, start, end, 0)
    whole, decimals = at - start, 0
    if at < end and data[at] == point:
        digits, after = leading_digits(data, at + 1, end, digits)
        decimals, at = after - at - 1, after
    if at != end or not 0 < whole + decimals <= 17 or not 0 <= scale - decimals <= 18:
        return NOT_READ
    room = precision - scale + decimals
    if room < 18 and digits >= POWERS_OF_TEN[room]:
        return NOT_READ
    return (-digits if is_negative else digits) << SHIFT_BITS | (scale - decimals)


@kernel
def widen_decimals(values: Int64s, wide: Int64s) -> int:
    """Turn what `read_decimal` gave into Arrow's two words for each."""
    for row in range(len(values)):
        digits, factor = values[row] >> SHIFT_BITS, POWERS_OF_TEN[values[row] & ((1 << SHIFT_BITS) - 1)]
        wide[2 * row] = digits * factor
        wide[2 * row + 1] = wrapping_add(high_product(digits, factor), -factor if digits < 0 else 0)
    return 0


def read_double(data: Bytes, start: int, end: int, point: int) -> int:
    """Return the bits of the nearest double."""
    sign = _SIGN if data[start] == MINUS else 0
    start += sign != 0
    digits, at = leading_digits(data, start, end, 0)
    count, power = at - start, 0
    if at < end and data[at] == point:
        digits, after = leading_digits(data, at + 1, end, digits)
        power, at = at + 1 - after, after
        count -= power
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
    bits = _nearest_double_slowly(digits, power)
    return NOT_READ if bits == NOT_READ else sign | bits


def read_real(data: Bytes, start: int, end: int, point: int) -> int:
    """Return the bits of a double, if the real that is nearest to that is surely the nearest to the text."""
    bits = read_double(data, start, end, point)
    is_halfway = bits & (2**29 - 1) == 2**28
    is_normal = 1023 - 126 <= (bits >> 52 & 2047) < 1023 + 127
    return bits if (is_normal and not is_halfway) or bits << 1 == 0 else NOT_READ


def _leading_zero_digits(data: Bytes, start: int, end: int, point: int) -> int:
    count = 0
    while start < end and (data[start] == ZERO or data[start] == point):
        count += data[start] == ZERO
        start += 1
    return count


def _nearest_double_slowly(digits: int, power: int) -> int:
    """Eisel and Lemire's method, with the leading word of the power alone. It gives up where the rest could matter."""
    if digits == 0 or abs(power) > _FURTHEST_POWER:
        return NOT_READ
    shift = leading_zeros(digits)
    digits, factor = digits << shift, _LEADING_BITS[power + _FURTHEST_POWER]
    high, low = high_product(digits, factor), digits * factor
    spare = 10 if high < 0 else 9
    mantissa, rest = shift_right(high, spare), high & ((1 << spare) - 1)
    may_carry = rest == (1 << spare) - 1 and is_below(wrapping_add(low, digits), digits)
    if may_carry or (rest == 0 and low == 0):
        return NOT_READ
    # 217706 / 2**16 is log2(10). A mantissa that is rounded up to the next power of two carries into the exponent.
    exponent = (217706 * power >> 16) + 1023 + 54 + spare - shift
    return ((exponent - 1) << 52) + ((mantissa + 1) >> 1)
