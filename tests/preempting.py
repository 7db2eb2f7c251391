"""Loaded into the server by --functions. It changes no answer.

Queries run out of time at random calls, whatever the clock says, and their queues overflow after a few rounds.
"""

import random
import threading
from concurrent.futures import Future

import tailrace
from tailrace.runtime.preemption import fiber
from tailrace.runtime.tasks import lag, rounds

_draw = random.Random(0)
_CHANCE, _LONGEST_PAUSE = 0.15, 0.05
_allow_suspension = fiber.Preemptible.allow_suspension


def _suspend_by_chance(self):
    if (own := fiber._current()) and _draw.random() < _CHANCE:
        threading.Timer(_draw.random() * _LONGEST_PAUSE, (pause := Future()).set_result, [None]).start()
        own._deadline = 0.0
        own._suspend()
        own.wait_for(pause)
    _allow_suspension(self)


fiber.Preemptible.allow_suspension = _suspend_by_chance
rounds._RECENT_BYTES, lag._QUEUED_BYTES = 20_000, 40_000


@tailrace.function("integer", returns="integer")
def unchanged(values):
    """A file of functions must have one."""
    return values
