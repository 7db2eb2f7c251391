"""A query that never ends holds up nothing else, and one that is only slow loses nothing.

The runaways here would take years, so it takes no clock to tell that something has not waited for one.
"""

import signal

import psycopg
import pytest

from tests import test_against_brute_force as against_brute_force
from tests import test_sharing
from tests.harness import text_rows, wait_until
from tests.late import test_disorder

CROSS_JOIN = "SELECT sum(a.v * b.v % (c.v + 1)) AS v FROM {} a, numbers b, numbers c"
SLEEPING = "SELECT v, pg_sleep(v) AS slept FROM {}"
RUNAWAYS = {
    "a shared window": ("ACTIVE TABLE stuck APPEND", CROSS_JOIN.format("s < VISIBLE '1 s' ADVANCE '1 s' >")),
    "a window of its own": ("ACTIVE TABLE stuck REPLACE", SLEEPING.format("s < VISIBLE 2 ROWS >")),
    "a condition before panes": (
        "ACTIVE TABLE stuck APPEND",
        "SELECT count(*) FROM s < VISIBLE '1 s' ADVANCE '1 s' > WHERE pg_sleep(v) = ''",
    ),
    "a derived stream": ("STREAM stuck TYPE ARCHIVED", SLEEPING.format("s < NOW >")),
}


def rows(sql, query):
    return text_rows(sql.execute(query))


def state_of(sql, name):
    return sql.execute("SELECT state FROM tcq_queries WHERE name = %s", [name]).fetchone()[0]


def at(second):
    return f"2024-03-04 09:30:{second:02}"


def set_up(sql, kind, query, options="TYPE ARCHIVED"):
    sql.execute(f"""
        CREATE STREAM s (v bigint, ts timestamp CQTIME) {options};
        CREATE TABLE numbers AS SELECT g::bigint AS v FROM generate_series(1, 20000) g;
        CREATE ACTIVE TABLE light APPEND AS SELECT count(*) FROM s < VISIBLE '1 s' ADVANCE '1 s' >;
        CREATE {kind} AS {query}""")


def run_away(sql):
    sql.execute(f"INSERT INTO s SELECT 1000000 + g, '{at(0)}' FROM generate_series(1, 20000) g")
    sql.execute(f"INSERT INTO s VALUES (0, '{at(1)}')")


@pytest.mark.parametrize("runaway", RUNAWAYS)
def test_a_runaway_holds_up_no_feed_or_query_and_can_be_dropped_after_a_kill(runaway, server):
    kind, query = RUNAWAYS[runaway]
    set_up(sql := server.connect(), kind, query)
    run_away(sql)
    assert rows(sql, "TABLE light") == [("20000",)]
    server.kill()
    server.start()
    sql = server.connect()
    sql.execute(f"INSERT INTO s VALUES (0, '{at(2)}')")
    assert rows(sql, "TABLE light") == [("20000",), ("1",)]
    assert rows(sql, "SELECT state, lag_seconds > 0 FROM tcq_queries WHERE name = 'stuck'") == [("behind", "t")]
    sql.execute("SET statement_timeout = 100")
    with pytest.raises(psycopg.errors.QueryCanceled):
        sql.execute("TABLE stuck")
    sql.execute(f"RESET statement_timeout; DROP {kind.partition(' stuck')[0]} stuck")
    assert rows(sql, "SELECT name FROM tcq_queries") == [("light",)]
    assert not rows(sql, "TABLE tcq_errors")


def test_a_cursor_that_is_stuck_ends_with_its_session(server):
    sql = server.connect()
    sql.execute("CREATE STREAM s (v bigint, ts timestamp CQTIME)")
    with server.connect() as reader:
        reader.execute(f"DECLARE c CURSOR FOR {SLEEPING.format('s < NOW >')}")
        assert server.send(f"s\n1000000,{at(0)}\n")[-1].startswith("OK accepted=1 ")
        assert state_of(sql, "c") == "behind"
    wait_until(lambda: not rows(sql, "TABLE tcq_queries"))


def test_a_stop_in_mid_tick_keeps_the_windows_of_others_and_the_rows_that_waited(server):
    query = "SELECT sum(v), pg_sleep(max(delay)) AS slept FROM s < VISIBLE '2 s' ADVANCE '1 s' >, delays"
    (sql := server.connect()).execute("CREATE TABLE delays AS SELECT 1000000 AS delay")
    set_up(sql, "ACTIVE TABLE slow APPEND", query, options="")
    for second in range(4):
        sql.execute(f"INSERT INTO s VALUES ({10**second}, '{at(second)}')")
    sql.execute("UPDATE delays SET delay = 0")
    server.stop()
    server.start()
    (sql := server.connect()).execute(f"ADVANCE STREAM s TO '{at(4)}'")
    assert rows(sql, "TABLE light") == [("1",)] * 4
    assert rows(sql, "SELECT sum FROM slow") == [("1",), ("11",), ("110",), ("1100",)]
    assert not rows(sql, "TABLE tcq_errors")


