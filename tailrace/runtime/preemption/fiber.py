"""Work on the engine's thread that can be suspended, or given up, wherever it calls DuckDB.

    engine   --run(1 s)--------------| other work |--run--| other work ...
    fiber      python  call . . . . . . . . . . . . python  done
    job                [ DuckDB, on its thread ]--wake

Only one fiber runs at a time, and never beside the engine, so neither needs a lock. But the plan moves on while a
fiber is suspended. So its work must change only what its query owns, and leave all else until it is done.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from greenlet import getcurrent, greenlet

from tailrace.duck.connection import Connection
from tailrace.model.errors import Canceled, SqlError
from tailrace.runtime.preemption.jobs import Job
from tailrace.runtime.preemption.suspects import SUSPECTS
from tailrace.runtime.preemption.usage import Usage

T = TypeVar("T")
R = TypeVar("R")


class _Stack(greenlet):
    fiber: "Fiber[Any]"


class Fiber(Generic[T]):
    """Any thread may `wake` the engine, and one does when a suspended fiber can go on."""

    result: T

    def __init__(self, work: Callable[[], T], usage: Usage, wake: Callable[[], None]) -> None:
        self._usage, self._wake = usage, wake
        self._stack = _Stack(partial(_as_suspect, work, usage))
        self._deadline = 0.0
        self._awaited: Future[Any] | None = None
        self._jobs: dict[Job[Any], bool] = {}
        """Those that have not been collected, and whether each can be run again."""
        self._error: Exception | None = None
        self._awaited_at = 0.0
        self.seconds = 0.0
        """How long it has taken, but for the time in which it could have gone on."""

    @property
    def is_ready(self) -> bool:
        return self._awaited is None or self._awaited.done() or self._error is not None

    @property
    def pending_cpu_seconds(self) -> float:
        """What its jobs have used that is not in its usage yet."""
        return sum(job.cpu_seconds for job in self._jobs)

    def run(self, seconds: float) -> bool:
        """Go on for about this long, and return whether it has its `result`. Raise what the work raises."""
        began, cpu_began = time.monotonic(), time.thread_time()
        self._deadline = began + seconds
        self._stack.fiber = self
        try:
            self.result = self._stack.switch()
        finally:
            self._usage.cpu_seconds += time.thread_time() - cpu_began
            self.seconds += time.monotonic() - began
            # A cycle would keep the work's rows in memory until the collector comes.
            del self._stack.fiber
        return self._stack.dead

    def hold(self) -> None:
        """Have it use no CPU until its next `run`, which makes the interrupted call again."""
        for job in (job for job, is_repeatable in self._jobs.items() if is_repeatable):
            job.stop()

    def fail(self, error: Exception) -> None:
        """Have its next `run` raise this in the work, where that is suspended."""
        self._abandon_jobs()
        self._error = error

    def cancel(self) -> None:
        """Raise Canceled in the work, where it is suspended. This does not wait for DuckDB."""
        self._abandon_jobs()
        if not self._stack.dead:
            with suppress(Canceled):
                self._stack.throw(Canceled)

    # For its own work.

    def suspend_if_due(self) -> None:
        if time.monotonic() >= self._deadline:
            self._suspend()

    def wait_for(self, future: Future[Any]) -> None:
        try:
            future.exception(max(0.0, self._deadline - time.monotonic()))
        except TimeoutError:
            self._awaited, self._awaited_at = future, time.monotonic()
            future.add_done_callback(self._note_done)
            while not future.done():
                self._suspend()
            self._awaited = None

    def charge(self, cpu_seconds: float) -> None:
        self._usage.cpu_seconds += cpu_seconds

    def adopt(self, job: Job[Any], is_repeatable: bool) -> None:
        self._jobs[job] = is_repeatable

    def collect(self, job: Job[R]) -> R:
        self.wait_for(job.future)
        del self._jobs[job]
        self._usage.cpu_seconds += job.cpu_seconds
        return job.future.result()

    def _suspend(self) -> None:
        assert self._stack.parent is not None
        self._stack.parent.switch()
        if error := self._error:
            self._error = None
            raise error

    def _note_done(self, _: Future[Any]) -> None:
        self.seconds += time.monotonic() - self._awaited_at
        self._wake()

    def _abandon_jobs(self) -> None:
        for job in self._jobs:
            job.stop()
        self._usage.cpu_seconds += self.pending_cpu_seconds
        self._jobs, self._awaited = {}, None


def _as_suspect(work: Callable[[], T], usage: Usage) -> T:
    slot = SUSPECTS.enter(usage.oid)
    try:
        return work()
    finally:
        SUSPECTS.leave(slot)


def _current() -> Fiber[Any] | None:
    return getattr(getcurrent(), "fiber", None)


def wait_for(future: Future[Any]) -> None:
    """A fiber may be suspended meanwhile. Anything else blocks."""
    if fiber := _current():
        fiber.wait_for(future)
    else:
        future.exception()


def charge(cpu_seconds: float) -> None:
    """Count what another process has done for the fiber that runs."""
    if fiber := _current():
        fiber.charge(cpu_seconds)


class Preemptible(Connection):
    """In a fiber, each query is a job, and a point at which that can be suspended. One query owns it."""

    ALWAYS_WATCHED = True
    _last: Job[Any] | None = None

    def allow_suspension(self) -> None:
        if fiber := _current():
            fiber.suspend_if_due()

    def alongside(self, work: Callable[[], T]) -> Callable[[], T]:
        if (fiber := _current()) is None:
            return work
        fiber.adopt(job := Job(work, self.interrupt), is_repeatable=False)
        return partial(fiber.collect, job)

    def _call(self, query: Callable[[], T]) -> T:
        if (fiber := _current()) is None:
            if self._last and self._last.stopping:
                self._last.stopping.result()
            return query()
        while True:
            if self._last and self._last.stopping:
                fiber.wait_for(self._last.stopping)
            self._last = job = Job(query, self.interrupt, is_repeatable=True)
            fiber.adopt(job, is_repeatable=True)
            try:
                result = fiber.collect(job)
                if job.stopping is None:
                    return result
            except (Canceled, SqlError):
                is_held = job.stopping is not None and _current() is fiber
                if not is_held:
                    raise
            finally:
                self._last = job if job.stopping else None

    def close(self) -> None:
        """DuckDB refuses to close it while a call that was given up is still at work."""
        close = super().close
        if self._last and self._last.stopping:
            self._last.stopping.add_done_callback(lambda _: close())
        else:
            close()
