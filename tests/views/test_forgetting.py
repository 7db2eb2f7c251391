"""A circuit that groups a stream by time keeps only the buckets that are open, and loses nothing by that."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from tailrace.catalog.catalog import Catalog
from tailrace.duck.connection import Connection
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.operator import Surroundings
from tailrace.model.times import SECOND
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.views import plan_view
from tailrace.state.delta import Delta
from tests.views.test_circuits import command, texts

MINUTE = "date_trunc('minute', ts)"
BOUNDED = [
    f"SELECT k, {MINUTE} AS m, sum(v), min(v), count(DISTINCT v) AS n FROM s GROUP BY 1, 2",
    "SELECT k, date_bin('90 seconds', ts, '2000-01-01'), "
    "percentile_disc(0.5) WITHIN GROUP (ORDER BY v) FROM s GROUP BY 1, 2",
    "SELECT k, floor(extract(epoch FROM ts) / 45), count(*) FROM s GROUP BY 1, 2",
    "SELECT k, to_timestamp(floor(date_part('epoch', ts) / 45) * 45), count(*) FROM s GROUP BY 1, 2",
    f"SELECT DISTINCT ON (k, {MINUTE}) k, v, ts FROM s ORDER BY k, {MINUTE}, v",
    "SELECT a.k, a.ts, b.v FROM s a JOIN s b ON a.k = b.v AND a.ts = b.ts",
    "SELECT k, date_bin('2 minutes', m, '2000-01-01'), max(n) "
    f"FROM (SELECT k, {MINUTE} m, count(*) n FROM s GROUP BY 1, 2) x GROUP BY 1, 2",
]
# An earlier bucket can come again in these.
UNBOUNDED = [
    "SELECT k, extract(second FROM ts), count(*) FROM s GROUP BY 1, 2",
    "SELECT k, date_trunc('second', t), count(*) "
    "FROM (SELECT k, ts - v * interval '1 minute' AS t FROM s) x GROUP BY 1, 2",
    "SELECT a.k, a.ts, count(*) FROM s a JOIN (SELECT k, count(*) n FROM s GROUP BY k) b ON a.k = b.k "
    "WHERE n % 2 = 0 GROUP BY 1, 2",
]


def run(query, forgets):
    """Return the result, and the state's size after each batch."""
    catalog = Catalog([command("CREATE STREAM s (k integer, v integer, ts timestamp CQTIME)", Catalog()).definition])
    plan, draw = plan_view(*parse(query), Context(catalog), list("abc")), np.random.default_rng(1)
    dataflow, held, sizes = Dataflow(plan.circuit, Surroundings(Connection.in_memory(), 1 << 30)), Counter(), []
    for first in range(0, 12_000, 500):
        numbers = np.arange(first, first + 500)
        times, keys = numbers // 7 * SECOND, draw.integers(0, 200, (2, 500)).astype(np.int32)
        rows = pa.table({"k": keys[0], "v": keys[1], "ts": times.view("M8[us]"), "cqseq": numbers})
        changes = dataflow.apply({0: Delta(rows, np.zeros(500, int))})
        for row, count in zip(texts(changes.rows), changes.signs, strict=True):
            held[row] += count
        if forgets:
            dataflow.forget({0: int(times[-1])}, {})
        sizes.append(dataflow.nbytes)
    return {row: count for row, count in held.items() if count}, sizes


@pytest.mark.parametrize("query", BOUNDED + UNBOUNDED)
def test_forgetting_changes_no_result(query):
    (result, sizes), (expected, all_sizes) = run(query, forgets=True), run(query, forgets=False)
    assert result == expected
    assert (max(sizes) < all_sizes[-1] / 2) == (query in BOUNDED)
