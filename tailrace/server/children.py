"""Starting the runtime, ingress and egress processes, with the links between them."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace

from tailrace.ipc.link import LinkEnd, create_link
from tailrace.ipc.process import Assignment, hand_over

_ROWS, _WORDS = 4 << 20, 256 << 10
# For each pair, the ring sizes there and back. Together they take 21.25 MiB.
_TO_SERVER = {"runtime": (_ROWS, _ROWS), "ingress": (_ROWS, _WORDS), "egress": (_WORDS, _WORDS)}
_TO_RUNTIME = {"ingress": (_ROWS, _WORDS), "egress": (_WORDS, _ROWS)}
_EXIT_PATIENCE = 30.0
# Left alone, glibc returns each batch's memory to the kernel and faults it in again: an eighth of ingress's time.
# Arrow's own allocator does that too, with huge pages that must each be zeroed.
_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


class Children:
    """A child dies with the thread that started it, so this is for the main one.

    The ports stay open while a child is replaced.
    """

    def __init__(self, common: Assignment, lock: int, listeners: dict[str, socket.socket]) -> None:
        self._common = common
        self._lock = lock
        self._listeners = listeners
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._to_runtime: socket.socket | None = None

    def start(self, role: str) -> LinkEnd:
        """Start a child whose predecessor has ended, and return the server's end of its link."""
        own, theirs = create_link(*_TO_SERVER[role])
        links = {"server": theirs}
        if role == "runtime":
            if self._to_runtime:
                self._to_runtime.close()
            self._to_runtime, far = socket.socketpair()
            listener = far.detach()
        else:
            links["runtime"], runtimes = create_link(*_TO_RUNTIME[role])
            assert self._to_runtime
            # If the runtime has died too, the child finds its link closed.
            with suppress(ConnectionError):
                hand_over(self._to_runtime, role, runtimes)
            _close(runtimes)
            listener = os.dup(self._listeners[role].fileno())
        given = [listener, *(descriptor for end in links.values() for descriptor in end)]
        assignment = replace(self._common, links=links, listener=listener)
        self._processes[role] = subprocess.Popen(
            # -P keeps the working directory off the import path.
            [sys.executable, "-P", "-m", f"tailrace.{role}", json.dumps(asdict(assignment))],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=_ALLOCATOR | {name: value for name, value in os.environ.items() if name != "TAILRACE_PASSWORD"},
            # The folder stays locked for as long as the process that writes to it lives.
            pass_fds=[*given, self._lock] if role == "runtime" else given,
            # A terminal's Ctrl-C is for the supervisor, which stops the children in order.
            process_group=0,
        )
        _close(given)
        return own

    async def reap(self, role: str, patience: float = _EXIT_PATIENCE) -> int:
        """Wait for a child to end, kill it if it does not, and return its status."""
        process = self._processes[role]
        try:
            await asyncio.to_thread(process.wait, patience)
        except subprocess.TimeoutExpired:
            process.kill()
        if process.stdin:
            process.stdin.close()
        return await asyncio.to_thread(process.wait)

    def process_ids(self) -> dict[str, int]:
        return {"server": os.getpid(), **{role: process.pid for role, process in self._processes.items()}}

    def close_ports(self) -> None:
        for role in _TO_RUNTIME:
            self._listeners[role].close()

    def end(self, role: str) -> None:
        """Kill one, and leave it to be reaped."""
        self._processes[role].kill()

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()


def _close(descriptors: Iterable[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
