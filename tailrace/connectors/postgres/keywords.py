"""libpq's connection keywords for a URL. libpq never sees the URL itself, since it quotes what it cannot parse."""

import re
from itertools import dropwhile
from urllib.parse import unquote

from psycopg import pq

from tailrace.connectors.interface import ConnectorError
from tailrace.model.secrets import HIDDEN
from tailrace.model.urls import Url

_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>.*)\]|(?P<host>[^:]*))(?::(?P<port>.*))?")


def keywords_of(url: Url) -> dict[str, str]:
    """As in libpq, a parameter overrides the rest of the URL.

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
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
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


def without_password_parts(message: str, url: Url) -> str:
    """Hide the values of the parameters that follow a secret one: with an unescaped &, they are part of it."""
    for _, value in dropwhile(lambda item: not re.search("password|secret", item[0]), url.parameters.items()):
        for quote in "\"'":
            message = message.replace(f"{quote}{value.reveal()}{quote}", f"{quote}{HIDDEN}{quote}")
    return message


def _host_and_port(address: str) -> tuple[str, str]:
    found = _HOST_AND_PORT.fullmatch(address)
    assert found
    return unquote(found["ipv6"] or found["host"] or ""), found["port"] or ""
