"""Two costly filters, and two join probes, whose selectivities swap in mid-feed: adaptive beside fixed orders."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv

from bench import trades
from tests.harness import Server

TARGET = 1.25
_START = np.datetime64("2024-03-04T09:30:00.000")
_END = b"\\advance 2024-03-05 00:00:00\n"
_KEYS, _PARTNERS = 1000, 50


@dataclass(frozen=True)
class Work:
    """`query` has its two steps as {0} and {1}. In each half, rows mostly pass one, and `rarely` the other."""

    name: str
    query: str
    steps: tuple[str, str]
    batch_query: str
    rarely: float


def _costly(column):
    """No digest sorts after 'z', or before ''."""
    return f"md5(md5(md5({column}::text))) < CASE WHEN {column} < {_KEYS} THEN 'z' ELSE '' END"


FILTERS = Work(
    "filters",
    "SELECT n FROM events < NOW > WHERE {0} AND {1}",
    (_costly("a"), _costly("b")),
    f"SELECT n FROM events WHERE a < {_KEYS} AND b < {_KEYS}",
    rarely=0.01,
)
PROBES = Work(
    "probes",
    "SELECT n FROM events < NOW > {0} {1}",
    tuple(f"JOIN of_{name} < VISIBLE '1 day' > ON of_{name}.key = events.{name}" for name in "ab"),
    f"SELECT n FROM events, range({_PARTNERS**2}) WHERE a < {_KEYS} AND b < {_KEYS}",
    rarely=0.00005,
)


def write_halves(folder, rows, rarely):
    """A value passes if it is below _KEYS."""
    random, paths = np.random.default_rng(4), [folder / "first.csv", folder / "second.csv"]
    for half, path in enumerate(paths):
        numbers = np.arange(half * rows // 2, (half + 1) * rows // 2)
        shares = (rarely, 0.95)[:: -1 if half else 1]
        a, b = (random.integers(_KEYS, size=len(numbers)) + _KEYS * (random.random(len(numbers)) >= p) for p in shares)
        events = pa.table({"n": numbers, "a": a, "b": b, "t": _START + 1 + numbers // 10})
        pa.csv.write_csv(events, path, pa.csv.WriteOptions(include_header=False))
    return paths


def run(query, adaptive, halves, rows):
    """Return the seconds for each half, and the answer."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        sql.execute("CREATE STREAM events (n bigint, a integer, b integer, t timestamp CQTIME)")
        for name in ("of_a", "of_b"):
            sql.execute(f"CREATE STREAM {name} (key integer, t timestamp CQTIME)")
        sql.execute(f"SET adaptive_routing = {adaptive}; DECLARE c CURSOR WITH HOLD FOR {query}")
        for name in ("of_a", "of_b"):
            server.send(f"{name}\n" + "".join(f"{key},{_START}\n" for key in range(_KEYS)) * _PARTNERS + _END.decode())
        seconds = [trades.send_feed(server, path, rows // 2, b"", "events") for path in halves]
        return seconds, [n for (n,) in sql.execute("FETCH ALL FROM c WITH (TIMEOUT 0)")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{arguments.rows:,} rows; seconds for each half, the median of {arguments.runs} runs taken in turns")
    print("work     a, then b   b, then a   adaptive    times the best  rows checked")
    for work in (FILTERS, PROBES):
        with tempfile.TemporaryDirectory() as folder:
            halves = write_halves(Path(folder), arguments.rows, work.rarely)
            events = f"WITH events(n, a, b, t) AS (FROM read_csv({[str(path) for path in halves]}, header = false))"
            expected = duckdb.sql(f"{events} {work.batch_query} ORDER BY n").fetchnumpy()["n"]
            plans = [(work.steps, "off"), (work.steps[::-1], "off"), (work.steps, "on")]
            times = np.zeros((arguments.runs, len(plans), 2))
            for turn, plan in np.ndindex(times.shape[:2]):
                steps, adaptive = plans[plan]
                times[turn, plan], answer = run(work.query.format(*steps), adaptive, halves, arguments.rows)
                assert len(expected) and np.array_equal(answer, expected), "the answer differs from DuckDB's"
        *fixed, adaptive = medians = np.median(times, axis=0)
        ratios = adaptive / np.min(fixed, axis=0)
        note = f"  over the target of {TARGET}" * bool(ratios.max() > TARGET)
        note += "  not ahead of both fixed orders" * bool(adaptive.sum() >= np.sum(fixed, axis=1).min())
        figures = "  ".join(f"{first:4.2f} {second:5.2f}" for first, second in (*medians, ratios))
        print(f"{work.name:7}  {figures}      {len(expected):12,}{note}", flush=True)


if __name__ == "__main__":
    main()
