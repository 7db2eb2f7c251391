"""NEXMark: each query alone on a new server, with its results stored and checked."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.nexmark import events, flink
from bench.nexmark.run import COLUMNS, QUERIES, Checker, run, run_to_file
from tests.harness import Server


def on_tailrace(folder, rows, name, checker):
    with tempfile.TemporaryDirectory() as own, Server(Path(own)) as server:
        seconds = run(server, folder, rows, [name])
        if checker:
            checker.check(server, name)
    return seconds


def on_tailrace_to_file(folder, rows, name, checker):
    with tempfile.TemporaryDirectory() as own, Server(Path(own)) as server:
        seconds = run_to_file(server, folder, rows, name, checker.count(name))
    checker.check_files(folder / "found.csv", name)
    return seconds


def on_flink(python, folder, name, parallelism, checker):
    command = [python, flink.__file__, folder, name, str(parallelism), output := folder / "flink", json.dumps(COLUMNS)]
    seconds = float(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()[-1])
    checker.check_files(output / "part*", name)
    shutil.rmtree(output)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queries", nargs="*", default=QUERIES)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument(
        "--flink", metavar="PYTHON", help="one that has apache-flink, to run q0, q5, q7 and q8 there too"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        rows = events.write_events(folder := Path(name), arguments.events)
        checker, first = Checker(folder), None
        for query in arguments.queries:
            runs = (on_tailrace(folder, rows, query, None if turn else checker) for turn in range(arguments.runs))
            seconds = statistics.median(runs)
            first = first or seconds
            rate = arguments.events / seconds / 1e6
            line = f"{query:4}{rate:6.2f} million events a second, {first / seconds:.2f} of the first"
            if arguments.flink and query in flink.QUERIES:
                theirs = min(on_flink(arguments.flink, folder, query, each, checker) for each in (1, 2))
                ours = statistics.median(
                    on_tailrace_to_file(folder, rows, query, checker) for _ in range(arguments.runs)
                )
                line += f"; Flink {arguments.events / theirs / 1e6:.2f}, ratio {theirs / seconds:.1f}"
                line += f"; to a file as Flink does, {arguments.events / ours / 1e6:.2f}, ratio {theirs / ours:.1f}"
            print(line, flush=True)


main()
