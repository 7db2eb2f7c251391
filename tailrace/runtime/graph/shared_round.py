"""One round of all the live tasks that have a stream's shared state, or its query batches.

They cannot be suspended, since the others must go on with that state. So a step that takes too long is cancelled. The
tasks that it was for go back to where they stood, each with a copy of its lane, and take the round again on their own.
"""

from collections.abc import Callable, Sequence

from tailrace.runtime.nodes.channels import Outbox
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.preemption.fiber import Fiber
from tailrace.runtime.preemption.usage import Usage
from tailrace.runtime.tasks.query_batch import QueryBatch, steps_of
from tailrace.runtime.tasks.rounds import Round
from tailrace.runtime.tasks.shared_task import SharedTask

# A step for many queries may take this much longer for each.
_SECONDS_A_TASK = 0.01


class SharedRound:
    def __init__(self, stream: StreamNode, batches: Sequence[QueryBatch], services: Services) -> None:
        self._stream, self._batches, self._services = stream, batches, services
        self._round = Round.of([stream])
        self._states = list(stream.shared_states.values())
        self._before = {each: each.frozen() for each in self._states}
        self._tasks: dict[SharedWindowState | QueryBatch, list[SharedTask]] = {each: [] for each in self._states}
        fed = [stream.fed_before if stream.latest else stream.fed]
        for batch in batches:
            self._tasks[batch] = tasks = batch.running
            if tasks and (state := tasks[0].state_holder):
                self._tasks[state] += tasks
            for task in tasks:
                task.open_turn(self._round, fed, may_be_undone=True)

    def take_news(self, may_wait: bool, outbox: Outbox) -> None:
        for owner, step in steps_of(
            self._round, self._stream, self._stream.past, self._states, self._batches, may_wait
        ):
            self._take_step(owner, step)
        for batch in self._batches:
            with outbox.gathering():
                self._close_turns(batch)

    def prepare(self, states: Sequence[SharedWindowState]) -> None:
        """The stream must have no news."""
        for state in states:
            self._take_step(state, state.state.prepare)
        for batch in self._batches:
            self._close_turns(batch)

    def _close_turns(self, batch: QueryBatch) -> None:
        for task in self._tasks[batch]:
            if task.turn:
                task.close_turn()

    def _take_step(self, owner: SharedWindowState | QueryBatch, step: Callable[[], None]) -> None:
        if not (tasks := self._running(owner)):
            return
        usage, rows, extra = owner.usage, tasks[0].weight_of(self._round), _SECONDS_A_TASK * (len(tasks) - 1)
        usage.oid, usage.cpu_seconds = tasks[0].usage.oid if len(tasks) == 1 else -self._stream.stream.oid, 0.0
        fiber = Fiber(step, usage, self._services.wake)
        try:
            if not fiber.run(usage.allowance(rows) + extra):
                fiber.cancel()
                self._send_behind(owner, tasks)
        except Exception as error:
            for task in tasks:
                task.stop_for(error)
        usage.note_turn(fiber.seconds - extra, rows)
        for task in tasks:
            task.usage.cpu_seconds += usage.cpu_seconds / len(tasks)

    def _running(self, owner: SharedWindowState | QueryBatch) -> list[SharedTask]:
        return [task for task in self._tasks[owner] if not (task.lag or task.stopped)]

    def _send_behind(self, owner: SharedWindowState | QueryBatch, tasks: list[SharedTask]) -> None:
        """State that was left in mid-change is given up by all that have it."""
        if (state := tasks[0].state_holder) and state.state.is_changing:
            owner, tasks = state, self._running(state)
        if len(tasks) > 1:
            owner.usage = Usage()
        for task in (each for each in tasks if not each.stopped):
            task.is_suspect = len(tasks) > 1 or state is not None
            task.undo_turn(state and self._before[state])
        if state is owner and self._stream.shared_states.get(owner.spec) is owner:
            del self._stream.shared_states[owner.spec]
