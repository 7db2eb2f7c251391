"""PostgreSQL's protocol for one connection: start-up, then simple and extended queries."""

import asyncio
import contextlib
import logging
import secrets

from tailrace.ipc.peer import Peer
from tailrace.model.errors import SqlError, SqlState, internal, not_built, warning
from tailrace.model.types import TEXT, Parameter
from tailrace.pgwire import backend, frontend
from tailrace.pgwire.parameters import read_parameters, type_name
from tailrace.server import settings
from tailrace.server.client import Client, ClientGoneError, protocol_violation
from tailrace.server.database import Database
from tailrace.server.portals import Portal
from tailrace.server.session import Prepared, Session
from tailrace.sql import syntax
from tailrace.sql.commands import Command
from tailrace.sql.parser import parse, parse_prepared
from tailrace.sql.tokens import count_parameters

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 500
MAX_PREPARED = 10_000
STARTUP_SECONDS = 60
# An open write transaction stops checkpoints, and so lets the database's log grow.
IDLE_TRANSACTION_SECONDS = 300


class SqlPort:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._clients: dict[bytes, Client] = {}
        """By the key with which each can be cancelled."""

    async def serve(self, peer: Peer) -> None:
        client, key = Client(peer), (secrets.randbits(31) | 1).to_bytes(4) + secrets.token_bytes(4)
        session = Session(client, self._database)
        try:
            async with asyncio.timeout(STARTUP_SECONDS):
                while isinstance(opening := await client.receive(), frontend.EncryptionRequest):
                    client.send(backend.NO_ENCRYPTION)
            if isinstance(opening, frontend.CancelRequest) and opening.key in self._clients:
                self._clients[opening.key].cancel_requested.set()
            elif isinstance(opening, frontend.Startup):
                if len(self._clients) >= MAX_CONNECTIONS:
                    raise frontend.ProtocolError(SqlError(SqlState.TOO_MANY_CONNECTIONS, "too many clients already"))
                self._clients[key] = client
                _greet(client, opening, key)
                await _Conversation(client, session, self._database).run()
        except frontend.ProtocolError as fatal:
            client.send(backend.error_response(fatal.error, "FATAL"))
        except (ClientGoneError, TimeoutError):
            pass
        finally:
            self._clients.pop(key, None)
            client.flush_without_waiting()
            with contextlib.suppress(SqlError):
                await session.close()


def _greet(client: Client, startup: frontend.Startup, key: bytes) -> None:
    extensions = [name for name in startup.parameters if name.startswith("_pq_.")]
    if startup.minor_version or extensions:
        client.send(backend.negotiate_version(extensions))
    client.send(backend.AUTHENTICATION_OK)
    for name, value in startup.parameters.items():
        try:
            if settings.is_known(name):
                client.settings.set(name, value)
            elif name == "options" and value:
                raise not_built("the start-up parameter options")
        except SqlError as error:
            client.notify(warning(f"{error.message}, so it is ignored", error.state))
    client.send(backend.backend_key(key))
    client.report_ready("I")


