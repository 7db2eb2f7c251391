"""Rows from a device whose clock is far ahead. They wait for their time, but do not count as the stream's newest.

A stream is *live* while its newest row is near the wall clock, or was when it came. There a row is *stray* if it is
over a minute ahead of the wall clock, and not near that newest row.
"""

import numpy as np

from tailrace.model.times import EARLIEST, MINUTE, Int64s
from tailrace.state.arrays import Mask

NEAR = 10 * MINUTE
AHEAD = MINUTE
PATIENCE = 10 * MINUTE
"""Once only stray rows have come for this long, theirs is taken to be the right time."""


def newest_before(times: Int64s, newest: int) -> Int64s:
    """
    >>> newest_before(np.array([3, 1, 7, 5]), 2).tolist()
    [2, 3, 3, 7]
    """
    return np.maximum.accumulate(np.append(newest, times[:-1]))


def strays(times: Int64s, wall: int, newest: int, is_live: bool) -> Mask:
    """Take the stream's `newest` time before these rows, and whether that made it live.

    >>> strays(np.array([0, 120, 5, 12, 120]) * MINUTE, wall=0, newest=EARLIEST, is_live=False).tolist()
    [False, True, False, False, False]
    """
    is_stray = is_ahead = times > wall + AHEAD
    # Whether a row is stray depends on the rows before it. Each pass settles more of them, and a few settle all.
    while is_ahead.any():
        before = newest_before(np.where(is_stray, EARLIEST, times), newest)
        found = is_ahead & (times > before + NEAR) & np.where(before == newest, is_live, abs(before - wall) <= NEAR)
        if np.array_equal(found, is_stray):
            break
        is_stray = found
    return is_stray
