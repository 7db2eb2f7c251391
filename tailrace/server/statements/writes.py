"""Rows from a SQL client into streams and tables: INSERT into a stream, COPY FROM STDIN, and moving a clock."""

from collections.abc import AsyncIterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from tailrace.duck.quoting import identifier, identifiers
from tailrace.formats.decoders import decoder_for
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.records import Control
from tailrace.ingress.feed import Feed, Numbering, sender_name
from tailrace.ipc import messages
from tailrace.ipc.channels import Channel
from tailrace.ipc.messages import SUPPLIED, Heartbeat, Rows
from tailrace.model.definitions import Stream, Table
from tailrace.model.errors import Notice, SqlError, SqlState, warning
from tailrace.model.feeds import FeedTarget, Refusal, Tally, late_advice
from tailrace.pgwire import backend, frontend
from tailrace.server.clients.client import Client
from tailrace.server.statements.reads import open_query
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.statements import captures
from tailrace.sql.statements.commands import Advance, InsertIntoStream, ResetClock, Write
from tailrace.sql.statements.writes import has_changing_defaults

_BATCH_ROWS, _BATCH_BYTES, _MOST_BATCHES = 65_536, 8 << 20, 1000
Command = InsertIntoStream | FeedTarget | Advance | ResetClock


async def run(command: Command, transaction: Transaction) -> str:
    """Return the command tag."""
    if (
        isinstance(command, FeedTarget)
        and isinstance(command.relation, Table)
        and (command.replaces or command.producer or command.layout.envelope)
    ):
        return f"COPY {await _copy_as_feed(command, command.relation, transaction)}"
    if isinstance(command, FeedTarget) and not isinstance(command.relation, Stream):
        return f"COPY {await _copy_into_table(command, transaction)}"
    if not transaction.explicit:
        # The ticks that this causes must see the tables as the statements before it left them.
        await transaction.commit()
    if isinstance(command, InsertIntoStream):
        return f"INSERT 0 {await _insert_into_stream(command, transaction)}"
    transaction.touch_streams()
    if isinstance(command, FeedTarget):
        return f"COPY {await _copy_into_stream(command, transaction)}"
    if isinstance(command, ResetClock):
        await transaction.await_results([command.stream], downstream=True)
        request = messages.ResetClock(command.stream.oid, command.time)
        async with transaction.client.handing_over():
            transaction.client.notify(*await transaction.database.runtime.link.request(request))
        return "ALTER STREAM"
    heartbeat = Heartbeat(command.stream.oid, command.time, command.relative)
    async with transaction.client.handing_over():
        outcome = await transaction.database.runtime.link.request(heartbeat)
    if outcome:
        _, [refusal] = outcome
        raise SqlError(refusal.state, refusal.detail, hint="For a simulation that runs ahead, raise max_ahead.")
    return "ADVANCE STREAM"


async def _insert_into_stream(command: InsertIntoStream, transaction: Transaction) -> int:
    """Every row is computed before any is sent, so that a bad one leaves the stream as it was."""
    client, database = transaction.client, transaction.database
    rows = (await open_query(command.rows, transaction)).channel if command.given is None else None
    transaction.touch_streams()
    feed = Feed(command.stream, database.runtime.link, database.credits)
    if rows is None:
        client.check_interrupts()
        async with client.handing_over():
            await feed.send(Decoded(command.given, None))
            refusals = await feed.sync()
    else:
        await client.wait_for_end(rows)
        # To give way now would leave a part of the rows in the stream.
        database.runtime.spools.readers.discard(rows)
        refusals = await client.see_through(_send_all(rows, feed))
    _warn_of_refusals(client, refusals, feed.tally, command.stream)
    return feed.tally.accepted


async def _send_all(rows: Channel, feed: Feed) -> list[Refusal]:
    with closing(rows), closing(feed):
        while rows.spool.rows:
            batch = rows.spool.take(_BATCH_ROWS)
            if rows.spool.rows:
                feed.join("a running INSERT")
            await feed.send(Decoded(batch, None))
    return await feed.sync()


async def _copy_into_stream(target: FeedTarget, transaction: Transaction) -> int:
    client, database = transaction.client, transaction.database
    assert isinstance(target.relation, Stream)
    feed = Feed(target.relation, database.runtime.link, database.credits, target.producer)
    feed.join(sender_name("a running COPY", target.producer))
    try:
        async for decoded in _copied_rows(client, target):
            database.runtime.rights.check(target.permit)
            fails = decoded.refusals and not target.skip_bad_rows
            async with client.handing_over():
                await feed.send(_up_to_first_refusal(decoded) if fails else decoded)
            if fails:
                raise _copy_error(target, decoded.refusals[0])
    except SqlError as error:
        if error.state is not SqlState.COMPLETION_UNKNOWN:
            async with client.handing_over(is_canceled=error.state is SqlState.QUERY_CANCELED):
                await feed.sync(is_last=True)
            error.message += f"; the {feed.tally.accepted} rows before it were accepted"
        raise
    finally:
        feed.close()
    async with client.handing_over():
        _warn_of_refusals(client, await feed.sync(), feed.tally, target.relation)
    return feed.tally.accepted


