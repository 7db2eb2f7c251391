"""An index over many predicates, which finds for a whole batch the predicates that each row satisfies.

The constants cut each term's values into regions. Boxes over the same terms make a bank, with one level for each
term. A level is a segment tree, so that a range is a few nodes however many regions it spans:

    nodes    [-------------)              v < 30  is  [-------------) + [------)
             [------)      [------)
    cells    | <10  | 10.. | 20.. | 30..

A row falls in one cell of a level, and goes on under each node above that cell. So the rows of a cell of the last
level are seen by the same predicates, and each predicate's rows are those of some nodes, none of them twice.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.engine.fanout import Fanout
from tailrace.model.times import Int64s
from tailrace.plan import predicates as sets
from tailrace.plan.predicates import END, LOWEST, NULLS, Box, Conjunct, Cut, Predicate, Term
from tailrace.state.arrays import NONE, count_up_to, distinct, spread

# The most stretches that one box may be the product of, unless they are all of one term.
_MAX_STRETCHES = 4096
_FEW_CUTS = 4


class Domain:
    """The regions of one term. The last is NULL's."""

    def __init__(self, cuts: set[Cut]) -> None:
        inner = sorted(cuts - {LOWEST, NULLS, END})
        self.numbers = {cut: number for number, cut in enumerate((LOWEST, *inner, NULLS, END))}
        self._values = [value for _, value in inner]
        self._edges = np.array(self._values) if inner and not isinstance(inner[0][1], str) else pa.array(self._values)

    def regions(self, values: pa.ChunkedArray) -> Int64s:
        if not self._values or values.null_count == len(values):
            found = np.zeros(len(values), np.int64)
        elif isinstance(self._edges, pa.Array):
            found = self._of_text(values)
        elif len(self._values) <= _FEW_CUTS:
            # NaN is above all numbers, and below none.
            numbers = sets.ordinals(values)
            above = [(numbers < edge).view(np.int8) for edge in self._edges]
            found = len(above) - sum(above[1:], above[0]).astype(np.int64)
        elif self._edges.dtype.kind == "f":
            found = np.searchsorted(self._edges, sets.ordinals(values), "right")
        else:
            found = count_up_to(self._edges, sets.ordinals(values).clip(self._edges[0] - 1, self._edges[-1]))
        if values.null_count:
            found = np.where(values.is_null().to_numpy(), self.numbers[NULLS], found)
        return found

    def _of_text(self, values: pa.ChunkedArray) -> Int64s:
        if len(self._values) == 1:
            return _numbers(pc.greater_equal(values, self._edges[0]))
        if len(self._values) == 2 and self._values[1] == self._values[0] + "\0":
            return _numbers(pc.greater_equal(values, self._edges[0])) + _numbers(pc.greater(values, self._edges[0]))
        coded = values.dictionary_encode().combine_chunks()
        found: Int64s = _numbers(pc.search_sorted(self._edges, coded.dictionary, side="right"))[_numbers(coded.indices)]
        return found


class _Level(NamedTuple):
    """A cell starts at each of `edges`: its node of the level before times `stride`, plus its first region."""

    term: Term
    stride: int
    edges: Int64s
    nodes: Fanout


@dataclass(frozen=True)
class Bank:
    """Its rows must also pass the `tests`. `cells` has the index's number for each of its own, or -1 for none's."""

    levels: list[_Level]
    tests: tuple[Term, ...]
    cells: Int64s

    def locate(self, count: int, regions: Callable[[Term, Int64s | None], Int64s]) -> tuple[Int64s | None, Int64s]:
        """Return pairs of a row and a cell. In place of the rows, None says that they are all, in order."""
        rows: Int64s | None = None
        cells = NONE if self.levels else np.zeros(count, np.int64)
        for above, level in zip([None, *self.levels], self.levels, strict=False):
            if above is None:
                places = regions(level.term, rows)
            else:
                which, nodes = above.nodes.follow(cells)
                rows = which if rows is None else rows[which]
                places = nodes * level.stride + regions(level.term, rows)
            cells = count_up_to(level.edges, places)
        cells = self.cells[cells]
        if cells.min(initial=0) >= 0:
            return rows, cells
        which = np.flatnonzero(cells >= 0)
        return which if rows is None else rows[which], cells[which]


