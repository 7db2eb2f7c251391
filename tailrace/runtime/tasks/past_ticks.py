"""One past tick of a REPLACE table, evaluated by a scratch query over its streams' past.

A query's windows cannot always give their latest tick again: a row under NOW has left them, and a REPLACE table that
they read has gone on. That table's own earlier tick is found in the same way.
"""

from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted, Position
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.model.times import EARLIEST, FOREVER, instants
from tailrace.plan.plans import KEY
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink, numbered
from tailrace.runtime.tasks import history
from tailrace.runtime.tasks.producer import Producer
from tailrace.runtime.tasks.slices import past_together
from tailrace.runtime.tasks.starting import new_query
from tailrace.state.delta import Delta
from tailrace.state.keyed_rows import last_by_key


class Mark(NamedTuple):
    """Where a tick sorts, by its ORDER and CAUSE."""

    order: int
    cause: int

    @property
    def clock(self) -> int:
        """The latest time tick, and the latest place of a row, that can sort before it."""
        return (self.order - 1) // 2

    def rows_before(self, release: Release) -> Release:
        is_before = (2 * release.places + 1 < self.order) | (instants(release.rows[CQSEQ.name]) < self.cause)
        return replace(release, rows=release.rows.filter(pa.array(is_before)), places=release.places[is_before])


