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
MOVES = """(SELECT k, v, id AS tick, 1 AS n FROM a
            UNION ALL SELECT k, v, id + {size}, -1 FROM a WHERE id + {size} < (SELECT count(*) FROM a))"""
"""The rows of a, as they enter and leave a window."""


@dataclass(frozen=True)
class Workload:
    """Each stream has rows (id, k, v, ts), and `keys` gives k from the ids and the size.

    `expected` is DuckDB's SQL for the table's (id, value) rows. `sizes` are the smaller and the larger.
    `share` is the least share of W2's rate that it is to reach.
    """

    name: str
    sizes: tuple[int, int]
    streams: str
    keys: object
    create: str
    expected: str
    share: float = TARGET_SHARE


def random_keys(count):
    return lambda ids, size, random: random.integers(count or size, size=len(ids))


def nearby_keys(ids, size, random):
    """Each key comes once in each stream, up to 5,000 rows apart."""
    return np.argsort(ids + random.integers(5_000, size=len(ids))) * 7919 % 1_000_000_007


def changed(states):
    """Return SQL for what ISTREAM emits, given SQL for each id's (id, tick, value), with NULL where it has no row."""
    return f"""SELECT id, value FROM ({states})
               QUALIFY value IS NOT NULL AND value IS DISTINCT FROM lag(value) OVER (PARTITION BY id ORDER BY tick)"""


WORKLOADS = [
    Workload(
        "grouped average",
        (50_000, 500_000),
        "a",
        random_keys(500),
        "APPEND AS SELECT k AS id, avg(v) AS value FROM a < VISIBLE {size} ROWS > GROUP BY k",
        changed(
            f"""SELECT k AS id, tick, sum(sum(v * n)) OVER w / nullif(sum(sum(n)) OVER w, 0) AS value
                FROM {MOVES} GROUP BY k, tick WINDOW w AS (PARTITION BY k ORDER BY tick)"""
        ),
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
        nearby_keys,
        "APPEND AS SELECT a.id, a.v + b.v + c.v AS value"
        " FROM a [ROWS {size}] JOIN b [ROWS {size}] USING (k) JOIN c [ROWS {size}] USING (k)",
        "SELECT a.id, a.v + b.v + c.v AS value FROM a JOIN b USING (k) JOIN c USING (k)",
    ),
    Workload(
        "sum over a join",
        (10_000, 100_000),
        "ab",
        nearby_keys,
        "APPEND AS SELECT k % 500 AS id, sum(a.v + b.v) AS value"
        " FROM a [ROWS {size}] JOIN b [ROWS {size}] USING (k) GROUP BY 1",
        # The streams' rows take turns, so a's tick at 2 * id and b's just after.
        changed(
            """WITH pairs AS (
                   SELECT k % 500 AS id, a.v + b.v AS v, greatest(2 * a.id, 2 * b.id + 1) AS enters,
                          least(2 * a.id, 2 * b.id + 1) + 2 * {size} AS leaves
                   FROM a JOIN b USING (k)
               )
               SELECT id, tick, CASE WHEN sum(sum(n)) OVER w > 0 THEN sum(sum(v * n)) OVER w END AS value
               FROM (SELECT id, v, enters AS tick, 1 AS n FROM pairs UNION ALL SELECT id, v, leaves, -1 FROM pairs)
               WHERE tick < (SELECT 2 * count(*) FROM a)
               GROUP BY id, tick WINDOW w AS (PARTITION BY id ORDER BY tick)"""
        ),
        share=0,
    ),
    Workload(
        "count(DISTINCT)",
        (10_000, 100_000),
        "a",
        random_keys(None),
        "APPEND AS SELECT 0 AS id, count(DISTINCT k) AS value FROM a [ROWS {size}]",
        # A row counts until it leaves, or the next of its key comes.
        changed(
            """SELECT 0 AS id, tick, sum(sum(n)) OVER (ORDER BY tick) AS value
               FROM (SELECT id AS tick, 1 AS n FROM a
                     UNION ALL SELECT least(id + {size}, lead(id) OVER (PARTITION BY k ORDER BY id)), -1 FROM a)
               WHERE tick < (SELECT count(*) FROM a) GROUP BY tick"""
        ),
        share=0,
    ),
    Workload(
        "top ten",
        (10_000, 100_000),
        "a",
        random_keys(None),
        "APPEND AS SELECT id, v AS value FROM a [ROWS {size}] ORDER BY v DESC LIMIT 10",
        # Values are uniform below 10,000, so only a window's highest 80 or so need be ranked.
        """WITH high AS (FROM a WHERE v >= 10000 * (1 - 80 / least(id + 1, {size}))), ticks AS (
               SELECT tick, row_number() OVER (ORDER BY tick) AS number
               FROM (SELECT id AS tick FROM high UNION SELECT id + {size} FROM high)
               WHERE tick < (SELECT count(*) FROM a)
           ), tops AS (
               SELECT number, id, v FROM ticks JOIN high ON tick >= id AND tick < id + {size}
               QUALIFY row_number() OVER (PARTITION BY number ORDER BY v DESC, id) <= 10
           )
           SELECT id, v AS value FROM (FROM tops EXCEPT SELECT number + 1, id, v FROM tops)""",
        share=0,
    ),
    Workload(
        "max by key",
        (10_000, 100_000),
        "a",
        random_keys(500),
        "APPEND AS SELECT k AS id, max(v) AS value FROM a [ROWS {size}] GROUP BY k",
        changed(
            f"""SELECT k AS id, tick, max(max(v) FILTER (n > 0)) OVER w AS value FROM {MOVES} GROUP BY k, tick
                WINDOW w AS (PARTITION BY k ORDER BY tick RANGE {{size}} - 1 PRECEDING)"""
        ),
        share=0,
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
            missed = large / w2 < workload.share or small / large > TARGET_GROWTH
            line = (
                f"{workload.name:18} {workload.sizes[1]:9,} {large / 1e6:15.2f} {large / w2:12.3f} {small / large:5.2f}"
            )
            print(line + "  misses a target" * missed, flush=True)


if __name__ == "__main__":
    main()
