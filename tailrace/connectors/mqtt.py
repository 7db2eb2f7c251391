"""mqtt://host:port/topic, with MQTT 5 at QoS 1.

A source has a session that the broker keeps, and acknowledges a message only when its rows are committed.
"""

import asyncio
import queue
import threading
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, Piece, Write
from tailrace.connectors.payloads import as_messages, decode_messages
from tailrace.model.connectors import Job, Position

_IN_FLIGHT = 10_000
_SESSION_SECONDS = 7 * 24 * 3600


class _Session:
    """paho calls back on a thread of its own."""

    def __init__(self, job: Job, name: str) -> None:
        self.client = client = Client(
            CallbackAPIVersion.VERSION2, name, protocol=MQTTv5, reconnect_on_failure=False, manual_ack=True
        )
        self.messages: queue.Queue[MQTTMessage] = queue.Queue(_IN_FLIGHT)
        self.answers = 0
        self._job = job
        self._failure: str | None = None
        self._closing = threading.Event()
        self._news, self._loop = asyncio.Event(), asyncio.get_running_loop()
        client.on_connect = lambda _client, _data, _flags, reason, _: self._answered(reason)
        client.on_subscribe = lambda _client, _data, _id, reasons, _: self._answered(reasons[0])
        client.on_publish = lambda _client, _data, _id, reason, _: self._answered(reason)
        client.on_disconnect = lambda _client, _data, _flags, reason, _: self._fail(f"the connection ended: {reason}")
        client.on_message = lambda _client, _data, message: self._received(message)

    async def connect(self, lasts: bool) -> None:
        url, properties = self._job.url, Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum, properties.SessionExpiryInterval = _IN_FLIGHT, _SESSION_SECONDS * lasts
        if login := url.login:
            self.client.username_pw_set(login[0], login[1].reveal())
        if url.scheme == "mqtts":
            self.client.tls_set_context()
        host, port = url.host, url.port or (8883 if url.scheme == "mqtts" else 1883)
        await asyncio.to_thread(self.client.connect, host, port, clean_start=not lasts, properties=properties)
        self.client.loop_start()
        await self.wait_for_answers(1)

    async def wait_for_answers(self, count: int) -> None:
        while self.answers < count:
            async with asyncio.timeout(PATIENCE):
                await self.wait_for_news()

    async def wait_for_news(self) -> None:
        await self._news.wait()
        self._news.clear()
        if self._failure:
            raise ConnectorError(self._failure)

    def close(self) -> None:
        self._closing.set()
        self.client.disconnect()

    def _answered(self, reason: Any) -> None:
        if reason.is_failure:
            self._fail(f"the broker refused: {reason}")
        else:
            self.answers += 1
            self._wake()

    def _received(self, message: MQTTMessage) -> None:
        """At QoS 0 the broker does not wait for acknowledgements, so a full queue stops the reading instead."""
        while not self._closing.is_set():
            with suppress(queue.Full):
                self.messages.put(message, timeout=0.1)
                self._wake()
                break

    def _fail(self, failure: str) -> None:
        self._failure = self._failure or failure
        self._wake()

    def _wake(self) -> None:
        self._loop.call_soon_threadsafe(self._news.set)


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    if position is None:
        yield Piece(position=(position := {"session": f"tailrace{uuid.uuid4().hex[:15]}"}), is_connected=False)
    session = _Session(job, position["session"])
    try:
        await session.connect(lasts=True)
        # A retained message would otherwise come again with each connection.
        options = SubscribeOptions(1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
        session.client.subscribe(job.url.path, options=options)
        await session.wait_for_answers(2)
        yield Piece()
        while True:
            if messages := [session.messages.get() for _ in range(session.messages.qsize())]:
                yield Piece(decode_messages(job, [bytes(each.payload) for each in messages]))
                for each in messages:
                    session.client.ack(each.mid, each.qos)
            await session.wait_for_news()
    finally:
        session.close()


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    session = _Session(job, "")

    async def write(batch: Batch) -> None:
        expected = session.answers + len(batch.rows)
        await asyncio.to_thread(
            lambda: [session.client.publish(job.url.path, each, 1) for each in as_messages(job, batch)]
        )
        await session.wait_for_answers(expected)

    try:
        await session.connect(lasts=False)
        yield write
    finally:
        session.close()
