"""Queries that share work, added and dropped at random, answer as each would alone."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests import brute_force, shapes
from tests.brute_force import Window
from tests.shapes import Shape
from tests.test_against_brute_force import Trial, play, seeds, select_text, spelled, table_maker

OVER_ONE_STREAM = [
    Shape("SELECT '<label>', count(*), sum(v), min(x) FROM {s} WHERE <where>"),
    Shape("SELECT k, <number>, avg(v) FROM {s} WHERE <where> GROUP BY k HAVING count(*) > <number>"),
    Shape("SELECT sector, count(*) FROM {s} JOIN {members} USING (k) WHERE <where> GROUP BY sector"),
    Shape(
        "SELECT first(v), last(x) FROM {s} WHERE <where>",
        "SELECT (SELECT v FROM s WHERE <where> ORDER BY cqseq), (SELECT x FROM s WHERE <where> ORDER BY cqseq DESC)",
    ),
    Shape("SELECT count(DISTINCT k), '<label>' FROM {s} WHERE <where>"),
    shapes.row_wise("SELECT '<label>', v FROM {s} WHERE <where>", "cqseq"),
]


def random_condition(rng, depth=2):
    if depth and rng.random() < 0.6:
        left, right = (random_condition(rng, depth - 1) for _ in range(2))
        return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
    v, w, k = rng.randrange(10), rng.randrange(10), rng.choice("abcd")
    compare, negate = rng.choice(["=", "<>", "<", "<=", ">", ">="]), rng.choice(["", "NOT "])
    return rng.choice(
        [
            f"v {compare} {v}",
            f"{v}.5 {compare} v",
            f"k {compare} '{k}'",
            f"x {compare} {rng.choice([0.5, 2.25, 3, 8])}",
            f"v {negate}BETWEEN {v} AND {w}",
            f"v {negate}IN ({v}, {rng.choice([w, 'NULL'])})",
            f"k {negate}IN ('{k}', 'a')",
            f"{rng.choice('kvx')} IS {negate}NULL",
            f"v % 3 {compare} {v % 3}",
            f"v {compare} x",
            f"k {negate}LIKE '{k}%'",
        ]
    )


class Alike(Trial):
    """One of a few shapes, with a predicate, constants and lengths of windows of its own."""

    def __init__(self, rng, name, schema, streams, time, families):
        self.name, (shape, windows, self.emit) = name, rng.choice(families)
        self.starts = {stream: stream.clock for stream in streams}
        self.seen = {stream: len(stream.released) for stream in streams}
        blanks = {"<where>": random_condition(rng), "<label>": rng.choice("xyz"), "<number>": str(rng.randrange(3))}
        texts = [shape.select, shape.definition or shape.select]
        for blank, value in blanks.items():
            texts = [text.replace(blank, value) for text in texts]
        self.shape = replace(shape, select=texts[0], definition=texts[1])
        self.inputs = [(streams[index % len(streams)], new(rng)) for index, new in enumerate(windows)]
        sources = {
            alias: f"{schema}.{stream.name} AS {alias} {spelled(window)}"
            for alias, (stream, window) in zip(brute_force.TABLES, self.inputs, strict=False)
        }
        self.select = select_text(self.shape, sources, schema, self.emit)


def any_length(**more):
    return lambda rng: Window("range", rng.choice([500, 1000, 2000, 3000, 7000]), **more)


def periodic_or_now(rng):
    return any_length(every_ms=rng.choice([750, 1000, 2000]))(rng) if rng.random() < 0.85 else Window("now")


def aggregates(rng):
    return [
        (shape, [periodic_or_now], rng.choice(["RSTREAM"] * 3 + ["ISTREAM"]))
        for shape in rng.sample(OVER_ONE_STREAM, 2)
    ]


def joins(rng):
    advance = rng.choice([{}, {}, {"every_ms": 1000}])
    others = [Window("rows", 2, by_key=True, **advance), Window("unbounded", **advance)] + [Window("now")] * (
        not advance
    )
    fixed = rng.choice(others)
    windows = [any_length(**advance), any_length(**advance), lambda _: fixed]
    rng.shuffle(windows)
    chosen = rng.sample(shapes.INNER_JOINS + shapes.OTHER_JOINS, 2)
    return [
        (each, windows[: each.input_count], each.emit or rng.choice(["ISTREAM", "ISTREAM", "RSTREAM", "DSTREAM"]))
        for each in chosen
    ]


def add_and_drop(seed, server, sql, schema, stream_count, new_families):
    """Return the most queries that each kind of operator has served."""
    rng, db, running, most = random.Random(seed), brute_force.database(shapes.MEMBERS), [], {}

    def declare(trial):
        sql.execute(f"DECLARE {trial.name} CURSOR FOR {trial.select}")
        running.append(trial)

    def drop(trial):
        trial.check(sql.execute(f"FETCH ALL FROM {trial.name} WITH (TIMEOUT 0)", prepare=False).fetchall(), db)
        sql.execute(f"CLOSE {trial.name}")
        running.remove(trial)

    def between_batches():
        for kind, count in sql.execute("SELECT kind, queries FROM tcq_operators"):
            most[kind] = max(most.get(kind, 0), count)
        if len(running) > 3 and rng.random() < 0.5:
            drop(rng.choice(running))

    play(rng, server, schema, stream_count, new_families(rng), declare, between_batches, new_trial=Alike)
    for trial in list(running):
        drop(trial)
    return most


@pytest.mark.parametrize("seed", seeds(600, 10))
def test_predicates_and_aggregates(seed, shared_server, sql, schema):
    assert add_and_drop(seed, shared_server, sql, schema, 1, aggregates)["filter"] > 1


@pytest.mark.parametrize("seed", seeds(700, 10))
def test_joins(seed, shared_server, sql, schema):
    assert add_and_drop(seed, shared_server, sql, schema, 2, joins)["join"] > 1


@pytest.mark.parametrize("seed", seeds(800, 2))
def test_restarts_change_no_shared_answer(seed, snapshotting_server):
    """With archived streams, nor does a crash."""
    server, rng, crashes = snapshotting_server, random.Random(seed), seed % 2 == 0

    def sometimes_restart():
        if rng.random() < 0.2:
            server.kill() if crashes else server.stop()
            server.start()

    families, create = aggregates(rng)[:1] + joins(rng)[:1], table_maker(server, "public", "APPEND")
    trials = play(rng, server, "public", 2, families, create, sometimes_restart, archived=crashes, new_trial=Alike)
    with server.connect() as sql:
        assert sql.execute("SELECT * FROM tcq_errors").fetchall() == []
        for trial in trials:
            trial.check(sql.execute(f"SELECT * FROM {trial.name}").fetchall(), brute_force.database(shapes.MEMBERS))


def test_a_slow_query_does_not_make_a_waiting_sender_look_idle(sql, shared_server, schema):
    sql.execute(f"""
        CREATE STREAM {schema}.costly (n integer, at timestamp CQTIME);
        CREATE STREAM {schema}.steady (at timestamp CQTIME) WITH (idle = '1 s', lateness = '0');
        DECLARE ticking CURSOR FOR SELECT count(*) FROM {schema}.steady < VISIBLE '100 ms' ADVANCE '100 ms' >;
        DECLARE slow CURSOR FOR
        SELECT (SELECT count(*) FROM generate_series(1, n) AS g WHERE md5(g::text) < 'a') FROM {schema}.costly < NOW >
    """)
    with shared_server.connect() as sender, ThreadPoolExecutor(1) as pool:
        insert = f"INSERT INTO {schema}.steady VALUES ('2026-01-05')"
        sender.execute(insert)
        slow = pool.submit(sql.execute, f"INSERT INTO {schema}.costly VALUES (8000000, '2026-01-05')")
        while not slow.done():
            assert sender.execute(insert).rowcount == 1
        slow.result()
        assert sender.execute(insert).rowcount == 1
