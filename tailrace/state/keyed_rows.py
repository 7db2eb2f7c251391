"""Rows by key, so that writing by key can tell which rows it replaces."""

import numpy as np
import pyarrow as pa

from tailrace.model.times import Int64s
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode, encode
from tailrace.state.row_trace import RowTrace
from tailrace.state.spill import IN_MEMORY, Spill
from tailrace.state.strings import Run


class KeyedRows:
    """The schema's first column is the key."""

    def __init__(self, schema: pa.Schema, spill: Spill = IN_MEMORY) -> None:
        self._schema = schema
        self.trace = RowTrace(spill=spill)

    def rows(self, keys: pa.Array | None = None) -> tuple[pa.Table, Int64s]:
        """Return the rows of these distinct keys, or else all, with their counts."""
        found = self._find(keys)
        return decode(found.entries, self._schema), found.counts

    def replace(self, keys: pa.Array | None, rows: pa.Table) -> tuple[pa.Table, Int64s]:
        """Remove the rows of these distinct keys, or else all, and add others. Return the net change, with counts.

        >>> held = KeyedRows(pa.schema([("key", pa.binary()), ("n", pa.int64())]))
        >>> _ = held.replace(None, pa.table({"key": [b"a", b"b"], "n": [1, 2]}))
        >>> rows, counts = held.replace(pa.array([b"b"]), pa.table({"key": [b"b"], "n": [3]}))
        >>> rows["n"].to_pylist(), counts.tolist()
        ([2, 3], [-1, 1])
        """
        own = rows.select(self._schema.names)
        change = Run.of(encode(own.columns, len(own)).rows, np.ones(len(own), np.int64)) + -self._find(keys)
        self.trace.add(change)
        return decode(change.entries, self._schema), change.counts

    def _find(self, keys: pa.Array | None) -> Run:
        if keys is None:
            return self.trace.whole()
        wanted = encode([keys], len(keys)).rows
        found = self.trace.find(wanted[wanted.sorted().order])
        return Run.of_sorted(found.entries, found.counts)


def last_by_key(delta: Delta[pa.Table], key: str) -> tuple[pa.Array, pa.Table]:
    """Return the distinct keys that a delta changes, and the rows that those have at its end."""
    keys = delta.rows[key].combine_chunks().dictionary_encode()
    last = np.zeros(len(keys.dictionary), np.int64)
    np.maximum.at(last, keys.indices.to_numpy(), np.arange(len(delta)))
    return keys.dictionary, delta.rows.take(np.sort(last[delta.signs[last] > 0]))
