"""A small number for each key, found in time that follows the batch and not the state."""

import numpy as np
import pyarrow as pa

from tailrace.kernels.hash_tables import EMPTY, add_keys, find_keys, look_up_keys, place_keys
from tailrace.kernels.primitives import Bytes, Int32s
from tailrace.model.arrow import in_one_piece, text_parts
from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, grown
from tailrace.state.stateful import Stateful, stored

_SMALLEST_TABLE = 64


class _Table(Stateful):
    """A hash table with linear probing, of keys that take `width` words.

    A slot holds a key's number. A freed number's slot stays, and matches nothing or whatever key has that number
    next, until the table is rebuilt.
    """

    STATE = stored("words", "codes", "slots", "free", "size", "used_slots")

    def __init__(self, width: int) -> None:
        self.words = np.zeros((width, 0), np.uint64)
        self.codes = NONE
        """By number, the key's code, or EMPTY."""
        self.slots = np.full(_SMALLEST_TABLE, EMPTY, np.int32)
        self.free = NONE
        self.size = self.used_slots = 0

    @property
    def parts(self) -> tuple[int, Int64s, Int64s, Int32s]:
        """As kernels take them."""
        return len(self.words), self.words.view(np.int64), self.codes, self.slots

    def spare_numbers(self, most: int) -> Int64s:
        """Make room for at least one more key, and return the numbers that the next ones are to have."""
        if not len(self.free):
            self.words, self.codes = grown(self.words, self.size + 1, 0), grown(self.codes, self.size + 1, EMPTY)
        if 2 * (self.used_slots + 1) > len(self.slots):
            numbers = np.flatnonzero(self.codes != EMPTY)
            self.slots = np.full(max(_SMALLEST_TABLE, 4 << len(numbers).bit_length()), EMPTY, np.int32)
            self.used_slots = len(numbers)
            place_keys(len(self.words), self.words.view(np.int64), numbers, self.slots)
        room = min(len(self.slots) // 2 - self.used_slots, len(self.free) + len(self.codes) - self.size)
        return _next_numbers(min(most, room), self.free, self.size)

    def remove(self, numbers: Int64s) -> None:
        # No key is all zeros, since each ends with a marker.
        self.words[:, numbers], self.codes[numbers], self.free = 0, EMPTY, np.append(self.free, numbers)


class KeyCodes(Stateful):
    """Gives each key a small number, for use as an index into arrays. Codes are used again once released.

    Table i has the keys that fit in 2**i words, so one long key does not make all the others wide.
    """

    STATE = stored("tables", "homes", "free", "size")

    def __init__(self) -> None:
        self.tables: list[_Table] = []
        self.homes = np.empty((2, 0), np.int64)
        """By code, its table and its number there."""
        self.free = NONE
        self.size = 0
        """One more than the highest code."""

    def encode(self, keys: pa.ChunkedArray) -> Int64s:
        found = np.empty((len(keys),), np.int64)
        if not len(keys):
            return found
        offsets, text = text_parts(in_one_piece(keys).cast(pa.binary()))
        whole_words = (offsets[1:] - offsets[:-1]) >> 3
        lowest, highest = int(whole_words.min()).bit_length(), int(whole_words.max()).bit_length()
        self.tables += [_Table(1 << power) for power in range(len(self.tables), highest + 1)]
        for power in range(lowest, highest + 1):
            table, width = self.tables[power], 1 << power
            rows = np.flatnonzero((width >> 1 <= whole_words) & (whole_words < width))
            if table.size:
                rows = rows[: find_keys(offsets, text, *table.parts, rows, found)]
            while len(rows):
                rows = self._add(power, offsets, text, rows, found)
        return found

    def find(self, keys: pa.ChunkedArray) -> Int64s:
        """Like `encode`, but a key that has no code gets -1."""
        found = np.full(len(keys), -1)
        offsets, text = text_parts(in_one_piece(keys).cast(pa.binary()))
        whole_words = (offsets[1:] - offsets[:-1]) >> 3
        for power, table in enumerate(self.tables):
            rows = np.flatnonzero((1 << power >> 1 <= whole_words) & (whole_words < 1 << power))
            look_up_keys(offsets, text, *table.parts, rows, found)
        return found

    def _add(self, power: int, offsets: Int32s, text: Bytes, rows: Int64s, found: Int64s) -> Int64s:
        """Return the rows that are left when the table has to grow again."""
        table = self.tables[power]
        numbers = table.spare_numbers(len(rows))
        codes = _next_numbers(len(numbers), self.free, self.size)
        done = add_keys(offsets, text, *table.parts, rows, found, numbers, codes)
        count = int(np.count_nonzero(table.codes[numbers] != EMPTY))
        table.used_slots += count
        for owner in (table, self):
            owner.free, owner.size = owner.free[count:], owner.size + max(0, count - len(owner.free))
        self.homes = grown(self.homes, self.size, 0)
        self.homes[0, codes[:count]], self.homes[1, codes[:count]] = power, numbers[:count]
        return rows[done:]

    def blank(self, name: str, index: int) -> _Table:
        return _Table(1 << index)

    def release(self, codes: Int64s) -> None:
        """The codes must be distinct, and in use."""
        if len(codes):
            powers, numbers = self.homes[:, codes]
            for power in np.flatnonzero(np.bincount(powers)).tolist():
                self.tables[power].remove(numbers[powers == power])
            self.free = np.append(self.free, codes)

    def release_all_but(self, kept: Int64s) -> None:
        unused = np.ones(self.size, bool)
        unused[kept] = unused[self.free] = False
        self.release(np.flatnonzero(unused))


def _next_numbers(count: int, free: Int64s, size: int) -> Int64s:
    """The freed ones come first."""
    return np.append(free[:count], np.arange(size, size + count - len(free)))
