"""A two-way connection between two of our processes: a ring each way, and a socket for wake-ups.

The socket carries only the rings' counts. It also tells each side when the other has died.
"""

import asyncio
import copy
import itertools
import mmap
import os
import socket
import struct
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tailrace.ipc.framing import FrameReader, encode
from tailrace.ipc.messages import Request
from tailrace.ipc.ring import Ring
from tailrace.model.errors import SqlError, runtime_lost

T = TypeVar("T")
_COUNTS = struct.Struct("<QQ")
_MAX_BACKLOG = 16 << 20
_RETRY_SECONDS, _LAZY_SECONDS = 0.002, 0.02


class LinkEnd(NamedTuple):
    """File descriptors, which a child process inherits."""

    socket: int
    outgoing: int
    incoming: int


def create_link(forward_bytes: int, backward_bytes: int) -> tuple[LinkEnd, LinkEnd]:
    near, far = socket.socketpair()
    forward, backward = _shared_memory(forward_bytes), _shared_memory(backward_bytes)
    return LinkEnd(near.detach(), forward, backward), LinkEnd(far.detach(), os.dup(backward), os.dup(forward))


def _shared_memory(size: int) -> int:
    """The memory has no name, so it goes with its last user however that ends."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("tailrace-ring")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def _map(descriptor: int) -> memoryview:
    memory = memoryview(mmap.mmap(descriptor, 0))
    os.close(descriptor)
    return memory


@dataclass(frozen=True)
class Call:
    """A message as received. A request's sender waits for one `reply`, which any thread may give."""

    link: "Link"
    number: int | None
    message: Any
    received: int = field(default_factory=lambda: time.time_ns() // 1000)
    """The wall time, in microseconds."""

    def reply(self, result: object = None) -> None:
        """Answer with a value, or with a SqlError for the sender to raise."""
        self.link.send(_Reply(self.number, result))


class _Reply(NamedTuple):
    number: int | None
    result: object


class _Asked(NamedTuple):
    number: int
    message: object


class _Parting(NamedTuple):
    error: SqlError


class Link(asyncio.Protocol):
    """Messages arrive in the order sent, whatever their size.

    On the event loop, `send` never blocks: callers bound what they have outstanding by waiting for
    replies. On any other thread it waits while the backlog is large.
    """

    def __init__(self, end: LinkEnd, on_message: Callable[[Call], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._on_message = on_message
        self._writer, self._reader = Ring(_map(end.outgoing)), Ring(_map(end.incoming))
        self._frames = FrameReader()
        self._counts = b""
        self._announced = (0, 0)
        self._is_retrying = False
        self._backlog: deque[memoryview] = deque()
        self._backlog_bytes = 0
        self._room = threading.Condition()
        self._numbers = itertools.count()
        self._waiting: dict[int | None, asyncio.Future[Any]] = {}
        self._transport: asyncio.WriteTransport
        self._announcer = socket.socket(fileno=os.dup(end.socket))
        """Any thread writes the counts here, which saves it waking the event loop first."""
        self._announcer.setblocking(False)
        self.unheard_since: float | None = None
        """Since when requests have had no sign of life. A live event loop soon says that it has read them."""
        self.closed = asyncio.Event()
        self.parting_error = runtime_lost()
        """What requests fail with once the link is closed."""

    @classmethod
    async def open(cls, end: LinkEnd, on_message: Callable[[Call], None]) -> "Link":
        link = cls(end, on_message)
        await link._loop.create_unix_connection(lambda: link, sock=socket.socket(fileno=end.socket))
        return link

    @property
    def fullness(self) -> tuple[int, int]:
        """The bytes that have been sent and not yet read, and how many can be before a thread must wait."""
        return self._backlog_bytes + self._writer.written - self._writer.consumed, _MAX_BACKLOG + self._writer.capacity

    @property
    def traffic(self) -> tuple[int, int]:
        """The bytes that have been sent, and those that have been received."""
        return self._writer.written, self._reader.consumed

    def request(self, message: Request[T]) -> asyncio.Future[T]:
        """Send at once, from the event loop, and return the future reply."""
        future: asyncio.Future[T] = self._loop.create_future()
        if self.closed.is_set():
            future.set_exception(copy.copy(self.parting_error))
        else:
            number = next(self._numbers)
            self._waiting[number] = future
            self.unheard_since = self.unheard_since or time.monotonic()
            self.send(_Asked(number, message))
        return future

    def send(self, message: object) -> None:
        parts = encode(message)
        on_loop = threading.get_ident() == self._loop_thread
        with self._room:
            if not on_loop:
                self._room.wait_for(lambda: self._backlog_bytes < _MAX_BACKLOG or self.closed.is_set())
            if self.closed.is_set():
                return
            self._backlog.extend(parts)
            self._backlog_bytes += sum(map(len, parts))
        self._pump()

    def announce_end(self, error: SqlError) -> None:
        """Tell the other side why the link is about to close."""
        self.send(_Parting(error))

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._counts += data
        self.unheard_since = None
        if whole := len(self._counts) - len(self._counts) % _COUNTS.size:
            self._reader.written, self._writer.consumed = _COUNTS.unpack_from(self._counts, whole - _COUNTS.size)
            self._counts = self._counts[whole:]
            for message in self._frames.read(self._reader.read_into):
                self._deliver(message)
            # Telling of a little room would wake the other side for nothing. The next message does it, or the timer.
            if self._backlog or self._reader.consumed - self._announced[1] > self._reader.capacity // 8:
                self._pump()
            elif self._reader.consumed != self._announced[1] and not self._is_retrying:
                self._is_retrying = True
                self._loop.call_later(_LAZY_SECONDS, self._retry)

    def connection_lost(self, exc: Exception | None) -> None:
        with self._room:
            self.closed.set()
            self._backlog.clear()
            self._announcer.close()
            self._room.notify_all()
        for number in list(self._waiting):
            self._deliver(_Reply(number, copy.copy(self.parting_error)))

    def _deliver(self, message: object) -> None:
        match message:
            case _Reply(number, result):
                future = self._waiting.pop(number)
                if future.cancelled():
                    return
                if isinstance(result, SqlError):
                    future.set_exception(result)
                else:
                    future.set_result(result)
            case _Parting(error):
                self.parting_error = error
            case _Asked(number, request):
                self._on_message(Call(self, number, request))
            case _:
                self._on_message(Call(self, None, message))

    def _pump(self) -> None:
        with self._room:
            while self._backlog:
                part = self._backlog.popleft()
                count = self._writer.write(part)
                self._backlog_bytes -= count
                if count < len(part):
                    self._backlog.appendleft(part[count:])
                    break
            self._room.notify_all()
            counts = (self._writer.written, self._reader.consumed)
            if counts != self._announced and not self.closed.is_set():
                self._announce(counts)

    def _announce(self, counts: tuple[int, int]) -> None:
        """So few bytes go whole or not at all. Counts only grow, so any can be left out but the last."""
        try:
            self._announcer.send(_COUNTS.pack(*counts))
            self._announced = counts
        except BlockingIOError:
            if not self._is_retrying:
                self._is_retrying = True
                self._loop.call_soon_threadsafe(self._loop.call_later, _RETRY_SECONDS, self._retry)
        except OSError:
            # The other side is gone, which the event loop is about to hear.
            pass

    def _retry(self) -> None:
        self._is_retrying = False
        self._pump()
