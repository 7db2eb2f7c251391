"""Messages in Confluent's wire format: a zero byte, a schema's id in four bytes, and one record of that schema.

Those with the same id are read together, and their entries are then put back in the messages' order.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter

import numpy as np
import pyarrow as pa

from tailrace.connectors.kafka.registry import Registry
from tailrace.connectors.kafka.tombstones import Tombstones
from tailrace.connectors.messages.entries import entries_of, in_order
from tailrace.formats.avro.events import read_events
from tailrace.formats.avro.records import RecordReader
from tailrace.formats.avro.rows import read_rows
from tailrace.formats.avro.schema import AvroType
from tailrace.formats.text.decoded import Decoded, malformed
from tailrace.model.connectors import Job
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import MAX_REFUSALS
from tailrace.model.times import Int64s

_PREFIX_BYTES = 5
_NO_ID = -1
_NO_PREFIX = SqlError(
    SqlState.BAD_COPY_FORMAT,
    "the message is not in Confluent's format, which starts with a zero byte and a schema's id",
)
_UNFIT = SqlError(SqlState.BAD_COPY_FORMAT, "the message is not one whole record of its schema")

_Readers = dict[int, RecordReader | SqlError]
_ReadRows = Callable[[AvroType, pa.Array, Int64s], Decoded]


class _Payloads:
    """Values or keys, with the `numbers` of their messages. Each is a line of its own, counted from 1."""

    def __init__(self, payloads: Sequence[bytes], numbers: Int64s) -> None:
        self.payloads, self.numbers = np.array(payloads, object), numbers
        self._sizes = np.fromiter(map(len, payloads), np.int64, len(payloads))
        prefixes = np.array(list(map(itemgetter(slice(_PREFIX_BYTES)), payloads)), f"S{_PREFIX_BYTES}")
        parts = prefixes.view([("magic", "u1"), ("id", ">u4")])
        has_id = (self._sizes >= _PREFIX_BYTES) & (parts["magic"] == 0)
        self.ids = np.where(has_id, parts["id"].astype(np.int64), _NO_ID)

    def entries(self, readers: _Readers, read: _ReadRows, columns: tuple[Column, ...]) -> pa.Table:
        """Those whose id is not among the `readers` are left out, and so are empty ones."""
        batches = []
        for schema_id in readers.keys() & np.unique(self.ids).tolist():
            chosen, reader = np.flatnonzero((self.ids == schema_id) & (self._sizes > 0)), readers[schema_id]
            if isinstance(reader, SqlError):
                batches.append(self._refused(chosen, reader))
            else:
                batches += self._read(chosen, reader, read)
        return entries_of(batches, columns, self.numbers, 1 + np.arange(len(self.numbers)))

    def _read(self, chosen: Int64s, reader: RecordReader, read: _ReadRows) -> Iterator[Decoded]:
        is_long = self._sizes[chosen] > reader.most_bytes
        yield self._refused(
            chosen[is_long], SqlError(SqlState.PROGRAM_LIMIT, f"the message has over {reader.most_bytes} bytes")
        )
        chosen = chosen[~is_long]
        groups = np.cumsum(self._sizes[chosen]) // reader.most_bytes + np.arange(len(chosen)) // reader.batch_size
        for group in np.split(chosen, np.flatnonzero(np.diff(groups)) + 1):
            bodies = list(map(itemgetter(slice(_PREFIX_BYTES, None)), self.payloads[group]))
            records, is_whole = reader.read_messages(bodies)
            yield self._refused(group[~is_whole], _UNFIT)
            try:
                yield read(reader.schema, records, group[is_whole] + 1)
            except SqlError as error:
                yield self._refused(group[is_whole], error)

    def _refused(self, chosen: Int64s, cause: SqlError) -> Decoded:
        explained = chosen[:MAX_REFUSALS].tolist()
        refusals = [malformed(each + 1, cause.state, cause.message, self.payloads[each]) for each in explained]
        return Decoded(pa.table({}), 1, len(chosen), refusals, chosen + 1)


class AvroMessages:
    def __init__(self, job: Job, tombstones: Tombstones | None) -> None:
        assert job.registry
        self._job = job
        self._tombstones = tombstones
        self._registry = Registry(job.registry, job.url.path)

    async def read(self, values: Sequence[bytes], empty: Int64s, keys: Sequence[bytes]) -> pa.Table:
        """Return the messages' entries, in order. The messages `empty` have no value, but these keys."""
        both = _Payloads(values, np.arange(len(values))), _Payloads(keys, empty)
        ids = np.setdiff1d(np.concatenate([each.ids for each in both]), [_NO_ID])
        return await asyncio.to_thread(self._entries, *both, await self._registry.readers(ids.tolist()))

    def _entries(self, values: _Payloads, keys: _Payloads, readers: _Readers) -> pa.Table:
        columns, tombstones = self._job.columns, self._tombstones
        entries = values.entries(readers | {_NO_ID: _NO_PREFIX}, self._rows, columns)
        if tombstones is None:
            return in_order([entries], columns)
        # Keys are often plain text, also where the values are Avro.
        is_text = keys.ids == _NO_ID
        entries = tombstones.added(entries, keys.numbers[is_text], keys.payloads[is_text].tolist())
        return in_order([entries, keys.entries(readers, self._deletes, tombstones.columns)], tombstones.columns)

    def _rows(self, schema: AvroType, records: pa.Array, lines: Int64s) -> Decoded:
        read = read_events if self._job.layout.envelope else read_rows
        return read(schema, records, lines, self._job.columns, self._job.layout, self._registry.aliases)

    def _deletes(self, schema: AvroType, keys: pa.Array, lines: Int64s) -> Decoded:
        assert self._tombstones
        rows = read_rows(schema, keys, lines, self._tombstones.key, self._job.layout, self._registry.aliases)
        return self._tombstones.as_deletes(rows)
