"""The source reads each row once and in order, whatever the order of commits, keys and times."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tailrace.connectors import postgres
from tests.connectors.helpers import STREAM, archived, ask, wait_for_state
from tests.connectors.postgres.drivers import IDENTITY, PARTITIONED, PLAIN, TABLE, TIMED, VIEW, WITH_TIME, Source
from tests.far_ends.common import TS
from tests.harness import wait_until


@pytest.fixture
def shows_waits(monkeypatch):
    monkeypatch.setattr(postgres.source, "LONG_WAIT_SECONDS", 0)


# Commits out of key order


def test_eight_writers_and_then_a_restarted_identity_through_a_server(db, server):
    db.run(TABLE)
    options = "table = t, key = id, interval = '10 ms'"
    ask(server, f"{STREAM}; CREATE SOURCE pull FROM '{db.cluster.url('reader')}' INTO s WITH ({options})")
    wait_for_state(server, "running")

    def write(session):
        for _ in range(100):
            session.execute(
                f"INSERT INTO t SELECT id, id, timestamp '{TS}' + id * interval '1 s' FROM nextval('t_id_seq') id"
            )
            session.execute("SELECT pg_sleep(random() * 0.02)")
            session.commit()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, [db.session() for _ in range(8)]))
    wait_until(lambda: 800 in archived(server))
    assert archived(server) == list(range(1, 801))

    server.stop()
    db.run("TRUNCATE t RESTART IDENTITY; INSERT INTO t (n, ts) SELECT generate_series(801, 1700), '2026-01-05 12:00'")
    server.start()
    wait_until(lambda: 1700 in archived(server))
    assert archived(server) == list(range(1, 1701))
    assert "started again" in ask(server, "SELECT last_error FROM tcq_connectors")[0][0]


@pytest.mark.parametrize(
    ("schema", "table"),
    [(TABLE, "t"), (IDENTITY, "t"), (PARTITIONED, "t"), (VIEW, "v")],
    ids=["serial", "identity", "partitioned", "view"],
)
@pytest.mark.parametrize(
    ("first", "then"),
    [
        ("INSERT INTO t (n) VALUES (1)", "SELECT"),
        ("SAVEPOINT a; INSERT INTO t (n) VALUES (1); RELEASE a", "SELECT"),
        ("SELECT nextval('t_id_seq')", "INSERT INTO t (id, n) VALUES (currval('t_id_seq'), 1)"),
        ("SAVEPOINT a; SELECT nextval('t_id_seq'); ROLLBACK TO a", "INSERT INTO t (id, n) VALUES (lastval(), 1)"),
    ],
    ids=["insert", "subtransaction", "no xid", "aborted subtransaction"],
)
def test_a_lower_key_is_waited_for(db, shows_waits, schema, table, first, then):
    db.run(schema)
    db.give([0])
    sources, slow = [db.source(table=table), db.source(table=table)], db.session()
    assert [each.poll() for each in sources] == [[0], [0]]
    slow.execute(first)
    db.give([2])
    assert [each.poll() for each in sources] == [[0], [0]]
    shown = f"id = 1; waiting for the open transaction of process {slow.info.backend_pid}"
    assert sources[0].position["shown"] == shown
    slow.execute(then)
    slow.commit()
    assert [each.poll() for each in sources] == [[0, 1, 2], [0, 1, 2]]
    assert (sources[0].position["shown"], sources[0].warnings) == ("id = 3", [])


def test_writers_that_always_overlap_do_not_starve_it(db):
    db.run(TABLE)
    source, sessions = db.source(), [db.session(), db.session()]
    for n in range(10):
        db.give([n], sessions[n % 2])
        sessions[1 - n % 2].commit()
        assert source.poll() == list(range(n - 1))


def test_unrelated_transactions_do_not_hold_up_a_serial_key(db):
    db.run(f"{TABLE}; CREATE TABLE other (id serial)")
    db.session().execute("INSERT INTO other DEFAULT VALUES")
    db.session("template1").execute("SELECT txid_current()")
    db.session().execute("TABLE t; TABLE t_id_seq; ANALYZE t")
    db.give([1])
    assert db.source().poll() == [1]


def test_a_key_of_now_waits_for_a_transaction_that_has_touched_nothing(db):
    db.run("CREATE TABLE t (id timestamptz DEFAULT now(), n bigint)")
    db.session("template1").execute("SELECT txid_current()")
    db.session(application_name="pg_dump").execute("TABLE t")
    sources, slow = [db.source(), db.source()], db.session()
    slow.execute("SELECT")
    db.give([2])
    assert [each.poll() for each in sources] == [[], []]
    db.give([1], slow)
    slow.commit()
    assert [each.poll() for each in sources] == [[1, 2], [1, 2]]


def test_a_prepared_transaction_is_waited_for(other_db, shows_waits):
    other_db.run(TABLE)
    source, slow = other_db.source(), other_db.session()
    other_db.give([1], slow)
    other_db.give([2])
    assert source.poll() == []
    slow.execute("PREPARE TRANSACTION 'p'")
    assert (source.poll(), source.position["shown"]) == ([], "waiting for a prepared transaction")
    other_db.run("COMMIT PREPARED 'p'")
    assert source.poll() == [1, 2]


def test_a_standby_waits_for_the_primarys_transactions(other_db, primary_and_standby, shows_waits):
    standby = primary_and_standby[1]

    def replay():
        [lsn] = other_db.run("SELECT pg_current_wal_lsn()").fetchone()
        wait_until(lambda: standby.sql.execute("SELECT pg_last_wal_replay_lsn() >= %s", [lsn]).fetchone()[0])

    other_db.run(TABLE)
    source, slow, quick = other_db.source(standby.url("reader")), other_db.session(), other_db.session()
    # The lower key gets the higher xid, which no snapshot lists.
    quick.execute("SELECT txid_current()")
    other_db.give([1], slow)
    other_db.give([2], quick)
    quick.commit()
    replay()
    assert source.poll() == []
    assert source.position["shown"].endswith("on the primary")
    slow.commit()
    replay()
    assert (source.poll(), source.warnings) == ([1, 2], [])


# Times out of key order


def test_eight_writers_with_times_of_now_have_no_late_row(db, server):
    db.run(TIMED)
    options = "table = t, key = id, interval = '10 ms'"
    ask(server, f"{STREAM} WITH (lateness = '0')")
    ask(server, f"CREATE SOURCE pull FROM '{db.cluster.url('reader')}' INTO s WITH ({options})")
    wait_for_state(server, "running")

    def write(first, session):
        for n in range(first, 400, 8):
            session.execute("SELECT pg_sleep(random() * 0.02)")
            db.give([n], session)
            session.commit()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write, range(8), [db.session() for _ in range(8)]))
    wait_until(lambda: ask(server, "SELECT accepted + late FROM tcq_streams WHERE name = 's'") == [("400",)])
    assert sorted(archived(server)) == list(range(400))


@pytest.mark.parametrize("between", [Source.poll, Source.stop])
def test_a_row_waits_for_an_older_one_with_a_higher_key(db, between):
    db.run(TIMED)
    source, slow, slower = db.source(columns=WITH_TIME), db.session(), db.session()
    db.give([0])
    slow.execute("SELECT")
    db.give([2])
    assert source.poll() == []
    slower.execute("SELECT")
    db.give([1], slow)
    slow.commit()
    assert source.poll() == [0]
    between(source)
    db.run("UPDATE t SET ts = now() WHERE n = 0")
    db.give([3], slower)
    slower.commit()
    assert (source.poll(), source.poll(), source.warnings) == ([0, 1, 2, 3], [0, 1, 2, 3], [])


@pytest.mark.parametrize("key", ["DEFAULT", "n / 3"])
def test_a_backlog_of_many_polls_is_read_once_and_in_time_order(db, monkeypatch, key):
    monkeypatch.setattr(postgres.queries, "ROWS_PER_POLL", 7)
    db.run(TIMED)
    for n in (3 * np.random.default_rng(0).permutation(20)[:, None] + np.arange(3)).flat:
        db.run(f"INSERT INTO t VALUES ({key.replace('n', str(n))}, {n}, timestamp '{TS}' + interval '{n} s')")
    assert db.source(columns=WITH_TIME).poll() == list(range(60))


# Keys that repeat, or come late


@pytest.mark.parametrize("table", ["t", "v"])
def test_more_rows_with_the_last_key(db, table):
    db.run(f"{PLAIN}; CREATE VIEW v AS TABLE t; INSERT INTO t VALUES (1, 0), (2, 1)")
    source = db.source(table=table)
    source.poll()
    db.run("INSERT INTO t VALUES (2, 2)")
    assert source.poll() == [0, 1, 2]
    source.stop()
    db.run("INSERT INTO t VALUES (3, 4), (2, 3); UPDATE t SET n = -1 WHERE id = 1")
    assert (source.poll(), source.poll(), source.warnings) == ([0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [])


def test_more_than_a_polls_worth_with_one_key(db):
    most = postgres.queries.ROWS_PER_POLL
    db.run(f"{PLAIN}; INSERT INTO t SELECT 1 + n / {most + 10}, n FROM generate_series(0, {most + 19}) n")
    source = db.source()
    assert sorted(source.poll()) == list(range(most + 20))
    db.run("INSERT INTO t VALUES (1, -1), (2, -2)")
    source.stop()
    assert (source.poll()[most + 20 :], source.warnings) == ([-1, -2], [])


def test_keys_from_a_sequences_cache_are_read_late(db):
    db.run(f"{TABLE}; ALTER SEQUENCE t_id_seq CACHE 20")
    source, sessions = db.source(), [db.session() for _ in range(3)]
    db.session("template1").execute("SELECT txid_current()")
    for n in range(90):
        sessions[n % 3].execute("SAVEPOINT a")
        db.give([n], sessions[n % 3])
        sessions[(n + 1) % 3].commit()
        source.poll()
    for each in sessions:
        each.commit()
    assert (sorted(source.poll()), source.warnings) == (list(range(90)), [])
    assert len(source.position["spans"]) <= 24


def test_a_late_row_among_updated_ones_is_reported_once(db):
    db.run(f"{PLAIN}; INSERT INTO t SELECT 10 * n, n FROM generate_series(1, 9) n")
    source = db.source()
    source.poll()
    db.run("INSERT INTO t VALUES (35, 0); UPDATE t SET n = -n")
    source.poll()
    source.stop()
    assert source.poll() == list(range(1, 10))
    [warning] = source.warnings
    assert warning.startswith("skipped 1 or more rows")
