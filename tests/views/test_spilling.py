"""Views whose state is many times the budget, through kills, backups and damage."""

import psycopg
import pytest

from tests.harness import Server

BUDGET = ("--state-memory", "64kB")
VIEWS = {
    "totals": "SELECT k, count(*) AS n, sum(v) AS total, max(v) AS most FROM t GROUP BY k",
    "joined": "SELECT a.id, b.v FROM t a JOIN t b ON b.id = a.k",
}


def make(sql):
    sql.execute("CREATE TABLE t (id integer PRIMARY KEY, k integer, v integer)")
    sql.execute("INSERT INTO t SELECT g, g * 7 % 3000, g % 101 FROM generate_series(1, 6000) g")
    for name, query in VIEWS.items():
        sql.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")


def change_and_check(sql, turn):
    sql.execute(f"UPDATE t SET v = v + 1, k = k + {turn % 2} WHERE id % {[3, 500, 7][turn % 3]} = {turn % 3}")
    for name, query in VIEWS.items():
        assert sorted(sql.execute(f"TABLE {name}")) == sorted(sql.execute(query))


def spilled(server):
    return {path: path.stat().st_size for path in (server.data / "snapshots").glob("*.run")}


def test_spilled_state_survives_kills_and_goes_into_backups(tmp_path):
    with Server(tmp_path, *BUDGET) as server:
        with server.connect() as sql:
            make(sql)
            for turn in range(4):
                change_and_check(sql, turn)
            before = spilled(server)
            sql.execute("UPDATE t SET v = 0 WHERE id = 5")
            assert sum(size for _, size in spilled(server).items() - before.items()) < sum(before.values()) / 10
        server.kill()
        (stray := server.data / "snapshots" / "stray.run").touch()
        server.start()
        assert not stray.exists()
        with server.connect() as sql:
            change_and_check(sql, 5)
            sql.execute("REFRESH MATERIALIZED VIEW joined")
            sql.execute(f"CREATE OR REPLACE MATERIALIZED VIEW totals AS {VIEWS['totals'].replace(' FROM', ', 1 FROM')}")
            assert sql.execute("SELECT sum(n), count(*) = count(DISTINCT k) FROM totals").fetchone() == (6000, True)
            sql.execute(f"DROP MATERIALIZED VIEW totals; CREATE MATERIALIZED VIEW totals AS {VIEWS['totals']}")
            server.back_up(tmp_path / "copy" / "data")
            sql.execute("DROP TABLE t CASCADE")
        assert not spilled(server)
        assert "WARNING" not in server.log.read_text()
    with Server(tmp_path / "copy") as restored, restored.connect() as sql:
        change_and_check(sql, 6)
        assert "WARNING" not in restored.log.read_text()


def test_a_damaged_file_is_found_at_the_start_or_when_it_is_read(tmp_path):
    with Server(tmp_path, *BUDGET) as server:
        with server.connect() as sql:
            make(sql)
        server.stop()
        files = sorted(spilled(server))
        of_totals = [path for path in files if path.name.split("-")[0] == files[0].name.split("-")[0]]
        for path in of_totals:
            path.write_bytes(b"\xff" * 64 + path.read_bytes()[64:])
        files[-1].write_bytes(files[-1].read_bytes()[:-4096])
        server.start()
        assert server.log.read_text().count("so it is rebuilt") == 1
        with server.connect() as sql:
            change_and_check(sql, 0)
        assert server.log.read_text().count("so it is rebuilt") == 2


def test_a_join_that_makes_many_rows_takes_its_change_in_pieces(sql):
    """At once, either change would take more than max_state."""
    sql.execute("SET max_state = '1MB'; CREATE TABLE a (x integer); CREATE TABLE b (y integer)")
    query = "SELECT x % 3 AS r, count(*) AS n, sum(x * y) AS total FROM a, b GROUP BY 1"
    sql.execute("INSERT INTO a SELECT generate_series(1, 300); INSERT INTO b SELECT generate_series(1, 300)")
    sql.execute(f"CREATE MATERIALIZED VIEW v AS {query}")
    sql.execute("UPDATE a SET x = x + 200; DELETE FROM b WHERE y % 2 = 0")
    assert sorted(sql.execute("TABLE v")) == sorted(sql.execute(query))
    with pytest.raises(psycopg.Error, match="larger than max_state"):
        sql.execute("CREATE MATERIALIZED VIEW pairs AS SELECT x, y FROM a, b")
