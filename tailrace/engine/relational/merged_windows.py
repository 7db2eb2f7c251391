"""Any windows over any number of streams, moved together.

The input comes in beats. For each, the windows say when they tick and which rows they move, and their ticks are merged
into one run. Rows from before the query was made move the windows in the same way, but their ticks are silent.
"""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tailrace import __version__
from tailrace.duck.connection import DUCKDB_VERSION, Connection
from tailrace.engine.relational import stragglers
from tailrace.engine.relational.inputs import InputOperator, RereadingInput
from tailrace.engine.relational.prober import Matches, Prober
from tailrace.engine.relational.table_changes import TableChanges
from tailrace.engine.streams.merger import Merged, Merger, Overflow
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import ROW, SHOWN_END, TIE, Failed, Ticks
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Position, gap
from tailrace.engine.windows.windows import Beat, Moves
from tailrace.kernels.ordering import merge_pairs
from tailrace.model.definitions import CQSEQ, Stream
from tailrace.model.times import EARLIEST, NO_TIME, Int64s, Span
from tailrace.plan.plans import CAUSE, MET, ORDER, QueryPlan, seen_name
from tailrace.plan.routing import emits_history
from tailrace.state.arrays import NONE, Mask, count_up_to, distinct
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import Spans

# Where only the last tick matters, longer beats change each row of the table fewer times.
_COLLAPSED_BEATS = 4


@dataclass(frozen=True)
class Moved:
    """A beat's ticks that are not silent, how they move each input, and the partners of the rows that enter.

    `clock` and `seen` are for the position of a query that has evaluated them, and so are its `misses`.
    """

    ticks: Ticks
    spans: list[Spans]
    matches: Matches | None
    clock: int
    seen: list[int]
    misses: list[tuple[int, Int64s]] = field(default_factory=list)
    skipped: list[tuple[int, int]] = field(default_factory=list)
    """The ranges of times in which a window has just skipped its empty ticks."""


