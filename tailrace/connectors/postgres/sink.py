"""COPY into a table, each row once. The changes of a relation with a key are merged into it instead.

The table `tailrace_sinks` has the number of each run's last row. A batch's transaction moves that number on, provided
that it has not moved since the batch began. So of two connections that try the same rows, only one commits. This is the
transaction's last step, so that a backend that hangs in the COPY holds no lock on the number.
"""

import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import numpy as np
import psycopg
import pyarrow as pa
from psycopg.sql import SQL, Identifier

from tailrace.connectors.interface import Batch, ConnectorError, RefusedRowsError, Write
from tailrace.connectors.payloads import as_lines
from tailrace.connectors.postgres import catalog
from tailrace.connectors.postgres.merging import Merger
from tailrace.connectors.postgres.session import Session, Statement, connected
from tailrace.model.connectors import Job
from tailrace.model.definitions import CQDIFF

_CREATE_PROGRESS = "CREATE TABLE IF NOT EXISTS tailrace_sinks (run text PRIMARY KEY, sink text, cqseq bigint NOT NULL)"
_MOVE_PROGRESS = SQL("""
    INSERT INTO tailrace_sinks AS s VALUES ({run}, {sink}, {last})
    ON CONFLICT (run) DO UPDATE SET cqseq = {last} WHERE s.cqseq = {done} RETURNING true
""")
_OVERTAKEN = "an earlier connection has delivered rows of this batch meanwhile"

# A shared advisory lock blocks nobody. It labels a run's transactions in pg_locks.
_LOCK_CLASS = int.from_bytes(b"Tail")
# The xid is taken here, since a database that is out of xids gives the same code as a row that is too large.
_LABEL = SQL("SELECT pg_advisory_xact_lock_shared({}, {}), txid_current()")
_LABELLED = SQL("SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid, objsubid) = ({}, {}, 2)")

_UNFILLED_COLUMN = SQL("""
    SELECT attname::text FROM pg_attribute
    WHERE attrelid = {}::regclass AND attnum > 0 AND attnotnull AND NOT atthasdef AND attidentity = ''
        AND attname <> ALL ({}::name[])
        AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = attrelid AND NOT tgisinternal)
""")

_ROW_FAULTS = ("22", "23", "P0", "54000")
"""Bad data, a violated constraint, PL/pgSQL's RAISE or ASSERT, and a row that is too large for a page or an index."""
_OTHER_FAULTS = ("2200H", "08", "25", "28", "40", "42", "53", "55", "57", "58")
"""A sequence that has run out, and the classes of connection, rights, schema and resources, whoever raises them."""


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    async with connected(job.url) as session:
        sink = _Sink(session, job)
        await session.patiently(sink.start)
        yield lambda batch: session.patiently(lambda: sink.write(batch))


class _Sink:
    _table: str
    _names: list[str]
    _copy: Statement
    _merger: Merger | None

    def __init__(self, session: Session, job: Job) -> None:
        self._session = session
        self._job = job
        self._run: str | None = None

    async def start(self) -> None:
        self._table = await catalog.spelled(self._session, self._job.options["table"])
        written = self._job.columns if self._job.key is None else self._job.columns[1:]
        names = await catalog.far_names(self._session, self._table, written)
        if missing := next((column for column in written if column not in names), None):
            why = f', which it needs since "{self._job.stream.name}" has no key' if missing == CQDIFF else ""
            raise ConnectorError(f'the table has no column "{missing.name}"{why}')
        self._names = [names[column] for column in written]
        self._merger = None if self._job.key is None else Merger(self._job, self._table, self._names)
        columns = SQL(", ").join(map(Identifier, self._names))
        self._copy = SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(SQL(self._table), columns)
        # A role that may not create tables can use one that was made for it.
        if await self._session.value(SQL("SELECT to_regclass('tailrace_sinks')")) is None:
            try:
                await self._session.execute(SQL(_CREATE_PROGRESS))
            except psycopg.errors.InsufficientPrivilege:
                raise ConnectorError(
                    f"the role may not create its table of progress; have an owner run {_CREATE_PROGRESS}, "
                    "and grant SELECT, INSERT and UPDATE on it"
                ) from None

    async def write(self, batch: Batch) -> None:
        if batch.run != self._run:
            await self._end_abandoned_backends(batch.run)
            self._run = batch.run
        done = await self._last_delivered(batch.run)
        if (start := int(np.searchsorted(batch.numbers, done, "right"))) == len(batch.numbers):
            return
        rows, name = batch.rows[start:], str(self._job.connector.name)
        move = _MOVE_PROGRESS.format(run=batch.run, sink=name, last=int(batch.numbers[-1]), done=done)
        try:
            async with self._session.transaction():
                await self._session.execute(_LABEL.format(_LOCK_CLASS, _label_of(batch.run)))
                await self._write_rows(rows)
                if not await self._session.value(move):
                    raise ConnectorError(_OVERTAKEN)
        except RefusedRowsError:
            await self._rule_out_other_causes(batch.run, done)
            raise

    async def _write_rows(self, rows: pa.Table) -> None:
        try:
            if self._merger:
                await self._merger.write(self._session, rows)
            else:
                await self._session.copy_in(self._copy, as_lines(self._job, rows))
            await self._session.execute(SQL("SET CONSTRAINTS ALL IMMEDIATE"))
        except psycopg.Error as error:
            if not _is_fault_of_a_row(error):
                raise
            cause = "; ".join(filter(None, (error.diag.message_primary, error.diag.message_detail)))
            raise RefusedRowsError(" ".join(f"{error.sqlstate}: {cause}".split())) from None

    async def _rule_out_other_causes(self, run: str, done: int) -> None:
        """Raise if the rows collided with their own earlier delivery, or if the table can take no row at all."""
        if await self._last_delivered(run) != done:
            raise ConnectorError(_OVERTAKEN)
        if name := await self._session.value(_UNFILLED_COLUMN.format(self._table, self._names)):
            raise ConnectorError(f'the table needs a value for "{name}", and the stream has no such column')

    async def _last_delivered(self, run: str) -> int:
        return int(await self._session.value(SQL("SELECT cqseq FROM tailrace_sinks WHERE run = {}").format(run)) or 0)

    async def _end_abandoned_backends(self, run: str) -> None:
        """The backend of a connection that fell silent may not know it, and would keep its locks for hours."""
        for (process,) in await self._session.rows(_LABELLED.format(_LOCK_CLASS, _label_of(run))):
            with suppress(psycopg.errors.InsufficientPrivilege):
                await self._session.execute(SQL("SELECT pg_terminate_backend({})").format(process))


def _label_of(run: str) -> int:
    return zlib.crc32(run.encode()) >> 1


def _is_fault_of_a_row(error: psycopg.Error) -> bool:
    """A trigger may RAISE with a code of its own."""
    state = error.sqlstate or ""
    is_raised = error.diag.source_function == "exec_stmt_raise"
    return (is_raised or state.startswith(_ROW_FAULTS)) and not state.startswith(_OTHER_FAULTS)
