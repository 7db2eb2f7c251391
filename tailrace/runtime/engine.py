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

from tailrace.catalog import stored
from tailrace.duck.connection import Connection
from tailrace.ipc import messages
from tailrace.ipc.link import Call, Link
from tailrace.ipc.process import die
from tailrace.model.errors import SqlError, SqlState, shutting_down
from tailrace.model.feeds import REPORTED_REFUSALS, Refusal, Tally
from tailrace.model.times import EARLIEST, LATEST, SECOND
from tailrace.runtime.flow import Flow, Reader, Services
from tailrace.runtime.graph import Graph
from tailrace.runtime.journal import Journal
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

    def __init__(self, storage: Storage, journal: Journal) -> None:
        self._storage = storage
        self._writer = Writer(storage.connect())
        self.graph = Graph(Services(storage, self._writer, journal, Connection.in_memory(), wall_clock))
        self.inbox: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._unsettled: dict[Flow, list[Callable[[], None]]] = {}
        """Streams that have taken input since they last ran, and the replies that wait for that."""
        self._subscriptions: dict[tuple[Link, int], tuple[Flow, Reader]] = {}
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
                if subscription := self._subscriptions.pop((call.link, message.channel), None):
                    subscription[0].remove(subscription[1])
            case _ if self._stopped:
                raise shutting_down()
            case messages.Rows():
                flow = self.graph.flow(message.stream)
                self._after_settling(flow, call, self._accept(flow, message))
            case messages.Heartbeat():
                flow = self.graph.flow(message.stream)
                flow.clock.heartbeat(_heartbeat_time(flow, message))
                self._after_settling(flow, call, None)
            case _:
                self._settle()
                self._change_plan(call)

    def _change_plan(self, call: Call) -> None:
        match message := call.message:
            case messages.Subscribe():
                flow = self._catch_up(message.plan.stream.oid)
                reader, notices = self.graph.start(message.name, message.plan, ChannelSink(call.link, message.channel))
                self._subscriptions[call.link, message.channel] = flow, reader
                call.reply(notices)
            case messages.Define():
                source = message.plan and self._catch_up(message.plan.stream.oid)
                self._writer.run_alone(stored.create_sql(message.relation))
                notices = self.graph.create(message.relation, message.plan)
                self._unsettled[self.graph.root(source or self.graph.flow(message.relation.oid))] = []
                self._settle()
                self._writer.flush(durable=True)
                call.reply(notices)
            case messages.Undefine():
                if message.erase:
                    statements = "; ".join(map(stored.drop_sql, message.definitions))
                    self._writer.run_alone(statements, forget=[each.oid for each in message.definitions])
                self.graph.remove(message.definitions)
                call.reply()
            case messages.CountSharers():
                call.reply(self.graph.sharers(message.plan))
            case messages.Resume():
                progress, snapshot = self._storage.progress(), self._storage.snapshot()
                for relation, plan in message.relations:
                    self.graph.resume(relation, plan, progress.get(relation.oid, {}), snapshot)
                # From here on the snapshot is stale, and must not be found after a crash.
                self._writer.run_alone(f"DELETE FROM {SNAPSHOT}")
                self._resumed = True
                call.reply()
            case messages.Stop():
                self._stopped = True
                # Before recovery is done, the stored snapshot is still the right one.
                for rows in snapshot_rows(self.graph.save() if self._resumed else {}):
                    self._writer.append(SNAPSHOT, rows)
                self._writer.flush(durable=True)
                call.reply()

    def _accept(self, flow: Flow, message: messages.Rows) -> tuple[Tally, list[Refusal]]:
        malformed = Tally(rejected=message.malformed)
        flow.record(malformed, message.refusals)
        tally, refusals = flow.accept(message.rows, message.lines)
        reported = sorted(message.refusals + refusals, key=lambda refusal: refusal.line or 0)
        return tally + malformed, reported[:REPORTED_REFUSALS]

    def _after_settling(self, flow: Flow, call: Call, result: object) -> None:
        self._unsettled.setdefault(flow, []).append(partial(call.reply, result))

    def _settle(self) -> None:
        unsettled, self._unsettled = self._unsettled, {}
        for flow, replies in unsettled.items():
            progress, archived = self.graph.run(flow)
            self._writer.mark(progress, replies, durable=archived and bool(replies))

    def _catch_up(self, oid: int) -> Flow:
        """A query's starting point is the clock, so one that follows the wall clock must be current."""
        flow = self.graph.flow(oid)
        if (root := self.graph.root(flow)).stream.system_time:
            self._follow_wall_clock(root)
            self._settle()
        return flow

    def _wall_clock_flows(self) -> list[Flow]:
        return [] if self._stopped else [flow for flow in self.graph.flows.values() if flow.stream.system_time]

    def _follow_wall_clock(self, flow: Flow) -> None:
        flow.clock.heartbeat(wall_clock() - flow.stream.slack)
        self._unsettled.setdefault(flow, [])

    def _next_due(self, root: Flow) -> int | None:
        """Return the wall time at which moving this stream's clock next has an effect."""
        if (clock := root.clock.state.clock) is None:
            return None
        flows = list(self.graph.downstream(root))
        ticks = [r.query.state.next_tick for flow in flows for r in flow.readers if r.query.time_window]
        times = [*ticks, *(flow.clock.next_release for flow in flows)]
        return min((each + root.stream.slack for each in times if each is not None and each > clock), default=None)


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
