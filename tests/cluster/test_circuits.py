"""A circuit on partitions against the same on one worker: the same changes in the same order, and the same state."""

import pickle
import random
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.cluster import partitions
from tailrace.cluster.circuits import dataflow as partitioned
from tailrace.cluster.circuits import pace
from tailrace.cluster.host import Host
from tailrace.cluster.pool import Pool
from tailrace.duck.connection import Connection
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.operator import Surroundings
from tailrace.model.times import SECOND
from tailrace.plan.views import VALUE, Builtin
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.queries import bind_query
from tailrace.sql.statements.views import plan_view
from tailrace.state.delta import Delta
from tailrace.state.spill import IN_MEMORY
from tests.harness import Server
from tests.test_against_brute_force import seeds
from tests.test_spilled_runs import spill_of_all
from tests.views.random_queries import Queries
from tests.views.test_circuits import LEAVES, SHAPES, History, command, texts

SUMS = "count(*), count(q), sum(q), sum(n), sum(p), sum(f), avg(p), var_pop(f), sum(id::bigint << 58)"
OWN_SHAPES = [
    f"SELECT {SUMS} FROM a",
    f"SELECT t, {SUMS} FROM a GROUP BY t",
    "SELECT p, f, i, j, r, u, ts, n, min(id) FROM a GROUP BY p, f, i, j, r, u, ts, n",
    "SELECT DISTINCT ON (t) t, id FROM a ORDER BY t, id DESC",
    "SELECT c.t, sum(v) FROM a JOIN b USING (k) JOIN c ON c.id = b.v GROUP BY c.t",
    "SELECT k, count(*) FROM a JOIN b USING (k) WHERE q < (SELECT max(v) FROM b AS o WHERE o.k = a.k) GROUP BY k",
    "SELECT n, count(*) FROM (SELECT a.id, count(v) AS n FROM a LEFT JOIN b USING (k) GROUP BY a.id) AS o GROUP BY n",
    "SELECT sum(q * v) FROM a, b",
]
ON_A_STREAM = [
    "SELECT min(v), max(v), first(v), last(k), sum(v), count(*) FROM s",
    "SELECT k, date_trunc('minute', ts), max(v) FILTER (WHERE v < 5), last(v), avg(v) FROM s GROUP BY 1, 2",
]


class NearWorker:
    """A worker in this process, whose messages are copied as they are on their way to a real one."""

    is_lost, cpu_seconds = False, 0.0

    def __init__(self, spill):
        self._host, self.errors = Host(Connection.in_memory(), spill, list, lambda _, query: query()), []

    def request(self, message, patience=None):
        outcomes = self._host.receive(pickle.loads(pickle.dumps(message))).result()
        self.errors += [each.error.message for each in outcomes or () if each.error]
        (done := Future()).set_result(pickle.loads(pickle.dumps(outcomes)))
        return done


def pool_of(worker):
    pool = Pool(SimpleNamespace(), 1, wait=lambda _: None)
    return SimpleNamespace(**vars(pool), partition_count=3, size=2, ready=[worker], available=lambda: [worker])


@pytest.fixture(scope="module")
def history():
    return History(seed=2, tick_count=14)


@pytest.fixture(scope="module")
def worker():
    return NearWorker(IN_MEMORY)


@pytest.fixture(autouse=True)
def whatever_the_pace(monkeypatch):
    monkeypatch.setattr(partitioned.Pace, "favours_workers", lambda _: True)


@pytest.fixture
def check(history, worker, monkeypatch):
    def check(query, draw, worker=worker, spill=IN_MEMORY):
        """Return how many rows the workers were dealt, and their errors."""
        [select], context = parse(query), Context(history.catalog)
        plan = plan_view(select, context, [f"c{n}" for n in range(len(bind_query(select, context).columns))])
        one = Dataflow(plan.circuit, Surroundings(history.database.another(), 1 << 30))
        surroundings = Surroundings(history.database.another(), 1 << 30, spill)
        many = partitioned.PartitionedDataflow(plan.circuit, surroundings, pool_of(worker), "v", "UTC")
        dealt, deal, worker.errors, first = [], partitioned.deal, [], 0
        monkeypatch.setattr(partitioned, "deal", lambda rows, *more: dealt.append(len(rows)) or deal(rows, *more))
        monkeypatch.setattr(partitioned, "_ENTRIES_FOR_A_ROW", 1000)
        monkeypatch.setattr(partitioned, "_FEW_ENTRIES", draw.choice([0, 3, 6, 10]))
        monkeypatch.setattr(partitions, "_LOG_CALLS", 3)
        while first < len(history.states) - 1:
            after = min(first + draw.choice([1, 1, 2, 4]), len(history.states) - 1)
            sources = enumerate(plan.sources)
            given = {n: history.delta(each, first, after) for n, each in sources if each in history.states[0]}
            if first == 0 and Builtin.ONE_ROW in plan.sources:
                given[plan.sources.index(Builtin.ONE_ROW)] = Delta(pa.table({VALUE: [True]}), np.zeros(1, int))
            monkeypatch.setattr(partitioned, "_LEAST_ROWS", draw.choice([1, 1, 1, 1000]))
            if draw.random() < 0.2:
                before = many.states()
                many.apply(given)
                many.restore(before)
            if draw.random() < 0.2 and many._copies:
                many._copies.partitions.close()
            assert all_of(many, many.apply(given)) == all_of(one, one.apply(given)), (query, first)
            first = after
        many.release()
        return sum(dealt), worker.errors

    return check


