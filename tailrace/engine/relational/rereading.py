"""OVER along a stream, where partial aggregates will not do: the frames' rows are kept, and read again for new rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import Connection, conform
from tailrace.engine.halving import parts_and_errors
from tailrace.engine.relational.stragglers import Partitions
from tailrace.engine.ticks.projection import project
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.plan.plans import KEY, ROWS
from tailrace.plan.rereads import INSTANT, IS_NEW, TURN, Reread
from tailrace.state.arrays import scattered
from tailrace.state.stateful import Stateful, stored

# One row's value can be as large as its frame, so a call takes as many rows as the last call's values allow.
_CALL_BYTES = 16 << 20
_FIRST_CALL_ROWS = 64
_COPYING_CALL_ROWS = 512

Failures = dict[int, SqlError]


class Rereader(Stateful):
    """`kept` are the rows that a later frame may hold. Each key's are in stream order."""

    STATE = stored("kept")

    def __init__(self, spec: Reread, database: Connection, max_bytes: int) -> None:
        self._spec, self._database, self._max_bytes = spec, database, max_bytes
        self._value = arrow_schema([spec.value])
        self._call_rows = _FIRST_CALL_ROWS
        marks = [pa.field(KEY, pa.binary()), pa.field(INSTANT, pa.int64())]
        self.kept = pa.schema([*arrow_schema([*spec.columns, CQSEQ]), *marks]).empty_table()

    @property
    def is_by_time(self) -> bool:
        return self._spec.reach is not None

    def partitions(self, rows: pa.Table) -> Partitions:
        keyed = project(self._database, self._spec.key_sql, rows.select(self.kept.column_names[:-2]))
        keys = keyed.rows.column(0).cast(pa.binary())
        by_key = self.kept.group_by(KEY, use_threads=False).aggregate([(INSTANT, "max")])
        found = pc.fill_null(pc.index_in(keys, by_key[KEY].combine_chunks()), -1).to_numpy()
        return Partitions(keyed.kept, keys, np.append(instants(by_key[f"{INSTANT}_max"]), NO_TIME)[found])

    def appended(self, rows: pa.Table, times: Int64s, floor: int) -> tuple[pa.Table, Failures]:
        """Return each row's value. A row whose own arguments fail is in no frame. No later row is before `floor`."""
        rows = rows.select(self.kept.column_names[:-2])
        keyed = project(self._database, self._spec.key_sql, rows)
        failures = dict(zip(keyed.failed.tolist(), keyed.errors, strict=True))
        marks = [keyed.rows.column(0), pa.array(times[keyed.kept])]
        new = pa.Table.from_arrays([*rows.take(keyed.kept).columns, *marks], schema=self.kept.schema)
        parts, done, size = [self._value.empty_table()], 0, 0
        while done < len(new):
            some = new.slice(done, self._next_call_rows())
            parts.append(self._add(some, keyed.kept[done : done + len(some)], failures))
            done, size = done + len(some), size + parts[-1].nbytes
            if size > self._max_bytes:
                message = "the values of OVER for one batch have outgrown max_state"
                raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Give it a shorter frame.")
            fitting = len(some) * _CALL_BYTES // max(parts[-1].nbytes, 1)
            self._call_rows = max(1, min(fitting, max(self._call_rows, 4 * len(some))))
        if self._spec.reach is not None:
            self.kept = self.kept.filter(pc.greater_equal(self.kept[INSTANT], floor - self._spec.reach))
        return scattered(pa.concat_tables(parts), keyed.kept, len(rows)), failures

    def _next_call_rows(self) -> int:
        if not self._spec.copies_frames:
            return self._call_rows
        longest_frame = pc.max(pc.value_counts(self.kept[KEY]).field("counts")).as_py() or 0
        return max(1, min(self._call_rows, _COPYING_CALL_ROWS**2 // max(longest_frame, _COPYING_CALL_ROWS)))

    def _add(self, new: pa.Table, indexes: Int64s, failures: Failures) -> pa.Table:
        is_touched = pc.is_in(self.kept[KEY], new[KEY].combine_chunks())
        rows = pa.concat_tables([self.kept.filter(is_touched), new])
        # Rows that are read from an archive come by their times, so their cqseq may fall.
        rows = rows.append_column(TURN, pa.array(np.arange(len(rows))))
        values = self._evaluate(rows, indexes, failures)
        if self._spec.keep_sql:
            rows = rows.filter(self._database.query_again(self._spec.keep_sql, {ROWS: rows}).column(0))
        self.kept = pa.concat_tables(
            [self.kept.filter(pc.invert(is_touched)), rows.drop_columns(TURN)]
        ).combine_chunks()
        return values

    def _evaluate(self, rows: pa.Table, indexes: Int64s, failures: Failures) -> pa.Table:
        """The last of the rows are the batch's `indexes`."""
        old = len(rows) - len(indexes)

        def values(start: int, end: int) -> pa.Table:
            marked = rows.slice(0, old + end).append_column(IS_NEW, pa.array(np.arange(old + end) >= old + start))
            return conform(self._database.query_again(self._spec.value_sql, {ROWS: marked}), self._value)

        parts, errors = parts_and_errors(values, len(indexes))
        failures |= {int(indexes[item]): error for item, error in errors.items()}
        found = pa.concat_tables(parts or [self._value.empty_table()])
        return scattered(found, np.delete(np.arange(len(indexes)), list(errors)), len(indexes)) if errors else found
