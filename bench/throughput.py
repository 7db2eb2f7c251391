"""W1, W2 and W4 from the ingress port into an active table, beside DuckDB's batch job on the same file.

Then W2 with exact prices, beside W2 with doubles.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from bench import trades
from tests.harness import Server

TARGET = 2
PRICE_TARGETS = {"double precision": 1, "numeric(12, 2)": 0.8, "numeric": 0.5}


def run_tailrace(workload, feed, rows, output, price="double precision"):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        trades.create_trades(sql, price=price)
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {workload.query}")
        seconds = trades.send_feed(server, feed, rows, trades.closing_heartbeat(rows, workload))
        trades.export(sql, "results", output)
    return seconds


def compare_prices(feed, rows, runs, ours, theirs):
    trades.run_batch(trades.W2, feed, theirs)
    times = {price: [] for price in PRICE_TARGETS}
    for _ in range(runs):
        for price, seconds in times.items():
            seconds.append(run_tailrace(trades.W2, feed, rows, ours, price))
            trades.check_same(ours, theirs)
    print("W2's prices       tailrace  of doubles")
    for price, target in PRICE_TARGETS.items():
        seconds = statistics.median(times[price])
        share = statistics.median(times["double precision"]) / seconds
        print(
            f"{price:16}  {rows / seconds / 1e6:8.2f}  {share:10.2f}"
            + f"  below the target of {target}" * (share < target)
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows = arguments.rows
    print(f"{rows:,} rows; million rows a second, the median of {arguments.runs} runs taken in turns")
    print("workload  tailrace  duckdb  ratio  rows checked")
    with tempfile.TemporaryDirectory() as folder:
        feed, ours, theirs = (Path(folder) / name for name in ("feed.csv", "ours.csv", "theirs.csv"))
        trades.write_feed(feed, rows)
        for workload in (trades.W1, trades.W2, trades.W4):
            times = []
            for _ in range(arguments.runs):
                times.append((run_tailrace(workload, feed, rows, ours), trades.run_batch(workload, feed, theirs)))
                checked = trades.check_same(ours, theirs)
            tailrace, batch = (rows / statistics.median(each) / 1e6 for each in zip(*times, strict=True))
            note = f"  below the target of {TARGET}" * (tailrace / batch < TARGET)
            print(
                f"{workload.name:8}  {tailrace:8.2f}  {batch:6.2f}  {tailrace / batch:5.2f}  {checked:12,}{note}",
                flush=True,
            )
        compare_prices(feed, rows, arguments.runs, ours, theirs)


if __name__ == "__main__":
    main()
