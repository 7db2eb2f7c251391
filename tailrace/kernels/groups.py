"""Key codes, and aggregates by them. Keys get the codes 0, 1, 2 and so on, in the order that they first come.

A key is a word, its `prefix`, and a word or a text. So the codes of some columns are the prefix for one column more.
`slots` is a hash table of zeros, whose size is a power of two above the number of `keys`. It holds codes plus one.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.primitives import Bytes, Floats, Int32s, Int64s, high_product, shift_right, word_at, wrapping_add

KEY_WORDS = 4
"""`keys` has these for each code: its first row, its prefix, its word or its first eight bytes, and its text's size."""
_ODD, _OTHER_ODD = 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3


@kernel
def word_codes(prefix: Int64s, words: Int64s, seed: int, slots: Int32s, keys: Int64s, codes: Int64s) -> int:
    """Return how many keys there are, or -1 if they do not fit. The secret `seed` keeps collisions rare."""
    count = 0
    for row in range(len(codes)):
        slot = _mixed(_mixed(seed, prefix[row]), words[row])
        while True:
            slot &= len(slots) - 1
            code = slots[slot] - 1
            if code < 0:
                if KEY_WORDS * count == len(keys):
                    return -1
                code, count, slots[slot] = count, count + 1, count + 1
                keys[KEY_WORDS * code], keys[KEY_WORDS * code + 1] = row, prefix[row]
                keys[KEY_WORDS * code + 2] = words[row]
                break
            if keys[KEY_WORDS * code + 1] == prefix[row] and keys[KEY_WORDS * code + 2] == words[row]:
                break
            slot += 1
        codes[row] = code
    return count


@kernel
def text_codes(
    prefix: Int64s, offsets: Int32s, text: Bytes, seed: int, slots: Int32s, keys: Int64s, codes: Int64s
) -> int:
    count, previous, mixed_prefix = 0, 0, _mixed(seed, 0)
    for row in range(len(codes)):
        start, own = offsets[row], prefix[row]
        size = offsets[row + 1] - start
        head = _head(text, start, size)
        if own != previous:
            previous, mixed_prefix = own, _mixed(seed, own)
        slot = _mixed(mixed_prefix ^ size, head)
        if size > 8:
            slot = _with_tail(slot, text, start, size)
        while True:
            slot &= len(slots) - 1
            code = slots[slot] - 1
            key = KEY_WORDS * code
            if code < 0:
                if KEY_WORDS * count == len(keys):
                    return -1
                code, key, count, slots[slot] = count, KEY_WORDS * count, count + 1, count + 1
                keys[key], keys[key + 1], keys[key + 2], keys[key + 3] = row, own, head, size
                break
            is_alike = keys[key + 1] == own and keys[key + 2] == head and keys[key + 3] == size
            if is_alike and (size <= 8 or _have_equal_tails(text, start, offsets[keys[key]], size)):
                break
            slot += 1
        codes[row] = code
    return count


def _mixed(hash_so_far: int, word: int) -> int:
    """The two halves of a product, as in wyhash."""
    factor = hash_so_far ^ word ^ _OTHER_ODD
    return factor * _ODD ^ high_product(factor, _ODD)


def _head(text: Bytes, start: int, size: int) -> int:
    word = word_at(text, start)
    return word if size >= 8 else word & ((1 << (8 * size)) - 1)


@outlined
def _with_tail(hash_so_far: int, text: Bytes, start: int, size: int) -> int:
    for place in range(8, size, 8):
        hash_so_far = _mixed(hash_so_far, _head(text, start + place, size - place))
    return hash_so_far


@outlined
def _have_equal_tails(text: Bytes, one: int, other: int, size: int) -> bool:
    for place in range(8, size, 8):
        if _head(text, one + place, size - place) != _head(text, other + place, size - place):
            return False
    return True


@kernel
def count_rows(codes: Int64s, counts: Int64s) -> int:
    for row in range(len(codes)):
        counts[codes[row]] += 1
    return 0


@kernel
def add_floats(codes: Int64s, values: Floats, totals: Floats) -> int:
    for row in range(len(codes)):
        totals[codes[row]] += values[row]
    return 0


@kernel
def add_integers(codes: Int64s, values: Int64s, totals: Int64s) -> int:
    """Return 1 if a total has overflowed."""
    overflows = 0
    for row in range(len(codes)):
        before = totals[codes[row]]
        totals[codes[row]] = after = wrapping_add(before, values[row])
        overflows |= (before ^ after) & (values[row] ^ after)
    return shift_right(overflows, 63)


@kernel
def least_rows(codes: Int64s, values: Int64s, rows: Int64s) -> int:
    """Give each code the first of its rows with the least value. `rows` starts as -1."""
    for row in range(len(codes)):
        best = rows[codes[row]]
        if best < 0 or values[row] < values[best]:
            rows[codes[row]] = row
    return 0
