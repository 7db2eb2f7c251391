"""Finding the query that crashes the runtime, so that a start can set it aside.

A file in memory says which queries are at work, and so outlives a crash. Each start reads it, and gives those a strike.
A kill leaves no trace of its cause, so it counts less, and only against a query that has not got past its first rows.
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
_CRASH, _KILL = 5, 3
_GUILTY, _SUSPECT = 15, 10
_FORGOTTEN_SECONDS = 600


class Suspects:
    """A query is known by the oid of what it fills. Those that share a step are known by their stream's, negated."""

    def __init__(self) -> None:
        self._slots = memoryview(bytearray(16 * _SLOTS)).cast("q")
        """Pairs of an oid, and whether its query has had rows since the start."""
        self._free = list(range(0, 2 * _SLOTS, 2))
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

    def enter(self, oid: int, has_had_rows: bool) -> int | None:
        """Return what to `leave`."""
        if not (oid and self._free):
            return None
        slot = self._free.pop()
        self._slots[slot], self._slots[slot + 1] = oid, has_had_rows
        return slot

    def leave(self, slot: int | None) -> None:
        if slot is not None:
            self._slots[slot] = 0
            self._free.append(slot)

    def _judge(self, at_work: Path, fault: Path, record: Path) -> None:
        slots, trace = [], ""
        with suppress(FileNotFoundError, ValueError, TypeError):
            slots, trace = memoryview(at_work.read_bytes()).cast("q").tolist(), fault.read_text(errors="replace")
            if time.time() - record.stat().st_mtime < _FORGOTTEN_SECONDS:
                self._strikes.update({int(oid): count for oid, count in json.loads(record.read_text()).items()})
        if trace:
            log.error("the last run crashed: %s", trace)
        struck = {
            oid for oid, had_rows in zip(slots[::2], slots[1::2], strict=False) if oid and (trace or not had_rows)
        }
        if not struck:
            self._strikes.clear()
        for oid in [each for each in self._strikes if not (trace or each in struck or self.has_suspects_on(-each))]:
            del self._strikes[oid]
        self._strikes.update(dict.fromkeys(struck, _CRASH if trace else _KILL))
        record.write_text(json.dumps({oid: count for oid, count in self._strikes.items() if oid not in self.guilty}))


SUSPECTS = Suspects()
