"""A view over one window holds what a REPLACE table of the same query does, which evaluates it whole at each tick."""

import random
from collections import Counter
from functools import cache
from itertools import cycle

import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.plan.plans import PaneSpec
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.queries import new_binder
from tests.harness import text_rows
from tests.views.test_circuits import command

COLUMNS = "(k text, c char(2), v integer, n numeric(6, 2), p numeric, f float8, r real, ts timestamp CQTIME)"
SCHEMA = [
    "CREATE TABLE t (k text, name text, w integer)",
    f"CREATE STREAM s {COLUMNS} TYPE ARCHIVED",
    f"CREATE STREAM u {COLUMNS}",
]
PANES = "< VISIBLE '2 minutes' ADVANCE '1 minute' >"
WINDOWS = [
    PANES,
    "< VISIBLE '90 seconds' >",
    "< PARTITION BY k VISIBLE 2 ROWS >",
    "< PARTITION BY k SESSION '20 seconds' >",
    "[ROWS 5 WHERE v > 1]",
    "< LANDMARK ADVANCE '1 minute' >",
    "< NOW >",
]
KEEP_NO_ROWS = [
    "SELECT k, sum(f * v) / sum(v + 1), count(*), min(ts), last(n), window_end() FROM {} WHERE v > 0 GROUP BY k",
    "SELECT count(*), avg(v), sum(p), max(k), stddev(n), window_start(), window_shed() FROM {}",
    "SELECT c, p, sum(n * v) FROM {} WHERE v % 2 = 0 AND 12 / (v + 1) > 2 GROUP BY c, p HAVING count(*) < 9",
    "SELECT date_trunc('minute', ts), sum(12 / v) FILTER (WHERE v <> 0), wtime(*) FROM {} GROUP BY 1",
    "SELECT k, c, grouping(k, c), sum(v), rank() OVER (ORDER BY sum(v)) FROM {} GROUP BY ROLLUP (k, c)",
    "SELECT DISTINCT k, v > 1 FROM (SELECT * FROM {} WHERE k <> 'c') AS x",
    "SELECT k, approx_count_distinct(v), (SELECT max(w) FROM t WHERE t.k = x.k)"
    " FROM {} x GROUP BY k ORDER BY 2, 1 LIMIT 2",
    "SELECT name, count(*), count(n), sum(v), avg(v), avg(n), sum(r), avg(f), min(c), first(v),"
    " last(p) FILTER (WHERE v > 1) FROM {} LEFT JOIN t USING (k) WHERE v < 3 GROUP BY name",
    "SELECT count(*), sum(p), bool_or(v = 1), window_end() FROM {} WHERE k IN (SELECT k FROM t WHERE w > 1)",
    "SELECT name, (SELECT count(*) FROM {} x WHERE x.k = t.k) FROM t",
    "SELECT DISTINCT name FROM {}, t WHERE v > 2",
]
KEEP_ROWS = [
    "SELECT *, cqseq, window_mid() FROM {} WHERE v <> 1",
    "SELECT k, string_agg(c, '-'), array_agg(v), count(DISTINCT n), median(f) FROM {} GROUP BY k",
    "SELECT name, sum(v * w), last(v), array_agg(v) FROM t LEFT JOIN {} USING (k) GROUP BY name",
    "SELECT k, v, lag(v) OVER (PARTITION BY k), sum(v) OVER () FROM {} ORDER BY v LIMIT 3",
    "SELECT k FROM t WHERE NOT EXISTS (SELECT FROM {} x WHERE x.k = t.k AND x.v > t.w)",
    "SELECT count(*) FROM {} WHERE ts > window_end() - interval '30 seconds' GROUP BY window_end()",
]
VALUES = [
    ["'a'", "'b'", "'c'", "NULL"],
    ["'x'", "'y '"],
    ["0", "1", "2", "3", "NULL"],
    ["1.25", "-2", "NULL"],
    ["1.5", "-7.25", "NULL"],
    ["0.5", "-4", "NULL"],
    ["0.25", "3"],
]


@cache
def catalog():
    known = Catalog()
    for statement in SCHEMA:
        known = known.changed([command(statement, known).definition])
    return known


def column_names(text):
    _, outputs = new_binder(Context(catalog())).query(parse(text)[0].tree)
    return f"({', '.join(f'c{number}' for number in range(len(outputs)))})"


@pytest.mark.parametrize("query", KEEP_NO_ROWS)
def test_an_aggregate_keeps_panes(query):
    text = query.format(f"s {PANES}")
    plan = command(f"CREATE MATERIALIZED VIEW v {column_names(text)} AS {text}", catalog()).plan
    assert plan.parts
    assert all(isinstance(part.plan.shared.state, PaneSpec) for part in plan.parts)


@pytest.mark.slow
def test_views_equal_replace_tables_through_crashes(server):
    draw, seconds = random.Random(0), 0
    uses = zip([*KEEP_NO_ROWS, *KEEP_ROWS], cycle(WINDOWS))
    texts = [query.format(f"{'su'[number % 2]} {window}") for number, (query, window) in enumerate(uses)]
    with server.connect() as sql:
        sql.execute("; ".join(SCHEMA))
        sql.execute("INSERT INTO t VALUES ('a', 'one', 1), ('b', 'one', 2), ('b', 'two', 3), ('d', 'two', 0)")
        for number, text in enumerate(texts):
            names = column_names(text)
            sql.execute(f"CREATE MATERIALIZED VIEW v{number} {names} AS {text}")
            sql.execute(f"CREATE ACTIVE TABLE r{number} {names} REPLACE AS {text}")
    for is_after_crash in (False, True):
        if is_after_crash:
            server.kill()
            server.start()
        with server.connect() as sql:
            rows = []
            for _ in range(25):
                seconds += draw.choice([0, 1, 5, 25])
                time = f"timestamp '2026-01-05' + interval '{seconds} seconds'"
                rows.append(f"({', '.join(map(draw.choice, VALUES))}, {time})")
            sql.execute(f"INSERT INTO s VALUES {', '.join(rows)}; INSERT INTO u VALUES {', '.join(rows)}")
            for number, text in enumerate(texts):
                view, table = (Counter(text_rows(sql.execute(f"SELECT * FROM {each}{number}"))) for each in "vr")
                assert view == table, text
            assert not sql.execute("SELECT * FROM tcq_errors WHERE sqlstate <> 'XX001'").fetchall()
