"""A wide feed of orders, as CSV and as JSON Lines, into an active table, beside DuckDB's batch job on the same file.

It has 20 columns, quoted text, NULLs, numerics and 100,000 customers, whose spending is summed for each minute.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import duckdb

from bench import trades
from tests.harness import Server

TARGET = 1.5
CUSTOMERS, ROWS_PER_SECOND = 100_000, 10_000
# For each: its type, and its value in row i. `pick(n, k)` is the row's k-th random number below n.
COLUMNS = {
    "order_id": ("bigint", "1000000000 + i"),
    "customer": ("text", f"printf('customer-%06d', pick(i, {CUSTOMERS}, 1))"),
    "product": ("text", "['Bolt, M8', 'Pipe 1/2\"', 'Café table', 'Lamp', 'Rope, 30 m'][1 + pick(i, 5, 2)]"),
    "sku": ("varchar(12)", "printf('SKU-%05d', pick(i, 50000, 3))"),
    "quantity": ("integer", "1 + pick(i, 20, 4)"),
    "price": ("numeric(10, 2)", "pick(i, 100000, 5) / 100"),
    "discount": ("numeric(4, 2)", "if(pick(i, 3, 6) = 0, pick(i, 30, 7) / 100, NULL)"),
    "tax": ("numeric(8, 4)", "pick(i, 2500, 8) / 10000"),
    "currency": ("varchar(3)", "['EUR', 'USD', 'GBP'][1 + pick(i, 3, 9)]"),
    "country": ("text", "['DE', 'FR', 'US', 'GB', 'JP', NULL][1 + pick(i, 6, 10)]"),
    "city": ("text", "['Zürich', 'Washington, D.C.', 'Lyon', 'Osaka', 'Leeds', NULL][1 + pick(i, 6, 11)]"),
    "channel": ("text", "['web', 'app', 'phone'][1 + pick(i, 3, 12)]"),
    "is_gift": ("boolean", "pick(i, 10, 13) = 0"),
    "warehouse": ("smallint", "pick(i, 300, 14)"),
    "weight": ("double precision", "if(pick(i, 10, 15) > 0, pick(i, 50000, 16) / 1000, NULL)"),
    "latitude": ("double precision", "(pick(i, 180000000, 17) - 90000000) / 1000000"),
    "longitude": ("double precision", "(pick(i, 360000000, 18) - 180000000) / 1000000"),
    "ship_by": ("date", "DATE '2024-03-05' + pick(i, 30, 19)::INTEGER"),
    "note": ("text", "if(pick(i, 5, 20) = 0, 'Ring twice, then leave it at the \"side\" door', NULL)"),
    "placed": ("timestamp", f"TIMESTAMP '2024-03-04 09:30:00' + to_milliseconds(i * 1000 // {ROWS_PER_SECOND})"),
}
TYPES = {name: kind for name, (kind, _) in COLUMNS.items()}
FORMATS = {"csv": ("read_csv", ", header = false, auto_detect = false"), "json": ("read_ndjson", "")}
_MEASURES = "sum(price * quantity * (1 - coalesce(discount, 0))) AS value, count(*) AS n"
QUERY = f"""
    SELECT customer AS key, window_end() AS t, {_MEASURES}
    FROM orders < VISIBLE '1 minute' ADVANCE '1 minute' > GROUP BY customer
"""


def write_feed(path, rows, format_name):
    values = ", ".join(f"CAST({value} AS {kind}) AS {name}" for name, (kind, value) in COLUMNS.items())
    options = "FORMAT json" if format_name == "json" else "HEADER false"
    with duckdb.connect() as maker:
        maker.execute("SET enable_progress_bar = false")
        maker.execute("CREATE MACRO pick(i, n, k) AS CAST(hash(i * 32 + k) % CAST(n AS UBIGINT) AS BIGINT)")
        maker.execute(f"COPY (SELECT {values} FROM range({rows}) AS numbers(i)) TO '{path}' ({options})")


def run_batch(path, format_name, output):
    reader, options = FORMATS[format_name]
    query = f"""
        SELECT customer, date_trunc('minute', placed) + INTERVAL 1 MINUTE, {_MEASURES}
        FROM {reader}('{path}', columns = {TYPES}{options}) GROUP BY ALL
    """
    with duckdb.connect(config={"threads": 2, "preserve_insertion_order": False}) as batch:
        batch.execute("SET enable_progress_bar = false")
        began = time.perf_counter()
        batch.execute(f"COPY ({query}) TO '{output}' (HEADER false)")
        return time.perf_counter() - began


def run_tailrace(path, format_name, rows, output):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        sql.execute(f"CREATE STREAM orders ({', '.join(map(' '.join, TYPES.items()))} CQTIME)")
        sql.execute(f"CREATE ACTIVE TABLE results APPEND AS {QUERY}")
        closing = trades.closing_heartbeat(rows, trades.Workload("orders", 60, 60))
        seconds = trades.send_feed(server, path, rows, closing, f"COPY orders FROM STDIN (FORMAT {format_name})")
        trades.export(sql, "results", output)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows = arguments.rows
    print(f"{rows:,} rows; million rows a second, the median of {arguments.runs} runs taken in turns")
    print("format  bytes a row  tailrace  duckdb  ratio  rows checked")
    for name in FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            feed, ours, theirs = (Path(folder) / each for each in ("feed", "ours.csv", "theirs.csv"))
            write_feed(feed, rows, name)
            times = []
            for _ in range(arguments.runs):
                times.append((run_tailrace(feed, name, rows, ours), run_batch(feed, name, theirs)))
                checked = trades.check_same(ours, theirs)
            tailrace, batch = (rows / statistics.median(each) / 1e6 for each in zip(*times, strict=True))
            note = f"  below the target of {TARGET}" if tailrace / batch < TARGET else ""
            figures = f"{feed.stat().st_size // rows:11}  {tailrace:8.2f}  {batch:6.2f}  {tailrace / batch:5.2f}"
            print(f"{name:6}  {figures}  {checked:12,}{note}", flush=True)


if __name__ == "__main__":
    main()
