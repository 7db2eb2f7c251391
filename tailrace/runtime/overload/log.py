"""A stream's waiting messages, numbered, in a folder of short files. Each file is named after its first message.

A message is a head of fixed size, a JSON header, and the rows as Arrow.
"""

import json
import logging
import os
import shutil
import struct
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.ipc.messages import Heartbeat, Rows
from tailrace.model.errors import SqlState
from tailrace.model.feeds import Delivery, Refusal

log = logging.getLogger(__name__)

_FILE_BYTES = 8 << 20
_HEAD = struct.Struct("<qqIIQI")
_LINES = "#line"


class Head(NamedTuple):
    number: int
    received: int
    rows: int
    header_bytes: int
    body_bytes: int
    checksum: int
    """The CRC-32 of the body, which starts with the header."""

    @classmethod
    def of(cls, data: bytes) -> "Head":
        return cls(*_HEAD.unpack(data))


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
                file.size, file.after = file.size + _HEAD.size + head.body_bytes, head.number + 1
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
        parts = _encode(self.end, received, message)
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
            body = file.read((head := Head.of(file.read(_HEAD.size))).body_bytes)
        self._offset += _HEAD.size + len(body)
        self.unread_bytes -= _HEAD.size + len(body)
        if self._offset == self._unread[0].size >= _FILE_BYTES:
            self._retire()
        return head, _decode(self._stream, head, body)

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
        while len(data := file.read(_HEAD.size)) == _HEAD.size:
            head = Head.of(data)
            body = file.read(min(head.body_bytes, size))
            if not 0 < head.header_bytes <= len(body) == head.body_bytes or zlib.crc32(body) != head.checksum:
                return
            yield head


def _encode(number: int, received: int, message: Rows | Heartbeat) -> list[bytes | pa.Buffer]:
    facts: dict[str, object]
    if isinstance(message, Heartbeat):
        count, table, facts = 0, b"", {"feed": message.feed, "time": message.time, "line": message.line}
    else:
        rows, lines, delivery = message.rows, message.lines, message.delivery
        if isinstance(lines, np.ndarray):
            rows, lines = rows.append_column(_LINES, pa.array(lines)), None
        count, table = rows.num_rows, table_to_bytes(rows)
        facts = {
            "feed": message.feed,
            "file": message.file,
            "line": lines,
            "malformed": message.malformed,
            "refusals": list(map(astuple, message.refusals)),
            "delivery": delivery and [delivery.producer, delivery.first, delivery.count, delivery.refused.tolist()],
        }
    header = json.dumps(facts, default=int).encode()
    header += b" " * (-len(header) % 8)
    checksum = zlib.crc32(table, zlib.crc32(header))
    return [_HEAD.pack(number, received, count, len(header), len(header) + len(table), checksum), header, table]


def _decode(stream: int, head: Head, body: bytes) -> Rows | Heartbeat:
    facts = json.loads(body[: head.header_bytes])
    if "time" in facts:
        return Heartbeat(stream, facts["time"], feed=facts["feed"], line=facts.get("line"))
    rows, lines = table_from_bytes(pa.py_buffer(body).slice(head.header_bytes)), facts["line"]
    if _LINES in rows.column_names:
        rows, lines = rows.drop_columns(_LINES), rows[_LINES].to_numpy()
    refusals = [Refusal(line, why, SqlState(state), text, raw) for line, why, state, text, raw in facts["refusals"]]
    if delivery := facts["delivery"]:
        producer, first, count, refused = delivery
        delivery = Delivery(producer, first, count, np.array(refused, np.int64))
    return Rows(stream, rows, lines, facts["malformed"], refusals, False, delivery, facts["feed"], facts.get("file"))
