"""Finding the records of a JSON feed, however it is laid out, and copying each onto a line of its own.

A record is an element of an array, or else a line, unless that opens an object which goes on below. Only brackets and
quotes are followed here, and the reader judges the rest. Where those are out of place, the layout says where the next
record starts. No decision looks further than MAX_ROW_BYTES, or depends on where the bytes were cut.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.csv_input import MAX_ROW_BYTES
from tailrace.kernels.fields import BACKSLASH, NEWLINE, RETURN, copy
from tailrace.kernels.primitives import BLOCK, Bytes, Int64s, bytes_equal, trailing_zeros

LINE, INDENT, IS_IN_LINE, IS_IN_ARRAY, SKIPPING, DEPTH, IN_STRING, RECORD_INDENT, COUNT, STATE_WORDS = range(10)
"""The state. IS_IN_LINE is set once a line has had more than its INDENT. COUNT is that of the records copied."""
A_LINE, A_VALUE = 1, 2
"""What is being skipped, since it is too long. DEPTH, IN_STRING and RECORD_INDENT are those of a value."""
END, FIRST_LINE, KIND, RECORD_WORDS = range(4)
"""A record's entry. Its END is in the copy."""
ORDINARY, MAY_BE_CONTROL, TOO_LONG, OPEN_ARRAY = range(4)
"""The kinds. OPEN_ARRAY stands for a closing bracket that has not come by the end."""

_UNDECIDED, _BROKEN = -1, -2
_QUOTE, _COLON, _COMMA, _SPACE, _TAB = b'":, \t'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_WORD = ord("0")
"""It stands for any byte of a number or a literal."""
_AFTER_BACKSLASH = 2
_DEEPEST = 62
_SHOWN_BYTES = 4096
_WINDOW = 4 * BLOCK


@kernel
def count_plain_lines(data: Bytes, backslashes: Int64s) -> int:
    """Count the lines if each is a record as it stands, or else return -1. Also count those with a first backslash."""
    count = start = backslashes[0] = 0
    for at in range(0, len(data), _WINDOW):
        newlines = 0
        for place in range(0, _WINDOW, BLOCK):
            newlines |= bytes_equal(data, at + place, NEWLINE) << place
        while newlines:
            end = at + trailing_zeros(newlines)
            if data[start] == BACKSLASH:
                backslashes[0] += 1
            elif end > start and not (data[start] == _OPEN_OBJECT and _last_byte(data, end) == _CLOSE_OBJECT):
                return -1
            count, start, newlines = count + 1, end + 1, newlines & (newlines - 1)
    return count


@kernel
def cut_records(data: Bytes, edges: Int64s, is_whole: int, state: Int64s, out: Bytes, records: Int64s) -> int:
    """Return how many bytes were used. The `edges` part texts, each of which ends with a newline if `is_whole`."""
    at = state[COUNT] = 0
    for index in range(len(edges) - 1):
        at = _cut(data, edges[index], edges[index + 1], is_whole, state, out, records)
        if is_whole and state[IS_IN_ARRAY]:
            _add(data, at, at, OPEN_ARRAY, state, out, records)
            records[(state[COUNT] - 1) * RECORD_WORDS + FIRST_LINE] -= 1
        if is_whole:
            state[IS_IN_ARRAY] = state[SKIPPING] = 0
    return at