class MergedWindows(Stateful):
    STATE = stored(
        *("merger", "followed_clocks", "inputs", "tables", "prober", "hashed_by"),
        *("merged_up_to", "latest_start", "reached", "latest"),
    )

    def __init__(self, plan: QueryPlan, database: Connection, new_overflow: Callable[[], Overflow]) -> None:
        self._plan = plan
        self._live = [i for i, spec in enumerate(plan.inputs) if isinstance(spec.relation, Stream)]
        self._source_of = [plan.sources.index(spec.relation) for spec in plan.inputs]
        self._has_ties = plan.inputs[0].window.ticks_by_key or emits_history(plan)
        """In partitions, its ticks are told apart by rows that may have come long before."""
        self.merger = Merger(plan, new_overflow)
        self.followed_clocks: list[int | None] = [None] * (len(plan.sources) - len(plan.streams))
        kinds = [RereadingInput if spec.rereads else InputOperator for spec in plan.inputs]
        self.inputs = [kind(plan, index, database) for index, kind in enumerate(kinds)]
        self.tables = [TableChanges(plan, i) for i in range(len(plan.inputs)) if i not in self._live]
        stores = [each.store for each in self.inputs]
        self.prober = Prober(plan.probes, stores, plan.settings.adaptive) if plan.probes else None
        self.hashed_by = _hashing(plan)
        self.merged_up_to = [0] * len(plan.streams)
        self.latest_start = self.reached = NO_TIME
        """`reached` is how far the windows have moved, which is before the starting point while history fills them."""
        self.latest: list[int] = []
        """The start, end and marks of the latest tick, silent or not."""

    @property
    def has_begun(self) -> bool:
        return self.reached != NO_TIME

    @property
    def clocks(self) -> list[int | None]:
        """Those of the plan's sources."""
        return [*(queue.clock for queue in self.merger.queues), *self.followed_clocks]

    def derive(self) -> None:
        """Hashes are DuckDB's, and those that another release has stored may differ."""
        if self.hashed_by != (hashing := _hashing(self._plan)):
            self.hashed_by = hashing
            for operator in self.inputs:
                operator.hash_again()
            if self.prober:
                self.prober.index_again()

    def begin(self, start: int) -> None:
        plan, self.reached = self._plan, min(start, *(queue.next_place for queue in self.merger.queues))
        for index in self._live:
            first, advance = self.merger.queues[self._source_of[index]].next_place, plan.inputs[index].window.advance
            if plan.output.replaces and isinstance(advance, Span):
                # A REPLACE table starts out with the latest tick, even if that has no rows.
                first = min(first, max(start - 2 * advance.nominal, EARLIEST))
            self.inputs[index].window.begin(start, first)

    def push(self, source: int, release: Release) -> None:
        if source < len(queues := self.merger.queues):
            queues[source].put(release)
        else:
            self.followed_clocks[source - len(queues)] = release.clock
        for table in self.tables:
            if self._source_of[table.input] == source:
                table.put(release.rows)

    def beats(
        self, position: Position, every_tick: bool, only_last: bool, is_over: Callable[[], bool]
    ) -> Iterator[Moved | Failed]:
        """Move as far as all sources allow. The caller moves `position`, which says which ticks are silent.

        Without `every_tick`, beats are longer. With `only_last`, all but the last tick of each are silent.
        """
        queues, clocks = self.merger.queues, [clock for clock in self.clocks if clock is not None]
        windows = [self.inputs[index].window for index in self._live]
        while len(clocks) == len(self._plan.sources) and not is_over():
            skipped = []
            for index, window in zip(self._live, windows, strict=True):
                if skip := window.skip_gap(min(*clocks, queues[self._source_of[index]].next_place)):
                    skipped.append((skip.after + 1, skip.until))
                    if skip.first_tick is not None and skip.first_tick > position.clock:
                        yield gap(skip.first_tick)
            horizon = min(*clocks, *(window.horizon() for window in windows))
            most = min(window.most_rows() for window in windows) * (1 if every_tick else _COLLAPSED_BEATS)
            merged = self.merger.take(horizon, most, position.seen)
            yield from self.beat(merged, position, only_last, skipped)
            if merged.clock >= min(clocks) and (not len(merged.places) or not any(len(queue.head) for queue in queues)):
                break

    def next_due(self) -> Iterator[int]:
        yield from (tick for index in self._live if (tick := self.inputs[index].window.next_tick()) is not None)
        yield from self.merger.next_due()

    @property
    def quiet_since(self) -> int:
        """The earliest time from which one of its windows has counted empty ticks towards a gap."""
        return min(self.inputs[index].window.quiet_since for index in self._live)

    def close(self) -> None:
        """Drop the rows that wait."""
        for queue in self.merger.queues:
            queue.close()

    def beat(
        self, merged: Merged, position: Position, only_last: bool, skipped: list[tuple[int, int]]
    ) -> Iterator[Moved | Failed]:
        plan, context = self._plan, merged.context
        ordinals = context.ordinals if context and self._has_ties else None
        beat = Beat(merged.places, merged.times, NONE, merged.clock, merged.own_times, ordinals)
        arrivals, missed = {}, [self._overtaken(merged, queue) for queue in range(len(plan.streams))]
        for index in self._live:
            queue, rows = self._source_of[index], self._rows_for(index, merged)
            arrivals[index], failures = self.inputs[index].admit(rows, merged.positions[queue], beat, missed[queue])
            reported = (at for at in sorted(failures)[:MAX_REPORTED_TICKS] if merged.is_news[at])
            yield from (Failed(int(merged.times[at]), failures[at], row=merged.ordinal(at)) for at in reported)
        passing = [each.positions for each in arrivals.values()]
        if context and len(context.foreign):
            passing.append(context.foreign)
        beat = replace(beat, ticking=passing[0] if len(passing) == 1 else distinct(np.concatenate(passing)))
        moves = {index: self.inputs[index].window.move(arrivals[index], beat) for index in self._live}

        orders, ends, own_ticks = _merge_ticks(moves)
        ticks = self._all_ticks(merged, orders, ends, moves[0], own_ticks[0])
        heard = np.where(orders & 1, np.append(merged.is_news, False)[orders >> 1], ends > position.clock)
        if context:
            causes = np.where(orders & 1, np.append(context.ordinals, -1)[orders >> 1], -1)
            ticks = replace(ticks, marks={**ticks.marks, ROW: causes, TIE: np.zeros_like(causes)})
        misses = []
        if merged.own_times is not None:
            ticks = self._with_own_times(ticks, merged, orders)
            too_late = self._behind_partners(merged, orders, moves, own_ticks)
            heard &= ~too_late
            misses = _misses(merged, missed, orders[too_late] >> 1)
        kept = np.flatnonzero(heard)[-1 if only_last else 0 :]
        renumber = count_up_to(kept, np.arange(len(orders)) - 1)
        ticks = replace(ticks.picked(kept), numbers=np.arange(len(kept)))

        moved = []
        for index, operator in enumerate(self.inputs):
            if index not in moves:
                spans, gone = next(each for each in self.tables if each.input == index).advance(operator, ticks)
            elif plan.inputs[index].window.is_now:
                at, gone = renumber[own_ticks[index]], moves[index].gone
                spans = Spans(moves[index].spans.ids, at, at + 1)[np.append(kept, -1)[at] == own_ticks[index]]
            else:
                spans, gone = moves[index].spans.renumbered(renumber[own_ticks[index]]), moves[index].gone
            moved.append(operator.apply(spans, gone, len(ticks)))
        matches = self.prober.match(moved, len(ticks)) if self.prober else None
        yield Moved(ticks, moved, matches, merged.clock, list(self.merged_up_to), misses, skipped)
        for operator in self.inputs:
            operator.settle()
        self.reached = merged.clock

    def _rows_for(self, index: int, merged: Merged) -> pa.Table:
        names = [column.name for column in (*self._plan.inputs[index].columns, CQSEQ)]
        return merged.rows[self._source_of[index]].select(names)

    def _overtaken(self, merged: Merged, queue: int) -> Int64s:
        """Return the indexes of a stream's rows that are behind, and cannot be their partitions' next."""
        if merged.own_times is None:
            return NONE
        times, dues = merged.own_times[merged.positions[queue]], merged.times[merged.positions[queue]]
        if np.array_equal(times, dues):
            return NONE
        partitions, earliest = list[stragglers.Partitions](), merged.context.earliest if merged.context else {}
        for index in (each for each in self._live if self._source_of[each] == queue):
            partitions += self.inputs[index].partitions(self._rows_for(index, merged), dues, earliest.get(index))
        return np.flatnonzero(stragglers.overtaken(times, times < dues, partitions))

    def _behind_partners(
        self, merged: Merged, orders: Int64s, moves: dict[int, Moves], own_ticks: dict[int, Int64s]
    ) -> Mask:
        """Mark the ticks of rows under NOW for which another window has a newer row. Probes look at partners alone."""
        assert merged.own_times is not None
        too_late, now = np.zeros(len(orders), bool), [i for i in self._live if self._plan.inputs[i].window.is_now]
        if self.prober or not now:
            return too_late
        at = distinct(np.concatenate([own_ticks[index] for index in now]))
        at = at[merged.own_times[orders[at] >> 1] < merged.times[orders[at] >> 1]]
        for index in (each for each in self._live if each not in now and len(at)):
            its_ticks = count_up_to(own_ticks[index], at) - 1
            newest = stragglers.newest_held(self.inputs[index].store, moves[index].spans, its_ticks)
            too_late[at[newest > merged.own_times[orders[at] >> 1]]] = True
        return too_late

    def _with_own_times(self, ticks: Ticks, merged: Merged, orders: Int64s) -> Ticks:
        """Mark the ticks of the rows that are behind."""
        assert merged.own_times is not None
        plan, shown = self._plan, merged.times.copy()
        for stream, positions in zip(plan.streams, merged.positions, strict=True):
            if stragglers.shows_own_time(plan, stream):
                shown[positions] = merged.own_times[positions]
        at = np.flatnonzero(orders & 1)
        at = at[merged.own_times[orders[at] >> 1] < ticks.ends[at]]
        ends, met = ticks.ends.copy(), np.full(len(ticks), NO_TIME)
        ends[at], met[at] = shown[orders[at] >> 1], ticks.ends[at]
        marks = {**ticks.marks, SHOWN_END: ends} | ({MET: met} if stragglers.passes_on_behind(plan) else {})
        return replace(ticks, starts=ends if plan.inputs[0].window.is_now else ticks.starts, marks=marks)

    def _all_ticks(self, merged: Merged, orders: Int64s, ends: Int64s, first: Moves, its_ticks: Int64s) -> Ticks:
        """`first` is of the first window, whose start is the query's."""
        rows_before, is_row = orders >> 1, orders & 1
        marks = {ORDER: np.where(is_row, 2 * np.append(merged.places, 0)[rows_before] + 1, 2 * ends), CAUSE: NONE}
        for queue, positions in enumerate(merged.positions):
            cqseqs = np.append(self.merged_up_to[queue], merged.cqseqs(queue))
            marks[seen_name(queue)] = cqseqs[count_up_to(positions, rows_before + is_row - 1)]
            self.merged_up_to[queue] = int(cqseqs[-1])
        marks[CAUSE] = marks[seen_name(0)] * is_row
        own_starts = np.append(self.latest_start, first.starts)
        self.latest_start = int(own_starts[-1])
        numbers = np.arange(len(orders))
        starts = ends if self._plan.inputs[0].window.is_now else own_starts[count_up_to(its_ticks, numbers)]
        if len(orders):
            self.latest = [int(values[-1]) for values in (starts, ends, *marks.values())]
        return Ticks(numbers, starts, ends, marks)


