"""Patches the runtime of the fixture `preempting_server`. It changes no answer.

Queries run out of time at random calls, whatever the clock says, and their queues and large steps begin at a few rows.
"""

import random
import threading
from concurrent.futures import Future

from tailrace.cluster.circuits import dataflow as partitioned
from tailrace.cluster.circuits import pace
from tailrace.engine.circuit import dataflow, forgetting, joins
from tailrace.runtime.preemption import fiber
from tailrace.runtime.tasks import lag, rounds
from tailrace.runtime.views import node, queue

_draw = random.Random(0)
_CHANCE, _LONGEST_PAUSE = 0.1, 0.02
_allow_suspension = fiber.Preemptible.allow_suspension


def _suspend_by_chance(self):
    if (own := fiber._current()) and _draw.random() < _CHANCE:
        threading.Timer(_draw.random() * _LONGEST_PAUSE, (pause := Future()).set_result, [None]).start()
        own._deadline = 0.0
        own._suspend()
        own.wait_for(pause)
    _allow_suspension(self)


def patch():
    fiber.Preemptible.allow_suspension = _suspend_by_chance
    rounds._RECENT_BYTES, lag._QUEUED_BYTES = 20_000, 40_000
    dataflow.MANY_ROWS = joins.MANY_ROWS = 5
    forgetting._FEW_ENTRIES = forgetting._FEW_BUCKETS = 0
    queue._SLICE_ENTRIES, queue._PIECE_BYTES, queue._MOST_ARRIVALS = 3, 700, 4
    node._SECONDS_ALONE = 0.0
    partitioned._LEAST_ROWS, partitioned._FEW_ENTRIES = 8, 8
    pace.Pace.favours_workers = lambda _: _draw.random() < 0.8
