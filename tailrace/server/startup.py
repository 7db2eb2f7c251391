"""A connection to the SQL port until it is ready for queries: TLS, cancel requests, authentication and settings."""

import asyncio
import contextlib
import logging
import secrets
import shlex
from collections.abc import Iterator

from tailrace.ipc.peer import Peer
from tailrace.model.definitions import Role
from tailrace.model.errors import SqlError, SqlState, warning
from tailrace.pgwire import backend, frontend
from tailrace.server.clients.access import Limits
from tailrace.server.clients.client import Client, ClientGoneError, protocol_violation
from tailrace.server.connection import Conversation
from tailrace.server.database import Database
from tailrace.server.statements.session import Session

log = logging.getLogger(__name__)


class SqlPort:
    def __init__(self, database: Database, limits: Limits) -> None:
        self._database = database
        self._limits = limits
        self._clients: dict[bytes, Client] = {}
        """By the key with which each can be cancelled."""

    async def serve(self, peer: Peer) -> None:
        client, session = Client(peer), None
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
                await Conversation(client, session).run()
        except (frontend.ProtocolError, SqlError) as fatal:
            client.send(backend.error_response(fatal if isinstance(fatal, SqlError) else fatal.error, "FATAL"))
        except ClientGoneError:
            pass
        finally:
            self._clients.pop(key, None)
            client.flush_without_waiting()
            if session:
                with contextlib.suppress(SqlError):
                    await session.close()
        await peer.close_after("", patience=0.5)

    async def _admit(self, client: Client) -> Role | None:
        """Return None for a connection that only cancels."""
        peer, access = client.peer, self._database.access
        while isinstance(opening := await client.receive(), frontend.EncryptionRequest):
            agrees = opening.is_tls and peer.can_start_tls
            if agrees and (client.has_input or peer.readable.is_set()):
                raise protocol_violation("received unencrypted data after the request for TLS")
            peer.write(b"S" if agrees else b"N")
            if agrees:
                peer.start_tls()
        if isinstance(opening, frontend.CancelRequest):
            if opening.key in self._clients:
                self._clients[opening.key].cancel_requested.set()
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
                    yield from [(setting.replace("-", "_"), given)] * bool(is_set)
        elif name not in ("user", "database", "replication") and not name.startswith("_pq_."):
            yield name, value
