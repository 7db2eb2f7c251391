"""TLS over bytes in memory. asyncio's own can neither start on bytes already read, nor close half a connection."""

import ssl
from contextlib import suppress

HANDSHAKE = 0x16
"""The first byte that a TLS client sends. No first line, and no PostgreSQL start-up, begins with it."""


def server_context(certificate: str, key: str | None, protocol: str = "postgresql") -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_alpn_protocols([protocol])
    # A sender may never read, and bytes that it leaves unread would reset its connection.
    context.num_tickets = 0
    context.load_cert_chain(certificate, key, password="")
    return context


class Tls:
    """The server's side. After each call, `outgoing` may have bytes for the client."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self.outgoing, server_side=True)
        self.has_ended = False
        """The client has said that it sends no more."""

    def decrypt(self, data: bytes) -> bytes:
        self._incoming.write(data)
        parts = []
        try:
            while part := self._session.read(1 << 16):
                parts.append(part)
            self.has_ended = True
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.has_ended = True
        return b"".join(parts)

    def encrypt(self, data: bytes | memoryview) -> None:
        with suppress(ssl.SSLError):
            self._session.write(data)

    def end(self) -> None:
        with suppress(ssl.SSLError):
            self._session.unwrap()
