"""The thread that runs the shared plan.

It takes all waiting input before it evaluates anything. So batches grow under load, where each DuckDB call's
fixed cost matters, and stay small when it is idle, where latency does.
"""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tailrace.catalog import stored
from tailrace.duck.connection import Connection
from tailrace.ipc import messages
from tailrace.ipc.link import Call, Link
from tailrace.ipc.process import die
from tailrace.ipc.spool import Spool
from tailrace.model.errors import Notice, SqlError, SqlState, shutting_down
from tailrace.model.feeds import REPORTED_REFUSALS, Refusal, Tally
from tailrace.model.times import EARLIEST, LATEST, SECOND
from tailrace.runtime.flow import Flow, Services
from tailrace.runtime.graph import Graph, Node, Past
from tailrace.runtime.journal import Journal
from tailrace.runtime.reader import Reader
from tailrace.runtime.sinks import ChannelSink
from tailrace.runtime.storage import SNAPSHOT, Storage, snapshot_rows
from tailrace.runtime.writer import Writer

# The wall clock may be set while we sleep.
_LONGEST_SLEEP = 60.0
# A sender with a backlog gains nothing from an early answer, so its rows gather into larger batches.
_LONGEST_LINGER = 0.1
_LINGER_BYTES = 10 << 20


def wall_clock() -> int:
    return time.time_ns() // 1000


