"""What one query sees of windows that it shares: none of the rows before its own, and its own length of time.

shared    [---------------------------------)
floor            |
own                     [-------------------)
"""

from dataclasses import replace

import numpy as np

from tailrace.engine.relational.merged_windows import MergedWindows
from tailrace.engine.ticks.evaluation import Ticks
from tailrace.engine.windows.windows import TIME
from tailrace.model.definitions import CQSEQ, Stream
from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.plan.plans import QueryPlan
from tailrace.plan.windows import Range
from tailrace.state.arrays import count_up_to
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import Spans, Store


class OwnShare(Stateful):
    """It has no `floors`, which are a cqseq for each input, until the windows are first shared."""

    STATE = stored("floors")

    def __init__(self, plan: QueryPlan) -> None:
        self._plan = plan
        self.floors: list[int] = []

    @property
    def names(self) -> list[list[str] | None]:
        """For each input, the columns that the query's SQL reads, unless it may be all."""
        plan = self._plan
        return [
            [column.name for column in (*each.read, CQSEQ)] if plan.shares_windows else None for each in plan.inputs
        ]

    def length(self, index: int) -> int | None:
        extent = self._plan.inputs[index].window.extent
        return extent.span.micros if isinstance(extent, Range) else None

    def with_own_starts(self, ticks: Ticks) -> Ticks:
        return replace(ticks, starts=ticks.ends - length) if self.floors and (length := self.length(0)) else ticks

    def spans(self, index: int, store: Store, spans: Spans, ticks: Ticks) -> Spans:
        if not self.floors:
            return spans
        is_own, last_times = self._of_rows(index, store, spans.ids)
        own = Spans(spans.ids, spans.enter, np.minimum(spans.leave, count_up_to(ticks.ends, last_times)))
        return own[is_own & (np.maximum(own.enter, 0) < own.leave)]

    def pairs(self, index: int, store: Store, pairs: tuple[Int64s, Int64s], ticks: Ticks) -> tuple[Int64s, Int64s]:
        """Take pairs of a tick and an id."""
        if not self.floors:
            return pairs
        is_own, last_times = self._of_rows(index, store, pairs[1])
        is_own &= ticks.ends[pairs[0]] <= last_times
        return pairs[0][is_own], pairs[1][is_own]

    def fraction(self, windows: MergedWindows) -> float:
        if not (self.floors and windows.latest):
            return 1.0
        own = whole = 0
        for index, operator in enumerate(windows.inputs):
            is_own, last_times = self._of_rows(index, operator.store, operator.store.inside())
            own, whole = own + int(np.count_nonzero(is_own & (windows.latest[1] <= last_times))), whole + len(is_own)
        return own / max(whole, 1)

    def _of_rows(self, index: int, store: Store, ids: Int64s) -> tuple[np.ndarray, Int64s]:
        """Return which of the rows it may see at all, and the time of the last tick that can hold each."""
        rows, stream = store.take(ids, [CQSEQ.name, TIME]), self._plan.inputs[index].relation
        is_own = instants(rows[CQSEQ.name]) >= self.floors[index]
        if (length := self.length(index)) is None:
            return is_own, np.full(len(ids), FOREVER)
        return is_own, instants(rows[TIME]) + (length - (isinstance(stream, Stream) and stream.stamped_at_end))