class _Conversation:
    def __init__(self, client: Client, session: Session, database: Database) -> None:
        self._client = client
        self._session = session
        self._database = database
        self._skipping = False
        """After an error in the extended protocol, messages are ignored until Sync."""

    async def run(self) -> None:
        while not isinstance(message := await self._next_message(), frontend.Terminate):
            unreadable_query = isinstance(message, frontend.Unreadable) and message.in_simple_query
            ends_exchange = isinstance(message, frontend.Query | frontend.Sync) or unreadable_query
            if self._skipping and not isinstance(message, frontend.Sync):
                continue
            try:
                await self._handle(message)
            except (frontend.ProtocolError, ClientGoneError):
                raise
            except Exception as error:
                if not isinstance(error, SqlError):
                    log.exception("a statement failed")
                self._client.send(backend.error_response(error if isinstance(error, SqlError) else internal(error)))
                self._skipping = True
                await self._session.fail()
            if ends_exchange:
                self._skipping = False
                self._client.report_ready(self._session.status)

    async def _next_message(self) -> frontend.Message:
        try:
            async with asyncio.timeout(IDLE_TRANSACTION_SECONDS if self._session.transaction.has_written else None):
                was_idle = not self._client.has_input
                message = await self._client.receive()
        except TimeoutError:
            text = f"terminating connection: its transaction wrote, and was then idle for {IDLE_TRANSACTION_SECONDS} s"
            raise frontend.ProtocolError(SqlError(SqlState.IDLE_IN_TRANSACTION, text)) from None
        if was_idle:
            # A request to cancel that came while nothing ran is not meant for what comes next.
            self._client.cancel_requested.clear()
        return message

    async def _handle(self, message: frontend.Message) -> None:
        client, session = self._client, self._session
        match message:
            case frontend.Query():
                await self._simple_query(message.text)
            case frontend.Parse():
                await self._parse(message)
            case frontend.Bind():
                await self._bind(message)
            case frontend.Describe(is_portal=True):
                client.send(backend.row_description(session.columns(session.portals.get(message.name).command)))
            case frontend.Describe():
                prepared = session.statement(message.name)
                columns = session.columns(await self._plan(prepared, _nulls(prepared)))
                client.send(backend.parameter_description([oid or TEXT.oid for oid in prepared.parameter_oids]))
                client.send(backend.row_description(columns))
            case frontend.Execute():
                portal = session.portals.get(message.portal)
                tag = await session.run(portal, message.max_rows if message.max_rows > 0 else None)
                finished = backend.command_complete(tag or "") if portal.command else backend.EMPTY_QUERY
                client.send(backend.PORTAL_SUSPENDED if tag is None else finished)
            case frontend.Close():
                if message.is_portal:
                    session.portals.close(message.name)
                else:
                    session.prepared.pop(message.name, None)
                client.send(backend.CLOSE_COMPLETE)
            case frontend.Sync():
                await session.finish_implicit()
            case frontend.Flush():
                await client.flush()
            case frontend.Unreadable():
                raise message.error
            case _:
                # COPY messages that follow a failed COPY are dropped, as the protocol asks.
                pass

    async def _simple_query(self, text: str) -> None:
        client, session = self._client, self._session
        statements = await self._database.think(parse, text)
        if not statements:
            client.send(backend.EMPTY_QUERY)
        for statement in statements:
            session.portals.add("", portal := Portal(await session.plan(statement)))
            if columns := session.columns(portal.command):
                client.send(backend.row_description(columns))
            tag = await session.run(portal)
            if statement is statements[-1]:
                await session.finish_implicit()
            client.send(backend.command_complete(tag or ""))

    async def _parse(self, message: frontend.Parse) -> None:
        prepared = self._session.prepared
        if message.name and message.name in prepared:
            raise SqlError(SqlState.DUPLICATE_STATEMENT, f'prepared statement "{message.name}" already exists')
        if len(prepared) >= MAX_PREPARED:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"a session has at most {MAX_PREPARED} prepared statements")
        count = await self._database.think(count_parameters, message.text)
        oids = message.parameter_oids + [0] * (count - len(message.parameter_oids))
        prepared[message.name] = Prepared(message.text, oids)
        self._client.send(backend.PARSE_COMPLETE)

    async def _bind(self, message: frontend.Bind) -> None:
        prepared = self._session.statement(message.statement)
        command = await self._plan(prepared, read_parameters(message, prepared.parameter_oids))
        if any(code not in (0, 1) for code in message.result_formats):
            raise protocol_violation("unsupported format code")
        if any(message.result_formats) and self._session.columns(command):
            raise not_built("a result in binary format")
        self._session.portals.add(message.portal, Portal(command))
        self._client.send(backend.BIND_COMPLETE)

    async def _plan(self, prepared: Prepared, parameters: list[Parameter]) -> Command | None:
        statement: syntax.Statement | None = await self._database.think(parse_prepared, prepared.text, parameters)
        return None if statement is None else await self._session.plan(statement)


def _nulls(prepared: Prepared) -> list[Parameter]:
    return [Parameter(None, type_name(oid)) for oid in prepared.parameter_oids]
