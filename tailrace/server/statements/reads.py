"""Starting a session's queries, reading them by FETCH, and explaining them."""

import asyncio
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

import pyarrow as pa

from tailrace.ipc.channels import Channel
from tailrace.ipc.messages import Analyze, CountSharers, ExplainView, Request
from tailrace.ipc.starting import reads_changes, until_started
from tailrace.model.definitions import Column, Definition, arrow_schema
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.model.times import SECOND
from tailrace.model.types import INTEGER
from tailrace.plan.views import SubscriptionPlan, ViewPlan
from tailrace.server.clients.portals import Portal, Portals
from tailrace.server.clients.results import Result, fetch
from tailrace.server.statements import ddl
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.parse import syntax
from tailrace.sql.statements import commands
from tailrace.sql.statements.explain import explain, explain_part

T = TypeVar("T")
_MOST_SIGNALS = 10_000


async def open_query(query: commands.Query, transaction: Transaction, name: str | None = None) -> Result:
    """`name` is what tcq_queries calls a continuous one."""
    client, database = transaction.client, transaction.database
    if isinstance(query, commands.Read):
        if query.lookup and not transaction.has_written_to(query.relations):
            rows = database.copies.find(query.lookup, database.runtime)
            if rows is not None:
                return Result(database.runtime.channel_of(rows), query.columns, continuous=False)
        for setting in query.settings:
            client.settings.set(*setting)
        if query.signals:
            return await _signal(query, transaction)
        channel, _ = await transaction.execute(query.sql, query.relations, columns=query.columns)
        return Result(channel, query.columns, continuous=False)
    await ddl.settle_for_streams(needed := transaction.catalog.with_oids(query.needs), None, transaction)
    await ddl.settle_for_following(query.view if isinstance(query, SubscriptionPlan) else query, transaction)
    await transaction.await_results(needed)
    channel, notices = await _subscribe(query, name or query.text, needed, transaction)
    client.notify(*query.notices, *notices)
    if reads_changes(query):
        started = asyncio.ensure_future(until_started(query, channel, database.runtime.link))
        try:
            await client.wait_for(started)
        except BaseException:
            started.cancel()
            channel.close()
            raise
    return Result(channel, query.columns, continuous=True)


async def _subscribe(
    query: commands.Continuous, name: str, needed: list[Definition], transaction: Transaction
) -> tuple[Channel, list[Notice]]:
    client, database = transaction.client, transaction.database

    async def locked() -> tuple[Channel, list[Notice]]:
        async with database.ddl_lock:
            ddl.check_committed(needed, database)
            return await database.runtime.subscribe(query, name)

    starting = asyncio.ensure_future(locked())
    try:
        return await client.wait_for(starting)
    except BaseException:
        if not (starting.cancel() or starting.exception()):
            starting.result()[0].close()
        raise


async def _signal(query: commands.Read, transaction: Transaction) -> Result:
    client, database, columns = transaction.client, transaction.database, list(query.columns)
    for each in query.signals:
        columns[each.column] = Column(columns[each.column].name, INTEGER)
    sql = f"FROM ({query.sql}) LIMIT {_MOST_SIGNALS + 1}"
    channel, _ = await transaction.execute(sql, query.relations, columns=tuple(columns))
    with closing(channel):
        await client.wait_for_end(channel)
        if channel.spool.rows > _MOST_SIGNALS:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"a statement signals for at most {_MOST_SIGNALS} rows")
        values = pa.concat_tables([arrow_schema(columns).empty_table(), *channel.spool.peek_all()]).columns
    for each in query.signals:
        send = partial(database.activities.signal, each.terminates, each.seconds, client, transaction.role)
        pids = values[each.column].to_pylist()
        values[each.column] = pa.array([None if pid is None else await send(pid) for pid in pids], pa.bool_())
    rows = pa.Table.from_arrays(values, schema=arrow_schema(query.columns))
    return Result(database.runtime.channel_of(rows), query.columns, continuous=False)


async def fetch_from(portal: Portal, command: syntax.Fetch, binary: Sequence[bool], transaction: Transaction) -> int:
    client = transaction.client
    if not portal.started and isinstance(portal.command, commands.Query):
        portal.started, portal.result = True, await open_query(portal.command, transaction)
    if (result := portal.result) is None:
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f'portal "{command.name}" cannot be fetched from')
    may_stop_short = command.timeout is not None or result.channel.ended
    if not result.continuous:
        await client.wait_for_end(result.channel)
    elif command.count is None or (result.channel.spool.rows < command.count and may_stop_short):
        # Rows that a sender has had acknowledged may still be on their way. Any other FETCH waits for them anyway.
        await _await_results(result.channel, command.count, transaction)
    timeout = None if command.timeout is None else command.timeout / SECOND
    encode = (lambda _: None) if command.move else partial(result.as_data_rows, client.settings.zone, binary)
    return await fetch(client, result, encode, command.count, timeout)


async def _await_results(channel: Channel, enough: int | None, transaction: Transaction) -> None:
    answer = asyncio.ensure_future(transaction.database.runtime.await_results(channel=channel.number))
    answer.add_done_callback(lambda _: channel.changed.set())
    try:
        while not answer.done() and (enough is None or channel.spool.rows < enough):
            await transaction.client.wait_for_news(channel, True)
        transaction.client.notify(*(answer.result() if answer.done() else ()))
    finally:
        answer.cancel()


async def explained(
    command: commands.Explain | syntax.ExplainAnalyze, portals: Portals, transaction: Transaction
) -> list[str]:
    """Both ask the runtime: EXPLAIN what a query would share, and EXPLAIN ANALYZE what a running one does."""

    async def ask(request: Request[T]) -> T:
        return await transaction.client.ask(transaction.database.runtime.link.request(request))

    if isinstance(command, commands.Explain):
        if isinstance(command.planned, ViewPlan):
            lines = [*command.heading, *await ask(ExplainView(command.planned, command.oid))]
            for number, part in enumerate(command.planned.parts, 1):
                lines += explain_part(number, part, await ask(CountSharers(part.plan)))
            return lines
        return explain(command.planned, await ask(CountSharers(command.planned.plan)))
    if isinstance(command.target, syntax.Select):
        running = Analyze(text=command.target.text)
    elif portal := portals.get(str(command.target)):
        running = Analyze(channel=portal.result.channel.number if portal.result else None)
    else:
        running = Analyze(oid=transaction.catalog.relation(command.target, kind="cursor or relation").oid)
    return await ask(running)
