"""Panes whose partials are in workers.

All else stays here as in any panes: the lanes, the rows that wait, and the faults. So a row that closes no window
waits for no worker, and a window fails with the error that it would have with one worker.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tailrace.cluster import routing
from tailrace.cluster.lineage import Call, Lineage, Tables
from tailrace.cluster.panes.contents import NO_STRETCHES, Contents
from tailrace.cluster.panes.partition import LANE_KEYS, PanePartition, Report
from tailrace.cluster.panes.stored import PARTITIONS, GatheringPanes, Saved, dealt_out, taken_apart
from tailrace.cluster.panes.ticks import Ticking
from tailrace.cluster.partitions import Partitions
from tailrace.cluster.pool import Pool
from tailrace.duck.connection import Connection
from tailrace.engine.shared.cohort import Cohort, RemoteState
from tailrace.engine.shared.panes import Panes
from tailrace.engine.shared.reading import Reading
from tailrace.engine.shared.window_state import Spoiled, View
from tailrace.engine.ticks.evaluation import Evaluated, Failed
from tailrace.model.errors import SqlError
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.plans import LaneKey, PaneSpec
from tailrace.state import stateful

_ROWS_FOR_A_CALL = 32_768
_MOST_WAITING_ROWS = 1 << 20
# Workers hear of dropped panes with their next work. They are called just for that if it frees this much, and half.
_WORTH_FREEING = 1 << 20


def new_panes(spec: PaneSpec, database: Connection, pool: Pool | None, name: str) -> Panes:
    if pool and spec.route and pool.partition_count > 1:
        return PartitionedPanes(spec, database, pool, name)
    return GatheringPanes(spec, database)


class PartitionedPanes(GatheringPanes, RemoteState):
    """Its own stores have partials only on their way from a snapshot, or from plain panes, to the workers."""

    def __init__(self, spec: PaneSpec, database: Connection, pool: Pool, name: str) -> None:
        super().__init__(spec, database)
        self._database, self._pool, self._name, self.count = database, pool, name, pool.partition_count
        self._most_waiting = min(_ROWS_FOR_A_CALL * self.count, _MOST_WAITING_ROWS)
        self._lineages = (Lineage(partial(PanePartition, spec)),) * self.count
        """Those that `_partitions` start from."""
        self._contents = Contents([NO_STRETCHES] * self.count)
        self._is_frozen = self._needs_report = False
        self._closed: list[int] = []
        self._opened: dict[int, LaneKey] = {}
        self._dropped: dict[int, int] = {}
        """The partitions have yet to hear of these three."""
        self._kept_from: dict[int, int] = {}

    @cached_property
    def _partitions(self) -> Partitions:
        return Partitions(self._pool, self._name, self._lineages)

    @property
    def nbytes(self) -> int:
        return self._contents.bytes_from({lane: self._kept_from.get(lane, -FOREVER) for lane in list(self.keys)})

    @property
    def memory_bytes(self) -> int:
        """What the runtime has of them."""
        lineages = self._partitions.lineages
        checkpoints = [each for lineage in lineages for each in lineage.parts.values()]
        return sum(each.call_bytes for each in lineages) + stateful.weigh(checkpoints, with_spilled=False)

    @property
    def has_work(self) -> bool:
        return super().has_work or self._needs_report

    def prepare(self) -> None:
        super().prepare()
        self._bring_up_to_date()

    def open(self, lane: int, key: LaneKey) -> None:
        super().open(lane, key)
        self._opened[lane] = key

    def close(self, lane: int) -> None:
        super().close(lane)
        self._forget(lane)
        if not self.keys:
            self._partitions.close()

    def view(self, lane: int, start: int, end: int) -> View:
        view = super().view(lane, start, end)
        self._bring_up_to_date()
        return view

    def evaluate(self, cohort: Cohort, reading: Reading) -> Iterator[Evaluated | Failed]:
        if (ticking := Ticking(self._partitions, self._contents, cohort, reading)).holders:
            self._keep_up()
        return ticking.results()

    def bytes_from(self, lane: int, place: int) -> int:
        return self._contents.bytes_from({lane: max(place, self._kept_from.get(lane, place))})

    def drop_before(self, places: Mapping[int, int]) -> None:
        super().drop_before(places)
        if places != self._kept_from:
            self._kept_from = dict(places)
            self._dropped = {lane: max(place, self._dropped.get(lane, place)) for lane, place in places.items()}
            reported = self._contents.nbytes
            self._needs_report |= reported > _WORTH_FREEING and reported > 2 * self.nbytes + _WORTH_FREEING

    def splice(self, other: Panes, low: int, high: int) -> None:
        """The other is not partitioned."""
        super().splice(other, low, high)
        self._note("splice", self._deal_out(), low, high)
        self._bring_up_to_date()

    def frozen(self) -> Self:
        own = super().frozen()
        own._lineages, own._is_frozen = self._partitions.lineages, True
        own.keys, own._closed, own._opened = dict(self.keys), list(self._closed), dict(self._opened)
        vars(own).pop("_partitions", None)
        return own

    def adopt(self, lane: int, other: Panes, its_lane: int) -> None:
        """The calls of frozen panes are made again in the workers, later. So the engine need not wait for them."""
        self._reduce_waiting()
        self._forget(lane)
        self._opened[lane] = self.keys[lane]
        if not (isinstance(other, PartitionedPanes) and other._is_frozen and other.count == self.count):
            super().adopt(lane, other, its_lane)
            return
        self._store_of(lane).remove(lane)
        super().restore(Panes.save(other, {its_lane}), {lane: its_lane})
        if its_lane not in other._opened:
            self._note("take", list(other._lineages), {lane: its_lane})

    def save(self, lanes: set[int]) -> dict[str, pa.Table]:
        if self._closed or (self._dropped and self._contents.nbytes):
            self._keep_up()
        partitions = self._partitions.save(PARTITIONS)
        return super().save(lanes) | {name: each for name, each in partitions.items() if not name.endswith(LANE_KEYS)}

    def restore(self, saved: dict[str, pa.Table], lanes: Mapping[int, int]) -> None:
        own, partitions = taken_apart(saved)
        if len(partitions) == self.count:
            super().restore(own, lanes)
            self._note("take", partitions, dict(lanes))
        else:
            super().restore(saved, lanes)
            self._note("take", self._deal_out(), {lane: lane for lane in lanes})

    def _reduce(self, rows: pa.Table, places: Int64s) -> None:
        """The workers begin on each slice while the next is routed."""
        self._keep_up()
        tested = (column for key in self.keys.values() for column in key.predicate.reads)
        sent, told = rows.select(list({each.name: 0 for each in (*self._spec.inputs, *tested)})), set[int]()
        slice_count = max(len(rows) // self._most_waiting, 1)
        for start in range(0, len(rows), size := -(-len(rows) // slice_count)):
            self._partitions.tell(calls := self._routed(sent.slice(start, size), places[start : start + size]))
            told.update(calls)
        reports = self._report(sorted(told))
        self._note_faults([each.faults for each in reports], rows, places)

    def _routed(self, rows: pa.Table, places: Int64s) -> dict[int, Call]:
        """Where many rows have the same panes, they are sent with one place and their count."""
        starts, calls = self._slice_starts(places), {}
        keys, edges = {column.name: column.type for column, _ in self._spec.route}, np.append(starts, len(rows))
        for partition, own, at in routing.scatter(rows, keys, self.count):
            if len(starts) < len(at):
                counts = np.diff(np.searchsorted(at, edges))
                timing = places[starts[counts > 0]], counts[counts > 0]
            else:
                timing = places[at], np.ones_like(at)
            calls[partition] = Call("insert", (own, *timing, self._first_row))
        return calls

    def _note_faults(self, found: list[dict[Spoiled, SqlError]], rows: pa.Table, places: Int64s) -> None:
        """If partitions have different errors for a new fault, only the rows in their order show which comes first."""
        errors: dict[Spoiled, dict[str, SqlError]] = {}
        for spoiled, error in (item for each in found for item in each.items()):
            if spoiled not in self._store_of(spoiled[0]).faults:
                errors.setdefault(spoiled, {})[error.message] = error
        first: dict[Spoiled, SqlError] = {}
        if disputed := {spoiled[0] for spoiled, own in errors.items() if len(own) > 1}:
            whole = Panes(self._spec, self._database)
            for lane in disputed:
                whole.open(lane, self.keys[lane])
            whole.admit_query(self._first_row)
            whole.insert(rows, places)
            first = {spoiled: error for store in whole.stores.values() for spoiled, error in store.faults.items()}
        for spoiled, own in errors.items():
            self._store_of(spoiled[0]).faults[spoiled] = first.get(spoiled) or next(iter(own.values()))

    def _bring_up_to_date(self) -> None:
        if self._needs_report:
            self._keep_up()
            self._report([])

    def _report(self, told: list[int]) -> list[Report]:
        asked = range(self.count) if self._needs_report else told
        reports: dict[int, Report] = self._partitions.ask(dict.fromkeys(asked, Call("report")))
        self._contents = self._contents.updated({partition: each.stretches for partition, each in reports.items()})
        self._needs_report, router = False, self.router
        for each in reports.values():
            self.rows_in, self.rows_out = self.rows_in + each.reduced[0], self.rows_out + each.reduced[1]
            router.rows_in, router.rows_out = router.rows_in + each.routed[0], router.rows_out + each.routed[1]
            for test, gauge in each.tested.items():
                router.eddy.note(test, gauge.rows_in, gauge.rows_out, gauge.rows_in * gauge.paid / gauge.paid_for)
        return list(reports.values())

    def _keep_up(self) -> None:
        """This waits until the partitions are needed, so queries can come and go on a quiet stream with no call."""
        if self._closed or self._opened or self._dropped:
            dropped = {lane: self._dropped.get(lane, -FOREVER) for lane in self.keys}
            self._partitions.note(self._partitions.to_all("keep_up", self._closed, self._opened, dropped))
            if self._closed:
                tests = (each.test for key in self.keys.values() for each in key.predicate.conjuncts)
                self.router.eddy.keep_only(tests)
            self._closed, self._opened, self._dropped = [], {}, {}

    def _forget(self, lane: int) -> None:
        if self._opened.pop(lane, None) is None:
            self._closed.append(lane)
            self._contents = self._contents.without(lane)
        self._dropped, self._kept_from = (
            {other: place for other, place in each.items() if other != lane}
            for each in (self._dropped, self._kept_from)
        )

    def _note(self, method: str, sources: list[Lineage], *arguments: Any) -> None:
        """Have each partition take partials from its source."""
        self._keep_up()
        self._partitions.note({partition: Call(method, (each, *arguments)) for partition, each in enumerate(sources)})
        self._needs_report = True

    def _deal_out(self) -> list[Lineage]:
        dealt = dealt_out(self._spec, list(self.stores.values()), self.count)
        for store in self.stores.values():
            store.rows.pieces = []
        rest: Tables = dict(Panes(self._spec, self._database).save(set()))
        return [Lineage(Saved, rest | each) for each in dealt]
