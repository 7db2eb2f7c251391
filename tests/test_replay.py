"""Replays that are long enough for other things to happen meanwhile."""

import threading

import psycopg
import pytest

from tests.harness import Server, wait_until

ROWS = 300_000
# Each tick of this is a call over a thousand rows, so its replay takes many slices.
SLOW = "SELECT count(DISTINCT v), min(v) FROM s < VISIBLE '1 s' ADVANCE '20 ms' START AT '2026-01-05 00:00:01' >"


def feed(sql, first, last):
    rows = f"SELECT n, timestamp '2026-01-05' + n * interval '1 ms' FROM generate_series({first}, {last}) AS n"
    sql.execute(f"INSERT INTO s {rows}")


def expected(last):
    return [(1000, first) for first in range(0, last - 999, 20)]


@pytest.fixture
def filled(tmp_path):
    with Server(tmp_path, "--snapshot-rows", "50000") as server:
        with server.connect() as sql:
            sql.execute("CREATE STREAM s (v integer, ts timestamp CQTIME) TYPE ARCHIVED")
            feed(sql, 0, ROWS)
        yield server


def create_in_background(server, outcome):
    def create():
        try:
            outcome.append(sql.execute(f"CREATE ACTIVE TABLE replayed APPEND AS {SLOW}").statusmessage)
        except psycopg.Error as error:
            outcome.append(error.sqlstate)
        sql.close()

    def has_rows():
        return other.execute("SELECT max(rows_out) FROM tcq_queries WHERE name = 'replayed'").fetchone()[0]

    sql, thread = server.connect(), threading.Thread(target=create)
    thread.start()
    with server.connect() as other:
        assert wait_until(has_rows) < len(expected(ROWS))
    return sql, thread


def test_the_feed_and_other_queries_go_on_during_a_replay(filled):
    _, thread = create_in_background(filled, outcome := [])
    with filled.connect() as sql:
        sql.execute(f"DECLARE history CURSOR FOR {SLOW}; DECLARE live CURSOR FOR SELECT v FROM s < NOW >")
        sql.execute("DECLARE resumed CURSOR FOR SELECT v FROM s < NOW START AFTER 1 >")
        last, rounds = ROWS, 0
        while thread.is_alive():
            feed(sql, last + 1, last := last + 100)
            assert sql.execute("FETCH ALL FROM live").fetchall()[-1] == (last,)
            rounds += 1
        feed(sql, last + 1, last := last + 100)
        assert (outcome, rounds > 1) == (["CREATE ACTIVE TABLE"], True)
        assert sql.execute("TABLE replayed").fetchall() == expected(last)
        assert sql.execute("FETCH ALL FROM history WITH (TIMEOUT 0)").fetchall() == expected(last)
        assert sql.execute("FETCH ALL FROM resumed WITH (TIMEOUT 0)").fetchall() == [(v,) for v in range(1, last + 1)]


@pytest.mark.parametrize("end", [Server.kill, Server.stop])
def test_a_replay_goes_on_after_a_restart(filled, end):
    _, thread = create_in_background(filled, [])
    end(filled)
    thread.join()
    filled.start()
    with filled.connect() as sql:
        feed(sql, ROWS + 1, ROWS + 100)
        assert sql.execute("TABLE replayed").fetchall() == expected(ROWS + 100)


def test_a_cancelled_replay_leaves_no_table(filled):
    creator, thread = create_in_background(filled, outcome := [])
    creator.cancel()
    thread.join()
    with filled.connect() as sql, pytest.raises(psycopg.errors.UndefinedTable):
        sql.execute("TABLE replayed")
    assert outcome == ["57014"]
