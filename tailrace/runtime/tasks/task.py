"""What every task does: start its query, and feed it its sources' past and then their news."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.query import Outputs
from tailrace.model.sizes import UNLIMITED, state_too_large
from tailrace.model.times import EARLIEST, FOREVER
from tailrace.runtime.nodes.derived import DerivedNode
from tailrace.runtime.nodes.sources import Offset, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey
from tailrace.runtime.tasks import history, idling, starting
from tailrace.runtime.tasks.lag import Lag
from tailrace.runtime.tasks.past_ticks import PastTicks
from tailrace.runtime.tasks.rounds import Round
from tailrace.runtime.tasks.scheduled import Scheduled
from tailrace.runtime.tasks.slices import read_slice
from tailrace.runtime.tasks.starting import new_query


@dataclass(eq=False, repr=False)
class Task(Scheduled):
    """`helpers` fill its inline derived streams."""

    helpers: list["Task"]
    fills: "Task | None" = None
    """The pattern for which what this helper makes of the archives' past is history."""
    ticks_with_others = False
    """True if a query batch or a shared join evaluates its ticks."""
    _is_new = False

    @property
    def has_had_input(self) -> bool:
        return any(stream.fed.rows for task in self.with_helpers() for stream in task.stream_nodes)

    @property
    def has_rows_before_start(self) -> bool:
        """True if rows of some streams wait in it, because another has no clock yet."""
        seen = zip(self.stream_nodes, self.query.position.seen, strict=True)
        return self.query.position.start is None and any(stream.fed.rows > count for stream, count in seen)

    @property
    def layout(self) -> str | None:
        """That of its windows' snapshots, if it keeps any rows."""
        raise NotImplementedError

    def with_helpers(self) -> Iterator["Task"]:
        """Yield each task after those that feed it."""
        for helper in self.helpers:
            yield from helper.with_helpers()
        yield self

    def state_bytes(self) -> int:
        """Its helpers' too. State that it shares counts in full."""
        return sum(each.query.state_bytes() for each in self.with_helpers())

    def introduce_sink(self) -> None:
        """The sinks of all tasks before it must have been introduced."""
        if isinstance(self.sink, DerivedNode):
            self.sink.fill_from(self.query.plan, self.stream_nodes, self.floor_of)
        elif isinstance(self.sink, TableSink):
            self.sink.rows_before = PastTicks(self, self._services).table_before

    def rereads(self, stream: StreamNode) -> bool:
        """Might it ever ask an unarchived stream for rows again? If so, it has `needs_rows_from`."""
        raise NotImplementedError

    def needed_now(self) -> int:
        """Return a place before which no row is in its windows."""
        if not all(each.archived for each in self.query.plan.streams):
            return -FOREVER
        places = [self._needed_since(each, resumes=True) for each in self.stream_nodes]
        return min(self.query.position.clock if place is None else place for place in places)

    def needs_rows_from(self, stream: StreamNode) -> int | None:
        raise NotImplementedError

    # Starting.

    def take_over(self, old: "Task") -> bool:
        """Go on from where a replaced query stands. Return whether it also has that one's windows."""
        was, position = old.query.position, self.query.position
        if was.start is None or old.stream_nodes != self.stream_nodes:
            return False
        position.last_good_tick, position.kept_from, position.is_open = was.last_good_tick, None, False
        self.inherit_from(old)
        return self._take_over(old)

    def inherit_from(self, old: "Task") -> None:
        """A row that belongs in a tick of the query that it replaces is missed."""
        was = old.query.position
        start = was.start if was.inherited is None else was.inherited
        self.query.position.inherited = EARLIEST if was.is_open else start

    def work_for(self, consumer: Sink) -> None:
        """Its sink has a node now, so it is stored from now on, and so are its inline streams."""
        self.consumer, self.usage.oid = consumer, self.oid
        for index, helper in enumerate(self.helpers):
            helper.sink.node = f"{self.node}.{index}"
            helper.work_for(consumer)

    def fill_from(self, helper: "Task", is_new: bool) -> None:
        """Have a pattern start with the past of an inline stream, whose query goes back as far as it reaches."""
        helper.fills, pattern, starts = self, self.query.plan.pattern, helper.query.position.starts
        if is_new and pattern and len(clocks := [each for each in starts if each is not None]) == len(starts):
            self.query.position.starts[self._index_of(helper)] = min(clocks)
            since = EARLIEST if pattern.reach is None else max(EARLIEST, min(clocks) - pattern.reach - 1)
            starting.go_back(helper.query.position, helper.stream_nodes, since, self._services.storage)

    def start(self, resumes: bool, has_windows: bool = False, goals: list[Offset] | None = None) -> list[Source]:
        """Return the sources that no longer have all of the past that it needs.

        The archives and the tables that it follows must be committed. `goals` is where history ends, if not now.
        """
        query, storage, self._is_new = self.query, self._services.storage, not resumes
        goals, lacking = goals or [source.fed for source in self.sources], list[Source]()
        fed, since = [Offset(goal.rows, None) for goal in goals], None
        for index, source in enumerate(self.sources):
            if isinstance(source, TableSink):
                query.push(index, source.as_it_stands())
                fed[index] = source.fed
                if history.is_ahead(source, query.position):
                    lacking.append(source)
            elif isinstance(source, StreamNode) and self._reads_archive(index) and goals[index].clock is not None:
                since = self._needed_since(source, resumes)
                fed[index] = history.first_offset(query, index, source, since, goals[index], storage)
                if history.is_removed(source, since):
                    lacking.append(source)
        if self._reads_by_time and any(each.is_disordered and each.stream.archived for each in self.stream_nodes):
            query.position.by_time = [goal.rows * self._reads_archive(i) for i, goal in enumerate(goals)]
            del query.position.by_time[len(query.plan.streams) :]
        reads_history = any(self._reads_archive(i) and goal.clock is not None for i, goal in enumerate(goals))
        if goals == self.fed and (not reads_history or self._can_skip_history(fed, since)):
            self._go_live()
            self._take(Round(read_slice(self.sources, [query], fed, goals, 0), goals, [False] * len(goals)))
            self._finish_start(resumes, has_windows=False)
        else:
            removed = self.sources[0].removed_before if self.sources[0] in lacking else None
            self._fall_behind(fed[0], max(each for each in (EARLIEST, since, removed) if each is not None))
            self.lag = Lag(self.sources, query, self._services, fed, goals, resumes)
        return lacking

    # Recovering.

    def restore(self, key: SnapshotKey, snapshot: Snapshot, sharers: Sequence["Task"]) -> None:
        """Load its windows, which are those of all `sharers`, and feed them what has been logged since."""
        raise NotImplementedError

    def restore_previous(self, relation: pa.Table) -> None:
        assert self.query.changes
        self.query.changes.previous = relation

    def rebuild(self) -> bool:
        """Fill its windows like those of a new query. Return whether the archives had all their rows."""
        lag, goals = self.lag, self.fed
        self.lag = self.query.position.kept_from = None
        self.query = new_query(self.query.plan, self.query.position, self._services, self.query.partition_count)
        if lag and lag.history and self.query.position.last_good_tick is None:
            goals = [each if self._reads_archive(i) else goals[i] for i, each in enumerate(lag.history)]
        return not self.start(resumes=True, goals=goals) and all(each.archived for each in self.query.plan.streams)

    # Going back, for RESET CLOCK.

    def stand_at(self, clock: int) -> None:
        """Have empty windows, with no tick after this time. It must have released its state."""
        starting.stand_at(plan := self.query.plan, position := self.query.position, clock)
        self.query = new_query(plan, position, self._services, self.query.partition_count)

    def fill_again(self, tables: Mapping[TableSink, Release]) -> bool:
        """Follow `stand_at`, given the tables as they stand. Return whether its streams had all the rows it needs."""
        raise NotImplementedError

    # Running.

    def run(self) -> None:
        with self.guarded():
            if self.stopped:
                return
            self._check_start_after()
            if self.lag:
                self.lag.put(Round.of(self.sources))
                self._pass_on_idleness()
            elif self.ticks_with_others:
                self._after_ticks()
            else:
                self.take_live_turn([self], round_ := Round.of(self.sources), partial(self._take_guarded, round_))

    def begin(self, news: Sequence[Release | None]) -> None:
        """Find its starting point, if it has none yet. That is the first clock of a derived stream that it fills."""
        if not self.query.has_begun and starting.begin_if_known(self.query, news):
            self._lead()

    def pass_idle(self, round_: Round) -> list[Release | None]:
        """Return its sources' news as it is for a query that goes on without those that are idle."""
        news, streams, position = round_.news, self.query.plan.streams, self.query.position
        if len(streams) < 2:
            return news
        own = idling.with_rows_behind(news, streams, position.passed)
        if any(mine is not theirs for mine, theirs in zip(own, news, strict=True)) and self.state_holder:
            # No log says that those rows were behind, so recovery could not repeat this.
            self.state_holder.forget_snapshot()
        inputs = idling.inputs_in(round_, self.sources)
        position.passed = idling.passed_now(inputs, len(streams), position.passed)
        return idling.with_clocks_passed(own, inputs, position.passed)

    def admit(self, news: list[Release | None]) -> list[Release | None]:
        """Take note of what changes its streams' past, and return the news that its query is to be given."""
        return news

    # What differs between the kinds of task.

    def _take_over(self, old: "Task") -> bool:
        raise NotImplementedError

    def _needed_since(self, stream: StreamNode, resumes: bool) -> int | None:
        """Return how far back its windows on a stream can reach, or None if they need no earlier row."""
        raise NotImplementedError

    def _tick_again(self, resumes: bool, fed: Offset) -> Outputs:
        """Evaluate the latest tick that it had, or would have had."""
        raise NotImplementedError

    def _can_skip_history(self, fed: list[Offset], since: int | None) -> bool:
        """Has other queries' state all that it needs? If so, `fed` is moved past that."""
        return False

    def _fall_behind(self, fed: Offset, reach: int) -> None:
        """It will read the rows after `fed` at its own pace, and so have all from the place `reach` on."""

    def _take_changes(self, changed: list[list[tuple[int, int]]]) -> None:
        """Revise what has changed in its archives after it had read them."""
        raise NotImplementedError

    # The steps.

    @property
    def _reads_by_time(self) -> bool:
        """A reader that only resumes after a cqseq gets the rows as it would have got them live."""
        plan = self.query.plan
        return plan.keeps_rows or all(history.start_after(plan, each.oid) is None for each in plan.streams)

    def _check_start_after(self) -> None:
        """How many rows an inline stream has is known only once its query has read its past."""
        if not self._is_new or self.query.position.last_good_tick is not None:
            return
        for helper in self.helpers:
            stream = self.stream_nodes[index := self._index_of(helper)]
            after = history.start_after(self.query.plan, stream.stream.oid)
            if after == self.query.position.seen[index] and not any(each.lag for each in helper.with_helpers()):
                history.check_has_row(stream, after)

    def _take_guarded(self, round_: Round) -> None:
        with self.guarded():
            self._take(round_)

    def _take_lagging(self, round_: Round) -> None:
        lag = self.lag
        assert lag
        with self.guarded():
            made = self.query.position.rows_made
            self._take(round_)
            if lag.history and self.fills and self.query.position.rows_made > made:
                self._later(self.fills._note_as_history, self)
            if lag.history and lag.ends_history:
                self._finish_history(lag.resumes, lag.fed, lag.has_windows)
            if round_.changed and not self.stopped:
                self._take_changes(round_.changed)

    def _take(self, round_: Round) -> None:
        if not self.stopped:
            self._push(self.admit(news := self.pass_idle(round_)))
            self.begin(news)
            if self.query.has_begun:
                self.deliver(self.query.step(self.sink.every_tick))
            self._after_ticks()

    def _push(self, news: list[Release | None]) -> None:
        for index, release in enumerate(news):
            if release is not None:
                self.query.push(index, release)

    def _after_ticks(self) -> None:
        if isinstance(self.sink, Source):
            self._later(self._pass_on_idleness)
        self._lead()
        if self.query.plan.settings.max_state < UNLIMITED and self.query.is_too_large():
            raise state_too_large(self.query.plan.settings.max_state, self.query.plan.pattern is not None)

    def _finish_start(self, resumes: bool, has_windows: bool) -> None:
        """It has no history to read. But its latest tick may take any time, so that is left for a turn."""
        query = self.query
        is_full = has_windows or all(stream.archived for stream in query.plan.streams)
        if not (is_full and query.has_begun and (resumes or query.plan.output.replaces)) or self.stopped:
            self._finish_history(resumes, self.fed, has_windows)
            return
        self.step_aside()
        self.lag = Lag(self.sources, query, self._services, self.fed, self.fed, resumes, has_windows)

    def _finish_history(self, resumes: bool, fed: list[Offset], has_windows: bool = False) -> None:
        """A REPLACE table starts out filled. A query that `resumes` another's output needs a relation to compare."""
        query, position = self.query, self.query.position
        if position.by_time:
            query.note_read_by_time(position.by_time)
        is_full = has_windows or all(stream.archived for stream in query.plan.streams)
        is_before_start_after = any(seen > own.rows for seen, own in zip(position.seen, fed, strict=False))
        if not is_full or self.stopped or not query.has_begun or is_before_start_after or query.is_before_start_at:
            return
        self._repeat_latest_tick(resumes, fed[0])

    def _repeat_latest_tick(self, resumes: bool, fed: Offset) -> None:
        query, position = self.query, self.query.position
        made, again = position.rows_made, self._tick_again(resumes, fed)
        if query.plan.output.replaces:
            self.deliver(again)
        elif resumes and position.last_good_tick is not None:
            query.take_as_emitted(again)
        position.rows_made = made

    def _note_as_history(self, helper: "Task") -> None:
        """No row that the helper's inline stream has had so far causes a tick of this pattern."""
        index = self._index_of(helper)
        self.query.position.seen[index] = self.stream_nodes[index].clock.state.accepted

    def _index_of(self, helper: "Task") -> int:
        return next(index for index, source in enumerate(self.sources) if source is helper.sink)

    def _reads_archive(self, index: int) -> bool:
        streams = self.query.plan.streams
        return index < len(streams) and streams[index].archived
