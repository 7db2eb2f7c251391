"""One stream in the shared plan: its clock, its archive, and the window state that its queries share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.catalog.stored import ARRIVAL
from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.model.feeds import Refusal, Tally
from tailrace.model.plans import StateSpec
from tailrace.model.times import FOREVER, Int64s
from tailrace.runtime import intake
from tailrace.runtime.journal import Journal
from tailrace.runtime.operators.arrays import NONE
from tailrace.runtime.operators.clock import ClockState, Release, StreamClock, places_of
from tailrace.runtime.operators.merger import Backlog
from tailrace.runtime.operators.query import Emitted
from tailrace.runtime.operators.shared_query import SharedQuery
from tailrace.runtime.operators.window_state import WindowState, new_state
from tailrace.runtime.sinks import Sink
from tailrace.runtime.storage import Progress, Storage, time_literal
from tailrace.runtime.writer import Writer


@dataclass(frozen=True)
class Services:
    """What the whole plan uses. `private` is an in-memory database, for all that reads no table."""

    storage: Storage
    writer: Writer
    journal: Journal
    private: Connection
    wall_clock: Callable[[], int]
    new_backlog: Callable[[], Backlog]


@dataclass
class Counters:
    rejected: int = 0
    late: int = 0
    waiting: int = 0


class Flow(Sink):
    """As a sink, it is a derived stream. One that is `led` has its clock moved by its query, and not by its rows."""

    def __init__(self, stream: Stream, services: Services, progress: Progress, led: bool) -> None:
        self.stream = stream
        self._services = services
        self.kept: dict[StateSpec, WindowState] = {}
        self.sharers: dict[StateSpec, list[SharedQuery]] = {}
        self.latest: Release | None = None
        self._kept_from: dict[StateSpec, int] = {}
        self._idle_offset: int | None = None
        self.start_from(progress, led)

    def start_from(self, progress: Progress, led: bool) -> None:
        self.clock = StreamClock(self.stream, ClockState(**progress.get("clock", {})), follows_rows=not led)
        self.counters = Counters(**progress.get("counters", {}))
        self.heard_input()

    def progress(self) -> Progress:
        self.counters.waiting = self.clock.waiting_count
        return {"clock": dict(vars(self.clock.state)), "counters": dict(vars(self.counters))}

    def alter(self, stream: Stream) -> None:
        self.stream, private = stream, self._services.private
        self.clock.alter(stream, lambda rows: intake.with_defaults(rows, stream.columns, private))
        self.heard_input()

    @property
    def wall_offset(self) -> int | None:
        """If the clock follows the wall clock while no input comes: by how much it is behind."""
        return self.stream.slack if self.stream.system_time else self._idle_offset

    def heard_input(self) -> None:
        clock, idle = self.clock.state.clock, self.stream.idle
        self._idle_offset = None if clock is None or idle is None else self._services.wall_clock() + idle - clock

    def accept(self, rows: pa.Table, lines: Int64s | int | None = None) -> tuple[Tally, list[Refusal]]:
        """Take rows in. They have no effect until `run`."""
        services, state, offered = self._services, self.clock.state, rows.num_rows
        now = services.wall_clock()
        if self.stream.system_time:
            now = max(time for time in (now, state.clock, state.newest) if time is not None)
        rows = intake.complete(rows, self.stream, now, services.private)
        rows, lines, refusals = intake.generate(rows, self.stream, lines, services.private)
        verdict = self.clock.accept(rows, now)
        tally = intake.tally(rows, self.stream, verdict) + Tally(rejected=offered - rows.num_rows)
        refusals += intake.refusals(rows, self.stream, verdict, lines)
        self.record(tally, refusals)
        return tally, refusals

    def record(self, tally: Tally, refusals: list[Refusal]) -> None:
        self.counters.rejected += tally.rejected
        self.counters.late += tally.late
        self._services.journal.refused(str(self.stream.name), refusals)

    def emit(self, emitted: Emitted) -> None:
        self.accept(emitted.rows)

    def advance(self, clock: int) -> None:
        self.clock.heartbeat(clock)

    def run(self) -> None:
        """Release the rows that the clock has reached, into `latest`, the archive and the shared state."""
        self.latest = release = self.clock.release()
        if release is not None:
            if self.stream.archived:
                self._archive(release)
            for state in self.kept.values():
                state.add(release.rows, release.places)

    def no_news(self) -> Release | None:
        """Return a release that only says where the clock stands."""
        no_rows, state = arrow_schema([*self.stream.columns, CQSEQ]).empty_table(), self.clock.state
        return None if state.clock is None else Release(no_rows, NONE, state.clock, state.origin)

    def share(self, spec: StateSpec, query: SharedQuery) -> None:
        if spec not in self.kept:
            self.kept[spec], self._kept_from[spec] = new_state(spec, self._services.private), FOREVER
        self.sharers.setdefault(spec, []).append(query)
        self.kept[spec].admit_query(query.position.first_row)

    def unshare(self, spec: StateSpec, query: SharedQuery) -> None:
        self.sharers[spec].remove(query)
        if not self.sharers[spec]:
            del self.sharers[spec], self.kept[spec], self._kept_from[spec]

    def fill(self, spec: StateSpec, since: int) -> None:
        """Make an archived stream's state reach back this far, as though it had always been kept."""
        if since < self._kept_from[spec]:
            self._services.writer.flush()
            self.kept[spec] = state = new_state(spec, self._services.private)
            needed = [query.oldest_needed for query in self.sharers[spec] if query.oldest_needed is not None]
            self._kept_from[spec] = since = min([since, *needed])
            for rows in self._services.storage.released_since(self.stream, since):
                state.add(rows, places_of(rows, self.stream))

    def trim(self) -> None:
        """Drop what no open window holds."""
        self.latest = None
        for spec, queries in self.sharers.items():
            oldest = min(-FOREVER if query.oldest_needed is None else query.oldest_needed for query in queries)
            self.kept[spec].drop_before(oldest)
            self._kept_from[spec] = oldest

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
