"""Finding the parts of valid JSON, and copying them as they are written.

A column of text is its bytes and Arrow's offsets, called `edges`. `is_valid` has a byte for each row: a row with 0 is
passed over, and a kernel sets 0 where its result is NULL. `out` has room for all of the input, and SPARE bytes more.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.fields import BACKSLASH, code_unit, copy, unescaped
from tailrace.kernels.numbers import MINUS, PLUS, ZERO
from tailrace.kernels.primitives import BLOCK, Bytes, Int32s, bytes_equal, trailing_zeros

OBJECT, ARRAY, STRING, TRUE, FALSE, NULL, COLON, COMMA, SPACE = b'{["tfn:, '
"""A value's kind is its first byte."""
TO_CLOSING = 2
"""What to add to an opening bracket, for the one that closes it."""
NO_INDEX = -(2**32)

AS_TEXT, IS_JSONB, BY_KEY, BY_INDEX = 1, 2, 4, 8
"""The bits of `how`. With neither of the last two, a step is a key in an object and an index in an array."""
KEYS, NAMES = 16, 32
"""Likewise, for `split`, which otherwise gives values. NAMES are keys, the strings in an array, or a lone string."""

_TAB, _RETURN = b"\t\r"
_NOWHERE = -1


@kernel
def find(
    how: int,
    data: Bytes,
    edges: Int32s,
    steps: Bytes,
    step_edges: Int32s,
    path_edges: Int32s,
    is_valid: Bytes,
    out: Bytes,
    out_edges: Int32s,
) -> int:
    """Copy what is at the end of each row's path."""
    size = out_edges[0] = 0
    for row in range(len(is_valid)):
        if is_valid[row]:
            end, first, last = edges[row + 1], path_edges[row], path_edges[row + 1]
            at = _follow(how, data, edges[row], end, steps, step_edges, first, last, out, size)
            if at == _NOWHERE or (how & AS_TEXT and data[at] == NULL):
                is_valid[row] = 0
            else:
                # With an empty path, PostgreSQL copies the spaces before a scalar too.
                has_spaces = first == last and not is_container(data[at]) and not (how & AS_TEXT and data[at] == STRING)
                size = _copy_value(how, data, edges[row] if has_spaces else at, _value_end(data, at, end), out, size)
        out_edges[row + 1] = size
    return size


@kernel
def split(
    how: int,
    data: Bytes,
    edges: Int32s,
    is_valid: Bytes,
    out: Bytes,
    out_edges: Int32s,
    is_part_valid: Bytes,
    list_edges: Int32s,
) -> int:
    """Copy the parts of each array or object, and return their number. A scalar is its own only part."""
    count = size = out_edges[0] = list_edges[0] = 0
    for row in range(len(is_valid)):
        at = end = edges[row + 1]
        is_object = False
        if is_valid[row]:
            at = after_spaces(data, edges[row], end)
            is_object = data[at] == OBJECT
            if is_object or data[at] == ARRAY:
                at = _next_part(data, at, end)
        while at < end:
            value = _after_key(data, at, end) if is_object else at
            stop = _value_end(data, value, end)
            if not how & NAMES or data[at] == STRING:
                if is_object and how & (KEYS | NAMES):
                    size = _copy_value(AS_TEXT, data, at, _string_end(data, at), out, size)
                    is_part_valid[count] = 1
                else:
                    size = _copy_value(how, data, value, stop, out, size)
                    is_part_valid[count] = not (how & AS_TEXT and data[value] == NULL)
                count += 1
                out_edges[count] = size
            at = _next_part(data, stop, end)
        list_edges[row + 1] = count
    return count


@kernel
def first_bytes(data: Bytes, edges: Int32s, is_valid: Bytes, kinds: Bytes) -> int:
    for row in range(len(is_valid)):
        kinds[row] = data[after_spaces(data, edges[row], edges[row + 1])] if is_valid[row] else 0
    return 0


@kernel
def has_escaped_nul(data: Bytes, edges: Int32s, is_valid: Bytes) -> int:
    for row in range(len(is_valid)):
        at = edges[row]
        while is_valid[row] and at < edges[row + 1]:
            place = min(trailing_zeros(bytes_equal(data, at, BACKSLASH)), BLOCK)
            if place < BLOCK and at + place < edges[row + 1] and code_unit(data, at + place) == 0:
                return 1
            at += place + 2 if place < BLOCK else BLOCK
    return 0


def byte_at(data: Bytes, at: int, end: int) -> int:
    return int(data[at]) if at < end else 0


def after_spaces(data: Bytes, at: int, end: int) -> int:
    while at < end and data[at] <= SPACE and (1 << data[at]) & (1 << SPACE | 1 << _RETURN | 3 << _TAB):
        at += 1
    return at


def is_container(kind: int) -> bool:
    return kind in (OBJECT, ARRAY)


def is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


def are_same(a: Bytes, start: int, end: int, b: Bytes, other: int, other_end: int) -> bool:
    if end - start != other_end - other:
        return False
    while start < end and a[start] == b[other]:
        start, other = start + 1, other + 1
    return start == end


