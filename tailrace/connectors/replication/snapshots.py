"""Reading whole tables as they were at an exact place in the log."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

import psycopg
from psycopg.sql import SQL, Composed, Identifier

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.connectors.postgres.session import Session, connected
from tailrace.connectors.replication.mapping import Mapping
from tailrace.connectors.replication.member import StartAgain
from tailrace.connectors.replication.slots import drop_slot
from tailrace.formats.pgoutput import parse_lsn
from tailrace.model.times import Int64s
from tailrace.model.urls import Url

_UNTOLD_WAIT_SECONDS = 5.0
# pg_class is read as of the snapshot, and the function tells what is so now.
_IS_REWRITTEN = SQL("""
    SELECT bool_or(relfilenode IS DISTINCT FROM pg_relation_filenode(oid)) FROM pg_class WHERE oid = ANY ({}::oid[])
""")


@dataclass(frozen=True)
class Snapshot:
    """`session` sees just the transactions that committed before `lsn`."""

    session: Session
    lsn: int

    async def lock(self, mapping: Mapping) -> None:
        """Keep ALTER TABLE away until the copy is over. A table that it has rewritten looks empty to the snapshot."""
        try:
            await self.session.execute(_query(mapping) + SQL(" LIMIT 0"))
        except psycopg.errors.InsufficientPrivilege as error:
            raise ConnectorError(
                f"{error.diag.message_primary}; the role needs SELECT on {mapping.shape.name}, "
                "and BYPASSRLS if that has row-level security"
            ) from None
        if await self.session.value(_IS_REWRITTEN.format(list(mapping.shape.files))):
            raise StartAgain

    def chunks(self, mapping: Mapping, size: int) -> AsyncGenerator[tuple[bytes, Int64s], None]:
        # A filter may find no row for any length of time.
        patience = 4 * PATIENCE if _row_filter(mapping) == "true" else None
        return self.session.copy_chunks(_query(mapping), size, patience)


@asynccontextmanager
async def snapshot(url: Url, slot: str, is_temporary: bool, tell: Callable[[str], None]) -> AsyncIterator[Snapshot]:
    """Make the slot anew, which is the only way to a snapshot with an exact place in the log.

    PostgreSQL first waits for the open transactions that have written. If that takes long, `tell` is told for which.
    """
    async with connected(url) as session:
        await drop_slot(session, slot)
        async with connected(url, replication=True) as sender:
            await sender.wait_without_limit()
            command = SQL("CREATE_REPLICATION_SLOT {} {} LOGICAL pgoutput EXPORT_SNAPSHOT")
            kind = SQL("TEMPORARY" if is_temporary else "")
            creating = asyncio.ensure_future(sender.rows(command.format(Identifier(slot), kind)))
            try:
                while not (await asyncio.wait([creating], timeout=_UNTOLD_WAIT_SECONDS))[0]:
                    for pid in await session.value(SQL("SELECT pg_blocking_pids({})").format(sender.pid)):
                        holder = f"the open transaction of process {pid}" if pid else "a prepared transaction"
                        tell(f"a copy can start only when {holder} in PostgreSQL has ended")
            finally:
                creating.cancel()
                await asyncio.gather(creating, return_exceptions=True)
            [(_, lsn, name, _)] = creating.result()
            await session.wait_without_limit()
            # A policy that hides rows then fails the copy.
            await session.execute(SQL("SET row_security = off"))
            await session.execute(SQL("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"))
            await session.execute(SQL("SET TRANSACTION SNAPSHOT {}").format(name))
        yield Snapshot(session, parse_lsn(lsn))


def _query(mapping: Mapping) -> Composed:
    return SQL("SELECT {} FROM {} {} WHERE {}").format(
        SQL(", ").join(map(Identifier, mapping.names.values())),
        SQL("" if mapping.shape.is_partitioned else "ONLY"),
        SQL(mapping.shape.name),
        SQL(_row_filter(mapping)),
    )


def _row_filter(mapping: Mapping) -> str:
    return next(iter(mapping.shape.filters), "true")
