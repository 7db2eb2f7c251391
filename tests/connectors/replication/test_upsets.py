"""What is wrong or has changed on the other side is either mended or told, with what to do."""

import contextlib

import psycopg
import pytest

from tests.connectors.replication.conftest import Pair
from tests.far_ends.postgres import Cluster
from tests.harness import Server, wait_until

TABLE = "CREATE TABLE t (id integer PRIMARY KEY, v integer)"


@pytest.fixture
def following(pair):
    pair.both(TABLE)
    pair.pg.execute("INSERT INTO t VALUES (1, 1); CREATE PUBLICATION shop FOR TABLE t")
    pair.follow("t")
    pair.runs()
    return pair


def test_a_wrong_wal_level(lasting_server):
    with contextlib.ExitStack() as stack:
        pair = Pair(Cluster(stack), lasting_server, stack)
        stack.callback(pair.clear)
        pair.both(TABLE)
        pair.follow("t")
        assert "ALTER SYSTEM SET wal_level = logical" in pair.notices[0]
        pair.told("ALTER SYSTEM SET wal_level = logical")
        pair.pg.execute("INSERT INTO t VALUES (1, 1)")
        pair.pg.execute("ALTER SYSTEM SET wal_level = logical")
        pair.cluster.stop()
        pair.cluster.start()
        pair.runs()
        assert pair.here("SELECT * FROM t") == [("1", "1")]
        # It must not keep the server from shutting down.
        pair.cluster.stop()
        pair.sql.execute("DROP SOURCE t_in")
        assert "could not drop the replication slot" in pair.notices[-1]
        pair.cluster.start()


def test_each_mistake_is_told_in_turn_and_holds_up_no_other_table(pair):
    pair.both("CREATE TABLE u (id integer PRIMARY KEY)")
    pair.sql.execute(TABLE)
    pair.pg.execute("CREATE PUBLICATION shop FOR TABLE u")
    pair.follow("u", "t")
    for number, (words, mend) in enumerate(
        {
            "has no table": "CREATE TABLE t (ident integer, v integer); INSERT INTO t VALUES (1, 1)",
            "ALTER PUBLICATION shop ADD TABLE t": "ALTER PUBLICATION shop ADD TABLE t",
            'no column "id"': "ALTER TABLE t RENAME ident TO id",
            "REPLICA IDENTITY FULL": "ALTER TABLE t ADD PRIMARY KEY (id, v)",
            "the replica identity of t is (id, v)": "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)",
        }.items()
    ):
        assert pair.told(words)[1] == "retrying"
        pair.pg.execute("INSERT INTO u VALUES (%s)", [number])
        pair.agree("SELECT * FROM u")
        pair.pg.execute(mend)
    pair.agree()


def test_a_role_needs_only_replication_and_select(pair):
    pair.both(TABLE)
    pair.pg.execute("CREATE ROLE follower LOGIN; INSERT INTO t VALUES (1, 1)")
    pair.follow("t", url=pair.cluster.url("follower", pair.database))
    pair.told("ALTER ROLE follower REPLICATION")
    pair.pg.execute("ALTER ROLE follower REPLICATION")
    pair.told("GRANT SELECT")
    pair.pg.execute("GRANT SELECT ON t TO follower")
    pair.agree()


def test_a_copy_that_fails_and_a_lock_on_another_table_hold_up_nothing(pair):
    pair.both(f"{TABLE}; CREATE TABLE u (id integer PRIMARY KEY)")
    pair.pg.execute("""
        CREATE ROLE limited LOGIN REPLICATION; GRANT SELECT ON t, u TO limited; CREATE TABLE busy (n integer);
        INSERT INTO t VALUES (1, 1); ALTER TABLE t ENABLE ROW LEVEL SECURITY""")
    pair.follow("u", "t", url=pair.cluster.url("limited", pair.database))
    pair.told("BYPASSRLS")
    pair.pg.execute("INSERT INTO u VALUES (1)")
    pair.agree("SELECT * FROM u")
    pair.pg.execute("ALTER ROLE limited BYPASSRLS")
    pair.agree()
    with psycopg.connect(pair.url) as migration:
        migration.execute("LOCK busy")
        pair.pg.execute("UPDATE t SET v = 2")
        pair.agree()


