"""Compiling a regular expression to the tables that `kernels.regex` describes."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tailrace.functions.characters import Ranges
from tailrace.functions.regex.syntax import parse
from tailrace.functions.regex.tree import (
    Character,
    Choice,
    Group,
    Look,
    Node,
    Preference,
    Repeat,
    Sequence,
    has_group,
    preference_of,
)
from tailrace.kernels import regex as kernel
from tailrace.kernels.primitives import Bytes, Int32s
from tailrace.model.errors import not_built

MAX_STATES = 100_000
MAX_LOOKS = 30
MAX_SETS = 2000
REMEMBERED_PATTERNS = 1024
_NO_STEP = -1


class Program(NamedTuple):
    states: Int32s
    steps: Int32s
    looks: Int32s
    edges: Int32s
    ascii_kinds: Int32s
    members: Bytes
    entry: int
    first_step: int
    wants_shortest: int
    group_count: int


@lru_cache(maxsize=REMEMBERED_PATTERNS)
def compiled(pattern: str, flags: str) -> Program:
    regex, builder = parse(pattern, flags), _Builder()
    entry, first_step = builder.automaton(regex.root), builder.step(regex.root)
    tables = (np.array(rows, np.int32).reshape(-1) for rows in (builder.states, builder.steps, builder.looks))
    states, steps, looks = tables
    edges = np.unique([0, *(edge for ranges in builder.sets for a, b in ranges for edge in (a, b + 1))])
    members = np.zeros((len(builder.sets), len(edges)), np.uint8)
    for ranges, index in builder.sets.items():
        bounds = np.array([edge for a, b in ranges for edge in (a, b + 1)])
        members[index] = np.searchsorted(bounds, edges, "right") % 2
    ascii_kinds = (np.searchsorted(edges, np.arange(128), "right") - 1).astype(np.int32)
    alphabet = edges.astype(np.int32), ascii_kinds, members.reshape(-1)
    return Program(states, steps, looks, *alphabet, entry, first_step, _is_shy(regex.root), regex.group_count)


def _is_shy(node: Node) -> bool:
    return preference_of(node) is Preference.SHORTER


def _check(count: int, most: int) -> None:
    if count >= most:
        raise not_built("a regular expression of this size")


class _Builder:
    def __init__(self) -> None:
        self.states: list[tuple[int, int, int]] = [(kernel.ACCEPT, 0, 0)]
        self.steps: list[tuple[int, ...]] = []
        self.looks: list[tuple[int, int]] = []
        self.sets: dict[Ranges, int] = {}
        self._look_numbers: dict[tuple[Node, bool], int] = {}
        self._work = 0

    def automaton(self, node: Node, is_backward: bool = False) -> int:
        """Return the first state of one that reads the node's texts in that direction."""
        return self._before(0, node, is_backward)

    def step(self, node: Node) -> int:
        """Return the first step in finding the groups, once the node is known to match some text."""
        if not has_group(node):
            return _NO_STEP
        match node:
            case Group(item, number):
                return self._add_step(kernel.CAPTURE, number, 0, self.step(item), _NO_STEP)
            case Choice(items):
                rest = _NO_STEP
                for item in reversed(items):
                    rest = self._add_step(kernel.CHOOSE, self.automaton(item), 0, self.step(item), rest)
                return rest
            case Sequence(items):
                return self._sequence_step(_merged(items))
        assert isinstance(node, Repeat)
        return self._repeat_step(node)

    def _sequence_step(self, parts: list[Node]) -> int:
        step = self.step(parts[-1])
        for index in reversed(range(len(parts) - 1)):
            if step != _NO_STEP or has_group(parts[index]):
                rest = self.automaton(Sequence(tuple(parts[index + 1 :])), is_backward=True)
                first = self.automaton(parts[index])
                step = self._add_step(kernel.SPLIT, first, rest, self.step(parts[index]), step, _is_shy(parts[index]))
        return step

    def _repeat_step(self, node: Repeat) -> int:
        """Groups hold what the last round matched."""
        item, least, most = node.item, node.least, node.most
        if most == 0:
            return _NO_STEP
        inner = self.step(item)
        if least == most == 1:
            return inner
        if least > 0:
            earlier = self.automaton(Repeat(item, least - 1, most and most - 1, None))
            return self._add_step(kernel.SPLIT, earlier, self.automaton(item, True), _NO_STEP, inner, _is_shy(node))
        # Here it is the item's preference that divides the text, and not the quantifier's.
        once, step = self.automaton(item), len(self.steps)
        for left in [None] if most is None else range(most):
            rest = self.automaton(Repeat(item, 0, left, None), is_backward=True)
            step = self._add_step(kernel.ROUND, once, rest, inner, step, _is_shy(item))
        return step

    def _add_step(self, kind: int, first: int, rest: int, inner: int, after: int, is_shy: bool = False) -> int:
        self.steps.append((kind, first, rest, inner, after, is_shy))
        return len(self.steps) - 1

    def _add_state(self, kind: int, argument: int, following: int) -> int:
        self.states.append((kind, argument, following))
        return len(self.states) - 1

    def _before(self, following: int, node: Node, is_backward: bool) -> int:
        """Return a state from which reading the node leads to `following`."""
        self._work += 1
        _check(self._work, MAX_STATES)
        match node:
            case Character(ranges):
                return self._add_state(kernel.READ, self._set(ranges), following)
            case Look(Character(ranges), is_behind, is_negated):
                kind = kernel.BEHIND if is_behind else kernel.AHEAD
                return self._add_state(kind, 2 * self._set(ranges) + is_negated, following)
            case Look(item, is_behind, is_negated):
                return self._add_state(kernel.LOOK, 2 * self._look(item, is_behind) + is_negated, following)
            case Group(item):
                return self._before(following, item, is_backward)
            case Sequence(items):
                for item in items if is_backward else reversed(items):
                    following = self._before(following, item, is_backward)
                return following
            case Choice(items):
                state, *others = [self._before(following, item, is_backward) for item in items]
                for other in others:
                    state = self._add_state(kernel.FORK, other, state)
                return state
        assert isinstance(node, Repeat)
        state = following
        if node.most is None:
            state = self._add_state(kernel.FORK, 0, following)
            self.states[state] = kernel.FORK, self._before(state, node.item, is_backward), following
        for _ in range((node.most or 0) - node.least):
            state = self._add_state(kernel.FORK, self._before(state, node.item, is_backward), following)
        for _ in range(node.least):
            state = self._before(state, node.item, is_backward)
        return state

    def _set(self, ranges: Ranges) -> int:
        _check(len(self.sets), MAX_SETS)
        return self.sets.setdefault(ranges, len(self.sets))

    def _look(self, item: Node, is_behind: bool) -> int:
        """One that is inside another comes before it."""
        if (item, is_behind) not in self._look_numbers:
            entry = self.automaton(item, is_backward=not is_behind)
            _check(len(self.looks), MAX_LOOKS)
            self._look_numbers[item, is_behind] = len(self.looks)
            self.looks.append((entry, is_behind))
        return self._look_numbers[item, is_behind]


def _merged(items: tuple[Node, ...]) -> list[Node]:
    """Return the parts among which PostgreSQL divides a text, each taking its share in turn.

    Neighbours count as one part while they have no group and do not disagree in preference.
    """
    parts, run, seen = list[Node](), list[Node](), set[Preference]()
    for item in items:
        if isinstance(item, Repeat) and item.most == 0:
            continue
        seen |= _preferences(item)
        if has_group(item) or len(seen) > 1:
            parts += [Sequence(tuple(run)), item] if run else [item]
            run, seen = [], set()
        else:
            run.append(item)
    return [*parts, Sequence(tuple(run))] if run or not parts else parts


def _preferences(node: Node) -> set[Preference]:
    match node:
        case Sequence(items) | Choice(items):
            own = {Preference.LONGER} if isinstance(node, Choice) else set()
            return own.union(*map(_preferences, items))
        case Group(item):
            return _preferences(item)
        case Repeat(item, _, most, preference) if most != 0:
            return _preferences(item) | ({preference} if preference else set())
    return set()
