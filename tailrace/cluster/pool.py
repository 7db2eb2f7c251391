"""Keeping the workers alive. A thread of its own talks to them, so the engine never waits for a socket or a ring."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from weakref import WeakSet

import uvloop

from tailrace.cluster.orders import Heartbeat
from tailrace.ipc.messages import Request
from tailrace.ipc.tasks import first_of, in_background

if TYPE_CHECKING:
    from tailrace.cluster.partitions import Partitions

log = logging.getLogger(__name__)

T = TypeVar("T")
SILENCE_SECONDS = 4.0
"""A worker that has work and answers no heartbeat for this long is given up."""
_HEARTBEAT_SECONDS = 0.5
_LEAST_PARTITIONS, _PARTITIONS_FOR_A_WORKER = 8, 4


class WorkerLostError(Exception):
    pass


class Channel(Protocol):
    """To one worker, which is ready. All of it is for the pool's thread."""

    node: str
    pid: int
    ended: asyncio.Event

    def request(self, message: Request[T]) -> "asyncio.Future[T]":
        """Messages arrive in the order of the calls. Any failure of the future means that the worker is lost."""

    async def end(self) -> None:
        """Kill it. One that cannot be reached is at least never heard again."""


class Launcher(Protocol):
    async def launch(self) -> Channel:
        """Raise if no worker can be had now."""


class Worker:
    """One process. Its successor has the same `number`."""

    def __init__(self, number: int, channel: Channel) -> None:
        self.number, self.node, self.pid = number, channel.node, channel.pid
        self.is_lost = False
        self.is_leaving = False
        """It is to end once its partitions have moved."""
        self.cpu_seconds = 0.0
        self._channel = channel
        self._loop = asyncio.get_running_loop()
        self._unanswered: dict[Future[Any], float] = {}
        """Each with the silence that it tolerates."""
        self._has_work = asyncio.Event()

    def request(self, message: Request[T], patience: float = SILENCE_SECONDS) -> Future[T]:
        """For any thread. It fails only with WorkerLostError."""
        answer: Future[T] = Future()
        self._loop.call_soon_threadsafe(self._send, message, answer, patience)
        return answer

    async def watch(self, dismissed: asyncio.Event) -> str:
        """Return how it was lost. While it has no work it gets no heartbeat, so an idle server stays idle."""
        ended = self._channel.ended
        while not (ended.is_set() or dismissed.is_set()):
            if not self._unanswered:
                self._has_work.clear()
                await first_of(self._has_work, ended, dismissed)
            await first_of(ended, dismissed, timeout=_HEARTBEAT_SECONDS)
            if self._unanswered and not ended.is_set():
                patience, beat = max(self._unanswered.values()), self._channel.request(Heartbeat())
                beat.add_done_callback(self._note_failure)
                if not (await asyncio.wait([beat], timeout=patience))[0]:
                    return f"has not answered for {patience:g} s"
        return "has ended"

    def give_up(self) -> None:
        self.is_lost = True
        for answer in self._unanswered:
            answer.set_exception(WorkerLostError())
        self._unanswered.clear()

    def _send(self, message: Request[T], answer: Future[T], patience: float) -> None:
        def pass_on(reply: "asyncio.Future[T]") -> None:
            if not self._note_failure(reply) and self._unanswered.pop(answer, None) is not None:
                answer.set_result(reply.result())

        if self.is_lost:
            answer.set_exception(WorkerLostError())
            return
        try:
            self._channel.request(message).add_done_callback(pass_on)
        except Exception as error:
            # It could not be pickled, which is our fault and not the worker's.
            answer.set_exception(error)
            return
        self._unanswered[answer] = patience
        self._has_work.set()

    def _note_failure(self, reply: "asyncio.Future[Any]") -> bool:
        if has_failed := reply.cancelled() or reply.exception() is not None:
            self._channel.ended.set()
        return has_failed


class Pool:
    """With a `size` of 1, nothing new is partitioned, and a worker starts only if stored partitions need one.

    `wait` blocks the engine until a future is done, or has it do other work meanwhile.
    """

    def __init__(self, launcher: Launcher, size: int, wait: Callable[[Future[Any]], None]) -> None:
        self.size, self.wait = size, wait
        self.workers: tuple[Worker, ...] = ()
        """Those that are ready. Any thread may read this."""
        self.operators: WeakSet[Partitions] = WeakSet()
        self._launcher = launcher
        self._loop: asyncio.AbstractEventLoop | None = None
        self._dismissals: dict[int, asyncio.Event] = {}
        self._changed: Future[None] = Future()
        if size > 1:
            self._start()

    @property
    def partition_count(self) -> int:
        """For a new operator. Each partition has a fixed cost for a call, but too few cannot even out skew."""
        if self.size == 1:
            return 1
        return max(_LEAST_PARTITIONS, 1 << (_PARTITIONS_FOR_A_WORKER * self.size - 1).bit_length())

    def available(self) -> list[Worker]:
        """Return the workers that take partitions, once there is any."""
        self._start()
        while True:
            changed = self._changed
            if ready := [each for each in self.workers if not (each.is_lost or each.is_leaving)]:
                return ready
            self.wait(changed)

    def resize(self, size: int) -> None:
        """Workers that are too many are `is_leaving`, until they are dismissed."""
        self.size = size
        self._start().call_soon_threadsafe(self._adjust)

    def dismiss(self, worker: Worker) -> None:
        """Whatever partitions it still has go on as after its death."""
        self._start().call_soon_threadsafe(lambda: self._dismissals.pop(worker.number, asyncio.Event()).set())

    def _start(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            self._loop = uvloop.new_event_loop()
            self._loop.call_soon(self._adjust)
            threading.Thread(target=self._loop.run_forever, name="cluster", daemon=True).start()
        return self._loop

    def _adjust(self) -> None:
        for number in set(range(self.size)) - self._dismissals.keys():
            self._dismissals[number] = asyncio.Event()
            in_background(self._keep(number, self._dismissals[number]))
        self._publish(self.workers)

    async def _keep(self, number: int, dismissed: asyncio.Event) -> None:
        while not dismissed.is_set():
            try:
                channel = await self._launcher.launch()
            except Exception as error:
                log.error("worker %d cannot start: %s", number, error)
                await first_of(dismissed, timeout=SILENCE_SECONDS)
                continue
            self._publish((*self.workers, worker := Worker(number, channel)))
            fate = await worker.watch(dismissed)
            if not dismissed.is_set():
                log.error("worker %d %s; its partitions go on elsewhere, and it is replaced", number, fate)
            worker.give_up()
            self._publish(tuple(each for each in self.workers if each is not worker))
            in_background(channel.end())

    def _publish(self, workers: tuple[Worker, ...]) -> None:
        for worker in workers:
            worker.is_leaving = worker.number >= self.size
        self.workers = tuple(sorted(workers, key=lambda each: each.number))
        changed, self._changed = self._changed, Future()
        changed.set_result(None)
