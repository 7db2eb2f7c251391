"""The rows that a sink has yet to deliver, and the runs that number them.

    cqseq    1 ....... position ............ stored ............ released
                       |<---- in the table ---->|
                                     |<------- in memory ------->|

The table is a raw stream's archive, or else one of the sink's own, since a derived stream's archive is revised. That
gets each row at once if the stream lasts through a crash, and otherwise only what outgrows memory or is left at a clean
stop. The numbers have gaps: for rows that were deleted, and for those of revised ticks, which no sink gets.

A restore takes a stream's numbers back, so a cqseq alone does not say which row is meant. Each start of the runtime
therefore begins a new *run*, and a row belongs for good to the run in which it was released.
"""

import uuid
from collections import deque
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.duck.quoting import identifier, identifiers
from tailrace.model.connectors import Position, columns_of
from tailrace.model.definitions import CQSEQ, SinkConnector, Stream, arrow_schema
from tailrace.model.times import instants
from tailrace.runtime.nodes.sources import Offset, Services

_MEMORY_BYTES = 32 << 20
# What a small table costs in memory beyond its data.
_TABLE_OVERHEAD = 2048
_BATCH_BYTES = 32 << 20
_FIRST_READ_ROWS, _MOST_READ_ROWS = 16, 65_536


class Run(NamedTuple):
    after: int
    """The last cqseq before it."""
    name: str


