"""One stream in the shared plan: the rows that its clock accepts, and what each release of them is passed on to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Protocol

import numpy as np
import pyarrow as pa

from tailrace.duck.quoting import identifier
from tailrace.engine.streams.clock import StreamClock
from tailrace.engine.streams.producers import Producers
from tailrace.engine.streams.release import Release, Revision, released
from tailrace.engine.streams.timekeeper import ClockState, Message
from tailrace.ipc.messages import Rows
from tailrace.model.connectors import Position
from tailrace.model.definitions import CQSEQ, WEIGHT, LateTable, Overload, SinkConnector, Stream, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.feeds import REPORTED_REFUSALS, Refusal, Tally
from tailrace.model.times import FOREVER, NO_TIME, Int64s, instants
from tailrace.plan.plans import StateSpec
from tailrace.runtime.nodes import intake, records
from tailrace.runtime.nodes.backlog import Backlog
from tailrace.runtime.nodes.intake import Outcome
from tailrace.runtime.nodes.misses import Misses
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.sources import Offset, Services, Source, too_slow, wall_clock
from tailrace.runtime.nodes.stream_past import StreamPast
from tailrace.runtime.storage.database import BEHIND, PRODUCERS, Progress, compare_time, log_name, one_of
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
    behind: int = 0
    revised: int = 0
    """How many ticks its readers have revised."""
    revisions: int = 0
    """How often rows that it had released were withdrawn."""


class Rereader(Protocol):
    def needs_rows_from(self, stream: "StreamNode") -> int | None:
        """Return the earliest place whose rows it may yet read again from the stream's `past`, if it may read any."""


