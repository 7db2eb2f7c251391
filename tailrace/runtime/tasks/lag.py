"""The input of a task that is behind, which it takes at its own pace until it is live.

    archive   ----|--------------------|-----------------|------>
                  first needed row     history           the stream now
                  ticks are silent,    the query's own   the lag ends, and the query
                  unless after START   output begins     takes its sources' news

A new task reads its archives, and so does one that is far behind or has been recovered. All else waits in a queue of
rounds. The change to live news is between two rounds, so no row is missed or taken twice.
"""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from tailrace.engine.ticks.query import Query
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.model.times import FOREVER, Int64s
from tailrace.runtime.nodes.sources import Offset, Services, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.tasks.rounds import News, Round, RoundQueue, narrowed, saved_rounds
from tailrace.runtime.tasks.slices import MOST_ROWS, read_slice
from tailrace.state.parts import Part

# Slices grow and shrink to take about this long. They stay large enough to gain on a feed where each call is slow.
_SLICE_SECONDS = 0.1
_FEWEST_ROWS = 65_536
# Past this much, rows that an archive has are not queued too.
_QUEUED_BYTES = 64 << 20
MOST_QUEUED_BYTES = 4 << 30
_STUCK_SECONDS = 10.0
_ARRIVAL_SECONDS, _MOST_ARRIVALS = 0.05, 4096


class _Arrival(NamedTuple):
    """The rounds up to this `number` came at this monotonic time or later, and brought the sources this far."""

    time: float
    number: int
    fed: list[Offset]


