"""The thread that runs the shared plan.

It takes all waiting input before it evaluates anything. So batches grow under load, where each DuckDB call's
fixed cost matters, and stay small when it is idle, where latency does.

Input is judged by when it was received, so a slow query makes no row late, and moves none to another window.
"""

import contextlib
import math
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from tailrace.ipc import messages
from tailrace.ipc.link import Call, Link
from tailrace.ipc.process import die
from tailrace.model.errors import Notice, SqlError, SqlState, shutting_down
from tailrace.model.times import SECOND
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan
from tailrace.runtime.committer import Commit, Committer
from tailrace.runtime.computing import ComputedInput
from tailrace.runtime.deliveries import Deliveries
from tailrace.runtime.driver import Driver
from tailrace.runtime.feeder import Feeder, Loss
from tailrace.runtime.inspect.inspector import Inspector, Row
from tailrace.runtime.inspect.sampler import Sampler
from tailrace.runtime.memory import MemoryGuard
from tailrace.runtime.nodes.channels import ChannelSink, Reader
from tailrace.runtime.nodes.sources import Services, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.overload.gate import Gate, Wake
from tailrace.runtime.overload.triage import Triage
from tailrace.runtime.pulse import Pulse
from tailrace.runtime.readers import WaitingReaders
from tailrace.runtime.storage import pages
from tailrace.runtime.storage.backup import Backup
from tailrace.runtime.storage.upgrade import upgrade
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.parts import PartNode
from tailrace.runtime.views.subscription import Subscriber

# The wall clock may be set while we sleep.
_LONGEST_SLEEP = 60.0
# A sender with a backlog gains nothing from an early answer, so its rows gather into larger batches.
_LONGEST_LINGER = 0.1
_LINGER_BYTES = 10 << 20


class LinkClosed:
    """In the inbox: the process at the other end is gone."""


