"""The one thread that changes archives and active tables.

The engine hands it changes, and marks each point at which they are consistent. It commits only at such a mark,
together with the progress that belongs to it, and takes in more marks first if they are waiting. Whatever
must wait for durability runs after the commit. A commit that fails ends the process, so nothing is acknowledged.
"""

import json
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier, literal
from tailrace.ipc.process import die
from tailrace.model.errors import SqlError
from tailrace.runtime.storage import PROGRESS, Progress

DOOMED = "#doomed"
_QUEUE_LENGTH = 32
_LONGEST_GROUP = 0.1
_GATHER_BYTES = 16 << 20


@dataclass(frozen=True)
class _Change:
    """Rows to append to the table, or a condition on its rows to delete, which can read `rows` as DOOMED."""

    table: str
    rows: pa.Table | None = None
    delete_where: str | None = None


@dataclass(frozen=True)
class _Mark:
    progress: dict[str, Progress]
    then: list[Callable[[], None]]
    durable: bool = False
    """Commit the progress even if nothing else changed."""
    urgent: bool = False


@dataclass(frozen=True)
class _Alone:
    sql: str
    forget: list[int]
    done: "Future[None]"


class Writer:
    def __init__(self, database: Connection) -> None:
        self._database = database
        self._queue: queue.Queue[_Change | _Mark | _Alone] = queue.Queue(_QUEUE_LENGTH)
        self._open = False
        self._gathered: dict[str, list[pa.Table]] = {}
        self._gathered_bytes = 0
        self._progress: dict[str, Progress] = {}
        self._waiting: list[_Mark] = []
        self._group_began = 0.0
        threading.Thread(target=self._run, name="writer", daemon=True).start()

    def append(self, table: str, rows: pa.Table) -> None:
        if rows.num_rows:
            self._queue.put(_Change(table, rows))

    def delete(self, table: str, where: str = "true", doomed: pa.Table | None = None) -> None:
        self._queue.put(_Change(table, doomed, where))

    def mark(self, progress: dict[str, Progress], then: list[Callable[[], None]], durable: bool) -> None:
        self._queue.put(_Mark(progress, then, durable))

    def flush(self, durable: bool = False) -> None:
        """Wait until all changes so far are committed. They must be consistent."""
        done = threading.Event()
        self._queue.put(_Mark({}, [done.set], durable, urgent=True))
        done.wait()

    def run_alone(self, sql: str, forget: list[int] | None = None) -> None:
        """Run DDL in a transaction of its own, whose failure is the caller's. Drop the progress of `forget`."""
        self.flush()
        task = _Alone(sql, forget or [], Future())
        self._queue.put(task)
        task.done.result()

    def _run(self) -> None:
        try:
            while True:
                match item := self._queue.get():
                    case _Change():
                        self._change(item)
                    case _Mark():
                        self._mark(item)
                    case _Alone():
                        self._alone(item)
        except Exception:
            die("cannot write to the database")

    def _change(self, change: _Change) -> None:
        if change.rows is not None and change.delete_where is None:
            self._gathered.setdefault(change.table, []).append(change.rows)
            self._gathered_bytes += change.rows.nbytes
            if self._gathered_bytes > _GATHER_BYTES:
                self._insert_gathered()
            return
        if change.delete_where == "true":
            self._gathered.pop(change.table, None)
        elif change.table in self._gathered:
            self._insert_gathered()
        inputs = {} if change.rows is None else {DOOMED: change.rows}
        self._execute(f"DELETE FROM {identifier(change.table)} WHERE {change.delete_where}", inputs)

    def _mark(self, mark: _Mark) -> None:
        self._progress |= mark.progress
        if not self._waiting:
            self._group_began = time.monotonic()
        self._waiting.append(mark)
        changed = self._open or self._gathered or any(each.durable for each in self._waiting)
        more_coming = not self._queue.empty() and time.monotonic() - self._group_began < _LONGEST_GROUP
        if changed and more_coming and not mark.urgent:
            return
        if changed:
            self._commit()
        for each in self._waiting:
            for acknowledge in each.then:
                acknowledge()
        self._waiting = []

    def _commit(self) -> None:
        if self._progress:
            nodes = list(self._progress)
            self._execute(f"DELETE FROM {PROGRESS} WHERE node IN ({', '.join(map(literal, nodes))})")
            rows = pa.table({"node": nodes, "progress": [json.dumps(each) for each in self._progress.values()]})
            self._gathered[PROGRESS], self._progress = [rows], {}
        self._insert_gathered()
        self._execute("COMMIT")
        self._open = False

    def _insert_gathered(self) -> None:
        for table, parts in self._gathered.items():
            # A few names in turn, so that a steady feed's inputs stay registered.
            rows = f"#written{hash(table) % 64}"
            self._execute(
                f"INSERT INTO {identifier(table)} BY NAME FROM {identifier(rows)}", {rows: pa.concat_tables(parts)}
            )
        self._gathered, self._gathered_bytes = {}, 0

    def _execute(self, sql: str, inputs: dict[str, pa.Table] | None = None) -> None:
        if not self._open:
            self._database.execute("BEGIN")
            self._open = True
        self._database.execute(sql, inputs or {})

    def _alone(self, task: _Alone) -> None:
        forget = "".join(f"DELETE FROM {PROGRESS} WHERE split_part(node, '.', 1) = '{oid}'; " for oid in task.forget)
        try:
            self._database.execute(f"BEGIN; {forget}{task.sql}; COMMIT")
        except SqlError as error:
            self._database.roll_back()
            task.done.set_exception(error)
        else:
            self._progress = {n: p for n, p in self._progress.items() if int(n.partition(".")[0]) not in task.forget}
            task.done.set_result(None)
