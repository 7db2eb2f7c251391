"""Views that forget their buckets, under rows from behind the clock, corrections, batch cuts and kills."""

import random
from collections import Counter
from datetime import datetime, timedelta

import pytest

from tests.test_against_brute_force import seeds

# Berlin's clocks are put back 20 minutes later.
START = datetime.fromisoformat("2024-10-27 00:40:00+00")
SCHEMA = """
    CREATE STREAM s (k integer, v integer, ts timestamptz CQTIME) TYPE ARCHIVED;
    CREATE STREAM r (k integer, v integer, ts timestamptz CQTIME) TYPE ARCHIVED;
    CREATE STREAM odd AS SELECT * FROM r WHERE v % 2 = 1;
    CREATE STREAM tens TYPE ARCHIVED AS
    SELECT k, sum(v) AS v, window_end() AS ts FROM s < VISIBLE '10 s' ADVANCE '10 s' > GROUP BY k
"""
MINUTE = "date_trunc('minute', ts)"
VIEWS = {
    "minutes": f"SELECT k, {MINUTE} AS m, count(*) AS n, sum(v), max(v), last(v) FROM s GROUP BY 1, 2",
    "sharer": f"SELECT k, date_bin('5 minutes', m, '2000-01-01') AS m, sum(n) AS n FROM (SELECT k, {MINUTE} AS m,"
    " count(*) AS n, sum(v), max(v), last(v) FROM s GROUP BY 1, 2) x WHERE sum + max + last > 9 GROUP BY 1, 2",
    "tenths": "SELECT k, date_bin('6 minutes', m, '2000-01-01') AS m, min(max), sum(n) FROM minutes GROUP BY 1, 2",
    "hours": "SELECT k, date_trunc('hour', m) AS m, max(sum) FROM tenths GROUP BY 1, 2",
    "medians": "SELECT k, floor(extract(epoch FROM ts) / 45) AS b, count(DISTINCT v),"
    " percentile_disc(0.5) WITHIN GROUP (ORDER BY v) FROM s GROUP BY 1, 2",
    "least_ones": f"SELECT DISTINCT ON (k, {MINUTE}) k, v, ts FROM s ORDER BY k, {MINUTE}, v, ts",
    "pairs": "SELECT s.k, s.ts, s.v, r.v AS w FROM s LEFT JOIN r ON s.ts = r.ts AND s.k % 7 = r.k % 7",
    "both_ones": f"SELECT k, {MINUTE} AS m, min(v) FROM (SELECT k, v, ts FROM s UNION ALL SELECT k, v, ts FROM r) x"
    " GROUP BY 1, 2",
    "totals": "SELECT k % 5 AS g, count(*), min(v), max(v), first(v) FROM s GROUP BY 1",
    "top": "SELECT v, k FROM s ORDER BY v DESC, k LIMIT 5",
    "large": "SELECT k, v FROM s WHERE v > 900",
    "timed": "SELECT ts, k::text, v / 7.0 AS part FROM s WHERE v < 100",
    "of_ticks": f"SELECT k, {MINUTE} AS m, max(v), count(*) FROM tens GROUP BY 1, 2",
    "of_odd": f"SELECT k, {MINUTE} AS m, max(v) FROM odd GROUP BY 1, 2",
}
STEPS, ROWS, KEYS, STEP_SECONDS = 5, 1500, 300, 420


def some_rows(draw, step, count, most_delay):
    """Return (key, value, time) in the order of arrival."""
    times = [step * STEP_SECONDS + number * STEP_SECONDS // count for number in range(count)]
    times = [time - draw.randrange(most_delay) * (draw.random() < 0.004) for time in times]
    return [(draw.randrange(KEYS), draw.randrange(1000), START + timedelta(seconds=time)) for time in times]


def send(server, draw, stream, rows):
    lines = [f"{k},{v},{time}\n" + "\\sync\n" * (draw.random() < 0.001) for k, v, time in rows]
    answer = server.send(f"{stream}\n{''.join(lines)}")[-1]
    assert answer.startswith(f"OK accepted={len(rows)} ") and "missed" not in answer, answer


def correction(draw, step):
    since = START + timedelta(seconds=draw.randrange((step + 1) * STEP_SECONDS))
    some = f"ts BETWEEN '{since}' AND '{since + timedelta(seconds=3)}'"
    some = draw.choice([some, some, f"v = (SELECT {draw.choice(['min', 'max'])}(v) FROM s)"])
    return draw.choice([f"DELETE FROM s WHERE {some}", f"UPDATE s SET v = 999 - v, k = k / 2 WHERE {some}"])


@pytest.mark.parametrize("seed", seeds(0, 2))
def test_views_equal_their_selects(server, seed):
    def connect():
        (sql := server.connect()).execute(f"SET TIME ZONE '{'Europe/Berlin' if seed % 2 else 'UTC'}'")
        return sql

    draw, sql = random.Random(seed), connect()
    sql.execute(SCHEMA)
    for name, query in VIEWS.items():
        sql.execute(f"CREATE MATERIALIZED VIEW {name} AS {query}")
    kill_at, followed = draw.randrange(2, STEPS), Counter()
    for step in range(STEPS):
        if step == kill_at:
            sql.close()
            server.kill()
            server.start()
            sql, followed = connect(), Counter()
        if step in (0, kill_at):
            sql.execute(f"DECLARE changes CURSOR FOR SUBSCRIBE ({VIEWS['minutes']})")
        for stream in "sr":
            send(server, draw, stream, some_rows(draw, step, ROWS, (step + 1) * STEP_SECONDS))
        if draw.random() < 0.6:
            sql.execute(correction(draw, step))
        for count, *row in sql.execute("FETCH ALL FROM changes WITH (TIMEOUT '0 s')"):
            followed[tuple(row)] += count
    for name, query in VIEWS.items():
        query = query.replace("FROM odd", "FROM r WHERE v % 2 = 1")
        held, wanted = (Counter(sql.execute(each).fetchall()) for each in (f"SELECT * FROM {name}", query))
        assert (held - wanted, wanted - held) == ({}, {}), name
    assert followed == Counter(sql.execute("SELECT * FROM minutes").fetchall())
    assert sql.execute("SELECT * FROM tcq_errors").fetchall() == []
    sql.close()
    assert "rebuilt" not in server.log.read_text()
