"""Random feeds, windows, batch cuts, orders of senders, starting points and restarts, against the definition."""

import os
import random
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from tests import brute_force, shapes
from tests.brute_force import Heartbeat, Row, Window

EPOCH = datetime(1970, 1, 1)
COLUMNS = "k text, v integer, x double precision, ts timestamp CQTIME"
ONE_STREAM = [shapes.BY_GROUP, shapes.BY_GROUP, shapes.FROM_PARTIALS, shapes.FROM_ROWS, shapes.ROW_WISE]
JOINS = [shapes.INNER_JOINS, shapes.OTHER_JOINS]


def seeds(first, count, quick=None):
    """The first quarter, or the first `quick`, are in the quick suite. SEED_FACTOR=10 tries ten times as many."""
    every = range(first, first + count * int(os.environ.get("SEED_FACTOR", "1")))
    first_slow = first + (quick or count / 4)
    return [seed if seed < first_slow else pytest.param(seed, marks=pytest.mark.slow) for seed in every]


def random_feed(rng, time, length):
    for _ in range(rng.randrange(length // 4, length)):
        time += rng.choice([0, 0, 1, 250, 250, 500, 1000, 1000]) if rng.random() < 0.95 else 9000
        if rng.random() < 0.06:
            yield Heartbeat(time + rng.choice([-3000, 0, 500]))
        else:
            v, x = rng.choice([None, *range(10)]), rng.choice([None, 0.5, 2.25, 4.5, 8.0])
            yield Row(rng.choice(["a", "a", "b", "c", None]), v, x, time - rng.choice([0, 0, 0, 250, 1000, 3000]))


def random_window(rng, time, eager=False):
    size = rng.choice([500, 1000, 2000, 3000, 7000])
    by_time, by_rows = {"every_ms": rng.choice([750, 1000, 2000, 5000])}, {"every_rows": rng.choice([1, 2, 5])}
    advance, by_key = {} if eager else rng.choice([{}, by_time, by_rows]), rng.random() < 0.35
    rows = Window("rows", rng.choice([1, 2, 3, 12]), rng.choice([None, None, size]), by_key=by_key, **advance)
    choices = [
        Window("now"),
        Window("range", size, by_key=by_key, **advance),
        rows,
        rows,
        Window("unbounded", by_key=by_key, **advance),
    ]
    if not eager:
        landmark = Window("landmark", rng.choice([None, size]), landmark=time + 1500, **rng.choice([by_time, by_rows]))
        choices += [Window("range", size, **by_time)] * 2 + [Window("session", size, by_key=by_key), landmark]
    window = rng.choice(choices)
    in_cql = window.eager and not window.within and rng.random() < 0.2
    return replace(window, least_v=3) if in_cql else window


def spelled(window):
    size, partition = f"'{window.size} ms'", "PARTITION BY k " * window.by_key
    if window.least_v is not None:
        extent = {"now": "NOW", "range": f"RANGE {window.size} MS", "rows": f"ROWS {window.size}"}
        return f"[{partition}{extent.get(window.kind, 'RANGE UNBOUNDED')} WHERE v >= {window.least_v}]"
    extent = {
        "now": "NOW",
        "range": f"VISIBLE {size}",
        "rows": f"VISIBLE {window.size} ROWS" + f" WITHIN '{window.within} ms'" * bool(window.within),
        "unbounded": "VISIBLE UNBOUNDED",
        "landmark": f"LANDMARK '{as_time(window.landmark)}'" + f" RESET {size}" * bool(window.size),
        "session": f"SESSION {size}",
    }[window.kind]
    advance = f" ADVANCE '{window.every_ms} ms'" * bool(window.every_ms) + f" ADVANCE {window.every_rows} ROWS" * bool(
        window.every_rows
    )
    return f"< {partition}{extent}{advance} >"


def as_time(ms):
    return EPOCH + timedelta(milliseconds=ms)


def as_line(event):
    if isinstance(event, Heartbeat):
        return f"\\advance {as_time(event.ms)}\n"
    return ",".join("" if value is None else str(value) for value in (*event[:3], as_time(event.ms))) + "\n"


def comparable(rows):
    def cell(value):
        if isinstance(value, datetime):
            return float((value - EPOCH) // timedelta(milliseconds=1))
        return round(float(value), 6) + 0.0 if isinstance(value, int | float | Decimal) else value

    return [tuple(map(cell, row)) for row in rows]


def select_text(shape, sources, schema, emit):
    select = shape.select.format(**sources, members=f"{schema}.members", start="window_start()", end="window_end()")
    return f"{emit} ({select})" if emit else select


class Trial:
    """One query, made at some point of the feeds."""

    def __init__(self, rng, name, schema, streams, time, families):
        self.name = name
        self.starts = {stream: stream.clock for stream in streams}
        self.seen = {stream: len(stream.released) for stream in streams}
        family = rng.choice(families)
        if family is shapes.RUNNING:
            self._running(rng.choice(family), schema, streams[0], rng.choice(["true", "v > 2"]), rng.random() < 0.3)
            return
        self.shape = shape = rng.choice(family)
        eager = rng.random() < (0.8 if family is shapes.CIRCUITS else 0.4)
        self.inputs = [(rng.choice(streams), random_window(rng, time, eager)) for _ in range(shape.input_count)]
        self.emit = shape.emit or rng.choice(["ISTREAM", "ISTREAM", "RSTREAM", "DSTREAM"])
        sources = {
            alias: f"{schema}.{stream.name} AS {alias} {spelled(window)}"
            for alias, (stream, window) in zip(brute_force.TABLES, self.inputs, strict=False)
        }
        self.select = select_text(shape, sources, schema, self.emit)

    def _running(self, overs, schema, stream, condition, joined):
        ours = overs.format(order="ORDER BY ts", time="ts", two_seconds="'2 s'")
        theirs = overs.format(order="ORDER BY cqseq", time="ms", two_seconds=2000)
        join = " JOIN (SELECT 1) AS one ON true" * joined
        self.select = f"SELECT {ours} FROM {schema}.{stream.name}{join} WHERE {condition}"
        last = (
            f"SELECT * FROM (SELECT {theirs}, cqseq FROM s WHERE {condition}) WHERE cqseq = (SELECT max(cqseq) FROM s)"
        )
        self.shape, self.emit = shapes.Shape(self.select, last, identity=1), "RSTREAM"
        self.select, self.inputs = f"RSTREAM ({self.select})", [(stream, Window("unbounded"))]

    def relations(self, db):
        return brute_force.evaluate(
            db, self.shape.definition or self.shape.select, brute_force.ticks(self.inputs, self.starts, self.seen)
        )

    def check(self, rows, db):
        rows = comparable(rows)
        for tick, output in enumerate(brute_force.to_stream(map(comparable, self.relations(db)), self.emit)):
            expected = [row[: len(row) - self.shape.identity] for row in output]
            got, rows = rows[: len(expected)], rows[len(expected) :]
            if not self.shape.ordered:
                got, expected = sorted(got, key=repr), sorted(expected, key=repr)
            assert got == expected, f"tick {tick} of {self.select}"
        assert not rows, self.select

    def check_latest(self, rows, db):
        last = [[], *self.relations(db)][-1]
        expected = comparable(row[: len(row) - self.shape.identity] for row in last)
        assert sorted(comparable(rows), key=repr) == sorted(expected, key=repr), self.select


def play(
    rng,
    server,
    schema,
    stream_count,
    families,
    start_query,
    between_batches=lambda: None,
    may_join_late=True,
    archived=None,
    new_trial=Trial,
):
    """Send the feeds in random batches and turns, starting queries on the way. Return the trials."""
    time, archived = rng.choice([-7000, 1_767_603_600_000]), rng.random() < 0.4 if archived is None else archived
    streams = [brute_force.Stream(f"feed{n}", rng.choice([0, 0, 1000, 2500]), archived) for n in range(stream_count)]
    with server.connect() as sql:
        for stream in streams:
            kind = "ARCHIVED" if stream.archived else "UNARCHIVED"
            columns = f"{COLUMNS} SLACK '{stream.slack} ms'"
            # The model refuses every row below the clock.
            sql.execute(f"CREATE STREAM {schema}.{stream.name} ({columns}) TYPE {kind} WITH (lateness = '0')")
        sql.execute(f"CREATE TABLE {schema}.members (k text, sector text)")
        sql.cursor().executemany(f"INSERT INTO {schema}.members VALUES (%s, %s)", shapes.MEMBERS)
    feeds = {stream: list(random_feed(rng, time, 90 if stream_count == 1 else 40)) for stream in streams}
    trials, late = [], 0
    while unsent := [stream for stream in streams if feeds[stream]]:
        for _ in range(rng.choice([0, 0, 1, 2]) * may_join_late if trials else 8):
            trials.append(new_trial(rng, f"q{len(trials)}", schema, streams, time, families))
            start_query(trials[-1])
        stream, size = rng.choice(unsent), rng.choice([1, 2, 5, 20, 100])
        batch, feeds[stream] = feeds[stream][:size], feeds[stream][size:]
        answer = server.send(f"{schema}.{stream.name}\n" + "".join(map(as_line, batch)))
        late += int(answer[-1].split()[3].removeprefix("late="))
        for event in batch:
            stream.take(event)
        between_batches()
    assert late == sum(stream.late for stream in streams)
    return trials


def check_cursors(seed, server, sql, schema, stream_count, families, **options):
    def declare(trial):
        sql.execute(f"DECLARE {trial.name} CURSOR FOR {trial.select}")

    db = brute_force.database(shapes.MEMBERS)
    for trial in play(random.Random(seed), server, schema, stream_count, families, declare, **options):
        trial.check(sql.execute(f"FETCH ALL FROM {trial.name} WITH (TIMEOUT 0)", prepare=False).fetchall(), db)


def table_maker(server, schema, mode):
    def create(trial):
        with server.connect() as sql:
            width = len(sql.execute(f"DECLARE c CURSOR FOR {trial.select}").execute("FETCH 0 FROM c").description)
            names = ", ".join(f"c{index}" for index in range(width))
            sql.execute(f"CREATE ACTIVE TABLE {schema}.{trial.name} ({names}) {mode} AS {trial.select}")

    return create


@pytest.mark.parametrize("seed", seeds(0, 30))
def test_one_stream(seed, shared_server, sql, schema):
    check_cursors(seed, shared_server, sql, schema, 1, ONE_STREAM)


@pytest.mark.parametrize("seed", [*seeds(100, 20), 2033, 2077])
def test_joins(seed, shared_server, sql, schema):
    check_cursors(seed, shared_server, sql, schema, 2 + seed % 2, JOINS, may_join_late=seed % 4 < 2)


@pytest.mark.parametrize("seed", seeds(600, 4))
def test_circuits(seed, shared_server, sql, schema):
    check_cursors(
        seed,
        shared_server,
        sql,
        schema,
        1 + seed % 2,
        [shapes.CIRCUITS, shapes.CIRCUITS, shapes.FROM_PARTIALS, shapes.FROM_ROWS],
    )


@pytest.mark.parametrize("seed", seeds(200, 4))
def test_over_along_a_stream(seed, shared_server, sql, schema):
    check_cursors(seed, shared_server, sql, schema, 1, [shapes.RUNNING], archived=False)


@pytest.mark.parametrize("seed", seeds(300, 8))
def test_replace_tables(seed, shared_server, sql, schema):
    rng, create = random.Random(seed), table_maker(shared_server, schema, "REPLACE")
    db = brute_force.database(shapes.MEMBERS)
    for trial in play(
        rng, shared_server, schema, 2, [*ONE_STREAM, *JOINS, shapes.CIRCUITS], create, may_join_late=False
    ):
        trial.check_latest(sql.execute(f"SELECT * FROM {schema}.{trial.name}").fetchall(), db)


@pytest.mark.parametrize("seed", seeds(400, 4))
def test_restarts_change_no_answer(seed, snapshotting_server):
    """With archived streams, nor does a crash."""
    server = snapshotting_server
    rng, crashes = random.Random(seed), seed % 2 == 0

    def sometimes_restart():
        if rng.random() < 0.3:
            server.kill() if crashes else server.stop()
            server.start()

    create, families = table_maker(server, "public", "APPEND"), [*ONE_STREAM, *JOINS, shapes.RUNNING]
    families += [shapes.CIRCUITS] * 3
    trials = play(rng, server, "public", 2, families, create, sometimes_restart, may_join_late=False, archived=crashes)
    with server.connect() as sql:
        assert sql.execute("SELECT * FROM tcq_errors").fetchall() == []
        for trial in trials:
            trial.check(sql.execute(f"SELECT * FROM {trial.name}").fetchall(), brute_force.database(shapes.MEMBERS))


@pytest.mark.parametrize(
    ("family", "window", "operator"),
    [
        (shapes.BY_GROUP + shapes.FROM_PARTIALS, "< VISIBLE 3 ADVANCE 2 >", "-> Panes"),
        (shapes.FROM_ROWS, "< VISIBLE 3 ADVANCE 2 >", "-> Buffer"),
        (shapes.BY_GROUP, "< VISIBLE 3 ROWS >", "each changed group"),
        (shapes.FROM_PARTIALS, "< VISIBLE 3 >", "-> Groups"),
        (shapes.INNER_JOINS + shapes.ROW_WISE[2:], "< VISIBLE 3 >", "each new row"),
        (shapes.CIRCUITS + shapes.OTHER_JOINS, "< VISIBLE 3 >", "each tick's changes"),
    ],
    ids=["panes", "buffer", "changed groups", "all groups", "probes", "circuits"],
)
def test_the_shapes_take_the_paths_that_they_are_meant_to_test(family, window, operator, sql, schema):
    sql.execute(f"CREATE STREAM {schema}.feed ({COLUMNS}); CREATE TABLE {schema}.members (k text, sector text)")
    sources = {alias: f"{schema}.feed AS {alias} {window}" for alias in brute_force.TABLES}
    for shape in family:
        select = select_text(shape, sources, schema, None)
        assert operator in str(sql.execute(f"EXPLAIN {select}").fetchall()), select


STAMPED = [
    shapes.Shape("SELECT v, ts FROM {s}", emit="ISTREAM"),
    shapes.Shape("SELECT s.ts, t.v FROM {s} JOIN {t} USING (k)", emit="ISTREAM"),
    shapes.Shape("SELECT t.ts, s.v FROM {s} LEFT JOIN {t} ON s.v = t.v + 1", emit="ISTREAM"),
    shapes.Shape("SELECT ts, count(*) FROM {s} GROUP BY ts", emit="ISTREAM"),
    shapes.Shape("SELECT {end} AS t, count(*) FROM {s}"),
    shapes.Shape("SELECT {start} AS t, count(*) FROM {s} GROUP BY k", emit="RSTREAM"),
]


@pytest.mark.parametrize("seed", [*seeds(500, 10), 5005, 5014, 5023, 5031, 5036])
def test_a_derived_stream_takes_every_row_of_its_query(seed, shared_server, sql, schema):
    def derive(trial):
        window, by_start = trial.inputs[0][1], "{start}" in trial.shape.select
        # The start of a window that may keep a row for good has no bound, and so takes a slack.
        unbounded = window.kind in ("unbounded", "landmark") or (
            window.by_key and window.kind == "rows" and not window.within
        )
        columns = f"""(t timestamp CQTIME {"SLACK '100 days'" * unbounded}, n bigint)""" * by_start
        sql.execute(f"CREATE STREAM {schema}.{trial.name} {columns} AS {trial.select}")
        sql.execute(f"DECLARE {trial.name} CURSOR FOR {trial.select}")

    for trial in play(random.Random(seed), shared_server, schema, 1, [STAMPED], derive):
        count = len(sql.execute(f"FETCH ALL FROM {trial.name} WITH (TIMEOUT 0)", prepare=False).fetchall())
        taken = "SELECT accepted, late + behind FROM tcq_streams WHERE name = %s"
        assert sql.execute(taken, [f"{schema}.{trial.name}"]).fetchone() == (count, 0), trial.select
