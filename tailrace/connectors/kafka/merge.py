"""Merging the partitions of a topic by time, each in its own order.

    partition 0   1  4  7          more is unread
    partition 1   2  3  9  12      more is unread
    partition 2   5                caught up
    released      1  2  3  4  5  7

A partition's frontier is a time that its unread entries are taken not to be older than. Entries are released up to the
earliest frontier. Reading an entry moves the frontier to its time. So that a quiet partition does not hold the others
back, being caught up moves it too: if a partition has been read to the end that it had at some moment, it has nothing
older than what the other partitions had shown before that moment.
"""

from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.connectors.kafka.position import Bookmark
from tailrace.connectors.messages.entries import CONTROL, MESSAGE
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import typed_rows
from tailrace.formats.text.decoded import mask
from tailrace.formats.values.parse import parse_instant
from tailrace.model.connectors import Job
from tailrace.model.definitions import Stream
from tailrace.model.errors import SqlError
from tailrace.model.times import NO_TIME, Int64s

_HEARTBEAT = "\\advance"
_INDEX = "#index"
"""How many entries of the same message come before an entry."""


class Goal(NamedTuple):
    """Once the partition has been read up to `end`, it has nothing more that is older than `settled_time`."""

    end: int
    settled_time: int


class Partition:
    """What has been read of one partition, and not yet released. An entry's MESSAGE is that message's offset."""

    def __init__(self, start: Bookmark) -> None:
        self.unread = start
        self.held = pa.table({})
        self.times: Int64s = np.empty(0, np.int64)
        """Of the held entries. Each is raised to the newest before it, which keeps the partition's order."""
        self.frontier = self.newest = NO_TIME
        self.goal: Goal | None = None
        self.is_paused = False
        self.silent_seconds = 0.0
        """How long the source has waited in vain for messages that the partition has."""

    @property
    def bookmark(self) -> Bookmark:
        return Bookmark(self.held[MESSAGE][0].as_py(), self.held[_INDEX][0].as_py()) if self.held else self.unread

    def hold(self, entries: pa.Table, times: Int64s) -> None:
        """The entries are of whole messages. Those that the stream had before the last start are passed over."""
        offsets = entries[MESSAGE].to_numpy()
        known = min(self.unread.entries, int(np.searchsorted(offsets, self.unread.offset, side="right")))
        if known == len(entries):
            return
        entries = entries.append_column(_INDEX, pa.array(np.arange(len(offsets)) - np.searchsorted(offsets, offsets)))
        self.held = pa.concat_tables([self.held, entries[known:]]) if self.held else entries[known:]
        self.times = np.concatenate((self.times, np.maximum(np.maximum.accumulate(times[known:]), self.newest)))
        self.newest = int(self.times[-1])
        self.frontier = max(self.frontier, self.newest)

    def read_up_to(self, offset: int) -> None:
        """Offsets have gaps, where a transaction ended or compaction removed a message."""
        if offset > self.unread.offset:
            self.unread = Bookmark(offset)
            self.silent_seconds = 0.0

    def pursue(self, newest: Goal) -> None:
        """An older goal is kept until it is reached, or a partition that never stops growing would reach none."""
        for goal in filter(None, (self.goal, newest)):
            if self.unread.offset < goal.end:
                self.goal = goal
                return
            self.frontier, self.goal = max(self.frontier, goal.settled_time), None

    def take(self, count: int) -> pa.Table:
        taken, self.times = self.held[:count], self.times[count:]
        # Even an empty slice would keep its table's memory.
        self.held = self.held[count:] if len(self.times) else pa.table({})
        return taken


class TimeMerge:
    """An entry with NO_TIME follows the one before it in its partition.

    `skew` is how many seconds a message may reach its partition after a newer one has been read from another.

    >>> merge = TimeMerge(skew=0.1)
    >>> for number, times in enumerate([[1, 4, 7], [2, 3, 9]]):
    ...     merge.partitions[number] = Partition(Bookmark(0))
    ...     merge.add(number, pa.table({MESSAGE: [0, 1, 2], "time": times}), np.array(times), now=0.0)
    >>> merge.release(most=100)["time"].to_pylist()
    [1, 2, 3, 4, 7]
    """

    def __init__(self, skew: float) -> None:
        self.partitions: dict[int, Partition] = {}
        self._skew = skew
        self._recent: deque[tuple[float, int]] = deque()
        """When entries were added, and their newest time."""
        self._settled = NO_TIME

    def add(self, number: int, entries: pa.Table, times: Int64s, now: float) -> None:
        self.partitions[number].hold(entries, times)
        self._recent.append((now, self.partitions[number].newest))

    def settled_time(self, now: float) -> int:
        """Return the newest time that was added at least `skew` ago. By now the broker has all that is older."""
        while self._recent and self._recent[0][0] <= now - self._skew:
            self._settled = max(self._settled, self._recent.popleft()[1])
        return self._settled

    def release(self, most: int) -> pa.Table | None:
        frontier = min(each.frontier for each in self.partitions.values())
        ready = [each for each in self.partitions.values() if len(each.times) and each.times[0] <= frontier]
        if not ready:
            return None
        due = [each.times[: min(most, int(np.searchsorted(each.times, frontier, side="right")))] for each in ready]
        owners = np.repeat(np.arange(len(due)), list(map(len, due)))
        chosen = np.argsort(np.concatenate(due), kind="stable")[:most]
        counts = np.bincount(owners[chosen], minlength=len(due)).tolist()
        taken = pa.concat_tables(map(Partition.take, ready, counts))
        return taken.take(np.searchsorted(np.sort(chosen), chosen))


def entry_times(job: Job, entries: pa.Table, wall: int) -> Int64s:
    """Return the CQTIME of each row and heartbeat, and NO_TIME for the rest.

    A row that max_ahead will refuse does not move the stream's clock, so it has NO_TIME too.
    """
    if not isinstance(stream := job.stream, Stream) or stream.system_time:
        return np.full(len(entries), NO_TIME)
    times: Int64s = _row_times(job, stream, entries).cast(pa.int64()).fill_null(NO_TIME).to_numpy().copy()
    controls = entries[CONTROL].combine_chunks()
    for index in np.flatnonzero(mask(controls.is_valid())).tolist():
        times[index] = _heartbeat_time(job, stream, controls[index].as_py())
    times[times > wall + stream.max_ahead] = NO_TIME
    return times


def _row_times(job: Job, stream: Stream, entries: pa.Table) -> pa.ChunkedArray | pa.Array:
    column = next(each for each in stream.columns if each.name == stream.time_column)
    if not column.generated:
        return entries[column.name]
    sql = f"SELECT TRY(CAST({column.generated} AS {column.type.duck})) FROM ({typed_rows(job.columns, 'given')})"
    try:
        return calculator().query(sql, {"given": entries.select([each.name for each in job.columns])}).column(0)
    except SqlError:
        # Only the runtime can compute some expressions, such as those that call a user's function.
        return pa.nulls(len(entries), pa.int64())


def _heartbeat_time(job: Job, stream: Stream, control: str) -> int:
    if control.startswith(_HEARTBEAT):
        with suppress(SqlError):
            return parse_instant(control.removeprefix(_HEARTBEAT).strip().strip("'"), stream.time_type, job.layout)
    return NO_TIME