class Engine:
    """The inbox needs no bound of its own: each sender limits what it has unanswered."""

    def __init__(self, storage: Storage, journal: Journal, scratch: Path) -> None:
        self._storage = storage
        self._writer = Writer(storage.connect())
        private = Connection.in_memory()
        self.graph = Graph(Services(storage, self._writer, journal, private, wall_clock, lambda: Spool(scratch)))
        self.inbox: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._unsettled: set[Node] = set()
        """What has taken input since it last ran."""
        self._replies: list[Callable[[], None]] = []
        self._archived_input = False
        self._subscriptions: dict[tuple[Link, int], ChannelSink] = {}
        self._resumed = self._stopped = False
        threading.Thread(target=self._run, name="engine", daemon=True).start()

    def _run(self) -> None:
        try:
            while True:
                for call in self._waiting_calls():
                    try:
                        self._handle(call)
                    except SqlError as error:
                        call.reply(error)
                for flow in self._wall_clock_flows():
                    if (due := self._next_due(flow)) is not None and due <= wall_clock():
                        self._follow_wall_clock(flow)
                self._settle()
        except Exception:
            die("the engine failed")

    def _waiting_calls(self) -> list[Call]:
        dues = [due for flow in self._wall_clock_flows() if (due := self._next_due(flow)) is not None]
        timeout = min(max(0, min(dues) - wall_clock()) / SECOND, _LONGEST_SLEEP) if dues else None
        try:
            first = self.inbox.get(timeout=timeout)
        except queue.Empty:
            return []
        calls = [first, *(self.inbox.get() for _ in range(self.inbox.qsize()))]
        deadline = time.monotonic() + _LONGEST_LINGER
        with contextlib.suppress(queue.Empty):
            while _worth_lingering(calls):
                calls.append(self.inbox.get(timeout=max(0, deadline - time.monotonic())))
        return calls

    def _handle(self, call: Call) -> None:
        match message := call.message:
            case messages.Cancel():
                if sink := self._subscriptions.pop((call.link, message.channel), None):
                    self.graph.stop(sink)
            case _ if self._stopped:
                raise shutting_down()
            case messages.Rows() | messages.Heartbeat():
                self._take_input(call, message)
            case _:
                # A query's starting point is the clock, so those that follow the wall clock must be current.
                for flow in self._wall_clock_flows():
                    self._follow_wall_clock(flow)
                self._settle()
                self._change_plan(call)

    def _take_input(self, call: Call, message: messages.Rows | messages.Heartbeat) -> None:
        flow, result = self.graph.flow(message.stream), None
        if flow.stream.idle is not None:
            self._follow_wall_clock(flow)
        if isinstance(message, messages.Heartbeat):
            flow.clock.heartbeat(_heartbeat_time(flow, message))
        else:
            result = self._accept(flow, message)
        flow.heard_input()
        self._unsettled.add(flow)
        self._replies.append(partial(call.reply, result))
        self._archived_input |= flow.stream.archived

    def _change_plan(self, call: Call) -> None:
        notices: list[Notice] = []
        match message := call.message:
            case messages.CountSharers():
                call.reply(self.graph.sharers(message.plan))
                return
            case messages.Subscribe():
                sink = self._subscriptions[call.link, message.channel] = ChannelSink(call.link, message.channel)
                reader, notices = self.graph.start(message.name, message.plan, sink)
                self._run_from(reader)
                call.reply(notices)
                return
            case messages.Define():
                self._writer.run_alone(stored.create_sql(message.relation))
                node, notices = self.graph.create(message.relation, message.plan)
                self._run_from(node)
            case messages.Redefine():
                self._writer.run_alone(stored.update_sql(message.old, message.relation))
                node, notices = self.graph.redefine(message.relation, message.plan)
                self._run_from(node)
            case messages.Restart():
                flow = self.graph.flow(message.stream)
                flow.start_from({}, led=False)
                # The rows go in one commit with the stream's clock, and before any query looks for history.
                for relation in message.emptied:
                    self._writer.delete(relation.stored_name)
                self._writer.mark({str(message.stream): flow.progress()}, [], durable=True)
                self._run_from(*self.graph.restart(flow))
            case messages.Undefine():
                if message.erase:
                    statements = "; ".join(map(stored.drop_sql, message.definitions))
                    self._writer.run_alone(statements, forget=[each.oid for each in message.definitions])
                self.graph.remove(message.definitions)
            case messages.Resume():
                past = Past(self._storage.progress(), self._storage.snapshot())
                self._run_from(*[self.graph.create(relation, plan, past)[0] for relation, plan in message.relations])
                # From here on the snapshot is stale, and must not be found after a crash.
                self._writer.run_alone(f"DELETE FROM {SNAPSHOT}")
                self._resumed = True
            case messages.Stop():
                self._stopped = True
                # Before recovery is done, the stored snapshot is still the right one.
                for rows in snapshot_rows(self.graph.save() if self._resumed else {}):
                    self._writer.append(SNAPSHOT, rows)
        self._writer.flush(durable=True)
        call.reply(notices)

    def _accept(self, flow: Flow, message: messages.Rows) -> tuple[Tally, list[Refusal]]:
        malformed = Tally(rejected=message.malformed)
        flow.record(malformed, message.refusals)
        tally, refusals = flow.accept(message.rows, message.lines)
        reported = sorted(message.refusals + refusals, key=lambda refusal: refusal.line or 0)
        return tally + malformed, reported[:REPORTED_REFUSALS]

    def _run_from(self, *nodes: Node) -> None:
        for node in nodes:
            self._unsettled.update(node.with_helpers() if isinstance(node, Reader) else [node])
        self._settle()

    def _settle(self) -> None:
        if self._unsettled:
            self._writer.mark(self.graph.run(self._unsettled), self._replies, durable=self._archived_input)
            self._unsettled, self._replies, self._archived_input = set(), [], False

    def _wall_clock_flows(self) -> list[Flow]:
        flows = (source for source in self.graph.sources.values() if isinstance(source, Flow))
        return [flow for flow in flows if flow.wall_offset is not None and self._resumed and not self._stopped]

    def _follow_wall_clock(self, flow: Flow) -> None:
        if (offset := flow.wall_offset) is not None:
            flow.clock.heartbeat(wall_clock() - offset)
            self._unsettled.add(flow)

    def _next_due(self, root: Flow) -> int | None:
        """Return the wall time at which moving this stream's clock next has an effect."""
        clock, offset, times = root.clock.state.clock, root.wall_offset, list[int | None]()
        if clock is None or offset is None:
            return None
        for node in self.graph.downstream([root]):
            if isinstance(node, Reader):
                times += node.query.next_due()
            elif isinstance(node, Flow):
                times.append(node.clock.next_release)
        return min((each + offset for each in times if each is not None and each > clock), default=None)


def _worth_lingering(calls: list[Call]) -> bool:
    rows = [call.message for call in calls if isinstance(call.message, messages.Rows) and call.message.more_coming]
    return len(rows) == len(calls) and sum(message.rows.nbytes for message in rows) < _LINGER_BYTES


def _heartbeat_time(flow: Flow, heartbeat: messages.Heartbeat) -> int:
    base = flow.clock.state.newest if heartbeat.relative else 0
    if base is None:
        message = f'stream "{flow.stream.name}" has no row to advance from'
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="Use ADVANCE STREAM ... TO 'timestamp'.")
    if not EARLIEST <= base + heartbeat.time <= LATEST:
        raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, "a heartbeat must lie in the years 1 to 9999")
    return base + heartbeat.time
