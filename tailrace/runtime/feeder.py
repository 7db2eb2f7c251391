"""Senders' input on its way into the shared plan, and the answers that wait for its effects."""

import copy
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

from tailrace.ipc import messages
from tailrace.ipc.link import Call
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import Refusal, Tally
from tailrace.model.times import EARLIEST, LATEST, format_instant
from tailrace.runtime.driver import Driver
from tailrace.runtime.graph.graph import Node
from tailrace.runtime.graph.timers import wall_clock
from tailrace.runtime.memory import MemoryGuard
from tailrace.runtime.nodes.intake import future_refusal
from tailrace.runtime.nodes.sources import Services, Source
from tailrace.runtime.nodes.stream import Flow
from tailrace.runtime.storage.space import check_room

# More feeds than this cannot have messages on their way at once.
_REFUSED_FEEDS = 10_000


class Feeder:
    def __init__(self, driver: Driver, services: Services, memory: MemoryGuard) -> None:
        self._memory = memory
        self._driver = driver
        self._graph = driver.graph
        self._services = services
        self._unsettled: dict[Node, None] = {}
        """What has taken input since it last ran."""
        self.heard: set[Flow] = set()
        self._then: list[Callable[[], None]] = []
        self._is_durable = False
        self._refused_feeds: OrderedDict[int, SqlError] = OrderedDict()

    def handle(self, call: Call) -> None:
        """Take a call with a stream's input. It is answered once that has had its effects."""
        flow = self._graph.flow((message := call.message).stream)
        if isinstance(message, messages.Settle):
            self.answer_when_settled(flow, call, None)
            return
        if not isinstance(message, messages.Move):
            self._admit(flow, message)
            self.answer_when_settled(flow, call, self.take(flow, message, call.received))
            return
        if flow.positions.get(str(message.connector)) != message.before:
            raise SqlError(SqlState.SERIALIZATION_FAILURE, "its position has changed, as TRUNCATE or DROP does")
        if message.parts:
            self._admit(flow, message)
        for part in message.parts:
            self.take(flow, part, call.received)
        flow.positions[str(message.connector)] = message.after
        if message.loss:
            name, text = message.loss
            self._services.journal.failed(name, None, SqlError(SqlState.DATA_LOST, text), lasting=True)
        # A position that comes with no rows, such as the name of a broker's session, is one that others rely on.
        self.when_settled(flow, call.reply, durable=not message.parts)

    def take(
        self, flow: Flow, message: messages.Rows | messages.Heartbeat, received: int
    ) -> tuple[Tally, list[Refusal]] | None:
        if flow.stream.idle is not None:
            self.follow_wall_clock(flow, received)
        if isinstance(message, messages.Heartbeat):
            result = self._take_heartbeat(flow, message, received)
        else:
            result = flow.take(message, received)
        flow.heard_input(received)
        self.heard.add(flow)
        self._unsettled[flow] = None
        return result

    def answer_when_settled(self, flow: Flow, call: Call, result: object) -> None:
        self.when_settled(flow, partial(call.reply, result))

    def when_settled(self, flow: Flow, then: Callable[[], None], durable: bool = False) -> None:
        self._unsettled[flow] = None
        self._then.append(then)
        self._is_durable |= durable or flow.stream.archived

    def follow_wall_clock(self, flow: Flow, now: int) -> None:
        if (offset := flow.wall_offset) is not None:
            flow.clock.heartbeat(now - offset)
            self._unsettled[flow] = None

    def settle(self) -> None:
        if self._unsettled:
            self._driver.settle(list(self._unsettled), self._then, durable=self._is_durable)
            # A sender that waits for its answer is not idle.
            for flow in self.heard:
                flow.heard_input(wall_clock())
            self._unsettled, self.heard, self._then, self._is_durable = {}, set(), [], False

    def _take_heartbeat(
        self, flow: Flow, heartbeat: messages.Heartbeat, received: int
    ) -> tuple[Tally, list[Refusal]] | None:
        """A mistyped year would make every later row late, so a heartbeat may be no further ahead than a row."""
        if (time := _heartbeat_time(flow, heartbeat)) <= received + flow.stream.max_ahead:
            flow.clock.heartbeat(time)
            return None
        raw = f"\\advance {format_instant(time)}"
        refusal = future_refusal(heartbeat.line, time, flow.stream, raw)
        self._services.journal.refused(str(flow.stream.name), [refusal])
        return Tally(), [refusal]

    def _admit(self, flow: Flow, message: messages.Rows | messages.Heartbeat | messages.Move) -> None:
        if (feed := getattr(message, "feed", None)) in self._refused_feeds:
            raise copy.copy(self._refused_feeds[feed or 0])
        try:
            self._check_disk(flow)
            if not isinstance(message, messages.Heartbeat):
                self._memory.check_room(flow)
        except SqlError as error:
            if feed is not None:
                self._refused_feeds[feed] = copy.copy(error)
            if len(self._refused_feeds) > _REFUSED_FEEDS:
                self._refused_feeds.popitem(last=False)
            raise

    def _check_disk(self, flow: Flow) -> None:
        try:
            check_room(self._services.storage)
        except SqlError:
            stored = (node for node in self._graph.downstream([flow]) if isinstance(node, Source) and node.node)
            if any(not isinstance(node, Flow) or node.lasts or node.backlogs for node in stored):
                raise


def _heartbeat_time(flow: Flow, heartbeat: messages.Heartbeat) -> int:
    base = flow.clock.state.newest if heartbeat.relative else 0
    if base is None:
        message = f'stream "{flow.stream.name}" has no row to advance from'
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="Use ADVANCE STREAM ... TO 'timestamp'.")
    if not EARLIEST <= base + heartbeat.time <= LATEST:
        raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, "a heartbeat must lie in the years 1 to 9999")
    return base + heartbeat.time
