"""The input of streams whose defaults or generated columns call a Python function, which may take any time.

Another thread computes those columns. Meanwhile that stream's input waits here, in order, and the engine goes on.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from tailrace.duck.connection import Connection
from tailrace.duck.functions import calls_python
from tailrace.ipc import messages
from tailrace.ipc.link import Call
from tailrace.model.definitions import Stream
from tailrace.model.errors import SqlError
from tailrace.runtime.graph.graph import Graph
from tailrace.runtime.nodes import intake
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.preemption.impatient import Impatient

# A thread is made only when all are busy, and a stream has one at most.
_threads = ThreadPoolExecutor(4096, "columns")


@dataclass
class _Waiting:
    """The `job` has the first of the `calls`, and the definition `stream`."""

    calls: list[Call] = field(default_factory=list)
    stream: Stream | None = None
    job: Future[list[Call | SqlError]] | None = None


class ComputedInput:
    """For the engine's thread. What waits needs no bound of its own: each sender limits what it has unanswered."""

    def __init__(self, graph: Graph, services: Services, handle: Callable[[Call], None]) -> None:
        self._graph, self._services, self._handle = graph, services, handle
        self._waiting: dict[int, _Waiting] = {}

    def has_input(self, stream: int) -> bool:
        return stream in self._waiting

    def put(self, call: Call) -> None:
        """Have a call with a stream's input handled: at once, unless it must wait for its columns or its turn."""
        oid = call.message.stream
        if oid in self._waiting or (_has_rows(call.message) and _calls_python(self._graph.stream_node(oid).stream)):
            self._waiting.setdefault(oid, _Waiting()).calls.append(call)
        else:
            self._handle(call)

    def go_on(self) -> None:
        """Handle the calls whose columns are ready, and begin with the next."""
        for oid, waiting in list(self._waiting.items()):
            if waiting.job and waiting.job.done():
                self._take_computed(oid, waiting)
            if not waiting.calls:
                del self._waiting[oid]
            elif waiting.job is None:
                self._begin(oid, waiting)

    def finish(self) -> None:
        """Wait until all calls are handled."""
        while self._waiting:
            self.go_on()
            for job in filter(None, (each.job for each in self._waiting.values())):
                job.result()

    def _begin(self, oid: int, waiting: _Waiting) -> None:
        if not isinstance(node := self._graph.sources.get(oid), StreamNode):
            # Each call is told that its stream was dropped.
            for call in self._waiting.pop(oid).calls:
                self._answer(call)
            return
        timed = [(call, node.arrival_time(call.received)) for call in waiting.calls]
        database = Impatient.beside(self._services.private)
        waiting.stream, waiting.job = node.stream, _threads.submit(_compute, timed, node.stream, database)
        waiting.job.add_done_callback(lambda _: self._services.wake())

    def _take_computed(self, oid: int, waiting: _Waiting) -> None:
        """If the stream has been altered meanwhile, the calls are left to be computed again."""
        assert waiting.job and waiting.stream
        results, waiting.job, node = waiting.job.result(), None, self._graph.sources.get(oid)
        if isinstance(node, StreamNode) and node.stream.columns == waiting.stream.columns:
            calls, waiting.calls = waiting.calls[: len(results)], waiting.calls[len(results) :]
            for call, result in zip(calls, results, strict=True):
                if isinstance(result, SqlError):
                    call.reply(result)
                else:
                    self._answer(result)

    def _answer(self, call: Call) -> None:
        try:
            self._handle(call)
        except SqlError as error:
            call.reply(error)


def _calls_python(stream: Stream) -> bool:
    return any(calls_python(column.generated or column.default or "") for column in stream.columns)


def _has_rows(message: object) -> bool:
    return isinstance(message, messages.Rows | messages.Gathered | messages.Move)


def _compute(calls: list[tuple[Call, int]], stream: Stream, database: Connection) -> list[Call | SqlError]:
    """Each call comes with the time that a stream with CQTIME SYSTEM gives its rows."""

    def with_columns(message: Any, now: int) -> Any:
        if isinstance(message, messages.Rows | messages.Gathered):
            return replace(message, rows=intake.computed(message.rows, stream, now, database))
        if isinstance(message, messages.Move):
            return replace(message, parts=[with_columns(part, now) for part in message.parts])
        return message

    results: list[Call | SqlError] = []
    with closing(database):
        for call, now in calls:
            try:
                results.append(replace(call, message=with_columns(call.message, now)))
            except SqlError as error:
                results.append(error)
    return results
