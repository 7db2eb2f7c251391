"""What a stream stores beside its rows: its producers' numbers, and the clocks that rows from behind have met."""

import json

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.producers import Producers
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.runtime.nodes.sources import Offset
from tailrace.runtime.storage.database import BEHIND, PRODUCERS, one_of
from tailrace.runtime.storage.writer import Writer


def store_producers(writer: Writer, node: str, producers: Producers) -> None:
    """Store those that have changed."""
    names, delivered = producers.changed, producers.delivered
    if forgotten := [name for name in names if name not in delivered]:
        writer.delete(PRODUCERS, f"{one_of('node', [node])} AND {one_of('producer', forgotten)}")
    known = [name for name in names if name in delivered]
    rows = [{"node": node, "producer": name, "delivered": json.dumps(delivered[name])} for name in known]
    writer.append(PRODUCERS, pa.Table.from_pylist(rows))


def as_delivered(stored: dict[str, list[list[int]]]) -> dict[str, list[tuple[int, int]]]:
    return {name: [(first, after) for first, after in own] for name, own in stored.items()}


def store_clocks_met(writer: Writer, node: str, cqseqs: pa.ChunkedArray, met: Int64s | None) -> None:
    """Recovery must release each row as it was released. Those that a revision has added have met no clock."""
    clocks = pa.nulls(len(cqseqs), pa.int64()) if met is None else pa.array(met)
    writer.append(BEHIND, pa.table({"node": pa.repeat(node, len(cqseqs)), "cqseq": cqseqs, "met": clocks}))


def as_released(writer: Writer, node: str, rows: pa.Table, times: Int64s, after: Offset) -> tuple[pa.Table, Int64s]:
    """Return logged rows but for those of revisions, and the time at which each was due."""
    numbers, due = instants(rows[CQSEQ.name]), times.copy()
    own = f"{one_of('node', [node])} AND cqseq > {after.rows} AND cqseq <= {numbers.max(initial=0)}"
    noted = writer.query(BEHIND, f"SELECT cqseq, coalesce(met, {NO_TIME}) FROM {BEHIND} WHERE {own}")
    _, at, theirs = np.intersect1d(numbers, instants(noted.column(0)), return_indices=True)
    due[at] = instants(noted.column(1))[theirs]
    is_released = due != NO_TIME
    due = np.maximum(due[is_released], NO_TIME if after.clock is None else after.clock)
    return rows.filter(pa.array(is_released)), np.maximum.accumulate(due)
