"""A circuit in the runtime, whose large changes are computed by partitions."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tailrace.cluster.circuits.copies import Copies, Original
from tailrace.cluster.circuits.exchange import deal, gather, in_order, sum_of
from tailrace.cluster.circuits.pace import Pace
from tailrace.cluster.circuits.partition import Answer, CircuitPartition
from tailrace.cluster.circuits.stages import ANYWHERE, Route, Stage, Staging
from tailrace.cluster.lineage import Call
from tailrace.cluster.partitions import Partitions
from tailrace.cluster.pool import Pool
from tailrace.engine.circuit.dataflow import Dataflow, Round
from tailrace.engine.circuit.joins import Join
from tailrace.engine.circuit.operator import Changes, Surroundings
from tailrace.engine.circuit.states import restore
from tailrace.model.errors import SqlError
from tailrace.plan.circuit import Aggregate, Circuit, First, Index, Map, Read
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run

log = logging.getLogger(__name__)

# Each step has a fixed cost in each partition, which fewer rows than these would not make up for.
_LEAST_ROWS = 1 << 15
_FEW_ENTRIES, _FEW_PASS = 1 << 14, 1 / 3
# Copying this many entries takes about as long as the workers save on one row.
_ENTRIES_FOR_A_ROW = 4
_MOST_CHANGES_UNUSED = 1024
# A feed with one bad row is likely to have more, and each would have its change computed twice.
_CHANGES_SAT_OUT = 8


class _GivenUpError(Exception):
    """The workers cannot give what one operator would, so the runtime is to apply the change."""


class PartitionedDataflow(Dataflow):
    """With one worker it is just a Dataflow. `name` is for people."""

    def __init__(self, steps: Circuit, surroundings: Surroundings, pool: Pool, name: str, zone: str) -> None:
        super().__init__(steps, surroundings)
        self._pool, self._name = pool, name
        self._recipe = partial(CircuitPartition, steps, zone, surroundings.most_bytes)
        self._copies: Copies | None = None
        self._staging: Staging | None = None
        self._large: set[int] = set()
        """The Indexes and Aggregates that have had many entries. They stay so, or state might be dealt out often."""
        self._credit = 0
        """How many entries the large changes so far have made it worth copying to the workers."""
        self._changes_unused = 0
        self._paces: dict[frozenset[int], Pace] = defaultdict(Pace)

    @property
    def least_rows(self) -> int | None:
        """How many rows a change needs to go to the workers, if there are any."""
        return _LEAST_ROWS if self._pool.partition_count > 1 else None

    def staging(self, rows: Mapping[int, int], shared: set[int]) -> Staging:
        """Return the stages for a change with so many rows of each source."""
        small = self._small(rows)
        if not (self._staging and (self._staging.small, self._staging.shared) == (small, shared)):
            self._staging = Staging(self.steps, small, shared)
        return self._staging

    def apply(self, changes: Mapping[int, Changes], shared: Round | None = None) -> Changes:
        if (least := self.least_rows) is None or (rows := sum(map(len, changes.values()))) < least:
            self._note_unused(changes)
            return super().apply(changes, shared)
        pace = self._paces[frozenset(changes)]
        if pace.favours_workers() and (staging := self._staging_for(changes, shared)):
            before, self._changes_unused = self.states(), 0
            try:
                return self._apply_in_workers(staging, changes, shared, pace)
            except _GivenUpError as error:
                log.debug("the runtime applies a change of view %r, as in the workers %s", self._name, error)
                self.release()
                self._credit = -_CHANGES_SAT_OUT * _ENTRIES_FOR_A_ROW * rows
            except BaseException:
                self.release()
                raise
            for number in set(range(len(before))) - staging.shared:
                restore(self.operators[number], before[number])
        self._note_unused(changes)
        self._credit, began = self._credit + _ENTRIES_FOR_A_ROW * rows, time.process_time()
        result = super().apply(changes, shared)
        pace.note_runtime((time.process_time() - began) / rows)
        return result

    def release(self) -> None:
        """Free the workers' memory, until large changes have made it worth copying the state again."""
        if self._copies:
            self._copies.partitions.close()
        self._copies, self._credit = None, 0

    def _note_unused(self, changes: Mapping[int, Changes]) -> None:
        self._changes_unused += bool(changes)
        if self._copies and self._changes_unused >= _MOST_CHANGES_UNUSED:
            self.release()

    def _staging_for(self, changes: Mapping[int, Changes], shared: Round | None) -> Staging | None:
        """Return None if the runtime is to apply them."""
        # What an operator ignores, or keeps of a correction, goes by all of its rows.
        removing = {
            source for source, each in changes.items() if each.counts is not None and each.counts.min(initial=0)
        }
        if any(each.sealed for each in self.operators) or self.unready_for_removals(removing):
            return None
        in_common = {number for number in range(len(self.steps)) if self.is_shared(number, shared)}
        staging = self.staging({source: len(each) for source, each in changes.items()}, in_common)
        self._large |= {n for n, step in enumerate(self.steps) if _has_size(step.operation)} - staging.small
        if not any(self.sources_of[number] & changes.keys() for number in staging.routes):
            return None
        copies, count = self._copies, self._pool.partition_count
        # A row and its removal do not cancel if they have gone to different partitions.
        if not copies or len(copies.partitions) != count or copies.partitions.nbytes > self._most_copied(staging):
            self._copies = copies = Copies(Partitions.empty(self._pool, self._name, self._recipe, count))
        credit = self._credit + _ENTRIES_FOR_A_ROW * sum(map(len, changes.values()))
        if (backlog := copies.backlog(self._originals(staging))) > credit:
            return None
        self._credit = credit - backlog
        return staging

    def _small(self, rows: Mapping[int, int]) -> set[int]:
        """An Index is judged by the rows that may be about to reach it too, and an Aggregate by its groups so far."""
        small, coming = set[int](), list[int]()
        for number, (step, operator) in enumerate(zip(self.steps, self.operators, strict=True)):
            operation = step.operation
            own = rows.get(operation.source, 0) if isinstance(operation, Read) else max(coming[n] for n in step.inputs)
            coming.append(min(own, 1) if isinstance(operation, Aggregate) and not operation.keys else own)
            if _has_size(operation) and number not in self._large:
                size = len(operator.keyed_traces()[0]) + own * isinstance(operation, Index)
                if size <= _FEW_ENTRIES:
                    small.add(number)
            elif isinstance(operation, Map) and operation.sql and operator.rows_out <= _FEW_PASS * operator.rows_in:
                small.add(number)
        return small

    def _originals(self, staging: Staging) -> dict[str, Original]:
        """What failed is not copied, since it never changes in a worker."""
        return {
            f"{number} {name}": Original(trace.runs, route, self.operators[number].schema)
            for number, route in staging.routes.items()
            for name, trace in self.operators[number].traces()
            if number not in staging.reduced and trace in self.operators[number].keyed_traces()
        }

    def _most_copied(self, staging: Staging) -> int:
        count, originals = self._pool.partition_count, self._originals(staging).values()
        return 2 * sum(run.nbytes * (count if own.route is None else 1) for own in originals for run in own.runs)

    def _apply_in_workers(
        self, staging: Staging, changes: Mapping[int, Changes], shared: Round | None, pace: Pace
    ) -> Changes:
        assert self._copies
        try:
            self._copies.catch_up(self._originals(staging))
        except SqlError as error:
            raise _GivenUpError(error.message) from error
        partitions, rows = self._copies.partitions, sum(map(len, changes.values()))
        own, theirs = time.process_time(), partitions.cpu_seconds
        result = self._apply_in_stages(staging, changes, shared)
        own, theirs = time.process_time() - own, partitions.cpu_seconds - theirs
        pace.note_workers(own / rows, theirs / rows, self._pool.size)
        self._copies.copied = self._originals(staging)
        return result

    def _apply_in_stages(self, staging: Staging, changes: Mapping[int, Changes], shared: Round | None) -> Changes:
        results, merges = dict[int, Any](), dict[RowTrace, Callable[[], RowTrace]]()
        for stage in staging.stages:
            for number in stage.before:
                operator, step = self.operators[number], self.steps[number]
                if isinstance(step.operation, Read):
                    given = [changes.get(step.operation.source, ())]
                else:
                    given = [results[each] for each in ([number] if number in staging.reduced else step.inputs)]
                # Subtotals do not count as rows.
                operator.rows_in -= len(given[0]) if number in staging.reduced else 0
                results[number] = self.take_step(number, given, shared)
            answers = self._ask(stage, results)
            for number in stage.returned:
                results[number] = self._gathered(staging, number, answers)
            self._count(stage, answers)
            merges |= self._begin_merging(answers)
        for trace, merged in merges.items():
            trace.go_on_with(merged().contents())
        in_runtime = sorted(number for stage in staging.stages for number in stage.before)
        self.failures = list(filter(None, (self.operators[number].failures for number in in_runtime)))
        final: Changes = results[len(self.steps) - 1]
        return final

    def _ask(self, stage: Stage, results: Mapping[int, Any]) -> list[Answer]:
        assert self._copies
        partitions, given = self._copies.partitions, defaultdict[int, dict[tuple[int, Route], Changes]](dict)
        for number, route in stage.needs(self.steps):
            # Slices are equal anyway, so one for each worker will do.
            count = min(self._pool.size, len(partitions)) if route == ANYWHERE else len(partitions)
            work = partial(deal, results[number], route, count)
            for partition, own in self.aside(work, len(results[number])).items():
                given[partition][number, route] = own
        calls = {n: Call("run", (stage, own, self._surroundings.most_pairs)) for n, own in sorted(given.items())}
        has_state = any(self.operators[number].keyed_traces() for number in stage.kept)
        try:
            return list(partitions.ask(calls, changes=has_state).values()) if calls else []
        except SqlError as error:
            raise _GivenUpError(error.message) from error

    def _gathered(self, staging: Staging, number: int, answers: list[Answer]) -> Changes:
        if not (parts := [each.results[number] for each in answers if number in each.results]):
            return self.operators[number].nothing
        changes, operation = gather(parts), self.steps[number].operation
        if number in staging.ordered and number not in staging.reduced:
            assert isinstance(operation, Aggregate | First)
            return self.aside(partial(in_order, changes, operation), len(changes))
        return changes

    def _count(self, stage: Stage, answers: list[Answer]) -> None:
        for number in answers[0].counts if answers else ():
            operator = self.operators[number]
            rows_in, rows_out = map(sum, zip(*(each.counts[number] for each in answers), strict=True))
            if isinstance(operator, Join) and rows_out > operator.most_pairs:
                raise _GivenUpError("a join makes too many rows at once")
            operator.rows_in += rows_in
            operator.rows_out += 0 if number in stage.reduced else rows_out

    def _begin_merging(self, answers: list[Answer]) -> dict[RowTrace, Callable[[], RowTrace]]:
        """Each trace has a twin merge its new runs on another thread, which may go on after the change is given up."""
        merges = {}
        for name, _, trace in self.traces():
            if runs := [each.added[name] for each in answers if name in each.added]:
                (twin := RowTrace()).go_on_with(trace.contents())
                merges[trace] = self._surroundings.database.alongside(partial(_add, twin, runs))
        return merges


def _add(trace: RowTrace, runs: list[Run]) -> RowTrace:
    trace.add(sum_of(runs))
    return trace


def _has_size(operation: object) -> bool:
    return isinstance(operation, Index | Aggregate)
