"""How much memory the server takes, as the system counts it."""

import contextlib
import ctypes
import mmap
import time
from pathlib import Path

import psutil

# The libraries and rings that the processes share.
_SHARED_BYTES = 96 << 20
_OTHERS_SECONDS, _FAMILY_SECONDS = 0.1, 5.0
_MINOR_FAULTS = 7


class Resident:
    """Pages that are mapped from files do not count, since the system can take them back. Any thread may ask.

    The server is the process that is so many `generations` above this one, with all its descendants.
    """

    def __init__(self, generations: int = 1) -> None:
        self._own, self._generations = psutil.Process(), generations
        self._others: list[psutil.Process] = []
        self._others_bytes = 0
        self._listed = self._measured = -float("inf")

    def own_bytes(self) -> int:
        return _anonymous_bytes(self._own)

    def other_bytes(self) -> int:
        """Those of the supervisor and its other descendants, a moment ago."""
        now = time.monotonic()
        if now > self._listed + _FAMILY_SECONDS:
            self._listed = now
            with contextlib.suppress(psutil.Error):
                top = [self._own, *self._own.parents()][: self._generations + 1][-1]
                self._others = [each for each in (top, *top.children(recursive=True)) if each != self._own]
        if now > self._measured + _OTHERS_SECONDS:
            self._measured, self._others_bytes = now, sum(map(_anonymous_bytes, self._others))
        return self._others_bytes + _SHARED_BYTES


def touched_bytes(thread: int) -> int:
    """Return how much new memory a thread of this process has touched in its life, or 0 where nothing tells."""
    try:
        fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return 0
    return int(fields[_MINOR_FAULTS]) * mmap.PAGESIZE


def return_freed_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _anonymous_bytes(process: psutil.Process) -> int:
    try:
        memory = process.memory_info()
    except psutil.Error:
        return 0
    return int(memory.rss - getattr(memory, "shared", 0))
