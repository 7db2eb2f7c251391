"""One feed, in order and in disorder: every stored result over time windows ends up the same."""

import random
from datetime import datetime, timedelta

import pytest

from tests.harness import text_rows
from tests.test_against_brute_force import seeds

START = datetime(2024, 3, 4, 9, 30)
STREAMS = ("s", "r")

DERIVED = {
    "tens": "SELECT k, sum(v) AS v, window_end() AS t FROM s < VISIBLE '10 s' ADVANCE '10 s' > GROUP BY k",
    "large": "SELECT * FROM tens WHERE v > 30",
    "thirties": "SELECT k, max(v) AS v, window_end() AS t FROM large < VISIBLE '30 s' ADVANCE '15 s' > GROUP BY k",
    "visits": "SELECT k, count(*) AS v, window_end() AS t FROM s < PARTITION BY k SESSION '7 s' > GROUP BY k",
    "starts (k text, v bigint, t timestamp CQTIME)": (
        "SELECT k, count(*), window_start() FROM s < VISIBLE '20 s' ADVANCE '10 s' > GROUP BY k"
    ),
}
QUERIES = [
    "SELECT k, count(*), sum(v), min(v), window_end() FROM s < VISIBLE '10 s' ADVANCE '10 s' > GROUP BY k",
    "SELECT count(*), max(v), window_end() FROM s < VISIBLE '25 s' ADVANCE '10 s' > WHERE v > 20",
    "SELECT k, sum(v), window_end() FROM s < VISIBLE '4 s' ADVANCE '10 s' > WHERE k <> 'a' GROUP BY k",
    "SELECT k, first(v), last(v), window_end() FROM s < VISIBLE '20 s' ADVANCE '10 s' > GROUP BY k",
    "SELECT count(DISTINCT k), array_agg(v), window_end() FROM s < VISIBLE '15 s' ADVANCE '5 s' >",
    "SELECT k, v, window_end() FROM s < VISIBLE '10 s' ADVANCE '10 s' > ORDER BY v DESC, k LIMIT 2",
    "SELECT ISTREAM k, count(*), window_end() FROM s < VISIBLE '20 s' ADVANCE '10 s' > GROUP BY k",
    "SELECT DSTREAM k, max(v) FROM s < VISIBLE '20 s' ADVANCE '5 s' > GROUP BY k",
    "SELECT k, count(*), sum(v), window_start(), window_end() FROM s < PARTITION BY k SESSION '6 s' > GROUP BY k",
    "SELECT count(*), first(v), window_start(), window_end() FROM s < SESSION '3 s' >",
    "SELECT k, sum(v), window_end() FROM s < VISIBLE UNBOUNDED ADVANCE '20 s' > GROUP BY k",
    "SELECT ISTREAM k, max(v) FROM s < LANDMARK RESET '1 minute' ADVANCE '10 s' > GROUP BY k",
    "SELECT sum(v), window_end() FROM s < VISIBLE 5 ROWS ADVANCE '10 s' >",
    "SELECT k, v, window_end() FROM s < PARTITION BY k VISIBLE 1 ROWS ADVANCE '15 s' >",
    "SELECT count(*), window_end() FROM s < VISIBLE '1 minute' ADVANCE '30 s' TIME ZONE 'Asia/Kolkata' >",
    "SELECT s.k, count(*), window_end() FROM s < VISIBLE '20 s' ADVANCE '10 s' >"
    " JOIN r < VISIBLE '10 s' ADVANCE '10 s' > USING (k) GROUP BY 1",
    "SELECT s.k, count(*), window_end() FROM s < VISIBLE '30 s' ADVANCE '10 s' >"
    " JOIN r < VISIBLE '10 s' ADVANCE '10 s' > USING (k) GROUP BY 1",
    "SELECT ISTREAM s.v, r.v AS w FROM s < VISIBLE '10 s' ADVANCE '5 s' >"
    " JOIN r < VISIBLE '15 s' ADVANCE '15 s' > USING (k)",
    "SELECT * FROM large",
    "SELECT k, sum(v), min(v), window_end() FROM tens < VISIBLE '1 minute' ADVANCE '20 s' > GROUP BY k",
    "SELECT k, array_agg(v), window_end() FROM thirties < VISIBLE '45 s' ADVANCE '45 s' > GROUP BY k",
    "SELECT k, sum(v), window_start(), window_end() FROM large < PARTITION BY k SESSION '15 s' > GROUP BY k",
    "SELECT count(*), sum(v), window_end() FROM visits < VISIBLE '30 s' ADVANCE '30 s' >",
    "SELECT sum(v), window_end() FROM starts < VISIBLE '30 s' ADVANCE '30 s' >",
    "SELECT sum(n), window_end() FROM (SELECT count(*) AS n FROM s < VISIBLE '5 s' ADVANCE '5 s' > GROUP BY k)"
    " AS inner_query < VISIBLE '20 s' ADVANCE '20 s' >",
]
VIEWS = [
    "SELECT k, count(*), sum(v), max(v), last(v) FROM s GROUP BY k",
    "SELECT date_trunc('minute', t), count(*), min(v) FROM s GROUP BY 1",
    "SELECT k, sum(v), max(v) FROM tens GROUP BY k",
    "SELECT k, sum(v) FROM s < VISIBLE '40 s' ADVANCE '20 s' > GROUP BY k",
    "SELECT k, count(*) FROM visits GROUP BY k",
]


