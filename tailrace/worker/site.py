"""Setting a process up to hold partitions."""

import logging
import os
import shutil
from pathlib import Path
from typing import NoReturn

from tailrace.cluster.host import Host
from tailrace.duck.connection import Connection
from tailrace.duck.functions import load_functions
from tailrace.ipc.budget import Budget
from tailrace.ipc.spool import Spool
from tailrace.model.errors import SqlError, disk_full
from tailrace.runtime.storage.part_files import PartFiles
from tailrace.runtime.storage.spill_files import SpillFiles
from tailrace.state.parts import pager

log = logging.getLogger(__name__)

_RESERVED_BYTES = 256 << 20


def new_host(scratch: Path, budget: Budget, workers: int, functions: str | None) -> Host:
    """The budget is that of so many workers together. All that it writes is temporary."""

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
    return Host(Connection.in_memory(budget.private // workers), files, lambda: Spool(scratch))


def _fail(error: SqlError) -> NoReturn:
    """Its partitions go on elsewhere."""
    log.critical("%s", error)
    os._exit(1)
