"""A trace: rows by a whole-number key, in a few sorted runs that are never changed.

    runs    [1 3 3 4 7 8 8 9]  [2 3 9]  [5]        oldest first

A new run is merged with those before it that are not much longer. So there are O(log n) runs, and a row is merged
O(log n) times. The key may be a hash, a key's code or a time. The rows are an Arrow table, or an array such as of ids.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Generic

import numpy as np
import pyarrow as pa

from tailrace.model.times import FOREVER, Int64s
from tailrace.state.arrays import NONE, Mask, Rows, distinct, is_sorted, joined, search, spread, taken
from tailrace.state.stateful import Stateful, stored

_SHORT_RUN = 8192


class Run(Stateful, Generic[Rows]):
    STATE = stored("keys", "rows")

    def __init__(self, keys: Int64s, rows: Rows) -> None:
        self.keys = keys
        self.rows: Rows = rows

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: slice | Int64s) -> "Run[Rows]":
        return Run(self.keys[which], taken(self.rows, which))

    @cached_property
    def nbytes(self) -> int:
        return int(self.rows.nbytes)

    def sorted(self, stable: bool = True) -> "Run[Rows]":
        if is_sorted(self.keys):
            return self
        if isinstance(self.rows, np.ndarray) and not self.rows.size:
            # With no rows to move along, the keys sort several times faster.
            return Run(np.sort(self.keys, stable=stable), self.rows)
        return self[np.argsort(self.keys, stable=stable)]


class Trace(Stateful, Generic[Rows]):
    """Rows with equal keys stay in their order of arrival, unless it is an index.

    An index is told which of a run's entries are `alive`, and leaves the others out when it merges that run.
    """

    STATE = stored("runs")

    def __init__(self, no_rows: Rows, alive: Callable[[Run[Rows]], Mask] | None = None) -> None:
        self._empty: Run[Rows] = Run(NONE, no_rows)
        self._alive: Callable[[Run[Rows]], Mask] | None = alive
        self.runs: list[Run[Rows]] = []

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    @property
    def nbytes(self) -> int:
        return sum(run.nbytes for run in self.runs)

    @property
    def first_key(self) -> int:
        return min((int(run.keys[0]) for run in self.runs), default=FOREVER)

    @property
    def last_key(self) -> int:
        return max((int(run.keys[-1]) for run in self.runs), default=-FOREVER)

    def blank(self, name: str, index: int) -> Run[Rows]:
        return self._empty[:]

    def add(self, keys: Int64s, rows: Rows) -> bool:
        """Return whether all is now in one run, which then has no dead entries."""
        if not len(keys):
            return False
        run = Run(keys, rows).sorted(stable=not self._alive)
        runs: list[Run[Rows]] = list(self.runs)
        while runs and self._is_worth_merging(runs[-1], run):
            older = runs.pop()
            run = self._merged([older[np.flatnonzero(self._alive(older))] if self._alive else older, run])
            if isinstance(run.rows, pa.Table):
                run = Run(run.keys, run.rows.combine_chunks())
        # Another thread may count the runs meanwhile, so the list is replaced and never changed.
        self.runs = [*runs, run]
        return len(self.runs) == 1

    def find(self, wanted: Int64s) -> tuple[Int64s, Rows]:
        """For sorted, distinct keys, return each live match's place in `wanted`, and its row."""
        places, found = [NONE], [self._empty]
        for run in self.runs:
            first = search(run.keys, wanted)
            hits = np.flatnonzero(run.keys[np.minimum(first, len(run) - 1)] == wanted)
            counts = search(run.keys, wanted[hits], "right") - first[hits]
            places.append(np.repeat(hits, counts))
            found.append(run[spread(first[hits], counts)])
        matches = _joined(found)
        alive = np.flatnonzero(self._alive(matches)) if self._alive else slice(None)
        return np.concatenate(places)[alive], taken(matches.rows, alive)

    def between(self, low: int = -FOREVER, high: int = FOREVER) -> Run[Rows]:
        """Return the entries with a key in [low, high), in order."""
        return self._merged(self._within(low, high))

    def bytes_from(self, key: int) -> int:
        return sum(run.nbytes for run in self.runs if run.keys[-1] >= key)

    def keep(self, low: int = -FOREVER, high: int = FOREVER) -> None:
        """Drop the entries whose key is not in [low, high)."""
        self.runs = self._within(low, high)

    def replace(self, low: int, high: int, run: Run[Rows]) -> None:
        """Put these in place of the entries whose key is in [low, high)."""
        parts: list[Run[Rows]] = [*self._within(-FOREVER, low), run, *self._within(high, FOREVER)]
        self.runs = []
        for part in parts:
            self.add(part.keys, part.rows)

    def take_before(self, key: int) -> Run[Rows]:
        due = self.between(high=key)
        self.keep(low=key)
        return due

    def _within(self, low: int, high: int) -> list[Run[Rows]]:
        parts = []
        for run in self.runs:
            first, last = run.keys[0], run.keys[-1]
            if low <= first and last < high:
                parts.append(run)
            elif first < high and low <= last and len(part := run[slice(*np.searchsorted(run.keys, (low, high)))]):
                parts.append(part)
        return parts

    def _is_worth_merging(self, older: Run[Rows], newer: Run[Rows]) -> bool:
        """Long runs that follow each other, as rows in time order do, are in order as they are."""
        follows = not self._alive and older.keys[-1] <= newer.keys[0]
        return len(older) <= 2 * len(newer) and not (follows and max(len(older), len(newer)) > _SHORT_RUN)

    def _merged(self, runs: list[Run[Rows]]) -> Run[Rows]:
        return _joined(runs).sorted() if len(runs) > 1 else (runs or [self._empty])[0]


def index_of(alive: Callable[[Int64s], Mask]) -> Trace[Int64s]:
    """Return an empty index of row ids."""
    return Trace(NONE, lambda run: alive(run.rows))


def with_earlier_rows(index: Trace[Int64s], ids: Int64s, codes: Int64s) -> tuple[Int64s, Int64s]:
    """Before the ids and codes of new rows, put those of the indexed rows that have the same keys, oldest first."""
    touched = distinct(codes)
    which, old_ids = index.find(touched)
    by_age = np.argsort(old_ids)
    return np.append(old_ids[by_age], ids), np.append(touched[which[by_age]], codes)


def _joined(runs: list[Run[Rows]]) -> Run[Rows]:
    return Run(np.concatenate([run.keys for run in runs]), joined([run.rows for run in runs]))
