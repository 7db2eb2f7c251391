"""Partial aggregates for all queries with the same keys and aggregates, whatever their predicates and windows.

A row is reduced once for each cell of the predicate index that it falls in, and in a slice of time that no lane's
panes cut. From there on, only partial aggregates are passed on and merged:

    rows -> (slice, cell) -> (pane, cell) -> (pane, node) -> (pane, lane)
"""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.engine.fanout import Fanout, runs
from tailrace.engine.halving import parts_and_errors
from tailrace.engine.shared.pane_intake import PaneIntake, pane_of, whole_panes
from tailrace.engine.shared.pane_store import LANE, PaneStore, Pieces
from tailrace.engine.shared.predicate_index import PredicateIndex
from tailrace.engine.shared.router import MAX_PAIRS, Batch, Router, picked
from tailrace.engine.shared.window_state import PLACE, View
from tailrace.engine.streams.order import with_stream_order
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import GROUP, ROWS, LaneKey, PaneGrid, PaneSpec
from tailrace.state.arrays import NONE, distinct, is_sorted, stable_order, starts_run

# A merge that only saves work for a later one does not pay for fewer rows.
_WORTH_A_MERGE = 8192
_FAULTS = pa.schema(
    [*((c.name, pa.int64()) for c in (LANE, PLACE, CQSEQ)), ("state", pa.string()), ("message", pa.string())]
)


class _Ways(NamedTuple):
    """From cells to one grid's lanes. If it `converges`, a lane has several cells."""

    nodes: Fanout
    lanes: Fanout
    converges: bool


