"""The runtime's side of sinks: handing out their backlogs, and taking note of what became of the rows."""

from functools import partial

import pyarrow as pa

from tailrace.ipc import messages
from tailrace.ipc.link import Call
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.system import UNDELIVERED
from tailrace.runtime.feeder import Feeder
from tailrace.runtime.graph.graph import Graph
from tailrace.runtime.nodes.backlog import Backlog
from tailrace.runtime.nodes.change_stream import SinkNode
from tailrace.runtime.nodes.sources import Offset, Services
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import one_of
from tailrace.runtime.storage.writer import Mark

MAX_UNDELIVERED = 10_000


class Deliveries:
    """For the engine's thread."""

    def __init__(self, graph: Graph, feeder: Feeder, services: Services) -> None:
        self._graph = graph
        self._feeder = feeder
        self._services = services
        self._waiting: dict[int, Call] = {}
        """Each sink's NextBatch, by its oid."""

    def ask(self, call: Call) -> None:
        if superseded := self._waiting.get(call.message.connector):
            superseded.reply(None)
        self._waiting[call.message.connector] = call

    def hand_out(self) -> None:
        """Answer the sinks whose rows have come. The plan must be settled."""
        for oid, call in list(self._waiting.items()):
            try:
                stream_node, backlog = self._backlog(wanted := call.message)
                if isinstance(stream_node, SinkNode) and stream_node.failure and not backlog.size:
                    message = f'"{stream_node.stream.name}" has stopped: {stream_node.failure.message}'
                    raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message)
                if backlog.size < wanted.least:
                    continue
                rows = backlog.next_rows(wanted.most)
            except SqlError as error:
                self._waiting.pop(oid).reply(error)
                continue
            if not len(rows) and wanted.least:
                continue
            has_more = len(rows) > 0 and backlog.has_rows_after(rows[CQSEQ.name][-1].as_py())
            batch = messages.Numbered(rows.combine_chunks(), backlog.run, has_more)
            reply = partial(self._waiting.pop(oid).reply, batch)
            if stream_node.lasts:
                # Rows that a crash took would be made again, and then be delivered twice.
                self._services.writer.mark(Mark(then=[reply]))
            else:
                reply()

    def acknowledge(self, call: Call) -> None:
        stream_node, backlog = self._backlog(done := call.message)
        if done.run != backlog.run or done.cqseq <= backlog.delivered.rows:
            raise SqlError(SqlState.SERIALIZATION_FAILURE, "its position has changed, as TRUNCATE does")
        if done.refused:
            self._set_aside(stream_node, str(backlog.sink.name), done.refused, call.received)
        backlog.acknowledge(Offset(done.cqseq, done.time))
        self._feeder.when_settled(stream_node, partial(call.reply, backlog.position()))

    def _backlog(self, request: messages.NextBatch | messages.Delivered) -> tuple[StreamNode, Backlog]:
        stream_node = self._graph.stream_node(request.stream)
        if request.connector not in stream_node.backlogs:
            raise SqlError(SqlState.UNDEFINED_OBJECT, "the sink was dropped")
        return stream_node, stream_node.backlogs[request.connector]

    def _set_aside(self, stream_node: StreamNode, sink: str, row: messages.RefusedRow, now: int) -> None:
        """The table is never trimmed, since it may have a row's only copy. When it is full, the sink waits."""
        if self._services.storage.count(UNDELIVERED.stored_name, one_of("sink", [sink])) >= MAX_UNDELIVERED:
            message = f"{UNDELIVERED.name} has {MAX_UNDELIVERED} rows of this sink, and one more is refused"
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"{message}: {row.cause}", hint="Mend the cause, or DELETE some.")
        values = (sink, str(stream_node.stream.name), row.cqseq, now, row.cause, row.content)
        rows = pa.table([[value] for value in values], schema=arrow_schema(UNDELIVERED.columns))
        self._services.writer.append(UNDELIVERED.stored_name, rows)
