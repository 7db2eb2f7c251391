"""One active table in the shared plan: storing its query's results, and passing on its changes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.catalog.stored import add_column_sql
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.relational.table_changes import CHANGE_FIELDS
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Ticks
from tailrace.engine.ticks.query import Emitted
from tailrace.model.definitions import CQSEQ, ActiveTable, arrow_schema
from tailrace.model.times import EARLIEST, NO_TIME, Int64s
from tailrace.plan.plans import CAUSE, GONE, KEY, ORDER
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Causes, Offset, Services
from tailrace.runtime.storage.database import Progress, among, log_name
from tailrace.runtime.storage.writer import SUPPLIED
from tailrace.state.arrays import NONE, beside, run_starts, spread, stable_order
from tailrace.state.delta import Delta
from tailrace.state.keyed_rows import KeyedRows, last_by_key
from tailrace.state.ranges import NO_RANGES, Ranges


class TableSink(FollowedTable):
    """Fills an active table. Queries that read it as of their ticks are `followers`, and get each tick's changes.

    A REPLACE table keeps no past, so it logs those while a follower's recovery would need them.
    Views and subscribers get only the net `changes` of each run, as they do from any table.
    """

    table: ActiveTable

    def __init__(self, table: ActiveTable, services: Services, node: str, progress: Progress) -> None:
        super().__init__(table, services, node, progress)
        self.followers = 0
        self.clock: int | None = progress.get("clock")
        self.log = log_name(node) if progress.get("is_logged") else None
        self.expired_before: int | None = None
        """While it `is_followed`: the cutoff that its retention has last acted on."""
        self.began: dict[str, Offset] = progress.get("began", {})
        """Where its streams stood when it was made, by their oids."""
        self._logged: int = progress.get("logged", 0)
        self._writer = services.writer
        self._no_changes = pa.schema([*arrow_schema(table.columns), *CHANGE_FIELDS]).empty_table()
        self._changes: list[pa.Table] = []
        self._keys = numbered(NONE)
        """The keys to remove when a tick replaces the whole table."""
        self.fed_before = self.fed
        self._held: KeyedRows | None = None
        """The rows of a REPLACE table that `is_followed`. Its query names only the keys of those that go."""
        self.rows_before: Callable[[int, int], pa.Table | None] = lambda *_: None
        """Given a tick's ORDER and CAUSE: the rows that a REPLACE table had before it, if its query can tell."""

    @property
    def every_tick(self) -> bool:
        return not self.table.replace or self.followers > 0

    @property
    def fed(self) -> Offset:
        return Offset(self._logged, self.clock)

    def progress(self) -> Progress:
        own = {"clock": self.clock, "is_logged": bool(self.log), "logged": self._logged, "began": self.began}
        return super().progress() | own

    def start_afresh(self) -> None:
        super().start_afresh()
        self.clock = self.expired_before = None
        self.began = {}

    def follow(self) -> None:
        super().follow()
        if self.table.replace:
            self._held = KeyedRows(self._schema.insert(0, pa.field(KEY, pa.binary())), self._services.spill_files)
            self._held.replace(None, self._services.storage.contents(self.table))

    def unfollow(self) -> None:
        super().unfollow()
        self._held = None

    def note_removed(self, rows: pa.Table) -> None:
        """The writer has been told to delete these rows, which of a REPLACE table are all."""
        if self._held is None:
            self.note_written(rows, np.full(len(rows), -1))
        else:
            self.note_written(*self._held.replace(None, rows.slice(0, 0).append_column(KEY, numbered(NONE))))

    def note_replaced_at_once(self, rows: pa.Table) -> None:
        """The writer has made these a REPLACE table's rows, between two ticks."""
        if self.followers:
            zero, marks = np.zeros(1, np.int64), {ORDER: np.array([NO_TIME]), CAUSE: np.zeros(1, np.int64)}
            whole = self._emptying() + Delta(rows, np.zeros(len(rows), np.int64))
            self._publish(whole, Ticks(zero, zero, zero, marks))
        self._keys = rows[KEY]
        self._note_replaced(None, rows)

    def set_logged(self, is_logged: bool) -> None:
        table = log_name(self.node or "")
        self.log = table if is_logged else None
        if is_logged:
            self._writer.create(table, self._with_numbers(self._no_changes))
        else:
            self._writer.drop(table)

    def emit(self, emitted: Emitted) -> None:
        if not self.table.replace:
            rows = _with_ticks(emitted.delta, emitted.ticks)
            self._writer.append(self.table.stored_name, rows)
            self.note_written(rows)
            if self.followers:
                self._changes.append(rows)
        elif emitted.delta.counts is None:
            self._replace_all(emitted.delta, emitted.ticks)
        else:
            self._update(emitted)

    def frozen(self, ticks: Ranges, order_shift: int = 0) -> Ranges:
        if self.table.replace or not ticks:
            return NO_RANGES
        orders = Ranges(2 * ticks.lows + order_shift, 2 * ticks.highs + order_shift)
        edited = self._services.edits.reserve(self.table.oid, orders)
        return Ranges.of((edited.lows - order_shift + 1) // 2, (edited.highs - order_shift) // 2)

    def withdraw(self, ticks: Ranges, order_shift: int, causes: Causes) -> None:
        name, orders = self.table.stored_name, Ranges(2 * ticks.lows + order_shift, 2 * ticks.highs + order_shift)
        for condition in among(identifier(ORDER), orders):
            if self.is_followed:
                sql = f"SELECT {identifiers(self._schema.names)} FROM {identifier(name)} WHERE {condition}"
                self.note_removed(self._writer.query(name, sql))
            self._writer.delete(name, condition)

    def restate(self, emitted: Emitted) -> None:
        self._writer.append(self.table.stored_name, rows := _with_ticks(emitted.delta, emitted.ticks))
        self.note_written(rows)

    def advance(self, clock: int) -> None:
        self.clock = clock

    def run(self) -> None:
        super().run()
        changes, self._changes = pa.concat_tables(self._changes) if self._changes else self._no_changes, []
        self.latest = None if self.clock is None else Release(changes, NONE, self.clock, None)
        if self.log:
            self._writer.append(self.log, self._with_numbers(changes))
            self._logged += len(changes)

    def again(self, after: Offset, last: int, clock: int | None, columns: list[str] | None = None) -> Release:
        changes = self._logged_rows(self._with_numbers(self._no_changes).schema, after.rows, last)
        known = next((each for each in (clock, after.clock) if each is not None), EARLIEST)
        return Release(changes, NONE, known, None, replayed=True)

    def as_it_stands(self) -> Release:
        """Return a REPLACE table's committed rows, as changes that sort before every tick."""
        if not self.table.replace:
            return self.with_no_rows()
        self._keys = (rows := self._contents())[KEY]
        return self._before_every_tick(rows)

    def as_of(self, order: int, cause: int) -> Release:
        """The same with the rows that a past tick saw, where those are known."""
        if not self.table.replace:
            return self.with_no_rows()
        rows = self.rows_before(order, cause)
        return self._before_every_tick(self._contents() if rows is None else rows)

    def with_no_rows(self) -> Release:
        return Release(self._no_changes, NONE, EARLIEST if self.clock is None else self.clock, None)

    def widen(self, table: ActiveTable) -> None:
        """Take a definition that may have more columns at the end."""
        added, self.table = table.columns[len(self.table.columns) :], table
        for column in added:
            place, field = self._no_changes.num_columns - len(CHANGE_FIELDS), arrow_schema([column]).field(0)
            self._no_changes = self._no_changes.schema.insert(place, field).empty_table()
            if self.log:
                self._writer.execute(self.log, add_column_sql(self.log, column))

    def _contents(self) -> pa.Table:
        return self._services.storage.contents(self.table)

    def _before_every_tick(self, rows: pa.Table) -> Release:
        zeros = np.zeros(len(rows), np.int64)
        marks = pa.table({GONE: zeros.astype(bool), ORDER: zeros + NO_TIME, CAUSE: zeros})
        return replace(self.with_no_rows(), rows=beside(rows, marks))

    def _with_numbers(self, changes: pa.Table) -> pa.Table:
        return changes.append_column(CQSEQ.name, pa.array(np.arange(len(changes)) + self._logged + 1))

    def _replace_all(self, relations: Delta[pa.Table], ticks: Ticks) -> None:
        """A whole relation's rows are keyed by their number in it."""
        at = relations.at
        rows = relations.rows.append_column(KEY, numbered(np.arange(len(at)) - run_starts(at)))
        if self.followers:
            sizes = np.bincount(at, minlength=len(ticks))
            fewer = np.maximum(sizes[:-1] - sizes[1:], 0)
            removals = self._removing(numbered(spread(sizes[1:], fewer)), np.repeat(np.arange(1, len(ticks)), fewer))
            self._publish(self._emptying() + removals + Delta(rows, at), ticks)
        rows = rows.slice(int(np.searchsorted(at, len(ticks) - 1)))
        self._writer.delete(self.table.stored_name)
        self._writer.append(self.table.stored_name, rows)
        self._keys = rows[KEY]
        self._note_replaced(None, rows)

    def _update(self, emitted: Emitted) -> None:
        name, delta = self.table.stored_name, emitted.delta
        if self.followers:
            self._publish(self._emptying() + delta if emitted.afresh else delta, emitted.ticks)
        keys, rows = last_by_key(delta, KEY)
        if emitted.afresh:
            self._writer.delete(name)
            self._keys = numbered(NONE)
        elif (delta.signs < 0).any():
            self._writer.delete(name, f"{identifier(KEY)} IN (FROM {identifier(SUPPLIED)})", pa.table({KEY: keys}))
        self._writer.append(name, rows)
        self._note_replaced(None if emitted.afresh else keys, rows)

    def _note_replaced(self, keys: pa.Array | None, rows: pa.Table) -> None:
        if self._held is not None:
            self.note_written(*self._held.replace(keys, rows))

    def _emptying(self) -> Delta[pa.Table]:
        return self._removing(self._keys, np.zeros(len(self._keys), np.int64))

    def _removing(self, keys: pa.ChunkedArray, at: Int64s) -> Delta[pa.Table]:
        """A row is removed by its key, so its columns may be blank."""
        schema = arrow_schema(self.table.columns)
        blanks = pa.table([pa.nulls(len(keys), field.type) for field in schema], schema=schema)
        return Delta.removing(blanks.append_column(KEY, keys.cast(pa.binary())), at)

    def _publish(self, delta: Delta[pa.Table], ticks: Ticks) -> None:
        self._changes.append(_with_ticks(delta[stable_order(delta.at)], ticks))


def _with_ticks(delta: Delta[pa.Table], ticks: Ticks) -> pa.Table:
    """Return a delta as it is stored: with the sign of each count, if it has any, and where each tick sorts."""
    signs = {} if delta.counts is None else {GONE: delta.counts < 0}
    return beside(delta.rows, pa.table(signs | {mark: ticks.marks[mark][delta.at] for mark in (ORDER, CAUSE)}))


def numbered(numbers: Int64s) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array(numbers).view(pa.binary(8)).cast(pa.binary())])
