"""Who may connect, and as which role. A password is kept only as its SCRAM verifier."""

import secrets
from dataclasses import dataclass

from tailrace.catalog.catalog import Catalog
from tailrace.catalog.passwords import SCRAM, Exchange, matches, new_verifier
from tailrace.model.definitions import ADMINISTRATOR, Role, RoleName
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import Credentials
from tailrace.pgwire import backend, frontend
from tailrace.server.clients.client import Client


@dataclass(frozen=True)
class Limits:
    connections: int
    authentication_seconds: int


class Access:
    """A name that is no role's is the administrator's, with the server's password if it has one."""

    def __init__(self, password: str | None, has_tls: bool) -> None:
        self._verifier = None if password is None else new_verifier(password)
        self._unmatchable = new_verifier(secrets.token_hex())
        self._has_tls = has_tls

    @property
    def has_password(self) -> bool:
        return self._verifier is not None

    def check_transport(self, is_private: bool) -> None:
        if self._has_tls and not is_private:
            raise SqlError(SqlState.INVALID_AUTHORIZATION, "this server takes connections from a network only over TLS")

    async def authenticate(self, client: Client, user: str, catalog: Catalog) -> Role:
        """Run SCRAM on the SQL port."""
        role, verifier = self._account(user, catalog)
        if verifier is not None:
            client.send(backend.sasl_offer(SCRAM.name))
            try:
                mechanism, _, first = (await _answer(client)).partition(b"\0")
                if mechanism.decode() != SCRAM.name:
                    raise frontend.protocol_violation("the client chose an unknown way to authenticate")
                exchange = Exchange(verifier, first[4:].decode())
                client.send(backend.sasl_step(exchange.challenge))
                client.send(backend.sasl_step(exchange.finish((await _answer(client)).decode()), is_last=True))
            except ValueError:
                raise _failed(user) from None
        return _if_may_log_in(role)

    def check(self, given: Credentials, catalog: Catalog) -> Role:
        """Check the options of a first line on a CSV port."""
        role, verifier = self._account(given.user or "", catalog)
        if verifier is not None and given.password is None:
            hint = "Start with COPY ... (USER 'name', PASSWORD 'password')."
            raise SqlError(SqlState.INVALID_PASSWORD, "a password is needed", hint=hint)
        if verifier is not None and not matches(given.password or "", verifier):
            raise _failed(given.user or "")
        return _if_may_log_in(role)

    def _account(self, user: str, catalog: Catalog) -> tuple[Role, str | None]:
        if not isinstance(role := catalog.find(RoleName(user)), Role):
            return ADMINISTRATOR, self._verifier
        # Where passwords are needed, a role that has none fails like a wrong one.
        return role, role.verifier or (self._verifier and self._unmatchable)


def current_role(role: Role, catalog: Catalog) -> Role:
    """A session's rights are looked up for each statement."""
    if role is ADMINISTRATOR:
        return role
    if not isinstance(found := catalog.find(role.name), Role) or found.oid != role.oid:
        raise SqlError(SqlState.INVALID_AUTHORIZATION, f'role "{role.name}" was dropped')
    return found


async def _answer(client: Client) -> bytes:
    if not isinstance(message := await client.receive(), frontend.Password):
        raise frontend.protocol_violation("expected a password")
    return message.data


def _if_may_log_in(role: Role) -> Role:
    if not role.may_log_in:
        message = f'role "{role.name}" is not permitted to log in'
        raise SqlError(SqlState.INVALID_AUTHORIZATION, message, hint="ALTER ROLE ... LOGIN permits it.")
    return role


def _failed(user: str) -> SqlError:
    return SqlError(SqlState.INVALID_PASSWORD, f'password authentication failed for user "{user}"')
