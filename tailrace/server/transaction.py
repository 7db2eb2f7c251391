"""A session's transaction. It covers tables and schemas; whatever touches a stream takes effect at once.

It has no DuckDB transaction before its first write, since an open one stops checkpoints.
"""

import asyncio
import itertools
from collections.abc import Iterable

import pyarrow as pa

from tailrace.catalog.catalog import Catalog
from tailrace.ipc.channels import Channel
from tailrace.ipc.messages import EndTransaction, Execute, Undefine
from tailrace.model.definitions import Column, Definition, Relation, Stream, SystemTable, derivation_of
from tailrace.model.errors import SqlError, SqlState
from tailrace.server.database import Database
from tailrace.server.settings import Settings

_numbers = itertools.count(1)


class Transaction:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._number = next(_numbers)
        self._runtime = database.runtime
        """The one that has its writes. A new one would know nothing of them."""
        self._written: set[int] = set()
        self._running: asyncio.Future[int] | None = None
        self.created: list[Definition] = []
        self.dropped: list[Definition] = []
        self.explicit = False
        self.read_only = False
        self.failed = False
        self.touched_streams = False
        self._is_behind_streams = False

    @property
    def has_written(self) -> bool:
        return bool(self._written)

    @property
    def catalog(self) -> Catalog:
        """The catalog as this transaction sees it."""
        catalog = self._database.catalog
        return catalog.changed(self.created, self.dropped) if self.created or self.dropped else catalog

    def touch_streams(self) -> None:
        """DuckDB's snapshot is taken at the first write, and lacks whatever streams take after that."""
        self.touched_streams, self._is_behind_streams = True, self.has_written

    def has_changed(self, definition: Definition) -> bool:
        return definition in self.created or definition in self.dropped

    def execute(
        self,
        sql: str,
        reads: Iterable[Relation] = (),
        writes: Iterable[Definition] = (),
        columns: tuple[Column, ...] | None = None,
        rows: pa.Table | None = None,
    ) -> tuple[Channel, asyncio.Future[int]]:
        """Start SQL in the runtime. Return its results' channel, which ends with it, and its future row count.

        A read of tables that the transaction has not written runs outside it, and so sees the latest commits.
        """
        reads, written = list(reads), {definition.oid for definition in writes}
        inside = written or any(relation.oid in self._written for relation in reads)
        if (
            inside
            and self._is_behind_streams
            and any(isinstance(each, Stream) or derivation_of(each) for each in reads)
        ):
            message = (
                "this statement would not see what the transaction has written to streams since it first wrote a table"
            )
            raise SqlError(SqlState.ACTIVE_TRANSACTION, message, hint="COMMIT first.")
        if not self._written:
            self._runtime = self._database.runtime
        self._written |= written
        system_tables = tuple(relation for relation in reads if isinstance(relation, SystemTable))
        channel = self._runtime.new_channel()
        request = Execute(
            channel.number, sql, columns, self._number if inside else None, system_tables, rows, self._settings.zone
        )
        count = self._runtime.link.request(request)

        def finished(_: object) -> None:
            error = count.exception()
            channel.end(error if isinstance(error, SqlError) else None)

        count.add_done_callback(finished)
        if inside:
            self._running = count
        return channel, count

    async def commit(self) -> None:
        """Commit what has been done so far. More may follow."""
        if not (self.created or self.dropped):
            await self._end(commit=True)
            return
        async with self._database.ddl_lock:
            try:
                self._check_catalog()
            except SqlError:
                await self._end(commit=False)
                raise
            await self._end(commit=True)
            self._database.catalog = self.catalog
            dropped, self.created, self.dropped = self.dropped, [], []
            if dropped:
                await self._database.runtime.link.request(Undefine(dropped, erase=False))

    async def roll_back(self) -> None:
        await self._end(commit=False)

    async def _end(self, commit: bool) -> None:
        if self._running:
            await asyncio.wait([self._running])
            self._running, self._written, self._is_behind_streams = None, set(), False
            try:
                await self._runtime.link.request(EndTransaction(self._number, commit))
            except SqlError:
                if commit or not self._runtime.link.closed.is_set():
                    raise

    def _check_catalog(self) -> None:
        """Other sessions may have changed it since this one's DDL was checked."""
        catalog = self._database.catalog
        dropped = [definition for definition in self.dropped if definition in catalog or definition not in self.created]
        if not all(definition in catalog for definition in dropped):
            raise SqlError(SqlState.SERIALIZATION_FAILURE, "another session has dropped what this one drops")
        catalog.check_no_dependents(dropped)
        catalog = catalog.changed(removed=dropped)
        for definition in self.created:
            if definition.oid not in {each.oid for each in self.dropped}:
                if definition not in catalog:
                    catalog.check_free(definition.name)
                if derivation := derivation_of(definition):
                    catalog.with_oids(derivation.needs)
                catalog = catalog.changed([definition])
