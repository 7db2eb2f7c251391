"""A task whose query has one plain time window or NOW, and so keeps its rows in its stream's shared state.

While it lags, it has such state to itself. That joins the stream's once it has caught up.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.query import Outputs
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import EARLIEST, FOREVER
from tailrace.runtime.nodes.shared_state import SharedWindowState, layout_of
from tailrace.runtime.nodes.sources import Offset, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.preemption.suspects import FORGOTTEN_SECONDS, SUSPECTS
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey
from tailrace.runtime.tasks.query_batch import QueryBatch, steps_of
from tailrace.runtime.tasks.rounds import Round
from tailrace.runtime.tasks.shared_revising import TouchedTicks
from tailrace.runtime.tasks.slices import read_slice
from tailrace.runtime.tasks.starting import begin_if_known
from tailrace.runtime.tasks.task import Task
from tailrace.state.ranges import NO_RANGES, Ranges


class SharedTask(Task):
    query: SharedQuery
    ticks_with_others = True
    is_suspect = False
    """It was sent behind with others, any of which may have been the slow one."""
    _state: SharedWindowState | None = None
    _state_before: SharedWindowState | None = None
    """Its own state, as it was before the turn that it has while it lags."""

    @property
    def _stream(self) -> StreamNode:
        return self.stream_nodes[0]

    @property
    def state_holder(self) -> SharedWindowState | None:
        return self._state

    @property
    def layout(self) -> str | None:
        return layout_of(spec) if (spec := self.query.plan.shared.state) else None

    @cached_property
    def touched(self) -> TouchedTicks:
        return TouchedTicks(self)

    @cached_property
    def _own_batch(self) -> QueryBatch:
        batch = QueryBatch(self._stream, self.query.own_cohort, is_own=True)
        batch.tasks[self] = None
        return batch

    @property
    def _may_crash(self) -> bool:
        return SUSPECTS.has_suspects_on(self._stream.stream.oid) and time.monotonic() < self._made + FORGOTTEN_SECONDS

    def __post_init__(self) -> None:
        super().__post_init__()
        self._made = time.monotonic()

    def rereads(self, stream: StreamNode) -> bool:
        return self.touched.rereads(stream)

    def needs_rows_from(self, stream: StreamNode) -> int | None:
        return self.touched.needs_rows_from(stream)

    def introduce_sink(self) -> None:
        super().introduce_sink()
        self.query.restates_output = self.restates_output

    def start(self, resumes: bool, has_windows: bool = False, goals: list[Offset] | None = None) -> list[Source]:
        """How far back it must read depends on its next tick, so it needs its starting point first."""
        if self.query.has_begun or begin_if_known(self.query, []):
            self._lead()
        return super().start(resumes, goals=goals)

    def work_for(self, consumer: Sink) -> None:
        super().work_for(consumer)
        if self._state:
            self._state.join(self.query, self.node, FOREVER)

    def undo_turn(self, state: SharedWindowState | None) -> None:
        """Stand again where it did before its turn, with a copy of its lane as that was then."""
        assert self.turn
        turn, self.turn = self.turn, None
        vars(self.query.position).update(vars(turn.position))
        if self.query.changes:
            self.query.changes.previous = turn.previous
        self._take_lane_from(state, turn.fed[0])
        if self.lag:
            self.lag.put_back(turn.round, turn.fed)
        else:
            self._begin_lag(turn.fed)

    def step_aside(self) -> None:
        if self.lag is None:
            self._take_lane_from(self._state, self._stream.fed)
        super().step_aside()

    def interrupt(self) -> None:
        super().interrupt()
        if self.turn:
            self.undo_turn(self._state_before)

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
                state.add(release, fed[0], [])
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
        if query.oldest_needed is None or position.kept_from is not None:
            return True
        return not query.plan.output.replaces and self._has_rows_from(query.oldest_needed)

    def _has_rows_from(self, place: int) -> bool:
        return self._stream.past.has_rows_from(place, self.query.position.first_row - 1)

    def _after_ticks(self) -> None:
        super()._after_ticks()
        if self._state and not (self.lag and self.lag.history):
            self.touched.choose_spare(self._state)

    def _take_changes(self, changed: list[list[tuple[int, int]]]) -> None:
        if places := Ranges.from_json(changed[0]):
            unfilled = self._state.refill(places, self.past_of(self._stream)) if self._state else NO_RANGES
            self.touched.note_changed(places, unfilled)
            self._own_batch.revise(may_wait=False)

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
        if self.query.plan.shared.state:
            self.release_state()
            self._state = self._new_state(fed)
            self._state.join(self.query, self.node, reach)

    def _new_state(self, fed: Offset) -> SharedWindowState:
        spec = self.query.plan.shared.state
        assert spec
        services, name = self._services, f"panes of {self._stream.stream.name}"
        return SharedWindowState(self._stream, spec, services.connect_privately(), fed, services.pool, name)

    def _take_lane_from(self, state: SharedWindowState | None, fed: Offset) -> None:
        if state:
            (own := self._new_state(fed)).join(self.query, self.node, FOREVER)
            own.adopt(state, self.query.plan.lane)
            self.release_state()
            self._state = own

    def _take_lagging(self, round_: Round) -> None:
        """Rows that its state left waiting would hold up the others, if it went live with them."""
        lag, state = self.lag, self._state
        assert lag
        self._state_before = state and state.frozen()
        super()._take_lagging(round_)
        with self.guarded():
            if state and not self.stopped:
                state.state.prepare()
                state.trim(self._spare_time(lag.resumes) if lag.history and not lag.ends_history else 0)
        self._state_before = None

    def _take(self, round_: Round) -> None:
        if self.lag is None:
            return super()._take(round_)
        states, past = [self._state] if self._state else [], self.past_of(self._stream)
        for part in self._cut_at_first_rows(round_):
            for _, step in steps_of(part, self._stream, past, states, [self._own_batch], may_wait=False):
                step()
        return self._after_ticks()

    def _cut_at_first_rows(self, round_: Round) -> Iterator[Round]:
        """Live, a query that was made meanwhile would have begun between two rounds."""
        for first_row in self._stream.first_rows if self._state else ():
            release = round_.news[0]
            if release and len(release.rows) and release.rows[CQSEQ.name][0].as_py() < first_row <= release.last_cqseq:
                early, late = release.cut_before(first_row)
                yield replace(round_, news=[early], fed=[Offset(first_row - 1, early.clock)])
                round_ = replace(round_, news=[late])
        yield round_

    def _can_rejoin(self, at_once: bool) -> bool:
        """With no archive, a lane lacks the rows from before its first query. One of the two must serve all."""
        is_suspect = (self.is_suspect and self.usage.is_in_debt) or self._may_crash
        if is_suspect and not at_once:
            return False
        plan, own = self.query.plan, self._state
        shared = self._stream.shared_states.get(own.spec) if own else None
        if not (own and shared and plan.lane in shared.lanes) or self._stream.stream.archived:
            return True
        theirs = shared.lanes[plan.lane]
        needed = min(each.kept_from for each in theirs.queries)
        return theirs.reach <= self.query.kept_from or own.reach_of(plan.lane) <= needed

    def _go_live(self) -> None:
        stream, own, lane, self.is_suspect = self._stream, self._state, self.query.plan.lane, False
        if (spec := self.query.plan.shared.state) is None:
            return
        if spec not in stream.shared_states:
            stream.shared_states[spec] = own or self._new_state(stream.fed)
        if (shared := stream.shared_states[spec]) is not own:
            reach = shared.reach_of(lane)
            shared.join(self.query, self.node, stream.live_reach)
            self._state = shared
            if own and own.reach_of(lane) < reach:
                shared.adopt(own, lane)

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
