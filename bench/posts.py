"""POST against the ingress port: small bodies on connections that are kept alive, and a large one, also as gzip."""

import argparse
import gzip
import json
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import trades
from tests.harness import Server

SMALL = {
    "json": b'{"symbol": "S001", "price": 1.5, "volume": 10, "qtime": "2024-03-04 09:30:00"}\n',
    "csv": b"S001,1.5,10,2024-03-04 09:30:00\n",
}


def head(length):
    return b"POST /feeds/trades HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length


def read_totals(answers):
    """The body of an answer is one line."""
    while answers.readline().strip():
        pass
    return json.loads(answers.readline())


def post_file(server, path, rows):
    with server.dial("http") as link, link.makefile("rb") as answers, path.open("rb") as file:
        began = time.perf_counter()
        link.sendall(head(path.stat().st_size))
        link.sendfile(file)
        assert read_totals(answers)["accepted"] == rows
        return time.perf_counter() - began


def post_rows(server, row, seconds):
    """Return how many were answered in that time, one after another."""
    with server.dial("http") as link, link.makefile("rb") as answers:
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            link.sendall(head(len(row)) + row)
            count += read_totals(answers)["accepted"]
        return count


def sync_rows(server, row, seconds):
    """The same on the ingress port, where a connection is one feed, and asks for its totals after each row."""
    with server.dial("ingress") as link, link.makefile("rb") as answers:
        link.sendall(b"COPY trades FROM STDIN (FORMAT %b)\n" % (b"json" if row is SMALL["json"] else b"csv"))
        count, end = 0, time.perf_counter() + seconds
        while time.perf_counter() < end:
            link.sendall(row + b"\\sync\n")
            count += answers.readline().startswith(b"OK")
        return count


def measure_bulk(server, sql, folder, rows, runs):
    trades.write_feed(plain := folder / "feed.csv", rows)
    with plain.open("rb") as source, gzip.open(folder / "feed.csv.gz", "wb", compresslevel=1) as compressed:
        shutil.copyfileobj(source, compressed)
    ways = {
        "ingress port": partial(trades.send_feed, server, plain, rows, b""),
        "POST": partial(post_file, server, plain, rows),
        "POST of gzip": partial(post_file, server, folder / "feed.csv.gz", rows),
    }
    times = {name: [] for name in ways}
    for _ in range(runs):
        for name, send in ways.items():
            sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {trades.W2.query}")
            times[name].append(send())
            sql.execute("DROP TABLE results")
            sql.execute("TRUNCATE trades")
    print(f"W2 on {rows:,} rows; the median of {runs} runs taken in turns\nway           M rows/s  of the port")
    rates = {name: rows / statistics.median(each) / 1e6 for name, each in times.items()}
    for name, rate in rates.items():
        print(f"{name:12}  {rate:8.2f}  {rate / rates['ingress port']:11.2f}")


def measure_small(server, seconds):
    def rate(send, row, clients):
        with ThreadPoolExecutor(clients) as pool:
            return sum(pool.map(lambda _: send(server, row, seconds), range(clients))) / seconds

    print("one row at a time, each waiting for its answer\nformat  clients  POSTs/s  of the port")
    for name, row in SMALL.items():
        for clients in (1, 16):
            posts, syncs = rate(post_rows, row, clients), rate(sync_rows, row, clients)
            print(f"{name:6}  {clients:7}  {posts:7,.0f}  {posts / syncs:11.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, Server(Path(name)) as server, server.connect() as sql:
        trades.create_trades(sql)
        # The first request loads the web library.
        post_rows(server, SMALL["csv"], 0.1)
        measure_small(server, arguments.seconds)
        sql.execute("TRUNCATE trades")
        print()
        measure_bulk(server, sql, Path(name), arguments.rows, arguments.runs)


if __name__ == "__main__":
    main()
