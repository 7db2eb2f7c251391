"""A sorted run in a mapped file. It is written and read a block at a time, so its size does not matter.

    file     [block][block][block][directory][trailer]
    block    offsets, counts, and the entries' bytes, as a `Run` has them
    directory    each block's first entry, as a block of its own, and then each one's place and checksum

Opening a file reads only its directory. A block is checked when it is first read.
"""

import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailrace.kernels.primitives import Bytes, Int64s
from tailrace.state.arrays import inverse, is_sorted, stable_order
from tailrace.state.spill import File, Spill
from tailrace.state.strings import EMPTY_RUN, Run, Strings, chained

BLOCK_BYTES = 8 << 20
_TRAILER_BYTES = 24


class DamagedRunError(Exception):
    pass


class RunFile:
    def __init__(self, file: File, spill: Spill, is_new: bool = False) -> None:
        self.file, self._spill = file, spill
        self._contents = contents = file.mapped()
        if len(contents) < _TRAILER_BYTES or len(contents) % 8:
            raise DamagedRunError
        start, count, checksum = contents[-_TRAILER_BYTES:].view(np.int64).tolist()
        if zlib.crc32(contents[start:-8].data) != checksum:
            raise DamagedRunError
        end = len(contents) - _TRAILER_BYTES - 16 * count
        self.firsts = _read_block(contents[start:end].copy(), count)
        """Its counts say how many entries each block has."""
        places, self._checksums = contents[end:-_TRAILER_BYTES].view(np.int64).reshape(2, count).tolist()
        self._places = [*places, start]
        self.edges = np.append(0, np.cumsum(self.firsts.counts))
        self._unchecked = set() if is_new else set(range(count))

    @property
    def nbytes(self) -> int:
        return int(self._places[-1])

    def block(self, number: int) -> Run:
        data = self._contents[self._places[number] : self._places[number + 1]]
        self._spill.touch(len(data))
        if number in self._unchecked:
            if zlib.crc32(data.data) != self._checksums[number]:
                raise DamagedRunError
            self._unchecked.remove(number)
        return _read_block(data, int(self.firsts.counts[number]))


@dataclass(frozen=True, eq=False)
class FiledRun:
    """The entries of a file from `low` up to `high`. Prefixes and keys must be sorted.

    `origins` stands for the runs that were spilled to make it, and adds up when runs are merged. So a sum of origins
    that is as it was says that nothing has moved from memory to files.
    """

    source: RunFile
    low: int
    high: int
    origins: int

    def __len__(self) -> int:
        return self.high - self.low

    @cached_property
    def nbytes(self) -> int:
        return self.source.nbytes * len(self) // int(self.source.edges[-1])

    def part(self, low: int, high: int) -> "FiledRun":
        return replace(self, low=self.low + low, high=self.low + high)

    def pieces(self, nbytes: int) -> Iterator[Run]:
        for number in np.flatnonzero(np.diff(self._edges)).tolist():
            yield from self._block(number).pieces(nbytes)

    def stretches(self, prefixes: Strings) -> tuple[Int64s, Int64s]:
        firsts, lasts = self._blocks_of(prefixes)
        lows, highs = self._edges[firsts], self._edges[firsts]
        for block, own in self._visits(firsts, lasts):
            below, up_to = block.stretches(prefixes[own])
            lows[own] += below
            highs[own] += up_to
        return lows, highs

    def find(self, prefixes: Strings) -> Iterator[Run]:
        """Like `Run.find`, in pieces. They are copies, so the pages of each block can be given back."""
        return (block.find(prefixes[own]) for block, own in self._visits(*self._blocks_of(prefixes)))

    def take(self, places: Int64s) -> tuple[Strings, Int64s]:
        """Return copies of these entries, and their counts."""
        if not is_sorted(places):
            entries, counts = self.take(places[order := stable_order(places)])
            return entries[back := inverse(order)], counts[back]
        cuts, parts = np.searchsorted(places, self._edges), []
        for number in np.flatnonzero(np.diff(cuts)).tolist():
            block, own = self._block(number), places[cuts[number] : cuts[number + 1]] - self._edges[number]
            parts.append(Run(*block.entries[own].packed(), block.counts[own]))
        return (taken := chained(parts)).entries, taken.counts

    @cached_property
    def _edges(self) -> Int64s:
        """Where each block starts, and the last ends. Those that it has no part of are empty."""
        return np.asarray(np.clip(self.source.edges, self.low, self.high) - self.low)

    def _block(self, number: int) -> Run:
        low, high = (self._edges[number : number + 2] + self.low - self.source.edges[number]).tolist()
        return self.source.block(number).part(low, high)

    def _blocks_of(self, prefixes: Strings) -> tuple[Int64s, Int64s]:
        """Return the first and the last block that may have entries with each prefix."""
        lows, highs = self.source.firsts.stretches(prefixes)
        return np.maximum(lows - 1, 0), np.maximum(highs - 1, 0)

    def _visits(self, firsts: Int64s, lasts: Int64s) -> Iterator[tuple[Run, slice]]:
        """Yield in order each block that some of the prefixes need, and which those are."""
        numbers = np.flatnonzero(np.diff(self._edges))
        lows, highs = np.searchsorted(lasts, numbers), np.searchsorted(firsts, numbers, "right")
        for each in np.flatnonzero(lows < highs).tolist():
            yield self._block(int(numbers[each])), slice(lows[each], highs[each])


class RunWriter:
    """Takes the pieces of a run in order. All its methods may raise NoRoomError."""

    def __init__(self, spill: Spill) -> None:
        self._spill, self._file = spill, spill.new_file()
        self._waiting = EMPTY_RUN
        self._firsts: list[Run] = []
        self._places: list[int] = []
        self._checksums: list[int] = []
        self._size = 0

    def append(self, piece: Run) -> None:
        self._waiting += piece
        if 2 * self._waiting.nbytes >= BLOCK_BYTES:
            self._write_waiting()

    def finish(self, origins: int | None = None) -> FiledRun | None:
        """Return None if it has no entries."""
        self._write_waiting()
        if not self._firsts:
            return None
        firsts = chained(self._firsts)
        numbers = np.array([*self._places, *self._checksums, self._size, len(firsts)])
        directory = np.concatenate([*_block_of(firsts), numbers.view(np.uint8)])
        self._file.append(np.append(directory, np.array([zlib.crc32(directory.data)]).view(np.uint8)))
        source = RunFile(self._file, self._spill, is_new=True)
        return FiledRun(source, 0, int(source.edges[-1]), origins or new_origin())

    def _write_waiting(self) -> None:
        for run in self._waiting.pieces(BLOCK_BYTES):
            self._firsts.append(Run(*run.entries[:1].packed(), np.array([len(run)])))
            self._places.append(self._size)
            checksum = 0
            for data in _block_of(run):
                self._file.append(data)
                checksum, self._size = zlib.crc32(data.data, checksum), self._size + len(data)
            self._checksums.append(checksum)
        self._waiting = EMPTY_RUN


def new_origin() -> int:
    """It is so large that sums of different ones differ."""
    return random.getrandbits(128)


def _block_of(run: Run) -> list[Bytes]:
    start, end = run.offsets[0], run.offsets[-1]
    padding = np.zeros((start - end) % 8, np.uint8)
    return [(run.offsets - start).view(np.uint8), run.counts.view(np.uint8), run.data[start:end], padding]


def _read_block(data: Bytes, count: int) -> Run:
    numbers = data[: 16 * count + 8].view(np.int64)
    return Run(numbers[: count + 1], data[numbers.nbytes :], numbers[count + 1 :])
