"""W1, W2 and W4 on an archived stream, live and replayed. Then recovery after a kill, and the disk under retention."""

import argparse
import re
import statistics
import tempfile
import time
from pathlib import Path

from bench import trades
from bench.trades import W2
from tests.harness import Server

TARGET = 0.8


def run_once(workload, feed, rows, ours, theirs):
    """Return the seconds of the live feed, of its replay, and of DuckDB's batch job."""
    batch = trades.run_batch(workload, feed, theirs)
    from_the_start = workload.query.replace(" >", f" START AT '2024-03-04 09:30:{workload.advance:02}' >")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        trades.create_trades(sql, "TYPE ARCHIVED")
        sql.execute(f"CREATE ACTIVE TABLE live APPEND AS {workload.query}")
        live = trades.send_feed(server, feed, rows, trades.closing_heartbeat(rows, workload))
        began = time.perf_counter()
        sql.execute(f"CREATE ACTIVE TABLE replayed APPEND AS {from_the_start}")
        replay = time.perf_counter() - began
        for table in ("live", "replayed"):
            trades.export(sql, table, ours)
            trades.check_same(ours, theirs)
    return live, replay, batch


def after_a_kill(feed, rows, options):
    """Return the seconds that recovery took, the rows that it replayed, and the data folder's megabytes."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        with server.connect() as sql:
            trades.create_trades(sql, f"TYPE ARCHIVED {options}")
            sql.execute(f"CREATE ACTIVE TABLE live APPEND {options} AS {W2.query}")
            sql.execute("CREATE MATERIALIZED VIEW totals AS SELECT symbol, count(*) AS n FROM trades GROUP BY symbol")
        trades.send_feed(server, feed, rows, b"")
        size = sum(path.stat().st_size for path in server.data.rglob("*"))
        server.kill()
        server.start()
        with server.connect() as sql:
            sql.execute("INSERT INTO trades VALUES ('S000', 1, 1, '2024-03-04 12:00')")
            assert sql.execute("SELECT sum(n) FROM totals").fetchone() == (rows + 1,)
        seconds, replayed = re.findall(r"recovered in (\S+) s, after replaying (\d+)", server.log.read_text())[-1]
    return float(seconds), int(replayed), size / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows = arguments.rows
    with tempfile.TemporaryDirectory() as folder:
        feed, ours, theirs = (Path(folder) / name for name in ("feed.csv", "ours.csv", "theirs.csv"))
        trades.write_feed(feed, rows)
        print(f"{rows:,} rows; million rows a second, the median of {arguments.runs} runs")
        print("workload   live  duckdb  ratio  replay  times live")
        for workload in (trades.W1, W2, trades.W4):
            times = [run_once(workload, feed, rows, ours, theirs) for _ in range(arguments.runs)]
            live, replay, batch = (rows / statistics.median(each) / 1e6 for each in zip(*times, strict=True))
            note = f"  below the target of {TARGET}" * (live / batch < TARGET) + "  replay is slower" * (replay < live)
            figures = f"{live:5.2f}  {batch:6.2f}  {live / batch:5.2f}  {replay:6.2f}  {replay / live:10.2f}"
            print(f"{workload.name:8}  {figures}{note}", flush=True)
        print("rows        retention  recovery s  replayed  folder MB")
        for count in (rows * 3 // 10, rows * 3):
            trades.write_feed(feed, count)
            for retention in ("", "1 minute"):
                seconds, replayed, size = after_a_kill(
                    feed, count, f"WITH (retention = '{retention}')" * bool(retention)
                )
                print(f"{count:<11,} {retention or 'none':9}  {seconds:10.2f}  {replayed:8,}  {size:9.0f}", flush=True)


if __name__ == "__main__":
    main()
