"""The ingress port's protocol: a first line, then rows and control lines. It writes nothing unless asked."""

import asyncio
import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from tailrace.formats.decoders import decoder_for
from tailrace.formats.text.decoded import Decoded, malformed
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.records import END_OF_DATA, Control
from tailrace.formats.text.together import Unread
from tailrace.formats.values.parse import parse_instant
from tailrace.ingress.feed import Credits, Feed, TableFeed, sender_name
from tailrace.ingress.gathering import GatheredFeed, Gatherer
from tailrace.ipc.link import Link
from tailrace.ipc.messages import ResolveFeed
from tailrace.ipc.peer import Peer
from tailrace.model.definitions import Relation, Stream, Table, arrow_schema
from tailrace.model.errors import SqlError, SqlState, one_line
from tailrace.model.feeds import FeedTarget, TextLayout
from tailrace.model.permits import Rights

_gatherers: WeakValueDictionary[int, Gatherer] = WeakValueDictionary()
"""By stream, for as long as that has senders."""
_resolving: set[asyncio.Future[FeedTarget]] = set()
"""The first lines that the server has yet to answer."""
_LONGEST_COURTESY = 0.25


async def serve_sender(
    peer: Peer, server: Link, runtime: Link, credits: Credits, rights: Rights, patience: float
) -> None:
    try:
        if (first_line := await peer.read_first_line(patience)) or not peer.finished.is_set():
            _resolving.add(resolved := server.request(ResolveFeed(first_line, peer.is_private)))
            resolved.add_done_callback(_resolving.discard)
            await _Sender(peer, await resolved, runtime, credits, rights).run()
    except SqlError as error:
        await peer.close_after(f"ERROR {error.as_line()}\n")


def heartbeat_time(control: Control, target: Relation, layout: TextLayout) -> int | Decoded:
    """One that cannot be read is reported like a row, but is in no total."""
    try:
        if not isinstance(target, Stream):
            raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'table "{target.name}" has no clock to advance')
        clock = next(column for column in target.columns if column.name == target.time_column)
        layout = replace(layout, time_format=layout.time_format_of(clock))
        return parse_instant(control.text.removeprefix("\\advance").strip().strip("'"), target.time_type, layout)
    except SqlError as error:
        refusal = malformed(control.line, error.state, error.as_line(), control.text.encode())
        columns = target.sent_columns if isinstance(target, Stream) else target.columns
        return Decoded(arrow_schema(columns).empty_table(), None, 0, [refusal])


def _description(target: Relation) -> str:
    """Return a line of JSON with what a sender needs to know, so that it needs no SQL connection."""
    columns = target.sent_columns if isinstance(target, Stream) else target.columns
    facts: dict[str, object] = {
        "columns": {column.name: str(column.type) for column in columns if not column.generated}
    }
    if isinstance(target, Stream):
        time_column = None if target.system_time else target.time_column
        facts |= {"time_column": time_column, "has_slack": target.slack > 0, "send_flags": target.send_flags}
    return json.dumps(facts) + "\n"


class _Sender:
    def __init__(self, peer: Peer, target: FeedTarget, runtime: Link, credits: Credits, rights: Rights) -> None:
        self._peer = peer
        self._check_rights = partial(rights.check, target.permit)
        self._relation = relation = target.relation
        self._layout = target.layout
        self._name = sender_name(f"the connection from {peer.address} port {peer.port}", target.producer)
        self._decoder = decoder_for(target.columns, target.layout, on_port=True, numbered=target.producer is not None)
        if isinstance(relation, Stream):
            gatherer = _gatherers.setdefault(relation.oid, Gatherer(relation, runtime))
            self._feed: Feed = GatheredFeed(relation, runtime, credits, target.producer, gatherer)
        else:
            assert isinstance(relation, Table)
            self._feed = TableFeed(relation, target, runtime)

    async def run(self) -> None:
        feed, decoder = self._feed, self._decoder
        try:
            await self._join()
            while chunks := await self._peer.read_chunks():
                is_gathering = isinstance(feed, GatheredFeed) and feed.gathers(sum(map(len, chunks)))
                read = decoder.feed_lazily if is_gathering and isinstance(decoder, Decoder) else decoder.feed
                if await self._handle(read(*chunks)):
                    break
            else:
                await self._handle(decoder.finish(self._peer.closed_cleanly))
            if self._peer.stopping.is_set():
                feed.keep_holding()
            answer = await self._answer(is_last=True)
        finally:
            feed.close()
        await self._peer.close_after(answer)

    async def _join(self) -> None:
        """Return at the first bytes, once the connections that have named their streams by then have joined too."""
        self._feed.join(self._name)
        await self._peer.readable.wait()
        await asyncio.sleep(0)
        if _resolving:
            await asyncio.wait(_resolving, timeout=_LONGEST_COURTESY)

    async def _handle(self, events: Iterable[Decoded | Unread | Control]) -> bool:
        """Return whether the sender has said that this is the end."""
        for event in events:
            self._check_rights()
            if isinstance(event, Decoded):
                await self._feed.send(event, more_coming=self._peer.backlogged)
            elif isinstance(event, Unread):
                assert isinstance(self._feed, GatheredFeed)
                await self._feed.send_unread(event)
            elif event.text == END_OF_DATA:
                return True
            elif event.text == "\\sync":
                self._peer.write((await self._answer()).encode())
                await self._peer.drain()
            elif event.text == "\\describe":
                self._peer.write(_description(self._relation).encode())
                await self._peer.drain()
            elif isinstance(time := heartbeat_time(event, self._relation, self._layout), int):
                await self._feed.heartbeat(time, event.line)
            else:
                await self._feed.send(time)
        return False

    async def _answer(self, is_last: bool = False) -> str:
        errors = [f"ERROR line {each.line}: {one_line(each.detail)}\n" for each in await self._feed.sync(is_last)]
        tally = self._feed.tally
        totals = f"accepted={tally.accepted} rejected={tally.rejected} late={tally.late} duplicate={tally.duplicate}"
        more = f" behind={tally.behind}" * bool(tally.behind) + f" missed={tally.missed}" * bool(tally.missed)
        return "".join(errors) + f"OK {totals} shed={tally.shed}{more}\n"
