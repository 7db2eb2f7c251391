"""The messages of COPY TO or of replication. libpq gives them singly, so iterators that run in C fetch them."""

import asyncio
import io
from itertools import repeat, takewhile
from operator import itemgetter

import numpy as np
from psycopg.errors import Error, error_from_result
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn

from tailrace.ipc.tasks import first_of
from tailrace.model.times import Int64s

_COPYING = (ExecStatus.COPY_OUT, ExecStatus.COPY_BOTH)
# The server sends 8 kB at a time. To wake for each would cost more than the rows do.
_GATHERING_SECONDS = 0.002


class CopyStream:
    def __init__(self, connection: PGconn) -> None:
        self._connection = connection
        self._has_ended = False
        self._data, self._sizes = io.BytesIO(), list[int]()
        self._error: Error | None = None

    @staticmethod
    async def start(connection: PGconn, command: bytes) -> "CopyStream":
        connection.send_query(command)
        while connection.flush():
            await asyncio.sleep(_GATHERING_SECONDS)
        stream = CopyStream(connection)
        await stream._take_results()
        return stream

    @property
    def is_over(self) -> bool:
        return self._has_ended and not self._error

    @property
    def size(self) -> int:
        """How many bytes have been received and not taken."""
        return self._data.tell()

    async def receive(self, most_bytes: int, seconds: float | None) -> bool:
        """Receive what has arrived, or else wait for a message. Return False after that long without a byte."""
        while not self._fetch(most_bytes):
            await self._take_results(seconds)
            if self._has_ended:
                break
            if not await self._is_readable(seconds):
                return False
            await asyncio.sleep(_GATHERING_SECONDS)
        return True

    def take(self) -> tuple[bytes, Int64s]:
        """Return the messages that have been received, end to end, and the size of each."""
        taken = self._data.getvalue(), np.array(self._sizes, np.int64)
        self._data, self._sizes = io.BytesIO(), []
        return taken

    def send(self, message: bytes) -> None:
        self._connection.put_copy_data(message)
        self._connection.flush()

    def _fetch(self, most_bytes: int) -> bool:
        """Return whether there was any message. It stops soon after `size` is `most_bytes`."""
        connection, first = self._connection, self.size
        while self._is_copying():
            connection.consume_input()
            messages, before = takewhile(len, map(itemgetter(1), map(connection.get_copy_data, repeat(1)))), self.size
            self._sizes.extend(map(self._data.write, messages))
            if not before < self.size < most_bytes:
                break
        return self.size > first

    def _is_copying(self) -> bool:
        return self._status() in _COPYING

    def _status(self) -> int | None:
        """Take the next result, if it has come. While a COPY lasts, libpq repeats that which began it."""
        if self._connection.is_busy():
            return None
        result = self._connection.get_result()
        self._has_ended = result is None or result.status == ExecStatus.COPY_IN
        if result is not None and result.status == ExecStatus.FATAL_ERROR:
            self._error = self._error or error_from_result(result, "utf-8")
        return result.status if result else None

    async def _take_results(self, seconds: float | None = None) -> None:
        """Wait until a COPY is under way, or the command is over. Raise if it has failed."""
        try:
            while not self._has_ended and (status := self._status()) not in _COPYING:
                if status is None and not self._has_ended:
                    if not await self._is_readable(seconds):
                        raise TimeoutError
                    self._connection.consume_input()
        finally:
            # A server that ends the session tells why before it hangs up.
            if self._error:
                raise self._error

    async def _is_readable(self, seconds: float | None) -> bool:
        loop, socket, is_readable = asyncio.get_running_loop(), self._connection.socket, asyncio.Event()
        loop.add_reader(socket, is_readable.set)
        try:
            await first_of(is_readable, timeout=seconds)
        finally:
            loop.remove_reader(socket)
        return is_readable.is_set()