def test_a_name_that_nearly_fits_is_told(pair):
    pair.pg.execute('CREATE TABLE "T" (rowid integer); ALTER TABLE "T" REPLICA IDENTITY FULL')
    pair.sql.execute("CREATE TABLE t (rowid integer)")
    pair.follow("t")
    assert """try table = '"T"'""" in pair.notices[-1]
    pair.sql.execute("""ALTER SOURCE t_in SET (table = '"T"')""")
    pair.told("call it row_id")


def test_a_table_that_leaves_a_published_schema_for_a_while_is_copied_again(pair):
    if pair.pg.info.server_version < 15_00_00:
        pytest.skip("publications of schemas came with PostgreSQL 15")
    pair.both(TABLE)
    pair.pg.execute("CREATE PUBLICATION shop FOR TABLES IN SCHEMA public")
    pair.follow("t")
    pair.runs()
    pair.pg.execute("""
        CREATE SCHEMA aside; ALTER TABLE t SET SCHEMA aside; INSERT INTO aside.t VALUES (1, 1);
        ALTER TABLE aside.t SET SCHEMA public; DROP SCHEMA aside""")
    pair.agree()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("ALTER TABLE t ALTER v TYPE bigint USING v * 100", 'column "v" of t has changed from integer to bigint'),
        ("ALTER TABLE t RENAME v TO w", 'column "v" of t was dropped or renamed'),
    ],
)
def test_a_changed_column_stops_the_source_until_its_table_is_emptied(following, change, words):
    following.pg.execute(change + "; INSERT INTO t VALUES (2, 2)")
    error, state = following.told(words)
    assert ("TRUNCATE t" in error, state) == (True, "retrying")
    assert following.here("SELECT * FROM t") == [("1", "1")]
    following.sql.execute("TRUNCATE t")
    following.agree(there="SELECT id, (to_jsonb(t) ->> 'v') FROM t")


def test_a_new_column_is_told_of_and_left_out(following):
    following.pg.execute("ALTER TABLE t ADD note text; INSERT INTO t VALUES (2, 2, 'x')")
    following.agree("SELECT id, v FROM t")
    assert following.told('new column "note"')[1] == "running"


def test_changes_that_the_stream_does_not_tell_of_make_it_copy_again(following):
    for unsent in (
        "ALTER TABLE t ALTER v TYPE integer USING v + 1",
        "ALTER TABLE t DROP v, ADD v integer DEFAULT 7",
        "ALTER PUBLICATION shop DROP TABLE t; UPDATE t SET v = 8; ALTER PUBLICATION shop ADD TABLE t",
        "ALTER TABLE t RENAME v TO w; UPDATE t SET w = 9; ALTER TABLE t RENAME w TO v",
        f"DROP PUBLICATION shop; DROP TABLE t; {TABLE}; INSERT INTO t VALUES (5, 5);"
        "CREATE PUBLICATION shop FOR TABLE t",
    ):
        following.pg.execute(unsent)
        following.agree()
    following.told("copied again")


def test_a_lost_slot(following):
    following.sql.execute("ALTER SOURCE t_in PAUSE")
    [slot] = following.slots()
    wait_until(lambda: following.there("SELECT 1 FROM pg_replication_slots WHERE NOT active"))
    following.pg.execute(f"SELECT pg_drop_replication_slot('{slot}'); DELETE FROM t; INSERT INTO t VALUES (2, 2)")
    following.sql.execute("ALTER SOURCE t_in RESUME")
    assert "run TRUNCATE t" in following.told("was dropped or is lost")[0]
    assert following.here("SELECT * FROM t") == [("1", "1")]
    following.sql.execute("TRUNCATE t")
    following.agree()


def test_a_copy_of_the_data_folder_takes_nothing_from_the_original(following, tmp_path):
    following.sql.execute("ALTER SOURCE t_in PAUSE")
    following.server.back_up(tmp_path / "data")
    following.pg.execute("INSERT INTO t VALUES (2, 2)")
    with Server(tmp_path) as copy, copy.connect() as sql:
        sql.execute("ALTER SOURCE t_in RESUME")
        wait_until(lambda: sql.execute("SELECT count(*) FROM t").fetchone() == (2,))
        assert len(following.slots()) == 2
        sql.execute("DROP SOURCE t_in")
    following.sql.execute("ALTER SOURCE t_in RESUME")
    following.agree()
    assert following.here("SELECT last_error FROM tcq_connectors") == [(None,)]
