"""Partitioned panes answer as plain ones do, in each way of evaluating a tick."""

import random

import pytest

from tailrace.ipc.messages import Sharing
from tailrace.sql.statements.explain import explain
from tests.harness import Server, text_rows
from tests.templates import PATCHES
from tests.test_logical_plan import planned  # noqa: F401

HOP = "s < VISIBLE '4 s' ADVANCE '2 s' >"
RANKED = """SELECT k, n FROM (SELECT k, count(*) AS n, {}() OVER (ORDER BY count(*) DESC) AS place
            FROM s {{hop}} GROUP BY k) AS counted"""
WHOLE, LEADERS, EACH_KEY = "evaluates the query", "the keys that lead in it", "one row for each key"


@pytest.mark.parametrize(
    ("select", "words"),
    [
        ("SELECT k, sum(v) FROM s {hop} GROUP BY k", "Exchange into 8 partitions: by k"),
        ("SELECT count(*), k FROM s {hop} GROUP BY k HAVING sum(v) > 3 ORDER BY 1 DESC", WHOLE),
        ("SELECT k, v, rank() OVER (PARTITION BY k ORDER BY count(*)) FROM s {hop} GROUP BY k, v", EACH_KEY),
        ("SELECT k FROM s {hop} GROUP BY k ORDER BY count(*)", EACH_KEY),
        ("SELECT k, now() FROM (SELECT k, count(*) FROM s {hop} GROUP BY k) c", EACH_KEY),
        ("SELECT k, count(*) FROM s {hop} GROUP BY ROLLUP (k)", EACH_KEY),
        ("SELECT k, count(*) FROM s {hop} JOIN keyed USING (k) GROUP BY k", EACH_KEY),
        ("SELECT k FROM s {hop} GROUP BY k ORDER BY count(*) DESC LIMIT 3", LEADERS),
        ("SELECT k FROM s {hop} GROUP BY k ORDER BY count(*) DESC LIMIT 3 OFFSET 1", EACH_KEY),
        ("SELECT count(*) FROM s {hop} GROUP BY k ORDER BY 1 DESC LIMIT 3", EACH_KEY),
        (RANKED.format("rank") + " WHERE place = 1", LEADERS),
        (RANKED.format("row_number") + " WHERE place <= 3", LEADERS),
        (RANKED.format("rank") + " WHERE place = 2", EACH_KEY),
        (RANKED.format("rank") + " WHERE place < 3 AND n > 5", EACH_KEY),
        (RANKED.format("percent_rank") + " WHERE place < 1", EACH_KEY),
        ("SELECT count(*) FROM s {hop} GROUP BY v % 2", "One worker: none of its keys is a plain column"),
        ("SELECT k, count(DISTINCT v) FROM s {hop} GROUP BY k", "One worker: it reads the rows of its window"),
    ],
)
def test_explain_says_how_much_of_a_tick_the_partitions_evaluate(planned, select, words):  # noqa: F811
    lines = explain(planned(select), Sharing(0, 0, 0, {}, {}, partitions=8))
    assert any(words in each for each in lines), lines


QUERIES = [
    f"SELECT k, window_end() AS t, sum(v), count(*), first(v), last(v) FROM {HOP} GROUP BY k",
    f"SELECT max(f), k FROM {HOP} GROUP BY k ORDER BY 1 DESC",
    f"ISTREAM (SELECT count(*), k FROM {HOP} WHERE v > 2 GROUP BY k HAVING count(*) > 1)",
    f"ISTREAM (SELECT count(*), k FROM {HOP} WHERE v % 3 = 0 GROUP BY k HAVING count(*) > 2)",
    f"SELECT k, count(*) FROM {HOP} GROUP BY k ORDER BY 2 DESC LIMIT 5",
    RANKED.format("dense_rank").replace("s {hop}", HOP) + " WHERE place <= 2",
    f"SELECT tens, count(*), avg(v) FROM {HOP} JOIN digits USING (v) GROUP BY tens",
    f"SELECT v, approx_count_distinct(k), min(k) FROM {HOP} GROUP BY ROLLUP (v)",
    f"SELECT k, 100 / (sum(v) - 1000) FROM {HOP} GROUP BY k",
    f"SELECT k, sum(CAST(note AS integer)) FROM {HOP} GROUP BY k HAVING count(*) > 5",
]
SECONDS_A_TURN = 5


def lines_of(second):
    """Some rows are behind. Some windows fail, in a tick's SQL or with another message for each of several rows."""
    chance = random.Random(second)
    for number in range(100):
        key = chance.randrange(150)
        real = chance.choice(["", "-1.5", "-2", ["NaN", "-NaN", "-0", "0", "Infinity"][key % 5]])
        note = f"bad{number}" if second == 6 and number % 10 == 9 else "1"
        time = max(second - 4 * (second % SECONDS_A_TURN == 4 and number > 97), 0)
        yield f"{f'k{key}' if key else ''},{chance.randrange(30)},{real},{note},{at(time)}\n"
    if second == 11:
        yield f"alone,1000,0,1,{at(second)}\n"


def at(second):
    return f"2024-01-01 00:00:{second:02}"


def answers_in_turn(server, turn):
    with server.connect() as sql:
        if turn == 0:
            sql.execute("CREATE TABLE digits AS SELECT v, v / 10 AS tens FROM generate_series(0, 29) AS v")
            sql.execute("CREATE STREAM s (k text, v integer, f float, note text, ts timestamp CQTIME) TYPE ARCHIVED")
            for number, select in enumerate(QUERIES):
                sql.execute(f"CREATE ACTIVE TABLE a{number} APPEND AS {select}")
        for number, select in enumerate(QUERIES):
            sql.execute(f"DECLARE c{number} CURSOR FOR {select}")
        seconds = range(turn * SECONDS_A_TURN, (turn + 1) * SECONDS_A_TURN)
        assert server.send("s\n" + "".join(line for each in seconds for line in lines_of(each)))[-1].startswith("OK")
        sql.execute("DELETE FROM s WHERE v = 7 AND ts >= %s", [at(seconds[-2])])
        found = {}
        for number, select in enumerate(QUERIES):
            found["cursor", select] = text_rows(sql.execute(f"FETCH ALL c{number} WITH (TIMEOUT 0)"))
            found["table", select] = sorted(text_rows(sql.execute(f"SELECT * FROM a{number}")), key=str)
        errors = "SELECT DISTINCT query, tick, message FROM tcq_errors WHERE query LIKE '%a_' AND tick IS NOT NULL"
        return found | {"errors": sorted(text_rows(sql.execute(errors)))}


def test_a_folder_goes_on_with_any_number_of_workers_and_gives_the_same_rows_in_order(tmp_path_factory, monkeypatch):
    monkeypatch.setenv(PATCHES, "tests.cluster.moving")
    with Server(tmp_path_factory.mktemp("one"), "--workers", "1") as server:
        expected = [answers_in_turn(server, turn) for turn in range(4)]
    assert all(expected[-1]["table", select] for select in QUERIES)
    assert len({message for _, _, message in expected[-1]["errors"]}) == 2
    folder = tmp_path_factory.mktemp("several")
    for turn, count in enumerate([1, 2, 3, 1]):
        with Server(folder, "--workers", str(count)) as server:
            found = answers_in_turn(server, turn)
            server.stop()
        for name, rows in expected[turn].items():
            assert found[name] == rows, f"with {count} workers: {name}"
    assert "Traceback" not in server.log.read_text(), server.log.read_text()
