"""Parquet files, which are read and written whole.

pyarrow.parquet is imported late, because the server imports this package for `confined` alone.
"""

import asyncio
import errno
import fcntl
import hashlib
import os
import re
import time
import uuid
from bisect import bisect_right
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from tailrace.catalog.folder import sync_folder
from tailrace.connectors.files.access import OpenFile, Stamp, confined, folder_of, path_of, target_of
from tailrace.connectors.files.marks import sample_digest
from tailrace.connectors.files.rotation import regular_stamp
from tailrace.connectors.interface import Batch, ConnectorError, Piece
from tailrace.formats.typed import read_typed
from tailrace.formats.values.render import render
from tailrace.model.connectors import Job, Position
from tailrace.model.errors import SqlError
from tailrace.model.types import NUMERIC

_BATCH_ROWS = 65_536
_POLL_SECONDS = 1.0
_CLOCK_TICK_SECONDS = 0.02
_LAST_CQSEQ = b"tailrace_last_cqseq"
_LEFTOVER_SECONDS = 3600
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


async def read_parquet(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    """A file whose bytes differ from the last one's is read from its start.

    A position has the hash of its file's `content`, the file's `stamp` when that was taken, and how many `rows` were
    read `of` how many. One of the first release has a `digest` of the first and last KiB for the hash and stamp.
    """
    while True:
        if position and (path := _left_unfinished(job, position)):
            # If it cannot be finished, the next file's first piece says that rows are lost.
            with suppress(pa.ArrowException, OSError, SqlError), OpenFile(path) as file:
                async for piece in _read_file(job, position["target"], file, position):
                    position = piece.position
                    yield piece
        with OpenFile(path := confined(job)) as file:
            try:
                if not position or position["rows"] < position["of"] or position.get("stamp") != list(file.stamp):
                    async for piece in _read_file(job, str(path.relative_to(folder_of(job))), file, position):
                        position = piece.position
                        yield piece
            except (pa.ArrowException, OSError) as error:
                # A file has no footer until it is whole.
                if file.stamp.is_abandoned:
                    raise ConnectorError(f'"{file.name}" cannot be read as Parquet: {error}') from None
        yield Piece()
        await asyncio.sleep(_POLL_SECONDS)


def _left_unfinished(job: Job, position: Position) -> Path | None:
    """Return the position's file if it has unread rows, and the link to it has moved."""
    if position["rows"] == position["of"] or position.get("url") != job.url.path:
        return None
    return None if position["target"] == target_of(job) else path_of(job, position["target"])


async def _read_file(job: Job, target: str, file: OpenFile, last: Position | None) -> AsyncIterator[Piece]:
    """It ends early if the file is written to."""
    import pyarrow.parquet as pq

    stamp = file.stamp
    parquet = await asyncio.to_thread(pq.ParquetFile, file.stream)
    is_unchanged = last is not None and last.get("stamp") == list(stamp)
    content = last["content"] if last and is_unchanged else await asyncio.to_thread(_content_hash, file)
    total, done, warning = parquet.metadata.num_rows, 0, None
    if last and (last.get("content") == content or _has_digest(file, total, last)):
        done = last["rows"]
    elif last and last["rows"] < last["of"]:
        warning = f"a file of {last['of']} rows was replaced when {last['rows']} had been read, and the rest are lost"
    if _was_written(file, stamp):
        return

    def position(rows: int) -> Position:
        origin = {"url": job.url.path, "target": target, "content": content, "stamp": list(stamp)}
        return origin | {"rows": rows, "of": total, "shown": f"{file.name}, row {rows}"}

    yield Piece((), position(done), warning)
    batches, seen = parquet.iter_batches(_BATCH_ROWS), 0
    while done < total and (batch := await asyncio.to_thread(next, batches, None)) is not None:
        if _was_written(file, stamp):
            return
        seen += len(batch)
        if seen > done:
            rows = pa.table(batch[len(batch) - (seen - done) :])
            yield Piece([read_typed(rows, done + 1, job.columns, job.layout)], position(seen))
            done = seen


def _content_hash(file: OpenFile) -> str:
    # A file's times move in ticks. After this wait, any write that the hash misses changes the stamp.
    time.sleep(_CLOCK_TICK_SECONDS)
    file.stream.seek(0)
    return hashlib.file_digest(file.stream, "sha256").hexdigest()


def _has_digest(file: OpenFile, rows: int, position: Position) -> bool:
    return rows == position["of"] and position.get("digest") == sample_digest(file, file.stamp.size)


def _was_written(file: OpenFile, before: Stamp) -> bool:
    """A file that is only renamed or removed can still be read to its end."""
    return (file.stamp.size, file.stamp.modified) != (before.size, before.modified)


class ParquetSink:
    """Each batch is a file, which has its name only once it is whole, and never replaces another.

    A run and a cqseq always mean the same row, and a file is named after its first. So the files tell which rows were
    delivered before a crash, even if some of those have been deleted since. Each file says which number is its last.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._run, self._found = "", range(0)
        """The numbers in the last file that was found to exist, which may reach into the next batch."""
        self._firsts: list[int] = []
        """In order, the first numbers of the files that the run had at its first batch."""

    def remove_leftovers(self) -> None:
        """A crash leaves a temporary file. A recent one may be another server's."""
        path = confined(self._job)
        temporary = re.compile(rf"\.{re.escape(path.name)}(\.[0-9a-f]{{32}})?\.part")
        for each in path.parent.iterdir():
            stamp = regular_stamp(each) if temporary.fullmatch(each.name) else None
            if stamp and time.time() - stamp.modified / 1e9 > _LEFTOVER_SECONDS:
                each.unlink(missing_ok=True)

    def write(self, batch: Batch) -> None:
        path, rows = confined(self._job), batch.rows
        for index, column in enumerate(self._job.columns):
            # Parquet's decimals have one scale, which would round a plain numeric.
            if column.type.element.name in ("inet", "cidr", "interval") or column.type.element == NUMERIC:
                rows = rows.set_column(index, column.name, render(rows[index].combine_chunks(), column.type))
        rows, numbers = rows.replace_schema_metadata({_LAST_CQSEQ: str(batch.numbers[-1])}), batch.numbers
        if batch.run != self._run:
            self._run, self._found, self._firsts = batch.run, range(0), _first_numbers(path, batch.run)
        start = 0
        while start < len(rows):
            name = _name_of(path, batch.run, first := int(numbers[start]))
            if not self._was_delivered(path, first):
                if not os.path.lexists(name) and _create(name, rows[start:], path):
                    break
                self._found = _numbers_in(name, first)
            start = int(np.searchsorted(numbers, self._found.stop))
        sync_folder(path.parent)

    def _was_delivered(self, path: Path, number: int) -> bool:
        """If so, `_found` has the number. Each of the earlier files is looked at once at most."""
        if number not in self._found and (count := bisect_right(self._firsts, number)):
            first = self._firsts[count - 1]
            # Its reader may have taken it away since.
            if (name := _name_of(path, self._run, first)).exists():
                self._found = _numbers_in(name, first)
            del self._firsts[:count]
        return number in self._found


def _name_of(url_path: Path, run: str, first: int) -> Path:
    return url_path.with_stem(f"{url_path.stem}-{run[:8]}-{first:012}")


def _first_numbers(url_path: Path, run: str) -> list[int]:
    own = re.compile(rf"{re.escape(f'{url_path.stem}-{run[:8]}')}-([0-9]{{12,}}){re.escape(url_path.suffix)}")
    return sorted(int(found[1]) for each in url_path.parent.iterdir() if (found := own.fullmatch(each.name)))


def _create(name: Path, rows: pa.Table, url_path: Path) -> bool:
    """Return False if the name is taken."""
    import pyarrow.parquet as pq

    unfinished = url_path.with_name(f".{url_path.name}.{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("xb") as file:
            pq.write_table(rows, file)
            file.flush()
            os.fsync(file.fileno())
        return _publish(unfinished, name)
    finally:
        unfinished.unlink(missing_ok=True)


def _publish(unfinished: Path, name: Path) -> bool:
    """A link fails where a rename would replace a file. With no hard links, sinks take turns to rename."""
    try:
        os.link(unfinished, name)
        return True
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
    folder = os.open(name.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if os.path.lexists(name):
            return False
        unfinished.rename(name)
        return True
    finally:
        os.close(folder)


def _numbers_in(path: Path, first: int) -> range:
    """The files of earlier releases have no gaps, and do not say which number is their last."""
    import pyarrow.parquet as pq

    with OpenFile(path) as file:
        try:
            footer = pq.read_metadata(file.stream)
            last = int((footer.metadata or {}).get(_LAST_CQSEQ, first + footer.num_rows - 1))
        except (pa.ArrowException, OSError, ValueError):
            last = 0
    if last < first:
        raise ConnectorError(f'"{path.name}" is in the way, and holds no rows of Parquet')
    return range(first, last + 1)
