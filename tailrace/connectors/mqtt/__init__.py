"""mqtt://host:port/topic, with MQTT 5 at QoS 1.

source, sink    messages to pieces, and batches to messages
session, gaps   a source's position: its session at the broker, and the packet ids that it has seen
pace            how fast a sink goes
connection      the socket, its pings and its timeouts
packets         the bytes
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from tailrace.connectors.interface import Piece, Write
from tailrace.connectors.mqtt.connection import Connection
from tailrace.connectors.mqtt.session import choose_session
from tailrace.connectors.mqtt.sink import Publisher
from tailrace.connectors.mqtt.source import Subscriber
from tailrace.model.connectors import Job, Position

_SESSION_SECONDS = 7 * 24 * 3600


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    session, warning = choose_session(job, position)
    if session.position() != position:
        yield Piece(position=session.position(), warning=warning, is_connected=False)
    while True:
        # What is left of a failed first try would double retained messages. A session that the user named is kept.
        starts_clean = not session.is_established and session.client_id != session.option
        connection = await Connection.open(job.url, session.client_id, starts_clean, _SESSION_SECONDS)
        try:
            async with aclosing(Subscriber(job, session, connection).pieces()) as pieces:
                async for piece in pieces:
                    yield piece
        finally:
            await connection.close()


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    publisher = Publisher(job)
    try:
        await publisher.connect()
        yield publisher.write
    finally:
        await publisher.close()