@outlined
def index_of(steps: Bytes, at: int, end: int) -> int:
    """Read a step as an integer of 32 bits, which may have spaces before it. Return NO_INDEX if it is none."""
    while at < end and (steps[at] == SPACE or _TAB <= steps[at] <= _RETURN):
        at += 1
    sign = byte_at(steps, at, end)
    at += sign in (MINUS, PLUS)
    number = 0
    for place in range(at, end):
        number = 10 * number + steps[place] - ZERO
        if not is_digit(steps[place]) or number >= 2**31 + (sign == MINUS):
            return NO_INDEX
    if at == end:
        return NO_INDEX
    return -number if sign == MINUS else number


def _follow(
    how: int,
    data: Bytes,
    start: int,
    end: int,
    steps: Bytes,
    step_edges: Int32s,
    first: int,
    last: int,
    scratch: Bytes,
    free: int,
) -> int:
    """In json, a path that leads nowhere under the last of two equal keys is tried under the one before."""
    limit = end
    while True:
        at, fork = after_spaces(data, start, end), _NOWHERE
        for step in range(first, last):
            name, name_end = step_edges[step], step_edges[step + 1]
            if data[at] == OBJECT and not how & BY_INDEX:
                at, matches = _member(data, at, end, limit, steps, name, name_end, scratch, free)
                fork = at if matches > 1 else fork
            elif data[at] == ARRAY and not how & BY_KEY:
                at = _element(data, at, end, index_of(steps, name, name_end))
            elif not _is_own_element(how, data[at], steps, name, name_end):
                at = _NOWHERE
            if at == _NOWHERE:
                break
        if at != _NOWHERE or fork == _NOWHERE or how & IS_JSONB:
            return at
        limit = fork


def _is_own_element(how: int, kind: int, steps: Bytes, start: int, end: int) -> bool:
    """To jsonb's `->`, a scalar is an array of one element."""
    takes_scalars = how & (IS_JSONB | BY_INDEX) == IS_JSONB | BY_INDEX
    return takes_scalars and kind != OBJECT and -1 <= index_of(steps, start, end) <= 0


def _member(
    data: Bytes, at: int, end: int, limit: int, steps: Bytes, name: int, name_end: int, scratch: Bytes, free: int
) -> tuple[int, int]:
    """Return the last value before `limit` that has this key, and how many have it."""
    found, matches = _NOWHERE, 0
    at = _next_part(data, at, end)
    while at < end:
        value = _after_key(data, at, end)
        if value >= limit:
            break
        size = _copy_value(AS_TEXT, data, at, _string_end(data, at), scratch, free)
        if are_same(scratch, free, size, steps, name, name_end):
            found, matches = value, matches + 1
        at = _next_part(data, _value_end(data, value, end), end)
    return found, matches


@outlined
def _element(data: Bytes, start: int, end: int, index: int) -> int:
    at = first = _next_part(data, start, end)
    if index < 0:
        while at < end:
            at, index = _next_part(data, _value_end(data, at, end), end), index + 1
        at = first
    while at < end and index > 0:
        at, index = _next_part(data, _value_end(data, at, end), end), index - 1
    return at if at < end and index == 0 else _NOWHERE


def _next_part(data: Bytes, at: int, end: int) -> int:
    """From an opening bracket or the end of a part, go to the next part, or to `end` if there is none."""
    at = after_spaces(data, at, end)
    if at == end or _is_closing(data[at]):
        return end
    at = after_spaces(data, at + 1, end)
    return end if _is_closing(data[at]) else at


def _is_closing(byte: int) -> bool:
    return byte == OBJECT + TO_CLOSING or byte == ARRAY + TO_CLOSING


def _after_key(data: Bytes, at: int, end: int) -> int:
    return after_spaces(data, after_spaces(data, _string_end(data, at), end) + 1, end)


def _string_end(data: Bytes, at: int) -> int:
    at += 1
    while data[at] != STRING:
        if data[at] == BACKSLASH:
            at += 2
        else:
            at += min(trailing_zeros(bytes_equal(data, at, STRING) | bytes_equal(data, at, BACKSLASH)), BLOCK)
    return at + 1


@outlined
def _value_end(data: Bytes, at: int, end: int) -> int:
    if data[at] == STRING:
        return _string_end(data, at)
    if not is_container(data[at]):
        while at < end and data[at] > SPACE and data[at] != COMMA and not _is_closing(data[at]):
            at += 1
        return at
    at, depth = at + 1, 1
    while depth:
        byte = data[at]
        depth += is_container(byte) - _is_closing(byte)
        at = _string_end(data, at) if byte == STRING else at + 1
    return at


def _copy_value(how: int, data: Bytes, start: int, end: int, out: Bytes, size: int) -> int:
    if how & AS_TEXT and data[start] == STRING:
        return unescaped(data, start + 1, end - 1, out, size)
    return copy(data, start, end, out, size)
