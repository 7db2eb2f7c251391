"""file:path, inside the folder that --files names.

`text_source` decodes the bytes that `follower` reads from a growing file. The follower knows its place by a mark of the
bytes before it (`marks`), so it finds the place again under any name that `rotation` gives the file. `text_sink`
appends. Parquet files do not grow, so `parquet` reads and writes them whole. `access` confines and opens files.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager

from tailrace.connectors.files.access import confined
from tailrace.connectors.files.parquet import ParquetSink, read_parquet
from tailrace.connectors.files.text_sink import append
from tailrace.connectors.files.text_source import follow
from tailrace.connectors.interface import Piece, Write
from tailrace.model.connectors import Job, Position

__all__ = ["confined", "open_sink", "read"]


def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    return read_parquet(job, position) if job.format == "parquet" else follow(job, position)


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    confined(job).parent.mkdir(parents=True, exist_ok=True)
    if job.format == "parquet":
        sink = ParquetSink(job)
        await asyncio.to_thread(sink.remove_leftovers)
        yield lambda batch: asyncio.to_thread(sink.write, batch)
    else:
        yield lambda batch: asyncio.to_thread(append, job, batch)
