"""The ingress port's protocol: a first line, then rows and control lines. It writes nothing unless asked."""

from collections.abc import Iterable
from functools import partial
from weakref import WeakValueDictionary

from tailrace.formats.text.decoded import Decoded, malformed
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.records import END_OF_DATA, Control
from tailrace.formats.text.together import Unread
from tailrace.formats.values.parse import parse_instant
from tailrace.ingress.feed import Credits
from tailrace.ingress.gathering import SMALL_BYTES, GatheredFeed, Gatherer
from tailrace.ipc.link import Link
from tailrace.ipc.messages import ResolveFeed
from tailrace.ipc.peer import Peer
from tailrace.model.definitions import Stream, arrow_schema
from tailrace.model.errors import SqlError, one_line
from tailrace.model.feeds import FeedTarget, TextLayout
from tailrace.model.permits import Rights

_gatherers: WeakValueDictionary[int, Gatherer] = WeakValueDictionary()
"""By stream, for as long as that has senders."""


async def serve_sender(
    peer: Peer, server: Link, runtime: Link, credits: Credits, rights: Rights, patience: float
) -> None:
    try:
        if (first_line := await peer.read_first_line(patience)) or not peer.finished.is_set():
            target = await server.request(ResolveFeed(first_line, peer.is_private))
            await _Sender(peer, target, runtime, credits, rights).run()
    except SqlError as error:
        await peer.close_after(f"ERROR {error.as_line()}\n")


def heartbeat_time(control: Control, stream: Stream, layout: TextLayout) -> int | Decoded:
    """One that cannot be read is reported like a row, but is in no total."""
    try:
        return parse_instant(control.text.removeprefix("\\advance").strip().strip("'"), stream.time_type, layout)
    except SqlError as error:
        refusal = malformed(control.line, error.state, error.as_line(), control.text.encode())
        return Decoded(arrow_schema(stream.sent_columns).empty_table(), None, 0, [refusal])


class _Sender:
    def __init__(self, peer: Peer, target: FeedTarget, runtime: Link, credits: Credits, rights: Rights) -> None:
        assert isinstance(target.relation, Stream)
        self._peer = peer
        self._check_rights = partial(rights.check, target.permit)
        self._stream = target.relation
        self._layout = target.layout
        self._decoder = Decoder(target.columns, target.layout, on_port=True, numbered=target.producer is not None)
        self._gatherer = _gatherers.setdefault(self._stream.oid, Gatherer(self._stream, runtime))
        self._feed = GatheredFeed(self._stream, runtime, credits, target.producer, self._gatherer)

    async def run(self) -> None:
        feed, decoder = self._feed, self._decoder
        try:
            while chunks := await self._peer.read_chunks():
                feed.is_gathering = self._gatherer.has_company(feed) and sum(map(len, chunks)) <= SMALL_BYTES
                if await self._handle(decoder.feed_lazily(*chunks) if feed.is_gathering else decoder.feed(*chunks)):
                    break
            else:
                await self._handle(decoder.finish(self._peer.closed_cleanly))
            answer = await self._answer()
        finally:
            self._gatherer.forget(feed)
        await self._peer.close_after(answer)

    async def _handle(self, events: Iterable[Decoded | Unread | Control]) -> bool:
        """Return whether the sender has said that this is the end."""
        for event in events:
            self._check_rights()
            if isinstance(event, Decoded):
                await self._feed.send(event, more_coming=self._peer.backlogged)
            elif isinstance(event, Unread):
                await self._feed.send_unread(event)
            elif event.text == END_OF_DATA:
                return True
            elif event.text == "\\sync":
                self._peer.write((await self._answer()).encode())
                await self._peer.drain()
            elif isinstance(time := heartbeat_time(event, self._stream, self._layout), int):
                await self._feed.heartbeat(time, event.line)
            else:
                await self._feed.send(time)
        return False

    async def _answer(self) -> str:
        errors = [f"ERROR line {each.line}: {one_line(each.detail)}\n" for each in await self._feed.sync()]
        tally = self._feed.tally
        totals = f"accepted={tally.accepted} rejected={tally.rejected} late={tally.late} duplicate={tally.duplicate}"
        return "".join(errors) + f"OK {totals} shed={tally.shed}\n"
