"""A task whose query has windows of its own: any pattern, and any query but one over a plain time window or NOW."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tailrace.cluster.lineage import Tables
from tailrace.engine.relational.group_query import GroupQuery
from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import MergedWindows
from tailrace.engine.relational.table_changes import as_removals
from tailrace.engine.relational.windowed_query import WindowedQuery
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.query import Outputs, Position
from tailrace.engine.windows import reach
from tailrace.engine.windows.reach import first_needed
from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError
from tailrace.model.times import FOREVER, instants
from tailrace.plan.routing import routing_of
from tailrace.runtime.nodes.holder import StateHolder
from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey, UnusableSnapshotError
from tailrace.runtime.tasks import history, idling, layouts
from tailrace.runtime.tasks.lag import Lag
from tailrace.runtime.tasks.own_revising import Revising
from tailrace.runtime.tasks.past_ticks import Mark, PastTicks
from tailrace.runtime.tasks.rewinding import Rewinder
from tailrace.runtime.tasks.slices import past_together, read_slice
from tailrace.runtime.tasks.starting import begin_if_known, new_query, restored_query
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.tasks.touches import Touch, touch_at, touches_of


class OwnTask(Task, StateHolder):
    @property
    def state_holder(self) -> StateHolder:
        return self

    @property
    def layout(self) -> str:
        return layouts.of_windows(self.query.plan)

    @cached_property
    def _rewinder(self) -> Rewinder:
        def second_query(position: Position, saved: Tables | None) -> WindowedQuery:
            plan, services = self.query.plan, self._services
            if saved is None:
                query = new_query(plan, position, services, self.query.partition_count)
            else:
                query = restored_query(plan, position, services, saved)
            assert isinstance(query, WindowedQuery)
            return query

        return Rewinder(self, second_query)

    @cached_property
    def _touches(self) -> list[Touch]:
        """What has changed its streams' past since it last revised."""
        return []

    @cached_property
    def _revised_since_snapshot(self) -> dict[int, tuple[int, int]]:
        """By its streams' numbers, the first and last places whose change has replaced its windows."""
        return {}

    @property
    def _can_rewind(self) -> bool:
        return isinstance(self.query, WindowedQuery) and not (self.query.plan.followed or self.query.finished)

    def rereads(self, stream: StreamNode) -> bool:
        return self._can_rewind and (self.query.plan.revises or any(each.is_revised for each in self.stream_nodes))

    def needs_rows_from(self, stream: StreamNode) -> int | None:
        is_fixed = all(not each.is_revised and each.floor >= (each.fed.clock or FOREVER) for each in self.stream_nodes)
        if is_fixed or not isinstance(self.query, WindowedQuery):
            return None
        return self._rewinder.needs_rows_from(self.query, stream)

    def admit(self, news: list[Release | None]) -> list[Release | None]:
        news = list(news)
        for index, (stream, release) in enumerate(zip(self.stream_nodes, news, strict=False)):
            if release is None or not (release.behind or release.revision):
                continue
            news[index] = self._as_taken(index, release)
            if release.behind:
                position = self.query.position
                position.last_met = max(int(release.behind.met.max()), position.last_met or -FOREVER)
            for touch in touches_of(stream, release):
                if touch.is_revision:
                    # Recovery would not find the rows that were withdrawn.
                    self.forget_snapshot()
                if self._can_rewind and not touch.is_lost and (touch.is_revision or self.query.plan.revises):
                    self._touches.append(touch)
                elif touch.is_lost:
                    self.miss(touch[touch.places >= first_needed(self.query.plan, self.query.position.start or 0)])
                elif touch.is_revision or news[index] is not release:
                    self.miss(touch)
        return news

    def _as_taken(self, index: int, release: Release) -> Release:
        is_taken = release.behind and not self.query.plan.revises and self.query.takes_behind(index)
        return release if is_taken else release.in_time

    def use_windows(self, windows: MergedWindows, is_shared: bool) -> None:
        """They must stand where its own do, and have all of its rows."""
        assert isinstance(self.query, MergedQuery)
        self.query.windows, self.ticks_with_others = windows, is_shared

    def take_own_windows(self) -> None:
        """Leave a shared join, which must not be in mid-turn."""
        assert isinstance(self.query, MergedQuery)
        self.query.copy_windows()
        self.ticks_with_others = False

    def step_aside(self) -> None:
        if self.ticks_with_others and self.lag is None:
            self.take_own_windows()
        super().step_aside()

    def finish_beats(self) -> None:
        """Its shared join has evaluated the round's ticks."""
        if not self.stopped:
            self._check_start_after()
            self._after_ticks()

    def start(self, resumes: bool, has_windows: bool = False, goals: list[Offset] | None = None) -> list[Source]:
        if not has_windows:
            return super().start(resumes, goals=goals)
        self._finish_start(resumes, has_windows)
        return []

    def restore(self, key: SnapshotKey, snapshot: Snapshot, sharers: Sequence[Task]) -> None:
        """All that it would emit on the way has been committed already, so it is muted meanwhile."""
        blank = self.query
        try:
            query = restored_query(blank.plan, Position(**snapshot.facts["position"]), self._services, snapshot.tables)
        except (LookupError, ValueError) as error:
            raise UnusableSnapshotError(f"does not fit this release's operators ({error})") from error
        fed, self.query = self._note_restored(key, snapshot), query
        query.mute(True)
        try:
            for news in self._logged_news(fed, blank.position):
                self._push([each and self._as_taken(index, each) for index, each in enumerate(news)])
                if query.has_begun or begin_if_known(self.query, news):
                    for _ in query.step(self.sink.every_tick):
                        pass
        except SqlError:
            self.query = blank
            raise
        query.mute(False)
        query.misses.clear()
        self._rewinder.restore(snapshot.tables, snapshot.facts)
        vars(query.position).update(vars(blank.position))
        if snapshot.is_outdated and isinstance(query, GroupQuery) and query.plan.output.replaces:
            # The table's keys and values are those that the earlier release computed.
            query.refill_table()
            self.forget_snapshot()

    def _logged_news(self, fed: list[Offset], committed: Position) -> Iterator[list[Release | None]]:
        inputs = [idling.Input(source, own, False) for source, own in zip(self.sources, self.fed, strict=True)]
        while fed != self.fed:
            news = read_slice(self.sources, [self.query], fed, self.fed)
            raised = idling.with_clocks_passed(news, inputs, self.query.position.passed)
            yield [own and each for own, each in zip(news, raised, strict=True)]
        if committed.passed:
            yield idling.with_clocks_passed([None] * len(fed), inputs, committed.passed)

    def rebuild(self) -> bool:
        self.forget_snapshot()
        return super().rebuild()

    def stand_at(self, clock: int) -> None:
        position, before = self.query.position, self.query.position.clock
        super().stand_at(clock)
        if position.clock < before:
            position.seen = [0] * len(position.seen)
        self.ticks_with_others = False
        self._rewinder.forget_points()
        self.forget_snapshot()

    def fill_again(self, tables: Mapping[TableSink, Release]) -> bool:
        """The rows up to its clock are history. Later ones, of a stream that is ahead, wait for their ticks again."""
        query, position, streams = self.query, self.query.position, self.stream_nodes
        followed = {index: tables[each] for index, each in enumerate(self.sources) if isinstance(each, TableSink)}
        for index, table in followed.items():
            query.push(index, replace(table, rows=table.rows.slice(0, 0)))
        firsts = history.rows_before(position, streams)
        seen, clock, edges = position.seen, position.clock, [-FOREVER] * len(streams)
        position.seen, is_whole = [each.fed.rows for each in streams], True
        position.by_time = list(position.seen)
        if position.start is not None:
            since = reach.first_needed(query.plan, clock) if query.plan.revises else self.needed_now()
            is_whole = all(each.past.has_rows_from(since, first) for each, first in zip(streams, firsts, strict=True))
            # At its clock, a row that it has seen is history, and any other has waited for its other streams.
            edges = [
                clock - each.stream.stamped_at_end + (own in (0, each.fed.rows))
                for each, own in zip(streams, seen, strict=True)
            ]
            for news in past_together(streams, query, firsts, since, edges, clock):
                self._push(news)
                query.begin(max(position.start, since) if query.plan.revises else position.start)
                for _ in query.step(self.sink.every_tick):
                    pass
            if is_whole and not query.is_before_start_at:
                with self._tables_as_of_latest_tick(followed):
                    self._repeat_latest_tick(True, self.fed[0])
            self._lead()
        for index, table in followed.items():
            query.push(index, table)
        for index, stream in enumerate(streams):
            since, until = max(edges[index], stream.past.earliest(firsts[index])), stream.fed.clock
            for release in (
                () if until is None else stream.past.read(since, FOREVER, query.columns_read(index), firsts[index])
            ):
                first = int(instants(release.rows[CQSEQ.name]).min(initial=FOREVER))
                position.seen[index] = min(position.seen[index], max(first - 1, seen[index]))
                query.push(index, replace(release, clock=min(release.clock, until or 0)))
        return is_whole

    @contextmanager
    def _tables_as_of_latest_tick(self, tables: Mapping[int, Release]) -> Iterator[None]:
        """Meanwhile its query has the rows that the tick saw, with which ISTREAM must compare the next one."""
        query, seen = self.query, {}
        if isinstance(query, MergedQuery) and (latest := query.windows.latest):
            seen = PastTicks(self, self._services).tables_at(Mark(*latest[2:4])) if tables else {}
        for index, table in seen.items():
            query.push(index, replace(table, clock=tables[index].clock))
        yield
        for index, table in seen.items():
            query.push(index, replace(tables[index], rows=as_removals(table.rows)))

    def release_state(self) -> None:
        if not self.ticks_with_others:
            self.query.close()

    def _capture(self, facts: dict[str, Any]) -> Snapshot:
        self._revised_since_snapshot.clear()
        position = {"position": self.query.position.as_json()}
        tables, more = self._rewinder.save()
        return Snapshot(self.layout, self.query.save() | tables, facts | position | more)

    def _begin_lag(self, fed: list[Offset]) -> Lag:
        """No snapshot can be taken in mid-turn. If recovery starts from the one before a revision, it revises again."""
        lag = super()._begin_lag(fed)
        for index, places in self._revised_since_snapshot.items():
            lag.note_touched(index, np.array(places))
        return lag

    def _after_ticks(self) -> None:
        query = self.query
        for index, cqseqs in query.misses:
            self.miss(Touch(self.stream_nodes[index], None, cqseqs, cqseqs, cqseqs))
        query.misses.clear()
        if self.lag and self.lag.history and not self.lag.ends_history:
            for touch in self._touches:
                self.lag.note_touched(self.stream_nodes.index(touch.stream), touch.places)
            self._touches.clear()
        elif isinstance(query, WindowedQuery):
            touches, self._touches[:] = list(self._touches), []
            if touches or (query.plan.revises and self.turn and self.turn.round.starts_earlier):
                self._revise(query, touches)
            if (
                query.has_begun
                and self.rereads(first := self.stream_nodes[0])
                and self.needs_rows_from(first) is not None
            ):
                assert isinstance(self.query, WindowedQuery)
                self._rewinder.note_progress(self.query)
        super()._after_ticks()

    def _revise(self, query: WindowedQuery, touches: list[Touch]) -> None:
        before = None
        for index, stream in enumerate(self.stream_nodes if query.plan.revises else ()):
            before = self.lower_start(index, stream.clock.state.origin) if before is None else before
        if before is not None:
            # Their windows began at the old start.
            self._rewinder.forget_points()
        if not query.has_begun:
            self._refill_queues(query, min((int(each.places.min()) for each in touches), default=FOREVER))
        elif (revised := Revising(self, query, self._rewinder).run(touches, before)) is not None:
            if not query.plan.revises and self.miss_waiting_rows(query.position.clock):
                revised.position.missed = query.position.missed
            if not self.ticks_with_others:
                query.close()
            self.query, self.ticks_with_others = revised, False
            revised.note_read_by_time(self.rows_fed)
            for touch in filter(len, touches):
                known = self._revised_since_snapshot.get(index := self.stream_nodes.index(touch.stream), ())
                places = [int(touch.places.min()), int(touch.places.max()), *known]
                self._revised_since_snapshot[index] = min(places), max(places)
            # Recovery repeats the rows after a snapshot, but not this step.
            self.forget_snapshot()

    def _refill_queues(self, query: WindowedQuery, changed_from: int) -> None:
        """Another of its streams has no clock yet, so all its rows still wait."""
        since = min(changed_from, *(queue.next_place for queue in query.queues))
        position = query.position
        self.query = new_query(query.plan, position, self._services, query.partition_count)
        if not self.ticks_with_others:
            query.close()
        self.ticks_with_others = False
        for index, (stream, clock) in enumerate(zip(self.stream_nodes, query.clocks, strict=False)):
            after = 0 if stream.stream.archived else (position.firsts or position.seen)[index]
            past = self.past_of(stream).read(since, FOREVER, query.columns_read(index), after)
            for release in () if clock is None else past:
                self.query.push(index, replace(release, clock=min(release.clock, clock or 0)))
            if position.is_open:
                position.starts[index] = stream.clock.state.origin
        self.query.note_read_by_time(self.rows_fed)
        self.forget_snapshot()

    def _take_changes(self, changed: list[list[tuple[int, int]]]) -> None:
        for stream, pairs in zip(self.stream_nodes, changed, strict=False):
            for low, high in pairs:
                touch = replace(touch_at(stream, np.array([low, high])), is_range=True)
                if self._can_rewind:
                    self._touches.append(touch)
                else:
                    self.miss(touch)
        self._after_ticks()

    def _take_over(self, old: Task) -> bool:
        before, query = old.query, self.query
        was, position, plan = before.position, query.position, query.plan
        position.start = position.clock = was.clock if plan.start_at is None else max(was.clock, plan.start_at - 1)
        # Rows that still wait in the old query's merger have not had their ticks.
        position.seen, position.by_time, position.last_met = list(was.seen), was.by_time, was.last_met
        position.passed = list(was.passed) if old.sources == self.sources else []
        is_alike = (before.plan.inputs, before.plan.probes, old.sources) == (plan.inputs, plan.probes, self.sources)
        if not (is_alike and isinstance(before, WindowedQuery) and isinstance(query, WindowedQuery)):
            return False
        if before.partition_count > 1 and routing_of(plan).keys != routing_of(before.plan).keys:
            return False
        if query.partition_count != before.partition_count:
            query.close()
            self.query = query = new_query(plan, position, self._services, before.partition_count)
            assert isinstance(query, WindowedQuery)
        query.take_over(before, copy=old.ticks_with_others)
        position.firsts = was.firsts
        return True

    def _needed_since(self, stream: StreamNode, resumes: bool) -> int | None:
        return history.needed_since(
            self.query.plan, self.query.position, stream.stream, resumes, self._services.storage
        )

    def _tick_again(self, resumes: bool, fed: Offset) -> Outputs:
        if isinstance(query := self.query, MergedQuery) and query.windows.latest:
            # Only START gives a query ticks from before its streams' first rows.
            origins = (each.clock.state.origin for each in self.stream_nodes)
            if query.plan.has_start or any(each is not None and each <= query.windows.latest[1] for each in origins):
                yield from query.latest_again()

    def _repeat_latest_tick(self, resumes: bool, fed: Offset) -> None:
        if not self.refill_table():
            super()._repeat_latest_tick(resumes, fed)

    def refill_table(self) -> bool:
        """Give a REPLACE table the latest tick, if the windows alone cannot and the archives can. Return whether so."""
        query, plan = self.query, self.query.plan
        lacks_rows = plan.followed or any(each.window.is_now for each in plan.inputs)
        if not (isinstance(query, MergedQuery) and plan.output.replaces and lacks_rows and query.has_begun):
            return False
        if query.has_ticked:
            return True
        is_at_end = all(each.stamped_at_end for each in plan.streams)
        mark = Mark(2 * query.position.clock + 1, 0 if is_at_end else FOREVER)
        if (results := PastTicks(self, self._services).latest_before(mark)) is not None:
            self.deliver(results)
        return results is not None

    def _finish_history(self, resumes: bool, fed: list[Offset], has_windows: bool = False) -> None:
        super()._finish_history(resumes, fed, has_windows)
        # Recovery repeats the rows after a snapshot, but not this step.
        self.forget_snapshot()
