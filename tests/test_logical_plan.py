"""The logical plan, its properties and its lowering, with no server."""

import itertools
import pickle

import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.ipc.messages import Sharing
from tailrace.sql.bound.scope import Context
from tailrace.sql.lowering.continuous import LOWERINGS, lower
from tailrace.sql.parse.parser import parse, parse_stored
from tailrace.sql.rules.rewriting import LAST_RULES, RULES
from tailrace.sql.statements.explain import explain
from tailrace.sql.statements.planner import plan
from tailrace.sql.statements.queries import bind_continuous

DEFINITIONS = """
    CREATE STREAM s (k text, v integer, ts timestamp CQTIME);
    CREATE STREAM t (k text, v integer, ts timestamp CQTIME);
    CREATE TABLE keyed (k text PRIMARY KEY, sector text);
    CREATE STREAM readings (k text, f float, ts timestamp CQTIME);
    CREATE TABLE numbered (id bigint PRIMARY KEY);
    CREATE TABLE loose (k text, sector text);
"""
WINDOWS = {
    "now": "< NOW >",
    "hop": "< VISIBLE '1 minute' ADVANCE '10 seconds' >",
    "eager": "< VISIBLE '1 minute' >",
    "all": "< VISIBLE UNBOUNDED >",
    "rows": "< VISIBLE 5 ROWS >",
    "latest": "< PARTITION BY k VISIBLE 1 ROWS >",
}


@pytest.fixture(scope="module")
def planned():
    catalog, oids = Catalog(), itertools.count(1)
    for statement in parse(DEFINITIONS):
        catalog = catalog.changed([plan(statement, Context(catalog), oids.__next__).definition])
    return lambda select: lower(bind_continuous(parse_stored(select.format(**WINDOWS)), Context(catalog)))


def outline(node):
    inputs = ", ".join(map(outline, node.inputs))
    return type(node).__name__ + (f"({inputs})" if inputs else "")


