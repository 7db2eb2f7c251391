"""The ingress port's protocol: a first line, then rows and control lines. It writes nothing unless asked."""

import asyncio
import json
from collections.abc import AsyncIterable

from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.records import END_OF_DATA, Control
from tailrace.formats.text.together import Unread
from tailrace.ingress.feed import Credits, sender_name
from tailrace.ingress.sender import Sender
from tailrace.ipc.link import Link
from tailrace.ipc.messages import ResolveFeed
from tailrace.ipc.peer import Peer
from tailrace.model.definitions import Relation, Stream
from tailrace.model.errors import SqlError, one_line
from tailrace.model.feeds import FeedTarget
from tailrace.model.permits import Rights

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
            await _Connection(peer, await resolved, runtime, credits, rights).run()
    except SqlError as error:
        await peer.close_after(f"ERROR {error.as_line()}\n")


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


class _Connection:
    def __init__(self, peer: Peer, target: FeedTarget, runtime: Link, credits: Credits, rights: Rights) -> None:
        self._peer = peer
        self._name = sender_name(f"the connection from {peer.address} port {peer.port}", target.producer)
        self._sender = Sender(target, runtime, credits, rights, numbered=target.producer is not None)
        self._feed = self._sender.feed
        self._relation = target.relation

    async def run(self) -> None:
        try:
            await self._join()
            while chunks := await self._peer.read_chunks():
                if await self._handle(self._sender.read(chunks)):
                    break
            else:
                await self._handle(self._sender.finish(self._peer.closed_cleanly))
            if self._peer.stopping.is_set():
                self._feed.keep_holding()
            answer = await self._answer(is_last=True)
        finally:
            self._feed.close()
        await self._peer.close_after(answer)

    async def _join(self) -> None:
        """Return at the first bytes, once the connections that have named their streams by then have joined too."""
        self._feed.join(self._name)
        await self._peer.readable.wait()
        await asyncio.sleep(0)
        if _resolving:
            await asyncio.wait(_resolving, timeout=_LONGEST_COURTESY)

    async def _handle(self, events: AsyncIterable[Decoded | Unread | Control]) -> bool:
        """Return whether the sender has said that this is the end."""
        async for event in events:
            await self._sender.send(event, more_coming=self._peer.backlogged)
            if isinstance(event, Control) and event.text == END_OF_DATA:
                return True
            if isinstance(event, Control) and event.text == "\\sync":
                self._peer.write((await self._answer()).encode())
                await self._peer.drain()
            if isinstance(event, Control) and event.text == "\\describe":
                self._peer.write(_description(self._relation).encode())
                await self._peer.drain()
            if isinstance(event, Control) and event.text == "\\header" and isinstance(self._sender.decoder, Decoder):
                self._peer.write(f"HEADER {json.dumps(self._sender.decoder.opening)}\n".encode())
                await self._peer.drain()
        return False

    async def _answer(self, is_last: bool = False) -> str:
        errors = [f"ERROR line {each.line}: {one_line(each.detail)}\n" for each in await self._feed.sync(is_last)]
        tally = self._feed.tally
        totals = f"accepted={tally.accepted} rejected={tally.rejected} late={tally.late} duplicate={tally.duplicate}"
        more = f" behind={tally.behind}" * bool(tally.behind) + f" missed={tally.missed}" * bool(tally.missed)
        return "".join(errors) + f"OK {totals} shed={tally.shed}{more}\n"
