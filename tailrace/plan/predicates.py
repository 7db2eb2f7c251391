"""A query's conditions on a stream's rows, in the form in which all queries' conditions are indexed together.

Comparisons with constants become boxes, which do not overlap. A box gives each of some terms a set of values:

    a <> 5 OR b >= 13     {a: below 5, from 6 on}   {a: 5, NULL; b: from 13 on}

A set is a rising run of cuts, which in turn start and end a stretch of it. NULL lies above all values.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.definitions import Column

ALIAS = "stream"
"""The stream's name in the SQL of shared operators. It is always the same, so that equal work has equal text."""
MAX_BOXES = 32
MAX_NUMBER = 2**62

Value = int | float | str
Cut = tuple[Any, ...]
Cuts = tuple[Cut, ...]
LOWEST: Cut = (0,)
NULLS: Cut = (2,)
END: Cut = (3,)
EVERYTHING: Cuts = (LOWEST, END)


@dataclass(frozen=True)
class Term:
    """An immutable expression of one row. `column` is its name, if it is just a column."""

    sql: str
    reads: tuple[Column, ...] = field(compare=False)
    column: str | None = field(compare=False)


Box = tuple[tuple[Term, Cuts], ...]


@dataclass(frozen=True)
class Conjunct:
    """It is true for the rows in its `boxes`. Without any, only its SQL can tell."""

    test: Term
    boxes: tuple[Box, ...] | None = field(compare=False)


@dataclass(frozen=True)
class Predicate:
    conjuncts: tuple[Conjunct, ...] = ()

    def __str__(self) -> str:
        return readable(self.key)

    @cached_property
    def key(self) -> str:
        """It is equal when the predicates are, and much faster to look up."""
        return " AND ".join(each.test.sql for each in self.conjuncts)

    @property
    def reads(self) -> tuple[Column, ...]:
        return tuple(dict.fromkeys(column for each in self.conjuncts for column in each.test.reads))


ALL_ROWS = Predicate()


def readable(sql: str) -> str:
    return sql.replace(f'"{ALIAS}".', "")


def below(value: Value) -> Cut:
    return (1, value)


def above(value: Value) -> Cut:
    """Return the cut below the next value that there can be."""
    if isinstance(value, str):
        return below(value + "\0")
    return below(value + 1 if isinstance(value, int) else math.nextafter(value, math.inf))


def points(values: Iterable[Value]) -> Cuts:
    """
    >>> points([7, 4, 3])
    ((1, 3), (1, 5), (1, 7), (1, 8))
    """
    distinct = set(values)
    return tuple(sorted(set(map(below, distinct)) ^ set(map(above, distinct))))


def complement(cuts: Cuts) -> Cuts:
    return tuple(sorted(set(cuts) ^ set(EVERYTHING)))


def intersection(first: Cuts, second: Cuts) -> Cuts:
    starts = [(cut, 1 - 2 * (index % 2)) for cuts in (first, second) for index, cut in enumerate(cuts)]
    depth, found = 0, []
    for cut, step in sorted(starts):
        depth += step
        if depth == 2 or (depth == 1 and step < 0):
            found.append(cut)
    return tuple(found)


def is_sparse(cuts: Cuts) -> bool:
    """Is it a few single values, which is the kind of set that tells rows apart soonest?"""
    stretches = list(pairwise(cuts))[::2]
    return all(start == NULLS or (len(start) == 2 and end == above(start[1])) for start, end in stretches)


def both(first: Sequence[Box], second: Sequence[Box]) -> list[Box]:
    """Return the boxes of the rows that are in both."""
    found = []
    for one in first:
        for other in second:
            sets = dict(one)
            for term, cuts in other:
                sets[term] = intersection(sets[term], cuts) if term in sets else cuts
            if all(sets.values()):
                found.append(tuple(sets.items()))
    return found


def joined(boxes: Iterable[Box]) -> list[Box]:
    """Make one box of those that restrict the same term and no other."""
    alone: dict[Term, set[Cut]] = {}
    others = []
    for box in boxes:
        if len(box) == 1:
            alone.setdefault(box[0][0], set()).symmetric_difference_update(box[0][1])
        else:
            others.append(box)
    return [((term, tuple(sorted(cuts))),) for term, cuts in alone.items() if cuts] + others


def ordinals(values: pa.Array | pa.ChunkedArray) -> npt.NDArray[Any]:
    """Return numbers that compare with constants below MAX_NUMBER as the values do. That of a NULL means nothing."""
    if pa.types.is_decimal(values.type):
        whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        if not len(whole):
            return np.empty(0, np.int64)
        low, high = np.frombuffer(whole.buffers()[1], np.int64, 2 * len(whole), 16 * whole.offset).reshape(-1, 2).T
        return np.where(high == low >> 63, low, np.where(high < 0, -MAX_NUMBER, MAX_NUMBER))
    if pa.types.is_date32(values.type) or pa.types.is_boolean(values.type):
        values = values.cast(pa.int32())
    values = values.cast(pa.float64() if pa.types.is_floating(values.type) else pa.int64())
    numbers: npt.NDArray[Any] = (pc.fill_null(values, 0) if values.null_count else values).to_numpy()
    return numbers
