"""Mixed queries for an hour, with cursors coming and going and retention on. Memory, files and disk must be flat."""

import argparse
import io
import itertools
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bench.footprint import processes_of
from tests.harness import Server

KEEP = "WITH (retention = '2 minutes')"
SECONDS = "< VISIBLE '10 s' ADVANCE '1 s' >"
STANDING = f"""
    CREATE STREAM trades (symbol text, account bigint, price float, ts timestamp CQTIME) TYPE ARCHIVED {KEEP};
    CREATE STREAM quotes (symbol text, account bigint, price float, ts timestamp CQTIME SLACK '1 s') ON OVERLOAD SPOOL;
    CREATE TABLE sectors AS SELECT 'S' || n AS symbol, n % 10 AS sector FROM generate_series(0, 499) n;
    CREATE STREAM bars TYPE ARCHIVED {KEEP} AS
        SELECT symbol, count(*) AS n, max(price) AS high, window_end() AS t
        FROM trades < VISIBLE '1 s' ADVANCE '1 s' > GROUP BY symbol;
    CREATE ACTIVE TABLE counted APPEND AS SELECT sum(n) AS n FROM bars < VISIBLE '10 s' ADVANCE '10 s' >;
    CREATE ACTIVE TABLE by_sector APPEND {KEEP} AS
        SELECT sector, avg(price), approx_count_distinct(account) FROM trades {SECONDS} JOIN sectors USING (symbol)
        GROUP BY sector;
    CREATE MATERIALIZED VIEW latest AS SELECT symbol, last(price) FROM quotes < VISIBLE '1 minute' > GROUP BY symbol;
    CREATE ACTIVE TABLE priced APPEND {KEEP} AS
        SELECT symbol, t.price - q.price AS gap FROM trades t < NOW >
        JOIN quotes q < PARTITION BY symbol VISIBLE 1 ROWS > USING (symbol) WHERE t.price > 99;
    CREATE ACTIVE TABLE visits APPEND {KEEP} AS
        SELECT account, count(*) FROM trades < PARTITION BY account SESSION '5 s' > GROUP BY account;
    CREATE ACTIVE TABLE swings APPEND {KEEP} AS
        SELECT account FROM trades MATCH_RECOGNIZE (
            PARTITION BY account MEASURES b.price AS price
            PATTERN (a b) WITHIN '5 s' DEFINE a AS price < 2, b AS price > 98);
"""
PASSING = (
    f"SELECT symbol, avg(price) FROM trades {SECONDS} WHERE price > {{}} GROUP BY symbol",
    "SELECT * FROM quotes WHERE price BETWEEN {0} AND {0} + 0.1",
    "SELECT median(price) FROM trades < VISIBLE '3 s' ADVANCE '1 s' > WHERE price < {}",
    "SELECT symbol FROM trades [RANGE 1 SECOND] JOIN quotes q [ROWS 9999] USING (symbol, account) WHERE q.price > {}",
    "SELECT count(*) FROM trades WHERE price > {}",
)
_STEP, _CURSORS, _MOST_GROWTH = 0.1, 10, 1.1


def feed(server, stream, rate, seconds):
    """Accounts keep giving way to new ones, and each step has a bad row. Return how many rows were accepted."""
    random, count, began = np.random.default_rng(len(stream)), round(rate * _STEP), time.monotonic()
    symbols = pa.array([f"S{number}" for number in range(500)])
    with server.dial("ingress") as peer, peer.makefile() as answer:
        peer.sendall(f"{stream}\n".encode())
        for step in range(round(seconds / _STEP)):
            time.sleep(max(0, began + step * _STEP - time.monotonic()))
            rows = {
                "symbol": symbols.take(random.integers(len(symbols), size=count)),
                "account": step * count // 50 + random.integers(1000, size=count),
                "price": random.uniform(0, 100, count).round(2),
                "ts": np.full(count, np.datetime64("2024-03-04T09:30:00.000") + round(step * _STEP * 1000)),
            }
            pa.csv.write_csv(pa.table(rows), text := io.BytesIO(), pa.csv.WriteOptions(include_header=False))
            peer.sendall(text.getvalue() + b"S1,oops,1,2024-03-04\n")
        peer.sendall(b"\\advance 2024-03-05\n\\.\n")
        return int(answer.read().splitlines()[-1].split()[1].removeprefix("accepted="))


def visit(server, is_over):
    """Each connection opens some cursors, reads them, closes one, and hangs up on the rest. Return their number."""
    random = np.random.default_rng(1)
    for visits in itertools.count():
        if is_over.is_set():
            return visits * _CURSORS
        with server.connect() as sql:
            for number in range(_CURSORS):
                sql.execute(
                    f"DECLARE c{number} CURSOR FOR {PASSING[number % len(PASSING)].format(random.uniform(0, 99))}"
                )
            is_over.wait(3)
            for number in range(_CURSORS):
                sql.execute(f"FETCH ALL FROM c{number} WITH (TIMEOUT 0)")
            sql.execute("CLOSE c0")
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(f"http://127.0.0.1:{server.ports['http']}/metrics").close()
    return None


def sample(server, processes):
    size = 0
    for path in server.data.rglob("*"):
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return (
        sum(each.memory_info().rss for each in processes) / 1e6,
        sum(each.num_fds() for each in processes),
        size / 1e6,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--rate", type=int, default=10_000, help="rows a second, for each of two streams")
    arguments = parser.parse_args()
    seconds, is_over = 60 * arguments.minutes, threading.Event()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, ThreadPoolExecutor(3) as pool:
        with server.connect() as sql:
            sql.execute(STANDING)
        feeds = [pool.submit(feed, server, stream, arguments.rate, seconds) for stream in ("trades", "quotes")]
        visiting, processes, began = pool.submit(visit, server, is_over), processes_of(server), time.monotonic()
        medians = []
        print("until minute   memory, MB   open files   data folder, MB   (the median and the most)")
        try:
            for part in range(1, 7):
                samples = []
                while time.monotonic() < began + seconds * part / 6:
                    samples.append(sample(server, processes))
                    time.sleep(1)
                medians.append(np.median(samples, axis=0))
                pairs = zip(medians[-1], np.max(samples, axis=0), strict=True)
                print(
                    f"{seconds * part / 360:12.0f}", *(f"{usual:7.0f} {most:5.0f}" for usual, most in pairs), flush=True
                )
        finally:
            is_over.set()
        accepted = [each.result() for each in feeds]
        assert accepted == [round(arguments.rate * _STEP) * round(seconds / _STEP)] * 2, accepted
        with server.connect() as sql:
            assert sql.execute("SELECT sum(n) FROM counted").fetchone()[0] == accepted[0], (
                "trades are missing or doubled"
            )
            assert not (errors := sql.execute("SELECT * FROM tcq_errors LIMIT 5").fetchall()), errors
        print(f"{sum(accepted):,} rows, {visiting.result():,} cursors")
        # The first sixth is left out, as windows and retention fill in it.
        growth = np.max(medians[-2:], axis=0) / np.max(medians[1:3], axis=0)
        print("the last third is {:.2f}, {:.2f} and {:.2f} times the first".format(*growth))
        assert growth.max() <= _MOST_GROWTH, "it is not flat"


if __name__ == "__main__":
    main()
