"""Windows whose state is ten times the budget, against the same in memory: speed, memory, checkpoints and recovery."""

import argparse
import re
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from bench.footprint import cpu_seconds, processes_of, with_peak_memory
from bench.trades import send_feed
from tests.harness import Server

STREAM = "CREATE STREAM s (side int, k bigint, v int, note text, ts timestamp CQTIME) TYPE ARCHIVED"
FIRST_TIME = np.datetime64("2026-01-05T00:00:00.000")
WINDOW_SECONDS = 600
# The feed fills the window, and then moves it on by this share of its length.
MOVED = 0.25
CHECKPOINTS = 5
TICKING = "< VISIBLE '10 minutes' ADVANCE '2 minutes' >"
QUERIES = {
    "rows": f"SELECT count(DISTINCT v) AS n, max(note) AS m, count(DISTINCT k % 100) AS d FROM s {TICKING}",
    "panes": f"SELECT count(*) AS n, max(m) AS m FROM (SELECT k, max(note) AS m FROM s {TICKING} GROUP BY k) AS g",
    "join": """
        SELECT a.v + b.v AS n, a.ts AS m FROM s a < VISIBLE '10 minutes' > JOIN s b < VISIBLE '10 minutes' >
        ON a.k = b.k WHERE a.side = 0 AND b.side = 1 AND a.note < b.note
    """,
}
# How many keys each has for a row of its window.
KEYS = {"rows": 1, "panes": 0.05, "join": 2}


@dataclass
class Result:
    answer: object
    seconds: float
    cpu: float
    peak: int
    state: int
    written: list[int]
    recovery: float


def write_feed(path, first, count, window_rows, keys):
    random, options = np.random.default_rng(first), pa.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        for start in range(first, first + count, 1_000_000):
            numbers = np.arange(start, min(first + count, start + 1_000_000))
            notes = pa.array(random.integers(1 << 62, size=len(numbers))).cast(pa.string())
            columns = {
                "side": numbers % 2,
                "k": random.integers(keys, size=len(numbers)),
                "v": random.integers(1000, size=len(numbers)),
                "note": pc.binary_repeat(notes, 3),
                "ts": FIRST_TIME + numbers * (WINDOW_SECONDS * 1000) // window_rows,
            }
            pa.csv.write_csv(pa.table(columns), file, options)
    return path, count


def stored_files(server):
    return {path.name: path.stat().st_size for path in (server.data / "snapshots").iterdir()}


def measure(query, feeds, budget):
    """The first feed is timed. Each of the others comes between a start and a stop, which makes a checkpoint."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), "--state-memory", f"{budget >> 10}kB") as server:
        with server.connect() as sql:
            sql.execute(f"{STREAM}; CREATE ACTIVE TABLE results APPEND AS {query}")
            before = cpu_seconds(processes_of(server))
            seconds, peak = with_peak_memory(server, partial(send_feed, server, *feeds[0], b"", "s"))
            cpu = cpu_seconds(processes_of(server)) - before
            assert not sql.execute("TABLE tcq_errors").fetchall()
            answer = sql.execute("SELECT count(*), sum(n), max(m) FROM results").fetchall()
        server.stop()
        state, written = sum(stored_files(server).values()), []
        for feed in feeds[1:]:
            files = stored_files(server)
            server.start()
            send_feed(server, *feed, b"", "s")
            server.stop()
            written.append(sum(size for name, size in stored_files(server).items() if name not in files))
        recovery = max(map(float, re.findall(r"recovered in ([\d.]+) s", server.log.read_text())))
        return Result(answer, seconds, cpu, peak, state, written, recovery)


def report(name, in_memory, spilled, budget):
    assert spilled.answer == in_memory.answer, (spilled.answer, in_memory.answer)
    shares = np.array(spilled.written) / spilled.state
    print(f"{name}: {spilled.state / 1e6:.0f} MB of state, and a budget of {budget / 1e6:.0f} MB")
    print(f"  speed        {in_memory.seconds / spilled.seconds:.2f} of that in memory (target: 0.20);", end=" ")
    print(f"by CPU time, {in_memory.cpu / spilled.cpu:.2f} ({spilled.cpu:.1f} s against {in_memory.cpu:.1f} s)")
    print(f"  peak memory  {spilled.peak / 1e6:.0f} MB, against {in_memory.peak / 1e6:.0f} MB")
    print(f"  checkpoint   {shares.mean():.1%} of the state after a 1% change, {shares.max():.1%} at most (target: 5%)")
    print(f"  recovery     {spilled.recovery:.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8_000_000, help="in a full window")
    parser.add_argument("--queries", nargs="+", choices=QUERIES, default=list(QUERIES))
    arguments = parser.parse_args()
    rows, timed = arguments.rows, int(arguments.rows * (1 + MOVED))
    for name in arguments.queries:
        with tempfile.TemporaryDirectory() as folder:
            spans = [(0, timed), *((timed + each * (rows // 100), rows // 100) for each in range(CHECKPOINTS))]
            feeds = [write_feed(Path(folder) / f"{span[0]}.csv", *span, rows, int(rows * KEYS[name])) for span in spans]
            in_memory = measure(QUERIES[name], feeds[:1], budget=8 << 30)
            budget = in_memory.state // 10
            report(name, in_memory, measure(QUERIES[name], feeds, budget), budget)


if __name__ == "__main__":
    main()
