"""The one thread that changes archives, active tables and snapshots.

The engine hands it changes, and marks each point at which they are consistent. It commits only at such a mark,
together with the progress that belongs to it, and takes in more marks first if they are waiting. Whatever
must wait for durability runs after the commit. A commit that fails ends the process, so nothing is acknowledged.
While nobody waits, as when all senders have a backlog, commits are fewer: a large one costs half as much for each row,
because DuckDB writes whole row groups straight to the file, and all else to its log first.

A snapshot file is written and synced before the commit that names it, and the one that it replaces is removed after.
"""

import json
import logging
import math
import queue
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar

import pyarrow as pa

from tailrace.catalog.folder import sync_folder
from tailrace.duck.errors import translated
from tailrace.duck.quoting import identifier
from tailrace.ipc.process import die
from tailrace.model.errors import SqlError
from tailrace.runtime.pulse import Pulse
from tailrace.runtime.storage.database import LAST_ROW_WINS, PROGRESS, SNAPSHOTS, Progress, Storage, one_of
from tailrace.runtime.storage.part_files import FiledPart
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey, file_name, write_snapshot
from tailrace.runtime.storage.spill_files import SUFFIX, SpillFile

log = logging.getLogger(__name__)

T = TypeVar("T")
SUPPLIED = "#supplied"
_QUEUE_LENGTH = 32
_LONGEST_GROUP = 0.1
_LONGEST_PATIENCE = 0.5
# DuckDB compresses each row group on a thread of its own, and this is about one for each core.
_GATHER_BYTES: int = min(max(4, pa.cpu_count()), 16) * 4 << 20
_ROW_GROUP = 122_880
_MOST_SUPERSEDED = 10_000


@dataclass(frozen=True)
class Mark:
    """None removes a node's progress or a snapshot. `tidying` is SQL to run after the commit, which may fail."""

    progress: Mapping[str, Progress | None] = field(default_factory=dict)
    snapshots: Mapping[SnapshotKey, Snapshot | None] = field(default_factory=dict)
    tidying: Sequence[str] = ()
    then: Sequence[Callable[[], None]] = ()
    durable: bool = False
    """Commit the progress even if nothing else changed."""
    urgent: bool = False
    patient: bool = False
    """Nobody waits for the commit. `then` only asks for more input, and runs as soon as the writer gets here."""


