"""The part of a task that hands on its query's output, and stops it.

In a turn, all that it does to the rest of the plan is held until the turn ends.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import ParamSpec

from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted, Query
from tailrace.ipc.spool import SpoolFullError
from tailrace.model.errors import SqlError, SqlState, disk_full, internal
from tailrace.runtime.nodes.derived import DerivedNode
from tailrace.runtime.nodes.sources import Causes, Offset, Services, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.tasks.lag import Lag
from tailrace.runtime.tasks.rounds import Round
from tailrace.runtime.tasks.touches import Touch
from tailrace.runtime.tasks.turns import Turn
from tailrace.state.arrays import distinct
from tailrace.state.ranges import NO_RANGES, Ranges

log = logging.getLogger(__name__)

P = ParamSpec("P")


@dataclass(eq=False, repr=False)
class Producer:
    """`consumer` is its sink, or for the helper that fills an inline stream, the whole query's."""

    name: str
    query: Query
    sink: Sink
    consumer: Sink
    sources: list[Source]
    _services: Services
    lag: Lag | None
    stopped = _has_ended = False
    _edited = NO_RANGES
    error: SqlError | None = field(default=None, init=False)
    turn: Turn | None = field(default=None, init=False)
    """Between two rounds, it has one only if that is suspended. Its query must then be left alone."""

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
    def is_behind(self) -> bool:
        """One that lags may have caught up, and yet not be live."""
        return self.lag is not None and (self.lag.has_work or self.turn is not None)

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

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Any fault stops this query, and no other."""
        try:
            yield
        except Exception as error:
            self.stop_for(error)
        if self.query.finished and not isinstance(self.sink, Source):
            self.stop(None)

    def deliver(self, results: Iterable[Emitted | Failed]) -> None:
        for result in results:
            self._later(self._hand_on, self._held(result) if isinstance(result, Emitted) else result)

    def restate(self, result: Emitted | Failed) -> None:
        """Hand on the output of ticks that were withdrawn. A REPLACE table takes it as it does any."""
        if isinstance(result, Failed) or self.query.plan.output.replaces:
            self.deliver([result])
        elif len(result.ticks):
            self._later(self._restate, self._held(result))
        self.query.position.revised += (count := 1 if isinstance(result, Failed) else len(result.ticks))
        self._later(self._count_revised, count)

    def withdraw(self, ticks: Ranges, order_shift: int, causes: Causes) -> None:
        self._later(self._withdraw, ticks, order_shift, causes)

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

    def stop_for(self, error: Exception) -> None:
        if isinstance(error, SqlError):
            self.stop(error)
        elif isinstance(error, SpoolFullError):
            if self.node and isinstance(error.__cause__, OSError):
                self._services.fail(disk_full(str(error)))
            hint = "Another of its streams lags. A heartbeat or the option idle moves a quiet stream's clock."
            message = f"the query stopped: too many rows wait for it ({error})"
            self.stop(SqlError(SqlState.LIMIT_EXCEEDED, message, hint=hint))
        else:
            log.error("query %r stopped", self.name, exc_info=error)
            self.stop(internal(error))

    def stop(self, error: SqlError | None) -> None:
        if not self.stopped:
            self.stopped, self.error = True, error
            self._later(self._end)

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

    def _withdraw(self, ticks: Ranges, order_shift: int, causes: Causes) -> None:
        """The ticks were reserved until the next commit, so while a turn was suspended a user may have edited some."""
        self._edited = self.sink.frozen(ticks, order_shift) if self.lag else NO_RANGES
        if self._edited:
            self.count_missed(len(self._edited))
        if ticks := ticks - self._edited:
            self.sink.withdraw(ticks, order_shift, causes)

    def _restate(self, emitted: Emitted) -> None:
        self.sink.restate(emitted.only(~self._edited.holds(emitted.ticks.ends)) if self._edited else emitted)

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

    def _pass_on_idleness(self) -> None:
        if isinstance(self.sink, Source):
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
