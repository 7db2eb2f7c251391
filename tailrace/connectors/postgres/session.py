"""A connection to PostgreSQL that never waits for ever.

A busy server and a dead one are equally silent. So the server is told to cancel each statement halfway through our
patience. If it does, it is alive, and the work is tried again with twice the patience. If it stays silent, we hang up.
"""

import asyncio
import math
import os
import re
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from itertools import dropwhile
from typing import Any, TypeVar
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import Conninfo, TransactionStatus
from psycopg.sql import SQL, Composed

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.connectors.postgres.copy_stream import CopyStream
from tailrace.model.secrets import HIDDEN
from tailrace.model.times import Int64s
from tailrace.model.urls import Url

T = TypeVar("T")
Statement = SQL | Composed

_SETTINGS = SQL("""
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 1;
    SET bytea_output = 'hex'; SET jit = off;
    -- Older servers lack these two.
    SELECT set_config(name, '0', false) FROM unnest(ARRAY['idle_session_timeout', 'transaction_timeout']) AS name
    WHERE current_setting(name, true) IS NOT NULL
""")
# The last of these frees the locks of a backend whose client has vanished.
_TIMEOUTS = SQL("SET lock_timeout = {}; SET statement_timeout = {}; SET idle_in_transaction_session_timeout = {}")
_COPY_CHUNK_BYTES = 1 << 16
# TCP's own probes notice a dead machine during the few waits that have no limit.
_DEFAULTS = {"fallback_application_name": "tailrace", "keepalives_idle": "30", "keepalives_interval": "10"}
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>.*)\]|(?P<host>[^:]*))(?::(?P<port>.*))?")


@asynccontextmanager
async def connected(url: Url, replication: bool = False) -> AsyncIterator["Session"]:
    keywords = _DEFAULTS | keywords_of(url) | ({"replication": "database"} if replication else {})
    keywords |= {"connect_timeout": str(max(2, int(PATIENCE))), "client_encoding": "UTF8"}
    try:
        connection = await psycopg.AsyncConnection.connect(make_conninfo("", **keywords), autocommit=True)
    except psycopg.Error as error:
        raise ConnectorError(_without_password_parts(str(error), url).replace("\n", " ")) from None
    try:
        session = Session(connection)
        await session.execute(_SETTINGS)
        await session.set_patience(PATIENCE)
        yield session
    finally:
        await connection.close()


def keywords_of(url: Url) -> dict[str, str]:
    """libpq never sees the URL itself, since it quotes what it cannot parse. A parameter overrides the rest of it.

    >>> from tailrace.model.secrets import Secret
    >>> keywords_of(Url.parse(Secret("postgresql://[::1]:5433,%2Frun/shop?ssl=true")))
    {'host': '::1,/run', 'port': '5433,', 'dbname': 'shop', 'sslmode': 'require'}
    """
    hosts, ports = zip(*map(_host_and_port, url.address.split(",")), strict=True)
    parts = {
        "host": ",".join(hosts),
        "port": ",".join(ports) if any(ports) else None,
        "dbname": url.path,
        "user": url.user,
        "password": url.password.reveal() if url.password else None,
    }
    keywords = {name: value for name, value in parts.items() if value}
    known = {option.keyword.decode() for option in Conninfo.get_defaults()}
    for number, (name, secret) in enumerate(url.parameters.items(), 1):
        value = secret.reveal()
        if (name, value) == ("ssl", "true"):
            keywords["sslmode"] = "require"
        elif name == "requiressl":
            keywords["sslmode"] = "require" if value.startswith("1") else "prefer"
        elif name in known:
            keywords[name] = value
        else:
            # The name is not quoted, since it may be the rest of a password.
            raise ConnectorError(f"parameter {number} of the URL is unknown to libpq; in a password, write & as %26")
    if any("\0" in value for value in keywords.values()):
        raise ConnectorError("the URL must not hold %00")
    return keywords


