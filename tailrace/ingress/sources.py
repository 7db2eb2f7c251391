"""Running a source: each piece's rows are committed with its position, so none comes twice."""

from contextlib import aclosing

from tailrace.connectors.interface import Source
from tailrace.connectors.running import Runner
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.ingress.connection import heartbeat_time
from tailrace.ipc.messages import Heartbeat, Rows
from tailrace.model.definitions import Stream
from tailrace.model.feeds import TextLayout


async def run_source(runner: Runner) -> None:
    async def attempt() -> None:
        await runner.load()
        source: Source = (await runner.module()).read
        async with aclosing(source(runner.job, runner.position)) as pieces:
            async for piece in pieces:
                parts = [
                    part for event in piece.events if (part := _as_message(event, runner.job.stream, runner.job.layout))
                ]
                if parts or piece.position or piece.warning:
                    await runner.move(piece.position or runner.position, parts, piece.warning)
                if piece.is_connected:
                    runner.works(has_moved_rows=bool(parts))

    await runner.keep_trying(attempt)


def _as_message(event: Event, stream: Stream, layout: TextLayout) -> Rows | Heartbeat | None:
    if not isinstance(event, Decoded):
        if not event.text.startswith("\\advance"):
            return None
        if isinstance(time := heartbeat_time(event, stream, layout), int):
            return Heartbeat(stream.oid, time, line=event.line)
        event = time
    if not (event.rows.num_rows or event.refusals):
        return None
    return Rows(stream.oid, event.rows, event.lines, event.malformed, event.refusals)
