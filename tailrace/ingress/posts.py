"""The bodies of POSTs. The server speaks HTTP and passes each body on in parts, so that its sessions parse no rows."""

import asyncio
import logging
from collections.abc import AsyncIterable, Iterator
from contextlib import suppress

from tailrace.formats.inflating import Inflater
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.records import Control
from tailrace.formats.text.together import Unread
from tailrace.ingress.feed import Credits, sender_name
from tailrace.ingress.sender import Sender
from tailrace.ipc.link import Call, Link
from tailrace.ipc.messages import POST_WINDOW_BYTES, BodyEnd, BodyPart, Post, PostOutcome
from tailrace.ipc.tasks import in_background
from tailrace.model.errors import SqlError, internal
from tailrace.model.feeds import Refusal, Tally
from tailrace.model.permits import Rights

log = logging.getLogger(__name__)

_BULK_BYTES = 64 << 10
_WORTH_A_THREAD = 4 << 10


class Posts:
    def __init__(self, runtime: Link, credits: Credits, rights: Rights) -> None:
        self._runtime = runtime
        self._credits = credits
        self._rights = rights
        self._bodies: dict[int, _Body] = {}

    def take(self, call: Call) -> None:
        part: BodyPart = call.message
        if part.post:
            self._bodies[part.number] = _Body()
            in_background(self._serve(part.post, self._bodies[part.number]))
        (self._bodies.pop(part.number) if part.end else self._bodies[part.number]).put(call)

    async def _serve(self, post: Post, body: "_Body") -> None:
        try:
            # HTTP says whether a body is whole, so a producer's last row needs no newline.
            sender = Sender(post.target, self._runtime, self._credits, self._rights, numbered=False)
            body.answer(await _Reading(post, body, sender).run())
        except SqlError as error:
            body.answer(PostOutcome(Tally(), [], error))
        except Exception as error:
            log.exception("a POST failed")
            body.answer(PostOutcome(Tally(), [], internal(error)))


class _Body:
    """A part is answered when it is taken, which lets the server send more. The last waits for the outcome."""

    def __init__(self) -> None:
        self.end: BodyEnd | None = None
        """How it ends, once its last part has come."""
        self.is_backlogged = False
        self._calls: list[Call] = []
        self._chunks: list[bytes] = []
        self._size = 0
        self._has_news = asyncio.Event()
        self._outcome: PostOutcome | None = None

    def put(self, call: Call) -> None:
        if self._outcome:
            call.reply(self._outcome)
            return
        self._calls.append(call)
        if data := call.message.data:
            self._chunks.append(data)
            self._size += len(data)
        self.end = call.message.end
        self._has_news.set()

    async def read(self) -> list[bytes]:
        """Return all bytes that wait, or none at the end. In bulk they gather first, as a batch has a fixed cost."""
        while not (self._size or self.end):
            self._has_news.clear()
            await self._has_news.wait()
        seen = 0
        while seen + _BULK_BYTES <= self._size < POST_WINDOW_BYTES and not self.end:
            seen = self._size
            await asyncio.sleep(0.002)
        self.is_backlogged = self._size >= POST_WINDOW_BYTES // 2
        chunks, self._chunks, self._size = self._chunks, [], 0
        if not self.end:
            self._reply(None)
        return chunks

    def answer(self, outcome: PostOutcome) -> None:
        self._outcome, self._chunks = outcome, []
        self._reply(outcome)

    def _reply(self, outcome: PostOutcome | None) -> None:
        calls, self._calls = self._calls, []
        for call in calls:
            call.reply(outcome)


class _Reading:
    def __init__(self, post: Post, body: _Body, sender: Sender) -> None:
        self._post = post
        self._body = body
        self._sender = sender
        self._inflater = Inflater() if post.is_compressed else None

    async def run(self) -> PostOutcome:
        feed, failure = self._sender.feed, None
        refusals: list[Refusal] = []
        try:
            # A body that has come all at once is one batch, so there is no later row to hold the clock for.
            if not self._body.end or self._inflater:
                feed.join(sender_name(self._post.origin, self._post.target.producer))
            try:
                await self._read()
            except SqlError as error:
                failure = error
            if self._body.end is BodyEnd.STOPPING:
                feed.keep_holding()
            refusals = await feed.sync(is_last=True)
        except SqlError as error:
            failure = failure or error
        finally:
            feed.close()
        return PostOutcome(feed.tally, refusals, failure)

    async def _read(self) -> None:
        while chunks := await self._body.read():
            if self._inflater:
                data = b"".join(chunks)
                await self._inflate(self._inflater.feed(data), on_thread=len(data) > _WORTH_A_THREAD)
            else:
                await self._send(self._sender.read(chunks), self._body.is_backlogged)
        if self._body.end is BodyEnd.WHOLE:
            if self._inflater:
                self._inflater.check_ended()
            await self._send(self._sender.finish(clean=True))
        elif not self._post.target.producer:
            # This reports the row that was cut off. A producer's might use up a number that it needs when sent again.
            with suppress(SqlError):
                await self._send(self._sender.finish(clean=False))

    async def _inflate(self, pieces: Iterator[bytes], on_thread: bool) -> None:
        while (piece := await asyncio.to_thread(next, pieces, None) if on_thread else next(pieces, None)) is not None:
            is_large = len(piece) >= POST_WINDOW_BYTES // 4
            await self._send(self._sender.read([piece]), more_coming=is_large)
            on_thread |= is_large

    async def _send(self, events: AsyncIterable[Decoded | Unread | Control], more_coming: bool = False) -> None:
        async for event in events:
            await self._sender.send(event, more_coming)
