"""Fail the disk at each step of each kind of commit, of a checkpoint, and of a start and a stop, in each way."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from tests.crashes.disk import Disk, Fault
from tests.crashes.faults import OPERATIONS, Trials


def fail_each_step(operation, faults, every):
    """Return how many faults came, and how many of them were not survived. The logs of those stay."""
    came = wrong = 0
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, closing(Disk(Path(scratch))) as disk:
        trials = Trials(disk, Path(scratch))
        steps = trials.steps(operation)
        cases = [(number, fault) for fault in faults for number in range(len(steps))]
        for number, fault in cases[::every]:
            try:
                trials.check(operation, fault, number)
            except Exception:
                wrong += 1
                kept = shutil.copy(trials.log, tempfile.mkdtemp(prefix="faults-"))
                print(f"{operation}, {fault.name} at step {number}, {steps[number]}: {kept}\n{traceback.format_exc()}")
            came += disk.has_failed
    seconds = time.monotonic() - began
    print(f"{operation:30} {len(steps):3} steps {came:4} faults {wrong:3} wrong {seconds:5.0f} s", flush=True)
    return came, wrong


def main():
    kinds = {each.name.lower(): each for each in Fault if each is not Fault.NONE}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", nargs="+", choices=OPERATIONS, default=list(OPERATIONS), metavar="NAME")
    parser.add_argument("--faults", nargs="+", choices=kinds, default=list(kinds))
    parser.add_argument("--every", type=int, default=1, metavar="N", help="run only every nth case")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    work = partial(fail_each_step, faults=[kinds[name] for name in arguments.faults], every=arguments.every)
    with ProcessPoolExecutor(arguments.jobs) as pool:
        came, wrong = map(sum, zip(*pool.map(work, arguments.operations), strict=True))
    print(f"{came} faults; with a wrong table, an unclear error or no recovery: {wrong} (target: 0)")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
