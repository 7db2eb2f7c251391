"""A query with windows of its own gives the same in partitions as alone: rows, failures, misses and clocks."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.duck.connection import Connection
from tailrace.engine.relational import stragglers
from tailrace.engine.streams.release import released
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Position
from tailrace.ipc.spool import Spool
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.model.times import NO_TIME, SECOND
from tailrace.plan.plans import CAUSE, MET, ORDER
from tailrace.plan.routing import routing_of
from tailrace.runtime.tasks.starting import new_query, restored_query
from tailrace.sql.bound.scope import Context
from tailrace.sql.lowering.continuous import lower
from tailrace.sql.parse.parser import parse, parse_stored
from tailrace.sql.statements.planner import plan
from tailrace.sql.statements.queries import bind_continuous
from tailrace.state.spill import IN_MEMORY
from tests.cluster.test_partitions import lasting_pool  # noqa: F401
from tests.harness import Server
from tests.test_against_brute_force import seeds

DEFINITIONS = """
    CREATE STREAM s (n int, k int, name text, v int, ts timestamp CQTIME);
    CREATE STREAM t (n int, k bigint, name text, v int, ts timestamp CQTIME);
    CREATE TABLE odd (v int);
"""
RECOGNIZE = "SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k MEASURES a.n AS first, {})"
RANGE = "< VISIBLE '5 seconds' >"
PARTITIONED = {
    "deadlines": RECOGNIZE.format("12 / (a.n % 10) AS q PATTERN (a b+) WITHIN '3 seconds' DEFINE b AS 9 / v > 1"),
    "all rows": RECOGNIZE.format(
        "match_number() AS m ALL ROWS PER MATCH WITH UNMATCHED ROWS AFTER MATCH SKIP TO NEXT ROW"
        " PATTERN (a b+) WITHIN '4 seconds' DEFINE b AS v >= a.v AND 20 / NEXT(v) > 0"
    ),
    "absence": "SELECT a.n, b.n FROM s a c, t b WHERE a.k = b.k AND c.k = b.k AND 6 / c.v > 2"
    " EVENT AND (FOLLOWS(a, b, '3 seconds'), NOT FOLLOWS(b, c, '2 seconds'))",
    "sequence": "SELECT a.n, b.n FROM s a b PARTITION BY name, k EVENT FOLLOWS(a, b, '9 seconds')",
    "over": "SELECT n, lag(n) OVER w, sum(12 / v) OVER (w RANGE '4 seconds' PRECEDING), 9 / (n % 50)"
    " FROM s WHERE v < 8 WINDOW w AS (PARTITION BY name ORDER BY ts)",
    "limit": "SELECT n, count(DISTINCT v) OVER (PARTITION BY k ROWS 3 PRECEDING) FROM s LIMIT 40 OFFSET 3",
    "latest": "SELECT s.n, t.n, window_end() FROM s < NOW > LEFT JOIN t < PARTITION BY k VISIBLE 2 ROWS > USING (k)",
    "table": f"SELECT s.n, count(*), max(9 / t.v) FROM s < NOW > JOIN t {RANGE} USING (k) "
    "JOIN odd ON odd.v = s.v GROUP BY 1",
    "symmetric": f"SELECT s.n, t.n, 9 / (s.n + t.n - 70) FROM s < VISIBLE UNBOUNDED > JOIN t {RANGE} USING (k, name)",
    "itself": f"SELECT a.n, b.n FROM s {RANGE} a JOIN s {RANGE} b USING (k)",
    "every other": "SELECT k, sum(9 / v), window_start()"
    " FROM s < PARTITION BY k VISIBLE 3 ROWS ADVANCE 2 ROWS > GROUP BY k",
    "compared": "SELECT DSTREAM DISTINCT v FROM s < PARTITION BY k SESSION '2 seconds' >",
    "sessions": "SELECT k, count(*), 9 / min(v), window_start()"
    " FROM s < PARTITION BY k SESSION '2 seconds' > GROUP BY k",
}
ALONE = {
    "SELECT lag(v) OVER (PARTITION BY k), lag(v) OVER (PARTITION BY name) FROM s": "no column is a key",
    f"SELECT a.n FROM s {RANGE} a JOIN s {RANGE} b ON a.k = b.v": "no column is a key",
    "SELECT s.n FROM s < NOW > JOIN t < VISIBLE 5 ROWS > USING (k)": "no column is a key",
    "SELECT a.n FROM s a b c WHERE a.k = b.k EVENT AND (FOLLOWS(a, b, '1 s'), FOLLOWS(b, c, '1 s'))": "no column",
    "SELECT s.n FROM s < NOW > JOIN t < VISIBLE '1 month' > USING (k)": "by the calendar",
    "SELECT s.n FROM s < NOW > JOIN t < VISIBLE '1 hour' ADVANCE 5 ROWS > USING (k)": "all keys at once",
    "SELECT k, sum(v) FROM s < PARTITION BY k VISIBLE 3 ROWS > GROUP BY k": "depend on several keys",
}


@pytest.fixture(scope="module")
def planned():
    catalog, oids = Catalog(), itertools.count(1)
    for statement in parse(DEFINITIONS):
        catalog = catalog.changed([plan(statement, Context(catalog), oids.__next__).definition])

    def plan_of(select):
        whole = lower(bind_continuous(parse_stored(select), Context(catalog))).plan
        return whole.inner[0][1] if whole.inner else whole

    return plan_of


def feed(stream, rng):
    """Yield releases of 100 rows in all, with many equal times and some rows that are behind."""
    clock, count = 0, 0
    while count < 100:
        rows, dues = [], []
        for n in range(count, count := count + rng.choice([0, 1, 8, 30])):
            clock += SECOND * (rng.random() < 0.3)
            time = clock - SECOND * rng.randrange(5) * (rng.random() < 0.15)
            key = rng.choice([None, *range(7)])
            rows.append((n, key, rng.choice("abc"), rng.randrange(1, 9) * (rng.random() < 0.96), time, n + 1))
            dues.append(clock)
        clock += SECOND * rng.choice([0, 0, 1, 3])
        schema = arrow_schema([*stream.columns, CQSEQ])
        table = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
        yield released(table, stream, np.array(dues, np.int64), np.zeros(len(rows), np.int64), clock)
    yield released(table.slice(0, 0), stream, np.zeros(0, np.int64), None, 1000 * SECOND)


def observed(query):
    """Take a step, and return all that its task would see of that."""
    output, of_rows = [], []
    for result in query.step(every_tick=True):
        if isinstance(result, Failed):
            (of_rows if result.start is None else output).append((result.tick, result.error.message))
            continue
        ticks, at = result.ticks, result.delta.at
        marks = [ticks.marks.get(name, np.full(len(ticks), NO_TIME))[at] for name in (ORDER, CAUSE, MET)]
        output += zip(*(each.to_pylist() for each in result.delta.rows.columns), ticks.ends[at], *marks, strict=True)
    missed = sorted((stream, cqseq) for stream, cqseqs in query.misses for cqseq in cqseqs)
    query.misses.clear()
    facts = (vars(query.position.copy()), query.waiting_rows, query.output_clock(), min(query.next_due(), default=None))
    return output, sorted(of_rows), missed, () if query.finished else facts


@pytest.mark.parametrize("seed", seeds(0, 1))
@pytest.mark.parametrize("name", PARTITIONED)
def test_partitions_give_what_one_query_does(planned, lasting_pool, tmp_path, monkeypatch, name, seed):  # noqa: F811
    monkeypatch.setattr(stragglers, "SPARE_ROWS", 6)
    own, rng, database = planned(PARTITIONED[name]), random.Random(f"{name} {seed}"), Connection.in_memory(1 << 28)
    assert routing_of(own).keys
    for table in own.tables:
        database.query(f'CREATE TABLE "{table.stored_name}" AS SELECT 2 * range::int + 1 AS v FROM range(4)')
    services = SimpleNamespace(
        connect=lambda _: database.another(),
        new_overflow=lambda: Spool(tmp_path),
        read_system_table=None,
        spill_files=IN_MEMORY,
        pool=lasting_pool,
    )
    history = [rng.randrange(40) for _ in own.streams]
    queries = [new_query(own, Position(list(history)), services, count) for count in (1, 3)]
    feeds, row_count = {index: feed(stream, rng) for index, stream in enumerate(own.streams)}, 0
    while feeds:
        if (release := next(feeds[index := rng.choice(list(feeds))], None)) is None:
            del feeds[index]
            continue
        for query in queries:
            query.push(index, release if query.takes_behind(index) else release.in_time)
            if not query.has_begun and all(queue.clock is not None for queue in query.queues):
                query.begin(0)
        if queries[0].has_begun:
            alone, partitioned = map(observed, queries)
            assert partitioned == alone
            row_count += len(alone[0])
        if rng.random() < 0.08:
            queries[1] = restored_query(own, queries[1].position, services, queries[1].save())
        elif queries[0].has_begun and not own.pattern and rng.random() < 0.1:
            queries = [query.as_new() for query in queries]
            for query in queries:
                query.take_as_emitted(query.latest_again())
    assert row_count > 5 and queries[1].partition_count == 3


@pytest.mark.parametrize("select", ALONE)
def test_a_query_whose_ticks_need_several_keys_says_why_it_stays_alone(planned, select):
    assert ALONE[select] in routing_of(planned(select)).reason


def test_partitioned_state_is_replaced_rewound_and_opened_with_one_worker(tmp_path):
    lag = "ACTIVE TABLE steps APPEND AS SELECT k, {} lag(v) OVER (PARTITION BY k) AS before FROM s"
    sessions = "SELECT k, sum(v) AS total FROM s < PARTITION BY k SESSION '5 seconds' > GROUP BY k"
    join = "SELECT s.v FROM s < NOW > JOIN s < VISIBLE '1 hour' > AS old USING (k)"

    def insert(rows):
        sql.execute(f"INSERT INTO s SELECT k, v, '2026-01-05'::timestamp + t * interval '1 s' FROM ({rows}) r(k, v, t)")

    def explained(select):
        return "".join(line for (line,) in sql.execute(f"EXPLAIN {select}"))

    with Server(tmp_path, "--workers", "2") as server:
        with server.connect() as sql:
            sql.execute("CREATE STREAM s (k int, v int, ts timestamp CQTIME)")
            sql.execute(f"CREATE {lag.format('')}")
            sql.execute(f"CREATE ACTIVE TABLE visits APPEND AS {sessions}")
            assert "Exchange into 8 partitions: s by k" in explained(join)
            sql.execute(f"CREATE ACTIVE TABLE pairs APPEND AS {join}")
            assert "One worker: only the first join" in explained(join)
            insert("VALUES (1, 1, 0), (2, 2, 0), (3, 4, 1), (1, 8, 8), (2, 16, 14)")
            sql.execute(f"CREATE OR REPLACE {lag.format('100 +')}")
            # This row is behind, and joins two sessions that have closed.
            insert("VALUES (1, 32, 4)")
        server.stop()
        server.flags = ("--workers", "1")
        server.start()
        with server.connect() as sql:
            insert("VALUES (3, 64, 15), (2, 128, 15), (4, 0, 30)")
            steps = [(1, None), (2, None), (3, None), (1, 1), (2, 2), (3, 104), (2, 116), (4, None)]
            assert sql.execute("SELECT * FROM steps").fetchall() == steps
            visits = [(1, 41), (2, 2), (2, 144), (3, 4), (3, 64)]
            assert sql.execute("SELECT * FROM visits ORDER BY 1, 2").fetchall() == visits
            [(count,)] = sql.execute("SELECT count(*) FROM tcq_operators WHERE description LIKE '%in 8 partitions'")
            assert count == 3
