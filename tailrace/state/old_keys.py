"""The keys of format 1 as today's, in which a plain numeric is its digits and a jsonb its `jsonb_key`.

Their bytes have the layout of `key_bytes`. Each is taken apart once, as its snapshot is first read.
"""

import struct
from collections.abc import Sequence
from decimal import Context, Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.duck import format_1, json_forms
from tailrace.duck.comparing import key_sql, key_type
from tailrace.duck.connection import calculator
from tailrace.duck.templates import filled
from tailrace.kernels.hash_tables import EMPTY
from tailrace.model import types
from tailrace.model.times import DAY, SECOND
from tailrace.model.types import SqlType
from tailrace.state.format_1 import NotCarriedError
from tailrace.state.key_bytes import key_bytes
from tailrace.state.keys import KeyCodes

_NULL, _END = 2, 0
_TAIL = b"\x01\x00"
_YEAR_SECONDS = 365.25 * DAY / SECOND
_EXACT = Context(prec=types.MAX_PRECISION)


class KeyChange:
    """From the types in which format 1 held a key's parts to those that they have now."""

    def __init__(self, old: Sequence[SqlType], new: Sequence[SqlType]) -> None:
        if len(old) != len(new) or types.INTERVAL.as_array in old:
            raise NotCarriedError("its groups now have other keys")
        self._old, self._new = old, new
        self._changed = [i for i, each in enumerate(new) if key_type(each.duck) != old[i].duck]
        self.matters = bool(self._changed) or any(each == types.INTERVAL for each in old)

    def keys(self, old: pa.Array | pa.ChunkedArray) -> pa.Array:
        """What has no parts, like the key of the rows that failed, stays."""
        encoded = pa.chunked_array(old).cast(pa.binary()).combine_chunks().dictionary_encode()
        keys: list[bytes] = encoded.dictionary.to_pylist()
        places = [place for place, key in enumerate(keys) if key.endswith(_TAIL)]
        parts = [self._parts(keys[place]) for place in places]
        for index in self._changed if parts else ():
            values = [_read(own[index], 0, self._old[index])[0] for own in parts]
            for own, part in zip(parts, self._encoded(values, index), strict=True):
                own[index] = part.removesuffix(_TAIL)
        for place, own in zip(places, parts, strict=True):
            keys[place] = b"".join(own) + _TAIL
        return pa.array(keys, pa.binary()).take(encoded.indices)

    def codes(self, old: KeyCodes) -> KeyCodes:
        """Each key keeps its code."""
        by_code, new = keys_by_code(old), KeyCodes()
        found = new.encode(pa.chunked_array([self.keys(pa.array(by_code.values(), pa.binary()))]))
        if new.size < len(by_code):
            raise NotCarriedError("keys that differed are now equal")
        own, homes = np.append(np.empty(new.size, np.int64), EMPTY), np.zeros_like(old.homes)
        own[found] = list(by_code)
        homes[:, own[:-1]] = new.homes[:, : new.size]
        for table in new.tables:
            table.codes = own[table.codes]
        new.homes, new.free, new.size = homes, old.free, old.size
        return new

    def _parts(self, key: bytes) -> list[bytes]:
        parts, at = [], 0
        for kind in self._old:
            _, end = _read(key, at, kind)
            parts.append(key[at:end])
            at = end
        return parts

    def _encoded(self, values: list[Any], index: int) -> list[bytes]:
        old, new = self._old[index], self._new[index]
        value = filled(json_forms.TO_JSONB, '"value"') if new.duck == "JSON" else '"value"'
        given = pa.table({"value": format_1.converted(pa.array(values, old.arrow), new)})
        keys = calculator().query(f"SELECT {key_sql(value, new.duck)} FROM given", {"given": given}).column(0)
        return list(key_bytes([keys.combine_chunks()], key_type(new.duck), len(values)).to_pylist())


def keys_by_code(codes: KeyCodes) -> dict[int, bytes]:
    """In a table's words, a key is followed by a marker and then zeros."""
    return {
        int(table.codes[number]): table.words[:, number].tobytes().rstrip(b"\0")[:-1]
        for table in codes.tables
        for number in np.flatnonzero(table.codes != EMPTY)
    }


def _read(key: bytes, at: int, kind: SqlType) -> tuple[Any, int]:
    """Return a part's value, if its type is one that can change, and where it ends."""
    if key[at] == _NULL:
        return None, at + 1
    at += 1
    if kind.array:
        items = []
        while key[at] != _END:
            item, at = _read(key, at, kind.element)
            items.append(item)
        return items, at + 1
    if kind == types.UUID:
        return None, at + 16
    if kind.arrow == pa.string():
        end = key.index(_END, at)
        return bytes(byte - 1 for byte in key[at:end]).decode(), end + 1
    if kind == types.BYTEA:
        while key[at] != _END:
            at += 1 + (key[at] == 1)
        return None, at + 1
    return _number(key, at, kind)


def _number(key: bytes, at: int, kind: SqlType) -> tuple[Any, int]:
    if kind == types.INTERVAL:
        seconds, end = _number(key, at, types.DOUBLE)
        if abs(seconds) >= _YEAR_SECONDS:
            raise NotCarriedError("a key is an interval of a year or more")
        return None, end
    if kind.length:
        width = next(width for digits, width in ((4, 2), (9, 4), (18, 8), (38, 16)) if kind.length <= digits)
    else:
        width = kind.size if kind.size > 0 and not kind.is_oid else 8
    bits, sign = int.from_bytes(key[at : at + width], "big"), 1 << 8 * width - 1
    if not kind.is_float:
        return (Decimal(bits - sign).scaleb(-kind.scale, _EXACT) if kind.scale is not None else bits - sign), at + width
    most = 2 * sign - 1
    if bits in (0, most - 1, most):
        return {0: -np.inf, most - 1: np.inf, most: np.nan}[bits], at + width
    plain = (bits ^ (sign if bits & sign else most)).to_bytes(width, "big")
    return struct.unpack(">d" if width == 8 else ">f", plain)[0], at + width
