"""`tailrace backup`: unpack what the statement BACKUP sends into a new data folder."""

import io
import os
import shutil
import tarfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from tailrace.catalog.folder import OWNER_ONLY_UMASK, DataFolder, make_private, sync_folder
from tailrace.cli.address import Address
from tailrace.model.errors import StartupError


def run(arguments: Namespace) -> None:
    path, address = arguments.folder, Address(arguments)
    folder = DataFolder(path)
    try:
        if path.exists() and any(path.iterdir()) and not folder.unfinished_backup.exists():
            raise StartupError(f'"{path}" is not empty; a backup needs a folder of its own')
        if any(DataFolder(parent).database.exists() for parent in path.resolve().parents):
            raise StartupError(f'"{path}" is inside a data folder; put the backup somewhere else')
        with address.sql() as sql, _unfinished(folder), sql.cursor().copy("BACKUP") as copy:
            size = _unpack(iter(copy), folder)
    except OSError as error:
        raise StartupError(f'cannot write the backup to "{path}": {error.strerror}') from error
    except (psycopg.Error, tarfile.TarError) as error:
        cause = str(error).splitlines()[0]
        raise StartupError(f"no backup of {address.host}:{address.port} was made: {cause}") from error
    print(f"Copied {size / 1e6:.1f} MB. To run on the copy: tailrace serve --data {path}")


@contextmanager
def _unfinished(folder: DataFolder) -> Iterator[None]:
    """However a backup fails, it leaves a mark, since a server would take an empty folder for a new database."""
    folder.path.mkdir(parents=True, exist_ok=True)
    os.umask(OWNER_ONLY_UMASK)
    folder.unfinished_backup.touch()
    make_private(folder.path)
    sync_folder(folder.path)
    _empty(folder)
    try:
        yield
    except BaseException:
        _empty(folder)
        raise
    folder.unfinished_backup.unlink()
    sync_folder(folder.path)


def _unpack(chunks: Iterator[Any], folder: DataFolder) -> int:
    folder.snapshots.mkdir()
    size = 0
    with tarfile.open(fileobj=io.BufferedReader(_Chunks(chunks)), mode="r|") as archive:
        for member in archive:
            target, contents = folder.path / member.name, archive.extractfile(member)
            if contents is None or target.parent not in (folder.path, folder.snapshots) or target.name == "..":
                raise tarfile.TarError(f"the server sent the unexpected entry {member.name!r}")
            with target.open("xb") as file:
                shutil.copyfileobj(contents, file)
                file.flush()
                os.fsync(file.fileno())
            size += member.size
    for _ in chunks:
        pass
    sync_folder(folder.snapshots)
    sync_folder(folder.path)
    return size


def _empty(folder: DataFolder) -> None:
    shutil.rmtree(folder.snapshots, ignore_errors=True)
    for file in (folder.marker, folder.last_commit, folder.database):
        file.unlink(missing_ok=True)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[Any]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
