"""A view's computing, in a fiber, so that a slow one keeps no one waiting.

    in the round        on its circuit, for its allowance. If that runs out, the circuit is put back as it was
    in the background   on a copy, for a quantum at a time. The circuit takes the copy's state once all is done

So what is saved, shared and inspected is always the state after some whole input.
"""

import time
from collections.abc import Callable
from functools import partial

from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.runtime.preemption.fiber import Fiber
from tailrace.runtime.preemption.usage import Usage
from tailrace.runtime.views.computation import Advanced, Computation
from tailrace.runtime.views.given import OutdatedError
from tailrace.runtime.views.inputs import Input

QUANTUM = 0.01
Work = Callable[[Input, Dataflow], Advanced]


class _Turn:
    def __init__(
        self, computation: Computation, given: Input, work: Work, usage: Usage, wake: Callable[[], None]
    ) -> None:
        self.computation, self.given, self.copy = computation, given, computation.copy_of_dataflow()
        self.fiber = Fiber(partial(work, given, self.copy), usage, wake)
        self._usage = usage
        self._cpu_before, self._waits_before = usage.cpu_seconds, self.copy.database.seconds

    @property
    def seconds(self) -> float:
        """About how long it would have taken alone."""
        return max(self._usage.cpu_seconds - self._cpu_before, self.copy.database.seconds - self._waits_before)


class Turns:
    """Those of one view. It has at most one in hand."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self.usage = Usage()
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
        undo, rows = computation.remember(), given.row_count
        work = partial(computation.advance, given, computation.dataflow, now)
        if not rows and now is None:
            return work()
        fiber = Fiber(work, self.usage, self._wake)
        is_done = fiber.run(self.usage.allowance(rows))
        self.usage.note_turn(time.monotonic() - fiber.began, rows)
        if is_done:
            return fiber.result
        fiber.cancel()
        undo()
        self._was_quick = False
        return None

    def begin(self, computation: Computation, given: Input, work: Work, is_queued: bool) -> float:
        """Return for how long it may run at first. A view that is quick again gets as much as a live one would.

        Its feed then waits for it as it would in the round, or else one that never pauses would leave it behind for good.
        """
        self._turn = _Turn(computation, given, work, self.usage, self._wake)
        return self.usage.allowance(given.row_count) if is_queued and self._was_quick else 0.0

    def go_on(self, seconds: float) -> tuple[Input, Advanced] | None:
        """Return the turn's input and result once it is done."""
        turn = self._turn
        assert turn
        try:
            if not turn.fiber.run(max(seconds, QUANTUM)):
                return None
        except OutdatedError:
            self.cancel()
            return None
        self._turn, rows = None, turn.given.row_count
        turn.computation.dataflow.restore(turn.copy.states())
        self.usage.note_turn(turn.seconds, rows)
        self._was_quick = turn.seconds < self.usage.allowance(rows)
        return turn.given, turn.fiber.result

    def cancel(self) -> None:
        if turn := self._turn:
            self._turn = None
            turn.fiber.cancel()
            turn.computation.abandon_copy()
