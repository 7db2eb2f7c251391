"""Changing the rows of an archive that an UPDATE or DELETE has found, if they are still as it saw them.

A released row is known by its cqseq. One that waited has only its values, and may have been released since.
"""

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.streams.release import Revision, places_of
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import Int64s, instants
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import compare_time, in_order_of_cqseq, numbers_among
from tailrace.runtime.storage.writer import SUPPLIED
from tailrace.state.arrays import NONE, distinct, inverse, run_starts, stable_order
from tailrace.state.row_bytes import encode


class Correction:
    """The rows have all columns, and cqseq. `new` has one for each of the `old`, or is None to delete those."""

    def __init__(self, node: StreamNode, old: pa.Table, new: pa.Table | None, services: Services) -> None:
        if new is not None:
            differs = pa.array(np.not_equal(*_codes(old, new)))
            old, new = old.filter(differs), new.filter(differs)
        self._node, self._stream, self._services = node, node.stream, services
        self._old, self._new = old, new

    def apply(self) -> bool:
        """Return False, and change nothing, if some row is no longer there. The stream must be committed."""
        old, has_number = self._old, self._old[CQSEQ.name].is_valid().to_numpy()
        numbered, waited = np.flatnonzero(has_number), np.flatnonzero(~has_number)
        stored, at = old.slice(0, 0), np.full(len(old), -1)
        if len(numbered):
            stored = self._stored(*numbers_among(CQSEQ.name, instants(old[CQSEQ.name].take(numbered)), SUPPLIED))
            at[numbered] = _find(old.take(numbered), stored)
        around, during = old.slice(0, 0), "false"
        if len(waited):
            times = instants(old[self._stream.time_column].take(waited))
            edges = (">=", int(times.min())), ("<=", int(times.max()))
            during = " AND ".join(compare_time(self._stream, *edge) for edge in edges)
            around = self._stored(during, {})
            found = _find(old.take(waited).drop_columns(CQSEQ.name), around.drop_columns(CQSEQ.name))
            at[waited] = np.where(found < 0, -1, len(stored) + found)
        if (at < 0).any():
            return False
        numbers = pa.concat_tables([stored, around])[CQSEQ.name].take(at)
        if len(distinct(instants(numbers.drop_null()))) < len(numbers) - numbers.null_count:
            return False
        is_released = numbers.is_valid().to_numpy()
        if not is_released.all():
            self._change_waiting(around, at[~is_released] - len(stored), np.flatnonzero(~is_released), during)
        if is_released.any():
            self._change_released(np.flatnonzero(is_released), numbers.drop_null())
        return True

    def _stored(self, condition: str, inputs: dict[str, pa.Table]) -> pa.Table:
        schema = self._old.schema
        sql = f"SELECT {identifiers(schema.names)} FROM {identifier(self._stream.stored_name)} WHERE {condition}"
        return conform(self._services.storage.query(sql, inputs), schema)

    def _change_released(self, which: Int64s, numbers: pa.ChunkedArray) -> None:
        def with_numbers(rows: pa.Table) -> pa.Table:
            return in_order_of_cqseq(rows.take(which).drop_columns(CQSEQ.name).append_column(CQSEQ.name, numbers))

        removed, writer, table = with_numbers(self._old), self._services.writer, self._stream.stored_name
        added = removed.slice(0, 0) if self._new is None else with_numbers(self._new)
        condition, inputs = numbers_among(CQSEQ.name, instants(numbers), SUPPLIED)
        with self._node.leaving_gaps():
            writer.delete(table, condition, inputs.get(SUPPLIED))
            writer.append(table, added)
        self._node.note_corrected(Revision(removed, added, distinct(places_of(removed, self._stream)), NONE, True))

    def _change_waiting(self, around: pa.Table, at: Int64s, which: Int64s, during: str) -> None:
        """Rows of one time are released as they arrived, so all that wait `during` these times are written again."""
        stream, clock, order = self._stream, self._node.clock, np.arange(len(around))
        if self._new is None:
            rows = around.take(np.delete(order, at))
        else:
            order[at] = len(around) + which
            rows = pa.concat_tables([around, self._new]).take(order)
        rows = rows.filter(rows[CQSEQ.name].is_null())
        self._services.writer.delete(stream.stored_name, f"cqseq IS NULL AND {during}")
        self._services.writer.append(stream.stored_name, rows)
        waiting, changed = clock.waiting_rows(), instants(around[stream.time_column])
        times = instants(waiting[stream.time_column])
        others = waiting.filter(pa.array((times < changed.min()) | (times > changed.max())))
        clock.restore_waiting(pa.concat_tables([others, rows.drop_columns(CQSEQ.name)]).sort_by(stream.time_column))


def _codes(left: pa.Table, right: pa.Table) -> list[Int64s]:
    """Number the rows of both, such that only those which are alike get the same number."""
    both = pa.concat_tables([left, right])
    return np.split(encode(both.columns, len(both)).rows.sorted().ranks, [len(left)])


def _find(wanted: pa.Table, rows: pa.Table) -> Int64s:
    """Return where each wanted row is, or -1. The second of two that are alike is at the second such place."""
    own, theirs = _codes(wanted, rows)
    own_order, their_order = stable_order(own), stable_order(theirs)
    own, theirs = own[own_order], np.append(theirs[their_order], np.iinfo(np.int64).max)
    at = np.minimum(np.searchsorted(theirs, own) + np.arange(len(own)) - run_starts(own), len(rows))
    return np.where(theirs[at] == own, np.append(their_order, -1)[at], -1)[inverse(own_order)]