@outlined
def _cut(data: Bytes, at: int, end: int, is_whole: int, state: Int64s, out: Bytes, records: Int64s) -> int:
    while at < end:
        byte, limit = data[at], min(end, at + MAX_ROW_BYTES)
        if state[SKIPPING] and _is_skipped(byte, state):
            _pass(byte, state)
            at += 1
            continue
        is_array = 0 if state[IS_IN_ARRAY] or byte != _OPEN_ARRAY else _opens_array(data, at, limit)
        if is_array == 1 or (state[IS_IN_ARRAY] and byte == _CLOSE_ARRAY):
            state[IS_IN_ARRAY] = is_array
        elif not (_is_space(byte) or (byte == _COMMA and (state[IS_IN_ARRAY] or state[IS_IN_LINE]))):
            is_full = limit - at == MAX_ROW_BYTES
            kind = MAY_BE_CONTROL if byte == BACKSLASH and not (state[IS_IN_LINE] or state[INDENT]) else ORDINARY
            is_line = kind == MAY_BE_CONTROL or not (state[IS_IN_ARRAY] or byte == _OPEN_OBJECT)
            stop = _line_end(data, at, limit) if is_line else _record_end(data, at, limit, is_whole or is_full, state)
            if stop == _UNDECIDED and is_full:
                _add(data, at, at + _SHOWN_BYTES, TOO_LONG, state, out, records)
                is_line = is_line or not (state[IS_IN_ARRAY] or _is_alone(data, at, limit))
                state[SKIPPING], state[RECORD_INDENT] = A_LINE if is_line else A_VALUE, state[INDENT]
                state[DEPTH], state[IN_STRING] = int(_is_opening(byte)), int(byte == _QUOTE)
            elif stop == _UNDECIDED and not is_whole:
                return at
            else:
                stop = end - 1 if stop == _UNDECIDED else stop
                _add(data, at, stop, kind, state, out, records)
                _pass_record(data, at, stop, state)
                at = stop
                continue
        _pass(byte, state)
        at += 1
    return at


def _pass(byte: int, state: Int64s) -> None:
    if byte == NEWLINE:
        state[LINE] += 1
        state[INDENT] = state[IS_IN_LINE] = 0
    elif not _is_space(byte):
        state[IS_IN_LINE] = 1
    elif not state[IS_IN_LINE]:
        state[INDENT] += 1


def _pass_record(data: Bytes, start: int, end: int, state: Int64s) -> None:
    state[IS_IN_LINE], at = 1, _line_end(data, start, end)
    while at != _UNDECIDED:
        _pass(NEWLINE, state)
        while at + 1 < end and not state[IS_IN_LINE]:
            at += 1
            _pass(data[at], state)
        at = _line_end(data, at + 1, end)


def _add(data: Bytes, start: int, end: int, kind: int, state: Int64s, out: Bytes, records: Int64s) -> None:
    """A newline becomes a tab, which is likewise a space between values and a fault in a string."""
    entry = state[COUNT] * RECORD_WORDS
    first = records[entry - RECORD_WORDS + END] if entry else 0
    size = copy(data, start, end, out, first)
    at = _line_end(data, start, end)
    while at != _UNDECIDED:
        out[first + at - start] = _TAB
        at = _line_end(data, at + 1, end)
    out[size] = NEWLINE
    records[entry + END], records[entry + FIRST_LINE], records[entry + KIND] = size + 1, state[LINE], kind
    state[COUNT] += 1


@outlined
def _is_skipped(byte: int, state: Int64s) -> bool:
    """Follow a record that is too long, and return whether the byte is a part of it."""
    is_first = not state[IS_IN_LINE] and state[INDENT] <= state[RECORD_INDENT]
    if state[SKIPPING] == A_LINE:
        is_part = byte != NEWLINE
    elif is_first and (byte == BACKSLASH or (byte == _OPEN_OBJECT and state[DEPTH] == 1)):
        is_part = False
    elif state[IN_STRING] == _AFTER_BACKSLASH and byte != NEWLINE:
        is_part, state[IN_STRING] = True, 1
    elif state[IN_STRING]:
        is_part, state[IN_STRING] = True, _AFTER_BACKSLASH if byte == BACKSLASH else int(byte not in (_QUOTE, NEWLINE))
    else:
        is_part = state[DEPTH] > 0 or byte not in (_COMMA, NEWLINE, _CLOSE_ARRAY)
        state[IN_STRING] = int(byte == _QUOTE)
        state[DEPTH] += _is_opening(byte) - _is_closing(byte)
        if _is_closing(byte) and not state[DEPTH]:
            state[SKIPPING] = 0
    if not is_part:
        state[SKIPPING] = 0
    return is_part


