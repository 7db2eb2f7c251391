"""Reading JSON Lines into cells. A line that is not surely one valid object is declined, for the careful reader.

The data ends with a newline. Each function takes where something starts, and returns where it ends, or _DECLINED.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.csv_input import MAX_ROW_BYTES
from tailrace.kernels.fields import (
    AS_WRITTEN,
    BACKSLASH,
    ENTRY_WORDS,
    ESCAPED,
    KIND,
    MISSING,
    NAME_END,
    NAME_START,
    NEWLINE,
    NULL,
    RETURN,
    STRETCH,
    TEXT,
    character_size,
    code_unit,
    convert,
    span,
)
from tailrace.kernels.numbers import MINUS, PLUS, ZERO
from tailrace.kernels.primitives import (
    BLOCK,
    Bytes,
    Int64s,
    bytes_equal,
    bytes_outside,
    shift_right,
    trailing_zeros,
    word_at,
)

_DECLINED, _NO_COLUMN = -1, -2
_QUOTE, _COLON, _COMMA, _POINT, _SPACE, _TAB, _E, _A, _Z = b'":,. \teAZ'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_SHORT_ESCAPES = tuple(b'"\\/bfnrt')
_DEEPEST, _LONGEST_NUMBER = 60, 40


@kernel
def read_json(data: Bytes, names: Bytes, table: Int64s, words: Int64s, states: Bytes, row_of_line: Int64s) -> int:
    """Like `read_csv`. `names` all differ, and are in lower case and JSON, less their opening quote."""
    at = row = line = 0
    while at < len(data):
        first = row
        at, row, line = _find_members(data, at, names, table, words, row, row_of_line, line)
        convert(data, _POINT, names, table, words, states, first, row - first)
    return row


@outlined
def _find_members(
    data: Bytes, at: int, names: Bytes, table: Int64s, words: Int64s, row: int, row_of_line: Int64s, line: int
) -> tuple[int, int, int]:
    """Take a stretch of lines. Return the place, row and line that come next."""
    capacity = len(words) // (len(table) // ENTRY_WORDS)
    for _ in range(STRETCH):
        if at == len(data):
            break
        for cell in range(row, len(words), capacity):
            words[cell] = MISSING
        end = _read_object(data, at, names, table, words, row, capacity)
        if end == _DECLINED or end - at >= MAX_ROW_BYTES:
            end, row_of_line[line] = at, -1
            while data[end] != NEWLINE:
                end += 1
        else:
            row_of_line[line] = row
            row += 1
        at, line = end + 1, line + 1
    return at, row, line


def _read_object(data: Bytes, at: int, names: Bytes, table: Int64s, words: Int64s, row: int, capacity: int) -> int:
    if data[at] != _OPEN_OBJECT:
        return _DECLINED
    width, likely = len(table) // ENTRY_WORDS, 0
    while True:
        at, column = _read_key(data, _after_spaces(data, at + 1), names, table, likely)
        start = _after_colon(data, at)
        if start == _DECLINED:
            return _DECLINED
        at, state = _value_end(data, start)
        if at == _DECLINED or (column >= 0 and words[column * capacity + row] != MISSING):
            return _DECLINED
        if column >= 0:
            is_string = data[start] == _QUOTE
            if is_string and table[column * ENTRY_WORDS + KIND] == AS_WRITTEN:
                is_string, state = False, TEXT
            words[column * capacity + row] = span(start + is_string, at - is_string, state)
            # Keys mostly come in the order of the columns.
            likely = column + 1 if column + 1 < width else 0
        at = _after_spaces(data, at)
        if data[at] != _COMMA:
            break
    if data[at] != _CLOSE_OBJECT:
        return _DECLINED
    at = _after_spaces(data, at + 1)
    return at if data[at] == NEWLINE else _DECLINED


def _read_key(data: Bytes, at: int, names: Bytes, table: Int64s, likely: int) -> tuple[int, int]:
    """Return its column too."""
    if data[at] != _QUOTE:
        return _DECLINED, _NO_COLUMN
    first = table[likely * ENTRY_WORDS + NAME_START]
    size = table[likely * ENTRY_WORDS + NAME_END] - first
    if _are_equal(data, at + 1, names, first, size):
        return at + 1 + size, likely
    return _find_key(data, at, names, table)


def _are_equal(data: Bytes, at: int, names: Bytes, first: int, size: int) -> bool:
    for place in range(0, size, 8):
        difference = word_at(data, at + place) ^ word_at(names, first + place)
        if difference & shift_right(-1, 8 * max(0, place + 8 - size)):
            return False
    return True


@outlined
def _find_key(data: Bytes, start: int, names: Bytes, table: Int64s) -> tuple[int, int]:
    """Only ASCII's letter case is known here, so a key with other characters is declined unless it is found."""
    end, state = _string_end(data, start)
    if end == _DECLINED or state == ESCAPED:
        return _DECLINED, _NO_COLUMN
    for entry in range(0, len(table), ENTRY_WORDS):
        at, place = start + 1, table[entry + NAME_START]
        if table[entry + NAME_END] - place == end - at:
            while at < end and (data[at] | 32 if _A <= data[at] <= _Z else data[at]) == names[place]:
                at, place = at + 1, place + 1
            if at == end:
                return end, entry // ENTRY_WORDS
    for at in range(start, end):
        if data[at] >= 128:
            return _DECLINED, _NO_COLUMN
    return end, _NO_COLUMN


