"""A materialized view with more state than memory: its peak, the size of a checkpoint, a restart, and its speed."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bench.footprint import cpu_seconds, processes_of, with_peak_memory
from bench.trades import send_feed
from tests.harness import Server

PEAK_TARGET, CHECKPOINT_TARGET = 3e9, 0.05
SPEED_TARGETS = {"uniform": 0.2, "Zipf": 0.5}
_CHANGES = 10
_PRIME = 1_000_003


class Totals:
    """A view of each key's count and sum, and what it must hold."""

    def __init__(self, server, folder, keys, kind=""):
        self._server, self._feed = server, folder / "feed.csv"
        self._counts, self._sums = np.zeros(keys, np.int64), np.zeros(keys, np.int64)
        self.draw = np.random.default_rng(1)
        self.run(f"CREATE STREAM s (k bigint, v integer, ts timestamptz CQTIME SYSTEM) {kind}")
        self.run("CREATE MATERIALIZED VIEW totals AS SELECT k, count(*) AS n, sum(v) AS total FROM s GROUP BY k")

    def run(self, statement):
        with self._server.connect() as sql:
            result = sql.execute(statement)
            return result.fetchone() if result.description else None

    def send(self, keys):
        """Return the seconds until the view shows a row for each of these keys, and the server's CPU seconds."""
        values = self.draw.integers(1, 1000, len(keys))
        pa.csv.write_csv(pa.table({"k": keys, "v": values}), self._feed, pa.csv.WriteOptions(include_header=False))
        np.add.at(self._counts, keys, 1)
        np.add.at(self._sums, keys, values)
        before = cpu_seconds(processes := processes_of(self._server))
        began = time.perf_counter()
        send_feed(self._server, self._feed, len(keys), b"", "s")
        # A write does not wait for a view that has fallen behind, but a reader does.
        self.run("SELECT k FROM totals LIMIT 1")
        return time.perf_counter() - began, cpu_seconds(processes) - before

    def state_bytes(self):
        return self.run("SELECT state_bytes FROM tcq_queries WHERE name = 'totals'")[0]

    def check(self):
        """Each key has a weight of its own, so a count or sum under a wrong key shows too."""
        weights = np.arange(len(self._counts)) % _PRIME + 1
        wanted = np.count_nonzero(self._counts), self._counts @ weights, self._sums @ weights
        weight = f"(k % {_PRIME} + 1)"
        held = self.run(f"SELECT count(*), sum(n * {weight}), sum(total::bigint * {weight}) FROM totals")
        assert tuple(map(int, held)) == tuple(map(int, wanted)), "the view is wrong"


def state_files(server):
    return {path.stat().st_ino: path.stat().st_size for path in (server.data / "snapshots").iterdir()}


def report(name, figure, target="", is_met=True):
    print(f"{name:52}{figure:>12}  {target}{'' if is_met else '  missed'}".rstrip(), flush=True)


def report_peak(name, server, work):
    began = time.perf_counter()
    _, peak = with_peak_memory(server, work)
    name = f"{name}, in {time.perf_counter() - began:.0f} s: peak"
    report(name, f"{peak / 1e9:.2f} GB", f"under {PEAK_TARGET / 1e9:.0f} GB", peak < PEAK_TARGET)


def many_keys(keys, refreshes):
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        view = Totals(server, Path(folder), keys, "TYPE ARCHIVED" * refreshes)
        report_peak(f"{keys:,} keys", server, lambda: (view.send(view.draw.permutation(keys)), view.check()))
        state, shares = view.state_bytes(), []
        report("state", f"{state / 1e9:.2f} GB")

        def change():
            for _ in range(_CHANGES):
                before = state_files(server)
                view.send(view.draw.choice(keys, keys // 100, replace=False))
                shares.append(sum(size for _, size in state_files(server).items() - before.items()) / state)

        report_peak(f"{_CHANGES} changes of 1%", server, change)
        median = float(np.median(shares))
        report("state written for one, median", f"{median:.1%}", "under 5%", median < CHECKPOINT_TARGET)
        report("the mean and the most, with merges of files", f"{np.mean(shares):.1%}, {max(shares):.1%}")
        server.kill()
        began = time.perf_counter()
        server.start()
        view.send(np.array([0]))
        report("from a start after a kill until a row shows", f"{time.perf_counter() - began:.1f} s")
        view.check()
        if refreshes:
            report_peak("REFRESH", server, lambda: (view.run("REFRESH MATERIALIZED VIEW totals"), view.check()))


def speeds(keys, rows, budget):
    """Return the state's size, and for each distribution, the seconds that its rows took."""
    flags = ("--state-memory", f"{budget >> 10}kB")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder), *flags) as server:
        view = Totals(server, Path(folder), keys)
        view.send(by_rank := view.draw.permutation(keys))
        state = view.state_bytes()
        ranks = {
            "Zipf": (keys ** view.draw.random(rows)).astype(int) - 1,
            "uniform": view.draw.integers(keys, size=rows),
        }
        times = {name: view.send(by_rank[each]) for name, each in ranks.items()}
        view.check()
        return state, times


def past_the_budget(keys, rows):
    state, within = speeds(keys, rows, 8 << 30)
    _, past = speeds(keys, rows, state // 10)
    print(f"\n{keys:,} keys, {state / 1e6:.0f} MB; million rows a second within the budget, and at ten times it")
    for name, target in SPEED_TARGETS.items():
        (fast, fast_cpu), (slow, slow_cpu) = within[name], past[name]
        figures = (
            f"{name:8}{rows / fast / 1e6:5.2f}  {rows / slow / 1e6:5.2f}   share by CPU time {fast_cpu / slow_cpu:.2f}"
        )
        report(figures, f"{fast / slow:.2f}", f"at least {target}", fast / slow >= target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=20_000_000, help="of the large view; 0 leaves it out")
    parser.add_argument("--speed-keys", type=int, default=4_000_000, help="of the view that is timed; 0 leaves it out")
    parser.add_argument("--refresh", action="store_true", help="archive the stream, and refresh the large view too")
    flags = parser.parse_args()
    if flags.keys:
        many_keys(flags.keys, flags.refresh)
    if flags.speed_keys:
        past_the_budget(flags.speed_keys, flags.speed_keys)


if __name__ == "__main__":
    main()