class PastTicks:
    def __init__(self, task: Producer, services: Services) -> None:
        self._task, self._plan, self._streams, self._services = task, task.query.plan, task.stream_nodes, services

    def table_before(self, order: int, cause: int) -> pa.Table | None:
        """Return the rows of its table as a tick with these marks sees them, or None if no archive can tell."""
        match self.latest_before(Mark(order, cause)):
            case [Emitted(delta)]:
                rows = delta.rows
            case []:
                rows = arrow_schema(self._plan.columns).empty_table()
            case _:
                return None
        return rows.append_column(KEY, numbered(np.arange(len(rows))))

    def latest_before(self, mark: Mark) -> list[Emitted | Failed] | None:
        """Return the whole result of its last tick before the mark, if it had one, or None if no archive can tell."""
        plan = self._plan
        if plan.pattern or plan.output.limit is not None or not all(each.archived for each in plan.streams):
            return None
        origins = [origin for each in self._streams if (origin := each.clock.state.origin) is not None]
        if len(origins) < len(self._streams):
            return []
        start = min(origins) if plan.start_at is None else plan.start_at - 1
        evaluate = self._of_shared if isinstance(self._task.query, SharedQuery) else self._of_own_windows
        results = evaluate(mark, start)
        return results and [_last_whole(results)]

    def tables_at(self, tick: Mark) -> dict[int, Release]:
        """Return the tables among its sources as one of its ticks saw them."""
        tables = ((index, each) for index, each in enumerate(self._task.sources) if isinstance(each, TableSink))
        return {index: each.as_of(*self._for_table(each, tick)) for index, each in tables}

    def _of_shared(self, mark: Mark, start: int) -> list[Emitted | Failed] | None:
        [stream], query = self._streams, new_query(self._plan, self._position(mark.clock), self._services)
        assert isinstance(query, SharedQuery)
        spec, columns = self._plan.shared.state, query.columns_read(0)
        if spec is None:
            if not stream.past.has_rows_from(since := self._last_place(stream, mark.clock)):
                return None
            slices = [mark.rows_before(each).rows for each in stream.past.read(since, mark.clock + 1, columns)]
            rows = pa.concat_tables(slices)
            return list(query.tick_on_rows(rows.slice(len(rows) - 1))) if len(rows) else []
        if (tick := query.window.tick_after(mark.clock) - query.window.advance) <= start:
            return []
        if not stream.past.has_rows_from(since := tick - query.window.visible):
            return None
        state = SharedWindowState(stream, spec, self._services.connect_privately(), stream.fed)
        state.join(query, None, since)
        for release in stream.past.read(since, tick, columns):
            state.state.add(release)
        return list(query.tick_again(tick))

    def _of_own_windows(self, mark: Mark, start: int) -> list[Emitted | Failed] | None:
        """A silent run finds the tick, and a second one hears it."""
        if not all(each.past.has_rows_from(self._first_needed(mark.clock)) for each in self._streams):
            return None
        _, latest = self._run(mark, self._position(mark.clock), None)
        if not latest or latest[1] < start + (latest[2] % 2 == 0):
            return []
        _, end, order, cause, *seen = latest
        is_row = order % 2 == 1
        heard = replace(self._position(end), seen=[each - 1 for each in seen]) if is_row else self._position(end - 1)
        return self._run(mark, heard, Mark(order, cause))[0]

    def _run(self, mark: Mark, position: Position, tick: Mark | None) -> tuple[list[Emitted | Failed], list[int]]:
        """Read its tables as of the `tick`. Return the output after the position, and the windows' latest tick."""
        streams, results, start = self._streams, list[Emitted | Failed](), position.clock
        query = new_query(self._plan, position, self._services)
        assert isinstance(query, MergedQuery)
        tables = self.tables_at(tick) if tick else {}
        for index, source in list(enumerate(self._task.sources))[len(streams) :]:
            if isinstance(source, TableSink):
                release = tables.get(index, source.with_no_rows())
            else:
                release = source.again(source.fed, source.fed.rows, mark.clock)
            query.push(index, replace(release, clock=mark.clock))
        since, untils = self._first_needed(mark.clock), [mark.clock + 1] * len(streams)
        with closing(query):
            for news in past_together(streams, query, [0] * len(streams), since, untils, mark.clock):
                for index, rows in enumerate(news):
                    if rows is not None:
                        query.push(index, mark.rows_before(rows))
                query.begin(start)
                results += query.step(every_tick=False)
        return results, query.windows.latest

    def _for_table(self, table: TableSink, tick: Mark) -> Mark:
        """Causes are the cqseqs of a query's first stream, so they compare only with a table of that stream alone."""
        derivation = table.table.derivation
        return tick if derivation and derivation.live == (self._plan.streams[0].oid,) else Mark(tick.order, 0)

    def _position(self, clock: int) -> Position:
        """Return one at which all rows, and the ticks up to the clock, are history."""
        count = len(self._streams)
        return Position([FOREVER] * count, [clock] * count, start=clock, clock=clock)

    def _first_needed(self, clock: int) -> int:
        """The latest tick of a window under NOW is that of its last row."""
        plan, storage = self._plan, self._services.storage
        now = {each.relation.oid for each in plan.inputs if each.window.is_now}
        lasts = [self._last_place(each, clock) for each in self._streams if each.stream.oid in now]
        position = self._position(min([clock, *lasts]))
        places = (history.needed_since(plan, position, each.stream, True, storage) for each in self._streams)
        return min(clock if place is None else place for place in places)

    def _last_place(self, stream: StreamNode, clock: int) -> int:
        """Return the place of its last row before the clock."""
        lag = stream.stream.stamped_at_end
        time = self._services.storage.last_time_before(stream.stream, clock + lag)
        return EARLIEST if time is None else time - lag


def _last_whole(results: list[Emitted | Failed]) -> Emitted | Failed:
    """Return the last tick with all its rows, also where a query from empty windows updates its table by key."""
    if isinstance(last := results[-1], Failed):
        return last
    rows = last.delta.rows.slice(int(np.searchsorted(last.delta.at, len(last.ticks) - 1)))
    if last.delta.counts is not None:
        first, *later = (each.delta for each in results if isinstance(each, Emitted))
        rows = last_by_key(sum(later, first), KEY)[1].drop_columns(KEY)
    return Emitted(Delta(rows, np.zeros(len(rows), np.int64)), last.ticks.picked(slice(-1, None)))