async def _copy_into_table(target: FeedTarget, transaction: Transaction) -> int:
    table, timed = target.relation, dict(target.timed_defaults)
    names, values = identifiers(column.name for column in (*target.columns, *timed)), ", ".join(["*", *timed.values()])
    sql = f"INSERT INTO {identifier(table.stored_name)} ({names}) SELECT {values} FROM {identifier(SUPPLIED)}"
    insert = Write(
        sql,
        "",
        (table,),
        only_inserts=True,
        is_repeatable=not has_changing_defaults(table),
        captures=(captures.plain(table, sql, [], 1),),
    )
    tally, refusals = Tally(), list[Refusal]()
    async for decoded in _copied_rows(transaction.client, target):
        if decoded.refusals and not target.skip_bad_rows:
            raise _copy_error(target, decoded.refusals[0])
        await transaction.change(insert, decoded.rows)
        tally += Tally(decoded.rows.num_rows, decoded.malformed)
        refusals = refusals or decoded.refusals
    _warn_of_refusals(transaction.client, refusals, tally)
    return tally.accepted


async def _copy_as_feed(target: FeedTarget, table: Table, transaction: Transaction) -> int:
    """With OP, ENVELOPE or PRODUCER, rows apply as on the ingress port, but in the session's transaction."""
    timed = dict(target.timed_defaults)
    table = replace(table, columns=tuple(replace(c, default=timed.get(c, c.default)) for c in table.columns))
    tally, refusals = Tally(), list[Refusal]()
    async for batches in _gathered(transaction.client, target):
        for own, refused in await transaction.copy_rows(table, target, batches):
            if refused and not target.skip_bad_rows:
                raise _copy_error(target, refused[0])
            tally, refusals = tally + own, refusals or refused
    _warn_of_refusals(transaction.client, refusals, tally)
    return tally.accepted


async def _gathered(client: Client, target: FeedTarget) -> AsyncIterator[list[Rows]]:
    """A client's messages are small, and each write to a table with a key has its cost."""
    numbering, batches, count, size = Numbering(target.producer), list[Rows](), 0, 0
    async for each in _copied_rows(client, target):
        delivery = numbering.take(each)
        batches.append(Rows(target.relation.oid, each.rows, each.lines, each.malformed, each.refusals, False, delivery))
        count, size = count + len(each.rows), size + each.rows.nbytes
        if each.refusals or count >= _BATCH_ROWS or size >= _BATCH_BYTES or len(batches) >= _MOST_BATCHES:
            yield batches
            batches, count, size = [], 0, 0
    if batches:
        yield batches


async def _copied_rows(client: Client, target: FeedTarget) -> AsyncIterator[Decoded]:
    # psql sends a file by lines, unless it is told that the data is binary.
    client.send(backend.copy_in_response(len(target.columns), target.layout.format in ("binary", "avro")))
    decoder = decoder_for(target.columns, target.layout, on_port=False, numbered=target.producer is not None)
    ended = False
    while True:
        message, data = await client.receive(), b""
        client.check_interrupts()
        if isinstance(message, frontend.CopyData):
            data = message.data
        elif isinstance(message, frontend.CopyFail):
            raise SqlError(SqlState.QUERY_CANCELED, f"COPY from stdin failed: {message.reason}")
        elif not isinstance(message, frontend.Signal) or message is frontend.Signal.TERMINATE:
            raise frontend.protocol_violation("unexpected message during COPY from stdin")
        done = message is frontend.Signal.COPY_DONE
        events = [] if ended else [*decoder.feed(data), *(decoder.finish(clean=True) if done else ())]
        for event in events:
            if ended := isinstance(event, Control):
                break
            assert isinstance(event, Decoded)
            yield event
        if done:
            return


def _up_to_first_refusal(decoded: Decoded) -> Decoded:
    """The malformed row uses up no producer's number, so that it can be corrected and sent again."""
    first = decoded.refusals[0]
    if not isinstance(decoded.lines, np.ndarray):
        return Decoded(decoded.rows, decoded.lines, 1, [first])
    count = int(decoded.refused_places[0]) if len(decoded.refused_lines) else len(decoded.rows)
    return Decoded(decoded.rows.slice(0, count), decoded.lines[:count], 1, [first])


def _copy_error(target: FeedTarget, refusal: Refusal) -> SqlError:
    message = f"COPY {target.relation.name}, line {refusal.line}: {refusal.detail}"
    hint = "ON_ERROR ignore carries on past bad rows."
    is_misshapen = not refusal.state.startswith("23")
    if is_misshapen and target.layout.format == "text" and "," in refusal.raw and "\t" not in refusal.raw:
        hint = "COPY reads tab-separated text unless it is given (FORMAT csv)."
    return SqlError(refusal.state, message, hint=hint)


def warn_of_misses(client: Client, tally: Tally, what: str) -> None:
    if tally.missed:
        names = ", ".join(f'"{name}"' for name in sorted(tally.missed_by))
        hint = "REFRESH builds an active table or a materialized view anew from the archive."
        client.notify(warning(f"{_rows(tally.missed)} {what}, and missed by {names}", hint=hint))


def _warn_of_refusals(client: Client, refusals: list[Refusal], tally: Tally, stream: Stream | None = None) -> None:
    if tally.late and stream:
        advice = late_advice(stream, tally.slack_needed, "it" if tally.late == 1 else "them")
        message = f"{_rows(tally.late)} late, and not accepted; {advice}"
        client.notify(warning(message, hint="SELECT * FROM tcq_rejected shows the rows."))
    warn_of_misses(client, tally, "behind the clock")
    if tally.shed:
        client.notify(warning(f"{_rows(tally.shed)} shed, because the stream lags by more than its max_lag"))
    if tally.duplicate:
        client.notify(Notice(f"{_rows(tally.duplicate)} skipped, as delivered before by this producer"))
    if tally.rejected:
        first = next((f": {each.detail}" for each in refusals if each.reason != "late"), "")
        client.notify(warning(f"{_rows(tally.rejected)} rejected{first}"))


def _rows(count: int) -> str:
    return "1 row was" if count == 1 else f"{count} rows were"
