"""One stream in the shared plan: its clock, and what each release of rows is passed on to."""

import pyarrow as pa

from tailrace.engine.streams.clock import ClockState, Release, StreamClock, places_of
from tailrace.engine.ticks.query import Emitted
from tailrace.ipc.messages import Rows
from tailrace.model.connectors import Position
from tailrace.model.definitions import CQSEQ, Stream, arrow_schema
from tailrace.model.feeds import Refusal, Tally
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.plans import StateSpec
from tailrace.runtime.nodes import intake
from tailrace.runtime.nodes.admission import Admission, Counters
from tailrace.runtime.nodes.backlog import Backlog
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.sources import Offset, Services, Source
from tailrace.runtime.nodes.stream_log import StreamLog
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.storage.snapshots import Snapshot
from tailrace.synopses.shed_log import ShedLog


class StreamNode(Source):
    """As a sink, it is a derived stream. One that is `led` has its clock moved by its query, and not by its rows.

    It `lasts` through a crash if it is archived, or derived from a stream that lasts. Then it has a log.
    """

    layout = "stream"

    def __init__(self, stream: Stream, services: Services, node: str | None, progress: Progress, led: bool) -> None:
        super().__init__(services, node, progress)
        self.stream = stream
        self.shared_states: dict[StateSpec, SharedWindowState] = {}
        self.backlogs: dict[int, Backlog] = {}
        """Of its sinks, by oid."""
        self.is_replayed = False
        """A standing query's recovery reads its released rows."""
        self.taken: tuple[int, int] = tuple(progress.get("taken", (0, 0)))
        """If it has a queue, the place up to which it has taken that."""
        self.shed_logs: dict[int, ShedLog] = {}
        """By each grain that a query asks for."""
        self._log: StreamLog | None
        self._idle_offset: int | None = None
        self._start_from(progress, led)

    @property
    def fed(self) -> Offset:
        return Offset(self.clock.state.released, self.clock.state.clock)

    @property
    def log(self) -> str | None:
        return self._log.table if self._log else None

    @property
    def lasts(self) -> bool:
        return self._log is not None

    @property
    def counters(self) -> Counters:
        return self._admission.counters

    @property
    def live_reach(self) -> int:
        """The place from which state that starts now will have all rows."""
        released, clock = self.fed
        return clock + 1 if released and clock is not None else -FOREVER

    @property
    def wall_offset(self) -> int | None:
        """If the clock follows the wall clock while no input comes: by how much it is behind."""
        return self.stream.slack if self.stream.system_time else self._idle_offset

    def all_positions(self) -> dict[str, Position | None]:
        return self.positions | {str(oid): backlog.position() for oid, backlog in self.backlogs.items()}

    def progress(self) -> Progress:
        self.counters.waiting = self.clock.waiting_count
        own = {"clock": dict(vars(self.clock.state)), "counters": dict(vars(self.counters)), "lasts": self.lasts}
        return super().progress() | own | {"positions": self.all_positions(), "taken": list(self.taken)}

    def start_afresh(self) -> None:
        super().start_afresh()
        self._admission.erase_producers()
        self.shed_logs = {grain: ShedLog(grain) for grain in self.shed_logs}
        for backlog in self.backlogs.values():
            backlog.start_afresh()
        self._start_from({}, led=not self.clock.follows_rows)

    def check_alter(self, stream: Stream) -> None:
        """Raise the error that a new generated column gives for a row that waits."""
        if any(column.generated for column in stream.columns[len(self.stream.columns) :]):
            intake.widened(self.clock.waiting_rows(), stream, self._services.private)

    def alter(self, stream: Stream) -> None:
        self.stream, private = stream, self._services.private
        self.clock.alter(stream.as_queried, lambda rows: intake.widened(rows, stream, private))
        self.heard_input(self._services.wall_clock())

    def set_lasting(self, lasts: bool) -> None:
        """Start or give up the log of a derived stream that has no archive."""
        assert self.node
        if self._log:
            self._log.drop()
        waiting = self.clock.waiting_rows()
        self._log = StreamLog.create(self.stream, self.node, waiting, self._services.writer) if lasts else None
        if lasts:
            for backlog in self.backlogs.values():
                backlog.store()

    def heard_input(self, now: int) -> None:
        clock, idle = self.clock.state.clock, self.stream.idle
        self._idle_offset = None if clock is None or idle is None else now + idle - clock

    def take(self, batch: Rows, now: int) -> tuple[Tally, list[Refusal]]:
        """Take in a sender's rows. They have no effect until `run`."""
        return self._admission.take(self.stream, batch, now)

    def keep_only(self, rows: pa.Table, shed_times: Int64s) -> None:
        """Shed all but these of the rows that it has taken since it last ran."""
        self.clock.keep_only(rows)
        self.counters.shed += len(shed_times)
        for log in self.shed_logs.values():
            log.add(shed_times)

    def emit(self, emitted: Emitted) -> None:
        self._admission.accept(self.stream, emitted.delta.rows, None, self._services.wall_clock())

    def advance(self, clock: int) -> None:
        self.clock.heartbeat(clock)

    def run(self) -> None:
        """Release the rows that the clock has reached, into `latest`, the log and the shared state."""
        self.latest = release = self.clock.release()
        if (producers := self._admission.producers).changed and self.stream.archived:
            self._admission.store_producers()
        producers.changed.clear()
        if release is not None:
            if self._log:
                self._log.append(self.stream, release, with_released=self.stream.archived or self.is_replayed)
            for shared in self.shared_states.values():
                shared.add(release, self.fed)
            for backlog in self.backlogs.values():
                backlog.add(release.rows, self.lasts)

    def rest(self) -> None:
        if self.latest:
            self.latest.memo.clear()
        super().rest()
        for shared in self.shared_states.values():
            shared.trim()

    def again(self, after: Offset, last: int, clock: int | None, columns: list[str] | None = None) -> Release:
        wanted = [each for each in (*self.stream.columns, CQSEQ) if columns is None or each.name in columns]
        rows = self._logged_rows(arrow_schema(wanted), after.rows, last)
        places = places_of(rows, self.stream)
        if clock is None:
            clock = max(int(places[-1]), -FOREVER if after.clock is None else after.clock)
        return Release(rows, places, clock, self.clock.state.origin, replayed=True)

    def capture(self) -> Snapshot:
        """Return what only a clean stop saves of a stream that has no log."""
        tables = {"waiting": self.clock.waiting_rows(), **{str(g): log.save() for g, log in self.shed_logs.items()}}
        return Snapshot(self.layout, tables, {"producers": self._admission.producers.delivered})

    def restore(self, snapshot: Snapshot) -> None:
        self.clock.restore_waiting(snapshot.tables["waiting"])
        self.shed_logs = {int(name): ShedLog(int(name), t) for name, t in snapshot.tables.items() if name.isdecimal()}
        self._admission.restore_producers(snapshot.facts["producers"])

    def restore_from_log(self, table: str) -> None:
        if self.counters.waiting:
            self.clock.restore_waiting(self._services.storage.waiting(table, self.stream))
        self._admission.load_producers()

    def _start_from(self, progress: Progress, led: bool) -> None:
        self.clock = StreamClock(self.stream.as_queried, ClockState(**progress.get("clock", {})), follows_rows=not led)
        self.positions: dict[str, Position | None] = progress.get("positions", {})
        """Of its sources, by oid."""
        self._admission = Admission(self.node, self.clock, Counters(**progress.get("counters", {})), self._services)
        self._log = StreamLog.of(self.stream, self.node, progress.get("lasts", False), self._services.writer)
        self.heard_input(self._services.wall_clock())
