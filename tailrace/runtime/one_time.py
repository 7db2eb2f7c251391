"""One-time queries and changes to tables, on worker threads, so that they never hold up a tick."""

import asyncio
import copy
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.ipc.link import Call, Link
from tailrace.ipc.messages import CopyRows, EndTransaction, Execute, Results, Warned
from tailrace.model.definitions import Relation, arrow_schema
from tailrace.model.errors import Canceled, Notice, SqlError, SqlState, canceled, internal, not_built
from tailrace.runtime.capturing import Noted
from tailrace.runtime.committer import Commit
from tailrace.runtime.nodes.intake import Outcome
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.overload.gate import Gate
from tailrace.runtime.preemption.jobs import INTERRUPT_EVERY
from tailrace.runtime.preemption.watchdog import WATCHDOG, Watch
from tailrace.runtime.storage.database import begin_snapshot
from tailrace.runtime.storage.following import StillFillingError
from tailrace.runtime.tables.applying import Applier

log = logging.getLogger(__name__)

T = TypeVar("T")

_WORKERS, _MOST_IDLE = 64, 8
_MAY_BE_FATAL = (SqlState.DISK_FULL, SqlState.IO_ERROR, SqlState.INTERNAL_ERROR)
# DuckDB wants a checkpoint whenever its write-ahead log passes 16 MiB.
MAX_LOG_BYTES = 64 << 20
IDLE_SECONDS = 2.0
_WATCH_EVERY = 0.25


@dataclass
class _Job:
    database: Connection
    watch: Watch
    noted: Noted | None
    """Where it notes its changes, if it must."""
    began: int | None = None
    """The moment at which its transaction began, unless this is that one's first statement."""
    canceled: bool = False
    is_reusable: bool = False
    """It has ended well, and left neither a snapshot nor inputs on its connection."""


@dataclass
class _Transaction:
    """`database` is None once it has been aborted."""

    database: Connection | None
    link: Link
    began: int
    watch: Watch
    idle_since: float | None = None
    noted: Noted = field(default_factory=Noted)
    unnoted: set[int] = field(default_factory=set)
    behind: set[int] = field(default_factory=set)
    """The results that its snapshot may lack writes of."""


