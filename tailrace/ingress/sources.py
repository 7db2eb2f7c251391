"""Running a source: each piece's rows are committed with its position, so none comes twice."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import aclosing

from tailrace.connectors.interface import PATIENCE, Piece, Source
from tailrace.connectors.running import Runner
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.ingress.sender import heartbeat_time
from tailrace.ipc.messages import Heartbeat, Join, MovePart, Rows, Settle
from tailrace.model.connectors import Job
from tailrace.model.definitions import Stream


async def run_source(runner: Runner) -> None:
    senders = _Senders(runner.job)

    async def attempt() -> None:
        await runner.load()
        source: Source = (await runner.module()).read
        async with aclosing(source(runner.job, await runner.whole_position())) as pieces:
            async for piece in pieces:
                if runner.stopping.is_set():
                    return
                if piece.pages:
                    await runner.keep_pages(piece.pages)
                parts = senders.messages(piece)
                if parts or piece.position or piece.warning:
                    await _uninterrupted(runner.move(piece.position or runner.position, parts, piece.warning))
                if piece.is_connected:
                    runner.works(has_moved_rows=any(isinstance(each, Rows | Heartbeat) for each in parts))

    for join in senders.joining(None):
        runner.tell_stream(join)
    try:
        await runner.keep_trying(attempt)
    finally:
        for end in [] if runner.comes_back else senders.leaving():
            runner.tell_stream(end)


class _Senders:
    """A source is one sender, or one for each of its partitions. The number None stands for the whole."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._feeds: dict[int | None, int] = {}

    def joining(self, number: int | None, more_coming: bool = False) -> list[Join]:
        if not isinstance(stream := self._job.stream, Stream):
            return []
        name = f"source {self._job.connector.name}"
        # It is the same sender whenever it runs. The feeds of connections are random numbers above zero.
        self._feeds[number] = feed = -(self._job.connector.oid << 32) - (0 if number is None else number + 1)
        return [Join(stream.oid, feed, name if number is None else f"partition {number} of {name}", more_coming)]

    def leaving(self) -> list[Settle]:
        return [Settle(self._job.stream.oid, feed, ends=True) for feed in self._feeds.values()]

    def messages(self, piece: Piece) -> list[MovePart]:
        parts: list[MovePart] = []
        for each in piece.partitions:
            if each.number not in self._feeds or (each.has_more and not each.events):
                parts += self.joining(each.number, each.has_more)
        if piece.partitions and None in self._feeds:
            parts.append(Settle(self._job.stream.oid, self._feeds.pop(None), ends=True))
        for each in piece.partitions:
            parts += self._of_events(each.events, each.number, each.has_more)
        return parts + self._of_events(piece.events, None, more_coming=False)

    def _of_events(self, events: Sequence[Event], number: int | None, more_coming: bool) -> list[MovePart]:
        messages = (_as_message(event, self._job, self._feeds.get(number), more_coming) for event in events)
        return list(filter(None, messages))


async def _uninterrupted(commit: Awaitable[None]) -> None:
    """Put a cancellation off until the source next waits, so that it first acknowledges what was committed."""
    committing = asyncio.ensure_future(commit)
    try:
        await asyncio.shield(committing)
    except asyncio.CancelledError:
        await asyncio.wait([committing], timeout=PATIENCE)
        if committing.cancel() or committing.cancelled() or committing.exception():
            raise
        if task := asyncio.current_task():
            task.cancel()


def _as_message(event: Event, job: Job, feed: int | None, more_coming: bool) -> Rows | Heartbeat | None:
    target = job.stream
    if not isinstance(event, Decoded):
        if not event.text.startswith("\\advance"):
            return None
        if isinstance(time := heartbeat_time(event, target, job.layout), int):
            return Heartbeat(target.oid, time, line=event.line)
        event = time
    if not (event.rows.num_rows or event.refusals):
        return None
    return Rows(
        target.oid, event.rows, event.lines, event.malformed, event.refusals, more_coming, feed=feed, file=event.file
    )
