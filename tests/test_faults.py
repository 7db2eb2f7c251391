"""Dying children, a full disk, damaged snapshots and idle transactions."""

import re
import resource
from pathlib import Path

import psycopg
import pytest

from tailrace.runtime.one_time import MAX_LOG_BYTES
from tests.conftest import on_small_disk
from tests.harness import Server, wait_until
from tests.test_lifecycle import refusal

SCHEMA = """
    CREATE STREAM s (v bigint, ts timestamp CQTIME) TYPE ARCHIVED;
    CREATE STREAM u (v bigint, ts timestamp CQTIME);
    CREATE MATERIALIZED VIEW kept AS SELECT sum(v) FROM s;
    CREATE MATERIALIZED VIEW loose AS SELECT sum(v) FROM u;
    CREATE TABLE t (id serial PRIMARY KEY, v integer);
"""
WITH_SNAPSHOTS = re.sub(r"MATERIALIZED VIEW (\w+)", r"ACTIVE TABLE \1 REPLACE", SCHEMA)
NOISE = "INSERT INTO s SELECT (random() * 1e15)::bigint, '2026-01-05' FROM generate_series(1, {})"


def insert(sql, stream, value):
    sql.execute(f"INSERT INTO {stream} VALUES ({value}, '2026-01-05')")


def value(sql, query):
    return sql.execute(query).fetchone()[0]


def state_of(sql, statement):
    try:
        sql.execute(statement)
    except psycopg.Error as error:
        return error.sqlstate
    return None


def test_a_dead_runtime_is_replaced_and_its_clients_are_told(server):
    with (
        server.connect() as sql,
        server.connect() as other,
        server.dial("ingress") as feed,
        server.dial("egress") as out,
    ):
        sql.execute(SCHEMA + "DECLARE c CURSOR FOR SELECT v FROM s < NOW >")
        results, answers = out.makefile(), feed.makefile()
        out.sendall(b"s\n")
        assert results.readline() == "v,ts\n"
        feed.sendall(b"s\n1,2026-01-05\n\\sync\n")
        assert answers.readline().startswith("OK accepted=1")
        sql.execute("FETCH 1 FROM c")
        other.execute("BEGIN; INSERT INTO t (v) VALUES (1)")
        server.children["runtime"].kill()

        assert answers.read().startswith("ERROR the runtime process has ended")
        assert results.read().splitlines()[-1].startswith("ERROR the runtime process has ended")
        assert state_of(sql, "FETCH 1 FROM c") == state_of(other, "INSERT INTO t (v) VALUES (2)") == "57P02"
        other.execute("ROLLBACK")
        assert server.send("s\n2,2026-01-05\n")[0].startswith("OK accepted=1")
        assert (value(sql, "TABLE kept"), value(other, "SELECT count(*) FROM t")) == (3, 0)
    server.stop()
    assert "the runtime process was killed by signal 9" in server.log.read_text()


@pytest.mark.parametrize("role", ["ingress", "egress"])
def test_a_dead_port_process_costs_only_its_own_clients(server, role):
    with server.connect() as sql, server.dial(role) as client:
        sql.execute(SCHEMA + "DECLARE c CURSOR FOR SELECT v FROM u")
        insert(sql, "u", 1)
        client.sendall(b"u\n\\sync\n" if role == "ingress" else b"u\n")
        assert (lines := client.makefile()).readline()
        server.children[role].kill()
        assert lines.read() == ""
        with server.dial("egress") as out, out.makefile() as results:
            out.sendall(b"SELECT v FROM u\n")
            assert results.readline() == "v\n"
            server.send("u\n2,2026-01-05\n")
            assert results.readline() == "2\n"
        assert (sql.execute("FETCH 2 FROM c").fetchall(), value(sql, "TABLE loose")) == ([(1,), (2,)], 3)
    server.stop()


@pytest.fixture
def small_disk(tmp_path):
    """A server whose data folder is a file system of 64 MB, and the path of a file that takes room there."""
    with Server(tmp_path, prefix=on_small_disk(tmp_path / "data")) as server:
        yield server, Path(f"/proc/{server.process.pid}/root{server.data}/ballast")


def test_a_full_disk_refuses_writes_until_there_is_room(small_disk):
    server, ballast = small_disk
    with server.connect() as sql:
        sql.execute(SCHEMA + "CREATE STREAM passing (v bigint, ts timestamp CQTIME)")
        insert(sql, "s", 1)
        insert(sql, "u", 1)
        sql.execute("CREATE TABLE followed (v integer); CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM followed")
        with pytest.raises(OSError, match="No space left"):
            ballast.write_bytes(bytes(64 << 20))
        for statement in ("INSERT INTO s VALUES (2, '2026-01-05')", "ADVANCE STREAM u BY '1 s'"):
            assert state_of(sql, statement) == "53100"
        assert server.send("s\n4,2026-01-05\n")[0].startswith("ERROR the data folder's disk is full")
        assert state_of(sql, "INSERT INTO t (v) SELECT generate_series(1, 5000)") == "53100"
        of_views = ["INSERT INTO followed VALUES (1)", "REFRESH MATERIALIZED VIEW kept"]
        assert {state_of(sql, each) for each in of_views} == {"53100"}
        insert(sql, "passing", 1)
        assert value(sql, "TABLE kept") == 1
        ballast.unlink()
        insert(sql, "s", 8)
        insert(sql, "u", 8)
        assert [value(sql, f"SELECT sum({each}) FROM {name}") for each, name in (("v", "s"), ("sum", "loose"))] == [
            9,
            9,
        ]
    server.stop()


