"""Finding which predicates each row of a batch satisfies: by the index, and then by tests in the order that pays.

A row is at fault only if a test fails on it and no other conjunct discards it. So no order, and no other query's
test, changes an answer or an error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier, typed_rows
from tailrace.engine.eddy import Eddy
from tailrace.engine.fanout import Fanout, runs
from tailrace.engine.halving import Culprit, by_halves
from tailrace.engine.shared.predicate_index import PredicateIndex
from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s
from tailrace.plan.plans import ROWS
from tailrace.plan.predicates import ALIAS, Predicate, Term
from tailrace.state.arrays import NONE, Mask, count_up_to, distinct

# The order of tests is chosen anew for each this many rows.
_STRETCH_ROWS = 131_072
MAX_PAIRS = 1 << 21
_UNTRIED, _DISCARDED, _PASSED = 0, 1, 2
# A call takes about this long whatever its rows, which says nothing of what a row costs.
_CALL_SECONDS = 0.0007


Memo = dict[tuple[int, int], dict[tuple[str, object], Any]]
"""For runs of a stream's rows, by their first cqseq and their number: what is known of them."""


@dataclass(frozen=True)
class Batch:
    """`known` has what was computed of these rows so far, for any query, by time zone and expression."""

    rows: pa.Table
    known: dict[tuple[str, object], Any]

    @classmethod
    def of(cls, rows: pa.Table, memo: Memo) -> "Batch":
        return cls(rows, memo.setdefault((rows[CQSEQ.name][0].as_py(), rows.num_rows), {}))


class Fault(NamedTuple):
    row: int
    cell: int
    error: SqlError


@dataclass
class Lineage:
    """The rows that some queries still see, each with its cell, which says which. `ahead` are the tests to come."""

    rows: Int64s
    cells: Int64s
    ahead: list[Term]

    def keep(self, which: Mask | Int64s) -> None:
        self.rows, self.cells = self.rows[which], self.cells[which]


@dataclass(frozen=True)
class Routed:
    index: PredicateIndex
    lineages: list[Lineage]
    faults: list[Fault]


