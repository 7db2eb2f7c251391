"""Savepoints, which DuckDB lacks. Going back to one rolls the transaction back, and does again what came before it."""

from dataclasses import dataclass

import pyarrow as pa

from tailrace.model.definitions import Column, Definition
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.views import Capture
from tailrace.server.clients.settings import Changes

MAX_REDO_BYTES = 64 << 20
MAX_SAVEPOINTS = 10_000


@dataclass(frozen=True)
class Redo:
    """A write as it can be repeated, and how many rows it must change."""

    sql: str
    writes: tuple[Definition, ...]
    rows: pa.Table | None
    count: int
    zone: str
    returns: tuple[Column, ...] | None = None
    rests_on: tuple[int, ...] = ()
    """The tables that no one else may have changed, or it could do something else this time."""
    captures: tuple[Capture, ...] = ()


@dataclass(frozen=True)
class Savepoint:
    name: str
    writes: int
    created: list[Definition]
    dropped: list[Definition]
    settings: Changes


class Savepoints:
    def __init__(self) -> None:
        self.log: list[Redo | None] = []
        """The transaction's writes, with None for each that cannot be repeated."""
        self._marks: list[Savepoint] = []
        self._bytes = 0

    def note(self, redo: Redo | None) -> None:
        if redo:
            self._bytes += len(redo.sql) + (0 if redo.rows is None else redo.rows.nbytes)
        self.log.append(redo if self._bytes < MAX_REDO_BYTES else None)

    def add(self, savepoint: Savepoint) -> None:
        if len(self._marks) >= MAX_SAVEPOINTS:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"a transaction has at most {MAX_SAVEPOINTS} savepoints")
        self._marks.append(savepoint)

    def release(self, name: str) -> None:
        del self._marks[self._index(name) :]

    def back_to(self, name: str) -> Savepoint:
        del self._marks[self._index(name) + 1 :]
        return self._marks[-1]

    def take_log(self, savepoint: Savepoint) -> list[Redo]:
        """Return the writes before a savepoint, and forget those after it."""
        if None in self.log[: savepoint.writes]:
            hint = (
                "Those were larger than 64 MB, or a COPY with OP or PRODUCER, "
                "or an UPDATE, DELETE or upsert used chance, serials or a stream."
            )
            raise not_built("going back to a savepoint after writes that cannot be repeated", hint)
        del self.log[savepoint.writes :]
        return [redo for redo in self.log if redo]

    def _index(self, name: str) -> int:
        for index in reversed(range(len(self._marks))):
            if self._marks[index].name == name:
                return index
        raise SqlError(SqlState.INVALID_SAVEPOINT, f'savepoint "{name}" does not exist')
