"""Rows as bytes that sort as the rows do, and from which they can be read again. They are part of the stored format.

Each value is 01 and its bytes, or for NULL, 00 or 02. A descending column has all bits of its bytes flipped.

    a number or time   big-endian, with the sign bit flipped. A negative float has all its bits flipped
    text and bytea     its bytes, with 01 01 for 00 and 01 02 for 01, then 00
    a struct           a byte of zero, then its fields. An interval is three numbers, and a wide decimal two
    an array           as bytea: its elements' bytes, each of them as bytea

Rows have equal bytes only if they are alike in all that can be seen, so 1.0 differs from 1.00, and -0 from 0.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.kernels import row_bytes
from tailrace.kernels.primitives import Bytes, Int32s, Int64s
from tailrace.model.arrow import Mask, fixed_width, in_one_piece, numbers_of, text_parts, validity_of
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import INTERVAL_LAYOUT, interval_parts
from tailrace.plan.circuit import ASCENDING, Direction
from tailrace.state.arrays import flat
from tailrace.state.strings import Strings

PAST_ALL = b"\xff"
"""No value begins with it, so it is above all rows."""
_NO_NULLS = np.empty(0, np.uint8)
_SIGN, _MAGNITUDE = -(2**63), 2**63 - 1
_WORD_DIGITS = 18


class _Numbers(NamedTuple):
    words: Int64s
    width: int
    valid: Bytes


class _Texts(NamedTuple):
    offsets: Int32s
    text: Bytes
    valid: Bytes


class Encoded(NamedTuple):
    """`keys` are the beginnings of the `rows`."""

    rows: Strings
    keys: Strings


def encode(
    columns: Sequence[pa.Array | pa.ChunkedArray], count: int, key_count: int = 0, directions: Sequence[Direction] = ()
) -> Encoded:
    """Columns past the given `directions` are ascending."""
    fields = [list(_fields(in_one_piece(each) if isinstance(each, pa.ChunkedArray) else each)) for each in columns]
    sizes, fixed = np.zeros(count, np.int64), 0
    for field in (field for own in fields for field in own):
        if isinstance(field, _Texts):
            row_bytes.measure_texts(*field, sizes)
        elif len(field.valid):
            sizes += field.valid * field.width + 1
        else:
            fixed += 1 + field.width
    ends = np.cumsum(sizes := sizes + fixed)
    starts = key_ends = ends - sizes
    cursors, data = starts.copy(), np.empty(int(ends[-1]) if count else 0, np.uint8)
    for index, own in enumerate(fields):
        is_descending, nulls_first = directions[index] if index < len(directions) else ASCENDING
        null = row_bytes.NULL_FIRST if nulls_first else row_bytes.NULL_LAST
        for field in own:
            if isinstance(field, _Texts):
                row_bytes.put_texts(*field, null, 255 * is_descending, cursors, data)
            else:
                row_bytes.put_numbers(*field, null, 255 * is_descending, cursors, data)
        if index + 1 == key_count:
            key_ends = cursors.copy()
    return Encoded(Strings(starts, ends, data), Strings(starts, key_ends, data))


def sort_keys(column: pa.ChunkedArray) -> pa.Array:
    """Return each value's bytes."""
    return _as_bytea(encode([column], len(column)).rows)


def just_above(key: bytes) -> bytes:
    """Return the least bytes that are above all rows that begin with a key."""
    stem = key.rstrip(PAST_ALL)
    return stem[:-1] + bytes([stem[-1] + 1])


def decode(rows: Strings, schema: pa.Schema, directions: Sequence[Direction] = ()) -> pa.Table:
    """The schema may have just the first columns."""
    reader, flips = _Reader(rows), [255 * each.is_descending for each in directions] + [0] * len(schema)
    return pa.Table.from_arrays(list(map(reader.column, schema.types, flips)), schema=schema)


