"""The latest refused rows and failed ticks, for tcq_rejected and tcq_errors. Any thread may read them."""

import threading
from collections import deque
from collections.abc import Iterable, Sequence

import pyarrow as pa

from tailrace.model import system
from tailrace.model.definitions import SystemTable, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.feeds import MAX_RAW_CHARACTERS, Refusal

KEPT_ENTRIES = 10_000


class Journal:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[SystemTable, deque[tuple[object, ...]]] = {
            table: deque(maxlen=KEPT_ENTRIES) for table in (system.REJECTED, system.ERRORS)
        }

    def refused(self, stream: str, refusals: Iterable[Refusal]) -> None:
        with self._lock:
            self._entries[system.REJECTED].extend((stream, r.line, r.reason, r.detail, r.raw) for r in refusals)

    def failed(self, query: str, tick: int | None, error: SqlError) -> None:
        with self._lock:
            self._entries[system.ERRORS].append((query, tick, error.state.value, error.message[:MAX_RAW_CHARACTERS]))

    def read(self, table: SystemTable) -> pa.Table:
        with self._lock:
            entries = list(self._entries[table])
        return system_rows(table, entries)


def system_rows(table: SystemTable, rows: Sequence[tuple[object, ...]]) -> pa.Table:
    schema = arrow_schema(table.columns)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
