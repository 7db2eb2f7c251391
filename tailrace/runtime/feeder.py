"""Senders' input on its way into the shared plan, and the answers that wait for its effects."""

import copy
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

from tailrace.ipc import messages
from tailrace.ipc.link import Call
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import REPORTED_REFUSALS, Tally
from tailrace.model.times import EARLIEST, LATEST, format_instant
from tailrace.runtime.driver import Driver
from tailrace.runtime.graph.graph import Node
from tailrace.runtime.holds import Holds
from tailrace.runtime.memory import MemoryGuard
from tailrace.runtime.nodes.intake import Outcome, future_refusal
from tailrace.runtime.nodes.sources import Services, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.views.inputs import MOST_ROWS_AT_ONCE
from tailrace.runtime.views.node import ViewNode

# More feeds than this cannot have messages on their way at once.
_MOST_ACCOUNTS = 10_000

_Run = Sequence[messages.Rows | messages.Heartbeat]
"""One of `messages.alike_runs`."""


class Loss(NamedTuple):
    """In the inbox, from a table's source: its name and what it may have lost. It is answered once that is stored."""

    name: str
    text: str


def position_changed() -> SqlError:
    return SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, "its position has changed, as TRUNCATE or DROP does")


class Feeder:
    def __init__(self, driver: Driver, services: Services, memory: MemoryGuard) -> None:
        self._memory = memory
        self._driver = driver
        self._graph = driver.graph
        self._services = services
        self.holds = Holds(self._graph)
        self._unsettled: dict[Node, None] = {}
        """What has taken input since it last ran."""
        self._unsettled_rows = 0
        self.heard: set[StreamNode] = set()
        self._then: list[tuple[StreamNode, Callable[[], Callable[[], None]]]] = []
        """Each is called once the plan has run, and returns what to do after the commit."""
        self._withheld: dict[StreamNode, list[Callable[[], None]]] = {}
        """The answers that would let senders outrun a query."""
        self._is_durable = False
        self._is_patient = True
        """All of that input is from senders with a backlog, who want their credit back and no more."""
        self._accounts: OrderedDict[int | None, Outcome | SqlError] = OrderedDict()
        """By feed: why it failed, or what became of its queued rows since it last asked."""

    def handle(self, call: Call) -> None:
        """Take a call with a stream's input. It is answered once that has had its effects."""
        stream_node = self._graph.stream_node((message := call.message).stream)
        if isinstance(message, messages.Join):
            self.time_out_senders(stream_node, call.received)
            self.holds.join(stream_node, message, call)
            call.reply()
        elif isinstance(message, messages.Settle):
            self._end_senders(stream_node, [message], call.received)
            self._answer(stream_node, call, lambda: self._accounts.pop(message.feed, None))
        elif isinstance(message, messages.SettleAll):
            self._end_senders(stream_node, message.parts, call.received)
            self._answer(stream_node, call, lambda: [self._accounts.pop(each.feed, None) for each in message.parts])
        elif isinstance(message, messages.Move):
            self._move(stream_node, message, call)
        elif isinstance(message, messages.Gathered):
            results = self._take_admitted(stream_node, batches := list(message.batches()), call.received)
            self._answer(stream_node, call, lambda: list(map(self._with_misses, batches, results)))
        else:
            [result] = self._take_admitted(stream_node, [message], call.received)
            if isinstance(result, SqlError):
                raise result
            is_patient = isinstance(message, messages.Rows) and message.more_coming
            self._answer(stream_node, call, partial(self._with_misses, message, result), is_patient)
            if self._unsettled_rows >= MOST_ROWS_AT_ONCE and self._feeds_a_view(stream_node):
                self.settle()

    def take(self, stream_node: StreamNode, run: _Run, now: int) -> Sequence[Outcome | SqlError | None]:
        """Return what became of each message. `now` is when they were received."""
        self.time_out_senders(stream_node, now)
        if stream_node.stream.idle is not None:
            self.follow_wall_clock(stream_node, now)
        result: Sequence[Outcome | SqlError | None]
        if isinstance(run[0], messages.Heartbeat):
            result = [self._take_heartbeat(stream_node, run[0], now)]
        else:
            result = stream_node.take([each for each in run if isinstance(each, messages.Rows)], now)
        self._unsettled_rows += sum(len(each.rows) for each in run if isinstance(each, messages.Rows))
        stream_node.heard_input(now)
        self.heard.add(stream_node)
        self._unsettled[stream_node] = None
        return result

    def note_loss(self, loss: Loss) -> None:
        self._services.journal.failed(loss.name, None, SqlError(SqlState.DATA_LOST, loss.text))

    def failure_of(self, feed: int | None) -> SqlError | None:
        """Once a feed's message has failed, its later ones would leave a gap."""
        return account if isinstance(account := self._accounts.get(feed), SqlError) else None

    def credit(self, feed: int | None, outcome: Outcome | SqlError) -> None:
        before = self._accounts.pop(feed, (Tally(), []))
        if isinstance(before, SqlError) or isinstance(outcome, SqlError):
            self._accounts[feed] = before if isinstance(before, SqlError) else outcome
        else:
            self._accounts[feed] = before[0] + outcome[0], (before[1] + outcome[1])[:REPORTED_REFUSALS]
        if len(self._accounts) > _MOST_ACCOUNTS:
            self._accounts.popitem(last=False)

    def when_settled(
        self, stream_node: StreamNode, then: Callable[[], None], durable: bool = False, patient: bool = False
    ) -> None:
        self._expect(stream_node, lambda: then, durable, patient)

    def follow_wall_clock(self, stream_node: StreamNode, now: int) -> None:
        if (offset := stream_node.wall_offset) is not None:
            stream_node.clock.heartbeat(now - offset)
            self._unsettled[stream_node] = None
            self._is_patient = False

    def prepare(self, stream_node: StreamNode) -> None:
        """Have its panes do the work that they have put off."""
        self._driver.prepare(stream_node)

    def cut_off(self, closed: Call) -> None:
        for stream_node in self.holds.cut_off(closed.link):
            self._note_moved(stream_node, closed.received)

    def time_out_senders(self, stream_node: StreamNode, now: int) -> None:
        if self.holds.expire(stream_node, now):
            self._note_moved(stream_node, now)

    def note_idle(self, stream_node: StreamNode, now: int) -> None:
        """Have the queries over several streams go on without it, if it has been silent for long enough."""
        if stream_node.idle_at is not None and stream_node.idle_at <= now and stream_node not in self.heard:
            stream_node.is_idle, stream_node.idle_at = True, None
            self._unsettled[stream_node] = None
            self._is_patient = False

    def settle(self) -> None:
        if self._unsettled:
            self._driver.settle(list(self._unsettled), self._after_running(), self._is_durable, self._is_patient)
            # A sender that waits for its answer is not idle.
            for stream_node in self.heard:
                stream_node.heard_input(wall_clock())
            self._unsettled, self.heard, self._then = {}, set(), []
            self._is_durable, self._is_patient, self._unsettled_rows = False, True, 0

    def _feeds_a_view(self, stream_node: StreamNode) -> bool:
        return any(isinstance(node, ViewNode) for node in self._graph.downstream([stream_node]))

    def release_answers(self, all_of_them: bool = False) -> None:
        """The plan must be settled."""
        outrunning = self._graph.outrunning() if self._withheld and not all_of_them else set()
        for node in self._withheld.keys() - outrunning:
            self._services.writer.flush()
            for answer in self._withheld.pop(node):
                answer()

    def _answer(
        self, stream_node: StreamNode, call: Call, outcome: Callable[[], object], patient: bool = False
    ) -> None:
        """Which rows were missed is known only once the plan has run."""
        self._expect(stream_node, lambda: partial(call.reply, outcome()), False, patient)
        if note_answer := self.holds.keep_waiting(stream_node, call):
            self.when_settled(stream_node, note_answer, patient=patient)

    def _end_senders(self, stream_node: StreamNode, settling: Sequence[messages.Settle], now: int) -> None:
        for each in settling:
            if each.ends and self.holds.end(stream_node, each.feed):
                self._note_moved(stream_node, now)

    def _note_moved(self, stream_node: StreamNode, now: int) -> None:
        """The clock has gone on without a sender. If the stream falls idle, it does so from there."""
        stream_node.heard_input(now)
        self._unsettled[stream_node] = None
        self._is_patient = False

    def _expect(
        self, stream_node: StreamNode, then: Callable[[], Callable[[], None]], durable: bool, patient: bool
    ) -> None:
        self._unsettled[stream_node] = None
        self._then.append((stream_node, then))
        self._is_durable |= durable or stream_node.stream.archived
        self._is_patient &= patient

    def _after_running(self) -> Iterator[Callable[[], None]]:
        for node in (each for each in self._unsettled if isinstance(each, StreamNode)):
            for feed, tally in node.misses.take().items():
                if feed is not None:
                    self.credit(feed, (tally, []))
        outrunning = self._graph.outrunning()
        for node, then in self._then:
            if node in self._withheld or (node in outrunning and not node.is_queued):
                self._withheld.setdefault(node, []).append(then())
            else:
                yield then()

    def _with_misses(self, message: messages.Rows | messages.Heartbeat, result: Outcome | SqlError | None) -> object:
        if isinstance(result, tuple) and isinstance(account := self._accounts.get(message.feed), tuple):
            del self._accounts[message.feed]
            return result[0] + account[0], result[1] + account[1]
        return result

    def _take_admitted(self, stream_node: StreamNode, run: _Run, now: int) -> list[Outcome | SqlError | None]:
        failures = [self.failure_of(each.feed) for each in run]
        results: Iterator[Outcome | SqlError | None] = iter(())
        if sound := [each for each, failure in zip(run, failures, strict=True) if not failure]:
            self._admit(stream_node, [each.feed for each in sound], has_rows=isinstance(run[0], messages.Rows))
            results = iter(self.take(stream_node, sound, now))
        return [copy.copy(failure) if failure else next(results) for failure in failures]

    def _move(self, stream_node: StreamNode, move: messages.Move, call: Call) -> None:
        if stream_node.positions.get(str(move.connector)) != move.before:
            raise position_changed()
        if has_input := any(isinstance(each, messages.Rows | messages.Heartbeat) for each in move.parts):
            self._admit(stream_node, [], has_rows=True)
        for run in (move.parts[each] for each in messages.alike_runs(move.parts)):
            if isinstance(first := run[0], messages.Join):
                self.holds.join(stream_node, first, call)
            elif isinstance(first, messages.Settle):
                self._end_senders(stream_node, [first], call.received)
            else:
                self.take(stream_node, cast(_Run, run), call.received)
        stream_node.positions[str(move.connector)] = move.after
        if move.loss:
            self.note_loss(Loss(*move.loss))
        # A position that comes with no rows, such as the name of a broker's session, is one that others rely on.
        self.when_settled(stream_node, call.reply, durable=not has_input)
        if note_answer := self.holds.keep_waiting(stream_node, call):
            self.when_settled(stream_node, note_answer)

    def _take_heartbeat(self, stream_node: StreamNode, heartbeat: messages.Heartbeat, now: int) -> Outcome | None:
        """A mistyped year would make every later row late, so a heartbeat may be no further ahead than a row."""
        if (time := _heartbeat_time(stream_node, heartbeat)) <= now + stream_node.stream.max_ahead:
            stream_node.clock.heartbeat(time)
            return None
        raw = f"\\advance {format_instant(time)}"
        refusal = future_refusal(heartbeat.line, time, stream_node.stream, raw)
        self._services.journal.refused(str(stream_node.stream.name), [refusal])
        return Tally(), [refusal]

    def _admit(self, stream_node: StreamNode, feeds: Sequence[int | None], has_rows: bool) -> None:
        try:
            self._check_disk(stream_node)
            if has_rows:
                self._memory.check_room(stream_node)
        except SqlError as error:
            for feed in set(feeds) - {None}:
                self.credit(feed, copy.copy(error))
            raise

    def _check_disk(self, stream_node: StreamNode) -> None:
        try:
            self._services.storage.check_room()
        except SqlError:
            stored = (node for node in self._graph.downstream([stream_node]) if isinstance(node, Source) and node.node)
            cannot_spill = self._services.spill_files.held > self._services.state_budget
            if (
                cannot_spill
                or stream_node.clock.has_spilled
                or any(not isinstance(node, StreamNode) or node.lasts or node.backlogs for node in stored)
            ):
                raise


def _heartbeat_time(stream_node: StreamNode, heartbeat: messages.Heartbeat) -> int:
    base = stream_node.clock.state.newest if heartbeat.relative else 0
    if base is None:
        message = f'stream "{stream_node.stream.name}" has no row to advance from'
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="Use ADVANCE STREAM ... TO 'timestamp'.")
    if not EARLIEST <= base + heartbeat.time <= LATEST:
        raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, "a heartbeat must lie in the years 1 to 9999")
    return base + heartbeat.time
