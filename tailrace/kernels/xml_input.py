"""Finding the rows of XML, and the attributes and elements in them.

Between rows only as much is parsed as it takes to find the next row, so nothing there can be malformed. A row's tags
must match. If they do not, the search goes on from just after its start, so the rows that it seemed to hold are found.

The results are tables, laid out flat. `items` has an entry for each row, good or not, and for each line that starts
with a backslash. `nodes` has one for each element and attribute of the good rows, in the document's order.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.primitives import Bytes, Int32s, Int64s
from tailrace.kernels.xml_nodes import (
    DEPTH,
    IS_IN_BAD_ROW,
    ITEMS_END,
    NAME_END,
    NAME_START,
    NODES_END,
    REFERENCE,
    SEARCHED,
    add_text,
    close_element,
    read_start_tag,
)
from tailrace.kernels.xml_syntax import (
    BANG,
    CLOSE,
    COLON,
    IN_CDATA,
    IN_TEXT,
    NEWLINE,
    OPEN,
    QUESTION,
    SLASH,
    after_spaces,
    are_equal,
    byte_at,
    find,
    name_end,
    section_end,
    spells,
)

KIND, START, END, FAULT, ITEM_WORDS = range(5)
"""The words of an item. A malformed row has its fault at FAULT, and ends a little after that."""
ROW, BACKSLASH_LINE, BAD_REFERENCE, BAD_TAG, WRONG_END, NO_END, NO_START, TOO_LONG, TOO_DEEP, OPEN_SECTION = range(10)
"""The kinds of items. OPEN_SECTION is a comment or the like, between rows, in which a document ends."""
DEEPEST = 100

_BACKSLASH, _DASH = b"\\-"
_LONGEST_LINE = 120
_CDATA, _COMMENT, _XML = (int.from_bytes(word, "little") for word in (b"![CDATA[", b"!--", b"xml"))


@kernel
def read_xml(
    data: Bytes,
    ends: Int64s,
    is_last: int,
    row: Bytes,
    longest: int,
    text: Bytes,
    items: Int32s,
    nodes: Int32s,
    state: Int64s,
) -> int:
    """Read the documents that stop at `ends`. Return how many bytes are settled, which is all of them if `is_last`.

    `row` is the name to look for, and `longest` the most bytes of a row. Values are places in `text`, which is three
    times as long as `data`: first a copy of that, then decoded values, and then the rows' own text. In each part a
    value starts where it does in `data`, and so has room, since decoding makes nothing longer.
    """
    at = 0
    for document in range(len(ends)):
        end = ends[document]
        if document:
            state[IS_IN_BAD_ROW] = 0
        while at < end:
            after = at + 1
            if data[at] == NEWLINE:
                after = _take_line(data, at, end, is_last, items, state)
            elif data[at] == OPEN:
                after = _take_markup(data, at, end, is_last, row, longest, text, items, nodes, state)
            if after == at:
                return at
            at = after
    return at


@kernel
def gather(text: Bytes, starts: Int32s, offsets: Int32s, out: Bytes) -> int:
    """Copy values to one after another. `offsets` says where each goes, and so how long it is."""
    for index in range(len(starts)):
        shift = starts[index] - offsets[index]
        for place in range(offsets[index], offsets[index + 1]):
            out[place] = text[place + shift]
    return 0


def _add_item(items: Int32s, state: Int64s, kind: int, start: int, end: int, fault: int) -> None:
    item = state[ITEMS_END]
    items[item + KIND], items[item + START], items[item + END], items[item + FAULT] = kind, start, end, fault
    state[ITEMS_END] = item + ITEM_WORDS


def _take_line(data: Bytes, at: int, end: int, is_last: int, items: Int32s, state: Int64s) -> int:
    """Return where to go on after a newline between rows, which is `at` if more bytes must come first."""
    stop = at + 1
    if byte_at(data, stop, end) == _BACKSLASH:
        while stop < min(end, at + _LONGEST_LINE) and data[stop] != NEWLINE and data[stop] != OPEN:
            stop += 1
    if stop == end and not is_last:
        return at
    if stop > at + 1 and (stop == end or data[stop] == NEWLINE):
        _add_item(items, state, BACKSLASH_LINE, at + 1, stop, stop)
    return stop


@outlined
def _take_markup(
    data: Bytes,
    at: int,
    end: int,
    is_last: int,
    row: Bytes,
    longest: int,
    text: Bytes,
    items: Int32s,
    nodes: Int32s,
    state: Int64s,
) -> int:
    """Likewise, after a `<` between rows."""
    second = byte_at(data, at + 1, end)
    if second in (BANG, QUESTION):
        after = section_end(data, at, at, end)
        if after < 0 and is_last:
            _add_item(items, state, OPEN_SECTION, at, end, at)
            return end
        return max(at, after)
    name = at + 1 + (second == SLASH)
    after = name_end(data, name, end)
    if after == end and not is_last:
        return at
    if not _is_row_name(data, name, after, row):
        return after
    if second == SLASH:
        if not state[IS_IN_BAD_ROW]:
            _add_item(items, state, NO_START, at, min(end, after + 1), at)
        state[IS_IN_BAD_ROW] = 0
        return after
    first_node, limit = state[NODES_END], min(end, at + longest)
    kind, stop, resume = _read_row(data, at, limit, row, text, nodes, state)
    if kind != ROW:
        state[NODES_END] = first_node
    if kind == NO_END and stop == limit:
        if limit - at < longest and not is_last:
            return at
        kind = NO_END if limit - at < longest else TOO_LONG
    is_whole = kind in (ROW, BAD_REFERENCE)
    shown = stop if is_whole else min(limit, find(data, stop, limit, CLOSE) + 1)
    _add_item(items, state, kind, at, shown, state[REFERENCE] if is_whole else stop)
    state[IS_IN_BAD_ROW] = 0 if is_whole else 1
    return resume


def _is_row_name(data: Bytes, start: int, end: int, row: Bytes) -> bool:
    """It may have a prefix."""
    local = end - len(row)
    if local < start or (local > start and data[local - 1] != COLON):
        return False
    place = 0
    while place < len(row) and data[local + place] == row[place]:
        place += 1
    return place == len(row)


@outlined
def _read_row(
    data: Bytes, start: int, end: int, row: Bytes, text: Bytes, nodes: Int32s, state: Int64s
) -> tuple[int, int, int]:
    """Return the row's kind, where it ends or has its fault, and where the search for rows goes on."""
    at, node, inner_rows, open_rows = start, -1, -1, 0
    state[REFERENCE] = -1
    while True:
        second = byte_at(data, at + 1, end)
        if second in (BANG, QUESTION):
            is_cdata = spells(data, at + 1, min(end, at + 9), _CDATA)
            if second == BANG and not is_cdata and not spells(data, at + 1, min(end, at + 4), _COMMENT):
                return (BAD_TAG, at, start + 1) if at + 9 <= end else (NO_END, end, start + 1)
            after = _closed_section(data, at, end, state)
            if after < 0:
                return NO_END, end, start + 1 if inner_rows else at + 1
            if is_cdata:
                add_text(data, at + 9, after - 3, IN_CDATA, text, nodes, node, state)
            elif second == QUESTION and spells(data, at + 2, name_end(data, at + 2, end), _XML):
                return NO_END, at, start + 1
        elif second == SLASH:
            name_stop = name_end(data, at + 2, end)
            after = after_spaces(data, name_stop, end) + 1
            if after > end:
                return NO_END, end, start + 1
            is_row = _is_row_name(data, at + 2, name_stop, row)
            open_rows -= is_row
            if data[after - 1] != CLOSE:
                return BAD_TAG, at, start + 1 if open_rows else at
            if not are_equal(data, at + 2, name_stop, nodes[node + NAME_START], nodes[node + NAME_END]):
                return WRONG_END, at, start + 1 if open_rows else at
            node = close_element(data, at, after, nodes, node)
        else:
            parent = node
            node, after = read_start_tag(data, at, end, text, nodes, parent, state)
            if node < 0:
                return (NO_END, end, start + 1) if after >= end else (BAD_TAG, at, start + 1)
            if nodes[node + DEPTH] >= DEEPEST:
                return TOO_DEEP, at, start + 1
            is_row = _is_row_name(data, at + 1, nodes[node + NAME_END], row)
            inner_rows += is_row
            if data[after - 2] == SLASH:
                node = close_element(data, after, after, nodes, node)
            else:
                open_rows += is_row
        if node < 0:
            return ROW if state[REFERENCE] < 0 else BAD_REFERENCE, after, after
        at = find(data, after, end, OPEN)
        if at == end:
            return NO_END, end, start + 1
        if at > after:
            add_text(data, after, at, IN_TEXT, text, nodes, node, state)


def _closed_section(data: Bytes, at: int, end: int, state: Int64s) -> int:
    """Like `section_end`. It notes each kind's last search in vain, lest many open sections each search to the end."""
    note = SEARCHED + (0 if data[at + 1] == QUESTION else 2 if data[at + 2] == _DASH else 4)
    after = section_end(data, at, state[note + 1] - 2 if state[note] <= at else at, end)
    if after < 0:
        state[note], state[note + 1] = at, end
    return after
