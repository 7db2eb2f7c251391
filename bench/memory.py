"""Greedy one-time queries beside an active table, and a table with ten million text keys."""

import argparse
import hashlib
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psycopg

from bench.footprint import cpu_seconds, processes_of
from tailrace.ipc.budget import divide
from tailrace.model.sizes import parse_size
from tests.harness import Server

JOINED = "SELECT k, string_agg(t::text, ',' ORDER BY t) FROM s GROUP BY k LIMIT 1"
REPEATED = "SELECT max(length(md5(repeat(g::text, 1000000)))) FROM generate_series(1, 3000) g"
DISTINCT = "SELECT count(DISTINCT md5(g::text) || md5((-g)::text)) FROM generate_series(1, {rows}) g"
_LIMITS = (None, "1GB")
_SLICE = 1_000_000


@contextmanager
def serving(limit):
    """It fails if the runtime has been replaced meanwhile."""
    flags = ("--memory-limit", limit) if limit else ()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), *flags) as server, server.connect() as sql:
        runtime = server.children["runtime"]
        yield server, sql
        assert server.children["runtime"] == runtime, server.log.read_text()


def with_peak_memory(server, work):
    """Also return the peak of the processes' own pages, and of those that they share, which count once."""
    processes, peak = processes_of(server), 0
    with ThreadPoolExecutor(1) as worker:
        working = worker.submit(work)
        while not working.done():
            sizes = [process.memory_info() for process in processes]
            peak = max(peak, sum(each.rss - each.shared for each in sizes) + max(each.shared for each in sizes))
            time.sleep(0.01)
    return working.result(), peak


def outcome(server, query):
    with server.connect() as sql:
        try:
            sql.execute(query)
        except psycopg.errors.OutOfMemory:
            return "53200"
    return "answered"


def beside_ticks(server, sql, queries):
    """Run the queries at once, beside ticks that read a table. Return their outcomes, and how many rows those lost."""
    before, sent = sql.execute("SELECT count(*) FROM ticked").fetchone()[0], 0
    with ThreadPoolExecutor(len(queries)) as pool:
        running = [pool.submit(outcome, server, query) for query in queries]
        while not all(each.done() for each in running):
            sent += sql.execute("INSERT INTO beats SELECT g FROM generate_series(1, 100) g").rowcount
            time.sleep(0.02)
    lost = before + sent - sql.execute("SELECT count(*) FROM ticked").fetchone()[0]
    return [each.result() for each in running], lost


def greedy_queries(limit, rows):
    budget = divide(limit and parse_size(limit)).total
    with serving(limit) as (server, sql):
        sql.execute("CREATE STREAM s (k integer, t timestamp CQTIME) TYPE ARCHIVED")
        times = "timestamp '2026-01-05' + g * interval '1 millisecond'"
        sql.execute(f"INSERT INTO s SELECT g % 1000, {times} FROM generate_series(1, {rows}) g")
        sql.execute("CREATE STREAM beats (k integer, t timestamptz CQTIME SYSTEM) TYPE ARCHIVED")
        sql.execute("CREATE TABLE known (k integer); INSERT INTO known SELECT generate_series(1, 100)")
        sql.execute("CREATE ACTIVE TABLE ticked APPEND AS SELECT k FROM beats JOIN known USING (k)")
        for name, queries in {
            "string_agg, 3 at once": [JOINED] * 3,
            "repeat": [REPEATED],
            "DISTINCT, which spills": [DISTINCT.format(rows=rows)],
        }.items():
            (outcomes, lost), peak = with_peak_memory(server, lambda each=queries: beside_ticks(server, sql, each))
            figures = f"peak {peak >> 20:5} MB (target: under {budget >> 20}), {lost} rows lost (target: 0)"
            print(f"{limit or 'default':8} {name:22} {figures}: {', '.join(outcomes)}", flush=True)


def lines(first, last):
    return "".join(f"{hashlib.md5(b'%d' % number).hexdigest()},{number}\n" for number in range(first, last))


def by_insert(_server, sql, keys):
    sql.execute(f"INSERT INTO keyed SELECT md5(g::text), g FROM generate_series(0, {keys - 1}) g")


def by_copy(_server, sql, keys):
    with sql.cursor().copy("COPY keyed FROM STDIN (FORMAT csv)") as copy:
        for first in range(0, keys, _SLICE):
            copy.write(lines(first, min(first + _SLICE, keys)))


def by_ingress(server, _sql, keys):
    with server.dial("ingress") as feed, feed.makefile() as answer:
        feed.settimeout(None)
        feed.sendall(b"keyed\n")
        for first in range(0, keys, _SLICE):
            feed.sendall(lines(first, min(first + _SLICE, keys)).encode())
        feed.sendall(b"\\.\n")
        assert (last := answer.read().splitlines()[-1]).startswith("OK"), last


def text_keys(load, keys):
    with serving(None) as (server, sql):
        sql.execute("CREATE TABLE keyed (id text PRIMARY KEY, n bigint)")
        began = time.perf_counter()
        _, peak = with_peak_memory(server, lambda: load(server, sql, keys))
        seconds = time.perf_counter() - began
        count, total = sql.execute("SELECT count(*), sum(n) FROM keyed").fetchone()
        assert total == keys * (keys - 1) // 2
        figures = f"{count:,} keys (target: {keys:,}) in {seconds:.0f} s, peak {peak >> 20} MB"
        figures += f", {cpu_seconds(processes_of(server)):.0f} s of CPU"
        print(f"default  {load.__name__.replace('_', ' '):22} {figures}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6_000_000)
    parser.add_argument("--keys", type=int, default=10_000_000)
    arguments = parser.parse_args()
    for limit in _LIMITS if arguments.rows else ():
        greedy_queries(limit, arguments.rows)
    for load in (by_insert, by_copy, by_ingress) if arguments.keys else ():
        text_keys(load, arguments.keys)


if __name__ == "__main__":
    main()
