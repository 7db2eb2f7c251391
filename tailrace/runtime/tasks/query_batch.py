"""The tasks of one stream whose queries have one shape: their ticks, and the revising of those that are past."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from tailrace.engine.shared import revising
from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.shared.window_state import WindowState
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.plan.plans import StateSpec
from tailrace.runtime.nodes.earlier_past import EarlierPast
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.stream_past import StreamPast
from tailrace.runtime.preemption.usage import Usage
from tailrace.runtime.tasks.rounds import Round
from tailrace.runtime.tasks.touches import touches_of
from tailrace.state.ranges import NO_RANGES, Ranges

if TYPE_CHECKING:
    from tailrace.runtime.tasks.shared_task import SharedTask


def steps_of(
    round_: Round,
    stream: StreamNode,
    past: StreamPast | EarlierPast,
    states: Sequence[SharedWindowState],
    batches: Sequence[QueryBatch],
    may_wait: bool,
) -> Iterator[tuple[SharedWindowState | QueryBatch, Callable[[], None]]]:
    """Yield a round's work, each step with whose it is. The states change between the ticks and their revising."""
    unfilled: dict[StateSpec | None, Ranges] = {}

    def change_past(shared: SharedWindowState, release: Release) -> None:
        shared.add_behind(release)
        if revision := release.revision:
            unfilled[shared.spec] = shared.refill(Ranges.of(revision.places, revision.places), past)

    if release := round_.news[0]:
        yield from ((each, partial(each.add, release, round_.fed[0], stream.first_rows)) for each in states)
        yield from ((each, partial(each.tick, release)) for each in batches)
        if release.behind or release.revision or round_.starts_earlier:
            yield from ((each, partial(change_past, each, release)) for each in states)
            yield from ((each, partial(each.note_touched, release, unfilled)) for each in batches)
    yield from ((each, partial(each.revise, may_wait)) for each in batches if each.touched)


class QueryBatch:
    """A task that lags takes no part in its stream's batch, and has one that `is_own`."""

    def __init__(self, stream: StreamNode, cohort: Cohort, is_own: bool = False) -> None:
        self.cohort = cohort
        self.tasks: dict[SharedTask, None] = {}
        self.usage = Usage()
        self._stream, self._is_own = stream, is_own

    @property
    def running(self) -> list[SharedTask]:
        return [task for task in self.tasks if not task.stopped and (self._is_own or not task.lag)]

    @property
    def touched(self) -> list[SharedTask]:
        """Those that have ticks to revise."""
        tasks = (task for task in self.tasks if task.query.position.touched)
        return [task for task in tasks if not task.stopped and (self._is_own or not task.lag)]

    @property
    def _live(self) -> dict[SharedQuery, SharedTask]:
        return {task.query: task for task in self.running}

    def tick(self, release: Release) -> None:
        """Deliver the ticks that are due. Each task's own `run` then moves its sink's clock."""
        live = self._live
        for task in [task for query, task in live.items() if not query.has_begun]:
            with task.guarded():
                task.begin([release])
        if not (begun := [query for query in live if query.has_begun]):
            return
        with self._guarded():
            for query, result in SharedQuery.step_together(self.cohort, begun, release):
                if not (task := live[query]).stopped:
                    with task.guarded():
                        task.deliver([query.output(result)])

    def note_touched(self, release: Release, unfilled_by_spec: Mapping[StateSpec | None, Ranges]) -> None:
        """Tell each task of the rows that change its past. Its state could not be filled again at those places."""
        unfilled = unfilled_by_spec.get(self.cohort.plan.shared.state, NO_RANGES)
        live = [task for task in self._live.values() if task.query.has_begun]
        with self._guarded():
            for task in live:
                task.touched.gain_ticks(release)
            for touch in touches_of(self._stream, release) if live else ():
                predicates = [task.query.plan.shared.predicate for task in live]
                passing = None if touch.rows is None else self.cohort.passing(touch.rows, predicates)
                for task, predicate in zip(live, predicates, strict=True):
                    task.touched.note_touched(touch if passing is None else touch[passing[predicate.key]], unfilled)

    def revise(self, may_wait: bool) -> None:
        """Evaluate the touched ticks again, but for those that may be left for later."""
        if not (due := [task for task in self.touched if not (may_wait and task.touched.can_wait)]):
            return
        with self._guarded():
            ticks = {task: task.touched.withdraw_touched() for task in due}
            if (shared := due[0].state_holder) is None:
                for task, own in ticks.items():
                    task.touched.tick_on_rows_again(own)
                return
            self.cohort.serve(query.plan.shared.predicate for query in self._live)
            kept = {task: own.within(task.query.first_kept_tick) for task, own in ticks.items()}
            by_first_row: dict[int, dict[SharedTask, Ranges]] = {}
            for task, own in ticks.items():
                if older := own - kept[task]:
                    task.touched.note_read_back(older.low)
                    by_first_row.setdefault(task.query.position.first_row, {})[task] = older
            for first_row, wanted in by_first_row.items():
                self._read_back(first_row, wanted)
            self._tick_again(shared.state, kept)

    def _read_back(self, first_row: int, wanted: dict[SharedTask, Ranges]) -> None:
        """Fill state of their own with the rows of these ticks' windows, a slice at a time."""
        queries, first = [task.query for task in wanted], next(iter(wanted))
        shared = first.state_holder
        assert shared
        lows = np.concatenate([ticks.lows - task.query.reach for task, ticks in wanted.items()])
        columns = [name for query in queries for name in query.columns_read(0)]
        for low, high in Ranges.of(lows, np.concatenate([ticks.highs for ticks in wanted.values()])):
            state, lanes = shared.blank_state([query.plan.lane for query in queries])
            state.admit_query(first_row)
            for release in first.past_of(self._stream).read(low, high, columns, max(first_row - 1, 0)):
                state.add(release)
                self._tick_again(state, {task: own.within(low + 1, release.clock) for task, own in wanted.items()})
                low = release.clock
                state.drop_before(dict.fromkeys(lanes, low - max(query.reach for query in queries)))

    def _tick_again(self, state: WindowState, wanted: dict[SharedTask, Ranges]) -> None:
        tasks = {task.query: task for task in wanted}
        ticks = {task.query: revising.on_grid(task.query.window, own) for task, own in wanted.items()}
        unsure = set()
        for query, result in revising.tick_again(self.cohort, state, ticks):
            if isinstance(result, Failed) and query.changes:
                # ISTREAM and DSTREAM compare across a failed tick, with one that may not be among these.
                unsure.add(query)
                if not ticks[query].within(result.tick, result.tick):
                    continue
            if not (task := tasks[query]).stopped:
                with task.guarded():
                    task.restate(result)
        for query in unsure:
            tasks[query].count_missed(1)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """A fault in a query's rows or SQL is a result. This is for one in the work that they share."""
        try:
            yield
        except Exception as error:
            for task in self._live.values():
                task.stop_for(error)
