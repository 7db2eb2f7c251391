"""Logical types, from what they are stored as. The result is NULL where a value is out of range.

Where Python's numbers are needed, built-in functions are mapped over the values, so no interpreted code runs for each.
"""

from decimal import Decimal
from functools import partial
from itertools import repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.avro.records import RecordReader
from tailrace.formats.avro.schema import MAX_SCALE, AvroType, Field
from tailrace.formats.text.decoded import mask
from tailrace.formats.values.render import concatenated
from tailrace.model import types
from tailrace.model.times import DAY, EARLIEST, LATEST
from tailrace.model.types import SqlType

_MAX_DECIMAL_BYTES = 1024
_BIG_DECIMAL = AvroType("record", (Field("unscaled", AvroType("bytes")), Field("scale", AvroType("int"))))
"""What the bytes of one hold."""
_SQL_TYPES = {
    "decimal": types.NUMERIC,
    "big-decimal": types.NUMERIC,
    "variable-decimal": types.NUMERIC,
    "uuid": types.UUID,
    "duration": types.INTERVAL,
    "json": types.JSONB,
    "date": types.DATE,
    "time": types.TIME,
    "timestamp": types.TIMESTAMPTZ,
    "zoned-timestamp": types.TIMESTAMPTZ,
    "local-timestamp": types.TIMESTAMP,
}


def sql_type(avro: AvroType) -> SqlType:
    if avro.logical == "decimal" and 0 <= avro.scale <= avro.precision and 0 < avro.precision <= types.MAX_PRECISION:
        return SqlType("numeric", avro.precision, avro.scale)
    return _SQL_TYPES.get(avro.logical) or _SQL_TYPES[avro.logical.rpartition("-")[0]]


def converted(avro: AvroType, stored: pa.Array) -> pa.Array:
    """Return dates and times in their Arrow types, and the others as text."""
    match avro.logical:
        case "decimal":
            return _decimals(stored, pa.repeat(avro.scale, len(stored)))
        case "variable-decimal":
            scales, unscaled = stored.flatten()
            return _decimals(unscaled, scales)
        case "big-decimal":
            pairs, is_whole = RecordReader(_BIG_DECIMAL).read_messages(
                stored.drop_null().to_numpy(zero_copy_only=False)
            )
            is_number = mask(stored.is_valid())
            is_number[np.flatnonzero(is_number)] = is_whole
            return pc.replace_with_mask(pa.nulls(len(stored), pa.string()), is_number, _decimals(*pairs.flatten()))
        case "uuid":
            return _uuids(stored)
        case "duration":
            months, days, millis = map(pa.array, np.frombuffer(_filled(stored, 12), "<u4").reshape(-1, 3).T)
            text = _joined(months, " months ", days, " days ", millis, " milliseconds")
            return pc.if_else(stored.is_valid(), text, None)
        case "duration-micros" | "duration-nanos":
            micros = pc.divide(stored.cast(pa.float64(), safe=False), 1000 if avro.logical == "duration-nanos" else 1)
            return _joined(_within(pc.round(micros), -(2**53), 2**53).cast(pa.int64()), " microseconds")
        case "date":
            return _within(stored, EARLIEST // DAY, LATEST // DAY).cast(pa.int32()).view(pa.date32())
    own, unit = sql_type(avro), avro.logical.rpartition("-")[2]
    least, most = (0, DAY) if own == types.TIME else (EARLIEST, LATEST)
    if unit == "millis":
        stored = pc.multiply(_within(stored, least // 1000, most // 1000), 1000)
    elif unit == "nanos":
        whole, rest = np.divmod(stored.fill_null(0).to_numpy(), 1000)
        stored = pa.array(whole + (rest >= 500), mask=mask(stored.is_null()))
    return _within(stored, least, most).view(own.arrow)


def _decimals(unscaled: pa.BinaryArray, scales: pa.Int64Array) -> pa.StringArray:
    """
    >>> _decimals(pa.array([b"\\xff\\x85", None]), pa.array([4, 4])).to_pylist()
    ['-0.0123', None]
    """
    exponents = pc.negate(_within(scales, -MAX_SCALE, MAX_SCALE))
    is_number = pc.and_(pc.less_equal(pc.binary_length(unscaled), _MAX_DECIMAL_BYTES), exponents.is_valid())
    is_number = is_number.fill_null(False)
    integers = map(partial(int.from_bytes, signed=True), unscaled.filter(is_number).to_numpy(zero_copy_only=False))
    written = map("{}e{}".format, integers, exponents.filter(is_number).to_numpy().tolist())
    texts = pa.array(map(format, map(Decimal, written), repeat("f")), pa.string())
    return pc.replace_with_mask(pa.nulls(len(unscaled), pa.string()), is_number, texts)


def _uuids(stored: pa.BinaryArray) -> pa.StringArray:
    digits = pa.array(np.frombuffer(_filled(stored, 16).hex().encode(), "S32")).cast(pa.string())
    dashed = pc.replace_substring_regex(digits, "(.{8})(.{4})(.{4})(.{4})", r"\1-\2-\3-\4-", max_replacements=1)
    return pc.if_else(stored.is_valid(), dashed, None)


def _filled(fixed: pa.BinaryArray, size: int) -> bytes:
    """Return all the values' bytes, with zeros for a NULL."""
    return bytes(concatenated(fixed.fill_null(bytes(size))))


def _within(numbers: pa.Array, least: int, most: int) -> pa.Array:
    return pc.if_else(pc.and_(pc.greater_equal(numbers, least), pc.less_equal(numbers, most)), numbers, None)


def _joined(*parts: str | pa.Array) -> pa.StringArray:
    return pc.binary_join_element_wise(*(pc.cast(each, pa.string()) for each in parts), "")
