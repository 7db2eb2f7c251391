"""What a change to its streams' past does to a query with windows of its own: which ticks, and which rows it misses."""

from bisect import bisect_left

import numpy as np

from tailrace.engine.relational.windowed_query import WindowedQuery
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted
from tailrace.engine.windows import reach
from tailrace.model.times import EARLIEST, FOREVER, NO_TIME, Int64s, Span
from tailrace.plan.plans import Emit
from tailrace.runtime.tasks.rewinding import Replay, Rewinder
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.tasks.touches import Touch
from tailrace.state.arrays import Mask, distinct
from tailrace.state.ranges import NO_RANGES, Ranges


class Revising:
    """One round's. A query that ticks on rows revises nothing: it only gets the windows that it should have had."""

    def __init__(self, task: Task, live: WindowedQuery, rewinder: Rewinder) -> None:
        self._task, self._live, self._rewinder = task, live, rewinder
        self._plan, self._position = live.plan, live.position
        self._gap = reach.session_gap(live.plan)
        self._restates = self._plan.revises and task.restates_output and not self._plan.output.replaces

    def run(self, touches: list[Touch], old_start: int | None) -> WindowedQuery | None:
        """Return any query that is to take the live one's place. It has gained the ticks up to `old_start`."""
        # A row among the empty windows that the live query has counted must start that count again.
        oldest = min(self._rewinder.oldest_clock(self._live), self._live.quiet_since)
        if not self._restates:
            for touch in touches if not self._plan.output.replaces else ():
                self._task.miss(touch[self._is_too_late(touch)])
            touches = [each if each.is_range else each[self._last_affected(each) >= oldest] for each in touches]
        touches = [kept for each in touches if len(kept := self._replayable(each))]
        if not (ticks := self._touched_ticks(touches, old_start)):
            return None
        # Ticks whose windows overlap share a replay.
        reach_back = 16 * self._gap if self._gap else ticks.low - reach.first_needed(self._plan, ticks.low)
        for low, high in Ranges.of(ticks.lows, ticks.highs, reach_back):
            later = [own for each in touches if len(own := each[each.places + 1 >= low])]
            revised = self._replay(later, ticks.within(low), FOREVER if high >= oldest else high)
            if revised or high >= oldest:
                return revised
        return None

    def _touched_ticks(self, touches: list[Touch], old_start: int | None) -> Ranges:
        """Of a session, these are the ends that may be gone. The replay shows which others have changed."""
        ticks = NO_RANGES
        for touch in touches:
            ends = touch.places + self._gap + 1 if self._gap else self._last_affected(touch)
            ticks |= Ranges.of(touch.places + 1, np.full(len(touch), FOREVER) if touch.is_range else ends)
            ticks |= self._into_gaps(touch.places, ends)
        if old_start is not None and not self._gap:
            # The tick that was its first may now be compared with one before it.
            ends = reach.last_affected(self._plan, np.array([old_start]))
            ticks |= Ranges.of([(self._position.start or 0) + 1], ends)
        return ticks

    def _into_gaps(self, places: Int64s, ends: Int64s) -> Ranges:
        """The limit on empty windows counts anew from where each row `ends`, and may reach ticks that were skipped."""
        if not (self._position.skipped and self._plan.revises) or self._gap:
            return NO_RANGES
        lasts = ends + reach.patience(self._plan)
        meets = Ranges.from_json(self._position.skipped).meets(places + 1, lasts)
        return Ranges.of(places[meets] + 1, lasts[meets])

    def _last_affected(self, touch: Touch) -> Int64s:
        if not self._plan.revises:
            return np.full(len(touch), FOREVER)
        return reach.last_affected(self._plan, touch.places)

    def _is_too_late(self, touch: Touch) -> Mask:
        """Which rows belong to a tick that has come out without them?"""
        start = self._position.start or 0
        if not self._plan.revises:
            return touch.places >= start
        if self._gap:
            return (touch.places + self._gap <= touch.met) & (touch.places + self._gap > start)
        after, up_to = np.maximum(touch.places, start), np.minimum(self._last_affected(touch), touch.met)
        up_to = np.minimum(up_to, self._position.clock)
        windows = [each.window for each in self._plan.inputs if isinstance(each.window.advance, Span)]
        return np.asarray(np.any([reach.has_tick(each, after, up_to) for each in windows] or [after < up_to], axis=0))

    def _since(self, place: int) -> int:
        if self._plan.output.replaces and not self._gap:
            place = max(place, self._position.clock)
        if self._plan.revises:
            return reach.first_needed(self._plan, place)
        return self._task.needed_now()

    def _replayable(self, touch: Touch) -> Touch:
        """Miss the rows that are too far back, and return the others."""

        def can_replay(place: np.int64) -> bool:
            return self._rewinder.can_replay(self._live, touch.stream, int(place), self._since(int(place)))

        places = distinct(touch.places)
        first = np.append(places, FOREVER)[bisect_left(places, True, key=can_replay)]
        self._miss(touch[touch.places < first])
        return touch[touch.places >= first]

    def _miss(self, touch: Touch) -> None:
        """Those that were too late for a cursor have been counted."""
        if self._restates or self._plan.output.replaces:
            start = self._position.start if self._position.inherited is None else self._position.inherited
            self._task.miss(touch[self._last_affected(touch) > (start or 0)])
        else:
            self._task.miss(touch[~self._is_too_late(touch)])

    def _replay(self, touches: list[Touch], ticks: Ranges, until: int) -> WindowedQuery | None:
        live, plan, task = self._live, self._plan, self._task
        lows = [
            min((int(each.places.min()) for each in touches if each.stream is stream), default=FOREVER)
            for stream in task.stream_nodes
        ]
        low = min(ticks.low - 1, *lows)
        # ISTREAM and its like must hear the ticks before, since they compare each with the last.
        is_silent = plan.output.replaces or not plan.revises
        heard_after = self._position.clock if is_silent else low if plan.output.emit is Emit.RSTREAM else EARLIEST
        replay = self._rewinder.replay(live, lows, self._since(low), until, heard_after)
        if not (replay and replay.has_caught_up):
            touches, ticks = [each[each.places < until] for each in touches], ticks.within(high=until)
        if replay is None:
            for touch in touches:
                self._miss(touch)
            return None
        if self._restates:
            self._restate(replay, touches, ticks.within(high=self._position.clock))
            self._position.take_skipped(ticks)
            self._position.note_skipped(list(Ranges.from_json(replay.query.position.skipped) & ticks))
        if not replay.has_caught_up:
            replay.query.close()
            return None
        query = replay.query.as_new() if is_silent else replay.query
        if plan.output.replaces and live.latest_end != NO_TIME and query.latest_end == NO_TIME:
            # No tick is left to take the place of the one that its table has.
            for touch in touches:
                task.miss(touch)
        if is_silent:
            self._tick_again(query)
        elif live.changes and query.changes and not self._restates:
            query.changes.previous = live.changes.previous
        vars(query.position).update(vars(self._position))
        query.misses.clear()
        return query

    def _tick_again(self, query: WindowedQuery) -> None:
        position = self._position
        if not self._plan.output.replaces:
            query.take_as_emitted(query.latest_again() if position.last_good_tick is not None else iter(()))
        elif all(each.archived for each in self._plan.streams) or query.latest_end > (position.start or 0) - 1:
            for result in query.latest_again():
                self._task.restate(result)

    def _restate(self, replay: Replay, touches: list[Touch], ticks: Ranges) -> None:
        task, position, output = self._task, self._position, self._plan.output
        if self._gap:
            places = np.concatenate([each.places for each in touches])
            starts, ends = replay.bounds()
            ends = ends[Ranges.of(places, places + 1).meets(starts - self._gap, ends)]
            ticks |= Ranges.of(ends, ends).within(int(places.min()) + 1)
        ticks = ticks.within(((position.start or 0) if position.inherited is None else position.inherited) + 1)
        frozen = ticks if output.limit is not None or output.offset else task.sink.frozen(ticks) if ticks else NO_RANGES
        frozen |= ticks.within(high=position.start or 0)
        for touch in touches if frozen else ():
            task.miss(touch[frozen.meets(touch.places + 1, self._last_affected(touch))])
        if not (ticks := ticks - frozen):
            return
        if output.emit is not Emit.RSTREAM and any(isinstance(each, Failed) for each in replay.outputs):
            # ISTREAM and DSTREAM compare across a failed tick, with one that may not be among these.
            task.count_missed(1)
        task.withdraw(ticks, 0, [each.cause for each in touches])
        for result in replay.outputs:
            if isinstance(result, Emitted):
                task.restate(result.only(ticks.holds(result.ticks.ends)))
            elif ticks.holds(np.array([result.tick])).all():
                task.restate(result)
