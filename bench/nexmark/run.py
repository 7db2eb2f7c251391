"""Running some of the queries on a server, and comparing their tables with the batch job's answers."""

import re
import select
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np

from bench import trades
from bench.nexmark import events

_EXAMPLES = Path(__file__).parents[2] / "examples/nexmark"
_DEFINITIONS = (_EXAMPLES / "streams.sql").read_text()
QUERIES = dict(re.findall(r"-- (q\d+): .*\n((?:.+\n)+)", (_EXAMPLES / "queries.sql").read_text()))
COLUMNS = {
    name: dict(each.split()[:2] for each in re.search(rf"STREAM {name} \(([^;]*)\);", _DEFINITIONS)[1].split(","))
    for name in events.STREAMS
}
_QUIET_SECONDS = 0.3
_COMPARED = {"q12": "(SELECT bidder, sum(count) FROM q12 GROUP BY bidder)"}


def run(server, folder, rows, names):
    """Return the seconds until every result is stored in its table."""
    with server.connect() as sql:
        sql.execute(_DEFINITIONS)
        for name in names:
            sql.execute(QUERIES[name])
    return _feed(server, folder, rows)


def run_to_file(server, folder, rows, name, count):
    """Return the seconds until the query's `count` rows have come from the egress port, and are in found.csv."""
    with server.connect() as sql:
        sql.execute(_DEFINITIONS)
        sql.execute(re.sub(rf"ACTIVE TABLE {name} APPEND", f"VIEW {name}", QUERIES[name]))
        # A view may add a time of its own, which the table has not.
        found = sql.execute(
            "SELECT column_name FROM information_schema.columns WHERE table_name = %s ORDER BY ordinal_position", [name]
        )
        columns = ", ".join(f'"{each}"' for (each,) in found if each != "cqtime")

    def copy(peer, lines=0):
        with (folder / "found.csv").open("wb") as file:
            while lines < count:
                data = peer.recv(1 << 20)
                assert data, "the server closed the connection"
                lines += data.count(b"\n")
                file.write(data)

    with server.dial("egress") as peer, ThreadPoolExecutor(1) as pool:
        peer.sendall(f"SELECT {columns} FROM {name}\n".encode())
        header = peer.recv(1000)
        assert header.count(b"\n") == 1 and not header.startswith(b"ERROR"), header
        copying, seconds = pool.submit(copy, peer), _feed(server, folder, rows)
        fed = time.perf_counter()
        copying.result()
        seconds += time.perf_counter() - fed
        assert not select.select([peer], [], [], _QUIET_SECONDS)[0], f"{name} has too many rows"
        return seconds


def _feed(server, folder, rows):
    """Send each stream that is read, all at once. Return the seconds until all are answered."""
    with server.connect() as sql:
        scans = [text for (text,) in sql.execute("SELECT description FROM tcq_operators WHERE kind = 'scan'")]

    def send(stream):
        file, last_line = stream.removeprefix("arriving_"), events.closing_heartbeat(sum(rows.values()))
        trades.send_feed(server, folder / f"{file}.csv", rows[file], last_line * (file == stream), stream)
        if file != stream:
            server.send(f"{stream}\n\\advance {np.datetime64('now') + 11}\n")

    streams = [each for each in (*events.STREAMS, "arriving_bid") if f"stream {each}" in scans]
    with ThreadPoolExecutor(len(streams)) as pool:
        began = time.perf_counter()
        list(pool.map(send, streams))
        return time.perf_counter() - began


class Checker:
    def __init__(self, folder):
        self._folder, self._batch = folder, duckdb.connect(config={"temp_directory": str(folder / "spill")})
        self._batch.execute("SET enable_progress_bar = false")
        for name, columns in COLUMNS.items():
            self._batch.execute(f"CREATE TABLE {name} AS FROM {_read(folder / f'{name}.csv', columns)}")
        self._batch.execute(Path(__file__).with_name("expected.sql").read_text())

    def count(self, name):
        return self._batch.sql(f"SELECT count(*) FROM {name}").fetchall()[0][0]

    def check(self, server, name):
        """Raise unless the server's table has just the rows that it should. Return how many."""
        with server.connect() as sql:
            trades.export(sql, _COMPARED.get(name, name), path := self._folder / "found.csv")
        return self.check_files(path, name)

    def check_files(self, path, name):
        """Floats are compared to three decimals."""
        kinds = {f"c{index}": str(kind) for index, kind in enumerate(self._batch.sql(f"FROM {name}").types)}
        values = ", ".join(f"round({each} + 1e-5, 3)" if kind == "DOUBLE" else each for each, kind in kinds.items())
        found, wanted = (
            self._batch.sql(f"SELECT count(*), sum(hash({values})) FROM {source}").fetchall()[0]
            for source in (_read(path, kinds), f"{name} AS t ({', '.join(kinds)})")
        )
        assert found == wanted and wanted[0], f"{name} has {found[0]} rows, not the batch job's {wanted[0]}"
        return wanted[0]


def _read(path, columns):
    return f"read_csv('{path}', columns = {columns}, header = false, auto_detect = false)"
