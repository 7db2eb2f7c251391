"""The state of a stream's plain time windows, and the queries that share it."""

from bisect import bisect_right
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from tailrace.cluster.panes.partitioned import new_panes
from tailrace.cluster.pool import Pool
from tailrace.duck.connection import Connection
from tailrace.engine.shared.panes import Panes
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.shared.window_state import Buffer, WindowState
from tailrace.engine.streams.release import Release
from tailrace.model.times import FOREVER
from tailrace.plan.plans import LaneKey, PaneSpec, StateSpec
from tailrace.runtime.nodes.earlier_past import EarlierPast
from tailrace.runtime.nodes.holder import StateHolder
from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.runtime.nodes.stream_past import StreamPast
from tailrace.runtime.preemption.usage import Usage
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey, UnusableSnapshotError
from tailrace.state.ranges import NO_RANGES, Ranges


@dataclass
class Lane:
    """It has all of its rows from the place `reach` on. Each of its `queries` has its node, if it is a standing one."""

    number: int
    reach: int
    queries: dict[SharedQuery, str | None] = field(default_factory=dict)


class SharedWindowState(StateHolder):
    """It has the stream's rows as far as it was `fed`. With a `pool`, its panes may be partitioned, under a `name`."""

    def __init__(
        self,
        source: Source,
        spec: StateSpec,
        database: Connection,
        fed: Offset,
        pool: Pool | None = None,
        name: str = "",
    ) -> None:
        self.sources = [source]
        self._fed = fed
        self.spec = spec
        self.lanes: dict[LaneKey, Lane] = {}
        self._database = database
        self.state = self._new_state(pool, name)
        self._free_numbers: list[int] = []
        self._first_rows: list[int] = []
        self.usage = Usage()

    @property
    def fed(self) -> list[Offset]:
        return [self._fed]

    @property
    def queries(self) -> list[SharedQuery]:
        return [query for lane in self.lanes.values() for query in lane.queries]

    def blank_state(self, keys: Iterable[LaneKey]) -> tuple[WindowState, list[int]]:
        """Return empty state with these of its lanes, and their numbers, which are the same there."""
        state = self._new_state()
        numbers = {self.lanes[key].number: key for key in keys}
        for number, key in numbers.items():
            state.open(number, key)
        return state, list(numbers)

    def _new_state(self, pool: Pool | None = None, name: str = "") -> WindowState:
        if isinstance(self.spec, PaneSpec):
            return new_panes(self.spec, self._database, pool, name)
        return Buffer(self.spec)

    def reach_of(self, key: LaneKey) -> int:
        return self.lanes[key].reach if key in self.lanes else FOREVER

    def join(self, query: SharedQuery, node: str | None, reach: int) -> None:
        """`reach` is for its lane, if that is new."""
        if (lane := self.lanes.get(key := query.plan.lane)) is None:
            number = self._free_numbers.pop() if self._free_numbers else len(self.lanes)
            lane = self.lanes[key] = Lane(number, reach)
            self.state.open(number, key)
        lane.queries[query] = node
        query.use(self.state, lane.number)
        self.state.admit_query(query.position.first_row)
        if node:
            self.forget_snapshot()

    def leave(self, query: SharedQuery) -> None:
        lane = self.lanes[query.plan.lane]
        del lane.queries[query]
        if not lane.queries:
            del self.lanes[query.plan.lane]
            self.state.close(lane.number)
            self._free_numbers.append(lane.number)

    def add(self, release: Release, fed: Offset, first_rows: list[int]) -> None:
        """Take the rows that are in time. Those that are behind must wait for the ticks that closed before them.

        All states of a stream tell apart the `first_rows` of all its queries, so a lane can move from one to another.
        """
        self._first_rows = first_rows
        if known := bisect_right(first_rows, self._fed.rows + 1):
            self.state.admit_query(first_rows[known - 1])
        self.state.add(release.in_time)
        self._fed = fed

    def add_behind(self, release: Release) -> None:
        if release.behind:
            rows, behind = release.stragglers
            first = int(np.searchsorted(behind.places, min(query.kept_from for query in self.queries)))
            if first < len(rows):
                self.state.insert(rows.slice(first), behind.places[first:])

    def fill(self, past: StreamPast) -> None:
        """Give empty state what its queries need up to the clock, as far as the stream has that."""
        low = min(query.kept_from for query in self.queries)
        if not past.has_rows_from(
            self.state.around(low, low + 1)[0], min(q.position.first_row for q in self.queries) - 1
        ):
            low = max(low, self.state.around(past.kept_from - 1, past.kept_from)[1])
        self.refill(Ranges.of([low], [self._fed.clock or 0]), past)

    def refill(self, changed: Ranges, past: StreamPast | EarlierPast) -> Ranges:
        """Read again the rows around some places that have changed. Return those whose rows the stream lacks."""
        queries, lacking = self.queries, NO_RANGES
        own = {query.position.first_row for query in queries}
        first_rows = sorted(own.union(each for each in self._first_rows if min(own) < each <= self._fed.rows + 1))
        columns = [name for query in queries for name in query.columns_read(0)]
        changed = changed.within(min(query.kept_from for query in queries))
        for low, high in Ranges.of(changed.lows, changed.highs, max(query.window.visible for query in queries)):
            since, until = self.state.around(low, high + 1)
            if not past.has_rows_from(since, first_rows[0] - 1):
                lacking |= Ranges.of([low], [high])
                continue
            state, _ = self.blank_state(self.lanes)
            for first_row, following in pairwise([*first_rows, FOREVER]):
                state.admit_query(first_row)
                for release in past.read(since, until, columns, first_row - 1, following - 1):
                    state.insert(release.rows, release.places)
            self.state.splice(state, low, high + 1)
        # Recovery repeats the rows after a snapshot, but not this step.
        self.forget_snapshot()
        return lacking

    def trim(self, spare: int = 0) -> None:
        """Drop what no open window holds, but for the `spare` time before."""
        places = {}
        for lane in self.lanes.values():
            oldest = places[lane.number] = min([query.let_go(spare) for query in lane.queries])
            lane.reach = max(lane.reach, oldest)
        self.state.drop_before(places)

    @property
    def patience(self) -> float | None:
        return self.state.patience if isinstance(self.state, Panes) else None

    def frozen(self) -> "SharedWindowState":
        """Return it as it is now, for `adopt` to read while its lanes stay the same."""
        own = copy(self)
        own.state = self.state.frozen()
        return own

    def adopt(self, other: "SharedWindowState", key: LaneKey) -> None:
        """Take the rows of a lane from state that was fed as far as this."""
        self._first_rows = self._first_rows or other._first_rows
        ours, theirs = self.lanes[key], other.lanes[key]
        self.state.adopt(ours.number, other.state, theirs.number)
        ours.reach = theirs.reach
        self.forget_snapshot()

    def restore(self, snapshot_key: SnapshotKey, snapshot: Snapshot) -> list[Offset]:
        """Return how far the snapshot was fed. Its queries must have joined."""
        numbers, saved = {}, snapshot.facts["lanes"]
        for key, lane in self.lanes.items():
            found = [saved.get(node, []) for node in lane.queries.values()]
            if any(each[2:] != list(key.grid) for each in found):
                raise UnusableSnapshotError("was made for another plan of its query")
            numbers[lane.number], lane.reach = found[0][:2]
        self.state.restore(snapshot.tables, numbers)
        [self._fed] = self._note_restored(snapshot_key, snapshot)
        return self.fed

    def _capture(self, facts: dict[str, Any]) -> Snapshot:
        """A cursor does not outlive the process, so a lane that only cursors read is left out."""
        lanes = {
            node: [lane.number, lane.reach, *key.grid]
            for key, lane in self.lanes.items()
            for node in lane.queries.values()
            if node
        }
        tables = self.state.save({number for number, *_ in lanes.values()})
        return Snapshot(layout_of(self.spec), tables, facts | {"lanes": lanes})


def layout_of(spec: StateSpec) -> str:
    kind = "panes" if isinstance(spec, PaneSpec) else "rows"
    return f"{kind}: {[(column.name, column.type.duck) for column in spec.columns]}"
