"""Clients' TCP connections, as the SQL, ingress and egress ports accept and use them."""

import asyncio
import ipaddress
import logging
import os
import re
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from tailrace.ipc.leaving import close_when_gone
from tailrace.ipc.tasks import in_background
from tailrace.ipc.tls import HANDSHAKE, Tls
from tailrace.model.errors import SqlError, SqlState

log = logging.getLogger(__name__)

# While bytes come in bulk, they gather to this size, since each batch has a fixed cost.
# Enough to give each core a share to parse.
_READ_BYTES = min(max(4, os.cpu_count() or 1), 16) << 20
_BULK_BYTES = 64 << 10
_MAX_FIRST_LINE = 1 << 20
# TelegraphCQ's header ends in a NUL.
_LINE_END = re.compile(b"[\n\0]")


class Peer(asyncio.Protocol):
    """Unlike asyncio's streams, this hands over all waiting bytes without a copy, and keeps them after a reset."""

    def __init__(self, on_connect: Callable[["Peer"], None], tls: ssl.SSLContext | None = None) -> None:
        self._tls_context = tls
        self._tls: Tls | None = None
        self._is_new = True
        self.address, self.port = "", 0
        self._on_connect = on_connect
        self._transport: asyncio.Transport
        self._chunks: list[bytes] = []
        self._size = 0
        self._notices_leaving = self._has_had_eof = False
        self._has_written = False
        """Since the client closed its sending half."""
        self.readable = asyncio.Event()
        self.writable = asyncio.Event()
        self.writable.set()
        self.finished = asyncio.Event()
        """No more bytes will come."""
        self.closed_cleanly = False
        self.backlogged = False
        """The last read was so large that the sender is probably ahead of us."""
        self.lost = asyncio.Event()
        """No more bytes can be sent."""
        self.stopping = asyncio.Event()
        """The server is shutting down, or ends this connection."""

    @property
    def can_start_tls(self) -> bool:
        return self._tls_context is not None and self._tls is None

    @property
    def is_private(self) -> bool:
        """Is it safe from being overheard?"""
        return self._tls is not None or is_loopback(self.address)

    def start_tls(self) -> None:
        assert self._tls_context
        self._tls = Tls(self._tls_context)

    async def read(self) -> bytes:
        """Return all bytes that are waiting, or none at the end."""
        return b"".join(await self.read_chunks())

    async def read_chunks(self) -> list[bytes]:
        await self.readable.wait()
        seen = 0
        while seen + _BULK_BYTES <= self._size < _READ_BYTES and not self.finished.is_set():
            seen = self._size
            await asyncio.sleep(0.001)
        self.backlogged = self._size >= _READ_BYTES
        chunks, self._chunks, self._size = self._chunks, [], 0
        if not self.finished.is_set():
            self.readable.clear()
            self._transport.resume_reading()
        return chunks

    async def read_first_line(self, patience: float) -> str:
        """Return the first line, and leave the rest to be read."""
        data = b""
        try:
            async with asyncio.timeout(patience):
                while (
                    not (end := _LINE_END.search(data)) and len(data) <= _MAX_FIRST_LINE and (more := await self.read())
                ):
                    data += more
        except TimeoutError:
            raise SqlError(SqlState.QUERY_CANCELED, f"no first line came within {patience:g} s") from None
        line, rest = (data[: end.start()], data[end.end() :]) if end else (data, b"")
        if len(line) > _MAX_FIRST_LINE:
            raise SqlError(SqlState.PROGRAM_LIMIT, "the first line is longer than 1 MiB")
        if rest:
            self._chunks.insert(0, rest)
            self._size += len(rest)
            self.readable.set()
        try:
            return line.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise SqlError(SqlState.INVALID_ENCODING, "the first line is not valid UTF-8") from None

    def write(self, data: bytes | memoryview) -> None:
        if self._tls and data:
            self._tls.encrypt(data)
        self._send(self._tls.outgoing.read() if self._tls else data)

    async def drain(self) -> None:
        """Wait for room to write. Other connections get a turn even if there is room."""
        await asyncio.sleep(0)
        await self.writable.wait()

    async def close_after(self, last_words: str, patience: float = 2.0) -> None:
        """Closing with bytes unread would reset the connection, and might destroy what was just sent."""
        self.write(last_words.encode())
        if self._tls:
            self._tls.end()
            self._send(self._tls.outgoing.read())
            self._tls = None
        if not self._transport.is_closing():
            self._transport.write_eof()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                while await self.read():
                    pass

    def notice_leaving(self) -> None:
        """Have it be `lost` soon after the client has gone, even if nothing is written to it."""
        self._notices_leaving = True
        if self._has_had_eof:
            # A firewall may put urgent data into the stream. Whatever was written since has asked the same question.
            in_background(close_when_gone(self._transport, lambda: is_loopback(self.address) or not self._has_written))

    def stop(self) -> None:
        self.stopping.set()
        if not self.finished.is_set():
            self._transport.pause_reading()
            self._finish()

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self.address, self.port, *_ = transport.get_extra_info("peername") or ("0.0.0.0", 0)
        self._on_connect(self)

    def data_received(self, data: bytes) -> None:
        if self._is_new and data[0] == HANDSHAKE and self.can_start_tls:
            self.start_tls()
        self._is_new = False
        if self._tls:
            data = self._decrypt(self._tls, data)
        if data:
            self._chunks.append(data)
            self._size += len(data)
            self.readable.set()
        if self._size >= _READ_BYTES:
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        # Anyone on the way could cut a TLS connection, so there only the client's own word counts.
        self.closed_cleanly |= self._tls is None
        self._has_had_eof, self._has_written = True, False
        if self._notices_leaving:
            self.notice_leaving()
        self._finish()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._finish()
        self.lost.set()
        self.writable.set()

    def pause_writing(self) -> None:
        self.writable.clear()

    def resume_writing(self) -> None:
        self.writable.set()

    def _send(self, data: bytes | memoryview) -> None:
        if data and not self._transport.is_closing():
            self._has_written = True
            self._transport.write(data)

    def _decrypt(self, tls: Tls, data: bytes) -> bytes:
        try:
            data = tls.decrypt(data)
        except ssl.SSLError:
            self._send(tls.outgoing.read())
            self._transport.close()
            return b""
        self._send(tls.outgoing.read())
        if tls.has_ended:
            self.closed_cleanly = True
            self._finish()
        return data

    def _finish(self) -> None:
        self.finished.set()
        self.readable.set()


