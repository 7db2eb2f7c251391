"""Holding all of a process's unread results together to its share of memory and disk."""

from typing import Protocol
from weakref import WeakSet

from tailrace.ipc.budget import Budget
from tailrace.ipc.spool import Spool, SpoolFullError
from tailrace.model.sizes import format_size

# The spools are added up this many times while they grow by a share, which they can therefore pass by one such step.
_STEPS = 16


class Reader(Protocol):
    spool: Spool

    def give_way(self, cause: str) -> None:
        """End its query, and discard its rows."""


class SpoolShare:
    """Past the share of memory, the largest spools move to disk. Past that of disk, their readers give way."""

    def __init__(self, budget: Budget) -> None:
        self._memory_bytes, self._file_bytes = budget.spools, budget.spool_files
        self.readers = WeakSet[Reader]()
        self._added_bytes = 0
        self.is_crowded = False
        """Half of the disk's share is taken, so rows that can wait elsewhere should."""

    def note_added(self, size: int) -> None:
        self._added_bytes += size
        if self._added_bytes > min(self._memory_bytes, self._file_bytes) // _STEPS:
            self._added_bytes = 0
            self._bound_memory()
            self._bound_files()

    def _bound_memory(self) -> None:
        readers = sorted(self.readers, key=lambda each: each.spool.held_bytes)
        held = sum(each.spool.held_bytes for each in readers)
        while held > self._memory_bytes:
            largest = readers.pop()
            held -= largest.spool.held_bytes
            try:
                largest.spool.move_to_disk()
            except SpoolFullError as full:
                largest.give_way(str(full))

    def _bound_files(self) -> None:
        readers = sorted(self.readers, key=lambda each: each.spool.spilled_bytes)
        spilled = sum(each.spool.spilled_bytes for each in readers)
        while spilled > self._file_bytes:
            largest = readers.pop()
            spilled -= largest.spool.spilled_bytes
            largest.give_way(f"all unread results take more than {format_size(self._file_bytes)}, and it had the most")
        self.is_crowded = spilled > self._file_bytes // 2
