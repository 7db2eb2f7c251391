"""What psycopg and plain sockets can do with a running server."""

import contextlib
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest
from psycopg import errors

from tests.test_pgwire import STARTUP, message

T0 = datetime(2026, 1, 5, 9)
VALUES = [
    *(True, 7, -70_000, 2**40, 2**70, 0.1, float("inf"), Decimal("-12345.678900000001"), "it's $1 \\ é", None),
    *(
        date(1999, 12, 31),
        time(9, 30, 0, 500),
        T0,
        T0.replace(tzinfo=UTC),
        timedelta(days=2, seconds=1.5),
        uuid.uuid4(),
    ),
]


@pytest.fixture
def s(sql, schema):
    sql.execute(f"CREATE STREAM {schema}.s (v integer, ts timestamp CQTIME) TYPE ARCHIVED")
    return f"{schema}.s"


def keep_cancelling(connection, work):
    """A cancel that comes before the statement is ignored, so it is repeated until `work` ends."""
    with ThreadPoolExecutor(1) as pool, pytest.raises(errors.QueryCanceled):
        running, done = pool.submit(work), threading.Event()
        running.add_done_callback(lambda _: done.set())
        while not done.wait(0.05):
            connection.cancel()
        running.result()


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_parameters_come_back_as_they_went(sql, placeholder):
    assert list(sql.execute("SELECT " + ", ".join([placeholder] * len(VALUES)), VALUES).fetchone()) == VALUES


def test_parameters_stand_in_windows_heartbeats_and_fetches(sql, s):
    window = f"{s} < VISIBLE %s ADVANCE %s >"
    sql.execute(f"DECLARE c CURSOR FOR SELECT sum(v) FROM {window} WHERE v > %s", [timedelta(minutes=1), "1 min", 1])
    sql.cursor().executemany(f"INSERT INTO {s} VALUES (%s, %s)", [(v, T0) for v in range(10)])
    sql.execute(f"ADVANCE STREAM {s} TO %s", [T0 + timedelta(minutes=1)])
    assert sql.execute("FETCH %s FROM c", [1]).fetchall() == [(44,)]


def test_an_error_points_at_its_place(sql, s):
    text = f"SELECT 'é'; SELECT count(*) FROM {s} < VISIBLE '1 s' ADVANCE '1 s' > WHERE w > 1"
    with pytest.raises(errors.UndefinedColumn) as raised:
        sql.execute(text)
    assert text[int(raised.value.diag.statement_position) - 1 :] == "w > 1"


def test_columns_have_postgres_names_and_types(sql):
    cursor = sql.execute(
        "SELECT count(*), sum(n), 1 + 1, n::text, 1.5::numeric(4, 1) AS m FROM (VALUES (1)) v (n) GROUP BY n"
    )
    assert [column.name for column in cursor.description] == ["count", "sum", "?column?", "n", "m"]
    assert [column.type_display for column in cursor.description] == ["int8", "int8", "int4", "text", "numeric(4,1)"]


def test_a_failed_pipeline_is_rolled_back_and_the_connection_goes_on(sql, schema):
    sql.execute(f"CREATE TABLE {schema}.t (n integer PRIMARY KEY)")
    with pytest.raises(errors.UniqueViolation):
        sql.cursor().executemany(f"INSERT INTO {schema}.t VALUES (%s)", [(1,), (2,), (1,), (3,)])
    assert sql.execute(f"SELECT count(*) FROM {schema}.t").fetchone() == (0,)


def test_a_named_cursor_follows_a_stream_inside_a_transaction(shared_server, sql, s):
    with shared_server.connect(autocommit=False) as reader, reader.cursor("live") as cursor:
        cursor.execute(f"SELECT v FROM {s} < NOW > WHERE v > %s", [0])
        sql.execute(f"INSERT INTO {s} SELECT n, %s FROM generate_series(0, 3) n", [T0])
        assert cursor.fetchmany(2) == [(1,), (2,)]
        assert cursor.fetchone() == (3,)


