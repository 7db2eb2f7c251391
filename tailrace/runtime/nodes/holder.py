"""State that has snapshots: a task's own windows, or those that a stream's queries share."""

import time
from dataclasses import dataclass
from typing import Any

from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey


@dataclass(frozen=True)
class Saved:
    """The latest snapshot of some state: how far each of its sources had fed it, and when it was taken."""

    key: SnapshotKey
    fed: list[Offset]
    nbytes: int
    """Of what had no file yet."""
    taken: float


class StateHolder:
    sources: list[Source]
    saved: Saved | None = None
    """None if no snapshot and log could bring it back as it is."""
    unsaved_seconds = 0.0
    """How long its slow turns since then have taken, and so would take again in a recovery."""

    @property
    def fed(self) -> list[Offset]:
        raise NotImplementedError

    def save(self, key: SnapshotKey) -> Snapshot:
        snapshot = self._capture({"fed": self.fed})
        self.saved = Saved(key, self.fed, snapshot.unwritten_bytes, time.monotonic())
        self.unsaved_seconds = 0.0
        return snapshot

    def forget_snapshot(self) -> None:
        self.saved = None

    def _capture(self, facts: dict[str, Any]) -> Snapshot:
        raise NotImplementedError

    def _note_restored(self, key: SnapshotKey, snapshot: Snapshot) -> list[Offset]:
        """Return how far the snapshot was fed."""
        self.saved = Saved(key, fed_when_saved(snapshot), snapshot.unwritten_bytes, 0.0)
        return fed_when_saved(snapshot)


def fed_when_saved(snapshot: Snapshot) -> list[Offset]:
    return [Offset(*each) for each in snapshot.facts["fed"]]
