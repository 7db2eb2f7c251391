"""The trades feed, and the workloads over it as Tailrace queries and as DuckDB batch jobs."""

import socket
import time
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

SYMBOLS = np.array([f"S{number:03}" for number in range(500)])
MEMBERS = [(str(symbol), f"sector{number % 10}") for number, symbol in enumerate(SYMBOLS[::2])]
ROWS_PER_SECOND = 10_000
COLUMNS = {"symbol": "varchar(5)", "price": "double precision", "volume": "integer", "qtime": "timestamp"}


@dataclass(frozen=True)
class Workload:
    """Each gives (key, window end, value, count). Sizes are in seconds."""

    name: str
    visible: int
    advance: int
    by_sector: bool = False

    @property
    def query(self):
        key, value = ("sector", "") if self.by_sector else ("symbol", " / sum(volume)")
        return f"""
            SELECT {key} AS key, window_end() AS t, sum(price * volume){value} AS value, count(*) AS n
            FROM trades < VISIBLE '{self.visible} s' ADVANCE '{self.advance} s' >
            {"JOIN members USING (symbol)" * self.by_sector} GROUP BY {key}
        """

    def batch_query(self, path):
        """The batch job is given panes too, so that it does no needless work."""
        panes = f"""
            SELECT {"sector" if self.by_sector else "symbol"} AS key, epoch_us(qtime) // {self.advance * 10**6} AS pane,
                   sum(price * volume) AS amount, sum(volume) AS shares, count(*) AS n
            FROM {read_feed(path)} {"JOIN members USING (symbol)" * self.by_sector} GROUP BY ALL
        """
        return f"""
            SELECT key, make_timestamp((pane + hop) * {self.advance * 10**6}) AS t,
                   sum(amount){"" if self.by_sector else " / sum(shares)"} AS value, sum(n) AS n
            FROM ({panes}), range(1, {self.visible // self.advance + 1}) AS hops(hop) GROUP BY ALL
        """


W1, W2, W4 = Workload("W1", 1, 1), Workload("W2", 60, 5), Workload("W4", 5, 5, by_sector=True)


def write_feed(path, rows):
    """Write `symbol,price,volume,qtime` in time order."""
    random = np.random.default_rng(1)
    usual_cents = random.integers(1_000, 50_000, len(SYMBOLS))
    options = pa.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        for first in range(0, rows, 1_000_000):
            numbers = np.arange(first, min(rows, first + 1_000_000))
            chosen = random.integers(len(SYMBOLS), size=len(numbers))
            cents = usual_cents[chosen] + random.integers(-200, 201, len(numbers))
            trades = {
                "symbol": pa.array(SYMBOLS).take(chosen),
                "price": pa.array(cents / 100).cast(pa.decimal128(9, 2)),
                "volume": random.integers(1, 10_001, len(numbers)),
                "qtime": np.datetime64("2024-03-04T09:30:00.000") + numbers * 1000 // ROWS_PER_SECOND,
            }
            pa.csv.write_csv(pa.table(trades), file, options)


def read_feed(path):
    return f"read_csv('{path}', header = false, auto_detect = false, columns = {COLUMNS})"


def create_trades(sql, more="", price=COLUMNS["price"]):
    columns = COLUMNS | {"price": price}
    sql.execute(f"CREATE STREAM trades ({', '.join(map(' '.join, columns.items()))} CQTIME) {more}")
    sql.execute("CREATE TABLE members (symbol varchar(5), sector text)")
    with sql.cursor().copy("COPY members FROM STDIN") as copy:
        for member in MEMBERS:
            copy.write_row(member)


def send_feed(server, path, rows, last_line, stream="trades"):
    """Return the seconds from the first byte until the server says that every effect is readable."""
    with server.dial("ingress") as feed, path.open("rb") as file:
        feed.settimeout(None)
        began = time.perf_counter()
        feed.sendall(stream.encode() + b"\n")
        feed.sendfile(file)
        feed.sendall(last_line)
        feed.shutdown(socket.SHUT_WR)
        answer = feed.makefile().read()
        seconds = time.perf_counter() - began
    assert answer.splitlines()[-1].startswith(f"OK accepted={rows} "), answer
    return seconds


def closing_heartbeat(rows, workload):
    """Return the heartbeat that closes the last window that has rows."""
    end = np.datetime64("2024-03-04T09:30:00") + rows // ROWS_PER_SECOND + workload.visible + workload.advance
    return f"\\advance {end}\n".encode()


def run_batch(workload, path, output):
    """Return the seconds that DuckDB takes from the feed's file to a file of results."""
    with duckdb.connect(config={"threads": 2, "preserve_insertion_order": False}) as batch:
        batch.execute("SET enable_progress_bar = false; CREATE TABLE members (symbol text, sector text)")
        batch.executemany("INSERT INTO members VALUES (?, ?)", MEMBERS)
        began = time.perf_counter()
        batch.execute(f"COPY ({workload.batch_query(path)}) TO '{output}' (HEADER false)")
        return time.perf_counter() - began


def export(sql, table, output):
    with output.open("wb") as file, sql.cursor().copy(f"COPY {table} TO STDOUT (FORMAT csv)") as copy:
        for data in copy:
            file.write(data)


def check_same(ours, theirs):
    """Compare two files of results, and return how many rows they have."""
    columns = {"key": "text", "t": "timestamp", "value": "double", "n": "bigint"}
    a, b = (f"read_csv('{path}', header = false, columns = {columns})" for path in (ours, theirs))
    [(rows, keys, wrong)] = duckdb.sql(f"""
        SELECT count(*), count(DISTINCT (key, t)),
               count(*) FILTER ((a.n = b.n AND abs(a.value - b.value) <= 1e-9 * abs(b.value)) IS NOT TRUE)
        FROM {a} AS a FULL JOIN {b} AS b USING (key, t)
    """).fetchall()
    assert rows == keys > 0 and not wrong, f"{wrong} of {rows} rows differ, and {rows - keys} are repeated"
    return rows
