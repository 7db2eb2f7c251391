"""Numbering commits, so that a database that has lost some is noticed.

DuckDB removes its write-ahead log at each checkpoint, so it cannot tell that one is missing. Here each commit takes a
number from a sequence, which the log carries, and then notes it in a file outside the database. That file is not
synced: it can only fall behind, and a database must never be behind it.

A write to the log that fails may leave half an entry there. Recovery reads no further, so no commit may follow it.
A full disk is the exception, since DuckDB can still cut the entry off.
"""

import copy
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tailrace.catalog.folder import DataFolder
from tailrace.duck.connection import Connection
from tailrace.model.errors import SqlError, SqlState

_SEQUENCE = "tcq_commits"


class Commits:
    """Any thread may commit. Making it checks the database, and must come before all changes."""

    def __init__(self, folder: DataFolder, database: Connection) -> None:
        self._last = last_commit_number(database)
        if self._last < (expected := folder.last_commit_number() or 0):
            raise _lost(folder, self._last, expected)
        database.execute(f"CREATE SEQUENCE IF NOT EXISTS {_SEQUENCE}")
        self._file = os.open(folder.last_commit, os.O_WRONLY | os.O_CREAT)
        self._lock = threading.Lock()
        self._failure: SqlError | None = None
        self.fail: Callable[[SqlError], NoReturn] | None = None
        """Ends the process, once no more commits can be made."""

    def commit(self, database: Connection) -> None:
        """Commit a connection's open transaction."""
        try:
            number = database.execute(f"SELECT nextval('{_SEQUENCE}')")
            if self._failure:
                raise copy.copy(self._failure)
            database.execute("COMMIT")
        except SqlError as error:
            if error.state is SqlState.IO_ERROR:
                self._failure = error
                if self.fail:
                    self.fail(error)
            raise
        # The commit stands, whether or not it can be noted.
        with self._lock, suppress(OSError):
            self._last = max(self._last, number)
            os.pwrite(self._file, b"%020d\n" % self._last, 0)


def last_commit_number(database: Connection) -> int:
    last = "greatest(last_value, start_value - 1)"
    found = database.query(f"SELECT {last} FROM duckdb_sequences() WHERE sequence_name = '{_SEQUENCE}'")
    return int(max(found.column(0).to_pylist(), default=0))


def _lost(folder: DataFolder, found: int, expected: int) -> SqlError:
    log = folder.write_ahead_log
    cause = f"{log.name} is {'cut short' if log.exists() else 'missing'}, or {folder.database.name} is an older copy"
    return SqlError(
        SqlState.DATA_LOST,
        f"the database ends at commit {found} of {expected}: {cause}",
        hint=f'Put that file back, or serve a backup. To go on without those commits, delete "{folder.last_commit}".',
    )