def test_a_cancelled_fetch_loses_no_row(sql, s):
    sql.execute(f"DECLARE c CURSOR FOR SELECT v FROM {s} < NOW >")
    sql.execute(f"INSERT INTO {s} VALUES (1, %s)", [T0])
    keep_cancelling(sql, lambda: sql.execute("FETCH 2 FROM c"))
    assert sql.execute("FETCH 2 FROM c WITH (TIMEOUT '10 ms')").fetchall() == [(1,)]


@pytest.mark.parametrize(
    "query", ["SELECT * FROM {} < NOW >", "SELECT max(n % 7) FROM generate_series(1, 1000000000000) n"]
)
def test_endless_queries_can_be_cancelled(sql, s, query):
    keep_cancelling(sql, lambda: sql.execute(query.format(s)))
    assert sql.execute("SELECT 1").fetchone() == (1,)


def test_a_continuous_copy_flows_until_its_limit(shared_server, sql, s):
    statement = f"COPY (SELECT v, ts FROM {s} < NOW > LIMIT 2) TO STDOUT (FORMAT csv, HEADER)"
    with sql.cursor().copy(statement) as copy:
        assert copy.read() == b"v,ts\n"
        shared_server.send(f"{s}\n1,{T0}\n")
        assert copy.read() == b"1,2026-01-05 09:00:00\n"
        shared_server.send(f"{s}\n,{T0}\n3,{T0}\n")
        assert [bytes(line) for line in copy] == [b",2026-01-05 09:00:00\n"]


def test_copy_into_a_stream_keeps_the_rows_before_a_bad_one(sql, s):
    data = f"1\t{T0}\n\\N\t{T0}\nx\t{T0}\n4\t{T0}\n"
    with (
        pytest.raises(errors.InvalidTextRepresentation, match=r"line 3.*the 2 rows before it were accepted"),
        sql.cursor().copy(f"COPY {s} FROM STDIN") as copy,
    ):
        copy.write(data)
    cursor = sql.cursor()
    with cursor.copy(f"COPY {s} FROM STDIN (ON_ERROR ignore)") as copy:
        copy.write(data)
    assert cursor.statusmessage == "COPY 3"
    assert sql.execute(f"SELECT array_agg(v ORDER BY cqseq) FROM {s}").fetchone() == ([1, None, 1, None, 4],)


def test_copy_into_a_table_is_all_or_nothing(sql, schema):
    sql.execute(f"CREATE TABLE {schema}.t (n integer, word text)")
    rows = [(n, f"tab\t{n}\n") for n in range(200_000)]
    with pytest.raises(errors.InvalidTextRepresentation), sql.cursor().copy(f"COPY {schema}.t FROM STDIN") as copy:
        for row in [*rows, ("x", "")]:
            copy.write_row(row)
    with sql.cursor().copy(f"COPY {schema}.t FROM STDIN") as copy:
        for row in rows:
            copy.write_row(row)
    with sql.cursor().copy(f"COPY {schema}.t TO STDOUT") as copy:
        copy.set_types(["int4", "text"])
        assert list(copy.rows()) == rows


def test_a_reader_that_does_not_read_holds_nobody_up_and_loses_nothing(shared_server, sql, s):
    count = 1_500_000
    sql.execute(f"DECLARE c CURSOR FOR SELECT v FROM {s} < NOW >")
    with shared_server.dial("egress") as reader, reader.makefile() as lines:
        reader.sendall(f"{s}\n".encode())
        assert lines.readline() == "v,ts\n"
        answer = shared_server.send(f"{s}\n" + "".join(f"{n},2026-01-05\n" for n in range(count)))
        assert answer == [f"OK accepted={count} rejected=0 late=0 duplicate=0 shed=0"]
        assert all(lines.readline() == f"{n},2026-01-05 00:00:00\n" for n in range(count))
    assert sql.execute(f"MOVE {count - 1} IN c").statusmessage == f"MOVE {count - 1}"
    assert sql.execute("FETCH ALL FROM c").fetchall() == [(count - 1,)]


