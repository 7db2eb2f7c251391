"""A replica's slot, which makes PostgreSQL keep its log until we have confirmed it, and the stream that reads it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psycopg
from psycopg.sql import SQL, Identifier

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.connectors.postgres.copy_stream import CopyStream
from tailrace.connectors.postgres.session import Session, connected
from tailrace.formats.pgoutput import Messages, format_lsn, parse_lsn, status_update
from tailrace.model.connectors import Job
from tailrace.model.urls import Url

_OLDEST_VERSION = 12_00_00
_STATUS_SECONDS = 0.5
_SERVER = SQL("""
    SELECT current_setting('server_version_num')::int, current_setting('wal_level'), quote_ident(current_user),
        -- A hosted server may grant the right through a role of its own.
        EXISTS (SELECT FROM pg_roles WHERE pg_has_role(oid, 'MEMBER')
            AND (rolsuper OR rolreplication OR rolname = 'rds_replication'))
""")
_SLOT = SQL("""
    SELECT confirmed_flush_lsn::text,
        (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END)::text
    FROM pg_replication_slots s WHERE slot_name = {} AND database = current_database()
        AND restart_lsn IS NOT NULL AND confirmed_flush_lsn IS NOT NULL
        AND to_jsonb(s) ->> 'wal_status' IS DISTINCT FROM 'lost'
""")
_END_READER = SQL("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = {}")


def slot_name(job: Job) -> str:
    """A copy of the data folder has a slot of its own, so that it confirms nothing for the original."""
    return f"tailrace_{job.replica}{job.site.folder_id[:12]}"


async def check_server(session: Session) -> int:
    """Return its version."""
    [(version, wal_level, role, may_replicate)] = await session.rows(_SERVER)
    if version < _OLDEST_VERSION:
        raise ConnectorError("following a publication needs PostgreSQL 12 or later")
    if wal_level != "logical":
        raise ConnectorError(
            f"PostgreSQL's wal_level is {wal_level}, and must be logical; "
            "run ALTER SYSTEM SET wal_level = logical there, and restart it"
        )
    if not may_replicate:
        raise ConnectorError(f"role {role} may not replicate; in PostgreSQL, run ALTER ROLE {role} REPLICATION")
    return int(version)


async def readable_lsns(session: Session, slot: str) -> range:
    """Return the places from which the slot can still give every change. There are none if it is gone."""
    rows = await session.rows(_SLOT.format(slot))
    return range(parse_lsn(rows[0][0]), parse_lsn(rows[0][1]) + 1) if rows else range(0)


async def drop_slot(session: Session, slot: str) -> None:
    """A backend may still hold it, since it need not notice at once that we have gone."""
    async with asyncio.timeout(PATIENCE):
        while await session.rows(_END_READER.format(slot)):
            with suppress(psycopg.errors.ObjectInUse, psycopg.errors.UndefinedObject):
                await session.execute(SQL("SELECT pg_drop_replication_slot({})").format(slot))
                return
            await asyncio.sleep(0.05)


class ChangeStream:
    """The server is told twice a second what is `confirmed`, also while we are busy. Each time it answers."""

    def __init__(self, copy: CopyStream, confirmed: int) -> None:
        self.confirmed = confirmed
        self._copy = copy
        self._silent_for = 0.0

    async def receive(self, most_bytes: int, seconds: float) -> Messages:
        """Return what has arrived. If nothing has, wait for at most that long."""
        self._silent_for = 0.0 if await self._copy.receive(most_bytes, seconds) else self._silent_for + seconds
        if self._silent_for > 2 * PATIENCE:
            raise TimeoutError
        if self._copy.is_over:
            raise ConnectorError("PostgreSQL has ended the stream of changes")
        return Messages.of(*self._copy.take())

    async def keep_confirming(self) -> None:
        # The reader finds out too, and tells why.
        with suppress(psycopg.Error):
            while True:
                self._copy.send(status_update(self.confirmed))
                await asyncio.sleep(_STATUS_SECONDS)


@asynccontextmanager
async def change_stream(
    url: Url, slot: str, publication: str, start: int, confirmed: int
) -> AsyncIterator[ChangeStream]:
    """It has the transactions that commit from `start` on."""
    async with connected(url, replication=True) as session:
        # This frees the slot if we vanish, and makes a sender that is busy answer within half of it.
        await session.execute(SQL("SET wal_sender_timeout = {}").format(int(1000 * PATIENCE)))
        # Replication commands know no E'...' literals.
        names = Identifier(publication).as_string().replace("'", "''")
        options = f"proto_version '1', publication_names '{names}'"
        command = SQL(f"START_REPLICATION SLOT {slot} LOGICAL {format_lsn(start)} ({options})")
        stream = ChangeStream(await session.start_copy(command, PATIENCE), confirmed)
        confirming = asyncio.ensure_future(stream.keep_confirming())
        try:
            yield stream
        finally:
            confirming.cancel()
