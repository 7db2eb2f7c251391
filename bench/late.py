"""What rows that are behind cost: W1 and W2 with 1% of them, revising one tick as the archive grows, and memory."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from bench import trades
from tests.harness import Server

LONGEST_DELAY = 600
SPEED_TARGET, COST_TARGET = 0.5, 1.5
STREAMS = {"unarchived": "WITH (lateness = '11 minutes')", "archived": "TYPE ARCHIVED"}


def write_disordered(ordered, path, share=0.01):
    """Copy a feed, with a share of its rows coming up to ten minutes late."""
    lines = np.array(ordered.read_bytes().splitlines(keepends=True), object)
    random = np.random.default_rng(2)
    delays = random.integers(LONGEST_DELAY * trades.ROWS_PER_SECOND, size=len(lines))
    arrivals = np.arange(len(lines)) + delays * (random.random(len(lines)) < share)
    path.write_bytes(b"".join(lines[np.argsort(arrivals, kind="stable")]))


def run(workload, options, feed, rows, output):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        trades.create_trades(sql, options)
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {workload.query}")
        seconds = trades.send_feed(server, feed, rows, trades.closing_heartbeat(rows, workload))
        trades.export(sql, "results", output)
    return seconds


def peak_memory(process: psutil.Process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) << 10


def compare_speeds(ordered, disordered, rows, runs, ours, theirs):
    print("workload  stream      in order  1% behind  share   (million rows a second)")
    for workload in (trades.W1, trades.W2):
        trades.run_batch(workload, ordered, theirs)
        for kind, options in STREAMS.items():
            times = {ordered: [], disordered: []}
            for feed in [ordered, disordered] * runs:
                times[feed].append(run(workload, options, feed, rows, ours))
                trades.check_same(ours, theirs)
            clean, late = (rows / statistics.median(each) / 1e6 for each in times.values())
            note = f"  below the target of {SPEED_TARGET}" * (late / clean < SPEED_TARGET)
            print(f"{workload.name:8}  {kind:10}  {clean:8.2f}  {late:9.2f}  {late / clean:5.2f}{note}", flush=True)


def revision_seconds(feed, rows):
    """Time INSERTs that each revise one tick of W1 in the first minute, which is read back from the archive."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        trades.create_trades(sql, "TYPE ARCHIVED")
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {trades.W1.query}")
        trades.send_feed(server, feed, rows, trades.closing_heartbeat(rows, trades.W1))
        times = []
        for second in range(60):
            began = time.perf_counter()
            sql.execute(f"INSERT INTO trades VALUES ('late', 1, 1, '2024-03-04 09:30:{second:02}.5')")
            times.append(time.perf_counter() - began)
        assert sql.execute("SELECT count(*) FROM results WHERE key = 'late'").fetchone() == (60,)
    return statistics.median(times)


def compare_revisions(folder, ordered, rows):
    trades.write_feed(short := folder / "short.csv", rows // 10)
    few, many = revision_seconds(short, rows // 10), revision_seconds(ordered, rows)
    note = f"  above the target of {COST_TARGET}" * (many / few > COST_TARGET)
    times = f"{few * 1e3:.1f} ms, and {many * 1e3:.1f} ms with ten times the archive"
    print(f"revising one tick: {times}: {many / few:.2f}{note}")


def compare_memory(folder, disordered, rows):
    """One server takes the feed for ten days. Its results and its archive fill DuckDB's cache, which is bounded."""
    data, feed = disordered.read_bytes(), folder / "day.csv"
    for kind, options in STREAMS.items():
        with tempfile.TemporaryDirectory() as own, Server(Path(own)) as server, server.connect() as sql:
            trades.create_trades(sql, options)
            sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {trades.W2.query}")
            peaks = []
            for day in range(10, 20):
                feed.write_bytes(data.replace(b"2024-03-04", b"2024-03-%d" % day))
                trades.send_feed(server, feed, rows, b"")
                peaks.append(peak_memory(server.children["runtime"]) >> 20)
        print(f"the runtime's peak MB after each feed, {kind}: {peaks}: {peaks[-1] / peaks[0]:.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", choices=("speed", "revision", "memory"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), arguments.rows
        ordered, disordered, ours, theirs = (folder / f"{each}.csv" for each in ("in", "out", "ours", "theirs"))
        trades.write_feed(ordered, rows)
        write_disordered(ordered, disordered)
        if arguments.only in (None, "speed"):
            compare_speeds(ordered, disordered, rows, arguments.runs, ours, theirs)
        if arguments.only in (None, "revision"):
            compare_revisions(folder, ordered, rows)
        if arguments.only in (None, "memory"):
            compare_memory(folder, disordered, rows)


if __name__ == "__main__":
    main()
