"""Keeping the timers of the senders that hold streams' clocks, so that only their own silence counts against them."""

from collections import deque
from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from tailrace.ipc.link import Call, Link
from tailrace.ipc.messages import Gathered, Join, Move, Rows, Settle, SettleAll
from tailrace.model.definitions import Overload
from tailrace.model.times import SECOND
from tailrace.runtime.graph.graph import Graph
from tailrace.runtime.nodes.sources import wall_clock
from tailrace.runtime.nodes.stream import StreamNode

# While the engine is in a round, senders may be waiting for credit. So a round counts as this much silence at most.
_COUNTED_ROUND = SECOND // 10


class Holds:
    """For the engine's thread."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._links = WeakKeyDictionary[StreamNode, dict[int, Link]]()
        """Through which each sender has joined."""
        self._answered: deque[tuple[StreamNode, list[int], int]] = deque()
        """The writer's thread adds the senders that it has answered, and when."""
        self._excused_until = 0

    def join(self, stream_node: StreamNode, join: Join, call: Call) -> None:
        stream_node.clock.join(join.feed, join.name, call.received, join.more_coming)
        if call.link.closed.is_set():
            stream_node.clock.senders.cut_off(join.feed)
        else:
            self._links.setdefault(stream_node, {})[join.feed] = call.link

    def end(self, stream_node: StreamNode, feed: int) -> bool:
        """Return whether the clock has moved."""
        self._links.get(stream_node, {}).pop(feed, None)
        stream_node.clock.senders.leave(feed)
        return stream_node.clock.follow_senders()

    def cut_off(self, link: Link) -> list[StreamNode]:
        """End the senders of a process that has died, and return the streams whose clocks have moved.

        Those whose rows may still be in a queue go at their timeouts.
        """
        moved = []
        for stream_node in self._graph.stream_nodes():
            links = self._links.get(stream_node, {})
            for feed in [feed for feed, own in links.items() if own is link]:
                if stream_node.stream.overload is not Overload.BLOCK:
                    del links[feed]
                    stream_node.clock.senders.cut_off(feed)
                elif self.end(stream_node, feed):
                    moved.append(stream_node)
        return moved

    def keep_waiting(self, stream_node: StreamNode, call: Call) -> Callable[[], None] | None:
        """Stop the timers of a call's senders. Return what any thread is to call once they have their answer."""
        senders = stream_node.clock.senders
        feeds = [
            feed
            for feed, more_coming in _senders_of(call.message)
            if feed is not None and senders.keep_waiting(feed, call.received, more_coming)
        ]
        return (lambda: self._answered.append((stream_node, feeds, wall_clock()))) if feeds else None

    def expire(self, stream_node: StreamNode, now: int) -> bool:
        """Let go of the senders that have been silent too long, and return whether the clock has moved."""
        self._restart_answered()
        if now < stream_node.clock.senders.next_due:
            return False
        stream_node.clock.senders.expire(now)
        return stream_node.clock.follow_senders()

    def end_round(self, began: int, now: int) -> None:
        """A stream with a queue takes input all the while, and judges it by when it came."""
        if now - began > _COUNTED_ROUND:
            self._excused_until = now
            for stream_node in self._graph.stream_nodes():
                if stream_node.stream.overload is Overload.BLOCK:
                    stream_node.clock.senders.excuse(now - began - _COUNTED_ROUND, now)

    def _restart_answered(self) -> None:
        while self._answered:
            stream_node, feeds, when = self._answered.popleft()
            for feed in feeds:
                stream_node.clock.senders.answered(feed, max(when, self._excused_until))


def _senders_of(message: object) -> Iterator[tuple[int | None, bool]]:
    """Yield each feed, and whether its next rows have arrived."""
    if isinstance(message, Move | SettleAll):
        for part in message.parts:
            yield from _senders_of(part)
    elif isinstance(message, Gathered):
        yield from ((feed, False) for *_, feed in message.parts)
    elif isinstance(message, Rows | Join):
        yield message.feed, message.more_coming
    elif isinstance(message, Settle):
        yield message.feed, False
