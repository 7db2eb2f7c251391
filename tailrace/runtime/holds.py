"""Keeping the timers of the senders that hold streams' clocks, so that only their own silence counts against them."""

from collections import deque
from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

from tailrace.ipc.link import Call, Link
from tailrace.ipc.messages import Join, Rows, Settle
from tailrace.model.definitions import Overload
from tailrace.model.times import SECOND
from tailrace.runtime.graph.graph import Graph
from tailrace.runtime.nodes.sources import wall_clock
from tailrace.runtime.nodes.stream import StreamNode

# While the engine is in a round, senders may be waiting for credit. So a round counts as this much silence at most.
_COUNTED_ROUND = SECOND // 10


class Holds:
    """For the engine's thread. Each method that may move a clock leaves it to the caller to run that stream."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._links = WeakKeyDictionary[StreamNode, dict[int, Link]]()
        """Through which each sender has joined."""
        self._answered: deque[tuple[StreamNode, list[int], int]] = deque()
        """The writer's thread adds the senders that it has answered, and when."""
        self._excused_until = 0

    def join(self, stream_node: StreamNode, join: Join, call: Call) -> None:
        self.expire(stream_node, call.received)
        stream_node.clock.join(join.feed, join.name, call.received, join.more_coming)
        if call.link.closed.is_set():
            stream_node.clock.senders.cut_off(join.feed)
        else:
            self._links.setdefault(stream_node, {})[join.feed] = call.link

    def end(self, stream_node: StreamNode, feed: int) -> None:
        self._links.get(stream_node, {}).pop(feed, None)
        stream_node.clock.senders.leave(feed)
        stream_node.clock.follow_senders()

    def cut_off(self, link: Link) -> None:
        """A process has died. Its senders may be back soon, so they hold their clocks until their timeouts."""
        for stream_node, links in self._links.items():
            for feed in [feed for feed, own in links.items() if own is link]:
                del links[feed]
                stream_node.clock.senders.cut_off(feed)

    def keep_waiting(
        self, stream_node: StreamNode, sent: Iterable[Rows | Join | Settle], now: int
    ) -> Callable[[], None]:
        """Stop the timers of these messages' senders. Return what any thread calls when they have their answers."""
        senders, feeds = stream_node.clock.senders, []
        for each in sent:
            more_coming = not isinstance(each, Settle) and each.more_coming
            if each.feed is not None and senders.keep_waiting(each.feed, now, more_coming):
                feeds.append(each.feed)

        def note_answer() -> None:
            if feeds:
                self._answered.append((stream_node, feeds, wall_clock()))

        return note_answer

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
