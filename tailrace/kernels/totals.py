"""Exact sums of any size. A total is a line of `width` limbs, the lowest first, in a `base` of at most 2**30."""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Floats, Int64s, leading_zeros

BITS = 30
_CROWDED = 2**61


@kernel
def add_terms(
    lines: Int64s, places: Int64s, limbs: Int64s, weights: Int64s, base: int, width: int, totals: Int64s
) -> int:
    """Add each term, times its weight, to its line from its place on. `limbs` has a line for each limb of the terms."""
    count = len(lines)
    for term in range(count):
        at, weight = lines[term] * width + places[term], abs(weights[term])
        while weight:
            digit, weight = (weight, 0) if weight < base else (weight % base, weight // base)
            digit = -digit if weights[term] < 0 else digit
            for limb in range(len(limbs) // count):
                totals[at + limb] += limbs[limb * count + term] * digit
                if abs(totals[at + limb]) > _CROWDED:
                    totals[at + limb + 1] += totals[at + limb] // base
                    totals[at + limb] %= base
            at += 1
    return 0


@kernel
def run_totals(firsts: Int64s, base: int, width: int, totals: Int64s) -> int:
    """Add to each line those before it, back to its `firsts`. Then a line's limbs all have its sign."""
    for line in range(len(firsts)):
        start = line * width
        for limb in range(start, start + width if firsts[line] < line else start):
            totals[limb] += totals[limb - width]
        if _carried(totals, start, width, base, 1) < 0:
            _carried(totals, start, width, base, -1)
            for limb in range(start, start + width):
                totals[limb] = -totals[limb]
    return 0


def _carried(totals: Int64s, start: int, width: int, base: int, sign: int) -> int:
    """Multiply a line by `sign`. Return its top limb, which alone can be negative."""
    carry = 0
    for limb in range(start, start + width - 1):
        carry += sign * totals[limb]
        if 0 <= carry < base:
            totals[limb], carry = carry, 0
        elif base == 1 << BITS:
            totals[limb], carry = carry & (base - 1), carry >> BITS
        else:
            totals[limb], carry = carry % base, carry // base
    totals[start + width - 1] = sign * totals[start + width - 1] + carry
    return int(totals[start + width - 1])


@kernel
def add_products(a: Int64s, b: Int64s, count: int, sign: int, totals: Int64s) -> int:
    """For `count` lines of binary limbs, add `sign` times a times b."""
    a_width, b_width, width = len(a) // count, len(b) // count, len(totals) // count
    for line in range(count):
        for i in range(a_width):
            for j in range(b_width if a[line * a_width + i] else 0):
                product = sign * a[line * a_width + i] * b[line * b_width + j]
                totals[line * width + i + j] += product & ((1 << BITS) - 1)
                totals[line * width + i + j + 1] += product >> BITS
    return 0


@kernel
def round_totals(totals: Int64s, width: int, fractions: Floats, exponents: Int64s) -> int:
    """Round lines of binary limbs to the nearest `fractions * 2**exponents`."""
    for line in range(len(fractions)):
        top, exponent, is_negative = 0, 0, False
        for limb in range(width - 1, -1, -1):
            value = totals[line * width + limb]
            is_negative |= value < 0
            taken = min(BITS, leading_zeros(top) - 2)
            rest = abs(value) & ((1 << (BITS - taken)) - 1)
            # Bits that do not fit show in the last one, which is all that rounding needs of them.
            top = top << taken | abs(value) >> (BITS - taken) | (rest != 0)
            exponent += BITS - taken
        fractions[line], exponents[line] = float(-top if is_negative else top), exponent
    return 0
