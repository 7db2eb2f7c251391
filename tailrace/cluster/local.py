"""Workers that are the runtime's child processes."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from dataclasses import asdict, replace
from typing import TypeVar

from tailrace.cluster.orders import Heartbeat
from tailrace.ipc.link import Link, create_link
from tailrace.ipc.messages import Request
from tailrace.ipc.process import Assignment

T = TypeVar("T")
_RING_BYTES = 4 << 20
_START_SECONDS = 60.0


class _Child:
    def __init__(self, process: "subprocess.Popen[bytes]", link: Link) -> None:
        self.node, self.pid, self.ended = socket.gethostname(), process.pid, asyncio.Event()
        self._process, self._link = process, link
        self._closing = asyncio.ensure_future(link.closed.wait())
        self._closing.add_done_callback(lambda _: self.ended.set())

    def request(self, message: Request[T]) -> "asyncio.Future[T]":
        return self._link.request(message)

    async def end(self) -> None:
        self._process.kill()
        self._link.close()
        if self._process.stdin:
            self._process.stdin.close()
        await asyncio.to_thread(self._process.wait)


class LocalLauncher:
    """A child dies with the thread that started it, and the pool's lasts as long as the runtime."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment

    async def launch(self) -> _Child:
        own, theirs = create_link(_RING_BYTES, _RING_BYTES)
        assignment = replace(self._assignment, links={"runtime": theirs}, listener=-1)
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
        child = _Child(process, await Link.open(own, lambda _: None))
        try:
            await asyncio.wait_for(child.request(Heartbeat()), _START_SECONDS)
        except Exception:
            await child.end()
            raise
        return child
