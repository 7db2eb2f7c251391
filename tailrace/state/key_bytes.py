"""Keys as bytes. They are stored, so they are part of the format, and no library may decide them.

Each value is 02 for NULL, or 01 and then

    a number or time   big-endian, with the sign bit flipped. A negative float has all its bits flipped
    text               each byte plus 1, then 00
    bytea              its bytes, with 01 before each 00 or 01, then 00
    uuid               its 16 bytes
    an interval        its seconds as a double, a month having 30 days. From 2**32 on, also its microseconds
    an array           its elements, then 00
    a row              its fields
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.arrow import numbers_of, text_parts
from tailrace.model.times import DAY, SECOND, interval_parts

Bytes = npt.NDArray[np.uint8]
Part: TypeAlias = pa.Array | Bytes | bytes
"""A piece of each key: of any length, or a line of one length, or the same for all."""
_VALID, _NULL, _END = b"\x01", b"\x02", b"\x00"
_HEX_DIGITS = np.flatnonzero(np.array(list("xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx")) == "x")


def key_bytes(columns: Iterable[pa.Array], duck_types: str, count: int) -> pa.Array:
    """Return the stored keys for these columns, given their types in order.

    >>> key_bytes([pa.array([258], pa.int16()), pa.array(["a"])], "SMALLINT, VARCHAR", 1)[0].as_py().hex(" ")
    '01 81 02 01 62 00 01 00'
    """
    uuids = (name == "UUID" for name in re.findall(r"\b(?:UUID|VARCHAR|JSON)\b", duck_types))
    return _of_columns(columns, uuids, count)


def value_bytes(columns: Iterable[pa.Array], count: int) -> pa.Array:
    """Return bytes that are equal exactly when the rows are not distinct, so that a day is the same as 24 hours."""
    return _of_columns(columns, iter(()), count)


def _of_columns(columns: Iterable[pa.Array], uuids: Iterator[bool], count: int) -> pa.Array:
    return _concatenated([*(part for each in columns for part in _encoded(each, uuids)), _VALID, _END], count)


def _encoded(values: pa.Array, uuids: Iterator[bool]) -> list[Part]:
    """Arrow has a uuid as text, so `uuids` says of each text that is met whether it is one."""
    kind = values.type
    parts: list[Part]
    if pa.types.is_struct(kind):
        fields = (part for field in values.flatten() for part in _encoded(field, uuids))
        return [pc.if_else(values.is_valid(), _VALID, _NULL), *fields]
    if pa.types.is_null(kind):
        return [_NULL]
    if pa.types.is_list(kind):
        edges, data = text_parts(_concatenated(_encoded(values.values, uuids), len(values.values)))
        parts = [_VALID, _binary(data, edges[values.offsets.to_numpy()]), _END]
    elif pa.types.is_string(kind) and next(uuids, False):
        parts = [_VALID, _uuid_bytes(values)]
    elif pa.types.is_string(kind):
        data, edges = _own_bytes(values)
        parts = [_VALID, _binary(data + 1, edges), _END]
    elif pa.types.is_binary(kind):
        escaped = pc.replace_substring(pc.replace_substring(values, b"\x01", b"\x01\x01"), b"\x00", b"\x01\x00")
        parts = [_VALID, escaped, _END]
    elif kind == pa.month_day_nano_interval():
        parts = [_VALID, *_interval_bytes(values)]
    else:
        parts = [_VALID, _number_bytes(values)]
    return [pc.if_else(values.is_valid(), _concatenated(parts, len(values)), _NULL)] if values.null_count else parts


def _number_bytes(values: pa.Array) -> Bytes:
    """Return a line of bytes for each value."""
    kind = values.type
    if pa.types.is_boolean(kind):
        return _number_bytes(values.cast(pa.uint8()))
    if pa.types.is_decimal(kind):
        width = next(width for digits, width in ((4, 2), (9, 4), (18, 8), (38, 16)) if kind.precision <= digits)
        lines = np.ascontiguousarray(numbers_of(values)).view(np.uint8)[:, width - 1 :: -1].copy()
        lines[:, 0] ^= 0x80
        return lines
    unsigned = np.dtype(f"u{kind.byte_width}")
    bits, sign = numbers_of(values).view(unsigned), unsigned.type(1 << kind.bit_width - 1)
    if pa.types.is_floating(kind):
        floats, most = bits.view(f"f{kind.byte_width}"), ~unsigned.type(0)
        bits = np.where(floats >= 0, bits | sign, ~bits)
        bits[np.isnan(floats)], bits[floats == np.inf], bits[floats == -np.inf] = most, most - 1, 0
    elif not pa.types.is_unsigned_integer(kind):
        bits = bits ^ sign
    return bits.astype(unsigned.newbyteorder(">")).view(np.uint8).reshape(-1, kind.byte_width)


def _interval_bytes(values: pa.Array) -> list[Part]:
    """Equal intervals get equal bytes. The double tells a microsecond only in those of up to some 136 years."""
    spans = interval_parts(values)
    more_days, time = np.divmod(spans["nanoseconds"] // 1000, DAY)
    days = 30 * spans["months"].astype(np.int64) + spans["days"] + more_days
    borrows = (days < 0) & (time > 0)
    seconds = (days + borrows) * (DAY // SECOND) + (time - borrows * DAY) / SECOND
    exact = _binary(_number_bytes(pa.array(time)).ravel(), np.arange(len(time) + 1) * 8)
    return [_number_bytes(pa.array(seconds)), pc.if_else(pa.array(abs(seconds) >= 2**32), exact, b"")]


def _uuid_bytes(values: pa.Array) -> Bytes:
    digits = _own_bytes(pc.fill_null(values, "0" * 36))[0].reshape(-1, 36)[:, _HEX_DIGITS]
    numbers = (digits & 15) + 9 * (digits >> 6)
    return np.asarray(numbers[:, ::2] << 4 | numbers[:, 1::2], np.uint8)


def _own_bytes(values: pa.Array) -> tuple[Bytes, npt.NDArray[np.int32]]:
    """Return the bytes of these values alone, which may be a slice of many more, and the edges between them."""
    edges, data = text_parts(values)
    return data[edges[0] : edges[-1]], edges - edges[0]


def _binary(data: Bytes, edges: npt.NDArray[np.signedinteger]) -> pa.Array:
    buffers = [None, pa.py_buffer(edges.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)


def _concatenated(parts: list[Part], count: int) -> pa.Array:
    """Arrow's join costs as much for each part, so neighbours of fixed length are put together first."""
    pieces: list[pa.Array | bytes] = []
    for varies, group in groupby(parts, lambda part: isinstance(part, pa.Array)):
        neighbours = list(group)
        if varies:
            pieces += neighbours
        elif len(neighbours) < len(parts) and all(isinstance(part, bytes) for part in neighbours):
            pieces.append(b"".join(map(bytes, neighbours)))
        else:
            arrays = [np.frombuffer(part, np.uint8) if isinstance(part, bytes) else part for part in neighbours]
            lines = np.hstack([np.broadcast_to(each, (count, each.shape[-1])) for each in arrays])
            pieces.append(_binary(lines.ravel(), np.arange(count + 1, dtype=np.int32) * lines.shape[1]))
    return pieces[0] if len(pieces) == 1 else pc.binary_join_element_wise(*pieces, b"")
