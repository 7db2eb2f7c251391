"""A row that fails costs only itself, and an interrupt is not taken for one."""

from concurrent.futures import ThreadPoolExecutor, wait

import pyarrow as pa
import pytest

from tailrace.duck.connection import Connection
from tailrace.engine.ticks.projection import project
from tailrace.model.errors import Canceled
from tailrace.plan.plans import INDEX, ROWS


def test_only_the_rows_at_fault_are_left_out():
    rows = pa.table({"v": ["1", "x", "3", "4", "y", "6", "7"]})
    projected = project(Connection.in_memory(), f'SELECT "{INDEX}", v::integer AS n FROM "{ROWS}"', rows)
    assert (projected.kept.tolist(), projected.rows["n"].to_pylist()) == ([0, 2, 3, 5, 6], [1, 3, 4, 6, 7])
    assert (projected.failed.tolist(), [each.state for each in projected.errors]) == ([1, 4], ["22P02"] * 2)


def test_an_interrupt_is_not_retried():
    database = Connection.in_memory()
    endless = f'SELECT "{INDEX}", (SELECT max(hash(range)) FROM range(1000000000000)) FROM "{ROWS}"'
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(project, database, endless, pa.table({"v": range(8)}))
        # DuckDB forgets an interrupt that comes before the query has started.
        while not wait([call], timeout=0.02).done:
            database.interrupt()
    with pytest.raises(Canceled):
        call.result()
