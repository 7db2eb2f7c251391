"""EVENT agrees with plain joins and NOT EXISTS, which SQLite evaluates over the whole feed."""

import random
import sqlite3

import pytest

from tests.pattern_feeds import COLUMNS, at, play, random_feed
from tests.test_against_brute_force import seeds

# Each has the clause, its bound variables, and for each branch the definition and any deadlines.
# In a definition, `a<b:1` is an order with the first interval, and `NO c (...)` an absence.
EVENTS = [
    ("FOLLOWS(a, b, {1})", "ab", [("a<b:1", [])]),
    ("BOTH(a, b, {1})", "ab", [("(a<b:1 OR b<a:1)", [])]),
    ("AND (FOLLOWS(a, b, {1}), PRECEDES(b, c, {2}))", "abc", [("a<b:1 AND b<c:2", [])]),
    ("FOLLOWS(a, b, {1}) AND FOLLOWS(a, c, {2})", "abc", [("a<b:1 AND a<c:2", [])]),
    ("AND (BOTH(a, b, {1}), BOTH(b, c, {2}))", "abc", [("(a<b:1 OR b<a:1) AND (b<c:2 OR c<b:2)", [])]),
    ("OR (FOLLOWS(a, b, {1}), FOLLOWS(a, b, {2}), FOLLOWS(b, a, {3}))", "ab", [("(a<b:1 OR a<b:2 OR b<a:3)", [])]),
    ("AND (BOTH(a, b, {1}), NOT FOLLOWS(a, b, {2}))", "ab", [("(a<b:1 OR b<a:1) AND NOT a<b:2", [])]),
    ("NOTFOLLOWS(a, b, {1})", "a", [("NO b ( a<b:1 )", ["a.second + {1}"])]),
    ("NOT PRECEDES(a, b, {1})", "b", [("NO a ( a<b:1 )", [])]),
    ("NOTPRECEDES(a, b, {1})", "a", [("NO b ( b<a:1 )", [])]),
    ("NOT BOTH(a, b, {1})", "a", [("NO b ( (a<b:1 OR b<a:1) )", ["a.second + {1}"])]),
    ("AND (FOLLOWS(a, b, {1}), NOT PRECEDES(c, b, {2}))", "ab", [("a<b:1 AND NO c ( c<b:2 )", [])]),
    ("AND (FOLLOWS(a, b, {1}), NOT FOLLOWS(a, c, {2}))", "ab", [("a<b:1 AND NO c ( a<c:2 )", ["a.second + {2}"])]),
    (
        "AND (FOLLOWS(a, b, {1}), NOT AND (FOLLOWS(a, c, {2}), FOLLOWS(c, b, {3})))",
        "ab",
        [("a<b:1 AND NO c ( a<c:2 AND c<b:3 )", [])],
    ),
    (
        "AND (NOT FOLLOWS(a, b, {1}), NOT PRECEDES(c, a, {2}))",
        "a",
        [("NO b ( a<b:1 ) AND NO c ( c<a:2 )", ["a.second + {1}"])],
    ),
    (
        "OR (NOT FOLLOWS(a, b, {1}), NOT FOLLOWS(a, c, {2}))",
        "a",
        [("NO b ( a<b:1 )", ["a.second + {1}"]), ("NO c ( a<c:2 )", ["a.second + {2}"])],
    ),
    (
        "OR (FOLLOWS(a, b, {1}), AND (BOTH(a, b, {2}), NOT FOLLOWS(b, c, {3})))",
        "ab",
        [("a<b:1", []), ("(a<b:2 OR b<a:2) AND NO c ( b<c:3 )", ["b.second + {3}"])],
    ),
    (
        "NOT AND (FOLLOWS(a, b, {1}), NOT FOLLOWS(b, c, {2}))",
        "a",
        [("NO b ( a<b:1 AND NO c ( b<c:2 ) )", ["a.second + {1} + {2}"])],
    ),
]
ON_ONE = ["{0}.v > 1", "{0}.v % 2 = 0", "{0}.v IS DISTINCT FROM 3", "{0}.v IN (SELECT v FROM {schema}.wanted)"]
ON_TWO = ["{0}.v = {1}.v", "{0}.v < {1}.v", "{0}.v + {1}.v <> 5", "{0}.k = {1}.k", "({0}.v = 1 OR {1}.v > 2)"]


