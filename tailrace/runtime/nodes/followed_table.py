"""A stored table as a source of changes. An ordinary one is in the shared plan only while something follows it."""

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.engine.circuit.batch import consolidate
from tailrace.model.definitions import ActiveTable, Table, arrow_schema
from tailrace.runtime.nodes.sources import Offset, Services, Source
from tailrace.runtime.storage import runs
from tailrace.runtime.storage.database import RUNS, Progress, one_of
from tailrace.runtime.storage.writer import SUPPLIED
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode
from tailrace.state.strings import EMPTY_RUN, Run

# The log is needed only until the next commit, but each DELETE has its cost.
_TRIMMED_COMMITS, _TRIMMED_BYTES = 256, 1 << 20


class FollowedTable(Source):
    """Each commit of a session logs its changes under a number. `applied` is the last that the views have had.

    What the runtime itself writes needs no log, since the writer commits it together with its effects.
    """

    def __init__(self, table: Table | ActiveTable, services: Services, node: str, progress: Progress) -> None:
        super().__init__(services, node, progress)
        self.table = table
        self.is_followed = False
        self._schema = arrow_schema(table.columns)
        self._own_rows = one_of("node", [node])
        self._applied: int = progress.get("applied", 0)
        self._is_recovered = "applied" in progress
        self._pending, self._logged_bytes = EMPTY_RUN, 0
        self._written: list[Delta[pa.Table]] = []

    @property
    def fed(self) -> Offset:
        return Offset(self._applied, None)

    @property
    def is_behind(self) -> bool:
        return self._services.following.has_unnoted(self.table.oid)

    def progress(self) -> Progress:
        return super().progress() | {"applied": self._applied}

    def follow(self) -> None:
        """Give `changes` from now on. Its rows must be committed."""
        self.is_followed = True
        self._services.following.follow(self.table.oid)
        if not self._is_recovered:
            self._services.writer.delete(RUNS, self._own_rows)
            return
        logged = runs.logged(self._services.storage, self.node or "")
        for number, run in [(int(name), run) for name, run in logged if int(name) > self._applied]:
            self._applied, self._pending = max(self._applied, number), self._pending + run

    def unfollow(self) -> None:
        self.is_followed = False
        self._services.following.unfollow(self.table.oid)

    def log_in(self, transaction: Connection, changes: Run) -> None:
        rows = runs.log_rows(self.node or "", {str(self._applied + 1): changes})
        transaction.execute(f'INSERT INTO {RUNS} FROM "{SUPPLIED}"', {SUPPLIED: rows})

    def take(self, changes: Run) -> None:
        """These have been logged and committed."""
        self._applied, self._pending = self._applied + 1, self._pending + changes
        self._logged_bytes += changes.nbytes + _TRIMMED_BYTES // _TRIMMED_COMMITS

    def note_written(self, rows: pa.Table, counts: np.ndarray | None = None) -> None:
        """The writer has been given these changes. It must run before the next mark."""
        if self.is_followed and len(rows):
            own = conform(rows.select(self._schema.names), self._schema)
            self._written.append(Delta(own, np.zeros(len(rows), np.int64), counts))

    def run(self) -> None:
        if len(self._pending):
            self.note_written(decode(self._pending.entries, self._schema), self._pending.counts)
        is_net = len(self._pending) > 0 and len(self._written) == 1
        deltas, self._written, self._pending = self._written, [], EMPTY_RUN
        if deltas:
            changes = deltas[0] if is_net else consolidate(sum(deltas[1:], deltas[0]))
            self.changes = changes if len(changes) else None
        if self._logged_bytes > _TRIMMED_BYTES:
            applied = f"TRY_CAST(name AS BIGINT) <= {self._applied}"
            self._services.writer.delete(RUNS, f"{self._own_rows} AND {applied}")
            self._logged_bytes = 0
