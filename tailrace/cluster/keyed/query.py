"""A query whose state is in partitions. The order of its rows, its position and its LIMIT stay in the runtime."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.cluster.keyed.partition import QueryPartition
from tailrace.cluster.keyed.reports import Gathered, Report
from tailrace.cluster.keyed.shares import Shares
from tailrace.cluster.lineage import Call, Tables
from tailrace.cluster.partitions import Partitions, stored_lineages
from tailrace.cluster.pool import Pool
from tailrace.duck.connection import Connection
from tailrace.engine.streams.merger import Merged, Merger, Overflow, WaitingRows
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Ticks
from tailrace.engine.ticks.query import Emitted, Outputs, Position, Query
from tailrace.model.definitions import SystemTable
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.plans import QueryPlan
from tailrace.plan.routing import is_evaluated_by_runtime, routing_of
from tailrace.state.arrays import NONE
from tailrace.state.stateful import stored

_PARTITIONS, _KEYS = "/partitions", "/keys"


def saved_partition_count(saved: Tables) -> int:
    head = saved.get(_PARTITIONS)
    return int(head[0][0].as_py()) if isinstance(head, pa.Table) else 1


class PartitionedQuery(Query):
    STATE = stored("merger", "rows_in", "merged_up_to", "dues", "sweeps", "sizes")

    def __init__(
        self,
        plan: QueryPlan,
        position: Position,
        database: Connection,
        new_overflow: Callable[[], Overflow],
        inspect: Callable[[SystemTable], pa.Table],
        pool: Pool,
        partition_count: int,
    ) -> None:
        super().__init__(plan, position, database)
        self._keys, self._inspect = routing_of(plan).keys, inspect
        self._recipe = partial(QueryPartition, plan)
        self._partitions = Partitions.empty(pool, plan.text, self._recipe, partition_count)
        self.merger = Merger(plan, new_overflow)
        self.rows_in = 0
        self.merged_up_to = [0] * len(plan.streams)
        self.dues = np.full(partition_count, FOREVER)
        """When the clock alone next has an effect on each partition. Until then, it is called only for rows."""
        self.sweeps = np.full(partition_count, FOREVER)
        """When it is called all the same, to drop its rows."""
        self.sizes = np.zeros(partition_count, np.int64)

    @property
    def partition_count(self) -> int:
        return len(self._partitions)

    @property
    def queues(self) -> list[WaitingRows]:
        return self.merger.queues

    def push(self, source: int, release: Release) -> None:
        self.merger.queues[source].put(release)

    def next_due(self) -> Iterator[int]:
        if (due := int(self.dues.min())) != FOREVER:
            yield due
        yield from self.merger.next_due()

    def state_bytes(self) -> int:
        return int(self.sizes.sum())

    def save(self) -> Tables:
        return super().save() | self._partitions.save(_PARTITIONS) | {_KEYS: self._described_keys()}

    def restore(self, saved: Tables) -> None:
        if saved[_KEYS] != self._described_keys() or not (
            lineages := stored_lineages(self._recipe, saved, _PARTITIONS)
        ):
            raise ValueError("its rows were partitioned by other columns")
        super().restore(saved)
        self._partitions.go_back(lineages)

    def close(self) -> None:
        super().close()
        self._partitions.close()

    def _described_keys(self) -> pa.Table:
        return pa.table({"keys": [str([column.name for column in key]) for key in self._keys]})

    def _beats(self, most_rows: int) -> Iterator[Merged]:
        """Let through all that the streams' clocks allow."""
        clocks = [queue.clock for queue in self.queues if queue.clock is not None]
        while len(clocks) == len(self.queues) and not self.finished:
            yield (merged := self.merger.take(FOREVER, most_rows, self.position.seen))
            if merged.clock >= min(clocks) and not (len(merged.places) and self.waiting_rows):
                return

    def _take(self, beat: Merged, ticking: Int64s = NONE, earliest: Sequence[tuple[int, int, Int64s]] = ()) -> Outputs:
        """The last two are for `Shares.share`."""
        position, shares = self.position, Shares(beat, self.rows_in, self._keys, self.partition_count)
        is_due = (np.minimum(self.dues, self.sweeps) <= beat.clock) | bool(len(ticking))
        called = shares.with_rows | set(np.flatnonzero(is_due).tolist())
        calls = {
            n: Call("take", (shares.share(n, ticking, earliest), position.clock, self._muted)) for n in sorted(called)
        }
        reports: dict[int, Report] = self._partitions.ask(calls) if calls else {}
        for partition, report in reports.items():
            self._note(partition, report)
        if any(report.outputs or report.failures for report in reports.values()):
            yield from self._outputs(Gathered(self.plan, beat, self.rows_in, self.merged_up_to, list(reports.values())))
        self.rows_in += len(beat.times)
        lasts = (beat.cqseqs(index)[-1:].tolist() for index in range(len(self.queues)))
        self.merged_up_to = [own[0] if own else before for own, before in zip(lasts, self.merged_up_to, strict=True)]
        position.clock = max(position.clock, beat.clock)
        position.note_seen(self.merged_up_to)

    def _note(self, partition: int, report: Report) -> None:
        self.dues[partition], self.sweeps[partition] = report.due, report.sweep
        self.sizes[partition] = self._partitions.slots[partition].state_bytes

    def _outputs(self, gathered: Gathered) -> Outputs:
        yield from gathered.of_rows
        if is_evaluated_by_runtime(self.plan):
            if ticks := gathered.unevaluated():
                yield from self._evaluate(ticks)
            return
        for result in gathered.results():
            yield self._counted(result) if isinstance(result, Emitted) else result
            if self.finished:
                return

    def _evaluate(self, ticks: Ticks) -> Outputs:
        present = {each.stored_name: self._inspect(each) for each in self.plan.tables if isinstance(each, SystemTable)}
        return self._run(replace(ticks, tables=present))
