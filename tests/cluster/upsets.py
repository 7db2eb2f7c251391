"""A feed goes on while a Ray cluster loses a node, has one paused, and gains one. It runs only under the guard.

It fails unless every row and every answer is right, and writes down how long answers stopped each time.
"""

import json
import os
import socket
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from tests.cluster.ray_cluster import RayCluster
from tests.harness import Server, have_ended, wait_until

KEYS, ROWS_A_TICK, PATIENCE = 40, 2000, 300
SCHEMA = """
    CREATE STREAM s (k int, n bigint, ts timestamp CQTIME) TYPE ARCHIVED;
    CREATE ACTIVE TABLE totals APPEND AS
        SELECT k, count(*) AS taken, sum(twice(n)) AS total, extract(epoch FROM wtime(*))::bigint AS tick
        FROM s < VISIBLE '1 hour' ADVANCE '1 second' > GROUP BY k
"""
FUNCTIONS = """
import pyarrow.compute as pc
import tailrace

@tailrace.function("bigint", returns="bigint")
def twice(numbers):
    return pc.multiply(numbers, 2)
"""


class Feed:
    """Row n has the key n % KEYS, and each second of the stream has ROWS_A_TICK rows."""

    def __init__(self, server):
        self.seconds, self._is_over = 0, threading.Event()
        self._sending = ThreadPoolExecutor(1).submit(self._send, server)

    def finish(self):
        self._is_over.set()
        return self._sending.result()

    def _send(self, server):
        with server.dial("ingress") as feed, feed.makefile() as answer:
            feed.sendall(b"COPY s FROM STDIN (TIME_FORMAT 'epoch')\n")
            while not self._is_over.wait(0.25):
                numbers = range(self.seconds * ROWS_A_TICK, (self.seconds + 1) * ROWS_A_TICK)
                feed.sendall("".join(f"{n % KEYS},{n},{self.seconds}\n" for n in numbers).encode())
                self.seconds += 1
            feed.shutdown(socket.SHUT_WR)
            return answer.read()


def workers(sql):
    """Return the process of each node's worker, of those that have partitions."""
    rows = sql.execute("SELECT node, pid FROM tcq_workers WHERE state = 'ready' AND partitions > 0").fetchall()
    return dict(rows) if len(dict(rows)) == len(rows) else {}


def seconds_until_answers(sql, feed):
    """The tick that it waits for needs rows that have not been sent yet."""
    began, tick = time.monotonic(), feed.seconds + 2
    wait_until(lambda: sql.execute("SELECT max(tick) >= %s FROM totals", [tick]).fetchone()[0], PATIENCE)
    return time.monotonic() - began


def upset(cluster, server, sql, feed, home):
    def await_workers(*nodes):
        return wait_until(lambda: (found := workers(sql)).keys() == set(nodes) and found, PATIENCE)

    paused = psutil.Process(await_workers("head", "killed", "paused")["paused"])
    waits = {"nothing happens": seconds_until_answers(sql, feed)}

    cluster.kill("killed")
    waits["a node is killed"] = seconds_until_answers(sql, feed)

    cluster.pause("paused")
    waits["a node is paused"] = seconds_until_answers(sql, feed)
    assert workers(sql).keys() == {"head"}
    cluster.resume("paused")
    waits["it is resumed"] = seconds_until_answers(sql, feed)
    wait_until(lambda: have_ended([paused]), PATIENCE)

    (home / "old/tailrace").mkdir(parents=True)
    (home / "old/tailrace/__init__.py").write_text('__version__ = "0.0.1"')
    cluster.add("old", PYTHONPATH=str(home / "old"))
    cluster.add("added")
    waits["a node is added"] = seconds_until_answers(sql, feed)
    wait_until(lambda: "node old has Tailrace 0.0.1, and the server has" in server.log.read_text(), PATIENCE)
    await_workers("head", "paused", "added")
    seconds_until_answers(sql, feed)
    return waits


def check_answers(sql, seconds):
    count = seconds * ROWS_A_TICK
    assert sql.execute("SELECT count(*), count(DISTINCT n), max(n) FROM s").fetchone() == (count, count, count - 1)
    expected, totals = [], Counter()
    for tick in range(1, seconds):
        for n in range((tick - 1) * ROWS_A_TICK, tick * ROWS_A_TICK):
            totals[n % KEYS] += 2 * n
        expected += [(tick, key, tick * ROWS_A_TICK // KEYS, totals[key]) for key in range(KEYS)]
    assert sql.execute("SELECT tick, k, taken, total FROM totals ORDER BY 1, 2").fetchall() == expected
    assert sql.execute("SELECT * FROM tcq_errors").fetchall() == []


def main():
    home = Path.home()
    (functions := home / "mine.py").write_text(FUNCTIONS)
    with RayCluster() as cluster:
        cluster.add("killed")
        cluster.add("paused")
        with Server(home, "--ray", cluster.address, "--functions", str(functions)) as server, server.connect() as sql:
            # The nodes share this disk, but must not need to.
            functions.unlink()
            sql.execute(SCHEMA)
            feed = Feed(server)
            try:
                waits = upset(cluster, server, sql, feed, home)
            finally:
                answer = feed.finish()
                print(server.log.read_text(), file=sys.stderr)
            assert answer.startswith(f"OK accepted={feed.seconds * ROWS_A_TICK} "), answer
            check_answers(sql, feed.seconds)
            assert "Traceback" not in server.log.read_text()

            actors = [psutil.Process(pid) for pid in workers(sql).values()]
            assert len(list(home.glob("tailrace-worker-*"))) == len(actors) == 3
            server.process.kill()
            wait_until(lambda: all(have_ended([each]) for each in actors) and not any(home.glob("tailrace-worker-*")))
    Path(sys.argv[1]).write_text(json.dumps(waits))


if __name__ == "__main__":
    main()
    # Ray's own cleaning up would look for the processes that we have killed.
    os._exit(0)
