"""An ordinary table in the shared plan, for as long as anything follows its changes."""

import numpy as np

from tailrace.duck.connection import Connection
from tailrace.model.definitions import Table, arrow_schema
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
    """Each commit logs its changes under a number. `applied` is the last that the views have had."""

    def __init__(self, table: Table, services: Services, progress: Progress) -> None:
        super().__init__(services, node := str(table.oid), progress)
        self.table = table
        self._own_rows = one_of("node", [node])
        self._applied: int = progress.get("applied", 0)
        self._pending, self._logged_bytes = EMPTY_RUN, 0
        services.following.follow(table.oid)
        if not progress:
            services.writer.delete(RUNS, self._own_rows)
            return
        logged = [(int(name), run) for name, run in runs.logged(services.storage, node) if int(name) > self._applied]
        for number, run in logged:
            self._applied, self._pending = max(self._applied, number), self._pending + run

    @property
    def fed(self) -> Offset:
        return Offset(self._applied, None)

    def progress(self) -> Progress:
        return super().progress() | {"applied": self._applied}

    def log_in(self, transaction: Connection, changes: Run) -> None:
        rows = runs.log_rows(self.node or "", {str(self._applied + 1): changes})
        transaction.execute(f'INSERT INTO {RUNS} FROM "{SUPPLIED}"', {SUPPLIED: rows})

    def take(self, changes: Run) -> None:
        """These have been logged and committed."""
        self._applied, self._pending = self._applied + 1, self._pending + changes
        self._logged_bytes += changes.nbytes + _TRIMMED_BYTES // _TRIMMED_COMMITS

    def run(self) -> None:
        pending, self._pending = self._pending, EMPTY_RUN
        if len(pending):
            rows = decode(pending.entries, arrow_schema(self.table.columns))
            self.changes = Delta(rows, np.zeros(len(pending), np.int64), pending.counts)
        if self._logged_bytes > _TRIMMED_BYTES:
            applied = f"TRY_CAST(name AS BIGINT) <= {self._applied}"
            self._services.writer.delete(RUNS, f"{self._own_rows} AND {applied}")
            self._logged_bytes = 0
