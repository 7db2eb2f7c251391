"""XML and logs through the ingress port, each against CSV of the same rows."""

import argparse
import statistics
import tempfile
from pathlib import Path

import duckdb

from bench import trades
from tests.harness import Server

COLUMNS = trades.COLUMNS | {"qtime": "timestamp CQTIME"}
TRADES = ", ".join(map(" ".join, COLUMNS.items())), "count(*), sum(volume), max(price), max(symbol), max(qtime)"
HITS = (
    "client text, ts timestamptz CQTIME, path text, status int, bytes bigint, referer text, user_agent text",
    "count(*), sum(bytes), max(client), max(path), max(status), max(referer), max(user_agent), max(ts)",
)
TRADE = "symbol, price, volume, qtime"
HIT = "'192.0.2.' || volume % 250, strftime(qtime, '{}'), '/quotes/' || symbol, 200, volume"
SITE = "https://example.com/quotes"
AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"
XML = "FORMAT xml, ROW 'trade'"
# For each feed: its stream, its options, and a line as a template with its values. CSV is the first of each stream.
FEEDS = {
    "trades as CSV": (TRADES, "FORMAT csv", "{},{},{},{}", TRADE),
    "XML, attributes": (TRADES, XML, '<trade symbol="{}" price="{}" volume="{}" qtime="{}"/>', TRADE),
    "XML, children": (
        TRADES,
        XML,
        "<trade>\n  <symbol>{}</symbol>\n  <price>{}</price>\n  <volume>{}</volume>\n  <qtime>{}</qtime>\n</trade>",
        TRADE,
    ),
    "log, by a pattern": (
        TRADES,
        r"FORMAT log, PATTERN '^sold (?<symbol>\w+) at (?<price>\S+) x(?<volume>\d+) on (?<qtime>.+)$'",
        "sold {} at {} x{} on {}",
        TRADE,
    ),
    "requests as CSV": (
        HITS,
        "FORMAT csv",
        f"{{}},{{}},{{}},{{}},{{}},{SITE},{AGENT}",
        HIT.format("%Y-%m-%dT%H:%M:%SZ"),
    ),
    "combined access log": (
        HITS,
        "FORMAT log",
        f'{{}} - - [{{}}] "GET {{}} HTTP/1.1" {{}} {{}} "{SITE}" "{AGENT}"',
        HIT.format("%d/%b/%Y:%H:%M:%S +0000"),
    ),
}


def write_feeds(folder, rows):
    trades.write_feed(folder / "source", rows)
    with duckdb.connect() as batch:
        batch.execute("SET enable_progress_bar = false")
        for name, (_, _, template, values) in FEEDS.items():
            lines = f"SELECT format('{template}', {values}) FROM {trades.read_feed(folder / 'source')}"
            batch.execute(f"COPY ({lines}) TO '{folder / name}' (FORMAT csv, HEADER false, QUOTE '', DELIMITER '|')")


def run(path, rows, stream, options):
    """Return the seconds, and each second's totals."""
    columns, totals = stream
    with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server, server.connect() as sql:
        sql.execute(f"CREATE STREAM s ({columns})")
        named = ", ".join(f"{each} AS v{index}" for index, each in enumerate(totals.split(", ")))
        query = f"SELECT window_end() AS t, {named} FROM s < VISIBLE '1 s' ADVANCE '1 s' >"
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {query}")
        heartbeat = trades.closing_heartbeat(rows, trades.W1)
        seconds = trades.send_feed(server, path, rows, heartbeat, f"COPY s FROM STDIN ({options})")
        return seconds, sql.execute("SELECT * FROM results WHERE v0 > 0 ORDER BY t").fetchall()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows, times, expected = arguments.rows, {name: [] for name in FEEDS}, {}
    with tempfile.TemporaryDirectory() as temporary:
        write_feeds(folder := Path(temporary), rows)
        sizes = {name: (folder / name).stat().st_size for name in FEEDS}
        for _ in range(arguments.runs):
            for name, (stream, options, _, _) in FEEDS.items():
                seconds, results = run(folder / name, rows, stream, options)
                assert results and results == expected.setdefault(stream, results), name
                times[name].append(seconds)
    print(f"{rows:,} rows; the median of {arguments.runs} runs taken in turns")
    print(f"{'feed':20}  M rows/s   MB/s  of CSV")
    of_csv = {}
    for name, each in times.items():
        seconds = statistics.median(each)
        share = of_csv.setdefault(FEEDS[name][0], seconds) / seconds
        print(f"{name:20}  {rows / seconds / 1e6:8.2f}  {sizes[name] / seconds / 1e6:5.0f}  {share:6.2f}")


if __name__ == "__main__":
    main()
