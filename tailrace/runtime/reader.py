"""A query's place in the shared plan: it takes its sources' news, and hands its output to a sink."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tailrace.ipc.spool import SpoolFullError
from tailrace.model.errors import SqlError, SqlState, internal
from tailrace.model.sizes import format_size
from tailrace.runtime.flow import Flow
from tailrace.runtime.journal import Journal
from tailrace.runtime.operators.clock import Release
from tailrace.runtime.operators.evaluation import Failed
from tailrace.runtime.operators.query import Emitted, Query
from tailrace.runtime.sinks import Sink, TableSink

log = logging.getLogger(__name__)

Source = Flow | TableSink


@dataclass(eq=False)
class Reader:
    """`node` names it in the database, if it outlives its session. `helpers` fill its inline derived streams."""

    name: str
    query: Query
    sink: Sink
    sources: list[Source]
    journal: Journal
    node: str | None = None
    helpers: list["Reader"] = field(default_factory=list)
    stopped: bool = False
    error: SqlError | None = None

    def with_helpers(self) -> Iterator["Reader"]:
        """Yield each reader after those that feed it."""
        for helper in self.helpers:
            yield from helper.with_helpers()
        yield self

    def run(self) -> None:
        self.take([source.latest for source in self.sources])

    def take(self, news: list[Release | None]) -> None:
        """Any fault stops this query, and no other."""
        if self.stopped:
            return
        try:
            for index, release in enumerate(news):
                if release is not None:
                    self.query.push(index, release)
            self._begin(news)
            if self.query.position.start is not None:
                self.deliver(self.query.step(self.sink.every_tick))
                self.lead()
            self._check_size()
        except SqlError as error:
            self.stop(error)
        except SpoolFullError as full:
            hint = "Another of its streams lags. A heartbeat or the option idle moves a quiet stream's clock."
            self.stop(
                SqlError(SqlState.LIMIT_EXCEEDED, f"the query stopped: too many rows wait for it ({full})", hint=hint)
            )
        except Exception as error:
            log.exception("query %r stopped", self.name)
            self.stop(internal(error))
        if self.query.finished and self.node is None and not isinstance(self.sink, Flow):
            self.stop(None)

    def deliver(self, results: Iterable[Emitted | Failed]) -> None:
        for result in results:
            if isinstance(result, Emitted):
                self.sink.emit(result)
            else:
                self.journal.failed(self.name, result.tick, result.error)
                self.sink.warn(result)

    def lead(self) -> None:
        """Move the sink's clock, if the query can tell how far."""
        if isinstance(self.sink, TableSink):
            self.sink.advance(self.query.position.clock)
        elif self.query.plan.stamp:
            self.sink.advance(self.query.output_clock())

    def stop(self, error: SqlError | None) -> None:
        if not self.stopped:
            self.stopped, self.error = True, error
            if error:
                self.journal.failed(self.name, self.query.position.last_good_tick, error)
            self.sink.end(error)

    def _begin(self, news: list[Release | None]) -> None:
        """Its starting point is the least of its streams', once each has one."""
        position, plan = self.query.position, self.query.plan
        if position.start is not None:
            return
        for index, release in enumerate(news[: len(position.starts)]):
            if release is not None and position.starts[index] is None:
                position.starts[index] = release.origin
        starts = [start for start in position.starts if start is not None]
        if len(starts) == len(position.starts):
            start = min(starts)
            if plan.start_at is not None:
                # START moves it: forward on any stream, and back on archived ones.
                can_go_back = all(stream.archived for stream in plan.streams)
                start = plan.start_at - 1 if can_go_back else max(start, plan.start_at - 1)
            self.query.begin(start)
            self.lead()

    def _check_size(self) -> None:
        if self.query.state_bytes() > (limit := self.query.plan.max_state):
            message = f"the query stopped: its state is larger than max_state ({format_size(limit)})"
            hint = "Give it a smaller window, or SET max_state before making it."
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint=hint)