def test_a_stop_lets_a_slow_tick_end_so_that_its_windows_are_kept(server):
    query = "SELECT sum(v), pg_sleep(max(delay)) AS slept FROM s < VISIBLE 2 ROWS >, delays"
    (sql := server.connect()).execute("CREATE TABLE delays AS SELECT 2.0::float8 AS delay")
    set_up(sql, "ACTIVE TABLE slow REPLACE", query, options="")
    sql.execute(f"INSERT INTO s VALUES (1, '{at(0)}')")
    sql.execute("UPDATE delays SET delay = 0")
    server.stop()
    server.start()
    (sql := server.connect()).execute(f"INSERT INTO s VALUES (10, '{at(1)}')")
    assert rows(sql, "SELECT sum FROM slow") == [("11",)]


def test_a_join_goes_on_when_the_one_that_it_shared_windows_with_is_dropped(server):
    join = "FROM s < VISIBLE '1 minute' > a JOIN s < VISIBLE '1 minute' > b ON a.v = b.v"
    set_up(sql := server.connect(), "ACTIVE TABLE stuck APPEND", f"SELECT ISTREAM pg_sleep(a.v) AS slept {join}")
    sql.execute(f"CREATE ACTIVE TABLE pairs APPEND AS SELECT ISTREAM a.v {join}")
    for second, value in enumerate([0, 1000000, 0]):
        sql.execute(f"INSERT INTO s VALUES ({value}, '{at(second)}')")
    sql.execute("DROP ACTIVE TABLE stuck")
    assert rows(sql, "SELECT v, count(*) FROM pairs GROUP BY v ORDER BY v") == [("0", "4"), ("1000000", "1")]


def test_a_query_that_is_at_work_in_crash_after_crash_is_set_aside(server):
    set_up(sql := server.connect(), *RUNAWAYS["a window of its own"])
    run_away(sql)
    for _ in range(3):
        assert state_of(sql, "stuck") == "behind"
        (runtime := server.children["runtime"]).send_signal(signal.SIGSEGV)
        wait_until(lambda gone=runtime: server.children.get("runtime", gone) != gone)
        sql = server.connect()
    assert [state_of(sql, name) for name in ("stuck", "light")] == ["paused", "live"]
    [(name, message)] = rows(sql, "SELECT query, message FROM tcq_errors")
    assert name == "stuck" and "each time that the runtime crashed" in message


def test_preemption_changes_no_revised_result(preempting_server):
    test_disorder.test_stored_results_do_not_depend_on_the_order_of_arrival(0, preempting_server)


def test_preemption_changes_no_answer(preempting_server):
    against_brute_force.test_restarts_change_no_answer(400, preempting_server)


def test_preemption_changes_no_shared_answer(preempting_server):
    test_sharing.test_restarts_change_no_shared_answer(801, preempting_server)


def test_rows_from_a_spool_outlast_a_kill_while_their_query_is_behind(server):
    (sql := server.connect()).execute("CREATE TABLE delays AS SELECT 1000000 AS delay")
    set_up(sql, "ACTIVE TABLE slow APPEND", "SELECT v, pg_sleep(delay) AS slept FROM s, delays", "ON OVERLOAD SPOOL")
    sql.execute(f"INSERT INTO s VALUES (7, '{at(0)}')")
    assert state_of(sql, "slow") == "behind"
    sql.execute("UPDATE delays SET delay = 0")
    server.kill()
    server.start()
    assert rows(server.connect(), "SELECT v FROM slow") == [("7",)]


def test_a_late_row_outlasts_a_kill_in_a_slow_tick_of_the_same_batch(server):
    """The derived stream has the batch cut in two. The first part revises the session, and the second closes it."""
    sql = server.connect()
    sql.execute("CREATE TABLE delays AS SELECT 1000000 AS delay; CREATE STREAM s (ts timestamp CQTIME) TYPE ARCHIVED")
    sql.execute("""
        CREATE ACTIVE TABLE slow APPEND AS
        SELECT count(*) AS n, pg_sleep(max(delay)) AS slept FROM s < SESSION '3 s' >, delays""")
    sql.execute("CREATE STREAM d AS SELECT count(*) FROM s < SESSION '7 s' >")
    sql.execute(f"INSERT INTO s VALUES ('{at(1)}')")
    sql.execute(f"INSERT INTO s VALUES ('{at(3)}'), ('{at(2)}'), ('{at(15)}')")
    assert state_of(sql, "slow") == "behind"
    sql.execute("UPDATE delays SET delay = 0")
    server.kill()
    server.start()
    assert server.connect().execute("SELECT n FROM slow").fetchall() == [(3,)]