class OneTimeRunner:
    """Its methods run on the event loop. A session sends one request at a time for its transaction."""

    def __init__(self, services: Services, gate: Gate) -> None:
        self._gate = gate
        self._services = services
        self._root = services.storage.connect()
        self._private = services.private.another()
        self._pool = ThreadPoolExecutor(_WORKERS, "worker")
        self._idle: list[Connection] = []
        self._jobs: dict[tuple[Link, int], _Job] = {}
        self._transactions: dict[int, _Transaction] = {}
        self._watch: asyncio.TimerHandle | None = None

    def execute(self, call: Call, request: Execute) -> None:
        is_first = request.transaction not in self._transactions
        try:
            transaction = None if request.transaction is None else self._transaction(request.transaction, call.link)
            if (database := transaction.database if transaction else self._idle_connection()) is None:
                raise _aborted()
            if transaction and not request.unawaited.isdisjoint(transaction.behind):
                message = "a query whose results this statement uses was behind when the transaction first wrote"
                hint = "Run the transaction again, and read those results before its first write."
                raise SqlError(SqlState.SERIALIZATION_FAILURE, message, hint=hint)
        except SqlError as error:
            call.reply(error)
            return
        watch = transaction.watch if transaction else Watch(database.interrupt, is_one_time=True)
        job = self._jobs[call.link, request.channel] = _Job(database, watch, None)
        job.began = transaction.began if transaction and not is_first else None
        if transaction and self._services.following.must_note({*request.changes}, transaction.unnoted):
            job.noted = transaction.noted

        def finish() -> None:
            del self._jobs[call.link, request.channel]
            if transaction:
                transaction.idle_since = time.monotonic()
            elif job.is_reusable and len(self._idle) < _MOST_IDLE:
                self._idle.append(database)
            else:
                database.close()

        self._submit(call, lambda: self._run(call, request, job), finish)

    def copy_rows(self, call: Call, request: CopyRows) -> None:
        transaction, table = self._transaction(request.transaction, call.link), request.table
        if (database := transaction.database) is None:
            call.reply(_aborted())
            return
        noted = transaction.noted if self._services.following.must_note({table.oid}, transaction.unnoted) else None

        def work() -> list[Outcome]:
            self._services.turns.enter(database, [table.oid])
            applier = Applier(table, database.in_zone(request.zone), noted, self._private)
            apply = partial(applier.apply, request.batches, [request.replaces] * len(request.batches))
            outcomes = self._within_budget(database, transaction.watch, [table], apply)
            if request.skips_bad_rows:
                self._services.journal.refused(str(table.name), (each for _, own in outcomes for each in own))
            return outcomes

        def finish() -> None:
            transaction.idle_since = time.monotonic()

        self._submit(call, work, finish)

    def end_transaction(self, call: Call, request: EndTransaction) -> None:
        transaction = self._transactions.pop(request.transaction, None)
        if not (transaction and (database := transaction.database)):
            call.reply(_aborted() if request.commit else None)
        elif request.commit and transaction.noted.changes:
            commit = Commit(database, transaction.noted, transaction.began, transaction.unnoted)
            self._gate.put(Call(call.link, call.number, commit))
        else:
            end = self._services.storage.commits.commit if request.commit else Connection.roll_back
            self._submit(call, lambda: end(database), lambda: self._close(transaction))

    def cancel(self, link: Link, channel: int) -> bool:
        """Return whether the channel is a one-time statement's."""
        if job := self._jobs.get((link, channel)):
            job.canceled = True
            job.database.interrupt()
            asyncio.get_running_loop().call_later(INTERRUPT_EVERY, self.cancel, link, channel)
        return job is not None

    def _idle_connection(self) -> Connection:
        """To open and set up a new one would cost a quick statement a tenth of its time."""
        return self._idle.pop() if self._idle else self._root.another()

    def _transaction(self, number: int, link: Link) -> _Transaction:
        if number not in self._transactions:
            database = self._root.another()
            database.execute("BEGIN")
            watch = Watch(database.interrupt, is_one_time=True)
            self._transactions[number] = _Transaction(database, link, self._services.following.moment(), watch)
            self._transactions[number].behind = {oid for oid, own in self._services.following.held_up.items() if own}
            self._watch = self._watch or asyncio.get_running_loop().call_later(_WATCH_EVERY, self._free_checkpoints)
        self._transactions[number].idle_since = None
        return self._transactions[number]

    def _close(self, transaction: _Transaction) -> None:
        if database := transaction.database:
            database.close()
            self._services.turns.leave(database)
            self._services.edits.leave(database)
        transaction.database = None
        if self._services.following.end_unnoted(transaction.unnoted):
            self._gate.wake()

    def _free_checkpoints(self) -> None:
        """An open transaction stops checkpoints. One that is idle gives way once that starts to matter."""
        loop, log_bytes = asyncio.get_running_loop(), 0
        with suppress(FileNotFoundError):
            log_bytes = self._services.storage.folder.write_ahead_log.stat().st_size
        for each in self._transactions.values() if log_bytes > MAX_LOG_BYTES else ():
            if each.database and each.idle_since is not None and time.monotonic() - each.idle_since > IDLE_SECONDS:
                each.database.roll_back()
                self._close(each)
        self._watch = loop.call_later(_WATCH_EVERY, self._free_checkpoints) if self._transactions else None

    def _submit(self, call: Call, work: Callable[[], object], finish: Callable[[], None]) -> None:
        def reply(future: asyncio.Future[object]) -> None:
            if isinstance(error := future.exception(), StillFillingError):
                asyncio.get_running_loop().call_later(INTERRUPT_EVERY, self._submit, call, work, finish)
                return
            finish()
            if error is None:
                call.reply(future.result())
            elif isinstance(error, SqlError):
                call.reply(error)
            else:
                log.error("a statement failed", exc_info=error)
                call.reply(internal(error))

        def checked() -> object:
            try:
                return work()
            except Canceled:
                raise canceled() from None
            except SqlError as error:
                if error.state in _MAY_BE_FATAL and not self._root.is_usable():
                    self._services.fail(error)
                raise

        asyncio.get_running_loop().run_in_executor(self._pool, checked).add_done_callback(reply)

    def _run(self, call: Call, request: Execute, job: _Job) -> int:
        if job.canceled:
            raise Canceled
        if request.transaction is not None:
            self._services.turns.enter(job.database, request.changes, lambda: job.canceled)
        for table, _ in request.edits:
            self._services.edits.enter(job.database, table, job.began, lambda: job.canceled)
        job.database.in_zone(request.zone)
        inputs = {table.stored_name: self._services.read_system_table(table) for table in request.system_tables}
        inputs |= request.tables
        if request.views:
            self._look_at_views(call, request, job)
        for table, sql in request.edits:
            ranges = self._within_budget(job.database, job.watch, [], partial(job.database.query, sql, inputs))
            self._services.edits.claim(job.database, table, ranges)
        grown = [each.table for each in request.captures if each.sign > 0]
        count = self._within_budget(job.database, job.watch, grown, lambda: self._evaluate(call, request, job, inputs))
        job.is_reusable = not (inputs or request.views)
        return count

    def _within_budget(self, database: Connection, watch: Watch, grown: list[Relation], work: Callable[[], T]) -> T:
        """The work adds rows to those tables."""
        cache = self._services.storage.cache
        with database.one_time(), cache.adding_to(grown), cache.one_time():
            return WATCHDOG.run(watch, work)

    def _evaluate(self, call: Call, request: Execute, job: _Job, inputs: dict[str, pa.Table]) -> int:
        schema = arrow_schema(request.columns or ())

        def send(rows: pa.Table) -> None:
            if job.canceled:
                raise Canceled
            if rows.num_rows and request.columns is not None:
                call.link.send(Results(request.channel, conform(rows, schema)))

        if job.noted:
            if not request.captures:
                raise not_built("this write to a table that a live view follows")
            return sum(job.noted.run(each, job.database, inputs, send) for each in request.captures)
        if request.columns is None:
            return job.database.execute(request.sql, inputs)
        count = 0
        for rows in job.database.batches(request.sql, inputs):
            send(rows)
            count += rows.num_rows
        return count

    def _look_at_views(self, call: Call, request: Execute, job: _Job) -> None:
        """Take a snapshot in which the views have had all that the tables have, and say what is wrong with them."""
        following = self._services.following
        while not following.committing.acquire(timeout=INTERRUPT_EVERY):
            if job.canceled:
                raise Canceled
        try:
            troubles = [trouble for oid in request.views if (trouble := following.troubles.get(oid))]
            errors = [each for each in troubles if isinstance(each, SqlError)]
            if len(request.views) > 1 and any(map(following.held_up.get, request.views)):
                # One view would be ahead of another.
                errors.append(StillFillingError(SqlState.NOT_IN_PREREQUISITE_STATE, "a view that it reads is behind"))
            if request.transaction is None and not errors:
                begin_snapshot(job.database)
        finally:
            following.committing.release()
        for error in errors:
            raise copy.copy(error) if request.may_wait else SqlError(error.state, error.message, hint=error.hint)
        for notice in (each for each in troubles if isinstance(each, Notice)):
            call.link.send(Warned(request.channel, notice))


def _aborted() -> SqlError:
    message = f"the transaction was rolled back: it was idle for {IDLE_SECONDS:g} s while it held up a checkpoint"
    hint = "Run it again, without a pause after its first write."
    return SqlError(SqlState.SERIALIZATION_FAILURE, message, hint=hint)
