"""How far a query's windows carry a row forward, and how far they look back from a tick."""

import numpy as np

from tailrace.engine.windows.calendar import Grid, shift
from tailrace.engine.windows.ticker import MAX_EMPTY_WINDOWS
from tailrace.model.times import DAY, FOREVER, HOUR, LONGEST, Int64s, Span
from tailrace.plan.plans import Emit, QueryPlan
from tailrace.plan.windows import Landmark, Range, Session, Window


def session_gap(plan: QueryPlan) -> int | None:
    """Return the gap of a query whose every tick is one session, and nothing else."""
    extent, is_alone = plan.inputs[0].window.extent, len(plan.inputs) == 1 and plan.output.emit is Emit.RSTREAM
    return extent.gap if isinstance(extent, Session) and is_alone else None


def last_affected(plan: QueryPlan, places: Int64s) -> Int64s:
    """Return, for each row, a time after which no tick depends on it."""
    ends = np.maximum.reduce([_last_held(each.window, places) for each in plan.inputs])
    windows = {(each.window.advance, each.window.zone, each.window.start_at) for each in plan.inputs}
    # Another window's tick sees this one's latest, and ISTREAM compares the next tick with it.
    more = (len(windows) > 1) + (plan.output.emit is not Emit.RSTREAM or plan.output.replaces)
    return np.asarray(np.minimum(ends + more * _longest_advance(plan), FOREVER))


def first_needed(plan: QueryPlan, place: int) -> int:
    """Return a place before which no row matters to the ticks after this one, or to the tick before those."""
    lengths = [each.window.length for each in plan.inputs]
    if None in lengths or place <= -FOREVER:
        return -FOREVER
    leeway = 4 * HOUR if any(each.window.zone for each in plan.inputs) else 0
    return place - leeway - 2 * _longest_advance(plan) - max(_with_leeway(each or 0) for each in lengths)


def patience(plan: QueryPlan) -> int:
    """Return a time for which its empty windows tick at most, before the rest of a gap is skipped."""
    return min((MAX_EMPTY_WINDOWS + 1) * _longest_advance(plan), LONGEST)


def has_tick(window: Window, after: Int64s, up_to: Int64s) -> np.ndarray:
    """Does a window that advances by time tick in each (after, up_to]?"""
    assert isinstance(window.advance, Span)
    return np.asarray(Grid(window.advance, window.zone, window.start_at).floor(up_to) > after)


def _last_held(window: Window, places: Int64s) -> Int64s:
    match window.extent:
        case Range(span):
            # A month after the 31st may be the 28th, and a month before the 31st is too.
            return shift(places, span, 1, window.zone) + (4 * DAY if span.months else 0)
        case Landmark(at, Span() as reset):
            # A zone's clocks may be put back meanwhile.
            ends = shift(Grid(reset, window.zone, at).floor(places), reset, 1, window.zone)
            return ends + (2 * HOUR if window.zone else 0)
    return np.full(len(places), FOREVER)


def _longest_advance(plan: QueryPlan) -> int:
    advances = (each.window.advance for each in plan.inputs)
    return max((_with_leeway(each.nominal) for each in advances if isinstance(each, Span)), default=0)


def _with_leeway(length: int) -> int:
    """A month or a day may be longer than is nominal."""
    return length + length // 8 if length >= DAY else length
