"""Writing and reading one column of the rows of `state/row_bytes.py`. `cursors` say where each row has got to.

`valid` has a byte for each row, or none if no row is NULL. `flip` is 255 in a descending column, and otherwise 0.
"""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Bytes, Int32s, Int64s

NULL_FIRST, PRESENT, NULL_LAST = 0, 1, 2
_END, _ESCAPE = 0, 1


@kernel
def put_numbers(words: Int64s, width: int, valid: Bytes, null: int, flip: int, cursors: Int64s, data: Bytes) -> int:
    for row in range(len(cursors)):
        at = cursors[row]
        if len(valid) and not valid[row]:
            data[at], cursors[row] = null, at + 1
            continue
        data[at], word = PRESENT, words[row] ^ (1 << (8 * width - 1))
        for place in range(width):
            data[at + width - place] = (word >> (8 * place)) ^ flip
        cursors[row] = at + 1 + width
    return 0


@kernel
def take_numbers(data: Bytes, cursors: Int64s, width: int, flip: int, words: Int64s, valid: Bytes) -> int:
    """Return how many are NULL."""
    nulls, unused = 0, 64 - 8 * width
    for row in range(len(cursors)):
        at, word = cursors[row], 0
        if data[at] != PRESENT:
            words[row], valid[row], cursors[row] = 0, 0, at + 1
            nulls += 1
            continue
        for place in range(width):
            word = word << 8 | (data[at + 1 + place] ^ flip)
        words[row], valid[row], cursors[row] = (word ^ (1 << (8 * width - 1))) << unused >> unused, 1, at + 1 + width
    return nulls


@kernel
def measure_texts(offsets: Int32s, text: Bytes, valid: Bytes, sizes: Int64s) -> int:
    for row in range(len(sizes)):
        size = 1
        if not len(valid) or valid[row]:
            size += 1 + offsets[row + 1] - offsets[row]
            for at in range(offsets[row], offsets[row + 1]):
                size += text[at] <= _ESCAPE
        sizes[row] += size
    return 0


@kernel
def put_texts(offsets: Int32s, text: Bytes, valid: Bytes, null: int, flip: int, cursors: Int64s, data: Bytes) -> int:
    for row in range(len(cursors)):
        at = cursors[row]
        if len(valid) and not valid[row]:
            data[at], cursors[row] = null, at + 1
            continue
        data[at] = PRESENT
        for place in range(offsets[row], offsets[row + 1]):
            at += 1
            if text[place] <= _ESCAPE:
                data[at], data[at + 1] = _ESCAPE ^ flip, (text[place] + 1) ^ flip
                at += 1
            else:
                data[at] = text[place] ^ flip
        data[at + 1], cursors[row] = _END ^ flip, at + 2
    return 0


@kernel
def take_texts(data: Bytes, cursors: Int64s, flip: int, offsets: Int64s, text: Bytes, valid: Bytes) -> int:
    """Return how many are NULL."""
    nulls = size = offsets[0] = 0
    for row in range(len(cursors)):
        at = cursors[row] + 1
        valid[row] = data[at - 1] == PRESENT
        if valid[row]:
            while data[at] ^ flip != _END:
                if data[at] ^ flip == _ESCAPE:
                    at += 1
                    text[size] = (data[at] ^ flip) - 1
                else:
                    text[size] = data[at] ^ flip
                at, size = at + 1, size + 1
            at += 1
        else:
            nulls += 1
        cursors[row], offsets[row + 1] = at, size
    return nulls
