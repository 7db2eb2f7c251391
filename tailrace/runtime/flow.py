"""One stream in the shared plan: its clock, its archive, the state that its queries share, and those queries."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.catalog.stored import ARRIVAL
from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import CQSEQ, Relation, Stream
from tailrace.model.errors import internal
from tailrace.model.feeds import Refusal, Tally
from tailrace.model.plans import StateSpec
from tailrace.model.times import Int64s
from tailrace.runtime import intake
from tailrace.runtime.journal import Journal
from tailrace.runtime.operators.clock import ClockState, Release, StreamClock, places_of
from tailrace.runtime.operators.evaluation import Failed
from tailrace.runtime.operators.query import Emitted, Query
from tailrace.runtime.operators.sorted_rows import FOREVER
from tailrace.runtime.operators.window_state import WindowState, new_state
from tailrace.runtime.sinks import Sink
from tailrace.runtime.storage import Storage, time_literal
from tailrace.runtime.writer import Writer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Services:
    """What every flow uses. `private` is an in-memory database, for queries that read no table."""

    storage: Storage
    writer: Writer
    journal: Journal
    private: Connection
    wall_clock: Callable[[], int]


@dataclass
class Counters:
    rejected: int = 0
    late: int = 0


@dataclass(eq=False)
class Reader:
    """A query on the stream. `owner` is the derived stream or active table that it fills, if it stands."""

    name: str
    query: Query
    sink: Sink
    owner: Relation | None = None


class Flow:
    def __init__(self, stream: Stream, clock: ClockState, counters: Counters, services: Services, led: bool) -> None:
        """A stream that is `led` has its clock moved by the query that fills it, and not by its rows."""
        self.stream = stream
        self.clock = StreamClock(stream, clock, follows_rows=not led)
        self.counters = counters
        self.readers: list[Reader] = []
        self.kept: dict[StateSpec, WindowState] = {}
        self._kept_from: dict[StateSpec, int] = {}
        self._services = services

    def accept(self, rows: pa.Table, lines: Int64s | int | None = None) -> tuple[Tally, list[Refusal]]:
        """Take rows in. They have no effect until `run`."""
        services, state = self._services, self.clock.state
        now = services.wall_clock()
        if self.stream.system_time:
            now = max(time for time in (now, state.clock, state.newest) if time is not None)
        rows = intake.complete(rows, self.stream, now, services.private)
        verdict = self.clock.accept(rows, now)
        tally, refusals = intake.tally(rows, self.stream, verdict), intake.refusals(rows, self.stream, verdict, lines)
        self.record(tally, refusals)
        return tally, refusals

    def record(self, tally: Tally, refusals: list[Refusal]) -> None:
        self.counters.rejected += tally.rejected
        self.counters.late += tally.late
        self._services.journal.refused(str(self.stream.name), refusals)

    def run(self) -> None:
        """Release the rows that the clock has reached, and evaluate the ticks that are due."""
        if (release := self.clock.release()) is None:
            return
        if self.stream.archived:
            self._archive(release)
        for state in self.kept.values():
            state.add(release.rows, release.places)
        for reader in list(self.readers):
            if reader.query.state.start is None and release.origin is not None:
                self.begin(reader, release.origin)
            if reader.query.state.start is not None:
                kept = self.kept.get(reader.query.plan.state) if reader.query.time_window else None
                self.deliver(reader, reader.query.step(release, kept))
                self._lead(reader, release.clock)
        self._trim()

    def begin(self, reader: Reader, start: int) -> None:
        reader.query.begin(start)
        self._lead(reader, start)

    def add(self, reader: Reader) -> None:
        self.readers.append(reader)
        if reader.query.time_window:
            spec = reader.query.plan.state
            if spec not in self.kept:
                self.kept[spec] = new_state(spec, self.stream, self._services.private.another())
                self._kept_from[spec] = FOREVER
            self.kept[spec].admit_query(reader.query.state.first_row)

    def remove(self, reader: Reader) -> None:
        if reader in self.readers:
            self.readers.remove(reader)
            self._trim()

    def fill(self, spec: StateSpec, since: int) -> None:
        """Make an archived stream's state reach back this far, as though it had always been kept."""
        if since < self._kept_from[spec]:
            self._services.writer.flush()
            self.kept[spec] = state = new_state(spec, self.stream, self._services.private.another())
            self._kept_from[spec] = since = min(since, *(q.oldest_needed or since for q in self._sharers(spec)))
            for rows in self._services.storage.released_since(self.stream, since):
                state.add(rows, places_of(rows, self.stream))

    def last_tick_again(self, query: Query) -> Iterator[Emitted | Failed]:
        """Evaluate, from the archive, the latest tick that the query had or would have had."""
        state, window = self.clock.state, query.time_window
        if window is None:
            self._services.writer.flush()
            for rows in list(self._services.storage.released_row(self.stream, state.released)):
                yield from query.tick_on_rows(rows)
        elif state.origin is not None and (tick := query.state.next_tick - window.advance) > state.origin:
            self.fill(query.plan.state, tick - window.visible)
            yield from query.tick_at(range(tick, tick + 1, window.advance), self.kept[query.plan.state])

    def deliver(self, reader: Reader, results: Iterable[Emitted | Failed]) -> None:
        journal = self._services.journal
        try:
            for result in results:
                if isinstance(result, Emitted):
                    reader.sink.emit(result)
                else:
                    journal.failed(reader.name, result.tick, result.error)
                    reader.sink.warn(result)
        except Exception as error:
            # Our bug, or no memory. It stops this query, and no other.
            log.exception("query %r stopped", reader.name)
            journal.failed(reader.name, None, internal(error))
            reader.sink.end(internal(error))
            self.readers.remove(reader)
            return
        if reader.query.finished and reader.owner is None:
            reader.sink.end(None)
            self.readers.remove(reader)

    def _lead(self, reader: Reader, clock: int) -> None:
        if (held_back := reader.query.output_clock(clock)) is not None:
            reader.sink.advance(held_back)

    def _sharers(self, spec: StateSpec) -> list[Query]:
        return [r.query for r in self.readers if r.query.time_window and r.query.plan.state == spec]

    def _trim(self) -> None:
        needed: dict[StateSpec, int] = {}
        for query in (reader.query for reader in self.readers if reader.query.time_window):
            oldest = -FOREVER if query.oldest_needed is None else query.oldest_needed
            needed[query.plan.state] = min(oldest, needed.get(query.plan.state, FOREVER))
        self.kept = {spec: self.kept[spec] for spec in needed}
        self._kept_from = needed
        for spec, oldest in needed.items():
            self.kept[spec].drop_before(oldest)

    def _archive(self, release: Release) -> None:
        """A row is stored when accepted. If it had to wait, it is stored anew with its cqseq when released."""
        writer, table = self._services.writer, self.stream.stored_name
        if release.had_waited:
            reached = f"{identifier(self.stream.time_column)} <= {time_literal(release.clock, self.stream)}"
            writer.delete(table, f"cqseq IS NULL AND {reached}")
        writer.append(table, release.rows.append_column(ARRIVAL, pa.nulls(len(release.rows), pa.int64())))
        if (waiting := release.left_waiting) is not None:
            arrivals = pa.array(np.arange(len(waiting)) + self.clock.state.accepted - len(waiting))
            numbered = waiting.append_column(CQSEQ.name, pa.nulls(len(waiting), pa.int64()))
            writer.append(table, numbered.append_column(ARRIVAL, arrivals))


class StreamSink(Sink):
    """Feeds a derived stream."""

    def __init__(self, flow: Flow) -> None:
        self.flow = flow

    def emit(self, emitted: Emitted) -> None:
        self.flow.accept(emitted.rows)

    def advance(self, clock: int) -> None:
        self.flow.clock.heartbeat(clock)
