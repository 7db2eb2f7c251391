"""A relation's changes as a stream in the shared plan: for CHANGES(name), and for each of its sinks.

The stream lasts through a crash. What it releases is committed together with the relation's own progress, so
recovery gives it each change exactly once.
"""

import numpy as np
import pyarrow as pa

from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.circuit.batch import consolidate
from tailrace.ipc.spool import LIMIT_BYTES
from tailrace.model.changes import ChangeStream
from tailrace.model.definitions import CQDIFF, CQSEQ, SinkConnector
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.runtime.nodes.sources import Services, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import Progress
from tailrace.state.arrays import Mask
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import encode


class ChangeNode(StreamNode):
    """It ignores changes until it `is_live`, since a transaction that began before it would give only some."""

    stream: ChangeStream

    def __init__(self, stream: ChangeStream, source: Source, services: Services, progress: Progress) -> None:
        super().__init__(stream, services, str(stream.oid), progress, led=False)
        self.inputs = [source]
        self.is_live: bool = progress.get("is_live", False)
        self._own_failure = self.failure if progress.get("has_overflowed") else None
        if not self.lasts:
            self.set_lasting(True)
            self.advance(wall_clock())

    @property
    def is_behind(self) -> bool:
        return not self.is_live

    @property
    def can_begin(self) -> bool:
        return not (self.is_live or self.inputs[0].is_behind)

    def progress(self) -> Progress:
        return super().progress() | {"is_live": self.is_live, "has_overflowed": bool(self._own_failure)}

    def begin(self) -> None:
        """All that its relation has had must be committed."""
        self.is_live = True

    def run(self) -> None:
        [source] = self.inputs
        if self.is_live and source.changes and not self._own_failure:
            try:
                self._take_changes(source.changes)
            except SqlError as error:
                self._own_failure = error
                self._services.journal.failed(str(self.stream.name), None, error)
        self.failure = self._own_failure or source.failure
        super().run()

    def _take_changes(self, changes: Delta[pa.Table]) -> None:
        rows = changes.rows.select([column.name for column in self.stream.shown])
        shown = Delta(rows, changes.at, changes.counts)
        # What differs only in columns that were added later is no change to this stream.
        if len(shown := consolidate(shown) if rows.num_columns < changes.rows.num_columns else shown):
            names = [column.name for column in self.stream.sent_columns]
            self._accept(pa.table(self._columns(*one_for_each_copy(shown)), names), None, wall_clock())

    def _columns(self, rows: pa.Table, signs: pa.Array) -> list[pa.Array]:
        return [*rows.columns, signs]


class SinkNode(ChangeNode):
    """A sink's own stream. It begins with the rows that the relation has."""

    def __init__(
        self, sink: SinkConnector, stream: ChangeStream, source: Source, services: Services, progress: Progress
    ) -> None:
        super().__init__(stream, source, services, progress)
        self._sink = sink

    @property
    def wall_offset(self) -> None:
        """No window waits for its clock."""

    def begin(self) -> None:
        super().begin()
        table, backlog = self.stream.of.stored_name, self.backlogs[self._sink.oid]
        shown = identifiers(column.name for column in self.stream.shown)
        names = identifiers(column.name for column in (*self.stream.columns, CQSEQ))
        rows = f"SELECT 1, {shown}, false, now(), row_number() OVER () FROM {identifier(table)}"
        self._writer.execute(own := self._sink.backlog_table, f"INSERT INTO {identifier(own)} ({names}) {rows}")
        self.clock.state.accepted = self.clock.state.released = count = self._services.storage.count(table, "true")
        backlog.note_stored(count)

    def _columns(self, rows: pa.Table, signs: pa.Array) -> list[pa.Array]:
        removes, key = signs.to_numpy() < 0, self._sink.key
        replaced = np.zeros_like(removes) if key is None else removes & _recurs(rows.select(key), len(rows))
        return [signs, *rows.columns, pa.array(replaced)]


def _recurs(keys: pa.Table, count: int) -> Mask:
    """Return which rows have a key that another has too."""
    if not keys.num_columns:
        return np.full(count, count > 1)
    order, is_new = encode(keys.columns, count).rows.sorted(np.arange(count))
    recurs = np.empty(count, bool)
    recurs[order] = ~is_new | np.append(~is_new[1:], False)
    return recurs


def one_for_each_copy(changes: Delta[pa.Table]) -> tuple[pa.Table, pa.Array]:
    """Return the rows, with all removals first, and the cqdiff of each."""
    rows, counts = changes.rows, changes.signs
    if not (counts == 1).all():
        copies = np.abs(counts)
        # A join can give one row a count far beyond what would fit in memory.
        if (copies - 1).sum(dtype=float) * (rows.nbytes / len(rows) + 8) > LIMIT_BYTES:
            message = f"with a row for each copy, one commit's changes are larger than {format_size(LIMIT_BYTES)}"
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Use DISTINCT, or count the copies with GROUP BY.")
        order = np.argsort(counts > 0, kind="stable")
        which = np.repeat(order, copies[order])
        rows, counts = rows.take(which), np.sign(counts)[which]
    return rows, pa.array(counts, CQDIFF.type.arrow)
