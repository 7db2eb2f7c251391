"""What the readers of CSV and JSON share: the table that describes the columns, and the cells that they fill.

Each column has a cell for each row. A reader first finds the fields of a stretch of rows, and then `convert` takes
those a column at a time. A field that is not read here is left as text, for the careful reader's conversions. So these
need know only the usual spellings.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.numbers import NOT_READ, read_decimal, read_double, read_integer, read_real
from tailrace.kernels.primitives import (
    BLOCK,
    Bytes,
    Int32s,
    Int64s,
    bytes_equal,
    prefetch_bytes,
    put_word,
    trailing_zeros,
    word_at,
)
from tailrace.kernels.times import MEMORY, read_date, read_epoch, read_time, read_timestamp

KIND, FIRST_SETTING, SECOND_SETTING, NAME_START, NAME_END, STATES_SEEN, TEXT_BYTES, LONGEST_TEXT, SCRATCH = range(9)
"""A column's entry in the table. The reader fills in STATES_SEEN and what follows."""
ENTRY_WORDS = SCRATCH + MEMORY

AS_TEXT, AS_WRITTEN, INTEGER, DOUBLE, REAL, DECIMAL, BOOLEAN, DATE, TIME, TIMESTAMP, EPOCH = range(11)
"""The kinds. AS_WRITTEN is for JSON, and keeps a string's quotes."""

VALUE, TEXT, ESCAPED, NULL, MISSING = 1, 2, 4, 8, 16
"""The states. Until it has a VALUE, a cell's word is a span: its field's start, state and size."""
BARE = 32 | TEXT
"""In a span: the field is TEXT with no quotes, and so may be the marker for NULL."""
STRETCH = 128
"""The rows whose text stays in the CPU's cache until it is converted."""
SPARE = 16
_AHEAD = 16

BACKSLASH, NEWLINE, RETURN = b"\\\n\r"
_LOWER_CASE = 0x2020202020
_TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"true", b"false"))
_T, _F, _ONE, _ZERO, _U = b"tf10u"
_LETTERS, _ESCAPED = (tuple(each) for each in (b"bfnrt", b"\b\f\n\r\t"))


def span(start: int, end: int, state: int) -> int:
    return start << 32 | (end - start) << 8 | state


def _parts(word: int) -> tuple[int, int, int]:
    return word >> 32, (word >> 32) + (word >> 8 & 0xFFFFFF), word & 0xFF


