"""Rows in time order, added at one end and dropped at the other."""

from collections import deque
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.model.times import FOREVER, Int64s, instants

# Below this size, chunks are merged, so that rows that come one at a time do not each cost a table.
_SMALL_CHUNK_ROWS = 8192


class _Chunk(NamedTuple):
    rows: pa.Table
    keys: Int64s
    size: int


class SortedRows:
    """`key` names a column of times that never decrease."""

    def __init__(self, schema: pa.Schema, key: str) -> None:
        self._empty = pa.Table.from_batches([], schema)
        self._key = key
        self._chunks: deque[_Chunk] = deque()
        self.count = self.nbytes = 0

    @property
    def first_key(self) -> int:
        return int(self._chunks[0].keys[0])

    @property
    def last_key(self) -> int:
        return int(self._chunks[-1].keys[-1])

    def append(self, rows: pa.Table) -> None:
        if not rows.num_rows:
            return
        self.count += rows.num_rows
        while self._chunks and len(self._chunks[-1].keys) <= min(2 * rows.num_rows, _SMALL_CHUNK_ROWS):
            if rows.num_rows > _SMALL_CHUNK_ROWS:
                break
            self.nbytes -= self._chunks[-1].size
            rows = pa.concat_tables([self._chunks.pop().rows, rows]).combine_chunks()
        self._chunks.append(_Chunk(rows, instants(rows[self._key]), rows.nbytes))
        self.nbytes += self._chunks[-1].size

    def between(self, low: int = -FOREVER, high: int = FOREVER) -> pa.Table:
        """Return the rows with a key in [low, high)."""
        parts = []
        for rows, keys, _ in self._chunks:
            if keys[0] >= high:
                break
            if keys[-1] >= low:
                start, end = np.searchsorted(keys, (low, high))
                parts.append(rows.slice(start, end - start))
        return pa.concat_tables(parts) if parts else self._empty

    def bytes_from(self, key: int) -> int:
        return sum(chunk.size for chunk in self._chunks if chunk.keys[-1] >= key)

    def drop_before(self, key: int) -> None:
        while self._chunks and self.first_key < key:
            rows, keys, size = self._chunks.popleft()
            cut = int(np.searchsorted(keys, key))
            self.count, self.nbytes = self.count - cut, self.nbytes - size * cut // len(keys)
            if cut < len(keys):
                self._chunks.appendleft(_Chunk(rows.slice(cut), keys[cut:], size - size * cut // len(keys)))

    def drop_from(self, key: int) -> None:
        while self._chunks and self.last_key >= key:
            rows, keys, size = self._chunks.pop()
            cut = int(np.searchsorted(keys, key))
            self.count, self.nbytes = self.count - len(keys) + cut, self.nbytes - size + size * cut // len(keys)
            if cut:
                self._chunks.append(_Chunk(rows.slice(0, cut), keys[:cut], size * cut // len(keys)))
