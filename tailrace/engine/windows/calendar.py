"""Time arithmetic in which days and months follow a zone's calendar, and smaller units are elapsed time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.times import DAY, HOUR, MINUTE, Int64s, Span

# Every zone's offset is a multiple of this, so smaller steps are aligned to midnight everywhere.
_FINEST_OFFSET = 15 * MINUTE


def to_local(times: Int64s, zone: str | None) -> Int64s:
    if zone is None:
        return times
    local: Int64s = pc.local_timestamp(pa.array(times).view(pa.timestamp("us", zone))).to_numpy().view(np.int64)
    return local


def from_local(local: Int64s, zone: str | None) -> Int64s:
    """A time that the clocks skip is the moment that they jump. One that they repeat is its first."""
    if zone is None:
        return local
    naive = pa.array(local).view(pa.timestamp("us"))
    times: Int64s = (
        pc.assume_timezone(naive, zone, ambiguous="earliest", nonexistent="latest").to_numpy().view(np.int64)
    )
    return times


def shift(times: Int64s, span: Span, count: Int64s | int, zone: str | None) -> Int64s:
    """Add `count` spans. A day of the month that does not exist becomes that month's last."""
    if span.is_calendar:
        local = to_local(times, zone)
        if span.months:
            month = local.view("M8[us]").astype("M8[M]")
            first, target, after = (
                (month + months).astype("M8[us]").view(np.int64)
                for months in (0, count * span.months, count * span.months + 1)
            )
            local = target + np.minimum(local - first, after - target - DAY + local % DAY)
        times = from_local(local + count * span.days * DAY, zone)
    return times + count * span.micros


class Grid:
    """The instants `origin + i * span`. With no origin, they count from the zone's midnight of 1970-01-01.

    A step that divides the day starts again at each midnight, so that it stays aligned when the clocks change.
    """

    def __init__(self, span: Span, zone: str | None, origin: int | None = None) -> None:
        self._span = span
        self._zone = zone
        divides_day = not span.is_calendar and DAY % span.micros == 0
        self._daily = origin is None and zone is not None and divides_day and _FINEST_OFFSET % span.micros != 0
        midnight = 0 if divides_day else int(from_local(np.zeros(1, np.int64), zone)[0])
        self._origin = midnight if origin is None else origin

    def floor(self, times: Int64s) -> Int64s:
        """Return the latest instant at or before each time."""
        origins = np.full(len(times), self._origin)
        if self._daily:
            origins = from_local(to_local(times, self._zone) // DAY * DAY, self._zone)
        steps = (times - origins) // self._span.nominal
        if self._span.is_calendar:
            while (early := shift(origins, self._span, steps + 1, self._zone) <= times).any():
                steps += early
            while (late := shift(origins, self._span, steps, self._zone) > times).any():
                steps -= late
        return shift(origins, self._span, steps, self._zone)

    def between(self, low: int, high: int) -> Int64s:
        """Return the instants in (low, high]."""
        step = 12 * HOUR if self._span.is_calendar else self._span.micros
        samples = np.append(np.arange(low, high, min(step, _FINEST_OFFSET) if self._daily else step), high)
        found = np.unique(self.floor(samples))
        return found[found > low]

    def after(self, time: int) -> int:
        return int(self.between(time, time + 2 * self._span.nominal)[0])
