"""Checking JSON text, and reading it into a tree of values as jsonb has them.

A node is NODE_WORDS words of `nodes`, and is named by the place of the first. Strings and keys are spans of `text`,
without escapes. A number is a span of digits with no zero at either end, so that equal numbers have equal digits:

    -12.50    KIND = NEGATIVE, digits "125", POINT = 2, SCALE = 2

An object's members are in jsonb's order, with the last of equal keys alone. Each node knows its parent, so a walk needs
no stack. The node NONE holds how much of `nodes` and `text` is in use.
"""

from tailrace.kernels.calling import outlined
from tailrace.kernels.fields import BACKSLASH, code_unit, unescaped
from tailrace.kernels.json_parts import (
    COLON,
    COMMA,
    FALSE,
    NULL,
    OBJECT,
    SPACE,
    STRING,
    TO_CLOSING,
    TRUE,
    after_spaces,
    byte_at,
    is_container,
    is_digit,
)
from tailrace.kernels.numbers import MINUS, PLUS, ZERO
from tailrace.kernels.primitives import Bytes, Int64s, word_at

KIND, START, END, KEY_START, KEY_END, PARENT, FIRST, NEXT, POINT, SCALE, PARTNER, NODE_WORDS = range(12)
NONE = 0
NEGATIVE, NUMBER = MINUS, ZERO
"""The kinds of numbers. The other kinds are the values' first bytes."""
INVALID, HAS_NUL, OVERFLOWS = -1, -2, -3

_NODES_USED, _TEXT_USED = START, END
_DOT, _E = b".e"
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_SHORT_ESCAPES = tuple(b'"\\/bfnrt')
# The limits of PostgreSQL's numeric.
_MOST_WHOLE_DIGITS, _MOST_DECIMALS, _TOO_LARGE_EXPONENT = 131072, 16383, 2**30 - 1


def clear(nodes: Int64s) -> None:
    nodes[KIND], nodes[_NODES_USED], nodes[_TEXT_USED] = 0, NODE_WORDS, 0


def new_node(nodes: Int64s, kind: int) -> int:
    node = nodes[_NODES_USED]
    nodes[_NODES_USED] += NODE_WORDS
    for word in range(NODE_WORDS):
        nodes[node + word] = 0
    nodes[node + KIND] = kind
    return int(node)


def link_in(nodes: Int64s, node: int, parent: int, link: int) -> None:
    """A link is the place of a FIRST or NEXT. The node goes before the one to which that leads."""
    nodes[node + PARENT], nodes[node + NEXT] = parent, nodes[link]
    nodes[link] = node


def set_key(nodes: Int64s, text: Bytes, node: int, source: Bytes, start: int, end: int) -> None:
    size = nodes[node + KEY_START] = nodes[_TEXT_USED]
    for at in range(start, end):
        text[size + at - start] = source[at]
    nodes[node + KEY_END] = nodes[_TEXT_USED] = size + end - start


def part_count(nodes: Int64s, node: int) -> int:
    count, part = 0, nodes[node + FIRST]
    while part != NONE:
        count, part = count + 1, nodes[part + NEXT]
    return count


@outlined
def parse(data: Bytes, at: int, end: int, is_jsonb: bool, nodes: Int64s, text: Bytes) -> int:
    """Return the root, or a fault. Unless it `is_jsonb`, the text is only checked."""
    parent, link = NONE, NONE + FIRST
    while True:
        node, at = new_node(nodes, 0), after_spaces(data, at, end)
        nodes[link], nodes[node + PARENT] = node, parent
        if nodes[parent + KIND] == OBJECT:
            at = _read_key(data, at, end, is_jsonb, nodes, text, node)
            if at < 0:
                return at
        kind = nodes[node + KIND] = byte_at(data, at, end)
        if is_container(kind):
            at = after_spaces(data, at + 1, end)
            if byte_at(data, at, end) != kind + TO_CLOSING:
                parent, link = node, node + FIRST
                continue
            at += 1
        else:
            at = _read_scalar(data, at, end, is_jsonb, nodes, text, node)
            if at < 0:
                return at
        at = after_spaces(data, at, end)
        while parent != NONE and byte_at(data, at, end) == nodes[parent + KIND] + TO_CLOSING:
            node, parent, at = parent, nodes[parent + PARENT], after_spaces(data, at + 1, end)
            if is_jsonb and nodes[node + KIND] == OBJECT:
                sort_members(nodes, text, node)
        if parent == NONE:
            return node if at == end else INVALID
        if byte_at(data, at, end) != COMMA:
            return INVALID
        at, link = at + 1, node + NEXT


@outlined
def sort_members(nodes: Int64s, text: Bytes, node: int) -> int:
    """Of equal keys, the newest node stays. Shell's sort runs in the unused end of `nodes`, a word for each member."""
    first = last = nodes[_NODES_USED]
    member = nodes[node + FIRST]
    while member != NONE:
        nodes[last] = member
        member, last = nodes[member + NEXT], last + 1
    gap = 1
    while 9 * gap < last - first:
        gap = 3 * gap + 1
    while gap:
        for place in range(first + gap, last):
            member, hole = nodes[place], place
            while hole - gap >= first:
                other = nodes[hole - gap]
                order = key_order(nodes, text, other, member)
                if order < 0 or (order == 0 and other < member):
                    break
                nodes[hole], hole = other, hole - gap
            nodes[hole] = member
        gap //= 3
    link = node + FIRST
    for place in range(first, last):
        if place + 1 == last or key_order(nodes, text, nodes[place], nodes[place + 1]) != 0:
            nodes[link], link = nodes[place], nodes[place] + NEXT
    nodes[link] = NONE
    return node


