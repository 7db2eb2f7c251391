"""What a Kafka source has read of one partition, and has not yet given to its stream."""

from collections import deque
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.connectors.kafka.position import Bookmark
from tailrace.connectors.messages.entries import MESSAGE


class Goal(NamedTuple):
    """Once the partition has been read up to `end`, it has nothing more that is older than `settled_time`."""

    end: int
    settled_time: int


class Partition:
    """Its entries have their message's offset as its number."""

    def __init__(self, start: Bookmark) -> None:
        self.goal: Goal | None = None
        self.is_paused = False
        self.silent_seconds = 0.0
        """How long the source has waited in vain for messages that the partition has."""
        self.held_bytes = 0
        self._held: deque[tuple[pa.Table, int]] = deque()
        """Tables of whole messages, each with its size."""
        self._taken = 0
        """How many entries of the first table are gone."""
        self._unread = start

    @property
    def next_offset(self) -> int:
        return self._unread.offset

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    @property
    def bookmark(self) -> Bookmark:
        if not self._held:
            return self._unread
        offsets = self._held[0][0][MESSAGE].to_numpy()
        offset = int(offsets[self._taken])
        return Bookmark(offset, self._taken - int(np.searchsorted(offsets, offset)))

    def hold(self, entries: pa.Table) -> int:
        """Return how many of the first entries are passed over, since the stream had them before the last start."""
        offsets = entries[MESSAGE].to_numpy()
        known = min(self._unread.entries, int(np.searchsorted(offsets, self._unread.offset, side="right")))
        if known < len(entries):
            self._held.append((entries, entries.nbytes))
            self.held_bytes += entries.nbytes
            self._taken += known
        return known

    def read_up_to(self, offset: int) -> None:
        """Offsets have gaps, where a transaction ended or compaction removed a message."""
        if offset > self._unread.offset:
            self._unread = Bookmark(offset)
            self.silent_seconds = 0.0

    def take(self, count: int) -> list[pa.Table]:
        parts = []
        while count:
            entries, size = self._held[0]
            parts.append(entries.slice(self._taken, count))
            count -= len(parts[-1])
            self._taken += len(parts[-1])
            if self._taken == len(entries):
                self._held.popleft()
                self.held_bytes -= size
                self._taken = 0
        return parts
