"""Starting the runtime, ingress and egress processes, with the links between them."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

from tailrace.ipc.link import LinkEnd, create_link
from tailrace.ipc.process import Assignment

ROLES = ("runtime", "ingress", "egress")
_ROWS, _WORDS = 4 << 20, 256 << 10
# For each pair, the ring sizes there and back. Together they take 17.5 MiB.
_LINKS = {
    ("server", "runtime"): (_ROWS, _ROWS),
    ("ingress", "runtime"): (_ROWS, _WORDS),
    ("egress", "runtime"): (_WORDS, _ROWS),
    ("server", "ingress"): (_WORDS, _WORDS),
    ("server", "egress"): (_WORDS, _WORDS),
}
_EXIT_PATIENCE = 30.0
# Left alone, glibc returns each batch's memory to the kernel and faults it in again: an eighth of ingress's time.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(8 << 20), "MALLOC_TRIM_THRESHOLD_": str(16 << 20)}


class Children:
    """`ends` are the server's own ends of its links. A child exits by itself when the server is gone."""

    def __init__(self, data: Path, lock: int, listeners: dict[str, socket.socket], functions: str | None) -> None:
        ends: dict[str, dict[str, LinkEnd]] = {role: {} for role in ("server", *ROLES)}
        for (near, far), sizes in _LINKS.items():
            ends[near][far], ends[far][near] = create_link(*sizes)
        self.ends = ends["server"]
        self._processes = {}
        for role in ROLES:
            listener = listeners[role].detach() if role in listeners else None
            given = [descriptor for end in ends[role].values() for descriptor in end] + [listener] * bool(listener)
            descriptors = [descriptor for descriptor in given if descriptor is not None]
            self._processes[role] = subprocess.Popen(
                # -P keeps the working directory off the import path.
                [
                    sys.executable,
                    "-P",
                    "-m",
                    f"tailrace.{role}",
                    Assignment(str(data), ends[role], listener, functions).to_argument(),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=_ALLOCATOR | dict(os.environ),
                # The folder stays locked for as long as the process that writes to it lives.
                pass_fds=descriptors + [lock] * (role == "runtime"),
                # A terminal's Ctrl-C is for the supervisor, which stops the children in order.
                process_group=0,
            )
            for descriptor in descriptors:
                os.close(descriptor)

    async def fate(self, role: str) -> str:
        """Say how a child ended. Its link has closed."""
        status = await asyncio.to_thread(self._wait, role)
        return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"

    async def join(self) -> bool:
        """Wait for all to end, and return whether they ended well."""
        return not any([await asyncio.to_thread(self._wait, role) for role in ROLES])

    def kill(self) -> None:
        for process in self._processes.values():
            process.kill()
            process.wait()

    def _wait(self, role: str) -> int:
        process = self._processes[role]
        try:
            return process.wait(_EXIT_PATIENCE)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()