def _without_password_parts(message: str, url: Url) -> str:
    """Hide the values of the parameters that follow a secret one: with an unescaped &, they are part of it."""
    for _, value in dropwhile(lambda item: not re.search("password|secret", item[0]), url.parameters.items()):
        for quote in "\"'":
            message = message.replace(f"{quote}{value.reveal()}{quote}", f"{quote}{HIDDEN}{quote}")
    return message


def _host_and_port(address: str) -> tuple[str, str]:
    found = _HOST_AND_PORT.fullmatch(address)
    assert found
    return unquote(found["ipv6"] or found["host"] or ""), found["port"] or ""


class Session:
    """Each method raises TimeoutError if the server falls silent. The session is of no use after that."""

    def __init__(self, connection: psycopg.AsyncConnection[Any]) -> None:
        self._connection = connection
        self._patience = PATIENCE

    @property
    def pid(self) -> int:
        return self._connection.info.backend_pid

    async def patiently(self, work: Callable[[], Awaitable[T]]) -> T:
        """Repeat the work, with ever more time for each of its statements, until it is done."""
        while True:
            started = time.monotonic()
            try:
                result = await work()
            except psycopg.errors.QueryCanceled:
                if time.monotonic() - started < self._patience / 2:
                    # This was no timeout: somebody cancelled the statement.
                    raise
                await self.set_patience(2 * self._patience)
                continue
            if self._patience > PATIENCE and time.monotonic() - started < self._patience / 8:
                await self.set_patience(self._patience / 2)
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
        return b"".join([chunk async for chunk, _ in self.copy_chunks(query, _COPY_CHUNK_BYTES, self._patience)])

    async def copy_chunks(
        self, query: Statement, size: int, patience: float | None
    ) -> AsyncGenerator[tuple[bytes, Int64s], None]:
        """Yield rows and their sizes. In COPY's text format, a value can pass neither for a row nor for the end."""
        copy = await self.start_copy(SQL("COPY ({}) TO STDOUT").format(query), patience)
        while not copy.is_over:
            if not await copy.receive(size, patience):
                raise TimeoutError
            if copy.size >= (1 if copy.is_over else size):
                yield copy.take()
        if self._has_any_bytes:
            await self.execute(SQL("SET client_encoding = 'UTF8'"))

    async def start_copy(self, statement: Statement, patience: float | None) -> CopyStream:
        command = statement.as_bytes(self._connection)
        if self._has_any_bytes:
            await self.execute(SQL("SET client_encoding = 'SQL_ASCII'"))
        async with asyncio.timeout(patience):
            return await CopyStream.start(self._connection.pgconn, command)

    @property
    def _has_any_bytes(self) -> bool:
        """A SQL_ASCII database would fail a whole COPY for one value that is not UTF-8."""
        return self._connection.info.parameter_status("server_encoding") == "SQL_ASCII"

    async def copy_in(self, statement: Statement, data: bytes) -> None:
        sent = 0

        async def send() -> None:
            nonlocal sent
            async with self._connection.cursor().copy(statement) as copy:
                while sent < len(data):
                    await copy.write(data[sent : sent + _COPY_CHUNK_BYTES])
                    sent += _COPY_CHUNK_BYTES

        await self._unless_silent(send(), progress=lambda: sent)

    async def set_patience(self, seconds: float) -> None:
        milliseconds = (int(1000 * each) for each in (PATIENCE / 3, seconds / 2, seconds))
        await self.execute(_TIMEOUTS.format(*milliseconds))
        self._patience = seconds

    async def wait_without_limit(self) -> None:
        await self.execute(_TIMEOUTS.format(0, 0, 0))
        self._patience = math.inf

    async def _unless_silent(self, work: Awaitable[T], progress: Callable[[], int] = lambda: 0) -> T:
        """The work has a task of its own, which is never cancelled: psycopg would wait for the server to agree."""
        task = asyncio.ensure_future(work)
        try:
            while True:
                before = progress()
                await asyncio.wait([task], timeout=None if math.isinf(self._patience) else self._patience)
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
