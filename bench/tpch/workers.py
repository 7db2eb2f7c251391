"""Filling views with one worker and with two: the CPU time of each side, and what that projects for more."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.tpch.workload import Workload, queries
from tests.harness import Server, wait_until

_ROOM = ("--memory-limit", "8GB")
_PROJECTED_WORKERS = 8


class Cost(NamedTuple):
    """In seconds."""

    wall: float
    runtime: float
    workers: float


def cpu_seconds(processes):
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def fill(server, sql, workload, query):
    runtime, workers = [server.children["runtime"]], server.workers
    before = time.perf_counter(), cpu_seconds(runtime), cpu_seconds(workers)
    sql.execute(f"CREATE MATERIALIZED VIEW answer AS {query}")
    after = time.perf_counter(), cpu_seconds(runtime), cpu_seconds(workers)
    workload.check("answer", query)
    sql.execute("DROP MATERIALIZED VIEW answer")
    return Cost(*(end - start for start, end in zip(before, after, strict=True)))


def main():
    parser = argparse.ArgumentParser("python -m bench.tpch.workers", description=__doc__)
    parser.add_argument("--scale", type=float, default=0.5)
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 5, 18])
    flags = parser.parse_args()
    costs, workload, texts = {}, None, queries(flags.scale)
    with tempfile.TemporaryDirectory() as folder:
        for count in (1, 2):
            with Server(Path(folder), *_ROOM, "--workers", str(count)) as server, server.connect() as sql:
                workload = workload or Workload(sql, flags.scale, Path(folder))
                workload.sql = sql
                wait_until(lambda server=server, count=count: count == 1 or len(server.workers) == count)
                for number in flags.queries:
                    costs[number, count] = min(fill(server, sql, workload, texts[number]) for _ in range(flags.runs))
                server.stop()
    print("       one worker      two workers")
    print(f"query  wall, s  CPU, s  wall, s  runtime, s  workers, s  speed-up  projected at {_PROJECTED_WORKERS}")
    for number in flags.queries:
        one, two = costs[number, 1], costs[number, 2]
        projected = one.runtime / max(two.runtime, two.workers / _PROJECTED_WORKERS)
        times = f"{one.wall:7.2f}  {one.runtime:6.2f}  {two.wall:7.2f}  {two.runtime:10.2f}  {two.workers:10.2f}"
        print(f"{number:5}  {times}  {one.wall / two.wall:8.2f}  {projected:14.1f}")


if __name__ == "__main__":
    main()
