"""A task whose query has one plain time window or NOW, and so keeps its rows in its stream's shared state.

While it lags, it has such state to itself. That joins the stream's once it has caught up.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tailrace.engine.shared.revising import on_grid, ticks_holding
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.query import Outputs
from tailrace.engine.windows.ticker import MAX_EMPTY_WINDOWS
from tailrace.model.times import EARLIEST, FOREVER, HOUR, LONGEST, Int64s
from tailrace.runtime.nodes.derived import DerivedNode
from tailrace.runtime.nodes.shared_state import SharedWindowState, layout_of
from tailrace.runtime.nodes.sources import Offset, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey
from tailrace.runtime.tasks.lag import Lag, read_slice
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.tasks.touches import Touch, touch_at, touches_of
from tailrace.state.arrays import NONE
from tailrace.state.ranges import NO_RANGES, Ranges

# The windows of past ticks that an archive could give again take at most this much memory.
_MOST_CACHED_BYTES = 64 << 20
_LONGEST_CACHED = HOUR


class SharedTask(Task):
    query: SharedQuery
    ticks_with_others = True
    _state: SharedWindowState | None = None
    _cached = 0
    """For how long it keeps the windows of past ticks that it could also read back."""
    _most_spare = FOREVER
    _causes: tuple[tuple[Source, Int64s | None], ...] = ()

    @property
    def _stream(self) -> StreamNode:
        return self.stream_nodes[0]

    @property
    def state_holder(self) -> SharedWindowState | None:
        return self._state

    @property
    def layout(self) -> str | None:
        return layout_of(spec) if (spec := self.query.plan.shared.state) else None

    @property
    def can_wait(self) -> bool:
        """Its revisions may gather if nothing else follows from them."""
        return isinstance(self.sink, TableSink) and not (self.sink.is_followed or self.sink.followers)

    def introduce_sink(self) -> None:
        super().introduce_sink()
        self.query.restates_output = self.restates_output

    def rereads(self, stream: StreamNode) -> bool:
        if self.query.plan.shared.state is None:
            return stream.is_revised and self.restates_output
        return stream.is_revised or (self.restates_output and isinstance(stream, DerivedNode))

    def needs_rows_from(self, stream: StreamNode) -> int | None:
        query = self.query
        if query.plan.shared.state is None:
            return stream.floor
        if not (stream.is_revised or stream.log):
            return None
        if query.plan.output.replaces:
            return max(stream.floor, query.kept_from - query.window.advance) - query.reach
        if self.restates_output and stream.log:
            return stream.floor - query.reach - query.window.advance
        return max(stream.floor, query.kept_from) - query.window.pane_width

    def start(self, resumes: bool, has_windows: bool = False, goals: list[Offset] | None = None) -> list[Source]:
        """How far back it must read depends on its next tick, so it needs its starting point first."""
        if self.query.has_begun or self._find_start([]):
            self._lead()
        return super().start(resumes, goals=goals)

    def work_for(self, consumer: Sink) -> None:
        super().work_for(consumer)
        if self._state:
            self._state.join(self.query, self.node, FOREVER)

    def restore(self, key: SnapshotKey, snapshot: Snapshot, sharers: Sequence[Task]) -> None:
        self._fall_behind(self.fed[0], FOREVER)
        if not self.lag:
            for task in sharers:
                task._go_live()
        state, queries = self._state, [task.query for task in sharers]
        assert state
        fed, spare = state.restore(key, snapshot), self._spare_time(self.lag.resumes) if self.lag else 0
        while fed != self.fed:
            if release := read_slice(self.sources, queries, fed, self.fed)[0]:
                state.add(release, fed[0])
                state.add_behind(release)
                state.trim(spare)

    def stand_at(self, clock: int) -> None:
        super().stand_at(clock)
        query, position = self.query, self.query.position
        query.restates_output, position.kept_from = self.restates_output, None
        if query.plan.shared.state and query.has_begun:
            position.next_tick = position.quiet_from = query.window.tick_after(position.clock)
            is_own = position.last_good_tick is not None and query.last_tick > (position.start or 0)
            position.last_good_tick = query.last_tick if is_own else None
            if self._has_rows_from(query.last_tick - query.reach):
                position.kept_from = query.last_tick - query.reach
        self._go_live()

    def fill_again(self, tables: Mapping[TableSink, Release]) -> bool:
        """Its shared state has been filled."""
        query, position = self.query, self.query.position
        if query.plan.shared.state is None:
            if last := self._stream.past.last_cqseq():
                self._repeat_latest_tick(True, Offset(last, position.clock))
        elif position.kept_from is not None:
            self._repeat_latest_tick(True, self._stream.fed)
        self._lead()
        return query.oldest_needed is None or self._has_rows_from(query.oldest_needed)

    def _has_rows_from(self, place: int) -> bool:
        return self._stream.past.has_rows_from(place, self.query.position.first_row - 1)

    # Revising.

    def note_origin(self, release: Release) -> None:
        """Gain the ticks before its first, up to the limit on empty windows after each row."""
        if self.query.plan.shared.state is None:
            self._lower_start(0, release.origin)
        elif (before := self._lower_start(0, release.origin)) is not None and self.restates_output:
            window, revised = self.query.window, release.revision.places if release.revision else NONE
            places = np.concatenate(([release.origin or 0], release.behind.places, revised))
            patience = min(window.visible + MAX_EMPTY_WINDOWS * window.advance, LONGEST)
            gained = Ranges.of(places + 1, places + patience).within((release.origin or 0) + 1, before)
            self._touch(self._with_next(gained) - self._unrevisable(self._with_next(gained)))

    def note_touched(self, touch: Touch, unfilled: Ranges) -> None:
        """The rows have passed its predicate. Its state could not be filled again at the `unfilled` places."""
        query = self.query
        if not len(touch) or query.finished:
            return
        if query.plan.shared.state is None:
            self._note_touched_rows(touch)
            return
        firsts, lasts = ticks_holding(query.window, touch.places)
        is_held, lasts = firsts <= lasts, lasts + (query.window.advance if query.changes else 0)
        is_spoiled = is_held & (unfilled.holds(touch.places) | touch.is_lost) & (lasts >= self._first_tick)
        firsts, lasts = np.maximum(firsts, self._first_tick), np.where(is_held, lasts, -FOREVER)
        if not self.restates_output:
            self.miss(touch[is_spoiled | (firsts <= np.minimum(lasts, touch.met))])
            return
        lasts = np.minimum(lasts, query.last_tick)
        ticks = Ranges.of(firsts[~is_spoiled], lasts[~is_spoiled], query.window.advance)
        unrevisable = on_grid(query.window, self._unrevisable(ticks))
        self.miss(touch[is_spoiled | unrevisable.meets(firsts, np.minimum(lasts, touch.met))])
        self._causes += (touch[firsts <= lasts].cause,)
        self._touch(ticks - unrevisable)

    def withdraw_touched(self) -> Ranges:
        """Return the ticks that are to be restated now."""
        position, plan = self.query.position, self.query.plan
        ticks, causes, position.touched, self._causes = Ranges.from_json(position.touched), self._causes, [], ()
        # Meanwhile, a user may have edited the results, or a crash have taken the rows.
        if plan.shared.state:
            lost = on_grid(self.query.window, self._unrevisable(ticks))
            ticks = on_grid(self.query.window, ticks - lost)
        else:
            ticks -= (lost := self.sink.frozen(ticks, self._order_shift))
        if lost and not plan.output.replaces:
            # Their senders have been answered, and the rows are no longer known. Each range had at least one.
            position.missed += len(lost)
            self._services.report_missed(self.name, len(lost))
        if ticks and not plan.output.replaces:
            self.sink.withdraw(ticks, self._order_shift, list(causes))
        return ticks

    def tick_on_rows_again(self, times: Ranges) -> None:
        query, lag = self.query, self._stream.stream.stamped_at_end
        before = query.position.rows_made, query.position.last_good_tick
        for release in self._stream.past.read(times.low - lag, times.high - lag + 1, query.columns_read(0)):
            for result in query.tick_on_rows(release.rows.filter(pa.array(times.holds(release.places + lag)))):
                self.restate(result)
        query.position.rows_made, query.position.last_good_tick = before

    def note_read_back(self, tick: int) -> None:
        """More rows are likely to be as far behind."""
        self._cached = min(max(self._cached, 2 * (self.query.position.next_tick - tick)), _LONGEST_CACHED)

    @property
    def _order_shift(self) -> int:
        return 0 if self.query.plan.shared.state else 1 - 2 * self._stream.stream.stamped_at_end

    @property
    def _first_tick(self) -> int:
        """A time before which it has no tick that a row could change."""
        query, position = self.query, self.query.position
        start = (position.start or 0) if position.inherited is None else position.inherited
        if not query.plan.output.replaces:
            return query.window.tick_after(start)
        if self._stream.stream.archived and query.plan.start_at is None:
            # It was made with the latest tick that it would have had.
            start = min(start, self._stream.clock.state.origin or start)
        return max(query.last_tick, query.window.tick_after(start))

    def _with_next(self, ticks: Ranges) -> Ranges:
        query = self.query
        highs = ticks.highs + (query.window.advance if query.changes else 0)
        return Ranges.of(ticks.lows, highs).within(self._first_tick, query.last_tick)

    def _unrevisable(self, ticks: Ranges) -> Ranges:
        query, past, output = self.query, self._stream.past, self.query.plan.output
        if not ticks or output.limit is not None or output.offset:
            return ticks
        is_readable = self._stream.log is not None
        is_whole = is_readable and past.has_rows_from(-FOREVER, query.position.first_row - 1)
        first = -FOREVER if is_whole else past.kept_from + query.reach if is_readable else FOREVER
        if not self._stream.stream.archived or output.replaces:
            first = min(first, query.first_kept_tick)
        if query.position.inherited is not None and not output.replaces:
            first = max(first, (query.position.start or 0) + 1)
        return ticks.within(high=first - 1) | self.sink.frozen(ticks)

    def _touch(self, ticks: Ranges) -> None:
        position = self.query.position
        ticks |= Ranges.from_json(position.touched)
        position.touched = list(on_grid(self.query.window, ticks) if self.query.plan.shared.state else ticks)

    def _note_touched_rows(self, touch: Touch) -> None:
        """Under NOW, a row that is behind has had its tick. Those of a revised tick have theirs again."""
        plan, position = self.query.plan, self.query.position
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
            self.restates_output and plan.is_row_by_row and plan.output.limit is None and not plan.output.offset
        )
        can_revise &= not (touch.is_correction or touch.is_lost)
        frozen = self.sink.frozen(ticks, self._order_shift) if can_revise else ticks
        self.miss(touch[frozen.holds(times)])
        self._causes += (touch.cause,)
        self._touch(ticks - frozen)

    def _after_ticks(self) -> None:
        super()._after_ticks()
        query, stream = self.query, self._stream
        if not (self._state and self.restates_output and query.has_begun) or self.lag:
            return
        advance, budget = query.window.advance, _MOST_CACHED_BYTES
        spare = self._cached
        if stream.log is None and (lateness := (stream.fed.clock or 0) - stream.floor):
            spare, budget = lateness + query.reach - query.window.visible + advance, query.plan.settings.max_state // 2
        if query.plan.output.replaces:
            spare = advance if spare or stream.stream.retention else 0
        if spare and self._state.state.nbytes > budget and query.spare_bytes() > budget:
            self._most_spare = (query.position.next_tick - query.window.visible - query.kept_from) // 2
        elif self._most_spare < spare and query.spare_bytes() < budget // 4:
            self._most_spare = 2 * self._most_spare + advance
        query.spare = min(spare, self._most_spare)

    def _end_lag(self, lag: Lag) -> None:
        changed, unfilled = Ranges.from_json((lag.touched or [[]])[0]), NO_RANGES
        if changed and self._state:
            unfilled = self._state.refill(changed, self._stream.past)
        self.lag = None
        self._go_live()
        if changed and self.query.has_begun and self._state:
            step = self.query.window.pane_width
            places = np.append(np.arange(changed.low, changed.high, step), changed.high)
            self.note_touched(touch_at(self._stream, places), unfilled)
        elif changed and self._stream.is_revised and self.restates_output and self.query.plan.is_row_by_row:
            times = Ranges(changed.lows, changed.highs + 1)
            self._touch(times - self.sink.frozen(times, self._order_shift))

    def release_state(self) -> None:
        state, self._state = self._state, None
        if state:
            state.leave(self.query)
            if not state.lanes and self._stream.shared_states.get(state.spec) is state:
                del self._stream.shared_states[state.spec]

    def _take_over(self, old: Task) -> bool:
        before, query = old.query, self.query
        was, position, plan = before.position, query.position, query.plan
        if plan.start_at is not None:
            query.begin(max(was.clock, plan.start_at - 1))
            position.seen = list(was.seen)
        if (window := plan.inputs[0].window.plain) and was.last_good_tick is not None:
            position.last_good_tick = window.tick_after(was.clock) - window.advance
        if plan.shared.state is None or (plan.shared.state, plan.lane) != (before.plan.shared.state, before.plan.lane):
            return False
        position.first_row = was.first_row
        answers = {
            (each.evaluation.one_tick_sql, each.evaluation.bounds, each.shared.predicate, each.shared.constants)
            for each in (plan, before.plan)
        }
        if query.changes and before.changes and len(answers) == 1:
            query.changes.previous = before.changes.previous
        return True

    def _needed_since(self, stream: StreamNode, resumes: bool) -> int | None:
        if self.query.plan.shared.state is None:
            return None
        oldest = self.query.oldest_needed
        return EARLIEST if oldest is None else oldest - self._spare_time(resumes)

    def _tick_again(self, resumes: bool, fed: Offset) -> Outputs:
        query, stream = self.query, self._stream
        if window := query.plan.inputs[0].window.plain:
            tick, origin = self._latest_tick(window.advance, resumes), stream.clock.state.origin
            if origin is not None and tick > origin and (query.plan.start_at is None or tick >= query.plan.start_at):
                yield from query.tick_again(tick)
        elif fed.rows >= stream.first_kept_row:
            yield from query.tick_on_rows(stream.again(Offset(fed.rows - 1, None), fed.rows, fed.clock).rows)

    def _can_skip_history(self, fed: list[Offset], since: int | None) -> bool:
        plan, now = self.query.plan, self._stream.fed
        if plan.shared.state is None:
            return fed[0].rows == now.rows
        shared = self._stream.shared_states.get(plan.shared.state)
        is_ahead = self.query.position.next_tick > (now.clock or 0)
        if is_ahead and shared is not None and since is not None and shared.reach_of(plan.lane) <= since:
            fed[0] = Offset(now.rows, None)
            return True
        return False

    def _fall_behind(self, fed: Offset, reach: int) -> None:
        if spec := self.query.plan.shared.state:
            self.release_state()
            self._state = SharedWindowState(self._stream, spec, self._services.private, fed)
            self._state.join(self.query, self.node, reach)

    def _take(self, news: list[Release | None]) -> None:
        if self.lag and self._state and news[0]:
            self._state.add(news[0], self.lag.fed[0])
        super()._take(news)
        if self.lag and self._state and news[0] and news[0].behind:
            self._state.add_behind(news[0])
            self.note_origin(news[0])
            self.note_touched(next(touches_of(self._stream, news[0])), NO_RANGES)

    def _after_slice(self, lag: Lag) -> None:
        if self._state:
            self._state.trim(self._spare_time(lag.resumes) if lag.history else 0)

    def _go_live(self) -> None:
        stream, own = self._stream, self._state
        if (spec := self.query.plan.shared.state) is None:
            return
        if spec not in stream.shared_states:
            stream.shared_states[spec] = own or SharedWindowState(stream, spec, self._services.private, stream.fed)
        if (shared := stream.shared_states[spec]) is not own:
            shared.join(self.query, self.node, stream.live_reach)
            self._state = shared
            if own:
                shared.extend_back(own)

    def _spare_time(self, resumes: bool) -> int:
        """How much more than its next window it needs, if its latest tick is to be evaluated again."""
        query, window = self.query, self.query.plan.inputs[0].window.plain
        if window is None or not (query.plan.output.replaces or (resumes and query.changes)):
            return 0
        return query.position.next_tick - self._latest_tick(window.advance, resumes)

    def _latest_tick(self, advance: int, resumes: bool) -> int:
        position = self.query.position
        had_tick = position.last_good_tick if resumes else None
        return position.next_tick - advance if had_tick is None else had_tick
