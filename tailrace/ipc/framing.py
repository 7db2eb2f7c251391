"""Messages as bytes: a length, a pickle, and each Arrow table of the message in Arrow's own format.

Only our own processes read these frames, and none is ever stored.
"""

import io
import pickle
import struct
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
_FEW_ROWS = 1024


def table_to_bytes(table: pa.Table) -> pa.Buffer:
    if table.num_rows <= _FEW_ROWS:
        _write(table, growing := pa.BufferOutputStream())
        return growing.getvalue()
    # Measuring first saves growing the buffer, which would copy it.
    _write(table, meter := pa.MockOutputStream())
    _write(table, pa.FixedSizeBufferWriter(buffer := pa.allocate_buffer(meter.size())))
    return buffer


def _write(table: pa.Table, sink: object) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


class _Pieces(list[memoryview]):
    """As a file, it is handed the table's own buffers, and so nothing is copied."""

    closed = False

    def write(self, data: pa.Buffer | bytes) -> None:
        self.append(memoryview(data).cast("B"))


def table_from_bytes(data: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.parts: list[memoryview] = []
        self.size = 0

    def persistent_id(self, obj: object) -> tuple[int, int] | None:
        if not isinstance(obj, pa.Table):
            return None
        pieces = _Pieces()
        if obj.num_rows <= _FEW_ROWS:
            pieces.write(table_to_bytes(obj))
        else:
            _write(obj, pieces)
        place = (self.size, size := sum(map(len, pieces)))
        self.parts += [*pieces, padding := memoryview(bytes(-size % _ALIGNMENT))]
        self.size += size + len(padding)
        return place


class _Unpickler(pickle.Unpickler):
    def __init__(self, frame: pa.Buffer) -> None:
        view = memoryview(frame)
        (tables_size,) = _LENGTH.unpack(view[-_LENGTH.size :])
        super().__init__(io.BytesIO(view[tables_size:]))
        self._frame = frame

    def persistent_load(self, pid: tuple[int, int]) -> pa.Table:
        return table_from_bytes(self._frame.slice(*pid))


def encode(message: object) -> list[memoryview]:
    """Return a frame in pieces: its length, the tables, the pickle, and where the pickle starts."""
    tail = io.BytesIO()
    pickler = _Pickler(tail)
    pickler.dump(message)
    tail.write(_LENGTH.pack(pickler.size))
    return [memoryview(_LENGTH.pack(pickler.size + tail.tell())), *pickler.parts, memoryview(tail.getvalue())]


class FrameReader:
    """Gathers frames that arrive in pieces of any size. Each frame gets memory of its own."""

    def __init__(self) -> None:
        self._in_body = False
        self._buffer = pa.allocate_buffer(_LENGTH.size)
        self._filled = 0

    def read(self, read_into: Callable[[memoryview], int]) -> Iterator[Any]:
        """Yield the messages that `read_into` completes, until it runs dry."""
        while count := read_into(memoryview(self._buffer).cast("B")[self._filled :]):
            self._filled += count
            if self._filled < self._buffer.size:
                continue
            full, was_body = self._buffer, self._in_body
            self._buffer = pa.allocate_buffer(_LENGTH.size if was_body else _LENGTH.unpack(full)[0])
            self._in_body, self._filled = not was_body, 0
            if was_body:
                yield _Unpickler(full).load()
