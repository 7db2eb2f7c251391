"""Exact arithmetic on the keys of plain numerics, by the methods that are taught at school.

The caller settles each result's scale, and leaves out of `wanted` the rows with a NULL or a value that is not finite.
Those get zero. `x`, `y` and `z` are scratch, of LIMBS each.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.numeric_keys import (
    BASE,
    LIMB_DIGITS,
    MOST_DIGITS,
    NOT_SHORT,
    ZERO_DIVISOR,
    digits_between,
    load,
    parts,
    store,
    store_word,
    trimmed,
)
from tailrace.kernels.primitives import Bytes, Int32s, Int64s

ADD, SUBTRACT, MULTIPLY, DIVIDE, DIVIDE_DOWN, REMAINDER = range(6)
NEAREST, DOWN, FLOOR, CEILING = range(4)
"""The ways to round. NEAREST takes a half away from zero, and DOWN is towards zero."""
LIMBS = 4 * MOST_DIGITS // LIMB_DIGITS + 8
SHORT_FACTOR = 10**10
_QUOTIENT_DIGITS = 16


@kernel
def calculate(
    operation: int,
    a_offsets: Int32s,
    a_keys: Bytes,
    b_offsets: Int32s,
    b_keys: Bytes,
    wanted: Bytes,
    scales: Int64s,
    x: Int64s,
    y: Int64s,
    z: Int64s,
    offsets: Int32s,
    keys: Bytes,
) -> int:
    at = offsets[0] = 0
    for row in range(len(scales)):
        sign = size = scale = 0
        if wanted[row]:
            a, b = parts(a_offsets, a_keys, row), parts(b_offsets, b_keys, row)
            # With these scales, each is a whole number.
            a_scale, b_scale, sign = a[3] - a[1], b[3] - b[1], a[0] * b[0]
            if operation == MULTIPLY and max(a[3], b[3]) <= LIMB_DIGITS:
                product = digits_between(a_keys, a, 0, a[3]) * digits_between(b_keys, b, 0, b[3])
                offsets[row + 1] = at = store_word(sign * product, a_scale + b_scale, keys, at)
                if at < 0:
                    return at
                continue
            if operation == MULTIPLY:
                size = _multiply(x, load(a_keys, a, a_scale, x), y, load(b_keys, b, b_scale, y), z)
                scale = a_scale + b_scale
            elif operation <= SUBTRACT:
                scale, b_sign = max(a_scale, b_scale), b[0] if operation == ADD else -b[0]
                sign, size = _add(a[0], x, load(a_keys, a, scale, x), b_sign, y, load(b_keys, b, scale, y), z)
            elif b[0] == 0:
                return ZERO_DIVISOR
            elif operation == REMAINDER:
                scale, sign = max(a_scale, b_scale), a[0]
                size = _remainder(x, load(a_keys, a, scale, x), y, load(b_keys, b, scale, y), z)
            else:
                scale, guard = scales[row], int(operation == DIVIDE)
                size = _divide(x, load(a_keys, a, b_scale + scale + guard, x), y, load(b_keys, b, b_scale, y), z)
                size = _without_last_digit(z, size, 5) if guard else size
        at = store(sign, z, size, scale, keys, at)
        if at < 0:
            return at
        offsets[row + 1] = at
    return at


@kernel
def multiply_by_words(a_offsets: Int32s, a_keys: Bytes, words: Int64s, scale: int, offsets: Int32s, keys: Bytes) -> int:
    """A short way for a price times a quantity. Each word is over ten to the `scale`, and below SHORT_FACTOR."""
    at = offsets[0] = 0
    for row in range(len(words)):
        product = product_scale = 0
        if a_offsets[row + 1] > a_offsets[row]:
            a = parts(a_offsets, a_keys, row)
            if a[3] > LIMB_DIGITS or a[1] > MOST_DIGITS:
                return NOT_SHORT
            product, product_scale = a[0] * digits_between(a_keys, a, 0, a[3]) * words[row], a[3] - a[1] + scale
        at = store_word(product, product_scale, keys, at)
        if at < 0:
            return at
        offsets[row + 1] = at
    return at


@kernel
def round_keys(
    way: int, a_offsets: Int32s, a_keys: Bytes, wanted: Bytes, places: Int64s, z: Int64s, offsets: Int32s, keys: Bytes
) -> int:
    """Round each to so many decimal `places`, which may be negative."""
    at = offsets[0] = 0
    for row in range(len(places)):
        sign = size = scale = 0
        if wanted[row]:
            a = parts(a_offsets, a_keys, row)
            sign, scale = a[0], min(places[row], a[3] - a[1])
            goes_up = scale < a[3] - a[1] and way == (CEILING if sign > 0 else FLOOR)
            size = _without_last_digit(z, load(a_keys, a, scale + 1, z), 5 if way == NEAREST else 10 * goes_up)
        at = store(sign, z, size, scale, keys, at)
        if at < 0:
            return at
        offsets[row + 1] = at
    return at


@kernel
def quotient_scales(
    a_offsets: Int32s, a_keys: Bytes, b_offsets: Int32s, b_keys: Bytes, wanted: Bytes, scales: Int64s
) -> int:
    """Raise each scale so that the quotient has 16 digits, as PostgreSQL estimates that from groups of four."""
    for row in range(len(scales)):
        if wanted[row]:
            a_weight, a_group = _leading_group(a_keys, parts(a_offsets, a_keys, row))
            b_weight, b_group = _leading_group(b_keys, parts(b_offsets, b_keys, row))
            weight = a_weight - b_weight - (a_group <= b_group)
            scales[row] = min(max(scales[row], _QUOTIENT_DIGITS - 4 * weight), MOST_DIGITS)
    return 0


def _leading_group(keys: Bytes, value: tuple[int, int, int, int]) -> tuple[int, int]:
    if value[0] == 0:
        return 0, 0
    return (value[1] - 1) >> 2, digits_between(keys, value, 0, ((value[1] - 1) & 3) + 1)


def _add(x_sign: int, x: Int64s, x_size: int, y_sign: int, y: Int64s, y_size: int, z: Int64s) -> tuple[int, int]:
    """Return the sign and the size of the sum in `z`."""
    size = max(x_size, y_size)
    for index in range(size):
        z[index] = (x_sign * x[index] if index < x_size else 0) + (y_sign * y[index] if index < y_size else 0)
    # No limb is as large as the base, or else all have one sign. So the highest decides.
    size = trimmed(z, size)
    sign, carry = -1 if size and z[size - 1] < 0 else 1, 0
    for index in range(size):
        total = sign * z[index] + carry
        carry = int(total >= BASE) - int(total < 0)
        z[index] = total - carry * BASE
    z[size] = carry
    return sign, size + 1


def _multiply(x: Int64s, x_size: int, y: Int64s, y_size: int, z: Int64s) -> int:
    """A column of the longest product adds up to less than a word holds."""
    carry = 0
    for column in range(x_size + y_size):
        for index in range(max(0, column - y_size + 1), min(x_size, column + 1)):
            carry += x[index] * y[column - index]
        z[column], carry = carry % BASE, carry // BASE
    return x_size + y_size


def _scale_up(limbs: Int64s, size: int, factor: int) -> None:
    """It writes one limb more."""
    carry = 0
    for index in range(size):
        carry += limbs[index] * factor
        limbs[index], carry = carry % BASE, carry // BASE
    limbs[size] = carry


@outlined
def _divide(x: Int64s, x_size: int, y: Int64s, y_size: int, z: Int64s) -> int:
    """Long division, after Knuth's Algorithm D. The quotient goes to `z`. `x` is left with the remainder, scaled up."""
    # With the divisor's top limb at half the base or more, a guess from the top limbs is at most 2 too large.
    factor = BASE // (y[y_size - 1] + 1)
    _scale_up(x, x_size, factor)
    _scale_up(y, y_size, factor)
    for place in range(x_size - y_size, -1, -1):
        top = place + y_size
        guess, carry = min((x[top] * BASE + x[top - 1]) // y[y_size - 1], BASE - 1), 0
        for index in range(y_size):
            carry += x[place + index] - guess * y[index]
            x[place + index], carry = carry % BASE, carry // BASE
        x[top] += carry
        while x[top] < 0:
            guess, carry = guess - 1, 0
            for index in range(y_size):
                carry += x[place + index] + y[index]
                x[place + index], carry = carry % BASE, carry // BASE
            x[top] += carry
        z[place] = guess
    return max(x_size - y_size + 1, 0)


@outlined
def _remainder(x: Int64s, x_size: int, y: Int64s, y_size: int, z: Int64s) -> int:
    factor, rest = BASE // (y[y_size - 1] + 1), 0
    _divide(x, x_size, y, y_size, z)
    for index in range(x_size, -1, -1):
        rest = rest * BASE + x[index]
        z[index], rest = rest // factor, rest % factor
    return x_size + 1


def _without_last_digit(limbs: Int64s, size: int, added: int) -> int:
    """Add a little, and divide by ten."""
    limbs[size], index = 0, 0
    limbs[0] += added
    while limbs[index] >= BASE:
        limbs[index] -= BASE
        limbs[index + 1] += 1
        index += 1
    for index in range(size):
        limbs[index] = limbs[index] // 10 + limbs[index + 1] % 10 * (BASE // 10)
    limbs[size] //= 10
    return size + 1
