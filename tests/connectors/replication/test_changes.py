"""What PostgreSQL does to a published table's rows happens here too."""

import psycopg
import pytest

from tests.harness import wait_until

LARGE = "(SELECT string_agg(md5(i::text), E'\\t\\\\\\n') FROM generate_series(1, {}) i)"


def test_a_copy_and_then_every_kind_of_change(pair):
    pair.both("CREATE TABLE t (id integer PRIMARY KEY, v text)")
    pair.sql.execute(
        "INSERT INTO t VALUES (99, 'stale'); CREATE MATERIALIZED VIEW n AS SELECT count(*), sum(id) FROM t"
    )
    pair.pg.execute("INSERT INTO t VALUES (1, 'a'), (2, NULL), (3, ''), (4, '\\N')")
    pair.follow("t")
    pair.agree()
    for change in (
        "INSERT INTO t VALUES (5, 'é'), (6, NULL); UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2",
        "UPDATE t SET id = id + 10 WHERE id > 3",
        "BEGIN; INSERT INTO t VALUES (7); ROLLBACK; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1, 'again')",
        "INSERT INTO t VALUES (8); TRUNCATE t; INSERT INTO t VALUES (3, 'after')",
        "TRUNCATE t",
    ):
        pair.pg.execute(change)
        pair.agree()
        pair.agree("SELECT * FROM n", "SELECT count(*), sum(id) FROM t")
    assert pair.here("SELECT state, last_error FROM tcq_connectors") == [("running", None)]


def test_values_of_every_type_arrive_as_they_are(pair):
    values = {
        "smallint": "-32768",
        "bigint": "9223372036854775807",
        "numeric": "123456789012345678901234567890123456789012.50",
        "numeric(8, 2)": "-0.5",
        "real": "1.1",
        "double precision": "NaN",
        "boolean": "f",
        "varchar(5)": "a\tb\r\n",
        "char(3)": "a",
        "bytea": "\\x00ff5c",
        "date": "0001-01-01",
        "timestamp": "2026-01-05 09:30:00.123456",
        "timestamptz": "1890-01-05 09:30+05:30",
        "time": "23:59:59.5",
        "interval": "-1 year 2 days -03:00:00.5",
        "uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        "json": '{"a":  [1, "\\n"]}',
        "jsonb": '{"b": 1.50, "a": null}',
        "inet": "10.0.0.0/8",
        "integer[]": "{1,NULL}",
        "text[]": '{"a b","\\\\",""}',
    }
    pair.both(f"CREATE TABLE t (id integer PRIMARY KEY, {', '.join(f'c{n} {each}' for n, each in enumerate(values))})")
    insert = f"INSERT INTO t VALUES (%s{', %s' * len(values)})"
    pair.pg.execute(insert, [1, *values.values()])
    pair.follow("t")
    pair.agree()
    pair.pg.execute(insert, [2, *values.values()])
    pair.pg.execute("INSERT INTO t VALUES (3)")
    assert len(pair.agree()) == 3


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_large_values_that_did_not_change_are_kept(pair, identity):
    pair.both("CREATE TABLE t (id integer PRIMARY KEY, n integer, a text NOT NULL, b text)")
    pair.pg.execute(
        f"ALTER TABLE t REPLICA IDENTITY {identity}; INSERT INTO t VALUES (1, 0, {LARGE.format(40_000)}, '')"
    )
    pair.follow("t")
    pair.agree()
    pair.pg.execute("UPDATE t SET n = 1")
    pair.agree()
    large = LARGE.format(400)
    pair.pg.execute(f"""
        INSERT INTO t VALUES (2, 0, {large}, reverse({large})); UPDATE t SET n = 2; UPDATE t SET id = id + 2;
        UPDATE t SET id = 1 WHERE id = 4; UPDATE t SET b = upper({large}) WHERE id = 3; UPDATE t SET n = 3""")
    pair.agree()


def test_a_table_with_no_key_loses_one_copy_for_each_delete(pair):
    pair.pg.execute("CREATE TABLE t (a integer, b text, extra serial); ALTER TABLE t REPLICA IDENTITY FULL")
    pair.sql.execute("CREATE TABLE t (a integer, b text); CREATE MATERIALIZED VIEW n AS SELECT count(*) FROM t")
    pair.pg.execute("INSERT INTO t VALUES (1, NULL), (1, NULL), (1, NULL), (2, 'x'), (2, 'x')")
    pair.follow("t")
    pair.runs()
    pair.pg.execute("DELETE FROM t WHERE extra IN (1, 3); UPDATE t SET a = 1, b = NULL WHERE extra = 4")
    assert len(pair.agree("SELECT a, b FROM t")) == 3
    pair.agree("SELECT * FROM n", "SELECT count(*) FROM t")


