"""Random feeds, windows, batch cuts, starting points and restarts. The answers must be the definition's."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from tests import brute_force
from tests.brute_force import Heartbeat, Row

MEMBERS = [("a", "tools"), ("b", "tools"), ("b", "power"), ("z", "idle")]


@dataclass(frozen=True)
class Shape:
    """`definition` is SQLite's spelling, where that differs. It may add `hidden` last columns that identify a row."""

    select: str
    definition: str | None = None
    emit: str = "RSTREAM"
    hidden: int = 0
    ordered: bool = False


PANED = [
    Shape("SELECT count(*), count(v), sum(v), min(x), max(k), avg(v), {start}, {end} FROM {s}"),
    Shape("SELECT k, sum(x * v) / nullif(sum(v), 0), avg(x), {end} FROM {s} WHERE v > 2 OR k = 'a' GROUP BY k"),
    Shape("SELECT v % 3, count(*) FILTER (WHERE x > 4) FROM {s} GROUP BY v % 3 HAVING sum(v) > 5"),
    Shape("SELECT k, stddev_samp(x), var_pop(v) FROM {s} GROUP BY k"),
    Shape("SELECT k, sum(v) FROM {s} WHERE v > 0 AND k > '' GROUP BY 1 ORDER BY 2 DESC, k LIMIT 2", ordered=True),
    Shape("SELECT sector, sum(x * v), count(*) FROM {s} JOIN {members} USING (k) GROUP BY sector"),
    Shape("SELECT m.sector, count(*), max(s.v) FROM {s} LEFT JOIN {members} m ON m.k = s.k AND s.v > 3 GROUP BY 1"),
    Shape("SELECT count(*), sum(x) FROM {s} WHERE k IN (SELECT k FROM {members}) AND v IS NOT NULL"),
    Shape("SELECT k, rank() OVER (ORDER BY count(*) DESC), sum(count(*)) OVER () FROM {s} GROUP BY k"),
    Shape("SELECT max(n), count(*) FROM (SELECT k, count(*) AS n FROM {s} GROUP BY k) AS per_key"),
    Shape("SELECT {end}, count(*) FROM {s} GROUP BY 1", "SELECT {end}, count(*) FROM s HAVING count(*) > 0"),
    Shape(
        "SELECT first(v), last(k) FROM {s}",
        "SELECT (SELECT v FROM s ORDER BY cqseq LIMIT 1), (SELECT k FROM s ORDER BY cqseq DESC LIMIT 1)",
    ),
    Shape(
        "SELECT k, count(*) FROM {s} GROUP BY ROLLUP (k)",
        "SELECT k, count(*) FROM s GROUP BY k UNION ALL SELECT NULL, count(*) FROM s",
    ),
    Shape("SELECT ISTREAM k, count(*) FROM {s} GROUP BY k", "SELECT k, count(*) FROM s GROUP BY k", "ISTREAM"),
]
GENERAL = [
    Shape("SELECT count(DISTINCT k), sum(DISTINCT v) FROM {s}"),
    Shape("SELECT DISTINCT k FROM {s}"),
    Shape("SELECT m.k, count(s.v) FROM {members} m LEFT JOIN {s} ON s.k = m.k GROUP BY m.k"),
    Shape("SELECT s.k, m.k, count(*) FROM {s} FULL JOIN {members} m ON s.k = m.k GROUP BY 1, 2"),
    Shape("SELECT k, v FROM {s} WHERE v > (SELECT avg(v) FROM {s})"),
    Shape("WITH w AS (SELECT * FROM {s}) SELECT k, (SELECT count(*) FROM w b WHERE b.k = a.k AND b.v < a.v) FROM w a"),
    Shape("SELECT k FROM {members} EXCEPT SELECT k FROM {s}"),
    Shape("SELECT k FROM {s} WHERE v > 4 UNION SELECT 'always'"),
    Shape("SELECT count(*) FROM {members} m WHERE NOT EXISTS (SELECT 1 FROM {s} WHERE s.k = m.k)"),
    Shape("SELECT count(*) FROM {s} WHERE v NOT IN (SELECT v + 1 FROM {s})"),
    Shape("SELECT max({end}), count(DISTINCT v) FROM {s}"),
    Shape(
        "SELECT RSTREAM k, sum(v) OVER (PARTITION BY k ORDER BY ts), lag(v) OVER (ORDER BY ts) FROM {s}",
        "SELECT k, sum(v) OVER (PARTITION BY k ORDER BY ms), lag(v) OVER (ORDER BY ms, cqseq) FROM s ORDER BY cqseq",
        ordered=True,
    ),
    Shape(
        "SELECT RSTREAM k, v FROM {s} WHERE v > 0 ORDER BY v DESC LIMIT 2 OFFSET 1",
        "SELECT k, v FROM s WHERE v > 0 ORDER BY v DESC, cqseq LIMIT 2 OFFSET 1",
        ordered=True,
    ),
    Shape("SELECT k FROM {s} WHERE v > 2", "SELECT k, cqseq FROM s WHERE v > 2 ORDER BY 2", "ISTREAM", 1, ordered=True),
    Shape(
        "SELECT sector FROM (SELECT k FROM {s}) AS w JOIN {members} USING (k)",
        "SELECT sector, cqseq FROM s JOIN members USING (k)",
        "ISTREAM",
        hidden=1,
    ),
    Shape(
        "SELECT k FROM {s} UNION ALL SELECT k FROM {s} WHERE v > 5",
        "SELECT k, cqseq FROM s UNION ALL SELECT k, -cqseq FROM s WHERE v > 5",
        "ISTREAM",
        hidden=1,
    ),
    Shape("SELECT DSTREAM k, v FROM {s}", "SELECT k, v, cqseq FROM s ORDER BY 3", "DSTREAM", hidden=1, ordered=True),
    Shape("DSTREAM (SELECT DISTINCT k FROM {s})", "SELECT DISTINCT k FROM s", "DSTREAM"),
]
UNDER_NOW = [
    Shape("SELECT cqseq, k, v * 2, {end} FROM {s} WHERE v > 2 OR x < 3", ordered=True),
    Shape("SELECT v, sector FROM {s} LEFT JOIN {members} USING (k)"),
    Shape("SELECT v, sector FROM {members} LEFT JOIN {s} USING (k)"),
    Shape("SELECT count(*), max(v) FROM {s} WHERE v > 4", ordered=True),
    Shape("SELECT v, (SELECT count(*) FROM {members} m WHERE m.k = s.k) FROM {s}", ordered=True),
    Shape("SELECT y, {start} FROM (SELECT v + 1 AS y FROM {s}) AS w WHERE y > 3", ordered=True),
]
EPOCH = datetime(1970, 1, 1)


