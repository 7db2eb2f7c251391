"""A view's computing, in a fiber, so that a slow one keeps no one waiting.

    in the round      for its allowance. If that runs out, the circuit is put back as it was
    between rounds    for a quantum at a time, with operators that no other view has

A suspended turn has changed some operators and not others. So what is saved meanwhile is the state at its start.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial

from tailrace.engine.circuit.piecewise import NeedsPiecesError
from tailrace.model.errors import SqlError, SqlState
from tailrace.runtime.preemption.fiber import Fiber
from tailrace.runtime.preemption.usage import Usage
from tailrace.runtime.views.computation import Advanced, Computation
from tailrace.runtime.views.given import OutdatedError
from tailrace.runtime.views.inputs import Input
from tailrace.runtime.views.queue import InputQueue
from tailrace.state.row_trace import RowTrace

QUANTUM = 0.01
_LEAST_PATIENCE = 0.2
Work = Callable[[Input, int | None], Advanced]
"""It is also given the time that now() is to move to."""


class _Turn:
    def __init__(self, computation: Computation, given: Input, fiber: Fiber[Advanced]) -> None:
        self.given, self.fiber = given, fiber
        self.undo = computation.remember()
        self.runs_at_start = {trace: trace.runs for _, _, trace in computation.dataflow.traces()}


class Turns:
    """Those of one view. It has at most one in hand."""

    def __init__(self, queue: InputQueue, wake: Callable[[], None]) -> None:
        self.queue, self.usage = queue, Usage()
        self._wake = wake
        self._turn: _Turn | None = None
        self._was_quick = False

    @property
    def is_busy(self) -> bool:
        return self._turn is not None

    @property
    def is_ready(self) -> bool:
        return self._turn is None or self._turn.fiber.is_ready

    @property
    def cpu_seconds(self) -> float:
        return self.usage.cpu_seconds + (turn.fiber.pending_cpu_seconds if (turn := self._turn) else 0.0)

    def attempt(self, computation: Computation, given: Input, now: int | None) -> Advanced | None:
        """Apply a round's input, or if that takes too long, leave all as it was."""
        undo, rows, work = computation.remember(), given.row_count, partial(computation.advance, given, now)
        if not rows and now is None:
            return work()
        fiber = Fiber(work, self.usage, self._wake)
        try:
            is_done = fiber.run(min(self.usage.allowance(rows), computation.shared.patience))
        except NeedsPiecesError:
            is_done = False
        self.usage.note_turn(fiber.seconds, rows)
        if is_done:
            return fiber.result
        fiber.cancel()
        undo()
        computation.shared.patience = max(computation.shared.patience - fiber.seconds, _LEAST_PATIENCE)
        self._was_quick = False
        return None

    def go_on(
        self, computation: Computation, work: Work, deadline: float, given: Input | None = None
    ) -> tuple[Input, Advanced] | None:
        """Go on with the turn in hand, or begin one over `given` or the queue. At its end, return input and result."""
        if (turn := self._turn) is None:
            own = given or self.queue.peek()
            fiber = Fiber(partial(work, own, computation.due_now), self.usage, self._wake)
            self._turn = turn = _Turn(computation, own, fiber)
            if self._was_quick and not given:
                # It is waited for as a live view is. Otherwise a feed that never pauses would leave it behind for good.
                deadline = max(deadline, time.monotonic() + self.usage.allowance(own.row_count))
        try:
            if not turn.fiber.run(max(deadline - time.monotonic(), QUANTUM)):
                return None
        except OutdatedError:
            self.cancel()
            return None
        except SqlError as error:
            # Inputs that are too much as one may not be so one by one.
            if given or error.state is not SqlState.LIMIT_EXCEEDED or not self.queue.take_fewer():
                raise
            self.cancel()
            return None
        self._turn, rows = None, turn.given.row_count
        self.usage.note_turn(turn.fiber.seconds, rows)
        self._was_quick = turn.fiber.seconds < self.usage.allowance(rows)
        if not given:
            self.queue.pop()
        return turn.given, turn.fiber.result

    def as_settled(self, traces: Mapping[str, RowTrace]) -> Mapping[str, RowTrace]:
        """Return these without what the turn in hand has done. They had nothing unsaved before it."""
        if not self._turn:
            return traces
        before = self._turn.runs_at_start
        return {name: RowTrace(before[each]) if each in before else each for name, each in traces.items()}

    def cancel(self) -> None:
        if turn := self._turn:
            self._turn = None
            turn.fiber.cancel()
            turn.undo()
