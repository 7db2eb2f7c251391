"""What the engine does when no input comes: it moves the clocks that follow the wall clock, and prepares for ticks."""

import time

from tailrace.engine.shared.panes import Panes
from tailrace.runtime.graph.graph import Graph
from tailrace.runtime.nodes.stream import Flow
from tailrace.runtime.nodes.task import Reader


def wall_clock() -> int:
    return time.time_ns() // 1000


def timed_flows(graph: Graph) -> list[Flow]:
    return [each for each in graph.flows() if each.wall_offset is not None]


def first_to_prepare(graph: Graph) -> tuple[float, Panes] | None:
    """Return what can best use a pause in the input, and how many seconds that pause must have lasted."""
    states = (kept.state for flow in graph.flows() for kept in flow.kept.values())
    waiting = [(patience, each) for each in states if isinstance(each, Panes) and (patience := each.patience)]
    return min(waiting, key=lambda pair: pair[0], default=None)


def next_due(graph: Graph, root: Flow) -> int | None:
    """Return the wall time at which moving this stream's clock next has an effect."""
    clock, offset, times = root.clock.state.clock, root.wall_offset, list[int | None]()
    if clock is None or offset is None:
        return None
    for node in graph.downstream([root]):
        if isinstance(node, Reader):
            times += node.query.next_due()
        elif isinstance(node, Flow):
            times.append(node.clock.next_release)
    return min((each + offset for each in times if each is not None and each > clock), default=None)
