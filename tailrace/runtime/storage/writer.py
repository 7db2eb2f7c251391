"""The one thread that changes archives, active tables and snapshots.

The engine hands it changes, and marks each point at which they are consistent. It commits only at such a mark,
together with the progress that belongs to it, and takes in more marks first if they are waiting. Whatever
must wait for durability runs after the commit. A commit that fails ends the process, so nothing is acknowledged.

A snapshot file is written and synced before the commit that names it, and the one that it replaces is removed after.
"""

import json
import logging
import queue
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import pyarrow as pa

from tailrace.catalog.folder import sync_folder
from tailrace.duck.errors import translated
from tailrace.duck.quoting import identifier
from tailrace.ipc.process import die
from tailrace.model.errors import SqlError
from tailrace.runtime.storage.database import PROGRESS, SNAPSHOTS, Progress, Storage, one_of
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey, write_snapshot

log = logging.getLogger(__name__)

T = TypeVar("T")
SUPPLIED = "#supplied"
_QUEUE_LENGTH = 32
_LONGEST_GROUP = 0.1
_GATHER_BYTES = 16 << 20


@dataclass(frozen=True)
class _Append:
    table: str
    rows: pa.Table


@dataclass(frozen=True)
class _Statement:
    """SQL that changes `table`, and can read `rows` as SUPPLIED."""

    table: str
    sql: str
    rows: pa.Table | None = None
    empties: bool = False


@dataclass(frozen=True)
class Mark:
    """None removes a node's progress or a snapshot. `tidying` is SQL to run after the commit, which may fail."""

    progress: Mapping[str, Progress | None]
    snapshots: Mapping[SnapshotKey, Snapshot | None]
    tidying: Sequence[str] = ()
    then: Sequence[Callable[[], None]] = ()
    durable: bool = False
    """Commit the progress even if nothing else changed."""
    urgent: bool = False


@dataclass(frozen=True)
class _Errand:
    work: Callable[[], object]
    done: "Future[Any]"


class Writer:
    def __init__(self, storage: Storage, fail: Callable[[SqlError], NoReturn]) -> None:
        self._database = storage.connect()
        self._commits = storage.commits
        self._folder = storage.folder.snapshots
        self._fail = fail
        self._queue: queue.Queue[_Append | _Statement | Mark | _Errand] = queue.Queue(_QUEUE_LENGTH)
        self._unmarked = self._open = False
        self._gathered: dict[str, list[pa.Table]] = {}
        self._gathered_bytes = 0
        self._progress: dict[str, Progress | None] = {}
        self._snapshots: dict[SnapshotKey, Snapshot | None] = {}
        self._files = storage.snapshot_files()
        self._waiting: list[Mark] = []
        self._group_began = 0.0
        for stray in {*self._folder.iterdir()} - {self._folder / name for name in self._files.values()}:
            if stray.suffix == ".zip":
                stray.unlink()
        threading.Thread(target=self._run, name="writer", daemon=True).start()

    @property
    def fullness(self) -> tuple[int, int]:
        """The bytes of the rows that it has gathered, and at how many it writes them."""
        return self._gathered_bytes, _GATHER_BYTES

    def append(self, table: str, rows: pa.Table) -> None:
        if rows.num_rows:
            self._change(_Append(table, rows))

    def delete(self, table: str, where: str | None = None, rows: pa.Table | None = None) -> None:
        sql = f"DELETE FROM {identifier(table)} WHERE {where or 'true'}"
        self._change(_Statement(table, sql, rows, empties=where is None))

    def create(self, table: str, no_rows: pa.Table) -> None:
        sql = f"CREATE OR REPLACE TABLE {identifier(table)} AS FROM {identifier(SUPPLIED)}"
        self._change(_Statement(table, sql, no_rows, empties=True))

    def drop(self, table: str) -> None:
        self._change(_Statement(table, f"DROP TABLE IF EXISTS {identifier(table)}", empties=True))

    def execute(self, table: str, sql: str) -> None:
        self._change(_Statement(table, sql))

    def mark(self, mark: Mark) -> None:
        self._unmarked = False
        self._queue.put(mark)

    def flush(self, durable: bool = False) -> None:
        """Wait until all changes so far are committed."""
        assert not self._unmarked, "changes would be committed without their progress"
        done = threading.Event()
        self._queue.put(Mark({}, {}, then=[done.set], durable=durable, urgent=True))
        done.wait()

    def between_commits(self, work: Callable[[], T]) -> T:
        self.flush(durable=True)
        self._queue.put(errand := _Errand(work, Future()))
        result: T = errand.done.result()
        return result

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

    def _change(self, change: _Append | _Statement) -> None:
        self._unmarked = True
        self._queue.put(change)

    def _run(self) -> None:
        try:
            with translated():
                while True:
                    self._handle(self._queue.get())
        except SqlError as error:
            self._fail(error)
        except Exception:
            die("the writer failed")

    def _handle(self, item: _Append | _Statement | Mark | _Errand) -> None:
        match item:
            case _Append():
                self._gathered.setdefault(item.table, []).append(item.rows)
                self._gathered_bytes += item.rows.nbytes
                if self._gathered_bytes > _GATHER_BYTES:
                    self._insert_gathered()
            case _Statement():
                if item.empties:
                    self._gathered.pop(item.table, None)
                elif item.table in self._gathered:
                    self._insert_gathered()
                self._execute(item.sql, {} if item.rows is None else {SUPPLIED: item.rows})
            case Mark():
                self._mark(item)
            case _Errand():
                try:
                    with translated():
                        item.done.set_result(item.work())
                except SqlError as error:
                    self._check_usable(error)
                    item.done.set_exception(error)

    def _mark(self, mark: Mark) -> None:
        self._progress |= mark.progress
        self._snapshots |= mark.snapshots
        if not self._waiting:
            self._group_began = time.monotonic()
        self._waiting.append(mark)
        changed = self._open or self._gathered or self._snapshots or any(m.durable or m.tidying for m in self._waiting)
        more_coming = not self._queue.empty() and time.monotonic() - self._group_began < _LONGEST_GROUP
        if changed and more_coming and not mark.urgent:
            return
        if changed:
            self._commit()
        marks, self._waiting = self._waiting, []
        for sql in (sql for each in marks for sql in each.tidying):
            self._tidy(sql)
        for acknowledge in (then for each in marks for then in each.then):
            acknowledge()

    def _commit(self) -> None:
        replaced = self._write_snapshots() if self._snapshots else []
        if self._progress:
            self._execute(f"DELETE FROM {PROGRESS} WHERE {one_of('node', self._progress)}")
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
        for key, snapshot in self._snapshots.items():
            if snapshot is not None:
                self._files[key] = f"{key.node}-{key.part}-{uuid.uuid4().hex[:12]}.zip"
                write_snapshot(self._folder / self._files[key], snapshot)
                rows.append({**key._asdict(), "file": self._files[key]})
        if rows:
            sync_folder(self._folder)
            self._gathered[SNAPSHOTS] = [pa.Table.from_pylist(rows)]
        if replaced:
            self._execute(f"DELETE FROM {SNAPSHOTS} WHERE {one_of('file', replaced)}")
        return replaced

    def _insert_gathered(self) -> None:
        for table, parts in self._gathered.items():
            # A few names in turn, so that a steady feed's inputs stay registered.
            rows = f"#written{hash(table) % 64}"
            self._execute(
                f"INSERT INTO {identifier(table)} BY NAME FROM {identifier(rows)}",
                {rows: pa.concat_tables(parts).combine_chunks()},
            )
        self._gathered, self._gathered_bytes = {}, 0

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
