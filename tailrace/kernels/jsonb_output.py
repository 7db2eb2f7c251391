"""Writing a tree of `json_trees`: as PostgreSQL prints jsonb, or as bytes that sort as jsonb does.

Each function takes where to write, and returns where it has got to. What does not fit in `out` is only counted.
"""

from tailrace.kernels.calling import outlined
from tailrace.kernels.fields import BACKSLASH, NEWLINE
from tailrace.kernels.json_parts import (
    ARRAY,
    COLON,
    COMMA,
    FALSE,
    NULL,
    OBJECT,
    SPACE,
    STRING,
    TO_CLOSING,
    TRUE,
    is_container,
)
from tailrace.kernels.json_trees import (
    END,
    FIRST,
    KEY_START,
    KIND,
    NEGATIVE,
    NEXT,
    NONE,
    NUMBER,
    PARENT,
    POINT,
    SCALE,
    START,
    part_count,
)
from tailrace.kernels.numbers import MINUS, ZERO
from tailrace.kernels.primitives import Bytes, Int64s

_DOT, _A = b".a"
_NULL, _TRUE, _FALSE, _CONTROL = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false", b"\\u00"))
_ESCAPED, _LETTERS = tuple(b'"\\\b\f\n\r\t'), tuple(b'"\\bfnrt')
_INDENT = 4
_KINDS_IN_ORDER = (NULL, STRING, NEGATIVE, NUMBER, FALSE, TRUE, ARRAY, OBJECT)


@outlined
def write_text(nodes: Int64s, text: Bytes, root: int, is_pretty: bool, out: Bytes, at: int) -> int:
    node, depth = root, 0
    while True:
        if depth and is_pretty:
            at = _new_line(depth, out, at)
        if depth and nodes[nodes[node + PARENT] + KIND] == OBJECT:
            at = _put_word(SPACE << 8 | COLON, out, _write_string(nodes, text, node + KEY_START, out, at))
        kind = nodes[node + KIND]
        if is_container(kind):
            at = _put(kind, out, at)
            if nodes[node + FIRST] != NONE:
                node, depth = nodes[node + FIRST], depth + 1
                continue
            at = _close(kind, is_pretty, depth, out, at)
        else:
            at = _write_scalar(nodes, text, node, out, at)
        while depth and nodes[node + NEXT] == NONE:
            node, depth = nodes[node + PARENT], depth - 1
            at = _close(nodes[node + KIND], is_pretty, depth, out, at)
        if depth == 0:
            return at
        node, at = nodes[node + NEXT], _put_word(COMMA if is_pretty else SPACE << 8 | COMMA, out, at)


@outlined
def write_sort_key(nodes: Int64s, text: Bytes, root: int, out: Bytes, at: int) -> int:
    """Values sort by kind, and containers then by their number of parts. No value's bytes start another's."""
    if nodes[root + KIND] == ARRAY and nodes[root + FIRST] == NONE:
        # At the top, PostgreSQL puts the empty array before all scalars.
        return _put(0, out, at)
    node = root
    while node != NONE:
        if nodes[nodes[node + PARENT] + KIND] == OBJECT:
            at = _put_ended(nodes, text, node + KEY_START, 0, out, at)
        kind = nodes[node + KIND]
        for rank in range(len(_KINDS_IN_ORDER)):
            if kind == _KINDS_IN_ORDER[rank]:
                at = _put(rank + 1, out, at)
        if is_container(kind):
            at = _put_count(part_count(nodes, node), out, at)
        elif kind == STRING:
            at = _put_ended(nodes, text, node + START, 0, out, at)
        elif kind in (NUMBER, NEGATIVE):
            flip = -1 if kind == NEGATIVE else 0
            magnitude = 0 if nodes[node + START] == nodes[node + END] else nodes[node + POINT] + 2**31
            at = _put_ended(nodes, text, node + START, flip, out, _put_count(magnitude ^ flip, out, at))
        node = following(nodes, node)
    return at


def following(nodes: Int64s, node: int) -> int:
    """Return the node that is written next, or NONE."""
    if nodes[node + FIRST] != NONE:
        return int(nodes[node + FIRST])
    while node != NONE and nodes[node + NEXT] == NONE:
        node = nodes[node + PARENT]
    return NONE if node == NONE else int(nodes[node + NEXT])


def _write_scalar(nodes: Int64s, text: Bytes, node: int, out: Bytes, at: int) -> int:
    kind = nodes[node + KIND]
    if kind == STRING:
        return _write_string(nodes, text, node + START, out, at)
    if kind in (NUMBER, NEGATIVE):
        return _write_number(nodes, text, node, out, at)
    return _put_word(_NULL if kind == NULL else _TRUE if kind == TRUE else _FALSE, out, at)


def _write_number(nodes: Int64s, text: Bytes, node: int, out: Bytes, at: int) -> int:
    start, point = nodes[node + START], nodes[node + POINT]
    if nodes[node + KIND] == NEGATIVE:
        at = _put(MINUS, out, at)
    # Places count from the first digit that is not zero. At least one comes before the point.
    first, last = min(0, point - 1), point + nodes[node + SCALE]
    end = at + last - first + (last > point)
    for place in range(first, min(last, first + len(out) - at)):
        if place == point:
            at = _put(_DOT, out, at)
        at = _put(text[start + place] if 0 <= place < nodes[node + END] - start else ZERO, out, at)
    return int(end)


@outlined
def _write_string(nodes: Int64s, text: Bytes, span: int, out: Bytes, at: int) -> int:
    at = _put(STRING, out, at)
    for place in range(nodes[span], nodes[span + 1]):
        byte = text[place]
        at = _write_escape(byte, out, at) if byte < SPACE or byte in (STRING, BACKSLASH) else _put(byte, out, at)
    return _put(STRING, out, at)


def _write_escape(byte: int, out: Bytes, at: int) -> int:
    for index in range(len(_ESCAPED)):
        if byte == _ESCAPED[index]:
            return _put_word(_LETTERS[index] << 8 | BACKSLASH, out, at)
    at, low = _put(ZERO + (byte >> 4), out, _put_word(_CONTROL, out, at)), byte & 15
    return _put(ZERO + low if low < 10 else _A + low - 10, out, at)


def _close(kind: int, is_pretty: bool, depth: int, out: Bytes, at: int) -> int:
    return _put(kind + TO_CLOSING, out, _new_line(depth, out, at) if is_pretty else at)


def _new_line(depth: int, out: Bytes, at: int) -> int:
    at = _put(NEWLINE, out, at)
    for place in range(at, min(at + _INDENT * depth, len(out))):
        out[place] = SPACE
    return at + _INDENT * depth


def _put_ended(nodes: Int64s, text: Bytes, span: int, flip: int, out: Bytes, at: int) -> int:
    """Write a span and a zero, with the bits of `flip` inverted."""
    for place in range(nodes[span], nodes[span + 1]):
        at = _put(text[place] ^ flip, out, at)
    return _put(flip, out, at)


def _put_count(count: int, out: Bytes, at: int) -> int:
    for place in range(4):
        at = _put(count >> (24 - 8 * place), out, at)
    return at


def _put_word(word: int, out: Bytes, at: int) -> int:
    """Write its bytes from the lowest, as far as they are not zero."""
    while word:
        at, word = _put(word, out, at), word >> 8
    return at


def _put(byte: int, out: Bytes, at: int) -> int:
    if at < len(out):
        out[at] = byte & 0xFF
    return at + 1
