"""A beat's rows by partition. The runtime copies each row once, and a worker works out the rest from that."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.cluster.routing import partitions_of, split
from tailrace.engine.streams.merger import Context, Merged
from tailrace.model.definitions import Column
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import QueryPlan
from tailrace.state.arrays import NONE, Mask, distinct, search


@dataclass(frozen=True)
class Moments:
    """The rows at these `positions` of a whole beat, as its Merged describes them."""

    positions: Int64s
    places: Int64s
    times: Int64s
    own_times: Int64s
    is_news: Mask

    @staticmethod
    def of(beat: Merged, at: Int64s) -> "Moments":
        own_times = beat.times if beat.own_times is None else beat.own_times
        return Moments(at, beat.places[at], beat.times[at], own_times[at], beat.is_news[at])


@dataclass(frozen=True)
class Share:
    """Each stream's `rows`, with their `positions` in the whole beat, whose first row has the ordinal `first`.

    It has `moments` unless all those rows are news and in time, and no other partition's row ticks here.
    """

    rows: list[pa.Table]
    positions: list[Int64s]
    first: int
    clock: int
    moments: Moments | None
    earliest: Mapping[int, Int64s]

    def as_beat(self, plan: QueryPlan) -> Merged:
        every = self.moments.positions if self.moments else _in_order(self.positions)
        own = [np.arange(len(at)) if len(at) == len(every) else search(every, at) for at in self.positions]
        if moments := self.moments:
            own_times = None if np.array_equal(moments.own_times, moments.times) else moments.own_times
            foreign = np.delete(np.arange(len(every)), np.concatenate(own))
            context = Context(self.first + every, foreign, self.earliest)
            return Merged(
                self.rows, own, moments.places, moments.times, moments.is_news, self.clock, own_times, context
            )
        places, times = np.empty((2, len(every)), np.int64)
        for stream, rows, at in zip(plan.streams, self.rows, own, strict=True):
            times[at] = stamps = instants(rows[stream.time_column])
            places[at] = stamps - stream.stamped_at_end
        context = Context(self.first + every, NONE, self.earliest)
        return Merged(self.rows, own, places, times, np.ones(len(every), bool), self.clock, None, context)


class Shares:
    """`first` is the ordinal of the beat's first row."""

    def __init__(self, beat: Merged, first: int, keys: Sequence[Sequence[Column]], count: int) -> None:
        self._beat, self._first = beat, first
        self._is_plain = beat.own_times is None and bool(beat.is_news.all())
        self._rows: list[dict[int, pa.Table]] = []
        self._indexes: list[dict[int, Int64s]] = []
        for rows, key in zip(beat.rows, keys, strict=True):
            indexes = dict(split(_partitions(rows, key, count), count)) if len(rows) else {}
            self._indexes.append(indexes)
            self._rows.append(_cut(rows, indexes))

    @property
    def with_rows(self) -> set[int]:
        return {partition for each in self._indexes for partition in each}

    def share(self, partition: int, ticking: Int64s, earliest: Iterable[tuple[int, int, Int64s]]) -> Share:
        """The rows at the positions `ticking` tick in every partition. `earliest` is by input and stream."""
        beat, indexes = self._beat, [each.get(partition, NONE) for each in self._indexes]
        rows = [own.get(partition, whole.slice(0, 0)) for own, whole in zip(self._rows, beat.rows, strict=True)]
        pairs = zip(beat.positions, indexes, strict=True)
        positions = [own if len(at) == len(beat.times) else at[own] for at, own in pairs]
        is_plain = self._is_plain and not len(ticking)
        moments = None if is_plain else Moments.of(beat, distinct(np.concatenate([ticking, *positions])))
        own_earliest = {index: times[indexes[stream]] for index, stream, times in earliest}
        return Share(rows, positions, self._first, beat.clock, moments, own_earliest)


def _partitions(rows: pa.Table, key: Sequence[Column], count: int) -> Int64s:
    return partitions_of([rows[column.name] for column in key], [column.type for column in key], count)


def _cut(rows: pa.Table, indexes: dict[int, Int64s]) -> dict[int, pa.Table]:
    if len(indexes) < 2:
        return dict.fromkeys(indexes, rows)
    rows = rows.combine_chunks()
    return {partition: rows.take(own) for partition, own in indexes.items()}


def _in_order(positions: list[Int64s]) -> Int64s:
    return positions[0] if len(positions) == 1 else np.sort(np.concatenate(positions), kind="stable")
