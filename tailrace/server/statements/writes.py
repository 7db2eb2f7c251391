"""Rows from a SQL client into streams and tables: INSERT into a stream, and COPY FROM STDIN."""

from collections.abc import AsyncIterator

import numpy as np

from tailrace.duck.quoting import identifier, identifiers
from tailrace.formats.binary_copy import BinaryDecoder
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Decoder
from tailrace.formats.text.records import Control
from tailrace.ingress.feed import Feed
from tailrace.ipc.channels import Channel
from tailrace.ipc.messages import SUPPLIED
from tailrace.model.definitions import Stream
from tailrace.model.errors import Notice, SqlError, SqlState, warning
from tailrace.model.feeds import FeedTarget, Refusal, Tally
from tailrace.model.times import format_duration
from tailrace.pgwire import backend, frontend
from tailrace.server.clients.client import Client, protocol_violation
from tailrace.server.database import Database
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.statements.commands import Write
from tailrace.sql.statements.writes import has_changing_defaults

_BATCH_ROWS = 65_536


async def insert_into_stream(client: Client, database: Database, stream: Stream, rows: Channel) -> int:
    """Every row is computed before any is sent, so that a bad one leaves the stream as it was."""
    await client.wait_for_end(rows)
    feed = Feed(stream, database.runtime.link, database.credits)
    try:
        while rows.spool.rows:
            await feed.send(Decoded(rows.spool.take(_BATCH_ROWS), None))
    finally:
        rows.close()
    _warn_of_refusals(client, await feed.sync(), feed.tally)
    return feed.tally.accepted


async def copy_into_stream(client: Client, database: Database, target: FeedTarget, stream: Stream) -> int:
    feed = Feed(stream, database.runtime.link, database.credits, target.producer)
    try:
        async for decoded in _copied_rows(client, target):
            database.runtime.rights.check(target.permit)
            if decoded.refusals and not target.skip_bad_rows:
                await feed.send(_up_to_first_refusal(decoded))
                raise _copy_error(target, decoded.refusals[0])
            await feed.send(decoded)
    except SqlError as error:
        await feed.sync()
        error.message += f"; the {feed.tally.accepted} rows before it were accepted"
        raise
    _warn_of_refusals(client, await feed.sync(), feed.tally)
    return feed.tally.accepted


async def copy_into_table(client: Client, transaction: Transaction, target: FeedTarget) -> int:
    table, names = target.relation, identifiers(column.name for column in target.columns)
    sql = f"INSERT INTO {identifier(table.stored_name)} ({names}) SELECT * FROM {identifier(SUPPLIED)}"
    insert = Write(sql, "", (table,), only_inserts=True, is_repeatable=not has_changing_defaults(table))
    tally, refusals = Tally(), list[Refusal]()
    async for decoded in _copied_rows(client, target):
        if decoded.refusals and not target.skip_bad_rows:
            raise _copy_error(target, decoded.refusals[0])
        await transaction.change(client, insert, decoded.rows)
        tally += Tally(decoded.rows.num_rows, decoded.malformed)
        refusals = refusals or decoded.refusals
    _warn_of_refusals(client, refusals, tally)
    return tally.accepted


async def _copied_rows(client: Client, target: FeedTarget) -> AsyncIterator[Decoded]:
    client.send(backend.copy_in_response(len(target.columns), target.layout.binary))
    numbered = target.producer is not None
    decoder = (
        BinaryDecoder(target.columns)
        if target.layout.binary
        else Decoder(target.columns, target.layout, False, numbered)
    )
    ended = False
    while True:
        message, data = await client.receive(), b""
        client.check_interrupts()
        if isinstance(message, frontend.CopyData):
            data = message.data
        elif isinstance(message, frontend.CopyFail):
            raise SqlError(SqlState.QUERY_CANCELED, f"COPY from stdin failed: {message.reason}")
        elif not isinstance(message, frontend.CopyDone | frontend.Flush | frontend.Sync):
            raise protocol_violation("unexpected message during COPY from stdin")
        done = isinstance(message, frontend.CopyDone)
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
    count = int(np.searchsorted(decoded.lines, first.line or 0))
    return Decoded(decoded.rows.slice(0, count), decoded.lines[:count], 1, [first])


def _copy_error(target: FeedTarget, refusal: Refusal) -> SqlError:
    message = f"COPY {target.relation.name}, line {refusal.line}: {refusal.detail}"
    hint = "ON_ERROR ignore carries on past bad rows."
    if target.layout.quote is None and "," in refusal.raw and "\t" not in refusal.raw:
        hint = "COPY reads tab-separated text unless it is given (FORMAT csv)."
    return SqlError(refusal.state, message, hint=hint)


def _warn_of_refusals(client: Client, refusals: list[Refusal], tally: Tally) -> None:
    if tally.late:
        slack = format_duration(tally.slack_needed)
        advice = f"SLACK '{slack}' would have admitted" if tally.slack_needed else "a heartbeat had already passed"
        message = f"{_rows(tally.late)} late, and not accepted; {advice} {'it' if tally.late == 1 else 'them'}"
        client.notify(warning(message, hint="SELECT * FROM tcq_rejected shows the rows."))
    if tally.shed:
        client.notify(warning(f"{_rows(tally.shed)} shed, because the stream lags by more than its max_lag"))
    if tally.duplicate:
        client.notify(Notice(f"{_rows(tally.duplicate)} skipped, as delivered before by this producer"))
    if tally.rejected:
        first = next((f": {each.detail}" for each in refusals if each.reason != "late"), "")
        client.notify(warning(f"{_rows(tally.rejected)} rejected{first}"))


def _rows(count: int) -> str:
    return "1 row was" if count == 1 else f"{count} rows were"
