"""W2 on dirty, disordered and JSON feeds, and SELECT * through the egress port, against W2 on clean CSV."""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb

from bench import trades
from tests.harness import Server

W2 = trades.W2
TARGETS = {"clean": 1, "dirty": 0.5, "disordered": 0.5, "json": 0.2, "egress": 0.25}
FAULTS = ["S001,n/a,1,2024-03-04 09:30:00", "S001,1.5,1", "S001,1.5,1,2024-03-04 25:61:00", "S001,1.5,1.5,2024-03-04"]


def write_variants(folder, rows):
    """All hold the clean feed's rows. The dirty one has one more in each thousand."""
    trades.write_feed(folder / "clean", rows)
    lines = f"read_csv('{folder / 'clean'}', header = false, delim = '|', columns = {{line: 'text'}})"
    fault = f"if(n % 1000 = 999, chr(10) || {FAULTS}[n // 1000 % {len(FAULTS)} + 1], '')"
    delay = f"if(hash(n) % 10 = 0, hash(-n) % {trades.ROWS_PER_SECOND}, 0)"
    with duckdb.connect() as batch:
        batch.execute("SET enable_progress_bar = false")
        batch.execute(f"CREATE TABLE feed AS SELECT row_number() OVER () - 1 AS n, line FROM {lines}")
        for name, query in (
            ("dirty", f"line || {fault} FROM feed ORDER BY n"),
            ("disordered", f"line FROM feed ORDER BY n + {delay}"),
        ):
            batch.execute(
                f"COPY (SELECT {query}) TO '{folder / name}' (FORMAT csv, HEADER false, QUOTE '', DELIMITER '|')"
            )
        typed = f"read_csv('{folder / 'clean'}', header = false, columns = {trades.COLUMNS})"
        batch.execute(f"COPY (FROM {typed}) TO '{folder / 'json'}' (FORMAT json)")


def run_w2(folder, name, rows):
    with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server, server.connect() as sql:
        trades.create_trades(sql)
        if name == "disordered":
            sql.execute("ALTER STREAM trades SET SLACK '2 s'")
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {W2.query}")
        first_line = "COPY trades FROM STDIN (FORMAT json)" if name == "json" else "trades"
        seconds = trades.send_feed(server, folder / name, rows, trades.closing_heartbeat(rows, W2), first_line)
        assert sql.execute("SELECT rejected FROM tcq_streams").fetchone() == (rows // 1000 * (name == "dirty"),)
        trades.export(sql, "results", folder / "ours")
    trades.check_same(folder / "ours", folder / "theirs")
    return seconds


def run_egress(folder, rows):
    """From the first byte sent until the last row has been read back."""

    def read_back(reader):
        with (folder / "echoed").open("wb") as file:
            while data := reader.recv(4 << 20):
                file.write(data)

    with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server, server.connect() as sql:
        trades.create_trades(sql)
        with server.dial("egress") as reader, ThreadPoolExecutor(1) as pool:
            reader.sendall(f"SELECT * FROM trades LIMIT {rows}\n".encode())
            assert reader.recv(100).endswith(b"qtime\n")
            began, reading = time.perf_counter(), pool.submit(read_back, reader)
            trades.send_feed(server, folder / "clean", rows, b"")
            reading.result()
            seconds = time.perf_counter() - began
    assert digest(folder / "echoed") == digest(folder / "clean")
    return seconds


def digest(path):
    rows = f"read_csv('{path}', header = false, columns = {trades.COLUMNS})"
    return duckdb.sql(f"SELECT count(*), sum(hash(t)) FROM {rows} AS t").fetchall()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows, times = arguments.rows, {name: [] for name in TARGETS}
    with tempfile.TemporaryDirectory() as name:
        write_variants(folder := Path(name), rows)
        trades.run_batch(W2, folder / "clean", folder / "theirs")
        for _ in range(arguments.runs):
            for name in TARGETS:
                times[name].append(run_egress(folder, rows) if name == "egress" else run_w2(folder, name, rows))
    print(f"{rows:,} rows; the median of {arguments.runs} runs taken in turns\nfeed        M rows/s  of clean")
    rates = {name: rows / statistics.median(each) / 1e6 for name, each in times.items()}
    for name, rate in rates.items():
        share = rate / rates["clean"]
        print(
            f"{name:10}  {rate:8.2f}  {share:8.2f}" + f"  below the target of {TARGETS[name]}" * (share < TARGETS[name])
        )


if __name__ == "__main__":
    main()
