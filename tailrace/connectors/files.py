"""file:path, inside the folder that --files names."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import pyarrow as pa

from tailrace.catalog.folder import sync_folder
from tailrace.connectors import rotation
from tailrace.connectors.interface import Batch, ConnectorError, Piece, Write
from tailrace.connectors.payloads import as_lines, header_line, new_decoder
from tailrace.connectors.rotation import OpenFile
from tailrace.formats.decoder import Decoder
from tailrace.formats.pcap import PcapDecoder
from tailrace.formats.records import MAX_ROW_BYTES
from tailrace.formats.render import render
from tailrace.formats.typed import read_typed
from tailrace.model.connectors import Job, Position

_READ_BYTES = 4 << 20
_PARQUET_ROWS = 65_536
_POLL_SECONDS = 0.1


def confined(job: Job) -> Path:
    """It is resolved at each use, since a link may have been put in its way."""
    if job.site.files is None:
        raise ConnectorError("the server was started without --files, so it reads and writes no files")
    folder, name = Path(job.site.files), job.url.path
    path = (folder / name).resolve()
    if folder not in path.parents:
        raise ConnectorError(f'"{name}" is not inside the folder that --files names')
    return path


def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    return _read_parquet(job, position) if job.format == "parquet" else _follow(job, position)


async def _follow(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    def fresh() -> Decoder | PcapDecoder:
        return PcapDecoder(job.columns, job.layout) if job.format == "pcap" else new_decoder(job)

    def place() -> Position:
        return {"mark": mark, "decoder": decoder.save(), "shown": f"{file.name}, byte {mark['offset']}"}

    path, decoder = confined(job), fresh()
    if position and (found := rotation.find(path, position["mark"])):
        file, mark = found, position["mark"]
        decoder.restore(position["decoder"])
        skipped = rotation.compressed_since(path, mark["modified"])
        opening = Piece(warning=f"{skipped.name} is compressed, and its rows are not read" if skipped else None)
    else:
        file = OpenFile(rotation.written_since(path, position["mark"]["modified"]) if position else path)
        mark = file.mark(0)
        lost = position and f"the file that was read up to {position['shown']} is gone, with any rows after that"
        opening = Piece((), place(), lost or None)
    try:
        yield opening
        while True:
            is_last = file.is_superseded(path)
            data = await asyncio.to_thread(file.read, mark["offset"], _READ_BYTES)
            next_mark = file.mark(mark["offset"] + len(data))
            if not file.has(mark):
                # It was truncated. If it was copied first, the copy has the rest.
                if copy := rotation.find(path, mark):
                    file.close()
                    file = copy
                    continue
                successor = path
            elif data:
                events, mark = list(decoder.feed(data)), next_mark
                yield Piece(events, place())
                continue
            elif is_last:
                successor = file.successor(path)
            else:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            was_whole = file.has(mark)
            file.close()
            if (file := OpenFile(successor)).has(mark) and mark["offset"]:
                # It is a longer copy, as rsync and editors leave.
                mark = file.mark(mark["offset"])
                continue
            events, decoder, mark = list(decoder.finish(clean=was_whole)), fresh(), file.mark(0)
            yield Piece(events, place())
    finally:
        file.close()


async def _read_parquet(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    """A Parquet file does not grow. One that takes its place is read from its start."""
    # The server imports this module for `confined` alone.
    import pyarrow.parquet as pq

    while True:
        with OpenFile(path := confined(job)) as file:
            digest = file.mark(file.status.st_size)["digest"]
            done = position["rows"] if position and position["digest"] == digest else 0
            if not position or position["digest"] != digest or done < position["of"]:
                parquet, seen = pq.ParquetFile(file.stream), 0
                batches = parquet.iter_batches(_PARQUET_ROWS)
                position = {"digest": digest, "rows": done, "of": parquet.metadata.num_rows}
                while (batch := await asyncio.to_thread(next, batches, None)) is not None:
                    rows, seen = pa.table(batch[max(0, done - seen) :]), seen + len(batch)
                    if seen > done:
                        position = position | {"rows": seen, "shown": f"{path.name}, row {seen}"}
                        yield Piece([read_typed(rows, seen - len(rows) + 1, job.columns, job.layout)], position)
        yield Piece()
        await asyncio.sleep(10 * _POLL_SECONDS)


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    confined(job).parent.mkdir(parents=True, exist_ok=True)
    write = _write_parquet if job.format == "parquet" else _append
    yield lambda batch: asyncio.to_thread(write, job, batch)


def _append(job: Job, batch: Batch) -> None:
    """The file is opened for each batch, so that it can be rotated."""
    flags = os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOFOLLOW
    with os.fdopen(os.open(path := confined(job), flags, 0o666), "ab") as file:
        size = os.fstat(file.fileno()).st_size
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            # A crash tore the last row, which is among those that come again.
            tail = os.pread(file.fileno(), MAX_ROW_BYTES, max(0, size - MAX_ROW_BYTES))
            file.truncate(size := size - len(tail) + tail.rfind(b"\n") + 1)
        file.write(header_line(job) * (not size) + as_lines(job, batch))
        file.flush()
        os.fsync(file.fileno())
    if not size:
        sync_folder(path.parent)


def _write_parquet(job: Job, batch: Batch) -> None:
    """Each batch is a file, which has its name only once it is whole."""
    import pyarrow.parquet as pq

    path, rows = confined(job), batch.rows
    for index, column in enumerate(job.columns):
        if column.type.element.name in ("inet", "cidr", "interval"):
            rows = rows.set_column(index, column.name, render(rows[index].combine_chunks(), column.type))
    unfinished = path.with_name(f".{path.name}.part")
    unfinished.unlink(missing_ok=True)
    with unfinished.open("xb") as file:
        pq.write_table(rows, file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.rename(path.with_stem(f"{path.stem}-{batch.run[:8]}-{batch.numbers[0]:012}"))
    sync_folder(path.parent)