def spelled(columns):
    return " ".join(sorted(each.sql().replace('"', "") for each in columns))


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("SELECT v FROM s WHERE v > 0", "Project(Filter(Window(Scan)))"),
        ("SELECT y FROM (SELECT v + 1 AS y FROM s {hop}) x", "Project(Window(Scan))"),
        ("SELECT DISTINCT k FROM s {hop}", "Project(Aggregate(Window(Scan)))"),
        ("SELECT DISTINCT ON (k) v FROM s {hop}", "TopN(Distinct(Project(Window(Scan))))"),
        (
            "SELECT k, rank() OVER (ORDER BY sum(v)) FROM s {hop} WHERE v > 0 GROUP BY k HAVING count(*) > 1",
            "Project(Over(Filter(Aggregate(Filter(Window(Scan))))))",
        ),
        ("SELECT v FROM s {hop} ORDER BY v LIMIT 3", "TopN(Project(Window(Scan)))"),
        ("SELECT v FROM s {hop} LIMIT 3", "Project(Window(Scan))"),
        ("SELECT v FROM s, keyed JOIN loose USING (sector)", "Project(Join(Window(Scan), Join(Scan, Scan)))"),
        ("SELECT (SELECT count(*) FROM loose) FROM s", "Project(Apply(Window(Scan), Project(Aggregate(Scan))))"),
        ("SELECT k FROM s {hop} UNION SELECT k FROM loose", "Distinct(Union(Project(Window(Scan)), Project(Scan)))"),
        ("SELECT k FROM s {hop} EXCEPT ALL SELECT k FROM loose", "Recompute(Project(Window(Scan)), Project(Scan))"),
    ],
)
def test_the_tree(planned, select, expected):
    assert outline(planned(select).root) == expected


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("SELECT k, v FROM s {hop}", []),
        ("SELECT cqseq AS n FROM s {hop}", ["n"]),
        ("SELECT k, v FROM s {latest}", ["k"]),
        ("SELECT v FROM s {latest}", []),
        ("SELECT k, unnest(ARRAY[1, 2]) FROM s {latest}", []),
        ("SELECT count(*) FROM s {hop}", [""]),
        ("SELECT k, v % 2 AS odd, count(*) FROM s {hop} GROUP BY 1, 2", ["k odd"]),
        ("SELECT k, count(*) FROM s {hop} GROUP BY k, v", []),
        ("SELECT k, count(*) FROM s {hop} GROUP BY ROLLUP (k)", []),
        ("SELECT DISTINCT ON (k) k, v FROM s {hop}", ["k"]),
        ("SELECT name FROM (SELECT k AS name, count(*) FROM s {hop} GROUP BY k) g ORDER BY 1 LIMIT 2", ["name"]),
        ("SELECT s.k, sector FROM s {latest} LEFT JOIN keyed ON keyed.k = s.k", ["k"]),
        ("SELECT s.k, sector FROM s {latest}, keyed WHERE keyed.k = s.k", ["k"]),
        ("SELECT s.k, sector FROM s {latest} JOIN loose ON loose.k = s.k", []),
        ("SELECT s.k AS a, keyed.k AS b FROM s {latest} JOIN keyed ON keyed.sector = s.k", ["b"]),
        ("SELECT s.k AS a, t.k AS b FROM s {latest} JOIN t {latest} ON s.v = t.v", ["a b"]),
        ("SELECT s.k FROM s {latest} RIGHT JOIN keyed ON keyed.k = s.k", []),
        ("SELECT s.k AS a, t.k AS b FROM s {latest} FULL JOIN t {latest} ON s.k = t.k", []),
        ("SELECT k FROM s {latest} UNION ALL SELECT k FROM t {latest}", []),
        ("SELECT k FROM s {hop} UNION SELECT k FROM t {hop}", ["k"]),
        ("SELECT k FROM s {now} ORDER BY unnest(ARRAY[1, 2])", []),
        ("SELECT s.k FROM s {now} JOIN numbered ON v = id", [""]),
        ("SELECT x.k FROM readings {now} x JOIN numbered ON f = id", []),
    ],
)
def test_keys(planned, select, expected):
    assert list(map(spelled, planned(select).root.keys)) == expected


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("SELECT k FROM s {all} WHERE v > 0", True),
        ("SELECT k, window_end() FROM s {all}", False),
        ("SELECT DISTINCT k FROM s {all}", True),
        ("SELECT s.v FROM s {all} JOIN t {all} USING (k)", True),
        ("SELECT k FROM s {all} UNION SELECT k FROM t {all}", True),
        ("SELECT k FROM s {eager}", False),
        ("SELECT k FROM s {all} WHERE ts > now() - interval '1 hour'", False),
        ("SELECT k, count(*) FROM s {all} GROUP BY k", False),
        ("SELECT DISTINCT ON (k) v FROM s {all} ORDER BY k, v", False),
        ("SELECT v FROM s {all} ORDER BY v LIMIT 3", False),
        ("SELECT s.v FROM s {all} LEFT JOIN t {all} USING (k)", False),
        ("SELECT v FROM s {all} JOIN keyed USING (k)", False),
        ("SELECT v FROM s {all} WHERE k NOT IN (SELECT k FROM t {all})", False),
    ],
)
def test_only_appends(planned, select, expected):
    assert planned(select).root.only_appends is expected


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("SELECT v FROM s {hop} LEFT JOIN loose USING (k)", "any"),
        ("SELECT k FROM s {hop} UNION ALL SELECT k FROM t {hop}", "any"),
        ("SELECT count(*) FROM s {hop} GROUP BY k, v", ["s.k", "s.v"]),
        ("SELECT v FROM s {latest}", ["s.k"]),
        ("SELECT sum(v) OVER (PARTITION BY k) FROM s", ["s.k"]),
        ("SELECT rank() OVER (PARTITION BY k ORDER BY v) FROM s {hop}", ["s.k"]),
        ("SELECT 1 FROM s {hop}, t {hop} WHERE s.k = t.k", ["s.k t.k"]),
        ("SELECT count(*) FROM s {hop} LEFT JOIN t {hop} ON s.k = t.k GROUP BY s.k", ["s.k t.k"]),
        ("SELECT k FROM s {hop} UNION SELECT k FROM t {hop}", ["s.k t.k"]),
        ("SELECT max(n) FROM (SELECT k, count(*) AS n FROM s {hop} GROUP BY k, v) g GROUP BY k", ["s.k"]),
        ("SELECT count(*) FROM s {hop} LEFT JOIN t {hop} ON s.k = t.k GROUP BY t.k", []),
        ("SELECT count(*) FROM s {hop} JOIN t {hop} USING (k) GROUP BY s.v", []),
        ("SELECT count(*) FROM s {latest} GROUP BY v", []),
        ("SELECT count(*) FROM s {hop} GROUP BY ROLLUP (k)", []),
        ("SELECT count(*) FROM s {hop}", []),
        ("SELECT v FROM s {rows}", []),
        ("SELECT sum(v) OVER () FROM s", []),
        ("SELECT v FROM s {hop} ORDER BY v LIMIT 3", []),
        ("SELECT v FROM s {hop} RIGHT JOIN loose USING (k)", []),
        ("SELECT k FROM s {hop} UNION ALL SELECT k FROM loose", []),
        ("SELECT v FROM s {hop} WHERE v > (SELECT avg(v) FROM t {hop})", []),
    ],
)
def test_partitioning(planned, select, expected):
    found = planned(select).root.partitioning
    assert ("any" if found.is_free else [spelled(route.sources) for route in found.routes]) == expected


def test_a_pattern_is_partitioned_by_its_keys(planned):
    [*_, scan] = planned("SELECT b.v FROM s a, t b PARTITION BY k EVENT FOLLOWS(a, b, '1 s')").root.walk()
    match = scan.inline.root
    assert outline(match) == "Match(Scan, Scan)"
    assert [spelled(route.sources) for route in match.partitioning.routes] == ["a.k b.k"]


