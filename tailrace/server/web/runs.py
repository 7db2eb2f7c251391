"""One press of Run: a WebSocket, and a SQL session that lasts as long.

The page sends {"token", "sql"}, and then any message each time that it has drawn a continuous query's rows. It gets
{"notice"}, {"columns", "continuous"}, {"rows", "total"}, {"tag"} and {"error"}. Values are PostgreSQL's text, or null.
"""

import asyncio
import contextlib
import json
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from aiohttp import web

from tailrace.formats.values.render import render_columns
from tailrace.ipc.channels import PAGE_ROWS
from tailrace.model.definitions import Role
from tailrace.model.errors import Notice, SqlError, SqlState, internal
from tailrace.model.feeds import FeedTarget
from tailrace.pgwire.frontend import ProtocolError
from tailrace.server.clients.client import ClientGoneError, WirelessClient
from tailrace.server.clients.portals import Portal
from tailrace.server.clients.results import Result
from tailrace.server.database import Database
from tailrace.server.statements.session import Session
from tailrace.sql.parse import syntax
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements import commands

log = logging.getLogger(__name__)

_MOST_ROWS, _MOST_CELLS, _MOST_CHARACTERS = 5000, 50_000, 2000
_MOST_BYTES = 4 << 20
_FRAME_SECONDS = 0.2
_PING_SECONDS = 20
_NEED_A_SQL_CLIENT = (FeedTarget, commands.CopyOut, commands.Declare, commands.Listen, syntax.Fetch, syntax.Backup)


class Run:
    def __init__(self, database: Database, role_of: Callable[[str], Role], patience: int) -> None:
        self._database = database
        self._role_of = role_of
        self._patience = patience
        self._socket = web.WebSocketResponse(heartbeat=_PING_SECONDS, compress=False, timeout=1)
        self._notices: deque[dict[str, Any]] = deque(maxlen=100)
        self._client = WirelessClient(lambda notice: self._notices.append({"notice": asdict(notice)}))
        self._page_is_ready = True

    def stop(self) -> None:
        self._client.peer.stopping.set()

    async def serve(self, request: web.Request) -> web.WebSocketResponse:
        await self._socket.prepare(request)
        with contextlib.suppress(ConnectionError, ClientGoneError):
            try:
                await self._run(*await self._request())
            except (ConnectionError, ClientGoneError):
                raise
            except Exception as fault:
                await self._send({"error": _described(fault)})
        await self._socket.close()
        return self._socket

    async def _request(self) -> tuple[Role, str]:
        try:
            asked = json.loads((await self._socket.receive(self._patience)).data)
            return self._role_of(asked["token"]), asked["sql"].encode().decode()
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, TimeoutError):
            raise SqlError(SqlState.PROTOCOL_VIOLATION, 'expected {"token": ..., "sql": ...} in UTF-8') from None

    async def _listen(self) -> None:
        async for _ in self._socket:
            self._page_is_ready = True
        self._client.peer.lost.set()
        self._client.peer.finished.set()

    async def _run(self, role: Role, text: str) -> None:
        client = self._client
        client.user = role.name.name
        client.settings.begin_session(client.user, role.is_administrator)
        session = Session(client, self._database, role)
        listening = asyncio.create_task(self._listen())
        listed = contextlib.ExitStack()
        listed.enter_context(self._database.activities.listing(client, role, "console")).begin(text)
        try:
            statements = await session.think(parse, text)
            for number, statement in enumerate(statements, 1):
                with client.timed():
                    portal = Portal(await session.plan(statement))
                    if isinstance(portal.command, _NEED_A_SQL_CLIENT):
                        message = "the console has no COPY, cursors, LISTEN or BACKUP"
                        raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, message, hint="Run a SELECT, or use psql.")
                    session.portals.add("", portal)
                    await session.start(portal)
                    if portal.result and portal.result.continuous and number < len(statements):
                        client.notify(Notice("the statements after a continuous query run only once it ends by itself"))
                    count = await self._show(portal.result) if portal.result else 0
                    await session.finish_implicit()
                await self._send({"tag": portal.tag or f"SELECT {count}"})
            if session.transaction.explicit:
                message = "the transaction is rolled back, since each run is a session of its own"
                raise SqlError(SqlState.ACTIVE_TRANSACTION, message, hint="End it with COMMIT in the same run.")
        finally:
            listening.cancel()
            with listed:
                await session.close()

    async def _show(self, result: Result) -> int:
        """Send a one-time query's first rows, or a continuous one's latest. Return how many it had in all."""
        channel, most = result.channel, max(1, min(_MOST_ROWS, _MOST_CELLS // len(result.columns)))
        if not result.continuous:
            await self._client.wait_for_end(channel)
        columns = [{"name": each.name, "type": str(each.type)} for each in result.columns]
        await self._send({"columns": columns, "continuous": result.continuous})
        if not result.continuous:
            if total := channel.spool.rows:
                await self._send_rows(result, channel.take(most), total)
            return total
        latest, total, due = None, 0, 0.0
        while True:
            self._client.check_interrupts(endless=True)
            if channel.spool.rows:
                rows = channel.take(PAGE_ROWS * 16)
                total, rows = total + len(rows), rows if latest is None else pa.concat_tables([latest, rows])
                latest = rows.slice(max(0, len(rows) - most))
            is_over = channel.ended and not channel.spool.rows
            if latest is not None and (is_over or (self._page_is_ready and time.monotonic() >= due)):
                self._page_is_ready, due = False, time.monotonic() + _FRAME_SECONDS
                await self._send_rows(result, latest, total)
                latest = None
            self._client.pass_on_notices(channel)
            await self._send(None)
            if is_over:
                if channel.error:
                    raise channel.error
                return total
            if channel.spool.rows or channel.ended:
                await asyncio.sleep(0)
            else:
                await self._client.wait_for_news(channel, True, None if latest is None else _FRAME_SECONDS / 4)

    async def _send_rows(self, result: Result, rows: pa.Table, total: int) -> None:
        if (count := max(1, len(rows) * _MOST_BYTES // max(rows.nbytes, 1))) < len(rows):
            rows = rows.slice(len(rows) - count) if result.continuous else rows.slice(0, count)
        texts = render_columns(rows, result.columns, self._client.settings.zone)
        await self._send(
            {"rows": list(zip(*(_shortened(each).to_pylist() for each in texts), strict=True)), "total": total}
        )

    async def _send(self, event: dict[str, Any] | None) -> None:
        while self._notices:
            await self._socket.send_json(self._notices.popleft())
        if event:
            await self._socket.send_json(event)


def _shortened(texts: pa.Array) -> pa.Array:
    cut = pc.binary_join_element_wise(pc.utf8_slice_codeunits(texts, 0, _MOST_CHARACTERS), "…", "")
    return pc.if_else(pc.greater(pc.utf8_length(texts), _MOST_CHARACTERS), cut, texts)


def _described(fault: Exception) -> dict[str, object]:
    error = fault.error if isinstance(fault, ProtocolError) else fault
    if not isinstance(error, SqlError):
        log.error("a statement failed", exc_info=fault)
        error = internal(fault)
    return asdict(error)
