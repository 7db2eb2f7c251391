"""Where a query's results go: to a reader's channel, or into an active table."""

from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.duck.quoting import identifier
from tailrace.engine.relational.table_changes import CHANGE_FIELDS
from tailrace.engine.streams.clock import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import ByKey, Emitted
from tailrace.ipc.link import Link
from tailrace.ipc.messages import CaughtUp, Ended, Results, Warned
from tailrace.ipc.spool import LIMIT_BYTES, MEMORY_BYTES
from tailrace.model.definitions import CQSEQ, ActiveTable, arrow_schema
from tailrace.model.errors import SqlError, warning
from tailrace.model.times import EARLIEST, NO_TIME, Int64s, format_instant
from tailrace.plan.plans import CAUSE, GONE, KEY, ORDER
from tailrace.runtime.nodes.outbox import Outbox
from tailrace.runtime.nodes.sources import Offset, Services, Sink, Source
from tailrace.runtime.storage.database import Progress, log_name
from tailrace.runtime.storage.writer import SUPPLIED
from tailrace.state.arrays import NONE, run_starts, spread, stable_order


class ChannelSink(Sink):
    def __init__(self, link: Link, channel: int, outbox: Outbox) -> None:
        self._send = partial(outbox.send, link)
        self._channel = channel
        self.queued = (0, MEMORY_BYTES + LIMIT_BYTES)
        """As its reader's process last said: the bytes that wait there, and how many can."""

    def emit(self, emitted: Emitted) -> None:
        if emitted.rows.num_rows:
            self._send(Results(self._channel, emitted.rows, int(emitted.ticks.ends[-1])))

    def warn(self, failed: Failed) -> None:
        message = f"the tick at {format_instant(failed.tick)} was skipped: {failed.error.message}"
        self._send(Warned(self._channel, warning(message, failed.error.state)))

    def caught_up(self) -> None:
        self._send(CaughtUp(self._channel))

    def end(self, error: SqlError | None) -> None:
        self._send(Ended(self._channel, error))


