"""A stream that a query fills. It passes on the rows that were behind in its inputs, and its query's revised ticks."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.release import Release, Revision, places_of
from tailrace.engine.ticks.query import Emitted
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.model.times import FOREVER, HOUR, Int64s, instants
from tailrace.plan.plans import CAUSE, MET, QueryPlan
from tailrace.runtime.nodes import records
from tailrace.runtime.nodes.sources import Causes, Services, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import Progress
from tailrace.state.arrays import NONE, distinct
from tailrace.state.ranges import NO_RANGES, Ranges

# An archive can change at any time in its past, which memory alone cannot follow.
_LONGEST_IN_MEMORY = HOUR


class DerivedNode(StreamNode):
    """A tick is revised by the time of its rows. So the stream `is_revised` only if that time follows from the tick."""

    def __init__(self, stream: Stream, services: Services, node: str | None, progress: Progress, led: bool) -> None:
        super().__init__(stream, services, node, progress, led)
        self.upstream: Sequence[StreamNode] = ()
        self._floor_of: Callable[[StreamNode], int] = attrgetter("floor")
        self._before_tick = 0
        self._withdrawn, self._restated = NO_RANGES, list[pa.Table]()
        self._causes: Causes = []

    @property
    def floor(self) -> int:
        floor = min(map(self._floor_of, self.upstream), default=FOREVER) - self._before_tick - 1
        if (clock := self.fed.clock) is None:
            return -FOREVER
        if self.log is None and any(each.lasts for each in self.upstream):
            floor = max(floor, clock - _LONGEST_IN_MEMORY)
        return min(floor, clock)

    @property
    def is_queued(self) -> bool:
        return any(each.is_queued for each in self.upstream)

    def fill_from(self, plan: QueryPlan, upstream: Sequence[StreamNode], floor_of: Callable[[StreamNode], int]) -> None:
        """`floor_of` gives an upstream's floor as it is for the query, which may be behind."""
        self.upstream, self._before_tick, self._floor_of = upstream, plan.stamp_before_tick or 0, floor_of
        revises = plan.revises or (plan.is_row_by_row and upstream[0].is_revised)
        self.is_revised = revises and plan.stamp_before_tick is not None

    def emit(self, emitted: Emitted) -> None:
        marks, at = emitted.ticks.marks, emitted.delta.at
        met = marks[MET][at] if MET in marks else None
        self._count(*self._accept(emitted.delta.rows, None, wall_clock(), 0 if met is None else marks[CAUSE][at], met))

    def frozen(self, ticks: Ranges, order_shift: int = 0) -> Ranges:
        return NO_RANGES if self.is_revised else ticks

    def withdraw(self, ticks: Ranges, order_shift: int, causes: Causes) -> None:
        times = Ranges(ticks.lows - self._before_tick, ticks.highs - self._before_tick)
        if times & self._withdrawn:
            self._restated = [self._outside(rows, times) for rows in self._restated]
        self._withdrawn |= times
        self._causes += causes

    def restate(self, emitted: Emitted) -> None:
        self._restated.append(emitted.delta.rows)

    def note_missed(self, query: str, cqseqs: Int64s | None) -> None:
        """A tag is the cqseq of the row that made this one. Of several inputs, all that were behind are named."""
        if cqseqs is None:
            causes = self._causes
        elif len(self.upstream) == 1 and not self.is_revised:
            causes = [(self.upstream[0], self._tags_of(cqseqs)[1])]
        else:
            causes = [(each, each.behind_cqseqs) for each in self.upstream]
        for source, own in causes:
            source.note_missed(query, own)

    def rest(self) -> None:
        super().rest()
        self._causes = []

    def _revised(self, release: Release) -> Release:
        times, restated, self._withdrawn, self._restated = self._withdrawn, self._restated, NO_RANGES, []
        if not times:
            return super()._revised(release)
        past, lag = self.past, self.stream.stamped_at_end
        is_kept = self.stream.archived or past.is_wanted
        lost = times.within(high=past.kept_from + lag - 1) if is_kept else NO_RANGES
        added = pa.concat_tables(restated) if restated else arrow_schema(self.stream.columns).empty_table()
        if lost:
            added = self._outside(added, lost)
        removed = past.withdraw(kept) if (kept := times - lost) else None
        added = added.append_column(CQSEQ.name, self.clock.take_numbers(len(added)))
        removed = added.slice(0, 0) if removed is None else removed
        self.clock.state.accepted += len(added)
        self.counters.revisions += 1
        if is_kept:
            past.add(added)
        if self.log and self.is_replayed:
            records.store_clocks_met(self._writer, self.node or "", added[CQSEQ.name], None)
        places = distinct(np.append(places_of(removed, self.stream), places_of(added, self.stream)))
        lost_places = distinct(np.append(lost.lows, lost.highs)) - lag if lost else NONE
        return replace(release, revision=Revision(removed, added, places, lost_places))

    def _outside(self, rows: pa.Table, times: Ranges) -> pa.Table:
        return rows.filter(pa.array(~times.holds(instants(rows[self.stream.time_column]))))
