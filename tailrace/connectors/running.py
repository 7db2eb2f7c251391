"""Keeping a process's connectors running, each in a task that starts it again whenever it fails."""

import asyncio
import copy
import importlib
import logging
import time
from collections.abc import Awaitable, Callable
from types import ModuleType

from tailrace.connectors.interface import ConnectorError
from tailrace.ipc.link import Link
from tailrace.ipc.messages import ConnectorNews, GetPosition, Heartbeat, Move, Rows, RunConnectors
from tailrace.ipc.tasks import first_of
from tailrace.model.connectors import KINDS, Job, Position
from tailrace.model.errors import SqlError, one_line
from tailrace.model.feeds import MAX_RAW_CHARACTERS

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_DRAIN_SECONDS = 5.0


class Run:
    """One connector's position and state, as the runtime knows them."""

    def __init__(self, job: Job, runtime: Link) -> None:
        self.job = job
        self.position: Position | None = None
        self.started = asyncio.Event()
        """A sink will miss no row from now on."""
        self.stopping = asyncio.Event()
        self._runtime = runtime
        self._pause = _FIRST_PAUSE
        self._state = "starting"
        self._error: tuple[str, int] | None = None
        self._told: ConnectorNews | None = None

    async def module(self) -> ModuleType:
        name = f"tailrace.connectors.{KINDS[self.job.url.scheme].module}"
        return await asyncio.to_thread(importlib.import_module, name)

    async def load(self) -> None:
        self.position = await self._runtime.request(GetPosition(self.job.stream.oid, self.job.connector.oid))
        self._tell()

    async def move(self, position: Position | None, parts: list[Rows | Heartbeat] | None = None) -> None:
        """Return once the position, these rows, and all that the stream has released so far are committed."""
        position = copy.deepcopy(position)
        await self._runtime.request(
            Move(self.job.stream.oid, self.job.connector.oid, self.position, position, parts or [])
        )
        self.position = position
        self._tell()

    def works(self, has_moved_rows: bool) -> None:
        self._state, self._pause = "running", _FIRST_PAUSE if has_moved_rows else self._pause
        self._tell()

    def note(self, error: str) -> None:
        text = one_line(self.job.without_secrets(error))[:MAX_RAW_CHARACTERS]
        if not self._error or self._error[0] != text:
            log.warning("%s %r: %s", self.job.connector.kind, str(self.job.connector.name), text)
        self._error = text, time.time_ns() // 1000
        self._tell()

    async def keep_trying(self, attempt: Callable[[], Awaitable[None]]) -> None:
        while not self.stopping.is_set():
            try:
                return await attempt()
            except Exception as error:
                self._state = "retrying"
                self.note(_described(error))
                self.started.set()
            await first_of(self.stopping, timeout=self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return None

    def _tell(self) -> None:
        job, shown = self.job, self.position and self.position.get("shown")
        row = (
            str(job.connector.name),
            job.connector.kind,
            str(job.stream.name),
            str(job.url),
            self._state,
            shown or None,
        )
        if (news := ConnectorNews(job.connector.oid, (*row, *(self._error or (None, None))))) != self._told:
            self._told = news
            self._runtime.send(news)


class Connectors:
    def __init__(self, runtime: Link, work: Callable[[Run], Awaitable[None]]) -> None:
        self._runtime = runtime
        self._work = work
        self._running: dict[int, tuple[Run, asyncio.Future[None]]] = {}

    async def adjust(self, wanted: RunConnectors) -> None:
        """Return once those that are not wanted have stopped, and the new ones have started."""
        jobs = {job.connector.oid: job for job in wanted.jobs}
        going = {oid: each for oid, each in self._running.items() if oid not in jobs or oid in wanted.afresh}
        for run, _ in going.values():
            run.stopping.set()
        if going and wanted.drain:
            await asyncio.wait([task for _, task in going.values()], timeout=_DRAIN_SECONDS)
        for oid, (_, task) in going.items():
            task.cancel()
            await asyncio.wait([task])
            del self._running[oid]
            self._runtime.send(ConnectorNews(oid, None))
        for oid in sorted(jobs.keys() - self._running.keys()):
            run = Run(jobs[oid], self._runtime)
            self._running[oid] = run, asyncio.ensure_future(self._work(run))
            await run.started.wait()


def _described(error: Exception) -> str:
    if isinstance(error, SqlError):
        return error.as_line()
    if isinstance(error, TimeoutError):
        return "the other end did not answer in time"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = str(error).partition("\nLINE ")[0].replace("\n", " ")
    return text if text and (isinstance(error, ConnectorError) or " " in text) else repr(error)
