"""A worker on a Ray cluster. Its event loop only passes orders on, as a local worker's does."""

import asyncio
import os
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import pyarrow as pa

from tailrace.catalog.folder import OWNER_ONLY_UMASK
from tailrace.cluster.remote.parcels import Functions, unwrap, wrap
from tailrace.ipc.budget import Budget
from tailrace.ipc.imports import do_without_extras
from tailrace.ipc.process import set_up_process
from tailrace.kernels.primitives import Bytes
from tailrace.worker.site import new_host

# The shell leaves a grandchild, since Ray kills an actor's children. Its input ends when we do.
_REMOVE_AT_END = 'exec 3<&0; (read -r _ <&3; rm -rf -- "$0") &'


class Actor:
    async def start(self, budget: Budget, functions: Functions | None) -> int:
        """The budget is this worker's alone. Return the id of its process."""
        do_without_extras()
        set_up_process("worker", logs_json=False)
        pa.set_memory_pool(pa.system_memory_pool())
        os.umask(OWNER_ONLY_UMASK)
        scratch = Path(tempfile.mkdtemp(prefix="tailrace-worker-"))
        # Ray ends an actor with no warning, so another process must remove its files.
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVE_AT_END, scratch], stdin=subprocess.PIPE, start_new_session=True
        )
        self._remover.wait()
        if functions:
            functions.write(scratch / "functions")
            os.chdir(scratch / "functions")
        self._host = new_host(scratch, budget, 1, functions.name if functions else None, generations=0)
        self._turns = defaultdict[int, asyncio.Event](asyncio.Event)
        self._turns[0].set()
        return os.getpid()

    async def receive(self, turn: int | None, parcel: Bytes) -> Bytes:
        """Ray keeps no order among the calls of an actor that takes several at once, so they are numbered."""
        if turn is not None:
            await self._turns[turn].wait()
            del self._turns[turn]
            self._turns[turn + 1].set()
        return wrap(await asyncio.wrap_future(self._host.receive(unwrap(parcel))))

    async def live(self) -> None:
        """Never return."""
        await asyncio.Event().wait()
