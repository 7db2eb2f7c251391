"""Kill loaded servers many times, and compare every table with that of a server that was left alone.

A trial has its own seed, folder and servers, and a few of one workload's queries.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path

from tests.crashes.kills import IN_RECOVERY, compare
from tests.crashes.workloads import WORKLOADS
from tests.harness import Server
from tests.templates import Template

KILLS_PER_TRIAL = 25


def fork_servers():
    Server.templates = (Template(), Template())


def run_trial(seed, kills, queries):
    """Return the kills, the rows that were compared, and what went wrong, in which case the folder stays."""
    workload = WORKLOADS[seed % len(WORKLOADS)]
    workload = workload.sample(seed, min(queries, len(workload.queries)))
    folder = Path(tempfile.mkdtemp(prefix=f"crashes-{seed}-"))
    try:
        done, rows = compare(folder, workload, seed, kills)
    except Exception:
        return Counter(), 0, f"seed {seed} failed, in {folder}, with {workload.queries}\n{traceback.format_exc()}"
    shutil.rmtree(folder)
    return done, rows, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="under load; those in recovery come on top")
    parser.add_argument("--seed", type=int, default=100, help="of the first trial")
    parser.add_argument("--queries", type=int, default=4, help="in each trial, besides those that they read")
    parser.add_argument("--jobs", type=int, default=2, help="trials that run side by side")
    arguments = parser.parse_args()
    seeds, began = itertools.count(arguments.seed), time.monotonic()
    done, rows, failures, left, running = Counter(), 0, 0, arguments.kills, {}
    with ProcessPoolExecutor(arguments.jobs, initializer=fork_servers) as pool:
        while left or running:
            while left and len(running) < arguments.jobs:
                left -= (kills := min(left, KILLS_PER_TRIAL))
                running[pool.submit(run_trial, next(seeds), kills, arguments.queries)] = kills
            for trial in wait(running, return_when=FIRST_COMPLETED).done:
                (own, compared, failure), wanted = trial.result(), running.pop(trial)
                if failure:
                    print(failure)
                    failures += 1
                else:
                    left += wanted - (own.total() - own[IN_RECOVERY])
                done, rows = done + own, rows + compared
                loaded = done.total() - done[IN_RECOVERY]
                print(f"{time.monotonic() - began:5.0f} s  {loaded} of {arguments.kills} kills", flush=True)
    for how, count in sorted(done.items()):
        print(f"{count:4}  {how}")
    print(f"{loaded} kills under load and {done[IN_RECOVERY]} in recovery; {rows:,} rows were equal")
    print(f"trials that failed, or lost or doubled a row: {failures} (target: 0)")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
