"""One input of a query: its rows are prepared, kept, moved by its window, and perhaps aggregated."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.aggregates.aggregator import FAULTY, Aggregator
from tailrace.engine.aggregates.frames import new_frames
from tailrace.engine.relational.rereading import Failures, Rereader
from tailrace.engine.relational.stragglers import Partitions, new_leeway
from tailrace.engine.streams.merger import ORDINAL
from tailrace.engine.streams.order import with_stream_order
from tailrace.engine.ticks.projection import project
from tailrace.engine.windows.calendar import shift
from tailrace.engine.windows.kinds import new_window
from tailrace.engine.windows.windows import PARTITION, TIME, Arrivals, Beat
from tailrace.model import types
from tailrace.model.definitions import Stream, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import NO_TIME, Int64s
from tailrace.plan.partials import RANK, Fold, Grouping
from tailrace.plan.plans import KEY, QueryPlan, Running
from tailrace.plan.windows import Landmark, LastRows, Range
from tailrace.state.arrays import NONE, beside, scattered
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import NEVER, Spans, Store

# No key that DuckDB makes is this byte alone.
_FAULTY_GROUP = b"\xff"


def hash_name(index: int) -> str:
    return f"#hash{index}"


def arguments_schema(grouping: Grouping) -> pa.Schema:
    """Return the columns of its `measure_sql`, after INDEX."""
    arguments = [(c.name, types.DOUBLE if fold is Fold.MOMENTS else c.type) for c, fold in grouping.partials]
    columns = [*((key.name, key.type) for key in grouping.keys), *arguments]
    columns += [(RANK, types.BIGINT)] if grouping.picks_by else []
    return pa.schema([(KEY, pa.binary()), *((name, sql_type.arrow) for name, sql_type in columns)])


class _Measurer(Stateful):
    """Turns rows into an aggregator's arguments. A row that does not count has no KEY."""

    STATE = stored("fault")

    def __init__(self, grouping: Grouping, database: Connection) -> None:
        self._sql, self._time_column = grouping.measure_sql, grouping.time_column
        self._faulty_group = b"" if grouping.has_empty_group else _FAULTY_GROUP
        self._database = database
        self._schema = arguments_schema(grouping)
        self._no_rows = self._schema.append(pa.field(FAULTY, pa.bool_())).empty_table()
        self.fault: list[str] = []
        """The state and message of the latest error."""

    @property
    def no_rows(self) -> pa.Table:
        return self._no_rows

    @property
    def error(self) -> SqlError:
        return SqlError(SqlState(self.fault[0]), self.fault[1])

    def measure(self, rows: pa.Table) -> pa.Table:
        if not rows.num_rows:
            return self._no_rows
        projected = project(self._database, self._sql, with_stream_order(rows, self._time_column))
        measured = projected.rows.rename_columns(self._schema.names).cast(self._schema)
        measured = measured.append_column(FAULTY, pa.nulls(measured.num_rows, pa.bool_()))
        if len(projected.kept) == rows.num_rows:
            return measured
        if projected.errors:
            self.fault = [projected.errors[-1].state.value, projected.errors[-1].message]
            faulty = pa.Table.from_pylist([{KEY: self._faulty_group, FAULTY: True}], measured.schema)
            measured = pa.concat_tables([measured, faulty.take(np.zeros_like(projected.failed))])
        return scattered(measured, np.append(projected.kept, projected.failed), rows.num_rows)


