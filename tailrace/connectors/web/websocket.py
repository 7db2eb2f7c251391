"""A source that follows a WebSocket. It has nothing to go on from, so its position only says that it has connected."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from aiohttp import ClientWebSocketResponse, ClientWSTimeout, WebSocketError, WSCloseCode, WSMsgType

from tailrace.connectors.interface import PATIENCE, ConnectorError, Piece
from tailrace.connectors.messages.reading import decode_messages
from tailrace.connectors.web.client import MAX_MESSAGE_BYTES, in_batches, session_for, silence_of, url_of
from tailrace.model.connectors import Job, Position

_CLOSING_SECONDS = 1.0
_SECONDS_APART = 1.0
_AWAY = "a WebSocket cannot be resumed, so messages sent while the source was away are lost"


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    """Connections are kept apart, since a server that says one thing and closes would ban a client that hurries."""
    began = time.monotonic()
    try:
        async with aclosing(_pieces(job, position)) as pieces:
            async for piece in pieces:
                yield piece
    except ConnectorError as error:
        error.pause = max(error.pause, began + _SECONDS_APART - time.monotonic())
        raise


async def _pieces(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    async with session_for(job) as session:
        async with asyncio.timeout(PATIENCE):
            socket = await session.ws_connect(
                url_of(job),
                # A ping goes after so long a silence, and its answer is awaited for half as long again.
                heartbeat=silence_of(job) * 2 / 3,
                max_msg_size=MAX_MESSAGE_BYTES,
                timeout=ClientWSTimeout(ws_close=_CLOSING_SECONDS),
            )
        async with socket:
            if first_line := job.secret_option("first_line"):
                await socket.send_str(first_line.reveal())
            warning = None if position is None else _AWAY
            async with aclosing(in_batches(_messages(socket))) as batches:
                async for batch in batches:
                    payloads = list(filter(None, batch))
                    events = await asyncio.to_thread(decode_messages, job, payloads) if payloads else []
                    yield Piece(events, {"has_connected": True}, warning)
                    warning = None


async def _messages(socket: ClientWebSocketResponse) -> AsyncIterator[bytes]:
    """The first is empty, and says that the source is connected. The library answers pings while it is asked."""
    yield b""
    while (message := await socket.receive()).type in (WSMsgType.TEXT, WSMsgType.BINARY):
        yield message.data.encode() if message.type is WSMsgType.TEXT else message.data
    if message.type is WSMsgType.CLOSE:
        raise ConnectorError(f"the server closed the WebSocket with code {message.data} {message.extra or ''}".strip())
    cause = message.data if message.type is WSMsgType.ERROR else socket.exception()
    if isinstance(cause, WebSocketError) and cause.code == WSCloseCode.MESSAGE_TOO_BIG:
        raise ConnectorError(f"a message has over {MAX_MESSAGE_BYTES >> 20} MiB")
    if isinstance(cause, WebSocketError):
        raise ConnectorError(f"the server broke the WebSocket protocol: {cause}")
    raise ConnectorError(
        "the server did not answer a ping" if isinstance(cause, TimeoutError) else "the connection broke"
    )