class Listener:
    """Runs `serve` for each connection. One that fails costs that connection alone.

    Past `most` connections, a new one is sent `refusal` and closed.
    """

    def __init__(
        self, serve: Callable[[Peer], Awaitable[None]], tls: ssl.SSLContext | None, most: int, refusal: bytes
    ) -> None:
        self._tls = tls
        self._most = most
        self._refusal = refusal
        self._serve = serve
        self._server: asyncio.Server | None = None
        self.peers: dict[Peer, asyncio.Task[None]] = {}

    async def start(self, listening: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            lambda: Peer(self._accept, self._tls), sock=listening, backlog=socket.SOMAXCONN
        )

    async def stop(self, patience: float) -> None:
        """Take no more connections or bytes, and give those in hand some time to finish."""
        if self._server:
            self._server.close()
        for peer in self.peers:
            peer.stop()
        if self.peers:
            _, unfinished = await asyncio.wait(self.peers.values(), timeout=patience)
            for task in unfinished:
                task.cancel()

    def _accept(self, peer: Peer) -> None:
        if len(self.peers) < self._most:
            self.peers[peer] = asyncio.create_task(self._run(peer))
        else:
            peer.write(self._refusal)
            peer.close()

    async def _run(self, peer: Peer) -> None:
        try:
            await self._serve(peer)
        except Exception:
            log.exception("a connection failed")
        finally:
            del self.peers[peer]
            peer.close()


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
