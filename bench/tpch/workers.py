"""Filling views with one, two and eight workers: the CPU time of each side, and the speed-up that it projects."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.tpch.workload import Workload, queries
from tests.harness import Server, wait_until

_ROOM = ("--memory-limit", "8GB")
_COUNTS = (1, 2, 8)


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
    parser.add_argument("--queries", type=int, nargs="+", default=[1, 13])
    flags = parser.parse_args()
    costs, workload, texts = {}, None, queries(flags.scale)
    with tempfile.TemporaryDirectory() as folder:
        for count in _COUNTS:
            with Server(Path(folder), *_ROOM, "--workers", str(count)) as server, server.connect() as sql:
                workload = workload or Workload(sql, flags.scale, Path(folder))
                workload.sql = sql
                wait_until(lambda server=server, count=count: count == 1 or len(server.workers) == count)
                for number in flags.queries:
                    costs[number, count] = min(fill(server, sql, workload, texts[number]) for _ in range(flags.runs))
                server.stop()
    print("       one worker       two workers        eight workers")
    print("query  wall, s  CPU, s  wall, s  speed-up  runtime, s  workers, s  projected")
    for number in flags.queries:
        one, two, eight = (costs[number, count] for count in _COUNTS)
        measured = f"{one.wall:7.2f}  {one.runtime:6.2f}  {two.wall:7.2f}  {one.wall / two.wall:8.2f}"
        projected = one.runtime / (eight.runtime + eight.workers / _COUNTS[-1])
        print(f"{number:5}  {measured}  {eight.runtime:10.2f}  {eight.workers:10.2f}  {projected:9.1f}")


if __name__ == "__main__":
    main()
