"""Keeping a process's connectors running, each in a task that starts it again whenever it fails."""

import asyncio
import copy
import importlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Mapping
from types import ModuleType
from typing import Any

from tailrace.connectors.interface import ConnectorError
from tailrace.ipc.link import Link
from tailrace.ipc.messages import (
    ConnectorNews,
    FeedTable,
    GetPages,
    GetPosition,
    KeepPages,
    Move,
    MovePart,
    Request,
    RunConnectors,
)
from tailrace.ipc.tasks import first_of
from tailrace.model.connectors import PAGE_TEXTS, PAGES, Job, Position
from tailrace.model.definitions import SourceConnector, Table
from tailrace.model.errors import SqlError, one_line
from tailrace.model.feeds import MAX_RAW_CHARACTERS

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0


class Runner:
    """One connector's position and state, as the runtime knows them."""

    def __init__(self, job: Job, runtime: Link) -> None:
        self.job = job
        self.position: Position | None = None
        self.started = asyncio.Event()
        """It has its row in tcq_connectors."""
        self.stopping = asyncio.Event()
        self.drains = False
        """A sink is to deliver its backlog before it stops."""
        self.comes_back = False
        """It stops only to start again, or because the server does."""
        self._runtime = runtime
        self._pause = _FIRST_PAUSE
        self._state = "starting"
        self._error: tuple[str | None, int | None] = None, None
        """The last one, and its time."""
        self._told: ConnectorNews | None = None

    async def module(self) -> ModuleType:
        name = f"tailrace.connectors.{self.job.kind.module}"
        return await asyncio.to_thread(importlib.import_module, name)

    async def load(self) -> None:
        self.moved_to(await self._ask(GetPosition(self.job.stream.oid, self.job.connector.oid)))

    async def whole_position(self) -> Position | None:
        """Return it with its pages."""
        if not self.position or PAGES not in self.position:
            return self.position
        texts = await self._runtime.request(GetPages(self.job.connector.oid, range(*self.position[PAGES])))
        return self.position | {PAGE_TEXTS: texts}

    async def keep_pages(self, pages: Mapping[int, str]) -> None:
        """Store those that the next position names."""
        kept = range(*self.position[PAGES]) if self.position and PAGES in self.position else range(0)
        await self._runtime.request(KeepPages(self.job.connector.oid, kept, dict(pages)))

    async def move(self, position: Position | None, parts: list[MovePart], warning: str | None) -> None:
        """Return once a source's position is committed, with these rows and this warning."""
        connector, position = self.job.connector, copy.deepcopy(position)
        loss = None if warning is None else (f"source {connector.name}", self.shown(warning))
        await self._ask(Move(connector.stream, connector.oid, self.position, position, parts, loss))
        self.moved_to(position)
        if warning:
            self.note(warning)

    def tell_stream(self, message: Request[Any]) -> None:
        """Do not wait for the answer. The stream may be gone."""
        answer: asyncio.Future[Any] = self._runtime.request(message)
        answer.add_done_callback(asyncio.Future.exception)

    def moved_to(self, position: Position | None) -> None:
        self.position = position
        self._tell()

    async def stand_by(self) -> None:
        """Only show where it stands."""
        self._state = "paused" if self.job.connector.is_paused else "off"
        await self.keep_trying(self.load)

    def starts(self) -> None:
        self._state = "starting"
        self._tell()

    def fails(self, error: Exception) -> None:
        self._state = "stopped" if isinstance(error, ConnectorError) and error.pause == math.inf else "retrying"
        self.note(description_of(error))

    def works(self, has_moved_rows: bool) -> None:
        self._state, self._pause = "running", _FIRST_PAUSE if has_moved_rows else self._pause
        self._tell()

    def note(self, error: str) -> None:
        text = self.shown(error)
        if self._error[0] != text:
            log.warning("%s %r: %s", self.job.connector.kind, str(self.job.connector.name), text)
        self._error = text, time.time_ns() // 1000
        self._tell()

    async def keep_trying(self, attempt: Callable[[], Awaitable[None]]) -> None:
        while not self.stopping.is_set():
            try:
                return await attempt()
            except Exception as error:
                self.fails(error)
                asked = error.pause if isinstance(error, ConnectorError) else 0.0
            await first_of(self.stopping, timeout=None if asked == math.inf else max(self._pause, asked))
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return None

    def shown(self, text: str) -> str:
        return one_line(self.job.without_secrets(text).replace("\n", " "))[:MAX_RAW_CHARACTERS]

    def _ask(self, request: GetPosition | Move) -> Awaitable[Any]:
        if isinstance(table := self.job.stream, Table) and isinstance(self.job.connector, SourceConnector):
            return self._runtime.request(FeedTable(table, request))
        return self._runtime.request(request)

    def _tell(self) -> None:
        job, position = self.job, self.position or {}
        about = str(job.connector.name), job.connector.kind, str(job.stream.name), str(job.url)
        news = ConnectorNews(job.connector.oid, (*about, self._state, position.get("shown") or None, *self._error))
        if news != self._told:
            self._told = news
            self._runtime.send(news)
        self.started.set()


class Connectors:
    """One that is to stop gets `patience` seconds to do so by itself."""

    def __init__(self, runtime: Link, work: Callable[[Runner], Awaitable[None]], patience: float) -> None:
        self._runtime = runtime
        self._work = work
        self._patience = patience
        self._tasks: dict[Runner, asyncio.Future[None]] = {}

    async def adjust(self, wanted: RunConnectors) -> None:
        """Return once those that are not wanted have stopped, and the new ones have started."""
        jobs = {job.connector.oid: job for job in wanted.jobs}
        staying = {job.connector for oid, job in jobs.items() if oid not in wanted.afresh}
        going = [runner for runner in self._tasks if runner.job.connector not in staying]
        for runner in going:
            runner.drains, successor = wanted.drain, jobs.get(runner.job.connector.oid)
            runner.comes_back = wanted.drain or (successor is not None and not successor.connector.is_paused)
            runner.stopping.set()
        if going:
            await asyncio.wait([self._tasks[runner] for runner in going], timeout=self._patience)
        for runner in going:
            self._tasks[runner].cancel()
            await asyncio.wait([self._tasks[runner]])
            del self._tasks[runner]
            if (oid := runner.job.connector.oid) not in jobs:
                self._runtime.send(ConnectorNews(oid, None))
        for oid in sorted(jobs.keys() - {runner.job.connector.oid for runner in self._tasks}):
            runner = Runner(job := jobs[oid], self._runtime)
            self._tasks[runner] = asyncio.ensure_future(self._work(runner) if job.is_running else runner.stand_by())
            await runner.started.wait()


def description_of(error: Exception) -> str:
    if isinstance(error, SqlError):
        return error.as_line()
    if isinstance(error, TimeoutError):
        return "the other end did not answer in time"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = str(error).partition("\nLINE ")[0]
    return text if text and (isinstance(error, ConnectorError) or " " in text) else repr(error)