def make_feed(rng, count, most_delay):
    """Return (stream, key, value, seconds, id) in the order of arrival."""
    time, rows = 0, []
    for number in range(count):
        time += rng.choice([0, 0.5, 1, 1, 2, 3, 3, 12] + [70] * (rng.random() < 0.1))
        delay = rng.uniform(0, most_delay) * rng.choice([0.1, 1]) if rng.random() < 0.3 else 0
        rows.append((time + delay, (rng.choice("ssr"), rng.choice("abc"), rng.randrange(50), time, number)))
    return [row for _, row in sorted(rows)]


def in_batches(rng, rows, longest):
    """A batch has one stream's rows."""
    batch, size = [], 0
    for row in rows:
        if batch and (len(batch) == size or batch[0][0] != row[0]):
            yield batch
            batch = []
        size = size if batch else rng.randint(1, longest)
        batch.append(row)
    yield batch


def lines(rows):
    return "".join(
        f"{key},{value},{START + timedelta(seconds=time)},{number}\n" for _, key, value, time, number in rows
    )


class World:
    """The streams and all that reads them, in a schema of their own."""

    def __init__(self, server, schema, options, queries, views=(), slack=0):
        self.server, self.schema, self.sql = server, schema, server.connect()
        self.sql.execute(f"CREATE SCHEMA {schema}")
        for name in STREAMS:
            columns = f"k text, v int, t timestamp CQTIME SLACK '{slack} s', id int"
            self.sql.execute(f"CREATE STREAM {schema}.{name} ({columns}) {options}")
        self.stored = []
        for name, query in DERIVED.items():
            self.sql.execute(f"CREATE STREAM {schema}.{name} AS {self.named(query)}")
        self.keep("STREAM", "TYPE ARCHIVED", DERIVED["tens"])
        for mode, query in queries:
            self.keep("ACTIVE TABLE", mode, query)
        for query in views:
            self.keep("MATERIALIZED VIEW", "", query)

    def named(self, query):
        for name in (*STREAMS, *(each.split()[0] for each in DERIVED)):
            for word in ("FROM", "JOIN"):
                query = f"{query} ".replace(f"{word} {name} ", f"{word} {self.schema}.{name} ")
        return query

    def keep(self, kind, mode, query):
        name = f"{self.schema}.kept{len(self.stored)}"
        self.sql.execute(f"CREATE {kind} {name} {mode} AS {self.named(query)}")
        self.stored.append((name, f"{kind} {mode}: {query}"))

    def send(self, rows):
        [answer] = self.server.send(f"{self.schema}.{rows[0][0]}\n{lines(rows)}")
        assert answer.startswith(f"OK accepted={len(rows)} ") and "missed" not in answer, answer

    def send_by_stream(self, rows):
        for name in STREAMS:
            self.send([row for row in rows if row[0] == name])

    def advance(self, seconds):
        for name in STREAMS:
            self.sql.execute(f"ADVANCE STREAM {self.schema}.{name} TO '{START + timedelta(seconds=seconds)}'")

    def results(self):
        return {query: as_bag(self.sql.execute(f"SELECT * FROM {name}")) for name, query in self.stored}


def as_bag(cursor):
    return sorted(map(str, text_rows(cursor)))


def assert_same(found, expected):
    for query, rows in expected.items():
        assert found[query] == rows, query


