"""Reading sources' logs again, a slice at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.query import Query
from tailrace.model.times import FOREVER
from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink

MOST_ROWS = 1 << 20


def read_slice(
    sources: Sequence[Source],
    queries: Sequence[Query],
    fed: list[Offset],
    goals: list[Offset],
    most: int = MOST_ROWS,
    by_time: bool = False,
) -> list[Release | None]:
    """Read on towards the goals, and move `fed`. Streams that are ahead of the others wait, so that few rows do.

    The rows have the columns that any of the queries needs. Those all have these sources. They come in the order
    of their cqseq, as they were released, or `by_time`, in stream order.
    """
    news: list[Release | None] = [None] * len(fed)
    clocks = {i: -FOREVER if each.clock is None else each.clock for i, each in enumerate(fed) if each != goals[i]}
    for index, clock in clocks.items():
        source, after, goal = sources[index], fed[index], goals[index]
        is_live = index < len(queries[0].plan.streams)
        columns = [name for query in queries for name in query.columns_read(index)] if is_live else None
        has_rows = source.log is not None and (is_live or isinstance(source, TableSink))
        if by_time and is_live and isinstance(source, StreamNode) and source.stream.archived and source.is_disordered:
            if clock == min(clocks.values()) or goal.rows - after.rows <= most:
                source.check_is_kept(after)
                release, rows = source.past.slice_after(after.rows, clock, most, goal.rows, columns)
                fed[index] = goal if rows == goal.rows else Offset(rows, release.clock)
                news[index] = replace(release, clock=fed[index].clock or 0, origin=source.clock.state.origin)
        elif not has_rows or goal.rows - after.rows <= most:
            news[index] = source.again(after, goal.rows if has_rows else after.rows, goal.clock, columns)
            fed[index] = goal
        elif clock == min(clocks.values()):
            news[index] = release = source.again(after, after.rows + most, None, columns)
            fed[index] = Offset(after.rows + most, release.clock)
    return news


def past_together(
    streams: Sequence[StreamNode], query: Query, afters: list[int], since: int, untils: list[int], clock: int
) -> Iterator[list[Release | None]]:
    """Yield the streams' past in stream order: at first a slice of each, and then of the one that is least far on."""
    readers = []
    for index, (stream, after, until) in enumerate(zip(streams, afters, untils, strict=True)):
        first = min(until, max(since, stream.past.earliest(after)))
        readers.append(stream.past.read(first, until, query.columns_read(index), after))
    reached, turn = [-FOREVER] * len(streams), list(range(len(streams)))
    while turn:
        news: list[Release | None] = [None] * len(streams)
        for index in turn:
            release = next(readers[index])
            reached[index] = FOREVER if release.clock >= untils[index] else release.clock
            news[index] = replace(release, clock=min(reached[index], clock))
        yield news
        turn = [reached.index(min(reached))] if min(reached) < FOREVER else []
