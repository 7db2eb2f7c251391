"""The partial aggregates of all lanes that have one grid, in the order of their panes."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.engine.fanout import Fanout
from tailrace.engine.shared.window_state import PLACE, Spoiled, View
from tailrace.model.definitions import CQSEQ, Column, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.model.types import BIGINT
from tailrace.state import stateful
from tailrace.state.arrays import Mask
from tailrace.state.trace import Run, Trace

LANE = Column("#lane", BIGINT)
_MARKS = (PLACE, CQSEQ, LANE)
# Fewer rows than this are not worth a pass to get rid of, unless they are large, as synopses are.
_FEW_ROWS = 64
_FEW_BYTES = 16 << 10


@dataclass(frozen=True)
class Pieces:
    """Partial aggregates, each of a place and an owner: a cell, a node or a lane. The places never fall."""

    rows: pa.Table
    places: Int64s
    owners: Int64s


def marks_schema(columns: Iterable[Column]) -> pa.Schema:
    return arrow_schema([*columns, *_MARKS])


def saved_partials(rows: Trace[pa.Table], lanes: Int64s, merged_rows: int, path: str) -> dict[str, pa.Table]:
    values = {path: rows, f"{path}/lanes": lanes, f"{path}/merged_rows": merged_rows}
    return {name: table for own, value in values.items() for name, table in stateful.save(value, own)}


class PaneStore:
    """`merged` returns pieces with one row for each place, owner and key."""

    def __init__(self, columns: tuple[Column, ...], merged: Callable[[Pieces], Pieces]) -> None:
        self._names = [column.name for column in columns]
        self._schema = marks_schema(columns)
        self._merged = merged
        self.rows = Trace(self._schema.empty_table())
        self.lanes: set[int] = set()
        self.faults: dict[Spoiled, SqlError] = {}
        self._merged_rows = self._swept_rows = 0
        self._by_lane: tuple[Int64s, Int64s] | None = None

    def frozen(self) -> "PaneStore":
        own = copy(self)
        own.rows, own.faults, own.lanes = copy(self.rows), dict(self.faults), set(self.lanes)
        return own

    def append(self, pieces: Pieces, cqseqs: Int64s | int) -> None:
        marks = (pieces.places, np.broadcast_to(cqseqs, len(pieces.places)), pieces.owners)
        rows = pa.Table.from_arrays([*pieces.rows.columns, *map(pa.array, marks)], schema=self._schema)
        self.rows.add(pieces.places, rows)
        self._by_lane = None

    def view(self, start: int, end: int) -> View:
        rows = self.rows.rows_between(start, end)
        lanes = instants(rows[LANE.name]) if len(self.lanes) > 1 else None
        faults = {spoiled: error for spoiled, error in self.faults.items() if start <= spoiled[1] < end}
        return View(rows, lanes, faults)

    def bytes_from(self, lane: int, place: int) -> int:
        if len(self.lanes) == 1 or not (count := len(self.rows)):
            return self.rows.bytes_from(place)
        if self.rows.has_spilled:
            # An exact share would take reading them all.
            return self.rows.bytes_from(place) // len(self.lanes)
        if self._by_lane is None:
            rows = self.rows.between().rows
            self._by_lane = np.sort(instants(rows[LANE.name]) * count + np.arange(count)), instants(rows[PLACE.name])
        keys, places = self._by_lane
        first, after = np.searchsorted(keys, (lane * count + int(np.searchsorted(places, place)), (lane + 1) * count))
        return int(after - first) * self.rows.nbytes // count

    def remove(self, lane: int) -> None:
        if self.lanes == {lane}:
            self.rows.pieces = []
        self._sweep(lambda places, lanes: lanes != lane)
        self.faults = {spoiled: error for spoiled, error in self.faults.items() if spoiled[0] != lane}

    def save(self, path: str) -> dict[str, pa.Table]:
        return saved_partials(self.rows, np.array(sorted(self.lanes), np.int64), self._merged_rows, path)

    def restore(self, saved: dict[str, pa.Table], path: str, pairs: Int64s) -> None:
        """Add the rows of some saved lanes. Each pair has the number that a lane was saved under, and its own."""
        were = stateful.restore(None, saved, f"{path}/lanes")
        if not len(pairs := pairs[np.isin(pairs[:, 0], were)]):
            return
        theirs = stateful.restore(Trace(self._schema.empty_table()), saved, path)
        renamed = Fanout(pairs[:, 0], pairs[:, 1], int(were.max()) + 1)

        def with_own_lanes(run: Run[pa.Table]) -> Run[pa.Table]:
            which, lanes = renamed.follow(instants(run.rows[LANE.name]))
            run = run[which]
            return Run(run.keys, run.rows.set_column(run.rows.num_columns - 1, LANE.name, pa.array(lanes)))

        # Where the lanes are as they were, no row needs to be read.
        if len(pairs) != len(were) or (pairs[:, 0] != pairs[:, 1]).any():
            theirs.rewrite(with_own_lanes)
        self._merged_rows = max(self._merged_rows, stateful.restore(0, saved, f"{path}/merged_rows"))
        had_rows, self.rows.pieces = bool(self.rows.pieces), self.rows.pieces + theirs.pieces
        if had_rows:
            self.rows.rewrite(lambda run: run[np.lexsort((instants(run.rows[CQSEQ.name]), run.keys))])
        self._swept_rows, self._by_lane = len(self.rows), None

    def splice(self, other: "PaneStore", low: int, high: int) -> None:
        """Take another's panes in [low, high) in place of its own."""
        self.rows.replace(low, high, other.rows.within(low, high))
        self.faults = {spoiled: error for spoiled, error in self.faults.items() if not low <= spoiled[1] < high}
        self.faults |= other.view(low, high).faults
        self._by_lane = None

    def drop_before(self, places: Mapping[int, int]) -> None:
        """The panes of lanes with short windows stay behind those with long ones, until the store has doubled."""
        own, before = [places[lane] for lane in self.lanes], len(self.rows)
        if not self.faults and max(own) <= self.rows.first_key:
            return
        self.rows.keep(low=min(own))
        self._by_lane = self._by_lane if len(self.rows) == before else None
        self._swept_rows = min(self._swept_rows, len(self.rows))
        self.faults = {spoiled: error for spoiled, error in self.faults.items() if spoiled[1] >= places[spoiled[0]]}
        if len(self.rows) > 2 * self._swept_rows + _FEW_ROWS and min(own) < max(own):
            oldest = np.zeros(max(self.lanes) + 1, np.int64)
            oldest[list(self.lanes)] = own
            self._sweep(lambda places, lanes: places >= oldest[lanes])

    def merge_newest_pane(self, was_newest: int) -> None:
        """A long pane is reduced in many pieces. Merging each time they have doubled keeps its size near its keys'."""
        if not len(self.rows):
            return
        count = (rows := self.rows.rows_between(place := self.rows.last_key, FOREVER)).num_rows
        if place != was_newest:
            self._merged_rows = count
        elif count > 2 * self._merged_rows + (_FEW_ROWS if rows.nbytes < _FEW_BYTES else 0):
            self.rows.keep(high=place)
            # The cqseqs take the places' part, so that rows with different ones stay apart.
            pieces = self._merged(Pieces(rows.select(self._names), *(instants(rows[c.name]) for c in (CQSEQ, LANE))))
            self.append(Pieces(pieces.rows, np.full(len(pieces.places), place), pieces.owners), pieces.places)
            self._merged_rows = len(pieces.places)

    def _sweep(self, stays: Callable[[Int64s, Int64s], Mask]) -> None:
        """`stays` takes the rows' places and lanes."""
        self.rows.rewrite(lambda run: run[np.flatnonzero(stays(run.keys, instants(run.rows[LANE.name])))])
        self._swept_rows, self._by_lane = len(self.rows), None
