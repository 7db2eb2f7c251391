import pytest
from psycopg import errors

from tests.harness import Server
from tests.test_lifecycle import refusal

MODULE = """
import numpy as np
import pyarrow.compute as pc
import tailrace

@tailrace.function("float", "float", returns="float")
def distance(x, y):
    return pc.sqrt(pc.add(pc.multiply(x, x), pc.multiply(y, y)))

@tailrace.function("integer", returns="text")
def fussy(n):
    if pc.any(pc.equal(n, 13)).as_py():
        raise ValueError("unlucky")
    return np.where(n.to_numpy() % 2, "odd", "even")

@tailrace.function("numeric", "numeric[]", returns="numeric")
def plus_first(amount, others):
    return pc.add(amount.cast("float"), pc.list_element(others, 0).cast("float"))
"""


def test_python_functions_run_in_every_kind_of_query_and_fail_alone(tmp_path):
    (module := tmp_path / "mine.py").write_text(MODULE)
    with Server(tmp_path, "--functions", module) as server:
        with server.connect() as sql:
            assert sql.execute("SELECT distance(3, 4), distance(NULL, 1)").fetchall() == [(5, None)]
            with pytest.raises(errors.ExternalRoutineException, match="function fussy failed: ValueError: unlucky"):
                sql.execute("SELECT fussy(13)")
            assert sql.execute("SELECT (plus_first(1.25, '{0.25}') * 2)::text").fetchall() == [("3.0",)]
            with pytest.raises(errors.NumericValueOutOfRange):
                sql.execute("SELECT plus_first(1.0000000001, '{0}')")
            sql.execute("CREATE STREAM s (n integer, ts timestamp CQTIME)")
            sql.execute("CREATE ACTIVE TABLE t APPEND AS SELECT fussy(n), distance(n, 0) FROM s")
            sql.execute("INSERT INTO s SELECT n, '2026-01-05' FROM generate_series(12, 15) AS n")
            assert sql.execute("SELECT * FROM t").fetchall() == [("even", 12), ("even", 14), ("odd", 15)]
            assert sql.execute("SELECT sqlstate FROM tcq_errors").fetchall() == [("38000",)]
        server.stop()
    assert "give --functions" in refusal(server.data)


def test_a_module_that_does_not_load_is_named(tmp_path):
    assert 'cannot load functions from "no_such_module"' in refusal(tmp_path, "--functions", "no_such_module")
