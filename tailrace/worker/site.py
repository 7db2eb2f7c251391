"""Setting a process up to hold partitions."""

import logging
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from tailrace.cluster.host import Host
from tailrace.duck.connection import Connection
from tailrace.duck.functions import load_functions
from tailrace.duck.own_functions import ROOM
from tailrace.ipc.budget import Budget
from tailrace.ipc.spool import Spool
from tailrace.model.errors import SqlError, disk_full
from tailrace.runtime.preemption.watchdog import WATCHDOG, Watch
from tailrace.runtime.storage.part_files import PartFiles
from tailrace.runtime.storage.spill_files import SpillFiles
from tailrace.state.parts import pager

log = logging.getLogger(__name__)

_RESERVED_BYTES = 256 << 20


def new_host(scratch: Path, budget: Budget, workers: int, functions: str | None, generations: int) -> Host:
    """So many workers share the budget, with all else below the process that is so many `generations` above this one.

    All that it writes is temporary.
    """

    def check_room(nbytes: int) -> None:
        if shutil.disk_usage(scratch).free < nbytes + _RESERVED_BYTES:
            raise disk_full()

    if functions:
        load_functions(functions)
    scratch.mkdir(parents=True, exist_ok=True)
    state_bytes = budget.state // workers
    files = SpillFiles(scratch / "state", lambda: state_bytes, check_room)
    files.fail = _fail
    pager.use(files, state_bytes, PartFiles(files, state_bytes, _fail).write)
    WATCHDOG.start(budget, None, generations)
    WATCHDOG.trim_pages, ROOM.claim = files.trim, WATCHDOG.claim
    # If the machine runs out of memory, Linux ends a worker before the runtime.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("900")
    # One hot key may need all that a query could have had in the runtime. The watchdog holds the sum to the budget.
    return Host(Connection.in_memory(budget.private), files, lambda: Spool(scratch), _guard)


def _guard(interrupt: Callable[[], None], query: Callable[[], object]) -> object:
    return WATCHDOG.run(Watch(interrupt), query)


def _fail(error: SqlError) -> NoReturn:
    """Its partitions go on elsewhere."""
    log.critical("%s", error)
    os._exit(1)
