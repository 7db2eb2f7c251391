"""Messages between the pool and a worker: a length, and then an Arrow stream of one batch, with a label."""

import socket
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pyarrow as pa

_LENGTH = struct.Struct("<Q")
_LABEL = b"label"


class Message(NamedTuple):
    """A call's label is its function's name. An answer's label is an error, if it has no arrays."""

    label: str
    arrays: Sequence[pa.Array] = ()


class Wire:
    """`on_timeout` is called whenever the socket's timeout passes, and may raise. A closed socket raises OSError."""

    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel

    def send(self, message: Message, on_timeout: Callable[[], None] = lambda: None) -> None:
        names, label = [""] * len(message.arrays), message.label.encode(errors="replace")
        batch = pa.RecordBatch.from_arrays(list(message.arrays), names, metadata={_LABEL: label})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        body = sink.getvalue()
        _move_all(self.channel.send, memoryview(_LENGTH.pack(body.size) + memoryview(body)), on_timeout)

    def receive(self, on_timeout: Callable[[], None] = lambda: None) -> Message:
        _move_all(self.channel.recv_into, memoryview(length := bytearray(_LENGTH.size)), on_timeout)
        body = pa.allocate_buffer(*_LENGTH.unpack(length))
        _move_all(self.channel.recv_into, memoryview(body).cast("B"), on_timeout)
        batch = pa.ipc.open_stream(body).read_next_batch()
        return Message(batch.schema.metadata[_LABEL].decode(), batch.columns)


def _move_all(move: Callable[[memoryview], int], rest: memoryview, on_timeout: Callable[[], None]) -> None:
    while rest:
        try:
            count = move(rest)
        except TimeoutError:
            on_timeout()
            continue
        if not count:
            raise ConnectionResetError
        rest = rest[count:]
