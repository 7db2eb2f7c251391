"""Revising a query that has windows of its own: a second one goes over its streams' past again, in stream order.

    rows     -------|---------x-----------|-------------->     x: a row that is behind
                    a saved point         the clock
    replay          [=========|===========]                    its ticks from x on replace the stored ones, and its
                                                               windows those of the first

It starts from a point at which the windows were saved, or else empty, as far back as they reach. Where x has left
the windows before the clock, the replay ends there, and the first query goes on as it is.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.cluster.lineage import Tables
from tailrace.engine.relational.windowed_query import WindowedQuery
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted, Position
from tailrace.engine.windows import reach
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import EARLIEST, FOREVER, MINUTE, Int64s, instants
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.tasks.history import rows_before
from tailrace.runtime.tasks.task import Task
from tailrace.state.ranges import Ranges

# Where rows can be read back, points only save time, and are kept for this long.
_CACHED = MINUTE
# Saving the windows costs about as much for this many bytes as replaying one row does.
_BYTES_FOR_A_ROW = 64
_POINT = "point"


@dataclass(frozen=True)
class Point:
    """The windows at the query's `clock`, with each stream's rows up to its `edge` and its row `last`."""

    clock: int
    edges: list[int]
    lasts: list[int]
    tables: dict[str, pa.Table] = field(repr=False)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.tables.values())


@dataclass
class Replay:
    """The second query, with its outputs. It `has_caught_up` if it can take the place of the first."""

    query: WindowedQuery
    outputs: list[Emitted | Failed] = field(default_factory=list)
    has_caught_up: bool = False

    def bounds(self) -> tuple[Int64s, Int64s]:
        """Return the starts and ends of its ticks' windows, those that failed included."""
        ticks = [each.ticks for each in self.outputs if isinstance(each, Emitted)]
        failed = [each for each in self.outputs if isinstance(each, Failed) and each.start is not None]
        starts, ends = np.array([(each.start, each.tick) for each in failed], np.int64).reshape(-1, 2).T
        return (
            np.concatenate([starts, *(each.starts for each in ticks)]),
            np.concatenate([ends, *(each.ends for each in ticks)]),
        )