def test_with_no_key_a_delete_takes_no_row_that_is_only_equal(pair):
    pair.both("CREATE TABLE t (span interval, x double precision)")
    pair.pg.execute("""
        ALTER TABLE t REPLICA IDENTITY FULL;
        INSERT INTO t VALUES ('1 mon', NULL), ('30 days', NULL), (NULL, '0'), (NULL, '-0')""")
    pair.follow("t")
    pair.runs()
    pair.pg.execute("DELETE FROM t WHERE span::text = '30 days' OR x::text = '-0'")
    pair.agree()


def test_a_stored_generated_column_comes_if_it_is_published(pair):
    if pair.pg.info.server_version < 18_00_00:
        pytest.skip("generated columns are published since PostgreSQL 18")
    pair.pg.execute("""
        CREATE TABLE t (id integer PRIMARY KEY, v integer GENERATED ALWAYS AS (2 * id) STORED);
        CREATE PUBLICATION shop FOR TABLE t WITH (publish_generated_columns = stored)""")
    pair.sql.execute("CREATE TABLE t (id integer PRIMARY KEY, v integer)")
    pair.follow("t")
    pair.runs()
    pair.pg.execute("INSERT INTO t VALUES (1)")
    pair.agree()


def test_the_far_key_serves_a_table_that_has_none_here(pair):
    pair.pg.execute('CREATE TABLE t (v text, "Order Id" numeric PRIMARY KEY); INSERT INTO t VALUES (1, 1), (2, 2)')
    pair.sql.execute("CREATE TABLE t (order_id numeric, v text)")
    pair.follow("t")
    pair.runs()
    pair.pg.execute("""UPDATE t SET v = 'x'; DELETE FROM t WHERE "Order Id" = 1""")
    pair.agree("SELECT v, order_id FROM t", "SELECT * FROM t")


def test_rows_may_share_a_deferred_key_on_the_way(pair):
    pair.pg.execute("CREATE TABLE t (id integer PRIMARY KEY DEFERRABLE, v text); ALTER TABLE t REPLICA IDENTITY FULL")
    pair.sql.execute("CREATE TABLE t (id integer PRIMARY KEY, v text)")
    pair.pg.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    pair.follow("t")
    pair.runs()
    pair.pg.execute("UPDATE t SET id = id + 1")
    pair.agree()


@pytest.mark.parametrize("pair", [["SQL_ASCII"]], indirect=True)
def test_a_row_that_does_not_fit_costs_only_itself_and_is_reported(pair):
    pair.pg.execute("CREATE TABLE t (id text PRIMARY KEY, v text)")
    pair.pg.execute(r"INSERT INTO t VALUES ('1', 'a'), ('01', 'a'), ('x', 'b'), ('2', E'\xff')")
    pair.sql.execute("CREATE TABLE t (id integer PRIMARY KEY, v text NOT NULL)")
    pair.follow("t")
    pair.runs()
    pair.pg.execute(r"INSERT INTO t VALUES ('3', NULL), ('4', E'\xfe'), ('5', 'e')")
    wait_until(lambda: pair.here("SELECT * FROM t") == [("1", "a"), ("5", "e")])
    wait_until(lambda: pair.here("SELECT count(*) FROM tcq_rejected") == [("5",)])
    assert pair.told("differs from its original")[1] == "running"
    assert pair.here("SELECT * FROM tcq_errors WHERE sqlstate = 'XX001' AND message LIKE '%differs from%'")


def test_a_row_filter_and_a_column_list_hold_for_the_copy_too(pair):
    if pair.pg.info.server_version < 15_00_00:
        pytest.skip("row filters came with PostgreSQL 15")
    pair.pg.execute("CREATE TABLE t (id integer PRIMARY KEY, secret text, v text)")
    pair.pg.execute("CREATE PUBLICATION shop FOR TABLE t (id, v) WHERE (id > 1); INSERT INTO t VALUES (1), (2)")
    pair.sql.execute("CREATE TABLE t (id integer PRIMARY KEY, v text)")
    pair.follow("t")
    pair.agree(there="SELECT id, v FROM t WHERE id > 1")
    pair.pg.execute("UPDATE t SET id = 8 - 4 * id, v = 'moved'")
    assert pair.agree(there="SELECT id, v FROM t WHERE id > 1") == [("4", "moved")]


