"""What the engine does when no input comes: it moves the clocks that follow the wall clock, and prepares for ticks."""

import time

from tailrace.engine.shared.panes import Panes
from tailrace.runtime.graph.graph import Graph
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.tasks.task import Task


def wall_clock() -> int:
    return time.time_ns() // 1000


def timed_stream_nodes(graph: Graph) -> list[StreamNode]:
    return [each for each in graph.stream_nodes() if each.wall_offset is not None]


def first_to_prepare(graph: Graph) -> tuple[float, Panes] | None:
    """Return what can best use a pause in the input, and how many seconds that pause must have lasted."""
    states = (
        shared_state.state
        for stream_node in graph.stream_nodes()
        for shared_state in stream_node.shared_states.values()
    )
    waiting = [(patience, each) for each in states if isinstance(each, Panes) and (patience := each.patience)]
    return min(waiting, key=lambda pair: pair[0], default=None)


def next_due(graph: Graph, root: StreamNode) -> int | None:
    """Return the wall time at which moving this stream's clock next has an effect."""
    clock, offset, times = root.clock.state.clock, root.wall_offset, list[int | None]()
    if clock is None or offset is None:
        return None
    for node in graph.downstream([root]):
        if isinstance(node, Task):
            times += node.query.next_due()
        elif isinstance(node, StreamNode):
            times.append(node.clock.next_release)
    return min((each + offset for each in times if each is not None and each > clock), default=None)
