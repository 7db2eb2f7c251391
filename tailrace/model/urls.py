"""A connector's URL, split once into what may be shown and what may not."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from tailrace.model.secrets import HIDDEN, Secret

# People paste passwords unescaped, and libpq accepts that. So a login runs to the last @ before the path.
_LOGIN = re.compile(r"(?P<user>[^:/]*)(?::(?P<password>[^/]*))?@")
_ADDRESS = re.compile(r"[^/?#]*")
_ADDRESS_AND_QUERY = re.compile(r"[^:/?#@]*(:\d+)?\?\w+=")
_PASSWORD_KEYWORD = re.compile(r"password\s*=", re.IGNORECASE)
_QUERY_IN_LOGIN = re.compile(r"@.*\?\w+=")
_WEB_SCHEMES = ("http", "https", "ws", "wss")


@dataclass(frozen=True)
class Url:
    """scheme://user:password@address/path?query

    >>> url = Url.parse(Secret("postgresql://app:a#b?c@db:5432/shop?sslpassword=hush"))
    >>> print(url, url.user, url.password.reveal())
    postgresql://db:5432/shop app a#b?c
    """

    scheme: str
    target: Secret
    """All that follows the address, as it was written. A query may hold secrets, and so may a webhook's path."""
    address: str = field(default="", repr=False)
    """host:port, or several of those with commas between."""
    user: str | None = field(default=None, repr=False)
    password: Secret | None = None

    @classmethod
    def parse(cls, written: Secret) -> "Url":
        scheme, _, rest = written.reveal().strip().partition(":")
        if (scheme := scheme.lower()) == "file" or not rest.startswith("//"):
            return cls(scheme, Secret(rest.removeprefix("//")))
        rest, user, password = rest[2:], None, None
        if not _ADDRESS_AND_QUERY.match(rest) and (login := _LOGIN.match(rest)):
            rest, user = rest[login.end() :], unquote(login["user"])
            password = None if login["password"] is None else Secret(unquote(login["password"]))
        address = _ADDRESS.findall(rest)[0]
        return cls(scheme, Secret(rest[len(address) :]), address, user, password)

    def __str__(self) -> str:
        """Return what may be shown."""
        if self.scheme == "file":
            return f"file:{self.target.reveal()}"
        if self.may_hide_a_login or (self.user is None and ":" in self.address and "@" in self.target.reveal()):
            return f"{self.scheme}://{HIDDEN}"
        path = self.target.reveal().partition("?")[0]
        if self.scheme in _WEB_SCHEMES:
            path = f"/{HIDDEN}" if path.strip("/") else ""
        return f"{self.scheme}://{self.address}{path}"

    @property
    def may_hide_a_login(self) -> bool:
        """True if what passes for the address or the path may be part of a password.

        That comes of an unescaped slash, as in user:12/34@host, of a slash too few or too many after the scheme, of &
        for ?, and of an @ in the query's password.
        """
        shown = self.address + self.target.reveal().partition("?")[0]
        login = f"{self.user}:{self.password.reveal()}" if self.password else self.user or ""
        has_stray_at = "@" in shown and (":" in shown or self.user is not None)
        return has_stray_at or bool(_PASSWORD_KEYWORD.search(shown) or _QUERY_IN_LOGIN.search(login))

    @property
    def login(self) -> tuple[str, Secret] | None:
        return None if self.user is None else (self.user, self.password or Secret(""))

    @property
    def host(self) -> str:
        return urlsplit(f"//{self.address}").hostname or ""

    @property
    def port(self) -> int | None:
        return urlsplit(f"//{self.address}").port

    @property
    def path(self) -> str:
        """A file's name, or without its first slash, a topic or a database. In an MQTT filter, # is a wildcard."""
        target = self.target.reveal()
        return unquote(target if self.scheme == "file" else target.partition("?")[0].removeprefix("/"))

    @property
    def parameters(self) -> dict[str, Secret]:
        """Those of the query. A plus sign stands for itself, as in libpq."""
        pairs = (each.partition("=") for each in self.target.reveal().partition("?")[2].split("&") if each)
        return {unquote(name): Secret(unquote(value)) for name, _, value in pairs}
