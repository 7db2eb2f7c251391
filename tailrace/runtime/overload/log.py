"""A stream's waiting messages, numbered, in a folder of short files. Each file is named after its first message."""

import logging
import os
import shutil
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tailrace.ipc.messages import Heartbeat, Rows
from tailrace.runtime.overload import records
from tailrace.runtime.overload.records import HEAD_BYTES, Head

log = logging.getLogger(__name__)

_FILE_BYTES = 8 << 20


@dataclass
class _File:
    """`after` is the number that follows its last message."""

    path: Path
    size: int
    after: int


class MessageLog:
    """For one thread at a time. Files are not synced: no sender has been told that their rows are safe."""

    def __init__(self, folder: Path, stream: int) -> None:
        self._folder = folder
        self._stream = stream
        self._unread: deque[_File] = deque()
        self._read: deque[_File] = deque()
        self._offset = 0
        self.end = 0
        """The number that the next message gets."""
        self.unread_bytes = 0

    def recover(self, first: int) -> Iterator[Head]:
        """Yield the heads of the messages from this number on that an earlier run left, which are then unread."""
        self.end = first
        for path in sorted(self._folder.glob("*.log")):
            file, skipped = _File(path, 0, self.end), 0
            for head in _whole_heads(path):
                file.size, file.after = file.size + HEAD_BYTES + head.body_bytes, head.number + 1
                if head.number < first:
                    skipped = file.size
                else:
                    yield head
            if lost := path.stat().st_size - file.size:
                log.warning('the last %d bytes of "%s" are cut short or damaged, and are left out', lost, path)
            if file.size == skipped:
                path.unlink()
                continue
            os.truncate(path, file.size)
            self._offset, self.end = self._offset or skipped, file.after
            self._unread.append(file)
            self.unread_bytes += file.size - skipped

    def append(self, received: int, message: Rows | Heartbeat) -> None:
        """Keep all of it, or raise OSError and keep none."""
        parts = records.encode(self.end, received, message)
        if not self._unread or self._unread[-1].size >= _FILE_BYTES:
            self._folder.mkdir(parents=True, exist_ok=True)
            (path := self._folder / f"{self.end:020}.log").write_bytes(b"")
            self._unread.append(_File(path, 0, self.end))
        with (last := self._unread[-1]).path.open("r+b") as file:
            file.seek(last.size)
            file.writelines(parts)
        size, self.end = sum(map(len, parts)), self.end + 1
        last.size, last.after, self.unread_bytes = last.size + size, self.end, self.unread_bytes + size

    def read(self) -> tuple[Head, Rows | Heartbeat]:
        """Return the oldest unread message. There must be one."""
        while self._offset == self._unread[0].size:
            self._retire()
        with self._unread[0].path.open("rb") as file:
            file.seek(self._offset)
            body = file.read((head := Head.of(file.read(HEAD_BYTES))).body_bytes)
        self._offset += HEAD_BYTES + len(body)
        self.unread_bytes -= HEAD_BYTES + len(body)
        if self._offset == self._unread[0].size >= _FILE_BYTES:
            self._retire()
        return head, records.decode(self._stream, head, body)

    def skip_all(self) -> None:
        while self._unread:
            self._retire()
        self.unread_bytes = 0

    def remove_before(self, number: int) -> None:
        while self._read and self._read[0].after <= number:
            self._read.popleft().path.unlink(missing_ok=True)

    def remove(self) -> None:
        self.skip_all()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _retire(self) -> None:
        self._read.append(self._unread.popleft())
        self._offset = 0


def _whole_heads(path: Path) -> Iterator[Head]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        while len(data := file.read(HEAD_BYTES)) == HEAD_BYTES:
            if not records.is_whole(head := Head.of(data), file.read(min(head.body_bytes, size))):
                return
            yield head
