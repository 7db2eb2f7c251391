"""Plain numerics as limbs at fixed places, which can be summed each on its own. All limbs have the value's sign.

`limbs` has a line for each place, from the lowest on, of which `decimal_limbs` are after the point.
"""

from tailrace.kernels.calling import kernel
from tailrace.kernels.numeric_keys import BASE, LIMB_DIGITS, digits_between, parts, store
from tailrace.kernels.primitives import Bytes, Int32s, Int64s


@kernel
def split(offsets: Int32s, keys: Bytes, decimal_limbs: int, limbs: Int64s, outside: Bytes) -> int:
    """`limbs` and `outside` start as zeros. A value that the places cannot hold, or is not finite, is `outside`."""
    count = len(outside)
    width = len(limbs) // max(count, 1)
    for row in range(count):
        if offsets[row + 1] - offsets[row] < 2:
            continue
        value = parts(offsets, keys, row)
        length = value[1] + LIMB_DIGITS * decimal_limbs
        if length > LIMB_DIGITS * width or length < value[3]:
            outside[row] = 1
            continue
        for place in range((length - value[3]) >> 3, (length + LIMB_DIGITS - 1) >> 3):
            after = length - LIMB_DIGITS * place
            limbs[place * count + row] = value[0] * digits_between(keys, value, after - LIMB_DIGITS, after)
    return 0


@kernel
def join(limbs: Int64s, decimal_limbs: int, z: Int64s, offsets: Int32s, keys: Bytes) -> int:
    """Make keys of sums of limbs. `z` is scratch, with two limbs more than a value has."""
    count, width = len(offsets) - 1, len(z) - 2
    at = offsets[0] = 0
    for row in range(count):
        sign = 1
        if _carried(limbs, row, count, sign, z) < 0:
            sign = -1
            _carried(limbs, row, count, sign, z)
        at = store(sign, z, width + 2, LIMB_DIGITS * decimal_limbs, keys, at)
        if at < 0:
            return at
        offsets[row + 1] = at
    return at


def _carried(limbs: Int64s, row: int, count: int, sign: int, z: Int64s) -> int:
    """Return what is carried out of the top, which is negative if the total is."""
    carry = 0
    for place in range(len(z)):
        carry += sign * limbs[place * count + row] if place < len(z) - 2 else 0
        z[place], carry = carry % BASE, carry // BASE
    return carry


@kernel
def extreme_rows(codes: Int64s, offsets: Int32s, keys: Bytes, scales: Int64s, sign: int, rows: Int64s) -> int:
    """Find each group's row with the greatest key and scale, or if `sign` is -1 the least. `rows` start as -1."""
    for row in range(len(codes)):
        best = rows[codes[row]]
        if best < 0 or sign * (_compared(offsets, keys, row, best) or scales[row] - scales[best]) > 0:
            rows[codes[row]] = row
    return 0


def _compared(offsets: Int32s, keys: Bytes, a: int, b: int) -> int:
    a_size, b_size = offsets[a + 1] - offsets[a], offsets[b + 1] - offsets[b]
    for place in range(min(a_size, b_size)):
        if keys[offsets[a] + place] != keys[offsets[b] + place]:
            return 1 if keys[offsets[a] + place] > keys[offsets[b] + place] else -1
    return int(a_size - b_size)
