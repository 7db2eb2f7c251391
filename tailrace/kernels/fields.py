"""What the readers of CSV and JSON share: the table that describes the columns, and the cells that they fill.

Each column has `capacity` cells, each a word and a state. A field that is not read here is left as text, for the
careful reader's conversions. So these need know only the usual spellings.
"""

from tailrace.kernels.calling import kernel
from tailrace.kernels.numbers import NOT_READ, read_decimal, read_double, read_integer, read_real
from tailrace.kernels.primitives import Bytes, Int32s, Int64s, put_word, word_at
from tailrace.kernels.times import MEMORY, read_date, read_epoch, read_time, read_timestamp

KIND, FIRST_SETTING, SECOND_SETTING, NAME_START, NAME_END, STATES_SEEN, TEXT_BYTES, LONGEST_TEXT, SCRATCH = range(9)
"""A column's entry in the table. The reader fills in STATES_SEEN and what follows."""
ENTRY_WORDS = SCRATCH + MEMORY

AS_TEXT, AS_WRITTEN, INTEGER, DOUBLE, REAL, DECIMAL, BOOLEAN, DATE, TIME, TIMESTAMP, EPOCH = range(11)
"""The kinds. AS_WRITTEN is for JSON, and keeps a string's quotes."""

VALUE, TEXT, ESCAPED, NULL, MISSING = 1, 2, 4, 8, 16
"""The states. A TEXT or ESCAPED cell holds where its field starts, above 32 bits of its length."""

BACKSLASH, NEWLINE, RETURN = b"\\\n\r"
_LOWER_CASE = 0x2020202020
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))
_T, _F, _ONE, _ZERO, _U = b"tf10u"
_LETTERS, _ESCAPED = (tuple(each) for each in (b"bfnrt", b"\b\f\n\r\t"))


def read_field(data: Bytes, start: int, end: int, table: Int64s, entry: int, point: int) -> int:
    """Return the word for its cell, or NOT_READ. `point` is the decimal point."""
    kind, setting = table[entry + KIND], table[entry + FIRST_SETTING]
    if kind <= AS_WRITTEN or start == end:
        return NOT_READ
    if kind == INTEGER:
        return read_integer(data, start, end, setting)
    if kind == DOUBLE:
        return read_double(data, start, end, point)
    if kind == TIMESTAMP:
        return read_timestamp(data, start, end, setting, table, entry + SCRATCH)
    if kind == DECIMAL:
        return read_decimal(data, start, end, point, setting, table[entry + SECOND_SETTING])
    if kind == BOOLEAN:
        return _read_boolean(data, start, end)
    return _read_other_slowly(data, start, end, kind, setting, point)


def store(word: int, state: int, table: Int64s, entry: int, words: Int64s, states: Bytes, cell: int) -> None:
    words[cell], states[cell] = word, state
    table[entry + STATES_SEEN] |= state
    if state & (TEXT | ESCAPED):
        table[entry + TEXT_BYTES] += word & 0xFFFFFFFF
        table[entry + LONGEST_TEXT] = max(table[entry + LONGEST_TEXT], word & 0xFFFFFFFF)


def _read_other_slowly(data: Bytes, start: int, end: int, kind: int, setting: int, point: int) -> int:
    if kind == REAL:
        return read_real(data, start, end, point)
    if kind == DATE:
        return read_date(data, start, end)
    if kind == TIME:
        return read_time(data, start, end)
    return read_epoch(data, start, end, setting)


def _read_boolean(data: Bytes, start: int, end: int) -> int:
    size, word = end - start, word_at(data, start) | _LOWER_CASE
    if size == 1 and (data[start] == _ONE or data[start] == _ZERO):
        return int(data[start] == _ONE)
    if (size == 1 and word & 0xFF == _T) or (size == 4 and word & 0xFFFFFFFF == _TRUE):
        return 1
    if (size == 1 and word & 0xFF == _F) or (size == 5 and word & 0xFFFFFFFFFF == _FALSE):
        return 0
    return NOT_READ


def character_size(data: Bytes, at: int) -> int:
    """Return the size of the character of UTF-8 at a byte that is not ASCII, or 0 if it is none."""
    word = word_at(data, at)
    first, second = word & 0xFF, word >> 8 & 0xFF
    if word & 0xC0E0 == 0x80C0:
        return 2 if first >= 0xC2 else 0
    if word & 0xC0C0F0 == 0x8080E0:
        return 0 if (first == 0xE0 and second < 0xA0) or (first == 0xED and second >= 0xA0) else 3
    if word & 0xC0C0C0F8 == 0x808080F0:
        return 4 if 0xF090 <= (first << 8 | second) < 0xF490 else 0
    return 0


def code_unit(data: Bytes, at: int) -> int:
    """Read JSON's \\uXXXX, or return -1."""
    word, unit = word_at(data, at), 0
    if word & 0xFFFF != (_U << 8 | BACKSLASH):
        return -1
    for place in range(2, 6):
        byte = word >> (8 * place) & 0xFF
        if _ZERO <= byte <= _ZERO + 9:
            unit = 16 * unit + byte - _ZERO
        elif _F - 5 <= byte | 32 <= _F:
            unit = 16 * unit + (byte | 32) - _F + 15
        else:
            return -1
    return unit


@kernel
def gather_text(data: Bytes, words: Int64s, states: Bytes, quote: int, offsets: Int32s, text: Bytes) -> int:
    """Make Arrow's text of one column's cells. `text` has eight bytes to spare. With no `quote`, escapes are JSON's."""
    size = offsets[0] = 0
    for row in range(len(words)):
        start, length = words[row] >> 32, words[row] & 0xFFFFFFFF
        if states[row] == TEXT:
            for place in range(0, length, 8):
                put_word(text, size + place, word_at(data, start + place))
            size += length
        elif states[row] == ESCAPED and quote:
            size = _with_single_quotes(data, start, start + length, quote, text, size)
        elif states[row] == ESCAPED:
            size = _unescaped_slowly(data, start, start + length, text, size)
        offsets[row + 1] = size
    return size


def _with_single_quotes(data: Bytes, at: int, end: int, quote: int, text: Bytes, size: int) -> int:
    while at < end:
        text[size] = data[at]
        at += 2 if data[at] == quote else 1
        size += 1
    return size


def _unescaped_slowly(data: Bytes, at: int, end: int, text: Bytes, size: int) -> int:
    while at < end:
        if data[at] != BACKSLASH:
            text[size] = data[at]
            at, size = at + 1, size + 1
        elif data[at + 1] != _U:
            text[size] = data[at + 1]
            for index in range(len(_LETTERS)):
                if data[at + 1] == _LETTERS[index]:
                    text[size] = _ESCAPED[index]
            at, size = at + 2, size + 1
        else:
            code, at = code_unit(data, at), at + 6
            if code & 0xFC00 == 0xD800:
                code, at = 0x10000 + ((code & 0x3FF) << 10 | code_unit(data, at) & 0x3FF), at + 6
            size = _encoded(code, text, size)
    return size


def _encoded(code: int, text: Bytes, size: int) -> int:
    """Append a character as UTF-8."""
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    text[size] = (0xFF80 >> more | code >> (6 * more)) if more else code
    for place in range(1, more + 1):
        text[size + place] = 0x80 | (code >> (6 * (more - place)) & 0x3F)
    return size + more + 1
