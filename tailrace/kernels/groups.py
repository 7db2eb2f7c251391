"""Key codes, and aggregates by them. Keys get the codes 0, 1, 2 and so on, in the order that they first come.

A key is a word, its `prefix`, and a word or a text. So the codes of some columns are the prefix for one column more.
`slots` is a hash table of zeros, whose size is a power of two above the number of rows. A slot has a code plus one,
below the upper half of the key's hash. Senders do not know the `seed`, and so cannot choose keys that collide.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.primitives import Bytes, Floats, Int32s, Int64s, high_product, prefetch, shift_right, word_at

KEY_WORDS = 4
"""`keys` has these for each code: its first row, its prefix, and its word or the two that stand for its text."""
_ODD, _OTHER_ODD = 0x2D358DCCAA6C78A5, 0x4B33A62ED433D4A3
_LOWER_HALF = 2**32 - 1
_TOP_BIT = -(2**63)
_LONGEST_IN_WORDS = 15
_STRETCH = 32
"""Rows go in stretches, so that all their slots and keys are on their way from memory at once."""
_IN_CACHE = 8192


@kernel
def word_codes(prefix: Int64s, words: Int64s, seed: int, slots: Int64s, keys: Int64s, codes: Int64s) -> int:
    """Return how many keys there are."""
    count = 0
    for first in range(0, len(codes), _STRETCH):
        after = min(first + _STRETCH, len(codes))
        for row in range(first, after):
            codes[row] = _mixed(_mixed(seed, prefix[row]), words[row])
        _fetch(codes, first, after if count > _IN_CACHE else first, slots, keys)
        for row in range(first, after):
            codes[row], _ = _find(codes[row], codes[row], row, prefix[row], words[row], 0, slots, keys, count)
            count += codes[row] == count
    return count


@kernel
def text_codes(
    prefix: Int64s, offsets: Int32s, text: Bytes, seed: int, slots: Int64s, keys: Int64s, codes: Int64s
) -> int:
    count = 0
    for first in range(0, len(codes), _STRETCH):
        after = min(first + _STRETCH, len(codes))
        for row in range(first, after):
            head, tail = _as_words(text, offsets[row], offsets[row + 1] - offsets[row], seed)
            codes[row] = _mixed(_mixed(_mixed(seed, prefix[row]), tail), head)
        _fetch(codes, first, after if count > _IN_CACHE else first, slots, keys)
        for row in range(first, after):
            start, size = offsets[row], offsets[row + 1] - offsets[row]
            head, tail = _as_words(text, start, size, seed)
            code, slot = _find(codes[row], codes[row], row, prefix[row], head, tail, slots, keys, count)
            while size > _LONGEST_IN_WORDS and not _is_text_of(keys[KEY_WORDS * code], offsets, text, start, size):
                code, slot = _find(codes[row], slot + 1, row, prefix[row], head, tail, slots, keys, count)
            codes[row], count = code, count + (code == count)
    return count


def _find(
    hashed: int, slot: int, row: int, prefix: int, head: int, tail: int, slots: Int64s, keys: Int64s, count: int
) -> tuple[int, int]:
    """Return the code of these words, which is `count` if they are new, and their slot. Look from `slot` on."""
    while True:
        slot &= len(slots) - 1
        if not slots[slot]:
            slots[slot], key = hashed & ~_LOWER_HALF | count + 1, KEY_WORDS * count
            keys[key], keys[key + 1], keys[key + 2], keys[key + 3] = row, prefix, head, tail
            return count, slot
        code = (slots[slot] ^ (hashed & ~_LOWER_HALF)) - 1
        if 0 <= code < count:
            key = KEY_WORDS * code
            if not (keys[key + 3] ^ tail | keys[key + 2] ^ head | keys[key + 1] ^ prefix):
                return code, slot
        slot += 1


def _fetch(hashes: Int64s, first: int, after: int, slots: Int64s, keys: Int64s) -> None:
    for row in range(first, after):
        prefetch(keys, KEY_WORDS * ((slots[hashes[row] & (len(slots) - 1)] & _LOWER_HALF) - 1))


def _mixed(hash_so_far: int, word: int) -> int:
    """The two halves of a product, as in wyhash."""
    factor = hash_so_far ^ word ^ _OTHER_ODD
    return factor * _ODD ^ high_product(factor, _ODD)


def _as_words(text: Bytes, start: int, size: int, seed: int) -> tuple[int, int]:
    """Short text is whole in two words, with its size. Longer text has a hash in the second, which is negative."""
    if size < 8:
        return _leading(text, start, size), size << 56
    if size <= _LONGEST_IN_WORDS:
        return word_at(text, start), _leading(text, start + 8, size - 8) | size << 56
    for at in range(start + 8, start + size - 8, 8):
        seed = _mixed(seed, word_at(text, at))
    return word_at(text, start), _mixed(seed + size, word_at(text, start + size - 8)) | -(2**63)


def _leading(text: Bytes, start: int, size: int) -> int:
    return word_at(text, start) & ((1 << (8 * size)) - 1)


@outlined
def _is_text_of(row: int, offsets: Int32s, text: Bytes, start: int, size: int) -> bool:
    other, differences = offsets[row], offsets[row + 1] - offsets[row] - size
    for place in range(8, size - 8, 8):
        differences |= word_at(text, start + place) ^ word_at(text, other + place)
    return not differences | word_at(text, start + size - 8) ^ word_at(text, other + size - 8)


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
        totals[codes[row]] = after = before + values[row]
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


@kernel
def least_wide_rows(codes: Int64s, words: Int64s, flip: int, rows: Int64s) -> int:
    """Likewise for values of two words, the lower first. With a `flip` of -1 and not 0, it finds the greatest."""
    # The lower word has no sign, so its top bit is flipped to make it sort as if it had.
    low_flip = flip ^ _TOP_BIT
    for row in range(len(codes)):
        best = rows[codes[row]]
        if best >= 0:
            high, best_high = words[2 * row + 1] ^ flip, words[2 * best + 1] ^ flip
            if high > best_high or (high == best_high and words[2 * row] ^ low_flip >= words[2 * best] ^ low_flip):
                continue
        rows[codes[row]] = row
    return 0