def test_a_commit_that_finds_no_room_is_not_acknowledged(server):
    """A limit on file sizes makes writes fail although the disk looks free. The next runtime has no such limit."""
    with server.connect() as sql:
        sql.execute(SCHEMA)
        insert(sql, "s", 1)
        server.children["runtime"].rlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        assert state_of(sql, NOISE.format(60_000)) == "53100"
        insert(sql, "s", 2)
        assert (value(sql, "SELECT count(*) FROM s"), value(sql, "TABLE kept")) == (2, 3)
    server.stop()


def damage(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 400] = bytes(range(200)) * 2
    path.write_bytes(data)


def test_a_damaged_snapshot_is_rebuilt_or_refused_by_name(server):
    with server.connect() as sql:
        sql.execute(WITH_SNAPSHOTS)
        sql.execute("CREATE ACTIVE TABLE panes APPEND AS SELECT sum(v) FROM s < VISIBLE 5 ADVANCE 5 >")
        insert(sql, "s", 1)
        insert(sql, "u", 1)
    server.stop()
    files = sorted((server.data / "snapshots").glob("*-windows-*"))
    for path in files:
        damage(path)
    _, of_loose, _ = files
    message = refusal(server.data)
    assert f'snapshot "{of_loose}" of "loose" is damaged' in message
    assert "delete that file" in message
    of_loose.unlink()
    server.start()
    with server.connect() as sql:
        for stream in "su":
            insert(sql, stream, 2)
        sql.execute("ADVANCE STREAM s BY '5 s'")
        assert [value(sql, f"TABLE {name}") for name in ("kept", "panes", "loose")] == [3, 3, 2]
        assert sql.execute("SELECT query, sqlstate FROM tcq_errors").fetchall() == [("loose", "XX001")]


def test_recovery_replays_only_the_rows_since_the_last_snapshot(tmp_path):
    with Server(tmp_path, "--snapshot-rows", "1000") as server:
        with server.connect() as sql:
            sql.execute(WITH_SNAPSHOTS)
            sql.execute(NOISE.format(5000))
            sql.execute(NOISE.format(7))
        server.kill()
        server.start()
        assert "after replaying 7 rows" in server.log.read_text()


def test_an_idle_transaction_and_a_stalled_reader_do_not_stop_checkpoints(server):
    log = server.data / "tailrace.duckdb.wal"

    def write(rows):
        sql.execute(f"INSERT INTO s SELECT repeat(md5(n::text), 30), '2026-01-05' FROM generate_series(1, {rows}) AS n")
        return log.stat().st_size if log.exists() else 0

    with server.connect() as sql, server.connect() as idle, server.connect() as stalled:
        sql.execute(
            "CREATE STREAM s (v text, ts timestamp CQTIME) TYPE ARCHIVED; CREATE TABLE t (v text PRIMARY KEY, n serial)"
        )
        write(20_000)
        stalled.execute("BEGIN; DECLARE c CURSOR FOR SELECT * FROM s; FETCH 1 FROM c")
        idle.execute("BEGIN; INSERT INTO t (v) VALUES ('idle')")
        for _ in range(9):
            write(10_000)
        wait_until(lambda: write(1) < MAX_LOG_BYTES)
        assert state_of(idle, "COMMIT") == "40001"
        assert value(sql, "SELECT count(*) FROM t WHERE v = 'idle'") == 0
        assert stalled.execute("MOVE ALL FROM c").rowcount == 19_999


def test_a_sender_with_a_backlog_is_told_ok_only_of_what_is_committed(server):
    rows = 1_000_000
    with server.connect() as sql:
        sql.execute("CREATE STREAM s (n integer, ts timestamp CQTIME) TYPE ARCHIVED")
    feed = "COPY s FROM STDIN (PRODUCER 'p')\n" + "".join(f"{n},2026-01-05\n" for n in range(rows))
    assert server.send(feed)[0].startswith(f"OK accepted={rows} ")
    server.kill()
    server.start()
    with server.connect() as sql:
        assert value(sql, "SELECT count(*) FROM s WHERE cqseq = n + 1") == rows
    assert server.send(feed) == [f"OK accepted=0 rejected=0 late=0 duplicate={rows} shed=0"]
