"""What a query that does not revise its ticks makes of a row that is behind: it takes it as the next row, or misses it.

    time of b's rows    1 . . . 5 . . . . . . . . . . .|clock
    they come           6  taken
                        4  missed, since b has a newer one

A row that is taken ticks at the clock that it met. One that is missed is left out of all the query's windows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.engine.windows.windows import TIME
from tailrace.kernels.frames import mark_overtaken
from tailrace.model.definitions import Stream
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.plan.plans import Bound, Input, QueryPlan
from tailrace.plan.windows import LastRows, Range, Unbounded
from tailrace.state.arrays import Fifo, Mask, count_up_to, flat, stable_order
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import Spans, Store

SPARE_ROWS = 65_536


def takes_behind(plan: QueryPlan, stream: Stream) -> bool:
    own = [spec for spec in plan.inputs if spec.relation == stream]
    if any(spec.window.is_now for spec in own) and any(spec.window.ticks_by_key for spec in plan.inputs):
        # Such a window shows one key at a time, which tells nothing of the row's partners.
        return False
    return all(_takes_behind(spec, plan) for spec in own)


def _takes_behind(spec: Input, plan: QueryPlan) -> bool:
    """A row's partitions must be known before OVER has taken it."""
    window = spec.window
    if window.ticks_by_time or any(each.follows_over for each in spec.running):
        return False
    if isinstance(extent := window.extent, LastRows):
        # WITHIN may have taken rows that the row's own tick would show. A REPLACE table shows only the present.
        is_whole = not extent.within or (window.is_eager and (extent.count == 1 or plan.output.replaces))
        return is_whole and not (spec.appended and spec.select_sql)
    return window.is_now or isinstance(window.extent, Unbounded)


def shows_own_time(plan: QueryPlan, stream: Stream) -> bool:
    """Is the tick of a row that is behind stamped with that row's time? A total so far is one as of the clock."""
    return not any(spec.relation == stream and isinstance(spec.window.extent, Unbounded) for spec in plan.inputs)


def passes_on_behind(plan: QueryPlan) -> bool:
    """Not to a derived stream whose clock is held back for the oldest row in a window, as no row is behind that."""
    stamp = plan.output.stamp
    return stamp is None or stamp.bound is Bound.END or stamp.emits_once or plan.inputs[stamp.input].window.is_now


class Partitions(NamedTuple):
    """The rows `at` have these `keys`. For each of them, `newest` is the earliest time that it may have."""

    at: Int64s
    keys: pa.ChunkedArray
    newest: Int64s


def overtaken(times: Int64s, is_behind: Mask, partitionings: Sequence[Partitions]) -> Mask:
    """Return which rows are missed, as each would be if they came one by one."""
    codes, is_missed, size = np.full((len(partitionings), len(times)), -1), np.zeros(len(times), np.int64), 0
    for line, (at, keys, newest) in zip(codes, partitionings, strict=True):
        encoded = keys.combine_chunks().dictionary_encode()
        line[at], size = size + encoded.indices.to_numpy().astype(np.int64), size + len(encoded.dictionary)
        is_missed[at[is_behind[at] & (times[at] < newest)]] = 1
    mark_overtaken(flat(times), codes.ravel(), np.full(size, NO_TIME), is_missed)
    return np.where(is_behind, is_missed > 0, False)


def newest_held(store: Store, moved: Spans, ticks: Int64s) -> Int64s:
    """Return the time of the newest row that a window holds at each of these ticks of its own. That row leaves last."""
    spans = store.with_the_rest(moved)
    spans = spans[stable_order(spans.enter + 1)]
    entered, times = count_up_to(spans.enter, ticks), instants(store.take(spans.ids, [TIME])[TIME])
    is_empty = entered == count_up_to(np.sort(spans.leave), ticks)
    return np.where(is_empty, NO_TIME, np.maximum.accumulate(np.append(NO_TIME, times))[entered])


class Leeway(Stateful):
    """How far behind a row may be for frames of time to have all its rows: by the lateness, and by SPARE_ROWS rows.

    It counts all of the stream's rows, so it does not depend on which are missed. No later row may be before `floor`.
    """

    STATE = stored("dues", "floor")

    def __init__(self, lateness: int, floor: int) -> None:
        self._lateness = lateness
        self.dues = Fifo()
        self.floor = floor

    def earliest(self, dues: Int64s) -> Int64s:
        """Take the times at which the next rows are due. Return the earliest time that each may have."""
        known = np.concatenate((np.full(SPARE_ROWS - self.dues.size, self.floor), self.dues.values, dues))
        earliest: Int64s = np.maximum(known[: len(dues)], dues - self._lateness).clip(min=self.floor)
        return earliest

    def note(self, dues: Int64s) -> None:
        held = self.dues
        held.extend(dues)
        spare_from = int(held.values[-SPARE_ROWS - 1]) if held.size > SPARE_ROWS else NO_TIME
        self.floor = max(self.floor, spare_from, int(dues[-1]) - self._lateness)
        held.drop_before(held.first + max(held.size - SPARE_ROWS, int(np.searchsorted(held.values, self.floor))))


def new_leeway(spec: Input, floor: int = NO_TIME) -> Leeway | None:
    """Only an input with frames of time has one."""
    by_time = [isinstance(each.frame.extent, Range) for each in spec.running]
    by_time += [each.reach is not None for each in spec.rereads]
    if isinstance(spec.relation, Stream) and any(by_time):
        return Leeway(spec.relation.effective_lateness, floor)
    return None
