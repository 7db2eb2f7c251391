"""A query over several streams goes on without those that are idle.

    busy     --a---b---c---d|            the query has `passed` the idle stream up to the busy one's clock
    idle     -x|. . . . . . .|
    later            y           z       y is behind for this query, and z is not

How far it has passed each source is part of its position. Its news is rewritten to match before anything else sees it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailrace.engine.streams.release import released
from tailrace.model.definitions import Stream
from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.runtime.tasks.rounds import News, Round

Passed = list[int | None]


@dataclass(frozen=True, eq=False)
class Input:
    """A source as it was in some round."""

    source: Source
    fed: Offset
    is_idle: bool


def inputs_in(round_: Round, sources: Sequence[Source]) -> list[Input]:
    return list(map(Input, sources, round_.fed, round_.idle))


def leaders(sources: Sequence[Input]) -> list[Input]:
    """Return those whose clocks a query goes by: all that are not idle, or else the one that is furthest on."""
    timed = [each for each in sources if each.fed.clock is not None]
    if busy := [each for each in sources if not each.is_idle]:
        return busy
    return [max(timed, key=lambda each: each.fed.clock or 0)] if timed else list(sources)


def passed_now(sources: Sequence[Input], stream_count: int, passed: Passed) -> Passed:
    """Move past the idle ones. They go just beyond the leaders, so that no row at the leaders' clock waits for them."""
    if stream_count < 2 or not any(each.is_idle for each in sources[:stream_count]):
        return passed
    before, leading = passed or [None] * len(sources), leaders(sources[:stream_count])
    pairs = list(zip(sources, before, strict=True))
    clocks = [_later(each.fed.clock, own) for each, own in pairs if each in leading]
    if len(known := [each for each in clocks if each is not None]) < len(clocks):
        return passed
    return [_later(own, min(known) + 1) if each.is_idle and each not in leading else own for each, own in pairs]


def with_rows_behind(news: News, streams: Sequence[Stream], passed: Passed) -> News:
    """A row from before the place that the query has passed is behind, and has met that place."""
    news = list(news)
    for index, (stream, release, place) in enumerate(zip(streams, news, passed, strict=False)):
        if release is not None and place is not None and len(release.places) and release.places[0] < place:
            tags = np.full(len(release.places), -1)
            tags[release.behind.at] = release.behind.tags
            due = np.maximum(release.places, place) + stream.stamped_at_end
            raised = released(release.rows, stream, due, tags, release.clock)
            news[index] = replace(release, places=raised.places, behind=raised.behind, memo={})
    return news


def with_clocks_passed(news: News, sources: Sequence[Input], passed: Passed) -> News:
    """A source that has no news gets a release with no rows."""
    news = list(news)
    for index, (source, release, place) in enumerate(zip(sources, news, passed, strict=False)):
        clock = source.fed.clock if release is None else release.clock
        if place is not None and (clock is None or clock < place):
            release = release or source.source.again(source.fed, source.fed.rows, place)
            news[index] = replace(release, clock=place, origin=place if release.origin is None else release.origin)
    return news


def _later(*clocks: int | None) -> int | None:
    return max((each for each in clocks if each is not None), default=None)
