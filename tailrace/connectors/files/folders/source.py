"""The pieces of a folder's source. Small files share one, since each piece is a commit."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import closing

from tailrace.connectors.files.folders.folder import Folder, Step
from tailrace.connectors.interface import Piece
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.model.connectors import Job, Position

_POLL_SECONDS, _SCAN_SHARE = 0.2, 0.1
_PIECE_BYTES, _PIECE_EVENTS, _PIECE_SECONDS = 4 << 20, 500, 0.5


async def follow_folder(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    with closing(await asyncio.to_thread(Folder, job, position)) as folder:
        committed: Position | None = None
        while True:
            steps, is_done = folder.look(), False
            while not is_done:
                piece, is_done = await asyncio.to_thread(_next_piece, folder, steps)
                if piece.events or piece.warning or piece.position != committed:
                    committed = piece.position
                    yield piece
            await asyncio.sleep(max(_POLL_SECONDS, folder.scan_seconds / _SCAN_SHARE))


def _next_piece(folder: Folder, steps: Iterator[Step]) -> tuple[Piece, bool]:
    """Also return whether the steps have ended."""
    events: list[Event] = []
    size, warning, end = 0, None, time.monotonic() + _PIECE_SECONDS
    while (step := next(steps, None)) is not None:
        if isinstance(step, str):
            warning = step
            break
        events += step
        size += sum(each.rows.nbytes for each in step if isinstance(each, Decoded))
        if size >= _PIECE_BYTES or len(events) >= _PIECE_EVENTS or time.monotonic() >= end:
            break
    position, pages = folder.save()
    return Piece(events, position, warning, pages=pages), step is None
