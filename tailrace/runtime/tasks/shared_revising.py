"""Which past ticks of a query over one plain time window or NOW are to be revised, and which rows it must miss.

A row that is behind, or a revision of its stream, *touches* ticks. They wait in the query's position, so that a crash
does not lose them, until its query batch evaluates them again.
"""

import numpy as np
import pyarrow as pa

from tailrace.engine.shared.revising import on_grid, ticks_holding
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.release import Release, places_of
from tailrace.engine.windows.ticker import MAX_EMPTY_WINDOWS
from tailrace.model.times import FOREVER, HOUR, LONGEST
from tailrace.runtime.nodes.derived import DerivedNode
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.sources import Causes
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.tasks.touches import Touch, touch_at
from tailrace.state.ranges import Ranges

# The windows of past ticks that an archive could give again take at most this much memory.
_MOST_CACHED_BYTES = 64 << 20
_LONGEST_CACHED = HOUR


class TouchedTicks:
    """For one task."""

    def __init__(self, task: Task) -> None:
        self._task, self._stream = task, task.stream_nodes[0]
        self._cached = 0
        """For how long it keeps the windows of past ticks that it could also read back."""
        self._most_spare = FOREVER
        self._causes: Causes = []

    @property
    def _query(self) -> SharedQuery:
        assert isinstance(self._task.query, SharedQuery)
        return self._task.query

    @property
    def can_wait(self) -> bool:
        """Its revisions may gather if nothing else follows from them."""
        return isinstance(self._task.sink, TableSink) and not (self._task.sink.is_followed or self._task.sink.followers)

    def rereads(self, stream: StreamNode) -> bool:
        if self._query.plan.shared.state is None:
            return stream.is_revised and self._task.restates_output
        return stream.is_revised or (self._task.restates_output and isinstance(stream, DerivedNode))

    def needs_rows_from(self, stream: StreamNode) -> int | None:
        query, floor = self._query, self._task.floor_of(stream)
        if query.plan.shared.state is None:
            return floor
        if not (stream.is_revised or stream.log):
            return None
        if query.plan.output.replaces:
            return max(floor, query.kept_from - query.window.advance) - query.reach
        if self._task.restates_output and stream.log:
            return floor - query.reach - query.window.advance
        return max(floor, query.kept_from) - query.window.pane_width

    def gain_ticks(self, release: Release) -> None:
        """Gain the ticks before its first, and those that it has skipped, up to the limit on empty windows.

        That limit counts from any row of the stream, also one that the query's conditions discard.
        """
        query, position = self._query, self._query.position
        before = self._task.lower_start(0, release.origin)
        if query.plan.shared.state is None:
            return
        window, places = query.window, release.behind.places
        if revision := release.revision:
            places = np.append(places, places_of(revision.added, self._stream.stream))
        firsts, lasts = ticks_holding(window, places)
        places, lasts = places[firsts <= lasts], lasts[firsts <= lasts]
        position.quiet_from = int(np.max(lasts + window.advance, initial=position.quiet_from))
        if before is not None and release.origin is not None:
            position.note_skipped([(release.origin + 1, before)])
            places, lasts = np.append(places, release.origin), np.append(lasts, release.origin)
        if position.skipped:
            patience = min(MAX_EMPTY_WINDOWS * window.advance, LONGEST)
            gained = self._with_next(position.take_skipped(Ranges.of(places + 1, lasts + patience)))
            if self._task.restates_output:
                self._touch(gained - self._unrevisable(gained))

    def note_touched(self, touch: Touch, unfilled: Ranges) -> None:
        """The rows have passed its predicate. Its state could not be filled again at the `unfilled` places."""
        query = self._query
        if not len(touch) or query.finished:
            return
        if query.plan.shared.state is None:
            self._note_touched_rows(touch)
            return
        firsts, lasts = ticks_holding(query.window, touch.places)
        is_held, lasts = firsts <= lasts, lasts + (query.window.advance if query.changes else 0)
        is_spoiled = is_held & (unfilled.holds(touch.places) | touch.is_lost) & (lasts >= self._first_tick)
        firsts, lasts = np.maximum(firsts, self._first_tick), np.where(is_held, lasts, -FOREVER)
        if not self._task.restates_output:
            self._task.miss(touch[is_spoiled | (firsts <= np.minimum(lasts, touch.met))])
            return
        lasts = np.minimum(lasts, query.last_tick)
        ticks = Ranges.of(firsts[~is_spoiled], lasts[~is_spoiled], query.window.advance)
        unrevisable = on_grid(query.window, self._unrevisable(ticks))
        self._task.miss(touch[is_spoiled | unrevisable.meets(firsts, np.minimum(lasts, touch.met))])
        self._causes.append(touch[firsts <= lasts].cause)
        self._touch(ticks - unrevisable)

    def withdraw_touched(self) -> Ranges:
        """Return the ticks that are to be restated now."""
        position, plan = self._query.position, self._query.plan
        ticks, causes, position.touched, self._causes = Ranges.from_json(position.touched), self._causes, [], []
        # Meanwhile, a user may have edited the results, or a crash have taken the rows.
        if plan.shared.state:
            lost = on_grid(self._query.window, self._unrevisable(ticks))
            ticks = on_grid(self._query.window, ticks - lost)
        else:
            ticks -= (lost := self._task.sink.frozen(ticks, self._order_shift))
        if lost and not plan.output.replaces:
            # Their senders have been answered, and the rows are no longer known. Each range had at least one.
            self._task.count_missed(len(lost))
        if ticks and not plan.output.replaces:
            self._task.withdraw(ticks, self._order_shift, causes)
        return ticks

    def tick_on_rows_again(self, times: Ranges) -> None:
        query, lag = self._query, self._stream.stream.stamped_at_end
        before = query.position.rows_made, query.position.last_good_tick
        past = self._task.past_of(self._stream)
        for release in past.read(times.low - lag, times.high - lag + 1, query.columns_read(0)):
            for result in query.tick_on_rows(release.rows.filter(pa.array(times.holds(release.places + lag)))):
                self._task.restate(result)
        query.position.rows_made, query.position.last_good_tick = before

    def note_read_back(self, tick: int) -> None:
        """More rows are likely to be as far behind."""
        self._cached = min(max(self._cached, 2 * (self._query.position.next_tick - tick)), _LONGEST_CACHED)

    def choose_spare(self, state: SharedWindowState) -> None:
        """Decide for how long its state keeps the windows of past ticks."""
        query, stream = self._query, self._stream
        if not (self._task.restates_output and query.has_begun):
            return
        advance, budget = query.window.advance, _MOST_CACHED_BYTES
        spare = self._cached
        if stream.log is None and (lateness := (stream.fed.clock or 0) - stream.floor):
            spare, budget = lateness + query.reach - query.window.visible + advance, query.plan.settings.step_bytes // 2
        if query.plan.output.replaces:
            spare = advance if spare or stream.stream.retention else 0
        if spare and state.state.nbytes > budget and query.spare_bytes() > budget:
            self._most_spare = (query.position.next_tick - query.window.visible - query.kept_from) // 2
        elif self._most_spare < spare and query.spare_bytes() < budget // 4:
            self._most_spare = 2 * self._most_spare + advance
        query.spare = min(spare, self._most_spare)

    @property
    def _order_shift(self) -> int:
        return 0 if self._query.plan.shared.state else 1 - 2 * self._stream.stream.stamped_at_end

    @property
    def _first_tick(self) -> int:
        """A time before which it has no tick that a row could change."""
        query, position = self._query, self._query.position
        start = (position.start or 0) if position.inherited is None else position.inherited
        if not query.plan.output.replaces:
            return query.window.tick_after(start)
        if self._stream.stream.archived and query.plan.start_at is None:
            # It was made with the latest tick that it would have had.
            start = min(start, self._stream.clock.state.origin or start)
        return max(query.last_tick, query.window.tick_after(start))

    def _with_next(self, ticks: Ranges) -> Ranges:
        query = self._query
        highs = ticks.highs + (query.window.advance if query.changes else 0)
        return Ranges.of(ticks.lows, highs).within(self._first_tick, query.last_tick)

    def _unrevisable(self, ticks: Ranges) -> Ranges:
        query, past, output = self._query, self._stream.past, self._query.plan.output
        if not ticks or output.limit is not None or output.offset:
            return ticks
        is_readable = self._stream.log is not None
        is_whole = is_readable and past.has_rows_from(-FOREVER, query.position.first_row - 1)
        first = -FOREVER if is_whole else past.kept_from + query.reach if is_readable else FOREVER
        if not self._stream.stream.archived or output.replaces:
            first = min(first, query.first_kept_tick)
        if query.position.inherited is not None and not output.replaces:
            first = max(first, (query.position.start or 0) + 1)
        return ticks.within(high=first - 1) | self._task.sink.frozen(ticks)

    def _touch(self, ticks: Ranges) -> None:
        position = self._query.position
        ticks |= Ranges.from_json(position.touched)
        position.touched = list(on_grid(self._query.window, ticks) if self._query.plan.shared.state else ticks)

    def _note_touched_rows(self, touch: Touch) -> None:
        """Under NOW, a row that is behind has had its tick. Those of a revised tick have theirs again."""
        plan, position = self._query.plan, self._query.position
        if not touch.is_revision:
            return
        times = touch.places + self._stream.stream.stamped_at_end
        latest = position.last_good_tick if plan.output.replaces else None
        is_own = times >= latest if latest is not None else times > (position.start or 0) - position.is_open
        if touch.is_correction:
            is_own = (
                is_own if plan.output.replaces else touch.cqseqs > (position.firsts or [0])[0] * (not plan.has_start)
            )
        touch, times = touch[is_own], times[is_own]
        ticks = Ranges.of(times, times)
        can_revise = (
            self._task.restates_output and plan.is_row_by_row and plan.output.limit is None and not plan.output.offset
        )
        can_revise &= not (touch.is_correction or touch.is_lost)
        frozen = self._task.sink.frozen(ticks, self._order_shift) if can_revise else ticks
        self._task.miss(touch[frozen.holds(times)])
        self._causes.append(touch.cause)
        self._touch(ticks - frozen)

    def note_changed(self, places: Ranges, unfilled: Ranges) -> None:
        """Any rows at these places may have changed, while it was reading its history."""
        query = self._query
        if query.plan.shared.state and query.has_begun:
            samples = np.append(np.arange(places.low, places.high, query.window.pane_width), places.high)
            self.note_touched(touch_at(self._stream, samples), unfilled)
        elif self._stream.is_revised and self._task.restates_output and query.plan.is_row_by_row:
            times = Ranges(places.lows, places.highs + 1)
            self._touch(times - self._task.sink.frozen(times, self._order_shift))
