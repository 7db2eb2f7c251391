"""The memory budget: what one statement or reader may take, and that the others go on."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from psycopg import errors

from tailrace.catalog.folder import DataFolder
from tailrace.duck.connection import Connection
from tailrace.ipc.budget import available_bytes, divide
from tailrace.model.definitions import Constraint, Name, Table
from tailrace.model.errors import Canceled, SqlError, SqlState
from tailrace.runtime.preemption.watchdog import Watch, Watchdog
from tailrace.runtime.storage.cache import Cache
from tailrace.runtime.storage.database import Storage
from tests.harness import PATIENCE, Server, wait_until

LIMIT = 512 << 20
# DuckDB cannot spill the text, of which this would be 2 GB.
HOARD = "SELECT length(string_agg(repeat('x', 1000) || g, ',')) FROM generate_series(1, {}) g"


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("small"), "--memory-limit", "512MB", "--spool-limit", "8MB") as server:
        runtime = server.children["runtime"]
        yield server
        assert server.children["runtime"] == runtime, server.log.read_text()


@pytest.fixture
def sql(small):
    with small.connect() as connection:
        yield connection


def count(sql, table):
    return sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": LIMIT}),
        ("0::/", {"memory.max": 2 * LIMIT, "memory.high": LIMIT}),
        ("4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": LIMIT, "memory/memory.limit_in_bytes": 1 << 62}),
        ("4:cpu,memory:/hidden/by/the/container", {"memory/memory.limit_in_bytes": LIMIT}),
    ],
)
def test_the_budget_follows_the_lowest_limit_of_the_cgroups(tmp_path, membership, files):
    assert available_bytes(tmp_path) > LIMIT
    in_mount = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **in_mount}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert available_bytes(tmp_path) == LIMIT


def test_greedy_queries_fail_alone_while_writes_and_ticks_go_on(small, sql):
    def hoard():
        with small.connect() as own, pytest.raises(errors.OutOfMemory):
            own.execute(HOARD.format(2_000_000))

    sql.execute("CREATE STREAM beats (k integer, t timestamptz CQTIME SYSTEM) TYPE ARCHIVED")
    sql.execute("CREATE TABLE known (k integer); INSERT INTO known VALUES (1)")
    sql.execute("CREATE ACTIVE TABLE ticked APPEND AS SELECT k FROM beats JOIN known USING (k)")
    with ThreadPoolExecutor(3) as pool:
        hoarding, sent = [pool.submit(hoard) for _ in range(3)], 0
        while not all(each.done() for each in hoarding):
            sent += sql.execute("INSERT INTO beats VALUES (1)").rowcount
        for each in hoarding:
            each.result()
    assert count(sql, "ticked") == count(sql, "beats") == sent
    assert sql.execute(HOARD.format(1)).fetchone() == (1001,)


def test_a_statement_does_not_begin_under_a_limit_lowered_for_another(tmp_path, monkeypatch):
    def limit():
        return database.query("SELECT current_setting('memory_limit')")[0][0].as_py()

    budget = divide(64 << 20)
    database = Connection.to_file(tmp_path / "db", tmp_path / "spill", budget.out_of_reach, 1 << 20)
    cache, lifted = Cache(database, budget), limit()
    database.execute(f"CREATE TEMP TABLE held AS SELECT * FROM range({budget.work // 8})")
    assert cache.tend()
    assert limit() != lifted
    limit_memory, refusals = Connection.limit_memory, [SqlError(SqlState.OUT_OF_MEMORY, "no room for the SET")]

    def refuse_at_first(connection, memory_bytes):
        if refusals:
            raise refusals.pop()
        limit_memory(connection, memory_bytes)

    monkeypatch.setattr(Connection, "limit_memory", refuse_at_first)
    with cache.one_time():
        assert limit() == lifted
    cache.close()
    database.close()


@pytest.mark.parametrize("large", ["repeat(g::text, 1000000)", "lpad(g::text, 1000000)"])
def test_a_batch_of_large_values_is_refused_before_it_is_made(sql, large):
    query = f"SELECT max(length(md5({large}))) FROM generate_series(1, {{}}) g"
    with pytest.raises(errors.OutOfMemory, match="a batch of its values"):
        sql.execute(query.format(3000))
    assert sql.execute(query.format(3)).fetchone() == (32,)


def test_a_tick_that_takes_too_much_costs_only_itself(sql):
    sql.execute("CREATE STREAM sizes (n integer, t timestamp CQTIME)")
    sql.execute("CREATE TABLE one (k integer); INSERT INTO one VALUES (1)")
    text = "SELECT length(string_agg(repeat('x', 1000) || g, ',')) AS size FROM sizes <VISIBLE 1 ROWS>, one,"
    sql.execute(f"CREATE ACTIVE TABLE sized APPEND AS {text} generate_series(k, n) g")
    for day, size in enumerate((1, 2_000_000, 2), 1):
        sql.execute(f"INSERT INTO sizes VALUES ({size}, '2026-01-0{day}')")
    assert sql.execute("SELECT size FROM sized ORDER BY 1").fetchall() == [(1001,), (2003,)]
    assert sql.execute("SELECT sqlstate FROM tcq_errors WHERE query = 'sized'").fetchall() == [("53200",)]


def test_a_tick_takes_the_memory_that_a_one_time_statement_holds():
    watchdog, began, interrupted = Watchdog(), threading.Event(), threading.Event()
    watchdog.budget = divide(1 << 20)

    def statement():
        began.set()
        assert interrupted.wait(PATIENCE)
        raise Canceled

    def tick():
        if not interrupted.is_set():
            raise SqlError(SqlState.OUT_OF_MEMORY, "no room")
        return "ticked"

    with pytest.raises(SqlError, match="no room"):
        watchdog.run(Watch(lambda: None), tick, is_repeatable=True)
    with ThreadPoolExecutor(1) as pool:
        greedy = Watch(interrupted.set, is_one_time=True, least_bytes=0)
        holding = pool.submit(watchdog.run, greedy, statement)
        assert began.wait(PATIENCE)
        assert watchdog.run(Watch(lambda: None), tick, is_repeatable=True) == "ticked"
        assert holding.exception().state == "53200"


def test_pages_leave_the_cache_and_a_lowered_limit_binds_one_time_statements_alone(tmp_path):
    def held():
        return database.execute("SELECT sum(memory_usage_bytes) FROM duckdb_memory()")

    budget = divide((256 + 16) << 20)
    storage = Storage(DataFolder(tmp_path), replace(budget, cache=2 << 20))
    database, hoard = storage.connect(), HOARD.format(20_000)
    database.execute("CREATE TABLE t AS SELECT random() AS v FROM range(700000); CHECKPOINT; SELECT sum(v) FROM t")
    assert held() > 5 << 20
    storage.cache.tend()
    assert held() < 2 << 20
    database.execute("SELECT sum(v) FROM t")
    assert storage.cache.tend()
    with database.one_time(), pytest.raises(SqlError) as raised:
        database.execute(hoard)
    assert raised.value.state == "53200"
    assert database.execute(hoard) > 20_000_000
    storage.close()


def test_tables_with_keys_take_no_rows_while_their_indexes_are_past_their_share(tmp_path):
    def add_to(*constraints):
        storage.cache.tend()
        with storage.cache.adding_to([Table(1, Name("public", "t"), (), constraints=constraints)]):
            pass

    storage = Storage(DataFolder(tmp_path), replace(divide(LIMIT), work=2 << 20))
    database, key = storage.connect(), Constraint("PRIMARY KEY", ("id",), "", "")
    insert = "INSERT INTO t SELECT md5(random()::text) FROM range(60000)"
    database.execute(f"CREATE TABLE t (id text PRIMARY KEY); {insert}")
    add_to(key)
    # A write that is rolled back has read the index, and leaves nothing for a checkpoint to free.
    database.execute(f"CHECKPOINT; BEGIN; {insert}; ROLLBACK")
    with pytest.raises(SqlError, match="past their share"):
        add_to(key)
    add_to()
    database.execute("DROP TABLE t")
    add_to(key)
    storage.close()


def test_a_write_whose_keys_do_not_fit_fails_alone(small, sql):
    keys = "SELECT md5(g::text) || repeat('x', 2000) FROM generate_series({}, {}) g"
    sql.execute("CREATE TABLE keyed (id text PRIMARY KEY)")
    sql.execute(f"INSERT INTO keyed {keys.format(1, 10)}")
    with pytest.raises(errors.OutOfMemory) as raised:
        sql.execute(f"INSERT INTO keyed {keys.format(11, 2_000_000)}")
    assert "keys" in raised.value.diag.message_hint
    assert small.send("keyed\nfed\n")[-1].startswith("OK")
    assert count(sql, "keyed") == 11


def test_the_largest_reader_gives_way_when_all_unread_results_are_too_many(sql):
    sql.execute("CREATE STREAM wide (n integer, v text, t timestamp CQTIME)")
    sql.execute(
        "DECLARE most CURSOR FOR SELECT v FROM wide; DECLARE less CURSOR FOR SELECT v FROM wide WHERE n % 2 = 0"
    )
    for _ in range(7):
        sql.execute("INSERT INTO wide SELECT g, repeat('x', 10000), '2026-01-05' FROM generate_series(1, 200) g")
    assert sql.execute("MOVE 700 FROM less").rowcount == 700
    with pytest.raises(errors.ConfigurationLimitExceeded, match="all unread results take more than 8MB"):
        sql.execute("FETCH 1 FROM most")


def test_a_reader_that_leaves_ends_its_silent_query_and_one_that_half_closes_reads_on(small, sql):
    def reader(mark):
        connection = small.dial("egress")
        connection.sendall(f"SELECT v AS {mark} FROM silent\n".encode())
        assert connection.recv(100) == f"{mark}\n".encode()
        return connection

    def running():
        return [text for (text,) in sql.execute("SELECT query FROM tcq_queries") if "silent" in text]

    sql.execute("CREATE STREAM silent (v integer, t timestamptz CQTIME SYSTEM)")
    with reader("stays") as staying:
        staying.shutdown(socket.SHUT_WR)
        for each in [reader("leaves") for _ in range(20)]:
            each.close()
        wait_until(lambda: len(running()) == 1, patience=30)
        sql.execute("INSERT INTO silent VALUES (7)")
        assert staying.recv(100) == b"7\n"


def test_a_session_that_goes_away_ends_its_statement(small, sql):
    sql.execute("CREATE TABLE held (k integer PRIMARY KEY, v integer); INSERT INTO held VALUES (1, 0)")
    with small.connect() as leaving:
        leaving.execute("BEGIN; UPDATE held SET v = 1")
        leaving.pgconn.send_query(b"SELECT pg_sleep(600)")
        leaving.close()

    def is_free():
        try:
            return sql.execute("UPDATE held SET v = v + 2").rowcount
        except errors.SerializationFailure:
            return False

    wait_until(is_free)
    assert sql.execute("SELECT v FROM held").fetchall() == [(2,)]
