"""Bringing a query's windows to where they would be had it always run, from its streams' archives."""

from collections.abc import Iterator

from tailrace.model.definitions import Stream
from tailrace.model.errors import Notice
from tailrace.model.plans import QueryPlan
from tailrace.model.times import DAY, EARLIEST, Span, format_instant
from tailrace.model.windows import Range
from tailrace.runtime.flow import Flow, Services
from tailrace.runtime.operators.arrays import NONE
from tailrace.runtime.operators.clock import Release, places_of
from tailrace.runtime.operators.merged_query import MergedQuery
from tailrace.runtime.operators.query import Outputs
from tailrace.runtime.operators.shared_query import SharedQuery
from tailrace.runtime.reader import Reader, Source


def catch_up(reader: Reader, services: Services, resumes: bool, has_windows: bool = False) -> None:
    """A REPLACE table starts out filled. A query that `resumes` another's output needs a relation to compare with."""
    query = reader.query
    had_tick = resumes and query.position.last_good_tick is not None
    is_full = all(stream.archived for stream in query.plan.streams)
    if isinstance(query, SharedQuery):
        again = _fill(reader, query, services, had_tick)
    else:
        assert isinstance(query, MergedQuery)
        if not has_windows:
            _replay(reader, query, services, resumes)
        again, is_full = query.latest_again(), is_full or has_windows
    if is_full and (query.plan.replaces or had_tick) and not reader.stopped and query.position.start is not None:
        made = query.position.rows_made
        if query.plan.replaces:
            reader.deliver(again)
        elif isinstance(query, MergedQuery) and query.prober:
            query.has_ticked = True
            query.prober.take_as_seen()
        elif query.changes or (isinstance(query, MergedQuery) and query.groups):
            list(again)
        query.position.rows_made = made


def partial_windows(plan: QueryPlan, flows: list[Flow]) -> Iterator[Notice]:
    """Say which windows lack rows that came before the query, because their stream keeps none."""
    for stream, flow in zip(plan.streams, flows, strict=True):
        state = flow.clock.state
        extents = [each.window.extent for each in plan.inputs if each.relation == stream and not each.window.is_now]
        if extents and state.released and state.clock is not None and not stream.archived:
            which = "windows are partial at first"
            if all(isinstance(extent, Range) for extent in extents):
                longest = max(extent.span.nominal for extent in extents if isinstance(extent, Range))
                which = f"windows that end by {format_instant(state.clock + longest)} are partial"
            hint = "A stream of TYPE ARCHIVED starts a new query with full windows."
            yield Notice(f'{which}: stream "{stream.name}" keeps no earlier rows', hint=hint)


def _fill(reader: Reader, query: SharedQuery, services: Services, had_tick: bool) -> Outputs:
    """Fill the shared state now, and return the latest tick for the caller to evaluate or not."""
    flow, spec, window = reader.sources[0], query.plan.state, query.plan.inputs[0].window.plain
    assert isinstance(flow, Flow)
    state = flow.clock.state
    if query.position.start is None and state.clock is not None and (start := query.position.starts[0]) is not None:
        query.begin(start)
        reader.lead()
    if flow.stream.archived and spec and query.oldest_needed is not None:
        flow.fill(spec, query.oldest_needed)

    def latest() -> Outputs:
        if window is None or spec is None:
            services.writer.flush()
            for rows in list(services.storage.released_row(flow.stream, state.released)):
                yield from query.tick_on_rows(rows)
            return
        tick = query.position.last_good_tick if had_tick else query.position.next_tick - window.advance
        if tick is not None and state.origin is not None and tick > state.origin:
            flow.fill(spec, tick - window.visible)
            yield from query.tick_again(tick)

    return latest()


def _replay(reader: Reader, query: MergedQuery, services: Services, resumes: bool) -> None:
    """Always read on in the stream that is furthest behind, so that few rows wait."""
    plan, position = query.plan, query.position
    known = [start for start in (*position.starts, plan.start_at) if start is not None]
    # A stream that has no clock yet may still put the starting point anywhere.
    start = (EARLIEST if None in position.starts else min(known)) if position.start is None else position.clock
    services.writer.flush()
    feeds = [_history(source, plan, start, services, resumes) for source in reader.sources]
    news = [next(feed, None) for feed in feeds]
    clocks = {index: release.clock for index, release in enumerate(news) if release}
    if position.start is not None:
        for index, release in enumerate(news):
            if release:
                query.push(index, release)
        query.begin(position.start)
        news = [None] * len(news)
    while not reader.stopped:
        reader.take(news)
        news = [None] * len(news)
        while clocks and not any(news):
            index = min(clocks, key=clocks.__getitem__)
            news[index] = release = next(feeds[index], None)
            if release:
                clocks[index] = release.clock
            else:
                del clocks[index]
        if not any(news):
            return


def _history(source: Source, plan: QueryPlan, start: int, services: Services, resumes: bool) -> Iterator[Release]:
    if not isinstance(source, Flow):
        yield Release(source.as_it_stands(), NONE, EARLIEST if source.clock is None else source.clock, None)
        return
    if (last := source.no_news()) is None:
        return
    stream = source.stream
    if stream.archived and (since := _needed_since(plan, stream, start, services, resumes)) is not None:
        for rows in services.storage.released_since(stream, since):
            places = places_of(rows, stream)
            yield Release(rows, places, int(places[-1]), last.origin, replayed=True)
    yield last


def _needed_since(plan: QueryPlan, stream: Stream, start: int, services: Services, resumes: bool) -> int | None:
    """Return how far back the stream's windows can reach, or None if they need no earlier row."""
    times = []
    for each in plan.inputs:
        window = each.window
        if each.relation.oid != stream.oid:
            continue
        if (
            each.running
            or (each.filtered and not window.is_now)
            or window.start_after is not None
            or isinstance(window.advance, int)
        ):
            times.append(EARLIEST)
        elif isinstance(window.extent, Range):
            reach = window.extent.span.nominal + (window.advance.nominal if isinstance(window.advance, Span) else 0)
            # An eager window last moved on a row. A month or a day may be longer than is nominal.
            moved = services.storage.last_time_before(stream, start) if window.is_eager else start
            times.append(moved - reach - 1 - (reach // 8 + DAY) * (reach >= DAY))
        elif not window.is_now:
            times.append(EARLIEST)
        elif resumes or plan.start_at is not None:
            times.append(start - 1)
    return min(times, default=None)
