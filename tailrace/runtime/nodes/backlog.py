"""The rows that a sink has yet to deliver, and the runs that number them.

    cqseq    1 ....... position ............ stored ............ released
                       |<---- in the table ---->|
                                     |<------- in memory ------->|

The table is the stream's archive, or else one of the sink's own. That gets each row at once if the stream lasts through
a crash, and otherwise only what outgrows memory or is left at a clean stop.

A restore takes a stream's numbers back, so a cqseq alone does not say which row is meant. Each start of the runtime
therefore begins a new *run*, and a row belongs for good to the run in which it was released.
"""

import uuid
from collections import deque
from typing import NamedTuple

import pyarrow as pa

from tailrace.duck.quoting import identifier
from tailrace.model.connectors import Position, columns_of
from tailrace.model.definitions import CQSEQ, SinkConnector, Stream, arrow_schema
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
        self._is_archived = stream.archived
        self._table = stream.stored_name if stream.archived else sink.backlog_table
        self._schema = arrow_schema([*columns_of(sink, stream), CQSEQ])
        self._recent: deque[pa.Table] = deque()
        self._recent_bytes = 0
        self._stored = self._released = delivered.rows
        self._read_rows = _FIRST_READ_ROWS

    @property
    def size(self) -> int:
        return self._released - self.delivered.rows

    @property
    def run(self) -> str:
        """That of the next row to deliver."""
        return self._runs[0].name

    def position(self) -> Position:
        cqseq, time = self.delivered
        shown = f"cqseq {cqseq}" if cqseq else None
        return {"run": self.run, "later_runs": self._runs[1:], "cqseq": cqseq, "time": time, "shown": shown}

    def create(self) -> None:
        if not self._is_archived:
            self._services.writer.create(self._table, self._schema.empty_table())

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
        self._released += len(rows)
        if lasts:
            self.store()

    def note_stored(self, count: int) -> None:
        """Its first rows have been put straight into its table."""
        self._stored = self._released = count

    def store(self) -> None:
        if not self._is_archived:
            self._services.writer.append(self._table, self._in_memory(self._stored, self._released))
        self._stored = self._released

    def next_rows(self, most: int) -> pa.Table:
        """Return up to so many, all of one run. There must be no changes since the writer's last mark."""
        while self.size:
            after, run_end = self.delivered.rows, self._runs[1].after if self._runs[1:] else self._released
            last = min(after + most, run_end)
            if self._recent and after >= _first(self._recent[0]) - 1:
                return self._in_memory(after, last)
            if len(rows := self._in_table(after, min(last, self._stored))):
                return rows
            # A crash took the end of this run, which recovery has reported.
            self._move(Offset(last, self.delivered.clock))
        return self._schema.empty_table()

    def acknowledge(self, delivered: Offset) -> None:
        if not self._is_archived and self.delivered.rows < self._stored:
            self._services.writer.delete(self._table, f"{identifier(CQSEQ.name)} <= {delivered.rows}")
        self._move(delivered)

    def _move(self, delivered: Offset) -> None:
        self.delivered, self._stored = delivered, max(self._stored, delivered.rows)
        while self._runs[1:] and self._runs[1].after <= delivered.rows:
            del self._runs[0]
        while self._recent and _first(self._recent[0]) + len(self._recent[0]) - 1 <= delivered.rows:
            self._recent_bytes -= _cost(self._recent.popleft())

    def _in_memory(self, after: int, last: int) -> pa.Table:
        parts, end = [], self._released
        for rows in reversed(self._recent):
            if end <= after:
                break
            end -= len(rows)
            if end < last:
                parts.append(rows[max(0, after - end) : last - end])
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

    def forget_recent(self) -> None:
        self._recent.clear()
        self._recent_bytes = 0


def _new_run(after: int) -> Run:
    return Run(after, uuid.uuid4().hex)


def _first(rows: pa.Table) -> int:
    return int(rows[CQSEQ.name][0].as_py())


def _cost(rows: pa.Table) -> int:
    return int(rows.nbytes) + _TABLE_OVERHEAD
