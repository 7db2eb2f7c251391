"""Stopping the call to DuckDB that takes the server past its memory budget.

DuckDB counts only some of its memory, and none of it by query. So a thread watches what the system counts. A call is
a *suspect* if the process has grown much since it began. One-time statements are stopped a reserve short of the
budget, which leaves that to the writer and the ticks. Other calls are stopped at the budget, and only when no one-time
statement is a suspect.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from tailrace.ipc.budget import Budget, divide
from tailrace.ipc.process import die
from tailrace.model.errors import Canceled, SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.runtime.preemption.resident import Resident, return_freed_memory, touched_bytes

log = logging.getLogger(__name__)

T = TypeVar("T")

_POLL_SECONDS = 0.02
# With this much of the budget left, it looks less often.
_AMPLE_BYTES, _AMPLE_POLL_SECONDS = 4 << 30, 0.1
# The cache is tended when the process has changed by this much, and otherwise once in a while.
_STEP_BYTES, _TEND_SECONDS = 16 << 20, 1.0
_EVICTION_SECONDS, _CLAIM_SECONDS = 5.0, 1.0
_ATTEMPTS = 8


@dataclass(eq=False)
class Watch:
    """One call, or the calls of one transaction, whose memory adds up."""

    interrupt: Callable[[], None]
    is_one_time: bool = False
    error: SqlError | None = None
    """Why it must stop."""
    least_bytes: int = 1 << 62
    """The least that the process has taken since it began."""
    thread: int = 0
    touched_before: int | None = None
    began: float = field(default_factory=time.monotonic)


class Cache(Protocol):
    def tend(self) -> bool:
        """Keep to a share of the budget, and return whether to be called again soon."""

    def empty(self) -> None: ...

    def return_freed_memory(self) -> None: ...


class Watchdog:
    """Any thread may call it. Its own sleeps while nothing is watched, and until `start` it stops nothing."""

    def __init__(self) -> None:
        self.budget = divide(1 << 40)
        self.trim_pages: Callable[[], None] = lambda: None
        """A call may read any amount of spilled state, so those pages are given back while it runs."""
        self._resident = Resident()
        self._cache: Cache | None = None
        self._tender = ThreadPoolExecutor(1, "cache")
        self._tending = Future[bool]()
        self._tending.set_result(False)
        self._relief = self._tending
        self._tended, self._tended_bytes, self._relieved = 0.0, 0, 0.0
        self._own_bytes = 0
        self._watches: set[Watch] = set()
        self._claims: dict[int, tuple[int, float]] = {}
        """By thread, the size of its last claim, and when that will have shown in what the system counts."""
        self._lock = threading.Lock()
        """No watch is interrupted once it has left the set."""
        self._wanted = threading.Event()

    def start(self, budget: Budget, cache: Cache | None, generations: int = 1) -> None:
        """The budget is that of the process that is so many `generations` above this one, and of its descendants."""
        self.budget, self._cache, self._resident = budget, cache, Resident(generations)
        self._own_bytes = self._resident.own_bytes()
        threading.Thread(target=self._run, name="watchdog", daemon=True).start()

    def used_bytes(self) -> int:
        self._own_bytes = self._resident.own_bytes()
        return self._own_bytes + self._resident.other_bytes()

    @property
    def has_suspects(self) -> bool:
        return bool(self._suspects())

    def wake(self) -> None:
        if not self._wanted.is_set():
            self._wanted.set()

    def run(self, watch: Watch, work: Callable[[], T], is_repeatable: bool = False) -> T:
        """Raise 53200 if it is stopped. Work that can be repeated takes the memory that one-time statements hold."""
        for _ in range(_ATTEMPTS - 1 if is_repeatable else 0):
            try:
                return self._watching(watch, work)
            except SqlError as error:
                if error.state is not SqlState.OUT_OF_MEMORY or not self._evict_one_time():
                    raise
        return self._watching(watch, work)

    def claim(self, size: int) -> None:
        """Raise unless a step that nothing can interrupt may take this much more."""
        now, own = time.monotonic(), threading.get_ident()
        with self._lock:
            self._claims = {thread: each for thread, each in self._claims.items() if each[1] > now and thread != own}
            coming = size + sum(claimed for claimed, _ in self._claims.values())
            if size > self.budget.reserve or (size > _STEP_BYTES and self.used_bytes() + coming > self.budget.total):
                raise self._error(f"a batch of its values would take {size >> 20}MB")
            self._claims[own] = size, now + _CLAIM_SECONDS

    def relieve(self, patience: float) -> bool:
        """Give back to the system what is free or only cached. Return whether that was done in time."""
        if self._relief.done():
            self._relieved, self._relief = time.monotonic(), self._tender.submit(self._give_back, empties=True)
        return not wait([self._relief], patience).not_done

    def _give_back(self, empties: bool) -> bool:
        if self._cache and empties:
            self._cache.empty()
        if self._cache:
            self._cache.return_freed_memory()
        return_freed_memory()
        return False

    def _watching(self, watch: Watch, work: Callable[[], T]) -> T:
        watch.thread, watch.touched_before = threading.get_native_id(), None
        self._watches.add(watch)
        self.wake()
        was_stopped = False
        try:
            if watch.error:
                raise Canceled
            return work()
        except (Canceled, SqlError):
            if watch.error is None:
                raise
            was_stopped = True
            raise watch.error from None
        finally:
            with self._lock:
                self._watches.remove(watch)
            if self._own_bytes - watch.least_bytes > self.budget.cache and self._relief.done():
                self._relief = self._tender.submit(self._give_back, empties=False)
            if was_stopped:
                watch.error, watch.least_bytes = None, Watch.least_bytes

    def _run(self) -> None:
        try:
            while self._wanted.wait():
                self._look(used := self.used_bytes())
                time.sleep(_AMPLE_POLL_SECONDS if self.budget.total - used > _AMPLE_BYTES else _POLL_SECONDS)
                self._wanted.clear()
                if self._watches:
                    self._wanted.set()
        except Exception:
            die("the watchdog failed")

    def _look(self, used: int) -> None:
        now, line = time.monotonic(), self.budget.total - self.budget.reserve
        self.trim_pages()
        for watch in self._watches.copy():
            if watch.touched_before is None and now > watch.began + _POLL_SECONDS:
                watch.touched_before = touched_bytes(watch.thread)
            watch.least_bytes = min(watch.least_bytes, self._own_bytes)
        has_changed = abs(self._own_bytes - self._tended_bytes) > _STEP_BYTES
        if used > line and (self.has_suspects or now > self._relieved + _TEND_SECONDS):
            self._make_room(line)
        if self._cache and self._tending.done():
            is_wanted = not self._tending.exception() and self._tending.result()
            if is_wanted or has_changed or now > self._tended + _TEND_SECONDS:
                self._tended, self._tended_bytes = now, self._own_bytes
                self._tending = self._tender.submit(self._cache.tend)
        self._interrupt_stopped()

    def _make_room(self, line: int) -> None:
        is_stopping = any(watch.error for watch in self._watches.copy())
        if is_stopping or not self.relieve(_POLL_SECONDS):
            # Memory is about to be freed, by a call that ends or by spilling.
            line += self.budget.reserve // 2
        used, suspects = self.used_bytes(), self._suspects()
        one_time = [each for each in suspects if each.is_one_time]
        if used > line and one_time:
            self._stop(one_time)
        elif used > self.budget.total and not is_stopping:
            self._stop(suspects)

    def _suspects(self) -> list[Watch]:
        least = self._own_bytes - self.budget.reserve // 4
        return [watch for watch in self._watches.copy() if watch.least_bytes < least]

    def _stop(self, suspects: list[Watch]) -> None:
        """Stop the one whose own thread has taken the most. DuckDB's threads work for all, and tell nothing."""

        def blame(watch: Watch) -> tuple[int, int, float]:
            touched = 0 if watch.touched_before is None else touched_bytes(watch.thread) - watch.touched_before
            return touched // _STEP_BYTES, round((self._own_bytes - watch.least_bytes) / most), watch.began

        most = max((self._own_bytes - watch.least_bytes for watch in suspects), default=0) or 1
        if greediest := max((each for each in suspects if not each.error), key=blame, default=None):
            greediest.error = self._error("this query was taking the most")
            log.warning("%s", greediest.error)

    def _interrupt_stopped(self) -> None:
        """DuckDB forgets an interrupt that comes just before a query starts, so it is repeated."""
        with self._lock:
            for watch in self._watches.copy():
                if watch.error:
                    watch.interrupt()

    def _evict_one_time(self) -> bool:
        """Stop the greediest one-time statement, and wait for its end. Return False if none can be the cause."""
        taken = self.used_bytes() + sum(size for size, _ in self._claims.copy().values())
        suspects = [each for each in self._suspects() if each.is_one_time]
        if not suspects or taken < self.budget.total - self.budget.reserve:
            return False
        self._stop(suspects)
        deadline = time.monotonic() + _EVICTION_SECONDS
        while any(each.error and each in self._watches for each in suspects) and time.monotonic() < deadline:
            self._interrupt_stopped()
            time.sleep(_POLL_SECONDS)
        self.relieve(_EVICTION_SECONDS)
        return True

    def _error(self, cause: str) -> SqlError:
        message = f"out of memory: the server's limit is {format_size(self.budget.total)}, and {cause}"
        return SqlError(SqlState.OUT_OF_MEMORY, message, hint="Have it keep less at once, or raise --memory-limit.")


WATCHDOG = Watchdog()
"""The process has one memory, and so one of these."""
