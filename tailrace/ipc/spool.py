"""A bounded queue of result rows: the oldest in memory, the rest in temporary files."""

import copy
import tempfile
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.model.errors import SqlError

MEMORY_BYTES = 4 << 20
LIMIT_BYTES = 1 << 30
# Files are short, so that a reader that always lags still frees disk space.
_FILE_BYTES = 32 << 20
# What a small table costs in memory beyond its data.
_TABLE_OVERHEAD = 2048
_LENGTH_BYTES = 8


class SpoolFullError(Exception):
    pass


class _SpillFile:
    def __init__(self, folder: Path) -> None:
        self.file: IO[bytes] = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - lives as long as its rows
        self.written = self.consumed = 0

    def append(self, table: pa.Table) -> None:
        data = table_to_bytes(table)
        self.file.seek(self.written)
        self.file.write(data.size.to_bytes(_LENGTH_BYTES))
        self.file.write(data)
        self.file.flush()
        self.written = self.file.tell()

    def pop(self) -> pa.Table:
        table = next(self.tables())
        self.consumed = self.file.tell()
        return table

    def tables(self) -> Iterator[pa.Table]:
        self.file.seek(self.consumed)
        while self.file.tell() < self.written:
            yield table_from_bytes(self.file.read(int.from_bytes(self.file.read(_LENGTH_BYTES))))


class Spool:
    def __init__(self, folder: Path, memory_bytes: int = MEMORY_BYTES, limit_bytes: int = LIMIT_BYTES) -> None:
        self._folder = folder
        self._memory_bytes = memory_bytes
        self._limit_bytes = limit_bytes
        self._tables: deque[pa.Table] = deque()
        self.held_bytes = 0
        self._files: deque[_SpillFile] = deque()
        self.rows = 0
        self.loss: SqlError | None = None
        """Why its rows were discarded."""

    @property
    def spilled_bytes(self) -> int:
        return sum(spill.written - spill.consumed for spill in self._files)

    @property
    def fullness(self) -> tuple[int, int]:
        """The bytes that it holds, and about how many it can."""
        return self.held_bytes + self.spilled_bytes, self._memory_bytes + self._limit_bytes

    def peek_all(self) -> list[pa.Table]:
        self._check_whole()
        return [*self._tables, *(table for spill in self._files for table in spill.tables())]

    def put(self, table: pa.Table) -> None:
        """Keep all of the table, or raise SpoolFullError and keep none."""
        if not self._files and self.held_bytes < self._memory_bytes:
            self._tables.append(table)
            self.held_bytes += cost_of(table)
        else:
            self._spill(table)
        self.rows += table.num_rows

    def take(self, count: int) -> pa.Table:
        """Remove and return up to `count` of the oldest rows, and at least one. The spool must have some."""
        self._check_whole()
        taken = []
        size = 0
        while count and self.rows and size < self._memory_bytes:
            if self._tables:
                table = self._tables.popleft()
                self.held_bytes -= cost_of(table)
            else:
                table = self._unspill()
            if table.num_rows > count:
                table, rest = table.slice(0, count), table.slice(count)
                self._tables.appendleft(rest)
                self.held_bytes += cost_of(rest)
            taken.append(table)
            count -= table.num_rows
            self.rows -= table.num_rows
            size += cost_of(table)
        return pa.concat_tables(taken)

    def move_to_disk(self) -> None:
        """Free its memory, or raise SpoolFullError and change nothing."""
        if self._tables:
            with _writing():
                spill = _SpillFile(self._folder)
                for table in self._tables:
                    spill.append(table)
            self._files.appendleft(spill)
            self._tables.clear()
            self.held_bytes = 0

    def discard(self, error: SqlError) -> None:
        """Free all that it takes. Its rows still count, so that whoever comes for them gets the error."""
        rows = self.rows
        self.close()
        self.rows, self.loss = rows, error

    def close(self) -> None:
        for spill in self._files:
            spill.file.close()
        self._files.clear()
        self._tables.clear()
        self.rows = self.held_bytes = 0

    def _check_whole(self) -> None:
        if self.loss:
            raise copy.copy(self.loss)

    def _spill(self, table: pa.Table) -> None:
        if self.spilled_bytes >= self._limit_bytes:
            raise SpoolFullError(f"more than {self._limit_bytes >> 20} MiB are queued")
        with _writing():
            if not self._files or self._files[-1].written >= _FILE_BYTES:
                self._files.append(_SpillFile(self._folder))
            self._files[-1].append(table)

    def _unspill(self) -> pa.Table:
        spill = self._files[0]
        table = spill.pop()
        if spill.consumed == spill.written:
            self._files.popleft().file.close()
        return table


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SpoolFullError(f"queued rows cannot be written to disk: {error.strerror}") from error


def cost_of(table: pa.Table) -> int:
    return int(table.get_total_buffer_size()) + _TABLE_OVERHEAD
