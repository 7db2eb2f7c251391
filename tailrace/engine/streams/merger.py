"""One order for the rows of several streams, whichever sender is faster.

Rows go by (place, rank). A stream can still supply any row from (its clock, its rank) on, so a row is let through
only if no stream's such frontier sorts before it. A row that is behind has the place of the clock that it met.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.release import Release
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.plan.plans import QueryPlan
from tailrace.state.arrays import Mask
from tailrace.state.stateful import Stateful, stored

PLACE = "#place"
ORDINAL = "#ordinal"
"""In a partition of a query: a row's number in the one order of all partitions' rows."""


class Overflow(Protocol):
    """A queue of rows that may spill to disk."""

    rows: int

    @property
    def fullness(self) -> tuple[int, int]: ...

    def put(self, table: pa.Table) -> None: ...

    def take(self, count: int) -> pa.Table: ...

    def peek_all(self) -> list[pa.Table]: ...

    def close(self) -> None: ...


class WaitingRows(Stateful):
    """One stream's waiting rows: the oldest in `head`, the rest in the overflow. Each has its PLACE."""

    STATE = stored("head", "clock")

    def __init__(self, stream: Stream, plan: QueryPlan, overflow: Overflow) -> None:
        names = {column.name for spec in plan.inputs if spec.relation == stream for column in spec.columns}
        read = [column for column in stream.columns if column.name in names or column.name == stream.time_column]
        self._overflow = overflow
        self.head = arrow_schema([*read, CQSEQ]).append(pa.field(PLACE, pa.int64())).empty_table()
        self.clock: int | None = None

    @property
    def columns(self) -> list[str]:
        return list(self.head.column_names[:-1])

    @property
    def next_place(self) -> int:
        return int(self.head[PLACE][0].as_py()) if self.head.num_rows else FOREVER

    @property
    def count(self) -> int:
        return int(self.head.num_rows) + self._overflow.rows

    @property
    def fullness(self) -> tuple[int, int]:
        used, room = self._overflow.fullness
        return used + self.head.nbytes, room

    def put(self, release: Release) -> None:
        self.clock = release.clock
        if release.rows.num_rows:
            rows = release.rows.select(self.columns).append_column(PLACE, pa.array(release.places))
            if self.head.num_rows:
                self._overflow.put(rows)
            else:
                self.head = rows

    def peek(self, most: int) -> tuple[Int64s, int]:
        """Return the places of up to `most` rows, and the least place that a row after those can have."""
        assert self.clock is not None
        if self._overflow.rows and self.head.num_rows < most:
            self.head = pa.concat_tables([self.head, self._overflow.take(most)]).combine_chunks()
        places = instants(self.head[PLACE].slice(0, most))
        return places, int(places[-1]) if self._overflow.rows or self.head.num_rows > most else self.clock

    def take(self, count: int) -> pa.Table:
        taken, self.head = self.head.slice(0, count), self.head.slice(count)
        if not self.head.num_rows and self._overflow.rows:
            self.head = self._overflow.take(max(count, 1))
        return taken.drop_columns(PLACE)

    def count_before(self, time: int, time_column: str) -> int:
        parts = [self.head, *self._overflow.peek_all()]
        return sum(int(np.count_nonzero(instants(each[time_column]) < time)) for each in parts)

    def close(self) -> None:
        self._overflow.close()
        self.head = self.head.slice(0, 0)

    def state_to_save(self) -> dict[str, Any]:
        return super().state_to_save() | {"head": pa.concat_tables([self.head, *self._overflow.peek_all()])}


@dataclass(frozen=True)
class Context:
    """What a partition must know of a beat of which it has only its own keys' rows.

    It has the rows with these `ordinals`. Those at the positions `foreign` are other partitions', and only tick here.
    `earliest` has, for an input with a Leeway and rows that are behind, what that says of each of its rows.
    """

    ordinals: Int64s
    foreign: Int64s
    earliest: Mapping[int, Int64s]


@dataclass(frozen=True)
class Merged:
    """For each stream its rows, and their positions in the one order.

    `places`, `times` and `is_news` are in that order. A row that is not news is history, and causes no tick.
    The times are those at which the rows are due. Only if any is behind are there `own_times` too.
    """

    rows: list[pa.Table]
    positions: list[Int64s]
    places: Int64s
    times: Int64s
    is_news: Mask
    clock: int
    own_times: Int64s | None
    context: Context | None = None

    def ordinal(self, position: int) -> int:
        """It tells the order of rows in different partitions."""
        return int(self.context.ordinals[position]) if self.context else 0

    def cqseqs(self, queue: int) -> Int64s:
        return instants(self.rows[queue][CQSEQ.name])


class Merger(Stateful):
    STATE = stored(lanes="queues")

    def __init__(self, plan: QueryPlan, new_overflow: Callable[[], Overflow]) -> None:
        self._streams, self._start_at = plan.streams, plan.start_at
        # A row stamped with a window's end has the place just before its time, and is the last of that place.
        self._by_rank = sorted(range(len(plan.streams)), key=lambda index: plan.streams[index].stamped_at_end)
        self.queues = [WaitingRows(stream, plan, new_overflow()) for stream in plan.streams]

    def next_due(self) -> Iterator[int]:
        """Yield the times at which waiting rows are let through."""
        return (queue.next_place + 1 for queue in self.queues if queue.head.num_rows)

    def take(self, horizon: int, most: int, seen: list[int]) -> Merged:
        """Let through what no later input can precede, up to `most` rows of each stream and the time `horizon`.

        Each stream's rows are news after the cqseq that the query has `seen`, and from its START AT on.
        """
        peeked = [self.queues[index].peek(most) for index in self._by_rank]
        clock, first_rank = min((horizon, len(peeked)), *((limit, rank) for rank, (_, limit) in enumerate(peeked)))
        ready = [
            places[: np.searchsorted(places, clock, "right" if rank <= first_rank else "left")]
            for rank, (places, _) in enumerate(peeked)
        ]
        places, counts = np.concatenate(ready), [len(each) for each in ready]
        times = places + np.repeat([self._streams[index].stamped_at_end for index in self._by_rank], counts)
        positions = np.arange(len(places))
        if np.count_nonzero(counts) > 1:
            order = np.argsort(places, kind="stable")
            places, times, positions[order] = places[order], times[order], positions.copy()
        by_stream = dict(zip(self._by_rank, np.split(positions, np.cumsum(counts)[:-1]), strict=True))
        own = [by_stream[index] for index in range(len(self.queues))]
        rows = [queue.take(len(at)) for queue, at in zip(self.queues, own, strict=True)]
        own_times = self._own_times(rows, own, times)
        stamps = times if own_times is None else own_times
        is_news = np.ones(len(times), bool) if self._start_at is None else stamps >= self._start_at
        for index, at in enumerate(own):
            is_news[at[instants(rows[index][CQSEQ.name]) <= seen[index]]] = False
        return Merged(rows, own, places, times, is_news, clock, own_times)

    def _own_times(self, rows: list[pa.Table], positions: list[Int64s], times: Int64s) -> Int64s | None:
        own_times = np.empty_like(times)
        for stream, each, at in zip(self._streams, rows, positions, strict=True):
            own_times[at if len(at) < len(times) else slice(None)] = instants(each[stream.time_column])
        return None if np.array_equal(own_times, times) else own_times
