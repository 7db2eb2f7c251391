"""Sorting, searching and merging strings of bytes. String i is `data[starts[i]:ends[i]]`.

No string is the beginning of another that it is sorted with, so two that agree as far as both go are equal.
Output for strings has SLACK bytes more than it needs, so that they can be copied a word at a time.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.primitives import (
    Bytes,
    Int64s,
    is_below,
    prefetch,
    prefetch_bytes,
    put_word,
    shift_right,
    trailing_zeros,
    word_at,
)

SLACK = 8
_FEW = 48
# So many strings are searched for together, if those before them were more than _SPARSE entries apart.
_AT_ONCE, _SPARSE = 32, 12
_ODD_BYTES, _ODD_PAIRS = 0x00FF00FF00FF00FF, 0x0000FFFF0000FFFF


@kernel
def sort_strings(starts: Int64s, ends: Int64s, data: Bytes, order: Int64s, is_new: Bytes, scratch: Int64s) -> int:
    """Sort `order` stably, eight bytes at a time. `is_new` starts as zeros, and marks the first of equal strings.

    `scratch` has five lines as long as `order`, and 256 words more: the word at hand, room for the radix sort's words
    and rows, and for each stretch of strings that agree so far, where it ends and how far they agree.
    """
    size, low = len(order), 0
    after, depths = 3 * size, 4 * size
    if size:
        scratch[after], scratch[depths] = size, 0
    while low < size:
        high, depth = scratch[after + low], scratch[depths + low]
        if high - low == 1 or starts[order[low]] + depth >= ends[order[low]]:
            is_new[low], low = 1, high
            continue
        differences = 0
        for each in range(low, high):
            scratch[each] = _sorting_word(data, starts[order[each]] + depth, ends[order[each]])
            differences |= scratch[each] ^ scratch[low]
        if high - low < _FEW:
            _insertion_sort(scratch, order, low, high)
        elif differences:
            _radix_sort(scratch, order, low, high, differences)
        first = low
        for each in range(low + 1, high + 1):
            if each == high or scratch[each] != scratch[first]:
                scratch[after + first], scratch[depths + first], first = each, depth + 8, each
    return 0


def _sorting_word(data: Bytes, at: int, end: int) -> int:
    word = word_at(data, at)
    if end - at < 8:
        word &= (1 << (8 * (end - at))) - 1
    word = (word & _ODD_BYTES) << 8 | shift_right(word, 8) & _ODD_BYTES
    word = (word & _ODD_PAIRS) << 16 | shift_right(word, 16) & _ODD_PAIRS
    return word << 32 | shift_right(word, 32)


def _insertion_sort(words: Int64s, order: Int64s, low: int, high: int) -> None:
    for each in range(low + 1, high):
        word, row, at = words[each], order[each], each
        while at > low and is_below(word, words[at - 1]):
            words[at], order[at] = words[at - 1], order[at - 1]
            at -= 1
        words[at], order[at] = word, row


@outlined
def _radix_sort(scratch: Int64s, order: Int64s, low: int, high: int, differences: int) -> None:
    """A pass takes the eight bits from the lowest that is left in which any words differ."""
    size = len(order)
    counts = 5 * size
    while differences:
        shift = trailing_zeros(differences)
        differences &= ~(255 << shift)
        for digit in range(256):
            scratch[counts + digit] = 0
        for each in range(low, high):
            scratch[counts + (shift_right(scratch[each], shift) & 255)] += 1
        total = low
        for digit in range(256):
            scratch[counts + digit], total = total, total + scratch[counts + digit]
        for each in range(low, high):
            bucket = counts + (shift_right(scratch[each], shift) & 255)
            scratch[size + scratch[bucket]], scratch[2 * size + scratch[bucket]] = scratch[each], order[each]
            scratch[bucket] += 1
        for each in range(low, high):
            scratch[each], order[each] = scratch[size + each], scratch[2 * size + each]


def _compare(a: Bytes, a_start: int, a_end: int, b: Bytes, b_start: int, b_end: int) -> int:
    """Return a number with the sign of a - b, as far as both go."""
    length = min(a_end - a_start, b_end - b_start)
    for at in range(0, length, 8):
        differences = word_at(a, a_start + at) ^ word_at(b, b_start + at)
        if differences:
            place = at + (trailing_zeros(differences) >> 3)
            if place >= length:
                return 0
            return -1 if a[a_start + place] < b[b_start + place] else 1
    return 0


@kernel
def mark_new(starts: Int64s, ends: Int64s, data: Bytes, is_new: Bytes) -> int:
    """Mark each string that differs from the one before it."""
    for each in range(len(starts)):
        before = max(each - 1, 0)
        is_new[each] = each == 0 or _compare(data, starts[each], ends[each], data, starts[before], ends[before]) != 0
    return 0


@kernel
def find_prefixes(
    offsets: Int64s, run: Bytes, starts: Int64s, ends: Int64s, data: Bytes, lows: Int64s, highs: Int64s
) -> int:
    """Find the stretch of a sorted run that begins with each string. Return how many entries all stretches have."""
    total = low = before = 0
    for first in range(0, len(starts), _AT_ONCE):
        after, is_sorted = min(first + _AT_ONCE, len(starts)), True
        for each in range(max(first, 1), after):
            if _compare(data, starts[each], ends[each], data, starts[each - 1], ends[each - 1]) < 0:
                is_sorted = False
        is_sparse, before = is_sorted and low - before > _SPARSE * _AT_ONCE, low
        if is_sparse:
            high = _first_past(offsets, run, low, data, starts[after - 1], ends[after - 1], -1)
            _bisect_together(offsets, run, low, high, starts, ends, data, lows, first, after)
        for each in range(first, after):
            start, end = starts[each], ends[each]
            if not is_sparse:
                lows[each] = _first_past(offsets, run, low if is_sorted else 0, data, start, end, -1)
            low = lows[each]
            highs[each] = _first_past(offsets, run, low, data, start, end, 0)
            total += highs[each] - low
    return total


@outlined
def _bisect_together(
    offsets: Int64s,
    run: Bytes,
    low: int,
    high: int,
    starts: Int64s,
    ends: Int64s,
    data: Bytes,
    lows: Int64s,
    first: int,
    after: int,
) -> None:
    """Find the first entry, from `low` up to `high` itself, that is not below each of some strings.

    Each step of a search waits for memory twice. The searches take their steps together, so those waits overlap.
    """
    for each in range(first, after):
        lows[each] = low
    choices = high - low + 1
    while choices > 1:
        half = choices >> 1
        for each in range(first, after):
            prefetch_bytes(run, offsets[lows[each] + half - 1])
        choices -= half
        for each in range(first, after):
            at = lows[each] + half - 1
            lows[each] += half * (_compare(run, offsets[at], offsets[at + 1], data, starts[each], ends[each]) < 0)
            prefetch(offsets, lows[each] + (choices >> 1) - 1)


@outlined
def _first_past(offsets: Int64s, run: Bytes, low: int, data: Bytes, start: int, end: int, limit: int) -> int:
    """Return the first entry from `low` on whose comparison with a string is above `limit`. Steps double at first."""
    size, step = len(offsets) - 1, 1
    high = low
    while high < size and _compare(run, offsets[high], offsets[high + 1], data, start, end) <= limit:
        low, high, step = high + 1, min(high + step, size), 4 * step
    while low < high:
        middle = (low + high) >> 1
        if _compare(run, offsets[middle], offsets[middle + 1], data, start, end) <= limit:
            low = middle + 1
        else:
            high = middle
    return low


def _copy(data: Bytes, start: int, end: int, into: Bytes, at: int) -> int:
    for place in range(0, end - start, 8):
        put_word(into, at + place, word_at(data, start + place))
    return at + end - start


@kernel
def gather(starts: Int64s, ends: Int64s, data: Bytes, offsets: Int64s, into: Bytes) -> int:
    offsets[0] = 0
    for each in range(len(starts)):
        offsets[each + 1] = _copy(data, starts[each], ends[each], into, offsets[each])
    return 0


@kernel
def merge(
    a_offsets: Int64s,
    a: Bytes,
    a_counts: Int64s,
    b_offsets: Int64s,
    b: Bytes,
    b_counts: Int64s,
    offsets: Int64s,
    into: Bytes,
    counts: Int64s,
) -> int:
    """Add up two sorted runs, leaving out the entries whose counts cancel. Return how many remain."""
    i = j = size = offsets[0] = 0
    while i < len(a_counts) or j < len(b_counts):
        if i == len(a_counts) or j == len(b_counts):
            sign = 1 if i == len(a_counts) else -1
        else:
            sign = _compare(a, a_offsets[i], a_offsets[i + 1], b, b_offsets[j], b_offsets[j + 1])
        if sign > 0:
            counts[size], offsets[size + 1] = b_counts[j], _copy(b, b_offsets[j], b_offsets[j + 1], into, offsets[size])
        else:
            counts[size] = a_counts[i] + (b_counts[j] if sign == 0 else 0)
            offsets[size + 1] = _copy(a, a_offsets[i], a_offsets[i + 1], into, offsets[size])
        i, j, size = i + (sign <= 0), j + (sign >= 0), size + (counts[size] != 0)
    return size
