"""tcp://host:port. It has no acknowledgements, beyond those of TCP itself. A source's position is its last header."""

import asyncio
import fcntl
import socket
import termios
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, Piece, Write
from tailrace.connectors.payloads import as_lines, header_line
from tailrace.formats.decoders import decoder_for
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.later_headers import Header
from tailrace.formats.xml.decoder import XmlDecoder
from tailrace.model.connectors import Job, Position

_READ_BYTES = 2 << 20
_CLOSED = "the other end closed the connection"


@asynccontextmanager
async def _connected(job: Job) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    async with asyncio.timeout(PATIENCE):
        reader, writer = await asyncio.open_connection(job.url.host, job.url.port, limit=_READ_BYTES)
    try:
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if first_line := job.secret_option("first_line"):
            writer.write(first_line.reveal().encode() + b"\n")
        yield reader, writer
    finally:
        writer.transport.abort()


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    async with _connected(job) as (reader, _writer):
        decoder = decoder_for(job.columns, job.layout, on_port=True)
        if isinstance(decoder, Decoder) and position and position["address"] == job.url.address:
            decoder.assume(Header(*position["header"]))
        yield Piece()
        while data := await reader.read(_READ_BYTES):
            events = list(decoder.feed(data))
            reached = _position_of(decoder, job) if isinstance(decoder, Decoder) else None
            warning = decoder.warn_of_no_rows() if isinstance(decoder, XmlDecoder) else None
            yield Piece(events, reached if reached != position else None, warning)
            position = reached
        yield Piece(list(decoder.finish(clean=True)))
    raise ConnectorError(_CLOSED)


def _position_of(decoder: Decoder, job: Job) -> Position | None:
    """The other end may go on after a broken connection without sending its header again."""
    return {"address": job.url.address, "header": list(decoder.header)} if decoder.header else None


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    async with _connected(job) as (reader, writer):
        ended = asyncio.create_task(_last_words(reader))

        async def write(batch: Batch) -> None:
            """A write succeeds even to a peer that is gone, so this waits until its machine has taken every byte."""
            if not ended.done():
                writer.write(as_lines(job, batch.rows))
            while not ended.done() and (writer.transport.get_write_buffer_size() or _is_unacknowledged(writer)):
                await asyncio.sleep(0.002)
            await asyncio.sleep(0)
            if ended.done() or writer.transport.is_closing():
                said = await ended
                raise ConnectorError(f"{_CLOSED} after saying {said!r}" if said else _CLOSED)

        try:
            writer.write(header_line(job))
            yield write
        finally:
            ended.cancel()


async def _last_words(reader: asyncio.StreamReader) -> str:
    said = b""
    try:
        while more := await reader.read(_READ_BYTES):
            said = (said + more)[-200:]
    except OSError:
        pass
    return said.decode(errors="replace").strip()


def _is_unacknowledged(writer: asyncio.StreamWriter) -> bool:
    descriptor = writer.get_extra_info("socket").fileno()
    return not writer.transport.is_closing() and any(fcntl.ioctl(descriptor, termios.TIOCOUTQ, bytes(4)))
