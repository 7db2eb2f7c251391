"""Linear Road. By default, all three hours as fast as they go; with --paced, the busiest minutes in real time."""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet

from bench.footprint import with_peak_memory
from bench.linear_road import traffic
from bench.linear_road.run import run, write_input
from bench.linear_road.validator import ANSWERS, validate
from tests.harness import Server


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xways", type=int, default=1, help="L, the number of expressways")
    parser.add_argument("--paced", type=int, default=0, metavar="MINUTES")
    parser.add_argument("--warm", type=int, default=6, metavar="MINUTES", help="sent unpaced before the paced ones")
    parser.add_argument("--history", type=int, metavar="VEHICLES", help="that have 69 days of tolls, if not all")
    arguments = parser.parse_args()
    paced_from = traffic.SECONDS - 60 * arguments.paced if arguments.paced else math.inf
    first, source = paced_from - 60 * arguments.warm if arguments.paced else 0, traffic.Traffic(arguments.xways)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds = write_input(folder, source.steps(first, traffic.SECONDS))
        rows = pyarrow.parquet.read_metadata(folder / "road.parquet").num_rows
        history = traffic.history(arguments.xways, with_past := arguments.history or source.vehicles)
        print(
            f"L = {arguments.xways}: {rows:,} rows of {source.vehicles:,} vehicles, {with_past:,} with a past",
            flush=True,
        )
        with Server(folder) as server:
            (unpaced, responses), peak = with_peak_memory(
                server, lambda: run(server, folder, seconds, history, paced_from)
            )
        print(f"the unpaced part took {unpaced:.1f} s; peak memory {peak / 1e6:,.0f} MB", flush=True)
        holds = True
        for answer, verdict in validate(folder, arguments.xways, with_past).items():
            times, deadline = responses[answer], ANSWERS[answer][0]
            line = f"{answer:16}{verdict.answers:12,} answers, {verdict.telling:,} not 0, {verdict.wrong:,} wrong"
            if len(times):
                median, p99, worst = np.percentile(times, [50, 99, 100])
                line += f"; p50 {median:.2f} s, p99 {p99:.2f} s, worst {worst:.2f} s, of {deadline} s"
            holds &= not verdict.wrong and times.max(initial=0) <= deadline
            print(line, flush=True)
        print("it fails" if not holds else "it holds" if arguments.paced else "all is right; no deadline was tried")
        raise SystemExit(not holds)


main()