class Lag:
    """The task has been `fed` this far. Up to `history`, it is still being filled.

    One that `resumes` goes on with an earlier query's output, and one that `has_windows` with its windows too.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        query: Query,
        services: Services,
        fed: list[Offset],
        history: list[Offset] | None = None,
        resumes: bool = False,
        has_windows: bool = False,
    ) -> None:
        self.fed, self.history, self.resumes, self.has_windows = fed, history, resumes, has_windows
        self.touched: list[list[tuple[int, int]]] = []
        """For each stream, the ranges of places in its log that have changed since the task fell behind."""
        self.queue = RoundQueue()
        self.reads_archives = True
        self.is_first = history is not None
        """It began with a history, and has not yet reached the stream as it was at some later time."""
        self._sources, self._storage = sources, services.storage
        self._put_back: Round | None = None
        self._withdrawn: deque[tuple[int, int, Part]] = deque()
        """For revisions in the queue, which bounds them: the round's number, the stream's, and the rows that go."""
        streams = query.plan.streams
        self._archived = {index for index, stream in enumerate(streams) if stream.archived}
        self._columns = [query.columns_read(i) if i < len(streams) else None for i in range(len(sources))]
        now = [source.fed for source in sources]
        self._gaps = {index: offset for index, offset in enumerate(now) if index not in self._archived}
        """Where the queue begins, for the sources that have yet to be read up to there."""
        self._arrivals = deque([_Arrival(time.monotonic(), 0, now)])
        self.arrivals = 0
        """How many rounds have come. Each has this as its number."""
        self._moved = time.monotonic()
        self._idle = [False] * len(sources)
        # Each partition has a fixed cost for a call, however few of the rows are its own.
        self._slice_rows = self._fewest_rows = min(_FEWEST_ROWS * max(query.partition_count // 2, 1), MOST_ROWS)

    @classmethod
    def from_progress(cls, saved: Progress, sources: Sequence[Source], query: Query, services: Services) -> "Lag":
        fed, history = ([Offset(*each) for each in saved[name] or ()] for name in ("fed", "history"))
        lag = cls(sources, query, services, fed, history or None, saved["resumes"], saved.get("has_windows", False))
        lag.touched = saved.get("touched", [])
        return lag

    @property
    def has_work(self) -> bool:
        return self.reads_archives or bool(self.queue)

    @property
    def is_crowded(self) -> bool:
        return self.queue.nbytes > MOST_QUEUED_BYTES // 4

    @property
    def is_moving(self) -> bool:
        """The task has lately ended a turn, or only just fallen behind."""
        return time.monotonic() - self._moved < _STUCK_SECONDS

    @property
    def since(self) -> float | None:
        """When the oldest input came that the task has not finished with."""
        return self._arrivals[0].time if self._arrivals else None

    def progress(self, fed: list[Offset]) -> Progress:
        own = {"fed": list(fed), "history": self.history, "resumes": self.resumes, "has_windows": self.has_windows}
        return own | {"touched": self.touched}

    def from_queue(self) -> "Lag":
        """The task was live until now, so it has nothing to read but the rounds that it is given."""
        self.reads_archives, self._gaps = False, {}
        self._arrivals.clear()
        return self

    def put(self, round_: Round) -> None:
        """Keep a round for later."""
        if not any(round_.news) and round_.idle == self._idle:
            return
        self.note_arrival(round_)
        self.reads_archives |= bool(self._archived) and self.queue.nbytes > _QUEUED_BYTES
        news = [
            narrowed(release, columns) if release and not self._is_read(index) else None
            for index, (release, columns) in enumerate(zip(round_.news, self._columns, strict=True))
        ]
        if self.queue.nbytes > MOST_QUEUED_BYTES:
            message = f"the query stopped: it is more than {format_size(MOST_QUEUED_BYTES)} of rows behind"
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Only an archived stream keeps any number of rows.")
        if self.queue.nbytes > _QUEUED_BYTES:
            self._storage.check_room()
        if any(news) or not self.reads_archives:
            self._queue(round_, news)

    def note_arrival(self, round_: Round, seconds_ago: float = 0.0) -> None:
        self.arrivals, self._idle = self.arrivals + 1, round_.idle
        when, arrivals = time.monotonic() - seconds_ago, self._arrivals
        if arrivals and when - arrivals[-1].time < _ARRIVAL_SECONDS:
            when = arrivals.pop().time
        arrivals.append(_Arrival(when, self.arrivals, round_.fed))
        if len(arrivals) > _MOST_ARRIVALS:
            pairs = zip(list(arrivals)[1::2], list(arrivals)[2::2], strict=True)
            self._arrivals = deque([arrivals[0], *(later._replace(time=earlier.time) for earlier, later in pairs)])
        for index, (source, release) in enumerate(zip(self._sources, round_.news, strict=True)):
            if release and release.revision and source.log and isinstance(source, StreamNode):
                self.note_touched(index, release.revision.places)

    def note_touched(self, index: int, places: Int64s) -> None:
        """Only the earliest and the latest are kept."""
        if len(places):
            touched = self.touched or [[] for _ in self.fed]
            known = [int(places.min()), int(places.max()), *(place for pair in touched[index] for place in pair)]
            self.touched = [*touched[:index], [(min(known), max(known))], *touched[index + 1 :]]

    def take(self, query: Query, by_time: bool) -> Round:
        """Return the next round, and move `fed` past it. History can be read `by_time`."""
        if not self.reads_archives:
            round_ = self._dequeue()
            self.fed = list(round_.fed)
            return round_
        fed, now, news = list(self.fed), [source.fed for source in self._sources], News([None] * len(self.fed))
        self._gaps = {index: goal for index, goal in self._gaps.items() if fed[index] != goal}
        queued = self._dequeue() if self.queue and not self._gaps else None
        for index, release in enumerate(queued.news if queued else ()):
            if queued and release and index not in self._archived:
                news[index], fed[index] = release, queued.fed[index]
        goals = [
            (self.history or now)[index] if index in self._archived else self._gaps.get(index, own)
            for index, own in enumerate(fed)
        ]
        read = read_slice(self._sources, [query], fed, goals, self._slice_rows, by_time and self.history is not None)
        news, self.fed = [own or other for own, other in zip(news, read, strict=True)], fed
        is_last = not self.queue and self._has_reached(now) and (self.history is None or self.ends_history)
        self.reads_archives = not is_last
        number, idle = self.arrivals if is_last else -1, self._idle if is_last else [False] * len(fed)
        return Round(news, fed, idle, bool(queued and queued.starts_earlier), number, self.touched if is_last else [])

    @property
    def ends_history(self) -> bool:
        return self.history is not None and self._has_reached(self.history)

    def note_done(self, round_: Round, seconds: float) -> None:
        """The task has had the round that it took last, in this long."""
        scale = min(_SLICE_SECONDS / max(seconds, 1e-6), 2)
        self._slice_rows = min(max(int(self._slice_rows * scale), self._fewest_rows), MOST_ROWS)
        if self.ends_history:
            self.history = None
        self._moved = time.monotonic()
        self.is_first &= round_.number < 0
        if not self.has_work:
            self.touched = []
            self._arrivals.clear()
        while self._arrivals and self._has_had(self._arrivals[0], round_):
            self._arrivals.popleft()

    def put_back(self, round_: Round, fed: list[Offset]) -> None:
        """The round that was taken last is undone. That is only for `save_queue`."""
        self._put_back, self.fed = round_, fed

    def save_queue(self, in_hand: Round | None) -> list[Part]:
        """Return the rounds that wait, if any has rows that no log has."""
        return [] if all(source.log for source in self._sources) else self.queue.save(in_hand or self._put_back)

    def restore_queue(self, saved: list[Part], reached: list[Offset]) -> list[Offset]:
        """Take the stored rounds of the sources with no log, after those that it had `reached`. Return their end."""
        for round_ in saved_rounds(saved):
            news = [
                None if source.log or _is_within(fed, own) else release
                for source, release, fed, own in zip(self._sources, round_.news, round_.fed, reached, strict=True)
            ]
            reached = [fed if release else own for release, fed, own in zip(news, round_.fed, reached, strict=True)]
            self._gaps = {index: goal for index, goal in self._gaps.items() if news[index] is None}
            if any(news):
                self.arrivals += 1
                self._queue(round_, news)
        self.reads_archives = True
        self._arrivals = self._arrivals or deque([_Arrival(time.monotonic(), self.arrivals, self.fed)])
        return reached

    def withdrawn(self, index: int) -> list[pa.Table]:
        """Return the rows of a stream that the revised ticks in its queue will withdraw."""
        return [part.contents[0] for _, own, part in self._withdrawn if own == index and not self._is_read(index)]

    def _queue(self, round_: Round, news: News) -> None:
        self.queue.put(replace(round_, news=news, number=self.arrivals))
        for index, release in enumerate(news):
            if release and release.revision and not release.revision.is_correction and len(release.revision.removed):
                self._withdrawn.append((self.arrivals, index, Part(release.revision.removed)))

    def _dequeue(self) -> Round:
        round_ = self.queue.take(self._slice_rows)
        while self._withdrawn and self._withdrawn[0][0] <= round_.number:
            self._withdrawn.popleft()
        return round_

    def _is_read(self, index: int) -> bool:
        return self.reads_archives and index in self._archived

    def _has_reached(self, goals: list[Offset]) -> bool:
        own = {index: goals[index] for index in self._archived} | self._gaps
        return all(self.fed[index] == goal for index, goal in own.items())

    def _has_had(self, arrival: _Arrival, round_: Round) -> bool:
        if round_.number >= 0:
            return arrival.number <= round_.number
        has_rows = all(map(_is_within, arrival.fed, self.fed))
        return has_rows and not (self.touched or self.history) and len(self._arrivals) > 1


def _is_within(offset: Offset, reached: Offset) -> bool:
    own, other = (-FOREVER if each.clock is None else each.clock for each in (offset, reached))
    return offset.rows <= reached.rows and own <= other