class PredicateIndex:
    """`nodes` leads from cells to nodes, and `owners` from those to the predicates' places in the list.

    With `computes`, an expression that is compared in several ways is computed for all rows and indexed like a column.
    """

    def __init__(self, predicates: Sequence[Predicate], computes: bool) -> None:
        conjuncts = {each for predicate in predicates for each in predicate.conjuncts}
        uses = Counter(term for each in conjuncts for term in _terms(each) if not term.column)
        computed = {term for term, count in uses.items() if count > 1 and computes}
        banked: dict[tuple[tuple[Term, ...], tuple[Term, ...]], list[tuple[int, Box]]] = {}
        cuts: dict[Term, set[Cut]] = {}
        for number, predicate in enumerate(predicates):
            usable = [all(term.column or term in computed for term in _terms(each)) for each in predicate.conjuncts]
            boxes, tests = _as_boxes(predicate, tuple(usable))
            for box in boxes:
                banked.setdefault((tuple(term for term, _ in box), tests), []).append((number, box))
                for term, own in box:
                    cuts.setdefault(term, set()).update(own)
        self.domains = {term: Domain(own) for term, own in cuts.items()}
        self.banks: list[Bank] = []
        self.cell_count = self._node_count = 0
        self.widest = 1
        """The most cells that one row can be in."""
        ways = [self._add_bank(terms, tests, boxes) for (terms, tests), boxes in banked.items()]
        cells, nodes, owned, owners = (np.concatenate([NONE, *(each[i] for each in ways)]) for i in range(4))
        if len(predicates) == 1:
            self.banks = [Bank(each.levels, each.tests, np.minimum(each.cells, 0)) for each in self.banks]
            self.cell_count = self._node_count = 1
            cells = nodes = owned = owners = np.zeros(1, np.int64)
        self.nodes, self.owners = Fanout(cells, nodes, self.cell_count), Fanout(owned, owners, self._node_count)
        self.predicate_count = len(predicates)

    def owners_of(self, cell: int) -> list[int]:
        return [int(each) for each in self.owners.follow(self.nodes.follow(np.array([cell]))[1])[1]]

    def _add_bank(self, terms: tuple[Term, ...], tests: tuple[Term, ...], boxes: list[tuple[int, Box]]) -> list[Int64s]:
        """Return pairs of a cell and a node, and pairs of a node and a predicate."""
        members, nodes = np.arange(len(boxes)), np.zeros(len(boxes), np.int64)
        levels, last = [], Fanout(np.zeros(1, np.int64), np.zeros(1, np.int64), 1)
        for depth, term in enumerate(terms):
            numbers = self.domains[term].numbers
            bounds = np.array([numbers[cut] for _, box in boxes for cut in box[depth][1]]).reshape(-1, 2)
            counts = np.array([len(box[depth][1]) // 2 for _, box in boxes])
            own = spread((np.cumsum(counts) - counts)[members], counts[members])
            members, nodes = np.repeat(members, counts[members]), np.repeat(nodes, counts[members])
            spans = nodes[:, None] * len(numbers) + bounds[own]
            edges = distinct(spans.ravel())
            first, after = np.searchsorted(edges, spans.T) + 1
            which, nodes, last = _segments(first, after, len(edges) + 1)
            members = members[which]
            levels.append(_Level(term, len(numbers), edges, last))
        used = last.counts > 0
        cells = np.where(used, np.cumsum(used) - 1 + self.cell_count, -1)
        self.banks.append(Bank(levels, tests, cells))
        owners, first_node = np.array([number for number, _ in boxes])[members], self._node_count
        self.cell_count, self._node_count = self.cell_count + int(used.sum()), first_node + int(nodes.max()) + 1
        self.widest += min(len(boxes), math.prod(level.nodes.widest for level in levels[:-1])) - (len(self.banks) == 1)
        return [cells[last.sources], last.targets + first_node, nodes + first_node, owners]


def _segments(first: Int64s, after: Int64s, size: int) -> tuple[Int64s, Int64s, Fanout]:
    """Cut ranges of cells into nodes. Return each piece's range and node, and the way from the cells to the nodes."""
    which, pieces, height = np.arange(len(first)), [], 0
    while len(which):
        left, right = first % 2 == 1, after % 2 == 1
        pieces += [(which[left], first[left] + height * size), (which[right], after[right] - 1 + height * size)]
        first, after, height = (first + 1) // 2, after // 2, height + 1
        which, first, after = which[first < after], first[first < after], after[first < after]
    codes, nodes = np.unique(np.concatenate([codes for _, codes in pieces]), return_inverse=True)
    heights, places = np.divmod(codes, size)
    widths = np.ones_like(codes) << heights
    below = Fanout(spread(places * widths, widths), np.repeat(np.arange(len(codes)), widths), size)
    return np.concatenate([ranges for ranges, _ in pieces]), nodes, below


def _terms(conjunct: Conjunct) -> set[Term]:
    return {term for box in conjunct.boxes or () for term, _ in box}


def _as_boxes(predicate: Predicate, usable: tuple[bool, ...]) -> tuple[list[Box], tuple[Term, ...]]:
    """Return the boxes of the conjuncts that the index can settle, and the other conjuncts."""
    boxes: list[Box] = [()]
    tests = []
    for conjunct, is_usable in zip(predicate.conjuncts, usable, strict=True):
        narrower = sets.both(boxes, conjunct.boxes) if is_usable and conjunct.boxes is not None else None
        if narrower is None or len(narrower) > sets.MAX_BOXES or any(map(_is_too_fine, narrower)):
            tests.append(conjunct.test)
        else:
            boxes = narrower
    ordered = [tuple(sorted(box, key=lambda side: (not sets.is_sparse(side[1]), side[0].sql))) for box in boxes]
    return ordered, tuple(tests)


def _is_too_fine(box: Box) -> bool:
    counts = [len(cuts) // 2 for _, cuts in box]
    return math.prod(counts) > max(_MAX_STRETCHES, *counts)


def _numbers(values: pa.Array | pa.ChunkedArray) -> Int64s:
    values = values.cast(pa.int64())
    numbers: Int64s = (pc.fill_null(values, 0) if values.null_count else values).to_numpy()
    return numbers