class Router:
    """Unless it is `adaptive`, tests run in the order written."""

    def __init__(self, database: Connection, adaptive: bool) -> None:
        self._database = database
        self._adaptive = adaptive
        self._predicates: Sequence[Predicate] = ()
        self.eddy = Eddy[Term]()
        self.rows_in = self.rows_out = 0

    def serve(self, predicates: Sequence[Predicate]) -> None:
        """The index is built when rows next come, so that adding many queries builds it once."""
        self._predicates = predicates
        for name in ("index", "_careful_index"):
            vars(self).pop(name, None)

    @property
    def passes_all(self) -> bool:
        return len(self._predicates) == 1 and not self._predicates[0].conjuncts

    @cached_property
    def index(self) -> PredicateIndex:
        self.eddy.keep_only(each.test for predicate in self._predicates for each in predicate.conjuncts)
        return PredicateIndex(self._predicates, computes=True)

    @cached_property
    def _careful_index(self) -> PredicateIndex:
        return PredicateIndex(self._predicates, computes=False)

    def route(self, batch: Batch, units: Int64s | None) -> Iterator[Routed]:
        """Take the batch a stretch at a time. `units` start the runs of rows that one fault spoils together."""
        index = self.index
        try:
            columns = {term: self._values(batch, term) for term in index.domains}
        except SqlError:
            # Perhaps on a row that no query with that expression would have come to.
            index = self._careful_index
            columns = {term: self._values(batch, term) for term in index.domains}
        size = min(_STRETCH_ROWS, max(1024, MAX_PAIRS // index.widest))
        for start in range(0, batch.rows.num_rows, size):
            count = min(size, batch.rows.num_rows - start)
            lineages = _locate(index, {term: each.slice(start, count) for term, each in columns.items()}, start, count)
            self._visit_tests(batch, lineages)
            faults = [fault for each in lineages if each.ahead for fault in self._sift(batch, each, units)]
            seen = np.zeros(count, bool)
            for each in lineages:
                seen[each.rows - start] = True
            self.rows_in, self.rows_out = self.rows_in + count, self.rows_out + int(np.count_nonzero(seen))
            yield Routed(index, lineages, faults)

    def _visit_tests(self, batch: Batch, lineages: list[Lineage]) -> None:
        """A test that fails stays ahead."""
        waiting: dict[Term, list[Lineage]] = {}
        for each in lineages:
            for test in each.ahead:
                waiting.setdefault(test, []).append(each)
        for test in self.eddy.order(waiting) if self._adaptive else waiting:
            try:
                verdicts = self._verdicts(batch, test, np.concatenate([each.rows for each in waiting[test]]))
            except SqlError:
                continue
            for each in waiting[test]:
                each.keep(verdicts[each.rows] == _PASSED)
                each.ahead.remove(test)

    def _sift(self, batch: Batch, lineage: Lineage, units: Int64s | None) -> list[Fault]:
        """Finish a lineage whose tests fail on some rows. Once a row has spoiled a group, its others are not tried."""
        rows, cells = lineage.rows, lineage.cells
        groups = (rows if units is None else count_up_to(units, rows)) * (int(cells.max(initial=0)) + 1) + cells
        faults: dict[int, Fault] = {}
        passed, order = [NONE], np.argsort(groups, kind="stable")

        def sift(start: int, end: int) -> Int64s:
            some = order[start:end]
            if len(some) and groups[some[0]] in faults:
                some = some[groups[some] != groups[some[0]]]
            return self._passing(batch, lineage.ahead, rows, some)

        for result in by_halves(sift, 0, len(order)):
            if isinstance(result, Culprit):
                at = order[result.item]
                faults[int(groups[at])] = Fault(int(rows[at]), int(cells[at]), result.error)
            else:
                passed.append(result)
        lineage.keep(np.sort(np.concatenate(passed)))
        lineage.ahead = []
        return list(faults.values())

    def _passing(self, batch: Batch, tests: list[Term], rows: Int64s, some: Int64s) -> Int64s:
        """Return those of `some` whose rows pass. A test's error counts only for rows that no other test discards."""
        while True:
            errors = {}
            for test in tests if len(some) else ():
                try:
                    some = some[self._verdicts(batch, test, rows[some])[rows[some]] == _PASSED]
                except SqlError as error:
                    errors[test] = error
            if not (errors and len(some)):
                return some
            if len(errors) == len(tests):
                raise errors[tests[0]]
            tests = list(errors)

    def _verdicts(self, batch: Batch, test: Term, rows: Int64s) -> np.ndarray:
        """Return a verdict for each of the batch's rows, having tried at least these."""
        if (verdicts := batch.known.get(key := (self._database.zone, ("passes", test)))) is None:
            verdicts = batch.known[key] = np.zeros(batch.rows.num_rows, np.int8)
        if len(rows := rows[verdicts[rows] == _UNTRIED]):
            rows, began = rows if (rows[1:] > rows[:-1]).all() else distinct(rows), self._database.seconds
            passes = self._compute(f"({test.sql}) IS TRUE", test, picked(batch.rows.select(_names(test)), rows))
            verdicts[rows] = passes.to_numpy().view(np.int8) + _DISCARDED
            seconds = self._database.seconds - began
            passing = int(np.count_nonzero(verdicts[rows] == _PASSED))
            self.eddy.note(test, len(rows), passing, max(seconds - _CALL_SECONDS, seconds / 8))
        known: np.ndarray = verdicts
        return known

    def _values(self, batch: Batch, term: Term) -> pa.ChunkedArray:
        if term.column:
            return batch.rows[term.column]
        if (key := (self._database.zone, term)) not in batch.known:
            batch.known[key] = self._compute(term.sql, term, batch.rows.select(_names(term)))
        return batch.known[key]

    def _compute(self, sql: str, term: Term, rows: pa.Table) -> pa.ChunkedArray:
        name = f"{ROWS} {_names(term)}"
        source = f"({typed_rows(term.reads, name)}) AS {identifier(ALIAS)}"
        return self._database.query_again(f"SELECT {sql} FROM {source}", {name: rows}).column(0)


def picked(rows: pa.Table, which: Int64s) -> pa.Table:
    """Take rows by indexes that do not fall."""
    if not len(which) or not rows.num_columns:
        return rows.slice(0, 0)
    first, count = int(which[0]), int(which[-1] - which[0]) + 1
    is_run = len(which) == count and bool((which[1:] > which[:-1]).all())
    return rows.slice(first, count) if is_run else rows.slice(first, count).take(which - first)


def by_predicate(routed: list[Routed], row_count: int) -> Iterator[tuple[range, Int64s]]:
    """Yield runs of predicates, each with the sorted numbers `predicate * row_count + row` of the rows that they see.

    Rows at fault are among them.
    """
    index, lineages = routed[0].index, [lineage for each in routed for lineage in each.lineages]
    faults = np.array([fault[:2] for each in routed for fault in each.faults], np.int64).reshape(-1, 2)
    rows = np.concatenate([*(each.rows for each in lineages), faults[:, 0]])
    if index.predicate_count == 1:
        yield range(1), np.sort(rows)
        return
    which, nodes = index.nodes.follow(np.concatenate([*(each.cells for each in lineages), faults[:, 1]]))
    rows_of = Fanout(nodes, rows[which], index.owners.size)
    nodes_of = Fanout(index.owners.targets, index.owners.sources, index.predicate_count)
    sizes = np.bincount(nodes_of.sources, rows_of.counts[nodes_of.targets], index.predicate_count)
    for run in runs(sizes.astype(np.int64), MAX_PAIRS):
        owners, nodes = nodes_of.follow(np.arange(run.start, run.stop))
        which, rows = rows_of.follow(nodes)
        yield range(run.start, run.stop), np.sort((owners[which] + run.start) * row_count + rows)


def _locate(index: PredicateIndex, columns: dict[Term, pa.ChunkedArray], start: int, count: int) -> list[Lineage]:
    found: dict[Term, Int64s] = {}

    def regions(term: Term, rows: Int64s | None) -> Int64s:
        if term not in found:
            if rows is not None and 2 * len(rows) < count:
                return index.domains[term].regions(columns[term].take(rows))
            found[term] = index.domains[term].regions(columns[term])
        return found[term] if rows is None else found[term][rows]

    located = [(bank, *bank.locate(count, regions)) for bank in index.banks]
    return [
        Lineage(np.arange(start, start + count) if rows is None else rows + start, cells, list(bank.tests))
        for bank, rows, cells in located
        if len(cells)
    ]


def _names(term: Term) -> list[str]:
    return [column.name for column in term.reads]