class TableSink(Source):
    """Fills an active table. Queries that read it as of their ticks are `followers`, and get its changes too.

    A REPLACE table keeps no past, so it logs its changes while a follower's recovery would need them.
    """

    def __init__(self, table: ActiveTable, services: Services, node: str, progress: Progress) -> None:
        super().__init__(services, node, progress)
        self.table = table
        self.followers = 0
        self.clock: int | None = progress.get("clock")
        self.is_logged: bool = progress.get("is_logged", False)
        self._logged: int = progress.get("logged", 0)
        self._writer = services.writer
        self._no_changes = pa.schema([*arrow_schema(table.columns), *CHANGE_FIELDS]).empty_table()
        self._changes: list[pa.Table] = []
        self._keys = _numbered(NONE)
        """The keys to remove when a tick replaces the whole table."""

    @property
    def every_tick(self) -> bool:
        return not self.table.replace or self.followers > 0

    @property
    def fed(self) -> Offset:
        return Offset(self._logged, self.clock)

    @property
    def log(self) -> str | None:
        return log_name(self.node) if self.is_logged and self.node else None

    def progress(self) -> Progress:
        return super().progress() | {"clock": self.clock, "is_logged": self.is_logged, "logged": self._logged}

    def start_afresh(self) -> None:
        super().start_afresh()
        self.clock = None

    def set_logged(self, is_logged: bool) -> None:
        self.is_logged, table = is_logged, log_name(self.node or "")
        if is_logged:
            self._writer.create(table, self._with_numbers(self._no_changes))
        else:
            self._writer.drop(table)

    def emit(self, emitted: Emitted) -> None:
        name, rows, marks = self.table.stored_name, emitted.rows, emitted.ticks.marks
        if not self.table.replace:
            for mark in (ORDER, CAUSE):
                rows = rows.append_column(mark, pa.array(marks[mark][emitted.at]))
            self._writer.append(name, rows)
            self._changes += [rows] * bool(self.followers)
            return
        by_key = emitted.by_key or self._as_keyed(emitted)
        rows = rows.append_column(KEY, by_key.keys.cast(pa.binary()))
        if self.followers:
            self._changes.append(self._in_order(rows, emitted, by_key))
        if emitted.by_key is None or by_key.afresh:
            self._writer.delete(name)
        elif len(by_key.removed):
            doomed = pa.table({KEY: by_key.removed})
            self._writer.delete(name, f"{identifier(KEY)} IN (FROM {identifier(SUPPLIED)})", doomed)
        if emitted.by_key is None:
            rows = rows.slice(int(np.searchsorted(emitted.at, len(emitted.ticks) - 1)))
        elif len(emitted.ticks) > 1:
            rows = rows.take(_surviving(rows[KEY], emitted.at, by_key))
        self._writer.append(name, rows)
        if emitted.by_key is None or by_key.afresh:
            self._keys = rows[KEY] if emitted.by_key is None else _numbered(NONE)

    def advance(self, clock: int) -> None:
        self.clock = clock

    def run(self) -> None:
        changes, self._changes = pa.concat_tables(self._changes) if self._changes else self._no_changes, []
        self.latest = None if self.clock is None else Release(changes, NONE, self.clock, None)
        if table := self.log:
            self._writer.append(table, self._with_numbers(changes))
            self._logged += len(changes)

    def again(self, after: Offset, last: int, clock: int | None, columns: list[str] | None = None) -> Release:
        changes = self._logged_rows(self._with_numbers(self._no_changes).schema, after.rows, last)
        known = next((each for each in (clock, after.clock) if each is not None), EARLIEST)
        return Release(changes, NONE, known, None, replayed=True)

    def as_it_stands(self) -> Release:
        """Return a REPLACE table's committed rows, as changes that sort before every tick."""
        changes = self._no_changes
        if self.table.replace:
            rows = self._services.storage.contents(self.table)
            self._keys, zeros = rows[KEY], np.zeros(len(rows), np.int64)
            changes = _with_marks(rows, zeros.astype(bool), zeros + NO_TIME, zeros)
        return Release(changes, NONE, EARLIEST if self.clock is None else self.clock, None)

    def _with_numbers(self, changes: pa.Table) -> pa.Table:
        return changes.append_column(CQSEQ.name, pa.array(np.arange(len(changes)) + self._logged + 1))

    def _as_keyed(self, emitted: Emitted) -> ByKey:
        """A whole relation's rows are keyed by their number in it."""
        counts = np.bincount(emitted.at, minlength=len(emitted.ticks))
        fewer = np.maximum(counts[:-1] - counts[1:], 0)
        keys = _numbered(np.arange(len(emitted.at)) - run_starts(emitted.at))
        return ByKey(
            keys, _numbered(spread(counts[1:], fewer)), np.repeat(np.arange(1, len(counts)), fewer), afresh=True
        )

    def _in_order(self, rows: pa.Table, emitted: Emitted, by_key: ByKey) -> pa.Table:
        """Within a tick, removals come first."""
        earlier = self._keys if by_key.afresh else _numbered(NONE)
        keys = pa.chunked_array([*earlier.chunks, *by_key.removed.cast(pa.binary()).chunks], pa.binary())
        blanks = [pa.nulls(len(keys), field.type) for field in rows.schema][:-1]
        at = np.concatenate((np.zeros(len(earlier), np.int64), by_key.removed_at, emitted.at))
        order = stable_order(at)
        changes = pa.concat_tables([pa.table([*blanks, keys], schema=rows.schema), rows]).take(order)
        return _with_marks(
            changes, order < len(keys), *(emitted.ticks.marks[mark][at[order]] for mark in (ORDER, CAUSE))
        )


def _surviving(keys: pa.ChunkedArray, at: Int64s, by_key: ByKey) -> Int64s:
    """Return the added rows that no later tick removed."""
    codes = pa.chunked_array([*keys.chunks, *by_key.removed.cast(pa.binary()).chunks], pa.binary()).combine_chunks()
    numbers = codes.dictionary_encode().indices.to_numpy()
    last_removed = np.full(len(numbers), -1)
    np.maximum.at(last_removed, numbers[len(keys) :], by_key.removed_at)
    return np.flatnonzero(at >= last_removed[numbers[: len(keys)]])


def _numbered(numbers: Int64s) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(numbers).view(pa.binary(8)).cast(pa.binary())])


def _with_marks(rows: pa.Table, *marks: object) -> pa.Table:
    for name, values in zip((GONE, ORDER, CAUSE), marks, strict=True):
        rows = rows.append_column(name, pa.array(values))
    return rows
