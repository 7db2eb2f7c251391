"""Peak memory of all four processes on a short and a long feed, and CPU time while idle."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from bench import trades
from tests.harness import Server

IDLE_SECONDS = 5


def with_peak_memory(server, work):
    """Also return the peak of the summed resident sizes, which counts shared pages once for each process."""
    processes, peak = processes_of(server), 0
    with ThreadPoolExecutor(1) as worker:
        working = worker.submit(work)
        while not working.done():
            peak = max(peak, sum(process.memory_info().rss for process in processes))
            time.sleep(0.02)
    return working.result(), peak


def processes_of(server):
    return [psutil.Process(server.process.pid), *server.children.values()]


def measure(workload, feed, rows):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        processes, last_line = processes_of(server), trades.closing_heartbeat(rows, workload)
        trades.create_trades(sql)
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {workload.query}")
        _, peak = with_peak_memory(server, lambda: trades.send_feed(server, feed, rows, last_line))
        time.sleep(1)
        before = cpu_seconds(processes)
        time.sleep(IDLE_SECONDS)
        return peak, cpu_seconds(processes) - before


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[3_000_000, 30_000_000])
    print(f"workload        rows  peak MB  CPU ms in {IDLE_SECONDS} idle s")
    with tempfile.TemporaryDirectory() as folder:
        feed = Path(folder) / "feed.csv"
        for rows in parser.parse_args().rows:
            trades.write_feed(feed, rows)
            for workload in (trades.W1, trades.W2, trades.W4):
                peak, idle = measure(workload, feed, rows)
                print(f"{workload.name:8}  {rows:10,}  {peak / 1e6:7.0f}  {idle * 1000:6.0f}", flush=True)


if __name__ == "__main__":
    main()