def _fields(values: pa.Array) -> Iterator[_Numbers | _Texts]:
    kind, present = values.type, validity_of(values)
    valid = _NO_NULLS if present is None else np.ascontiguousarray(present).view(np.uint8)
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        yield _Texts(*text_parts(values), valid)
    elif pa.types.is_struct(kind):
        yield _Numbers(np.zeros(len(values), np.int64), 1, valid)
        yield from (field for member in values.flatten() for field in _fields(member))
    elif pa.types.is_list(kind):
        edges = values.offsets.to_numpy()
        items = values.values[edges[0] : edges[-1]]
        marked = encode([_as_bytea(encode([items], len(items)).rows)], len(items)).rows
        yield _Texts(_narrowed(np.append(0, marked.ends)[edges - edges[0]]), marked.data, valid)
    elif kind == pa.month_day_nano_interval():
        parts = interval_parts(values)
        yield from (
            _Numbers(flat(parts[name]), INTERVAL_LAYOUT[name].itemsize, valid) for name in parts.dtype.names or ()
        )
    elif pa.types.is_decimal(kind):
        low, high = numbers_of(values).T
        words = [low] if kind.precision <= _WORD_DIGITS else [high, low ^ _SIGN]
        yield from (_Numbers(flat(each), 8, valid) for each in words)
    elif pa.types.is_floating(kind):
        floats = numbers_of(values, "f").astype(np.float64)
        floats[np.isnan(floats)] = np.nan
        yield _Numbers(_float_order(floats.view(np.int64)), 8, valid)
    else:
        yield _Numbers(flat(numbers_of(values)), (kind.bit_width + 7) // 8, valid)


class _Reader:
    def __init__(self, rows: Strings) -> None:
        self._rows = rows
        self._cursors = rows.starts.copy()

    def column(self, kind: pa.DataType, flip: int = 0) -> pa.Array:
        count = len(self._rows)
        if pa.types.is_string(kind) or pa.types.is_binary(kind):
            texts, valid = self._texts(flip)
            return _as_bytea(texts, valid).view(kind)
        if pa.types.is_struct(kind):
            _, valid = self._numbers(1, flip)
            members = [self.column(member.type, flip) for member in kind]
            return pa.Array.from_buffers(kind, count, [_bitmap(valid)], children=members)
        if pa.types.is_list(kind):
            texts, valid = self._texts(flip)
            # The zeros are those that end the elements.
            ends = np.flatnonzero(texts.data == 0) + 1
            items, _ = _Reader(Strings(np.append(0, ends)[:-1], ends, texts.data))._texts(0)
            edges = pa.py_buffer(_narrowed(np.searchsorted(ends, np.append(0, texts.ends), "right")))
            elements = _Reader(items).column(kind.value_type)
            return pa.Array.from_buffers(kind, count, [_bitmap(valid), edges], children=[elements])
        if kind == pa.month_day_nano_interval():
            parts = np.empty(count, INTERVAL_LAYOUT)
            for name in INTERVAL_LAYOUT.names or ():
                parts[name], valid = self._numbers(INTERVAL_LAYOUT[name].itemsize, flip)
            return fixed_width(parts.view(np.int64).reshape(-1, 2), valid, kind)
        if pa.types.is_decimal(kind):
            first, valid = self._numbers(8, flip)
            is_short = kind.precision <= _WORD_DIGITS
            words = (first, first >> 63) if is_short else (self._numbers(8, flip)[0] ^ _SIGN, first)
            return fixed_width(np.column_stack(words), valid, kind)
        if pa.types.is_floating(kind):
            bits, valid = self._numbers(8, flip)
            return fixed_width(_float_order(bits).view(np.float64).astype(f"f{kind.byte_width}"), valid, kind)
        numbers, valid = self._numbers((kind.bit_width + 7) // 8, flip)
        return fixed_width(
            numbers.astype(bool if kind == pa.bool_() else f"i{kind.byte_width}", copy=False), valid, kind
        )

    def _numbers(self, width: int, flip: int) -> tuple[Int64s, Mask | None]:
        words, valid = np.empty(len(self._rows), np.int64), np.empty(len(self._rows), np.uint8)
        nulls = row_bytes.take_numbers(self._rows.data, self._cursors, width, flip, words, valid)
        return words, valid.view(bool) if nulls else None

    def _texts(self, flip: int) -> tuple[Strings, Mask | None]:
        offsets, valid = np.empty(len(self._rows) + 1, np.int64), np.empty(len(self._rows), np.uint8)
        text = np.empty(int((self._rows.ends - self._cursors).sum()), np.uint8)
        nulls = row_bytes.take_texts(self._rows.data, self._cursors, flip, offsets, text, valid)
        text.resize(offsets[-1], refcheck=False)
        return Strings(offsets[:-1], offsets[1:], text), valid.view(bool) if nulls else None


def _as_bytea(strings: Strings, valid: Mask | None = None) -> pa.Array:
    """They follow each other from the start of their data."""
    buffers = [_bitmap(valid), pa.py_buffer(_narrowed(np.append(0, strings.ends))), pa.py_buffer(strings.data)]
    return pa.Array.from_buffers(pa.binary(), len(strings), buffers)


def _narrowed(offsets: Int64s) -> Int32s:
    if offsets[-1] >= 2**31:
        raise SqlError(SqlState.LIMIT_EXCEEDED, "one change touches over 2 GB of one column")
    return offsets.astype(np.int32)


def _bitmap(valid: Mask | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))


def _float_order(bits: Int64s) -> Int64s:
    """Its own inverse. NaN sorts above infinity, as in PostgreSQL."""
    return bits ^ (bits >> 63 & _MAGNITUDE)
