"""Debezium's events into a table, against the same changes with OP. Also a JSON array against JSON Lines."""

import argparse
import json
import statistics
import tempfile
import time
from base64 import b64encode
from datetime import UTC, datetime
from pathlib import Path

from tests.harness import Server

COLUMNS = "id integer, customer text, note text, amount numeric(10, 2), placed timestamp"
FIELDS = [
    {"type": "int32", "optional": False, "field": "id"},
    {"type": "string", "optional": True, "field": "customer"},
    {"type": "string", "optional": True, "field": "note"},
    {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}, "field": "amount"},
    {"type": "int64", "optional": True, "name": "io.debezium.time.MicroTimestamp", "version": 1, "field": "placed"},
]
SOURCE = {
    "version": "3.0.0.Final",
    "connector": "postgresql",
    "name": "shop",
    "ts_ms": 1740996000000,
    "snapshot": "false",
    "db": "shop",
    "sequence": '["24023128","24023184"]',
    "schema": "public",
    "table": "orders",
    "txId": 555,
}
SCHEMA = {
    "type": "struct",
    "fields": [
        *({"type": "struct", "fields": FIELDS, "optional": True, "field": side} for side in ("before", "after")),
        {
            "type": "struct",
            "fields": [{"type": "string", "optional": True, "field": n} for n in SOURCE],
            "field": "source",
        },
        {"type": "string", "optional": False, "field": "op"},
    ],
}
UNITS = "TIME_FORMAT 'epoch_us', DECIMAL_HANDLING 'precise'"
FEEDS = {
    "lines with OP": "orders FROM STDIN (FORMAT json, OP 'op')",
    "events": f"orders FROM STDIN (ENVELOPE 'debezium', {UNITS})",
    "events, schema": "orders FROM STDIN (ENVELOPE 'debezium')",
    "lines": "log FROM STDIN (FORMAT json)",
    "array": "log FROM STDIN (FORMAT json)",
    "array, indented": "log FROM STDIN (FORMAT json)",
}
BASELINES = dict.fromkeys(list(FEEDS)[:3], "lines with OP") | dict.fromkeys(list(FEEDS)[3:], "lines")


def make_feeds(count):
    """Return each feed's bytes, and the table's count and sum at the end. Each key is changed about five times."""
    rows, events, table = [], [], {}
    for n in range(count):
        key, cents, placed = n * 7919 % (count // 5 + 1), n % 100_000, 1_740_996_000 + n
        op = "d" if n % 10 == 9 else "c" if table.get(key) is None else "u"
        table[key] = None if op == "d" else cents
        row = {"id": key, "customer": f"customer {key}", "note": "leave it at the door"}
        rows.append(row | {"amount": cents / 100, "placed": f"{datetime.fromtimestamp(placed, UTC):%F %T}", "op": op})
        row |= {"amount": b64encode(cents.to_bytes(3)).decode(), "placed": placed * 10**6}
        before, after = ({"id": key}, None) if op == "d" else (None, row)
        events.append(
            json.dumps({"before": before, "after": after, "source": SOURCE, "op": op, "ts_ms": placed * 1000})
        )
    lines, schema = "".join(json.dumps(row) + "\n" for row in rows), json.dumps(SCHEMA)
    texts = (
        *(lines, "\n".join(events) + "\n", "".join(f'{{"schema":{schema},"payload":{each}}}\n' for each in events)),
        *(lines, json.dumps(rows), json.dumps(rows, indent=2)),
    )
    amounts = [cents for cents in table.values() if cents is not None]
    return dict(zip(FEEDS, map(str.encode, texts), strict=True)), (len(amounts), sum(amounts))


def run(server, sql, name, data, count, expected):
    sql.execute("TRUNCATE orders; TRUNCATE log")
    with server.dial("ingress") as sender:
        began = time.perf_counter()
        sender.sendall(f"COPY {FEEDS[name]}\n".encode())
        sender.sendall(data)
        sender.sendall(b"\n\\.\n")
        answer = sender.makefile().read()
        seconds = time.perf_counter() - began
    assert answer.startswith(f"OK accepted={count} rejected=0"), answer
    if FEEDS[name].startswith("orders"):
        assert sql.execute("SELECT count(*), sum(amount) * 100 FROM orders").fetchone() == expected
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    (feeds, expected), times = make_feeds(count := arguments.rows), {name: [] for name in FEEDS}
    with tempfile.TemporaryDirectory() as data, Server(Path(data)) as server, server.connect() as sql:
        sql.execute(f"CREATE TABLE orders ({COLUMNS}, PRIMARY KEY (id))")
        sql.execute(f"CREATE STREAM log ({COLUMNS} CQTIME)")
        for _ in range(arguments.runs):
            for name in FEEDS:
                times[name].append(run(server, sql, name, feeds[name], count, expected))
    print(f"{count:,} rows; the median of {arguments.runs} runs taken in turns")
    print("feed                 rows/s    MB/s  of its baseline")
    seconds = {name: statistics.median(each) for name, each in times.items()}
    for name, own in seconds.items():
        share = seconds[BASELINES[name]] / own
        print(f"{name:16}  {count / own:9,.0f}  {len(feeds[name]) / own / 1e6:6.0f}  {share:6.2f}")


if __name__ == "__main__":
    main()
