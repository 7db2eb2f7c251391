"""Keeping the workers alive. A thread of its own talks to them, so the engine never waits for a socket or a ring."""

import asyncio
import itertools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import uvloop

from tailrace.cluster.worker import SILENCE_SECONDS, Launcher, Worker
from tailrace.ipc.tasks import in_background
from tailrace.model.errors import SqlError, SqlState

if TYPE_CHECKING:
    from tailrace.cluster.partitions import Partitions

log = logging.getLogger(__name__)

_LEAST_PARTITIONS, _PARTITIONS_FOR_A_WORKER = 8, 4
_starting = threading.Lock()


class Pool:
    """With a `size` of 1, nothing new is partitioned, and a worker starts only if stored partitions need one.

    With a `size` of 0, it follows what the launcher offers.
    `wait` blocks the engine until a future is done, or has it do other work meanwhile.
    """

    def __init__(self, launcher: Launcher, size: int, wait: Callable[[Future[Any]], None]) -> None:
        self.wait = wait
        self.charge: Callable[[float], None] = lambda seconds: None
        """The engine is told of the CPU time that workers have spent on what it has just waited for."""
        self.wake: Callable[[], None] = lambda: None
        """Any thread may ask the engine to `tend`."""
        self.workers: tuple[Worker, ...] = ()
        """Those that are ready. Any thread may read this."""
        self.starting: tuple[int, ...] = ()
        """The numbers of those that are not."""
        self.operators: WeakSet[Partitions] = WeakSet()
        self._launcher = launcher
        self._wanted = self._first_wanted = size
        self._loop: asyncio.AbstractEventLoop | None = None
        self._watching: asyncio.Task[None]
        self._keepers: dict[int, asyncio.Task[None]] = {}
        self._changed: Future[None] = Future()
        self._needs_tending = self._is_closed = False
        if self.partition_count > 1:
            self._start()

    @property
    def size(self) -> int:
        return self._wanted or max(1, self._launcher.offered)

    @property
    def partition_count(self) -> int:
        """For a new operator. Each partition has a fixed cost for a call, but too few cannot even out skew."""
        if self._wanted == 1:
            return 1
        return max(_LEAST_PARTITIONS, 1 << (_PARTITIONS_FOR_A_WORKER * self.size - 1).bit_length())

    @property
    def ready(self) -> list[Worker]:
        """The workers that take partitions."""
        return [each for each in self.workers if not (each.is_lost or each.is_leaving)]

    def available(self) -> list[Worker]:
        """Return those that are `ready`, once there is any."""
        self._start()
        while True:
            changed = self._changed
            if ready := self.ready:
                return ready
            self.wait(changed)

    def resize(self, size: int | None) -> None:
        """None is the size that it began with. Workers that are too many are `is_leaving`, until they are empty."""
        if size and size > (most := self._launcher.most):
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f"this server has room for at most {most} workers")
        self._wanted = self._first_wanted if size is None else size
        if self._loop or self.partition_count > 1:
            self._start().call_soon_threadsafe(self._adjust)

    def dismiss(self, worker: Worker) -> None:
        """Whatever partitions it still has go on as after its death."""
        self._start().call_soon_threadsafe(worker.dismissed.set)

    def ask_for_tending(self) -> None:
        self._needs_tending = True
        self.wake()

    def tend(self) -> None:
        """For the engine, after each round. Have even idle operators follow the workers that have come and gone."""
        if not self._needs_tending:
            return
        self._needs_tending = False
        operators, leaving = list(self.operators), [each for each in self.workers if each.is_leaving]
        is_done = all([each.follow_workers() for each in operators])  # noqa: C419
        in_use = {worker for each in operators for worker in each.workers}
        for worker in set(leaving) - in_use:
            self.dismiss(worker)
        # What is left waits for a suspended turn or for a move, and the end of either brings a round.
        if leaving or not is_done:
            self._needs_tending = True

    def close(self, patience: float) -> None:
        """End all workers, and wait this long for that."""
        if self._loop:
            wait([asyncio.run_coroutine_threadsafe(self._close(), self._loop)], patience)

    async def _close(self) -> None:
        self._is_closed = True
        self._watching.cancel()
        for number in self.starting:
            self._keepers[number].cancel()
        for worker in self.workers:
            worker.dismissed.set()
        await asyncio.gather(*self._keepers.values(), return_exceptions=True)

    def _start(self) -> asyncio.AbstractEventLoop:
        with _starting:
            if self._loop is None:
                self._loop = uvloop.new_event_loop()
                self._watching = self._loop.create_task(self._launcher.watch(self._adjust))
                self._loop.call_soon(self._adjust)
                threading.Thread(target=self._loop.run_forever, name="cluster", daemon=True).start()
            return self._loop

    def _adjust(self) -> None:
        """Start the workers that are missing, and have the last ones leave if there are too many."""
        while len(self._keepers) < self.size and not self._is_closed:
            number = next(each for each in itertools.count() if each not in self._keepers)
            self._keepers[number] = in_background(self._keep(number))
        self.workers = tuple(sorted((each for each in self.workers if not each.is_lost), key=lambda each: each.number))
        for place, worker in enumerate(self.workers):
            worker.is_leaving = place >= self.size
        self.starting = tuple(sorted(self._keepers.keys() - {each.number for each in self.workers}))
        changed, self._changed = self._changed, Future()
        changed.set_result(None)
        self.ask_for_tending()

    async def _keep(self, number: int) -> None:
        """See one worker through its life."""
        try:
            channel = await self._launcher.launch(self.size)
        except Exception as error:
            log.error("worker %d cannot start: %s", number, error)
            await asyncio.sleep(SILENCE_SECONDS)
        else:
            self.workers = (*self.workers, worker := Worker(number, channel))
            self._adjust()
            fate = await worker.watch()
            if not worker.dismissed.is_set():
                log.error("worker %d on %s %s, and its partitions go on elsewhere", number, worker.node, fate)
            worker.give_up()
            await channel.end(is_lost=not worker.dismissed.is_set())
        del self._keepers[number]
        self._adjust()
