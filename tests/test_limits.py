"""Past a limit, a client gets a clear error, and everyone else carries on."""

import asyncio
import struct

import asyncpg
import psycopg
import pytest
from psycopg import errors

from tests.harness import Server, wait_until
from tests.test_pgwire import STARTUP


@pytest.mark.parametrize(
    ("statement", "state"),
    [
        ("SELECT '" + "x" * (9 << 20) + "'", "54000"),
        ("SELECT " + "(" * 201 + "1" + ")" * 201, "54001"),
        ("SELECT " + "NOT " * 20_000 + "true", "54001"),
        ("CREATE TABLE wide (" + ", ".join(f"c{n} integer" for n in range(1601)) + ")", "42P16"),
    ],
    ids=["size", "nesting", "depth", "columns"],
)
def test_a_statement_past_a_limit_costs_only_itself(sql, statement, state):
    with pytest.raises(psycopg.Error) as raised:
        sql.execute(statement)
    assert raised.value.sqlstate == state
    assert sql.execute("SELECT 1").fetchall() == [(1,)]


def test_a_message_that_is_too_long_is_refused_unread(shared_server):
    with shared_server.dial("sql") as link, link.makefile("rb") as answer:
        link.sendall(STARTUP + b"Q" + struct.pack("!i", 1 << 30))
        assert b"C54000\0" in answer.read()


def test_statement_timeout_ends_a_wait_and_spares_the_cursor(sql, schema):
    sql.execute(f"CREATE STREAM {schema}.s (ts timestamp CQTIME); DECLARE c CURSOR FOR TABLE {schema}.s")
    with pytest.raises(errors.QueryCanceled, match="statement timeout"):
        sql.execute("SET statement_timeout = 100; FETCH 1 FROM c")
    sql.execute(f"INSERT INTO {schema}.s VALUES ('2026-01-05 09:00:00')")
    assert len(sql.execute("FETCH 1 FROM c").fetchall()) == 1


def test_statements_that_time_out_in_planning_hold_up_only_their_session(server):
    with server.connect() as slow, server.connect() as other:
        slow.execute("SET statement_timeout = 20")
        other.execute("SET statement_timeout = '10 s'")
        for _ in range(12):
            with pytest.raises(errors.QueryCanceled):
                slow.execute(f"SELECT 1 IN ({', '.join(map(str, range(200_000)))})")
        assert other.execute("SELECT 1").fetchall() == [(1,)]


def test_connections_and_the_time_to_authenticate(tmp_path):
    with Server(tmp_path, "--max-connections", "2", "--authentication-timeout", "1") as server:
        silent = [server.dial(port) for port in ("sql", "ingress", "egress")]
        with server.connect() as first, server.connect():
            with pytest.raises(psycopg.OperationalError, match="too many clients"):
                server.connect()
            for link in silent:
                with link, link.makefile("rb") as answer:
                    assert b"ERROR" in answer.read().replace(b"FATAL", b"ERROR")
            assert first.execute("SELECT 1").fetchall() == [(1,)]
        wait_until(lambda: _can_connect(server))


def _can_connect(server):
    try:
        server.connect().close()
    except psycopg.OperationalError:
        return False
    return True


def test_500_connections_read_cursors_and_an_active_table_at_once(server):
    window = "s < VISIBLE '1 s' ADVANCE '1 s' >"
    rows = [f"{k},{k + second},2026-01-05 09:00:0{second}\n" for second in range(3) for k in range(500)]

    async def read(k, declared, fed):
        connection = await asyncpg.connect(host="127.0.0.1", port=server.ports["sql"])
        await connection.execute(f"DECLARE c CURSOR FOR SELECT sum(v) FROM {window} WHERE k = {k}")
        await declared.wait()
        ticks = await connection.fetch("FETCH 3 FROM c")
        await fed.wait()
        stored = await connection.fetch("SELECT total FROM totals WHERE k = $1 ORDER BY 1", k)
        await connection.close()
        return [row[0] for row in (*ticks, *stored)]

    async def run():
        declared, fed = asyncio.Barrier(501), asyncio.Event()
        async with asyncio.TaskGroup() as group:
            readers = [group.create_task(read(k, declared, fed)) for k in range(500)]
            await declared.wait()
            await asyncio.to_thread(server.send, "".join(["s\n", *rows, "\\advance 2026-01-05 09:00:03\n"]))
            fed.set()
        return [reader.result() for reader in readers]

    with server.connect() as sql:
        sql.execute("CREATE STREAM s (k integer, v integer, ts timestamp CQTIME)")
        sql.execute(f"CREATE ACTIVE TABLE totals APPEND AS SELECT k, sum(v) AS total FROM {window} GROUP BY k")
    assert asyncio.run(run()) == [[k, k + 1, k + 2] * 2 for k in range(500)]
