"""postgresql://...: polling a table by a rising key, and COPY into one.

A sink notes its last row in the table `tailrace_sinks`, in the transaction of the rows, and so delivers each once.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
import psycopg
from psycopg.sql import SQL, Composable, Identifier, Literal

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, Piece, Write
from tailrace.connectors.payloads import as_lines
from tailrace.formats.decoder import Decoder
from tailrace.formats.headers import named_columns
from tailrace.model.connectors import Job, Position
from tailrace.model.feeds import CSV
from tailrace.model.times import SECOND, parse_duration

_ROWS_PER_POLL = 50_000
_SETTINGS = "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET IntervalStyle = 'postgres'; SET extra_float_digits = 1"
_PROGRESS = "CREATE TABLE IF NOT EXISTS tailrace_sinks (run text PRIMARY KEY, sink text, cqseq bigint NOT NULL)"
Connection = psycopg.AsyncConnection[Any]


@asynccontextmanager
async def _connected(job: Job) -> AsyncIterator[tuple[Connection, Composable]]:
    connection = await psycopg.AsyncConnection.connect(
        job.connector.url.reveal(),
        autocommit=True,
        connect_timeout=int(PATIENCE),
        client_encoding="UTF8",
        fallback_application_name="tailrace",
    )
    try:
        await connection.execute(_SETTINGS)
        # PostgreSQL reads the name, and spells it safely.
        [table] = await _one(connection, SQL("SELECT {}::regclass::text").format(Literal(job.options["table"])))
        yield connection, SQL(table)
    finally:
        await connection.close()


async def _one(connection: Connection, query: Any) -> Any:
    return await (await connection.execute(query)).fetchone()


async def _names(connection: Connection, table: Composable) -> list[str]:
    cursor = await connection.execute(SQL("SELECT * FROM {} LIMIT 0").format(table))
    return [column.name for column in cursor.description or ()]


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    key, last = Identifier(job.options["key"]), position and position["key"]
    async with _connected(job) as (connection, table):
        names = await _names(connection, table)
        found = {column: name for name, column in zip(names, named_columns(names, job.columns), strict=True) if column}
        for column in job.columns:
            if column not in found and (not found or (column.not_null and column.default is None)):
                raise ConnectorError(f'the table has no column "{column.name}"')
        wanted = SQL(", ").join(map(Identifier, found.values()))
        await connection.set_isolation_level(psycopg.IsolationLevel.REPEATABLE_READ)
        yield Piece()
        while True:
            is_new = SQL("{} IS NOT NULL" if last is None else "{} > {}").format(key, Literal(last))
            keys = SQL("SELECT {0} AS k FROM {1} WHERE {2} ORDER BY 1 LIMIT {3}").format(
                key, table, is_new, _ROWS_PER_POLL
            )
            parts = []
            async with connection.transaction():
                newest = await _one(
                    connection, SQL("SELECT k::text AS t FROM ({}) AS n ORDER BY k DESC LIMIT 1").format(keys)
                )
                if newest:
                    rows = SQL(
                        "COPY (SELECT {0} FROM {1} WHERE {2} AND {3} <= {4} ORDER BY {3}) TO STDOUT (FORMAT csv)"
                    )
                    async with connection.cursor().copy(rows.format(wanted, table, is_new, key, *newest)) as copy:
                        parts = [data async for data in copy]
            if newest:
                [last], decoder = newest, Decoder(tuple(found), CSV, on_port=False)
                events = [*decoder.feed(b"".join(parts)), *decoder.finish(clean=True)]
                yield Piece(events, {"key": last, "shown": f"{job.options['key']} = {last}"})
            if len(parts) < _ROWS_PER_POLL:
                await asyncio.sleep(parse_duration(job.options.get("interval", "1 s")) / SECOND)


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    async with _connected(job) as (connection, table):
        names = await _names(connection, table)
        theirs = dict(zip(named_columns(names, job.columns), names, strict=True))
        if missing := next((column for column in job.columns if column not in theirs), None):
            raise ConnectorError(f'the table has no column "{missing.name}"')
        columns = SQL(", ").join(Identifier(theirs[column]) for column in job.columns)
        # A role that may not create tables can use one that was made for it.
        if await _one(connection, "SELECT to_regclass('tailrace_sinks')") == (None,):
            await connection.execute(_PROGRESS)

        async def write(batch: Batch) -> None:
            async with connection.transaction():
                # The update locks the row, so a connection that is not yet known to be dead cannot commit meanwhile.
                cursor = await connection.execute(
                    "INSERT INTO tailrace_sinks AS s VALUES (%s, %s, 0) "
                    "ON CONFLICT (run) DO UPDATE SET cqseq = s.cqseq RETURNING cqseq",
                    [batch.run, str(job.connector.name)],
                )
                [(done,)] = await cursor.fetchall()
                if (start := int(np.searchsorted(batch.numbers, done, "right"))) == len(batch.numbers):
                    return
                async with cursor.copy(SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(table, columns)) as copy:
                    await copy.write(as_lines(job, Batch(batch.rows[start:], batch.numbers[start:], batch.run)))
                update = "UPDATE tailrace_sinks SET cqseq = %s WHERE run = %s"
                await connection.execute(update, [int(batch.numbers[-1]), batch.run])

        yield write
