"""The runtime's end of one actor."""

import asyncio
import itertools
import pkgutil
from contextlib import suppress
from typing import Any, TypeVar

import ray

from tailrace.cluster.orders import Heartbeat
from tailrace.cluster.remote.node import Node
from tailrace.cluster.remote.parcels import Functions, unwrap, wrap
from tailrace.ipc.budget import Budget
from tailrace.ipc.messages import Request
from tailrace.ipc.tasks import in_background

T = TypeVar("T")
# Each operator may have a call or two under way, and one that waits for its turn must not keep out an earlier one.
_MOST_CALLS = 100_000
# It is named and not imported, as a local worker's module is.
_ACTOR = ray.remote(pkgutil.resolve_name("tailrace.worker.actor:Actor"))


class ActorChannel:
    """The actor belongs to this process, so Ray ends it when this process ends in any way."""

    def __init__(self, node: Node, ended: asyncio.Event) -> None:
        self.node, self.pid, self.ended = node.name, 0, ended
        self._node = node
        self._actor = _ACTOR.options(max_restarts=0, max_concurrency=_MOST_CALLS, **node.placement).remote()
        self._turns = itertools.count()
        self._sent_bytes = self._received_bytes = 0
        self._calls: set[asyncio.Task[Any]] = set()

    @property
    def traffic(self) -> tuple[int, int]:
        return self._sent_bytes, self._received_bytes

    async def start(self, budget: Budget, functions: Functions | None) -> None:
        self.pid = await self._actor.start.remote(budget, functions)
        in_background(self._await_death())

    def request(self, message: Request[T]) -> "asyncio.Future[T]":
        parcel = wrap(message)
        self._sent_bytes += len(parcel)
        # A heartbeat need not wait for a large message that is still on its way.
        turn = None if isinstance(message, Heartbeat) else next(self._turns)
        call = asyncio.create_task(self._answer(self._actor.receive.remote(turn, parcel)))
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)
        return call

    async def end(self, is_lost: bool) -> None:
        """A paused node kills it on coming back. Whatever it says before that, no one listens."""
        for call in self._calls:
            call.cancel()
        self._node.workers.discard(self.ended)
        if is_lost:
            self._node.doubt()
        with suppress(ray.exceptions.RayError):
            await asyncio.to_thread(ray.kill, self._actor)

    async def _answer(self, reference: Any) -> Any:
        parcel = await reference
        self._received_bytes += len(parcel)
        return unwrap(parcel)

    async def _await_death(self) -> None:
        """Ray tells of a death only by failing a call, and an idle worker would have none."""
        with suppress(ray.exceptions.RayError):
            await self._actor.live.remote()
        self.ended.set()
