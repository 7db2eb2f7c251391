"""Reading CSV and COPY text into cells. A record with anything unusual is declined, and left to the careful reader.

The data is whole records with balanced quotes, and ends with a newline. In COPY text, `quote` is 0.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.fields import (
    BACKSLASH,
    BARE,
    ENTRY_WORDS,
    ESCAPED,
    NEWLINE,
    NULL,
    RETURN,
    STRETCH,
    TEXT,
    character_size,
    convert,
    is_at,
    span,
)
from tailrace.kernels.primitives import (
    BLOCK,
    Bytes,
    Int64s,
    bytes_equal,
    bytes_outside,
    count_ones,
    leading_zeros,
    trailing_zeros,
)

MAX_ROW_BYTES = 1 << 20
_DECLINED = -1
_WINDOW, _SPACE = 64, ord(" ")


@kernel
def scan_lines(data: Bytes, quote: int, odd: Int64s, counts: Int64s) -> int:
    """Count the lines. `counts` gets how many have an odd number of quotes, and 1 if any starts with a backslash.

    `odd` gets the start and end of as many of those with odd quotes as fit.
    """
    count = found = backslashes = start = is_odd = 0
    for at in range(0, len(data), _WINDOW):
        newlines = quotes = marks = 0
        for place in range(0, _WINDOW, BLOCK):
            newlines |= bytes_equal(data, at + place, NEWLINE) << place
            quotes |= bytes_equal(data, at + place, quote or NEWLINE) << place
            marks |= bytes_equal(data, at + place, BACKSLASH) << place
        backslashes |= marks & (newlines << 1 | (start == at))
        # `inside` gets a bit for each byte that follows an odd number of quotes, counted from the line at `start`.
        inside = quotes & ~newlines
        for distance in (1, 2, 4, 8, 16, 32):
            inside ^= inside << distance
        inside ^= -is_odd
        while inside & newlines:
            end = 1 << trailing_zeros(inside & newlines)
            if newlines & (end - 1):
                start = at + _WINDOW - leading_zeros(newlines & (end - 1))
            if 2 * found < len(odd):
                odd[2 * found], odd[2 * found + 1] = start, at + trailing_zeros(end) + 1
            found, inside = found + 1, inside ^ -end
        count, is_odd = count + count_ones(newlines), int(inside < 0)
        start = at + _WINDOW - leading_zeros(newlines) if newlines else start
    counts[0], counts[1] = found, backslashes != 0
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
    width = len(table) // ENTRY_WORDS
    while at < len(data):
        first = row
        at, row, line = _find_fields(data, at, delimiter, quote, null, width, words, row, row_of_line, line)
        convert(data, point, null, table, words, states, first, row - first)
    return row


@outlined
def _find_fields(
    data: Bytes,
    at: int,
    delimiter: int,
    quote: int,
    null: Bytes,
    width: int,
    words: Int64s,
    row: int,
    row_of_line: Int64s,
    line: int,
) -> tuple[int, int, int]:
    """Take a stretch of records. Return the place, row and line that come next.

    `stops` are those of the window that lie at or after `at`.
    """
    capacity, window, stops = len(words) // width, at - _WINDOW, 0
    for _ in range(STRETCH):
        if at == len(data):
            break
        first, cell, inner_lines = at, row, 0
        for fields_left in range(width - 1, -1, -1):
            while not stops:
                window += _WINDOW
                stops = _stops(data, window, delimiter, quote or BACKSLASH)
            end = window + trailing_zeros(stops)
            if data[end] == (delimiter if fields_left else NEWLINE):
                words[cell] = span(at, end, BARE)
                at, stops = end + 1, stops & (stops - 1)
            else:
                at, words[cell], newlines = _read_field(data, at, delimiter, quote, null, fields_left == 0)
                if at == _DECLINED:
                    break
                window, stops = (window, stops & (-1 << (at - window))) if at - window < _WINDOW else (at - _WINDOW, 0)
                inner_lines += newlines
            cell += capacity
        is_read = _is_row(data, first, at, width)
        if not is_read:
            at, inner_lines = _skip_record(data, first, quote)
            window, stops = at - _WINDOW, 0
        row_of_line[line] = row if is_read else -1
        for inner in range(inner_lines):
            row_of_line[line + 1 + inner] = row_of_line[line]
        row, line = row + is_read, line + 1 + inner_lines
    return at, row, line


def _is_row(data: Bytes, start: int, end: int, width: int) -> bool:
    """A record of nothing but delimiters and spaces may be none."""
    has_text = width + 1 < end - start <= MAX_ROW_BYTES or (end - start == width + 1 and data[end - 2] != RETURN)
    return has_text and not (data[start] <= _SPACE and _is_blank(data, start, end))


def _stops(data: Bytes, window: int, delimiter: int, special: int) -> int:
    """Return a bit for each byte of the window that ends a field, or that needs a closer look."""
    stops = 0
    for place in range(0, _WINDOW, BLOCK):
        stops |= _block_stops(data, window + place, delimiter, special) << place
    return stops


def _block_stops(data: Bytes, at: int, delimiter: int, special: int) -> int:
    return bytes_equal(data, at, delimiter) | bytes_equal(data, at, special) | bytes_outside(data, at, RETURN + 1)


@outlined
def _read_field(
    data: Bytes, start: int, delimiter: int, quote: int, null: Bytes, is_last: bool
) -> tuple[int, int, int]:
    """Take a field that is not plain ASCII. Return where the next starts, its span, and its number of newlines."""
    state, newlines = BARE, 0
    if quote and data[start] == quote:
        start += 1
        end, state, newlines = _quoted_end(data, start, quote)
        at = end + 1
    elif is_at(data, start, null) and _ends_field(data, start + len(null), delimiter):
        at, end, state = start + len(null), start, NULL
    else:
        at = end = _bare_end(data, start, delimiter, quote or BACKSLASH)
    if end == _DECLINED:
        return _DECLINED, 0, 0
    at += is_last and data[at] == RETURN
    return (at + 1 if data[at] == (NEWLINE if is_last else delimiter) else _DECLINED), span(start, end, state), newlines


def _bare_end(data: Bytes, at: int, delimiter: int, special: int) -> int:
    while True:
        stops = _block_stops(data, at, delimiter, special)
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


def _ends_field(data: Bytes, at: int, delimiter: int) -> bool:
    return bool(data[at] == delimiter or data[at] == NEWLINE or data[at] == RETURN)


@outlined
def _is_blank(data: Bytes, start: int, end: int) -> bool:
    while start < end and data[start] <= _SPACE:
        start += 1
    return start == end


@outlined
def _skip_record(data: Bytes, at: int, quote: int) -> tuple[int, int]:
    is_quoted, inner_lines = False, 0
    while at + 1 < len(data) and (is_quoted or data[at] != NEWLINE):
        is_quoted ^= quote != 0 and data[at] == quote
        inner_lines += data[at] == NEWLINE
        at += 1
    return at + 1, inner_lines
