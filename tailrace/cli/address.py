"""Where a command finds the server, and as whom."""

import asyncio
import os
import ssl
from argparse import Namespace
from typing import Any

import psycopg

from tailrace.model.errors import StartupError, one_line

_PATIENCE = 10


class Address:
    def __init__(self, arguments: Namespace) -> None:
        self.host: str = arguments.host
        self.port: int = arguments.port
        self.ingress_port: int = arguments.ingress_port
        self.user: str | None = arguments.user
        self.password = os.environ.get("TAILRACE_PASSWORD") or os.environ.get("PGPASSWORD")
        self.authority: str | None = arguments.tls_ca
        """A file of certificates that vouch for the server's, or "system"."""

    def sql(self) -> psycopg.Connection[Any]:
        options: dict[str, Any] = {"user": self.user, "password": self.password, "connect_timeout": _PATIENCE}
        options |= {"sslmode": "verify-full", "sslrootcert": self.authority} if self.authority else {}
        try:
            return psycopg.connect(host=self.host, port=self.port, autocommit=True, **options)
        except psycopg.Error as error:
            reason = str(error).splitlines()[0].rpartition("failed: ")[2].removeprefix("FATAL:  ")
            raise self.unreachable(self.port, reason) from None

    async def ingress(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        tls = self.authority and ssl.create_default_context(
            cafile=None if self.authority == "system" else self.authority
        )
        async with asyncio.timeout(_PATIENCE):
            return await asyncio.open_connection(self.host, self.ingress_port, ssl=tls or None, limit=2 << 20)

    def unreachable(self, port: int, reason: str) -> StartupError:
        advice = ". Is `tailrace serve` running?" if "refused" in reason.lower() else ""
        advice += ". Set TAILRACE_PASSWORD." if "no password" in reason else ""
        return StartupError(f"cannot connect to {self.host}:{port}: {reason}{advice}")


def explained(error: psycopg.Error) -> StartupError:
    message, hint = error.diag.message_primary or str(error).splitlines()[0], error.diag.message_hint
    return StartupError(one_line(f"{message}. {hint}" if hint else message))
