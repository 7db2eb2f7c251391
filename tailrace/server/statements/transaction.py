"""A session's transaction. It covers tables and schemas; whatever touches a stream takes effect at once.

It has no DuckDB transaction before its first write, since an open one stops checkpoints.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from tailrace.catalog import stored
from tailrace.catalog.catalog import Catalog
from tailrace.duck.quoting import identifier, identifiers
from tailrace.ipc.channels import Channel
from tailrace.ipc.messages import SUPPLIED, CopyRows, EndTransaction, Execute, Inspect, Rows, Undefine
from tailrace.model.definitions import (
    ActiveTable,
    Column,
    Definition,
    MaterializedView,
    Relation,
    Role,
    SourceConnector,
    Stream,
    SystemTable,
    Table,
    arrow_schema,
    derivation_of,
)
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import FeedTarget, Refusal, Tally
from tailrace.model.system import OF_THE_PLAN, SYSTEM_TABLES
from tailrace.plan.views import Capture
from tailrace.server.clients.access import current_role
from tailrace.server.clients.client import Client
from tailrace.server.database import Database
from tailrace.server.statements.savepoints import Redo, Savepoint, Savepoints
from tailrace.sql.statements import captures
from tailrace.sql.statements.commands import Write

_numbers = itertools.count(1)
_MOST_READ_BACK = 100_000
# DuckDB numbers the rows that a transaction adds from here on, in order.
_FIRST_UNCOMMITTED_ROW = 36028797018960000


class Transaction:
    def __init__(
        self, client: Client, database: Database, role: Role, describe: Callable[[SystemTable, Catalog], pa.Table]
    ) -> None:
        self.client = client
        self.database = database
        self._role = role
        self._describe = describe
        self.savepoints = Savepoints()
        self.first_settings = client.settings.changes
        self._number = next(_numbers)
        self._runtime = database.runtime
        """The one that has its writes. A new one would know nothing of them."""
        self._written: set[int] = set()
        self.catalog_before_writes = database.catalog
        self._first_write = 0
        self.replaced: dict[int, Definition] = {}
        """What its ALTER and OR REPLACE found, by oid."""
        self._running: asyncio.Future[Any] | None = None
        self._truncated: set[int] = set()
        self.created: list[Definition] = []
        self.dropped: list[Definition] = []
        self.explicit = False
        self.failed = False
        self.touched_streams = False
        self._is_behind_streams = False
        self._awaited: set[int] = set()
        """The results that it waited for before its first write took a snapshot."""

    @property
    def role(self) -> Role:
        return current_role(self._role, self.database.catalog)

    @property
    def has_written(self) -> bool:
        return bool(self._written)

    def has_written_to(self, relations: Iterable[Relation]) -> bool:
        return any(relation.oid in self._written for relation in relations)

    @cached_property
    def began(self) -> int:
        """The wall time of its first statement."""
        return time.time_ns() // 1000

    @property
    def catalog(self) -> Catalog:
        """The catalog as this transaction sees it."""
        catalog = self.database.catalog
        return catalog.changed(self.created, self.dropped) if self.created or self.dropped else catalog

    def touch_streams(self) -> None:
        """DuckDB's snapshot is taken at the first write, and lacks whatever streams take after that."""
        self.touched_streams, self._is_behind_streams = True, self.has_written

    async def await_results(self, reads: Iterable[Definition], downstream: bool = False) -> None:
        """Wait for the standing queries that fill these, if they are behind, or also for all that these feed."""
        if oids := tuple(each.oid for each in reads if downstream or derivation_of(each)):
            waiting = self.database.runtime.await_results(oids, downstream=downstream)
            self.client.notify(*await self.client.ask(waiting))
            self._awaited.update(() if self.has_written else oids)

    async def execute(
        self,
        sql: str,
        reads: Sequence[Relation] = (),
        writes: Sequence[Definition] = (),
        columns: tuple[Column, ...] | None = None,
        rows: pa.Table | None = None,
        zone: str | None = None,
        captured: tuple[Capture, ...] | None = None,
        edits: tuple[tuple[int, str], ...] = (),
    ) -> tuple[Channel, asyncio.Future[int]]:
        """Start SQL in the runtime. Return its results' channel, which ends with it, and its future row count.

        A read of tables that the transaction has not written runs outside it, and so sees the latest commits.
        SQL that changes the rows of `writes` comes with its `captured` forms.
        """
        tables, own = {} if rows is None else {SUPPLIED: rows}, []
        for table in (each for each in reads if isinstance(each, SystemTable)):
            if table in OF_THE_PLAN:
                # The engine is asked now, so that no statement has to wait for it midway.
                runtime = self.database.runtime
                runtime.report_queues()
                tables[table.stored_name] = await self.client.ask(runtime.link.request(Inspect(table)))
            elif table in SYSTEM_TABLES:
                own.append(table)
            else:
                tables[table.stored_name] = self._describe(table, self.catalog)
        written = {definition.oid for definition in writes}
        inside = written or self.has_written_to(reads)
        reads_streams = any(isinstance(each, Stream) or derivation_of(each) for each in reads)
        if inside and reads_streams and self._is_behind_streams:
            message = (
                "this statement would not see what the transaction has written to streams since it first wrote a table"
            )
            raise SqlError(SqlState.ACTIVE_TRANSACTION, message, hint="COMMIT first.")
        results = {each.oid: each for each in (*reads, *writes) if isinstance(each, ActiveTable | Stream)}
        await self.await_results(results.values())
        self._note_writes(written)
        channel, zone = self._runtime.new_channel(), zone or self.client.settings.zone
        number, changes = self._number if inside else None, frozenset(() if captured is None else written)
        views = tuple(each.oid for each in reads if isinstance(each, MaterializedView))
        may_wait, captured = not self._written, captured or ()
        request = Execute(
            channel.number, sql, columns, number, tuple(own), tables, zone, changes, captured, views, may_wait, edits
        )
        request = replace(request, unawaited=frozenset(results.keys() - self._awaited)) if results else request
        count = self._runtime.link.request(request)

        def finished(_: object) -> None:
            error = count.exception()
            channel.end(error if isinstance(error, SqlError) else None)

        count.add_done_callback(finished)
        if inside:
            self._running = count
        return channel, count

    async def copy_rows(
        self, table: Table, target: FeedTarget, batches: list[Rows]
    ) -> list[tuple[Tally, list[Refusal]]]:
        """Apply rows as a feed's are. Return what became of each batch."""
        self._note_writes({table.oid})
        self.savepoints.note(None)
        request = CopyRows(self._number, table, batches, target.replaces, target.skip_bad_rows, target.layout.zone)
        self._running = outcomes = self._runtime.link.request(request)
        return await self.client.wait_for(outcomes)

    async def write_definition(self, sql: str, definition: Definition) -> None:
        """Run the SQL that stores or drops it."""
        channel, count = await self.execute(sql, writes=[definition])
        await self.client.wait_for_end(channel)
        self.savepoints.note(Redo(sql, (definition,), None, count.result(), self.client.settings.zone))

    async def change(self, command: Write, rows: pa.Table | None = None) -> tuple[Channel, int]:
        """Run INSERT, UPDATE or DELETE. Return the channel of its RETURNING, and its row count."""
        channel, answer = await self.execute(
            command.sql,
            command.relations,
            command.targets,
            command.columns,
            rows,
            None,
            command.captures,
            command.edits,
        )
        await self.client.wait_for_end(channel)
        count, reads = answer.result(), () if command.only_inserts else (*command.targets, *command.relations)
        is_ours = all(isinstance(each, Table) for each in reads)
        if command.is_repeatable and is_ours and not (command.only_inserts and command.relations):
            rests_on, zone = tuple(each.oid for each in reads), self.client.settings.zone
            self.savepoints.note(
                Redo(command.sql, command.targets, rows, count, zone, command.columns, rests_on, command.captures)
            )
        elif self.explicit and command.only_inserts:
            self.savepoints.note(await self._inserted(command.targets[0], count))
        else:
            self.savepoints.note(None)
        for table in command.targets if command.truncates else ():
            await self.write_definition(stored.forget_feeds_sql(table), table)
            self._truncated.add(table.oid)
        return channel, count

    def save(self, name: str) -> None:
        writes, settings = len(self.savepoints.log), self.client.settings.changes
        self.savepoints.add(Savepoint(name, writes, list(self.created), list(self.dropped), settings))

    async def roll_back_to(self, name: str) -> None:
        savepoint = self.savepoints.back_to(name)
        if self.failed or len(self.savepoints.log) > savepoint.writes:
            self.failed = True
            await self.roll_back()
            await self.client.wait_for_unfinished()
            for redo in self.savepoints.take_log(savepoint):
                channel, count = await self.execute(
                    redo.sql, (), redo.writes, redo.returns, redo.rows, redo.zone, redo.captures or None
                )
                await self.client.wait_for_end(channel)
                channel.close()
                if count.result() != redo.count or self.database.has_changed(redo.rests_on, self._first_write):
                    await self.roll_back()
                    raise SqlError(SqlState.SERIALIZATION_FAILURE, "another session has changed what this one wrote")
        self.created, self.dropped, self.failed = list(savepoint.created), list(savepoint.dropped), False
        self.client.settings.changes = savepoint.settings

    async def commit(self) -> None:
        """Commit what has been done so far. More may follow."""
        self.savepoints, self._first_write = Savepoints(), 0
        truncated, self._truncated = self._truncated, set()
        if changes_catalog := bool(self.created or self.dropped):
            try:
                await self.client.acquire(self.database.ddl_lock)
            except BaseException:
                await self.client.clean_up(self._end(commit=False))
                raise
        if changes_catalog or self._running:
            ending = self._commit_catalog() if changes_catalog else self._end(commit=True)
            await self.client.see_through(self._then_start_sources(ending, truncated))

    async def _then_start_sources(self, committing: Awaitable[None], truncated: set[int]) -> None:
        await committing
        sources = [each for each in self.database.catalog if isinstance(each, SourceConnector)] if truncated else []
        if afresh := [each.oid for each in sources if each.stream in truncated]:
            async with self.database.ddl_lock:
                await self.database.run_connectors(afresh)

    async def _commit_catalog(self) -> None:
        """The lock has been acquired."""
        try:
            try:
                self._check_catalog()
            except SqlError:
                await self._end(commit=False)
                raise
            await self._end(commit=True)
            self.database.catalog = self.catalog
            created, dropped, self.created, self.dropped = self.created, self.dropped, [], []
            if any(isinstance(each, Role) for each in (*created, *dropped)):
                await self.database.announce_roles()
            if dropped:
                await self.database.runtime.link.request(Undefine(dropped, erase=False))
        finally:
            self.database.ddl_lock.release()

    async def roll_back(self, is_hurried: bool = False) -> None:
        """One that `is_hurried` follows a cancel, and may return before the runtime has answered."""
        if self._running:
            await (self.client.clean_up if is_hurried else self.client.see_through)(self._end(commit=False))

    def _note_writes(self, oids: set[int]) -> None:
        if not self._written:
            self._runtime, self.catalog_before_writes = self.database.runtime, self.database.catalog
        if oids and not self._first_write:
            self._first_write = self.database.note_change(())
        self._written |= oids

    async def _inserted(self, table: Relation, count: int) -> Redo | None:
        """Read back what an INSERT made, since its serial numbers or its query might come out otherwise again."""
        has_new_sequence = table in self.created and any(column.serial for column in table.columns)
        if has_new_sequence or captures.hides_rowid(table) or count > _MOST_READ_BACK:
            return None
        names, target = identifiers(column.name for column in table.columns), identifier(table.stored_name)
        sql = f"SELECT {names} FROM {target} WHERE rowid >= {_FIRST_UNCOMMITTED_ROW} ORDER BY rowid DESC LIMIT {count}"
        channel, _ = await self.execute(sql, writes=[table], columns=table.columns)
        await self.client.wait_for_end(channel)
        rows = pa.concat_tables([arrow_schema(table.columns).empty_table(), *channel.spool.peek_all()])
        channel.close()
        insert = f"INSERT INTO {target} ({names}) FROM {identifier(SUPPLIED)}"
        captured = (captures.plain(table, insert, [], 1),)
        return Redo(
            insert, (table,), rows[::-1] if count else rows, count, self.client.settings.zone, captures=captured
        )

    async def _end(self, commit: bool) -> None:
        if running := self._running:
            changed = self._written if commit else set()
            self._running, self._written, self._is_behind_streams = None, set(), False
            self._awaited = set()
            await asyncio.wait([running])
            # Whoever waited for it has had its error, or has been cancelled.
            running.exception()
            # It takes effect at some moment between these two notes.
            self.database.note_change(changed)
            try:
                with self.database.copies.changing(changed):
                    await self._runtime.link.request(EndTransaction(self._number, commit))
            except SqlError:
                if commit or not self._runtime.link.closed.is_set():
                    raise
            finally:
                self.database.note_change(changed)

    def _check_catalog(self) -> None:
        """Other sessions may have changed it since this one's DDL was checked."""
        catalog = self.database.catalog
        dropped = [definition for definition in self.dropped if definition in catalog or definition not in self.created]
        if not all(definition in catalog for definition in dropped):
            raise SqlError(SqlState.SERIALIZATION_FAILURE, "another session has dropped what this one drops")
        altered = [self.replaced.pop(each.oid) for each in self.created if each.oid in self.replaced]
        if not all(map(catalog.is_current, altered)):
            raise SqlError(SqlState.SERIALIZATION_FAILURE, "another session has changed what this one changes")
        catalog.check_no_dependents(dropped)
        catalog = catalog.changed(removed=dropped)
        for definition in self.created:
            if definition.oid not in {each.oid for each in self.dropped}:
                if definition not in catalog:
                    catalog.check_free(definition.name)
                if derivation := derivation_of(definition):
                    catalog.with_oids(derivation.needs)
                catalog = catalog.changed([definition])
