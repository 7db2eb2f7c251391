"""Queries on circuits against the same SQL evaluated whole, with no server: the order of output, and failing ticks."""

import random
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.duck.connection import Connection, conform
from tailrace.engine.relational import ticking
from tailrace.engine.relational.kinds import OPERATORS
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Position
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.plan.plans import KEY, Incremental, Whole
from tailrace.sql.bound.scope import Context
from tailrace.sql.lowering.continuous import lower
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.queries import bind_continuous
from tailrace.state import stateful
from tailrace.state.spill import IN_MEMORY
from tests.test_spilled_runs import spill_of_all
from tests.views.test_circuits import command

STREAM = command("CREATE STREAM feed (k text, v integer, x float8, ts timestamp CQTIME)", Catalog()).definition
CATALOG = Catalog().changed([STREAM])
WINDOWS = ["VISIBLE 4 ROWS", "VISIBLE '3 s'", "PARTITION BY k VISIBLE 2 ROWS"]
SELECTS = [
    "SELECT s.k, sum(12 / (s.v + t.v)), window_end() FROM {s} JOIN {t} USING (k) GROUP BY 1",
    "SELECT k, 6 / (count(DISTINCT v) - 3) FROM {s} GROUP BY k ORDER BY max(x) DESC NULLS LAST",
    "SELECT k, sum(6 / v) FROM {s} GROUP BY k ORDER BY 2 DESC LIMIT 2",
    "SELECT t.x, 6 / (s.v + t.v), nullif(s.k, 'a')::varchar(1) FROM {s} FULL JOIN {t} ON s.v = t.v",
    "SELECT s.v, n FROM feed AS s < NOW > JOIN (SELECT k, count(*) AS n FROM {t} GROUP BY k) AS g USING (k)",
    "SELECT sum(DISTINCT round(1.5, v % 2)), percentile_disc(0.5) WITHIN GROUP (ORDER BY x) FROM {s} GROUP BY k",
    "SELECT k, avg(v), sum(x), sum(x::numeric), min(x::numeric), first(v), last(x) FROM {s} GROUP BY ROLLUP (k)",
    "SELECT k, v FROM {s} WHERE v > (SELECT avg(v) FROM {t})",
    "SELECT count(DISTINCT v) FROM {s} GROUP BY k LIMIT 25 OFFSET 3",
]


def planned(text, replaces=False):
    return lower(bind_continuous(parse(text)[0], Context(CATALOG), replaces)).plan


def _no_spool():
    return SimpleNamespace(rows=0, close=lambda: None, peek_all=list)


def new_query(plan, database, position=None, spill=IN_MEMORY):
    query = OPERATORS[type(plan.strategy)](plan, position or Position([0], [0]), database, _no_spool, None, spill)
    if position is None:
        query.begin(0)
    return query


def release(first, keys, values, floats, times):
    columns = [keys, values, floats, pa.array(times, pa.timestamp("us")), first + np.arange(len(times))]
    rows = conform(pa.table(columns, names=list("abcde")), arrow_schema([*STREAM.columns, CQSEQ]))
    return Release(rows, np.array(times), int(times[-1]), 0)


def releases(rng, count):
    done, time = 0, 1
    while done < count:
        size = rng.choice([1, 4, 14])
        times = [time := time + rng.choice([0, 500_000, 1_000_000]) for _ in range(size)]
        choices = (["a", "a", "b", None], [0, *[1, 2, 3, None] * 3], [0.0, 1.5, 2.5, None])
        yield release(done + 1, *(rng.choices(each, k=size) for each in choices), times)
        done += size


def outputs(query, news, every_tick=True):
    query.push(0, news)
    return list(query.step(every_tick))


def as_events(results):
    for result in results:
        if isinstance(result, Failed):
            yield result.tick, result.error.message
        else:
            yield from zip(result.ticks.ends[result.delta.at], as_rows(result.delta.rows), strict=True)


def as_rows(table):
    return [repr(row) for row in zip(*(each.to_pylist() for each in table.columns), strict=True)]


def restored(query, plan, database):
    new = new_query(plan, database, Position(**query.position.as_json()))
    return stateful.restore(new, dict(stateful.save(query)))


