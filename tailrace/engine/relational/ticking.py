"""A circuit over a run of ticks: in calls whose work is bounded, and with an account of which ticks fail."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tailrace.duck.connection import Connection
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.operator import MOST_REPORTED_ERRORS, Changes, Failures, Surroundings
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import Int64s
from tailrace.plan.circuit import Circuit, Regroup
from tailrace.state.arrays import Mask, stable_order
from tailrace.state.delta import Delta
from tailrace.state.merging import AnyRun
from tailrace.state.spill import Spill

# What an operator may make in a call that could be split. Any other may take `step_bytes`.
_CALL_BYTES = 32 << 20
_MOST_TICKS = 1 << 20


class Stretch(NamedTuple):
    """How the result changes at the ticks from `start` on, which it counts from 0, and which of them are `spoiled`."""

    start: int
    changes: Changes
    spoiled: Mask
    error: SqlError | None


class TickingCircuit:
    def __init__(self, circuit: Circuit, database: Connection, step_bytes: int, spill: Spill) -> None:
        self._step_bytes = step_bytes
        self._surroundings = Surroundings(database, step_bytes, spill)
        self._dataflow = Dataflow(circuit, self._surroundings)
        self._traces = [trace for _, _, trace in self._dataflow.traces()]
        self._reads_groups = any(isinstance(step.operation, Regroup) for step in circuit)
        self._call_ticks = _MOST_TICKS
        self._error: SqlError | None = None
        """Why the latest row or group that is left out failed."""

    @property
    def nbytes(self) -> int:
        return sum(trace.nbytes for trace in self._traces)

    @property
    def filed_bytes(self) -> int:
        return sum(trace.nbytes - trace.memory_bytes for trace in self._traces)

    def mark(self) -> list[list[AnyRun]]:
        """Return a point to go back to. Runs never change, so this copies no rows."""
        return [trace.runs for trace in self._traces]

    def go_back(self, mark: list[list[AnyRun]]) -> None:
        for trace, runs in zip(self._traces, mark, strict=True):
            trace.runs = runs

    def run(self, sources: Mapping[int, Changes], tick_count: int) -> Iterator[Stretch]:
        """Each source's changes are in order of tick. A call that is too large is tried again with half the ticks."""
        start = 0
        while start < tick_count:
            size = min(self._call_ticks, tick_count - start)
            own = {number: _between(changes, start, start + size) for number, changes in sources.items()}
            left_out = self._dataflow.left_out
            if (done := self._one_tick(own) if size == 1 else self._many_ticks(own, left_out)) is None:
                self._call_ticks = size // 2
                continue
            changes, failures = done
            counts = np.zeros(size, np.int64)
            for each in failures:
                np.add.at(counts, each.at, each.counts)
            self._error = next((error for each in failures for error in each.errors), self._error)
            yield Stretch(start, changes, left_out + np.cumsum(counts) > 0, self._error)
            start += size
            if size == self._call_ticks:
                self._call_ticks = min(size + size // 4 + 1, _MOST_TICKS)

    def _many_ticks(self, sources: Mapping[int, Changes], left_out: int) -> tuple[Changes, list[Failures]] | None:
        """Also give up if they may fail for different reasons, since each tick is to report its own."""
        mark = self.mark()
        try:
            changes, failures = self._call(sources, _CALL_BYTES)
        except SqlError as error:
            if error.state is not SqlState.LIMIT_EXCEEDED:
                raise
        else:
            errors = [error for each in failures for error in each.errors]
            reasons = {each.message for each in (*errors, self._error if left_out else None) if each}
            if len(reasons) < 2 and len(errors) < MOST_REPORTED_ERRORS:
                return changes, failures
        self.go_back(mark)
        return None

    def _one_tick(self, sources: Mapping[int, Changes]) -> tuple[Changes, list[Failures]]:
        """Its changes can be made in parts, such as those that fill the windows of a large join.

        That is the last resort where each part would read a whole group again.
        """
        mark, can_split = self.mark(), any(len(each) > 1 for each in sources.values())
        try:
            return self._call(sources, _CALL_BYTES if can_split and not self._reads_groups else self._step_bytes)
        except SqlError as error:
            if error.state is not SqlState.LIMIT_EXCEEDED or not can_split:
                raise
            self.go_back(mark)
            first, early = self._one_tick({number: each[: len(each) // 2] for number, each in sources.items()})
            second, late = self._one_tick({number: each[len(each) // 2 :] for number, each in sources.items()})
            if first.rows.nbytes + second.rows.nbytes > self._step_bytes:
                raise
            return first + second, early + late

    def _call(self, sources: Mapping[int, Changes], most_bytes: int) -> tuple[Changes, list[Failures]]:
        self._surroundings.most_bytes = min(most_bytes, self._step_bytes)
        return self._dataflow.apply(sources), self._dataflow.failures


def by_tick(changes: Delta[Int64s]) -> Delta[Int64s]:
    return changes[stable_order(changes.at)]


def _between(changes: Changes, start: int, end: int) -> Changes:
    low, high = np.searchsorted(changes.at, (start, end)).tolist()
    return Delta(changes.rows[low:high], changes.at[low:high] - start, changes.signs[low:high])
