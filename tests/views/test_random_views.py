"""Random views under random transactions, batch cuts and restarts. Each equals its SELECT and its changes' sum."""

import random
from collections import Counter

import pytest

from tests.test_against_brute_force import seeds
from tests.views.random_queries import Queries

SCHEMA = """
    CREATE TABLE keyed (id integer PRIMARY KEY, x integer, y integer DEFAULT 2, z integer);
    CREATE TABLE bag (x integer, y integer, z integer);
    CREATE STREAM feed (x integer, y integer, z integer, ts timestamp CQTIME) TYPE ARCHIVED
"""
LEAVES = [f"SELECT x, y, z FROM {name}" for name in ("keyed", "bag", "keyed", "bag", "feed")]
STEPS = 14


class Writer:
    def __init__(self, draw):
        self._draw, self._seconds = draw, 0

    def _value(self):
        return self._draw.choice(["0", "1", "2", "3", "NULL"])

    def _rows(self, ids=None):
        firsts = [[str(each)] for each in ids] if ids else [[]] * self._draw.randint(1, 4)
        return ", ".join(f"({', '.join(first + [self._value() for _ in 'xyz'])})" for first in firsts)

    def _statement(self):
        draw = self._draw
        table, ids = draw.choice(["keyed", "bag"]), draw.sample(range(10), 3)
        some = f"{draw.choice('xyz')} IS NOT DISTINCT FROM {self._value()}"
        upsert = f"INSERT INTO keyed VALUES {self._rows(ids)} ON CONFLICT (id) DO"
        return draw.choice(
            [
                f"INSERT INTO bag VALUES {self._rows()}",
                f"INSERT INTO bag VALUES {self._rows()} RETURNING x",
                f"INSERT INTO bag SELECT z, x, y FROM keyed WHERE id = {ids[0]}",
                f"{upsert} NOTHING",
                f"{upsert} UPDATE SET x = excluded.x, y = DEFAULT",
                f"{upsert} UPDATE SET z = keyed.x WHERE excluded.y > 1 RETURNING id",
                f"UPDATE {table} SET x = {self._value()}, z = y WHERE {some}",
                f"UPDATE keyed SET id = (SELECT max(id) + 10 FROM keyed) WHERE id = {ids[0]}",
                "UPDATE bag SET y = keyed.z FROM keyed WHERE keyed.id = bag.x",
                f"DELETE FROM {table} WHERE {some}",
                f"DELETE FROM bag USING keyed WHERE keyed.id = {ids[0]} AND keyed.y = bag.y",
                draw.choice([f"TRUNCATE {table}", "TRUNCATE keyed, bag", "SELECT 1", "SELECT 1"]),
            ]
        )

    def transaction(self, sql):
        sql.execute("BEGIN")
        for _ in range(self._draw.randint(1, 5)):
            sql.execute(self._statement())
            if self._draw.random() < 0.1:
                sql.execute(f"SAVEPOINT s; {self._statement()}; ROLLBACK TO s")
            if self._draw.random() < 0.1:
                with sql.cursor().copy("COPY bag FROM STDIN") as copy:
                    copy.write("1\t1\t\\N\n" * 2)
        sql.execute("COMMIT" if self._draw.random() < 0.85 else "ROLLBACK")

    def feed(self, server):
        lines = []
        for _ in range(self._draw.randint(1, 3)):
            self._seconds += 1
            lines.append(
                f"{','.join(self._value().replace('NULL', '') for _ in 'xyz')},2026-01-05 09:00:{self._seconds:02}"
            )
            lines += ["\\sync"] * (self._draw.random() < 0.4)
        assert server.send("\n".join(["feed", *lines, ""]))[-1].startswith("OK")


@pytest.mark.parametrize("seed", seeds(0, 4))
def test_views_equal_their_selects(server, seed):
    draw, views, sums = random.Random(seed), dict[str, str](), dict[str, Counter]()
    writer, sql = Writer(draw), server.connect()
    sql.execute(SCHEMA)
    for step in range(STEPS):
        if step in (0, 3, 6):
            # Some are made over rows that are there, and over other views.
            queries = Queries(draw, LEAVES + [f"SELECT x, y, z FROM {name}" for name in list(views)[:2]])
            for name in (f"v{step}", f"w{step}"):
                views[name] = queries.query(3)
                sql.execute(f"CREATE MATERIALIZED VIEW {name} AS {views[name]}")
        if draw.random() < 0.2:
            sql.close()
            draw.choice([server.kill, server.kill, server.stop])()
            server.start()
            sql, sums = server.connect(), {}
        for name in views.keys() - sums.keys():
            sql.execute(f"DECLARE {name} CURSOR FOR SUBSCRIBE {name}")
            sums[name] = Counter()
        writer.transaction(sql)
        if draw.random() < 0.5:
            writer.feed(server)
        for name, query in views.items():
            held = Counter(sql.execute(f"SELECT * FROM {name}").fetchall())
            assert held == Counter(sql.execute(query).fetchall()), (step, query)
            for count, *row in sql.execute(f"FETCH ALL FROM {name} WITH (TIMEOUT '0 s')"):
                sums[name][tuple(row)] += count
            assert sums[name] == held, (step, query)
    assert sql.execute("SELECT * FROM tcq_errors").fetchall() == []
    sql.close()
    assert "rebuilt" not in server.log.read_text()
