"""The ticks of APPEND tables that users have edited, and that are therefore not revised.

Of two transactions that delete a row, DuckDB fails the later one, and the writer's must never fail. So each says first
which ticks it is about to change.

    a session   enters, waits until no revision of the table is uncommitted, finds its ticks, and claims them
    the engine  gives a session that has just entered a moment to claim, and reserves the ticks that none has claimed

All ranges here are of ORDER.
"""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.catalog.stored import EDITED_TABLE, MAX_EDITED_RANGES
from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier
from tailrace.model.errors import Canceled, SqlError, SqlState
from tailrace.model.times import instants
from tailrace.runtime.storage.database import Storage
from tailrace.runtime.storage.writer import SUPPLIED, Writer
from tailrace.state.ranges import NO_RANGES, Ranges

_LOOK_EVERY = 0.05
_CLAIMING_SECONDS = 1.0
_REMEMBERED_REVISIONS = 64


@dataclass
class _Editor:
    """One transaction at one table. Its snapshot is no older than the moment `began`."""

    began: int | None
    claimed: Ranges = field(default=NO_RANGES)
    claims_by: float | None = None
    """Set while a statement has yet to claim: the time up to which the engine waits for that."""


class Edits:
    """A session's methods are for worker threads, and take its transaction's connection."""

    def __init__(self, storage: Storage, writer: Writer, moment: Callable[[], int]) -> None:
        self._storage, self._writer, self._moment = storage, writer, moment
        self.tables = set(storage.query(f"SELECT DISTINCT target FROM {EDITED_TABLE}").column(0).to_pylist())
        """The oids of those that may have edited ticks."""
        self._changed = threading.Condition()
        self._editors: dict[tuple[Connection, int], _Editor] = {}
        self._uncommitted: Counter[int] = Counter()
        self._revised: dict[int, list[tuple[int, Ranges]]] = defaultdict(list)
        """By table, its latest revisions, each with the moment of its commit."""
        self._waiting = 0

    @property
    def is_awaited(self) -> bool:
        """A session waits for the writer's commit."""
        return self._waiting > 0

    def enter(self, database: Connection, table: int, began: int | None, is_canceled: Callable[[], bool]) -> None:
        """Call this before a statement reads anything. With no `began`, its transaction has no snapshot yet."""
        with self._changed:
            editor = self._editors.setdefault((database, table), _Editor(began))
            editor.claims_by = time.monotonic() + _CLAIMING_SECONDS
            while self._uncommitted[table]:
                if is_canceled():
                    raise Canceled
                self._waiting += 1
                self._changed.wait(_LOOK_EVERY)
                self._waiting -= 1
                editor.claims_by = time.monotonic() + _CLAIMING_SECONDS
            editor.began = editor.began or self._moment()

    def claim(self, database: Connection, table: int, found: pa.Table) -> None:
        """Record these ranges in the session's transaction, which is about to change their rows."""
        ticks = _ranges(found)
        with self._changed:
            editor = self._editors[database, table]
            editor.claimed, editor.claims_by = _fewer(editor.claimed | ticks), None
            self.tables.add(table)
            self._changed.notify_all()
            if any(moment > (editor.began or 0) and revised & ticks for moment, revised in self._revised[table]):
                message = "these results have been revised since this transaction began"
                raise SqlError(SqlState.SERIALIZATION_FAILURE, message, hint="Run the transaction again.")
        own = f"{EDITED_TABLE} WHERE target = {table} AND NOT is_kept"
        known = database.query(f"SELECT low, high FROM {own}")
        if len(known) + len(new := ticks - _ranges(known)) > 2 * MAX_EDITED_RANGES:
            database.execute(f"DELETE FROM {own}")
            new = _fewer(new | _ranges(known))
        insert = f"INSERT INTO {EDITED_TABLE} SELECT {table}, *, false FROM {identifier(SUPPLIED)}"
        database.execute(insert, {SUPPLIED: pa.table({"low": new.lows, "high": new.highs})})

    def leave(self, database: Connection) -> None:
        """The transaction has ended."""
        if self._editors:
            with self._changed:
                self._editors = {key: each for key, each in self._editors.items() if key[0] is not database}
                self._changed.notify_all()

    def reserve(self, table: int, ticks: Ranges) -> Ranges:
        """Return those that are edited, or being so. The writer may change the others before its next mark."""
        edited = self.reserve_unclaimed(table, ticks)
        return edited | (ticks & self.stored(table))

    def reserve_unclaimed(self, table: int, ticks: Ranges) -> Ranges:
        """Return only those that an open transaction may be editing."""
        with self._changed:
            # While a revision is uncommitted, those that have yet to claim have not begun to read.
            while not self._uncommitted[table] and (ends := self._ends_of_claiming(table)):
                if min(ends) <= time.monotonic():
                    return ticks
                self._changed.wait(min(ends) - time.monotonic())
            claimed = NO_RANGES
            for editor in (each for (_, own), each in self._editors.items() if own == table):
                claimed |= editor.claimed
            self._uncommitted[table] += 1
        self._writer.after_commit(partial(self._note_committed, table, ticks - claimed))
        return ticks & claimed

    def stored(self, table: int, condition: str = "true") -> Ranges:
        """For the engine's thread."""
        if table not in self.tables:
            return NO_RANGES
        return _ranges(
            self._storage.query(f"SELECT low, high FROM {EDITED_TABLE} WHERE target = {table} AND {condition}")
        )

    def _ends_of_claiming(self, table: int) -> list[float]:
        return [each.claims_by for (_, own), each in self._editors.items() if own == table and each.claims_by]

    def _note_committed(self, table: int, ticks: Ranges) -> None:
        with self._changed:
            self._uncommitted[table] -= 1
            (revised := self._revised[table]).append((self._moment(), ticks))
            if len(revised) > _REMEMBERED_REVISIONS:
                revised[:2] = [(revised[1][0], _fewer(revised[0][1] | revised[1][1], 1))]
            self._changed.notify_all()


def _ranges(rows: pa.Table) -> Ranges:
    return Ranges.of(instants(rows.column(0)), instants(rows.column(1))) if len(rows) else NO_RANGES


def _fewer(ranges: Ranges, most: int = MAX_EDITED_RANGES) -> Ranges:
    """Join the earliest, which are the least likely to be revised, until there are at most so many."""
    if len(ranges) <= most:
        return ranges
    return Ranges(np.append(ranges.low, ranges.lows[len(ranges) - most + 1 :]), ranges.highs[-most:])