class _RunningStage(Stateful):
    """Gives each row the partials of its own frame. A row that cannot be measured is not in this one."""

    STATE = stored("measurer", "frames")

    def __init__(self, running: Running, database: Connection) -> None:
        self._no_partials = arrow_schema(column for column, _ in running.grouping.partials).empty_table()
        self._frame = running.frame
        self.measurer = _Measurer(running.grouping, database)
        self.frames = new_frames(running, self.measurer.no_rows)

    @property
    def is_by_time(self) -> bool:
        return isinstance(self._frame.extent, Range)

    def partitions(self, rows: pa.Table) -> Partitions:
        measured = self.measurer.measure(rows)
        counted = np.flatnonzero(measured[KEY].is_valid().to_numpy() & measured[FAULTY].is_null().to_numpy())
        keys = measured[KEY].take(counted)
        return Partitions(counted, keys, self.frames.newest(keys))

    def appended(self, rows: pa.Table, times: Int64s, floor: int) -> tuple[pa.Table, Failures]:
        measured = self.measurer.measure(rows)
        faulty = measured[FAULTY].is_valid().to_numpy()
        counted = np.flatnonzero(measured[KEY].is_valid().to_numpy() & ~faulty)
        measured = measured if len(counted) == len(rows) else measured.take(counted)
        partials, owners = self._no_partials, NONE
        if len(counted):
            partials, owners = self.frames.partials(measured, times[counted], floor)
        failures = dict.fromkeys(np.flatnonzero(faulty).tolist(), self.measurer.error) if faulty.any() else {}
        return scattered(partials, counted[owners], len(rows)), failures


