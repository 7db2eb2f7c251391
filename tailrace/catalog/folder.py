"""The data folder: its layout, its format, its identity, and the lock that keeps it to one server."""

import fcntl
import json
import os
import shutil
import stat
import time
import uuid
from contextlib import suppress
from pathlib import Path

from tailrace.model.errors import StartupError

FORMAT_VERSION = 2
# After a kill, the old runtime may hold the lock for a moment longer than its parent.
_LOCK_PATIENCE = 2.0
_DRAFT_SUFFIX = ".new"
_HEADER_BYTES = 3 * 4096
OWNER_ONLY_UMASK = 0o077


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "tailrace.duckdb"
        self.write_ahead_log = path / "tailrace.duckdb.wal"
        self.scratch = path / "scratch"
        self.spill = self.scratch / "duckdb"
        """The only folder in which DuckDB may make files."""
        self.workers = self.scratch / "workers"
        """Each local worker has a folder in it, named by its process id."""
        self.snapshots = path / "snapshots"
        self.queues = path / "queues"
        self.crashes = path / "crashes"
        self.marker = path / "FORMAT"
        self.last_commit = path / "LAST_COMMIT"
        """It has the number of a commit that the database must have."""
        self.identity = path / "IDENTITY"
        self.unfinished_backup = path / "UNFINISHED_BACKUP"

    def claim(self) -> int:
        """Create or check the folder, and lock it. The lock lasts while any process holds the returned descriptor."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(self.path, os.O_RDONLY)
            self._lock(lock)
            if self._is_empty():
                write_durably(self.last_commit, "0")
                write_durably(self.marker, f"{FORMAT_VERSION}\n")
            self._check_whole()
            self._remove_unfinished_database()
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(mode=0o700)
            self.snapshots.mkdir(mode=0o700, exist_ok=True)
            make_private(self.path)
            sync_folder(self.path)
        except OSError as error:
            raise self._unusable(error) from error
        return lock

    def adopt(self) -> str:
        """Give a folder that has recovered the present format, and return its identity.

        A copy has other inodes than those that the identity was recorded with, and so gets a new one.
        """
        try:
            is_format_1 = self._format() == "1"
            if (folder_id := self._own_id()) is None:
                folder_id = "" if is_format_1 else uuid.uuid4().hex
                write_durably(self.identity, json.dumps({"id": folder_id, "inodes": self._inodes()}))
            if is_format_1:
                write_durably(self.marker, f"{FORMAT_VERSION}\n")
        except OSError as error:
            raise self._unusable(error) from error
        return folder_id

    def last_commit_number(self) -> int | None:
        """Return None if it is not known, as in format 1."""
        try:
            return int(self.last_commit.read_bytes())
        except (FileNotFoundError, ValueError):
            return None

    def _lock(self, descriptor: int) -> None:
        deadline = time.monotonic() + _LOCK_PATIENCE
        while True:
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise StartupError(f'another server is using the data folder "{self.path}"') from None
                time.sleep(0.05)

    def _is_empty(self) -> bool:
        """It may have what a first start wrote before it was killed."""
        leftovers = {"lost+found", self.marker.name + _DRAFT_SUFFIX, self.last_commit.name + _DRAFT_SUFFIX}
        if self.last_commit_number() == 0:
            leftovers.add(self.last_commit.name)
        return all(entry.name in leftovers for entry in self.path.iterdir())

    def _remove_unfinished_database(self) -> None:
        """DuckDB cannot open a file whose headers a first start did not get to write. It holds nothing yet."""
        is_new = self.last_commit_number() == 0 and not (self.identity.exists() or self.write_ahead_log.exists())
        if is_new and self.database.exists() and self.database.stat().st_size < _HEADER_BYTES:
            self.database.unlink()

    def _check_whole(self) -> None:
        if self.unfinished_backup.exists():
            raise StartupError(f'"{self.path}" is a backup that was not finished; run tailrace backup again')
        if not self.marker.exists():
            if self.database.exists():
                raise self._lacks(self.marker)
            raise StartupError(f'"{self.path}" is neither empty nor a Tailrace data folder')
        if (found := self._format()) not in map(str, range(1, FORMAT_VERSION + 1)):
            raise StartupError(
                f'the data folder "{self.path}" has format {found[:20]!r}, and this release reads formats up to '
                f"{FORMAT_VERSION}; use the release that wrote it, or a later one"
            )
        if not self.database.exists() and self.last_commit_number() != 0:
            raise self._lacks(self.database)

    def _format(self) -> str:
        return self.marker.read_text(errors="replace").strip()

    def _own_id(self) -> str | None:
        try:
            recorded = json.loads(self.identity.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return str(recorded["id"]) if recorded["inodes"] == self._inodes() else None

    def _inodes(self) -> list[int]:
        return [self.path.stat().st_ino, self.database.stat().st_ino]

    def _lacks(self, file: Path) -> StartupError:
        return StartupError(f'the data folder "{self.path}" has no {file.name}; put that back, or serve a backup')

    def _unusable(self, error: OSError) -> StartupError:
        return StartupError(f'cannot use the data folder "{self.path}": {error.strerror}')


def write_durably(path: Path, text: str) -> None:
    """The file has the old text or the new, whenever the machine stops."""
    draft = path.with_name(path.name + _DRAFT_SUFFIX)
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.rename(path)
    sync_folder(path.parent)


def make_private(folder: Path) -> None:
    """Leave a folder and all in it to their owner, since they hold rows and passwords."""
    for path in (folder, *folder.rglob("*")):
        # The top of a mounted volume, and its lost+found, may belong to root.
        with suppress(PermissionError, FileNotFoundError):
            if (mode := stat.S_IMODE(path.stat().st_mode)) & OWNER_ONLY_UMASK:
                path.chmod(mode & ~OWNER_ONLY_UMASK)


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
