"""At most one row for each key, so that writing by key can tell which rows it replaces."""

import numpy as np
import pyarrow as pa

from tailrace.model.times import Int64s
from tailrace.state.row_bytes import decode, encode
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run


class KeyedRows:
    """The schema's first column is the key."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._trace = RowTrace()

    @property
    def nbytes(self) -> int:
        return self._trace.nbytes

    def replace(self, keys: pa.Array | None, rows: pa.Table) -> tuple[pa.Table, Int64s]:
        """Remove the rows of these distinct keys, or else all, and add others. Return the net change, with counts.

        >>> held = KeyedRows(pa.schema([("key", pa.binary()), ("n", pa.int64())]))
        >>> _ = held.replace(None, pa.table({"key": [b"a", b"b"], "n": [1, 2]}))
        >>> rows, counts = held.replace(pa.array([b"b"]), pa.table({"key": [b"b"], "n": [3]}))
        >>> rows["n"].to_pylist(), counts.tolist()
        ([2, 3], [-1, 1])
        """
        own = rows.select(self._schema.names)
        new = Run.of(encode(own.columns, len(own)).rows, np.ones(len(own), np.int64))
        if keys is None:
            change = new + -self._trace.whole()
            self._trace = RowTrace([new] if len(new) else [])
        else:
            wanted = encode([keys], len(keys)).rows
            old = self._trace.find(wanted[wanted.sorted().order])
            self._trace.add(change := new + Run.of_sorted(old.entries, -old.counts))
        return decode(change.entries, self._schema), change.counts
