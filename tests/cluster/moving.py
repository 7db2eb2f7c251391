"""Patches a runtime so that partitions move at random all the time, and are often saved. It changes no answer."""

import random

from tailrace.cluster import balancing, partitions
from tailrace.cluster.circuits import dataflow, pace
from tailrace.cluster.panes import ticks

_draw = random.Random(0)


def _anywhere(loads, owners, workers):
    stays = {each: owner for each, owner in owners.items() if owner in workers and _draw.random() < 0.96}
    return {each: stays.get(each) or _draw.choice(workers) for each in loads}


def patch():
    balancing.assign = _anywhere
    ticks._WORTH_A_CALL = 0
    partitions._BALANCE_SECONDS, partitions._LOG_CALLS = 0.0, 12
    # A view's changes of a few rows go to the workers too.
    dataflow._LEAST_ROWS, dataflow._FEW_ENTRIES = 8, 8
    pace.Pace.favours_workers = lambda _: _draw.random() < 0.8
