"""Running a source: each piece's rows are committed with its position, so none comes twice."""

import asyncio
from collections.abc import Awaitable
from contextlib import aclosing

from tailrace.connectors.interface import PATIENCE, Source
from tailrace.connectors.running import Runner
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.ingress.connection import heartbeat_time
from tailrace.ipc.messages import Heartbeat, Rows
from tailrace.model.definitions import Relation
from tailrace.model.feeds import TextLayout


async def run_source(runner: Runner) -> None:
    async def attempt() -> None:
        await runner.load()
        source: Source = (await runner.module()).read
        async with aclosing(source(runner.job, runner.position)) as pieces:
            async for piece in pieces:
                if runner.stopping.is_set():
                    return
                parts = [
                    part for event in piece.events if (part := _as_message(event, runner.job.stream, runner.job.layout))
                ]
                if parts or piece.position or piece.warning:
                    await _uninterrupted(runner.move(piece.position or runner.position, parts, piece.warning))
                if piece.is_connected:
                    runner.works(has_moved_rows=bool(parts))

    await runner.keep_trying(attempt)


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


def _as_message(event: Event, target: Relation, layout: TextLayout) -> Rows | Heartbeat | None:
    if not isinstance(event, Decoded):
        if not event.text.startswith("\\advance"):
            return None
        if isinstance(time := heartbeat_time(event, target, layout), int):
            return Heartbeat(target.oid, time, line=event.line)
        event = time
    if not (event.rows.num_rows or event.refusals):
        return None
    return Rows(target.oid, event.rows, event.lines, event.malformed, event.refusals)
