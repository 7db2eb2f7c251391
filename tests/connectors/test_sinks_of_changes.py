"""Sinks of tables, views and active tables."""

import contextlib
import json
import random
from collections import Counter

import psycopg
import pyarrow.parquet as pq
import pytest

from tests.connectors.helpers import ask
from tests.far_ends.kafka import Broker
from tests.far_ends.postgres import Cluster
from tests.harness import text_rows, wait_until

RELATIONS = """
    CREATE TABLE t (id integer PRIMARY KEY, k text, v numeric);
    INSERT INTO t VALUES (1, 'a', 1.5), (2, NULL, 2), (3, 'a', 2);
    CREATE MATERIALIZED VIEW groups AS SELECT k, v, count(*) AS n FROM t GROUP BY k, v;
    CREATE MATERIALIZED VIEW large AS SELECT v, k FROM groups WHERE n > 1;
    CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM groups;
    CREATE MATERIALIZED VIEW joined AS
        SELECT id, n FROM t LEFT JOIN (SELECT k, count(*) AS n FROM t GROUP BY k) c USING (k);
    CREATE MATERIALIZED VIEW bag AS SELECT k FROM t;
    CREATE ACTIVE TABLE edits REPLACE AS SELECT count(*) AS n, id FROM CHANGES(t) < VISIBLE 5 ROWS > GROUP BY id
"""
FAR_TABLES = """
    CREATE TABLE t (id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, k text, v numeric);
    CREATE TABLE groups (k text, v numeric, n bigint);
    CREATE TABLE large (v numeric, k text);
    CREATE TABLE total (n numeric);
    CREATE TABLE joined (id integer, n bigint);
    CREATE TABLE edits (n bigint, id integer);
    CREATE TABLE bag (cqdiff integer, k text)
"""
KEYED = ("t", "groups", "large", "total", "joined", "edits")


@pytest.fixture(scope="module")
def cluster():
    with contextlib.ExitStack() as stack:
        yield Cluster(stack)


def change_at_random(server, draw, count):
    with server.connect() as sql:
        for _ in range(count):
            number, k, v = draw.randrange(8), draw.choice(["'a'", "''", "NULL"]), draw.choice(["1.5", "2", "NULL"])
            upsert = f"INSERT INTO t VALUES ({number}, {k}, {v}) ON CONFLICT (id) DO UPDATE SET k = excluded.k"
            sql.execute(draw.choice([upsert, upsert, f"UPDATE t SET v = {v}", f"DELETE FROM t WHERE id = {number}"]))


def test_other_ends_follow_through_kills(server, files, cluster):
    draw, far, latest = random.Random(1), cluster.sql, {}
    far.execute(FAR_TABLES)
    ask(server, RELATIONS)
    with contextlib.ExitStack() as stack:
        broker = Broker(stack)
        for name in (*KEYED, "bag"):
            ask(server, f"CREATE SINK {name} FROM {name} TO '{cluster.url()}' WITH (table = {name})")
        for name in ("t", "groups"):
            broker.create(name)
            ask(server, f"CREATE SINK k{name} FROM {name} TO 'kafka://{broker.address}/{name}'")
        consumers = {name: broker.consumer(stack, name) for name in ("t", "groups")}
        ask(server, "CREATE SINK p FROM bag TO 'file:bag.parquet' WITH (linger = '10 ms')")
        change_at_random(server, draw, 10)
        with pytest.raises(psycopg.errors.DependentObjectsStillExist, match="writes by the key"):
            ask(server, "CREATE OR REPLACE MATERIALIZED VIEW groups AS SELECT k, v, 1::bigint AS n FROM t")
        ask(server, "CREATE OR REPLACE MATERIALIZED VIEW bag AS SELECT k, v FROM t WHERE id > 1")
        server.kill()
        server.start()
        ask(server, "ALTER SINK groups PAUSE")
        change_at_random(server, draw, 10)
        ask(server, "ALTER SINK groups RESUME")

        def compacted(name):
            for message in consumers[name].consume(10_000, 0.01):
                latest[name, message.key()] = message.value()
            values = (value for (own, _), value in latest.items() if own == name and value)
            return Counter(tuple(json.loads(each, parse_float=str, parse_int=str).values()) for each in values)

        def from_parquet():
            rows = Counter()
            for row in (row for path in files.glob("bag-*.parquet") for row in pq.read_table(path).to_pylist()):
                rows[row["k"],] += row["cqdiff"]
            return rows

        now = {name: Counter(ask(server, f"TABLE {name}")) for name in KEYED} | {
            "bag": Counter(ask(server, "SELECT k FROM bag"))
        }
        for name in KEYED:
            wait_until(lambda name=name: Counter(text_rows(far.execute(f"TABLE {name}"))) == now[name])
        for name in consumers:
            wait_until(lambda name=name: compacted(name) == now[name])
        sums = "SELECT k, sum(cqdiff) FROM bag GROUP BY k"
        wait_until(lambda: Counter({(k,): n for k, n in far.execute(sums)}) == now["bag"] == from_parquet())
    assert None in latest.values()
    assert ask(server, "TABLE tcq_undelivered") == []


def test_an_update_stays_one_and_a_refused_row_costs_only_itself(server, files, cluster):
    far = cluster.sql
    far.execute("CREATE TABLE u (id integer PRIMARY KEY, v smallint, own serial)")
    ask(server, "CREATE TABLE u (id integer PRIMARY KEY, v integer); INSERT INTO u VALUES (1, 1), (2, 2)")
    ask(server, f"CREATE SINK u FROM u TO '{cluster.url()}' WITH (table = u); CREATE SINK f FROM u TO 'file:u.csv'")
    wait_until(lambda: len(far.execute("TABLE u").fetchall()) == 2)
    [[own]] = far.execute("SELECT own FROM u WHERE id = 1")
    ask(server, "UPDATE u SET v = v * 20000")
    assert wait_until(lambda: ask(server, "SELECT content FROM tcq_undelivered")) == [
        ('{"cqdiff":1,"id":2,"v":40000}',)
    ]
    ask(server, "DELETE FROM u WHERE id = 2")
    wait_until(lambda: far.execute("TABLE u").fetchall() == [(1, 20000, own)])
    lines = ["cqdiff,id,v", "1,1,1", "1,2,2", "-1,1,1", "-1,2,2", "1,1,20000", "1,2,40000", "-1,2,40000"]
    wait_until(lambda: (files / "u.csv").exists() and (files / "u.csv").read_text().split() == lines)
    ask(server, "DROP TABLE u CASCADE")
    assert ask(server, "TABLE tcq_connectors") == []
