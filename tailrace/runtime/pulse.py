"""Whether the runtime's threads get on with their work. It is worked out when asked, so nothing runs while idle."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from tailrace.catalog.folder import DataFolder
from tailrace.ipc.messages import Health

_BRIEF_SECONDS = 1.0


class Pulse:
    """One thread's steps. Any other may read it."""

    def __init__(self) -> None:
        self._began: float | None = None
        self.is_saving = False
        """The step is the last checkpoint."""

    def begin(self) -> None:
        self._began = time.monotonic()

    def rest(self) -> None:
        self._began = None

    @property
    def seconds(self) -> float:
        """How long the present step has taken."""
        began = self._began
        return 0.0 if began is None else time.monotonic() - began


def health_of(engine: Pulse, writer: Pulse, folder: DataFolder) -> Health:
    """A long step makes progress for as long as it writes to the data folder, and the engine may be waiting for it."""
    stalls = {"writer": writer.seconds, "engine": engine.seconds}
    if max(stalls.values()) > _BRIEF_SECONDS and (stalls["writer"] or engine.is_saving):
        skipped = {str(folder.scratch), str(folder.queues)}
        unwritten = time.time() - max(_times_of_change(str(folder.path), skipped), default=0.0)
        stalls = {name: min(seconds, unwritten) for name, seconds in stalls.items()}
    return Health(stalls, engine.is_saving)


def _times_of_change(path: str, skipped: set[str]) -> Iterator[float]:
    with suppress(OSError), os.scandir(path) as entries:
        for entry in (each for each in entries if each.path not in skipped):
            with suppress(OSError):
                yield entry.stat().st_mtime
                if entry.is_dir(follow_symlinks=False):
                    yield from _times_of_change(entry.path, skipped)
