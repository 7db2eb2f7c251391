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
from tailrace.runtime.nodes.stream import StreamNode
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
        self.heard: set[StreamNode] = set()
        self._then: list[Callable[[], None]] = []
        self._is_durable = False
        self._refused_feeds: OrderedDict[int, SqlError] = OrderedDict()

    def handle(self, call: Call) -> None:
        """Take a call with a stream's input. It is answered once that has had its effects."""
        stream_node = self._graph.stream_node((message := call.message).stream)
        if isinstance(message, messages.Settle):
            self.answer_when_settled(stream_node, call, None)
            return
        if not isinstance(message, messages.Move):
            self._admit(stream_node, message)
            self.answer_when_settled(stream_node, call, self.take(stream_node, message, call.received))
            return
        if stream_node.positions.get(str(message.connector)) != message.before:
            raise SqlError(SqlState.SERIALIZATION_FAILURE, "its position has changed, as TRUNCATE or DROP does")
        if message.parts:
            self._admit(stream_node, message)
        for part in message.parts:
            self.take(stream_node, part, call.received)
        stream_node.positions[str(message.connector)] = message.after
        if message.loss:
            name, text = message.loss
            self._services.journal.failed(name, None, SqlError(SqlState.DATA_LOST, text), lasting=True)
        # A position that comes with no rows, such as the name of a broker's session, is one that others rely on.
        self.when_settled(stream_node, call.reply, durable=not message.parts)

    def take(
        self, stream_node: StreamNode, message: messages.Rows | messages.Heartbeat, received: int
    ) -> tuple[Tally, list[Refusal]] | None:
        if stream_node.stream.idle is not None:
            self.follow_wall_clock(stream_node, received)
        if isinstance(message, messages.Heartbeat):
            result = self._take_heartbeat(stream_node, message, received)
        else:
            result = stream_node.take(message, received)
        stream_node.heard_input(received)
        self.heard.add(stream_node)
        self._unsettled[stream_node] = None
        return result

    def answer_when_settled(self, stream_node: StreamNode, call: Call, result: object) -> None:
        self.when_settled(stream_node, partial(call.reply, result))

    def when_settled(self, stream_node: StreamNode, then: Callable[[], None], durable: bool = False) -> None:
        self._unsettled[stream_node] = None
        self._then.append(then)
        self._is_durable |= durable or stream_node.stream.archived

    def follow_wall_clock(self, stream_node: StreamNode, now: int) -> None:
        if (offset := stream_node.wall_offset) is not None:
            stream_node.clock.heartbeat(now - offset)
            self._unsettled[stream_node] = None

    def settle(self) -> None:
        if self._unsettled:
            self._driver.settle(list(self._unsettled), self._then, durable=self._is_durable)
            # A sender that waits for its answer is not idle.
            for stream_node in self.heard:
                stream_node.heard_input(wall_clock())
            self._unsettled, self.heard, self._then, self._is_durable = {}, set(), [], False

    def _take_heartbeat(
        self, stream_node: StreamNode, heartbeat: messages.Heartbeat, received: int
    ) -> tuple[Tally, list[Refusal]] | None:
        """A mistyped year would make every later row late, so a heartbeat may be no further ahead than a row."""
        if (time := _heartbeat_time(stream_node, heartbeat)) <= received + stream_node.stream.max_ahead:
            stream_node.clock.heartbeat(time)
            return None
        raw = f"\\advance {format_instant(time)}"
        refusal = future_refusal(heartbeat.line, time, stream_node.stream, raw)
        self._services.journal.refused(str(stream_node.stream.name), [refusal])
        return Tally(), [refusal]

    def _admit(self, stream_node: StreamNode, message: messages.Rows | messages.Heartbeat | messages.Move) -> None:
        if (feed := getattr(message, "feed", None)) in self._refused_feeds:
            raise copy.copy(self._refused_feeds[feed or 0])
        try:
            self._check_disk(stream_node)
            if not isinstance(message, messages.Heartbeat):
                self._memory.check_room(stream_node)
        except SqlError as error:
            if feed is not None:
                self._refused_feeds[feed] = copy.copy(error)
            if len(self._refused_feeds) > _REFUSED_FEEDS:
                self._refused_feeds.popitem(last=False)
            raise

    def _check_disk(self, stream_node: StreamNode) -> None:
        try:
            check_room(self._services.storage)
        except SqlError:
            stored = (node for node in self._graph.downstream([stream_node]) if isinstance(node, Source) and node.node)
            if any(not isinstance(node, StreamNode) or node.lasts or node.backlogs for node in stored):
                raise


def _heartbeat_time(stream_node: StreamNode, heartbeat: messages.Heartbeat) -> int:
    base = stream_node.clock.state.newest if heartbeat.relative else 0
    if base is None:
        message = f'stream "{stream_node.stream.name}" has no row to advance from'
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="Use ADVANCE STREAM ... TO 'timestamp'.")
    if not EARLIEST <= base + heartbeat.time <= LATEST:
        raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, "a heartbeat must lie in the years 1 to 9999")
    return base + heartbeat.time