def random_feed(rng):
    time = rng.choice([-7000, 1_767_603_600_000])
    for _ in range(rng.randrange(20, 90)):
        time += rng.choice([0, 0, 1, 250, 250, 500, 1000, 1000]) if rng.random() < 0.95 else 12_000
        if rng.random() < 0.06:
            yield Heartbeat(time + rng.choice([-3000, 0, 500]))
        else:
            v, x = rng.choice([None, *range(10)]), rng.choice([None, 0.5, 2.25, 4.5, 8.0])
            yield Row(rng.choice(["a", "a", "b", "c", None]), v, x, time - rng.choice([0, 0, 0, 250, 1000, 3000]))


def as_line(event):
    time = EPOCH + timedelta(milliseconds=event.ms)
    if isinstance(event, Heartbeat):
        return f"\\advance {time}\n"
    return ",".join("" if value is None else str(value) for value in (*event[:3], time)) + "\n"


def comparable(rows):
    def cell(value):
        if isinstance(value, datetime):
            return float((value - EPOCH) // timedelta(milliseconds=1))
        return round(float(value), 6) + 0.0 if isinstance(value, int | float | Decimal) else value

    return [tuple(map(cell, row)) for row in rows]


class Trial:
    """One query, made at some point of the feed."""

    def __init__(self, rng, name, schema, stream, archived):
        self.name, self.stream, self.start = name, stream, stream.clock
        self.shape = rng.choice(rng.choice([PANED, PANED, GENERAL, GENERAL, UNDER_NOW]))
        self.by_time = self.shape not in UNDER_NOW
        self.first_row = 1 if archived and self.by_time else len(stream.released) + 1
        self.visible, self.advance = (
            rng.choice([500, 1000, 2000, 3000, 7000]),
            rng.choice([750, 1000, 1000, 2000, 5000]),
        )
        window = f"VISIBLE '{self.visible} ms' ADVANCE '{self.advance} ms'" if self.by_time else "NOW"
        names = {"s": f"{schema}.s < {window} >", "members": f"{schema}.members"}
        self.select = self.shape.select.format(**names, start="window_start()", end="window_end()")

    def check(self, rows, db):
        shape = self.shape
        if self.by_time:
            ticks = brute_force.time_ticks(self.stream, self.visible, self.advance, self.start, self.first_row)
        else:
            ticks = brute_force.now_ticks(self.stream, self.first_row)
        rows = comparable(rows)
        for output in brute_force.to_stream(
            brute_force.evaluate(db, shape.definition or shape.select, ticks), shape.emit
        ):
            expected = comparable(row[: len(row) - shape.hidden] for row in output)
            got, rows = rows[: len(expected)], rows[len(expected) :]
            if not shape.ordered:
                got, expected = sorted(got, key=repr), sorted(expected, key=repr)
            assert got == expected, self.select
        assert not rows, self.select


def play(rng, server, schema, start_query, between_batches):
    """Send a feed in random batches, starting queries on the way. Return the trials."""
    stream, archived = brute_force.Stream(slack=rng.choice([0, 0, 1000, 2500])), rng.random() < 0.4
    with server.connect() as sql:
        columns = f"k text, v integer, x double precision, ts timestamp CQTIME SLACK '{stream.slack} ms'"
        sql.execute(f"CREATE STREAM {schema}.s ({columns}) TYPE {'ARCHIVED' if archived else 'UNARCHIVED'}")
        sql.execute(f"CREATE TABLE {schema}.members (k text, sector text)")
        sql.cursor().executemany(f"INSERT INTO {schema}.members VALUES (%s, %s)", MEMBERS)
    events, trials, late = list(random_feed(rng)), [], 0
    while events:
        for _ in range(rng.choice([0, 0, 1, 2]) if trials else 8):
            trials.append(Trial(rng, f"q{len(trials)}", schema, stream, archived))
            start_query(trials[-1])
        size = rng.choice([1, 2, 5, 20, 100])
        batch, events = events[:size], events[size:]
        late += int(server.send(f"{schema}.s\n" + "".join(map(as_line, batch)))[-1].split()[3].removeprefix("late="))
        for event in batch:
            stream.take(event)
        between_batches()
    assert late == stream.late
    return trials


@pytest.mark.parametrize("seed", range(60))
def test_cursors_give_the_defined_answers(seed, shared_server, sql, schema):
    def declare(trial):
        sql.execute(f"DECLARE {trial.name} CURSOR FOR {trial.select}")

    db = brute_force.database(MEMBERS)
    for trial in play(random.Random(seed), shared_server, schema, declare, lambda: None):
        trial.check(sql.execute(f"FETCH ALL FROM {trial.name} WITH (TIMEOUT 0)", prepare=False).fetchall(), db)


@pytest.mark.parametrize("seed", range(100, 106))
def test_restarts_change_no_answer(seed, server):
    rng = random.Random(seed)

    def create(trial):
        with server.connect() as sql:
            width = len(sql.execute(f"DECLARE c CURSOR FOR {trial.select}").execute("FETCH 0 FROM c").description)
            names = ", ".join(f"c{index}" for index in range(width))
            sql.execute(f"CREATE ACTIVE TABLE {trial.name} ({names}) APPEND AS {trial.select}")

    def sometimes_restart():
        if rng.random() < 0.4:
            server.stop()
            server.start()

    trials, db = play(rng, server, "public", create, sometimes_restart), brute_force.database(MEMBERS)
    with server.connect() as sql:
        for trial in trials:
            trial.check(sql.execute(f"SELECT * FROM {trial.name}").fetchall(), db)


@pytest.mark.parametrize(("shapes", "operator"), [(PANED, "Panes"), (GENERAL, "Buffer")], ids=["panes", "general"])
def test_the_shapes_take_the_paths_that_they_are_meant_to_test(shapes, operator, sql, schema):
    sql.execute(f"CREATE STREAM {schema}.s (k text, v integer, x double precision, ts timestamp CQTIME)")
    sql.execute(f"CREATE TABLE {schema}.members (k text, sector text)")
    names = {"s": f"{schema}.s < VISIBLE 3 ADVANCE 2 >", "members": f"{schema}.members"}
    for shape in shapes:
        select = shape.select.format(**names, start="window_start()", end="window_end()")
        assert f"-> {operator}" in str(sql.execute(f"EXPLAIN {select}").fetchall()), select
