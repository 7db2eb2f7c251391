"""Starting a session's queries, reading them by FETCH, and explaining them."""

import asyncio
from collections.abc import Sequence
from functools import partial

from tailrace.ipc.channels import Channel
from tailrace.ipc.messages import Analyze, CountSharers, ExplainView
from tailrace.ipc.starting import reads_changes, until_started
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import SECOND
from tailrace.plan.views import SubscriptionPlan, ViewPlan
from tailrace.server.clients.portals import Portal, Portals
from tailrace.server.clients.results import Result, fetch
from tailrace.server.statements import ddl
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.parse import syntax
from tailrace.sql.statements import commands
from tailrace.sql.statements.explain import explain, explain_part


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
        channel, _ = await transaction.execute(query.sql, query.relations, columns=query.columns)
        return Result(channel, query.columns, continuous=False)
    await ddl.settle_for_streams(needed := transaction.catalog.with_oids(query.needs), None, transaction)
    await ddl.settle_for_following(query.view if isinstance(query, SubscriptionPlan) else query, transaction)
    await transaction.await_results(needed)
    async with database.ddl_lock:
        ddl.check_committed(needed, database)
        channel, notices = await database.runtime.subscribe(query, name or query.text)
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
    runtime = transaction.database.runtime.link
    if isinstance(command, commands.Explain):
        if isinstance(command.planned, ViewPlan):
            lines = [*command.heading, *await runtime.request(ExplainView(command.planned, command.oid))]
            for number, part in enumerate(command.planned.parts, 1):
                lines += explain_part(number, part, await runtime.request(CountSharers(part.plan)))
            return lines
        return explain(command.planned, await runtime.request(CountSharers(command.planned.plan)))
    if isinstance(command.target, syntax.Select):
        running = Analyze(text=command.target.text)
    elif portal := portals.get(str(command.target)):
        running = Analyze(channel=portal.result.channel.number if portal.result else None)
    else:
        running = Analyze(oid=transaction.catalog.relation(command.target, kind="cursor or relation").oid)
    return await runtime.request(running)
