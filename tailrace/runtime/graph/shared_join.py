"""Tasks whose joins have one state: their inputs differ only in the lengths of their windows.

Each starts with windows of its own. Once two stand at the same point, and one has all the rows of the other, the
smaller state is dropped. So starting, replaying and recovering a query need know nothing of this.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import MergedWindows
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import FOREVER
from tailrace.plan.windows import Range
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.rounds import Round


class _LeftError(Exception):
    """The task at work has left the plan while the turn was suspended."""


class SharedJoin:
    def __init__(self, task: OwnTask) -> None:
        self.tasks = [task]
        self._at_work: OwnTask | None = None
        """The one whose own SQL is running."""

    @property
    def windows(self) -> MergedWindows:
        return _query(self.tasks[0]).windows

    @property
    def is_suspended(self) -> bool:
        return any(each.turn for each in self.tasks)

    def take_news(self) -> list[OwnTask]:
        """Have its tasks take their turn together, and return those that have."""
        if tasks := [each for each in self._running() if not each.lag]:
            round_ = Round.of(tasks[0].sources)
            tasks[0].take_live_turn(tasks, round_, partial(self._take, round_))
        return tasks

    def remove(self, task: OwnTask) -> None:
        self.tasks.remove(task)
        if not self.is_suspended:
            self._fit_windows()
        elif self._at_work is task:
            for fiber in {each.turn.fiber for each in self.tasks if each.turn and each.turn.fiber}:
                fiber.fail(_LeftError())

    def take_apart(self) -> list["SharedJoin"]:
        """Return a join of its own for each task that has rewound or that lags. One stays, if all do."""
        if self.is_suspended:
            return []
        if lagging := [task for task in self.tasks if task.lag and task.ticks_with_others]:
            shared = _query(lagging[0]).windows
            for task in lagging:
                task.take_own_windows()
            shared.close()
        if not (apart := [task for task in self.tasks if not task.ticks_with_others]):
            return []
        self.tasks = [task for task in self.tasks if task.ticks_with_others] or [apart.pop()]
        for join in (self, *(joins := list(map(SharedJoin, apart)))):
            join._fit_windows()
        return joins

    def _take(self, round_: Round) -> None:
        tasks = self._running()
        try:
            self._take_beats(round_, tasks)
        except Exception as error:
            # A fault in a query's own SQL is a result. This is one in the work that they share.
            for task in tasks:
                task.stop_for(error)
        for task in self._running():
            with self._working_for(task):
                task.finish_beats()

    def _take_beats(self, round_: Round, tasks: list[OwnTask]) -> None:
        news, *_ = [task.pass_idle(round_) for task in tasks]
        if not any(news):
            return
        admitted, windows = [task.admit(news) for task in tasks], self.windows
        for index, release in enumerate(admitted[0]):
            if release is not None:
                windows.push(index, release)
        for task in [each for each in tasks if not each.query.has_begun]:
            task.begin(news)
        if not tasks[0].query.has_begun:
            return
        # They all stand at the same point, but the first may stop.
        position = replace(tasks[0].query.position)
        for beat in windows.beats(position, True, False, lambda: not self._running()):
            for task in (each for each in tasks if not each.stopped):
                with self._working_for(task):
                    task.deliver(_query(task).take_beat(beat, task.sink.every_tick))
                    position.clock, position.seen = task.query.position.clock, task.query.position.seen

    @contextmanager
    def _working_for(self, task: OwnTask) -> Iterator[None]:
        self._at_work = task
        with task.guarded(), suppress(_LeftError):
            yield
        self._at_work = None

    def point(self) -> object:
        """Return what is equal for shared joins that will have the same ticks from now on. None is equal to nothing."""
        if self.tasks[0].query.partition_count > 1:
            return None
        windows, position = self.windows, self.tasks[0].query.position
        # Floors are cqseqs, and so say nothing of rows that were read in another order.
        if any(each.lag or each.stopped or each.query.position.by_time for each in self.tasks):
            return None
        waiting = [queue.head[CQSEQ.name][0].as_py() if len(queue.head) else FOREVER for queue in windows.merger.queues]
        if not windows.has_begun:
            is_blank = position.start is None and min(waiting) == FOREVER
            return (*position.seen, *position.starts, *windows.clocks) if is_blank else None
        has_silent_ticks = any(first <= seen for first, seen in zip(waiting, position.seen, strict=True))
        has_unseen_rows = windows.prober and any(map(len, windows.prober.unseen))
        if has_silent_ticks or has_unseen_rows or position.clock != windows.reached:
            return None
        return (*position.seen, *waiting, *windows.clocks, position.clock, *position.passed)

    def floors(self) -> list[int]:
        """Return, for each input, the cqseq of the oldest row that it has or will get."""
        plan, position = self.tasks[0].query.plan, self.tasks[0].query.position
        return [
            operator.store.take(ids, [CQSEQ.name])[0][0].as_py()
            if len(ids := operator.store.first(outside=False))
            else position.seen[plan.streams.index(spec.relation)] + 1
            for spec, operator in zip(plan.inputs, self.windows.inputs, strict=True)
        ]

    def absorb(self, other: "SharedJoin") -> None:
        """It must stand at the same point, and have no floor below ours."""
        for join in (self, other):
            floors = join.floors()
            for task in join.tasks:
                _query(task).raise_floors(floors)
        other.windows.close()
        self.tasks += other.tasks
        self._fit_windows()

    def _running(self) -> list[OwnTask]:
        return [each for each in self.tasks if not each.stopped]

    def _fit_windows(self) -> None:
        if not self.tasks or self.tasks[0].query.partition_count > 1:
            return
        for task in self.tasks:
            task.use_windows(self.windows, is_shared=len(self.tasks) > 1)
        for index, operator in enumerate(self.windows.inputs):
            windows = [task.query.plan.inputs[index].window for task in self.tasks]
            longest = max(windows, key=lambda each: each.extent.span.micros if isinstance(each.extent, Range) else 0)
            operator.window.resize(longest)


def gathered(joins: list[SharedJoin]) -> Iterator[SharedJoin]:
    """Merge those that can be, of shared joins with the same sources and join key. Yield those that are left."""
    alike: dict[object, list[SharedJoin]] = {}
    for join in joins:
        alike.setdefault(join.point() or join, []).append(join)
    for same in alike.values():
        if len(same) == 1:
            yield same[0]
            continue
        hosts: list[tuple[list[int], SharedJoin]] = []
        for floors, join in sorted(((each.floors(), each) for each in same), key=lambda pair: pair[0]):
            if host := next((each for own, each in hosts if all(map(int.__le__, own, floors))), None):
                host.absorb(join)
            else:
                hosts.append((floors, join))
                yield join


def _query(task: OwnTask) -> MergedQuery:
    assert isinstance(task.query, MergedQuery)
    return task.query
