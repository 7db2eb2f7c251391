"""PostgreSQL's protocol on the SQL port: a connection's start-up, and then its simple and extended queries."""

import asyncio
import contextlib
import logging
import secrets
import shlex
from collections.abc import Iterator
from functools import lru_cache

from tailrace.ipc.peer import Peer
from tailrace.ipc.tasks import first_of
from tailrace.model.definitions import Column, Role
from tailrace.model.errors import SqlError, SqlState, internal, warning
from tailrace.model.types import TEXT, Parameter
from tailrace.pgwire import backend, frontend
from tailrace.pgwire.frontend import Signal
from tailrace.server.clients.access import Limits
from tailrace.server.clients.activity import Activity
from tailrace.server.clients.client import Client, ClientGoneError
from tailrace.server.clients.portals import Portal, Prepared, binary_flags, read_parameters
from tailrace.server.database import Database
from tailrace.server.statements.session import Session
from tailrace.sql.parse.parameters import count_parameters
from tailrace.sql.parse.parser import parse, parse_prepared
from tailrace.sql.statements.commands import Command

log = logging.getLogger(__name__)

# An open write transaction can stop checkpoints, and so let the database's log grow.
IDLE_TRANSACTION_SECONDS = 300
# A text this short takes less time to scan than to hand to a thread, and some drivers send it for each execution.
_SHORT_TEXT, _SHORT_VALUES = 500, 4096
_count_in_short = lru_cache(1024)(count_parameters)


class SqlPort:
    """Takes each connection through TLS, authentication and its settings, or passes on its request to cancel."""

    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._clients: dict[bytes, Client] = {}
        """By the key with which each can be cancelled."""

    async def serve(self, peer: Peer) -> None:
        client, session, listed = Client(peer), None, contextlib.ExitStack()
        peer.notice_leaving()
        key = client.process_id.to_bytes(4) + secrets.token_bytes(4)
        try:
            try:
                async with asyncio.timeout(self._limits.authentication_seconds):
                    role = await self._admit(client)
            except TimeoutError:
                raise SqlError(SqlState.QUERY_CANCELED, "canceling authentication due to timeout") from None
            if role:
                self._clients[key], session = client, Session(client, self._database, role)
                client.send(backend.backend_key(key))
                client.report_ready("I")
                activity = listed.enter_context(self._database.activities.listing(client, role, "client backend"))
                await _Conversation(client, session, activity).run()
        except (frontend.ProtocolError, SqlError) as fatal:
            client.send(backend.error_response(fatal if isinstance(fatal, SqlError) else fatal.error, "FATAL"))
        except ClientGoneError:
            pass
        finally:
            self._clients.pop(key, None)
            client.flush_without_waiting()
            with listed:
                if session:
                    await session.close()
        await peer.close_after("", patience=0.5)

    async def _admit(self, client: Client) -> Role | None:
        """Return None for a connection that only cancels."""
        peer, access = client.peer, self._database.access
        while isinstance(opening := await client.receive(), frontend.EncryptionRequest):
            agrees = opening.is_tls and peer.can_start_tls
            if agrees and (client.reader.has_input or peer.readable.is_set()):
                raise frontend.protocol_violation("received unencrypted data after the request for TLS")
            peer.write(b"S" if agrees else b"N")
            if agrees:
                peer.start_tls()
        if isinstance(opening, frontend.CancelRequest):
            if opening.key in self._clients:
                self._clients[opening.key].cancel()
            return None
        assert isinstance(opening, frontend.Startup)
        extensions = [name for name in opening.parameters if name.startswith("_pq_.")]
        if opening.minor_version or extensions:
            client.send(backend.negotiate_version(extensions))
        user = opening.parameters.get("user", "")
        try:
            access.check_transport(peer.is_private)
            role = await access.authenticate(client, user, self._database.catalog)
        except SqlError as error:
            log.warning("refused a SQL connection from %s: %r", peer.address, error.message)
            raise
        if len(self._clients) >= self._limits.connections:
            raise SqlError(SqlState.TOO_MANY_CONNECTIONS, "too many clients already")
        client.accept(user, opening.parameters.get("database") or user)
        for name, value in _settings(opening.parameters):
            try:
                client.settings.set(name, value)
            except SqlError as error:
                client.notify(warning(f"{error.message}, so it is ignored", error.state))
        client.settings.begin_session(user, role.is_administrator)
        return role


