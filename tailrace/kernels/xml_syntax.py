"""The small parts of XML, in UTF-8: names, spaces, references, and sections such as comments.

Each function reads `data` only before `end`.
"""

from tailrace.kernels.calling import outlined
from tailrace.kernels.primitives import Bytes

OPEN, CLOSE, SLASH, BANG, QUESTION, EQUALS, QUOTE, APOSTROPHE, COLON, NEWLINE = b"<>/!?=\"':\n"
IN_TEXT, IN_ATTRIBUTE, IN_CDATA = range(3)
_SPACE, _TAB, _RETURN, _AMPERSAND, _SEMICOLON, _HASH, _DASH, _POINT, _UNDERSCORE = b" \t\r&;#-._"
_OPEN_BRACKET, _CLOSE_BRACKET, _ZERO, _NINE, _A, _F, _X, _Z = b"[]09afxz"
_LT, _GT, _AMP, _QUOT, _APOS = (int.from_bytes(name, "little") for name in (b"lt", b"gt", b"amp", b"quot", b"apos"))
_LAST_CHARACTER = 0x10FFFF


def byte_at(data: Bytes, at: int, end: int) -> int:
    return data[at] if at < end else -1


def find(data: Bytes, at: int, end: int, byte: int) -> int:
    """Return `end` if it is not there."""
    while at < end and data[at] != byte:
        at += 1
    return at


def _is_space(byte: int) -> bool:
    return byte <= _SPACE and byte in (_SPACE, NEWLINE, _TAB, _RETURN)


def after_spaces(data: Bytes, at: int, end: int) -> int:
    while at < end and _is_space(data[at]):
        at += 1
    return at


def before_layout(data: Bytes, start: int, end: int) -> int:
    """Return where the last spaces start, if they have a line break, and else `end`."""
    at = end
    while at > start and _is_space(data[at - 1]):
        at -= 1
    return at if find(data, at, end, NEWLINE) < end else end


def _starts_name(byte: int) -> bool:
    return _A <= byte | 32 <= _Z or byte >= 128 or byte in (_UNDERSCORE, COLON)


@outlined
def name_end(data: Bytes, at: int, end: int) -> int:
    """Return `at` if no name starts there. Any character outside ASCII may be in one."""
    if at >= end or not _starts_name(data[at]):
        return at
    while at < end and (_starts_name(data[at]) or _ZERO <= data[at] <= _NINE or _DASH <= data[at] <= _POINT):
        at += 1
    return at


def are_equal(data: Bytes, start: int, end: int, other: int, other_end: int) -> bool:
    while start < end and other < other_end and data[start] == data[other]:
        start, other = start + 1, other + 1
    return start == end and other == other_end


@outlined
def spells(data: Bytes, start: int, end: int, word: int) -> bool:
    """`word` is up to eight bytes of ASCII, with the first as the lowest."""
    while start < end and word and data[start] == word & 0xFF:
        start, word = start + 1, word >> 8
    return start == end and not word


@outlined
def section_end(data: Bytes, start: int, searched: int, end: int) -> int:
    """Return the end of what starts with `<?` or `<!`, or -1. It is known that it does not close before `searched`."""
    third = byte_at(data, start + 2, end)
    if data[start + 1] == QUESTION:
        mark, marks, at = QUESTION, 1, start + 3
    elif third == _OPEN_BRACKET:
        mark, marks, at = _CLOSE_BRACKET, 2, start + 5
    elif third == _DASH and byte_at(data, start + 3, end) == _DASH:
        mark, marks, at = _DASH, 2, start + 6
    else:
        return _declaration_end(data, start + 2, end)
    for place in range(max(at, searched), end):
        if data[place] == CLOSE and data[place - 1] == mark and data[place - marks] == mark:
            return place + 1
    return -1


def _declaration_end(data: Bytes, at: int, end: int) -> int:
    """A DOCTYPE stops at its first inner declaration, and so those are each passed over in their turn."""
    while at < end and data[at] != CLOSE and data[at] != OPEN:
        at = (find(data, at + 1, end, data[at]) if data[at] == QUOTE or data[at] == APOSTROPHE else at) + 1
    return at + (data[at] == CLOSE) if at < end else -1


@outlined
def decode(data: Bytes, at: int, end: int, place: int, out: Bytes, to: int) -> tuple[int, int]:
    """Write characters to `out`. Return where they end there, and where the first bad reference is or else -1."""
    while at < end:
        byte = data[at]
        if byte == _AMPERSAND and place != IN_CDATA:
            stop = find(data, at, end, _SEMICOLON)
            character = _referred_to(data, at + 1, stop) if stop < end else -1
            if character < 0:
                return to, at
            at, to = stop + 1, _put_character(out, to, character)
            continue
        if byte < _SPACE:
            if byte == _RETURN:
                at, byte = at + (byte_at(data, at + 1, end) == NEWLINE), NEWLINE
            if place == IN_ATTRIBUTE and _is_space(byte):
                byte = _SPACE
        out[to] = byte
        at, to = at + 1, to + 1
    return to, -1


def _referred_to(data: Bytes, start: int, end: int) -> int:
    """Return the character that the text between `&` and `;` stands for, or -1."""
    if data[start] != _HASH:
        for name, character in ((_AMP, _AMPERSAND), (_LT, OPEN), (_GT, CLOSE), (_QUOT, QUOTE), (_APOS, APOSTROPHE)):
            if spells(data, start, end, name):
                return character
        return -1
    base, number = 16 if data[start + 1] == _X else 10, 0
    for at in range(start + 1 + (base == 16), end):
        if _ZERO <= data[at] <= _NINE:
            number = number * base + data[at] - _ZERO
        elif base == 16 and _A <= data[at] | 32 <= _F:
            number = number * base + (data[at] | 32) - _A + 10
        else:
            return -1
        if number > _LAST_CHARACTER:
            return -1
    return -1 if number == 0 or 0xD800 <= number <= 0xDFFF else number


def _put_character(out: Bytes, to: int, character: int) -> int:
    more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000)
    out[to] = (0xFF80 >> more & 0xF0 | character >> 6 * more) if more else character
    for place in range(1, more + 1):
        out[to + place] = 0x80 | character >> 6 * (more - place) & 0x3F
    return to + more + 1
