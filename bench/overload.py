"""A costly query under each overload policy, offered up to ten times the rate that it can take."""

import argparse
import io
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from bench.footprint import with_peak_memory
from tests.harness import Server

POLICIES = ("BLOCK", "SPOOL", "DROP", "SUMMARIZE")
LOADS = (0.5, 1, 2, 5, 10)
KEYS, STEP, MAX_LAG = 1000, 0.01, 1.0
COSTLY = """
    SELECT window_end() AS second, k, count(*) AS n, sum(v) AS total, count(*) FILTER (WHERE vital) AS vital
    FROM {} < VISIBLE '1 s' ADVANCE '1 s' > WHERE md5(repeat(k || v, 400)) <> '' GROUP BY k
"""
PROBE = "SELECT count(*), window_shed(), window_end() FROM {} < VISIBLE '50 ms' ADVANCE '50 ms' >"
_START = np.datetime64("2024-03-04T09:30:00.000000")


class Feed:
    """Rows for each step of the wall clock, whose times are when they are due. Keys follow Zipf's law."""

    def __init__(self, rates, seed=9):
        random, counts = np.random.default_rng(seed), np.rint(np.asarray(rates) * STEP).astype(int)
        count, shares = counts.sum(), 1 / np.arange(1, KEYS + 1)
        steps = np.repeat(np.arange(len(counts)), counts) + random.random(count)
        names = pa.array([f"key{number:04}" for number in range(KEYS)])
        self.rows = pa.table(
            {
                "k": names.take(random.choice(KEYS, count, p=shares / shares.sum())),
                "v": random.lognormal(3, 1, count).round(2),
                "vital": random.random(count) < 0.02,
                "ts": _START + np.sort(steps * STEP * 1e6).astype(np.int64),
            }
        )
        self.seconds, self.pieces = len(counts) * STEP, []
        for first, size in zip(np.cumsum(counts) - counts, counts, strict=True):
            options = pa.csv.WriteOptions(include_header=False, quoting_style="none")
            pa.csv.write_csv(self.rows.slice(first, size), text := io.BytesIO(), options)
            self.pieces.append(text.getvalue())

    def send(self, server, stream, began, is_paced=True):
        """Return how late the last byte was written, and the sender's totals."""
        with server.dial("ingress") as peer, peer.makefile() as answer:
            peer.settimeout(None)
            peer.sendall(f"{stream}\n".encode())
            for step, piece in enumerate(self.pieces, 1):
                time.sleep(max(0, began + step * STEP - time.monotonic()) * is_paced)
                peer.sendall(piece)
            behind = time.monotonic() - began - self.seconds
            peer.sendall(f"\\advance {_START + round(self.seconds * 1e6)}\n".encode())
            peer.shutdown(socket.SHUT_WR)
            return behind, {name: int(n) for name, n in (word.split("=") for word in answer.read().split()[1:])}


@dataclass
class Outcome:
    """The errors are those of the worst window of one second."""

    lag: float
    behind: float
    shed: float
    vital_lost: float
    overall_error: float
    group_error: float
    peak: int
    stolen: float
    """The share of the machine's time that its host gave to others, which lowers what the query can take."""

    def __str__(self):
        return (
            f"p99 lag {self.lag:5.2f} s, sender {self.behind:5.2f} s behind, shed {self.shed:6.1%}"
            f" (of vital rows {self.vital_lost:5.1%}), error {self.overall_error:7.3%} overall and"
            f" {self.group_error:7.3%} in a group, peak {self.peak / 1e6:.0f} MB, stolen {self.stolen:.0%}"
        )


def watch(server, stream, feed, began, ready):
    """Return how long after it was due each probe window came, and the sum of their window_shed()."""
    lags, shed = [], 0
    with server.connect() as sql:
        sql.execute(f"DECLARE probe CURSOR FOR {PROBE.format(stream)}")
        ready.wait()
        while len(lags) < round(feed.seconds / 0.05):
            for _, count, end in sql.execute("FETCH ALL FROM probe"):
                due = (np.datetime64(end) - _START) / np.timedelta64(1, "s")
                lags.append(time.monotonic() - began[0] - due)
                shed += count
    return lags, shed


def errors(feed, found):
    """Return the worst relative error of a count or sum: overall, and in a group with 1% of its window's rows."""
    found, rows = (
        pa.table(dict(zip(("second", "k", "n", "total", "vital"), zip(*found, strict=True), strict=True))),
        feed.rows,
    )
    return (
        duckdb.connect()
        .register("found", found)
        .register("feed", rows)
        .sql("""
        WITH exact AS (
            SELECT date_trunc('second', ts) + INTERVAL 1 SECOND AS second, k, count(*) AS n, sum(v) AS total
            FROM feed GROUP BY ALL),
        pairs AS (
            SELECT second, e.n, e.total, coalesce(f.n, 0) AS fn, coalesce(f.total, 0) AS ftotal,
                e.n / sum(e.n) OVER (PARTITION BY second) AS share
            FROM exact e LEFT JOIN found f USING (second, k))
        SELECT
            (SELECT max(worse) FROM (
                SELECT greatest(abs(sum(fn) / sum(n) - 1), abs(sum(ftotal) / sum(total) - 1)) AS worse
                FROM pairs GROUP BY second)),
            (SELECT max(greatest(abs(fn / n - 1), abs(ftotal / total - 1))) FROM pairs WHERE share >= 0.01),
            1 - (SELECT sum(vital) FROM found) / (SELECT count(*) FROM feed WHERE vital)
    """)
        .fetchall()[0]
    )