def test_a_long_pane_is_merged_as_it_grows(shared_server, sql, s):
    aggregates = "v % 2, count(*), sum(v), min(v), first(v), last(v), round(var_pop(v))"
    sql.execute(f"DECLARE c CURSOR FOR SELECT {aggregates} FROM {s} < VISIBLE '1 h' ADVANCE '1 h' > GROUP BY 1")
    for start in range(0, 750_000, 150_000):
        sql.execute(f"INSERT INTO {s} SELECT n, %s FROM generate_series({start}, {start + 149_999}) n", [T0])
    sql.execute(f"ADVANCE STREAM {s} BY '1 hour'")
    n = 375_000
    expected = [(odd, n, n * (n - 1 + odd), odd, odd, 2 * n - 2 + odd, round((n * n - 1) / 3)) for odd in (0, 1)]
    assert sql.execute("FETCH ALL FROM c").fetchall() == expected


def test_the_egress_port_reports_errors_as_lines(shared_server, sql, s):
    with shared_server.dial("egress") as reader:
        reader.sendall(b"SELECT 1\n")
        assert reader.makefile().read().startswith("ERROR this needs a continuous query")
    with shared_server.dial("egress") as reader, reader.makefile() as lines:
        reader.sendall(f"SELECT count(*) AS n FROM {s} < VISIBLE '1 s' ADVANCE '1 s' >;\n".encode())
        reader.shutdown(socket.SHUT_WR)
        assert lines.readline() == "n\n"
        shared_server.send(f"{s}\n1,{T0}\n\\advance {T0 + timedelta(seconds=2)}\n")
        sql.execute(f"DROP STREAM {s}")
        assert lines.read() == f'1\n0\nERROR stream "{s}" was dropped\n'


def test_the_ingress_port_answers_only_when_asked_and_reports_a_hundred_errors(shared_server, sql, s):
    sql.execute(f"DECLARE c CURSOR FOR SELECT v FROM {s} < NOW >")
    with shared_server.dial("ingress") as feed, feed.makefile() as lines:
        feed.sendall((f"{s}\n" + "bad\n" * 150 + f"1,{T0}\n").encode())
        assert sql.execute("FETCH 1 FROM c").fetchall() == [(1,)]
        feed.setblocking(False)
        with pytest.raises(BlockingIOError):
            feed.recv(1)
        feed.setblocking(True)
        feed.sendall(b"\\sync\n")
        answer = [lines.readline() for _ in range(101)]
    assert answer[99:] == [
        'ERROR line 100: missing data for column "ts"\n',
        "OK accepted=1 rejected=150 late=0 duplicate=0 shed=0\n",
    ]


def test_hundreds_of_slow_senders_share_the_port_with_a_fast_one_and_a_stalled_one(shared_server, s):
    row = f"1,{T0}\n".encode()
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        stalled, fast, *slow = (stack.enter_context(shared_server.dial("ingress")) for _ in range(302))
        for link in (stalled, fast, *slow):
            link.sendall(f"{s}\n".encode())
        stalled.sendall(b'"half a')
        done = threading.Event()

        def flood():
            count = 0
            while not done.is_set():
                fast.sendall(row * 1000)
                count += 1000
            return count

        flooding = pool.submit(flood)
        try:
            for link in slow:
                link.sendall(row + b"\\sync\n")
            assert all(link.recv(100).startswith(b"OK accepted=1 ") for link in slow)
        finally:
            done.set()
        count = flooding.result()
        fast.sendall(b"\\sync\n")
        assert fast.recv(100).startswith(f"OK accepted={count} ".encode())


def test_a_statement_nested_too_deeply_costs_only_itself(sql):
    with pytest.raises(psycopg.Error) as raised:
        sql.execute("SELECT " + "(" * 5000 + "1" + ")" * 5000)
    assert raised.value.sqlstate == "54001"
    assert sql.execute("SELECT 3 IN (1, 2) OR " + " OR ".join(f"3 = {n}" for n in range(300))).fetchone() == (True,)


