"""Partitioned panes answer as plain ones do, with enough keys for each way of evaluating a tick."""

import random

import pytest

from tailrace.ipc.messages import Sharing
from tailrace.sql.statements.explain import explain
from tests.harness import Server, text_rows
from tests.test_logical_plan import planned  # noqa: F401

HOP = "s < VISIBLE '4 s' ADVANCE '2 s' >"
RANKED = "SELECT k, n FROM (SELECT k, count(*) AS n, {}() OVER (ORDER BY count(*) DESC) AS place FROM s {{hop}} GROUP BY k) c"
WHOLE, LEADERS, EACH_KEY = "evaluates the query", "the keys that lead in it", "one row for each key"


@pytest.mark.parametrize(
    ("select", "words"),
    [
        ("SELECT k, sum(v) FROM s {hop} GROUP BY k", "Exchange into 8 partitions: by k"),
        ("SELECT count(*), k FROM s {hop} GROUP BY k HAVING sum(v) > 3 ORDER BY 1 DESC", WHOLE),
        ("SELECT k, v, rank() OVER (PARTITION BY k ORDER BY count(*)) FROM s {hop} GROUP BY k, v", EACH_KEY),
        ("SELECT k FROM s {hop} GROUP BY k ORDER BY count(*)", EACH_KEY),
        ("SELECT k, count(*), now() FROM s {hop} GROUP BY k", EACH_KEY),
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
SECONDS, ROWS_A_SECOND = 20, 5000


def lines_of(second):
    """Some rows are behind. Some windows fail, in a tick's SQL or with another message for each of several rows."""
    chance = random.Random(second)
    for number in range(ROWS_A_SECOND):
        key = chance.choice(["", *[f"k{chance.randrange(6000)}"] * 999])
        real = chance.choice(["", "NaN", "-NaN", "-0", "0", "-1.5", "Infinity", "-2", "-3", "-4"])
        note = f"bad{number}" if second == 6 and number % 700 == 699 else "1"
        time = max(second - chance.choice([0] * 998 + [2, 5]) * (second % 3 == 2), 0)
        yield f"{key},{chance.randrange(30)},{real if real not in ('0', '-0') or len(key) % 2 == len(real) % 2 else ''},{note},{at(time)}\n"
    if second == 13:
        yield f"alone,1000,0,1,{at(second)}\n"


def at(second):
    return f"2024-01-01 00:00:{second:02}"


def answers(folder, worker_counts):
    """The server is started again with each count, in the middle of a window."""
    found, server = {}, Server(folder, is_started=False)
    share = SECONDS // 4
    for turn in range(4):
        if turn == 0 or worker_counts[turn] != 1 or worker_counts[turn - 1] != 1:
            if turn:
                server.stop()
            server.flags = ("--workers", str(worker_counts[turn]))
            server.start()
        with server.connect() as sql:
            if turn == 0:
                sql.execute("CREATE TABLE digits AS SELECT v, v / 10 AS tens FROM generate_series(0, 29) AS v")
                sql.execute(
                    "CREATE STREAM s (k text, v integer, f float, note text, ts timestamp CQTIME) TYPE ARCHIVED"
                )
                for number, select in enumerate(QUERIES):
                    sql.execute(f"CREATE ACTIVE TABLE a{number} APPEND AS {select}")
            for number, select in enumerate(QUERIES):
                sql.execute(f"DECLARE c{number} CURSOR FOR {select}")
            for second in range(turn * share, (turn + 1) * share):
                assert server.send("s\n" + "".join(lines_of(second)))[-1].startswith("OK")
            sql.execute("DELETE FROM s WHERE v = 7 AND ts >= %s", [at(second - 1)])
            for number, select in enumerate(QUERIES):
                found[turn, select] = text_rows(sql.execute(f"FETCH ALL c{number} WITH (TIMEOUT 0)"))
            if turn == 3:
                for number, select in enumerate(QUERIES):
                    found[select] = sorted(text_rows(sql.execute(f"SELECT * FROM a{number}")), key=str)
                errors = (
                    "SELECT DISTINCT query, tick, message FROM tcq_errors WHERE query LIKE '%a_' AND tick IS NOT NULL"
                )
                found["errors"] = sorted(text_rows(sql.execute(errors)))
    server.stop()
    assert "Traceback" not in server.log.read_text(), server.log.read_text()
    return found


def test_a_folder_goes_on_with_any_number_of_workers_and_gives_the_same_rows_in_order(tmp_path_factory):
    expected = answers(tmp_path_factory.mktemp("one"), [1, 1, 1, 1])
    assert all(expected[select] for select in QUERIES)
    assert len({message for _, _, message in expected["errors"]}) == 2
    found = answers(tmp_path_factory.mktemp("several"), [1, 2, 3, 1])
    for name, rows in expected.items():
        assert found[name] == rows, name
