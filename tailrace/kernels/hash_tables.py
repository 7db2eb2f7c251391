"""The hash tables of operators: that of `state/keys.py`, which lasts, and those that are made for one beat."""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Bytes, Int32s, Int64s, leading_zeros, shift_right, word_at

EMPTY = -1
_MIX = 0x9E3779B97F4A7C15 - 2**64


@kernel
def find_keys(
    offsets: Int32s, text: Bytes, width: int, words: Int64s, codes: Int64s, slots: Int32s, rows: Int64s, found: Int64s
) -> int:
    """Find the codes of those keys that are in their home slots. Move the other `rows` to the front, and count them.

    No branch here waits for the table, so many of its cache misses overlap.
    """
    for each in range(len(rows)):
        found[rows[each]] = _home(_hash(offsets, text, rows[each]), len(slots))
    for each in range(len(rows)):
        found[rows[each]] = max(slots[found[rows[each]]], 0)
    count = 0
    for each in range(len(rows)):
        rows[count] = row = rows[each]
        count += _differs(offsets, text, row, width, words, found[row], len(codes))
        found[row] = codes[found[row]]
    return count


@kernel
def add_keys(
    offsets: Int32s,
    text: Bytes,
    width: int,
    words: Int64s,
    codes: Int64s,
    slots: Int32s,
    rows: Int64s,
    found: Int64s,
    spare_numbers: Int64s,
    spare_codes: Int64s,
) -> int:
    """Find the codes of any keys. New ones take spare numbers and codes. Return how many rows those were enough for."""
    added = 0
    for each in range(len(rows)):
        row = rows[each]
        slot = _slot_of(offsets, text, row, width, words, slots, len(codes))
        if slots[slot] == EMPTY:
            if added == len(spare_numbers):
                return each
            slots[slot] = number = spare_numbers[added]
            codes[number] = spare_codes[added]
            added += 1
            for line in range(width):
                words[line * len(codes) + number] = _word(offsets, text, row, line)
        found[row] = codes[slots[slot]]
    return len(rows)


@kernel
def look_up_keys(
    offsets: Int32s, text: Bytes, width: int, words: Int64s, codes: Int64s, slots: Int32s, rows: Int64s, found: Int64s
) -> int:
    """Find the codes of any keys that have one."""
    for each in range(len(rows)):
        slot = _slot_of(offsets, text, rows[each], width, words, slots, len(codes))
        if slots[slot] != EMPTY:
            found[rows[each]] = codes[slots[slot]]
    return 0


@kernel
def place_keys(width: int, words: Int64s, numbers: Int64s, slots: Int32s) -> int:
    """Put these keys in empty slots."""
    room = len(words) // width
    for each in range(len(numbers)):
        total = 0
        for line in range(width):
            total = _with_word(total, line, words[line * room + numbers[each]])
        slot = _home(total, len(slots))
        while slots[slot] != EMPTY:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = numbers[each]
    return 0


def _slot_of(offsets: Int32s, text: Bytes, row: int, width: int, words: Int64s, slots: Int32s, room: int) -> int:
    """Return the key's slot, or the empty one that it would take."""
    slot = _home(_hash(offsets, text, row), len(slots))
    while slots[slot] != EMPTY and _differs(offsets, text, row, width, words, slots[slot], room):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


def _word(offsets: Int32s, text: Bytes, row: int, line: int) -> int:
    """A key's words are its bytes, a 1 to mark their end, and zeros."""
    start = offsets[row] + 8 * line
    left = offsets[row + 1] - start
    if left < 0:
        return 0
    marker = 1 << (8 * left) if left < 8 else 0
    return int(word_at(text, start) & (marker - 1) | marker)


def _differs(offsets: Int32s, text: Bytes, row: int, width: int, words: Int64s, number: int, room: int) -> bool:
    bits = words[number] ^ _word(offsets, text, row, 0)
    for line in range(1, width):
        bits |= words[line * room + number] ^ _word(offsets, text, row, line)
    return bool(bits)


def _hash(offsets: Int32s, text: Bytes, row: int) -> int:
    total = _with_word(0, 0, _word(offsets, text, row, 0))
    for line in range(1, ((offsets[row + 1] - offsets[row]) >> 3) + 1):
        total = _with_word(total, line, _word(offsets, text, row, line))
    return total


def _with_word(total: int, line: int, word: int) -> int:
    """Slots are stored, so this hash is part of the format. A word of zeros adds nothing."""
    mixed = (word ^ shift_right(word, 32)) * _MIX
    return total + (mixed ^ shift_right(mixed, 29)) * (2 * line + 1)


def _home(total: int, slot_count: int) -> int:
    return shift_right(total * _MIX, leading_zeros(slot_count) + 1)


@kernel
def probe(
    askers: Int64s,
    asked: Int64s,
    ticks: Int64s,
    hashes: Int64s,
    enters: Int64s,
    leaves: Int64s,
    chains: Int64s,
    last_asker: Int64s,
    pair_askers: Int64s,
    pair_rows: Int64s,
) -> int:
    """Pair each asker, once, with the rows that have a hash it has `asked` for and are inside at its tick.

    Askers are sorted, and so are their ticks. Row i has `hashes[i]`, and is inside during [enters[i], leaves[i]). Rows
    are in order of entering. Return how many pairs there are, even if they do not fit.

    `chains` starts as EMPTY. It has the next row in each row's bucket, and then a first row for each bucket.
    """
    size, entered, count = len(hashes), 0, 0
    for each in range(len(askers)):
        asker, tick, first = askers[each], ticks[askers[each]], count
        while entered < size and enters[entered] <= tick:
            bucket = size + _home(hashes[entered], len(chains) - size)
            chains[entered], chains[bucket], last_asker[entered] = chains[bucket], entered, EMPTY
            entered += 1
        link = size + _home(asked[each], len(chains) - size)
        while chains[link] != EMPTY:
            row = chains[link]
            if leaves[row] <= tick:
                chains[link] = chains[row]
                continue
            if hashes[row] == asked[each]:
                if last_asker[row] == asker:
                    break
                if count < len(pair_rows):
                    pair_askers[count], pair_rows[count] = asker, row
                last_asker[row], count = asker, count + 1
            link = row
        if count <= len(pair_rows):
            _reverse(pair_rows, first, count - 1)
    return count


def _reverse(rows: Int64s, low: int, high: int) -> None:
    """A chain has the newest row first."""
    while low < high:
        rows[low], rows[high] = rows[high], rows[low]
        low, high = low + 1, high - 1


@kernel
def cancel(ticks: Int64s, hashes: Int64s, signs: Int64s, slots: Int32s, firsts: Int64s, remains: Bytes) -> int:
    """Cancel changes of opposite signs that have one tick and hash, so that the last remain.

    `slots` starts as EMPTY. `firsts` gets the first change that is like each, and the `signs` of those are overwritten.
    """
    for change in range(len(ticks)):
        slot, remains[change] = _home(_with_word(hashes[change], 0, ticks[change]), len(slots)), signs[change] > 0
        while slots[slot] != EMPTY and (hashes[slots[slot]] != hashes[change] or ticks[slots[slot]] != ticks[change]):
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] == EMPTY:
            slots[slot] = change
        else:
            signs[slots[slot]] += signs[change]
        firsts[change] = slots[slot]
    for change in range(len(ticks) - 1, -1, -1):
        sign = 2 * remains[change] - 1
        remains[change] = signs[firsts[change]] * sign > 0
        signs[firsts[change]] -= sign * remains[change]
    return 0
