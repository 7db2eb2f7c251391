"""A trace: rows by a whole-number key, in sorted runs that are never changed.

    runs    [1 3 3 4 7 8 8 9]  [2 3 9]  [5]        oldest first

A new run is merged with those before it that are not much longer, up to the size of a part. So a row is merged O(log n)
times, and a long run can go to disk and stay there. The key is mostly a time. The rows are an Arrow table, or an array.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Generic

import numpy as np

from tailrace.model.times import FOREVER, Int64s
from tailrace.state.arrays import NONE, Rows, is_sorted, joined, taken
from tailrace.state.parts import Part, pager, short_length
from tailrace.state.stateful import Stateful, stored

_SHORT_RUN = 8192
_SAMPLES_PER_SLICE = 128


class Run(Generic[Rows]):
    def __init__(self, keys: Int64s, rows: Rows) -> None:
        self.keys = keys
        self.rows: Rows = rows

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: slice | Int64s) -> "Run[Rows]":
        return Run(self.keys[which], taken(self.rows, which))

    def sorted(self, stable: bool = True) -> "Run[Rows]":
        if is_sorted(self.keys):
            return self
        if isinstance(self.rows, np.ndarray) and not self.rows.size:
            # With no rows to move along, the keys sort several times faster.
            return Run(np.sort(self.keys, stable=stable), self.rows)
        return self[np.argsort(self.keys, stable=stable)]


def concatenated(runs: list[Run[Rows]]) -> Run[Rows]:
    if len(runs) == 1:
        return runs[0]
    return Run(np.concatenate([run.keys for run in runs]), joined([run.rows for run in runs]))


class Piece(Stateful, Generic[Rows]):
    """A sorted run as it is kept: the entries [start, end) of a part that has `whole`. Its bounds need no reading."""

    STATE = stored("part", "bounds")

    def __init__(self, part: Part, bounds: tuple[int, ...] = (0, 0, 1, 0, 0)) -> None:
        self.part, self.bounds = part, bounds

    @staticmethod
    def of(run: Run[Rows]) -> "Piece[Rows]":
        """The run is sorted, and not empty."""
        return Piece(Part(run.keys, run.rows), (0, len(run), len(run), int(run.keys[0]), int(run.keys[-1])))

    @property
    def bounds(self) -> tuple[int, ...]:
        return self._start, self._end, self._whole, self._first, self._last

    @bounds.setter
    def bounds(self, bounds: tuple[int, ...]) -> None:
        self._start, self._end, self._whole, self._first, self._last = bounds

    @property
    def first_key(self) -> int:
        return self._first

    @property
    def last_key(self) -> int:
        return self._last

    @property
    def nbytes(self) -> int:
        return self.part.nbytes * len(self) // self._whole

    def __len__(self) -> int:
        return self._end - self._start

    def run(self) -> Run[Rows]:
        run: Run[Rows] = Run(*self.part.contents)
        return run if len(self) == self._whole else run[self._start : self._end]

    def within(self, low: int, high: int) -> "Piece[Rows] | None":
        if low <= self._first and self._last < high:
            return self
        if self._last < low or high <= self._first:
            return None
        keys = self.part.contents[0]
        start, end = (self._start + np.searchsorted(keys[self._start : self._end], (low, high))).tolist()
        return (
            Piece(self.part, (start, end, self._whole, int(keys[start]), int(keys[end - 1]))) if start < end else None
        )


class Trace(Stateful, Generic[Rows]):
    """Rows with equal keys stay in their order of arrival."""

    STATE = stored("pieces")

    def __init__(self, no_rows: Rows) -> None:
        self._empty: Run[Rows] = Run(NONE, no_rows)
        self.pieces: list[Piece[Rows]] = []
        """Another thread may count them meanwhile, so the list is replaced and never changed."""

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    @property
    def nbytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces)

    @property
    def memory_bytes(self) -> int:
        return sum(piece.nbytes for piece in self.pieces if not piece.part.is_spilled)

    @property
    def has_spilled(self) -> bool:
        return any(piece.part.is_spilled for piece in self.pieces)

    @property
    def first_key(self) -> int:
        return min((piece.first_key for piece in self.pieces), default=FOREVER)

    @property
    def last_key(self) -> int:
        return max((piece.last_key for piece in self.pieces), default=-FOREVER)

    def blank(self, name: str, index: int) -> Piece[Rows]:
        return Piece(Part())

    def add(self, keys: Int64s, rows: Rows) -> None:
        if len(keys):
            self.extend([Piece.of(Run(keys, rows).sorted())])

    def extend(self, pieces: Iterable[Piece[Rows]]) -> None:
        """Another trace may have them too."""
        kept: list[Piece[Rows]] = list(self.pieces)
        for piece in pieces:
            count: int = self._worth_merging(kept, piece)
            if count:
                run: Run[Rows] = concatenated([*(each.run() for each in kept[-count:]), piece.run()]).sorted()
                del kept[-count:]
                piece = Piece.of(run if isinstance(run.rows, np.ndarray) else Run(run.keys, run.rows.combine_chunks()))
            kept.append(piece)
        self.pieces = kept

    def between(self, low: int = -FOREVER, high: int = FOREVER) -> Run[Rows]:
        """Return the entries with a key in [low, high), in order."""
        runs = [piece.run() for piece in self.within(low, high)]
        return concatenated(runs).sorted() if len(runs) > 1 else (runs or [self._empty])[0]

    def rows_between(self, low: int, high: int) -> Rows:
        """Like `between`, for the rows alone. Of a table that has spilled, it copies only what is out of order."""
        pieces = self.within(low, high)
        tables: list[Rows]
        if pieces and all(older.last_key <= newer.first_key for older, newer in pairwise(pieces)):
            tables = [piece.run().rows for piece in pieces]
        elif any(piece.part.is_spilled for piece in pieces):
            tables = [run.rows for run, _ in self.slices(low, high)]
        else:
            tables = [self.between(low, high).rows]
        rows: Rows = joined(tables) if len(tables) > 1 else tables[0]
        return rows

    def end_of_slice(self, low: int, high: int) -> int:
        """Return a key in (low, high] before which the entries from `low` on can be in memory at once."""
        pieces = self.within(low, high)
        if (nbytes := sum(piece.nbytes for piece in pieces)) <= pager.part_bytes:
            return high
        count = max(sum(map(len, pieces)) * pager.part_bytes // nbytes, _SAMPLES_PER_SLICE)
        step, samples = count // _SAMPLES_PER_SLICE + 1, NONE
        for piece in sorted(pieces, key=lambda each: each.first_key):
            if piece.first_key >= high:
                break
            samples = np.sort(np.append(samples, piece.run().keys[: count + 1 : step]))
            if len(samples) > count // step:
                high = min(high, int(samples[count // step]) + 1)
        return high

    def slices(self, low: int = -FOREVER, high: int = FOREVER) -> Iterator[tuple[Run[Rows], int]]:
        """Like `between`, a slice at a time, each with the key before which it ends. The last ends at `high`."""
        while True:
            yield self.between(low, end := self.end_of_slice(low, high)), end
            if (low := end) >= high:
                return

    def rewrite(self, change: Callable[[Run[Rows]], Run[Rows]]) -> None:
        """Put in place of each slice what `change` makes of it, which has no other keys."""
        new = Trace(self._empty.rows)
        for run, _ in self.slices():
            changed = change(run)
            new.add(changed.keys, changed.rows)
        self.pieces = new.pieces

    def bytes_from(self, key: int) -> int:
        return sum(piece.nbytes for piece in self.pieces if piece.last_key >= key)

    def keep(self, low: int = -FOREVER, high: int = FOREVER) -> None:
        """Drop the entries whose key is not in [low, high)."""
        self.pieces = self.within(low, high)

    def replace(self, low: int, high: int, pieces: Iterable[Piece[Rows]]) -> None:
        """Put these in place of the entries whose key is in [low, high)."""
        new = Trace(self._empty.rows)
        new.extend([*self.within(-FOREVER, low), *pieces, *self.within(high, FOREVER)])
        self.pieces = new.pieces

    def take_before(self, key: int) -> Run[Rows]:
        due = self.between(high=key)
        self.keep(low=key)
        return due

    def within(self, low: int, high: int) -> list[Piece[Rows]]:
        return [own for piece in self.pieces if (own := piece.within(low, high)) is not None]

    @staticmethod
    def _worth_merging(kept: list[Piece[Rows]], new: Piece[Rows]) -> int:
        """Return how many of the last pieces to merge it with.

        Long runs that follow each other, as rows in time order do, are in order as they are.
        """
        count, length, nbytes, first = 0, len(new), new.nbytes, new.first_key
        for older in reversed(kept):
            follows = older.last_key <= first and max(len(older), length) > short_length(_SHORT_RUN, len(kept))
            if follows or len(older) > 2 * length or nbytes + older.nbytes > pager.part_bytes:
                break
            count, length, nbytes = count + 1, length + len(older), nbytes + older.nbytes
            first = min(first, older.first_key)
        return count
