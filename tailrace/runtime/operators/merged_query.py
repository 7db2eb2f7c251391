"""A query over any windows and any number of streams, with state of its own.

Its input comes in beats. For each, the windows say when they tick and which rows they move, their ticks are merged
into the query's, and the plan's strategy evaluates those. Rows from before the query was made move the windows in
the same way, but their ticks are silent.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.model.definitions import CQSEQ, ActiveTable, Column, Stream, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.plans import CAUSE, KEY, ORDER, Bound, QueryPlan, Strategy, recent_name, seen_name
from tailrace.model.times import FOREVER, NO_TIME, Int64s, instants
from tailrace.model.windows import LastRows, Range, Unbounded
from tailrace.runtime.operators.aggregator import FAULTY
from tailrace.runtime.operators.arrays import NONE, Mask, count_up_to, distinct, run_starts
from tailrace.runtime.operators.clock import Release
from tailrace.runtime.operators.evaluation import Failed, Slices, Stays, Ticks, held_counts, with_bounds
from tailrace.runtime.operators.group_changes import Difference, GroupChanges
from tailrace.runtime.operators.inputs import InputOperator
from tailrace.runtime.operators.merger import Backlog, Merged, Merger
from tailrace.runtime.operators.prober import Prober
from tailrace.runtime.operators.query import MAX_REPORTED_TICKS, ByKey, Outputs, Position, Query, gap
from tailrace.runtime.operators.stateful import weigh
from tailrace.runtime.operators.store import NO_SPANS, Spans
from tailrace.runtime.operators.table_changes import TableChanges
from tailrace.runtime.operators.windows import Beat, Moves

# Where only the last tick matters, longer beats change each row of the table fewer times.
_COLLAPSED_BEATS = 4
_WORTH_A_THREAD = 20_000
_helper = ThreadPoolExecutor(1, "groups")


class MergedQuery(Query):
    def __init__(
        self, plan: QueryPlan, position: Position, database: Connection, new_backlog: Callable[[], Backlog]
    ) -> None:
        super().__init__(plan, position, database)
        self._live = [i for i, spec in enumerate(plan.inputs) if isinstance(spec.relation, Stream)]
        self._lane_of = [plan.sources.index(spec.relation) for spec in plan.inputs]
        self._recent = {recent_name(each): _no_recent_rows(each) for each in plan.followed if each in plan.tables}
        no_rows = [arrow_schema(self._read_of(stream)).empty_table() for stream in plan.streams]
        self.merger = Merger(plan.streams, no_rows, new_backlog)
        self.followed_clocks: list[int | None] = [None] * (len(plan.sources) - len(plan.streams))
        self.inputs = [InputOperator(spec, database, plan.reads_start and not i) for i, spec in enumerate(plan.inputs)]
        self.tables = [TableChanges(plan, i) for i in range(len(plan.inputs)) if i not in self._live]
        self.prober = Prober(plan.probes, [each.store for each in self.inputs]) if plan.probes else None
        self.groups = GroupChanges(plan, database) if plan.strategy is Strategy.GROUPS else None
        self._evaluating: tuple[Callable[[], tuple[Ticks, Difference]], bool, SqlError] | None = None
        self.merged_up_to = [0] * len(plan.streams)
        self.has_ticked = False
        self.latest_start = self.reached = NO_TIME
        """`reached` is how far the windows have moved, which is before the starting point while history fills them."""
        self.latest: list[int] = []
        """The start, end and marks of the latest tick, silent or not."""

    @property
    def has_begun(self) -> bool:
        return self.reached != NO_TIME

    def columns_read(self, source: int) -> list[str]:
        return list(self.merger.lanes[source].head.column_names)

    def begin(self, start: int) -> None:
        """If it goes on from another query or an earlier run, only its windows begin."""
        if self.position.start is None:
            super().begin(start)
        self.reached = min(start, *(_or_forever(lane.next_place) for lane in self.merger.lanes))
        for index in self._live:
            self.inputs[index].window.begin(start, _or_forever(self.merger.lanes[self._lane_of[index]].next_place))

    def push(self, source: int, release: Release) -> None:
        relation, lanes = self.plan.sources[source], self.merger.lanes
        if source < len(lanes):
            lanes[source].put(release.rows)
            lanes[source].clock = release.clock
        else:
            self.followed_clocks[source - len(lanes)] = release.clock
        if (name := recent_name(relation)) in self._recent and not release.replayed:
            self._recent[name] = release.rows.select(self._recent[name].column_names)
        for table in self.tables:
            if self._lane_of[table.input] == source:
                table.put(release.rows)

    def step(self, every_tick: bool) -> Outputs:
        lanes, start = self.merger.lanes, self.position.start
        clocks = [clock for clock in (*(lane.clock for lane in lanes), *self.followed_clocks) if clock is not None]
        if start is not None and len(clocks) == len(self.plan.sources):
            windows = [self.inputs[index].window for index in self._live]
            while not self.finished:
                for index, window in zip(self._live, windows, strict=True):
                    skipped = window.skip_gap(min(*clocks, _or_forever(lanes[self._lane_of[index]].next_place)))
                    if skipped is not None and skipped > self.position.clock:
                        yield gap(skipped)
                horizon = min(*clocks, *(window.horizon() for window in windows))
                merged = self.merger.take(
                    horizon, min(window.most_rows() for window in windows) * (1 if every_tick else _COLLAPSED_BEATS)
                )
                yield from self._beat(merged, every_tick)
                if merged.clock >= min(clocks) and (
                    not len(merged.places) or not any(len(lane.head) for lane in lanes)
                ):
                    break
            yield from self._finish_groups()
            if self.finished:
                self.position.clock = max(self.position.clock, min(clocks))
                for lane in lanes:
                    lane.close()
                    lane.take(lane.head.num_rows)
        self._recent = {name: rows.slice(0, 0) for name, rows in self._recent.items()}

    def latest_again(self) -> Outputs:
        """Evaluate the latest tick that the query had, or would have had, with the windows as they are."""
        if self.latest:
            start, end, *marks = (np.array([value]) for value in self.latest)
            names = [ORDER, CAUSE, *map(seen_name, range(len(self.plan.streams)))]
            ticks = Ticks(np.zeros(1, np.int64), start, end, dict(zip(names, marks, strict=True)), tables=self._recent)
            yield from self._evaluate(ticks, [NO_SPANS] * len(self.inputs), every_tick=True)
            yield from self._finish_groups()

    def output_clock(self) -> int:
        stamp, clock = self.plan.stamp, self.position.clock
        if stamp is None or stamp.bound is Bound.END or self.plan.inputs[stamp.input].window.is_now:
            return clock
        operator, window = self.inputs[stamp.input], self.plan.inputs[stamp.input].window
        clock = min(clock, self.reached)
        earliest = operator.window.earliest(clock)
        if stamp.emits_once and self.has_ticked and not window.ticks_by_key:
            return min(
                clock,
                max(earliest if isinstance(window.extent, Range) else NO_TIME, operator.oldest(clock, outside=True)),
            )
        if (
            len(self.inputs) > 1
            or isinstance(window.extent, LastRows | Unbounded)
            or (window.partition and not window.ticks_by_time)
        ):
            # Its present rows may come out again, at another window's tick or at their own key's.
            earliest = min(earliest, operator.oldest(clock))
        if stamp.bound and len(self.inputs) > 1 and self.latest_start != NO_TIME:
            earliest = min(earliest, self.latest_start)
        return min(clock, earliest)

    def take_over(self, old: "MergedQuery") -> None:
        """Go on with the windows of a query whose inputs are the same. It is left with our empty ones."""
        for name in (
            "merger",
            "followed_clocks",
            "inputs",
            "tables",
            "prober",
            "merged_up_to",
            "reached",
            "latest_start",
            "latest",
        ):
            vars(self)[name], vars(old)[name] = vars(old)[name], vars(self)[name]

    def next_due(self) -> Iterator[int]:
        if self.has_begun and not self.finished:
            yield from (tick for index in self._live if (tick := self.inputs[index].window.next_tick()) is not None)
            yield from (lane.next_place + 1 for lane in self.merger.lanes if lane.next_place is not None)

    def state_bytes(self) -> int:
        return weigh([self.inputs, self.tables, self.prober, self.groups, self.changes])

    def close(self) -> None:
        for lane in self.merger.lanes:
            lane.close()

    def _read_of(self, stream: Stream) -> list[Column]:
        names = {column.name for spec in self.plan.inputs if spec.relation == stream for column in spec.columns}
        return [*(column for column in stream.columns if column.name in {*names, stream.time_column}), CQSEQ]

    def _beat(self, merged: Merged, every_tick: bool) -> Outputs:
        plan, position = self.plan, self.position
        beat = Beat(merged.places, merged.times, NONE, merged.clock)
        is_news = self._news(merged)
        arrivals = {}
        for index in self._live:
            lane, names = self._lane_of[index], [column.name for column in (*plan.inputs[index].columns, CQSEQ)]
            arrivals[index], failures = self.inputs[index].admit(
                merged.rows[lane].select(names), merged.positions[lane], beat
            )
            yield from (
                Failed(int(merged.times[at]), error) for at, error in failures[:MAX_REPORTED_TICKS] if is_news[at]
            )
        passing = [each.positions for each in arrivals.values()]
        beat = replace(beat, ticking=passing[0] if len(passing) == 1 else distinct(np.concatenate(passing)))
        moves = {index: self.inputs[index].window.move(arrivals[index], beat) for index in self._live}

        orders, ends, own_ticks = _merge_ticks(moves)
        ticks = self._all_ticks(merged, orders, ends, moves[0], own_ticks[0])
        heard = np.where(orders & 1, np.append(is_news, False)[orders >> 1], ends > position.clock)
        # The ticks before the last are only a fallback for a REPLACE table, in case the last fails.
        kept = np.flatnonzero(heard)[0 if every_tick or plan.can_fail else -1 :]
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
        if len(ticks):
            yield from self._evaluate(ticks, moved, every_tick)
        elif self.prober:
            self.prober.match(moved, 0)
        for operator in self.inputs:
            operator.settle()
        position.clock, self.reached = max(position.clock, merged.clock), merged.clock
        position.seen = [max(pair) for pair in zip(position.seen, self.merged_up_to, strict=True)]

    def _news(self, merged: Merged) -> Mask:
        """Which of the rows may cause a tick?"""
        is_news = np.empty(len(merged.places), bool)
        for lane, positions in enumerate(merged.positions):
            is_news[positions] = merged.cqseqs(lane) > self.position.seen[lane]
        return is_news if self.plan.start_at is None else is_news & (merged.times >= self.plan.start_at)

    def _all_ticks(self, merged: Merged, orders: Int64s, ends: Int64s, first: Moves, its_ticks: Int64s) -> Ticks:
        """`first` is of the first window, whose start is the query's."""
        rows_before, is_row = orders >> 1, orders & 1
        marks = {ORDER: np.where(is_row, 2 * np.append(merged.places, 0)[rows_before] + 1, 2 * ends), CAUSE: NONE}
        for lane, positions in enumerate(merged.positions):
            cqseqs = np.append(self.merged_up_to[lane], merged.cqseqs(lane))
            marks[seen_name(lane)] = cqseqs[count_up_to(positions, rows_before + is_row - 1)]
            self.merged_up_to[lane] = int(cqseqs[-1])
        marks[CAUSE] = marks[seen_name(0)] * is_row
        own_starts = np.append(self.latest_start, first.starts)
        self.latest_start = int(own_starts[-1])
        numbers = np.arange(len(orders))
        starts = ends if self.plan.inputs[0].window.is_now else own_starts[count_up_to(its_ticks, numbers)]
        if len(orders):
            self.latest = [int(values[-1]) for values in (starts, ends, *marks.values())]
        return Ticks(numbers, starts, ends, marks, tables=self._recent)

    def _evaluate(self, ticks: Ticks, moved: list[Spans], every_tick: bool) -> Outputs:
        is_first, self.has_ticked = not self.has_ticked, True
        if self.prober:
            yield from self._probe(self.prober, ticks, moved)
        elif self.groups:
            yield from self._changed_groups(self.groups, ticks, moved[0], is_first, every_tick)
        else:
            spans = [each.visible.with_the_rest(own) for each, own in zip(self.inputs, moved, strict=True)]
            held = [
                Stays(each.visible.take(own.ids), own.enter, own.leave)
                for each, own in zip(self.inputs, spans, strict=True)
            ]
            faulty = spans[0][instants(held[0].rows[FAULTY]) > 0] if self.inputs[0].aggregator else NO_SPANS
            spoiled = held_counts(faulty.enter, faulty.leave, len(ticks)) > 0
            ticks, end, size = replace(ticks, holdings=tuple(held)), len(ticks), len(ticks) if every_tick else 1
            # If only the last good tick matters, look for it from the end.
            while end:
                start, found = max(0, end - size), False
                for result in self._run_around(ticks[start:end], spoiled[start:end], lambda _: self._fault()):
                    found |= not isinstance(result, Failed)
                    yield result
                end, size = 0 if found else start, 2 * size

    def _probe(self, prober: Prober, ticks: Ticks, moved: list[Spans]) -> Outputs:
        """Each new row, with its partners, is evaluated like a tick of its own."""
        matches = prober.match(moved, len(ticks))
        numbers, holdings = np.arange(len(matches.ticks)), []
        for operator, (rows, ids) in zip(self.inputs, matches.pairs, strict=True):
            after = np.cumsum(counts := np.bincount(rows, minlength=len(numbers)))
            holdings.append(Slices(operator.store.take(ids), after - counts, after))
        yield from self._run(replace(ticks.picked(matches.ticks), numbers=numbers, holdings=tuple(holdings)))

    def _changed_groups(
        self, groups: GroupChanges, ticks: Ticks, moved: Spans, is_first: bool, every_tick: bool
    ) -> Outputs:
        """A large beat's groups are evaluated on another core, while the next beat moves the window."""
        versions = self.inputs[0].visible
        spans = versions.at_first_tick(moved) if is_first else moved
        work, fault = partial(groups.over, versions.take(spans.ids), spans, ticks, every_tick), self._fault()
        yield from self._finish_groups()
        self._evaluating = (_helper.submit(work).result if len(spans.ids) > _WORTH_A_THREAD else work), is_first, fault
        if len(spans.ids) <= _WORTH_A_THREAD:
            yield from self._finish_groups()

    def _finish_groups(self) -> Outputs:
        if self._evaluating is None:
            return
        (result, is_first, fault), self._evaluating = self._evaluating, None
        ticks, difference = result()
        for index in np.flatnonzero(difference.spoiled)[:MAX_REPORTED_TICKS]:
            yield Failed(int(ticks.ends[index]), difference.error or fault)
        side, by_key = difference.added or difference.removed, None
        assert side is not None
        if difference.added and difference.removed:
            by_key = ByKey(side.rows[KEY], difference.removed.rows[KEY], difference.removed.at, is_first)
        yield self._emit(ticks, with_bounds(side.rows, self.plan, ticks, side.at), by_key)

    def _fault(self) -> SqlError:
        measurer = self.inputs[0].measurer
        earlier = SqlError(SqlState.DATA_EXCEPTION, "a group that failed at an earlier tick is still in the window")
        return measurer.error if measurer and measurer.fault else earlier