class Scheduler:
    def __init__(self, services: Services, snapshot_rows: int, links: Callable[[], list[Row]]) -> None:
        self._services = services
        self._driver = Driver(services, snapshot_rows)
        self.graph = self._driver.graph
        self._links = links
        self.gate = Gate()
        self.pulse = Pulse()
        services.wake = self.gate.wake
        self._memory = MemoryGuard(self._driver)
        self._feeder = Feeder(self._driver, services, self._memory)
        self._computed = ComputedInput(self.graph, services, self._feeder.handle)
        self._committer = Committer(self._driver, services)
        self._deliveries = Deliveries(self.graph, self._feeder, services)
        self._triage = Triage(self.graph, self.gate, self._feeder, services)
        self.inspector = Inspector(self.graph, services.journal, self.gate, self._queues, services.pool)
        services.read_system_table = self.inspector.read
        self._sampler = Sampler(self._driver, services)
        self._round: list[Call] = []
        self._subscriptions = WeakValueDictionary[tuple[Link, int], Reader]()
        """One that ends by itself is never cancelled."""
        self._readers = WaitingReaders(self.graph, services, self._subscriptions)
        self._running = self.has_stopped = False
        threading.Thread(target=self._run, name="engine", daemon=True).start()

    def _run(self) -> None:
        try:
            while True:
                self._round, began, now = self._waiting_calls(), time.monotonic(), wall_clock()
                self.pulse.begin()
                for call in self._round:
                    try:
                        self._handle(call)
                    except SqlError as error:
                        call.reply(error)
                if self._running:
                    self._computed.go_on()
                    for stream_node in self._held_stream_nodes():
                        self._feeder.time_out_senders(stream_node, now)
                    for stream_node in self._timed_stream_nodes():
                        # A sender that waits for its answer is not idle, however long ago its rows came.
                        is_awaited = stream_node in self._feeder.heard and not stream_node.stream.system_time
                        if not is_awaited and (due := self.graph.next_due(stream_node)) is not None and due <= now:
                            self._feeder.follow_wall_clock(stream_node, now)
                        self._feeder.note_idle(stream_node, now)
                    self._feeder.settle()
                    self._committer.commit_all()
                    self._driver.follow_wall_clock(now)
                    self._driver.expire_views()
                    self._driver.revise_overdue(wall_clock())
                    self._triage.run(time.monotonic() - began)
                    self._sampler.feed()
                    # What is behind gets as much time as the live feeds took, so that it gains on them.
                    self._driver.catch_up(time.monotonic() - began)
                    self._services.pool.tend()
                    self._memory.check()
                    self._driver.release_readers()
                    self._readers.answer()
                    self._feeder.release_answers()
                    self._deliveries.hand_out()
                    self._feeder.holds.end_round(now, wall_clock())
                self.gate.finish(self._round)
                self._round = []
                self.pulse.rest()
        except Exception:
            die("the engine failed")

    def _waiting_calls(self) -> list[Call]:
        if not self._running:
            return [self.gate.inbox.get()]
        is_busy = (
            bool(self.graph.lagging or self.graph.views.fillable or self.graph.ready_to_begin) or self._triage.has_work
        )
        try:
            first = self.gate.inbox.get_nowait() if is_busy else self._await_call()
        except queue.Empty:
            return []
        calls = [first, *(self.gate.inbox.get() for _ in range(self.gate.inbox.qsize()))]
        deadline = time.monotonic() + _LONGEST_LINGER
        with contextlib.suppress(queue.Empty):
            while not is_busy and _worth_lingering(calls):
                calls.append(self.gate.inbox.get(timeout=max(0, deadline - time.monotonic())))
        return calls

    def _await_call(self) -> Call:
        """Raise queue.Empty if something is due first. A pause in the input is used to prepare panes for their tick."""
        times = [
            self._sampler.next_due,
            self.graph.views.next_due,
            # A query that is stuck holds back no input, but only time shows that it is.
            wall_clock() + SECOND if self.graph.outrunning() else None,
            *self.graph.groups.revisions_due.values(),
            *(each.clock.senders.next_due for each in self._held_stream_nodes()),
            *(due for each in self._timed_stream_nodes() for due in (self.graph.next_due(each), each.idle_at)),
        ]
        dues = [due for due in times if due is not None]
        timeout = min(max(0, min(dues) - wall_clock()) / SECOND, _LONGEST_SLEEP) if dues else None
        states = ((node, each) for node in self.graph.stream_nodes() for each in node.shared_states.values())
        waiting = [(patience, node) for node, each in states if (patience := each.patience)]
        patience, stream_node = min(waiting, key=lambda pair: pair[0], default=(0.0, None))
        if stream_node is None or (timeout is not None and timeout < patience):
            return self.gate.inbox.get(timeout=timeout)
        try:
            return self.gate.inbox.get(timeout=patience)
        except queue.Empty:
            self._driver.prepare(stream_node)
            raise

    def _handle(self, call: Call) -> None:
        match message := call.message:
            case messages.Stop():
                # Before recovery is done, what is stored is still right.
                if self._running:
                    self._computed.finish()
                    self._feeder.settle()
                    self._committer.commit_all()
                    self._feeder.release_answers(all_of_them=True)
                    self._triage.stop()
                    self.pulse.is_saving = True
                    self._driver.save_all()
                    self._services.writer.flush()
                    self.pulse.is_saving = False
                self._running, self.has_stopped = False, True
                call.reply()
            case messages.Upgrade():
                upgrade(self._services.storage, self._services.writer, message.definitions, message.logged)
                call.reply()
            case messages.Resume():
                self._driver.resume(message.relations, message.sinks)
                self._triage.review()
                self._services.writer.flush()
                for stream_node in self.graph.stream_nodes():
                    stream_node.clock.await_senders(wall_clock())
                self._running = True
                call.reply()
            case _ if not self._running:
                if call.number is not None:
                    raise shutting_down()
            case Wake():
                pass
            case _ if isinstance(message, messages.Input):
                self._computed.put(call)
            case Commit():
                self._committer.put(call)
            case messages.GetPosition():
                call.reply(self.graph.stream_node(message.stream).all_positions().get(str(message.connector)))
            case messages.NextBatch():
                self._deliveries.ask(call)
            case messages.Delivered():
                self._deliveries.acknowledge(call)
            case messages.Pace():
                if sink := self._subscriptions.get((call.link, message.channel)):
                    sink.is_full = message.paused
            case messages.Queued():
                for channel, fullness in message.channels.items():
                    if sink := self._subscriptions.get((call.link, channel)):
                        sink.queued = fullness
            case messages.AwaitResults():
                self._readers.add(call, message)
            case messages.Cancel():
                self._readers.forget(call.link, [message.channel])
                self._unsubscribe([(call.link, message.channel)])
            case LinkClosed():
                self._readers.forget(call.link)
                self._unsubscribe([key for key in self._subscriptions if key[0] is call.link])
                self._feeder.cut_off(call)
            case _:
                # A query's starting point is the clock, so those that follow the wall clock must be current.
                for stream_node in self._timed_stream_nodes():
                    self._feeder.follow_wall_clock(stream_node, call.received)
                self._feeder.settle()
                self._driver.revise_overdue(math.inf)
                self._command(call)

    def _command(self, call: Call) -> None:
        driver, notices = self._driver, list[Notice]()
        match message := call.message:
            case messages.CountSharers():
                return call.reply(self.inspector.sharing(message.plan))
            case messages.Inspect():
                return call.reply(self.inspector.read(message.table))
            case messages.Analyze():
                return call.reply(self.inspector.analyze(self._running_query(call.link, message)))
            case messages.ExplainView():
                return call.reply(self.inspector.explain_view(message.plan, message.oid))
            case messages.GetPages():
                return call.reply(pages.read(self._services.writer, message.connector, message.numbers))
            case messages.KeepPages():
                pages.keep(self._services.writer, message.connector, message.kept, message.new)
                return call.reply()
            case messages.MakeBackup():
                backup = Backup(self._services.storage, self._services.writer)
                return threading.Thread(target=_finish, args=(backup, call), name="backup", daemon=True).start()
            case messages.Subscribe(plan=SubscriptionPlan() as plan):
                reader = Subscriber(call.link, message.channel, self._services)
                notices = driver.subscribe(message.name, plan, reader)
                self._subscriptions[call.link, message.channel] = reader
                return call.reply(notices)
            case messages.Subscribe(plan=QueryPlan() as plan):
                sink = ChannelSink(call.link, message.channel, self.graph.groups.outbox)
                notices = driver.start(message.name, plan, sink)
                self._subscriptions[call.link, message.channel] = sink
                driver.when_live(sink, sink.caught_up)
                return call.reply(notices)
            case messages.AwaitHistory():
                if (source := self.graph.sources.get(message.oid)) is None:
                    raise SqlError(SqlState.UNDEFINED_TABLE, "another session has dropped it")
                return driver.when_live(source, partial(self._report_history, call, source))
            case messages.SetPaused():
                if (source := self.graph.sources.get(message.oid)) is None:
                    raise SqlError(SqlState.UNDEFINED_TABLE, "another session has dropped it")
                driver.set_paused(source, message.paused)
            case messages.Correct():
                return call.reply(driver.correct(message.stream, message.old, message.new))
            case messages.Define():
                notices = driver.define(message.relation, message.plan)
            case messages.Redefine():
                notices = driver.redefine(message.old, message.relation, message.plan)
            case messages.Rebuild():
                notices = driver.rebuild(message.oid, message.relation, message.plan)
            case messages.EndRebuild():
                is_done = driver.end_rebuild(message.oid, message.old, message.relation)
                self._triage.review(is_altered=True)
                return call.reply(is_done)
            case messages.Attach():
                driver.attach(message.connector, message.relation, message.old)
            case Loss():
                self._feeder.note_loss(message)
                driver.settle([])
            case messages.ResetClock():
                notices = driver.reset_clock(self.graph.stream_node(message.stream), message.time)
            case messages.Restart():
                driver.restart(self.graph.stream_node(message.stream), message.emptied)
                self._triage.forget_input(self.graph.stream_node(message.stream))
            case messages.Undefine():
                driver.undefine(message.definitions, message.erase)
        self._triage.review(is_altered=True)
        self._services.writer.flush(durable=True)
        return call.reply(notices)

    def _running_query(self, link: Link, wanted: messages.Analyze) -> Task | ViewNode:
        sink = self._subscriptions.get((link, wanted.channel or 0)) or self.graph.sources.get(wanted.oid or 0)
        for task in (each for each in self.graph.tasks.values() if not isinstance(each.sink, PartNode)):
            if task.sink is sink or (wanted.text and task.query.plan.text.split() == wanted.text.split()):
                return task
        for view in (each for each in self.graph.views.nodes if not each.failure):
            is_named = view is sink or (sink is not None and view is self.graph.subscriptions.get(sink))
            if is_named or (wanted.text and view.plan.text.split() == wanted.text.split()):
                return view
        if isinstance(sink, Source) and sink.failure:
            raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f"its query has stopped: {sink.failure.message}")
        hint = "EXPLAIN ANALYZE takes a running query's text, or the name of its cursor, stream, table or view."
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, "that query is not running", hint=hint)

    def _queues(self) -> list[Row]:
        taken = sum(each.message.rows.nbytes for each in self._round if isinstance(each.message, messages.Rows))
        # The server and ingress each have a window.
        own = [("rows to runtime", taken, 2 * messages.WINDOW_BYTES), ("rows to disk", *self._services.writer.fullness)]
        for oid, waiting in self.gate.queues.items():
            own.append((f"input of {self.graph.stream_node(oid).stream.name}", *waiting.fullness))
        return [*own, *self._links()]

    def _report_history(self, call: Call, source: Source) -> None:
        self._services.writer.flush(durable=True)
        call.reply(source.failure)

    def _unsubscribe(self, keys: list[tuple[Link, int]]) -> None:
        for key in keys:
            if sink := self._subscriptions.pop(key, None):
                self._feeder.settle()
                self._driver.stop(sink)

    def _held_stream_nodes(self) -> list[StreamNode]:
        """Return those whose clocks wait for a sender, unless its next rows may be in their queue."""
        held = (each for each in self.graph.stream_nodes() if each.clock.is_held)
        return [each for each in held if not self._has_waiting_input(each)]

    def _timed_stream_nodes(self) -> list[StreamNode]:
        """Return those that the wall clock moves or makes idle. One whose input waits in its queue must wait too."""
        timed = (each for each in self.graph.stream_nodes() if each.wall_offset is not None or each.idle_at)
        return [each for each in timed if not self._has_waiting_input(each)]

    def _has_waiting_input(self, stream_node: StreamNode) -> bool:
        return self.gate.has_queued(oid := stream_node.stream.oid) or self._computed.has_input(oid)


def _finish(backup: Backup, call: Call) -> None:
    try:
        call.reply(backup.finish())
    except SqlError as error:
        call.reply(error)


def _worth_lingering(calls: list[Call]) -> bool:
    rows = [call.message for call in calls if isinstance(call.message, messages.Rows) and call.message.more_coming]
    return len(rows) == len(calls) and sum(each.rows.get_total_buffer_size() for each in rows) < _LINGER_BYTES
