"""A plain numeric's key: ASCII text that is equal for equal values, and sorts as they do. It is stored.

    two characters   a code of 12 bits, six in each, added to "0"
    the digits       from the first to the last that is not zero

The value is 0.digits times ten to an exponent. The code is ZERO_CODE for zero, and otherwise that plus or minus
MOST_DIGITS + 1 + exponent. A negative value has each digit taken from nine, and "~" after the last.

Arithmetic is done on limbs: integers below BASE, with the lowest first.
"""

from tailrace.kernels.calling import kernel
from tailrace.kernels.numbers import POWERS_OF_TEN, ZERO, short_number
from tailrace.kernels.primitives import Bytes, Int32s, Int64s, put_word, shift_right, trailing_zeros, word_at

MOST_DIGITS = 1000
"""Before the point, and likewise after it."""
MINUS_INFINITY, ZERO_CODE, INFINITY, NAN = 1, 2048, 4094, 4095
LIMB_DIGITS = 8
BASE = 10**LIMB_DIGITS
NO_ROOM, TOO_LARGE, ZERO_DIVISOR, NOT_SHORT = -1, -2, -3, -4
"""What a kernel that writes keys returns in place of their size."""
SPARE = 32
"""The room that a key needs besides its digits."""
_END = ord("~")
_ZEROS = ZERO * 0x0101010101010101


def code_at(keys: Bytes, at: int) -> int:
    return int((keys[at] - ZERO) << 6 | (keys[at + 1] - ZERO))


def put_code(code: int, keys: Bytes, at: int) -> int:
    keys[at], keys[at + 1] = ZERO + (code >> 6), ZERO + (code & 63)
    return at + 2


def parts(offsets: Int32s, keys: Bytes, row: int) -> tuple[int, int, int, int]:
    """Return a finite value's sign and exponent, where its digits start, and how many they are."""
    start = offsets[row] + 2
    code, count = code_at(keys, start - 2) - ZERO_CODE, offsets[row + 1] - start
    if code < 0:
        return -1, -code - MOST_DIGITS - 1, start, count - 1
    return (1, code - MOST_DIGITS - 1, start, count) if code else (0, 0, start, 0)


def digits_between(keys: Bytes, value: tuple[int, int, int, int], first: int, after: int) -> int:
    """Return up to eight of a value's digits as a number. Places outside those that it has are zeros."""
    sign, _, start, count = value
    low, high = max(first, 0), min(after, count)
    if high <= low:
        return 0
    number = short_number(word_at(keys, start + low), high - low)
    return int((POWERS_OF_TEN[high - low] - 1 - number if sign < 0 else number) * POWERS_OF_TEN[after - high])


def load(keys: Bytes, value: tuple[int, int, int, int], scale: int, limbs: Int64s) -> int:
    """Make limbs of the magnitude times ten to the `scale`, without any fraction. Return how many they are."""
    after, size = value[1] + scale if value[0] else 0, 0
    while after > 0:
        limbs[size] = digits_between(keys, value, after - LIMB_DIGITS, after)
        after, size = after - LIMB_DIGITS, size + 1
    return size


def trimmed(limbs: Int64s, size: int) -> int:
    while size > 0 and limbs[size - 1] == 0:
        size -= 1
    return size


def store(sign: int, limbs: Int64s, size: int, scale: int, keys: Bytes, at: int) -> int:
    """The reverse of `load`. Like those below, it returns where the key ends."""
    size = trimmed(limbs, size)
    if at + LIMB_DIGITS * size + SPARE > len(keys):
        return NO_ROOM
    if size == 0:
        return put_code(ZERO_CODE, keys, at)
    end = _put_leading(limbs[size - 1], keys, at + 2)
    for index in range(size - 2, -1, -1):
        end = _put_limb(limbs[index], keys, end)
    return finish(sign, end - at - 2 - scale, keys, at, end)


def store_word(word: int, scale: int, keys: Bytes, at: int) -> int:
    """Likewise for a value that is one word, with its sign."""
    number = abs(word)
    if at + 19 + SPARE > len(keys):
        return NO_ROOM
    if number == 0:
        return put_code(ZERO_CODE, keys, at)
    if number < BASE:
        end = _put_leading(number, keys, at + 2)
    elif number < BASE * BASE:
        end = _put_limb(number % BASE, keys, _put_leading(number // BASE, keys, at + 2))
    else:
        end = _put_leading(number // (BASE * BASE), keys, at + 2)
        end = _put_limb(number % BASE, keys, _put_limb(number // BASE % BASE, keys, end))
    return finish(-1 if word < 0 else 1, end - at - 2 - scale, keys, at, end)


def finish(sign: int, exponent: int, keys: Bytes, at: int, end: int) -> int:
    """Make a key of digits that lie from two bytes after `at` to `end`. The first is not zero."""
    if exponent > MOST_DIGITS:
        return TOO_LARGE
    while keys[end - 1] == ZERO:
        end -= 1
    put_code(ZERO_CODE + sign * (MOST_DIGITS + 1 + exponent), keys, at)
    if sign > 0:
        return end
    for place in range(at + 2, end):
        keys[place] = 2 * ZERO + 9 - keys[place]
    keys[end] = _END
    return end + 1


@kernel
def keys_of_words(words: Int64s, scale: int, offsets: Int32s, keys: Bytes) -> int:
    """Each value is its word over ten to the `scale`. None is the lowest integer."""
    at = offsets[0] = 0
    for row in range(len(words)):
        at = store_word(words[row], scale, keys, at)
        if at < 0:
            return at
        offsets[row + 1] = at
    return at


@kernel
def read_codes(offsets: Int32s, keys: Bytes, codes: Int64s) -> int:
    """A NULL may have no key, and counts as zero."""
    for row in range(len(codes)):
        codes[row] = code_at(keys, offsets[row]) if offsets[row + 1] > offsets[row] else ZERO_CODE
    return 0


def _spread(limb: int) -> int:
    """Return a limb's digits, one in each byte, with the first in the lowest. Each step halves every group."""
    fours = limb // 10_000 | (limb % 10_000) << 32
    upper = fours * 10486 >> 20 & 0x7F0000007F
    pairs = upper | (fours - 100 * upper) << 16
    tens = pairs * 103 >> 10 & 0x000F000F000F000F
    return tens | (pairs - 10 * tens) << 8


def _put_limb(limb: int, keys: Bytes, at: int) -> int:
    put_word(keys, at, _spread(limb) + _ZEROS)
    return at + LIMB_DIGITS


def _put_leading(limb: int, keys: Bytes, at: int) -> int:
    digits = _spread(limb)
    zeros = trailing_zeros(digits) >> 3
    put_word(keys, at, shift_right(digits, 8 * zeros) + _ZEROS)
    return at + LIMB_DIGITS - zeros
