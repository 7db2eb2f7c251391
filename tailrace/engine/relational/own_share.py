"""A query's share of windows that several have together."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.engine.relational.inputs import InputOperator
from tailrace.engine.relational.merged_windows import MergedWindows
from tailrace.engine.ticks.evaluation import Ticks
from tailrace.engine.windows.windows import TIME, Slider
from tailrace.model.definitions import CQSEQ, Stream
from tailrace.model.times import EARLIEST, FOREVER, Int64s, instants
from tailrace.plan.plans import QueryPlan
from tailrace.plan.windows import Range
from tailrace.state.arrays import count_up_to
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import NEVER, Spans, Store, staying

# A query's share of larger windows is estimated from this many rows.
_SAMPLED_ROWS = 1 << 16


class OwnShare(Stateful):
    """What one query sees of windows that it shares: none of the rows before its own, and its own length of time.

    shared    [---------------------------------)
    floor            |
    own                     [-------------------)

    It has no `floors`, which are a cqseq for each input, until the windows are first shared.
    """

    STATE = stored("floors")

    def __init__(self, plan: QueryPlan) -> None:
        self._plan = plan
        self.floors: list[int] = []

    def rows(self, index: int, store: Store, ids: Int64s) -> pa.Table:
        """Return rows of an input. Windows that can be shared may have more columns than the query's SQL reads."""
        names = [column.name for column in (*self._plan.inputs[index].read, CQSEQ)]
        return store.take(ids, names if self._plan.shares_windows else None)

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

    def drop_expired(self, windows: MergedWindows) -> None:
        """Raise the floors past the rows that only a longer window still holds. They then say all that it sees."""
        for index, operator in enumerate(windows.inputs if self.floors and windows.latest else ()):
            ids = operator.store.inside()
            expired = ids[self._of_rows(index, operator.store, ids)[1] < windows.latest[1]]
            last = instants(operator.store.take(expired[-1:], [CQSEQ.name]).column(0))
            self.floors[index] = max(self.floors[index], int(last.max(initial=-1)) + 1)

    def moves(self, index: int, operator: InputOperator, moved: Spans, ends: Int64s, since: int) -> Spans:
        """Like `spans`, for just the rows that enter or leave. `since` is the end of the tick before these."""
        if not self.floors:
            return moved
        if (length := self.length(index)) is not None and len(ends):
            # The shared window may keep rows that leave this one.
            window = operator.window
            assert isinstance(window, Slider)
            low, high = window.places.search(np.array([max(since, EARLIEST) - length - 1, ends[-1] - length + 1]))
            moved = staying(np.setdiff1d(np.arange(low, min(high, window.after)), moved.ids)) + moved
        is_own, last_times = self._of_rows(index, operator.store, moved.ids)
        expiry = count_up_to(ends, last_times)
        own = replace(moved, leave=np.minimum(moved.leave, np.where(expiry < len(ends), expiry, NEVER)))
        return own[is_own & (last_times >= since) & (own.enter < own.leave)]

    def fraction(self, windows: MergedWindows) -> float:
        if not (self.floors and windows.latest):
            return 1.0
        own = whole = 0
        for index, operator in enumerate(windows.inputs):
            ids = operator.store.inside()
            step = len(ids) // _SAMPLED_ROWS + 1
            is_own, last_times = self._of_rows(index, operator.store, ids[::step])
            own += step * int(np.count_nonzero(is_own & (windows.latest[1] <= last_times)))
            whole += step * len(is_own)
        return own / max(whole, 1)

    def _of_rows(self, index: int, store: Store, ids: Int64s) -> tuple[np.ndarray, Int64s]:
        """Return which of the rows it may see at all, and the time of the last tick that can hold each."""
        rows, stream = store.take(ids, [CQSEQ.name, TIME]), self._plan.inputs[index].relation
        is_own = instants(rows[CQSEQ.name]) >= self.floors[index]
        if (length := self.length(index)) is None:
            return is_own, np.full(len(ids), FOREVER)
        return is_own, instants(rows[TIME]) + (length - (isinstance(stream, Stream) and stream.stamped_at_end))
