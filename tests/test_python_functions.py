import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pyarrow as pa
import pytest
from psycopg import errors

from tailrace.duck import functions
from tailrace.duck.connection import Connection
from tailrace.duck.python import caller, pool
from tailrace.engine.ticks.projection import project
from tailrace.model.errors import Canceled
from tailrace.plan.plans import INDEX, ROWS
from tests.harness import PATIENCE, Server, have_ended, wait_until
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
UNRULY = """
import ctypes, os, pathlib, resource
import tailrace

@tailrace.function("integer", returns="integer")
def unruly(n):
    if -1 in n.to_pylist():
        pathlib.Path(__file__).with_name(f"{os.getpid()}.hung").touch()
        ctypes.PyDLL(None).sleep(1000)  # It keeps the GIL.
    if -2 in n.to_pylist():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)
    return n
"""
HANG = f"{functions.PYTHON_PREFIX}unruly(-1, getvariable('{caller.VARIABLE}'))"


@pytest.fixture
def unruly(tmp_path):
    (module := tmp_path / "unruly.py").write_text(UNRULY)
    return module


@pytest.fixture
def workers(unruly):
    """The functions are loaded into this process."""
    yield (loaded := functions.load_functions(str(unruly)))
    functions.LOADED.clear()
    loaded.end_idle_workers()


def hung(module, count=1):
    """Wait until this many workers hold their GILs, and return them."""
    wait_until(lambda: len(list(module.parent.glob("*.hung"))) >= count)
    found = [psutil.Process(int(path.stem)) for path in module.parent.glob("*.hung")]
    for path in module.parent.glob("*.hung"):
        path.unlink()
    return found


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


def test_a_function_that_hangs_or_crashes_costs_only_its_statement_and_dies_with_the_server(tmp_path, unruly):
    with Server(tmp_path, "--functions", unruly) as server, ThreadPoolExecutor() as threads:
        sql, other = server.connect(), server.connect()
        sql.execute("CREATE TABLE t (n integer CHECK (unruly(n) <> 0))")
        hanging = threads.submit(sql.execute, "INSERT INTO t VALUES (-1)")
        first = hung(unruly)
        also_hanging = threads.submit(other.execute, "SELECT unruly(-1)")
        second = hung(unruly)
        sql.cancel()
        assert isinstance(hanging.exception(PATIENCE), errors.QueryCanceled)
        assert have_ended(first)
        with pytest.raises(errors.ExternalRoutineException, match="unruly failed: its process was killed by signal 11"):
            sql.execute("SELECT unruly(-2)")
        assert sql.execute("SELECT unruly(7)").fetchall() == [(7,)]
        assert not (also_hanging.done() or have_ended(second))

        # A stopped process runs none of its threads, like one whose GIL is held.
        family = psutil.Process(server.process.pid).children(recursive=True)
        for child in server.children.values():
            child.suspend()
        server.process.kill()
        server.process.wait()
        wait_until(lambda: all(have_ended([each]) for each in family))
        sql.close()
        other.close()


def test_a_slow_column_holds_up_only_its_own_stream(tmp_path, unruly):
    with Server(tmp_path, "--functions", unruly) as server, ThreadPoolExecutor() as threads, server.connect() as sql:
        sql.execute(
            "CREATE STREAM slow (n int, m int GENERATED ALWAYS AS (unruly(n)), ts timestamp CQTIME) TYPE ARCHIVED"
        )
        sql.execute("CREATE STREAM other (n int, ts timestamp CQTIME)")
        hanging = threads.submit(server.send, "slow\n-1,2026-01-05\n")
        [worker] = hung(unruly)
        following = threads.submit(server.send, "slow\n7,2026-01-05\n")
        sql.execute("INSERT INTO other VALUES (1, '2026-01-05')")
        # The engine would have had to give the call up, which kills its worker.
        assert not have_ended([worker])
        sql.execute("ALTER STREAM slow ADD COLUMN added int DEFAULT 3")
        worker.kill()
        hung(unruly)[0].kill()
        assert hanging.result()[-1].startswith("OK accepted=0 rejected=1 ")
        assert following.result()[-1].startswith("OK accepted=1 ")
        assert sql.execute("SELECT n, m, added FROM slow").fetchall() == [(7, 7, 3)]


def test_an_interrupt_ends_a_call_whose_error_is_hidden(tmp_path, unruly, workers):
    with contextlib.closing(Connection.to_file(tmp_path / "db", tmp_path, 1 << 28, 1 << 24)) as database:
        threading.Thread(target=lambda: hung(unruly) and database.interrupt()).start()
        with pytest.raises(Canceled):
            database.query(f"SELECT TRY({HANG})")


def test_a_call_that_nobody_can_cancel_is_given_up_once_for_all_its_rows(unruly, workers, monkeypatch):
    monkeypatch.setattr(caller, "UNWATCHED_SECONDS", 0.2)
    with contextlib.closing(Connection.in_memory()) as database:
        # A stored expression of format 1 names no caller.
        assert database.query("SELECT python_unruly(1)").column(0).to_pylist() == [1]
        sql = f'SELECT "{INDEX}", {HANG.replace("-1", "n")} FROM "{ROWS}"'
        made = project(database, sql, pa.table({"n": pa.array([-1] * 8, pa.int32())}))
    assert made.failed.tolist() == list(range(8))
    assert "unruly failed: it took over 0.2 s" in made.errors[0].message
    assert len(list(unruly.parent.glob("*.hung"))) <= 1


def test_when_all_workers_hang_the_oldest_call_gives_way(unruly, workers, monkeypatch):
    monkeypatch.setattr(pool, "MOST_WORKERS", 1)
    monkeypatch.setattr(pool, "HUNG_SECONDS", 0.1)
    with ThreadPoolExecutor() as threads:
        hanging = threads.submit(workers.call, "unruly", [pa.array([-1])], caller.Caller(is_watched=True))
        hung(unruly)
        assert workers.call("unruly", [pa.array([1])], caller.Caller(is_watched=True)) == pa.array([1])
        assert "workers were busy" in str(hanging.exception(PATIENCE))
