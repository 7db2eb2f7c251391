"""Accepting connections on the SQL, ingress and egress ports."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable

from tailrace.ipc.peer import Peer

log = logging.getLogger(__name__)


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