def _merge_ticks(moves: dict[int, Moves]) -> tuple[Int64s, Int64s, dict[int, Int64s]]:
    """Return the orders and ends of the query's ticks, and which of them each window's ticks are.

    Ticks of different windows are one if they are at the same point. Sessions that close together stay apart.
    """
    first = moves[0]
    if all(
        np.array_equal(each.orders, first.orders) and np.array_equal(each.ends, first.ends) for each in moves.values()
    ):
        return first.orders, first.ends, dict.fromkeys(moves, np.arange(len(first.orders)))
    repeats = [np.arange(len(m.ends)) - np.maximum(run_starts(m.ends), run_starts(m.orders)) for m in moves.values()]
    points = np.array(
        [
            np.concatenate(repeats),
            *(np.concatenate([getattr(m, name) for m in moves.values()]) for name in ("ends", "orders")),
        ]
    )
    order = np.lexsort(points) if (points[2] % 2 == 0).any() else np.argsort(points[2], kind="stable")
    points = points[:, order]
    is_new = np.append(True, (points[:, 1:] != points[:, :-1]).any(axis=0))
    numbers = np.empty_like(order)
    numbers[order] = np.cumsum(is_new) - 1
    own = np.split(numbers, np.cumsum([len(each.orders) for each in moves.values()])[:-1])
    return points[2, is_new], points[1, is_new], dict(zip(moves, own, strict=True))


def _no_recent_rows(relation: Stream | ActiveTable) -> pa.Table:
    marks = [CQSEQ.name] if isinstance(relation, Stream) else [ORDER, CAUSE]
    return pa.schema([*arrow_schema(relation.columns), *((name, pa.int64()) for name in marks)]).empty_table()


def _or_forever(time: int | None) -> int:
    return FOREVER if time is None else time