def all_of(dataflow, changes):
    runs = {name: type(trace)(trace.runs).whole() for name, _, trace in dataflow.traces()}
    state = {
        name: (run.data[run.offsets[0] : run.offsets[-1]].tobytes(), run.counts.tolist()) for name, run in runs.items()
    }
    errors = [error.message for each in dataflow.failures for error in each.errors]
    return texts(changes.rows), changes.at.tolist(), changes.signs.tolist(), errors, state


@pytest.mark.parametrize("number", range(len(OWN_SHAPES)))
@pytest.mark.parametrize("seed", seeds(0, 1, quick=1))
def test_partitions_give_what_one_worker_does(check, number, seed):
    dealt, errors = check(OWN_SHAPES[number], random.Random(seed * 100 + number))
    assert not errors
    assert dealt or "FROM a, b" in OWN_SHAPES[number]


@pytest.mark.parametrize("number", range(0, len(SHAPES), 20))
def test_so_they_do_for_any_shape(check, number):
    assert not check(SHAPES[number], random.Random(number))[1]


@pytest.mark.parametrize("seed", seeds(0, 4))
def test_so_they_do_for_a_random_query(check, seed):
    draw = random.Random(seed)
    assert not check(Queries(draw, LEAVES).query(draw.randint(2, 4)), draw)[1]


def test_so_they_do_with_all_state_in_files(check, tmp_path, monkeypatch):
    spill = spill_of_all(tmp_path, monkeypatch)
    assert check(OWN_SHAPES[4], random.Random(1), NearWorker(spill), spill)[0]


def test_rows_that_fail_are_left_out_as_on_one_worker(check):
    assert check("SELECT t, sum(id / (q - 1)) FROM a GROUP BY t", random.Random(1))[1]


@pytest.mark.parametrize("few_entries", [0, 10**6])
@pytest.mark.parametrize("query", ON_A_STREAM)
def test_so_they_do_on_a_stream_whose_buckets_are_forgotten(query, few_entries, worker, monkeypatch):
    catalog = Catalog([command("CREATE STREAM s (k integer, v integer, ts timestamp CQTIME)", Catalog()).definition])
    steps, draw = plan_view(*parse(query), Context(catalog), ()).circuit, np.random.default_rng(1)
    one = Dataflow(steps, Surroundings(Connection.in_memory(), 1 << 30))
    many = partitioned.PartitionedDataflow(steps, one.operators[0].surroundings, pool_of(worker), "v", "UTC")
    monkeypatch.setattr(partitioned, "_LEAST_ROWS", 1)
    monkeypatch.setattr(partitioned, "_FEW_ENTRIES", few_entries)
    worker.errors.clear()
    for numbers in np.arange(600).reshape(4, -1):
        keys, values = draw.integers(0, 9, (2, len(numbers))).astype(np.int32)
        times = (numbers // 2 * SECOND).view("M8[us]")
        rows = pa.table({"k": keys, "v": pa.array(values, mask=values < 3), "ts": times, "cqseq": numbers})
        given = {0: Delta(rows, np.arange(len(rows)) // 40)}
        assert all_of(many, many.apply(given)) == all_of(one, one.apply(given))
        for each in (one, many):
            each.forget({0: int(numbers[-1]) // 2 * SECOND}, {}, at_once=True)
    assert many._copies
    assert not worker.errors


@pytest.mark.parametrize(
    ("alone", "workers", "expected"), [(1, 2, "WW.....W."), (9, 2, "WW.WWWW.W"), (9, 8, "WWWWWWW.W")]
)
def test_changes_go_the_quicker_way_and_the_other_is_tried_again(alone, workers, expected, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(pace, "_FIRST_RETRIAL", 8)
    own, ways = pace.Pace(), ""
    for _ in expected:
        if own.favours_workers():
            own.note_workers(1, alone, workers)
            ways += "W"
        else:
            own.note_runtime(alone)
            ways += "."
    assert ways == expected


def test_a_view_goes_on_after_a_kill_with_another_number_of_workers(tmp_path):
    query = "SELECT o.id % 20000 AS g, max(name), sum(n) FROM o JOIN c ON c.id = o.c JOIN r ON r.id = c.r GROUP BY 1"
    more = "INSERT INTO o SELECT i, i % 17000, i FROM generate_series({0}, {0} + 33000) AS i"
    with Server(tmp_path, "--workers", "2") as server, server.connect() as sql:
        sql.execute("CREATE TABLE o (id int, c int, n int); CREATE TABLE c (id int, r int)")
        sql.execute("CREATE TABLE r AS SELECT i AS id, 'r' || i AS name FROM generate_series(0, 4) AS i")
        sql.execute("INSERT INTO c SELECT i, i % 5 FROM generate_series(0, 17000) AS i;" + more.format(0))
        sql.execute(f"CREATE MATERIALIZED VIEW v AS {query}")
        sql.execute("UPDATE r SET name = 'z' WHERE id = 3; DELETE FROM c WHERE id = 7")
        sql.execute(more.format(50000))
        plan = "\n".join(line for (line,) in sql.execute("EXPLAIN MATERIALIZED VIEW v"))
        assert "Index by c.id: partitioned by its key\n" in plan
        assert "Index by r.id: broadcast, as it is small\n" in plan
        assert plan.endswith("partitioned by its key, after an exchange"), plan
    with Server(tmp_path, "--workers", "1") as server, server.connect() as sql:
        sql.execute("DELETE FROM o WHERE id % 3 = 0")
        assert sorted(sql.execute("SELECT * FROM v")) == sorted(sql.execute(query))
