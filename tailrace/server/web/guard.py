"""Which requests the HTTP port answers, and for whom."""

import hmac
import secrets
import time
from collections import OrderedDict
from urllib.parse import urlsplit

from tailrace.ipc.peer import is_loopback
from tailrace.model.definitions import Role
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import Credentials
from tailrace.server.clients.access import current_role
from tailrace.server.database import Database
from tailrace.server.web.port import HttpPort

CHALLENGE = {"WWW-Authenticate": 'Basic realm="Tailrace", charset="UTF-8"'}
_MOST_LOGINS = 1000
_IDLE_SECONDS = 12 * 3600


def refusal(host: str, origin: str | None, port: HttpPort) -> str | None:
    """A foreign page names its own origin. One that points its name at this server still sends that name as Host."""
    try:
        name, origin_host = urlsplit(f"//{host}").hostname or "", origin and urlsplit(origin).netloc
    except ValueError:
        return "the Host or Origin header is malformed"
    if "@" in host or not _is_own(name, port):
        return "this server does not go by that name; --http-hosts lists the names that it should"
    return None if origin is None or origin_host == host else "requests from other origins are refused"


def _is_own(name: str, port: HttpPort) -> bool:
    """Beyond loopback, any address may be translated to this server's."""
    if name in map(str.lower, ("localhost", port.options.host, *port.options.http_hosts)):
        return True
    try:
        return is_loopback(name) or not port.is_local
    except ValueError:
        return False


class Logins:
    """A page holds a token in place of the password. It is no cookie, which other ports of the host would get too."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_token: OrderedDict[str, tuple[Role, float]] = OrderedDict()
        self._key = secrets.token_bytes()
        self._catalog = database.catalog
        self._checked: dict[bytes, Role] = {}
        """By a digest of the credentials, until the catalog changes. Checking a password is slow on purpose."""

    async def check(self, given: Credentials) -> Role:
        catalog = self._database.catalog
        if catalog is not self._catalog or len(self._checked) >= _MOST_LOGINS:
            self._catalog, self._checked = catalog, {}
        checked, digest = self._checked, hmac.digest(self._key, ascii((given.user, given.password)).encode(), "sha256")
        if digest not in checked:
            checked[digest] = await self._database.think(self._database.access.check, given, catalog)
        return checked[digest]

    async def log_in(self, given: Credentials) -> tuple[str, Role]:
        role = await self.check(given)
        self._by_token[token := secrets.token_urlsafe()] = role, time.monotonic()
        if len(self._by_token) > _MOST_LOGINS:
            self._by_token.popitem(last=False)
        return token, role

    def log_out(self, token: str) -> None:
        self._by_token.pop(token, None)

    def holds(self, token: str) -> bool:
        """Asking is no use of the token, so a page that only asks still falls idle."""
        try:
            self._current_role(token)
        except SqlError:
            return False
        return True

    def role_of(self, token: str) -> Role:
        role = self._current_role(token)
        self._by_token[token] = self._by_token.pop(token)[0], time.monotonic()
        return role

    def _current_role(self, token: str) -> Role:
        """A token ends with its role's password, or its right to log in."""
        role, used = self._by_token.get(token, (None, 0.0))
        if role is not None and time.monotonic() - used < _IDLE_SECONDS:
            now = current_role(role, self._database.catalog)
            if now.may_log_in and now.verifier == role.verifier:
                return now
        self.log_out(token)
        raise SqlError(SqlState.INVALID_AUTHORIZATION, "sign in again")
