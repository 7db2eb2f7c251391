"""One connection to an MQTT broker, on the event loop. No wait on it lasts longer than PATIENCE."""

import asyncio
import ssl
from contextlib import suppress

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.connectors.mqtt import packets
from tailrace.connectors.mqtt.packets import Packet, Welcome
from tailrace.model.urls import Url

_READ_AHEAD_BYTES = 64 << 20
"""The socket is read this far ahead of `receive`, because Mosquitto drops packets that find the socket full."""
_RECEIVE_BYTES = 4 << 20
_GOODBYE_SECONDS = 2.0


class DisconnectedError(ConnectorError):
    """The broker sent DISCONNECT."""

    def __init__(self, reason: int) -> None:
        super().__init__(f"the broker ended the connection: {packets.reason_name(reason)}")
        self.reason = reason


class Connection:
    welcome: Welcome
    _pinging: asyncio.Task[None]

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.keeps_session = True
        """If false, `aclose` asks the broker to forget the session."""
        self.is_closed = False
        self._reader = reader
        self._writer = writer
        self._splitter = packets.Splitter()
        self._unread: list[Packet] = []

    @classmethod
    async def open(
        cls, url: Url, client_id: str = "", starts_clean: bool = True, session_seconds: int = 0
    ) -> "Connection":
        hello = packets.connect(client_id, url.login, starts_clean, session_seconds)
        tls = await asyncio.to_thread(ssl.create_default_context) if url.scheme == "mqtts" else None
        port = url.port or (8883 if tls else 1883)
        async with asyncio.timeout(PATIENCE):
            # A StreamReader holds up to twice its limit.
            connection = cls(*await asyncio.open_connection(url.host, port, ssl=tls, limit=_READ_AHEAD_BYTES // 2))
            try:
                await connection._greet(hello)
            except BaseException:
                connection._writer.transport.abort()
                raise
        return connection

    async def send(self, data: bytes) -> None:
        if self._writer.is_closing():
            raise ConnectorError("the broker closed the connection")
        self._writer.write(data)
        async with asyncio.timeout(PATIENCE):
            await self._writer.drain()

    async def receive(self) -> list[Packet]:
        """Return the packets that have come, after waiting for one if need be. Cancelling it loses none."""
        while not self._unread:
            # A broker that is alive answers pings, however quiet the topic is.
            async with asyncio.timeout(PATIENCE):
                data = await self._reader.read(_RECEIVE_BYTES)
            if not data:
                raise ConnectorError("the broker closed the connection")
            self._unread = self._splitter.feed(data)
        if self._unread[0].kind == packets.DISCONNECT:
            raise DisconnectedError(int.from_bytes(self._unread[0].body[:1]))
        # Nothing follows a DISCONNECT. It is left for the next call, so that the packets before it are not lost.
        count = len(self._unread) - (self._unread[-1].kind == packets.DISCONNECT)
        received, self._unread = self._unread[:count], self._unread[count:]
        return received

    async def aclose(self) -> None:
        """Let the broker hang up first. A reset could make it miss acknowledgements, and send those messages again."""
        self.is_closed = True
        self._pinging.cancel()
        try:
            with suppress(OSError, ConnectorError):
                async with asyncio.timeout(_GOODBYE_SECONDS):
                    await self.send(packets.disconnect(self.keeps_session))
                    while await self._reader.read(_RECEIVE_BYTES):
                        pass
        finally:
            self._writer.transport.abort()

    async def _greet(self, hello: bytes) -> None:
        await self.send(hello)
        first, *rest = await self.receive()
        self._unread[:0] = rest
        self.welcome = packets.read_welcome(first)
        self._pinging = asyncio.create_task(self._keep_pinging())

    async def _keep_pinging(self) -> None:
        """A ping that cannot be sent needs no report: the next `send` or `receive` fails too."""
        with suppress(OSError, ConnectorError):
            while True:
                await asyncio.sleep(min(self.welcome.keep_alive_seconds, PATIENCE) / 3)
                await self.send(packets.PING)