def key_order(nodes: Int64s, text: Bytes, a: int, b: int) -> int:
    """Return a negative number if a's key comes first: the shorter does, and then that with the lower bytes."""
    start, other = nodes[a + KEY_START], nodes[b + KEY_START]
    size = nodes[a + KEY_END] - start
    order, place = size - (nodes[b + KEY_END] - other), 0
    while order == 0 and place < size:
        order, place = text[start + place] - text[other + place], place + 1
    return int(order)


def _read_key(data: Bytes, at: int, end: int, is_jsonb: bool, nodes: Int64s, text: Bytes, node: int) -> int:
    """Return where its value starts."""
    if byte_at(data, at, end) != STRING:
        return INVALID
    at = _read_string(data, at, end, is_jsonb, nodes, text, node + KEY_START)
    if at < 0:
        return at
    at = after_spaces(data, at, end)
    return after_spaces(data, at + 1, end) if byte_at(data, at, end) == COLON else INVALID


def _read_scalar(data: Bytes, at: int, end: int, is_jsonb: bool, nodes: Int64s, text: Bytes, node: int) -> int:
    kind = nodes[node + KIND]
    if kind == STRING:
        return _read_string(data, at, end, is_jsonb, nodes, text, node + START)
    if kind in (NULL, TRUE):
        word = word_at(data, at) & 0xFFFFFFFF
        return at + 4 if at + 4 <= end and word in (_NULL, _TRUE) else INVALID
    if kind == FALSE:
        return at + 5 if at + 5 <= end and word_at(data, at) & 0xFFFFFFFFFF == _FALSE else INVALID
    return _read_number(data, at, end, is_jsonb, nodes, text, node)


@outlined
def _read_string(data: Bytes, start: int, end: int, is_jsonb: bool, nodes: Int64s, text: Bytes, span: int) -> int:
    at = start + 1
    while byte_at(data, at, end) != STRING:
        if byte_at(data, at, end) < SPACE:
            return INVALID
        size = _escape_size(data, at, is_jsonb) if data[at] == BACKSLASH else 1
        if size < 0 or at + size > end:
            return size if size < 0 else INVALID
        at += size
    if is_jsonb:
        nodes[span] = nodes[_TEXT_USED]
        nodes[span + 1] = nodes[_TEXT_USED] = unescaped(data, start + 1, at, text, nodes[span])
    return at + 1


def _escape_size(data: Bytes, at: int, is_jsonb: bool) -> int:
    """Half of a surrogate pair is refused also in json, since DuckDB cannot hold it."""
    for letter in _SHORT_ESCAPES:
        if word_at(data, at) >> 8 & 0xFF == letter:
            return 2
    unit = code_unit(data, at)
    if unit < 0 or unit & 0xFC00 == 0xDC00:
        return INVALID
    if unit & 0xFC00 == 0xD800:
        return 12 if code_unit(data, at + 6) & 0xFC00 == 0xDC00 else INVALID
    return HAS_NUL if unit == 0 and is_jsonb else 6


def _read_number(data: Bytes, start: int, end: int, is_jsonb: bool, nodes: Int64s, text: Bytes, node: int) -> int:
    first = start + (nodes[node + KIND] == MINUS)
    dot = stop = _digits_end(data, first, end)
    if dot == first or (data[first] == ZERO and dot > first + 1):
        return INVALID
    if byte_at(data, dot, end) == _DOT:
        stop = _digits_end(data, dot + 1, end)
        if stop == dot + 1:
            return INVALID
    at, exponent = _read_exponent(data, stop, end)
    if at < 0 or not is_jsonb:
        return at
    size = last = nodes[node + START] = nodes[_TEXT_USED]
    point = dot - first + exponent
    for place in range(first, stop):
        if data[place] == ZERO and size == nodes[node + START]:
            point -= 1
        elif place != dot:
            text[size], size = data[place], size + 1
            last = last if data[place] == ZERO else size
    is_zero = last == nodes[node + START]
    nodes[node + END] = nodes[_TEXT_USED] = last
    nodes[node + KIND] = NEGATIVE if first > start and not is_zero else NUMBER
    nodes[node + POINT] = 0 if is_zero else point
    nodes[node + SCALE] = max(0, max(0, stop - dot - 1) - exponent)
    is_too_long = nodes[node + POINT] > _MOST_WHOLE_DIGITS or nodes[node + SCALE] > _MOST_DECIMALS
    return OVERFLOWS if is_too_long or exponent == _TOO_LARGE_EXPONENT else at


def _read_exponent(data: Bytes, at: int, end: int) -> tuple[int, int]:
    """Return where it ends, and its value."""
    if byte_at(data, at, end) | 32 != _E:
        return at, 0
    sign = byte_at(data, at + 1, end)
    first = at + 1 + (sign in (MINUS, PLUS))
    at, exponent = _digits_end(data, first, end), 0
    for place in range(first, at):
        exponent = min(10 * exponent + data[place] - ZERO, _TOO_LARGE_EXPONENT)
    return at if at > first else INVALID, -exponent if sign == MINUS else exponent


def _digits_end(data: Bytes, at: int, end: int) -> int:
    while is_digit(byte_at(data, at, end)):
        at += 1
    return at
