"""Messages as bytes: a length, a pickle, and each Arrow table of the message in Arrow's own format.

Only our own processes read these frames, and none is ever stored.
"""

import copyreg
import io
import itertools
import pickle
import struct
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

_LENGTH = struct.Struct("<Q")
_ALIGNMENT = 64
_FEW_ROWS, _FEW_BYTES = 1024, 16 << 10
# Without these, pyarrow makes them for each table, and reads the environment for that.
_WRITING, _READING = pa.ipc.IpcWriteOptions(), pa.ipc.IpcReadOptions()
# The one buffer that is left out of a pickle. The reader puts the whole frame in its place.
_FRAME = pickle.PickleBuffer(bytearray())


def table_to_bytes(table: pa.Table) -> pa.Buffer:
    if table.num_rows <= _FEW_ROWS:
        _write(table, growing := pa.BufferOutputStream())
        return growing.getvalue()
    # Measuring first saves growing the buffer, which would copy it.
    _write(table, meter := pa.MockOutputStream())
    _write(table, pa.FixedSizeBufferWriter(buffer := pa.allocate_buffer(meter.size())))
    return buffer


def _write(table: pa.Table, sink: object) -> None:
    with pa.ipc.new_stream(sink, table.schema, options=_WRITING) as writer:
        writer.write_table(table)


class _Pieces(list[memoryview]):
    """As a file, it is handed the table's own buffers, and so nothing is copied."""

    closed = False

    def write(self, data: pa.Buffer | bytes) -> None:
        self.append(memoryview(data).cast("B"))


def table_from_bytes(data: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_stream(pa.BufferReader(data), options=_READING).read_all()


def _table_in(frame: pa.Buffer, start: int, size: int) -> pa.Table:
    return table_from_bytes(frame.slice(start, size))


def encode(message: object) -> list[memoryview]:
    """Return a frame in pieces: its length, the tables, the pickle, and where the pickle starts."""
    parts, tail, end = _Pieces(), io.BytesIO(), 0

    def set_aside(table: pa.Table) -> tuple[Callable[..., pa.Table], tuple[object, ...]]:
        nonlocal end
        first, start = len(parts), end
        if table.num_rows <= _FEW_ROWS:
            parts.write(table_to_bytes(table))
        else:
            _write(table, parts)
        size = sum(map(len, parts[first:]))
        parts.write(bytes(-size % _ALIGNMENT))
        end += size + len(parts[-1])
        return _table_in, (_FRAME, start, size)

    pickler = pickle.Pickler(tail, pickle.HIGHEST_PROTOCOL, buffer_callback=lambda buffer: buffer is not _FRAME)
    pickler.dispatch_table = {**copyreg.dispatch_table, pa.Table: set_aside}
    pickler.dump(message)
    tail.write(_LENGTH.pack(end))
    pieces = [memoryview(_LENGTH.pack(end + tail.tell())), *parts, memoryview(tail.getvalue())]
    return [memoryview(b"".join(pieces))] if end < _FEW_BYTES else pieces


class FrameReader:
    """Gathers frames that arrive in pieces of any size. Each frame gets memory of its own."""

    def __init__(self) -> None:
        self._length = self._unfilled = memoryview(bytearray(_LENGTH.size))
        self._frame: pa.Buffer | None = None

    def read(self, read_into: Callable[[memoryview], int]) -> Iterator[Any]:
        """Yield the messages that `read_into` completes, until it runs dry."""
        while count := read_into(self._unfilled):
            if count < len(self._unfilled):
                self._unfilled = self._unfilled[count:]
            elif (frame := self._frame) is None:
                self._frame = pa.allocate_buffer(_LENGTH.unpack(self._length)[0])
                self._unfilled = memoryview(self._frame).cast("B")
            else:
                self._frame, self._unfilled, view = None, self._length, memoryview(frame)
                (tables_size,) = _LENGTH.unpack(view[-_LENGTH.size :])
                yield pickle.loads(view[tables_size:], buffers=itertools.repeat(frame))
