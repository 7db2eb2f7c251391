"""What the shared plan is made of besides queries: sinks, which they fill, and sources, which they read."""

import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import pyarrow as pa

from tailrace.cluster.pool import Pool
from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.engine.streams.merger import Overflow
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted
from tailrace.ipc.spool import Spool
from tailrace.model.definitions import SystemTable
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import Int64s
from tailrace.plan.plans import QueryPlan
from tailrace.runtime.preemption.fiber import Preemptible
from tailrace.runtime.preemption.impatient import Impatient
from tailrace.runtime.storage.database import Progress, Storage, in_order_of_cqseq
from tailrace.runtime.storage.edits import Edits
from tailrace.runtime.storage.following import Following
from tailrace.runtime.storage.journal import Journal
from tailrace.runtime.storage.part_files import PartFiles
from tailrace.runtime.storage.spill_files import SpillFiles
from tailrace.runtime.storage.turns import Turns
from tailrace.runtime.storage.writer import Writer
from tailrace.state.delta import Delta
from tailrace.state.parts import pager
from tailrace.state.ranges import NO_RANGES, Ranges

_REPORTING_SECONDS = 60.0

Causes = list[tuple["Source", Int64s | None]]
"""Why ticks are revised: for each stream, what its `note_missed` is to be told if the revision is missed further on."""


def wall_clock() -> int:
    return time.time_ns() // 1000


def too_slow(row: int) -> SqlError:
    return SqlError(SqlState.LIMIT_EXCEEDED, f"the reader is too slow: retention has removed row {row}")


class Services:
    """What the whole plan uses. `private` is an in-memory database, for all that reads no table."""

    def __init__(
        self, storage: Storage, private: Connection, fail: Callable[[SqlError], NoReturn], state_budget: int, pool: Pool
    ) -> None:
        self.storage = storage
        self.private = private
        self.pool = pool
        self.for_intake = Impatient.beside(private)
        self.fail = fail
        """End the process, so that it starts again from what is committed."""
        self.state_budget = state_budget
        """How many bytes of all standing queries' state may stay in memory."""
        self.spill_files = SpillFiles(storage.folder.scratch / "state", lambda: self.state_budget, storage.check_room)
        self.part_files = PartFiles(self.spill_files, state_budget, fail)
        pager.use(self.spill_files, self.state_budget, self.part_files.write)
        self.journal = Journal(storage.journal())
        self.writer = Writer(storage, fail)
        self.following = Following()
        self.turns = Turns()
        self.edits = Edits(storage, self.writer, self.following.moment)
        self.appended: list[tuple[int, pa.Table]] = []
        """The rows that streams have put into late_into tables since the plan last ran, by the tables' oids."""
        self.read_system_table: Callable[[SystemTable], pa.Table] = self.journal.read
        """The inspector, which is made from the plan and knows all tcq_ tables, takes this over."""
        self.wake: Callable[[], None] = lambda: None
        """Have the engine make a round. The scheduler takes this over, and any thread may call it."""
        self.reorder: Callable[[], None] = lambda: None
        """Tell the plan, which takes this over, that a task has begun or ceased to lag."""
        self._with_tables = storage.connect()
        self._reported: dict[str, float] = {}

    def connect(self, plan: QueryPlan) -> Connection:
        return Preemptible.beside(self._with_tables if plan.tables else self.private).in_zone(plan.settings.zone)

    def connect_privately(self) -> Connection:
        return Preemptible.beside(self.private)

    def new_overflow(self) -> Overflow:
        return Spool(self.storage.folder.scratch)

    def stored_rows(self, table: str, schema: pa.Schema, after: int, last: int) -> pa.Table:
        """Return those of the rows (after, last] that are still kept, committed or not."""
        if len(rows := self.storage.numbered_rows(table, schema, after, last)) < last - after:
            sql = (
                f"SELECT {identifiers(schema.names)} FROM {identifier(table)} WHERE cqseq > {after} AND cqseq <= {last}"
            )
            rows = in_order_of_cqseq(conform(self.writer.query(table, sql), schema))
        return rows

    def report_missed(self, query: str, count: int) -> None:
        """Say in tcq_errors that a standing query has missed rows, but only now and then."""
        now = time.monotonic()
        self._reported = {name: then for name, then in self._reported.items() if then > now - _REPORTING_SECONDS}
        if self._reported.setdefault(query, now) == now:
            rows = "1 row" if count == 1 else f"{count} rows"
            message = f"it has missed {rows} from behind the clock; tcq_queries.missed has the total"
            self.journal.failed(query, None, SqlError(SqlState.WARNING, message))


