"""Asking the children whether they make progress, for /healthz and for a stop that must not wait for ever."""

import asyncio
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from tailrace.ipc.link import Link
from tailrace.ipc.messages import CheckHealth, Health

# A healthy child answers far sooner.
_ANSWER_SECONDS = 0.25


@dataclass(frozen=True)
class Stall:
    """For how long a `part` of a child has made no progress."""

    role: str
    part: str
    seconds: float

    def __str__(self) -> str:
        return f"the {self.role} process's {self.part} has made no progress for {self.seconds:.0f} s"


class Monitor:
    def __init__(self) -> None:
        self._asked = WeakKeyDictionary[Link, asyncio.Future[Health]]()
        self._asked_at = WeakKeyDictionary[Link, float]()
        self.is_saving = False
        """When it last answered, the runtime was at its last checkpoint."""

    async def stalls(self, links: Mapping[str, Link]) -> list[Stall]:
        """Return promptly, however stuck the children are. One that has not answered is not asked again."""
        for link in links.values():
            if link not in self._asked or self._asked[link].done():
                self._asked[link], self._asked_at[link] = link.request(CheckHealth()), time.monotonic()
                self._asked[link].add_done_callback(asyncio.Future.exception)
        answers = [(role, link, self._asked[link]) for role, link in links.items()]
        if answers:
            await asyncio.wait([answer for _, _, answer in answers], timeout=_ANSWER_SECONDS)
        stalls = []
        for role, link, answer in answers:
            if not answer.done():
                # Its other threads may still be sending.
                since = min(self._asked_at[link], link.unheard_since or math.inf)
                stalls.append(Stall(role, "event loop", time.monotonic() - since))
            elif not answer.exception():
                self.is_saving = answer.result().is_saving if role == "runtime" else self.is_saving
                stalls += [Stall(role, part, seconds) for part, seconds in answer.result().stalls.items()]
        return stalls
