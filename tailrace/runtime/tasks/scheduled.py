"""The part of a task that takes turns: live in the rounds, or at its own pace once it has fallen behind."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from tailrace.model.times import FOREVER
from tailrace.runtime.nodes.earlier_past import EarlierPast
from tailrace.runtime.nodes.holder import StateHolder
from tailrace.runtime.nodes.sources import Offset
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.preemption.fiber import Fiber
from tailrace.runtime.preemption.usage import FREE_SECONDS, Usage
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.tasks.lag import Lag
from tailrace.runtime.tasks.producer import Producer
from tailrace.runtime.tasks.rounds import Round


@dataclass(eq=False, repr=False)
class Scheduled(Producer):
    usage: Usage = field(default_factory=Usage, init=False)

    def __post_init__(self) -> None:
        self.usage.oid = self.oid

    @property
    def fed(self) -> list[Offset]:
        return list(self.lag.fed) if self.lag else [source.fed for source in self.sources]

    @property
    def rows_fed(self) -> list[int]:
        """For each of its streams, the last row that it has been given."""
        return [each.rows for each in self.fed[: len(self.query.plan.streams)]]

    @property
    def committed_fed(self) -> list[Offset]:
        return self.turn.fed if self.turn else self.fed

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
        return self.is_behind and not (is_waiting or self.consumer.is_full or self.is_paused)

    @property
    def cpu_seconds(self) -> float:
        return self.usage.cpu_seconds + (self.turn.fiber.pending_cpu_seconds if self.turn and self.turn.fiber else 0)

    @property
    def state_holder(self) -> StateHolder | None:
        """What has its windows, and takes their snapshots."""
        raise NotImplementedError

    def progress(self) -> Progress:
        position = self.turn.position if self.turn else self.query.position
        return {"query": position.as_json(), "lag": self.lag and self.lag.progress(self.committed_fed)}

    def floor_of(self, stream: StreamNode) -> int:
        """Return the stream's floor as it was when it had got as far as this task has."""
        if self.lag is None or (clock := stream.fed.clock) is None:
            return stream.floor
        own = self.committed_fed[self.sources.index(stream)].clock
        return -FOREVER if own is None else max(-FOREVER, stream.floor - max(0, clock - own))

    def past_of(self, stream: StreamNode) -> EarlierPast:
        """Return a stream's past as it was in the round that the task is taking."""
        index = self.sources.index(stream)
        return EarlierPast(stream.past, self.fed[index].rows, lambda: self.lag.withdrawn(index) if self.lag else [])

    def weight_of(self, round_: Round) -> int:
        """Return for how many rows its turn is given time."""
        return FOREVER if any(each.is_queued for each in self.stream_nodes) else round_.row_count

    def take_live_turn(self, tasks: Sequence["Scheduled"], round_: Round, work: Callable[[], None]) -> None:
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
            task._pass_on_idleness()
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
        """Work for about this long. The tables that it follows must be committed.

        Return the fiber, if that is done.
        """
        assert self.lag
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
        self.usage.note_turn(turn.fiber.seconds, turn.round.row_count)
        lag.note_done(turn.round, turn.fiber.seconds)
        if self.state_holder:
            self.state_holder.unsaved_seconds += turn.fiber.seconds

    def rejoin(self, at_once: bool = False) -> None:
        """Go live, if it has caught up. Unless it must `at_once`, one that was slow may stay aside for a while."""
        if self.lag and not (self.is_behind or self.is_paused) and self._can_rejoin(at_once):
            self.lag = None
            self._go_live()
            self._services.reorder()

    def interrupt(self) -> None:
        """The server is stopping. It takes no more turns, and if it still has one, its windows cannot be saved."""
        if self.turn and self.turn.fiber:
            self.turn.fiber.cancel()

    def close(self, shares_turn: bool) -> None:
        """It has left the plan. If other tasks have the same turn, that goes on."""
        turn, self.turn, has_stopped, self.stopped = self.turn, None, self.stopped, True
        if turn and turn.fiber and not shares_turn:
            turn.fiber.cancel()
        if has_stopped:
            self._end()
        self.lag = None
        self.release_state()

    def release_state(self) -> None:
        """Give up its part in state that others share, and free what is not memory."""
        raise NotImplementedError

    def _go_live(self) -> None:
        pass

    def _can_rejoin(self, at_once: bool) -> bool:
        return True

    def _begin_lag(self, fed: list[Offset]) -> Lag:
        self.lag = Lag(self.sources, self.query, self._services, fed).from_queue()
        for stream in self.stream_nodes if self.lasts else ():
            stream.replay_from_now()
        self._services.reorder()
        return self.lag

    @property
    def _reads_by_time(self) -> bool:
        raise NotImplementedError

    def _take_lagging(self, round_: Round) -> None:
        """Do the work of a turn while it lags."""
        raise NotImplementedError
