"""The last resort at the memory limit: ending the query that has grown, before the system ends everything.

It comes after state has spilled, caches are empty, and the watchdog has no call left to stop.
"""

import gc
import logging
import time
from collections.abc import Iterator

from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.runtime.driver import Driver
from tailrace.runtime.graph.graph import Graph
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.preemption.watchdog import WATCHDOG
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode

log = logging.getLogger(__name__)

_CHECK_SECONDS, _RELIEF_SECONDS, _WARNING_SECONDS = 0.1, 0.5, 60.0
# What holds less of the limit than this is not why it was reached.
_TO_BLAME = 0.15


class MemoryGuard:
    """For the engine's thread, between rounds. So an idle server does not look, and does not grow."""

    def __init__(self, driver: Driver) -> None:
        self._limit = WATCHDOG.budget.total
        self._driver = driver
        self._checked = self._warned = -float("inf")
        self._crowded: set[StreamNode] = set()

    def check_room(self, stream_node: StreamNode) -> None:
        """Raise if the stream must take no rows for now."""
        if stream_node in self._crowded and stream_node.clock.waiting_bytes > _TO_BLAME * self._limit:
            name = stream_node.stream.name
            message = f'{self._reached}, and the rows of "{name}" that wait out its slack take too much of it'
            raise SqlError(
                SqlState.OUT_OF_MEMORY, message, hint="A heartbeat releases them. A shorter slack holds fewer."
            )

    def check(self) -> None:
        WATCHDOG.wake()
        if (now := time.monotonic()) < self._checked + _CHECK_SECONDS:
            return
        self._checked, self._crowded = now, set()
        if WATCHDOG.used_bytes() <= self._limit or WATCHDOG.has_suspects:
            return
        gc.collect()
        is_relieved = WATCHDOG.relieve(_RELIEF_SECONDS)
        if (used := WATCHDOG.used_bytes()) <= self._limit or WATCHDOG.has_suspects or not is_relieved:
            return
        graph = self._driver.graph
        states = [*_states(graph), *_states_of_views(graph)]
        waiting = sum(stream_node.clock.waiting_bytes for stream_node in graph.stream_nodes())
        if sum(size for size, _ in states) > max(waiting, _TO_BLAME * self._limit):
            size, largest = max(states, key=lambda each: each[0])
            message = f"the query stopped: {self._reached}, and it had the largest state ({size >> 20}MB)"
            is_task = isinstance(largest, Task)
            log.warning("%r: %s", largest.name, message)
            hint = "Give it a smaller window." if is_task else "EXPLAIN says what it keeps."
            self._driver.abort(largest, SqlError(SqlState.OUT_OF_MEMORY, message, hint=hint))
            return
        self._crowded = set(graph.stream_nodes())
        if now > self._warned + _WARNING_SECONDS:
            self._warned = now
            log.warning("%s: it takes %dMB, and no query's state is the cause", self._reached, used >> 20)

    @property
    def _reached(self) -> str:
        return f"the server has reached its memory limit ({format_size(self._limit)})"


def _states(graph: Graph) -> list[tuple[int, Task]]:
    """Return once what each state has in memory, however many share it, with the query that needs the most of it."""
    found: dict[object, tuple[int, Task, Task]] = {}
    for whole in graph.tasks.values():
        for task in whole.with_helpers():
            owner, own = graph.groups.join_of.get(task) or task.state_holder, task.query.state_bytes()
            if owner not in found or own > found[owner][0]:
                found[owner] = own, task, whole
    return [
        (owner.state.memory_bytes if isinstance(owner, SharedWindowState) else task.query.memory_bytes(), whole)
        for owner, (_, task, whole) in found.items()
    ]


def _states_of_views(graph: Graph) -> Iterator[tuple[int, Task | ViewNode]]:
    """Yield what each has in memory. An operator that several share counts for the newest of them."""
    counted = set[object]()
    for view in reversed(graph.views.nodes):
        own = [trace for _, owner, trace in view.current.traces() if owner not in counted]
        yield sum(trace.memory_bytes for trace in (*own, view.current.filled)) + view.table.memory_bytes, view
        counted.update(view.dataflow.operators)
