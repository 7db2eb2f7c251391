"""A source of server-sent events. The last id is committed with the rows, and the next connection goes on from it.

A position has that `id`, the server's `retry`, and `counts`: how many ids in a row were each one above the last.
"""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from http import HTTPStatus

import aiohttp

from tailrace.connectors.interface import PATIENCE, ConnectorError, Piece
from tailrace.connectors.messages.reading import decode_messages
from tailrace.connectors.web.client import (
    LONGEST_PAUSE,
    MAX_MESSAGE_BYTES,
    in_batches,
    refused,
    session_for,
    silence_of,
    url_of,
)
from tailrace.connectors.web.event_stream import EventStream, ServerEvent
from tailrace.model.connectors import Job, Position

_MEDIA_TYPE = "text/event-stream"
_USUAL_RETRY, _SHORTEST_RETRY = 1.0, 0.05
_SURELY_COUNTS = 3
_NO_ID = "the server has given no id to go on from, so events sent while the source was away are lost"


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    """A server may end its answer whenever it likes. That is no error, and the source connects again."""
    follower = _Follower(job, position)
    try:
        async with session_for(job) as session:
            while True:
                async with aclosing(follower.pieces(session)) as pieces:
                    async for piece in pieces:
                        yield piece
                await asyncio.sleep(_USUAL_RETRY if follower.retry is None else follower.retry)
    except ConnectorError as error:
        error.pause = max(error.pause, follower.retry or 0.0)
        raise


def _check(answer: aiohttp.ClientResponse) -> None:
    if answer.status == HTTPStatus.NO_CONTENT:
        error = refused(answer.status, {}, ", which tells a client to stop; PAUSE and RESUME the source to ask again")
        error.pause = math.inf
        raise error
    if answer.status != HTTPStatus.OK:
        raise refused(answer.status, answer.headers)
    if answer.content_type != _MEDIA_TYPE:
        raise ConnectorError(
            f"the answer is {answer.content_type}, and not {_MEDIA_TYPE}; a source of an HTTP URL reads only "
            "server-sent events, so fetch anything else with curl and pipe it to tailrace send"
        )


class _Follower:
    def __init__(self, job: Job, position: Position | None) -> None:
        self._job = job
        self._names = {each.strip().encode() for each in job.options.get("events", "").split(",")} - {b""}
        self._committed = position
        self._id: str = position["id"] if position else ""
        self._counts: int = position["counts"] if position else 0
        self._is_resuming = False
        """No id has come on this connection yet."""
        self.retry: float | None = position["retry"] if position else None

    async def pieces(self, session: aiohttp.ClientSession) -> AsyncGenerator[Piece, None]:
        """Those of one connection."""
        headers = {"Accept": _MEDIA_TYPE, "Accept-Encoding": "identity", "Cache-Control": "no-cache"}
        try:
            async with asyncio.timeout(min(PATIENCE, silence_of(self._job))):
                answer = await session.get(
                    url_of(self._job), headers=headers | ({"Last-Event-ID": self._id} if self._id else {})
                )
        except TimeoutError:
            raise aiohttp.ServerTimeoutError from None
        async with answer:
            _check(answer)
            stream = EventStream(self._id.encode(), MAX_MESSAGE_BYTES)
            # The answer's bytes are taken from now on, since the library drops those that it holds at an error.
            async with aclosing(in_batches(self._arrivals(answer))) as batches:
                warning = _NO_ID if self._committed and not self._id else None
                self._is_resuming = True
                async for chunks in batches:
                    yield await asyncio.to_thread(self._piece, stream, b"".join(chunks), warning)
                    warning = None

    async def _arrivals(self, answer: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        """The first is empty, and says that the source is connected."""
        yield b""
        silence = silence_of(self._job)
        while not answer.content.at_eof():
            try:
                async with asyncio.timeout(silence):
                    data = await answer.content.readany()
            except TimeoutError:
                raise ConnectorError(f"the server was silent for {silence:g} s, which is the option timeout") from None
            yield data

    def _piece(self, stream: EventStream, data: bytes, warning: str | None) -> Piece:
        events = stream.feed(data)
        warnings = [warning, self._count(events)]
        chosen = [each.data for each in events if not self._names or each.name in self._names]
        if None in chosen:
            warnings.append(f"an event of over {MAX_MESSAGE_BYTES >> 20} MiB was skipped")
        payloads = list(filter(None, chosen))
        self._id = stream.last_id.decode(errors="replace")
        if stream.retry is not None:
            self.retry = min(max(stream.retry / 1000, _SHORTEST_RETRY), LONGEST_PAUSE)
        # A comment that keeps the connection alive needs no commit.
        position = None if self._position() == self._committed else self._position()
        self._committed = self._position()
        rows = decode_messages(self._job, payloads) if payloads else []
        return Piece(rows, position, "; ".join(filter(None, warnings)) or None)

    def _count(self, events: list[ServerEvent]) -> str | None:
        """Where ids count the events, the first of a connection shows whether the server went on where it was asked."""
        last, warning = self._id.encode(), None
        for each in (event.id for event in events if event.id is not None):
            is_next = last.isdigit() and each.isdigit() and int(each) == int(last) + 1
            if self._is_resuming and each == last and not any(event.data for event in events if event.id == each):
                continue
            if self._is_resuming and self._counts >= _SURELY_COUNTS and not is_next:
                warning = (
                    f"asked for the events after id {self._id}, the server went on with {each.decode(errors='replace')}"
                    ", so some may be lost or come twice"
                )
            last, self._is_resuming = each, False
            self._counts = min(self._counts + 1, _SURELY_COUNTS) if is_next else 0
        return warning

    def _position(self) -> Position:
        return {"id": self._id, "counts": self._counts, "retry": self.retry, "shown": self._id and f"id {self._id}"}
