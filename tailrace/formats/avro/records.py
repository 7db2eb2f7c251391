"""Records' bytes as Arrow arrays, with each value as it is stored. No interpreted Python runs for a record or a field.

fastavro's compiled reader makes dictionaries, and Arrow's compiled converter makes columns of those. fastavro is not
given the writer's schema, but a plainer one with the same encoding, under which no value can fail by itself:

    a logical type            what it is stored as
    a string                  bytes
    an enum                   a long
    a map                     an array of records of key and value
    a union of several types  each branch in a record of its own, whose one field's name tells which branch it is
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import count, repeat
from operator import itemgetter
from typing import Any

import fastavro
import numpy as np
import pyarrow as pa

from tailrace.formats.avro.schema import AvroType
from tailrace.formats.text.decoded import Mask

_MAX_RECORD_BYTES = 4 << 20
"""Also about the most that is held as Python's objects at once, which take many times the room."""
_VALUES_AT_ONCE = 200_000
_MAX_VALUES = 1 << 27
"""In a block, or in a record's arrays. A null record takes one byte, but in Arrow it has room for all its fields."""
_UNREADABLE = (EOFError, IndexError, ValueError, OverflowError)
"""What fastavro raises for bytes that do not fit the schema."""
_SCALARS = {
    "null": ("null", pa.null()),
    "boolean": ("boolean", pa.bool_()),
    "float": ("float", pa.float32()),
    "double": ("double", pa.float64()),
    **dict.fromkeys(("int", "long", "enum"), ("long", pa.int64())),
    **dict.fromkeys(("bytes", "string"), ("bytes", pa.binary())),
}


class DamageError(Exception):
    """Says why a block cannot be read."""


class RecordReader:
    def __init__(self, schema: AvroType) -> None:
        self.schema = schema
        self.batch_size = max(1, _VALUES_AT_ONCE // schema.count)
        self.most_bytes = min(_MAX_RECORD_BYTES, _MAX_VALUES // _widest_item(schema))
        """Of one record."""
        plain, self._arrow_type = _plain(schema, count())
        self._one = fastavro.parse_schema(plain)
        self._array = fastavro.parse_schema({"type": "array", "items": plain})

    def read_block(self, data: bytes, record_count: int) -> list[pa.Array]:
        """Raise unless the block is exactly that many records. Any of them may be wrong otherwise."""
        if record_count > len(data):
            raise DamageError("it has fewer bytes than records")
        if record_count * self.schema.count > _MAX_VALUES:
            raise DamageError(f"it has over {_MAX_VALUES} values")
        if 0 < record_count <= self.batch_size and len(data) <= self.most_bytes:
            # A block's records are encoded as an array's items are, and one call for them all is twice as fast.
            file = BytesIO()
            fastavro.schemaless_writer(file, "long", record_count)
            file = BytesIO(file.getvalue() + data + b"\0")
            with suppress(*_UNREADABLE):
                records: Any = fastavro.schemaless_reader(file, self._array)
                if len(records) == record_count and not file.read(1):
                    return [pa.array(records, self._arrow_type)]
            raise DamageError("its records do not fit the schema")
        arrays, start = [], 0
        while record_count:
            file = BytesIO(data[start : start + self.most_bytes])
            read = self._read_until_failure(repeat(file, min(record_count, self.batch_size)), repeat(file))
            if not read:
                raise DamageError(f"its records do not fit the schema, or one has over {self.most_bytes} bytes")
            arrays.append(pa.array(map(itemgetter(0), read), self._arrow_type))
            start, record_count = start + read[-1][1], record_count - len(read)
        if start < len(data):
            raise DamageError("its records do not fit the schema")
        return arrays

    def read_messages(self, bodies: Sequence[bytes]) -> tuple[pa.Array, Mask]:
        """Return the records of the bodies that are exactly one record, and which bodies those are."""
        files, read = list(map(BytesIO, bodies)), list[tuple[Any, int]]()
        to_read, to_tell = iter(files), iter(files)
        while len(read) < len(files):
            read += self._read_until_failure(to_read, to_tell)
            if next(to_tell, None):
                read.append((None, -1))
        ends = np.fromiter(map(itemgetter(1), read), np.int64, len(read))
        is_whole: Mask = ends == np.fromiter(map(len, bodies), np.int64, len(bodies))
        return pa.array(map(itemgetter(0), read), self._arrow_type).filter(pa.array(is_whole)), is_whole

    def _read_until_failure(self, to_read: Iterable[BytesIO], to_tell: Iterable[BytesIO]) -> list[tuple[Any, int]]:
        """Return a record from each file, and where it ended. Both arguments give the same files."""
        read: list[tuple[Any, int]] = []
        with suppress(*_UNREADABLE):
            records = map(fastavro.schemaless_reader, to_read, repeat(self._one))
            read.extend(zip(records, map(BytesIO.tell, to_tell), strict=False))
        return read


def _widest_item(avro: AvroType) -> int:
    return avro.count if avro.kind in ("array", "map") else max((_widest_item(f.type) for f in avro.fields), default=1)


def _plain(avro: AvroType, numbers: Iterator[int]) -> tuple[Any, pa.DataType]:
    """Return the schema for fastavro, and the Arrow type of what it reads. `numbers` make its names unique."""

    def record(fields: dict[str, Any]) -> dict[str, Any]:
        listed = [{"name": name, "type": schema} for name, schema in fields.items()]
        return {"type": "record", "name": f"t{next(numbers)}", "fields": listed}

    if avro.kind in _SCALARS:
        return _SCALARS[avro.kind]
    if avro.kind == "fixed":
        return {"type": "fixed", "name": f"t{next(numbers)}", "size": avro.size}, pa.binary()
    parts = {each.name: _plain(each.type, numbers) for each in avro.fields}
    schemas = {name: schema for name, (schema, _) in parts.items()}
    struct = pa.struct([(name, arrow_type) for name, (_, arrow_type) in parts.items()])
    if avro.kind == "record":
        return record(schemas), struct
    if avro.kind != "union":
        return {"type": "array", "items": schemas["item"]}, pa.list_(parts["item"][1])
    if len(avro.branches) == 1:
        return list(schemas.values()), parts[avro.branches[0].name][1]
    return [schema if schema == "null" else record({name: schema}) for name, schema in schemas.items()], struct
