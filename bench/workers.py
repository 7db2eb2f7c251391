"""The rate with two workers against one, and what the CPU time of each process lets one project for eight."""

import argparse
import itertools
import statistics
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bench import patterns, trades
from bench.nexmark import events
from bench.nexmark import run as nexmark
from bench.tpch.workload import Workload, queries
from tests.harness import Server, wait_until

KEYS, ROWS_PER_SECOND = 100_000, 200_000
TPCH_QUERY = 1
MOVED_ROWS = 3_000_000


class Run(NamedTuple):
    """The last three are CPU seconds. `answer` is a digest of the result."""

    answer: object
    seconds: float
    exchanged_bytes: int
    ingress: float
    runtime: float
    workers: list[float]


@contextmanager
def serving(workers):
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), "--workers", str(workers)) as server,
        server.connect() as sql,
    ):
        ready = "SELECT count(*) FROM tcq_workers WHERE state = 'ready'"
        wait_until(lambda: workers == 1 or sql.execute(ready).fetchone() == (workers,))
        yield server, sql


def measured(server, sql, work, digest):
    processes = [server.children["ingress"], server.children["runtime"], *server.workers]
    before, began = [sum(each.cpu_times()[:2]) for each in processes], time.perf_counter()
    work()
    seconds = time.perf_counter() - began
    ingress, runtime, *workers = (sum(each.cpu_times()[:2]) - own for each, own in zip(processes, before, strict=True))
    [(exchanged,)] = sql.execute("SELECT coalesce(sum(sent_bytes + received_bytes), 0) FROM tcq_workers")
    assert not sql.execute("SELECT * FROM tcq_errors").fetchall()
    return Run(sql.execute(digest).fetchone(), seconds, int(exchanged), ingress, runtime, workers)


def write_trades(path, rows, draw):
    """Prices are quarters, so that their sums are exact in any order."""
    random, options = np.random.default_rng(1), pa.csv.WriteOptions(include_header=False, quoting_style="none")
    symbols = pa.array([f"{number:05}" for number in range(KEYS)])
    with path.open("wb") as file:
        for first in range(0, rows, 1_000_000):
            numbers = np.arange(first, min(rows, first + 1_000_000))
            columns = {
                "symbol": symbols.take(draw(random, len(numbers))),
                "price": random.integers(40, 2000, len(numbers)) / 4,
                "volume": random.integers(1, 10_001, len(numbers)),
                "qtime": np.datetime64("2024-03-04T09:30:00.000") + numbers * 1000 // ROWS_PER_SECOND,
            }
            pa.csv.write_csv(pa.table(columns), file, options)


def uniform(random, count):
    return random.integers(KEYS, size=count)


def zipf(random, count):
    weights = 1 / np.arange(1, KEYS + 1)
    return random.choice(KEYS, count, p=weights / weights.sum())


def w2(feed, rows, workers):
    with serving(workers) as (server, sql):
        trades.create_trades(sql)
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {trades.W2.query}")
        send = partial(trades.send_feed, server, feed, rows, b"")
        return measured(server, sql, send, "SELECT count(*), sum(n), sum(value::numeric(20, 6)) FROM results")


def price_v(feed, rows, workers):
    with serving(workers) as (server, sql):
        sql.execute(f"CREATE STREAM reads ({', '.join(map(' '.join, patterns.COLUMNS.items()))} CQTIME)")
        sql.execute(f"CREATE ACTIVE TABLE found APPEND AS {patterns.PRICE_V}")
        send = partial(trades.send_feed, server, feed, rows, b"", "reads")
        return measured(server, sql, send, "SELECT count(*), sum(first), sum(last), sum(bottom) FROM found")


def q5(folder, rows, workers):
    with serving(workers) as (server, sql):
        work = partial(nexmark.run, server, folder, rows, ["q5"])
        return measured(server, sql, work, "SELECT count(*), sum(auction), sum(bids) FROM q5")


def tpch(folder, scale, workers):
    """The view is filled, which is one large change."""
    with serving(workers) as (server, sql):
        workload, query = Workload(sql, scale, folder), queries(scale)[TPCH_QUERY]
        fill = partial(sql.execute, f"CREATE MATERIALIZED VIEW answer AS {query}")
        run = measured(server, sql, fill, "SELECT count(*) FROM answer")
        workload.check("answer", query)
        return run


