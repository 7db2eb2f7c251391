"""What is kept of a stream for its open windows. Each instance serves all queries whose plans have its spec.

It is kept in lanes, which have numbers. A query reads one lane, from its own `first_row` on. For that, every kept
row has a cqseq: its own, or for a partial aggregate, the `first_row` of the newest query that sees it.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.release import Release
from tailrace.model.definitions import CQSEQ, Column, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.model.types import BIGINT
from tailrace.plan.plans import BufferSpec, LaneKey
from tailrace.state import stateful
from tailrace.state.arrays import is_sorted
from tailrace.state.trace import Trace

PLACE = Column("#place", BIGINT)
Spoiled = tuple[int, int, int]
"""A lane, a place and a cqseq whose rows could not be kept. A window that holds them fails."""


@dataclass(frozen=True)
class View:
    """The rows have PLACE, which never falls, and CQSEQ. Without `lanes`, they are all of one.

    They may be more than memory holds, so those columns are searched a chunk at a time.
    """

    rows: pa.Table
    lanes: Int64s | None
    faults: Mapping[Spoiled, SqlError]

    @property
    def has_rising_cqseqs(self) -> bool:
        chunks = self._chunks(CQSEQ)
        return all(map(is_sorted, chunks)) and all(older[-1] <= newer[0] for older, newer in pairwise(chunks))

    @property
    def least_cqseq(self) -> int:
        return min((int(chunk.min()) for chunk in self._chunks(CQSEQ)), default=FOREVER)

    def count_below(self, column: Column, values: Int64s) -> Int64s:
        """For a column that never falls, return how many rows are below each value."""
        return sum((chunk.searchsorted(values) for chunk in self._chunks(column)), np.zeros_like(values))

    def marks_of(self, row: int) -> tuple[int, int]:
        return self.rows[PLACE.name][row].as_py(), self.rows[CQSEQ.name][row].as_py()

    def since(self, first_row: int) -> "View":
        if not first_row:
            return self
        at = np.flatnonzero(instants(self.rows[CQSEQ.name]) >= first_row)
        faults = {spoiled: error for spoiled, error in self.faults.items() if spoiled[2] >= first_row}
        return View(self.rows.take(at), None if self.lanes is None else self.lanes[at], faults)

    def _chunks(self, column: Column) -> list[Int64s]:
        return [chunk.to_numpy() for chunk in self.rows[column.name].chunks if len(chunk)]


class WindowState(Protocol):
    rows_in: int
    is_changing: bool
    """It is in the midst of a change. If that is cancelled, it is of no more use."""

    @property
    def nbytes(self) -> int: ...

    @property
    def memory_bytes(self) -> int:
        """Those of them that are not spilled."""

    def open(self, lane: int, key: LaneKey) -> None: ...

    def close(self, lane: int) -> None: ...

    def admit_query(self, first_row: int) -> None:
        """Keep the rows from `first_row` on apart from those before."""

    def add(self, release: Release) -> None: ...

    def insert(self, rows: pa.Table, places: Int64s) -> None:
        """Add rows, in stream order, that may be before those which it has."""

    def around(self, low: int, high: int) -> tuple[int, int]:
        """Return the places [low, high) whose rows `splice` needs, to replace what is kept of these."""

    def splice(self, other: Self, low: int, high: int) -> None:
        """Replace what is kept of [low, high) with what state that has the same lanes keeps."""

    def view(self, lane: int, start: int, end: int) -> View:
        """Return what is kept of [start, end), whose rows have all been added, in all lanes with this one's grid."""

    def bytes_from(self, lane: int, place: int) -> int: ...

    def drop_before(self, places: Mapping[int, int]) -> None:
        """Take a place for each lane."""

    def prepare(self) -> None:
        """Do now what it has put off, so that `open`, `admit_query` and `adopt` evaluate nothing."""

    def frozen(self) -> Self:
        """Return it as it is now, for `adopt` to read. This copies no rows."""

    def adopt(self, lane: int, other: Self, its_lane: int) -> None:
        """Replace a lane's rows with those of an equal lane. Unless it has no other, `other` must be prepared."""

    def save(self, lanes: set[int]) -> dict[str, pa.Table]: ...

    def restore(self, saved: dict[str, pa.Table], lanes: Mapping[int, int]) -> None:
        """Take, for each open lane, the number that it was saved under."""


class Buffer:
    is_changing = False

    def __init__(self, spec: BufferSpec) -> None:
        self._names = [column.name for column in (*spec.columns, CQSEQ)]
        self._rows = Trace(arrow_schema([*spec.columns, CQSEQ, PLACE]).empty_table())
        self.rows_in = 0

    @property
    def nbytes(self) -> int:
        return self._rows.nbytes

    @property
    def memory_bytes(self) -> int:
        return self._rows.memory_bytes

    def open(self, lane: int, key: LaneKey) -> None:
        """It has one lane, whatever that is called."""

    def close(self, lane: int) -> None:
        pass

    def admit_query(self, first_row: int) -> None:
        """Each row has its own cqseq already."""

    def add(self, release: Release) -> None:
        self.insert(release.rows, release.places)

    def insert(self, rows: pa.Table, places: Int64s) -> None:
        self.rows_in += rows.num_rows
        self._rows.add(places, rows.select(self._names).append_column(PLACE.name, pa.array(places)))

    def around(self, low: int, high: int) -> tuple[int, int]:
        return low, high

    def splice(self, other: Self, low: int, high: int) -> None:
        self._rows.replace(low, high, other._rows.within(low, high))

    def view(self, lane: int, start: int, end: int) -> View:
        return View(self._rows.rows_between(start, end), None, {})

    def bytes_from(self, lane: int, place: int) -> int:
        return self._rows.bytes_from(place)

    def drop_before(self, places: Mapping[int, int]) -> None:
        self._rows.keep(low=min(places.values()))

    def prepare(self) -> None:
        pass

    def frozen(self) -> Self:
        own = copy(self)
        own._rows = copy(self._rows)
        return own

    def adopt(self, lane: int, other: Self, its_lane: int) -> None:
        self._rows = copy(other._rows)

    def save(self, lanes: set[int]) -> dict[str, pa.Table]:
        return dict(stateful.save(self._rows, "rows"))

    def restore(self, saved: dict[str, pa.Table], lanes: Mapping[int, int]) -> None:
        stateful.restore(self._rows, saved, "rows")
