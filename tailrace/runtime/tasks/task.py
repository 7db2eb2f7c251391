"""What every task does: start its query, feed it its sources' past and then their news, and hand on its output."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import ParamSpec

import pyarrow as pa

from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted, Outputs, Query
from tailrace.ipc.spool import SpoolFullError
from tailrace.model.errors import SqlError, SqlState, disk_full, internal
from tailrace.model.sizes import state_too_large
from tailrace.model.times import EARLIEST, FOREVER
from tailrace.runtime.nodes.derived import DerivedNode
from tailrace.runtime.nodes.holder import StateHolder
from tailrace.runtime.nodes.sources import Causes, Offset, Services, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.preemption.fiber import Fiber
from tailrace.runtime.preemption.usage import FREE_SECONDS, Usage
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey
from tailrace.runtime.tasks import history, idling, starting
from tailrace.runtime.tasks.lag import Lag
from tailrace.runtime.tasks.rounds import Round
from tailrace.runtime.tasks.slices import read_slice
from tailrace.runtime.tasks.starting import new_query
from tailrace.runtime.tasks.touches import Touch
from tailrace.runtime.tasks.turns import Turn
from tailrace.state.arrays import distinct
from tailrace.state.ranges import Ranges

log = logging.getLogger(__name__)

P = ParamSpec("P")


@dataclass(eq=False, repr=False)
class Task:
    """`helpers` fill its inline derived streams. `consumer` is its sink, or for a helper, the whole query's."""

    name: str
    query: Query
    sink: Sink
    consumer: Sink
    sources: list[Source]
    helpers: list["Task"]
    _services: Services
    lag: Lag | None = None
    stopped: bool = False
    error: SqlError | None = None
    fills: "Task | None" = None
    """The pattern for which what this helper makes of the archives' past is history."""
    usage: Usage = field(default_factory=Usage)
    turn: Turn | None = None
    """Between two rounds, it has one only if that is suspended. Its query must then be left alone."""
    ticks_with_others = False
    """True if a query batch or a shared join evaluates its ticks."""
    _is_new = _has_ended = False

    def __post_init__(self) -> None:
        self.usage.oid = self.oid

    @property
    def oid(self) -> int:
        """That of the relation for which it works, or 0 if that is not stored."""
        return int((self.node or "0").partition(".")[0])

    @property
    def node(self) -> str | None:
        return self.sink.node

    @property
    def stream_nodes(self) -> list[StreamNode]:
        """Its live streams."""
        return [each for each in self.sources[: len(self.query.plan.streams)] if isinstance(each, StreamNode)]

    @property
    def fed(self) -> list[Offset]:
        return list(self.lag.fed) if self.lag else [source.fed for source in self.sources]

    @property
    def rows_fed(self) -> list[int]:
        """For each of its streams, the last row that it has been given. It reads no later one from their past."""
        return [each.rows for each in self.fed[: len(self.query.plan.streams)]]

    @property
    def committed_fed(self) -> list[Offset]:
        return self.turn.fed if self.turn else self.fed

    @property
    def is_behind(self) -> bool:
        """One that lags may have caught up, and yet not be live."""
        return self.lag is not None and (self.lag.has_work or self.turn is not None)

    @property
    def is_filling(self) -> bool:
        """It has yet to catch up for the first time."""
        return self.lag is not None and self.lag.is_first

    @property
    def is_paused(self) -> bool:
        return self.consumer.is_paused

    @property
    def lagging_since(self) -> float | None:
        """The monotonic time at which the oldest input came that it has not finished with, if it is behind."""
        return self.lag.since if self.lag and self.is_behind and not self.stopped else None

    @property
    def is_ready(self) -> bool:
        """It is behind, and could go on now."""
        is_waiting = self.turn is not None and self.turn.fiber is not None and not self.turn.fiber.is_ready
        return self.is_behind and not (is_waiting or self.consumer.paused or self.is_paused)

    @property
    def cpu_seconds(self) -> float:
        return self.usage.cpu_seconds + (self.turn.fiber.pending_cpu_seconds if self.turn and self.turn.fiber else 0)

    @property
    def lasts(self) -> bool:
        return self.node is not None and any(each.lasts for each in self.stream_nodes)

    @property
    def is_standing(self) -> bool:
        """False for a cursor or a reader of the egress port, which gets each tick once."""
        return isinstance(self.consumer, Source)

    @property
    def restates_output(self) -> bool:
        return isinstance(self.sink, Source)

    @property
    def has_had_input(self) -> bool:
        return any(stream.fed.rows for task in self.with_helpers() for stream in task.stream_nodes)

    @property
    def has_rows_before_start(self) -> bool:
        """True if rows of some streams wait in it, because another has no clock yet."""
        seen = zip(self.stream_nodes, self.query.position.seen, strict=True)
        return self.query.position.start is None and any(stream.fed.rows > count for stream, count in seen)

    @property
    def state_holder(self) -> StateHolder | None:
        """What has its windows, and takes their snapshots."""
        raise NotImplementedError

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

    def progress(self) -> Progress:
        position = self.turn.position if self.turn else self.query.position
        return {"query": position.as_json(), "lag": self.lag and self.lag.progress(self.committed_fed)}

    def floor_of(self, stream: StreamNode) -> int:
        """Return the stream's floor as it was when it had got as far as this task has."""
        if self.lag is None or (clock := stream.fed.clock) is None:
            return stream.floor
        own = self.committed_fed[self.sources.index(stream)].clock
        return -FOREVER if own is None else max(-FOREVER, stream.floor - max(0, clock - own))

    def introduce_sink(self) -> None:
        """The sinks of all tasks before it must have been introduced."""
        if isinstance(self.sink, DerivedNode):
            self.sink.fill_from(self.query.plan, self.stream_nodes, self.floor_of)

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

    # Taking turns.

    def open_turn(self, round_: Round, fed: list[Offset], may_be_undone: bool = False) -> Turn:
        self.turn = Turn(self.query, fed, round_, holds=may_be_undone or isinstance(self.sink, Source))
        return self.turn

    def close_turn(self) -> None:
        assert self.turn
        effects, self.turn = self.turn.effects, None
        if effects:
            with self.guarded():
                for effect in effects:
                    effect()

    def weight_of(self, round_: Round) -> int:
        """Return for how many rows its turn is given time."""
        return FOREVER if any(each.is_queued for each in self.stream_nodes) else round_.row_count

    def take_live_turn(self, tasks: Sequence["Task"], round_: Round, work: Callable[[], None]) -> None:
        """Do the work of these tasks, of which it is the first. If that takes too long, they fall behind in it."""
        before, rows = [each.fed_before for each in self.sources], self.weight_of(round_)
        turns = [task.open_turn(round_, before) for task in tasks]
        is_done = (fiber := Fiber(work, self.usage, self._services.wake)).run(self.usage.allowance(rows))
        self.usage.note_turn(fiber.seconds, rows)
        for task, turn in zip(tasks, turns, strict=True):
            if is_done:
                task.close_turn()
                continue
            turn.fiber = fiber
            task._begin_lag(list(round_.fed)).note_arrival(round_, fiber.seconds)
            if task.query.forget_recent_rows():
                # Its call would see those rows twice, once they are committed.
                fiber.hold()

    def step_aside(self) -> None:
        """Have its input wait from now on. No round may be running."""
        if self.lag is None:
            self._begin_lag(self.fed)

    def pause(self) -> None:
        """Its consumer has been paused."""
        self.step_aside()
        if self.turn and self.turn.fiber:
            self.turn.fiber.hold()

    def catch_up(self, seconds: float) -> Fiber[None] | None:
        """Work for about this long, with no changes since the writer's last mark. Return the fiber, if that is done."""
        assert self.lag
        if self.query.plan.followed:
            self._services.writer.flush()
        fiber = self.turn.fiber if self.turn else None
        if fiber is None:
            before = list(self.lag.fed)
            turn = self.open_turn(self.lag.take(self.query, self._reads_by_time), before)
            fiber = turn.fiber = Fiber(partial(self._take_lagging, turn.round), self.usage, self._services.wake)
            if not self.usage.is_in_debt:
                # Unless a turn can end before more input comes, a steady feed would leave it behind for good.
                seconds = max(seconds, FREE_SECONDS)
        return fiber if fiber.run(seconds) else None

    def end_lagging_turn(self) -> None:
        turn, lag = self.turn, self.lag
        assert turn and turn.fiber and lag
        self.close_turn()
        if lag.history and self.fills and self.query.position.rows_made > turn.position.rows_made:
            self.fills._note_as_history(self)
        self.usage.note_turn(turn.fiber.seconds, turn.round.row_count)
        lag.note_done(turn.round, turn.fiber.seconds)
        if self.state_holder:
            self.state_holder.unsaved_seconds += turn.fiber.seconds

    def rejoin(self, at_once: bool = False) -> None:
        """Go live, if it has caught up. Unless it must `at_once`, one that was slow may stay aside for a while."""
        if self.lag and not (self.is_behind or self.is_paused) and self._can_rejoin(at_once):
            self.lag.queue.close()
            self.lag = None
            self._go_live()
            self._services.reorder()

    def interrupt(self) -> None:
        """The server is stopping. It takes no more turns, and if it still has one, its windows cannot be saved."""
        if self.turn and self.turn.fiber:
            self.turn.fiber.cancel()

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
        self.query = new_query(self.query.plan, self.query.position, self._services)
        if lag and lag.history and self.query.position.last_good_tick is None:
            goals = [each if self._reads_archive(i) else goals[i] for i, each in enumerate(lag.history)]
        return not self.start(resumes=True, goals=goals) and all(each.archived for each in self.query.plan.streams)

    # Going back, for RESET CLOCK.

    def stand_at(self, clock: int) -> None:
        """Have empty windows, with no tick after this time. It must have released its state."""
        starting.stand_at(plan := self.query.plan, position := self.query.position, clock)
        self.query = new_query(plan, position, self._services)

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
            elif self.ticks_with_others:
                self._after_ticks()
            else:
                self.take_live_turn([self], round_ := Round.of(self.sources), partial(self._take_guarded, round_))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Any fault stops this query, and no other."""
        try:
            yield
        except Exception as error:
            self.stop_for(error)
        if self.query.finished and not isinstance(self.sink, Source):
            self.stop(None)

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

    def miss(self, touch: Touch) -> None:
        if len(touch):
            self.count_missed(len(distinct(touch.cqseqs)))
            if self.is_standing:
                self._later(touch.stream.note_missed, self.name, touch.cause[1])

    def count_missed(self, count: int) -> None:
        self.query.position.missed += count
        if self.is_standing:
            self._later(self._services.report_missed, self.name, count)

    def miss_waiting_rows(self, clock: int) -> int:
        """Its windows are filled anew up to the clock, so rows from behind that wait for another stream get no tick."""
        query = self.query
        queues = zip(query.queues, query.plan.streams, strict=False)
        count = sum(queue.count_before(clock, stream.time_column) for queue, stream in queues)
        if not (count and query.has_begun) or query.plan.output.replaces:
            return 0
        self.count_missed(count)
        return count

    def lower_start(self, index: int, origin: int | None) -> int | None:
        """A query that was made before its streams had clocks starts at their first row. Return its old start."""
        position = self.query.position
        if origin is None or not position.is_open or position.start is None or origin >= position.start:
            return None
        before, position.start, position.starts[index] = position.start, origin, origin
        if isinstance(self.sink, DerivedNode):
            self._later(self.sink.clock.note_origin, origin)
        return before

    def restate(self, result: Emitted | Failed) -> None:
        """Hand on the output of ticks that were withdrawn. A REPLACE table takes it as it does any."""
        if isinstance(result, Failed) or self.query.plan.output.replaces:
            self.deliver([result])
        elif len(result.ticks):
            self._later(lambda own: self.sink.restate(own), self._held(result))
        self.query.position.revised += (count := 1 if isinstance(result, Failed) else len(result.ticks))
        self._later(self._count_revised, count)

    def withdraw(self, ticks: Ranges, order_shift: int, causes: Causes) -> None:
        self._later(lambda: self.sink.withdraw(ticks, order_shift, causes))

    def deliver(self, results: Iterable[Emitted | Failed]) -> None:
        for result in results:
            self._later(self._hand_on, self._held(result) if isinstance(result, Emitted) else result)

    # Stopping.

    def stop_for(self, error: Exception) -> None:
        if isinstance(error, SqlError):
            self.stop(error)
        elif isinstance(error, SpoolFullError):
            if self.node and isinstance(error.__cause__, OSError):
                self._services.fail(disk_full(str(error)))
            hint = "Another of its streams lags. A heartbeat or the option idle moves a quiet stream's clock."
            hint = "It is too far behind. Only an archived stream keeps any number of rows." if self.lag else hint
            message = f"the query stopped: too many rows wait for it ({error})"
            self.stop(SqlError(SqlState.LIMIT_EXCEEDED, message, hint=hint))
        else:
            log.error("query %r stopped", self.name, exc_info=error)
            self.stop(internal(error))

    def stop(self, error: SqlError | None) -> None:
        if not self.stopped:
            self.stopped, self.error = True, error
            self._later(self._end)

    def close(self, shares_turn: bool) -> None:
        """It has left the plan. If other tasks have the same turn, that goes on."""
        turn, self.turn, has_stopped, self.stopped = self.turn, None, self.stopped, True
        if turn and turn.fiber and not shares_turn:
            turn.fiber.cancel()
        if has_stopped:
            self._end()
        if self.lag:
            self.lag.queue.close()
        self.release_state()

    def release_state(self) -> None:
        """Give up its part in state that others share, and free what is not memory."""
        raise NotImplementedError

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

    def _go_live(self) -> None:
        pass

    def _can_rejoin(self, at_once: bool) -> bool:
        return True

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

    def _later(self, effect: Callable[P, None], *args: P.args, **kwargs: P.kwargs) -> None:
        """Have an effect beyond the task itself, which in a turn waits for the end of that."""
        if self.turn and self.turn.holds:
            self.turn.effects.append(partial(effect, *args, **kwargs))
        else:
            effect(*args, **kwargs)

    def _held(self, emitted: Emitted) -> Emitted:
        return self.turn.held(emitted, self._services) if self.turn else emitted

    def _hand_on(self, result: Emitted | Failed) -> None:
        if isinstance(result, Emitted):
            self.sink.emit(result)
        else:
            self._services.journal.failed(self.name, result.tick, result.error, lasting=self.node is not None)
            self.consumer.warn(result)

    def _count_revised(self, count: int) -> None:
        for stream in self.stream_nodes:
            stream.counters.revised += count

    def _end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            if self.error and self.sink is self.consumer:
                tick = self.query.position.last_good_tick
                self._services.journal.failed(self.name, tick, self.error, lasting=self.node is not None)
            self.sink.end(self.error)

    def _begin_lag(self, fed: list[Offset]) -> Lag:
        self.lag = Lag(self.sources, self.query, self._services, fed).from_queue()
        for stream in self.stream_nodes if self.lasts else ():
            stream.replay_from_now()
        self._services.reorder()
        return self.lag

    def _take_guarded(self, round_: Round) -> None:
        with self.guarded():
            self._take(round_)

    def _take_lagging(self, round_: Round) -> None:
        lag = self.lag
        assert lag
        with self.guarded():
            self._take(round_)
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
        if self.query.is_too_large():
            raise state_too_large(self.query.plan.settings.max_state, self.query.plan.pattern is not None)

    def _pass_on_idleness(self) -> None:
        assert isinstance(self.sink, Source)
        self.sink.is_idle = not self.is_behind and all(each.is_idle for each in self.stream_nodes)

    def _advance(self, clock: int) -> None:
        self.sink.advance(clock)

    def _lead(self) -> None:
        """Move the sink's clock, if the query can tell how far."""
        if not self.query.has_begun:
            return
        if isinstance(self.sink, TableSink) or self.query.plan.output.replaces:
            self._later(self._advance, self.query.position.clock)
        elif self.query.plan.output.stamp:
            self._later(self._advance, self.query.output_clock())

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