class Offset(NamedTuple):
    """A point in a source's output: after this many rows, with the clock at this time."""

    rows: int
    clock: int | None


class Sink:
    node: str | None = None
    """Its name in the database, if it outlives its session."""
    is_full = False
    """It wants no more history for now."""
    is_paused = False
    """A user has paused what fills it."""

    @property
    def every_tick(self) -> bool:
        """Unless this is set, only the last of a run of ticks matters."""
        return True

    def emit(self, emitted: Emitted) -> None:
        raise NotImplementedError

    def frozen(self, ticks: Ranges, order_shift: int = 0) -> Ranges:
        """Return those of some past ticks that it cannot have revised. It may be told to `withdraw` the others."""
        return NO_RANGES

    def withdraw(self, ticks: Ranges, order_shift: int, causes: Causes) -> None:
        """Drop the output of past ticks, which is about to be restated. Their ORDER is twice their time, plus this."""

    def restate(self, emitted: Emitted) -> None:
        """Take the new output of ticks that were withdrawn."""

    def warn(self, failed: Failed) -> None:
        """A tick was lost. It is in tcq_errors already."""

    def advance(self, clock: int) -> None:
        """No row still to come is stamped before this."""

    def end(self, error: SqlError | None) -> None:
        """Nothing more will come."""


class Source(Sink):
    """A stream or active table. Its output is numbered, and can be read again from its `log` if it has one."""

    is_idle = False
    """It has been silent for its `idle`, or all the streams that it is derived from have."""
    starts_earlier = False
    """`latest` has an earlier origin than the release before it."""
    fed_before = Offset(0, None)
    """How far it had fed its tasks before this round."""

    def __init__(self, services: Services, node: str | None, progress: Progress) -> None:
        self.node = node
        self.log: str | None = None
        self.latest: Release | None = None
        self.changes: Delta[pa.Table] | None = None
        """Like `latest`, for a table or view: the rows that it has gained and lost."""
        self.inputs: list[Source] = []
        """What it reads itself, if no task fills it."""
        stopped = progress.get("stopped")
        self.failure = SqlError(SqlState(stopped[0]), stopped[1]) if stopped else None
        """Why the query that fills it has stopped."""
        self.removed_before: int | None = progress.get("removed_before")
        """Retention has taken the rows before this time."""
        self.is_paused = progress.get("is_paused", False)
        self._services = services

    @property
    def fed(self) -> Offset:
        raise NotImplementedError

    @property
    def is_behind(self) -> bool:
        """It does not give all of its changes yet, so a new follower must wait."""
        return False

    def run(self) -> None:
        """Put into `latest` what has come since the last run."""
        raise NotImplementedError

    def rest(self) -> None:
        """All the tasks that read it have had `latest`."""
        self.latest = self.changes = None
        self.fed_before = self.fed

    def again(self, after: Offset, last: int, clock: int | None, columns: list[str] | None = None) -> Release:
        """Return its rows from `after` to `last`, and then `clock`, or else as much as those rows say of the clock."""
        raise NotImplementedError

    def note_missed(self, query: str, cqseqs: Int64s | None) -> None:
        """A standing query has missed these rows of `latest`, or with None, its revision. Their senders are told."""

    def progress(self) -> Progress:
        stopped = self.failure and [self.failure.state.value, self.failure.message]
        return {"stopped": stopped, "removed_before": self.removed_before, "is_paused": self.is_paused}

    def start_afresh(self) -> None:
        self.removed_before = None

    def end(self, error: SqlError | None) -> None:
        self.failure = error

    def _logged_rows(self, schema: pa.Schema, after: int, last: int, has_gaps: bool = False) -> pa.Table:
        if after >= last or (table := self.log) is None:
            return schema.empty_table()
        if len(rows := self._services.stored_rows(table, schema, after, last)) < last - after and not has_gaps:
            raise too_slow(after + 1)
        return rows