def correct(rng, world, sent):
    """Change some rows that are there, in the stream and in the list. A stream's earliest row stays, as its start."""
    name, remainder = rng.choice(STREAMS), rng.randrange(9)
    earliest = min((row[3] for row in sent if row[0] == name), default=0)
    chosen = [row for row in sent if row[0] == name and row[4] % 9 == remainder and row[3] > earliest]
    where = f"id IN ({', '.join(str(row[4]) for row in chosen) or 'NULL'})"
    if rng.random() < 0.5:
        world.sql.execute(f"DELETE FROM {world.schema}.{name} WHERE {where}")
        return [row for row in sent if row not in chosen]
    world.sql.execute(f"UPDATE {world.schema}.{name} SET k = 'c', v = v + 7 WHERE {where}")
    return [(name, "c", row[2] + 7, *row[3:]) if row in chosen else row for row in sent]


def some_queries(rng, count):
    chosen = rng.sample(QUERIES, count)
    return [("APPEND", each) for each in chosen] + [("REPLACE", each) for each in chosen[:3] if "STREAM" not in each]


@pytest.mark.parametrize("seed", seeds(0, 8, quick=1))
def test_stored_results_do_not_depend_on_the_order_of_arrival(seed, snapshotting_server):
    rng, server, is_archived = random.Random(seed), snapshotting_server, seed % 2 == 0
    options, slack = "TYPE ARCHIVED" if is_archived else "", rng.choice([0, 0, 4])
    queries, views, feed = some_queries(rng, 9), rng.sample(VIEWS, 2), make_feed(rng, 120, 200 if is_archived else 55)
    disordered, sent = World(server, "disordered", options, queries, views, slack), []
    batches = list(in_batches(rng, feed, rng.choice([3, 30])))
    restarts = rng.sample(range(len(batches)), 2)
    for number, batch in enumerate(batches):
        disordered.send(batch)
        sent += batch
        if is_archived and rng.random() < 0.08:
            sent = correct(rng, disordered, sent)
        if number in restarts:
            server.kill() if is_archived else server.stop()
            server.start()
            disordered.sql = server.connect()
    ordered = World(server, "ordered", options, queries, views, slack)
    ordered.send_by_stream(sorted(sent, key=lambda row: row[3]))
    for more in (0, 100):
        for world in (ordered, disordered):
            world.advance(max(row[3] for row in feed) + more)
        assert_same(disordered.results(), ordered.results())
    assert not disordered.sql.execute("SELECT * FROM tcq_errors").fetchall()


@pytest.mark.parametrize("seed", seeds(100, 4))
def test_a_cursor_gets_the_same_ticks_however_the_rows_are_batched(seed, server):
    rng = random.Random(seed)
    queries = [each for each in rng.sample(QUERIES, 10) if " r <" not in each]
    feed, found = [row for row in make_feed(rng, 100, 55) if row[0] == "s"], []
    for schema, longest in (("single", 1), ("bulk", 100)):
        world = World(server, schema, "TYPE ARCHIVED" * (seed % 2), [])
        for number, query in enumerate(queries):
            world.sql.execute(f"DECLARE c{number} CURSOR FOR {world.named(query)}")
        for batch in in_batches(rng, feed, longest):
            world.send(batch)
        world.advance(max(row[3] for row in feed) + 100)
        fetched = (world.sql.execute(f"FETCH ALL FROM c{n} WITH (TIMEOUT '0 s')") for n in range(len(queries)))
        found.append({query: as_bag(rows) for query, rows in zip(queries, fetched, strict=True)})
        world.sql.close()
    assert_same(*found)


@pytest.mark.parametrize("seed", seeds(200, 2))
def test_history_is_read_in_stream_order(seed, server):
    rng = random.Random(seed)
    own = [each for each in QUERIES if "FROM s <" in each and "inner_query" not in each]
    own = [
        *rng.sample(own, 6),
        "SELECT k, v - lag(v) OVER (PARTITION BY k) FROM s",
        "SELECT sum(v) FROM s < VISIBLE '9 s' >",
    ]
    queries, feed = [("APPEND", each) for each in own], make_feed(rng, 120, 200)
    ordered, disordered = (World(server, name, "TYPE ARCHIVED", queries) for name in ("ordered", "disordered"))
    ordered.send_by_stream(sorted(feed, key=lambda row: row[3]))
    for name in STREAMS:
        server.send(f"disordered.{name}\n{lines(row for row in feed if row[0] == name)}")
    for name, _ in disordered.stored[1:]:
        disordered.sql.execute(f"REFRESH ACTIVE TABLE {name}")
    for world in (ordered, disordered):
        world.advance(max(row[3] for row in feed) + 100)
    assert_same(disordered.results(), ordered.results())
