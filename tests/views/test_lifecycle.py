"""Materialized views under other sessions, cancels, kills, damage and backups."""

import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest

from tests.harness import Server, wait_until
from tests.test_faults import damage, state_of, value
from tests.test_lifecycle import refusal

SCHEMA = """
    CREATE TABLE o (id integer PRIMARY KEY, c integer, amount integer);
    CREATE TABLE c (c integer PRIMARY KEY, name text);
    INSERT INTO o VALUES (1, 1, 5), (2, 1, 6);
    INSERT INTO c VALUES (1, 'x');
"""
JOINED = "CREATE MATERIALIZED VIEW {0} AS SELECT {0}(amount) FROM o JOIN c USING (c)"


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as threads:
        yield threads


def test_a_view_waits_for_open_writes_and_may_be_cancelled_or_dropped_meanwhile(shared_server, sql, schema, pool):
    def begin(statement):
        """Return once it has said that it waits."""
        notices.clear()
        outcome = pool.submit(state_of, maker, statement)
        wait_until(lambda: notices)
        assert notices == [f'waiting for the open transactions that have written to "{t}"']
        return outcome

    t, other, view, notices = f"{schema}.t", f"{schema}.other", f"{schema}.v", []
    sql.execute(f"CREATE TABLE {t} (n integer); CREATE TABLE {other} AS SELECT 100 AS n")
    create = f"CREATE OR REPLACE MATERIALIZED VIEW {view} AS SELECT sum(n) FROM "
    with shared_server.connect() as maker, shared_server.connect() as writer, shared_server.connect() as reader:
        maker.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        writer.execute(f"BEGIN; INSERT INTO {t} VALUES (1); SAVEPOINT written")
        making = begin(create + t)
        maker.cancel()
        assert (making.result(), state_of(sql, f"TABLE {view}")) == ("57014", "42P01")

        making = begin(create + t)
        sql.execute(f"DROP MATERIALIZED VIEW {view}")
        assert making.result() == "42P01"

        sql.execute(create + other)
        making = begin(create + t)
        sql.execute(f"UPDATE {other} SET n = 200")
        assert (value(sql, f"TABLE {view}"), state_of(sql, f"REFRESH MATERIALIZED VIEW {view}")) == (200, "55000")
        maker.cancel()
        assert making.result() == "57014"
        sql.execute(f"UPDATE {other} SET n = 300")
        assert value(sql, f"TABLE {view}") == 300

        making = begin(create + t)
        sql.execute(f"DROP TABLE {other} CASCADE")
        assert making.result() == "42P01"

        making = begin(create + t)
        reading = pool.submit(value, reader, f"TABLE {view}")
        assert t in value(sql, f"SELECT waiting_for FROM tcq_queries WHERE name = '{view}'")
        # The transaction that holds the view up cannot wait for it.
        assert state_of(writer, f"TABLE {view}") == "55000"
        writer.execute("ROLLBACK TO written; COMMIT")
        assert (making.result(), reading.result()) == (None, 1)


def test_a_role_reads_a_view_by_its_own_grant_which_outlasts_a_replacement(shared_server, sql, schema):
    view = f"{schema}.v"
    sql.execute(f"CREATE TABLE {schema}.t AS SELECT 1 AS n; CREATE USER {schema} PASSWORD 'p'")
    sql.execute(f"CREATE MATERIALIZED VIEW {view} AS SELECT n FROM {schema}.t")
    with shared_server.connect(user=schema, password="p") as role:
        assert {state_of(role, f"{verb} {view}") for verb in ("TABLE", "EXPLAIN MATERIALIZED VIEW")} == {"42501"}
        sql.execute(f"GRANT SELECT ON {view} TO {schema}")
        sql.execute(f"CREATE OR REPLACE MATERIALIZED VIEW {view} AS SELECT n + 1 AS n FROM {schema}.t")
        assert (value(role, f"TABLE {view}"), state_of(role, f"EXPLAIN MATERIALIZED VIEW {view}")) == (2, None)
        refused = [f"REFRESH MATERIALIZED VIEW {view}", f"DROP MATERIALIZED VIEW {view}", f"EXPLAIN ANALYZE {view}"]
        refused.append(f"EXPLAIN CREATE MATERIALIZED VIEW w AS TABLE {schema}.t")
        assert {state_of(role, each) for each in refused} == {"42501"}
    sql.execute(f"DROP USER {schema}")


