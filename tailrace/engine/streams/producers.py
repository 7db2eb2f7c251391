"""Which numbers each producer has delivered to a stream."""

import numpy as np

from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import Delivery
from tailrace.model.times import Int64s
from tailrace.state.arrays import Mask

MAX_PRODUCERS = 100_000
MAX_RANGES = 1000
_MOST_CRASHES = 16

Ranges = list[tuple[int, int]]
"""Sorted ranges [first, after) that do not touch."""


class Producers:
    """`delivered` has the producer that was silent longest first. That one is forgotten when there are too many."""

    def __init__(self, delivered: dict[str, Ranges] | None = None) -> None:
        self.delivered = delivered or {}
        self.changed: set[str] = set()
        self.crash_clocks: list[int] = []
        """The stream's clock at each crash that took rows which waited. See `note_crash`."""

    def unseen(self, delivery: Delivery) -> Mask:
        """Which of a batch's numbers are new?"""
        ranges, first = self.delivered.get(delivery.producer, []), delivery.first
        if len(ranges) >= MAX_RANGES and len(joined(ranges, first, first + delivery.count)) > MAX_RANGES:
            message = f'the numbers of producer "{delivery.producer}" have more than {MAX_RANGES} gaps'
            raise SqlError(SqlState.PROGRAM_LIMIT, message, hint="OFFSET should go on where its last rows ended.")
        return ~_among(ranges, delivery)

    def note_crash(self, clock: int) -> None:
        """The rows that waited for this clock are lost. So a number so far stays used only if its row is not later."""
        earlier = tuple(_before_crash("", each) for each in self.crash_clocks)
        for name in [each for each in self.delivered if not each.startswith(earlier)]:
            ranges, renamed = self.delivered.pop(name), _before_crash(name, clock)
            for first, after in self.delivered.get(renamed, []):
                ranges = joined(ranges, first, after)
            self.delivered[renamed] = ranges
            self.changed |= {name, renamed}
        self.crash_clocks = [*(each for each in self.crash_clocks if each != clock), clock][-_MOST_CRASHES:]

    def released_before_crashes(self, delivery: Delivery, times: Int64s) -> Mask:
        """Take the time of each of a batch's numbers."""
        was_released = np.zeros(delivery.count, bool)
        for clock in self.crash_clocks:
            ranges = self.delivered.get(_before_crash(delivery.producer, clock), [])
            was_released |= _among(ranges, delivery) & (times <= clock)
        return was_released

    def note(self, delivery: Delivery) -> None:
        name, first = delivery.producer, delivery.first
        self.delivered[name] = joined(self.delivered.pop(name, []), first, first + delivery.count)
        self.changed.add(name)
        if len(self.delivered) > MAX_PRODUCERS:
            del self.delivered[oldest := next(iter(self.delivered))]
            self.changed.add(oldest)


def _before_crash(producer: str, clock: int) -> str:
    return f"{clock}\x1f{producer}"


def _among(ranges: Ranges, delivery: Delivery) -> Mask:
    is_among = np.zeros(delivery.count, bool)
    for start, after in ranges:
        is_among[max(0, start - delivery.first) : max(0, after - delivery.first)] = True
    return is_among


def joined(ranges: Ranges, first: int, after: int) -> Ranges:
    """
    >>> joined([(0, 5), (7, 9), (20, 30)], 5, 8)
    [(0, 9), (20, 30)]
    """
    touching = [each for each in ranges if each[0] <= after and first <= each[1]] + [(first, after)]
    apart = [each for each in ranges if each[0] > after or first > each[1]]
    return sorted([*apart, (min(start for start, _ in touching), max(end for _, end in touching))])
