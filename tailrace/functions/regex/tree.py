"""A regular expression, with its options already applied to its characters."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from tailrace.functions.characters import EVERY, Ranges


class Preference(Enum):
    LONGER = auto()
    SHORTER = auto()


@dataclass(frozen=True)
class Character:
    ranges: Ranges


@dataclass(frozen=True)
class Look:
    """Matches the empty text, where `item` does or does not start or end. Anchors and word edges are such."""

    item: "Node"
    is_behind: bool
    is_negated: bool


@dataclass(frozen=True)
class Sequence:
    items: tuple["Node", ...]


@dataclass(frozen=True)
class Choice:
    items: tuple["Node", ...]


@dataclass(frozen=True)
class Group:
    item: "Node"
    number: int


@dataclass(frozen=True)
class Repeat:
    """`{3}` has no preference of its own."""

    item: "Node"
    least: int
    most: int | None
    preference: Preference | None


Node = Character | Look | Sequence | Choice | Group | Repeat
START = Look(Character(EVERY), is_behind=True, is_negated=True)
END = Look(Character(EVERY), is_behind=False, is_negated=True)


@dataclass(frozen=True)
class Regex:
    root: Node
    group_count: int


def walk(node: Node) -> Iterator[Node]:
    yield node
    if not isinstance(node, Character):
        for item in node.items if isinstance(node, Sequence | Choice) else [node.item]:
            yield from walk(item)


def has_group(node: Node) -> bool:
    return any(isinstance(each, Group) for each in walk(node))


def preference_of(node: Node) -> Preference | None:
    """Does it take the longest text that it can, or the shortest? The first part that cares decides."""
    match node:
        case Choice():
            return Preference.LONGER
        case Sequence(items):
            return next(filter(None, map(preference_of, items)), None)
        case Group(item):
            return preference_of(item)
        case Repeat(item, _, most, preference) if most != 0:
            return preference or preference_of(item)
    return None


def may_be_empty(node: Node) -> bool:
    match node:
        case Choice(items):
            return any(map(may_be_empty, items))
        case Sequence(items):
            return all(map(may_be_empty, items))
        case Group(item):
            return may_be_empty(item)
        case Repeat(item, least):
            return least == 0 or may_be_empty(item)
    return isinstance(node, Look)
