"""file:path, inside the folder that --files names.

`text_source` decodes the bytes that `follower` reads from a growing file. The follower knows its place by a mark of the
bytes before it (`marks`), so it finds the place again under any name that `rotation` gives the file. `text_sink`
appends. Parquet files do not grow, so `parquet` reads and writes them whole. `access` confines and opens files.
The source for a folder or a glob is in `folders`.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from tailrace.connectors.files.access import confined
from tailrace.connectors.files.parquet import ParquetSink, read_parquet
from tailrace.connectors.files.text_sink import append
from tailrace.connectors.files.text_source import follow
from tailrace.connectors.interface import Piece, Source, Write
from tailrace.model.connectors import PAGES, Job, Position, has_glob

__all__ = ["confined", "open_sink", "read"]

_OTHER_KIND = "the URL has changed between a file and a folder, so all is read from its start, and rows may come twice"


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    source: Source = read_parquet if job.format == "parquet" else follow
    if is_folder := _names_a_folder(job, position):
        from tailrace.connectors.files.folders.source import follow_folder

        source = follow_folder
    warning = None
    if position and (PAGES in position) != is_folder:
        warning = None if position.get("is_awaited") else _OTHER_KIND
        position = None
    async with aclosing(source(job, position)) as pieces:
        async for piece in pieces:
            yield replace(piece, warning="; ".join(filter(None, (warning, piece.warning)))) if warning else piece
            warning = None


def _names_a_folder(job: Job, position: Position | None) -> bool:
    """A file may have such a name as "sales [2026].csv". What is missing for now is taken for what it was."""
    path, name = confined(job), job.url.path
    if path.exists():
        return path.is_dir()
    if position and position.get("url") == name and not position.get("is_awaited"):
        return PAGES in position
    return name.endswith("/") or has_glob(name)


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    confined(job).parent.mkdir(parents=True, exist_ok=True)
    if job.format == "parquet":
        sink = ParquetSink(job)
        await asyncio.to_thread(sink.remove_leftovers)
        yield lambda batch: asyncio.to_thread(sink.write, batch)
    else:
        yield lambda batch: asyncio.to_thread(append, job, batch)
