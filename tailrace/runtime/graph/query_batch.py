"""The tasks of one stream whose queries have one shape: their ticks, and the revising of those that are past."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tailrace.engine.shared import revising
from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.shared.window_state import WindowState
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.runtime.nodes.channels import Outbox
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.touches import touches_of
from tailrace.state.ranges import Ranges


class QueryBatch:
    def __init__(self, stream: StreamNode, cohort: Cohort, outbox: Outbox) -> None:
        self.cohort = cohort
        self.tasks: dict[SharedTask, None] = {}
        self._stream = stream
        self._outbox = outbox

    @property
    def _live(self) -> dict[SharedQuery, SharedTask]:
        return {task.query: task for task in self.tasks if not (task.stopped or task.lag)}

    def tick(self, release: Release) -> None:
        """Deliver the ticks that are due. Each task's own `run` then moves its sink's clock."""
        live = self._live
        for task in [task for query, task in live.items() if not query.has_begun]:
            with task.guarded():
                task.begin([release])
        if not (begun := [query for query in live if query.has_begun]):
            return
        with self._outbox.gathering(), self._guarded():
            for query, result in SharedQuery.step_together(self.cohort, begun, release):
                if not (task := live[query]).stopped:
                    with task.guarded():
                        task.deliver([query.output(result)])

    def note_touched(self, release: Release, unfilled: Ranges) -> None:
        """Tell each task of the rows that change its past. Its state could not be filled again at those places."""
        live = [task for task in self._live.values() if task.query.has_begun]
        with self._guarded():
            for task in live:
                task.touched.note_origin(release)
            for touch in touches_of(self._stream, release) if live else ():
                predicates = [task.query.plan.shared.predicate for task in live]
                passing = None if touch.rows is None else self.cohort.passing(touch.rows, predicates)
                for task, predicate in zip(live, predicates, strict=True):
                    task.touched.note_touched(touch if passing is None else touch[passing[predicate.key]], unfilled)

    def revise(self, may_wait: bool) -> bool:
        """Evaluate the touched ticks again. Return whether some tasks have left that for later."""
        touched = [task for task in self.tasks if task.query.position.touched and not (task.stopped or task.lag)]
        if not (due := [task for task in touched if not (may_wait and task.touched.can_wait)]):
            return bool(touched)
        with self._guarded():
            ticks = {task: task.touched.withdraw_touched() for task in due}
            if (shared := due[0].state_holder) is None:
                for task, own in ticks.items():
                    task.touched.tick_on_rows_again(own)
                return False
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
        return len(due) < len(touched)

    def _read_back(self, first_row: int, wanted: dict[SharedTask, Ranges]) -> None:
        """Fill state of their own with the rows of these ticks' windows, a slice at a time."""
        queries, shared = [task.query for task in wanted], next(iter(wanted)).state_holder
        assert shared
        lows = np.concatenate([ticks.lows - task.query.reach for task, ticks in wanted.items()])
        columns = [name for query in queries for name in query.columns_read(0)]
        for low, high in Ranges.of(lows, np.concatenate([ticks.highs for ticks in wanted.values()])):
            state, lanes = shared.blank_state([query.plan.lane for query in queries])
            state.admit_query(first_row)
            for release in self._stream.past.read(low, high, columns, after=max(first_row - 1, 0)):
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
