"""Connections to the HTTP port. With a certificate, each may start with TLS or without, as on the CSV ports."""

import asyncio
import contextlib
import importlib
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING

from tailrace.ipc.tasks import first_of, in_background
from tailrace.ipc.tls import HANDSHAKE, server_context
from tailrace.server.database import Database
from tailrace.server.options import Options

if TYPE_CHECKING:
    from tailrace.server.web.site import Site

MAX_CONNECTIONS = 500


class HttpPort:
    def __init__(
        self, database: Database, options: Options, is_local: bool, process_ids: Callable[[], dict[str, int]]
    ) -> None:
        self.database = database
        self.options = options
        self.is_local = is_local
        """It listens on a loopback address."""
        self.process_ids = process_ids
        self._tls = server_context(options.certificate, options.key, "http/1.1") if options.certificate else None
        self._site: Site | None = None
        self._loading = asyncio.Lock()
        self._accepting: asyncio.Task[None] | None = None
        self._opening = 0
        self._stopping = asyncio.Event()

    def start(self, listening: socket.socket) -> None:
        listening.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(listening))

    async def stop(self) -> None:
        self._stopping.set()
        if self._accepting:
            self._accepting.cancel()
        async with self._loading:
            if self._site:
                await self._site.stop()

    async def _accept(self, listening: socket.socket) -> None:
        with listening:
            while True:
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listening)
                except OSError:
                    # There may be no file descriptor left.
                    await asyncio.sleep(0.1)
                    continue
                if self._opening + (self._site.connection_count if self._site else 0) >= MAX_CONNECTIONS:
                    client.close()
                else:
                    self._opening += 1
                    in_background(self._open(client))

    async def _open(self, client: socket.socket) -> None:
        loop, has_spoken = asyncio.get_running_loop(), asyncio.Event()
        try:
            loop.add_reader(client.fileno(), has_spoken.set)
            try:
                await first_of(has_spoken, self._stopping, timeout=self.options.limits.authentication_seconds)
            finally:
                loop.remove_reader(client.fileno())
            tls = self._tls if client.recv(1, socket.MSG_PEEK) == bytes([HANDSHAKE]) else None
            site = await self._loaded()
            if self._stopping.is_set():
                raise ConnectionAbortedError
            await loop.connect_accepted_socket(site.new_protocol, client, ssl=tls)
        except OSError:
            with contextlib.suppress(OSError):
                client.close()
        finally:
            self._opening -= 1

    async def _loaded(self) -> "Site":
        """A server that no one looks at saves the web library's time and memory."""
        async with self._loading:
            if self._site is None:
                module = await asyncio.to_thread(importlib.import_module, "tailrace.server.web.site")
                self._site = await module.Site.open(self)
        return self._site
