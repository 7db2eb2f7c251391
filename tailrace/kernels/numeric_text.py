"""Plain numerics from and to their text. Each kernel returns the size of what it wrote."""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.numbers import MINUS, PLUS, ZERO
from tailrace.kernels.numeric_keys import (
    INFINITY,
    MINUS_INFINITY,
    MOST_DIGITS,
    NAN,
    NO_ROOM,
    SPARE,
    ZERO_CODE,
    code_at,
    finish,
    parts,
    put_code,
)
from tailrace.kernels.primitives import Bytes, Int32s, Int64s, put_word, word_at

MALFORMED, OUT_OF_RANGE = -1, -2
"""In place of a scale, for a text that is no value."""
_POINT, _SPACE, _TAB, _RETURN, _E = b". \t\re"
_LOWER_CASE = 0x2020202020202020
_NAN, _INFINITY, _INF = (int.from_bytes(word, "little") for word in (b"NaN", b"Infinity", b"inf"))


@kernel
def read_numerics(edges: Int32s, text: Bytes, scales: Int64s, offsets: Int32s, keys: Bytes) -> int:
    at = offsets[0] = 0
    for row in range(len(scales)):
        start, end = edges[row] + 0, edges[row + 1] + 0
        if at + end - start + SPARE > len(keys):
            return NO_ROOM
        while start < end and _is_space(text[start]):
            start += 1
        while start < end and _is_space(text[end - 1]):
            end -= 1
        scales[row], after = _read(text, start, end, keys, at)
        offsets[row + 1] = at = after if scales[row] >= 0 else put_code(ZERO_CODE, keys, at)
    return at


def _is_space(byte: int) -> bool:
    return byte == _SPACE or _TAB <= byte <= _RETURN


def _read(text: Bytes, start: int, end: int, keys: Bytes, at: int) -> tuple[int, int]:
    """Return the scale, and where the key ends."""
    if start == end:
        return MALFORMED, at
    sign = -1 if text[start] == MINUS else 1
    first = place = start + (text[start] == MINUS or text[start] == PLUS)
    after, point = at + 2, -1
    while place < end:
        byte = text[place]
        if ZERO <= byte <= ZERO + 9:
            keys[after] = byte
            after += after > at + 2 or byte != ZERO
        elif byte == _POINT and point < 0:
            point = place
        else:
            break
        place += 1
    if place - first == (point >= 0):
        return _read_word(text, start, first, end, keys, at)
    decimals = place - point - 1 if point >= 0 else 0
    if place < end:
        is_exponent, exponent = _read_exponent(text, place, end)
        if not is_exponent:
            return MALFORMED, at
        decimals -= exponent
    if decimals > MOST_DIGITS:
        return OUT_OF_RANGE, at
    if after == at + 2:
        return max(decimals, 0), put_code(ZERO_CODE, keys, at)
    after = finish(sign, after - at - 2 - decimals, keys, at, after)
    return (OUT_OF_RANGE, at) if after < 0 else (max(decimals, 0), after)


@outlined
def _read_exponent(text: Bytes, start: int, end: int) -> tuple[bool, int]:
    if text[start] | 32 != _E or start + 1 == end:
        return False, 0
    first, exponent = start + 1 + (text[start + 1] == MINUS or text[start + 1] == PLUS), 0
    for place in range(first, end):
        if not ZERO <= text[place] <= ZERO + 9:
            return False, 0
        exponent = min(10 * exponent + text[place] - ZERO, 2**40)
    return first < end, -exponent if text[start + 1] == MINUS else exponent


@outlined
def _read_word(text: Bytes, start: int, first: int, end: int, keys: Bytes, at: int) -> tuple[int, int]:
    """`first` is after any sign."""
    word, size = word_at(text, first) | _LOWER_CASE, end - first
    if size == 3 and first == start and word & 0xFFFFFF == (_NAN | _LOWER_CASE) & 0xFFFFFF:
        return 0, put_code(NAN, keys, at)
    if (size == 3 and word & 0xFFFFFF == _INF) or (size == 8 and word == _INFINITY | _LOWER_CASE):
        return 0, put_code(MINUS_INFINITY if text[start] == MINUS else INFINITY, keys, at)
    return MALFORMED, at


@kernel
def write_numerics(offsets: Int32s, keys: Bytes, scales: Int64s, edges: Int32s, text: Bytes) -> int:
    at = edges[0] = 0
    for row in range(len(scales)):
        if at + 2 * MOST_DIGITS + SPARE > len(text):
            return NO_ROOM
        if offsets[row + 1] > offsets[row]:
            at = _write(keys, code_at(keys, offsets[row]), parts(offsets, keys, row), scales[row], text, at)
        edges[row + 1] = at
    return at


def _write(keys: Bytes, code: int, value: tuple[int, int, int, int], scale: int, text: Bytes, at: int) -> int:
    sign, exponent, start, count = value
    text[at] = MINUS
    at += sign < 0
    if code == MINUS_INFINITY or code >= INFINITY:
        put_word(text, at, _NAN if code == NAN else _INFINITY)
        return at + (3 if code == NAN else 8)
    for place in range(min(exponent - 1, 0), exponent + scale):
        if place == exponent:
            text[at], at = _POINT, at + 1
        if 0 <= place < count:
            text[at] = keys[start + place] if sign > 0 else 2 * ZERO + 9 - keys[start + place]
        else:
            text[at] = ZERO
        at += 1
    return at