def _hashing(plan: QueryPlan) -> int:
    """Return a checksum of all that its rows' hashes and their indexes depend on."""
    lookups = sorted({(each.target, each.target_hash) for probe in plan.probes for each in probe.lookups})
    return zlib.crc32(repr((__version__, DUCKDB_VERSION, [each.hash_sql for each in plan.inputs], lookups)).encode())


def _misses(merged: Merged, missed: list[Int64s], more: Int64s) -> list[tuple[int, Int64s]]:
    """Take indexes into each stream's rows, and `more` positions in the beat. History is never missed."""
    is_missed = np.zeros(len(merged.times), bool)
    is_missed[np.concatenate([more, *(at[own] for at, own in zip(merged.positions, missed, strict=True))])] = True
    is_missed &= merged.is_news
    found = ((queue, merged.cqseqs(queue)[is_missed[at]]) for queue, at in enumerate(merged.positions))
    return [(queue, cqseqs) for queue, cqseqs in found if len(cqseqs)]


def _merge_ticks(moves: dict[int, Moves]) -> tuple[Int64s, Int64s, dict[int, Int64s]]:
    """Return the orders and ends of the query's ticks, and which of them each window's ticks are.

    Ticks of different windows are one if they are at the same point. Sessions that close together stay apart.
    """
    first = moves[0]
    if all(np.array_equal(m.orders, first.orders) and np.array_equal(m.ends, first.ends) for m in moves.values()):
        return first.orders, first.ends, dict.fromkeys(moves, np.arange(len(first.orders)))
    points, own = NONE.reshape(0, 2), dict[int, Int64s]()
    for index, each in moves.items():
        more = np.column_stack((each.orders, each.ends))
        merged = np.empty((len(points) + len(more), 2), np.int64)
        of_earlier, of_more = np.empty(len(points), np.int64), np.empty(len(more), np.int64)
        points = merged[: merge_pairs(points, more, merged, of_earlier, of_more)]
        own = {earlier: of_earlier[ticks] for earlier, ticks in own.items()} | {index: of_more}
    return points[:, 0].copy(), points[:, 1].copy(), own