class Backlog:
    def __init__(self, sink: SinkConnector, stream: Stream, delivered: Offset, services: Services) -> None:
        self.sink = sink
        self.delivered = delivered
        self._runs = [_new_run(delivered.rows)]
        self._services = services
        self.reads_archive = stream.archived and stream.derivation is None
        self._table = stream.stored_name if self.reads_archive else sink.backlog_table
        self._schema = arrow_schema([*columns_of(sink, stream), CQSEQ])
        self._recent: deque[pa.Table] = deque()
        self._recent_bytes = self._recent_rows = 0
        self._stored = self._released = self._recent_after = delivered.rows
        """Memory has all the rows after the last of these."""
        self._read_rows = _FIRST_READ_ROWS

    @property
    def size(self) -> int:
        """It is too large by any gaps among the rows that only the table has."""
        passed = _up_to(self._recent[0], self.delivered.rows) if self._recent else 0
        return max(0, self._recent_after - self.delivered.rows) + self._recent_rows - passed

    def has_rows_after(self, cqseq: int) -> bool:
        return cqseq < self._released

    @property
    def run(self) -> str:
        """That of the next row to deliver."""
        return self._runs[0].name

    def position(self) -> Position:
        cqseq, time = self.delivered
        shown = f"cqseq {cqseq}" if cqseq else None
        return {"run": self.run, "later_runs": self._runs[1:], "cqseq": cqseq, "time": time, "shown": shown}

    def create(self) -> None:
        if not self.reads_archive:
            self._services.writer.create(self._table, self._schema.empty_table())

    def fill_from(self, archive: str) -> None:
        """Copy the rows that it has yet to deliver into its new table."""
        rows = (
            f"SELECT {identifiers(self._schema.names)} FROM {identifier(archive)} WHERE cqseq > {self.delivered.rows}"
        )
        self._services.writer.execute(self._table, f"INSERT INTO {identifier(self._table)} {rows}")

    def resume(self, position: Position) -> None:
        """Go back to a stored position."""
        earlier = [Run(0, position["run"]), *(Run(*each) for each in position.get("later_runs", ()))]
        self._runs = [*(run for run in earlier if run.after < self._released), *self._runs]
        self._move(Offset(position["cqseq"], position["time"]))

    def start_afresh(self) -> None:
        self.create()
        self._stored = self._released = 0
        self._runs, self.delivered = [_new_run(0)], Offset(0, None)
        self.forget_recent()

    def add(self, rows: pa.Table, lasts: bool) -> None:
        """Take the stream's next released rows."""
        if not len(rows):
            return
        if self._recent_bytes > _MEMORY_BYTES:
            self.store()
            self.forget_recent()
        self._recent.append(rows := rows.select(self._schema.names))
        self._recent_bytes += _cost(rows)
        self._recent_rows += len(rows)
        self._released = _last(rows)
        if lasts:
            self.store()

    def note_stored(self, count: int) -> None:
        """Its first rows have been put straight into its table."""
        self._stored = self._released = self._recent_after = count

    def store(self) -> None:
        if not self.reads_archive:
            self._services.writer.append(self._table, self._in_memory(self._stored, self._released))
        self._stored = self._released

    def forget_recent(self) -> None:
        """From now on, read from the table all that is stored so far."""
        self._recent.clear()
        self._recent_bytes, self._recent_rows, self._recent_after = 0, 0, self._released

    def next_rows(self, most: int) -> pa.Table:
        """Return up to so many, all of one run. There must be no changes since the writer's last mark."""
        while self.size:
            after, run_end = self.delivered.rows, self._runs[1].after if self._runs[1:] else self._released
            last = min(after + most, run_end)
            if after >= self._recent_after:
                rows = self._in_memory(after, last)
            else:
                rows = self._in_table(after, last := min(last, self._stored))
            if len(rows):
                return rows
            # This is a gap, or a crash took the end of this run, which recovery has reported.
            self._move(Offset(self._end_of_gap(last), self.delivered.clock))
        return self._schema.empty_table()

    def acknowledge(self, delivered: Offset) -> None:
        if not self.reads_archive and self.delivered.rows < self._stored:
            self._services.writer.delete(self._table, f"{identifier(CQSEQ.name)} <= {delivered.rows}")
        self._move(delivered)

    def _move(self, delivered: Offset) -> None:
        self.delivered, self._stored = delivered, max(self._stored, delivered.rows)
        while self._runs[1:] and self._runs[1].after <= delivered.rows:
            del self._runs[0]
        while self._recent and _last(self._recent[0]) <= delivered.rows:
            self._recent_rows -= len(self._recent[0])
            self._recent_bytes -= _cost(self._recent.popleft())

    def _end_of_gap(self, cqseq: int) -> int:
        """Return the number before that of the first row after this one."""
        if cqseq >= self._recent_after:
            rows = next((each for each in self._recent if _last(each) > cqseq), None)
            return self._released if rows is None else int(rows[CQSEQ.name][_up_to(rows, cqseq)].as_py()) - 1
        sql = f"SELECT min(cqseq) - 1 FROM {identifier(self._table)} WHERE cqseq > {cqseq}"
        [end] = self._services.writer.query(self._table, sql).column(0).to_pylist()
        return self._recent_after if end is None else min(int(end), self._recent_after)

    def _in_memory(self, after: int, last: int) -> pa.Table:
        parts = []
        for rows in reversed(self._recent):
            if _last(rows) <= after:
                break
            if _first(rows) <= last:
                parts.append(rows[_up_to(rows, after) : _up_to(rows, last)])
        return pa.concat_tables(reversed(parts)) if parts else self._schema.empty_table()

    def _in_table(self, after: int, last: int) -> pa.Table:
        """Stop at about _BATCH_BYTES. The rows' width is not known beforehand, so each read is sized by the last."""
        parts, size = [self._schema.empty_table()], 0
        while after < last and size < _BATCH_BYTES:
            end = min(last, after + self._read_rows)
            parts.append(rows := self._services.stored_rows(self._table, self._schema, after, end))
            after, size = end, size + rows.nbytes
            fitting = len(rows) * _BATCH_BYTES // (2 * rows.nbytes) if rows.nbytes else _MOST_READ_ROWS
            self._read_rows = max(1, min(fitting, 4 * self._read_rows, _MOST_READ_ROWS))
        return pa.concat_tables(parts)


def _new_run(after: int) -> Run:
    return Run(after, uuid.uuid4().hex)


def _first(rows: pa.Table) -> int:
    return int(rows[CQSEQ.name][0].as_py())


def _last(rows: pa.Table) -> int:
    return int(rows[CQSEQ.name][-1].as_py())


def _up_to(rows: pa.Table, cqseq: int) -> int:
    return int(np.searchsorted(instants(rows[CQSEQ.name]), cqseq, "right"))


def _cost(rows: pa.Table) -> int:
    return int(rows.nbytes) + _TABLE_OVERHEAD
