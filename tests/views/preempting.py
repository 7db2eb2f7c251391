"""Loaded into the server by --functions. It changes no answer.

Views run out of time at random steps, whatever the clock says, and their queues and large steps begin at a few rows.
"""

import random
import sys
import threading
from concurrent.futures import Future

import tailrace
from tailrace.engine.circuit import dataflow, joins
from tailrace.runtime.preemption import fiber
from tailrace.runtime.views import node, queue

_draw = random.Random(0)
_CHANCE, _LONGEST_PAUSE = 0.1, 0.02
_allow_suspension = fiber.Preemptible.allow_suspension


def _suspend_by_chance(self):
    if (own := fiber._current()) and _is_in_view(sys._getframe()) and _draw.random() < _CHANCE:
        threading.Timer(_draw.random() * _LONGEST_PAUSE, (pause := Future()).set_result, [None]).start()
        own._deadline = 0.0
        own._suspend()
        own.wait_for(pause)
    _allow_suspension(self)


def _is_in_view(frame):
    return frame is not None and (frame.f_code.co_qualname.startswith("Computation.") or _is_in_view(frame.f_back))


fiber.Preemptible.allow_suspension = _suspend_by_chance
dataflow.MANY_ROWS = joins.MANY_ROWS = 5
queue._SLICE_ENTRIES, queue._PIECE_BYTES, queue._MOST_ARRIVALS = 3, 700, 4
node._SECONDS_ALONE = 0.0


@tailrace.function("integer", returns="integer")
def unchanged(values):
    """A file of functions must have one."""
    return values
