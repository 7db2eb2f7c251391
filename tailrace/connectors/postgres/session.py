"""A connection to PostgreSQL that never waits for ever.

A busy server and a dead one are equally silent. So the server is told to cancel each statement halfway through our
patience. If it does, it is alive, and the work is tried again with twice the patience. If it stays silent, we hang up.
"""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import TransactionStatus
from psycopg.sql import SQL, Composed

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.connectors.postgres.keywords import keywords_of, without_password_parts
from tailrace.model.urls import Url

T = TypeVar("T")
Statement = SQL | Composed

_SETTINGS = SQL("""
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 1;
    SET bytea_output = 'hex'; SET jit = off
""")
# The last of these frees the locks of a backend whose client has vanished.
_TIMEOUTS = SQL("SET lock_timeout = {}; SET statement_timeout = {}; SET idle_in_transaction_session_timeout = {}")
_COPY_CHUNK_BYTES = 1 << 16


@asynccontextmanager
async def connected(url: Url) -> AsyncIterator["Session"]:
    keywords = {"fallback_application_name": "tailrace"} | keywords_of(url)
    keywords |= {"connect_timeout": str(max(2, int(PATIENCE))), "client_encoding": "UTF8"}
    try:
        connection = await psycopg.AsyncConnection.connect(make_conninfo("", **keywords), autocommit=True)
    except psycopg.Error as error:
        raise ConnectorError(without_password_parts(str(error), url).replace("\n", " ")) from None
    try:
        session = Session(connection)
        await session.execute(_SETTINGS)
        yield session
    finally:
        await connection.close()


class Session:
    """Each method raises TimeoutError if the server falls silent. The session is of no use after that."""

    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._connection = connection
        self._patience = PATIENCE
        self._has_set_timeouts = False

    async def patiently(self, work: Callable[[], Awaitable[T]]) -> T:
        """Repeat the work, with ever more time for each of its statements, until it is done."""
        if not self._has_set_timeouts:
            await self._set_patience(PATIENCE)
        while True:
            started = time.monotonic()
            try:
                result = await work()
            except psycopg.errors.QueryCanceled:
                if time.monotonic() - started < self._patience / 2:
                    # This was no timeout: somebody cancelled the statement.
                    raise
                await self._set_patience(2 * self._patience)
                continue
            if self._patience > PATIENCE and time.monotonic() - started < self._patience / 8:
                await self._set_patience(self._patience / 2)
            return result

    @asynccontextmanager
    async def transaction(self, mode: str = "") -> AsyncIterator[None]:
        await self.execute(SQL(f"BEGIN {mode}"))
        try:
            yield
        except Exception:
            if self._connection.info.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                await self.execute(SQL("ROLLBACK"))
            raise
        await self.execute(SQL("COMMIT"))

    async def execute(self, statement: Statement) -> None:
        await self._unless_silent(self._connection.execute(statement, prepare=False))

    async def rows(self, query: Statement) -> list[Any]:
        cursor = await self._unless_silent(self._connection.execute(query))
        return await cursor.fetchall()

    async def value(self, query: Statement) -> Any:
        """Return the first value of the first row, or None."""
        rows = await self.rows(query)
        return rows[0][0] if rows else None

    async def copy_out(self, query: Statement) -> bytes:
        """Return the rows in COPY's text format, in which a value can pass neither for a row nor for the end."""
        statement = SQL("COPY ({}) TO STDOUT").format(query).as_bytes(self._connection)
        lines: list[Any] = []

        async def receive() -> None:
            async with self._connection.cursor().copy(statement) as copy:
                async for line in copy:
                    lines.append(line)

        # A SQL_ASCII database holds any bytes, and would fail the whole COPY for one value that is not UTF-8.
        is_raw = self._connection.info.parameter_status("server_encoding") == "SQL_ASCII"
        if is_raw:
            await self.execute(SQL("SET client_encoding = 'SQL_ASCII'"))
        await self._unless_silent(receive(), progress=lambda: len(lines))
        if is_raw:
            await self.execute(SQL("SET client_encoding = 'UTF8'"))
        return b"".join(lines)

    async def copy_in(self, statement: Statement, data: bytes) -> None:
        sent = 0

        async def send() -> None:
            nonlocal sent
            async with self._connection.cursor().copy(statement) as copy:
                while sent < len(data):
                    await copy.write(data[sent : sent + _COPY_CHUNK_BYTES])
                    sent += _COPY_CHUNK_BYTES

        await self._unless_silent(send(), progress=lambda: sent)

    async def _set_patience(self, seconds: float) -> None:
        milliseconds = (int(1000 * each) for each in (PATIENCE / 3, seconds / 2, seconds))
        await self.execute(_TIMEOUTS.format(*milliseconds))
        self._patience, self._has_set_timeouts = seconds, True

    async def _unless_silent(self, work: Awaitable[T], progress: Callable[[], int] = lambda: 0) -> T:
        """The work has a task of its own, which is never cancelled: psycopg would wait for the server to agree."""
        task = asyncio.ensure_future(work)
        try:
            while True:
                before = progress()
                await asyncio.wait([task], timeout=self._patience)
                if task.done():
                    return task.result()
                if progress() == before:
                    raise TimeoutError
        finally:
            if not task.done():
                self._hang_up()
                await asyncio.gather(task, return_exceptions=True)

    def _hang_up(self) -> None:
        """Make whatever waits on the socket fail at once."""
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(self._connection.fileno())) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)
