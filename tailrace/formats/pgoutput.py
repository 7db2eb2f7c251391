"""PostgreSQL's logical replication messages, in version 1 of pgoutput. Many are read at once, a field at a time.

    keepalive   k  end of WAL(8) ...
    data        w  start(8) end(8) time(8), and then one of
                     B  commit's LSN(8) ...
                     C  flags(1) commit's LSN(8) its end(8) ...
                     R  relation(4) schema, name, identity(1), count(2), columns
                     I  relation(4) N tuple
                     U  relation(4) [K or O tuple] N tuple
                     D  relation(4) K or O tuple
                     T  count(4) options(1) relations
    tuple       count(2), and for each column n (NULL), u (unchanged), or t size(4) text

K is an old key, and O a whole old row. An LSN is a place in the write-ahead log.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Mask, slices
from tailrace.model.times import Int64s

KEEPALIVE, BEGIN, COMMIT, RELATION, INSERT, UPDATE, DELETE, TRUNCATE = b"kBCRIUDT"
_NEW, _TEXT, _UNCHANGED = b"Ntu"
_HEADER = 25


class Attribute(NamedTuple):
    name: str
    is_identity: bool


@dataclass(frozen=True)
class Messages:
    """Message `n` is `data[offsets[n] : offsets[n + 1]]`."""

    data: bytes
    offsets: Int64s

    @staticmethod
    def of(data: bytes, sizes: Int64s) -> "Messages":
        return Messages(data, np.append(0, np.cumsum(sizes)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __add__(self, later: "Messages") -> "Messages":
        return Messages(self.data + later.data, np.append(self.offsets, later.offsets[1:] + len(self.data)))

    def split(self, count: int) -> tuple["Messages", "Messages"]:
        cut = self.offsets[count]
        return Messages(self.data[:cut], self.offsets[: count + 1]), Messages(
            self.data[cut:], self.offsets[count:] - cut
        )

    @cached_property
    def kinds(self) -> Int64s:
        starts = self.offsets[:-1]
        return np.where(self._integers(starts, 1) == KEEPALIVE, KEEPALIVE, self._integers(starts + _HEADER, 1))

    @cached_property
    def relations(self) -> Int64s:
        """It means something only for a Relation message and the change of a row."""
        return self._integers(self.offsets[:-1] + _HEADER + 1, 4)

    def lsns(self, chosen: Int64s) -> Int64s:
        """Return where a Begin's commit starts, where a Commit ends, or how far a keepalive says that all was sent."""
        kinds = self.kinds[chosen]
        places = np.select([kinds == BEGIN, kinds == COMMIT], [_HEADER + 1, _HEADER + 10], 1)
        return self._integers(self.offsets[chosen] + places, 8)

    def attributes(self, relation_message: int) -> tuple[Attribute, ...]:
        _, _, rest = self._body(relation_message)[4:].split(b"\0", 2)
        (count,), rest, found = struct.unpack_from("!H", rest, 1), rest[3:], []
        for _ in range(count):
            flags, (name, rest) = rest[0], rest[1:].split(b"\0", 1)
            found.append(Attribute(name.decode(errors="replace"), bool(flags & 1)))
            rest = rest[8:]
        return tuple(found)

    def truncated(self, truncate_message: int) -> set[int]:
        return set(np.frombuffer(self._body(truncate_message)[5:], ">u4").tolist())

    def tuples(self, changes: Int64s, width: int, wanted: Sequence[int]) -> "Tuples":
        """Return the old and new rows of these messages, with the `wanted` of their `width` columns."""
        starts = self.offsets[changes] + _HEADER + 5
        is_old = self._integers(starts, 1) != _NEW
        first, ends = self._walk(starts, width, wanted)
        pairs = np.flatnonzero(is_old & (self.kinds[changes] == UPDATE))
        second, _ = self._walk(ends[pairs], width, wanted)
        old_rows = np.arange(len(pairs)) + pairs
        values, unchanged = [], []
        for own, later in zip(first, second, strict=True):
            tags, begins, sizes = np.insert(own, pairs + 1, later, axis=1)
            texts = pc.if_else(pa.array(tags == _TEXT), slices(self.data, begins, begins + sizes), None)
            # An old row has the values that its new one leaves out, if they are part of the identity.
            lenders = old_rows[(tags[old_rows] == _TEXT) & (tags[old_rows + 1] == _UNCHANGED)]
            origins = np.arange(len(tags))
            origins[lenders + 1] = lenders
            values.append(texts.take(origins) if len(lenders) else texts)
            unchanged.append(tags[origins] == _UNCHANGED)
        return Tuples(
            np.insert(changes, pairs + 1, changes[pairs]), np.insert(is_old, pairs + 1, False), values, unchanged
        )

    def _walk(self, tuples: Int64s, width: int, wanted: Sequence[int]) -> tuple[list[Int64s], Int64s]:
        """Return the tags, starts and sizes of each wanted column, and where the tuples end."""
        places, found = tuples + 3, {}
        for column in range(width):
            tags = self._integers(places, 1)
            sizes = np.where(tags == _TEXT, self._integers(places + 1, 4), 0)
            starts = places + np.where(tags == _TEXT, 5, 1)
            places = starts + sizes
            if column in wanted:
                found[column] = np.stack((tags, starts, sizes))
        return [found[column] for column in wanted], places

    def _integers(self, places: Int64s, size: int) -> Int64s:
        """What would be read past the end is meaningless."""
        overlapping = np.ndarray((max(0, len(self.data) - size + 1),), f">u{size}", self.data, strides=(1,))
        return overlapping[np.minimum(places, len(overlapping) - 1)].astype(np.int64)

    def _body(self, message: int) -> bytes:
        return self.data[self.offsets[message] + _HEADER + 1 : self.offsets[message + 1]]


NO_MESSAGES = Messages(b"", np.zeros(1, np.int64))


@dataclass(frozen=True)
class Tuples:
    """Rows as text, each with the number of its message. An update may have an old row just before its new one."""

    messages: Int64s
    is_old: Mask
    values: list[pa.BinaryArray]
    unchanged: list[Mask]

    @staticmethod
    def merged(parts: Sequence["Tuples"]) -> "Tuples":
        """Put the rows of several in the order of their messages."""
        if len(parts) == 1:
            return parts[0]
        messages = np.concatenate([each.messages for each in parts])
        order = np.argsort(messages, kind="stable")
        return Tuples(
            messages[order],
            np.concatenate([each.is_old for each in parts])[order],
            [pa.concat_arrays(own).take(order) for own in zip(*(each.values for each in parts), strict=True)],
            [np.concatenate(own)[order] for own in zip(*(each.unchanged for each in parts), strict=True)],
        )


def status_update(confirmed: int) -> bytes:
    """Tell the server that it need not keep the log before this LSN, and ask for a keepalive."""
    return struct.pack("!cQQQq?", b"r", confirmed, confirmed, confirmed, 0, True)


def format_lsn(lsn: int) -> str:
    """
    >>> format_lsn(0x1_0000_00AB)
    '1/AB'
    """
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)
