"""The operations of jsonb that need all of a value: each row is read into a tree, changed, and written again.

Columns are as in `json_parts`. A row's fault goes into `faults`, and a row whose entry is not 0 is passed over.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.json_parts import ARRAY, NO_INDEX, NULL, OBJECT, STRING, are_same, index_of, is_container
from tailrace.kernels.json_trees import (
    END,
    FIRST,
    KEY_END,
    KEY_START,
    KIND,
    NEXT,
    NONE,
    PARENT,
    PARTNER,
    POINT,
    START,
    clear,
    key_order,
    link_in,
    new_node,
    parse,
    part_count,
    set_key,
    sort_members,
)
from tailrace.kernels.jsonb_output import following, write_sort_key, write_text
from tailrace.kernels.primitives import Bytes, Int32s, Int64s

CHECK, NORMALIZE, PRETTY, SORT_KEY, STRIP_NULLS, DELETE_KEYS, DELETE_INDEX, DELETE_PATH = range(8)
"""The operations on one value. CHECK takes json, and writes nothing."""
CONTAINS, CONCATENATE, REPLACE, SET, INSERT_BEFORE, INSERT_AFTER = range(8, 14)
"""Those on two. CONTAINS writes one byte, which is 0 or 1."""
IS_SCALAR, IS_OBJECT, NULL_STEP, NOT_AN_INDEX, KEY_EXISTS = range(-4, -9, -1)
"""More faults, after those of `json_trees`."""


@kernel
def apply(
    operation: int,
    data: Bytes,
    edges: Int32s,
    others: Bytes,
    other_edges: Int32s,
    steps: Bytes,
    step_edges: Int32s,
    is_step_valid: Bytes,
    path_edges: Int32s,
    nodes: Int64s,
    text: Bytes,
    faults: Int64s,
    out: Bytes,
    out_edges: Int32s,
) -> int:
    """Return the size of the output, which is whole only if `out` is that large."""
    size = out_edges[0] = 0
    for row in range(len(faults)):
        if faults[row] == 0:
            clear(nodes)
            root, other = parse(data, edges[row], edges[row + 1], operation != CHECK, nodes, text), NONE
            if operation >= CONTAINS:
                other = parse(others, other_edges[row], other_edges[row + 1], operation != CHECK, nodes, text)
            if root < 0 or other < 0:
                root = min(root, other)
            elif operation == STRIP_NULLS:
                _strip_nulls(nodes, root)
            elif operation == CONCATENATE:
                root = _concatenated(nodes, text, root, other)
            elif operation >= DELETE_KEYS and operation != CONTAINS:
                first, last = path_edges[row], path_edges[row + 1]
                root = _edited(operation, nodes, text, root, other, steps, step_edges, is_step_valid, first, last)
            if root < 0:
                faults[row] = root
            elif operation == CONTAINS:
                out[size], size = _contains(nodes, text, root, other), size + 1
            elif operation == SORT_KEY:
                size = write_sort_key(nodes, text, root, out, size)
            elif operation != CHECK:
                size = write_text(nodes, text, root, operation == PRETTY, out, size)
        out_edges[row + 1] = size
    return size


@outlined
def _contains(nodes: Int64s, text: Bytes, whole: int, root: int) -> bool:
    """Each node of `root` is tried against a PARTNER in `whole`. In an array, the next is tried if one fails."""
    is_lone_element = nodes[whole + KIND] == ARRAY and not is_container(nodes[root + KIND])
    node, partner = root, nodes[whole + FIRST] if is_lone_element else whole
    while True:
        nodes[node + PARTNER] = partner
        fits = partner != NONE and _are_alike(nodes, text, node, partner)
        if fits and nodes[node + FIRST] != NONE:
            node = nodes[node + FIRST]
            partner = _first_partner(nodes, text, node, nodes[partner + FIRST])
            continue
        while True:
            parent, partner = nodes[node + PARENT], nodes[node + PARTNER]
            in_array = is_lone_element or nodes[parent + KIND] == ARRAY
            if not fits and in_array and partner != NONE:
                partner = nodes[partner + NEXT]
                break
            if node == root:
                return fits
            if fits and nodes[node + NEXT] != NONE:
                node = nodes[node + NEXT]
                partner = nodes[nodes[parent + PARTNER] + FIRST] if in_array else partner
                partner = _first_partner(nodes, text, node, partner)
                break
            node = parent


def _first_partner(nodes: Int64s, text: Bytes, node: int, part: int) -> int:
    """Return `part` for an element. For a member, return that with its key, from `part` on."""
    if nodes[nodes[node + PARENT] + KIND] == OBJECT:
        while part != NONE and key_order(nodes, text, part, node) != 0:
            part = nodes[part + NEXT]
    return part


def _are_alike(nodes: Int64s, text: Bytes, a: int, b: int) -> bool:
    """Are they equal scalars, or containers of one kind?"""
    if nodes[a + KIND] != nodes[b + KIND] or nodes[a + POINT] != nodes[b + POINT]:
        return False
    return are_same(text, nodes[a + START], nodes[a + END], text, nodes[b + START], nodes[b + END])


def _strip_nulls(nodes: Int64s, node: int) -> None:
    while node != NONE:
        link = node + FIRST
        while nodes[node + KIND] == OBJECT and nodes[link] != NONE:
            link = _after(nodes, link, nodes[nodes[link] + KIND] == NULL)
        node = following(nodes, node)


def _after(nodes: Int64s, link: int, deletes: bool) -> int:
    """Return the link to the next part, and leave this one out if it `deletes`."""
    if not deletes:
        return int(nodes[link] + NEXT)
    nodes[link] = nodes[nodes[link] + NEXT]
    return link


def _concatenated(nodes: Int64s, text: Bytes, a: int, b: int) -> int:
    kind = OBJECT if nodes[a + KIND] == OBJECT and nodes[b + KIND] == OBJECT else ARRAY
    root = new_node(nodes, kind)
    link = root + FIRST
    for side in (a, b):
        nodes[link] = nodes[side + FIRST] if nodes[side + KIND] == kind else side
        while nodes[link] != NONE:
            nodes[nodes[link] + PARENT] = root
            link = nodes[link] + NEXT
    return sort_members(nodes, text, root) if kind == OBJECT else root


@outlined
def _edited(
    operation: int,
    nodes: Int64s,
    text: Bytes,
    root: int,
    value: int,
    steps: Bytes,
    step_edges: Int32s,
    is_step_valid: Bytes,
    first: int,
    last: int,
) -> int:
    """Return the root, or a fault. A path is checked only as far as it is followed."""
    if not is_container(nodes[root + KIND]):
        return IS_SCALAR
    if operation == DELETE_INDEX and nodes[root + KIND] == OBJECT:
        return IS_OBJECT
    if operation == DELETE_KEYS:
        for step in range(first, last):
            if is_step_valid[step]:
                _delete_named(nodes, text, root, steps, step_edges[step], step_edges[step + 1])
        return root
    if nodes[root + FIRST] == NONE and operation < SET:
        return root
    node = root
    for step in range(first, last):
        if not is_step_valid[step]:
            return NULL_STEP
        if not is_container(nodes[node + KIND]):
            break
        start, end = step_edges[step], step_edges[step + 1]
        link, exists = _place(nodes, text, node, steps, start, end)
        if link < 0:
            return link
        if step + 1 == last:
            if value != NONE:
                set_key(nodes, text, value, steps, start, end)
            return root if _change(operation, nodes, text, node, link, exists, value) else KEY_EXISTS
        if not exists:
            break
        node = nodes[link]
    return root


def _delete_named(nodes: Int64s, text: Bytes, node: int, steps: Bytes, start: int, end: int) -> None:
    link, is_object = node + FIRST, nodes[node + KIND] == OBJECT
    while nodes[link] != NONE:
        span = nodes[link] + (KEY_START if is_object else START)
        has_name = is_object or nodes[nodes[link] + KIND] == STRING
        link = _after(nodes, link, has_name and are_same(text, nodes[span], nodes[span + 1], steps, start, end))


def _place(nodes: Int64s, text: Bytes, node: int, steps: Bytes, start: int, end: int) -> tuple[int, bool]:
    """Return the link to the part that a step names, or to where it would go, and whether it exists."""
    link = node + FIRST
    if nodes[node + KIND] == OBJECT:
        part = nodes[link]
        while part != NONE and not are_same(text, nodes[part + KEY_START], nodes[part + KEY_END], steps, start, end):
            link, part = part + NEXT, nodes[part + NEXT]
        return link, part != NONE
    index, count = index_of(steps, start, end), part_count(nodes, node)
    if index == NO_INDEX:
        return NOT_AN_INDEX, False
    index += count if index < 0 else 0
    for _ in range(min(index, count)):
        link = nodes[link] + NEXT
    return link, 0 <= index < count


def _change(operation: int, nodes: Int64s, text: Bytes, node: int, link: int, exists: bool, value: int) -> bool:
    """Return False if it would insert a key that exists."""
    is_object = nodes[node + KIND] == OBJECT
    if exists and is_object and operation >= INSERT_BEFORE:
        return False
    if exists and operation != INSERT_BEFORE:
        link = _after(nodes, link, operation != INSERT_AFTER)
    if operation >= SET or (operation == REPLACE and exists):
        link_in(nodes, value, node, link)
        if is_object:
            sort_members(nodes, text, node)
    return True
