"""Rows that are behind in queries that do not revise, against a model that takes the rows one by one."""

import random
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np
import pytest

from tailrace.engine.relational import stragglers
from tailrace.model.times import NO_TIME
from tests.test_against_brute_force import seeds

START = datetime(2024, 3, 4)
SECONDS = f"extract(epoch FROM window_end() - timestamp '{START}')::int"
RANGE = "(PARTITION BY k ORDER BY ts RANGE '6 seconds' PRECEDING)"


class Row(NamedTuple):
    due: int
    is_of_s: bool
    n: int
    k: int
    g: int
    v: int
    time: int


def same(rows, row, key):
    return [each for each in rows if getattr(each, key) == getattr(row, key)]


def in_range(rows, row):
    return [each.v for each in same(rows, row, "k") if each.time >= row.time - 6]


def over_rows(rows, row, _):
    own = [each.v for each in same(rows, row, "k")]
    return [(row.n, own[-2] if len(own) > 1 else None, max(own[-3:]), sum(own))]


def over_times(rows, row, _):
    own, frame = [each.time for each in same(rows, row, "k")], in_range(rows, row)
    return [(row.n, sum(frame), min(frame), own.index(row.time) + 1, len(set(own)))]


def latest_quote(rows, row, quotes):
    own = same(quotes, row, "k")[-1:]
    return None if own and own[0].time > row.time else [(row.n, own[0].n if own else None, row.time)]


def all_quotes(rows, row, quotes):
    return None if quotes and quotes[-1].time > row.time else [(row.n, len(quotes[-2:]))]


def every_other(rows, row, _):
    own = same(rows, row, "k")
    return [] if len(own) % 2 else [(row.n, sum(each.v for each in own[-3:]), row.time)]


# Each has its SQL, the keys by which the rows of s and of q must be in order, and what a row of s gives.
QUERIES = {
    "over_rows": (
        "SELECT n, lag(v) OVER w AS a, max(v) OVER (w ROWS 2 PRECEDING) AS b, sum(v) OVER w AS c"
        " FROM s WINDOW w AS (PARTITION BY k)",
        (["k"], []),
        over_rows,
    ),
    "over_times": (
        f"SELECT n, sum(v) OVER {RANGE} AS a, min(v) OVER {RANGE} AS b, rank() OVER w AS c, dense_rank() OVER w AS d"
        " FROM s WINDOW w AS (PARTITION BY k ORDER BY ts)",
        (["k"], []),
        over_times,
    ),
    "reread": (
        f"SELECT n, count(DISTINCT v) OVER {RANGE} FROM s",
        (["k"], []),
        lambda rows, row, _: [(row.n, len(set(in_range(rows, row))))],
    ),
    "two_keys": (
        "SELECT n, count(*) OVER (PARTITION BY k) AS a, count(*) OVER (PARTITION BY g) AS b FROM s",
        (["k", "g"], []),
        lambda rows, row, _: [(row.n, len(same(rows, row, "k")), len(same(rows, row, "g")))],
    ),
    "every_other": (
        f"SELECT max(n), sum(v), {SECONDS} FROM s < PARTITION BY k VISIBLE 3 ROWS ADVANCE 2 ROWS >",
        (["k"], []),
        every_other,
    ),
    "last_rows": (
        "SELECT max(n), sum(v) FROM s < VISIBLE 3 ROWS >",
        (["is_of_s"], []),
        lambda rows, row, _: [(row.n, sum(each.v for each in rows[-3:]))],
    ),
    "running": (
        f"SELECT max(n), sum(v), {SECONDS} FROM s GROUP BY k",
        ([], []),
        lambda rows, row, _: [(row.n, sum(each.v for each in same(rows, row, "k")), row.due)],
    ),
    "latest_quote": (
        f"SELECT s.n, q.n AS m, {SECONDS} FROM s < NOW > LEFT JOIN q < PARTITION BY k VISIBLE 1 ROWS > ON s.k = q.k",
        ([], ["k"]),
        latest_quote,
    ),
    "fresh_quote": (
        f"SELECT s.n, q.n AS m, {SECONDS} FROM s < NOW >"
        " LEFT JOIN q < PARTITION BY k VISIBLE 1 ROWS WITHIN '20 seconds' > ON s.k = q.k",
        ([], ["k"]),
        lambda rows, row, quotes: latest_quote(rows, row, [each for each in quotes if each.time >= row.due - 20]),
    ),
    "all_quotes": (
        "SELECT n, (SELECT count(*) FROM q < VISIBLE 2 ROWS >) FROM s < NOW >",
        ([], ["is_of_s"]),
        all_quotes,
    ),
}


