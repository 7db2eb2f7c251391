"""One, two and five workers give the same rows in the same order, while partitions move and workers die."""

import contextlib
import os
import random
import signal

import pytest

from tests import shapes
from tests.brute_force import Row, Stream
from tests.harness import Server, text_rows
from tests.templates import PATCHES
from tests.test_against_brute_force import COLUMNS, JOINS, ONE_STREAM, Trial, as_line, random_feed, seeds

PANES = "< VISIBLE '3 s' ADVANCE '1 s' >"
KEYED = [
    f"SELECT k, count(*), sum(x), min(v), window_end() FROM {{s}} {PANES} GROUP BY k",
    f"ISTREAM (SELECT k, v, count(*) FROM {{s}} {PANES} WHERE v > 2 GROUP BY k, v HAVING count(*) > 1)",
    f"SELECT k, sum(10 / v) AS n FROM {{s}} {PANES} GROUP BY k ORDER BY n DESC, k LIMIT 2",
    f"SELECT sector, count(*) FROM {{s}} {PANES} JOIN {{members}} USING (k) GROUP BY sector",
    "SELECT k, v, lag(v) OVER w, sum(x) OVER w FROM {s} WINDOW w AS (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING)",
    "SELECT s.k, s.v, t.v, 10 / t.v FROM {s} AS s < VISIBLE '2 s' > JOIN {t} AS t < VISIBLE '3 s' > USING (k)",
    "SELECT k, count(*), window_end() FROM {s} < PARTITION BY k SESSION '1 s' > GROUP BY k",
    """SELECT * FROM {s} MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES a.v AS low, last(b.v) AS high
       PATTERN (a b+) DEFINE b AS b.v > prev(b.v))""",
]
VIEWS = [
    "SELECT k, count(*), sum(x), max(v) FROM {s} GROUP BY k",
    "SELECT s.v, count(*) FROM {s} AS s JOIN {t} AS t USING (k) LEFT JOIN {members} USING (k) GROUP BY s.v",
    "SELECT n, count(*) FROM (SELECT k, date_trunc('second', ts), count(*) n FROM {t} GROUP BY 1, 2) c GROUP BY n",
]


@pytest.fixture(scope="module")
def servers(tmp_path_factory, templates):
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv(PATCHES, "tests.cluster.moving")
        running = {
            count: stack.enter_context(
                Server(tmp_path_factory.mktemp("workers"), "--workers", str(count), templates=templates)
            )
            for count in (1, 2, 5)
        }
        yield running
        for server in running.values():
            assert "Traceback" not in server.log.read_text(), server.log.read_text()


def feed_of(rng):
    keys = ["a", "b", "c", None, *"defghijk"]
    return [each._replace(k=rng.choice(keys)) if isinstance(each, Row) else each for each in random_feed(rng, 0, 160)]


def answers(server, seed):
    """The feeds have rows from behind the clock. Return each query's rows, and the errors."""
    rng, schema = random.Random(seed), f"seed{seed}"
    names = {"s": f"{schema}.s", "t": f"{schema}.t", "members": f"{schema}.members"}
    streams = [Stream(name, 0, archived=rng.random() < 0.5) for name in "st"]
    families = [*ONE_STREAM, *JOINS, shapes.RUNNING, shapes.CIRCUITS]
    selects = [each.format(**names) for each in KEYED] + [
        Trial(rng, "", schema, streams, 0, families).select for _ in "1234"
    ]
    with server.connect() as sql:
        sql.execute(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.members (k text, sector text)")
        sql.cursor().executemany(f"INSERT INTO {schema}.members VALUES (%s, %s)", shapes.MEMBERS)
        for stream in streams:
            sql.execute(f"CREATE STREAM {schema}.{stream.name} ({COLUMNS}) TYPE {'UN' * (not stream.archived)}ARCHIVED")
        reads = {}
        for number, select in enumerate(selects):
            width = len(sql.execute(f"DECLARE c{number} CURSOR FOR {select}").execute(f"FETCH 0 c{number}").description)
            reads[f"cursor {select}"] = f"FETCH ALL c{number} WITH (TIMEOUT 0)"
            if rng.random() < 0.4:
                # A table's ticks are revised, and its rows have no order.
                columns = ", ".join(f"c{index}" for index in range(width))
                sql.execute(f"CREATE ACTIVE TABLE {schema}.a{number} ({columns}) APPEND AS {select}")
                reads[f"table {select}"] = f"SELECT * FROM {schema}.a{number} ORDER BY {columns}"
        for number, select in enumerate(VIEWS):
            sql.execute(f"CREATE MATERIALIZED VIEW {schema}.v{number} AS {select.format(**names)}")
            reads[f"view {select}"] = f"SELECT * FROM {schema}.v{number} ORDER BY 1, 2"
        feeds, batches = {name: feed_of(rng) for name in "st"}, 0
        while unsent := [name for name in feeds if feeds[name]]:
            name, size = rng.choice(unsent), rng.choice([1, 20, 60])
            server.send(f"{schema}.{name}\n" + "".join(map(as_line, feeds[name][:size])))
            del feeds[name][:size]
            if (batches := batches + 1) == 3 and (workers := server.workers):
                os.kill(workers[0].pid, signal.SIGKILL)
        found = {name: text_rows(sql.execute(read, prepare=False)) for name, read in reads.items()}
        errors = f"SELECT query, tick, sqlstate FROM tcq_errors WHERE query LIKE '{schema}.%' AND tick IS NOT NULL"
        found["errors"] = sorted(text_rows(sql.execute(errors)))
        sql.execute(f"DROP SCHEMA {schema} CASCADE")
    return found


@pytest.mark.parametrize("seed", seeds(0, 1))
def test_the_number_of_workers_changes_no_answer(seed, servers):
    expected = answers(servers[1], seed)
    assert all(rows for name, rows in expected.items() if name.startswith("view") or PANES in name)
    for count in (2, 5):
        found = answers(servers[count], seed)
        for name, rows in expected.items():
            assert found[name] == rows, f"with {count} workers: {name}"
