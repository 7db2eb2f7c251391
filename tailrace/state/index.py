"""An index: entries by a hash or a key's code, in a few sorted levels. A large level is cut into pieces by key.

    levels    [1 3 3 4|7 8 8 9]  [2 3 9]  [5]        oldest first

A new level is merged with those before it that are not much longer. So there are O(log n) levels, an entry is merged
O(log n) times, and a lookup reads one piece of each level. A merge has only a slice of its levels in memory at a time.
"""

from collections.abc import Callable, Iterator

import numpy as np

from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, Mask, distinct, search, spread, starts_run, taken
from tailrace.state.parts import Part, pager
from tailrace.state.stateful import Stateful, stored
from tailrace.state.trace import Piece, Run, concatenated

Entries = Run[Int64s]
_ENTRY_BYTES = 16


class Level(Stateful):
    STATE = stored("pieces")

    def __init__(self, pieces: list[Piece[Int64s]]) -> None:
        self.pieces = pieces

    def __len__(self) -> int:
        return sum(map(len, self.pieces))

    def blank(self, name: str, index: int) -> Piece[Int64s]:
        return Piece(Part())


class Index(Stateful):
    """It is told which entries are `alive`, and leaves the others out when it merges. Equal keys are in any order."""

    STATE = stored("levels")

    def __init__(self, no_rows: Int64s, alive: Callable[[Entries], Mask]) -> None:
        self._empty = Run(NONE, no_rows)
        self._alive = alive
        self.levels: list[Level] = []
        """Another thread may count them meanwhile, so the list is replaced and never changed."""

    def __len__(self) -> int:
        return sum(map(len, self.levels))

    def blank(self, name: str, index: int) -> Level:
        return Level([])

    def runs(self) -> Iterator[Entries]:
        return (piece.run() for level in self.levels for piece in level.pieces)

    def distinct_keys(self) -> Int64s:
        """Return each key at least once."""
        return np.concatenate([NONE, *(run.keys[starts_run(run.keys)] for run in self.runs())])

    def add(self, keys: Int64s, rows: Int64s) -> bool:
        """Return whether all is now in one level, which then has no dead entries."""
        if not len(keys):
            return False
        run, kept, length = Run(keys, rows).sorted(stable=False), len(self.levels), len(keys)
        while kept and len(self.levels[kept - 1]) <= 2 * length:
            kept, length = kept - 1, length + len(self.levels[kept - 1])
        most = max(pager.part_bytes // _ENTRY_BYTES, 2)
        older = [self._living(level, most) for level in self.levels[kept:]]
        if length > most:
            merged = _merged([*older, _cut(run, most)], most)
        else:
            merged = iter([concatenated([*(each for level in older for each in level), run]).sorted()])
        self.levels = [*self.levels[:kept], Level(list(map(Piece.of, merged)))]
        return not kept

    def find(self, wanted: Int64s) -> tuple[Int64s, Int64s]:
        """For sorted, distinct keys, return each live match's place in `wanted`, and its row."""
        places, found = [NONE], [self._empty]
        for piece in (piece for level in self.levels for piece in level.pieces):
            low, high = wanted.searchsorted((piece.first_key, piece.last_key)).tolist()
            high += high < len(wanted) and wanted.item(high) == piece.last_key
            if low == high:
                continue
            run, own = piece.run(), wanted[low:high]
            first = search(run.keys, own)
            hits = np.flatnonzero(run.keys[first] == own)
            counts = search(run.keys, own[hits], "right") - first[hits]
            places.append(np.repeat(hits + low, counts))
            found.append(run[spread(first[hits], counts)])
        matches = concatenated(found)
        alive = np.flatnonzero(self._alive(matches))
        return np.concatenate(places)[alive], taken(matches.rows, alive)

    def _living(self, level: Level, most: int) -> Iterator[Entries]:
        for run in (each for piece in level.pieces for each in _cut(piece.run(), most)):
            if len(alive := np.flatnonzero(self._alive(run))):
                yield run[alive] if len(alive) < len(run) else run


def index_of(alive: Callable[[Int64s], Mask]) -> Index:
    """Return an empty index of row ids."""
    return Index(NONE, lambda run: alive(run.rows))


def with_earlier_rows(index: Index, ids: Int64s, codes: Int64s) -> tuple[Int64s, Int64s]:
    """Before the ids and codes of new rows, put those of the indexed rows that have the same keys, oldest first."""
    touched = distinct(codes)
    which, old_ids = index.find(touched)
    by_age = np.argsort(old_ids)
    return np.append(old_ids[by_age], ids), np.append(touched[which[by_age]], codes)


def _cut(run: Entries, most: int) -> Iterator[Entries]:
    return (run[start : start + most] for start in range(0, len(run), most))


def _merged(levels: list[Iterator[Entries]], most: int) -> Iterator[Entries]:
    """Merge sorted sequences of runs, none of them empty, into one whose runs have about `most` entries."""
    heads = {level: head for level in levels if (head := next(level, None)) is not None}
    gathered: list[Entries] = []
    while heads:
        # No entry that is still to come has a key below this.
        step = most // len(heads)
        edge = min(head.keys[min(step, len(head) - 1)] for head in heads.values())
        for level, head in list(heads.items()):
            count = int(head.keys[: step + 1].searchsorted(edge, "right"))
            gathered.append(head[:count])
            if (rest := head[count:] if count < len(head) else next(level, None)) is None:
                del heads[level]
            else:
                heads[level] = rest
        if 2 * sum(map(len, gathered)) > most or not heads:
            # The empty run makes it a copy. A slice would keep its whole part alive.
            yield concatenated([*gathered, gathered[0][:0]]).sorted()
            gathered = []
