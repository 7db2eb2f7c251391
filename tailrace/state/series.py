"""A number for each row of a window, such as its time, of which all but the newest are sealed in parts.

index      starts[0]   first      starts[1]            tail.first
           [ . . . . . x x x x x ][ x x x x x x x x x ][ x x x x
"""

from collections.abc import Callable, Iterator

import numpy as np

from tailrace.model.times import Int64s
from tailrace.state.arrays import NONE, Fifo, search, stable_order, starts_run
from tailrace.state.parts import Part, pager
from tailrace.state.stateful import Stateful, stored

# Each snapshot writes the tail, so that stays shorter than this.
_BLOCK_BYTES = 4 << 20


class Series(Stateful):
    """Numbers, added at one end and dropped at the other. Each keeps its index: the first one's is `first`."""

    STATE = stored("blocks", "starts", "lasts", "tail", "first")

    def __init__(self) -> None:
        self.blocks: list[Part] = []
        self.starts = self.lasts = NONE
        """For each block, the index of its first number, and its last number."""
        self.tail = Fifo()
        self.first = 0

    @property
    def size(self) -> int:
        return self.tail.first + self.tail.size - self.first

    def extend(self, values: Int64s) -> None:
        tail = self.tail
        tail.extend(values)
        if tail.size and tail.values.nbytes >= min(pager.part_bytes // 2, _BLOCK_BYTES):
            self.blocks = [*self.blocks, Part(tail.values.copy())]
            self.starts, self.lasts = np.append(self.starts, tail.first), np.append(self.lasts, tail.values[-1])
            tail.drop_before(tail.first + tail.size)

    def drop_before(self, index: int) -> None:
        self.tail.drop_before(index)
        self.first = max(self.first, min(index, self.tail.first))
        if self.blocks and (count := int(self._blocks_of(np.array(self.first)))):
            self.blocks, self.starts, self.lasts = self.blocks[count:], self.starts[count:], self.lasts[count:]

    def stretches(self) -> Iterator[tuple[int, Int64s]]:
        """Yield all of its numbers, a block at a time, each with the index of its first."""
        for block in range(len(self.blocks) + 1):
            start, values = self._block(block)
            yield max(start, self.first), values[max(self.first - start, 0) :]

    def at(self, indexes: Int64s) -> Int64s:
        if not self.blocks:
            return self.tail.at(indexes)
        return self._by_block(self._blocks_of(indexes), indexes, lambda start, own, asked: own.take(asked - start))

    def search(self, values: Int64s) -> Int64s:
        """If its numbers never fall: return the index of the first that is not below each value."""
        if not self.blocks:
            return self.tail.search(values)
        found = self._by_block(search(self.lasts, values), values, lambda start, own, asked: search(own, asked) + start)
        return np.maximum(found, self.first)

    def _blocks_of(self, indexes: Int64s) -> Int64s:
        """The tail counts as the last block."""
        return np.searchsorted(np.append(self.starts[1:], self.tail.first), indexes, "right")

    def _block(self, block: int) -> tuple[int, Int64s]:
        if block == len(self.blocks):
            return self.tail.first, self.tail.values
        return int(self.starts[block]), self.blocks[block].contents[0]

    def _by_block(self, blocks: Int64s, asked: Int64s, answer: Callable[[int, Int64s, Int64s], Int64s]) -> Int64s:
        found, order = np.empty_like(asked), stable_order(blocks)
        for own in np.split(order, np.flatnonzero(starts_run(blocks[order])))[1:]:
            found[own] = answer(*self._block(int(blocks[own[0]])), asked[own])
        return found
