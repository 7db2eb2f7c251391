"""Which numbers each producer has delivered to a stream."""

import numpy as np

from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import Delivery
from tailrace.state.arrays import Mask

MAX_PRODUCERS = 100_000
MAX_RANGES = 1000

Ranges = list[tuple[int, int]]
"""Sorted ranges [first, after) that do not touch."""


class Producers:
    """`delivered` has the producer that was silent longest first. That one is forgotten when there are too many."""

    def __init__(self, delivered: dict[str, Ranges] | None = None) -> None:
        self.delivered = delivered or {}
        self.changed: set[str] = set()

    def unseen(self, delivery: Delivery) -> Mask:
        """Which of a batch's numbers are new?"""
        ranges, first = self.delivered.get(delivery.producer, []), delivery.first
        if len(ranges) >= MAX_RANGES and len(joined(ranges, first, first + delivery.count)) > MAX_RANGES:
            message = f'the numbers of producer "{delivery.producer}" have more than {MAX_RANGES} gaps'
            raise SqlError(SqlState.PROGRAM_LIMIT, message, hint="OFFSET should go on where its last rows ended.")
        is_new = np.ones(delivery.count, bool)
        for start, after in ranges:
            is_new[max(0, start - first) : max(0, after - first)] = False
        return is_new

    def note(self, delivery: Delivery) -> None:
        name, first = delivery.producer, delivery.first
        self.delivered[name] = joined(self.delivered.pop(name, []), first, first + delivery.count)
        self.changed.add(name)
        if len(self.delivered) > MAX_PRODUCERS:
            del self.delivered[oldest := next(iter(self.delivered))]
            self.changed.add(oldest)


def joined(ranges: Ranges, first: int, after: int) -> Ranges:
    """
    >>> joined([(0, 5), (7, 9), (20, 30)], 5, 8)
    [(0, 9), (20, 30)]
    """
    touching = [each for each in ranges if each[0] <= after and first <= each[1]] + [(first, after)]
    apart = [each for each in ranges if each[0] > after or first > each[1]]
    return sorted([*apart, (min(start for start, _ in touching), max(end for _, end in touching))])
