"""Messages as bytes: a length, a pickle, and each Arrow table of the message in Arrow's own format.

Only our own processes read these frames, and none is ever stored.
"""

import io
import pickle
import struct
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import Any

import pyarrow as pa

_LENGTH = struct.Struct("<Q")
_FEW_ROWS = 1024
_KEPT_SCHEMAS = 32
# The reader is given a table's bytes in place of this buffer. Others, such as NumPy's, stay in the pickle.
_BESIDE = pickle.PickleBuffer(bytearray())
_recent_schemas: deque[tuple[pa.Schema, bytes]] = deque(maxlen=_KEPT_SCHEMAS)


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
    """A large table goes beside the pickle, and a small one into it."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL, buffer_callback=lambda buffer: buffer is not _BESIDE)
        self.tables: list[_Pieces] = []

    def reducer_override(self, obj: object) -> Any:
        if not isinstance(obj, pa.Table):
            return NotImplemented
        if obj.num_rows <= _FEW_ROWS:
            return _small_table, (
                _schema_to_bytes(obj.schema),
                [each.serialize().to_pybytes() for each in obj.to_batches()],
            )
        self.tables.append(pieces := _Pieces())
        _write(obj, pieces)
        return table_from_bytes, (_BESIDE,)


def _schema_to_bytes(schema: pa.Schema) -> bytes:
    """A schema takes longer to write or read than a few rows do, and longer to hash than to compare."""
    for known, written in tuple(_recent_schemas):
        if known.equals(schema, check_metadata=True):
            return written
    _recent_schemas.appendleft((schema, written := bytes(schema.serialize())))
    return written


@lru_cache(_KEPT_SCHEMAS)
def _schema_from_bytes(data: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(data))


def _small_table(schema_bytes: bytes, batches: list[bytes]) -> pa.Table:
    schema = _schema_from_bytes(schema_bytes)
    return pa.Table.from_batches([pa.ipc.read_record_batch(pa.py_buffer(each), schema) for each in batches], schema)


def encode(message: object) -> list[memoryview]:
    """Return a frame in pieces: its length, the large tables, the pickle, the tables' sizes, and their number."""
    tail = io.BytesIO()
    (pickler := _Pickler(tail)).dump(message)
    sizes = [sum(map(len, pieces)) for pieces in pickler.tables]
    tail.write(struct.pack(f"<{len(sizes) + 1}Q", *sizes, len(sizes)))
    length = _LENGTH.pack(sum(sizes) + tail.tell())
    if not sizes:
        return [memoryview(length + tail.getvalue())]
    return [memoryview(length), *chain(*pickler.tables), memoryview(tail.getvalue())]


def _decode(frame: pa.Buffer) -> Any:
    """Arrow pads each table to a multiple of eight bytes, so all are aligned."""
    (count,) = _LENGTH.unpack_from(frame, -_LENGTH.size)
    edges = [0, *accumulate(struct.unpack_from(f"<{count}Q", frame, -_LENGTH.size * (count + 1)))]
    return pickle.loads(memoryview(frame)[edges[-1] :], buffers=[frame[start:end] for start, end in pairwise(edges)])


def decode(frame: memoryview) -> Any:
    """Read what `encode` made, in one piece. The message gets memory of its own."""
    own = pa.allocate_buffer(len(frame) - _LENGTH.size)
    memoryview(own).cast("B")[:] = frame[_LENGTH.size :]
    return _decode(own)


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
                self._frame, self._unfilled = None, self._length
                yield _decode(frame)
