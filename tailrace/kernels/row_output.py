"""Fields put together as rows: lines of CSV or COPY text, and PostgreSQL's tuples and messages.

The fields are one array of Arrow's text, with a column after the other, and a byte for each that says if it is `valid`.
Each kernel makes another such array, of the rows, and returns its size. `out` has SPARE bytes more.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.fields import BACKSLASH, NEWLINE, RETURN, copy
from tailrace.kernels.primitives import BLOCK, Bytes, Int32s, bytes_equal, word_at

_TAB, _N, _R, _T = b"\tnrt"
_END_OF_DATA = int.from_bytes(b"\\.", "little")


@kernel
def write_lines(
    offsets: Int32s,
    text: Bytes,
    valid: Bytes,
    delimiter: int,
    quote: int,
    null: Bytes,
    line_end: Bytes,
    out_offsets: Int32s,
    out: Bytes,
) -> int:
    """With no `quote`, special characters get a backslash."""
    at = out_offsets[0] = 0
    count = len(out_offsets) - 1
    for row in range(count):
        for field in range(row, len(valid), count):
            start, end = offsets[field], offsets[field + 1]
            is_plain = not _has_special(text, start, end, delimiter, quote)
            if not valid[field]:
                at = copy(null, 0, len(null), out, at)
            elif quote and (not is_plain or _could_be_misread(text, start, end, null)):
                at = _write_quoted(text, start, end, quote, out, at)
            elif is_plain:
                at = copy(text, start, end, out, at)
            else:
                at = _write_escaped(text, start, end, delimiter, out, at)
            out[at] = delimiter
            at += 1
        out_offsets[row + 1] = at = copy(line_end, 0, len(line_end), out, at - 1)
    return at


@kernel
def write_tuples(offsets: Int32s, text: Bytes, valid: Bytes, out_offsets: Int32s, out: Bytes) -> int:
    """A tuple is its number of fields, and then each one's length and bytes. The length of a NULL is -1."""
    at = out_offsets[0] = 0
    count = len(out_offsets) - 1
    for row in range(count):
        at = _write_integer(len(valid) // count, 2, out, at)
        for field in range(row, len(valid), count):
            if valid[field]:
                at = _write_integer(offsets[field + 1] - offsets[field], 4, out, at)
                at = copy(text, offsets[field], offsets[field + 1], out, at)
            else:
                at = _write_integer(-1, 4, out, at)
        out_offsets[row + 1] = at
    return at


@kernel
def write_messages(offsets: Int32s, bodies: Bytes, kind: int, out: Bytes) -> int:
    """A message is its kind, its length, and its body."""
    at = 0
    for row in range(len(offsets) - 1):
        out[at] = kind
        at = _write_integer(4 + offsets[row + 1] - offsets[row], 4, out, at + 1)
        at = copy(bodies, offsets[row], offsets[row + 1], out, at)
    return at


def _write_integer(value: int, size: int, out: Bytes, at: int) -> int:
    for place in range(size):
        out[at + place] = value >> (8 * (size - 1 - place))
    return at + size


def _has_special(text: Bytes, start: int, end: int, delimiter: int, quote: int) -> bool:
    for at in range(start, end, BLOCK):
        found = bytes_equal(text, at, delimiter) | bytes_equal(text, at, NEWLINE) | bytes_equal(text, at, RETURN)
        found |= (
            bytes_equal(text, at, quote) if quote else bytes_equal(text, at, BACKSLASH) | bytes_equal(text, at, _TAB)
        )
        if found & ((1 << min(end - at, BLOCK)) - 1):
            return True
    return False


def _could_be_misread(text: Bytes, start: int, end: int, null: Bytes) -> bool:
    """Without quotes, would it be NULL, or the end of the data?"""
    if end - start == 2 and word_at(text, start) & 0xFFFF == _END_OF_DATA:
        return True
    if end - start != len(null):
        return False
    while start < end and text[start] == null[len(null) - (end - start)]:
        start += 1
    return start == end


@outlined
def _write_quoted(text: Bytes, start: int, end: int, quote: int, out: Bytes, at: int) -> int:
    out[at] = quote
    for place in range(start, end):
        out[at + 1] = out[at + 2] = text[place]
        at += 2 if text[place] == quote else 1
    out[at + 1] = quote
    return at + 2


@outlined
def _write_escaped(text: Bytes, start: int, end: int, delimiter: int, out: Bytes, at: int) -> int:
    for place in range(start, end):
        byte = text[place]
        letter = _N if byte == NEWLINE else _R if byte == RETURN else _T if byte == _TAB else byte
        if letter != byte or byte in (BACKSLASH, delimiter):
            out[at] = BACKSLASH
            at += 1
        out[at] = letter
        at += 1
    return at
