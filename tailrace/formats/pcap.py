"""A packet capture in libpcap's format, as rows of IP headers."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Decoded, Mask, malformed
from tailrace.formats.typed import ADDRESSES, read_typed
from tailrace.formats.values.addresses import from_octets
from tailrace.formats.values.binary import chained
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import TextLayout
from tailrace.model.times import SECOND, Int64s

_Bytes = npt.NDArray[np.uint8]
_FILE_HEADER, _RECORD_HEADER = 24, 16
# A record may be as long as the file's snap length says, within these bounds. Writers do not all keep to a small one.
_LEAST_SNAP_LENGTH, _MOST_SNAP_LENGTH = 1 << 18, 1 << 24
# No column is read from further into a record.
_READ_RECORD_BYTES = 256
# For each magic number: the byte order, and the fractions of a second in a microsecond.
_MAGIC = {
    struct.pack(f"{order}I", number): (order, fractions)
    for order in "<>"
    for number, fractions in ((0xA1B2C3D4, 1), (0xA1B23C4D, 1000))
}
# For each link type: the size of its header, and where in it the EtherType is. Without one, IP's version tells.
_LINKS = {
    0: (4, None),
    1: (14, 12),
    101: (0, None),
    108: (4, None),
    113: (16, 14),
    228: (0, None),
    229: (0, None),
    276: (20, 0),
}
_IPV4, _IPV6, _VLANS = 0x0800, 0x86DD, (0x8100, 0x88A8)
_TCP, _UDP = 6, 17


class PcapDecoder:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        self._columns = columns
        self._layout = layout
        self._header = self._pending = b""
        self._count = 0
        self._is_damaged = self._may_hold_rows = False

    def feed(self, *chunks: bytes) -> Iterator[Decoded]:
        """Damage is refused like a bad row. No record after it can be found, so more bytes raise."""
        if self._is_damaged:
            raise _bad(self._damage)
        data, self._may_hold_rows = b"".join([self._pending, *chunks]), False
        if not self._header and len(data) >= _FILE_HEADER:
            self._header, data = data[:_FILE_HEADER], data[_FILE_HEADER:]
        self._pending = data
        if not self._header:
            return
        if self._header[:4] not in _MAGIC:
            raise _bad("the file is not in pcap format", "`editcap -F pcap` converts pcapng.")
        order, fractions = _MAGIC[self._header[:4]]
        if (link := struct.unpack_from(f"{order}I", self._header, 20)[0] & 0xFFFF) not in _LINKS:
            raise _bad(f"the capture's link type, {link}, is not Ethernet, Linux's or plain IP")
        # The number that starts at each byte.
        words = np.ndarray((max(0, len(data) - 3),), f"{order}u4", data, strides=(1,))
        magic, snap_length = struct.unpack_from(f"{order}I12xI", self._header)
        longest = min(max(snap_length or _MOST_SNAP_LENGTH, _LEAST_SNAP_LENGTH), _MOST_SNAP_LENGTH)
        starts = _record_starts(words, len(data), longest, SECOND * fractions, magic)
        ends = starts + _RECORD_HEADER + words[starts + 8]
        # The chain of records stops only where no whole record header follows, or at damage.
        is_damaged = ends.max(initial=0) + _RECORD_HEADER <= len(data)
        starts, ends = starts[ends <= len(data)], ends[ends <= len(data)]
        self._pending = data[ends.max(initial=0) :]
        if len(starts):
            rows = _headers(np.frombuffer(data, np.uint8), starts + _RECORD_HEADER, ends, *_LINKS[link])
            yield self._decoded(rows, words[starts], words[starts + 4] // fractions, words[starts + 12])
        if is_damaged:
            self._pending, self._is_damaged = b"", True
            yield self._refusal(self._damage)

    def release_held_rows(self) -> Iterator[Decoded]:
        """A state that the first release saved may hold whole records, which it took for damage."""
        if self._may_hold_rows:
            yield from self.feed(b"")

    def finish(self, clean: bool) -> Iterator[Decoded]:
        yield from self.release_held_rows()
        if self._pending:
            yield self._refusal("the capture ends inside a packet")

    def save(self) -> dict[str, Any]:
        """Of a packet that is not whole yet, the payload is saved only as a count of `omitted` bytes."""
        saved = {"header": self._header.hex(), "pending": self._pending.hex(), "count": self._count}
        if self._may_hold_rows:
            return saved
        kept = self._pending[:_READ_RECORD_BYTES]
        return saved | {"pending": kept.hex(), "omitted": len(self._pending) - len(kept), "damaged": self._is_damaged}

    def restore(self, saved: dict[str, Any]) -> None:
        self._header = bytes.fromhex(saved["header"])
        self._pending = bytes.fromhex(saved["pending"]) + bytes(saved.get("omitted", 0))
        self._count, self._is_damaged = saved["count"], saved.get("damaged", False)
        self._may_hold_rows = "omitted" not in saved

    @property
    def _damage(self) -> str:
        return f"the capture is damaged after packet {self._count}"

    def _decoded(self, rows: pa.Table, seconds: Any, microseconds: Any, lengths: Any) -> Decoded:
        # A fraction that is out of range could put a packet an hour ahead, and so make those after it late.
        times = seconds.astype(np.int64) * SECOND + np.minimum(microseconds, SECOND)
        rows = rows.append_column("ts", pa.array(times).view(pa.timestamp("us", "UTC")))
        rows = rows.append_column("length", pa.array(lengths.astype(np.int32), mask=lengths >= 1 << 31))
        first, self._count = self._count + 1, self._count + len(rows)
        return read_typed(rows, first, self._columns, self._layout)

    def _refusal(self, detail: str) -> Decoded:
        refusal = malformed(self._count + 1, SqlState.BAD_COPY_FORMAT, detail, b"")
        return Decoded(arrow_schema(self._columns).empty_table(), refusal.line, 1, [refusal])


def _record_starts(words: Any, size: int, longest: int, fractions: int, magic: int) -> Int64s:
    """Return where the records start, up to any damage. The last may be cut off.

    As in libpcap, a record's wire length and time may be anything. But zeros alone are no record, and neither is
    another file's header.
    """
    if size < _RECORD_HEADER:
        return np.empty(0, np.int64)
    seconds, kept, whole = words[: size - 15], words[8 : size - 7], words[12:]
    fits = kept <= longest
    # Far fewer places look like an ordinary record, and most captures have no others.
    at = np.flatnonzero(fits & (whole > 0))
    at = at[(kept[at] <= whole[at]) & (words[at + 4] <= fractions)]
    starts = _chain(at, kept)
    if len(starts) and starts[-1] + kept[starts[-1]] + 2 * _RECORD_HEADER > size:
        return starts
    at = np.flatnonzero(fits & ((seconds | kept | whole) != 0))
    return _chain(at[seconds[at] != magic], kept)


def _chain(at: Int64s, kept: Any) -> Int64s:
    return at[chained(at, at + _RECORD_HEADER + kept[at])]


def _numbers(data: _Bytes, at: Int64s, size: int = 1) -> Int64s:
    """Read big-endian numbers. Those past the end of a packet are garbage, which the caller masks."""
    value = np.zeros(len(at), np.int64)
    for place in range(size):
        value = value << 8 | data.take(at + place, mode="clip")
    return value


def _addresses(data: _Bytes, at: Int64s, size: int, present: Mask) -> pa.Array:
    return from_octets(data.take(at[:, None] + np.arange(size), mode="clip"), present)


def _headers(data: _Bytes, starts: Int64s, ends: Int64s, link_size: int, type_at: int | None) -> pa.Table:
    ip = starts + link_size
    kind = None if type_at is None else _numbers(data, starts + type_at, 2)
    if kind is not None:
        for _ in range(2):
            is_tagged = np.isin(kind, _VLANS)
            kind, ip = np.where(is_tagged, _numbers(data, ip + 2, 2), kind), ip + 4 * is_tagged
    first = _numbers(data, ip)
    is_4 = (first >> 4 == 4) & (ip + 20 <= ends) & (kind is None or kind == _IPV4)
    is_6 = (first >> 4 == 6) & (ip + 40 <= ends) & (kind is None or kind == _IPV6)
    protocol = _numbers(data, ip + np.where(is_4, 9, 6))
    inner = ip + np.where(is_4, 4 * (first & 15), 40)
    # Only a packet's first fragment has ports.
    is_first = is_6 | (is_4 & (_numbers(data, ip + 6, 2) & 0x1FFF == 0))
    has_ports = is_first & np.isin(protocol, (_TCP, _UDP)) & (inner + 4 <= ends)
    numbers = {
        "protocol": (protocol, is_4 | is_6),
        "ttl": (_numbers(data, ip + np.where(is_4, 8, 7)), is_4 | is_6),
        "src_port": (_numbers(data, inner, 2), has_ports),
        "dst_port": (_numbers(data, inner + 2, 2), has_ports),
        "tcp_flags": (_numbers(data, inner + 13), has_ports & (protocol == _TCP) & (inner + 14 <= ends)),
    }
    rows = pa.table({name: pa.array(each.astype(np.int32), mask=~present) for name, (each, present) in numbers.items()})
    for name, at_4, at_6 in (("src", 12, 8), ("dst", 16, 24)):
        addresses = _addresses(data, ip + at_4, 4, is_4)
        addresses = pc.coalesce(addresses, _addresses(data, ip + at_6, 16, is_6)) if is_6.any() else addresses
        rows = rows.append_column(pa.field(name, pa.string(), metadata=ADDRESSES), addresses)
    return rows


def _bad(message: str, hint: str | None = None) -> SqlError:
    return SqlError(SqlState.BAD_COPY_FORMAT, message, hint=hint)