def _settings(parameters: dict[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in parameters.items():
        if name == "options":
            with contextlib.suppress(ValueError):
                for option in shlex.split(value):
                    setting, is_set, given = option.removeprefix("-c").removeprefix("--").partition("=")
                    if is_set:
                        yield setting.replace("-", "_"), given
        elif name not in ("user", "database", "replication") and not name.startswith("_pq_."):
            yield name, value


class _Conversation:
    def __init__(self, client: Client, session: Session, activity: Activity) -> None:
        self._activity = activity
        self._client = client
        self._session = session
        self._skipping = False
        """After an error in the extended protocol, messages are ignored until Sync."""
        self._is_ready = True
        """Nothing has come since the last ReadyForQuery."""

    async def run(self) -> None:
        while (message := await self._next_message()) is not Signal.TERMINATE:
            if self._client.is_terminated:
                raise self._client.farewell()
            unreadable_query = isinstance(message, frontend.Unreadable) and message.in_simple_query
            ends_exchange = isinstance(message, frontend.Query) or message is Signal.SYNC or unreadable_query
            if self._skipping and message is not Signal.SYNC:
                continue
            try:
                if isinstance(message, frontend.Query):
                    await self._simple_query(message.text)
                else:
                    with self._client.timed():
                        await self._handle(message)
            except (frontend.ProtocolError, ClientGoneError):
                raise
            except Exception as error:
                if not isinstance(error, SqlError):
                    log.exception("a statement failed")
                told = error if isinstance(error, SqlError) else internal(error)
                self._client.send(backend.error_response(told))
                self._skipping = True
                await self._session.fail(told)
            self._is_ready = ends_exchange
            if ends_exchange:
                self._skipping = False
                if self._session.listens.results and self._session.status == "I":
                    await self._session.listens.deliver(self._client)
                self._activity.rest(status := self._session.status)
                self._client.report_ready(status)

    async def _next_message(self) -> frontend.Message:
        client, session = self._client, self._session
        if (message := client.reader.next()) is not None:
            await client.make_room()
            return message
        limits = [IDLE_TRANSACTION_SECONDS if session.transaction.has_written else None]
        own = client.settings.seconds("idle_in_transaction_session_timeout") if session.transaction.explicit else None
        was_idle, limit = not client.reader.has_input, min(filter(None, [*limits, own]), default=None)
        while session.listens.results and self._is_ready and session.status == "I" and was_idle:
            await client.flush()
            await first_of(client.peer.readable, *session.listens.news)
            if client.peer.readable.is_set():
                break
            await session.listens.deliver(client)
        try:
            async with asyncio.timeout(limit) if limit else contextlib.nullcontext():
                message = await client.receive()
        except TimeoutError:
            text = f"terminating connection: its transaction was idle for {limit:g} s"
            raise frontend.ProtocolError(SqlError(SqlState.IDLE_IN_TRANSACTION, text)) from None
        if was_idle:
            # A request to cancel that came while nothing ran is not meant for what comes next.
            self._client.cancel_requested.clear()
        return message

    async def _handle(self, message: frontend.Message) -> None:
        client, session = self._client, self._session
        match message:
            case frontend.Parse():
                await self._parse(message)
            case frontend.Bind():
                await self._bind(message)
            case frontend.Describe(is_portal=True):
                portal = session.portals[message.name]
                client.send(backend.row_description(session.columns(portal.command), portal.binary))
            case frontend.Describe():
                columns = await self._describe(prepared := session.statements[message.name])
                prepared.described = [column.type.oid for column in columns or ()]
                client.send(backend.parameter_description([(each or TEXT).oid for each in prepared.types]))
                client.send(backend.row_description(columns))
            case frontend.Execute():
                portal = session.portals[message.portal]
                self._activity.begin(portal.text or self._activity.text)
                tag = await session.run(portal, message.max_rows if message.max_rows > 0 else None)
                finished = backend.command_complete(tag or "") if portal.command else backend.EMPTY_QUERY
                client.send(backend.PORTAL_SUSPENDED if tag is None else finished)
            case frontend.Close():
                if message.is_portal:
                    session.portals.close([message.name])
                else:
                    session.statements.pop(message.name, None)
                client.send(backend.CLOSE_COMPLETE)
            case Signal.SYNC:
                await session.finish_implicit()
            case Signal.FLUSH:
                await client.flush()
            case frontend.Unreadable():
                raise message.error
            case frontend.Password():
                raise frontend.ProtocolError(frontend.protocol_violation("unexpected password message"))
            case _:
                # COPY messages that follow a failed COPY are dropped, as the protocol asks.
                pass

    async def _simple_query(self, text: str) -> None:
        client, session = self._client, self._session
        self._activity.begin(text)
        if (known := session.recall(text)) is not None:
            with client.timed():
                tag = await self._run_whole(known)
                await session.finish_implicit()
            client.send(backend.command_complete(tag))
            return
        with client.timed():
            statements = await session.think(parse, text)
        if not statements:
            client.send(backend.EMPTY_QUERY)
        for statement in statements:
            with client.timed():
                command = await session.plan(statement)
                if len(statements) == 1:
                    await session.remember(text, (), command)
                tag = await self._run_whole(command)
                if statement is statements[-1]:
                    await session.finish_implicit()
            client.send(backend.command_complete(tag))

    async def _run_whole(self, command: Command) -> str:
        self._session.portals.add("", portal := Portal(command))
        if columns := self._session.columns(command):
            self._client.send(backend.row_description(columns))
        return await self._session.run(portal) or ""

    async def _parse(self, message: frontend.Parse) -> None:
        self._activity.begin(message.text)
        if len(message.text) <= _SHORT_TEXT:
            count = _count_in_short(message.text)
        else:
            count = await self._session.think(count_parameters, message.text) if "$" in message.text else 0
        oids = message.parameter_oids + [0] * (count - len(message.parameter_oids))
        if not message.parameter_oids and self._client.reader.next_kind not in (b"B", b"D"):
            # pg8000 falls out of step if a mistake is reported only later. Where a plan follows at once, one is enough.
            await self._describe(Prepared(message.text, [None] * len(oids)))
        self._session.statements.add(message.name, message.text, oids)
        self._client.send(backend.PARSE_COMPLETE)

    async def _describe(self, prepared: Prepared) -> tuple[Column, ...] | None:
        """Settle the parameters' types for good, and return the result's columns."""
        session, parameters = self._session, [Parameter(None, each) for each in prepared.types]
        statement = await session.think(parse_prepared, prepared.text, parameters, False)
        command = None if statement is None else await session.plan(statement, parameters)
        prepared.types = [each.sql_type or TEXT for each in parameters]
        return session.columns(command)

    async def _bind(self, message: frontend.Bind) -> None:
        session, prepared = self._session, self._session.statements[message.statement]
        self._activity.begin(prepared.text)
        flags = binary_flags(message.parameter_formats, len(message.parameters), "parameter")
        if any(
            is_binary and data is not None and not known
            for is_binary, data, known in zip(flags, message.parameters, prepared.types, strict=False)
        ):
            await self._describe(prepared)
        if len(message.parameters) + sum(map(len, filter(None, message.parameters))) <= _SHORT_VALUES:
            parameters = read_parameters(message, prepared)
        else:
            parameters = await session.think(read_parameters, message, prepared)
        command = session.recall(prepared.text, parameters)
        if command is None and (statement := await session.think(parse_prepared, prepared.text, parameters, True)):
            await session.remember(prepared.text, parameters, command := await session.plan(statement))
        columns = session.columns(command)
        binary = binary_flags(message.result_formats, len(columns), "result") if columns else []
        told, oids = prepared.described, [column.type.oid for column in columns or ()]
        if told is not None and told != oids and (any(binary) or len(told) != len(oids)):
            raise SqlError(SqlState.FEATURE_NOT_SUPPORTED, backend.STALE_PLAN)
        session.portals.add(message.portal, Portal(command, binary=binary, text=prepared.text))
        self._client.send(backend.BIND_COMPLETE)
