"""The files that state spills to, and the account of how much state is in memory.

Half of the budget is for what containers hold, and a quarter for the pages of mapped files. The rest is for the copies
that merging makes. Pages that are given back stay in the system's cache while it has room, and cost a minor fault.

A file's name in the scratch folder lasts as long as anything refers to the file. A checkpoint gives it a second name
among the snapshots, so it is written once for both.
"""

import ctypes
import mmap
import os
import shutil
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import numpy as np
import pyarrow as pa

from tailrace.duck.errors import translate
from tailrace.kernels.primitives import Bytes
from tailrace.model.errors import SqlError
from tailrace.state.spill import Holder, NoRoomError, Spill

SUFFIX = ".run"
_LIBC = ctypes.CDLL(None)
_SYNC_FILE_RANGE_WRITE = 2
# A file that grows past this is sent to the disk as it is written, so that the commit that names it need not wait long.
_CACHED_BYTES = 64 << 20
_RETRY_SECONDS = 1.0
# Resident pages are counted each time that this share of the budget may have been read.
_LOOKS = 16


class SpillFile:
    def __init__(self, path: Path, owner: "SpillFiles") -> None:
        self.path = path
        self._owner = owner
        self._size = 0
        self._buffer: pa.Buffer | None = None
        weakref.finalize(self, _remove, path).atexit = False

    def append(self, data: Bytes) -> None:
        with self._owner.writing(len(data)), self.path.open("ab") as file:
            file.write(data.data)
            self._size += len(data)
            if self._size > _CACHED_BYTES:
                _LIBC.sync_file_range(file.fileno(), ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)

    def mapped(self) -> Bytes:
        if self._buffer is None:
            # Python's own mmap would keep a descriptor open for each file.
            with self._owner.writing(), pa.memory_map(str(self.path)) as source:
                self._buffer = source.read_buffer()
        if not self._buffer.size:
            return np.empty(0, np.uint8)
        return np.frombuffer(pa.foreign_buffer(self._buffer.address, self._buffer.size, self), np.uint8)

    def give_back_pages(self) -> None:
        if self._buffer is not None and self._buffer.size:
            _LIBC.madvise(ctypes.c_void_p(self._buffer.address), ctypes.c_size_t(self._buffer.size), mmap.MADV_DONTNEED)

    def link_durably(self, path: Path) -> None:
        """Give it a name that lasts. Any thread may, and the caller syncs that folder."""
        os.link(self.path, path)
        with path.open("rb") as file:
            os.fsync(file.fileno())


class SpillFiles(Spill):
    """For the engine. `check_room` raises if the disk is too full for so many more bytes."""

    def __init__(self, folder: Path, budget: Callable[[], int], check_room: Callable[[int], None]) -> None:
        self.held = 0
        """The bytes that all containers have in memory."""
        self.fail: Callable[[SqlError], NoReturn] | None = None
        """Ends the process, so that recovery is tried again."""
        self._folder, self._budget, self._check_room = folder, budget, check_room
        self._holders: dict[weakref.ref[Holder], int] = {}
        self._freed: list[weakref.ref[Holder]] = []
        """Any thread may free a holder, so the account is settled later."""
        self._files = weakref.WeakSet[SpillFile]()
        self._files_lock = threading.Lock()
        """A large step reads its files on a thread of its own, and so may `trim`."""
        self._is_spilling = False
        self._retry_at = 0.0
        self._touched, self._other_pages = 0, _resident_file_bytes()
        shutil.rmtree(folder, ignore_errors=True)

    def hold(self, holder: Holder, nbytes: int) -> None:
        while self._freed:
            self.held -= self._holders.pop(self._freed.pop(), 0)
        key = weakref.ref(holder, self._freed.append)
        self.held += nbytes - self._holders.get(key, 0)
        self._holders[key] = nbytes
        if self.held > self._budget() // 2 and not self._is_spilling and time.monotonic() >= self._retry_at:
            self._spill_largest()

    def touch(self, nbytes: int) -> None:
        self._touched += nbytes
        if self._touched * _LOOKS > self._budget():
            self.trim()

    def trim(self) -> None:
        """Give back the pages of all files, if they take more than their part of the budget."""
        self._touched, room = 0, self._budget() // 4
        if self._files and _resident_file_bytes() - self._other_pages > room:
            with self._files_lock:
                files = list(self._files)
            for file in files:
                file.give_back_pages()
            self._other_pages = _resident_file_bytes()

    def has_room(self, nbytes: int) -> bool:
        try:
            self._check_room(nbytes)
        except SqlError:
            return False
        return True

    def new_file(self) -> SpillFile:
        if time.monotonic() < self._retry_at:
            raise NoRoomError
        with self.writing():
            (path := self._new_path()).touch()
        return self._listed(SpillFile(path, self))

    def adopt(self, path: Path) -> SpillFile:
        """Return a file that a checkpoint has named, which then outlives that name."""
        try:
            os.link(path, own := self._new_path())
        except OSError as error:
            # The file is sound, so its query must not be rebuilt or stopped.
            if self.fail:
                self.fail(translate(error))
            raise
        return self._listed(SpillFile(own, self))

    @contextmanager
    def writing(self, nbytes: int = 0) -> Iterator[None]:
        try:
            if nbytes:
                self._check_room(nbytes)
            yield
        except (SqlError, OSError) as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            raise NoRoomError from error

    def _new_path(self) -> Path:
        self._folder.mkdir(exist_ok=True)
        return self._folder / f"{uuid.uuid4().hex[:16]}{SUFFIX}"

    def _listed(self, file: SpillFile) -> SpillFile:
        with self._files_lock:
            self._files.add(file)
        return file

    def _spill_largest(self) -> None:
        self._is_spilling = True
        try:
            with suppress(NoRoomError):
                for key in sorted(self._holders, key=self._holders.__getitem__, reverse=True):
                    if self.held <= self._budget() // 2:
                        break
                    if (holder := key()) is not None:
                        holder.spill()
        finally:
            self._is_spilling = False


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _resident_file_bytes() -> int:
    """Of this process, with its libraries and shared memory."""
    return int(Path("/proc/self/statm").read_bytes().split()[2]) * mmap.PAGESIZE
