"""Giving turns, between the rounds, to the views and queries that are being filled or have fallen behind."""

import time
from collections.abc import Collection, Iterable

from tailrace.model.errors import Notice
from tailrace.runtime.driving.runner import Runner
from tailrace.runtime.graph.graph import Node
from tailrace.runtime.nodes.change_stream import ChangeNode
from tailrace.runtime.nodes.sources import Source
from tailrace.runtime.preemption.usage import LONGEST_TURN
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode

# How long a task that is behind works at a time. Input that comes meanwhile waits.
_SHORTEST_QUANTUM, LONGEST_QUANTUM = 0.003, 0.1
_LONGEST_GOODBYE = 5.0


class CatchingUp(Runner):
    def catch_up(self, seconds: float) -> None:
        """Let the views and tasks that are behind work for about this long, or a little while if that is none."""
        for changes in self.graph.ready_to_begin:
            self._begin(changes)
        self._fill_views(deadline := time.monotonic() + seconds)
        while self.graph.lagging:
            self._replay_slice(deadline - time.monotonic())
            if time.monotonic() >= deadline:
                return

    def save_all(self) -> None:
        """Windows cannot be saved in mid-turn, so a turn gets a little time to end if no log could bring them back."""
        deadline = time.monotonic() + _LONGEST_GOODBYE
        own: list[Task] = [each for each in self.graph.not_live if isinstance(each, OwnTask)]
        for task, turn in [(each, each.turn) for each in own if each.turn and each.node and not each.lasts]:
            while task.turn is turn and (left := deadline - time.monotonic()) > 0:
                if turn.fiber and not turn.fiber.is_ready:
                    time.sleep(_SHORTEST_QUANTUM)
                else:
                    self._run(self.graph.downstream(self._give_turn(task, left)))
        for task in list(self.graph.not_live):
            task.interrupt()
        for view in self.graph.views.nodes:
            view.interrupt()
        self._checkpoints.save_all()

    def _begin(self, changes: ChangeNode) -> None:
        """A sink's first rows must be committed before the table can change again."""
        self.settle([*changes.inputs])
        self._writer.flush()
        changes.begin()
        self._run(self.graph.downstream([changes]), durable=True)
        self._writer.flush()

    def _fill_views(self, deadline: float) -> None:
        """Give each view that is being filled, or lags, a turn, and more until the deadline."""
        while True:
            self._start_parts()
            self._give_turns(views := self.graph.views.fillable)
            if not views or time.monotonic() >= deadline:
                return

    def _await_views(self, views: list[ViewNode], afresh: Collection[Source] = ()) -> None:
        """Wait until these are filled, unless that takes long. Then it goes on in the background."""
        deadline = time.monotonic() + LONGEST_TURN
        while (left := deadline - time.monotonic()) > 0:
            self._start_parts(afresh)
            unfilled = [each for each in views if self.graph.is_behind(each)]
            parts = [part for each in unfilled for part in each.current.parts]
            if ready := [each for each in unfilled if each.wants_turn]:
                self._give_turns(ready, min(left / len(ready), LONGEST_QUANTUM))
            elif any(task.consumer in parts for task in self.graph.lagging):
                self._replay_slice(left)
            else:
                return

    def _give_turns(self, views: list[ViewNode], seconds: float = 0.0) -> None:
        for view in (each for each in views if each.wants_turn):
            self._commit_followed(nodes := self.graph.downstream([view]))
            if view.take_turn(seconds):
                self._run(nodes)
            if view.is_filled:
                self._go_live(view)

    def _go_live(self, view: ViewNode) -> None:
        self._commit_followed(nodes := self.graph.downstream([view]))
        view.go_live()
        # Its waiting readers must not get in before its rows are committed.
        with self._services.following.committing:
            self._run(nodes, durable=view.node is not None)
            if view.node:
                self._writer.flush()

    def _start_parts(self, afresh: Collection[Source] = ()) -> list[Notice]:
        """Start as new the views' parts that have no task: after CREATE, TRUNCATE, or a crash in mid-filling."""
        notices: list[Notice] = []
        for view in [each for each in self.graph.views.nodes if each.current.parts]:
            for part in (each for each in view.current.parts if each not in self.graph.tasks):
                awaited = (each for each in self.graph.views.nodes if each.view.oid in part.spec.plan.needs)
                if not (view.failure or any(each.is_behind for each in awaited)):
                    part.start_afresh()
                    self._run(self.graph.downstream([part]))
                    notices += self._start_again(str(view.view.name), part.spec.plan, part, afresh)
        return list(dict.fromkeys(notices))

    def _replay_slice(self, seconds: float = 0.0) -> None:
        """A task's state must have been saved before it takes a turn that may be suspended."""
        task, *others = self.graph.lagging
        if not self._checkpoints.is_reviewed:
            self._run([])
        share = min(max(seconds / (1 + len(others)), _SHORTEST_QUANTUM), LONGEST_QUANTUM)
        if (done := self._give_turn(task, share)) or self._writer.needs_mark:
            self._run(self.graph.downstream(done))

    def _give_turn(self, task: Task, seconds: float) -> list[Task]:
        """A task that lags reads all the tables that it follows as they are committed."""
        if task.query.plan.followed:
            self._writer.flush()
        else:
            self._commit_followed(self.graph.downstream([task]))
        return self.graph.catch_up(task, seconds)

    def _rejoin(self, nodes: Iterable[Node]) -> None:
        """Have those of these tasks go live that have caught up."""
        if tasks := [each for each in nodes if isinstance(each, Task) and each.lag and not each.is_behind]:
            for task in tasks:
                self.graph.rejoin(task, at_once=True)
            self._run(self.graph.downstream(tasks))