class _Reducer:
    """A pane spec's two calls: rows to partial aggregates, and partial aggregates to fewer."""

    def __init__(self, spec: PaneSpec, database: Connection) -> None:
        self._spec = spec
        self._reducing, self._merging = database, database.another()
        self._schema = arrow_schema(spec.columns).insert(0, pa.field(GROUP, pa.int64()))

    def reduce(self, rows: pa.Table) -> tuple[pa.Table, Int64s, dict[int, SqlError]]:
        """Return the partials in order of GROUP, those groups, and the errors of the groups that have none."""
        rows = with_stream_order(rows, self._spec.time_column)
        try:
            return *self._call(self._reducing, self._spec.reduce_sql, rows), {}
        except SqlError:
            order = stable_order(groups := instants(rows[GROUP]))
            rows, groups = rows.take(order), groups[order]
        edges = np.append(np.flatnonzero(starts_run(groups)), len(groups))

        def reduce_groups(start: int, end: int) -> tuple[pa.Table, Int64s]:
            return self._call(self._reducing, self._spec.reduce_sql, rows[edges[start] : edges[end]])

        parts, failed = parts_and_errors(reduce_groups, len(edges) - 1)
        parts = parts or [(self._schema.remove(0).empty_table(), NONE)]
        errors = {int(groups[edges[item]]): error for item, error in failed.items()}
        return pa.concat_tables(part for part, _ in parts), np.concatenate([own for _, own in parts]), errors

    def merged(self, pieces: Pieces) -> Pieces:
        is_new, size = starts_run(pieces.places), int(pieces.owners.max(initial=0)) + 1
        groups = (np.cumsum(is_new) - 1) * size + pieces.owners
        try:
            rows, groups = self.merge(_with_groups(pieces.rows, groups))
        except SqlError:
            # A sum overflowed. The ticks that read these pieces will meet that too, and report it.
            return pieces
        return Pieces(rows, pieces.places[is_new][groups // size], groups % size)

    def merge(self, partials: pa.Table) -> tuple[pa.Table, Int64s]:
        """Return one row for each GROUP and key, in order of GROUP, and those groups."""
        return self._call(self._merging, self._spec.merge_sql, partials)

    def _call(self, database: Connection, sql: str, rows: pa.Table) -> tuple[pa.Table, Int64s]:
        """Sorting here is cheaper than ORDER BY."""
        result = conform(database.query_again(sql, {ROWS: rows}), self._schema)
        if not is_sorted(groups := instants(result.column(0))):
            order = stable_order(groups)
            result, groups = result.take(order), groups[order]
        return result.remove_column(0), groups


class Panes(PaneIntake):
    def __init__(self, spec: PaneSpec, database: Connection) -> None:
        super().__init__(spec)
        self.reducer = _Reducer(spec, database.another(spec.zone))
        self.router = Router(database.another(spec.zone), spec.adaptive)
        self.stores: dict[PaneGrid, PaneStore] = {}
        self._is_served = False
        self._ways: tuple[PredicateIndex, dict[PaneGrid, _Ways]] | None = None
        self.rows_in = self.rows_out = 0

    @property
    def nbytes(self) -> int:
        return sum(store.rows.nbytes for store in self.stores.values())

    @property
    def memory_bytes(self) -> int:
        return sum(store.rows.memory_bytes for store in self.stores.values())

    def open(self, lane: int, key: LaneKey) -> None:
        super().open(lane, key)
        self._is_served = False
        if key.grid not in self.stores:
            self.stores[key.grid] = PaneStore(self._spec.columns, self.reducer.merged)
        self.stores[key.grid].lanes.add(lane)

    def close(self, lane: int) -> None:
        store = self.stores[grid := self.keys[lane].grid]
        super().close(lane)
        store.lanes.remove(lane)
        self._is_served = False
        if store.lanes:
            store.remove(lane)
        else:
            del self.stores[grid]

    def splice(self, other: "Panes", low: int, high: int) -> None:
        self._reduce_waiting()
        other._reduce_waiting()
        for grid, store in self.stores.items():
            store.splice(other.stores[grid], *whole_panes(low, high, grid))

    def view(self, lane: int, start: int, end: int) -> View:
        self._reduce_before(end)
        return self._store_of(lane).view(start, end)

    def bytes_from(self, lane: int, place: int) -> int:
        return self._store_of(lane).bytes_from(lane, place)

    def drop_before(self, places: Mapping[int, int]) -> None:
        for store in self.stores.values():
            store.drop_before(places)

    def frozen(self) -> Self:
        own = copy(self)
        own.stores, own._waiting = {grid: each.frozen() for grid, each in self.stores.items()}, list(self._waiting)
        return own

    def adopt(self, lane: int, other: "Panes", its_lane: int) -> None:
        self._reduce_waiting()
        self._store_of(lane).remove(lane)
        self.restore(other.save({its_lane}), {lane: its_lane})

    def save(self, lanes: set[int]) -> dict[str, pa.Table]:
        stores, tables = self.stores.values(), self._save_intake()
        for number, store in enumerate(each for each in stores if each.lanes & lanes):
            tables |= store.save(f"partials/{number}")
        faults = [
            dict(zip(_FAULTS.names, (*spoiled, error.state.value, error.message), strict=True))
            for store in stores
            for spoiled, error in store.faults.items()
            if spoiled[0] in lanes
        ]
        return tables | {"faults": pa.Table.from_pylist(faults, _FAULTS)}

    def restore(self, saved: dict[str, pa.Table], lanes: Mapping[int, int]) -> None:
        self._restore_intake(saved)
        paths = [name.removesuffix("/lanes") for name in saved if name.endswith("/lanes")]
        for store in self.stores.values():
            pairs = np.array([(lanes[lane], lane) for lane in store.lanes & lanes.keys()], np.int64).reshape(-1, 2)
            for path in paths:
                store.restore(saved, path, pairs)
            for was, place, cqseq, state, message in (fault.values() for fault in saved["faults"].to_pylist()):
                for lane in pairs[pairs[:, 0] == was, 1].tolist():
                    store.faults[lane, place, cqseq] = SqlError(SqlState(state), message)

    def _store_of(self, lane: int) -> PaneStore:
        return self.stores[self.keys[lane].grid]

    def _serve(self) -> None:
        if not self._is_served:
            self._numbers = {each: i for i, each in enumerate({key.predicate: 0 for key in self.keys.values()})}
            self.router.serve(list(self._numbers))
            self._is_served = True

    def _reduce(self, rows: pa.Table, places: Int64s) -> None:
        self._serve()
        newest = {store: store.rows.last_key for store in self.stores.values()}
        starts = self._slice_starts(places)
        for index, grouped, errors in self._grouped(rows, starts):
            partials, groups, more = self.reducer.reduce(grouped)
            slices, cells = np.divmod(groups, index.cell_count)
            self._spread(index, Pieces(partials, places[starts][slices], cells))
            for group, error in (more | errors).items():
                self._note_fault(index, int(places[starts[group // index.cell_count]]), group % index.cell_count, error)
            self.rows_in += grouped.num_rows
        for store, place in newest.items():
            store.merge_newest_pane(place)

    def _slice_starts(self, places: Int64s) -> Int64s:
        """Return the first row of each slice of time that no lane's panes cut."""
        return distinct(np.concatenate([_pane_starts(places, grid) for grid in self.stores]))

    def _grouped(
        self, rows: pa.Table, starts: Int64s
    ) -> Iterator[tuple[PredicateIndex, pa.Table, dict[int, SqlError]]]:
        """Yield each row once for each of its cells, with a number for its slice and cell, and the groups at fault."""
        slices = np.repeat(np.arange(len(starts)), np.diff(starts, append=rows.num_rows))
        inputs = rows.select([column.name for column in self._spec.inputs])
        if self.router.passes_all:
            yield self.router.index, _with_groups(inputs, slices), {}
            return
        parts, errors = [_with_groups(inputs.slice(0, 0), slices[:0])], dict[int, SqlError]()
        for routed in self.router.route(Batch.of(rows, self._memo), starts):
            size = routed.index.cell_count
            for each in routed.lineages:
                parts.append(_with_groups(picked(inputs, each.rows), slices[each.rows] * size + each.cells))
            for row, cell, error in routed.faults:
                errors.setdefault(int(slices[row]) * size + cell, error)
            if sum(map(len, parts)) >= MAX_PAIRS // 4:
                yield routed.index, pa.concat_tables(parts), errors
                parts, errors = parts[:1], {}
        if errors or sum(map(len, parts)):
            yield routed.index, pa.concat_tables(parts), errors

    def _spread(self, index: PredicateIndex, fragments: Pieces) -> None:
        slice_count = np.count_nonzero(starts_run(fragments.places))
        for grid, ways in self._ways_of(index).items():
            pieces = Pieces(fragments.rows, pane_of(fragments.places, grid), fragments.owners)
            is_coarser = bool(np.count_nonzero(starts_run(pieces.places)) < slice_count)
            if is_coarser and ways.converges and len(pieces.places) > _WORTH_A_MERGE:
                pieces = self.reducer.merged(pieces)
            for at_nodes in _followed(pieces, ways.nodes):
                pays = ways.nodes.converges and ways.lanes.widest > 1 and len(at_nodes.places) > _WORTH_A_MERGE
                for at_lanes in _followed(self.reducer.merged(at_nodes) if pays else at_nodes, ways.lanes):
                    done = self.reducer.merged(at_lanes) if is_coarser or ways.converges else at_lanes
                    self.stores[grid].append(done, self._first_row)
                    self.rows_out += len(done.places)

    def _note_fault(self, index: PredicateIndex, place: int, cell: int, error: SqlError) -> None:
        for grid, ways in self._ways_of(index).items():
            for lane in ways.lanes.follow(ways.nodes.follow(np.array([cell]))[1])[1].tolist():
                pane = int(pane_of(np.array(place), grid))
                self.stores[grid].faults.setdefault((lane, pane, self._first_row), error)

    def _ways_of(self, index: PredicateIndex) -> dict[PaneGrid, _Ways]:
        if self._ways is None or self._ways[0] is not index:
            self._ways = index, {}
            for grid, store in self.stores.items():
                lanes = np.array(list(store.lanes))
                numbers = np.array([self._numbers[self.keys[lane].predicate] for lane in store.lanes])
                which, lanes = Fanout(numbers, lanes, index.predicate_count).follow(index.owners.targets)
                owners = Fanout(index.owners.sources[which], lanes, index.owners.size)
                is_used = owners.counts[index.nodes.targets] > 0
                nodes = Fanout(index.nodes.sources[is_used], index.nodes.targets[is_used], index.cell_count)
                self._ways[1][grid] = _Ways(nodes, owners, nodes.converges or owners.converges)
        return self._ways[1]


def _with_groups(rows: pa.Table, groups: Int64s) -> pa.Table:
    return pa.table([*rows.columns, groups], names=[*rows.column_names, GROUP])


def _followed(pieces: Pieces, way: Fanout) -> Iterator[Pieces]:
    for run in runs(way.counts[pieces.owners], MAX_PAIRS):
        which, owners = way.follow(pieces.owners[run])
        if len(which := which + run.start):
            yield Pieces(picked(pieces.rows, which), pieces.places[which], owners)


def _pane_starts(places: Int64s, grid: PaneGrid) -> Int64s:
    """Return the index of each pane's first row, perhaps more than once."""
    first, last = pane_of(places[[0, -1]], grid).tolist()
    if (last - first) // grid.width > len(places) // 16:
        return np.flatnonzero(starts_run(pane_of(places, grid)))
    return np.searchsorted(places, np.arange(first, last + 1, grid.width))