def compare(name, run, runs):
    """A round waits for the runtime and then for its busiest worker, so their times add up."""
    pairs, eight = [(run(1), run(2)) for _ in range(runs)], run(8)
    assert len({each.answer for each in (eight, *(each for pair in pairs for each in pair))}) == 1
    one, two = (statistics.median(each.seconds for each in own) for own in zip(*pairs, strict=True))
    alone, busiest = statistics.median(each.runtime for each, _ in pairs), max(eight.workers)
    print(f"{name}: {one:.2f} s with one worker and {two:.2f} s with two, {one / two:.2f} times the rate (target 1.6)")
    print(
        f"  CPU seconds: the runtime {alone:.2f} alone; with eight, the runtime {eight.runtime:.2f}, ingress "
        f"{eight.ingress:.2f}, the workers {sum(eight.workers):.2f} and the busiest {busiest:.2f}; "
        f"{eight.exchanged_bytes / 10**6:.0f} MB exchanged"
    )
    projected = alone / (eight.runtime + busiest)
    print(f"  projected for eight cores: {projected:.1f} times (target 6); at most {alone / eight.runtime:.1f} for any")


def skew(feed, rows, workers):
    """The feed is sent twice, to one query under two dates. The first time lets the partitions settle."""
    with serving(workers) as (server, sql):
        trades.create_trades(sql)
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {trades.W2.query}")
        trades.send_feed(server, feed, rows, b"")
        feed.write_bytes(feed.read_bytes().replace(b"2024-03-04 09:3", b"2024-03-04 09:4"))
        spent = measured(server, sql, partial(trades.send_feed, server, feed, rows, b""), "SELECT 1").workers
        [(moves,)] = sql.execute("SELECT sum(moves) FROM tcq_workers")
    ratio = max(spent) / statistics.mean(spent)
    print(
        f"Zipf keys on {workers} workers: the busiest has {ratio:.2f} times the mean (target 1.3), after {moves} moves"
    )


def move(feed, rows):
    """A stream's rows stay in a join's window, and half of that leaves a worker while single rows keep coming."""
    with serving(2) as (server, sql):
        trades.create_trades(sql)
        sql.execute("CREATE STREAM probes (symbol varchar(5), qtime timestamp CQTIME)")
        sql.execute("""
            CREATE ACTIVE TABLE pairs APPEND AS
            SELECT symbol, price, volume FROM probes < NOW > JOIN trades < VISIBLE '1 day' > USING (symbol)""")
        sql.execute("ADVANCE STREAM probes TO '2024-03-04 10:00'")
        trades.send_feed(server, feed, rows, b"\\advance 2024-03-04 12:00\n")
        waits, keys = [], itertools.count()

        def probe():
            began = time.perf_counter()
            values = ", ".join(f"('{next(keys):05}', '2024-03-04 11:00')" for _ in range(32))
            sql.execute(f"INSERT INTO probes VALUES {values}; SELECT count(*) FROM pairs")
            waits.append(time.perf_counter() - began)

        for _ in range(20):
            probe()
        [(size,)], usual = sql.execute("SELECT state_bytes FROM tcq_workers WHERE worker = 1"), statistics.median(waits)
        waits.clear()
        sql.execute("ALTER SYSTEM SET workers = 1")
        while sql.execute("SELECT 1 FROM tcq_workers WHERE worker = 1").fetchone():
            probe()
    print(
        f"while {size / 10**6:.0f} MB move, an answer takes at most {max(waits):.2f} s (target 1), "
        f"where it takes {usual:.2f} s otherwise"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--scale", type=float, default=0.5, help="of TPC-H")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=["w2", "pattern", "q5", "tpch", "skew", "move"])
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), flags.rows
        feed = folder / "feed"
        if "w2" in flags.only:
            write_trades(feed, rows, uniform)
            compare(f"W2 with {KEYS:,} keys", partial(w2, feed, rows), flags.runs)
        if "pattern" in flags.only:
            patterns.write_feed(feed, rows // 3)
            compare("price V", partial(price_v, feed, rows // 3), flags.runs)
        if "q5" in flags.only:
            compare("NEXMark q5", partial(q5, folder, events.write_events(folder, rows // 3)), flags.runs)
        if "tpch" in flags.only:
            compare(f"TPC-H Q{TPCH_QUERY}", partial(tpch, folder, flags.scale), flags.runs)
        if "skew" in flags.only:
            write_trades(feed, rows, zipf)
            skew(feed, rows, 4)
        if "move" in flags.only:
            write_trades(feed, MOVED_ROWS, uniform)
            move(feed, MOVED_ROWS)


if __name__ == "__main__":
    main()
