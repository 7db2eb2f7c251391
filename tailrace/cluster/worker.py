"""One worker as the runtime sees it, and what a way of starting workers must provide."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from tailrace.cluster.orders import Heartbeat
from tailrace.ipc.messages import Request
from tailrace.ipc.tasks import first_of

T = TypeVar("T")
SILENCE_SECONDS = 4.0
"""A worker that has work and answers no heartbeat for this long is given up."""
_HEARTBEAT_SECONDS = 0.5


class WorkerLostError(Exception):
    pass


class Channel(Protocol):
    """To one worker, which is ready. All of it is for the pool's thread."""

    node: str
    pid: int
    ended: asyncio.Event

    @property
    def traffic(self) -> tuple[int, int]:
        """The bytes that it has been sent, and those that have come from it. Any thread may ask."""

    def request(self, message: Request[T]) -> "asyncio.Future[T]":
        """Messages arrive in the order of the calls. Any failure of the future means that the worker is lost."""

    async def end(self, is_lost: bool) -> None:
        """Kill it. One that cannot be reached is at least never heard again."""


class Launcher(Protocol):
    most: int
    """The most workers that may be asked for."""

    @property
    def offered(self) -> int:
        """How many workers its machines have CPUs for. Any thread may ask."""

    async def watch(self, on_change: Callable[[], None]) -> None:
        """Tell of each change in what is `offered`."""

    async def launch(self, among: int) -> Channel:
        """Start one of so many workers. Raise if none can be had now."""


class Worker:
    """One process. Its successor has the same `number`."""

    def __init__(self, number: int, channel: Channel) -> None:
        self.number, self.node, self.pid = number, channel.node, channel.pid
        self.is_lost = False
        self.is_leaving = False
        """It is to end once its partitions have moved."""
        self.dismissed = asyncio.Event()
        self.cpu_seconds = 0.0
        self.moves = 0
        """How many partitions it has taken over from others."""
        self._channel = channel
        self._loop = asyncio.get_running_loop()
        self._unanswered: dict[Future[Any], float] = {}
        """Each with the silence that it tolerates."""
        self._has_work = asyncio.Event()

    @property
    def traffic(self) -> tuple[int, int]:
        return self._channel.traffic

    def request(self, message: Request[T], patience: float = SILENCE_SECONDS) -> Future[T]:
        """For any thread. It fails only with WorkerLostError."""
        answer: Future[T] = Future()
        self._loop.call_soon_threadsafe(self._send, message, answer, patience)
        return answer

    async def watch(self) -> str:
        """Return how it was lost. While it has no work it gets no heartbeat, so an idle server stays idle."""
        ended, dismissed = self._channel.ended, self.dismissed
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
