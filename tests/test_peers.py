"""OVER on rows that tie, with each kind of frame and each EXCLUDE."""

import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from typing import NamedTuple

import pytest

START = datetime(2026, 1, 5)
BOUNDS = [(None, 0), (3, 0), (4, 1), (0, 0)]


class Row(NamedTuple):
    key: str
    value: int
    second: int


def frame_of(row, rows, kind, start, end, excluded):
    own = [each for each in rows if each.key == row.key]
    seconds = sorted({each.second for each in own})
    place = {"ROWS": own.index, "RANGE": lambda r: r.second, "GROUPS": lambda r: seconds.index(r.second)}[kind]
    dropped = {
        "CURRENT ROW": lambda each: each == row,
        "GROUP": lambda each: each.second == row.second,
        "TIES": lambda each: each.second == row.second and each != row,
    }[excluded]
    inside = [each for each in own if end <= place(row) - place(each) <= (len(rows) * 9 if start is None else start)]
    return [each.value for each in inside if not dropped(each)]


def written(kind, distance):
    if not distance:
        return "UNBOUNDED PRECEDING" if distance is None else "CURRENT ROW"
    return f"'{distance} s' PRECEDING" if kind == "RANGE" else f"{distance} PRECEDING"


@pytest.mark.parametrize("excluded", ["CURRENT ROW", "GROUP", "TIES"])
@pytest.mark.parametrize("kind", ["ROWS", "RANGE", "GROUPS"])
def test_along_a_stream(sql, schema, kind, excluded):
    draw, rows = random.Random(kind + excluded), []
    for value in range(60):
        rows.append(Row(draw.choice("ab"), value, (rows[-1].second if rows else 0) + draw.choice([0, 0, 0, 0, 1, 2])))
    spans = [f"{kind} BETWEEN {written(kind, start)} AND {written(kind, end)}" for start, end in BOUNDS]
    overs = [f"OVER (PARTITION BY k ORDER BY ts {span} EXCLUDE {excluded})" for span in spans]
    calls = [*(f"array_agg(v) {over}" for over in overs), f"nth_value(v, 2) {overs[1]}", f"count(*) {overs[2]}"]
    sql.execute(f"CREATE STREAM {schema}.s (k text, v integer, ts timestamp CQTIME)")
    sql.execute(f"DECLARE c CURSOR FOR SELECT {', '.join(calls)} FROM {schema}.s")
    for batch in (rows[:1], rows[1:25], rows[25:]):
        values = ", ".join(f"('{key}', {value}, '{START + timedelta(seconds=second)}')" for key, value, second in batch)
        sql.execute(f"INSERT INTO {schema}.s VALUES {values}")
    for index, (row, found) in enumerate(zip(rows, sql.execute("FETCH ALL FROM c").fetchall(), strict=True)):
        frames = [frame_of(row, rows[: index + 1], kind, *bounds, excluded) for bounds in BOUNDS]
        second = frames[1][1] if len(frames[1]) > 1 else None
        assert found == (*(frame or None for frame in frames), second, len(frames[2]))


@pytest.mark.parametrize("excluded", ["NO OTHERS", "CURRENT ROW", "GROUP", "TIES"])
@pytest.mark.parametrize("kind", ["ROWS", "RANGE", "GROUPS"])
def test_within_a_tick(sql, schema, kind, excluded):
    """SQLite takes ties in the order of insertion."""
    draw = random.Random(kind + excluded)
    rows = [(draw.randrange(5), value) for value in range(14)]
    calls = "rank() dense_rank() percent_rank() cume_dist() row_number() ntile(3) lag(v) lead(v) first_value(v)"
    calls += " last_value(v) nth_value(v,2) sum(v)"
    columns = ", ".join(f"{call} OVER w" for call in calls.split())
    query = f"SELECT v, {columns} FROM {{}} WINDOW w AS (ORDER BY g {kind} UNBOUNDED PRECEDING EXCLUDE {excluded})"
    query += " ORDER BY v"
    sql.execute(f"CREATE STREAM {schema}.s (g integer, v integer, ts timestamp CQTIME)")
    sql.execute("DECLARE c CURSOR FOR " + query.format(f"{schema}.s < VISIBLE '1 min' ADVANCE '1 min' >"))
    sql.execute(f"INSERT INTO {schema}.s VALUES " + ", ".join(f"({g}, {v}, '{START}')" for g, v in rows))
    sql.execute(f"ADVANCE STREAM {schema}.s BY '1 min'")
    with closing(sqlite3.connect(":memory:")) as reference:
        reference.execute("CREATE TABLE s (g, v)")
        reference.executemany("INSERT INTO s VALUES (?, ?)", rows)
        assert sql.execute("FETCH ALL FROM c").fetchall() == reference.execute(query.format("s")).fetchall()


@pytest.mark.parametrize(
    "query",
    [
        "v, sum(v) OVER (ORDER BY g ROWS 5 PRECEDING EXCLUDE TIES) FROM {} < VISIBLE 200 ADVANCE 100 >",
        "v, sum(v) OVER (ORDER BY v % 2 ROWS 1 PRECEDING EXCLUDE GROUP) FROM {} < VISIBLE 30 ROWS ADVANCE 7 ROWS >",
        "max_by(v, v % 2), min_by(v, g), max_by(DISTINCT v, g) FROM {} < VISIBLE 30 ROWS ADVANCE 7 ROWS >",
    ],
)
def test_ties_do_not_depend_on_batches(sql, schema, query):
    draw, answers = random.Random(0), []
    rows = [f"({draw.randrange(4)}, {value}, '{START + timedelta(seconds=value)}')" for value in range(450)]
    for size in (450, 37, 9):
        stream = f"{schema}.s{size}"
        sql.execute(f"CREATE STREAM {stream} (g integer, v integer, ts timestamp CQTIME)")
        sql.execute(f"DECLARE c{size} CURSOR FOR SELECT RSTREAM {query.format(stream)}")
        for start in range(0, len(rows), size):
            sql.execute(f"INSERT INTO {stream} VALUES " + ", ".join(rows[start : start + size]))
        answers.append(sql.execute(f"FETCH ALL FROM c{size}").fetchall())
    assert answers[0] == answers[1] == answers[2]
