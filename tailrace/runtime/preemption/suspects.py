"""Finding the query that crashes the runtime, so that a start can set it aside.

A file in memory says which queries are at work, and so outlives a crash. Each start reads it, and gives those a strike.
A crash is a fatal signal, or a kill by a system that is out of memory. Any other kill is no query's fault.
"""

import faulthandler
import json
import logging
import mmap
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

log = logging.getLogger(__name__)

_SLOTS = 512
_GUILTY, _SUSPECT = 3, 2
FORGOTTEN_SECONDS = 600


class Suspects:
    """A query is known by the oid of what it fills. Those that share a step are known by their stream's, negated."""

    def __init__(self) -> None:
        self._slots = memoryview(bytearray(8 * _SLOTS)).cast("q")
        self._free = list(range(_SLOTS))
        self._strikes = Counter[int]()

    @property
    def guilty(self) -> list[int]:
        return [oid for oid, strikes in self._strikes.items() if oid > 0 and strikes >= _GUILTY]

    def has_suspects_on(self, stream: int) -> bool:
        """Then its queries must each take turns of their own, which shows the one at fault."""
        return self._strikes[-stream] >= _SUSPECT

    def open(self, folder: Path) -> None:
        """Judge how the last run ended, and watch this one. A full disk must not keep the server from starting."""
        try:
            folder.mkdir(exist_ok=True)
            self._judge(folder / "at_work", folder / "fault", folder / "strikes")
            faulthandler.enable((folder / "fault").open("w"))
            with (folder / "at_work").open("w+b") as file:
                file.write(bytes(self._slots))
                file.flush()
                self._slots = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        except OSError as error:
            log.warning("a query that crashes the runtime cannot be found out: %s", error.strerror)

    def enter(self, oid: int) -> int | None:
        """Return what to `leave`."""
        if not (oid and self._free):
            return None
        self._slots[slot := self._free.pop()] = oid
        return slot

    def leave(self, slot: int | None) -> None:
        if slot is not None:
            self._slots[slot] = 0
            self._free.append(slot)

    def _judge(self, at_work: Path, fault: Path, record: Path) -> None:
        kills = _kills_for_memory()
        with suppress(FileNotFoundError, ValueError, TypeError):
            before, trace = json.loads(record.read_text()), fault.read_text(errors="replace")
            if trace:
                log.error("the last run crashed: %s", trace)
            if time.time() - record.stat().st_mtime < FORGOTTEN_SECONDS:
                self._strikes.update({int(oid): count for oid, count in before["strikes"].items()})
            if trace or kills > before["kills"]:
                self._strikes.update(set(memoryview(at_work.read_bytes()).cast("q").tolist()) - {0})
            else:
                self._strikes.clear()
        strikes = {oid: count for oid, count in self._strikes.items() if oid not in self.guilty}
        record.write_text(json.dumps({"strikes": strikes, "kills": kills}))


def _kills_for_memory() -> int:
    """Return how many processes the system has killed for want of memory, where it tells."""
    with suppress(OSError):
        return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines())).get("oom_kill", 0))
    return 0


SUSPECTS = Suspects()
