"""A circuit's state in the database. It is committed with the view's rows, so recovery has nothing to compute.

The state is the sum of some runs, in any order. Those that a trace has spilled are files already, so a commit only
names them. For those in memory, it adds just the runs that its changes made:

    a few rows    go into the table RUNS
    many          go into a snapshot file, with all that RUNS has gathered
    now and then  one file of all that is in memory takes their place, so that what has cancelled or spilled is gone
"""

import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from tailrace.plan.circuit import Circuit, Map, Read, Regroup
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.storage import runs
from tailrace.runtime.storage.database import RUNS, Progress, one_of
from tailrace.runtime.storage.snapshots import RUNS_PART, Snapshot, SnapshotKey, read_snapshot
from tailrace.runtime.views.manifest import Manifest
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run

_MOST_LOGGED_BYTES = 4 << 20
# What a row of RUNS costs to store and to read, beyond its run.
_ROW_BYTES = 1024
_MOST_FILES = 256


def layout_of(circuit: Circuit) -> str:
    """Describe what the state means. This leaves out the wording of its SQL."""

    def shape(operation: object) -> object:
        if isinstance(operation, Regroup):
            return operation.keys, shape(operation.map)
        return (
            operation.columns
            if isinstance(operation, Map)
            else operation.names
            if isinstance(operation, Read)
            else operation
        )

    return repr([(shape(step.operation), step.inputs, step.types, bool(step.horizon)) for step in circuit])


class SavedState:
    def __init__(self, node: str, circuit: Circuit, progress: Progress, services: Services) -> None:
        self._node, self._layout = node, layout_of(circuit)
        self._services = services
        self._files: int = progress.get("files", 0)
        self._filed_bytes = self._logged_bytes = 0
        self._manifest = Manifest(node, progress.get("spilled", {}), services)
        self._origins: dict[str, int] = {}
        """Of each trace's files, when what it had in memory was last stored whole."""
        self._logged: dict[str, RowTrace] = defaultdict(RowTrace)
        self.unusable: Path | None = None
        """The file that `load` has failed on."""
        self.names: list[str] = progress.get("traces", [])
        """Of the traces that it has. Another view may have those that are shared."""
        self._checksum = zlib.crc32(self._layout.encode())
        self.empty: list[str] = progress.get("empty", []) if progress.get("layout") == self._checksum else []
        """Those of them that the loss of a file takes nothing from."""

    def progress(self) -> Progress:
        own = {"files": self._files, "traces": self.names, "empty": self.empty, "layout": self._checksum}
        return own | {"spilled": self._manifest.entries}

    def load(self) -> dict[str, RowTrace]:
        """Raise UnusableSnapshotError if a file is damaged, or is of another circuit."""
        storage, traces = self._services.storage, {name: RowTrace() for name in self.names}
        files = storage.snapshot_files()
        for number in range(self._files):
            self.unusable = storage.folder.snapshots / files[self._key(number)]
            snapshot, self.unusable = read_snapshot(self.unusable, self._layout), None
            self._filed_bytes += snapshot.nbytes
            for name, table in snapshot.tables.items():
                traces[name.partition("/")[0]].add(runs.from_table(table))
        for name, run in runs.logged(storage, self._node):
            self._note_logged(name, run)
        for name, logged in self._logged.items():
            traces[name].add(logged.whole())
        for name, entries in self._manifest.entries.items():
            for part, low, high in reversed(entries):
                self.unusable = storage.folder.snapshots / files[SnapshotKey(self._node, part)]
                filed, self.unusable = self._manifest.open(self.unusable, part, low, high), None
                traces[name].runs = [filed, *traces[name].runs]
        self._origins = _origins(traces)
        return traces

    def save(self, traces: Mapping[str, RowTrace], afresh: bool = False) -> None:
        new = {name: trace.unsaved.whole() for name, trace in traces.items() if trace.unsaved}
        for trace in traces.values():
            trace.unsaved = RowTrace()
        for name, run in new.items():
            self._note_logged(name, run)
        self._manifest.save(traces)
        stored, origins = self._filed_bytes + self._logged_bytes, _origins(traces)
        kept = sum(trace.memory_bytes for trace in traces.values())
        if (
            afresh
            or list(traces) != self.names
            or origins != self._origins
            or stored > 2 * (kept + _MOST_LOGGED_BYTES)
            or self._files > _MOST_FILES
        ):
            self._erase_snapshots()
            self.names, self._origins = list(traces), origins
            self._file({name: trace.in_memory for name, trace in traces.items()})
        elif self._logged_bytes > _MOST_LOGGED_BYTES:
            self._file({name: logged.in_memory for name, logged in self._logged.items()})
        elif new := {name: run for name, run in new.items() if len(run)}:
            self._services.writer.append(RUNS, runs.log_rows(self._node, new))
        self.empty = [name for name, trace in traces.items() if not trace.runs]

    def erase(self) -> None:
        self._manifest.save({})
        self._erase_snapshots()

    def _erase_snapshots(self) -> None:
        for number in range(self._files):
            self._services.writer.keep(self._key(number), None)
        self._files, self._filed_bytes, self.names, self.empty = 0, 0, [], []

    def _note_logged(self, name: str, run: Run) -> None:
        self._logged[name].add(run)
        self._logged_bytes += run.nbytes + _ROW_BYTES

    def _file(self, parts: Mapping[str, Collection[Run]]) -> None:
        tables = {f"{name}/{n}": runs.as_table(run) for name, own in parts.items() for n, run in enumerate(own)}
        self._services.writer.keep(self._key(self._files), snapshot := Snapshot(self._layout, tables))
        self._services.writer.delete(RUNS, one_of("node", [self._node]))
        self._files, self._filed_bytes, self._logged_bytes = self._files + 1, self._filed_bytes + snapshot.nbytes, 0
        self._logged.clear()

    def _key(self, number: int) -> SnapshotKey:
        return SnapshotKey(self._node, f"{RUNS_PART}{number}")


def _origins(traces: Mapping[str, RowTrace]) -> dict[str, int]:
    return {name: sum(run.origins for run in filed) for name, trace in traces.items() if (filed := trace.filed)}
