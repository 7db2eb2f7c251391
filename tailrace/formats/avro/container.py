"""A container file's bytes, which may be cut anywhere, as batches of records.

    file    Obj1 | metadata, with the schema and codec | marker | block | block | ...
    block   count of records | size | compressed records | marker

fastavro's own reader of containers waits for its file, stops at the first damage, and inflates without a bound. Here
the marker, 16 bytes that the writer chose, finds the block after a damaged one. Another container may follow a block.
"""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

import fastavro
import pyarrow as pa

from tailrace.formats.avro.codecs import CODECS, MAX_BLOCK_BYTES, TOO_LARGE, inflated
from tailrace.formats.avro.records import DamageError, RecordReader
from tailrace.formats.avro.schema import AvroType, parse_schema
from tailrace.model.errors import SqlError, SqlState, not_built

MAGIC = b"Obj\x01"
_MARKER_BYTES = 16
_MAX_HEADER_BYTES = 4 << 20
_COUNT_AND_SIZE_BYTES = 20
_MAX_BELIEVED_COUNT = 1 << 20
"""A damaged block that claims more records is counted as one."""
_WEIGHT_AT_ONCE = 500_000
"""A weight is about a count of values. This many take a fraction of a second to read."""


@dataclass(frozen=True)
class Batch:
    """Records are numbered from 1, and a record's number stands for its line."""

    schema: AvroType
    records: pa.Array
    first_line: int

    @property
    def weight(self) -> int:
        return int(len(self.records) * self.schema.count + self.records.get_total_buffer_size() // 32)


@dataclass(frozen=True)
class Lost:
    """Records that cannot be read. Those that were cut off have no numbers, since their sender may send them again."""

    first_line: int
    count: int
    detail: str
    is_cut_off: bool = False

    @property
    def weight(self) -> int:
        """The block may have been inflated up to the bound."""
        return self.count + _WEIGHT_AT_ONCE // 4


class _Header:
    """Raises EOFError if the bytes end before it does."""

    def __init__(self, data: bytes) -> None:
        file = BytesIO(data)
        file.seek(len(MAGIC))
        try:
            metadata: Any = fastavro.schemaless_reader(file, {"type": "map", "values": "bytes"})
        except (ValueError, OverflowError):
            raise _bad("the Avro file's header is damaged") from None
        except IndexError:
            raise EOFError from None
        self.marker = file.read(_MARKER_BYTES)
        if len(self.marker) < _MARKER_BYTES:
            raise EOFError
        self.data = data[: file.tell()]
        self.codec = metadata.get("avro.codec", b"").decode(errors="replace") or "null"
        if self.codec not in CODECS:
            raise not_built(f"the Avro codec {self.codec[:100]!a}", f"These are read: {', '.join(CODECS)}.")
        if "avro.schema" not in metadata:
            raise _bad("the Avro file's header has no schema")
        self.reader = RecordReader(parse_schema(metadata["avro.schema"]))


class Container:
    def __init__(self) -> None:
        self._header: _Header | None = None
        self._pending = bytearray()
        self._line = 1
        self._offset = 0
        """Where in the file the pending bytes start."""
        self._is_skipping = False
        """A damaged block has been reported, and its end has not come yet."""
        self._searched = 0
        """No marker starts in this many of the pending bytes."""

    @property
    def schema(self) -> AvroType | None:
        return self._header.reader.schema if self._header else None

    def feed(self, *chunks: bytes) -> Iterator[Batch | Lost]:
        for chunk in chunks:
            self._pending += chunk
        has_more = True
        while has_more:
            read, has_more = self._read_some()
            yield from read

    def feed_some(self, data: bytes) -> tuple[list[Batch | Lost], int]:
        """Stop after a block once there is enough to hold. Return also how many of the bytes were taken."""
        self._pending += data
        read, has_more = self._read_some()
        left = min(len(data), len(self._pending)) if has_more else 0
        del self._pending[len(self._pending) - left :]
        return read, len(data) - left

    def finish(self) -> Iterator[Lost]:
        if self._pending and not self._header:
            raise _bad("the Avro file ends inside its header")
        if self._is_skipping:
            yield Lost(self._line, 1, "the rest of the Avro file has no marker, so none of it is read", is_cut_off=True)
        elif self._pending:
            detail = f"the Avro file is cut off or damaged: its last {len(self._pending)} bytes are no whole block"
            yield Lost(self._line, 1, detail, is_cut_off=True)

    def save(self) -> dict[str, Any]:
        header, pending = (
            base64.b64encode(x).decode() for x in (self._header.data if self._header else b"", self._pending)
        )
        place = {"line": self._line, "offset": self._offset, "skipping": self._is_skipping}
        return {"header": header, "pending": pending} | place

    def restore(self, saved: dict[str, Any]) -> None:
        self._header = _Header(base64.b64decode(saved["header"])) if saved["header"] else None
        self._pending, self._searched = bytearray(base64.b64decode(saved["pending"])), 0
        self._line, self._offset, self._is_skipping = saved["line"], saved["offset"], saved["skipping"]

    def _read_some(self) -> tuple[list[Batch | Lost], bool]:
        """Return also whether it stopped before the pending bytes were used up. Blocks are joined into batches."""
        read: list[Batch | Lost] = []
        weight = 0
        while self._pending and weight < _WEIGHT_AT_ONCE:
            # No block starts with the magic bytes, as its count would be negative.
            if self._header and (self._is_skipping or not self._pending.startswith(MAGIC)):
                offset = self._offset
                read += (block := list(self._next_block(self._header)))
                weight += sum(each.weight for each in block)
                if self._offset == offset:
                    return _joined(read), False
            elif read:
                # These rows must not be lost if the next header is bad.
                return _joined(read), True
            elif not self._take_header():
                break
        return _joined(read), weight >= _WEIGHT_AT_ONCE

    def _next_block(self, header: _Header) -> Iterator[Batch | Lost]:
        count, start, end = self._declared(0)
        if not self._is_skipping and start and self._pending.startswith(header.marker, end):
            yield from self._read(header, count, start, end)
            self._drop(end + _MARKER_BYTES)
        elif (marker := self._pending.find(header.marker, self._searched)) >= 0:
            yield from self._skip_to(marker, count, end)
        elif self._is_skipping or len(self._pending) > MAX_BLOCK_BYTES + _COUNT_AND_SIZE_BYTES + _MARKER_BYTES:
            if not self._is_skipping:
                yield self._lose(count, TOO_LARGE)
            self._is_skipping = True
            self._drop(max(0, len(self._pending) - _MARKER_BYTES))
        else:
            self._searched = max(0, len(self._pending) - _MARKER_BYTES)

    def _take_header(self) -> bool:
        """Return False if it is not whole yet."""
        if not MAGIC.startswith(self._pending[: len(MAGIC)]):
            hint = "Messages in Confluent's format need a Kafka source with the option registry."
            raise _bad('the data is not an Avro container file, which starts with "Obj"', hint)
        try:
            self._header = _Header(bytes(self._pending[:_MAX_HEADER_BYTES]))
        except EOFError:
            if len(self._pending) >= _MAX_HEADER_BYTES:
                raise _bad("the Avro file's header is damaged, or has over 4 MiB") from None
            return False
        self._drop(len(self._header.data))
        return True

    def _declared(self, at: int) -> tuple[int, int, int]:
        """Return the count of a block, and where its data starts and ends. All are 0 if it does not say."""
        file = BytesIO(self._pending[at : at + _COUNT_AND_SIZE_BYTES])
        try:
            count: Any = fastavro.schemaless_reader(file, "long")
            size: Any = fastavro.schemaless_reader(file, "long")
        except (EOFError, IndexError):
            return 0, 0, 0
        return (count, at + file.tell(), at + file.tell() + size) if min(count, size) >= 0 else (0, 0, 0)

    def _read(self, header: _Header, count: int, start: int, end: int) -> Iterator[Batch | Lost]:
        try:
            if end - start > MAX_BLOCK_BYTES:
                raise DamageError(TOO_LARGE)
            arrays = header.reader.read_block(inflated(bytes(self._pending[start:end]), header.codec), count)
        except DamageError as error:
            yield self._lose(count, str(error))
            return
        for records in arrays:
            yield Batch(header.reader.schema, records, self._line)
            self._line += len(records)

    def _skip_to(self, marker: int, count: int, end: int) -> Iterator[Lost]:
        """If only a block's own marker is damaged, the `marker` that was found ends a good block, which is kept."""
        after = end + _MARKER_BYTES
        if not self._is_skipping:
            yield self._lose(count, "it does not end where it says, with the file's marker")
        is_next_good = not self._is_skipping and end and after < marker == self._declared(after)[2]
        self._drop(after if is_next_good else marker + _MARKER_BYTES)
        self._is_skipping = False

    def _lose(self, count: int, cause: str) -> Lost:
        is_believed = 0 < count <= _MAX_BELIEVED_COUNT
        records = f"{count} record{'s' * (count > 1)}" if is_believed else "records"
        detail = f"skipped the {records} of the Avro block at byte {self._offset}: {cause}"
        lost = Lost(self._line, count if is_believed else 1, detail)
        self._line += lost.count
        return lost

    def _drop(self, size: int) -> None:
        del self._pending[:size]
        self._offset, self._searched = self._offset + size, 0


def _joined(read: list[Batch | Lost]) -> list[Batch | Lost]:
    """Join neighbouring batches, since each has a cost of its own, but not beyond the usual weight."""
    joined: list[Batch | Lost] = []
    run: list[Batch] = []
    weight = 0
    for each in (*read, None):
        if run and (not isinstance(each, Batch) or weight >= _WEIGHT_AT_ONCE):
            joined.append(replace(run[0], records=pa.concat_arrays([batch.records for batch in run])))
            run, weight = [], 0
        if isinstance(each, Batch):
            run.append(each)
            weight += each.weight
        elif each:
            joined.append(each)
    return joined


def _bad(message: str, hint: str | None = None) -> SqlError:
    return SqlError(SqlState.BAD_COPY_FORMAT, message, hint=hint)
