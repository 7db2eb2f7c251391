"""Many queries, each with its own cursor, beside one: the time for the feed, and the time to add a query."""

import argparse
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

from bench import trades
from bench.trades import SYMBOLS
from tests.harness import Server

_WINDOWS = [(4, 5), (6, 5), (15, 10), (60, 5)]
_TIMED_ADDITIONS = 15


@dataclass(frozen=True)
class Query:
    key: str
    condition: str
    visible: int = 60
    advance: int = 5

    def __str__(self):
        return f"""
            SELECT '{self.key}' AS key, window_end() AS t, sum(price * volume) / sum(volume) AS value, count(*) AS n
            FROM trades < VISIBLE '{self.visible} s' ADVANCE '{self.advance} s' > WHERE {self.condition}
        """


def alike(count):
    """With 100, these are W3."""
    return [
        Query(f"Q{i}", f"symbol = '{SYMBOLS[i * len(SYMBOLS) // count]}' AND volume > {i * 5000 // count}")
        for i in range(count)
    ]


def mixed(count):
    """Five shapes of predicate and four windows, with constants drawn at random."""
    random, queries = np.random.default_rng(2), []
    for i in range(count):
        symbol, price = random.choice(SYMBOLS), random.integers(10, 500)
        low, high = np.sort(random.integers(1, 10_001, 2))
        conditions = [
            f"symbol <> '{symbol}' OR price >= {price}",
            f"volume <= {high}",
            f"volume BETWEEN {low} AND {high}",
            f"NOT (volume = {low})",
            f"symbol = '{symbol}' AND volume > {low}",
        ]
        queries.append(Query(f"Q{i}", conditions[i % 5], *_WINDOWS[i % 4]))
    return queries


def declare(sql, name, query):
    began = time.perf_counter()
    sql.execute(f"DECLARE {name} CURSOR WITH HOLD FOR {query}")
    return time.perf_counter() - began


def time_to_add(sql):
    """Each is closed again, so that all are added to the same number."""
    times = []
    for index in range(_TIMED_ADDITIONS):
        times.append(declare(sql, "added", Query("new", f"symbol = 'new' AND volume > {index}")))
        sql.execute("CLOSE added")
    return statistics.median(times)


def run(queries, feed, rows):
    """Return the seconds until the last cursor is read, those to add the first query and one more, and all rows."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        trades.create_trades(sql)
        to_add_first = time_to_add(sql)
        for query in queries:
            declare(sql, query.key, query)
        began = time.perf_counter()
        trades.send_feed(server, feed, rows, trades.closing_heartbeat(rows, trades.W2))
        last = sql.execute(f"FETCH ALL FROM {queries[-1].key}").fetchall()
        seconds = time.perf_counter() - began
        answers = [sql.execute(f"FETCH ALL FROM {query.key}").fetchall() for query in queries[:-1]]
        return seconds, to_add_first, time_to_add(sql), [*answers, last]


def check(queries, answers, batch):
    """Compare with each query's own pass over the feed. Return how many rows that was."""
    sums_sql = "SELECT second, sum(price * volume), sum(volume), count(*) FROM feed WHERE {} GROUP BY 1 ORDER BY 1"
    for query, answer in zip(queries, answers, strict=True):
        seconds, *sums = batch.sql(sums_sql.format(query.condition)).fetchnumpy().values()
        keys, ends, values, counts = zip(*answer, strict=True)
        ends = np.array(ends, "M8[s]").astype(np.int64)
        first, after = np.searchsorted(seconds, (ends - query.visible, ends))
        amounts, shares, rows = (np.append(0, np.cumsum(each, dtype=np.longdouble)) for each in sums)
        with np.errstate(invalid="ignore"):
            expected = ((amounts[after] - amounts[first]) / (shares[after] - shares[first])).astype(float)
        assert set(keys) == {query.key} and set(np.diff(ends)) == {query.advance}, query
        is_covered = (seconds >= ends[0] - query.advance) & (seconds < ends[-1] + query.advance - query.visible)
        assert is_covered.all() and np.array_equal(counts, rows[after] - rows[first]), query
        assert np.allclose(np.array(values, float), expected, rtol=1e-9, atol=0, equal_nan=True), query
    return sum(map(len, answers))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    sets = {
        "one": (alike(1), 1),
        "100 alike": (alike(100), 1.5),
        "1,000 alike": (alike(1000), 3),
        "1,000 mixed": (mixed(1000), 6),
    }
    print(f"{arguments.rows:,} rows; the median of {arguments.runs} runs taken in turns")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as batch:
        trades.write_feed(feed := Path(folder) / "feed.csv", arguments.rows)
        batch.execute(f"""
            SET enable_progress_bar = false;
            CREATE TABLE feed AS SELECT *, (epoch_us(qtime) // 1000000)::integer AS second
            FROM {trades.read_feed(feed)} ORDER BY symbol, volume;
            SET perfect_ht_threshold = 20
        """)
        times, checked = {name: [] for name in sets}, {}
        for _ in range(arguments.runs):
            for name, (queries, _target) in sets.items():
                *seconds, answers = run(queries, feed, arguments.rows)
                times[name].append(seconds)
                checked[name] = checked.get(name) or check(queries, answers, batch)
    medians = {name: np.median(each, axis=0) for name, each in times.items()}
    print("queries      seconds  times one  ms to add the first  to add another  ratio  rows checked")
    for name, (seconds, first, another) in medians.items():
        ratio, target = seconds / medians["one"][0], sets[name][1]
        note = f"  over the target of {target}" * bool(ratio > target) + "  adding is over the target of 2" * bool(
            another > 2 * first
        )
        added = f"{1000 * first:19.1f}  {1000 * another:14.1f}  {another / first:5.2f}"
        print(f"{name:11}  {seconds:7.2f}  {ratio:9.2f}  {added}  {checked[name]:12,}{note}")


if __name__ == "__main__":
    main()