def _after_spaces(data: Bytes, at: int) -> int:
    while data[at] <= _SPACE and (data[at] == _SPACE or data[at] == _TAB or data[at] == RETURN):
        at += 1
    return at


def _after_colon(data: Bytes, at: int) -> int:
    if at == _DECLINED:
        return _DECLINED
    at = _after_spaces(data, at)
    return _after_spaces(data, at + 1) if data[at] == _COLON else _DECLINED


def _value_end(data: Bytes, at: int) -> tuple[int, int]:
    """Return the state of its cell too."""
    if data[at] == _OPEN_OBJECT or data[at] == _OPEN_ARRAY:
        return _nested_end(data, at), TEXT
    return _scalar_end(data, at)


def _scalar_end(data: Bytes, at: int) -> tuple[int, int]:
    if data[at] == _QUOTE:
        return _string_end(data, at)
    word = word_at(data, at)
    if word & 0xFFFFFFFF == _NULL:
        return at + 4, NULL
    if word & 0xFFFFFFFF == _TRUE:
        return at + 4, TEXT
    if word & 0xFFFFFFFFFF == _FALSE:
        return at + 5, TEXT
    return _number_end(data, at), TEXT


def _string_end(data: Bytes, at: int) -> tuple[int, int]:
    at, state = at + 1, TEXT
    while True:
        stops = bytes_equal(data, at, _QUOTE) | bytes_equal(data, at, BACKSLASH) | bytes_outside(data, at, _SPACE)
        if not stops:
            at += BLOCK
            continue
        at += trailing_zeros(stops)
        if data[at] == _QUOTE:
            return at + 1, state
        if data[at] == BACKSLASH:
            size, state = _escape_size(data, at), ESCAPED
        else:
            size = character_size(data, at)
        if size == 0:
            return _DECLINED, state
        at += size


@outlined
def _escape_size(data: Bytes, at: int) -> int:
    """Return 0 for one that text cannot hold."""
    for letter in _SHORT_ESCAPES:
        if data[at + 1] == letter:
            return 2
    unit = code_unit(data, at)
    if unit <= 0 or unit & 0xFC00 == 0xDC00:
        return 0
    if unit & 0xFC00 == 0xD800:
        return 12 if code_unit(data, at + 6) & 0xFC00 == 0xDC00 else 0
    return 6


def _number_end(data: Bytes, start: int) -> int:
    first = start + (data[start] == MINUS)
    at = _digits_end(data, first)
    if at == first or (data[first] == ZERO and at > first + 1):
        return _DECLINED
    if data[at] == _POINT:
        first = at + 1
        at = _digits_end(data, first)
    if at > first and data[at] | 32 == _E:
        first = at + 1 + (data[at + 1] == MINUS or data[at + 1] == PLUS)
        at = _digits_end(data, first)
        if at > first + 2:
            return _DECLINED
    return at if first < at <= start + _LONGEST_NUMBER else _DECLINED


def _digits_end(data: Bytes, at: int) -> int:
    while True:
        others = bytes_outside(data, at, ZERO) | ~bytes_outside(data, at, ZERO + 10)
        at += trailing_zeros(others)
        if others & ((1 << BLOCK) - 1):
            return at


@outlined
def _nested_end(data: Bytes, at: int) -> int:
    # `objects` has a bit for each open bracket, with the innermost as the lowest. It is set for an object.
    objects = depth = 0
    while True:
        if objects & 1:
            at = _after_colon(data, _string_end(data, at)[0]) if data[at] == _QUOTE else _DECLINED
        if at == _DECLINED or depth == _DEEPEST:
            return _DECLINED
        if data[at] == _OPEN_OBJECT or data[at] == _OPEN_ARRAY:
            objects, depth = objects << 1 | (data[at] == _OPEN_OBJECT), depth + 1
            at = _after_spaces(data, at + 1)
            if data[at] != _closing(objects):
                continue
        else:
            at = _scalar_end(data, at)[0]
            if at == _DECLINED:
                return _DECLINED
            at = _after_spaces(data, at)
        while data[at] == _closing(objects):
            objects, depth = objects >> 1, depth - 1
            if depth == 0:
                return at + 1
            at = _after_spaces(data, at + 1)
        if data[at] != _COMMA:
            return _DECLINED
        at = _after_spaces(data, at + 1)


def _closing(objects: int) -> int:
    return _CLOSE_OBJECT if objects & 1 else _CLOSE_ARRAY
