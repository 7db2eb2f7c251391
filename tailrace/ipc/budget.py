"""The server's memory budget: where it comes from, and how it is divided among the processes' uses."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tailrace.model.sizes import LEAST_MEMORY

_MB = 1 << 20
# A cache fills whatever it is given. The system's own cache has the files too, so larger ones gain little.
_USUAL_CACHE_BYTES = 512_000_000
_USUAL_STATE_BYTES = 1 << 30
_SPOOL_BYTES, _SPOOL_FILE_BYTES = 64 << 20, 2 << 30
# About what the processes take with nothing to do.
_BARE_BYTES = 256 << 20


@dataclass(frozen=True)
class Budget:
    """In bytes. The shares are ceilings that are seldom reached together, so they add up to more than the total."""

    total: int
    """For all processes together."""
    cache: int
    """The database file's pages."""
    work: int
    """What statements that use the file sort, group and join, before they spill. Keys' indexes get as much again."""
    private: int
    """The ticks of queries that read no table."""
    state: int
    """The part of all standing queries' state that stays in memory."""
    spools: int
    """The unread results that the server keeps in memory, and so does egress."""
    spool_files: int
    """Those that each of the two keeps on disk."""

    @property
    def reserve(self) -> int:
        """The end of the total, which no one-time statement may take."""
        return self.total // 8

    @property
    def out_of_reach(self) -> int:
        """A limit for DuckDB that only a watchdog that has failed would let it meet."""
        return 2 * self.total


def divide(limit: int | None, state: int | None = None, spool_files: int | None = None) -> Budget:
    """With no limit, the total is three quarters of what the machine has, and the caches stay small.

    >>> budget = divide(8 << 30)
    >>> budget.cache >> 30, budget.state >> 30
    (2, 2)
    """
    total = limit or max(LEAST_MEMORY, available_bytes() * 3 // 4 // _MB * _MB)
    quarter = total // 4
    return Budget(
        total,
        cache=quarter if limit else min(quarter, _USUAL_CACHE_BYTES),
        work=(total - _BARE_BYTES) // 2,
        private=total // 2,
        state=state or (quarter if limit else min(quarter, _USUAL_STATE_BYTES)),
        spools=min(total // 32, _SPOOL_BYTES),
        spool_files=spool_files or _SPOOL_FILE_BYTES,
    )


def available_bytes(root: Path = Path("/")) -> int:
    """Return the machine's memory, or the lowest limit of this process's cgroup and those above it."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files(root):
        # A cgroup with no limit says "max", and those above a container's own are hidden from it.
        with suppress(OSError, ValueError):
            limits.append(int(file.read_text()))
    return min(limits)


def _limit_files(root: Path) -> list[Path]:
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return []
    mount = root / "sys/fs/cgroup"
    files = []
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:
                files += [mount / group / "memory.max", mount / group / "memory.high"]
            elif "memory" in controllers.split(","):
                files.append(mount / "memory" / group / "memory.limit_in_bytes")
    return files