class InputOperator(Stateful):
    STATE = stored("stages", "leeway", "store", "window", "measurer", "aggregator")

    def __init__(self, plan: QueryPlan, index: int, database: Connection) -> None:
        self._spec = spec = plan.inputs[index]
        self._database = database.another()
        self._hash_names = [hash_name(each) for each in range(spec.hashes)]
        self._rereaders = [Rereader(each, database.another(), plan.settings.step_bytes) for each in spec.rereads]
        self.stages = [_RunningStage(running, database.another()) for running in spec.running]
        self.leeway = new_leeway(spec)
        self.store = Store()
        at_end = isinstance(spec.relation, Stream) and spec.relation.stamped_at_end
        self._lag = int(at_end)
        self.window = new_window(spec.window, self.store, at_end, plan.evaluation.reads_start and index == 0)
        self.measurer = self.aggregator = None
        if spec.grouping:
            self.measurer = _Measurer(spec.grouping, database.another())
            self.aggregator = Aggregator(spec.grouping, self.store, self.measurer.no_rows)
        self._unsettled: list[tuple[Store, Spans, Int64s]] = []

    @property
    def visible(self) -> Store:
        """What the query's SQL reads: the rows, or their groups."""
        return self.aggregator.versions if self.aggregator else self.store

    def hash_again(self) -> None:
        def hashed(sql: str, chunk: pa.Table) -> pa.Table:
            # The hashes are the last columns.
            rows = chunk.select(range(chunk.num_columns - self._spec.hashes))
            hashes = project(self._database, sql, rows).rows
            return beside(rows, hashes.rename_columns(self._hash_names).combine_chunks())

        if self._spec.hash_sql:
            self.store.change_columns(partial(hashed, self._spec.hash_sql))

    def oldest(self, clock: int, outside: bool = False) -> int:
        """Return the place of the oldest row that it keeps, or that no tick has reached. Failing any, `clock`."""
        if not len(ids := self.store.first(outside)):
            return clock
        return int(self.store.take(ids, [TIME])[TIME][0].as_py()) - self._lag

    def partitions(self, rows: pa.Table, dues: Int64s, earliest: Int64s | None) -> Iterator[Partitions]:
        """Yield the partitions in which the next rows, which are due at these times, must be in order.

        If it has only some of its stream's rows, it is told the `earliest` times that a Leeway of all would allow.
        """
        spec, blank = self._spec, rows
        for column in spec.appended:
            blank = blank.append_column(column.name, pa.nulls(len(rows), column.type.arrow))
        stages: list[Rereader | _RunningStage] = [*self._rereaders, *self.stages]
        for stage in stages:
            own = stage.partitions(blank)
            if self.leeway and stage.is_by_time:
                earliest = self.leeway.earliest(dues) if earliest is None else earliest
                own = own._replace(newest=np.maximum(own.newest, earliest[own.at]))
            yield own
        if isinstance(extent := spec.window.extent, LastRows):
            selected = project(self._database, spec.select_sql, rows) if spec.select_sql else None
            at = selected.kept if selected else np.arange(len(rows))
            keys = selected.rows.column(0) if selected and spec.window.needs_keys else pa.chunked_array([0 * at])
            edges = shift(dues[at], extent.within, -1, spec.window.zone) if extent.within else NO_TIME
            yield Partitions(at, keys, np.maximum(self.window.newest(keys), edges))

    def admit(self, rows: pa.Table, positions: Int64s, beat: Beat, missed: Int64s = NONE) -> tuple[Arrivals, Failures]:
        """Store the rows that pass the window's filter. Also return the errors of those that failed, by position."""
        spec, failures = self._spec, Failures()
        if self.leeway and len(positions):
            self.leeway.note(beat.times[positions])
        if len(missed):
            kept = np.delete(np.arange(len(rows)), missed)
            rows, positions = rows.take(kept), positions[kept]
        if not rows.num_rows and self.store.chunks:
            return Arrivals(NONE, NONE), failures
        floor = self.leeway.floor if self.leeway else NO_TIME
        rows, positions = _extended(self._rereaders, rows, positions, beat, floor, failures)
        if isinstance(extent := spec.window.extent, Landmark) and (extent.at is not None or not extent.reset):
            early = int(np.searchsorted(beat.places[positions], extent.at or 0))
            rows, positions = rows.slice(early), positions[early:]
        rows, positions = _extended(self.stages, rows, positions, beat, floor, failures)
        extras = pa.table({TIME: beat.times_of(positions)})
        if beat.ordinals is not None:
            extras = extras.append_column(ORDINAL, pa.array(beat.ordinals[positions]))
        if spec.select_sql:
            selected = project(self._database, spec.select_sql, rows)
            failures |= zip(positions[selected.failed].tolist(), selected.errors, strict=True)
            if len(selected.kept) < rows.num_rows:
                rows, extras, positions = rows.take(selected.kept), extras.take(selected.kept), positions[selected.kept]
            names = [PARTITION, *self._hash_names] if spec.window.needs_keys else self._hash_names
            extras = beside(extras, selected.rows.rename_columns(names))
        if self.measurer:
            rows = self.measurer.measure(rows)
        return Arrivals(self.store.add(beside(rows, extras)), positions), failures

    def apply(self, moved: Spans, gone: Int64s, tick_count: int) -> Spans:
        """Return how the ticks move `visible`. Until `settle`, it has all that they show."""
        if not self.aggregator:
            self._unsettled = [(self.store, moved, gone)]
            return moved
        regrouped = self.aggregator.regroup(moved, tick_count)
        gone = moved.ids[moved.leave == NEVER] if self._spec.window.keeps_all else gone
        self._unsettled = [(self.store, moved, gone), (self.aggregator.versions, regrouped.spans, regrouped.gone)]
        return regrouped.spans

    def settle(self) -> None:
        for store, moved, gone in self._unsettled:
            store.settle(moved, gone)
        self._unsettled = []


class RereadingInput(InputOperator):
    """The rows of rereaders have a place in the stored format only where there are any."""

    STATE = stored(frames="_rereaders")


def _extended(
    stages: Sequence[Rereader | _RunningStage],
    rows: pa.Table,
    positions: Int64s,
    beat: Beat,
    floor: int,
    failures: Failures,
) -> tuple[pa.Table, Int64s]:
    """Append the columns of each OVER. A row for which one fails is left out, and added to `failures`."""
    spoiled = Failures()
    for stage in stages:
        columns, failed = stage.appended(rows, beat.times_of(positions), floor)
        rows, spoiled = beside(rows, columns), spoiled | failed
    if not spoiled:
        return rows, positions
    failures |= {int(positions[index]): error for index, error in spoiled.items()}
    kept = np.delete(np.arange(len(rows)), list(spoiled))
    return rows.take(kept), positions[kept]
