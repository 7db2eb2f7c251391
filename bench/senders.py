"""Many devices that each send a few JSON rows a second into an archived stream: CPU for a row, in bare DuckDB calls."""

import argparse
import contextlib
import json
import socket
import tempfile
import time
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import psutil

from bench.latency import bare_call, window_rows
from tests.harness import Server

TARGET = 0.2
_MOST_BEHIND = 1.0
_WARM_UP_SECONDS = 2
_START = np.datetime64("2024-03-04T09:30:00.000000")
_CREATE = """
    CREATE STREAM readings (device text, value integer, detail jsonb, ts timestamp CQTIME SLACK '5 s')
    TYPE ARCHIVED {};
    CREATE ACTIVE TABLE totals APPEND AS SELECT device, window_end() AS t, sum(value) AS total, count(*) AS n
    FROM readings < VISIBLE '1 s' ADVANCE '1 s' > GROUP BY device
"""


def readings(devices, rate, seconds):
    """Return all rows in the order in which they are due. The devices take turns, evenly spaced."""
    return [
        {
            "device": f"d{number % devices}",
            "value": number * 7919 % 1000,
            "detail": {"battery": number % 100, "rssi": -(number % 90), "tags": ["roof", f"v{number % 7}"]},
            "ts": str(_START + number * 10**6 // (devices * rate)),
        }
        for number in range(devices * rate * seconds)
    ]


def cpu_seconds(server):
    return sum(sum(each.cpu_times()[:2]) for each in (psutil.Process(server.process.pid), *server.children.values()))


def send_paced(feeds, lines, rate):
    """Return how long after the last row was due every device had its totals, and those totals."""
    began = time.monotonic()
    for number, line in enumerate(lines):
        if (early := began + number / (len(feeds) * rate) - time.monotonic()) > 0:
            time.sleep(early)
        feeds[number % len(feeds)].sendall(line)
    for feed in feeds:
        feed.sendall(b"\\sync\n")
    totals, asked = [], 1 + b"".join(lines[:: len(feeds)]).count(b"\\sync")
    for feed in feeds:
        with feed.makefile() as answers:
            totals.append([answers.readline() for _ in range(asked)][-1])
    return time.monotonic() - began - len(lines) / (len(feeds) * rate), totals


def check(sql, rows):
    stored = sql.execute("SELECT device, value, detail, ts FROM readings ORDER BY ts").fetchall()
    assert stored == [(r["device"], r["value"], r["detail"], np.datetime64(r["ts"]).item()) for r in rows]
    sql.execute("ADVANCE STREAM readings TO '2024-03-05'")
    totals, counts = Counter(), Counter()
    for row in rows:
        key = row["device"], (np.datetime64(row["ts"], "s") + 1).item()
        totals[key] += row["value"]
        counts[key] += 1
    expected = [(*key, totals[key], counts[key]) for key in counts]
    assert sorted(sql.execute("SELECT device, t, total, n FROM totals").fetchall()) == sorted(expected)


def measure(devices, rate, seconds, policy, careful):
    """Return the server's CPU seconds for a row, and the seconds by which it ended behind."""
    rows = readings(devices, rate, _WARM_UP_SECONDS + seconds)
    lines = [json.dumps(row).encode() + b"\n" + b"\\sync\n" * careful for row in rows]
    warm = devices * rate * _WARM_UP_SECONDS
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Server(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        sql = stack.enter_context(server.connect())
        sql.execute(_CREATE.format(f"ON OVERLOAD {policy}"))
        feeds = [stack.enter_context(server.dial("ingress")) for _ in range(devices)]
        for number, feed in enumerate(feeds):
            feed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            producer = f", PRODUCER 'd{number}'" * careful
            feed.sendall(f"COPY readings FROM STDIN (FORMAT json{producer})\n".encode())
        send_paced(feeds, [], rate)
        send_paced(feeds, lines[:warm], rate)
        before = cpu_seconds(server)
        behind, totals = send_paced(feeds, lines[warm:], rate)
        cpu = cpu_seconds(server) - before
        assert set(totals) == {f"OK accepted={len(rows) // devices} rejected=0 late=0 duplicate=0 shed=0\n"}, totals
        check(sql, rows)
    return cpu / (len(rows) - warm), behind


def bare_calls():
    rows = window_rows(np.random.default_rng(3))
    with duckdb.connect() as database:
        return [bare_call(database, rows)[0] for _ in range(200)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=500)
    parser.add_argument("--rate", type=int, default=4, help="each device's rows a second")
    parser.add_argument("--seconds", type=int, default=10)
    parser.add_argument("--policy", default="BLOCK")
    parser.add_argument("--careful", action="store_true", help="each device is a producer, and syncs after each row")
    arguments = parser.parse_args()
    calls = bare_calls()
    cpu, behind = measure(**vars(arguments))
    call = float(np.median(calls + bare_calls()))
    print(f"{arguments.devices} devices, {arguments.rate} rows a second each; a bare call takes {1000 * call:.2f} ms")
    note = f"  over the target of {TARGET}" * (cpu > TARGET * call) + "  it falls behind" * (behind > _MOST_BEHIND)
    print(f"CPU for a row: {1e6 * cpu:.0f} us, {cpu / call:.3f} calls; done {behind:.2f} s after the last row{note}")


if __name__ == "__main__":
    main()
