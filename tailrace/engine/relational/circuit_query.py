"""A query whose circuit turns the rows that enter and leave its windows into the changes of its result.

The circuit's state is not stored. It is filled from the windows at the first tick, and so also after a restore.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.engine.aggregates.aggregator import FAULTY
from tailrace.engine.circuit.operator import Changes
from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import Moved
from tailrace.engine.relational.result import Result
from tailrace.engine.relational.ticking import Stretch, TickingCircuit, by_tick
from tailrace.engine.ticks import query
from tailrace.engine.ticks.evaluation import Failed, Ticks, with_bounds
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Emitted, Outputs
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.plan.circuit import Read
from tailrace.plan.plans import KEY, Emit, Incremental
from tailrace.plan.views import VALUE
from tailrace.state.arrays import NONE, Mask, starts_run
from tailrace.state.delta import Delta
from tailrace.state.stateful import stored
from tailrace.state.store import ALREADY, NEVER, Spans


class CircuitQuery(MergedQuery):
    """Rows can also move after a beat's last tick, as one under NOW does. That belongs to the next beat's first."""

    STATE = stored(changes="_restored")
    _faulty_groups: int

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        plan = self.plan
        assert isinstance(plan.strategy, Incremental)
        self._strategy = plan.strategy
        self._restored = None if plan.output.emit is Emit.RSTREAM else query.Changes(plan)
        """Until the circuit is filled, it has the relation that the next tick is to be compared with."""
        self._has_emitted = False
        self._empty_circuit()

    def state_to_save(self) -> dict[str, Any]:
        state = super().state_to_save()
        if self._restored and self._is_filled:
            state["changes"] = changes = query.Changes(self.plan)
            changes.previous = self._result.as_previous()
        return state

    def derive(self) -> None:
        self.share.drop_expired(self.windows)

    def take_over(self, old: MergedQuery, copy: bool) -> None:
        super().take_over(old, copy)
        self.derive()

    def take_as_emitted(self, latest_tick: Outputs) -> None:
        if self._restored:
            list(latest_tick)

    def own_bytes(self) -> int:
        return self._circuit.nbytes + self._result.nbytes

    def memory_bytes(self) -> int:
        return max(super().memory_bytes() - self._circuit.filed_bytes - self._result.filed_bytes, 0)

    def take_beat(self, beat: Moved | Failed, every_tick: bool) -> Outputs:
        if isinstance(beat, Moved) and self._is_filled and not len(beat.ticks):
            self._hold(self._changes(self._own(beat.spans, NONE)))
        yield from super().take_beat(beat, every_tick)

    def _evaluate(self, moved: Moved, every_tick: bool) -> Outputs:
        if not self._is_filled:
            self._fill(moved.spans, {})
        spans, ticks = self._own(moved.spans, moved.ticks.ends), moved.ticks
        self._latest_end = int(ticks.ends[-1])
        if not every_tick and len(ticks) > 1:
            # Try all changes as the last tick's. If that fails, an earlier one must stand.
            before, as_one = (self._circuit.mark(), self._faulty_groups), np.append(np.zeros(len(ticks), np.int64), 1)
            stretches = list(self._stretches(self._changes([each.renumbered(as_one) for each in spans]), 1))
            if not stretches[0].spoiled[0]:
                yield from self._outputs(iter(stretches), ticks.picked(slice(-1, None)), every_tick)
                return
            self._circuit.go_back(before[0])
            self._faulty_groups = before[1]
        yield from self._outputs(self._stretches(self._changes(spans), len(ticks)), ticks, every_tick)

    # Into the circuit.

    def _empty_circuit(self) -> None:
        self._circuit = TickingCircuit(
            self._strategy.circuit, self._database, self.plan.settings.step_bytes, self._spill
        )
        self._result = Result(self.plan, self._strategy, self._spill)
        self._is_filled, self._faulty_groups, self._latest_end = False, 0, NO_TIME

    def _own(self, spans: list[Spans], ends: Int64s) -> list[Spans]:
        inputs = enumerate(zip(self.windows.inputs, spans, strict=True))
        return [self.share.moves(index, operator, moved, ends, self._latest_end) for index, (operator, moved) in inputs]

    def _fill(self, moved: list[Spans], others: Mapping[int, Changes]) -> None:
        """Give it the rows that the windows held before they moved, and those of any other sources."""
        every = [
            operator.visible.with_the_rest(each) for operator, each in zip(self.windows.inputs, moved, strict=True)
        ]
        held = [np.sort(each.ids[each.enter == ALREADY]) for each in self._own(every, NONE)]
        changes = self._changes([Spans(ids, np.zeros_like(ids), np.full(len(ids), NEVER)) for ids in held])
        self._hold({**changes, **others, len(held): Delta(pa.table({VALUE: [True]}), np.zeros(1, np.int64))})
        if self._restored and self._restored.previous is not None:
            self._result.compare_with(self._restored.previous)
            self._restored.previous = None
        self._is_filled = True

    def _hold(self, changes: Mapping[int, Changes]) -> None:
        """These are of no tick."""
        for stretch in self._stretches(changes, 0):
            self._result.hold(stretch.changes)

    def _changes(self, spans: list[Spans]) -> dict[int, Changes]:
        changes = {}
        for index, (operator, own) in enumerate(zip(self.windows.inputs, spans, strict=True)):
            if len(own.ids) and self._names[index]:
                moves = by_tick(own.as_delta())
                changes[index] = replace(
                    moves, rows=operator.visible.take(own.ids, self._names[index]).take(moves.rows)
                )
        return changes

    @cached_property
    def _names(self) -> list[list[str]]:
        """For each source, the columns that are needed of it."""
        names = [[FAULTY] if spec.grouping else [] for spec in self.plan.inputs]
        names += [[] for _ in range(1 + len(self.plan.tables))]
        for step in self._strategy.circuit:
            if isinstance(read := step.operation, Read):
                names[read.source] += [name for name in read.names if name not in names[read.source]]
        return names

    def _stretches(self, changes: Mapping[int, Changes], tick_count: int) -> Iterator[Stretch]:
        """They end with one more tick, for what moves after the others. A group with a row that failed spoils ticks."""
        counts = np.zeros(tick_count + 1, np.int64)
        if self.plan.inputs[0].grouping and (groups := changes.get(0)):
            faulty = np.flatnonzero(instants(groups.rows[FAULTY]))
            np.add.at(counts, groups.at[faulty], groups.signs[faulty])
        is_faulty = self._faulty_groups + np.cumsum(counts) > 0
        self._faulty_groups += int(counts.sum())
        for stretch in self._circuit.run(changes, tick_count + 1):
            if (own := is_faulty[stretch.start : stretch.start + len(stretch.spoiled)]).any():
                stretch = stretch._replace(spoiled=stretch.spoiled | own, error=self._fault())
            yield stretch

    # Out of it.

    def _outputs(self, stretches: Iterator[Stretch], ticks: Ticks, every_tick: bool) -> Outputs:
        for start, changes, spoiled, error in stretches:
            own = ticks.picked(slice(start, start + len(spoiled)))
            spoiled = spoiled[: len(own)]
            for part, delta in self._parts(changes, spoiled, every_tick):
                if self.finished or self._muted:
                    continue
                if delta is None:
                    ends = own.ends[part][:MAX_REPORTED_TICKS].tolist()
                    yield from (Failed(end, error or self._fault()) for end in ends)
                else:
                    yield self._emitted(replace(delta, at=delta.at - part.start), own.picked(part))

    def _parts(self, changes: Changes, spoiled: Mask, every_tick: bool) -> Iterator[tuple[slice, Changes | None]]:
        """Yield runs of ticks with their output, or with None if they fail."""
        result, by_key = self._result, self._strategy.updates_by_key
        if spoiled.all():
            result.hold(changes)
            yield slice(0, len(spoiled)), None
            return
        is_whole = self.plan.output.emit is Emit.RSTREAM and not by_key
        batch = result.due(changes, spoiled, afresh=is_whole or (by_key and not self._has_emitted and not self._muted))
        delta = None if is_whole else result.updates(batch) if by_key else result.differences(batch)
        result.note_sent(batch)
        for start, end in pairwise([*np.flatnonzero(starts_run(spoiled)).tolist(), len(spoiled)]):
            if spoiled[start]:
                yield slice(start, end), None
            elif delta is None:
                yield from result.relations(batch, start if every_tick else end - 1, end)
            else:
                yield slice(start, end), delta[slice(*np.searchsorted(delta.at, (start, end)).tolist())]

    def _emitted(self, delta: Changes, ticks: Ticks) -> Emitted:
        rows = self._result_columns(with_bounds(delta.rows, self.plan, ticks, delta.at))
        if by_key := self._strategy.updates_by_key:
            rows = rows.append_column(KEY, delta.rows[KEY])
        afresh, self._has_emitted = by_key and not self._has_emitted, True
        return self._counted(Emitted(replace(delta, rows=rows), ticks, afresh))