@outlined
def convert(
    data: Bytes, point: int, null: Bytes, table: Int64s, words: Int64s, states: Bytes, row: int, count: int
) -> None:
    """Convert the cells of some rows. `point` is the decimal point."""
    width = len(table) // ENTRY_WORDS
    for column in range(width):
        entry, first = column * ENTRY_WORDS, column * (len(words) // width) + row
        kind, setting = table[entry + KIND], table[entry + FIRST_SETTING]
        _find_states(data, null, words, states, first, first + count)
        if kind == INTEGER:
            _convert_integers(data, words, states, first, first + count, setting)
        elif kind == DOUBLE:
            _convert_doubles(data, words, states, first, first + count, point)
        elif kind == TIMESTAMP:
            _convert_timestamps(data, words, states, first, first + count, table, entry)
        elif kind > AS_WRITTEN:
            _convert_others(data, words, states, first, first + count, table, entry, point)
        _sum_up(words, states, first, first + count, table, entry)


@outlined
def _find_states(data: Bytes, null: Bytes, words: Int64s, states: Bytes, first: int, after: int) -> None:
    for cell in range(first, after):
        word = words[cell]
        # This is without a branch where the marker is empty, since NULLs come at random.
        is_null = word & 0xFFFFFFFF == span(0, len(null), BARE)
        if len(null) and is_null:
            is_null = is_at(data, word >> 32, null)
        states[cell] = NULL if is_null else word & (TEXT | ESCAPED | NULL | MISSING)
        words[cell] = 0 if is_null or word & (NULL | MISSING) else word


@outlined
def _convert_integers(data: Bytes, words: Int64s, states: Bytes, first: int, after: int, largest: int) -> None:
    for cell in range(first, after):
        if states[cell] == TEXT:
            start, end, _ = _parts(words[cell])
            _store(read_integer(data, start, end, largest), words, states, cell)


@outlined
def _convert_doubles(data: Bytes, words: Int64s, states: Bytes, first: int, after: int, point: int) -> None:
    for cell in range(first, after):
        if states[cell] == TEXT:
            start, end, _ = _parts(words[cell])
            _store(read_double(data, start, end, point), words, states, cell)


@outlined
def _convert_timestamps(
    data: Bytes, words: Int64s, states: Bytes, first: int, after: int, table: Int64s, entry: int
) -> None:
    offsets = table[entry + FIRST_SETTING]
    for cell in range(first, after):
        if states[cell] == TEXT:
            start, end, _ = _parts(words[cell])
            _store(read_timestamp(data, start, end, offsets, table, entry + SCRATCH), words, states, cell)


@outlined
def _convert_others(
    data: Bytes, words: Int64s, states: Bytes, first: int, after: int, table: Int64s, entry: int, point: int
) -> None:
    kind, setting, scale = table[entry + KIND], table[entry + FIRST_SETTING], table[entry + SECOND_SETTING]
    for cell in range(first, after):
        if states[cell] != TEXT:
            continue
        start, end, _ = _parts(words[cell])
        if kind == DECIMAL:
            word = read_decimal(data, start, end, point, setting, scale)
        elif kind == BOOLEAN:
            word = _read_boolean(data, start, end)
        elif kind == REAL:
            word = read_real(data, start, end, point)
        elif kind == DATE:
            word = read_date(data, start, end)
        elif kind == TIME:
            word = read_time(data, start, end)
        else:
            word = read_epoch(data, start, end, setting)
        _store(word, words, states, cell)


def _store(word: int, words: Int64s, states: Bytes, cell: int) -> None:
    if word != NOT_READ:
        words[cell], states[cell] = word, VALUE


@outlined
def _sum_up(words: Int64s, states: Bytes, first: int, after: int, table: Int64s, entry: int) -> None:
    seen = total = longest = 0
    for cell in range(first, after):
        seen |= states[cell]
    for cell in range(first, after if seen & (TEXT | ESCAPED) else first):
        start, end, _ = _parts(0 if states[cell] == VALUE else words[cell])
        total, longest = total + end - start, max(longest, end - start)
    table[entry + STATES_SEEN] |= seen
    table[entry + TEXT_BYTES] += total
    table[entry + LONGEST_TEXT] = max(table[entry + LONGEST_TEXT], longest)


def is_at(data: Bytes, at: int, text: Bytes) -> bool:
    """The text has no newline, so it differs before the data ends."""
    place = 0
    while place < len(text) and data[at + place] == text[place]:
        place += 1
    return place == len(text)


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
    """Make Arrow's text of cells that have no VALUE. `text` has SPARE bytes more.

    With no `quote`, escapes are JSON's.
    """
    size = offsets[0] = 0
    for row in range(len(words)):
        prefetch_bytes(data, words[min(row + _AHEAD, len(words) - 1)] >> 32)
        start, end, _ = _parts(words[row])
        if states[row] != ESCAPED:
            size = copy(data, start, end, text, size)
        elif quote:
            size = _with_single_quotes(data, start, end, quote, text, size)
        else:
            size = unescaped(data, start, end, text, size)
        offsets[row + 1] = size
    return size


def copy(text: Bytes, start: int, end: int, out: Bytes, at: int) -> int:
    """Return where the copy ends. Up to SPARE bytes after that are spoiled."""
    place = 0
    while True:
        put_word(out, at + place, word_at(text, start + place))
        put_word(out, at + place + 8, word_at(text, start + place + 8))
        place += SPARE
        if place >= end - start:
            return at + end - start


def _copy_until(data: Bytes, at: int, end: int, byte: int, text: Bytes, size: int) -> int:
    """Copy up to a block that has no such byte, and return how much that is."""
    count = min(trailing_zeros(bytes_equal(data, at, byte)), BLOCK, end - at)
    return copy(data, at, at + count, text, size) - size


@outlined
def _with_single_quotes(data: Bytes, at: int, end: int, quote: int, text: Bytes, size: int) -> int:
    while at < end:
        if data[at] == quote:
            text[size] = quote
            at, size = at + 2, size + 1
        else:
            count = _copy_until(data, at, end, quote, text, size)
            at, size = at + count, size + count
    return size


@outlined
def unescaped(data: Bytes, at: int, end: int, text: Bytes, size: int) -> int:
    while at < end:
        if data[at] != BACKSLASH:
            count = _copy_until(data, at, end, BACKSLASH, text, size)
            at, size = at + count, size + count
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