class Trial:
    def __init__(self, rng, schema, streams, event):
        clause, self.bound, self.branches = event
        self.schema, self.spans = schema, [None, *(rng.randint(1, 6) for _ in range(3))]
        names = [name for name in "abc" if f"({name}," in clause or f" {name}," in clause]
        self.streams = {name: rng.choice(streams) for name in names}
        self.conditions = [((name,), rng.choice(ON_ONE)) for name in names if rng.random() < 0.6]
        pairs = [(one, other) for one in self.bound for other in names if one != other]
        self.conditions += [(pair, rng.choice(ON_TWO)) for pair in pairs if rng.random() < 0.3]
        self.is_partitioned = rng.random() < 0.6
        items = [f"{schema}.{stream}{rng.choice(['', '_view'])} {name}" for name, stream in self.streams.items()]
        self.select = f"""
            SELECT {", ".join(f"{name}.n AS {name}" for name in self.bound)}, window_end()
            FROM {", ".join(items)} {"PARTITION BY k" * self.is_partitioned}
            WHERE {self._all(self.conditions, schema)} EVENT {clause.format(*(f"'{each} s'" for each in self.spans))}
        """

    def expected(self, rows, end):
        """A binding comes once, at the first branch that holds: on its last row, or after a deadline's time."""
        ranks, database = list(dict.fromkeys(self.streams.values())), sqlite3.connect(":memory:")
        rows = sorted(
            (row for row in rows if row.stream in ranks), key=lambda r: (r.second, ranks.index(r.stream), r.n)
        )
        database.executescript("CREATE TABLE wanted AS SELECT 1 AS v UNION SELECT 2 UNION SELECT 4")
        database.execute("CREATE TABLE feed (n, k, v, second, stream, place)")
        database.executemany("INSERT INTO feed VALUES (?, ?, ?, ?, ?, ?)", [(*row, i) for i, row in enumerate(rows)])
        first, ticks = self.bound[0], {}
        for definition, deadlines in self.branches:
            ends = [f"2 * {name}.second" for name in self.bound] + [f"2 * ({each}) + 1" for each in deadlines]
            tick = f"max(0, {', '.join(ends).format(*self.spans)})"
            places = ", ".join(f"{name}.place" for name in self.bound)
            own = " AND ".join(self._is_variable(name, first) for name in self.bound)
            query = f"SELECT {tick}, {places} FROM {', '.join(f'feed {name}' for name in self.bound)}"
            for due, *binding in database.execute(f"{query} WHERE {own} AND {self._as_sql(definition, first)}"):
                ticks[tuple(binding)] = min(due, ticks.get(tuple(binding), due))
        database.close()
        ordered = sorted(ticks, key=lambda binding: (ticks[binding], max(binding), binding))
        return [(*(rows[i].n for i in each), at(ticks[each] // 2)) for each in ordered if ticks[each] < 2 * end + 1]

    def _as_sql(self, definition, first):
        def order(word):
            core = word.strip("()")
            earlier, later, span = core[0], core[2], self.spans[int(core[4])]
            return word.replace(
                core, f"({earlier}.place < {later}.place AND {later}.second <= {earlier}.second + {span})"
            )

        words = [order(word) if "<" in word else word for word in definition.split()]
        while "NO" in words:
            name = words[(index := words.index("NO")) + 1]
            words[index : index + 3] = [
                f"NOT EXISTS (SELECT 1 FROM feed {name} WHERE {self._is_variable(name, first)} AND"
            ]
        return " ".join(words)

    def _is_variable(self, name, first):
        own = [each for each in self.conditions if each[0][-1] == name]
        same_key = f" AND {name}.k IS {first}.k" * self.is_partitioned
        conditions = self._all(own, "main").replace("IS DISTINCT FROM", "IS NOT")
        return f"{name}.stream = '{self.streams[name]}' AND {conditions}{same_key}"

    @staticmethod
    def _all(conditions, schema):
        return " AND ".join(text.format(*names, schema=schema) for names, text in conditions) or "true"


def create_inputs(sql, schema, streams, kind=""):
    sql.execute(f"CREATE TABLE {schema}.wanted AS SELECT * FROM (VALUES (1), (2), (4)) AS t (v)")
    for name in streams:
        sql.execute(f"CREATE STREAM {schema}.{name} ({COLUMNS}) {kind}")
        sql.execute(f"CREATE VIEW {schema}.{name}_view AS SELECT v + 0 AS v, k, n FROM {schema}.{name} WHERE n >= 0")


@pytest.mark.parametrize("seed", seeds(0, 6))
def test_events_agree_with_joins(shared_server, sql, schema, seed):
    rng = random.Random(seed)
    streams = rng.choice(["s", "st"])
    create_inputs(sql, schema, streams)
    trials = [Trial(rng, schema, streams, event) for event in EVENTS]
    for number, trial in enumerate(trials):
        sql.execute(f"DECLARE c{number} CURSOR FOR {trial.select}")
    rows = random_feed(rng, 80, streams)
    play(rng, shared_server, schema, rows, streams, end := rows[-1].second + rng.randint(1, 4))
    found = [sql.execute(f"FETCH ALL FROM c{number} WITH (TIMEOUT 0)").fetchall() for number in range(len(trials))]
    for trial, answer in zip(trials, found, strict=True):
        assert answer == trial.expected(rows, end), trial.select
    assert sum(map(bool, found)) > len(found) // 2


@pytest.mark.parametrize("seed", seeds(0, 2))
def test_events_survive_a_crash(snapshotting_server, seed):
    rng, server = random.Random(seed), snapshotting_server
    trials = [Trial(rng, "public", "st", event) for event in rng.sample(EVENTS, 9)]
    with server.connect() as sql:
        create_inputs(sql, "public", "st", "TYPE ARCHIVED")
        for number, trial in enumerate(trials):
            sql.execute(f"CREATE ACTIVE TABLE t{number} APPEND AS {trial.select}")
    rows = random_feed(rng, 120, "st")
    play(rng, server, "public", rows, "st", end := rows[-1].second + 2, lambda: (server.kill(), server.start()))
    with server.connect() as sql:
        for number, trial in enumerate(trials):
            assert sorted(sql.execute(f"SELECT * FROM t{number}")) == sorted(trial.expected(rows, end)), trial.select
    assert "rebuilt" not in server.log.read_text()


@pytest.mark.parametrize(
    "pattern",
    [
        "SELECT a.n, b.n AS m FROM {} a b PARTITION BY k EVENT FOLLOWS(a, b, '20 ms')",
        "SELECT a.n FROM {} a b PARTITION BY k EVENT NOT FOLLOWS(a, b, '20 ms')",
        "SELECT * FROM {} MATCH_RECOGNIZE (PARTITION BY k MEASURES a.n, MATCH_NUMBER() PATTERN (a b b) WITHIN '1 s')",
    ],
    ids=["follows", "absence", "rows"],
)
def test_a_new_pattern_reads_an_archive_through_a_join_as_it_would_directly(sql, schema, pattern):
    def feed(first, last):
        rows = "n, n * 7919 % 1009 % 50, timestamp '2026-01-05' + n / 3 * interval '1 ms'"
        sql.execute(f"INSERT INTO {schema}.s SELECT {rows} FROM generate_series({first}, {last}) AS n")

    sql.execute(f"CREATE STREAM {schema}.s (n integer, k integer, ts timestamp CQTIME) TYPE ARCHIVED")
    sql.execute(f"CREATE TABLE {schema}.keys AS SELECT k FROM generate_series(0, 49) AS k")
    sql.execute(f"CREATE VIEW {schema}.joined AS SELECT * FROM {schema}.s JOIN {schema}.keys USING (k)")
    feed(0, 150_000)
    for first, command in ((150_001, "CREATE"), (151_001, "CREATE OR REPLACE")):
        for source in ("s", "joined"):
            sql.execute(f"{command} ACTIVE TABLE {schema}.of_{source} APPEND AS {pattern.format(f'{schema}.{source}')}")
        feed(first, first + 999)
        direct, through = (sql.execute(f"SELECT * FROM {schema}.of_{each}").fetchall() for each in ("s", "joined"))
        assert direct and through == direct
