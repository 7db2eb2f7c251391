"""A small number for each key, found in time that follows the batch and not the state."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, grown, spread
from tailrace.state.key_bytes import Bytes, contents
from tailrace.state.stateful import Stateful, stored

_EMPTY = -1
_SMALLEST_TABLE = 64
_MANY_KEYS = 50_000
_MIX = np.uint64(0x9E3779B97F4A7C15)
Words = npt.NDArray[np.uint64]


class _Table(Stateful):
    """A hash table with linear probing, of keys that take `width` words. All of a batch's keys probe in step.

    A slot holds a key's number. A freed number's slot stays, and matches nothing or whatever key has that number
    next, until the table is rebuilt.
    """

    STATE = stored("words", "codes", "slots", "free", "size", "used_slots")

    def __init__(self, width: int) -> None:
        self.words = np.zeros((width, 0), np.uint64)
        self.codes = NONE
        """By number, the key's code, or _EMPTY."""
        self.slots = np.full(_SMALLEST_TABLE, _EMPTY, np.int32)
        self.free = NONE
        self.size = self.used_slots = 0

    def find(self, words: Words) -> Int64s:
        codes = np.full(words.shape[1], _EMPTY)
        asking, at = np.arange(len(codes)), self._home(words)
        while len(asking):
            numbers = self.slots[at]
            taken = numbers != _EMPTY
            asking, at, numbers = asking[taken], at[taken], numbers[taken]
            same = (self.words.take(numbers, axis=1) == words.take(asking, axis=1)).all(axis=0)
            codes[asking[same]] = self.codes[numbers[same]]
            asking, at = asking[~same], (at[~same] + 1) % len(self.slots)
        return codes

    def add(self, words: Words, codes: Int64s) -> Int64s:
        """The keys must be distinct, and new. Return their numbers."""
        numbers, self.free, self.size = _allot(len(codes), self.free, self.size)
        self.words, self.codes = grown(self.words, self.size, 0), grown(self.codes, self.size, _EMPTY)
        self.words[:, numbers], self.codes[numbers] = words, codes
        placing = numbers
        if 2 * (self.used_slots + len(numbers)) > len(self.slots):
            placing, self.used_slots = np.flatnonzero(self.codes != _EMPTY), 0
            self.slots = np.full(max(_SMALLEST_TABLE, 2 << len(placing).bit_length() << 1), _EMPTY, np.int32)
        self.used_slots += len(placing)
        at = self._home(self.words.take(placing, axis=1))
        while len(placing):
            # Of the keys that want one empty slot, one gets it, and the others move on.
            empty = self.slots[at] == _EMPTY
            self.slots[at[empty]] = placing[empty]
            waiting = self.slots[at] != placing
            placing, at = placing[waiting], (at[waiting] + 1) % len(self.slots)
        return numbers

    def remove(self, numbers: Int64s) -> None:
        # No key is all zeros, since each ends with a marker.
        self.words[:, numbers], self.codes[numbers], self.free = 0, _EMPTY, np.append(self.free, numbers)

    def _home(self, words: Words) -> Int64s:
        mixed = (words ^ words >> np.uint64(32)) * _MIX
        weights = 2 * np.arange(len(words), dtype=np.uint64) + 1
        mixed = ((mixed ^ mixed >> np.uint64(29)) * weights[:, None]).sum(axis=0)
        return np.asarray((mixed * _MIX) >> np.uint64(65 - len(self.slots).bit_length()), np.int64)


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
        """Removing a batch's repeats first pays only while the keys are few."""
        batch = keys.combine_chunks().cast(pa.binary())
        codes = self._look_up(batch, add=False) if self.size > _MANY_KEYS else np.full(len(batch), _EMPTY)
        if len(unknown := np.flatnonzero(codes == _EMPTY)):
            encoded = (batch if len(unknown) == len(batch) else batch.take(unknown)).dictionary_encode()
            codes[unknown] = self._look_up(encoded.dictionary, add=True)[encoded.indices.to_numpy()]
        return codes

    def _look_up(self, keys: pa.Array, add: bool) -> Int64s:
        """To `add` those that are new, the keys must be distinct."""
        data, offsets = contents(keys)
        edges = offsets.astype(np.int64)
        powers, codes = np.frexp(np.diff(edges) >> 3)[1], np.empty(len(keys), np.int64)
        for power in np.flatnonzero(np.bincount(powers)).tolist():
            self.tables += [_Table(1 << each) for each in range(len(self.tables), power + 1)]
            which, table = np.flatnonzero(powers == power), self.tables[power]
            words = _as_words(data, edges[which], edges[which + 1], 8 << power)
            found = table.find(words)
            if add and len(new := np.flatnonzero(found == _EMPTY)):
                found[new], self.free, self.size = _allot(len(new), self.free, self.size)
                self.homes = grown(self.homes, self.size, 0)
                self.homes[0, found[new]], self.homes[1, found[new]] = power, table.add(words[:, new], found[new])
            codes[which] = found
        return codes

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


def _allot(count: int, free: Int64s, size: int) -> tuple[Int64s, Int64s, int]:
    """Return `count` numbers, the freed ones first, and the free ones and the size after that."""
    fresh = max(0, count - len(free))
    return np.append(free[:count], np.arange(size, size + fresh)), free[count:], size + fresh


def _as_words(data: Bytes, starts: Int64s, ends: Int64s, width: int) -> Words:
    """Lay keys out as columns of words: the bytes, a 1 to mark their end, and zeros."""
    padded, lengths = np.zeros((len(starts), width), np.uint8), ends - starts
    if (lengths == lengths[0]).all() and ends[-1] - starts[0] == lengths.sum():
        padded[:, : lengths[0]] = data[starts[0] : ends[-1]].reshape(len(starts), lengths[0])
    else:
        padded[np.arange(width) < lengths[:, None]] = data[spread(starts, lengths)]
    padded[np.arange(len(starts)), lengths] = 1
    return np.ascontiguousarray(padded.view(np.uint64).T)
