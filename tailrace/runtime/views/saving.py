"""A circuit's state in the database. It is committed with the view's rows, so recovery has nothing to compute.

The state is the sum of some runs, in any order. A commit adds just the runs that its changes made:

    a few rows    go into the table RUNS
    many          go into a snapshot file, with all that RUNS has gathered
    now and then  one file of the whole state takes the place of all, so that what has cancelled is gone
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
        self._logged: dict[str, RowTrace] = defaultdict(RowTrace)
        self.unusable: Path | None = None
        """The file that `load` has failed on."""
        self.names: list[str] = progress.get("traces", [])
        """Of the traces that it has. Another view may have those that are shared."""
        self._checksum = zlib.crc32(self._layout.encode())
        self.empty: list[str] = progress.get("empty", []) if progress.get("layout") == self._checksum else []
        """Those of them that the loss of a file takes nothing from."""

    def progress(self) -> Progress:
        return {"files": self._files, "traces": self.names, "empty": self.empty, "layout": self._checksum}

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
        return traces

    def save(self, traces: Mapping[str, RowTrace], afresh: bool = False) -> None:
        new = {name: trace.unsaved.whole() for name, trace in traces.items() if trace.unsaved}
        for trace in traces.values():
            trace.unsaved = RowTrace()
        for name, run in new.items():
            self._note_logged(name, run)
        stored, kept = self._filed_bytes + self._logged_bytes, sum(trace.nbytes for trace in traces.values())
        if (
            afresh
            or list(traces) != self.names
            or stored > 2 * (kept + _MOST_LOGGED_BYTES)
            or self._files > _MOST_FILES
        ):
            self.erase()
            self.names = list(traces)
            self._file({name: trace.runs for name, trace in traces.items()})
        elif self._logged_bytes > _MOST_LOGGED_BYTES:
            self._file({name: logged.runs for name, logged in self._logged.items()})
        elif new := {name: run for name, run in new.items() if len(run)}:
            self._services.writer.append(RUNS, runs.log_rows(self._node, new))
        self.empty = [name for name, trace in traces.items() if not trace.runs]

    def erase(self) -> None:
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
