"""A slow view falls behind alone, loses nothing, and can be stopped in mid-round."""

import random
import threading
from collections import Counter

import psycopg
import pytest

from tests.harness import Server, wait_until
from tests.test_against_brute_force import seeds

GATED = '''
import time
from pathlib import Path

import tailrace


@tailrace.function("integer", returns="integer")
def gated(values):
    """It hangs on a 13 until the gate is open."""
    while 13 in values.to_pylist() and not Path(__file__).with_name("open").exists():
        Path(__file__).with_name("reached").touch()
        time.sleep(0.02)
    return values
'''
SUMS = "SELECT k, sum(v)::integer AS total FROM s GROUP BY k"


def rows(sql, query):
    return Counter(sql.execute(query).fetchall())


def add_changes(sql, cursor, total):
    for count, *row in sql.execute(f"FETCH ALL FROM {cursor} WITH (TIMEOUT '0 s')"):
        total[tuple(row)] += count
    return +total


@pytest.fixture
def gated(tmp_path):
    (functions := tmp_path / "gated.py").write_text(GATED)
    with Server(tmp_path, "--functions", str(functions)) as server:
        yield server


def test_a_view_that_hangs_holds_up_nothing_and_loses_nothing(gated, tmp_path):
    sql = gated.connect()
    sql.execute("CREATE STREAM s (k integer, v integer, ts timestamp CQTIME SYSTEM); CREATE TABLE t (k integer)")
    # The older of two views stores the operators that they share.
    for name, total in (("slow", "gated(total)"), ("quick", "total"), ("doomed", "gated(total) + 1")):
        sql.execute(f"CREATE MATERIALIZED VIEW {name} AS SELECT k, {total} AS v FROM ({SUMS}) x JOIN t USING (k)")
    sql.execute("CREATE MATERIALIZED VIEW mended AS SELECT gated(k + 11) AS k FROM t")
    sql.execute("CREATE MATERIALIZED VIEW above AS SELECT sum(v) FROM slow")
    sql.execute("INSERT INTO t VALUES (1); INSERT INTO s VALUES (1, 6), (2, 13)")
    sql.execute("INSERT INTO t VALUES (2)")
    sql.execute("INSERT INTO s VALUES (1, 1)")
    assert rows(sql, "SELECT * FROM quick") == {(1, 7): 1, (2, 13): 1}
    sql.execute("CREATE OR REPLACE MATERIALIZED VIEW mended AS SELECT k FROM t")
    assert rows(sql, "SELECT * FROM mended") == {(1,): 1, (2,): 1}
    sql.execute("DROP MATERIALIZED VIEW doomed")
    for end in (gated.kill, gated.stop):
        sql.close()
        end()
        gated.start()
        (sql := gated.connect()).execute("INSERT INTO s VALUES (1, 1)")
    assert rows(sql, "SELECT * FROM quick") == {(1, 9): 1, (2, 13): 1}

    sql.execute("ALTER MATERIALIZED VIEW slow PAUSE")
    assert rows(sql, "SELECT * FROM slow") == {(1, 6): 1}
    (tmp_path / "open").touch()
    sql.execute("ALTER MATERIALIZED VIEW slow RESUME")
    assert rows(sql, "SELECT * FROM above") == {(22,): 1}
    assert rows(sql, "SELECT * FROM slow") == {(1, 9): 1, (2, 13): 1}
    assert not rows(sql, "SELECT * FROM tcq_errors")
    sql.close()


def test_a_slow_filling_holds_up_nothing(gated, tmp_path):
    def begin(statement):
        def run():
            try:
                outcome.append(other.execute(statement).statusmessage)
            except psycopg.Error as error:
                outcome.append(error.sqlstate)

        (reached := tmp_path / "reached").unlink(missing_ok=True)
        (thread := threading.Thread(target=run)).start()
        wait_until(reached.exists)
        return thread

    sql, other, outcome = gated.connect(), gated.connect(), []
    sql.execute("CREATE STREAM s (k integer, v integer, ts timestamp CQTIME SYSTEM) TYPE ARCHIVED")
    sql.execute("CREATE TABLE t (k integer); INSERT INTO t VALUES (13)")
    sql.execute("CREATE MATERIALIZED VIEW v AS SELECT k FROM t")
    slow = "SELECT gated(k) AS k FROM t UNION ALL SELECT k FROM s"
    thread = begin(f"CREATE OR REPLACE MATERIALIZED VIEW v AS {slow}")
    sql.execute("INSERT INTO t VALUES (1)")
    sql.execute("CREATE MATERIALIZED VIEW w AS SELECT count(*) FROM v")
    sql.execute("INSERT INTO s VALUES (2, 0)")
    assert rows(sql, "SELECT * FROM w") == {(2,): 1}
    (gate := tmp_path / "open").touch()
    thread.join()
    assert rows(sql, "SELECT * FROM v") == {(13,): 1, (1,): 1, (2,): 1}

    gate.unlink()
    sql.execute("TRUNCATE s CASCADE")
    sql.close()
    other.close()
    gated.kill()
    gated.start()
    sql, other = gated.connect(), gated.connect()
    sql.execute("INSERT INTO s VALUES (3, 0)")
    gate.touch()
    assert rows(sql, "SELECT * FROM v") == {(13,): 1, (1,): 1, (3,): 1}

    gate.unlink()
    thread = begin(f"CREATE MATERIALIZED VIEW never AS {slow}")
    other.cancel()
    thread.join()
    assert outcome[1:] == ["57014"]
    assert rows(sql, "SELECT name FROM tcq_queries") == {("v",): 1, ("w",): 1}
    sql.close()
    other.close()


