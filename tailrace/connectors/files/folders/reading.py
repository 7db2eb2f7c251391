"""One file's rows, from where its entry says that it was left.

A decoder's state is not stored. The bytes that were read are decoded again, and their rows dropped.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from tailrace.connectors.files.access import OpenFile
from tailrace.connectors.files.folders.memory import Entry, State
from tailrace.connectors.files.folders.partitions import Partition
from tailrace.connectors.interface import ConnectorError
from tailrace.formats.decoders import decoder_for, feed_some
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.formats.typed import read_typed
from tailrace.model.connectors import Job

_CHUNK_BYTES = 4 << 20
_TAIL_BYTES = 1024
_BATCH_ROWS = 65_536
LINE_ENDS = (b"\n", b"\r")


class RewrittenError(Exception):
    """The file no longer has the bytes that were read."""


def shown(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="replace").decode()


def digest_of(file: OpenFile, length: int) -> str | None:
    """Return that of its first bytes, or None if it has fewer."""
    content, offset = hashlib.sha256(), 0
    while offset < length and (data := file.read(offset, min(_CHUNK_BYTES, length - offset))):
        content.update(data)
        offset += len(data)
    return _short(content) if offset == length else None


def check_whole(file: OpenFile) -> None:
    """A compressed file's checksum is at its end, and before that its rows could be garbage."""
    offset = 0
    while data := file.read(offset, _CHUNK_BYTES):
        offset += len(data)
    if file.is_damaged:
        raise ConnectorError("it is cut off or damaged, or not compressed as its suffix says")


def _short(content: "hashlib._Hash") -> str:
    return content.hexdigest()[:24]


class Reading:
    """After each batch of events, `entry` says how far the file has been read. The file stays open until `close`."""

    def __init__(self, job: Job, file: OpenFile, entry: Entry) -> None:
        self.file = file
        self.entry = entry
        self.warning: str | None = None
        """What to say of the file after the next batch, behind its name."""
        self._job = job
        self._partition = Partition(job, entry.name)
        self._rows_to_drop = entry.more_rows

    @property
    def knows_its_end(self) -> bool:
        """True if the file could not be read at all unless it was whole."""
        return self.file.is_compressed or self._job.format == "parquet"

    def read(self) -> Iterator[list[Event]]:
        """Yield the events of the bytes that it has now."""
        raise NotImplementedError

    def ending(self) -> list[Event]:
        """Return the events that are left if the file ends here. Nothing can be read after that."""
        return []

    def is_surely_whole(self, ending: list[Event]) -> bool:
        """Could more bytes not change this ending? A line of CSV may go on, but a JSON object shows its own end."""
        is_valid = not any(isinstance(each, Decoded) and each.refusals for each in ending)
        return not ending or (self._job.layout.json and is_valid and row_count(ending) > 0)

    def end_with(self, ending: list[Event]) -> None:
        self.entry = self.entry._replace(more_rows=self.entry.more_rows + row_count(ending), state=State.READ)

    def _new(self, events: Iterable[Event]) -> list[Event]:
        """Leave out the rows that were given before, and complete the others."""
        kept: list[Event] = []
        for event in events:
            if isinstance(event, Decoded):
                if dropped := min(self._rows_to_drop, len(event.rows)):
                    self._rows_to_drop -= dropped
                    event = replace(event, rows=event.rows[dropped:], lines=event.row_lines[dropped:])
                event = replace(self._partition.fill(event) if len(event.rows) else event, file=shown(self.entry.name))
            kept.append(event)
        return kept


class DecodedReading(Reading):
    """Of a format that is read from front to back, and so can be read while it grows."""

    def __init__(self, job: Job, file: OpenFile, entry: Entry) -> None:
        super().__init__(job, file, entry)
        self._decoder = decoder_for(self._partition.columns, job.layout, on_port=True)
        self._content = hashlib.sha256()
        self._offset = 0
        self._tail = b""

    def read(self) -> Iterator[list[Event]]:
        if self._offset < self.entry.length:
            yield from self._catch_up()
        size = self.file.stamp.size
        while (self.file.is_compressed or self._offset < size) and (data := self._peek(_CHUNK_BYTES)):
            events = self._new(self._decode(data))
            is_caught_up = not self.file.is_compressed and self._offset >= size and data.endswith(LINE_ENDS)
            self.entry = self.entry._replace(
                length=self._offset,
                digest=_short(self._content),
                more_rows=self._rows_to_drop,
                state=State.OPEN if is_caught_up else State.BEGUN,
            )
            yield events

    def ending(self) -> list[Event]:
        return self._new(self._decoder.finish(clean=True))

    def _catch_up(self) -> Iterator[list[Event]]:
        while self._offset < self.entry.length and (data := self._peek(self.entry.length - self._offset)):
            self._decode(data)
            yield []
        if _short(self._content) != self.entry.digest:
            raise RewrittenError
        may_be_cut = self._rows_to_drop and not self._tail.endswith(LINE_ENDS)
        if may_be_cut and self.file.read(self._offset, 1) not in (b"", *LINE_ENDS):
            self.warning = "grew after its last line was taken for whole, so one row was cut short"
            self._rows_to_drop -= 1

    def _peek(self, most: int) -> bytes:
        data = self.file.read(self._offset, min(most, _CHUNK_BYTES))
        if (
            not self.file.is_compressed
            and self.file.read(self._offset - len(self._tail), len(self._tail)) != self._tail
        ):
            raise RewrittenError
        if self.file.is_damaged:
            raise RewrittenError
        return data

    def _decode(self, data: bytes) -> Sequence[Event]:
        events, taken = feed_some(self._decoder, data)
        data = data[:taken]
        self._content.update(data)
        self._offset += len(data)
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return events


class ParquetReading(Reading):
    def read(self) -> Iterator[list[Event]]:
        import pyarrow.parquet as pq

        if self.file.is_compressed:
            raise ConnectorError("Parquet is compressed inside, and cannot be read if it is compressed again")
        stamp, line = self.file.stamp, 1
        parquet = pq.ParquetFile(self.file.stream)
        digest = digest_of(self.file, stamp.size) or ""
        for batch in parquet.iter_batches(_BATCH_ROWS):
            if (self.file.stamp.size, self.file.stamp.modified) != (stamp.size, stamp.modified):
                raise RewrittenError
            first, line = max(line, self.entry.more_rows + 1), line + len(batch)
            if first < line:
                rows = pa.table(batch[len(batch) - (line - first) :])
                self._rows_to_drop = 0
                events = self._new([read_typed(rows, first, self._partition.columns, self._job.layout)])
                self.entry = self.entry._replace(
                    length=stamp.size, digest=digest, more_rows=line - 1, state=State.BEGUN
                )
                yield events


def row_count(events: Iterable[Event]) -> int:
    return sum(len(each.rows) for each in events if isinstance(each, Decoded))


def is_empty(event: Event) -> bool:
    return isinstance(event, Decoded) and not (len(event.rows) or event.malformed)
