"""Workers that are the runtime's child processes."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from tailrace.catalog.folder import DataFolder
from tailrace.cluster.orders import Heartbeat
from tailrace.ipc.link import Link, create_link
from tailrace.ipc.messages import Request
from tailrace.ipc.process import Assignment

T = TypeVar("T")
_RING_BYTES = 4 << 20
_START_SECONDS = 60.0
# About what a worker takes with nothing to do.
_BARE_BYTES = 96 << 20


class _Child:
    def __init__(self, process: "subprocess.Popen[bytes]", link: Link, scratch: Path) -> None:
        self.node, self.pid, self.ended = socket.gethostname(), process.pid, asyncio.Event()
        self._process, self._link, self._scratch = process, link, scratch
        self._closing = asyncio.ensure_future(link.closed.wait())
        self._closing.add_done_callback(lambda _: self.ended.set())

    @property
    def traffic(self) -> tuple[int, int]:
        return self._link.traffic

    def request(self, message: Request[T]) -> "asyncio.Future[T]":
        return self._link.request(message)

    async def end(self, is_lost: bool) -> None:
        self._process.kill()
        self._link.close()
        if self._process.stdin:
            self._process.stdin.close()
        await asyncio.to_thread(self._process.wait)
        await asyncio.to_thread(shutil.rmtree, self._scratch, ignore_errors=True)


class LocalLauncher:
    """A child dies with the thread that started it, and the pool's lasts as long as the runtime."""

    def __init__(self, assignment: Assignment) -> None:
        self.offered = os.cpu_count() or 1
        self.most = max(assignment.workers, assignment.budget.total // 2 // _BARE_BYTES)
        self._assignment = assignment
        self._scratch = DataFolder(Path(assignment.data)).workers
        # The workers of a runtime that has crashed have left theirs.
        shutil.rmtree(self._scratch, ignore_errors=True)

    async def watch(self, on_change: Callable[[], None]) -> None:
        pass

    async def launch(self, among: int) -> _Child:
        own, theirs = create_link(_RING_BYTES, _RING_BYTES)
        assignment = replace(self._assignment, links={"runtime": theirs}, listener=-1, workers=among)
        # -P keeps the working directory off the import path.
        command = [sys.executable, "-P", "-m", "tailrace.worker", json.dumps(asdict(assignment))]
        try:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, pass_fds=theirs)
        except OSError:
            for descriptor in own:
                os.close(descriptor)
            raise
        finally:
            for descriptor in theirs:
                os.close(descriptor)
        child = _Child(process, await Link.open(own, lambda _: None), self._scratch / str(process.pid))
        try:
            await asyncio.wait_for(child.request(Heartbeat()), _START_SECONDS)
        except BaseException:
            await child.end(is_lost=True)
            raise
        return child
