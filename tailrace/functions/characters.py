"""Classes and cases of characters, as PostgreSQL has them in the C.UTF-8 locale of glibc 2.36 (Unicode 14).

`characters.json` is written by `tests/postgres/characters.py`. Python's and RE2's own tables draw other lines.
"""

import json
from collections.abc import Iterable
from functools import cache
from importlib import resources

Ranges = tuple[tuple[int, int], ...]
"""A set of code points: the first and last of each run, in order."""

LAST = 0x10FFFF
EVERY: Ranges = ((0, LAST),)
_FIXED = {
    "ascii": ((0, 0x7F),),
    "blank": ((9, 9), (32, 32)),
    "cntrl": ((0, 0x1F), (0x7F, 0x9F)),
    "digit": ((48, 57),),
    "xdigit": ((48, 57), (65, 70), (97, 102)),
}
CLASSES = (*_FIXED, "alpha", "lower", "upper", "print", "space", "alnum", "word", "graph", "punct")


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """
    >>> union([(5, 9), (1, 2), (3, 3)])
    ((1, 3), (5, 9))
    """
    runs: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if runs and first <= runs[-1][1] + 1:
            runs[-1] = runs[-1][0], max(last, runs[-1][1])
        else:
            runs.append((first, last))
    return tuple(runs)


def complement(ranges: Ranges) -> Ranges:
    firsts, lasts = [0, *(last + 1 for _, last in ranges)], [*(first - 1 for first, _ in ranges), LAST]
    return tuple((first, last) for first, last in zip(firsts, lasts, strict=True) if first <= last)


def without(ranges: Ranges, others: Ranges) -> Ranges:
    return complement(union([*complement(ranges), *others]))


def only(code: int) -> Ranges:
    return ((code, code),)


@cache
def named(name: str) -> Ranges:
    """Return one of CLASSES."""
    match name:
        case "alnum":
            return union([*named("alpha"), *named("digit")])
        case "word":
            return union([*named("alnum"), *only(ord("_"))])
        case "graph":
            return without(named("print"), named("space"))
        case "punct":
            return without(named("graph"), named("alnum"))
    return _FIXED.get(name) or _tables()[name]


def both_cases(code: int) -> Ranges:
    """A title-case letter, such as U+01C5, is neither of its two cases."""
    return union(pair for mapping in _mappings() for pair in only(mapping.get(code, code)))


def with_other_cases(first: int, last: int) -> Ranges:
    others = [(to, to) for mapping in _mappings() for code, to in mapping.items() if first <= code <= last]
    return union([(first, last), *others])


@cache
def _mappings() -> list[dict[int, int]]:
    return [dict(_tables()[name]) for name in ("to lower", "to upper")]


@cache
def _tables() -> dict[str, Ranges]:
    tables = json.loads(resources.files("tailrace.functions").joinpath("characters.json").read_bytes())
    return {name: tuple((a, b) for a, b in pairs) for name, pairs in tables.items()}