def trial(select, name, replaces=False):
    rng = random.Random(select + name)
    sources = {
        alias: f"feed AS {alias} < {rng.choice(WINDOWS[:2] if '/ v' in select else WINDOWS)} >" for alias in "st"
    }
    plan = planned(select.format(**sources).replace("SELECT", "SELECT" if replaces else f"SELECT {name}", 1), replaces)
    assert isinstance(plan.strategy, Incremental)
    return rng, plan, replace(plan, strategy=Whole())


@pytest.fixture(scope="module")
def database():
    return Connection.in_memory()


@pytest.mark.parametrize(
    "emit", ["DSTREAM", *(pytest.param(each, marks=pytest.mark.slow) for each in ("ISTREAM", "RSTREAM"))]
)
@pytest.mark.parametrize("select", SELECTS)
def test_each_tick_gives_what_it_would_whole(select, emit, database, monkeypatch):
    """Either may also go on from the other's snapshot, as it must from one of an earlier release."""
    rng, plan, whole = trial(select, emit)
    monkeypatch.setattr(ticking, "_CALL_BYTES", rng.choice([400, 1 << 20]))
    ours, theirs = new_query(plan, database), new_query(whole, database)
    for news in releases(rng, 35):
        assert [*as_events(outputs(ours, news))] == [*as_events(outputs(theirs, news))]
        if rng.random() < 0.3 and not ours.finished:
            ours = restored(ours if "max(x)" in select else rng.choice([ours, theirs]), plan, database)


@pytest.mark.parametrize("select", SELECTS[::8])
def test_so_it_does_with_its_state_in_files(select, database, tmp_path, monkeypatch):
    rng, plan, whole = trial(select, "DSTREAM")
    ours, theirs = new_query(plan, database, spill=spill_of_all(tmp_path, monkeypatch)), new_query(whole, database)
    for news in releases(rng, 35):
        assert [*as_events(outputs(ours, news))] == [*as_events(outputs(theirs, news))]
    assert list(tmp_path.glob("state/*.run"))


@pytest.mark.parametrize("select", SELECTS[:-1])
def test_a_replace_table_holds_the_last_good_tick(select, database):
    rng, plan, whole = trial(select, "REPLACE", replaces=True)
    ours, theirs, table, expected = new_query(plan, database), new_query(whole, database), {}, []
    for news in releases(rng, 35):
        for result in (each for each in outputs(theirs, news) if not isinstance(each, Failed)):
            expected = as_rows(result.delta.rows.filter(result.delta.at == len(result.ticks) - 1))
        for result in (each for each in outputs(ours, news, rng.random() < 0.3) if not isinstance(each, Failed)):
            delta = result.delta
            if delta.counts is None:
                table = dict(enumerate(as_rows(delta.rows.filter(delta.at == len(result.ticks) - 1))))
                continue
            table, rows = {} if result.afresh else table, as_rows(delta.rows.drop_columns(KEY))
            for key, row, sign in zip(delta.rows[KEY].to_pylist(), rows, delta.signs, strict=True):
                assert table.pop(key) == row if sign < 0 else table.setdefault(key, row) is row
        assert Counter(table.values()) == Counter(expected)
        if rng.random() < 0.2:
            ours = restored(ours, plan, database)


def test_a_hot_key_pairs_only_rows_that_meet(database):
    """All 20,000 rows have one key. To pair each with each, it would have to split them into many calls."""
    plan = planned("SELECT count(*), sum(s.v * t.v) FROM feed s [ROWS 2] JOIN feed t [ROWS 2] USING (k)")
    query, each = new_query(plan, database), np.arange(20_000)
    [emitted] = outputs(query, release(1, ["a"] * len(each), each, each / 2, each + 1))
    assert emitted.delta.rows.slice(len(each) - 1).to_pylist() == [{"count": 4, "sum": (19_998 + 19_999) ** 2}]


def test_a_threshold_that_swings_is_split_into_calls(database, monkeypatch):
    """The latest row's v, by turns 1 and 0, is above all 300 values of x and then below them."""
    monkeypatch.setattr(ticking, "_CALL_BYTES", 1 << 20)
    plan = planned("SELECT count(*) FROM feed [ROWS 300] WHERE x > (SELECT max(v) FROM feed [ROWS 1])")
    each = np.arange(1, 901)
    results = outputs(new_query(plan, database), release(1, ["a"] * len(each), each % 2, each / 1000, each))
    assert len(results) > 3
    assert [count for result in results for count in result.delta.rows[0].to_pylist()][-4:] == [0, 300, 0, 300]
