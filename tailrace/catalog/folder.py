"""The data folder: its layout, its format version, and the lock that keeps it to one server."""

import fcntl
import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from tailrace.model.errors import StartupError

FORMAT_VERSION = 1
# After a kill, the old runtime may hold the lock for a moment longer than its parent.
_LOCK_PATIENCE = 2.0


@dataclass(frozen=True)
class DataFolder:
    path: Path

    @property
    def database(self) -> Path:
        return self.path / "tailrace.duckdb"

    @property
    def write_ahead_log(self) -> Path:
        return self.path / "tailrace.duckdb.wal"

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"

    @property
    def spill(self) -> Path:
        """The only folder in which DuckDB may make files."""
        return self.scratch / "duckdb"

    @property
    def snapshots(self) -> Path:
        return self.path / "snapshots"

    @property
    def queues(self) -> Path:
        return self.path / "queues"

    @property
    def marker(self) -> Path:
        return self.path / "FORMAT"

    def claim(self) -> int:
        """Create or check the folder, and lock it. The lock lasts while any process holds the returned descriptor."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(self.path, os.O_RDONLY)
            self._lock(lock)
            self._check_format()
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir()
            self.snapshots.mkdir(exist_ok=True)
            sync_folder(self.path)
        except OSError as error:
            raise StartupError(f'cannot use the data folder "{self.path}": {error.strerror}') from error
        return lock

    def _lock(self, descriptor: int) -> None:
        deadline = time.monotonic() + _LOCK_PATIENCE
        while True:
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise StartupError(f'another server is using the data folder "{self.path}"') from None
                time.sleep(0.05)

    def _check_format(self) -> None:
        marker, draft = self.marker, self.path / "FORMAT.new"
        if not marker.exists():
            if any(entry.name not in (draft.name, "lost+found") for entry in self.path.iterdir()):
                raise StartupError(f'"{self.path}" is neither empty nor a Tailrace data folder')
            with draft.open("w") as file:
                file.write(f"{FORMAT_VERSION}\n")
                file.flush()
                os.fsync(file.fileno())
            draft.rename(marker)
        found = marker.read_text(errors="replace").strip()
        if found != str(FORMAT_VERSION):
            raise StartupError(
                f'the data folder "{self.path}" has format {found[:20]!r}, and this release reads format '
                f"{FORMAT_VERSION}; use the release that wrote it, or a later one"
            )


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
