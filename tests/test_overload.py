"""Real overload. A function makes each row dear, or holds the engine while a file exists."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from psycopg import errors

from tests.harness import Server, wait_until

MODULE = """
import pathlib, time
import tailrace

@tailrace.function("integer", returns="boolean")
def dear(n):
    time.sleep(len(n) / 20_000)
    while pathlib.Path(__file__).with_name("hold").exists():
        time.sleep(0.002)
    return [True] * len(n)
"""
COLUMNS = "(n integer, k integer, ts timestamp CQTIME)"
SECONDS = "< VISIBLE '1 s' ADVANCE '1 s' >"
ROWS = 200_000
END = "\\advance 2026-01-05 00:00:04\n"


@pytest.fixture
def server(tmp_path):
    (module := tmp_path / "dear.py").write_text(MODULE)
    with Server(tmp_path, "--functions", module) as running:
        # The start of the function's worker would count as lag, and nearly all rows would be shed for that.
        with running.connect() as sql:
            sql.execute("SELECT dear(n) FROM generate_series(1, 2) n")
        yield running
        assert "Traceback" not in running.log.read_text()


def lines(count=ROWS):
    return "".join(f"{n},{n % 100 // 33},2026-01-05 00:00:{4 * n / count:09.6f}\n" for n in range(count))


def totals(answer):
    return {name: int(count) for name, count in (word.split("=") for word in answer[-1].split()[1:])}


def counts(sql, *names):
    return sql.execute(f"SELECT {', '.join(names)} FROM tcq_streams WHERE name = 's'").fetchone()


@contextmanager
def held(server):
    (path := server.log.with_name("hold")).touch()
    yield
    path.unlink()


def test_dropped_rows_move_the_clock_and_are_counted_alike_everywhere(server):
    with server.connect() as sql:
        sql.execute(f"CREATE STREAM s {COLUMNS} ON OVERLOAD DROP WHERE 1 / (n % 5000) = 0 WITH (max_lag = '200 ms')")
        sql.execute("ALTER STREAM s SET (lateness = '0')")
        sql.execute("CREATE STREAM dear_ones AS SELECT n, ts FROM s WHERE dear(n)")
        listed = "count(*), window_shed(), count(*) FILTER (WHERE n % 5000 < 2)"
        sql.execute(f"CREATE ACTIVE TABLE t (kept, shed, vital) APPEND AS SELECT {listed} FROM dear_ones {SECONDS}")
        answer = server.send(f"s\n{lines()}1,1,2026-01-05 00:00:03.9999\n")
        sent = totals(answer)
        assert answer[0].startswith(f"ERROR line {ROWS + 1}: late row")
        assert sent["shed"] > ROWS / 2 and (sent["accepted"] + sent["shed"], sent["late"]) == (ROWS, 1)
    server.stop()
    server.start()
    with server.connect() as sql:
        server.send(f"s\n{END}")
        assert counts(sql, "accepted", "shed") == (sent["accepted"], sent["shed"])
        assert sql.execute("SELECT kept + shed, vital FROM t").fetchall() == [(ROWS // 4, 20)] * 4
        assert sql.execute("SELECT sum(shed) FROM t").fetchone() == (sent["shed"],)


def test_queries_that_come_and_go_do_not_keep_a_stream_from_shedding(server):
    with server.connect() as sql, ThreadPoolExecutor(1) as pool:
        sql.execute(f"CREATE STREAM s {COLUMNS} ON OVERLOAD DROP")
        sql.execute(f"CREATE ACTIVE TABLE t APPEND AS SELECT count(*) FROM s {SECONDS} WHERE dear(n)")
        sent = pool.submit(server.send, f"s\n{lines()}")
        while not sent.done():
            sql.execute("DECLARE passing CURSOR FOR SELECT n FROM s WHERE k < 0; CLOSE passing")
        assert totals(sent.result())["shed"] > ROWS / 2


def test_summaries_respect_filters_groups_and_joins(server):
    queries = {
        "by_key": f"SELECT k, count(*), sum(n), avg(n) FROM s {SECONDS} WHERE dear(n) GROUP BY k",
        "joined": f"SELECT factor, count(*), sum(n * factor), avg(n) FROM s {SECONDS}"
        " JOIN factors USING (k) GROUP BY 1",
        "nested": f"SELECT 0, count(k), sum(m), avg(m) FROM (SELECT k, n AS m FROM s {SECONDS} WHERE k = 1"
        " UNION ALL SELECT k, factor FROM factors) u",
    }
    counted = {
        "of_view": (f"plain {SECONDS}", ROWS // 4),
        "of_union": (f"(SELECT k FROM s {SECONDS} UNION ALL SELECT max(k) FROM factors) u", ROWS // 4 + 1),
        "of_top": (f"(SELECT row_number() OVER (ORDER BY n) AS r FROM s {SECONDS}) t WHERE r = 1", 1),
    }
    with server.connect() as sql:
        sql.execute("CREATE TABLE factors AS SELECT * FROM (VALUES (0, 2), (1, 2), (1, 3)) v (k, factor)")
        sql.execute(f"CREATE STREAM s {COLUMNS} ON OVERLOAD SUMMARIZE WITH (max_lag = '500 ms')")
        sql.execute(f"CREATE STREAM exact {COLUMNS}")
        for name, query in queries.items():
            sql.execute(f"DECLARE {name} CURSOR FOR {query} ORDER BY 1")
            twin = query.replace("FROM s ", "FROM exact ").replace("dear(n)", "true")
            sql.execute(f"DECLARE exact_{name} CURSOR FOR {twin} ORDER BY 1")
        sql.execute(f"DECLARE whole CURSOR FOR SELECT count(*), count(DISTINCT n) + window_shed() FROM s {SECONDS}")
        sql.execute("CREATE VIEW plain AS SELECT k, n FROM s WHERE n >= 0")
        for name, (source, _) in counted.items():
            sql.execute(f"DECLARE {name} CURSOR FOR SELECT count(*) FROM {source}")
        both = f"(SELECT count(*) FROM s {SECONDS}), (SELECT count(DISTINCT n) FROM s < VISIBLE '9 s' ADVANCE '1 s' >)"
        sql.execute(f"DECLARE widest CURSOR FOR SELECT {both} + window_shed()")
        sql.execute("CREATE MATERIALIZED VIEW running AS SELECT count(*) AS n FROM s")
        # The first aggregates in its window's panes, and the second in its circuit.
        for name, only in {"of_panes": "", "of_rows": "WHERE ts < window_end()"}.items():
            sql.execute(f"CREATE MATERIALIZED VIEW {name} AS SELECT count(*), window_shed() FROM s {SECONDS} {only}")
        assert totals(server.send(f"s\n{lines()}{END}"))["shed"] > ROWS / 2
        server.send(f"exact\n{lines()}{END}")
        assert sql.execute("FETCH ALL FROM whole").fetchall() == [(ROWS // 4, ROWS // 4)] * 4
        assert sql.execute("SELECT n FROM running").fetchone() == (ROWS,)
        count, shed, *of_rows = sql.execute("SELECT * FROM of_panes, of_rows").fetchone()
        assert (count, shed > 0, of_rows) == (ROWS // 4, True, [count, shed])
        assert sql.execute("FETCH ALL FROM widest").fetchall() == [(ROWS // 4, ROWS // 4 * n) for n in (1, 2, 3, 4)]
        for name, (_, count) in counted.items():
            assert sql.execute(f"FETCH ALL FROM {name}").fetchall() == [(count,)] * 4, name
        for name in queries:
            found, exact = (
                np.array(sql.execute(f"FETCH ALL FROM {c}").fetchall(), float) for c in (name, f"exact_{name}")
            )
            is_large = exact[:, 1] > ROWS / 100
            assert found[is_large] == pytest.approx(exact[is_large], rel=0.1)


@pytest.mark.parametrize(("priority", "accepted"), [(-1, 0), (1, 50)])
def test_a_stream_gives_way_to_one_of_higher_priority_that_is_behind(server, priority, accepted):
    with server.connect() as sql, server.dial("ingress") as feed:
        sql.execute(f"CREATE STREAM s {COLUMNS} ON OVERLOAD SPOOL WITH (max_lag = '10 ms')")
        sql.execute("CREATE ACTIVE TABLE t APPEND AS SELECT n FROM s WHERE dear(n)")
        sql.execute(f"CREATE STREAM other {COLUMNS} ON OVERLOAD DROP WITH (max_lag = '50 ms', priority = {priority})")
        feed.sendall(f"s\n{lines()}".encode())
        wait_until(lambda: counts(sql, "lag_seconds")[0] > 0.01)
        assert (
            sql.execute("INSERT INTO other SELECT 1, 1, '2026-01-05' FROM generate_series(1, 50)").rowcount == accepted
        )


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_spool_takes_all_at_once_and_gives_each_row_once_in_order_after_a_restart(server, ending):
    count = 40_000
    with server.connect() as sql, server.dial("ingress") as feed:
        sql.execute(f"CREATE STREAM s {COLUMNS} ON OVERLOAD SPOOL")
        sql.execute("CREATE ACTIVE TABLE t APPEND AS SELECT n, cqseq AS place FROM s WHERE dear(n)")
        with held(server):
            feed.sendall(f"s\n{lines(count)}".encode())
            wait_until(lambda: counts(sql, "accepted + queued")[0] == count)
            assert counts(sql, "queued")[0] > count / 2
        wait_until(lambda: sql.execute("SELECT count(*) FROM t").fetchone()[0])
    getattr(server, ending)()
    server.start()
    with server.connect() as sql:
        wait_until(lambda: sql.execute("SELECT count(*) FROM t").fetchone()[0] >= count)
        assert sql.execute("SELECT count(*), count(*) FILTER (WHERE place = n + 1) FROM t").fetchone() == (count, count)
        sql.execute("DROP STREAM s CASCADE")
        assert not list((server.data / "queues").iterdir())


def test_a_full_spool_blocks_and_a_clock_that_follows_the_wall_waits_for_it(server):
    with server.connect() as sql, server.dial("ingress") as feed:
        sql.execute(
            "CREATE STREAM s (n integer, ts timestamp CQTIME SYSTEM) ON OVERLOAD SPOOL WITH (max_spool = '1kB')"
        )
        sql.execute("CREATE ACTIVE TABLE t APPEND AS SELECT n, ts FROM s WHERE dear(n)")
        with held(server):
            feed.sendall(b"s\n" + b"1\n" * 2000)
            wait_until(lambda: counts(sql, "accepted")[0])
            for _ in range(2):
                feed.sendall(b"2\n" * 2000)
                since = counts(sql, "lag_seconds")[0]
                wait_until(lambda since=since: counts(sql, "lag_seconds")[0] > since + 0.3)
            assert counts(sql, "accepted + queued")[0] <= 4000
            [released] = sql.execute("SELECT clock_timestamp()::timestamp").fetchone()
        feed.sendall(b"\\sync\n")
        assert feed.recv(1000).startswith(b"OK accepted=6000 ")
        assert sql.execute("SELECT max(ts) FROM t").fetchone()[0] < released
        sql.execute("DROP STREAM s CASCADE")
        feed.sendall(b"3\n\\sync\n")
        assert b"dropped" in feed.recv(1000)


def test_truncate_forgets_what_is_spooled(server):
    with server.connect() as sql, server.dial("ingress") as feed:
        sql.execute(f"CREATE STREAM s {COLUMNS} ON OVERLOAD SPOOL")
        sql.execute("CREATE ACTIVE TABLE t APPEND AS SELECT n FROM s WHERE dear(n)")
        with held(server):
            feed.sendall(f"s\n{lines()}".encode())
            wait_until(lambda: counts(sql, "accepted + queued")[0] == ROWS)
        sql.execute("TRUNCATE s CASCADE")
        feed.shutdown(socket.SHUT_WR)
        assert feed.recv(1000).startswith(b"ERROR the stream was truncated")
        with pytest.raises(errors.ObjectNotInPrerequisiteState, match="no row to advance from"):
            sql.execute("ADVANCE STREAM s BY '1 s'")
    server.kill()
    server.start()
    with server.connect() as sql:
        sql.execute("INSERT INTO s VALUES (-1, 0, '2020-01-01')")
        assert sql.execute("SELECT n FROM t").fetchall() == [(-1,)]
