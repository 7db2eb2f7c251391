"""Reading CSV and COPY text into cells. A record with anything unusual is declined, and left to the careful reader.

The data is whole records with balanced quotes, and ends with a newline. In COPY text, `quote` is 0.
"""

from tailrace.kernels.calling import kernel
from tailrace.kernels.fields import (
    BACKSLASH,
    ENTRY_WORDS,
    ESCAPED,
    NEWLINE,
    NULL,
    RETURN,
    TEXT,
    VALUE,
    character_size,
    read_field,
    store,
)
from tailrace.kernels.numbers import NOT_READ
from tailrace.kernels.primitives import BLOCK, Bytes, Int64s, bytes_equal, bytes_outside, count_ones, trailing_zeros

MAX_ROW_BYTES = 1 << 20
_DECLINED = -1


@kernel
def scan_lines(data: Bytes, quote: int, odd: Int64s, counts: Int64s) -> int:
    """Count the lines. `counts` gets how many have an odd number of quotes, and how many start with a backslash.

    `odd` gets the start and end of as many of the first kind as fit.
    """
    count = found = backslashes = start = parity = 0
    for at in range(0, len(data), BLOCK):
        newlines, quotes = bytes_equal(data, at, NEWLINE), bytes_equal(data, at, quote) if quote else 0
        parity ^= quotes
        while newlines:
            end = trailing_zeros(newlines) + 1
            later = quotes >> end << end
            if parity != later and count_ones(parity ^ later) & 1:
                if 2 * found < len(odd):
                    odd[2 * found], odd[2 * found + 1] = start, at + end
                found += 1
            backslashes += data[start] == BACKSLASH
            count, start, parity = count + 1, at + end, later
            newlines &= newlines - 1
    counts[0], counts[1] = found, backslashes
    return count


@kernel
def read_csv(
    data: Bytes,
    delimiter: int,
    quote: int,
    point: int,
    null: Bytes,
    table: Int64s,
    words: Int64s,
    states: Bytes,
    row_of_line: Int64s,
) -> int:
    """Return how many rows were read. The lines of a declined record have the row -1."""
    at = row = line = 0
    capacity = len(words) // (len(table) // ENTRY_WORDS)
    while at < len(data):
        after, inner_lines = _read_record(data, at, delimiter, quote, point, null, table, words, states, row, capacity)
        is_read = after != _DECLINED and after - at <= MAX_ROW_BYTES
        if not is_read:
            after, inner_lines = _skip_record_slowly(data, at, quote)
        row_of_line[line] = row if is_read else -1
        for inner in range(inner_lines):
            row_of_line[line + 1 + inner] = row_of_line[line]
        at, row, line = after, row + is_read, line + 1 + inner_lines
    return row


def _read_record(
    data: Bytes,
    at: int,
    delimiter: int,
    quote: int,
    point: int,
    null: Bytes,
    table: Int64s,
    words: Int64s,
    states: Bytes,
    cell: int,
    capacity: int,
) -> tuple[int, int]:
    """Return where the next record starts, and how many newlines were inside quotes."""
    first, inner_lines, width = at, 0, len(table) // ENTRY_WORDS
    for entry in range(0, len(table), ENTRY_WORDS):
        start, state = at, TEXT
        if quote and data[at] == quote:
            start = at + 1
            end, state, newlines = _quoted_end(data, start, quote)
            at, inner_lines = end + 1, inner_lines + newlines
        else:
            at = end = _bare_end(data, start, delimiter, quote or BACKSLASH)
            if _is_at(data, start, null) and _ends_field(data, start + len(null), delimiter):
                at, end, state = start + len(null), start, NULL
        if end == _DECLINED:
            return _DECLINED, 0
        if entry + ENTRY_WORDS < len(table):
            if data[at] != delimiter:
                return _DECLINED, 0
        else:
            # A record of nothing but delimiters may be no row at all.
            is_blank = at - first < width or (width > 1 and delimiter <= 32 and _is_white_slowly(data, first, at))
            at += data[at] == RETURN
            if data[at] != NEWLINE or is_blank:
                return _DECLINED, 0
        word = read_field(data, start, end, table, entry, point) if state == TEXT else NOT_READ
        if word != NOT_READ:
            store(word, VALUE, table, entry, words, states, cell)
        else:
            store(0 if state == NULL else start << 32 | (end - start), state, table, entry, words, states, cell)
        at, cell = at + 1, cell + capacity
    return at, inner_lines


def _bare_end(data: Bytes, at: int, delimiter: int, special: int) -> int:
    while True:
        stops = bytes_equal(data, at, delimiter) | bytes_equal(data, at, special) | bytes_outside(data, at, RETURN + 1)
        if not stops:
            at += BLOCK
            continue
        at += trailing_zeros(stops)
        byte = data[at]
        if _ends_field(data, at, delimiter):
            return at
        size = character_size(data, at) if byte >= 128 else 1
        if byte == special or byte == 0 or size == 0:
            return _DECLINED
        at += size


def _quoted_end(data: Bytes, at: int, quote: int) -> tuple[int, int, int]:
    """Return where the closing quote is, the cell's state, and how many newlines came before."""
    state, newlines = TEXT, 0
    while at < len(data):
        stops = bytes_equal(data, at, quote) | bytes_outside(data, at, NEWLINE + 1)
        if not stops:
            at += BLOCK
            continue
        at += trailing_zeros(stops)
        if at == len(data):
            break
        byte, size = data[at], 1
        if byte == quote:
            if data[at + 1] != quote:
                return at, state, newlines
            state, size = ESCAPED, 2
        elif byte >= 128:
            size = character_size(data, at)
        if byte == 0 or size == 0:
            break
        at, newlines = at + size, newlines + (byte == NEWLINE)
    return _DECLINED, state, newlines


def _is_at(data: Bytes, at: int, text: Bytes) -> bool:
    """The text has no newline, so it differs before the data ends."""
    for place in range(len(text)):  # noqa: SIM110
        if data[at + place] != text[place]:
            return False
    return True


def _ends_field(data: Bytes, at: int, delimiter: int) -> bool:
    return bool(data[at] == delimiter or data[at] == NEWLINE or data[at] == RETURN)


def _is_white_slowly(data: Bytes, start: int, end: int) -> bool:
    while start < end and data[start] <= 32:
        start += 1
    return start == end


def _skip_record_slowly(data: Bytes, at: int, quote: int) -> tuple[int, int]:
    is_quoted, inner_lines = False, 0
    while at + 1 < len(data) and (is_quoted or data[at] != NEWLINE):
        is_quoted ^= quote != 0 and data[at] == quote
        inner_lines += data[at] == NEWLINE
        at += 1
    return at + 1, inner_lines
