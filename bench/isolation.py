"""A light query's rate and latency beside a runaway, and how long other statements take meanwhile."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from bench import latency, trades
from tests.harness import Server

_RATE_TARGET, _LATENCY_TARGET, _STATEMENT_TARGET = 1 / 3, 0.25, 2.0
_CROSS_JOIN = "SELECT sum(a.v * b.v % (c.v + 1)) AS v FROM {} a, numbers b, numbers c"
_EACH_SECOND = "heavy < VISIBLE '1 s' ADVANCE '1 s' >"
RUNAWAYS = {
    "cross join": f"ACTIVE TABLE stuck APPEND AS {_CROSS_JOIN.format(_EACH_SECOND)}",
    "eager join": "ACTIVE TABLE stuck REPLACE AS SELECT max(md5((a.v * b.v)::text))"
    " FROM heavy < VISIBLE '1 hour' > a JOIN heavy < VISIBLE '1 hour' > b ON a.v < b.v",
    "hung view": "MATERIALIZED VIEW stuck AS SELECT max(pg_sleep(v)) FROM heavy",
}


def timed(sql, statement):
    began = time.perf_counter()
    sql.execute(statement)
    return time.perf_counter() - began


def run_away(sql, definition):
    """Return how long the write took that set it off."""
    sql.execute(f"""
        CREATE STREAM heavy (v bigint, ts timestamp CQTIME) TYPE ARCHIVED;
        CREATE STREAM other (v bigint, ts timestamp CQTIME SYSTEM) TYPE ARCHIVED;
        CREATE TABLE numbers AS SELECT g::bigint AS v FROM generate_series(1, 20000) g;
        CREATE {definition}""")
    rows = "SELECT g, timestamp '2024-03-04' + g / 20000 * interval '1 second' FROM generate_series(1, 20000) g"
    return timed(sql, f"INSERT INTO heavy {rows}")


def check_still_runs(sql):
    assert sql.execute("SELECT state FROM tcq_queries WHERE name = 'stuck'").fetchall() == [("behind",)]


def light_query(server, feed, rows, windows):
    """Return W2's rows a second, and the p99 of a window's latency."""
    with server.connect() as sql:
        trades.create_trades(sql)
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {trades.W2.query}")
        seconds = trades.send_feed(server, feed, rows, trades.closing_heartbeat(rows, trades.W2))
        assert sql.execute("SELECT state FROM tcq_queries WHERE name = 'results'").fetchall() == [("live",)]
    return rows / seconds, float(np.percentile(latency.measure(server, windows, "ticking")[0], 99))


def slowest_statement(server, definition):
    """Of an INSERT, a read of tcq_queries and the DROP, before a kill and after it."""
    statements = ["INSERT INTO other VALUES (1)", "SELECT * FROM tcq_queries"]
    with server.connect() as sql:
        seconds = [timed(sql, each) for each in statements]
    server.kill()
    server.start()
    with server.connect() as sql:
        seconds += [timed(sql, each) for each in statements]
        check_still_runs(sql)
        return max(*seconds, timed(sql, f"DROP {definition.partition(' stuck')[0]} stuck"))


def measure(definition, feed, rows, windows):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        if definition is None:
            return *light_query(server, feed, rows, windows), 0.0
        with server.connect() as sql:
            first_write = run_away(sql, definition)
            figures = light_query(server, feed, rows, windows)
            check_still_runs(sql)
        return *figures, max(first_write, slowest_statement(server, definition))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--windows", type=int, default=300)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trades.write_feed(feed := Path(folder) / "feed.csv", arguments.rows)
        runs = {name: [] for name in ("nothing", *RUNAWAYS)}
        for _ in range(arguments.runs):
            for name, own in runs.items():
                own.append(measure(RUNAWAYS.get(name), feed, arguments.rows, arguments.windows))
    alone = statistics.median(rate for rate, _, _ in runs["nothing"])
    print("beside      share of rate  p99 ms  slowest statement s")
    for name, own in runs.items():
        rates, tails, statements = zip(*own, strict=True)
        share, tail, slowest = statistics.median(rates) / alone, statistics.median(tails), max(statements)
        misses = share < _RATE_TARGET or tail > _LATENCY_TARGET or slowest > _STATEMENT_TARGET
        print(f"{name:10}  {share:13.2f}  {tail * 1000:6.1f}  {slowest:19.2f}" + "  misses a target" * misses)


if __name__ == "__main__":
    main()
