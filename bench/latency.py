"""From writing the row that closes a window of 100 groups until FETCH returns, in bare DuckDB calls over it."""

import argparse
import multiprocessing
import socket
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from bench import trades
from tests.harness import Server

GROUPS, ROWS_PER_GROUP = 100, 10
_TARGETS = {50: 1, 99: 3}
_WARM_UP = 20
_PAUSE = 0.01
_SELECTED = "symbol, sum(price * volume) / sum(volume) AS value, count(*) AS n"
_START = np.datetime64("2024-03-04T09:30:00")


def window_rows(random):
    count = GROUPS * ROWS_PER_GROUP
    symbols = trades.SYMBOLS[np.arange(count) % GROUPS]
    return pa.table(
        {"symbol": symbols, "price": random.integers(100, 9999, count) / 4, "volume": random.integers(1, 99, count)}
    )


def bare_call(database, rows):
    began = time.perf_counter()
    database.register("held", rows)
    answer = database.execute(f"SELECT {_SELECTED} FROM held GROUP BY symbol").fetchall()
    return time.perf_counter() - began, answer


def measure(server, windows, stream):
    """Return the latencies, and the times of the bare calls, which are taken in between."""
    random, latencies, units = np.random.default_rng(3), [], []
    with server.connect() as sql, duckdb.connect() as database, server.dial("ingress") as feed:
        sql.execute(f"CREATE STREAM {stream} ({', '.join(map(' '.join, trades.COLUMNS.items()))} CQTIME)")
        window = f"{stream} < VISIBLE '1 s' ADVANCE '2 s' >"
        sql.execute(f"DECLARE c CURSOR WITH HOLD FOR SELECT {_SELECTED} FROM {window} GROUP BY symbol")
        feed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        feed.sendall(f"{stream}\n".encode())
        answers = feed.makefile()
        for number in range(windows + _WARM_UP):
            rows, second = window_rows(random), _START + 2 * number + 1
            lines = "".join(
                f"{symbol},{price},{volume},{second}\n"
                for symbol, price, volume in zip(*rows.to_pydict().values(), strict=True)
            )
            feed.sendall(f"{lines}\\sync\n".encode())
            assert answers.readline().startswith("OK ")
            unit, expected = bare_call(database, rows)
            time.sleep(_PAUSE * 2 * random.random())
            closing, began = f"S000,1,1,{second + 1}\n".encode(), time.perf_counter()
            feed.sendall(closing)
            answer = sql.execute(f"FETCH {GROUPS} FROM c").fetchall()
            latencies.append(time.perf_counter() - began)
            units.append(unit)
            assert sorted(answer) == sorted(expected), "the answer differs from DuckDB's"
    return np.array(latencies[_WARM_UP:]), np.array(units[_WARM_UP:])


def send_steadily(port, path, bytes_a_second, stop):
    with socket.create_connection(("127.0.0.1", port)) as feed, path.open("rb") as file:
        feed.sendall(b"trades\n")
        began, sent = time.monotonic(), 0
        while not stop.wait(_PAUSE):
            due = int((time.monotonic() - began) * bytes_a_second) - sent
            part = file.read(max(due, 0)) + file.readline()
            assert part, "the feed is too short"
            feed.sendall(part)
            sent += len(part)


def start_w2(server):
    with server.connect() as sql:
        trades.create_trades(sql)
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {trades.W2.query}")


def report(name, latencies, unit):
    figures = {share: np.percentile(latencies, share) for share in _TARGETS}
    note = "".join(
        f"  p{share} is over the target of {_TARGETS[share]}"
        for share, each in figures.items()
        if each > _TARGETS[share] * unit
    )
    print(
        f"{name:26}" + "".join(f"  {1000 * each:6.2f}  {each / unit:5.2f}" for each in figures.values()) + note,
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--windows", type=int, default=400)
    arguments = parser.parse_args()
    rows = arguments.rows
    with tempfile.TemporaryDirectory() as folder:
        trades.write_feed(feed := Path(folder) / "feed.csv", 2 * rows)
        with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server:
            start_w2(server)
            full = 2 * rows / trades.send_feed(server, feed, 2 * rows, b"")
        with Server(Path(folder)) as server:
            start_w2(server)
            idle, units = measure(server, arguments.windows, "idle")
            stop, rate = multiprocessing.Event(), feed.stat().st_size / (2 * rows) * full / 10
            sender = multiprocessing.Process(target=send_steadily, args=(server.ports["ingress"], feed, rate, stop))
            sender.start()
            try:
                loaded, _ = measure(server, arguments.windows, "loaded")
            finally:
                stop.set()
                sender.join()
            assert sender.exitcode == 0
    print(
        f"{arguments.windows} windows; a bare call takes {1000 * (unit := np.median(units)):.2f} ms on the idle machine"
    )
    print(f"{'load':26}  p50 ms  calls  p99 ms  calls")
    report("none", idle, unit)
    report(f"W2 at {full / 10:,.0f} rows/s", loaded, unit)


if __name__ == "__main__":
    main()
