"""One stream in the shared plan: the rows that its clock accepts, and what each release of them is passed on to."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.engine.shared.panes import Panes
from tailrace.engine.streams.clock import ClockState, StreamClock
from tailrace.engine.streams.producers import Producers
from tailrace.engine.streams.release import Release, places_of
from tailrace.engine.ticks.query import Emitted
from tailrace.ipc.messages import Rows
from tailrace.model.connectors import Position
from tailrace.model.definitions import CQSEQ, WEIGHT, Overload, SinkConnector, Stream, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.feeds import REPORTED_REFUSALS, Refusal, Tally
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.plans import StateSpec
from tailrace.runtime.nodes import intake
from tailrace.runtime.nodes.backlog import Backlog
from tailrace.runtime.nodes.intake import Outcome
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.sources import Offset, Services, Source, wall_clock
from tailrace.runtime.storage.database import PRODUCERS, Progress, compare_time, log_name, one_of
from tailrace.runtime.storage.snapshots import Snapshot
from tailrace.state.arrays import NONE
from tailrace.synopses.shed_log import ShedLog


@dataclass
class Counters:
    rejected: int = 0
    late: int = 0
    duplicate: int = 0
    shed: int = 0
    waiting: int = 0


class StreamNode(Source):
    """As a sink, it is a derived stream. One that is `led` has its clock moved by its query, and not by its rows.

    It `lasts` through a crash if it is archived, or derived from a stream that lasts. Then it has a log.
    A row is logged when it is accepted. If it has to wait, it is logged anew, with its cqseq, when released.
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
        self._writer = services.writer
        self._idle_offset: int | None = None
        self._start_from(progress, led)

    @property
    def fed(self) -> Offset:
        return Offset(self.clock.state.released, self.clock.state.clock)

    @property
    def lasts(self) -> bool:
        return self.log is not None

    @property
    def panes(self) -> list[Panes]:
        return [each.state for each in self.shared_states.values() if isinstance(each.state, Panes)]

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

    def add_backlog(self, sink: SinkConnector) -> Backlog:
        self.backlogs[sink.oid] = Backlog(sink, self.stream, self.fed, self._services)
        return self.backlogs[sink.oid]

    def progress(self) -> Progress:
        self.counters.waiting = self.clock.waiting_count
        own = {"clock": dict(vars(self.clock.state)), "counters": dict(vars(self.counters)), "lasts": self.lasts}
        return super().progress() | own | {"positions": self.all_positions(), "taken": list(self.taken)}

    def start_afresh(self) -> None:
        super().start_afresh()
        if self.node and self._producers.delivered:
            self._writer.delete(PRODUCERS, one_of("node", [self.node]))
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
        self.heard_input(wall_clock())

    def set_lasting(self, lasts: bool) -> None:
        """Start or give up the log of a derived stream that has no archive."""
        assert self.node
        if self.log:
            self._writer.drop(self.log)
        self.log = log_name(self.node) if lasts else None
        if self.log:
            self._writer.create(self.log, arrow_schema([*self.stream.columns, CQSEQ]).empty_table())
            self._writer.append(self.log, _unnumbered(self.clock.waiting_rows()))
            for backlog in self.backlogs.values():
                backlog.store()

    def heard_input(self, now: int) -> None:
        clock, idle = self.clock.state.clock, self.stream.idle
        self._idle_offset = None if clock is None or idle is None else now + idle - clock

    def take(self, batches: Sequence[Rows], now: int) -> list[Outcome | SqlError]:
        """Take in a run of `alike_runs`, but for duplicates, as if one by one. They have no effect until `run`."""
        screened = intake.screened(batches, self._producers)
        sound = [each.batch for each in screened if not isinstance(each, SqlError)]
        if len(sound) > 1:
            rows = pa.concat_tables([each.rows for each in sound]).combine_chunks()
            outcomes = intake.shared_out(sound, *self._accept(rows, 0, now), NONE)
        else:
            outcomes = iter([self._accept(each.rows, each.lines, now) for each in sound])
        return [each if isinstance(each, SqlError) else self._note(each, *next(outcomes)) for each in screened]

    def keep_only(self, rows: pa.Table, indexes: Int64s, shed_times: Int64s) -> None:
        """Shed all but these of the rows that it has taken since it last ran."""
        self.clock.keep_only(rows, indexes)
        self.counters.shed += len(shed_times)
        for log in self.shed_logs.values():
            log.add(shed_times)

    def emit(self, emitted: Emitted) -> None:
        self._count(*self._accept(emitted.delta.rows, None, wall_clock()))

    def advance(self, clock: int) -> None:
        self.clock.heartbeat(clock)

    def run(self) -> None:
        """Release the rows that the clock has reached, into `latest`, the log and the shared state."""
        self.latest = release = self.clock.release()
        if self._producers.changed and self.stream.archived:
            self._store_changed_producers()
        self._producers.changed.clear()
        if release is not None:
            if self.log:
                self._append_to(self.log, release)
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
        return Snapshot(self.layout, tables, {"producers": self._producers.delivered})

    def restore(self, snapshot: Snapshot) -> None:
        self.clock.restore_waiting(snapshot.tables["waiting"])
        self.shed_logs = {int(name): ShedLog(int(name), t) for name, t in snapshot.tables.items() if name.isdecimal()}
        self._restore_producers(snapshot.facts["producers"])

    def restore_from_log(self, table: str) -> None:
        if self.counters.waiting:
            self.clock.restore_waiting(self._services.storage.waiting(table, self.stream))
        self._restore_producers(self._services.storage.producers(self.node or ""))

    def _start_from(self, progress: Progress, led: bool) -> None:
        self.clock = StreamClock(self.stream.as_queried, ClockState(**progress.get("clock", {})), follows_rows=not led)
        self.positions: dict[str, Position | None] = progress.get("positions", {})
        """Of its sources, by oid."""
        self.counters = Counters(**progress.get("counters", {}))
        self._producers = Producers()
        if self.stream.archived:
            self.log = self.stream.stored_name
        else:
            self.log = log_name(self.node) if self.node and progress.get("lasts") else None
        self.heard_input(wall_clock())

    def _accept(self, rows: pa.Table, lines: Int64s | int | None, now: int) -> Outcome:
        """Complete the rows, and have the clock judge them."""
        stream, state, offered = self.stream, self.clock.state, rows.num_rows
        if stream.system_time:
            now = max(time for time in (now, state.clock, state.newest) if time is not None)
        rows = intake.complete(rows, stream, now, self._services.private)
        rows, lines, refusals = intake.generate(rows, stream, lines, self._services.private)
        if stream.overload is Overload.SUMMARIZE:
            rows = rows.append_column(WEIGHT.name, pa.array(np.ones(rows.num_rows, np.int32)))
        verdict = self.clock.accept(rows, now)
        if (table := stream.late_into) and len(verdict.late) + len(verdict.future):
            kept = rows.select(table.column_names).take(np.sort(np.concatenate((verdict.late, verdict.future))))
            self._writer.append(table.stored_name, kept)
            self._services.appended.append((table.oid, kept))
        tally = intake.tally(rows, stream, verdict) + Tally(rejected=offered - rows.num_rows)
        return tally, refusals + intake.refusals(rows, stream, verdict, lines)

    def _note(self, screened: intake.Screened, tally: Tally, refusals: list[Refusal]) -> Outcome:
        """Count a batch that the clock has judged, and return its whole outcome."""
        batch, duplicates = screened
        if batch.delivery and duplicates < batch.delivery.count:
            self._producers.note(batch.delivery)
        if batch.malformed or duplicates:
            tally += Tally(rejected=batch.malformed, duplicate=duplicates)
        self._count(tally, refusals + batch.refusals)
        return tally, sorted(batch.refusals + refusals, key=lambda each: each.line or 0)[:REPORTED_REFUSALS]

    def _count(self, tally: Tally, refusals: list[Refusal]) -> None:
        self.counters.rejected += tally.rejected
        self.counters.late += tally.late
        self.counters.duplicate += tally.duplicate
        if refusals:
            self._services.journal.refused(str(self.stream.name), refusals)

    def _append_to(self, log: str, release: Release) -> None:
        if release.had_waited:
            self._writer.delete(log, f"cqseq IS NULL AND {compare_time(self.stream, '<=', release.clock)}")
        if self.stream.archived or self.is_replayed:
            self._writer.append(log, release.rows)
        if release.left_waiting is not None:
            self._writer.append(log, _unnumbered(release.left_waiting))

    def _store_changed_producers(self) -> None:
        node, names, delivered = self.node or "", self._producers.changed, self._producers.delivered
        if forgotten := [name for name in names if name not in delivered]:
            self._writer.delete(PRODUCERS, f"{one_of('node', [node])} AND {one_of('producer', forgotten)}")
        known = [name for name in names if name in delivered]
        rows = [{"node": node, "producer": name, "delivered": json.dumps(delivered[name])} for name in known]
        self._writer.append(PRODUCERS, pa.Table.from_pylist(rows))

    def _restore_producers(self, delivered: dict[str, list[list[int]]]) -> None:
        self._producers = Producers({name: [(first, after) for first, after in own] for name, own in delivered.items()})


def _unnumbered(waiting: pa.Table) -> pa.Table:
    return waiting.append_column(CQSEQ.name, pa.nulls(len(waiting), pa.int64()))
