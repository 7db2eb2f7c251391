"""Which ticks of a time window are due."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tailrace.model.times import Int64s
from tailrace.plan.windows import TimeWindow

MAX_EMPTY_WINDOWS = 100_000


@dataclass(frozen=True)
class Gap:
    """From this tick on, empty windows are skipped until one has a row."""

    first_skipped: int


class Ticker:
    """`quiet_from` is the first tick whose window stays empty unless more rows come."""

    def __init__(self, window: TimeWindow, next_tick: int, quiet_from: int) -> None:
        self._window = window
        self.next_tick = next_tick
        self.quiet_from = quiet_from
        self.skipped: list[tuple[int, int]] = []
        """The first and last time of each stretch of ticks that it has skipped."""

    def due(self, places: Int64s, clock: int) -> Iterator[range | Gap]:
        """Yield the ticks that the clock has reached, given the places of the rows released meanwhile."""
        window = self._window
        if window.visible < window.advance:
            places = places[(places - window.phase) % window.advance >= window.advance - window.visible]
        if len(places):
            patience = MAX_EMPTY_WINDOWS * window.advance
            may_jump = int(places[-1] - places[0]) > patience
            for index in (0, *(np.flatnonzero(np.diff(places) > patience) + 1 if may_jump else ())):
                self.note(places[:index])
                if (end := window.tick_after(int(places[index]))) > self.quiet_from + patience:
                    yield from self._until(end)
            self.note(places)
        yield from self._until(window.tick_after(clock))

    def note(self, places: Int64s) -> None:
        if len(places):
            self.quiet_from = max(self.quiet_from, self._window.tick_after(int(places[-1]) + self._window.visible))

    def _until(self, end: int) -> Iterator[range | Gap]:
        give_up = self.quiet_from + MAX_EMPTY_WINDOWS * self._window.advance
        if self.next_tick < min(end, give_up):
            yield range(self.next_tick, min(end, give_up), self._window.advance)
        if self.next_tick <= give_up < end:
            yield Gap(give_up)
        if (first := max(self.next_tick, give_up)) < end:
            self.skipped.append((first - self._window.advance + 1, end - self._window.advance))
        self.next_tick = max(self.next_tick, end)