class Rewinder:
    """For one task. `new_query` makes its query, with saved windows or else with empty ones."""

    def __init__(self, task: Task, new_query: Callable[[Position, Tables | None], WindowedQuery]) -> None:
        self._task, self._streams, self._new_query = task, task.stream_nodes, new_query
        self._points: list[Point] = []
        self.has_rewound = False

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self._points)

    @property
    def _needs_points(self) -> bool:
        return not all(each.log and each.floor <= EARLIEST for each in self._streams)

    def needs_rows_from(self, live: WindowedQuery, stream: StreamNode) -> int:
        edge = self._points[0].edges[self._streams.index(stream)] - 1 if self._points else -FOREVER
        floor, clock = self._task.floor_of(stream), stream.fed.clock or EARLIEST
        if stream.log:
            # A window that never lets go of its rows must not keep all of a log whose archive has a retention.
            since = max(reach.first_needed(live.plan, floor), floor - (clock - floor))
            return min(since, edge) if self._points else since
        return edge if edge < floor else reach.first_needed(live.plan, min(floor, live.position.clock))

    def note_progress(self, live: WindowedQuery) -> None:
        """Save a point if one is due, and drop those that a later one makes needless."""
        if not (self._needs_points or self.has_rewound) or None in live.clocks:
            return
        points, horizon, clock = self._points, self._horizon(live), live.position.clock
        if points:
            rows = sum(self._task.rows_fed) - sum(points[-1].lasts)
            is_due = 2 * (clock - points[-1].clock) > clock - horizon and rows * _BYTES_FOR_A_ROW >= points[-1].nbytes
        if not points or is_due:
            points.append(self._point(live, [each or 0 for each in live.clocks]))
        while len(points) > 1 and self._precedes(points[1], self._horizons(live)):
            del points[0]

    def forget_points(self) -> None:
        self._points = []

    def save(self) -> tuple[dict[str, pa.Table], dict[str, object]]:
        """Return the tables and facts that a snapshot needs of it."""
        if not (self._points and self._needs_points):
            return {}, {}
        point = self._points[0]
        tables = {_POINT + name: table for name, table in point.tables.items()}
        return tables, {_POINT: {"clock": point.clock, "edges": point.edges, "lasts": point.lasts}}

    def restore(self, tables: dict[str, pa.Table], facts: dict[str, Any]) -> None:
        if _POINT in facts:
            own = {name.removeprefix(_POINT): table for name, table in tables.items() if name.startswith(_POINT)}
            self._points = [Point(**facts[_POINT], tables=own)]

    def oldest_clock(self, live: WindowedQuery) -> int:
        """A row that no tick from this time on depends on is in no windows that are kept."""
        clocks = [live.position.clock, *(each.clock for each in self._points)]
        if live.plan.output.replaces and (gap := reach.session_gap(live.plan)):
            # The table has the session that closed last.
            clocks.append(live.latest_start - gap)
        return min(clocks)

    def can_replay(self, live: WindowedQuery, stream: StreamNode, place: int, since: int) -> bool:
        """With a session, only the replay itself can tell."""
        lows = [place if each is stream else FOREVER for each in self._streams]
        since = place - 2 * gap if (gap := reach.session_gap(live.plan)) else since
        return self._point_before(lows) is not None or self._has_rows(live, since)

    def replay(self, live: WindowedQuery, lows: list[int], since: int, until: int, heard_after: int) -> Replay | None:
        """Go over rows of which each stream's have changed from its `lows` on. Return None if they are not kept.

        Empty windows need the rows `since` some place. The ticks `until` a time are wanted, or with FOREVER, all.
        """
        point = self._point_before(lows) if until == FOREVER else None
        if point is None and (gap := reach.session_gap(live.plan)):
            return self._replay_sessions(live, lows, gap, until, heard_after)
        if point is None and not self._has_rows(live, since):
            return None
        return self._run(self._start(live, point, heard_after), live, point, since, lows, until)

    def _replay_sessions(self, live: WindowedQuery, lows: list[int], gap: int, until: int, heard: int) -> Replay | None:
        """A session may be of any length, so the replay starts earlier until none that matters may have been cut."""
        [place], [stream], back = lows, self._streams, 4 * gap
        while True:
            since = max(place - back, -FOREVER)
            if not self._has_rows(live, since) and (since := stream.past.kept_from) > place - gap:
                return None
            points, replay = list(self._points), self._start(live, None, heard)
            self._run(replay, live, None, since, lows, until)
            opened, closed = replay.bounds()
            starts = [int(opened[closed > place].min(initial=FOREVER))]
            starts += [replay.query.latest_start] * (live.plan.output.replaces and replay.has_caught_up)
            first = min([*starts, replay.query.earliest(FOREVER)])
            is_whole = since <= (stream.clock.state.origin or EARLIEST) - 1 and self._has_rows(live, -FOREVER)
            if first >= since + gap + 1 or is_whole:
                return replay
            replay.query.close()
            self._points = points
            if since > place - back:
                return None
            back *= 4

    def _start(self, live: WindowedQuery, point: Point | None, heard_after: int) -> Replay:
        was = live.position
        clock = max(heard_after, was.start or EARLIEST, point.clock if point else -FOREVER)
        position = replace(was, clock=clock, seen=[FOREVER] * len(was.seen), rows_made=0, skipped=[])
        return Replay(self._new_query(position, point.tables if point else None))

    def _run(
        self, replay: Replay, live: WindowedQuery, point: Point | None, since: int, lows: list[int], until: int
    ) -> Replay:
        query, clocks = replay.query, [each or 0 for each in live.clocks]
        is_session, kept = reach.session_gap(live.plan), [each for each in self._points if self._precedes(each, lows)]
        starts = [edge - 1 for edge in point.edges] if point else [since] * len(clocks)
        start = max(live.position.start or EARLIEST, since)
        for cut in self._cuts(live, min(starts), min(lows), until, bool(is_session)):
            # A stream that was further on at the point is left as it was there.
            ends = [own if point and cut <= point.edges[n] else cut for n, own in enumerate(starts)]
            for news in self._slices(live, point, starts, ends, clocks):
                if not query.has_begun and cut <= start and not any(len(each.places) for each in news.values()):
                    # Its silent ticks, of which a REPLACE table may have the last, begin at the first row.
                    continue
                for index, release in news.items():
                    query.push(index, release)
                if not query.has_begun:
                    query.begin(start)
                    if len(live.plan.inputs) == 1 and Ranges.from_json(live.position.skipped).within(since, since):
                        query.begin_in_gap()
                replay.outputs += query.step(every_tick=True)
            starts = ends
            if not query.has_begun:
                continue
            if cut == FOREVER:
                self._points, replay.has_caught_up, self.has_rewound = kept, True, True
            elif until < cut <= self.oldest_clock(live) and query.earliest(cut) > until:
                break
            elif self._is_worth_saving(live, cut, kept) and (point or _is_whole(query, since, cut)):
                kept.append(own := self._point(query, [min(cut - 1, clock) for clock in clocks]))
                for index in (index for index, end in enumerate(ends) if point and end < point.edges[index]):
                    assert point
                    own.edges[index], own.lasts[index] = point.edges[index], point.lasts[index]
        return replay

    def _cuts(self, live: WindowedQuery, since: int, low: int, until: int, is_session: bool) -> Iterator[int]:
        """Yield the times at which to stop and look. Points near the clock keep the next straggler's replay short."""
        clock = live.position.clock
        if until < FOREVER and not is_session:
            yield until
            return
        cut = until + (until - low)
        while until < FOREVER and cut < self.oldest_clock(live):
            yield (since := cut)
            cut += cut - low
        span = clock - self._horizon(live)
        yield from sorted(
            each for each in {clock - span, clock - 2 * (clock - low)} if max(since, clock - span - 1) < each
        )
        yield FOREVER

    def _is_worth_saving(self, live: WindowedQuery, cut: int, points: list[Point]) -> bool:
        clock = live.position.clock
        return self._horizon(live) <= cut <= clock and (not points or cut - points[-1].clock > clock - cut)

    def _slices(
        self, live: WindowedQuery, point: Point | None, starts: list[int], ends: list[int], clocks: list[int]
    ) -> Iterator[dict[int, Release]]:
        """Yield the next rows of the stream that is least far on, and at first those of all."""
        readers, reached, firsts = [], [-FOREVER] * len(starts), rows_before(live.position, self._streams)
        for index, (stream, start, end) in enumerate(zip(self._streams, starts, ends, strict=True)):
            readers.append(self._task.past_of(stream).read(start, end, live.columns_read(index), firsts[index]))
        turn = list(range(len(readers)))
        while turn:
            news = {index: next(readers[index]) for index in turn}
            for index, release in news.items():
                reached[index] = FOREVER if release.clock == ends[index] else release.clock
                if point:
                    numbers = instants(release.rows[CQSEQ.name])
                    is_new = (release.places > point.edges[index]) | (numbers > point.lasts[index])
                    release = replace(
                        release, rows=release.rows.filter(pa.array(is_new)), places=release.places[is_new]
                    )
                floor = point.edges[index] if point else -FOREVER
                news[index] = replace(release, clock=min(max(release.clock, floor), clocks[index]))
            yield news
            turn = [int(np.argmin(reached))] if min(reached) < FOREVER else []

    def _point(self, query: WindowedQuery, edges: list[int]) -> Point:
        return Point(query.reached, edges, self._task.rows_fed, query.save())

    def _point_before(self, lows: list[int]) -> Point | None:
        usable = (each for each in reversed(self._points) if self._precedes(each, lows))
        if (point := next(usable, None)) is None:
            return None
        is_kept = all(each.past.has_rows_from(edge - 1) for each, edge in zip(self._streams, point.edges, strict=True))
        return point if is_kept else None

    @staticmethod
    def _precedes(point: Point, places: list[int]) -> bool:
        return all(edge < place for edge, place in zip(point.edges, places, strict=True))

    def _horizons(self, live: WindowedQuery) -> list[int]:
        """Return, for each stream, the earliest place from which a point is to serve.

        An idle stream that the query has passed may be any way behind, and must not have all rows kept for it.
        """
        floors = map(self._task.floor_of, self._streams)
        return [
            max(floor, (clock or EARLIEST) - _CACHED) if each.log or clock != fed.clock else floor
            for each, floor, clock, fed in zip(self._streams, floors, live.clocks, self._task.fed, strict=False)
        ]

    def _horizon(self, live: WindowedQuery) -> int:
        return min(live.position.clock, *self._horizons(live))

    def _has_rows(self, live: WindowedQuery, since: int) -> bool:
        """No row is older than its stream's origin."""
        places = (max(since, (each.clock.state.origin or -FOREVER) - 1) for each in self._streams)
        wanted = zip(self._streams, places, rows_before(live.position, self._streams), strict=True)
        return all(each.past.has_rows_from(place, after) for each, place, after in wanted)


def _is_whole(query: WindowedQuery, since: int, clock: int) -> bool:
    """Have windows that started empty got all the rows that matter from this clock on?"""
    if gap := reach.session_gap(query.plan):
        return query.earliest(clock) > since + gap
    return since <= (reach.first_needed(query.plan, clock) if query.plan.revises else EARLIEST)
