"""Circuits against their own SELECT, with no server. Each delta has several ticks, and each of those is compared."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.catalog.stored import create_table_sql
from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import identifier
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.operator import Surroundings
from tailrace.model.definitions import arrow_schema
from tailrace.plan.views import VALUE, Builtin
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements import planner
from tailrace.sql.statements.queries import bind_query
from tailrace.sql.statements.views import plan_view
from tailrace.state.delta import Delta
from tailrace.state.spill import IN_MEMORY
from tests.test_against_brute_force import seeds
from tests.test_spilled_runs import spill_of_all
from tests.views.random_queries import Queries

SHAPES = [line for line in (Path(__file__).parent / "shapes.sql").read_text().splitlines() if line[:2] != "--"]
SMALL = ["1", "2", "3", "NULL"]
TEXTS = ["'x'", "'y'", "''", "NULL"]
TABLES = {
    "a": {
        "id integer PRIMARY KEY": None,
        "k integer": SMALL,
        "q integer": SMALL,
        "t text": TEXTS,
        "n numeric(6, 2)": ["1", "2.5", "-3.25", "NULL"],
        "p numeric": ["1.0", "1.00", "2", "-1e30", "1e-20", "NULL"],
        "f float8": ["0", "'-0'", "1", "2.5", "-1024.125", "NULL"],
        "ts timestamp": ["'2026-01-05 09:00:10'", "'2026-01-05 09:00:50'", "'2026-01-05 09:01:00'", "NULL"],
        "i interval": ["'1 day'", "'24 hours'", "'-1 second'", "NULL"],
        "j jsonb": ["""'{"x": 1.0}'""", """'{"x": 1.00}'""", "'{}'", "NULL"],
        "r integer[]": ["'{}'", "'{1,0}'", "'{1,NULL,256}'", "NULL"],
        "u uuid": ["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "NULL"],
    },
    "b": {"k integer": SMALL, "v integer": SMALL},
    "c": {"id integer PRIMARY KEY": None, "t text": TEXTS},
}
LEAVES = ["SELECT k AS x, q AS y, id % 4 AS z FROM a", "SELECT k AS x, v AS y, k AS z FROM b"]
MOST_ROWS = {"a": 9, "b": 9, "c": 3}


def command(text, catalog):
    [statement] = parse(text)
    return planner.plan(statement, Context(catalog), lambda: catalog.last_oid + 1)


class History:
    """The tables as they were at each of some ticks, in a DuckDB table for each."""

    def __init__(self, seed, tick_count):
        self.database, self.catalog, draw = Connection.in_memory(), Catalog(), random.Random(seed)
        for name, columns in TABLES.items():
            table = command(f"CREATE TABLE {name} ({', '.join(columns)})", self.catalog).definition
            self.catalog = self.catalog.changed([table])
            self.database.execute(create_table_sql(table))
        self.states = [{table: self._rows(table) for table in self.catalog}]
        for _ in range(tick_count):
            for table in draw.sample(list(self.catalog), draw.choice([1, 1, 2, 3])):
                self._change(table, draw)
            self.states.append({table: self._rows(table) for table in self.catalog})
        for table in self.catalog:
            self.database.execute(f"DROP TABLE {identifier(table.stored_name)}")

    def _rows(self, table):
        return conform(self.database.query(f"FROM {identifier(table.stored_name)}"), arrow_schema(table.columns))

    def _change(self, table, draw):
        name, stored = table.name.name, identifier(table.stored_name)
        rowids = self.database.query(f"SELECT rowid FROM {stored}")[0].to_pylist()
        gone = (
            [each for each in rowids if draw.random() < draw.choice([0, 0.2, 0.5])] if draw.random() < 0.9 else rowids
        )
        self.database.execute(f"DELETE FROM {stored} WHERE rowid IN ({', '.join(map(str, [-1, *gone]))})")
        ids = [str(each + 1) for each in draw.sample(range(MOST_ROWS[name]), draw.randint(1, MOST_ROWS[name] // 2))]
        rows = [f"({', '.join(draw.choice(own or [id_]) for own in TABLES[name].values())})" for id_ in ids]
        skipping = " ON CONFLICT DO NOTHING" * (name != "b")
        self.database.execute(command(f"INSERT INTO {name} VALUES {', '.join(rows)}{skipping}", self.catalog).sql)

    def delta(self, table, first, after):
        """Return how ticks change a table, as a removal and an addition for each row that differs."""
        parts = []
        for at, tick in enumerate(range(first, after)):
            for sign, own, other in ((-1, tick, tick + 1), (1, tick + 1, tick)):
                rows, others = self.states[own][table], Counter(texts(self.states[other][table]))
                kept = [place for place, row in enumerate(texts(rows)) if others.subtract([row]) or others[row] < 0]
                parts.append(Delta(rows.take(np.array(kept, int)), np.full(len(kept), at), np.full(len(kept), sign)))
        return sum(parts[1:], parts[0])

    def answer(self, read, tick):
        for table, rows in self.states[tick + 1].items():
            typed = ", ".join(
                f"CAST({identifier(c.name)} AS {c.type.duck}) AS {identifier(c.name)}" for c in table.columns
            )
            if table in read.relations:
                sql = f"CREATE OR REPLACE TABLE {identifier(table.stored_name)} AS SELECT {typed} FROM given"
                self.database.execute(sql, {"given": rows})
        return Counter(texts(conform(self.database.query(read.sql), arrow_schema(read.columns))))


def texts(rows):
    return list(map(repr, zip(*(column.to_pylist() for column in rows.columns), strict=True)))


@pytest.fixture(scope="module")
def history():
    return History(seed=1, tick_count=12)


def check(query, history, draw, spill=IN_MEMORY):
    [select], context = parse(query), Context(history.catalog)
    read = bind_query(select, context)
    plan = plan_view(select, context, [f"c{number}" for number in range(len(read.columns))])
    dataflow = Dataflow(plan.circuit, Surroundings(history.database.another(), 1 << 30, spill))
    held, first = Counter(), 0
    while first < len(history.states) - 1:
        after = min(first + draw.choice([1, 1, 2, 4]), len(history.states) - 1)
        given = {
            n: history.delta(each, first, after) for n, each in enumerate(plan.sources) if each in history.states[0]
        }
        if first == 0 and Builtin.ONE_ROW in plan.sources:
            given[plan.sources.index(Builtin.ONE_ROW)] = Delta(pa.table({VALUE: [True]}), np.zeros(1, int))
        changes = dataflow.apply(given)
        for tick in range(first, after):
            for row, at, count in zip(texts(changes.rows), changes.at, changes.signs, strict=True):
                held[row] += count * (at == tick - first)
            assert {row: n for row, n in held.items() if n} == history.answer(read, tick), (query, tick)
        assert not dataflow.left_out, query
        first = after


@pytest.mark.parametrize("number", range(len(SHAPES)))
def test_a_circuit_equals_its_select_at_every_tick(history, number):
    check(SHAPES[number], history, random.Random(number))


@pytest.mark.parametrize("number", range(0, len(SHAPES), 12))
def test_so_does_one_whose_state_is_all_in_files(history, number, tmp_path, monkeypatch):
    check(SHAPES[number], history, random.Random(number), spill_of_all(tmp_path, monkeypatch))


@pytest.mark.parametrize("seed", seeds(0, 16))
def test_so_does_that_of_a_random_query(history, seed):
    draw = random.Random(seed)
    check(Queries(draw, LEAVES).query(draw.randint(2, 4)), history, draw)