def test_views_outlive_kills_between_commits_and_in_mid_fill(server, pool, tmp_path):
    wide = "SELECT id, md5((id * n)::text) AS digest FROM o, generate_series(1, 60000) AS n WHERE id > 2"
    with server.connect() as sql, server.connect() as other:
        sql.execute(SCHEMA + ";".join(map(JOINED.format, ("max", "min", "sum"))))
        sql.execute(f"CREATE MATERIALIZED VIEW wide AS {wide}; DROP MATERIALIZED VIEW max")
        # The table's commit fits under this limit, and its views' does not. The next runtime has no limit.
        server.children["runtime"].rlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        assert state_of(sql, "INSERT INTO o VALUES (3, 1, 1)") is not None
        assert sql.execute("SELECT *, (SELECT count(*) FROM wide) FROM min, sum").fetchone() == (1, 12, 60000)

        sql.execute("CREATE STREAM s (v bigint, ts timestamp CQTIME) TYPE ARCHIVED")
        sql.execute("INSERT INTO s SELECT n, '2026-01-05' FROM generate_series(1, 1500000) AS n")
        making = pool.submit(state_of, other, "CREATE MATERIALIZED VIEW copied AS SELECT v FROM s")
        wait_until(lambda: value(sql, "SELECT sum(rows_out) FROM tcq_queries WHERE name = 'copied'"))
        server.kill()
        with suppress(psycopg.Error):
            making.result()
    server.start()
    with server.connect() as sql:
        assert sql.execute("SELECT count(*), count(DISTINCT v) FROM copied").fetchone() == (1500000, 1500000)
        sql.execute("DROP STREAM s CASCADE; DELETE FROM o WHERE id = 1")
    server.back_up(tmp_path / "copy" / "data")
    with Server(tmp_path / "copy") as restored, restored.connect() as sql:
        sql.execute("DELETE FROM o WHERE id = 3")
        assert sql.execute("SELECT *, (SELECT count(*) FROM wide) FROM min, sum").fetchone() == (6, 6, 0)
        assert "WARNING" not in restored.log.read_text()


def test_damaged_state_is_rebuilt_under_its_readers_or_refused_by_name(server):
    with server.connect() as sql:
        sql.execute(SCHEMA + "CREATE STREAM u (v integer, ts timestamp CQTIME);" + JOINED.format("max"))
        sql.execute("CREATE MATERIALIZED VIEW loose AS SELECT sum(v) FROM u")
        sql.execute("CREATE MATERIALIZED VIEW above AS SELECT max + (SELECT min(v) FROM u) FROM max")
        sql.execute(JOINED.format("min") + "; INSERT INTO u VALUES (10, '2026-01-05')")
    server.stop()
    of_max, of_loose, *_ = sorted((server.data / "snapshots").glob("*-runs0-*"))
    for path in (of_max, of_loose):
        damage(path)
    assert f'snapshot "{of_loose}" of "loose" is damaged' in refusal(server.data)
    of_loose.unlink()
    server.start()
    with server.connect() as sql:
        sql.execute("INSERT INTO o VALUES (3, 1, 7), (4, 1, 4)")
        assert sql.execute("SELECT * FROM max, min, above").fetchone() == (7, 4, 17)
        assert sql.execute("SELECT query, sqlstate FROM tcq_errors").fetchall() == [("loose", "XX001")]
        assert state_of(sql, "TABLE loose") == "55000"