def test_a_statement_runs_although_its_client_has_sent_its_last_byte(shared_server, sql, schema):
    sql.execute(f"CREATE TABLE {schema}.t (n integer)")
    with shared_server.dial("sql") as client:
        client.sendall(STARTUP + message(b"Q", f"INSERT INTO {schema}.t VALUES (1)\0".encode()) + message(b"X"))
        client.shutdown(socket.SHUT_WR)
        assert b"INSERT 0 1" in client.makefile("rb").read()
    assert sql.execute(f"SELECT * FROM {schema}.t").fetchall() == [(1,)]


def test_rows_that_wait_for_a_slower_stream_spill_and_hold_no_sender_up(shared_server, sql, schema, s):
    sql.execute(f"CREATE STREAM {schema}.slow (v integer, ts timestamp CQTIME)")
    sql.execute(f"ADVANCE STREAM {schema}.slow TO %s", [T0])
    both = f"SELECT count(*), sum(v) FROM (SELECT v FROM {s} < NOW > JOIN {schema}.slow [ROWS 1] USING (v)) AS j"
    sql.execute(f"DECLARE c CURSOR FOR {both} < VISIBLE '1 h' ADVANCE '1 h' >")
    # The first batch that waits stays in memory, and one statement's rows may all be one batch.
    for first in (1, 500_001, 1_000_001):
        numbers = f"generate_series({first}, {first + 499_999}) n"
        sql.execute(f"INSERT INTO {s} SELECT n %% 3, %s + to_microseconds(n) FROM {numbers}", [T0])
    sql.execute(f"ADVANCE STREAM {s} BY '1 h'")
    assert any("scratch" in file for file in open_paths(shared_server.children["runtime"]))
    sql.execute(f"INSERT INTO {schema}.slow VALUES (2, %s), (0, %s)", [T0, T0 + timedelta(hours=1)])
    assert sql.execute("FETCH ALL FROM c").fetchall() == [(500_000, 1_000_000)]


def open_paths(process):
    """Unlike psutil's list, this has files that have no name."""
    return [str(link.readlink()) for link in Path(f"/proc/{process.pid}/fd").iterdir()]


def test_copy_reads_and_writes_in_the_sessions_time_zone(sql, schema):
    sql.execute(f"SET TIME ZONE 'America/New_York'; CREATE TABLE {schema}.t (at timestamptz)")
    assert sql.info.parameter_status("TimeZone") == "America/New_York"
    with sql.cursor().copy(f"COPY {schema}.t FROM STDIN") as copy:
        copy.write("2026-07-01 12:00:00\n")
    assert sql.execute(f"SELECT at FROM {schema}.t").fetchone() == (datetime(2026, 7, 1, 16, tzinfo=UTC),)
    with sql.cursor().copy(f"COPY {schema}.t TO STDOUT") as copy:
        assert [bytes(line) for line in copy] == [b"2026-07-01 12:00:00-04\n"]


def test_large_batches_of_many_keys_give_each_change_once_and_in_order(sql, schema, s):
    count, keys = 400_000, 70_000
    counts = f"SELECT v, count(*) AS n FROM {s} [ROWS {3 * keys}] GROUP BY v"
    sql.execute(
        f"CREATE ACTIVE TABLE {schema}.log APPEND AS {counts}; CREATE MATERIALIZED VIEW {schema}.now AS {counts}"
    )
    for first in (0, count // 2):
        sql.execute(
            f"INSERT INTO {s} SELECT n %% {keys}, %s FROM generate_series({first}, {first + count // 2 - 1}) n", [T0]
        )
    # Once the window is full, the row that leaves has the key of the one that enters.
    assert sql.execute(f"SELECT * FROM {schema}.log").fetchall() == [(n % keys, n // keys + 1) for n in range(3 * keys)]
    assert sql.execute(f"SELECT count(DISTINCT v), min(n), sum(n) FROM {schema}.now").fetchone() == (keys, 3, 3 * keys)
