"""Queries with windows of their own on one worker and on two: the rate, and each process's CPU time for a row."""

import argparse
import tempfile
import time
from pathlib import Path

from bench import patterns, trades
from tests.harness import Server

QUERIES = {
    "shoplifting": patterns.SHOPLIFTING,
    "price V": patterns.PRICE_V,
    "rally": """
        SELECT tag, first, last FROM reads MATCH_RECOGNIZE (
            PARTITION BY tag ORDER BY ts MEASURES low.n AS first, high.n AS last
            PATTERN (low rising* high) WITHIN '2 hours'
            DEFINE rising AS price >= low.price AND price < 1.8 * low.price, high AS price >= 1.8 * low.price)
    """,
    "outliers": """
        SELECT n FROM (SELECT n, price, median(price) OVER (PARTITION BY tag ROWS 9 PRECEDING) AS usual FROM reads)
        WHERE price > 1.6 * usual
    """,
    "repeats": """
        SELECT a.n AS first, b.n AS last
        FROM reads < VISIBLE '1 hour' > a JOIN reads < VISIBLE '1 hour' > b USING (tag)
        WHERE a.n < b.n AND a.price = b.price + 1
    """,
    "visits": """
        SELECT tag, count(*) AS reads, max(price) AS top FROM reads < PARTITION BY tag SESSION '1 hour' >
        GROUP BY tag HAVING count(DISTINCT place) = 1
    """,
}


def cpu_seconds(server):
    """Return those of the runtime, and of its workers together."""
    runtime = server.children["runtime"]
    return [sum(sum(each.cpu_times()[:2]) for each in own) for own in ([runtime], runtime.children())]


def run(query, feed, rows, workers):
    """Return the seconds that the feed took, the CPU seconds, and the answer in its order."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder), "--workers", str(workers)) as server,
        server.connect() as sql,
    ):
        sql.execute(f"CREATE STREAM reads ({', '.join(map(' '.join, patterns.COLUMNS.items()))} CQTIME)")
        sql.execute(f"CREATE ACTIVE TABLE found APPEND AS {query}")
        # These rows have all workers start, and load what they need, before the clock does.
        sql.execute("INSERT INTO reads SELECT -1, -n, 'shelf', 1, '2024-01-01' FROM generate_series(1, 99) AS n")
        sql.execute("SELECT count(*) FROM found")
        before = cpu_seconds(server)
        began = time.perf_counter()
        trades.send_feed(server, feed, rows, b"\\advance 2024-03-09\n", "reads")
        # A write does not wait for a query that has fallen behind, but a reader does.
        sql.execute("SELECT count(*) FROM found")
        seconds = time.perf_counter() - began
        used = [after - own for after, own in zip(cpu_seconds(server), before, strict=True)]
        with sql.cursor().copy("COPY found TO STDOUT") as lines:
            answer = b"".join(lines)
    return seconds, used, answer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("names", nargs="*", default=QUERIES)
    arguments = parser.parse_args()
    rows = arguments.rows
    with tempfile.TemporaryDirectory() as folder:
        patterns.write_feed(feed := Path(folder) / "feed.csv", rows)
        print(f"{'':12} million rows/s         CPU ns for a row")
        print(f"{'query':12}  one  more  gain    one  runtime  workers")
        for name in arguments.names:
            alone, (whole, _), expected = run(QUERIES[name], feed, rows, 1)
            shared, (runtime, workers), found = run(QUERIES[name], feed, rows, arguments.workers)
            assert found and found == expected, "the answers differ"
            rates = f"{rows / alone / 1e6:4.2f} {rows / shared / 1e6:5.2f} {alone / shared:5.2f}"
            costs = f"{whole / rows * 1e9:6.0f} {runtime / rows * 1e9:8.0f} {workers / rows * 1e9:8.0f}"
            print(f"{name:12} {rates} {costs}", flush=True)


if __name__ == "__main__":
    main()