class Writer:
    """Its public methods are for the engine's thread. They queue the steps that its own thread takes."""

    def __init__(self, storage: Storage, fail: Callable[[SqlError], NoReturn]) -> None:
        self._database = storage.connect()
        self._commits = storage.commits
        self._folder = storage.folder.snapshots
        self._fail = fail
        self.pulse = Pulse()
        self._steps: queue.Queue[Callable[[], None]] = queue.Queue(_QUEUE_LENGTH)
        self._queued = self._taken = self._settled = 0
        """Counts of steps. The last is as it was when the thread last had nothing to commit or to answer."""
        self._unmarked = self._open = False
        self._gathered: dict[str, list[pa.Table]] = {}
        self._gathered_bytes = 0
        self._progress: dict[str, Progress | None] = {}
        self._snapshots: dict[SnapshotKey, Snapshot | SpillFile | None] = {}
        self._files = storage.snapshot_files()
        self._waiting: list[Mark] = []
        self._after_commit: list[Callable[[], None]] = []
        self._commit_by = math.inf
        self._is_at_mark = False
        # An earlier run may have left some.
        self._superseded = dict.fromkeys(LAST_ROW_WINS, _MOST_SUPERSEDED)
        for stray in {*self._folder.iterdir()} - {self._folder / name for name in self._files.values()}:
            if stray.suffix in (".zip", SUFFIX):
                stray.unlink()
        threading.Thread(target=self._run, name="writer", daemon=True).start()

    @property
    def fullness(self) -> tuple[int, int]:
        """The bytes of the rows that it has gathered, and at how many it writes them."""
        return self._gathered_bytes, _GATHER_BYTES

    @property
    def needs_mark(self) -> bool:
        return self._unmarked

    def append(self, table: str, rows: pa.Table) -> None:
        if rows.num_rows:
            self._change(partial(self._gather, table, rows))

    def delete(self, table: str, where: str | None = None, rows: pa.Table | None = None) -> None:
        self.execute(table, f"DELETE FROM {identifier(table)} WHERE {where or 'true'}", rows, empties=where is None)

    def create(self, table: str, no_rows: pa.Table) -> None:
        sql = f"CREATE OR REPLACE TABLE {identifier(table)} AS FROM {identifier(SUPPLIED)}"
        self.execute(table, sql, no_rows, empties=True)

    def drop(self, table: str) -> None:
        self.execute(table, f"DROP TABLE IF EXISTS {identifier(table)}", empties=True)

    def execute(self, table: str, sql: str, rows: pa.Table | None = None, empties: bool = False) -> None:
        """Run SQL that changes `table`, and can read `rows` as SUPPLIED."""

        def step() -> None:
            if empties:
                self._gathered.pop(table, None)
            elif table in self._gathered:
                self._insert_gathered()
            self._execute(sql, {} if rows is None else {SUPPLIED: rows})

        self._change(step)

    def query(self, table: str, sql: str, rows: pa.Table | None = None) -> pa.Table:
        """Read a table as it will be once all changes so far are committed. Unlike `flush`, it needs no mark."""

        def step() -> None:
            if table in self._gathered:
                self._insert_gathered()
            done.set_result(self._database.query(sql, {} if rows is None else {SUPPLIED: rows}))
            self._is_at_mark = is_at_mark

        done: Future[pa.Table] = Future()
        is_at_mark = not self._unmarked
        self._queue(step)
        return done.result()

    def keep(self, key: SnapshotKey, snapshot: Snapshot | SpillFile | None) -> None:
        """Store a snapshot or a file of spilled state, or remove one, with the next mark."""
        self._change(lambda: self._snapshots.update({key: snapshot}))

    def after_commit(self, then: Callable[[], None]) -> None:
        """Call back once the next mark is committed, however patient that is, and before its own callbacks."""
        self._change(lambda: self._after_commit.append(then))

    def mark(self, mark: Mark) -> None:
        self._unmarked = False
        if self._settled < self._queued or mark.durable or mark.snapshots or mark.tidying:
            self._queue(partial(self._mark, mark))
            return
        # The thread is idle and there is nothing to commit, so waking it would only delay the answers.
        self._progress |= mark.progress
        for acknowledge in mark.then:
            acknowledge()

    def flush(self, durable: bool = False) -> None:
        """Wait until all changes so far are committed."""
        assert not self._unmarked, "changes would be committed without their progress"
        done = threading.Event()
        self.mark(Mark(then=[done.set], durable=durable, urgent=True))
        done.wait()

    def between_commits(self, work: Callable[[], T]) -> T:
        def step() -> None:
            try:
                with translated():
                    done.set_result(work())
            except SqlError as error:
                self._check_usable(error)
                done.set_exception(error)

        done: Future[T] = Future()
        self.flush(durable=True)
        self._queue(step)
        return done.result()

    def run_alone(self, sql: str) -> None:
        """Run SQL in a transaction of its own, whose failure is the caller's."""
        self.between_commits(lambda: self._attempt(sql, commits=True))

    def begin_with(self, sql: str) -> None:
        """Run SQL whose failure is the caller's. If it works, it is committed with the next mark."""

        def work() -> None:
            self._attempt(sql)
            self._open = True

        self.between_commits(work)
        self._unmarked = True

    def _change(self, step: Callable[[], None]) -> None:
        self._unmarked = True
        self._queue(step)

    def _queue(self, step: Callable[[], None]) -> None:
        self._queued += 1
        self._steps.put(step)

    def _run(self) -> None:
        try:
            with translated():
                while True:
                    self._take_step(self._next_step())
                    if not (self._waiting or self._has_changes or self._after_commit):
                        self._settled = self._taken
        except SqlError as error:
            self._fail(error)
        except Exception:
            die("the writer failed")

    def _take_step(self, step: Callable[[], None]) -> None:
        self.pulse.begin()
        step()
        self.pulse.rest()

    def _next_step(self) -> Callable[[], None]:
        is_at_mark, self._is_at_mark = self._is_at_mark, False
        if not (is_at_mark and self._waiting):
            return self._take()
        is_patient = all(mark.patient for mark in self._waiting)
        if (left := self._commit_by - time.monotonic()) > 0:
            with suppress(queue.Empty):
                return self._take(left if is_patient else 0)
        return self._finish_group

    def _take(self, timeout: float | None = None) -> Callable[[], None]:
        step = self._steps.get(timeout=timeout)
        self._taken += 1
        return step

    def _gather(self, table: str, rows: pa.Table) -> None:
        self._gathered.setdefault(table, []).append(rows)
        self._gathered_bytes += rows.nbytes
        if self._gathered_bytes > _GATHER_BYTES:
            self._insert_gathered(whole_groups=True)

    def _mark(self, mark: Mark) -> None:
        self._progress |= mark.progress
        self._snapshots |= mark.snapshots
        # A call that has been answered must not keep its rows in memory.
        self._waiting.append(replace(mark, snapshots={}, then=() if mark.patient else mark.then))
        longest = _LONGEST_PATIENCE if mark.patient else _LONGEST_GROUP
        self._commit_by, self._is_at_mark = min(self._commit_by, time.monotonic() + longest), True
        for ask_for_more in mark.then if mark.patient else ():
            ask_for_more()
        if mark.urgent or not self._has_changes:
            self._finish_group()

    @property
    def _has_changes(self) -> bool:
        return bool(
            self._open or self._gathered or self._snapshots or any(m.durable or m.tidying for m in self._waiting)
        )

    def _finish_group(self) -> None:
        if self._has_changes:
            self._commit()
        marks, self._waiting, self._commit_by = self._waiting, [], math.inf
        for sql in (sql for each in marks for sql in each.tidying):
            self._tidy(sql)
        first, self._after_commit = self._after_commit, []
        for acknowledge in (*first, *(then for each in marks for then in each.then)):
            acknowledge()

    def _commit(self) -> None:
        replaced = self._write_snapshots() if self._snapshots else []
        if gone := [node for node, each in self._progress.items() if each is None]:
            self._execute(f"DELETE FROM {PROGRESS} WHERE {one_of('node', gone)}")
        if kept := {node: json.dumps(each) for node, each in self._progress.items() if each is not None}:
            self._gathered[PROGRESS] = [pa.table({"node": list(kept), "progress": list(kept.values())})]
        self._insert_gathered()
        if self._open:
            self._commits.commit(self._database)
        self._open, self._progress, self._snapshots = False, {}, {}
        for name in replaced:
            (self._folder / name).unlink(missing_ok=True)

    def _write_snapshots(self) -> list[str]:
        """Return the files that are no longer needed after the commit."""
        replaced, rows = [self._files.pop(key) for key in self._snapshots if key in self._files], []
        named: dict[SnapshotKey, FiledPart] = {}
        for key, snapshot in self._snapshots.items():
            if snapshot is None:
                continue
            path = self._folder / f"{key.node}-{key.part}-{uuid.uuid4().hex[:12]}"
            if isinstance(snapshot, SpillFile):
                snapshot.link_durably(path := Path(f"{path}{SUFFIX}"))
            else:
                parts = write_snapshot(path := Path(f"{path}.zip"), snapshot)
                named |= {key.of_file(each.entry): each for each in parts}
            self._files[key] = path.name
            rows.append({**key._asdict(), "file": path.name})
        for key in named.keys() - self._files.keys():
            self._files[key] = name = file_name(key)
            named[key].file.link_durably(self._folder / name)
            rows.append({**key._asdict(), "file": name})
        unnamed = [key for key in self._files if key != key.owner and key.owner in self._snapshots and key not in named]
        replaced += map(self._files.pop, unnamed)
        if rows:
            sync_folder(self._folder)
            self._gathered[SNAPSHOTS] = [pa.Table.from_pylist(rows)]
        if replaced:
            self._execute(f"DELETE FROM {SNAPSHOTS} WHERE {one_of('file', replaced)}")
        return replaced

    def _insert_gathered(self, whole_groups: bool = False) -> None:
        """With `whole_groups`, rows that would leave a large table's last row group short wait for more."""
        gathered, self._gathered, self._gathered_bytes = self._gathered, {}, 0
        for table, parts in gathered.items():
            rows = pa.concat_tables(parts)
            if whole_groups:
                rest = rows.slice(len(rows) - len(rows) % _ROW_GROUP)
                if len(rest) and self._gathered_bytes + rest.nbytes <= _GATHER_BYTES // 2:
                    self._gathered[table], rows = [rest], rows.slice(0, len(rows) - len(rest))
                    self._gathered_bytes += rest.nbytes
            if len(rows):
                self._insert(table, rows)

    def _insert(self, table: str, rows: pa.Table) -> None:
        if key := LAST_ROW_WINS.get(table):
            self._superseded[table] += len(rows)
            if self._superseded[table] > _MOST_SUPERSEDED:
                self._execute(f"DELETE FROM {table} WHERE rowid NOT IN (SELECT max(rowid) FROM {table} GROUP BY {key})")
                self._superseded[table] = 0
        # DuckDB gives each batch to a thread, and copies once more those that are no whole row group.
        groups = [rows.slice(first, _ROW_GROUP).combine_chunks() for first in range(0, len(rows), _ROW_GROUP)]
        # A few names in turn, so that a steady feed's inputs stay registered.
        name = f"#written{hash(table) % 64}"
        sql = f"INSERT INTO {identifier(table)} BY NAME FROM {identifier(name)}"
        self._execute(sql, {name: pa.concat_tables(groups)})

    def _execute(self, sql: str, inputs: dict[str, pa.Table] | None = None) -> None:
        if not self._open:
            self._database.execute("BEGIN")
            self._open = True
        self._database.execute(sql, inputs or {})

    def _tidy(self, sql: str) -> None:
        """A session may be correcting the very rows. The next round removes them."""
        try:
            self._attempt(sql, commits=True)
        except SqlError as error:
            self._check_usable(error)
            log.warning("old rows stay for now: %r", error.message)

    def _attempt(self, sql: str, commits: bool = False) -> None:
        try:
            self._database.execute(f"BEGIN; {sql}")
            if commits:
                self._commits.commit(self._database)
        except SqlError:
            self._database.roll_back()
            raise

    def _check_usable(self, error: SqlError) -> None:
        if not self._database.is_usable():
            self._fail(error)
