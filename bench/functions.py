"""What a call of a Python function costs in its worker process, and how soon a hung one is cancelled."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from psycopg import errors

from tests.harness import Server, wait_until

_MODULE = """
import pathlib
import pyarrow.compute as pc
import tailrace

@tailrace.function("bigint", returns="bigint")
def negated(n):
    return pc.negate(n)

@tailrace.function("bigint", returns="bigint")
def hang(n):
    pathlib.Path(__file__).with_name("hung").touch()
    sum(range(10**13))
"""
_ROWS, _CALL_ROWS, _RUNS = 4_096_000, 2048, 5
_CANCEL_TARGET = 0.1


def seconds_of(sql, value):
    began = time.perf_counter()
    [total] = sql.execute(f"SELECT sum({value}) FROM generate_series(1, {_ROWS}::bigint) n").fetchone()
    assert total == -_ROWS * (_ROWS + 1) // 2, "the answer is wrong"
    return time.perf_counter() - began


def seconds_to_cancel(sql, folder, threads):
    """The second statement returns only once the runtime has left the first, since they share a transaction."""
    sql.execute("BEGIN; INSERT INTO t VALUES (1)")
    hanging = threads.submit(sql.execute, "INSERT INTO t SELECT hang(1)")
    wait_until((folder / "hung").exists)
    (folder / "hung").unlink()
    began = time.perf_counter()
    sql.cancel()
    assert isinstance(hanging.exception(), errors.QueryCanceled)
    sql.execute("ROLLBACK")
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as threads:
        (module := (folder := Path(name)) / "mine.py").write_text(_MODULE)
        with Server(folder, "--functions", module) as server, server.connect() as sql:
            sql.execute("CREATE TABLE t (n bigint)")
            extra = statistics.median(seconds_of(sql, "negated(n)") - seconds_of(sql, "-n") for _ in range(_RUNS))
            rate = _ROWS / extra
            print(f"a call of {_CALL_ROWS} rows   {_CALL_ROWS / rate * 1000:6.2f} ms, {rate:,.0f} rows/s")
            cancel = statistics.median(seconds_to_cancel(sql, folder, threads) for _ in range(_RUNS))
            print(f"cancelling a hung call {cancel * 1000:5.0f} ms, target {_CANCEL_TARGET * 1000:.0f} ms")


if __name__ == "__main__":
    main()