@pytest.mark.parametrize(
    ("select", "is_row_wise", "is_linear"),
    [
        ("SELECT v FROM s {hop} LEFT JOIN (SELECT k, count(*) FROM loose GROUP BY k) g USING (k)", True, True),
        ("SELECT v FROM s {hop} WHERE k IN (SELECT k FROM loose) ORDER BY v", True, True),
        ("SELECT v FROM s {hop} RIGHT JOIN loose USING (k)", True, False),
        ("SELECT s.v FROM s {hop} JOIN t {hop} USING (k)", True, False),
        ("SELECT k FROM loose WHERE k IN (SELECT k FROM s {hop})", True, False),
        ("SELECT k FROM s {hop} UNION ALL SELECT k FROM loose", True, False),
        ("SELECT v FROM s {hop} ORDER BY v LIMIT 3", False, False),
        ("WITH r AS (SELECT k, random() FROM s {hop}) SELECT count(*) FROM r", False, False),
    ],
)
def test_row_wise_and_linear(planned, select, is_row_wise, is_linear):
    root = planned(select).root
    assert (root.is_row_wise, root.is_linear) == (is_row_wise, is_linear)


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        ("SELECT v FROM s WHERE v > 0", "row_by_row"),
        ("SELECT sector, sum(v) FROM s {hop} JOIN loose USING (k) GROUP BY 1", "into_panes"),
        ("SELECT count(DISTINCT v) FROM s {hop}", "over_buffer"),
        ("SELECT s.v FROM s {eager} JOIN t {eager} USING (k)", "by_probes"),
        ("SELECT k, sum(v) FROM s {rows} GROUP BY k", "changed_groups"),
        ("SELECT k, sum(v) FROM s {rows} GROUP BY k ORDER BY 2 LIMIT 1", "groups_as_rows"),
        ("SELECT sector, sum(v) FROM s {rows} JOIN loose USING (k) GROUP BY 1", "all_groups"),
        ("SELECT count(*) FROM s {eager} JOIN t {eager} USING (k)", None),
    ],
)
def test_the_first_lowering_that_fits(planned, select, expected, monkeypatch):
    taken = []

    def watched(rule):
        return lambda query: (lowered := rule(query)) and (taken.append(rule.__name__) or lowered)

    monkeypatch.setattr("tailrace.sql.lowering.continuous.LOWERINGS", tuple(map(watched, LOWERINGS)))
    planned(select)
    assert taken == ([expected] if expected else [])


def test_every_rule_shows_a_before_and_an_after():
    assert [rule.__name__ for rule in (*RULES, *LAST_RULES, *LOWERINGS) if " -> " not in rule.__doc__] == []


def test_a_plan_reaches_the_runtime_without_syntax_trees(planned):
    select = "SELECT sum(n) OVER () FROM (SELECT count(*) AS n FROM s {hop} WHERE v > 0) counted {now}"
    assert b"sqlglot" not in pickle.dumps(planned(select).plan)


def test_explain_shows_what_is_kept_and_shared(planned):
    select = "SELECT k, sum(v) FROM s {hop} JOIN keyed USING (k) WHERE v > 0 AND sector <> k GROUP BY k"
    assert explain(planned(select), Sharing(calls=0, state=2, filter=1, scans={1: 3}, inner={})) == [
        "RSTREAM: all rows of each tick",
        "  -> Evaluate: all due ticks in one call",
        "    -> Project: k, sum [key: k; partitions: by s.k]",
        "      -> Aggregate by s.k: SUM(s.v)",
        "        -> Filter: keyed.sector <> s.k",
        "          -> Inner join on s.k = keyed.k",
        "            -> Window < VISIBLE '1 minute' ADVANCE '10 seconds' >",
        "              -> Panes of 10 seconds: keeps partial aggregates until their last window closes"
        " (shared with 2 running queries)",
        "                -> Filter by the stream's predicate index: s.v > 0 (shared with 1 running query)",
        "                  -> Scan stream s (shared with 3 running queries)",
        "            -> Scan table keyed",
    ]


@pytest.mark.parametrize(
    ("select", "line"),
    [
        ("SELECT v FROM s {eager}", "Window < VISIBLE '1 minute' >: keeps each row for 1 minute"),
        ("SELECT v FROM s {latest}", "keeps each row until 1 more of its key has come"),
        ("SELECT v FROM s {all}", "keeps each row for ever"),
        ("SELECT v FROM s < SESSION '1 minute' >", "keeps each row until its session ends"),
        ("SELECT k, sum(v) FROM s {all} GROUP BY k", "Groups: keeps each group's partial aggregates for ever"),
        ("SELECT k, sum(v) FROM s {rows} GROUP BY k", "partial aggregates until its last row leaves"),
        ("SELECT count(DISTINCT v) FROM s {hop}", "Buffer: keeps rows until their last window closes"),
        ("SELECT ISTREAM count(*) FROM s {hop}", "keeps each tick's result until the next"),
        ("SELECT sum(v) OVER (ROWS 2 PRECEDING) FROM s", "(incremental): keeps each row until 3 more have come"),
        ("SELECT array_agg(v) OVER () FROM s", "(read again): keeps each row for ever"),
    ],
)
def test_explain_says_when_state_is_forgotten(planned, select, line):
    assert any(each.endswith(line) for each in explain(planned(select), Sharing(0, 0, 0, {}, {})))
