"""Queries that tick on every row, each as a share of W2's rate in the same run, at one size and at ten times that."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

from bench import throughput, trades
from tests.harness import Server

TARGET_SHARE, TARGET_GROWTH = 1 / 8, 1.5
START = np.datetime64("2024-03-04T09:30:00.000000")


@dataclass(frozen=True)
class Workload:
    """Each stream has rows (id, k, v, ts), and `keys` gives k from the ids and the size.

    `expected` is DuckDB's SQL for the table's (id, value) rows. `sizes` are the smaller and the larger.
    """

    name: str
    sizes: tuple[int, int]
    streams: str
    keys: object
    create: str
    expected: str


def random_keys(count):
    return lambda ids, size, random: random.integers(count or size, size=len(ids))


WORKLOADS = [
    Workload(
        "grouped average",
        (50_000, 500_000),
        "a",
        random_keys(500),
        "APPEND AS SELECT k AS id, avg(v) AS value FROM a < VISIBLE {size} ROWS > GROUP BY k",
        """WITH events AS (
               SELECT k, id AS tick, v, 1 AS n FROM a
               UNION ALL SELECT k, id + {size}, -v, -1 FROM a WHERE id + {size} < (SELECT count(*) FROM a)
           ), states AS (
               SELECT k, tick, sum(sum(v)) OVER w / nullif(sum(sum(n)) OVER w, 0) AS value
               FROM events GROUP BY k, tick WINDOW w AS (PARTITION BY k ORDER BY tick)
           )
           SELECT k AS id, value FROM states
           QUALIFY value IS NOT NULL AND value IS DISTINCT FROM lag(value) OVER (PARTITION BY k ORDER BY tick)""",
    ),
    Workload(
        "lag by key",
        (500, 5_000),
        "a",
        random_keys(None),
        "APPEND AS SELECT id, v - lag(v) OVER (PARTITION BY k ORDER BY ts) AS value FROM a",
        "SELECT id, v - lag(v) OVER (PARTITION BY k ORDER BY id) AS value FROM a",
    ),
    Workload(
        "materialized view",
        (100_000, 1_000_000),
        "a",
        random_keys(None),
        "REPLACE AS SELECT k AS id, sum(v) + count(*) AS value FROM a GROUP BY k",
        "SELECT k AS id, sum(v) + count(*) AS value FROM a GROUP BY k",
    ),
    Workload(
        "latest quote",
        (500, 5_000),
        "ab",
        random_keys(None),
        "APPEND AS SELECT a.id, a.v - b.v AS value"
        " FROM a < NOW > LEFT JOIN b < PARTITION BY k VISIBLE 1 ROWS > USING (k)",
        "SELECT a.id, a.v - b.v AS value FROM a ASOF LEFT JOIN b ON a.k = b.k AND a.ts >= b.ts",
    ),
    Workload(
        "three-way join",
        (10_000, 100_000),
        "abc",
        # Each key comes once in each stream, up to 5,000 rows apart.
        lambda ids, size, random: np.argsort(ids + random.integers(5_000, size=len(ids))) * 7919 % 1_000_000_007,
        "APPEND AS SELECT a.id, a.v + b.v + c.v AS value"
        " FROM a [ROWS {size}] JOIN b [ROWS {size}] USING (k) JOIN c [ROWS {size}] USING (k)",
        "SELECT a.id, a.v + b.v + c.v AS value FROM a JOIN b USING (k) JOIN c USING (k)",
    ),
]


def make_feeds(workload, size, rows, folder):
    random, feeds = np.random.default_rng(1), {}
    for name in workload.streams:
        ids = np.arange(rows // len(workload.streams))
        # Quarters add up exactly, so both sides agree on whether an average changed.
        values = random.integers(40_000, size=len(ids)) / 4
        feeds[name] = pa.table({"id": ids, "k": workload.keys(ids, size, random), "v": values, "ts": START + ids * 100})
        pa.csv.write_csv(feeds[name], folder / f"{name}.csv", pa.csv.WriteOptions(include_header=False))
    return feeds


def rate(workload, size, rows, folder):
    """Return input rows a second, from the first byte until all results are committed. The senders run at once."""
    feeds = make_feeds(workload, size, rows, folder)
    with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server, server.connect() as sql:
        for name in feeds:
            sql.execute(f"CREATE STREAM {name} (id integer, k integer, v float, ts timestamp CQTIME)")
        sql.execute(f"CREATE ACTIVE TABLE results {workload.create.format(size=size)}")

        def send(name):
            trades.send_feed(server, folder / f"{name}.csv", feeds[name].num_rows, b"\\advance 2024-03-05\n", name)

        began = time.perf_counter()
        with ThreadPoolExecutor() as senders:
            list(senders.map(send, feeds))
        seconds = time.perf_counter() - began
        trades.export(sql, "results", folder / "ours.csv")
    check(workload.expected.format(size=size), feeds, folder / "ours.csv")
    return rows / seconds


def check(expected, feeds, ours):
    with duckdb.connect() as peer:
        peer.execute("SET enable_progress_bar = false")
        for name, rows in feeds.items():
            peer.register(name, rows)
        peer.execute(f"CREATE TABLE theirs AS {expected}")
        peer.execute(
            f"CREATE TABLE ours AS FROM read_csv('{ours}', header = false, columns = {{id: int, value: double}})"
        )
        differ = "(FROM ours EXCEPT ALL FROM theirs) UNION ALL (FROM theirs EXCEPT ALL FROM ours)"
        [(wrong, count)] = peer.sql(f"SELECT count(*), (SELECT count(*) FROM theirs) FROM ({differ})").fetchall()
    assert count and not wrong, f"{wrong} of {count} rows differ"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        trades.write_feed(folder / "feed.csv", rows)
        w2 = rows / throughput.run_tailrace(trades.W2, folder / "feed.csv", rows, folder / "ours.csv")
        print(f"{rows:,} rows; W2 takes {w2 / 1e6:.2f} million a second")
        print("workload                size  million rows/s  share of W2  cost against a tenth of the size")
        for workload in WORKLOADS:
            small, large = (rate(workload, size, rows, folder) for size in workload.sizes)
            missed = large / w2 < TARGET_SHARE or small / large > TARGET_GROWTH
            line = (
                f"{workload.name:18} {workload.sizes[1]:9,} {large / 1e6:15.2f} {large / w2:12.3f} {small / large:5.2f}"
            )
            print(line + "  misses a target" * missed, flush=True)


if __name__ == "__main__":
    main()