@outlined
def _opens_array(data: Bytes, start: int, limit: int) -> int:
    """Return 1 if objects may follow. A line such as [1, 2] or [INFO] is one bad record."""
    last = _OPEN_ARRAY
    for at in range(start + 1, limit):
        if data[at] == _OPEN_OBJECT or data[at] == NEWLINE:
            return int(last in (_OPEN_ARRAY, _COMMA))
        if data[at] == _CLOSE_ARRAY and last == _OPEN_ARRAY:
            return 1
        last = last if _is_space(data[at]) else data[at]
    return 0


def _record_end(data: Bytes, start: int, limit: int, is_all: int, state: Int64s) -> int:
    """With `is_all`, nothing that comes after `limit` can count."""
    if state[IS_IN_ARRAY] or _is_alone(data, start, limit):
        end = _value_end(data, start, limit, -1) if _is_opening(data[start]) else _scalar_end(data, start, limit)
        if end == _BROKEN or (end == _UNDECIDED and is_all):
            return _broken_end(data, start, limit, end == _BROKEN or limit - start < MAX_ROW_BYTES, state)
        return end
    # This may be a broken line of JSON Lines, which must not take the next one with it.
    line_end = _line_end(data, start, limit)
    if line_end == _UNDECIDED or _last_byte(data, line_end) == _CLOSE_OBJECT:
        return line_end
    end = _value_end(data, start, limit, state[INDENT])
    return _UNDECIDED if end == _UNDECIDED and not is_all else max(end, line_end)


@outlined
def _value_end(data: Bytes, at: int, limit: int, margin: int) -> int:
    """Find the end of an object or array. It is broken by a line that opens another within the `margin`."""
    # `objects` has a bit for each open bracket, with the innermost as the lowest. It is set for an object.
    objects = depth = 0
    last, line_start = _COLON, -MAX_ROW_BYTES * 4
    while at < limit:
        byte = data[at]
        is_due = _is_value_due(last)
        if _is_space(byte):
            line_start = at + 1 if byte == NEWLINE else line_start
            at += 1
            continue
        if byte == _QUOTE:
            at = _closing_quote(data, at, limit) if is_due else _BROKEN
            if at < 0:
                return at
        elif _is_opening(byte):
            if not is_due or (objects & 1 and last != _COLON and depth <= _DEEPEST) or at - line_start <= margin:
                return _BROKEN
            objects, depth = objects << 1 | (byte == _OPEN_OBJECT) if depth < _DEEPEST else objects, depth + 1
        elif _is_closing(byte):
            if depth <= _DEEPEST and objects & 1 != (byte == _CLOSE_OBJECT):
                return _BROKEN
            objects, depth = objects >> 1 if depth <= _DEEPEST else objects, depth - 1
            if depth == 0:
                return at + 1
        elif byte not in (_COMMA, _COLON):
            if byte == BACKSLASH or not (is_due or last == _WORD):
                return _BROKEN
            byte = _WORD
        at, last = at + 1, byte
    return _UNDECIDED


@outlined
def _scalar_end(data: Bytes, at: int, limit: int) -> int:
    """Anything more than a scalar is what is left of an object, whose inner objects must not pass for records."""
    while at < limit:
        byte = data[at]
        if byte in (_COMMA, _CLOSE_ARRAY, NEWLINE):
            return at
        if byte == _COLON or _is_opening(byte):
            return _BROKEN
        at = _closing_quote(data, at, limit) if byte == _QUOTE else at
        if at < 0:
            return at
        at += 1
    return _UNDECIDED


