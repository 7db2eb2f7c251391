"""Regular expressions for RE2, which DuckDB runs.

Both engines agree on whether a pattern matches. They may not on what it matches: RE2 takes the first alternative that
works, and PostgreSQL the longest.
"""

from tailrace.functions.characters import EVERY, LAST, Ranges, complement
from tailrace.functions.regex.tree import (
    END,
    START,
    Character,
    Choice,
    Group,
    Look,
    Node,
    Preference,
    Repeat,
    Sequence,
    walk,
)

# RE2 refuses a pattern whose counts multiply to more than this, or whose program is too large.
_MAX_COPIES = 1000
_MAX_RANGES = 10_000


def can_test(node: Node) -> bool:
    """Can RE2 tell whether it matches?"""
    has_look = any(isinstance(each, Look) and each not in (START, END) for each in walk(node))
    copies, ranges = _size(node)
    return not has_look and copies <= _MAX_COPIES and ranges <= _MAX_RANGES


def can_locate(node: Node) -> bool:
    """Does RE2 also find the same match and groups?

    It does for a row of single characters with greedy quantifiers. Had another way of matching put some boundary
    further right, the two would cross within one repeated character, where the greedy way could have gone on.
    """
    return can_test(node) and all(map(_is_straight, walk(node)))


def spelled(node: Node) -> str:
    match node:
        case Character(ranges):
            return character_class(ranges)
        case Sequence(items):
            return "".join(map(spelled, items))
        case Choice(items):
            return f"(?:{'|'.join(map(spelled, items))})"
        case Group(item):
            return f"({spelled(item)})"
        case Repeat(item, least, most):
            return f"(?:{spelled(item)}){{{least},{'' if most is None else most}}}"
    return "^" if node == START else "$"


def character_class(ranges: Ranges) -> str:
    """
    >>> print(character_class(((45, 45), (97, 122))))
    [\\x{2d}a-z]
    """
    if ranges == EVERY:
        return "(?s:.)"
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return _character(ranges[0][0])
    if not ranges or ranges[-1][1] == LAST:
        return f"[^{_class_members(complement(ranges))}]"
    return f"[{_class_members(ranges)}]"


def _class_members(ranges: Ranges) -> str:
    return "".join(_character(a) if a == b else f"{_character(a)}-{_character(b)}" for a, b in ranges)


def _character(code: int) -> str:
    return chr(code) if chr(code).isalnum() else f"\\x{{{code:x}}}"


def _is_straight(node: Node) -> bool:
    if isinstance(node, Repeat):
        return isinstance(node.item, Character) and node.preference is not Preference.SHORTER
    return not isinstance(node, Choice)


def _size(node: Node) -> tuple[int, int]:
    """With repeats written out, return the most copies of any part, and the number of ranges in all."""
    if isinstance(node, Character):
        return 1, len(node.ranges) + 1
    if isinstance(node, Sequence | Choice):
        sizes = [(1, 1), *map(_size, node.items)]
        return max(copies for copies, _ in sizes), sum(ranges for _, ranges in sizes)
    copies, ranges = _size(node.item)
    times = max(1, node.most or node.least) if isinstance(node, Repeat) else 1
    return times * copies, times * ranges