def run(*streams, is_paced=True):
    """Each stream is its clauses and its feed. Return an outcome for each."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        names, began, ready = [f"s{i}" for i in range(len(streams))], [0.0], threading.Barrier(len(streams) + 1)
        for name, (clauses, _) in zip(names, streams, strict=True):
            sql.execute(f"CREATE STREAM {name} (k text, v float, vital boolean, ts timestamp CQTIME) {clauses}")
            sql.execute(f"CREATE ACTIVE TABLE {name}_found APPEND AS {COSTLY.format(name)}")
        feeds = dict(zip(names, (feed for _, feed in streams), strict=True))

        def offer():
            with ThreadPoolExecutor(2 * len(streams)) as pool:
                watched = [pool.submit(watch, server, name, feed, began, ready) for name, feed in feeds.items()]
                ready.wait()
                began[0] = time.monotonic()
                sent = [pool.submit(feed.send, server, name, began[0], is_paced) for name, feed in feeds.items()]
                return [(*one.result(), *other.result()) for one, other in zip(watched, sent, strict=True)]

        psutil.cpu_times_percent()
        results, peak = with_peak_memory(server, offer)
        stolen = psutil.cpu_times_percent().steal / 100
        outcomes = []
        for (name, feed), (lags, in_windows, behind, totals) in zip(feeds.items(), results, strict=True):
            counted = sql.execute("SELECT accepted, shed FROM tcq_streams WHERE name = %s", [name]).fetchone()
            assert counted == (totals["accepted"], totals["shed"]) and in_windows == totals["shed"], "the counts differ"
            assert sum(counted) == len(feed.rows), "rows are in no total"
            overall, in_group, vital = errors(feed, sql.execute(f"SELECT * FROM {name}_found").fetchall())
            assert totals["shed"] or max(overall, in_group) < 1e-9, "nothing was shed, and yet the answer is wrong"
            lag = np.percentile(lags, 99) if is_paced else lags[-1] + feed.seconds
            outcomes.append(Outcome(lag, behind, in_windows / len(feed.rows), vital, overall, in_group, peak, stolen))
        return outcomes


def steady(rate, seconds):
    return np.full(round(seconds / STEP), rate)


def plot(sweep, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "overload", "font.family": "sans-serif"})
    figure, (accuracy, lag) = pyplot.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for policy, style in zip(POLICIES, ("s-", "x--", "v-", "o-"), strict=True):
        accuracy.plot(LOADS, [100 * round(each.group_error, 9) for each in sweep[policy]], style, label=policy)
        lag.plot(LOADS, [each.lag for each in sweep[policy]], style)
    accuracy.set_yscale("symlog", linthresh=0.1)
    accuracy.set(ylabel="worst error in a group, %", ylim=(-0.02, 150))
    lag.set(yscale="log", ylabel="p99 lag, seconds")
    lag.axhline(2 * MAX_LAG, color="grey", linewidth=0.8, linestyle=":")
    lag.annotate("twice max_lag", (LOADS[0], 2.2 * MAX_LAG), color="grey")
    for axes in (accuracy, lag):
        axes.set(xscale="log", xlabel="offered rate, times what the query can take")
        axes.set_xticks(LOADS, [f"{each:g}" for each in LOADS])
        axes.minorticks_off()
        axes.yaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    accuracy.legend(frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=POLICIES)
    parser.add_argument("--plot", type=Path, help="write the SVG of accuracy and lag against load here")
    arguments = parser.parse_args()
    seconds, sweep = arguments.seconds, {}
    sample = Feed(steady(100_000, 6))
    capacity = len(sample.rows) / run(("", sample), is_paced=False)[0].lag
    print(f"the query can take {capacity:,.0f} rows a second")
    bursts = Feed(np.tile(np.append(steady(10 * capacity, 1), steady(0.3 * capacity, 3)), 3))
    for policy in arguments.policies:
        for load in LOADS:
            [outcome] = run((f"ON OVERLOAD {policy}", Feed(steady(load * capacity, seconds))))
            sweep.setdefault(policy, []).append(outcome)
            print(f"{policy:9} {load:5} x  {outcome}", flush=True)
        print(f"{policy:9}  bursts  {run((f'ON OVERLOAD {policy}', bursts))[0]}", flush=True)
    if "DROP" in arguments.policies:
        flood, light = Feed(steady(10 * capacity, seconds)), Feed(steady(0.25 * capacity, seconds), seed=10)
        for name, feed in (("10 x", flood), ("bursts", bursts)):
            print(f"DROP WHERE NOT vital, {name}: {run(('ON OVERLOAD DROP WHERE NOT vital', feed))[0]}", flush=True)
            high, low = run(("ON OVERLOAD DROP WITH (priority = 1)", light), ("ON OVERLOAD DROP", feed))
            print(f"priority 1 at 0.25 x: {high}\npriority 0, {name}: {low}", flush=True)
    if arguments.plot:
        plot(sweep, arguments.plot)


if __name__ == "__main__":
    main()
