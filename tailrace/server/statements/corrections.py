"""UPDATE and DELETE on an archived stream.

The rows are found by a one-time query, which holds up no tick and can be cancelled. The engine then changes them only
if they are still as that query saw them. If they are not, nothing has happened yet, and the statement runs again.
"""

from collections.abc import Sequence
from contextlib import closing

import pyarrow as pa

from tailrace.duck.quoting import assigned, identifier, typed_rows
from tailrace.ipc import messages
from tailrace.model.definitions import CQSEQ, Column, Relation, Stream, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.model.times import UTC
from tailrace.server.clients.results import Result
from tailrace.server.statements.transaction import Transaction
from tailrace.server.statements.writes import warn_of_misses
from tailrace.sql.statements.commands import Correct

# One commit has them all, and they are in memory meanwhile.
_MOST_ROWS, _MOST_BYTES = 1_000_000, 128 << 20
_BATCH_ROWS = 65_536
_ATTEMPTS = 10


async def run(command: Correct, transaction: Transaction) -> tuple[str, Result | None]:
    """Return the command tag, and the rows of any RETURNING."""
    if not transaction.explicit:
        # The ticks that this revises must see the tables as the statements before it left them.
        await transaction.commit()
    runtime = transaction.database.runtime
    for _ in range(_ATTEMPTS):
        old, new = await _old_and_new(command, transaction)
        returned = await _returned(command, old if new is None else new, transaction)
        transaction.client.check_interrupts()
        async with transaction.client.handing_over():
            tally = await runtime.link.request(messages.Correct(command.stream, old, new))
        if tally is not None:
            transaction.touch_streams()
            warn_of_misses(transaction.client, tally, "corrected")
            result = None if returned is None else Result(runtime.channel_of(returned), command.columns or (), False)
            return f"{'DELETE' if new is None else 'UPDATE'} {len(old)}", result
    message = f'another session has changed these rows of stream "{command.stream.name}"'
    raise SqlError(SqlState.SERIALIZATION_FAILURE, message, hint="Run the statement again.")


async def _old_and_new(command: Correct, transaction: Transaction) -> tuple[pa.Table, pa.Table | None]:
    matches, width = command.matches, len(command.stream.columns) + 1
    found = await _query(f"{matches.sql} LIMIT {_MOST_ROWS + 1}", matches.columns, matches.relations, transaction)
    old = found.select(range(width))
    if found.num_columns == width:
        return old, None
    new = _with_columns(old, found.select(range(width, found.num_columns)))
    return old, await _generated(command.stream, new, transaction)


async def _generated(stream: Stream, rows: pa.Table, transaction: Transaction) -> pa.Table:
    """Compute the generated columns again, as for rows that arrive."""
    if not (made := tuple(column for column in stream.columns if column.generated)):
        return rows
    values = ", ".join(assigned(column.generated or "", column) for column in made)
    sql = f"SELECT {values} FROM ({typed_rows(stream.columns, messages.SUPPLIED)})"
    new = _with_columns(rows, await _query(sql, made, (), transaction, rows, UTC))
    if not new[stream.time_column].equals(rows[stream.time_column]):
        raise stream.fixed_time_error()
    return new


async def _returned(command: Correct, rows: pa.Table, transaction: Transaction) -> pa.Table | None:
    if (returning := command.returning) is None:
        return None
    source = typed_rows((*command.stream.columns, CQSEQ), messages.SUPPLIED)
    sql = f"{returning.sql} FROM ({source}) AS {identifier(command.alias)}"
    return await _query(sql, returning.columns, returning.relations, transaction, rows)


async def _query(
    sql: str,
    columns: tuple[Column, ...],
    reads: Sequence[Relation],
    transaction: Transaction,
    supplied: pa.Table | None = None,
    zone: str | None = None,
) -> pa.Table:
    channel, _ = await transaction.execute(sql, reads, columns=columns, rows=supplied, zone=zone)
    with closing(channel):
        await transaction.client.wait_for_end(channel)
        count, parts, size = channel.spool.rows, [arrow_schema(columns).empty_table()], 0
        while channel.spool.rows:
            parts.append(channel.spool.take(_BATCH_ROWS))
            if count > _MOST_ROWS or (size := size + parts[-1].nbytes) > _MOST_BYTES:
                message = f"a statement may correct at most {_MOST_ROWS} rows, or {format_size(_MOST_BYTES)}"
                hint = "Correct one range of time after another. TRUNCATE removes all rows."
                raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint=hint)
    return pa.concat_tables(parts)


def _with_columns(rows: pa.Table, values: pa.Table) -> pa.Table:
    columns = [(values if name in values.column_names else rows)[name] for name in rows.column_names]
    return pa.Table.from_arrays(columns, schema=rows.schema)