def make_feed(rng, is_of_s):
    """Each key's times mostly rise, at a pace of its own."""
    times, clock = [20] * 4, 20
    for n in range(150):
        k = rng.randrange(4) if n else 0
        times[k] = clock if rng.random() < 0.1 else times[k] + rng.randrange(3 + k) * bool(n)
        time = times[k] - rng.randrange(8) * (rng.random() < 0.15) * bool(n)
        clock = max(clock, time)
        yield Row(clock, is_of_s, n, k, rng.randrange(9), rng.randrange(10), time)


def modelled(rows, keys, answer, within):
    taken, output, missed = {True: [], False: []}, [], 0
    for row in sorted(rows):
        own = taken[row.is_of_s]
        is_too_old = within and not row.is_of_s and row.time < row.due - within
        if is_too_old or any(each.time > row.time for key in keys[not row.is_of_s] for each in same(own, row, key)):
            missed += 1
            continue
        own.append(row)
        if row.is_of_s:
            made = answer(own, row, taken[False])
            output, missed = output + (made or []), missed + (made is None)
    return output, missed


@pytest.mark.parametrize("seed", seeds(0, 2))
def test_rows_are_taken_or_missed_as_if_they_came_one_by_one(server, seed):
    rng = random.Random(seed)
    feeds = {name: list(make_feed(rng, name == "s")) for name in "sq"}
    rows, batches = [*feeds["s"], *feeds["q"]], 0
    with server.connect() as sql:
        for name in feeds:
            sql.execute(f"CREATE STREAM {name} (n int, k int, g int, v int, ts timestamp CQTIME) TYPE ARCHIVED")
        for name, (text, _, _) in QUERIES.items():
            sql.execute(f"CREATE ACTIVE TABLE {name} APPEND AS {text}")
    while waiting := [name for name, feed in feeds.items() if feed]:
        name, size, batches = rng.choice(waiting), rng.choice([1, 3, 20, 40]), batches + 1
        batch, feeds[name] = feeds[name][:size], feeds[name][size:]
        lines = [f"{row.n},{row.k},{row.g},{row.v},{START + timedelta(seconds=row.time)}\n" for row in batch]
        assert server.send(f"{name}\n{''.join(lines)}")[-1].startswith(f"OK accepted={len(batch)} ")
        if batches in (5, 10):
            server.stop() if batches == 5 else server.kill()
            server.start()
    with server.connect() as sql:
        for name in feeds:
            sql.execute(f"ADVANCE STREAM {name} TO '2024-03-05'")
        counted = dict(sql.execute("SELECT name, missed FROM tcq_queries").fetchall())
        for name, (text, keys, answer) in QUERIES.items():
            output, missed = modelled(rows, keys, answer, within=20 * ("WITHIN" in text))
            assert sql.execute(f"SELECT * FROM {name} ORDER BY 1").fetchall() == output, name
            assert counted[name] == missed, name


def test_the_leeway_does_not_depend_on_batches_and_is_bounded(monkeypatch):
    monkeypatch.setattr(stragglers, "SPARE_ROWS", 5)
    rng = np.random.default_rng(0)
    dues, leeway, found = np.cumsum(rng.integers(0, 6, 300)), stragglers.Leeway(12, NO_TIME), []
    for batch in np.split(dues, np.unique(rng.integers(1, 300, 50))):
        found += leeway.earliest(batch).tolist()
        leeway.note(batch)
        assert leeway.floor == found[-1] and leeway.dues.size <= 5
    assert found == [max(due - 12, dues[at - 5] if at >= 5 else NO_TIME) for at, due in enumerate(dues)]
