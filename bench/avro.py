"""Trades as Avro on the ingress port, against the same trades as CSV; and the Python that runs meanwhile."""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.csv

from bench import trades
from tailrace.formats.decoders import decoder_for
from tailrace.formats.layouts import layout_of
from tailrace.model import types
from tailrace.model.definitions import Column
from tests.harness import Server

FIELDS = {
    "symbol": ("string", types.TEXT),
    "price": ("double", types.DOUBLE),
    "volume": ("int", types.INTEGER),
    "qtime": ({"type": "long", "logicalType": "timestamp-millis"}, types.TIMESTAMP),
}
SCHEMA = {"type": "record", "name": "Trade", "fields": [{"name": n, "type": kind} for n, (kind, _) in FIELDS.items()]}
CODECS = {"avro": "null", "avro, deflate": "deflate"}


def write_feeds(folder, rows):
    trades.write_feed(folder / "csv", rows)
    table = pa.csv.read_csv(folder / "csv", pa.csv.ReadOptions(column_names=list(FIELDS)))
    table = table.set_column(3, "qtime", table["qtime"].cast(pa.timestamp("ms")).cast(pa.int64()))
    for name, codec in CODECS.items():
        with (folder / name).open("wb") as file:
            records = (record for batch in table.to_batches() for record in batch.to_pylist())
            fastavro.writer(file, SCHEMA, records, codec, sync_interval=64_000)


def send(folder, name, rows):
    """Return the seconds that it takes, and the totals of the rows that arrived."""
    with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server, server.connect() as sql:
        trades.create_trades(sql)
        sql.execute("CREATE MATERIALIZED VIEW totals AS SELECT sum(volume), max(price), max(qtime) AS last FROM trades")
        first_line = f"COPY trades FROM STDIN (FORMAT {'csv' if name == 'csv' else 'avro'})"
        return trades.send_feed(server, folder / name, rows, b"", first_line), sql.execute("TABLE totals").fetchone()


def python_calls(path):
    """Count the Python functions that are entered while the file is decoded."""
    columns, calls = tuple(Column(name, kind) for name, (_, kind) in FIELDS.items()), 0

    def count(frame, event, argument):
        nonlocal calls
        calls += event == "call"

    decoder = decoder_for(columns, layout_of({"format": "avro"}, "csv"), on_port=True)
    sys.setprofile(count)
    for _ in decoder.feed(path.read_bytes()):
        pass
    sys.setprofile(None)
    return calls


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    rows, times, totals = arguments.rows, {name: [] for name in ("csv", *CODECS)}, set()
    with tempfile.TemporaryDirectory() as temporary:
        write_feeds(folder := Path(temporary), rows)
        for _ in range(arguments.runs):
            for name in times:
                seconds, total = send(folder, name, rows)
                times[name].append(seconds)
                totals.add(total)
        calls = python_calls(folder / "avro")
    assert len(totals) == 1, totals
    print(f"{rows:,} rows; the median of {arguments.runs} runs taken in turns\nfeed           M rows/s  of CSV")
    rates = {name: rows / statistics.median(each) / 1e6 for name, each in times.items()}
    for name, rate in rates.items():
        print(f"{name:13}  {rate:8.2f}  {rate / rates['csv']:6.2f}")
    print(f"Python functions entered for each 1,000 records of Avro: {1000 * calls / rows:.1f}")


if __name__ == "__main__":
    main()
