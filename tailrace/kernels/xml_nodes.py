"""The elements and attributes of a row of XML, as nodes with their decoded values. `xml_input` has the arrays."""

from tailrace.kernels.calling import outlined
from tailrace.kernels.primitives import Bytes, Int32s, Int64s
from tailrace.kernels.xml_syntax import (
    APOSTROPHE,
    CLOSE,
    COLON,
    EQUALS,
    IN_ATTRIBUTE,
    IN_TEXT,
    NEWLINE,
    OPEN,
    QUOTE,
    SLASH,
    after_spaces,
    before_layout,
    byte_at,
    decode,
    find,
    name_end,
    spells,
)

PARENT, DEPTH, FLAGS, NAME_START, NAME_END, VALUE_START, VALUE_END, _CURSOR, NODE_WORDS = range(9)
"""The words of a node. PARENT is a place in `nodes`. A row's own element has the depth 0."""
IS_ATTRIBUTE, HAS_CHILDREN, IS_NIL, _KEEPS_SPACE = 1, 2, 4, 8
ITEMS_END, NODES_END, IS_IN_BAD_ROW, REFERENCE, SEARCHED = range(5)
STATE_WORDS = SEARCHED + 6
"""The words of `state`. REFERENCE is the place of a row's first bad one, and SEARCHED notes searches in vain."""

_X = ord("x")
_NIL, _TRUE, _ONE, _SPACE, _PRESERVE = (
    int.from_bytes(word, "little") for word in (b"nil", b"true", b"1", b"ml:space", b"preserve")
)


def _add_node(nodes: Int32s, state: Int64s, parent: int, flags: int, name: int, name_stop: int) -> int:
    node: int = state[NODES_END]
    nodes[node + PARENT], nodes[node + DEPTH] = parent, 0 if parent < 0 else nodes[parent + DEPTH] + 1
    nodes[node + FLAGS], nodes[node + NAME_START], nodes[node + NAME_END] = flags, name, name_stop
    state[NODES_END] = node + NODE_WORDS
    return node


def read_start_tag(
    data: Bytes, start: int, end: int, text: Bytes, nodes: Int32s, parent: int, state: Int64s
) -> tuple[int, int]:
    """Return the element's node and the end of its tag, or else -1 and the place of the fault."""
    at = name_end(data, start + 1, end)
    if at == start + 1:
        return -1, at
    node = _add_node(nodes, state, parent, 0 if parent < 0 else nodes[parent + FLAGS] & _KEEPS_SPACE, start + 1, at)
    if parent >= 0:
        nodes[parent + FLAGS] |= HAS_CHILDREN
    while True:
        name = after_spaces(data, at, end)
        name_stop = name_end(data, name, end)
        if name == at or name_stop == name:
            break
        equals = after_spaces(data, name_stop, end)
        if byte_at(data, equals, end) != EQUALS:
            return -1, equals
        value = after_spaces(data, equals + 1, end) + 1
        quote = byte_at(data, value - 1, end)
        if quote != QUOTE and quote != APOSTROPHE:
            return -1, value - 1
        at = value
        while at < end and data[at] != quote and data[at] != OPEN:
            at += 1
        if byte_at(data, at, end) != quote:
            return -1, at
        attribute = _add_node(nodes, state, node, IS_ATTRIBUTE, name, name_stop)
        nodes[attribute + VALUE_START] = len(data) + value
        nodes[attribute + VALUE_END] = _decoded(data, value, at, IN_ATTRIBUTE, text, len(data) + value, state)
        nodes[node + FLAGS] = _flags_after(data, name, name_stop, value, at, nodes[node + FLAGS])
        at += 1
    at = name + (byte_at(data, name, end) == SLASH)
    if byte_at(data, at, end) != CLOSE:
        return -1, at
    value = at + 1 + len(data) * (2 if parent < 0 else 1)
    nodes[node + VALUE_START], nodes[node + VALUE_END], nodes[node + _CURSOR] = value, value, value
    return node, at + 1


def _flags_after(data: Bytes, name: int, name_stop: int, value: int, value_stop: int, flags: int) -> int:
    """Return an element's flags, given one of its attributes."""
    if name_stop - name > 4 and data[name_stop - 4] == COLON and spells(data, name_stop - 3, name_stop, _NIL):
        return flags | IS_NIL * (spells(data, value, value_stop, _TRUE) or spells(data, value, value_stop, _ONE))
    if data[name] == _X and spells(data, name + 1, name_stop, _SPACE):
        return flags & ~_KEEPS_SPACE | _KEEPS_SPACE * spells(data, value, value_stop, _PRESERVE)
    return flags


def _decoded(data: Bytes, start: int, end: int, place: int, text: Bytes, to: int, state: Int64s) -> int:
    to, bad = decode(data, start, end, place, text, to)
    if state[REFERENCE] < 0:
        state[REFERENCE] = bad
    return to


@outlined
def add_text(
    data: Bytes, start: int, end: int, place: int, text: Bytes, nodes: Int32s, node: int, state: Int64s
) -> None:
    """Spaces with a line break are layout at the ends of a value. Those at _CURSOR count once more text follows."""
    layout, to = end, nodes[node + _CURSOR]
    if place == IN_TEXT and not nodes[node + FLAGS] & _KEEPS_SPACE:
        first = after_spaces(data, start, end)
        if to == nodes[node + VALUE_START] and find(data, start, first, NEWLINE) < first:
            start = first
        layout = before_layout(data, start, end)
    if start < layout:
        to = _decoded(data, start, layout, place, text, to, state)
        nodes[node + VALUE_END] = to
    nodes[node + _CURSOR] = _decoded(data, layout, end, place, text, to, state) if layout < end else to


def close_element(data: Bytes, tag: int, after: int, nodes: Int32s, node: int) -> int:
    """Return the parent. The value of a child that has children is the XML in it, as written."""
    parent: int = nodes[node + PARENT]
    if parent >= 0 and nodes[node + FLAGS] & HAS_CHILDREN:
        start = after_spaces(data, nodes[node + VALUE_START] - len(data), tag)
        nodes[node + VALUE_START], nodes[node + VALUE_END] = start, before_layout(data, start, tag)
    if parent >= 0 and nodes[parent + DEPTH]:
        # The parent's further text is decoded only to check it, and must not overwrite its children's.
        nodes[parent + _CURSOR] = len(data) + after
    return parent
