"""A node of the cluster. Ray takes up to a minute to notice that one is dead or paused, so we ask it ourselves."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tailrace import __version__

log = logging.getLogger(__name__)

_DOUBT_SECONDS, _RETRY_SECONDS = 3.0, 5.0


def _version_task() -> Any:
    """A nested function travels whole, so it also runs on a node that has no Tailrace."""

    def version() -> str | None:
        try:
            import tailrace
        except ImportError:
            return None
        return getattr(tailrace, "__version__", None)

    return ray.remote(version)


_VERSION = _version_task()


class Node:
    """`listing` is its entry in `ray.nodes()`. But for `ask_version` and `judge`, it is for the pool's thread."""

    def __init__(self, listing: Mapping[str, Any]) -> None:
        self.name: str = listing["NodeName"]
        self.cpus = int(listing["Resources"].get("CPU", 0))
        self.memory_bytes = int(listing["Resources"].get("memory", 0))
        # We count the CPUs ourselves. A worker that was given up may hold on to what it had reserved.
        strategy = NodeAffinitySchedulingStrategy(listing["NodeID"], soft=False)
        self.placement = {"num_cpus": 0, "scheduling_strategy": strategy}
        self.is_trusted = self.is_alive = True
        self.workers: set[asyncio.Event] = set()
        """The event that ends each of its workers, those that are starting included."""
        self.on_change: Callable[[], None] = lambda: None
        self._greeting: asyncio.Task[None] | None = None
        self._doubted = 0.0

    @property
    def offered(self) -> int:
        """One that is in doubt keeps the workers that it has, and gets no more."""
        return self.cpus if self.is_trusted else len(self.workers)

    def ask_version(self) -> Any:
        return _VERSION.options(max_retries=0, **self.placement).remote()

    def judge(self, version: str | None) -> str | None:
        """Return why a node with this version can have no worker."""
        has = f"Tailrace {version}" if version else "no Tailrace"
        return None if version == __version__ else f"node {self.name} has {has}, and the server has {__version__}"

    async def answers(self, patience: float) -> bool:
        """Return whether it can take a worker. If it cannot say so in time, it is in doubt until it does."""
        if not (await asyncio.wait([self._greet()], timeout=patience))[0]:
            self.doubt()
        return self.is_trusted

    async def settle_doubt(self) -> None:
        """Give one that has just come into doubt a moment to answer."""
        if self._greeting and (left := self._doubted + _DOUBT_SECONDS - time.monotonic()) > 0:
            await asyncio.wait([self._greeting], timeout=left)

    def doubt(self) -> None:
        self._doubted = time.monotonic()
        self._trust(False)
        self._greet()

    def bury(self) -> None:
        self.is_alive = self.is_trusted = False
        for ended in self.workers:
            ended.set()

    def _greet(self) -> "asyncio.Task[None]":
        if self._greeting is None or self._greeting.done():
            self._greeting = asyncio.create_task(self._await_answer())
        return self._greeting

    async def _await_answer(self) -> None:
        while self.is_alive:
            try:
                fault = self.judge(await self.ask_version())
            except ray.exceptions.RayError:
                self._trust(False)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if fault:
                log.error("%s, so that node gets no workers", fault)
            self._trust(self.is_alive and not fault)
            return

    def _trust(self, is_trusted: bool) -> None:
        if is_trusted != self.is_trusted:
            self.is_trusted = is_trusted
            self.on_change()