def test_a_row_with_too_many_copies_stops_its_view_alone(sql, schema):
    sql.execute(f"CREATE TABLE {(table := f'{schema}.t')} (k integer)")
    for name, value in (("triples", "1"), ("counted", "count(*)")):
        sql.execute(f"CREATE MATERIALIZED VIEW {schema}.{name} AS SELECT {value} FROM {table} a, {table} b, {table} c")
    sql.execute(f"INSERT INTO {table} SELECT generate_series(1, 1000)")
    assert rows(sql, f"SELECT * FROM {schema}.counted") == {(10**9,): 1}
    with pytest.raises(psycopg.Error, match="has stopped: one change gives 1000000000 rows"):
        sql.execute(f"SELECT * FROM {schema}.triples")


MINUTE = "date_trunc('minute', ts)"
MINUTES = f"SELECT k, {MINUTE} AS m, count(*) AS n, max(v) AS v FROM s GROUP BY 1, 2"
VIEWS = {
    "minutes": MINUTES,
    "sharer": f"SELECT k, m, n + v FROM ({MINUTES}) x",
    "rollup": "SELECT date_bin('3 minutes', m, '2000-01-01') AS m, min(v), sum(n) FROM minutes GROUP BY 1",
    "joined": f"SELECT m, sum(n * weight) FROM ({MINUTES}) x JOIN t USING (k) GROUP BY m",
    "least": "SELECT k, min(v) FROM s GROUP BY k",
    "totals": "SELECT k, count(*) AS n FROM r GROUP BY k",
}
STEPS = 24


def some_write(draw, step):
    def some_rows(most_delay):
        times = [20 * step - draw.randrange(most_delay) * (draw.random() < 0.3) for _ in range(draw.randint(1, 7))]
        times = (f"timestamp '2026-01-05' + interval '{time} s'" for time in times)
        return ", ".join(f"({draw.randrange(3)}, {draw.randrange(100)}, {time})" for time in times)

    some = f"v % 5 = {draw.randrange(5)}"
    return draw.choice(
        [
            *[f"INSERT INTO s VALUES {some_rows(20 * step + 1)}"] * 4,
            f"UPDATE s SET v = 99 - v, k = 2 - k WHERE {some}",
            f"DELETE FROM s WHERE {some} AND k = {draw.randrange(3)}",
            f"UPDATE t SET weight = weight + 1 WHERE k = {draw.randrange(3)}",
        ]
    )


@pytest.mark.parametrize("seed", seeds(0, 1))
def test_views_that_are_preempted_at_random_equal_their_selects(preempting_server, seed):
    draw, paused, counts, as_of, followed = random.Random(seed), set(), Counter(), Counter(), Counter()
    with preempting_server as server:
        sql, kill_at = server.connect(), draw.randrange(STEPS // 2, STEPS)
        for name in "sr":
            sql.execute(f"CREATE STREAM {name} (k integer, v integer, ts timestamp CQTIME) TYPE ARCHIVED")
        sql.execute("CREATE TABLE t AS SELECT k::integer, 1 AS weight FROM generate_series(0, 2) k")
        for name, query in VIEWS.items():
            sql.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
        sql.execute("CREATE ACTIVE TABLE as_of APPEND AS SELECT v, n FROM r < NOW > JOIN totals USING (k)")
        for step in range(STEPS):
            if step == kill_at:
                sql.close()
                server.kill()
                server.start()
                sql = server.connect()
                sql.execute(f"DECLARE changes CURSOR FOR SUBSCRIBE ({MINUTES})")
            if draw.random() < 0.5:
                paused ^= {name := draw.choice(list(VIEWS))}
                sql.execute(f"ALTER MATERIALIZED VIEW {name} {'PAUSE' if name in paused else 'RESUME'}")
            sql.execute(some_write(draw, step))
            # Several rows in turn have the same time.
            sql.execute(f"INSERT INTO r VALUES ({step % 2}, {step}, timestamp '2026-01-05' + interval '{step // 4} s')")
            as_of[step, counts[step % 2]] = step > 1
            counts[step % 2] += 1
        # Each of these makes a view read back rows that the later ones have changed.
        for name in VIEWS.keys() - paused:
            sql.execute(f"ALTER MATERIALIZED VIEW {name} PAUSE")
        for _ in range(5):
            sql.execute("UPDATE s SET v = v + 1")
        for name, query in VIEWS.items():
            sql.execute(f"ALTER MATERIALIZED VIEW {name} RESUME")
            assert rows(sql, f"SELECT * FROM {name}") == rows(sql, query), name
        assert rows(sql, "SELECT * FROM as_of") == +as_of
        assert add_changes(sql, "changes", followed) == rows(sql, MINUTES)
        assert not rows(sql, "SELECT * FROM tcq_errors")
        sql.close()
        assert "rebuilt" not in server.log.read_text()
