"""Which files of spilled runs a view's stored state has, and which entries of each."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import cast

from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.storage.snapshots import RUNS_PART, SnapshotKey, UnusableSnapshotError
from tailrace.runtime.storage.spill_files import SpillFile
from tailrace.state.filed_run import DamagedRunError, FiledRun, RunFile, new_origin
from tailrace.state.row_trace import RowTrace

Entries = dict[str, list[tuple[str, int, int]]]
"""For each trace that has files: the part of each one's SnapshotKey, and where its entries start and end."""


class Manifest:
    def __init__(self, node: str, entries: Entries, services: Services) -> None:
        self.entries = entries
        self._node, self._services = node, services
        self._parts: dict[RunFile, str] = {}

    def open(self, path: Path, part: str, low: int, high: int) -> FiledRun:
        """Read no more than the file's directory."""
        if not path.exists():
            raise UnusableSnapshotError("is missing")
        try:
            source = RunFile(self._services.spill_files.adopt(path), self._services.spill_files)
        except DamagedRunError:
            raise UnusableSnapshotError("is damaged (its directory has a wrong checksum)") from None
        self._parts[source] = part
        return FiledRun(source, low, high, new_origin())

    def save(self, traces: Mapping[str, RowTrace]) -> None:
        """Have the next commit name the files that these have, and no others."""
        filed = {name: runs for name, trace in traces.items() if (runs := trace.filed)}
        parts: dict[RunFile, str] = {}
        for source in dict.fromkeys(run.source for runs in filed.values() for run in runs):
            parts[source] = self._parts.get(source) or self._keep(source)
        for part in {part for entries in self.entries.values() for part, _, _ in entries}.difference(parts.values()):
            self._services.writer.keep(SnapshotKey(self._node, part), None)
        self._parts = parts
        self.entries = {name: [(parts[run.source], run.low, run.high) for run in runs] for name, runs in filed.items()}

    def _keep(self, source: RunFile) -> str:
        part = f"{RUNS_PART}.{uuid.uuid4().hex[:12]}"
        self._services.writer.keep(SnapshotKey(self._node, part), cast(SpillFile, source.file))
        return part
