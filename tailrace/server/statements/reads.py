"""Starting a session's queries, and reading them by FETCH and COPY."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from tailrace.ipc.messages import Ping
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import SECOND
from tailrace.server.clients.client import Client
from tailrace.server.clients.portals import Portal
from tailrace.server.clients.results import Result, copy_out, fetch
from tailrace.server.database import Database
from tailrace.server.statements import ddl
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.parse import syntax
from tailrace.sql.statements import commands


async def open_query(
    query: commands.Query, client: Client, database: Database, transaction: Transaction, name: str | None = None
) -> Result:
    """`name` is what tcq_queries calls a continuous one."""
    if isinstance(query, commands.Read):
        for setting in query.settings:
            client.settings.set(*setting)
        inspected = await transaction.inspect(client, query.relations)
        channel, _ = transaction.execute(query.sql, query.relations, columns=query.columns, inspected=inspected)
        return Result(channel, query.columns, continuous=False)
    await ddl.settle_for_streams(needed := ddl.needs_of(query, transaction), None, transaction)
    async with database.ddl_lock:
        ddl.check_committed(needed, database)
        channel, notices = await database.runtime.subscribe(query, name or query.text)
    client.notify(*query.notices, *notices)
    return Result(channel, query.columns, continuous=True)


async def fetch_from(
    portal: Portal,
    command: syntax.Fetch,
    binary: Sequence[bool],
    client: Client,
    database: Database,
    transaction: Transaction,
) -> int:
    if not portal.started and isinstance(portal.command, commands.Query):
        portal.started, portal.result = True, await open_query(portal.command, client, database, transaction)
    if (result := portal.result) is None:
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f'portal "{command.name}" cannot be fetched from')
    if not result.continuous:
        await client.wait_for_end(result.channel)
    elif command.count is None or result.channel.spool.rows < command.count:
        # Rows that a sender has had acknowledged may still be in the ring.
        await database.runtime.link.request(Ping())
    timeout = None if command.timeout is None else command.timeout / SECOND
    encode = (lambda _: None) if command.move else partial(result.as_data_rows, client.settings.zone, binary)
    return await fetch(client, result, encode, command.count, timeout)


async def copy_query(command: commands.CopyOut, client: Client, database: Database, transaction: Transaction) -> int:
    result = await open_query(command.query, client, database, transaction)
    try:
        return await copy_out(client, result, command.layout)
    finally:
        result.channel.close()


def text_result(database: Database, columns: tuple[Column, ...], *values: Sequence[str]) -> Result:
    channel = database.runtime.new_channel()
    channel.spool.put(pa.table([list(each) for each in values], names=[column.name for column in columns]))
    channel.end(None)
    return Result(channel, columns, continuous=False)
