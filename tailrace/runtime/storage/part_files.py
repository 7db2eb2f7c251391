"""The files of parts of state: an Arrow stream for each of a part's contents. An array is a column of its bytes."""

import threading
import uuid
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from tailrace.ipc.framing import table_to_bytes
from tailrace.model.errors import SqlError, SqlState
from tailrace.runtime.storage.spill_files import SpillFile, SpillFiles
from tailrace.state.parts import Contents, Part
from tailrace.state.spill import NoRoomError

# A start checks this much, or the budget if that is less. Any other file is checked when it is first read.
_CHECKED_AT_START = 64 << 20
_ARRAY = b"array"


class Entry(NamedTuple):
    """A part as a snapshot names it. `size` and `checksum` are its file's, and `nbytes` is what its contents weigh."""

    id: str
    size: int
    checksum: int
    nbytes: int


class DamagedPartError(Exception):
    pass


def contents_to_bytes(contents: Contents) -> Iterator[pa.Buffer]:
    for each in contents:
        if isinstance(each, np.ndarray):
            described = {_ARRAY: " ".join(map(str, (each.dtype.name, *each.shape)))}
            flat = np.ascontiguousarray(each).reshape(-1).view(np.uint8)
            yield table_to_bytes(pa.table({"bytes": flat}, metadata=described))
        else:
            yield table_to_bytes(each)


def contents_from_bytes(data: pa.Buffer | bytes) -> Contents:
    source, contents = pa.BufferReader(data), []
    while source.tell() < len(data):
        each = pa.ipc.open_stream(source).read_all()
        if described := (each.schema.metadata or {}).get(_ARRAY):
            dtype, *shape = described.decode().split()
            each = each[0].to_numpy().view(dtype).reshape(list(map(int, shape)))
        contents.append(each)
    return tuple(contents)


class FiledPart:
    """If an earlier run wrote it, it is `unchecked` at first: that is its path among the snapshots."""

    def __init__(self, owner: "PartFiles", entry: Entry, file: SpillFile, unchecked: Path | None = None) -> None:
        self.entry, self.file = entry, file
        self._owner, self._unchecked = owner, unchecked

    def read(self) -> Contents:
        try:
            self.check()
            return contents_from_bytes(pa.py_buffer(self.file.mapped()))
        except NoRoomError as error:
            self._owner.fail(SqlError(SqlState.IO_ERROR, f'cannot map "{self.file.path}": {error.__cause__}'))
        except DamagedPartError as error:
            assert self._unchecked
            # The next start then misses it, and so takes its snapshot for damaged.
            with suppress(OSError):
                self._unchecked.rename(self._unchecked.with_suffix(".damaged"))
            self._owner.fail(SqlError(SqlState.DATA_LOST, f"a file of state is damaged: {error}"))

    def check(self) -> None:
        if self._unchecked:
            if zlib.crc32(self.file.mapped().data) != self.entry.checksum:
                raise DamagedPartError(f'"{self._unchecked.name}" does not have its checksum')
            self.file.give_back_pages()
            self._unchecked = None


class PartFiles:
    """`fail` ends the process, so that recovery deals with a file that cannot be read."""

    def __init__(self, files: SpillFiles, budget: int, fail: Callable[[SqlError], NoReturn]) -> None:
        self.fail = fail
        self._files = files
        self._writing = threading.Lock()
        self._opened = weakref.WeakValueDictionary[str, Part]()
        self._left_to_check = min(_CHECKED_AT_START, budget)

    def write(self, part: Part) -> FiledPart:
        """Give it a file, unless it has one, or raise NoRoomError. For the engine's thread and the writer's."""
        with self._writing:
            if isinstance(part.file, FiledPart):
                return part.file
            file, size, checksum = self._files.new_file(), 0, 0
            for data in contents_to_bytes(part.peek()):
                file.append(np.frombuffer(data, np.uint8))
                size, checksum = size + len(data), zlib.crc32(data, checksum)
            part.file = filed = FiledPart(self, Entry(uuid.uuid4().hex[:16], size, checksum, part.nbytes), file)
            return filed

    def open(self, entry: Entry, path: Path) -> Part:
        """Return the part that a snapshot names, without loading it. Raise DamagedPartError or OSError."""
        if path.stat().st_size != entry.size:
            raise DamagedPartError(f'"{path.name}" does not have its length')
        if part := self._opened.get(entry.id):
            return part
        filed = FiledPart(self, entry, self._files.adopt(path), path)
        if entry.size <= self._left_to_check:
            self._left_to_check -= entry.size
            filed.check()
        self._opened[entry.id] = part = Part.on_disk(filed, entry.nbytes)
        return part
