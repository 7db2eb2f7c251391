"""Evaluating again the past ticks of queries that have one shape."""

from collections.abc import Iterator, Mapping

import numpy as np

from tailrace.engine.shared.cohort import Cohort, Seat
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.shared.window_state import WindowState
from tailrace.engine.ticks.evaluation import MAX_CALL_ROWS, Evaluated, Failed
from tailrace.engine.ticks.query import Changes, Emitted
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.windows import TimeWindow
from tailrace.state.ranges import Ranges


def ticks_holding(window: TimeWindow, places: Int64s) -> tuple[Int64s, Int64s]:
    """Return the first and the last tick whose window holds each place. Between jumping windows, the last is less.

    >>> [each.tolist() for each in ticks_holding(TimeWindow(visible=6, advance=4), np.array([1, 2]))]
    [[4, 4], [4, 8]]
    """
    advance, ends = window.advance, places + window.visible
    return places + advance - (places - window.phase) % advance, ends - (ends - window.phase) % advance


def on_grid(window: TimeWindow, times: Ranges) -> Ranges:
    """Return the ticks among some times, with those that follow each other in one range."""
    lows = times.lows + (window.phase - times.lows) % window.advance
    return Ranges.of(lows, times.highs - (times.highs - window.phase) % window.advance, window.advance)


def tick_again(
    cohort: Cohort, state: WindowState, wanted: Mapping[SharedQuery, Ranges]
) -> Iterator[tuple[SharedQuery, Emitted | Failed]]:
    """The ranges are `on_grid`. For ISTREAM and DSTREAM, the state must also hold the window before each.

    If that one fails, its failure is among the results.
    """
    seats: dict[Seat, list[tuple[SharedQuery, int, Changes | None]]] = {}
    for query, ticks in wanted.items():
        advance = query.window.advance
        for low, high in ticks:
            changes = Changes(query.plan) if query.changes else None
            first = low - advance if changes and low - advance > (query.position.start or -FOREVER) else low
            due = range(first, high + 1, advance)
            for start in range(0, len(due), MAX_CALL_ROWS):
                seats.setdefault(query.seat(due[start : start + MAX_CALL_ROWS]), []).append((query, low, changes))
    seated = list(seats.values())
    for seat, result in cohort.tick(state, list(seats), {}) if seats else ():
        for query, low, changes in seated[seat]:
            own = query.as_emitted(result, changes) if isinstance(result, Evaluated) else result
            if isinstance(own, Failed):
                yield query, own
                continue
            if changes and query.changes and own.ticks.ends[-1] == query.last_tick and query.restates_output:
                query.changes.previous = changes.previous
            yield query, own.only(np.asarray(own.ticks.ends >= low))