@outlined
def _broken_end(data: Bytes, start: int, limit: int, is_broken: bool, state: Int64s) -> int:
    """Find where a record ends by the layout, or by a comma and a brace that cannot be inside it.

    Unless it `is_broken`, it may be valid and merely long. It is flat if its keys are indented no more than it is.
    """
    squares = curlies = comma = 0
    at, last, newline, is_first, is_flat = start, _COMMA, -1, False, False
    while at < limit:
        byte, column = data[at], at - newline - 1
        if byte == NEWLINE and last == _CLOSE_ARRAY and squares < 0 and newline < 0:
            return _last_place(data, at)
        if _is_space(byte):
            newline, is_first = at if byte == NEWLINE else newline, is_first or byte == NEWLINE
            at += 1
            continue
        if is_first and column <= state[INDENT]:
            is_flat, is_outside = is_flat or byte == _QUOTE, squares <= 0 or column < state[INDENT]
            if byte == BACKSLASH or (byte == _OPEN_OBJECT and (is_outside or not is_flat)):
                return newline
            if byte == _CLOSE_ARRAY and is_outside and state[IS_IN_ARRAY]:
                return newline
            if byte == _CLOSE_OBJECT and not is_flat and (is_outside or is_broken):
                return at + 1
        elif byte == _OPEN_OBJECT and last == _COMMA and comma and is_broken and min(squares, curlies) <= 0:
            return comma
        if byte == _COMMA:
            comma = at if newline < 0 or (is_first and column <= state[INDENT]) else 0
        elif byte == _QUOTE and _is_value_due(last):
            at = _end_if_string(data, at, limit)
            if at == _UNDECIDED:
                return at
        squares += (byte == _OPEN_ARRAY) - (byte == _CLOSE_ARRAY)
        curlies += (byte == _OPEN_OBJECT) - (byte == _CLOSE_OBJECT)
        at, last, is_first = at + 1, byte, False
    return _UNDECIDED


def _end_if_string(data: Bytes, start: int, limit: int) -> int:
    """Return the closing quote's place if a string can end there, and else `start`, as for a stray quote."""
    end = _closing_quote(data, start, limit)
    if end < 0:
        return start if end == _BROKEN else end
    at = _after_blanks(data, end + 1, limit)
    if at == limit:
        return _UNDECIDED
    return end if data[at] in (_COMMA, _COLON, NEWLINE) or _is_closing(data[at]) else start


def _closing_quote(data: Bytes, at: int, limit: int) -> int:
    at += 1
    while at < limit:
        stops = bytes_equal(data, at, _QUOTE) | bytes_equal(data, at, BACKSLASH) | bytes_equal(data, at, NEWLINE)
        at += min(trailing_zeros(stops), BLOCK)
        if stops and at < limit:
            if data[at] != BACKSLASH:
                return at if data[at] == _QUOTE else _BROKEN
            at += 1 if at + 1 < limit and data[at + 1] == NEWLINE else 2
    return _UNDECIDED


def _line_end(data: Bytes, at: int, limit: int) -> int:
    while at < limit and data[at] != NEWLINE:
        at += min(trailing_zeros(bytes_equal(data, at, NEWLINE)), BLOCK)
    return at if at < limit else _UNDECIDED


def _is_alone(data: Bytes, at: int, limit: int) -> bool:
    """Does the line end after this byte?"""
    at = _after_blanks(data, at + 1, limit)
    return bool(at < limit and data[at] == NEWLINE)


def _after_blanks(data: Bytes, at: int, limit: int) -> int:
    while at < limit and data[at] != NEWLINE and _is_space(data[at]):
        at += 1
    return at


def _is_value_due(last: int) -> bool:
    return last in (_COLON, _COMMA) or _is_opening(last)


def _last_place(data: Bytes, end: int) -> int:
    """Find the last byte before `end` that is no space. There is one."""
    while _is_space(data[end - 1]):
        end -= 1
    return end - 1


def _last_byte(data: Bytes, end: int) -> int:
    return int(data[_last_place(data, end)])


def _is_space(byte: int) -> bool:
    return byte <= _SPACE and byte in (_SPACE, NEWLINE, _TAB, RETURN)


def _is_opening(byte: int) -> bool:
    return byte in (_OPEN_OBJECT, _OPEN_ARRAY)


def _is_closing(byte: int) -> bool:
    return byte in (_CLOSE_OBJECT, _CLOSE_ARRAY)
