"""The hash tables of operators: that of `state/keys.py`, which lasts, and a join's, which is made for one beat."""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Bytes, Int32s, Int64s, leading_zeros, shift_right, word_at, wrapping_add

EMPTY = -1
_MIX = 0x9E3779B97F4A7C15 - 2**64


@kernel
def encode_keys(
    offsets: Int32s,
    text: Bytes,
    first_row: int,
    width: int,
    words: Int64s,
    codes: Int64s,
    slots: Int32s,
    spare_numbers: Int64s,
    spare_codes: Int64s,
    found: Int64s,
) -> int:
    """Find the codes of the keys that belong in a table of this `width`. A new one takes a spare number and code.

    Return the row of the first key for which none is left, or else the number of rows.
    """
    added = 0
    for row in range(first_row, len(found)):
        start, size = offsets[row], offsets[row + 1] - offsets[row]
        if not width >> 1 <= size >> 3 < width:
            continue
        total = 0
        for line in range((size >> 3) + 1):
            total = _with_word(total, line, _word(text, start, size, line))
        slot = _home(total, len(slots))
        while slots[slot] != EMPTY and not _is_key(words, slots[slot], len(codes), width, text, start, size):
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] == EMPTY:
            if added == len(spare_numbers):
                return row
            slots[slot] = number = spare_numbers[added]
            codes[number] = spare_codes[added]
            added += 1
            for line in range(width):
                words[line * len(codes) + number] = _word(text, start, size, line)
        found[row] = codes[slots[slot]]
    return len(found)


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


def _word(text: Bytes, start: int, size: int, line: int) -> int:
    """A key's words are its bytes, a 1 to mark their end, and zeros."""
    left = size - 8 * line
    if left >= 8:
        return word_at(text, start + 8 * line)
    if left < 0:
        return 0
    marker = 1 << (8 * left)
    return word_at(text, start + 8 * line) & (marker - 1) | marker


def _is_key(words: Int64s, number: int, room: int, width: int, text: Bytes, start: int, size: int) -> bool:
    line = 0
    while line < width and words[line * room + number] == _word(text, start, size, line):
        line += 1
    return line == width


def _with_word(total: int, line: int, word: int) -> int:
    """Slots are stored, so this hash is part of the format. A word of zeros adds nothing."""
    mixed = (word ^ shift_right(word, 32)) * _MIX
    return wrapping_add(total, (mixed ^ shift_right(mixed, 29)) * (2 * line + 1))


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
