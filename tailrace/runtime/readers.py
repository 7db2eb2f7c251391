"""Whoever reads the results of a query that is behind waits for it, since the writes have not.

A reader waits until each query on the way to what it reads has had all input that came before. One query's output is
the next one's input, so it waits for them in the order of the plan.
"""

import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from tailrace.ipc.link import Call, Link
from tailrace.ipc.messages import AwaitResults
from tailrace.model.errors import Notice, SqlState, warning
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes.sources import Services, Sink
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode


@dataclass
class _Wait:
    call: Call
    queries: deque[Task | ViewNode]
    since: float
    """The first of them must have had the input that came up to this monotonic time."""
    notices: dict[str, Notice]


class WaitingReaders:
    """For the engine's thread."""

    def __init__(self, graph: Graph, services: Services, readers: Mapping[tuple[Link, int], Sink]) -> None:
        self._graph, self._services, self._readers = graph, services, readers
        self._waits: dict[tuple[Link, int], _Wait] = {}

    def add(self, call: Call, request: AwaitResults) -> None:
        graph, reader = self._graph, self._readers.get((call.link, request.channel))
        read: list[Node | None] = [graph.sources.get(oid) for oid in request.oids]
        read += [graph.tasks.get(reader), graph.subscriptions.get(reader)] if reader else []
        nodes = graph.downstream(filter(None, read)) if request.downstream else filter(None, read)
        queries = deque(each for each in graph.upstream(nodes) if isinstance(each, Task | ViewNode))
        self._waits[call.link, request.ticket] = _Wait(call, queries, time.monotonic(), {})

    def forget(self, link: Link, tickets: Iterable[int] | None = None) -> None:
        """With no tickets, all of a link's readers have gone."""
        for ticket in [own for each, own in self._waits if each is link] if tickets is None else tickets:
            if wait := self._waits.pop((link, ticket), None):
                wait.call.reply([])

    def answer(self) -> None:
        """The plan must be settled."""
        if done := [key for key, wait in self._waits.items() if self._go_on(wait)]:
            self._services.writer.flush()
            for wait in map(self._waits.pop, done):
                wait.call.reply(list(wait.notices.values()))

    def _go_on(self, wait: _Wait) -> bool:
        while wait.queries:
            query = wait.queries[0]
            if query.is_paused:
                message = f'"{query.name}" is paused, so its results may be out of date'
                wait.notices[query.name] = warning(message, SqlState.WARNING, hint="ALTER ... RESUME lets it go on.")
            elif self._is_awaited(query, wait.since):
                return False
            wait.queries.popleft()
            wait.since = time.monotonic()
        return True

    def _is_awaited(self, query: Task | ViewNode, since: float) -> bool:
        if (own := query.lagging_since) is None or own > since:
            return False
        return not query.consumer.is_full if isinstance(query, Task) else query in self._graph.views.nodes
