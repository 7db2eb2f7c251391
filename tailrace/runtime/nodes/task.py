"""A query's place in the shared plan: it takes its sources' news, and hands its output to a sink."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.clock import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted, Query
from tailrace.ipc.spool import SpoolFullError
from tailrace.model.errors import SqlError, SqlState, disk_full, internal
from tailrace.model.sizes import state_too_large
from tailrace.runtime.nodes import layouts
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.sinks import TableSink
from tailrace.runtime.nodes.sources import Offset, Saved, Services, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.storage.snapshots import Snapshot
from tailrace.state import stateful

log = logging.getLogger(__name__)

FIRST_SLICE_ROWS = 65_536


@dataclass
class Lag:
    """A query that is behind its archived streams. It has been `fed` this far, and reads on in slices.

    Up to `history`, it is still being filled. One that `resumes` goes on with an earlier query's output.
    """

    fed: list[Offset]
    history: list[Offset] | None
    resumes: bool
    slice_rows: int = FIRST_SLICE_ROWS

    @classmethod
    def from_progress(cls, saved: Progress) -> "Lag":
        fed, history = ([Offset(*each) for each in saved[name] or ()] for name in ("fed", "history"))
        return cls(fed, history or None, saved["resumes"])

    def progress(self) -> Progress:
        return {"fed": list(self.fed), "history": self.history, "resumes": self.resumes}


@dataclass(eq=False)
class Task:
    """`helpers` fill its inline derived streams. `consumer` is its sink, or for a helper, that of the whole query."""

    name: str
    query: Query
    sink: Sink
    consumer: Sink
    sources: list[Source]
    services: Services
    helpers: list["Task"] = field(default_factory=list)
    fills: "Task | None" = None
    """The pattern for which what this helper makes of the archives' past is history."""
    shared_state: SharedWindowState | None = None
    """Its stream's shared state, or while it lags, state of its own."""
    shares_join: bool = False
    """Its windows are those of other tasks too."""
    lag: Lag | None = None
    saved: Saved | None = None
    stopped: bool = False
    error: SqlError | None = None

    @property
    def node(self) -> str | None:
        return self.sink.node

    @property
    def stream_nodes(self) -> list[StreamNode]:
        """Its live streams."""
        return [each for each in self.sources[: len(self.query.plan.streams)] if isinstance(each, StreamNode)]

    @property
    def fed(self) -> list[Offset]:
        return list(self.lag.fed) if self.lag else [source.fed for source in self.sources]

    @property
    def lasts(self) -> bool:
        return self.node is not None and any(stream_node.lasts for stream_node in self.stream_nodes)

    def with_helpers(self) -> Iterator["Task"]:
        """Yield each task after those that feed it."""
        for helper in self.helpers:
            yield from helper.with_helpers()
        yield self

    def state_bytes(self) -> int:
        """Its helpers' too. State that it shares counts in full."""
        return sum(each.query.state_bytes() for each in self.with_helpers())

    def reads_archive(self, index: int) -> bool:
        streams = self.query.plan.streams
        return index < len(streams) and streams[index].archived

    def progress(self) -> Progress:
        position = {name: list(v) if isinstance(v, list) else v for name, v in vars(self.query.position).items()}
        return {"query": position, "lag": self.lag and self.lag.progress()}

    def capture(self) -> Snapshot:
        facts = {"fed": self.fed, "position": self.progress()["query"]}
        return Snapshot(layouts.of_windows(self.query.plan), dict(stateful.save(self.query)), facts)

    def run(self) -> None:
        with self.guarded():
            if self.lag is None:
                if not (self.shares_join or isinstance(self.query, SharedQuery)):
                    self.take([source.latest for source in self.sources])
                elif not self.stopped:
                    # It has had its ticks with the others.
                    self.lead()
                    self._check_size()
                return
            # What no archive keeps must wait in the query until the replay reaches it.
            for index, source in enumerate(self.sources):
                if source.latest is not None and not self.reads_archive(index) and not self.stopped:
                    self.query.push(index, replace(source.latest, replayed=True))
                    self.lag.fed[index] = source.fed

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Any fault stops this query, and no other."""
        try:
            yield
        except Exception as error:
            self.stop_for(error)
        if self.query.finished and not isinstance(self.sink, Source):
            self.stop(None)

    def take(self, news: list[Release | None]) -> None:
        if not self.stopped:
            had_begun, results = self.query.has_begun, self.evaluate(news)
            if not had_begun:
                # A derived stream's first clock is its query's starting point.
                self.lead()
            self.deliver(results)
            self.lead()
            self._check_size()

    def evaluate(self, news: list[Release | None]) -> Iterable[Emitted | Failed]:
        """Take in the news. The ticks happen as the result is read."""
        for index, release in enumerate(news):
            if release is not None:
                self.query.push(index, release)
        return self.query.step(self.sink.every_tick) if self.begin(news) else ()

    def begin(self, news: list[Release | None]) -> bool:
        """Return whether it has a starting point: the least of its streams', once each has one."""
        query, position, plan = self.query, self.query.position, self.query.plan
        if query.has_begun:
            return True
        if (start := position.start) is None:
            for index, release in enumerate(news[: len(position.starts)]):
                if release is not None and position.starts[index] is None:
                    position.starts[index] = release.origin
            if len(starts := [each for each in position.starts if each is not None]) < len(position.starts):
                return False
            start = min(starts)
            if plan.start_at is not None:
                # START moves it: forward on any stream, and back on those with a history.
                goes_back = all(map(plan.has_history, plan.streams))
                start = plan.start_at - 1 if goes_back else max(start, plan.start_at - 1)
        query.begin(start)
        return True

    def deliver(self, results: Iterable[Emitted | Failed]) -> None:
        for result in results:
            if isinstance(result, Emitted):
                self.sink.emit(result)
            else:
                self.services.journal.failed(self.name, result.tick, result.error, lasting=self.node is not None)
                self.consumer.warn(result)

    def lead(self) -> None:
        """Move the sink's clock, if the query can tell how far."""
        if not self.query.has_begun:
            return
        if isinstance(self.sink, TableSink):
            self.sink.advance(self.query.position.clock)
        elif self.query.plan.stamp:
            self.sink.advance(self.query.output_clock())

    def share(self) -> None:
        """Use the state that the stream keeps for its live queries. State of its own must have caught up."""
        query, spec, stream_node, own = self.query, self.query.plan.state, self.stream_nodes[0], self.shared_state
        if isinstance(query, SharedQuery) and spec:
            if spec not in stream_node.shared_states:
                stream_node.shared_states[spec] = own or stream_node.new_shared_state(spec, stream_node.fed)
            if (shared := stream_node.shared_states[spec]) is not own:
                shared.join(query, self.node, stream_node.live_reach)
                self.shared_state = shared
                if own:
                    shared.extend_back(own)

    def keep_apart(self, fed: Offset, reach: int) -> None:
        """Give it empty state of its own, which will have the rows after `fed`."""
        query, spec, stream_node = self.query, self.query.plan.state, self.stream_nodes[0]
        if isinstance(query, SharedQuery) and spec:
            self.release_state()
            self.shared_state = stream_node.new_shared_state(spec, fed)
            self.shared_state.join(query, self.node, reach)

    def release_state(self) -> None:
        shared_state, self.shared_state, stream_node = self.shared_state, None, self.stream_nodes[0]
        if shared_state and isinstance(self.query, SharedQuery):
            shared_state.leave(self.query)
            if not shared_state.lanes and stream_node.shared_states.get(shared_state.spec) is shared_state:
                del stream_node.shared_states[shared_state.spec]

    def stop_for(self, error: Exception) -> None:
        if isinstance(error, SqlError):
            self.stop(error)
        elif isinstance(error, SpoolFullError):
            if self.node and isinstance(error.__cause__, OSError):
                self.services.fail(disk_full(str(error)))
            hint = "Another of its streams lags. A heartbeat or the option idle moves a quiet stream's clock."
            message = f"the query stopped: too many rows wait for it ({error})"
            self.stop(SqlError(SqlState.LIMIT_EXCEEDED, message, hint=hint))
        else:
            log.error("query %r stopped", self.name, exc_info=error)
            self.stop(internal(error))

    def stop(self, error: SqlError | None) -> None:
        if not self.stopped:
            self.stopped, self.error = True, error
            if error and self.sink is self.consumer:
                tick = self.query.position.last_good_tick
                self.services.journal.failed(self.name, tick, error, lasting=self.node is not None)
            self.sink.end(error)

    def _check_size(self) -> None:
        if self.query.is_too_large():
            raise state_too_large(self.query.plan.max_state, self.query.plan.pattern is not None)