@pytest.mark.parametrize("via_root", [True, False])
def test_partitions(pair, via_root):
    pair.pg.execute(f"""
        CREATE TABLE t (id integer PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE high (v text, id integer NOT NULL);
        ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
        INSERT INTO t VALUES (1, 'a'), (11, 'b');
        CREATE PUBLICATION shop FOR TABLE t WITH (publish_via_partition_root = {via_root})""")
    pair.sql.execute("CREATE TABLE t (id integer PRIMARY KEY, v text)")
    pair.follow("t")
    pair.runs()
    pair.pg.execute("CREATE TABLE top PARTITION OF t FOR VALUES FROM (20) TO (30)")
    pair.pg.execute(
        "INSERT INTO t VALUES (21, 'c'); UPDATE t SET id = 12 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 11"
    )
    pair.agree()
    assert pair.here("SELECT last_error FROM tcq_connectors") == [(None,)]
    for unsent in (
        "TRUNCATE low",
        "ALTER TABLE t DETACH PARTITION high",
        "CREATE TABLE more (LIKE t); INSERT INTO more VALUES (31); ALTER TABLE t ATTACH PARTITION more DEFAULT",
    ):
        pair.pg.execute(unsent)
        pair.agree()


def test_a_transaction_shows_whole_across_tables_also_if_it_comes_in_parts(pair):
    pair.both("CREATE TABLE a (id integer PRIMARY KEY, pad text); CREATE TABLE b (id integer PRIMARY KEY)")
    pair.sql.execute("CREATE MATERIALIZED VIEW n AS SELECT (SELECT count(*) FROM a) a, (SELECT count(*) FROM b) b")
    pair.follow("a", "b")
    pair.runs()
    assert len(pair.slots()) == 1
    with pair.server.connect() as watcher:
        watcher.execute("DECLARE c CURSOR FOR SUBSCRIBE n")
        pair.pg.execute("""
            INSERT INTO a SELECT i, repeat('x', 1000) FROM generate_series(1, 20000) i;
            INSERT INTO b SELECT id FROM a""")
        assert watcher.execute("FETCH 3 c").fetchall() == [(1, 0, 0), (-1, 0, 0), (1, 20000, 20000)]


def test_a_paused_source_catches_up_and_repeats_nothing_for_the_others(pair):
    pair.both("CREATE TABLE a (n integer); CREATE TABLE b (n integer)")
    pair.follow("a", "b")
    pair.runs()
    pair.sql.execute("ALTER SOURCE a_in PAUSE")
    pair.pg.execute("INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)")
    pair.agree("SELECT * FROM b")
    assert not pair.here("SELECT * FROM a")
    pair.sql.execute("ALTER SOURCE a_in RESUME")
    pair.pg.execute("INSERT INTO a VALUES (2); INSERT INTO b VALUES (2)")
    pair.agree("SELECT * FROM a UNION ALL SELECT * FROM b")


def test_the_slot_moves_on_while_the_tables_are_quiet_and_goes_with_the_last_source(pair):
    pair.both("CREATE TABLE t (id integer PRIMARY KEY); CREATE TABLE u (id integer PRIMARY KEY)")
    pair.follow("t", "u")
    pair.runs()
    pair.pg.execute("CREATE TABLE elsewhere AS SELECT 1")
    [(lsn,)] = pair.there("SELECT pg_current_wal_lsn()")
    wait_until(lambda: pair.there(f"SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn >= '{lsn}'"))
    pair.sql.execute("DROP SOURCE t_in")
    assert len(pair.slots()) == 1
    pair.sql.execute("ALTER SOURCE u_in PAUSE; DROP SOURCE u_in")
    assert not pair.slots()


def test_nothing_is_confirmed_before_it_is_committed(pair):
    pair.both("CREATE TABLE t (id integer PRIMARY KEY, v integer); INSERT INTO t VALUES (1, 0)")
    pair.follow("t")
    pair.runs()
    with pair.server.connect(autocommit=False) as holder:
        holder.execute("DELETE FROM t")
        pair.pg.execute("UPDATE t SET v = 1")
        [(lsn,)] = pair.there("SELECT pg_current_wal_lsn()")
        pair.told("a transaction here")
        assert pair.there(f"SELECT confirmed_flush_lsn < '{lsn}' FROM pg_replication_slots") == [("t",)]
        holder.rollback()
    pair.agree()


def test_what_cannot_be_followed_is_refused_at_once(pair):
    pair.both("CREATE TABLE t (id integer PRIMARY KEY); CREATE TABLE u (id integer)")
    pair.sql.execute("CREATE STREAM s (id integer, ts timestamp CQTIME)")
    pair.follow("t")
    create = f"CREATE SOURCE x FROM '{pair.url}' INTO "
    for statement, state in {
        create + "s WITH (publication = shop)": "0A000",
        create + "t WITH (table = t, key = id)": "55006",
        create + "u WITH (publication = shop, key = id)": "22023",
        "ALTER SOURCE t_in SET (publication = other)": "22023",
    }.items():
        with pytest.raises(psycopg.Error) as raised:
            pair.sql.execute(statement)
        assert raised.value.sqlstate == state
    pair.sql.execute("DROP STREAM s")
