"""Feeds under which a server is killed again and again, and the same feeds to a server that is left alone."""

import contextlib
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np
import psutil
import psycopg

from tests.harness import Server, text_rows, wait_until

SCHEMA = """
CREATE STREAM trades (symbol text, price integer, volume integer, ts timestamp CQTIME SLACK '2 s') TYPE ARCHIVED
    WITH (lateness = '0');
CREATE STREAM quotes (symbol text, bid integer, size integer, ts timestamp CQTIME) TYPE ARCHIVED
    WITH (retention = '16 s', lateness = '0');
CREATE TABLE members AS SELECT 'S' || n AS symbol, n % 3 AS sector FROM generate_series(0, 14) AS n;

CREATE STREAM seconds AS SELECT symbol, sum(volume) AS volume, window_end() AS t
    FROM trades < VISIBLE '1 s' ADVANCE '1 s' > GROUP BY symbol;
CREATE STREAM rolled TYPE ARCHIVED AS SELECT symbol, sum(volume) AS volume, window_end() AS t
    FROM seconds < VISIBLE '30 s' ADVANCE '5 s' > GROUP BY symbol;
CREATE ACTIVE TABLE chained APPEND AS SELECT max(volume), count(*) FROM rolled < VISIBLE 50 ROWS ADVANCE 7 ROWS >;
CREATE STREAM started AS SELECT count(*) AS n, window_start() AS t FROM trades < VISIBLE '9 s' ADVANCE '2 s' >;
CREATE ACTIVE TABLE by_start APPEND AS SELECT sum(n), window_end() FROM started < VISIBLE '10 s' ADVANCE '4 s' >;
CREATE ACTIVE TABLE inline APPEND AS SELECT sector, sum(price), window_end()
    FROM (SELECT sector, price, ts FROM trades JOIN members USING (symbol)) < VISIBLE '20 s' ADVANCE '3 s' > GROUP BY 1;
CREATE ACTIVE TABLE spreads APPEND AS SELECT ISTREAM symbol, count(DISTINCT price / 100)
    FROM quotes AS q (symbol, price) < VISIBLE '40 s' ADVANCE '4 s' > GROUP BY symbol;
CREATE MATERIALIZED VIEW totals AS SELECT symbol, count(*) AS n, sum(bid) AS bids FROM quotes GROUP BY symbol;
CREATE ACTIVE TABLE latest REPLACE AS SELECT symbol, bid FROM quotes < PARTITION BY symbol VISIBLE 1 ROWS >;
CREATE ACTIVE TABLE as_of APPEND AS SELECT t.cqseq AS trade, l.bid, q.size
    FROM trades t < NOW > JOIN latest l USING (symbol) JOIN quotes q < VISIBLE '20 ms' > USING (symbol)
    WHERE t.volume < 100;
CREATE ACTIVE TABLE jumps APPEND AS SELECT * FROM
    (SELECT cqseq, price - lag(price) OVER (PARTITION BY symbol ORDER BY ts) AS jump FROM trades) AS j
    WHERE jump > 800;
CREATE ACTIVE TABLE highs APPEND AS SELECT symbol, max(price) FROM trades < VISIBLE '5 s' > GROUP BY symbol;
CREATE ACTIVE TABLE visits APPEND WITH (retention = '80 s') AS
    SELECT symbol, count(*), window_end() FROM trades < PARTITION BY symbol SESSION '150 ms' > GROUP BY symbol;
"""
VIEWS = {
    "sectors": "SELECT sector, sum(volume) AS volume, max(price) FROM trades JOIN members USING (symbol) GROUP BY 1",
    "leader": "SELECT sector, volume FROM sectors ORDER BY 2 DESC, 1 LIMIT 1",
    "buckets": "SELECT date_trunc('second', ts), count(DISTINCT symbol), min(bid) FROM quotes GROUP BY 1",
    "large": "SELECT symbol, price FROM trades WHERE volume > 990",
    "recent": "SELECT symbol, sum(volume) FROM trades < VISIBLE '8 s' ADVANCE '1 s' > GROUP BY symbol",
    "of_results": "SELECT symbol, count(*), min(bid) FROM visits JOIN latest USING (symbol) GROUP BY 1",
}
SCHEMA += "".join(f"CREATE MATERIALIZED VIEW {name} AS {query};\n" for name, query in VIEWS.items())
SCHEMA += "CREATE ACTIVE TABLE led APPEND AS SELECT cqseq AS trade, leader.* FROM trades, leader WHERE price < 50;\n"
TABLES = [
    *("trades", "quotes", "rolled", "chained", "by_start", "inline", "spreads", "totals", "latest", "as_of"),
    *("jumps", "highs", "visits", "tcq_streams", "tcq_errors", *VIEWS, "led"),
]
CHUNK_ROWS = 500
VICTIMS = ["all", "all", "all", "runtime", "runtime", "ingress", "server"]
MOMENTS = ["any time", "commit", "snapshot"]


def make_feed(seed, rows, lateness_ms):
    """About 400 rows for each second. A few are malformed, and a few are late."""
    rng = np.random.default_rng(seed)
    delays = rng.integers(0, lateness_ms + 1, rows) + 5000 * (rng.random(rows) < 0.002)
    times = np.datetime64("2026-01-05T09:00:00.000") + np.arange(rows) * 5 // 2 - delays
    fields = [rng.integers(0, top, rows).astype(str) for top in (20, 1000, 1000)]
    fields[1][rng.random(rows) < 0.001] = "n/a"
    return [f"S{','.join(row)}\n".encode() for row in zip(*fields, times.astype(str), strict=True)]


