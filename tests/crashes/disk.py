"""A disk that fails at a chosen step, for servers that are forked from its template. It needs no root and no mount.

A *step* is a call that creates, writes, syncs, truncates, renames, links or unlinks a file of the data folder, whether
Python makes it or DuckDB. It is named like "fsync ./tailrace.duckdb.wal". disk.c counts all processes' steps.
"""

import ctypes
import enum
import mmap
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.templates import Template

_Text = ctypes.c_char * 512


class Fault(enum.IntEnum):
    NONE = 0
    ERROR = 1
    """The step fails with EIO."""
    BROKEN = 2
    """So do all later steps."""
    FULL = 3
    """From the step on, all that need room fail with ENOSPC, although the disk looks free."""
    KILL = 4
    """The process that takes the step gets SIGKILL."""


class _Control(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int) for name in ("fault", "first", "count", "failures")),
        *(("folder", _Text), ("only", _Text), ("steps", _Text * 4096)),
    )


class Disk:
    def __init__(self, scratch):
        library, control = scratch / "disk.so", scratch / "control"
        source = Path(__file__).with_suffix(".c")
        command = [sys.executable, "-m", "ziglang", "cc", "-shared", "-nostdlib", "-O1", source, "-o", library]
        caches = {"ZIG_GLOBAL_CACHE_DIR": str(scratch), "ZIG_LOCAL_CACHE_DIR": str(scratch)}
        subprocess.run(command, check=True, env=os.environ | caches)
        with control.open("w+b") as file:
            file.truncate(ctypes.sizeof(_Control))
            self._control = _Control.from_buffer(mmap.mmap(file.fileno(), 0))
        self.template = Template(settings={"LD_PRELOAD": str(library), "FAILING_DISK": str(control)})

    def close(self):
        self.template.close()

    @property
    def steps(self):
        """Those that were counted in the latest `failing`."""
        return [step.value.decode() for step in self._control.steps[: self._control.count]]

    @property
    def has_failed(self):
        return self._control.failures > 0

    @contextmanager
    def failing(self, folder, fault, step=0, only="*"):
        """Have the fault at the step with this number, from 0, among those whose names match the pattern `only`."""
        control = self._control
        control.fault, control.first, control.count, control.failures = fault, step, 0, 0
        control.only, control.folder = only.encode(), bytes(folder.resolve())
        try:
            yield
        finally:
            control.folder = b""
