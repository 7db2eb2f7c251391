"""Runs of rows' bytes, as they are stored: in the table RUNS, or as the tables of a snapshot."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.model.arrow import in_one_piece, numbers_of
from tailrace.runtime.storage.database import Storage
from tailrace.state.strings import Run

_LOG = pa.schema([("node", pa.string()), ("name", pa.string()), ("run", pa.binary())])
# DuckDB holds a value whole in its memory.
_BYTES_OF_A_LOG_ROW = 1 << 20


def as_table(run: Run) -> pa.Table:
    data = run.data[run.offsets[0] : run.offsets[-1]]
    buffers = [None, pa.py_buffer(run.offsets - run.offsets[0] if run.offsets[0] else run.offsets), pa.py_buffer(data)]
    return pa.table({"entries": pa.Array.from_buffers(pa.large_binary(), len(run), buffers), "counts": run.counts})


def from_table(table: pa.Table) -> Run:
    entries, counts = map(in_one_piece, table.columns)
    _, offsets, data = entries.buffers()
    edges = np.frombuffer(offsets, np.int64, len(entries) + 1, 8 * entries.offset)
    return Run(edges, np.frombuffer(data or b"", np.uint8), numbers_of(counts))


def log_rows(node: str, named: Mapping[str, Run]) -> pa.Table:
    names, parts = [], []
    for name, run in named.items():
        step = max(1, len(run) * _BYTES_OF_A_LOG_ROW // run.nbytes)
        for low in range(0, len(run), step):
            names.append(name)
            parts.append(memoryview(table_to_bytes(as_table(run.part(low, min(low + step, len(run)))))))
    return pa.table([[node] * len(names), names, parts], schema=_LOG)


def logged(storage: Storage, node: str) -> Iterator[tuple[str, Run]]:
    for row in storage.logged_runs(node).to_pylist():
        yield row["name"], from_table(table_from_bytes(row["run"]))