@dataclass
class Sender:
    stream: str
    lines: list[bytes]
    acknowledged: int = 0

    def send(self, server, first, last):
        """Stay a few chunks ahead of the answers. Return whether all rows were acknowledged."""
        ends = [*range(first + CHUNK_ROWS, last, CHUNK_ROWS), last]
        with contextlib.suppress(OSError), server.dial("ingress") as feed, feed.makefile() as answers:
            feed.sendall(f"COPY {self.stream} FROM STDIN (PRODUCER 'p', OFFSET {first})\n".encode())
            for index in range(len(ends) + 2):
                if index < len(ends):
                    feed.sendall(b"".join(self.lines[first + index * CHUNK_ROWS : ends[index]]) + b"\\sync\n")
                if index >= 2:
                    if not next((line for line in answers if not line.startswith("ERROR line")), "").startswith("OK"):
                        return False
                    self.acknowledged = max(self.acknowledged, ends[index - 2])
            return True
        return False


def stored_rows(server, stream):
    query = "SELECT accepted + rejected + late FROM tcq_streams WHERE name = %s"
    with contextlib.suppress(psycopg.OperationalError), server.connect() as sql:
        return sql.execute(query, [stream]).fetchone()


def finish(server, senders):
    """Send the whole feeds once more, close the last windows, and return every table."""
    for sender in senders:
        assert sender.send(server, 0, len(sender.lines)), server.log.read_text()
    with server.connect() as sql:
        for sender in senders:
            sql.execute(f"ADVANCE STREAM {sender.stream} BY '5 s'")
        columns = {"tcq_streams": "name, clock, accepted, rejected, late, waiting"}
        # A stored folder has the tables of the release that wrote it.
        present = {name for (name,) in sql.execute("SELECT relname FROM pg_class")}
        selects = {name: f"SELECT {columns.get(name, '*')} FROM {name}" for name in TABLES if name in present}
        return {name: Counter(text_rows(sql.execute(select))) for name, select in selects.items()}


def await_moment(server, moment, rng, is_sending):
    def snapshots():
        return set((server.data / "snapshots").iterdir())

    def log_size():
        with contextlib.suppress(FileNotFoundError):
            return (server.data / "tailrace.duckdb.wal").stat().st_size

    time.sleep(rng.random() * 0.1)
    if look := {"commit": log_size, "snapshot": snapshots}.get(moment):
        before = look()
        while look() == before and is_sending():
            pass


def has_opened_database(server):
    with contextlib.suppress(psutil.Error, KeyError):
        return any(file.path.endswith(".duckdb") for file in server.children["runtime"].open_files())


def kill(server, victim):
    if victim == "all":
        server.kill()
    elif victim == "server":
        server.process.kill()
        server.process.wait()
    else:
        server.children[victim].kill()


def kill_in_recovery(server, rng):
    """Kill a server that is down once more, while it comes back."""
    if server.process.poll() is not None:
        server.launch()
    wait_until(lambda: has_opened_database(server))
    time.sleep(rng.random() * 0.8)
    server.kill()


def run_round(server, senders, rng, rows):
    """Feed the server about this many more rows, kill it on the way, and say how."""
    victim, moment, goal = rng.choice(VICTIMS), rng.choice(MOMENTS), senders[0].acknowledged + rng.randrange(rows)
    threads = []
    for sender in senders:
        first = max(0, sender.acknowledged - rng.choice([0, 0, 1, 700, 3000]))
        last = min(len(sender.lines), sender.acknowledged + 2 * rows)
        threads.append(threading.Thread(target=sender.send, args=(server, first, last)))
        threads[-1].start()
    wait_until(lambda: senders[0].acknowledged >= goal or not threads[0].is_alive())
    await_moment(server, moment, rng, threads[0].is_alive)
    is_loaded = any(thread.is_alive() for thread in threads)
    kill(server, victim)
    for thread in threads:
        thread.join()
    return f"{victim}, at {moment if is_loaded else 'rest'}"


def compare(folder, seed, kills, rows_per_kill):
    """Return how the server was killed, and how many rows of tables were compared."""
    rng, done = random.Random(seed), Counter()
    feeds = {
        "trades": make_feed(seed, kills * rows_per_kill, 1900),
        "quotes": make_feed(seed + 1, kills * rows_per_kill, 0),
    }
    results = []
    for name, flags in (("calm", ()), ("killed", ("--snapshot-rows", "2000"))):
        (folder / name).mkdir()
        senders = [Sender(stream, lines) for stream, lines in feeds.items()]
        with Server(folder / name, *flags) as server:
            with server.connect() as sql:
                sql.execute(SCHEMA)
            while flags and done.total() < kills:
                done[how := run_round(server, senders, rng, rows_per_kill)] += 1
                if not how.startswith("ingress") and rng.random() < 0.35:
                    kill_in_recovery(server, rng)
                    done["all, in recovery"] += 1
                if server.process.poll() is not None:
                    server.start()
                for sender in senders:
                    [stored] = wait_until(lambda: stored_rows(server, sender.stream))  # noqa: B023
                    assert stored >= sender.acknowledged, f"acknowledged rows of {sender.stream} are lost ({how})"
            results.append(finish(server, senders))
            assert "Traceback" not in server.log.read_text(), server.log.read_text()
    calm, killed = results
    for name in TABLES:
        lost, added = calm[name] - killed[name], killed[name] - calm[name]
        assert not lost and not added, (
            f"{name}: lost {[*lost][:3]} ({lost.total()}), added {[*added][:3]} ({added.total()})"
        )
        assert bool(calm[name]) is (name != "tcq_errors"), name
    return done, sum(rows.total() for rows in calm.values())
