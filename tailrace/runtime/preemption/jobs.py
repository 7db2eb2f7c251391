"""Calls to DuckDB that run on threads of their own, so that the engine need not wait for their end."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar
from weakref import WeakSet

from tailrace.runtime.preemption.watchdog import WATCHDOG, Watch

T = TypeVar("T")

# DuckDB forgets an interrupt that comes just before a query starts, so it is repeated.
INTERRUPT_EVERY = 0.05
# A thread is made only when all are busy, and a query has two jobs at most.
_threads = ThreadPoolExecutor(4096, "job")
_stopping = WeakSet[Future[None]]()


def have_ended(seconds: float) -> bool:
    """Wait this long for the jobs that were told to stop."""
    return not wait(list(_stopping), seconds).not_done


class Job(Generic[T]):
    def __init__(self, work: Callable[[], T], interrupt: Callable[[], None], is_repeatable: bool = False) -> None:
        """The watchdog may stop it, and its error is then 53200."""
        self._interrupt = interrupt
        self._clock: int | None = None
        self._began = self._spent = 0.0
        self.stopping: Future[None] | None = None
        """Once it is told to stop, this is done when it has ended and no more interrupts will come."""
        self.future = _threads.submit(self._run, partial(WATCHDOG.run, Watch(interrupt), work, is_repeatable))

    @property
    def cpu_seconds(self) -> float:
        """That of its own thread, so far."""
        with suppress(OSError):
            if (clock := self._clock) is not None:
                return time.clock_gettime(clock) - self._began
        return self._spent

    def stop(self) -> None:
        """Return at once."""
        if self.stopping is None:
            self.stopping = _threads.submit(self._interrupt_until_done)
            _stopping.add(self.stopping)

    def _run(self, work: Callable[[], T]) -> T:
        self._began = time.thread_time()
        if hasattr(time, "pthread_getcpuclockid"):
            self._clock = time.pthread_getcpuclockid(threading.get_ident())
        try:
            return work()
        finally:
            self._spent, self._clock = time.thread_time() - self._began, None

    def _interrupt_until_done(self) -> None:
        while not self.future.done():
            self._interrupt()
            wait([self.future], INTERRUPT_EVERY)
