"""Shoplifting and a V-shaped price beside W2, with 100,000 live keys: the rate, and memory over ten times the feed."""

import argparse
import itertools
import statistics
import tempfile
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

from bench import trades
from bench.footprint import with_peak_memory
from tests.harness import Server

LIVE_KEYS, ROWS_PER_KEY = 100_000, 10
COLUMNS = {"n": "bigint", "tag": "integer", "place": "text", "price": "double precision", "ts": "timestamp"}
SHOPLIFTING = """
    SELECT s.n AS first, d.n AS last FROM reads s c d PARTITION BY tag
    WHERE s.place = 'shelf' AND c.place = 'till' AND d.place = 'exit'
    EVENT AND (FOLLOWS(s, d, '1 hour'), NOT PRECEDES(c, d, '1 hour'))
"""
PRICE_V = """
    SELECT tag, first, last, bottom FROM reads MATCH_RECOGNIZE (
        PARTITION BY tag ORDER BY ts MEASURES top.n AS first, LAST(down.price) AS bottom, LAST(up.n) AS last
        PATTERN (top down+ up+) WITHIN '2 hours'
        DEFINE down AS price < PREV(price), up AS price > PREV(price))
"""
_START, _MS_A_ROW = np.datetime64("2024-03-04T09:30:00.000"), 10
_V_ROWS = 2 * 3_600_000 // _MS_A_ROW
_CHECKED_KEYS = 20


def write_feed(path, rows):
    """Old keys keep giving way to new ones, so state that is not freed would show."""
    random, places = np.random.default_rng(5), pa.array(["shelf", "shelf", "till", "exit"])
    with path.open("wb") as file:
        for first in range(0, rows, 1_000_000):
            numbers = np.arange(first, min(rows, first + 1_000_000))
            reads = {
                "n": numbers,
                "tag": numbers // ROWS_PER_KEY + random.integers(LIVE_KEYS, size=len(numbers)),
                "place": places.take(random.integers(len(places), size=len(numbers))),
                "price": random.integers(1000, 2000, len(numbers)) / 4,
                "ts": _START + numbers * _MS_A_ROW,
            }
            pa.csv.write_csv(pa.table(reads), file, pa.csv.WriteOptions(include_header=False, quoting_style="none"))


def thefts(reads):
    return reads.query(
        "reads",
        """
        SELECT s.n, d.n FROM reads d JOIN reads s ON s.tag = d.tag AND s.n < d.n AND d.ts <= s.ts + INTERVAL 1 HOUR
        WHERE s.place = 'shelf' AND d.place = 'exit' AND NOT EXISTS (
            FROM reads c WHERE c.place = 'till' AND c.tag = d.tag AND c.n < d.n AND d.ts <= c.ts + INTERVAL 1 HOUR)
        """,
    ).fetchall()


def price_vs(reads):
    """This walks the rows in Python, so it takes only some of the keys."""
    some = reads.filter(f"tag % {_CHECKED_KEYS} = 0").order("tag, n").select("tag, n, price").fetchall()
    for _, own in itertools.groupby(some, key=lambda row: row[0]):
        (_, numbers, prices), top = zip(*own, strict=True), 0
        while top < len(prices):
            end, bottom = np.searchsorted(numbers, numbers[top] + _V_ROWS, "right"), top
            while bottom + 1 < end and prices[bottom + 1] < prices[bottom]:
                bottom += 1
            last = bottom
            while last + 1 < end and prices[last + 1] > prices[last]:
                last += 1
            if top < bottom < last:
                yield numbers[top], numbers[last]
            top = last + 1 if top < bottom < last else top + 1


WORKS = {
    "shoplifting": (SHOPLIFTING, thefts, "true", 1 / 8),
    "price V": (PRICE_V, price_vs, f"tag % {_CHECKED_KEYS} = 0", 1 / 20),
}


@contextmanager
def standing(query):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        sql.execute(f"CREATE STREAM reads ({', '.join(map(' '.join, COLUMNS.items()))} CQTIME)")
        sql.execute(f"CREATE ACTIVE TABLE found APPEND AS {query}")
        yield server, sql


def rate(name, feed, rows, check):
    query, expected, checked, _ = WORKS[name]
    with standing(query) as (server, sql):
        last_line = f"\\advance {_START + (rows + 2 * _V_ROWS) * _MS_A_ROW}\n".encode()
        seconds = trades.send_feed(server, feed, rows, last_line, "reads")
        if check:
            reads = duckdb.read_csv(str(feed), header=False, columns=COLUMNS)
            found = sorted(sql.execute(f"SELECT first, last FROM found WHERE {checked}"))
            assert found and found == sorted(expected(reads)), "the answer differs from the batch job's"
        return rows / seconds


def memory(name, feed, rows):
    """Return the state's size at the end, and the server's peak. Stored matches would fill DuckDB's cache."""
    counted = f"SELECT count(*) FROM ({WORKS[name][0]}) < VISIBLE '1 hour' ADVANCE '1 hour' >"
    with standing(counted) as (server, sql):
        _, peak = with_peak_memory(server, lambda: trades.send_feed(server, feed, rows, b"", "reads"))
        return float(sql.execute("SELECT sum(state_bytes) FROM tcq_operators").fetchone()[0]), peak


def run_w2(feed, rows):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        trades.create_trades(sql)
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {trades.W2.query}")
        return rows / trades.send_feed(server, feed, rows, trades.closing_heartbeat(rows, trades.W2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows = arguments.rows
    with tempfile.TemporaryDirectory() as folder:
        short, long, of_trades = (Path(folder) / name for name in ("short.csv", "long.csv", "trades.csv"))
        write_feed(short, rows)
        write_feed(long, 10 * rows)
        trades.write_feed(of_trades, 10_000_000)
        w2 = statistics.median(run_w2(of_trades, 10_000_000) for _ in range(arguments.runs))
        print(f"W2 takes {w2 / 1e6:.2f} million rows a second")
        for name, (*_, target) in WORKS.items():
            own = statistics.median(rate(name, short, rows, check=not turn) for turn in range(arguments.runs))
            verdict = ", which misses the target" * (own / w2 < target)
            print(f"{name}: {own / 1e6:.2f} million rows a second, {own / w2:.3f} of W2{verdict}")
            for feed, count in ((short, rows), (long, 10 * rows)):
                state, peak = memory(name, feed, count)
                print(f"  {count:10,} rows: state {state / 1e6:.0f} MB, peak {peak / 1e6:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
