"""The command. It exits with 1 if a value differs, or if 1% or more is refused."""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from tests.differential.grammar import TOPICS
from tests.differential.report import Report
from tests.differential.rounds import Options, run


def main() -> int:
    parser = argparse.ArgumentParser("python -m tests.differential", description="Compare expressions with PostgreSQL.")
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--count", type=int, default=1000, help="how many expressions")
    add("--topic", nargs="+", action="extend", choices=TOPICS, default=[])
    add("--jobs", type=int, default=1, help="pairs of servers; the findings do not depend on it")
    add("--standing", type=float, default=Options.standing_share, help="share asked in standing queries (%(default)s)")
    add("--evaluator", type=float, default=Options.evaluator_share, help="share offered to the evaluator (%(default)s)")
    add("--groups", type=int, default=40, help="how many groups of findings to show under a heading (%(default)s)")
    flags = parser.parse_args()
    options = Options(flags.seed, flags.count, flags.topic, flags.standing, flags.evaluator)

    report, began = Report(), time.monotonic()
    with ProcessPoolExecutor(flags.jobs) as pool:
        for part in pool.map(partial(run, options), [options.rounds[job :: flags.jobs] for job in range(flags.jobs)]):
            report.merge(part)
    seconds = time.monotonic() - began
    print(report.text(flags.groups))
    print(f"{flags.count} expressions of seed {flags.seed} in {seconds:.0f} s, {flags.count / seconds:.0f} a second")
    return 0 if report.passes else 1


if __name__ == "__main__":
    sys.exit(main())
