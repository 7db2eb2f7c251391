"""Keeping to the folder that --files names, and opening the files in it."""

import bz2
import gzip
import lzma
import os
import stat
import time
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa

from tailrace.connectors.interface import ConnectorError
from tailrace.model.connectors import Job
from tailrace.model.definitions import SourceConnector

DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_DECOMPRESSED_BYTES = 1 << 16
_ABANDONED_SECONDS = 60


def folder_of(job: Job) -> Path:
    if job.site.files is None:
        raise ConnectorError("the server was started without --files, so it reads and writes no files")
    return Path(job.site.files)


def confined(job: Job) -> Path:
    """Return the job's file. It is resolved at each use, since a link may have been put in its way."""
    folder, name = folder_of(job), job.url.path
    path = (folder / name).resolve()
    if folder not in path.parents and not (path == folder and isinstance(job.connector, SourceConnector)):
        raise ConnectorError(f'"{name}" is not inside the folder that --files names')
    return path


def target_of(job: Job) -> str:
    """Return the job's file as a position names it: relative to the folder, which may move."""
    return str(confined(job).relative_to(folder_of(job)))


def path_of(job: Job, target: str) -> Path | None:
    """Return the path of an earlier `target_of`, or None if a link now leads it out of the folder."""
    folder = folder_of(job)
    parent = (folder / target).parent.resolve()
    return parent / Path(target).name if parent.is_relative_to(folder) else None


class Stamp(NamedTuple):
    """What changes whenever a file's bytes do, and at other times too."""

    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> Self:
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def is_abandoned(self) -> bool:
        """True if a file that looks half-written has been waited for long enough."""
        return time.time() - self.modified / 1e9 > _ABANDONED_SECONDS


class OpenFile(AbstractContextManager["OpenFile"]):
    is_compressed = False
    is_damaged = False

    def __init__(self, path: Path) -> None:
        self.name = path.name
        # Opening a named pipe would wait for a writer.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise ConnectorError(f'"{path.name}" is not a regular file')
        self.stream = os.fdopen(descriptor, "rb", buffering=0)

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stamp(self) -> Stamp:
        return Stamp.of(os.fstat(self.stream.fileno()))

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.stream.fileno(), size, offset)

    def close(self) -> None:
        self.stream.close()


class CompressedFile(OpenFile):
    """Offsets count the bytes that were compressed. They end early if the file `is_damaged`.

    Only reading forwards is cheap.
    """

    is_compressed = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._decompressor = DECOMPRESSORS[path.suffix]
        self._rewind()

    def read(self, offset: int, size: int) -> bytes:
        if offset < self._offset:
            self._rewind()
        while self._offset < offset:
            if not self._next(offset):
                return b""
        return b"".join(iter(lambda: self._next(offset + size), b""))

    def _rewind(self) -> None:
        # A decompressor may close what it reads from, so it gets a stream of its own.
        stream = os.fdopen(self.stream.fileno(), "rb", buffering=0, closefd=False)
        stream.seek(0)
        self._plain, self._offset, self.is_damaged = self._decompressor(stream), 0, False

    def _next(self, end: int) -> bytes:
        """Reads are small, because one that meets damage returns nothing."""
        if self.is_damaged or self.stream.closed:
            return b""
        try:
            data: bytes = self._plain.read(min(end - self._offset, _DECOMPRESSED_BYTES))
        except (EOFError, OSError, zlib.error, lzma.LZMAError):
            self.is_damaged = True
            return b""
        self._offset += len(data)
        return data