class StreamNode(Source):
    """A derived stream that is `led` has its clock moved by its query, and not by its rows.

    It `lasts` through a crash if it is archived, or derived from a stream that lasts. Then it has a log.
    A row is logged when it is accepted. If it has to wait, it is logged anew, with its cqseq, when released.
    """

    layout = "stream"
    _origin: int | None
    _correction: Revision | None
    _first_gap: list[int]
    """The rows from the one cqseq up to the other were deleted by a user."""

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
        self.is_revised = False
        """Its query may withdraw rows that it has released."""
        self.is_stored_by_row = False
        """A view, table or archive keeps the effect of each of its rows, so its producers must outlast a crash too."""
        self.rereaders: list[Rereader] = []
        self.next_tick: Callable[[Int64s, Int64s], int] | None = None
        """Given the places and the clocks of rows that are behind: the tick before which its readers must have them."""
        self.misses = Misses()
        self.first_rows: list[int] = []
        """In order, the rows at which its queries with shared state begin."""
        self._is_logged = False
        """`latest` is in its log."""
        self._writer = services.writer
        self._idle_offset: int | None = None
        self.idle_at: int | None = None
        """The wall time at which it becomes idle, unless input comes."""
        self._start_from(progress, led)

    @property
    def fed(self) -> Offset:
        return Offset(self.clock.state.released, self.clock.reached)

    @property
    def lasts(self) -> bool:
        return self.log is not None

    @property
    def floor(self) -> int:
        """The earliest place at which a row can still be added or withdrawn. A correction can be anywhere."""
        stream, clock = self.stream, self.fed.clock
        if clock is None or (stream.archived and stream.retention is None):
            return -FOREVER
        return min(clock, wall_clock()) - stream.retention if stream.retention else clock - stream.effective_lateness

    @property
    def is_queued(self) -> bool:
        """Its rows come from a queue, in turns whose size follows from how long its queries take."""
        return self.stream.overload is not Overload.BLOCK

    @property
    def is_disordered(self) -> bool:
        """Its rows' cqseqs may have gaps, or another order than their times."""
        return bool(self.counters.behind or self.counters.revisions)

    @property
    def first_kept_row(self) -> int:
        """The cqseq before which retention has removed an archive's rows. They must be committed."""
        if self.removed_before is None:
            return 1
        first = self._services.storage.first_row(self.stream.stored_name) or self.fed.rows + 1
        return self._first_gap[0] if first == self._first_gap[1] else first

    @property
    def behind_cqseqs(self) -> Int64s:
        return instants(self.latest.stragglers[0][CQSEQ.name]) if self.latest and self.latest.behind else NONE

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
        own |= {"first_gap": self._first_gap, "crash_clocks": self._producers.crash_clocks}
        return (
            super().progress()
            | own
            | {"positions": self.all_positions(), "taken": list(self.taken), "past": self.past.progress()}
        )

    def start_afresh(self) -> None:
        super().start_afresh()
        if self.node and self._producers.delivered:
            self._writer.delete(PRODUCERS, one_of("node", [self.node]))
        if self.node and self.is_disordered:
            self._writer.delete(BEHIND, one_of("node", [self.node]))
        self.shed_logs = {grain: ShedLog(grain) for grain in self.shed_logs}
        for backlog in self.backlogs.values():
            backlog.start_afresh()
        (senders := self.clock.senders).forget_times()
        self._start_from({}, led=not self.clock.follows_rows)
        self.clock.senders = senders

    def check_alter(self, stream: Stream) -> None:
        """Raise the error that a new generated column gives for a row that waits."""
        if any(column.generated for column in stream.columns[len(self.stream.columns) :]):
            intake.widened(self.clock.waiting_rows(), stream, self._services.for_intake)

    def alter(self, stream: Stream) -> None:
        self.stream, private = stream, self._services.for_intake
        self.clock.alter(stream.as_queried, lambda rows: intake.widened(rows, stream, private))
        kept = self.past.in_memory()
        self.past.alter(
            stream.as_queried, intake.widened(kept, stream, private).append_column(CQSEQ.name, kept[CQSEQ.name])
        )
        self.heard_input(wall_clock())

    def set_lasting(self, lasts: bool) -> None:
        """Start or give up the log of a derived stream that has no archive."""
        assert self.node
        if self.log:
            self._writer.drop(self.log)
        elif lasts:
            self._writer.create(log_name(self.node), self.past.in_memory())
        self.log = self.past.table = log_name(self.node) if lasts else None
        self.past.restore(self.past.in_memory().slice(0, 0))
        if not lasts and (clock := self.fed.clock) is not None:
            self.past.keep_from(None, clock, self.fed.rows)
        if self.log:
            self._writer.append(self.log, _unnumbered(self.clock.waiting_rows()))
            for backlog in self.backlogs.values():
                backlog.store()

    def heard_input(self, now: int) -> None:
        clock, idle = self.clock.state.clock, self.stream.idle
        self._idle_offset = None if clock is None or idle is None else now + idle - clock
        self.is_idle, self.idle_at = False, None if idle is None else now + idle

    def arrival_time(self, received: int) -> int:
        """Under CQTIME SYSTEM, this never falls, though the wall clock may."""
        state = self.clock.state
        times = (received, state.clock, state.newest) if self.stream.system_time else (received,)
        return max(time for time in times if time is not None)

    def take(self, batches: Sequence[Rows], now: int) -> list[Outcome | SqlError]:
        """Take in a run of `alike_runs`, but for duplicates, as if one by one. They have no effect until `run`."""
        if self._producers.crash_clocks:
            database = self._services.for_intake
            batches = [replace(each, rows=intake.computed(each.rows, self.stream, now, database)) for each in batches]
        screened = intake.screened(batches, self._producers, self.stream.time_column)
        sound = [each.batch for each in screened if not isinstance(each, SqlError)]
        tags = [self.misses.tag_of(each.feed) for each in sound]
        starts = accumulate((each.rows.num_rows for each in sound), initial=0)
        messages = [Message(each.feed, start, each.more_coming) for each, start in zip(sound, starts, strict=False)]
        if len(sound) > 1:
            rows = pa.concat_tables([each.rows for each in sound]).combine_chunks()
            owners = np.repeat(np.arange(len(sound)), [each.rows.num_rows for each in sound])
            tally, refusals, behind = self._judge(rows, 0, now, np.array(tags)[owners], None, messages)
            outcomes = intake.shared_out(sound, tally, refusals, owners[behind])
        else:
            outcomes = iter([self._judge(each.rows, each.lines, now, tags[0], None, messages)[:2] for each in sound])
        return [each if isinstance(each, SqlError) else self._note(each, *next(outcomes)) for each in screened]

    def keep_only(self, rows: pa.Table, indexes: Int64s, shed_times: Int64s) -> None:
        """Shed all but these of the rows that it has taken since it last ran."""
        self.clock.keep_only(rows, indexes)
        self.counters.shed += len(shed_times)
        for log in self.shed_logs.values():
            log.add(shed_times)

    def advance(self, clock: int) -> None:
        self.clock.heartbeat(clock)

    def run(self) -> None:
        """Release the rows that the clock has reached, into `latest` and the log."""
        self.latest = release = self.clock.release(self.next_tick)
        if self._producers.changed and self.node and (self.stream.archived or self.is_stored_by_row):
            records.store_producers(self._writer, self.node, self._producers)
        self._producers.changed.clear()
        self._store_late_rows()
        if release is None and len(waiting := self.clock.set_aside()) and self.log:
            self._writer.append(self.log, _unnumbered(waiting))
        if release is not None:
            self.starts_earlier = self._origin is not None and release.origin != self._origin
            self._origin = release.origin
            self.past.is_wanted = self._wanted_from() is not None
            self._store(release)
            for backlog in self.backlogs.values():
                backlog.add(release.rows, self.lasts)
            self.latest = self._revised(release)

    def replay_from_now(self) -> None:
        """A standing query has fallen behind, so its recovery will need all rows from this round's on."""
        if self.log and self.latest and not self.is_replayed:
            if not self._is_logged:
                self.past.add(self.latest.rows)
            self._store_clocks_met(self.latest)
        self.is_replayed = True

    def rest(self) -> None:
        if self.latest:
            self.latest.memo.clear()
            if not self.stream.archived:
                self.past.keep_from(self._wanted_from(), self.latest.clock, self.fed.rows)
        super().rest()
        self.starts_earlier = False
        for shared in self.shared_states.values():
            shared.trim()

    def note_missed(self, query: str, cqseqs: Int64s | None) -> None:
        if self.latest and (correction := self.latest.revision):
            own = instants(correction.removed[CQSEQ.name]) if cqseqs is None else cqseqs
            self.misses.note(query, own, np.full(len(own), self.misses.tag_of(None)))
        elif cqseqs is not None:
            self.misses.note(query, *self._tags_of(cqseqs))

    def note_corrected(self, correction: Revision) -> None:
        """The writer has been given this change to its archive. It must run before the next mark, with no new rows."""
        self._correction = correction
        self.counters.revisions += 1
        for backlog in self.backlogs.values():
            backlog.forget_recent()

    def go_back(self, clock: int, waiting: pa.Table, taken_back: Revision) -> None:
        """Like `note_corrected`, for RESET CLOCK."""
        self.clock.go_back(clock, waiting)
        self._origin, self.fed_before = self.clock.state.origin, self.fed
        self.heard_input(wall_clock())
        self.note_corrected(taken_back)

    @contextmanager
    def leaving_gaps(self) -> Iterator[None]:
        """For the deleting of released rows by a user, which must not be taken for the work of retention."""
        table, kept = self.stream.stored_name, self.first_kept_row
        yield
        if self.stream.archived:
            [first] = self._writer.query(table, f"SELECT min(cqseq) FROM {identifier(table)}").column(0).to_pylist()
            self._first_gap = [kept, first or self.fed.rows + 1]

    def again(self, after: Offset, last: int, clock: int | None, columns: list[str] | None = None) -> Release:
        wanted = [each for each in (*self.stream.columns, CQSEQ) if columns is None or each.name in columns]
        if self.is_disordered and after.rows < last:
            self.check_is_kept(after)
        rows = self._logged_rows(arrow_schema(wanted), after.rows, last, has_gaps=self.is_disordered)
        due, tags = instants(rows[self.stream.time_column]), None
        if self.is_disordered:
            rows, due = records.as_released(self._writer, self.node or "", rows, due, after)
            tags = np.full(len(due), -1)
        if clock is None:
            clock = int(
                (due - self.stream.stamped_at_end).max(initial=-FOREVER if after.clock is None else after.clock)
            )
        return replace(released(rows, self.stream, due, tags, clock), origin=self.clock.state.origin, replayed=True)

    def check_is_kept(self, after: Offset) -> None:
        """Where cqseqs have gaps, only a reader's clock tells that retention has passed it."""
        is_past = self.stream.archived and after.clock is not None and not self.past.has_rows_from(after.clock)
        if is_past and after.rows + 1 < (self._services.storage.first_row(self.stream.stored_name) or FOREVER):
            raise too_slow(after.rows + 1)

    def capture(self) -> Snapshot:
        """Return what only a clean stop saves of a stream that has no log."""
        tables = {"waiting": self.clock.waiting_rows(), **{str(g): log.save() for g, log in self.shed_logs.items()}}
        facts = {"producers": self._producers.delivered, "past": self.past.progress()}
        return Snapshot(self.layout, tables | self.past.save(), facts)

    def restore(self, snapshot: Snapshot) -> None:
        self.clock.restore_waiting(snapshot.tables["waiting"])
        self.shed_logs = {int(name): ShedLog(int(name), t) for name, t in snapshot.tables.items() if name.isdecimal()}
        self._producers.delivered = records.as_delivered(snapshot.facts["producers"])
        if "past" in snapshot.facts:
            self.past.load(snapshot.tables)
            self.past.kept_from, self.past.trimmed_at = snapshot.facts["past"]

    def restore_from_log(self, table: str) -> None:
        if self.counters.waiting:
            self.clock.restore_waiting(self._services.storage.waiting(table, self.stream))
        self._load_producers()

    def restore_after_crash(self) -> None:
        """It has no log, so the rows that waited are lost. Their producers can send them again."""
        self._load_producers()
        if self.counters.waiting and self._producers.delivered and not self.stream.system_time:
            self._producers.note_crash(NO_TIME if self.fed.clock is None else self.fed.clock)

    def _load_producers(self) -> None:
        self._producers.delivered = records.as_delivered(self._services.storage.producers(self.node or ""))

    def _start_from(self, progress: Progress, led: bool) -> None:
        state = ClockState(**progress.get("clock", {}))
        self.clock = StreamClock(self.stream.as_queried, state, not led)
        self.positions: dict[str, Position | None] = progress.get("positions", {})
        """Of its sources, by oid."""
        self.counters = Counters(**progress.get("counters", {}))
        self._producers = Producers()
        self._producers.crash_clocks = progress.get("crash_clocks", [])
        if self.stream.archived:
            self.log = self.stream.stored_name
        else:
            self.log = log_name(self.node) if self.node and progress.get("lasts") else None
        self.past = StreamPast(self.stream.as_queried, self.log, self._writer, progress)
        self._origin, self.fed_before = self.clock.state.origin, self.fed
        self._correction, self._first_gap = None, progress.get("first_gap", [1, 1])
        self._late_rows: list[tuple[LateTable, pa.Table]] = []
        self.heard_input(wall_clock())

    def _accept(
        self, rows: pa.Table, lines: Int64s | int | None, now: int, tags: Int64s | int = 0, met: Int64s | None = None
    ) -> Outcome:
        return self._judge(rows, lines, now, tags, met)[:2]

    def _judge(
        self,
        rows: pa.Table,
        lines: Int64s | int | None,
        now: int,
        tags: Int64s | int,
        met: Int64s | None,
        messages: Sequence[Message] = (Message(),),
    ) -> tuple[Tally, list[Refusal], Int64s]:
        """Complete the rows, and have the clock judge them. Also return the indexes of those that were behind."""
        stream, offered, now = self.stream, rows.num_rows, self.arrival_time(now)
        rows = intake.computed(rows, stream, now, self._services.for_intake)
        rows, lines, refusals, kept = intake.without_failed(rows, stream, lines)
        if stream.overload is Overload.SUMMARIZE:
            rows = rows.append_column(WEIGHT.name, pa.array(np.ones(rows.num_rows, np.int32)))
        if kept is not None:
            tags = tags if isinstance(tags, int) else tags[kept]
            messages = [each._replace(start=int(np.searchsorted(kept, each.start))) for each in messages]
        verdict = self.clock.accept(rows, now, tags, met, messages)
        if (table := stream.late_into) and len(verdict.late) + len(verdict.future):
            refused = np.sort(np.concatenate((verdict.late, verdict.future)))
            self._late_rows.append((table, rows.select(table.column_names).take(refused)))
        tally = intake.tally(rows, stream, verdict) + Tally(rejected=offered - rows.num_rows)
        behind = verdict.behind if kept is None else kept[verdict.behind]
        return tally, refusals + intake.refusals(rows, stream, verdict, lines), behind

    def _note(self, screened: intake.Screened, tally: Tally, refusals: list[Refusal]) -> Outcome:
        """Count a batch that the clock has judged, and return its whole outcome."""
        batch, duplicates = screened
        if batch.delivery and duplicates < batch.delivery.count:
            self._producers.note(batch.delivery)
        if batch.malformed or duplicates:
            tally += Tally(rejected=batch.malformed, duplicate=duplicates)
        self._count(tally, [each.in_file(batch.file) for each in refusals + batch.refusals])
        return tally, sorted(batch.refusals + refusals, key=lambda each: each.line or 0)[:REPORTED_REFUSALS]

    def _count(self, tally: Tally, refusals: list[Refusal]) -> None:
        self.counters.rejected += tally.rejected
        self.counters.late += tally.late
        self.counters.duplicate += tally.duplicate
        self.counters.behind += tally.behind
        if refusals:
            self._services.journal.refused(str(self.stream.name), refusals)

    def _revised(self, release: Release) -> Release:
        """Add the revision that is due, if any is."""
        correction, self._correction = self._correction, None
        return replace(release, revision=correction) if correction else release

    def _wanted_from(self) -> int | None:
        places = (each.needs_rows_from(self) for each in self.rereaders)
        return min((place for place in places if place is not None), default=None)

    def _tags_of(self, cqseqs: Int64s) -> tuple[Int64s, Int64s]:
        """Return those of the rows that are behind in `latest`, and their tags."""
        if not (self.latest and self.latest.behind):
            return NONE, NONE
        behind, own = self.latest.behind, instants(self.latest.rows[CQSEQ.name])
        is_named = np.isin(own[behind.at], cqseqs)
        return own[behind.at][is_named], behind.tags[is_named]

    def _store(self, release: Release) -> None:
        if self.log and release.had_waited:
            self._writer.delete(self.log, f"cqseq IS NULL AND {compare_time(self.stream, '<=', release.clock)}")
        self._is_logged = self.stream.archived or self.is_replayed or self.past.is_wanted
        if self._is_logged:
            self.past.add(release.rows)
        if self.log and release.left_waiting is not None:
            self._writer.append(self.log, _unnumbered(release.left_waiting))
        if self.log and self.is_replayed:
            self._store_clocks_met(release)

    def _store_clocks_met(self, release: Release) -> None:
        if release.behind:
            cqseqs = release.rows[CQSEQ.name].take(release.behind.at)
            records.store_clocks_met(self._writer, self.node or "", cqseqs, release.behind.met)

    def _store_late_rows(self) -> None:
        for table, rows in self._late_rows:
            self._writer.append(table.stored_name, rows)
            self._services.appended.append((table.oid, rows))
        self._late_rows = []


def _unnumbered(waiting: pa.Table) -> pa.Table:
    return waiting.append_column(CQSEQ.name, pa.nulls(len(waiting), pa.int64()))
