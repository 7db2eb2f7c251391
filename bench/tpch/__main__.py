"""For each query as a view: how long a batch of changes takes to show, against DuckDB running the query again."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from bench.tpch.workload import Workload, queries
from tests.harness import Server

_TARGET = 10
# Past a scale of 5, the index of the orders' keys needs more than the default cache.
_ROOM = ("--memory-limit", "16GB")


def seconds(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def commit(workload):
    """Return how long a batch's statements take, and then its COMMIT, which returns once the view shows it."""
    write = workload.batch()
    workload.sql.execute("BEGIN")
    return seconds(write), seconds(workload.sql.execute, "COMMIT")


def medians(runs):
    """The first runs warm up."""
    return [statistics.median(each) for each in zip(*runs[2:], strict=True)]


def main():
    parser = argparse.ArgumentParser("python -m bench.tpch", description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--batches", type=int, default=5)
    parser.add_argument("--queries", type=int, nargs="+", default=range(1, 23))
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), *_ROOM) as server, server.connect() as sql:
        workload, ratios = Workload(sql, flags.scale, Path(folder)), []
        sql.execute("SET max_state = '8GB'")
        plain = medians([commit(workload) for _ in range(flags.batches + 2)])
        print(
            f"With no view, a batch's statements take {1000 * plain[0]:.1f} ms and its COMMIT {1000 * plain[1]:.1f} ms."
        )
        print("query  fill, s  state, MB  statements, ms  COMMIT, ms  DuckDB, ms  ratio")
        for number in flags.queries:
            query = queries(flags.scale)[number]
            fill = seconds(sql.execute, f"CREATE MATERIALIZED VIEW answer AS {query}")
            runs = [commit(workload) for _ in range(flags.batches + 2)]
            [again] = medians([[seconds(lambda text: workload.duck.execute(text).fetchall(), query)] for _ in range(5)])
            workload.check("answer", query)
            [state] = sql.execute("SELECT sum(state_bytes) FROM tcq_queries").fetchone()
            sql.execute("DROP MATERIALIZED VIEW answer")
            writes, ours = medians(runs)
            ratios.append((again / ours, again / (writes + ours)))
            times = f"{1000 * writes:14.1f}  {1000 * ours:10.1f}  {1000 * again:10.1f}"
            print(f"{number:5}  {fill:7.1f}  {(state or 0) / 10**6:9.0f}  {times}  {again / ours:5.1f}", flush=True)
        mean, whole = (statistics.geometric_mean(each) for each in zip(*ratios, strict=True))
        print(f"geometric mean {mean:.1f}" + f", under the target of {_TARGET}" * (mean < _TARGET))
        print(f"with the statements counted on our side alone, {whole:.1f}")


if __name__ == "__main__":
    main()
