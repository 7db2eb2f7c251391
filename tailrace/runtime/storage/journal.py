"""The latest refused rows and failed ticks, and how the connectors fare, for the tcq_ tables. Any thread may read them.

The errors of standing queries are stored too, since the tables that they explain are.
"""

import threading
from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from tailrace.model import system
from tailrace.model.definitions import SystemTable, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.feeds import MAX_RAW_CHARACTERS, Refusal

KEPT_ENTRIES = 10_000


class Journal:
    def __init__(self, stored: pa.Table) -> None:
        self._lock = threading.Lock()
        self._entries: dict[SystemTable, deque[tuple[object, ...]]] = {
            table: deque(maxlen=KEPT_ENTRIES) for table in (system.REJECTED, system.ERRORS)
        }
        self._entries[system.ERRORS].extend(
            tuple(row.values())[:-1] for row in stored.slice(max(0, len(stored) - KEPT_ENTRIES)).to_pylist()
        )
        self._events: dict[SystemTable, deque[tuple[object, ...]]] = {}
        self._connectors: dict[int, tuple[object, ...]] = {}
        self._unstored: deque[tuple[object, ...]] = deque(maxlen=KEPT_ENTRIES)
        self.stored_count: int = stored["number"][-1].as_py() if len(stored) else 0

    def refused(self, stream: str, refusals: Iterable[Refusal]) -> None:
        if entries := [(stream, r.line, r.reason, r.detail, r.raw) for r in refusals]:
            self._note(system.REJECTED, entries)

    def failed(self, query: str, tick: int | None, error: SqlError, lasting: bool = True) -> None:
        entry = (query, tick, error.state.value, error.message[:MAX_RAW_CHARACTERS])
        self._note(system.ERRORS, [entry])
        if lasting:
            self._unstored.append(entry)

    def note_connector(self, oid: int, row: tuple[object, ...] | None) -> None:
        with self._lock:
            if row:
                self._connectors[oid] = row
            else:
                self._connectors.pop(oid, None)

    def watch(self, tables: set[SystemTable]) -> None:
        """Keep the new entries of these, and of no others, for `take_events`."""
        with self._lock:
            self._events = {table: self._events.get(table, deque(maxlen=KEPT_ENTRIES)) for table in tables}

    def take_events(self) -> dict[SystemTable, pa.Table]:
        with self._lock:
            taken = {table: list(entries) for table, entries in self._events.items() if entries}
            for entries in self._events.values():
                entries.clear()
        return {table: system_rows(table, entries) for table, entries in taken.items()}

    def take_unstored(self) -> pa.Table | None:
        if not self._unstored:
            return None
        rows = system_rows(system.ERRORS, list(self._unstored))
        numbers = np.arange(len(rows)) + self.stored_count + 1
        self.stored_count += len(rows)
        self._unstored.clear()
        return rows.append_column("number", pa.array(numbers))

    def read(self, table: SystemTable) -> pa.Table:
        with self._lock:
            entries = list(self._connectors.values() if table == system.CONNECTORS else self._entries[table])
        return system_rows(table, entries)

    def _note(self, table: SystemTable, entries: Sequence[tuple[object, ...]]) -> None:
        with self._lock:
            self._entries[table].extend(entries)
            if table in self._events:
                self._events[table].extend(entries)


def system_rows(table: SystemTable, rows: Sequence[tuple[object, ...]]) -> pa.Table:
    schema = arrow_schema(table.columns)
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
