"""Giving each queued stream its turns at the engine."""

import logging
import math
import shutil
import time
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import numpy as np

from tailrace.duck.own_functions import SHED_LOGS
from tailrace.engine.streams.controller import Controller, Turn, turn_seconds
from tailrace.ipc import messages
from tailrace.ipc.link import Call
from tailrace.model.definitions import Overload, Stream
from tailrace.model.errors import SqlError, SqlState, internal, shutting_down
from tailrace.model.times import SECOND, Int64s
from tailrace.plan.plans import PaneSpec, QueryPlan, Strata
from tailrace.runtime.feeder import Feeder
from tailrace.runtime.graph.graph import Graph, Order
from tailrace.runtime.nodes.intake import Outcome
from tailrace.runtime.nodes.sources import Services, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.overload.gate import Gate
from tailrace.runtime.overload.queue import InputQueue, Piece, Place
from tailrace.runtime.overload.shedder import shed
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode
from tailrace.synopses.shed_log import ShedLog

log = logging.getLogger(__name__)

# The part of a turn that a stream gets while one of higher priority is behind. An estimate needs some rows.
_OUTRANKED_SHARES = {Overload.SPOOL: 0.0, Overload.DROP: 0.0, Overload.SUMMARIZE: 1 / 16}
_MOST_PIECES = 1024
_LONGEST_ALLOWED = 2.0


@dataclass
class _QueuedStream:
    """A queued stream. Its times are monotonic: when its last turn began, and when its last whole one did."""

    stream_node: StreamNode
    queue: InputQueue
    controller: Controller = field(init=False)
    setting: object = None
    learning_since: float = -math.inf
    plans: dict[int, QueryPlan] = field(default_factory=dict)
    strata: list[Strata] = field(default_factory=list)
    downstream: list[StreamNode] = field(default_factory=list)
    last_began: float = math.inf
    last_whole: float = -math.inf

    @property
    def stream(self) -> Stream:
        return self.stream_node.stream


class Triage:
    """For the engine's thread."""

    def __init__(self, graph: Graph, gate: Gate, feeder: Feeder, services: Services) -> None:
        self._graph = graph
        self._feeder = feeder
        self._services = services
        self._gate = gate
        self._reviewed: Order | None = None
        self._queued_streams: dict[int, _QueuedStream] = {}

    @property
    def has_work(self) -> bool:
        waiting = [each for each in self._queued_streams.values() if not each.queue.is_empty]
        return bool(waiting) and not self._graph.outrunning().issuperset(each.stream_node for each in waiting)

    def review(self, is_altered: bool = False) -> None:
        """Follow the plan, if that has changed."""
        if self._reviewed is (order := self._graph.order) and not is_altered:
            return
        is_first, self._reviewed = self._reviewed is None, order
        all_nodes = self._graph.stream_nodes()
        stream_nodes = {each.stream.oid: each for each in all_nodes if each.stream.overload is not Overload.BLOCK}
        for oid in self._queued_streams.keys() - stream_nodes.keys():
            self._queued_streams.pop(oid)
            self._gate.queues.pop(oid).close(SqlError(SqlState.UNDEFINED_TABLE, "the stream was dropped"), erase=True)
        folder, room = self._services.storage.folder.queues, self._services.storage.check_room
        for stray in folder.glob("*") if is_first else ():
            if stray.name not in map(str, stream_nodes):
                shutil.rmtree(stray, ignore_errors=True)
        turn = min((turn_seconds(each.stream.max_lag / SECOND) for each in stream_nodes.values()), default=0)
        SHED_LOGS.clear()
        for oid, stream_node in stream_nodes.items():
            if oid not in self._queued_streams:
                place, columns = Place(*stream_node.taken), stream_node.stream.columns
                queue = InputQueue(folder / str(oid), oid, place, wall_clock(), room, columns)
                self._queued_streams[oid] = _QueuedStream(stream_node, queue)
            self._adjust(self._queued_streams[oid], turn)
            self._gate.queues[oid] = self._queued_streams[oid].queue
            SHED_LOGS.update({(oid, grain): log for grain, log in stream_node.shed_logs.items()})

    def run(self, live_seconds: float) -> None:
        """Give each stream that has input one turn, the highest priority first.

        Those that never shed share as much time as the other feeds just took, so that a busy one cannot starve them.
        """
        self.review()
        all_queued = self._queued_streams.values()
        spooled = [queued for queued in all_queued if not (queued.stream.sheds or queued.queue.is_empty)]
        for queued in spooled:
            queued.controller.allow(min(live_seconds, _LONGEST_ALLOWED) / len(spooled))
        for queued in sorted(all_queued, key=lambda queued: -queued.stream.priority):
            if queued.queue.is_empty:
                queued.last_began = math.inf
                continue
            if queued.stream_node in self._graph.outrunning():
                continue
            stream, began = queued.stream, time.monotonic()
            higher = (each.stream for each in self._graph.stream_nodes() if each.stream.priority > stream.priority)
            is_outranked = any(self._gate.lag(each.oid) * SECOND > each.max_lag / 4 for each in higher)
            lower = (each for each in all_queued if each.stream.priority < stream.priority)
            # It has yet to see what it can do with the time that those have lately had.
            may_shed = all((began - each.last_whole) * SECOND > 0.75 * stream.max_lag for each in lower)
            waiting = queued.queue.waiting(wall_clock())
            share = _OUTRANKED_SHARES[stream.overload] if is_outranked else 1
            turn = queued.controller.plan(waiting, max(0, began - queued.last_began), share, may_shed)
            queued.last_began, queued.last_whole = began, began if turn.keep and not is_outranked else queued.last_whole
            self._take_turn(queued, turn, int(waiting.rows.sum()))

    def forget_input(self, stream_node: StreamNode) -> None:
        """The stream has been made as new."""
        if queue := self._gate.queues.get(stream_node.stream.oid):
            for feed in queue.clear():
                message = "the stream was truncated while rows from this sender waited in its queue"
                self._feeder.credit(feed, SqlError(SqlState.SERIALIZATION_FAILURE, message))
            self._settle(stream_node, queue, durable=True)

    def stop(self) -> None:
        error = shutting_down()
        error.message += "; rows that wait in the stream's queue will be processed after a restart"
        for queue in self._gate.queues.values():
            queue.close(error, erase=False)

    def _adjust(self, queued: _QueuedStream, turn: float) -> None:
        stream_node, stream = queued.stream_node, queued.stream
        nodes = self._graph.downstream([stream_node])
        plans = [node.query.plan for node in nodes if isinstance(node, Task)]
        queued.queue.max_bytes = stream.max_spool
        queued.downstream = [node for node in nodes if isinstance(node, StreamNode)]
        strata = [each for plan in plans for each in plan.shedding.strata]
        strata += [each for node in nodes if isinstance(node, ViewNode) for each in node.plan.strata]
        queued.strata = [each for each in strata if each.stream == stream.oid]
        grains = {grain for plan in plans for oid, grain in plan.shedding.shed_logs if oid == stream.oid}
        stream_node.shed_logs = {grain: stream_node.shed_logs.get(grain) or ShedLog(grain) for grain in grains}
        unreduced = (each for plan in plans if not isinstance(plan.shared.state, PaneSpec) for each in plan.inputs)
        spans = (each.window.length for each in unreduced if each.window.ticks_by_time and not each.grouping)
        span = max(filter(None, spans), default=None)
        # Other queries have another cost. But to start anew for each would let a spool grow, and to do it often
        # would leave no time to learn that rows must be shed.
        known, queued.plans = queued.plans, {id(plan): plan for plan in plans}
        setting = (stream.max_lag, turn, span) if stream.sheds else turn
        has_learnt = (time.monotonic() - queued.learning_since) * SECOND >= stream.max_lag
        if queued.setting != setting or (stream.sheds and has_learnt and queued.plans.keys() != known.keys()):
            max_lag = stream.max_lag / SECOND if stream.sheds else math.inf
            queued.controller, queued.setting = Controller(max_lag, turn, span), setting
            queued.learning_since = time.monotonic()
        elif queued.plans.keys() - known.keys():
            queued.controller.doubt()

    def _take_turn(self, queued: _QueuedStream, turn: Turn, waiting: int) -> None:
        stream_node, queue, taken, size = queued.stream_node, queued.queue, 0, 0
        pieces: list[Piece] = []
        item = None
        for _ in range(_MOST_PIECES):
            if size >= messages.WINDOW_BYTES or not isinstance(item := queue.take(turn.take - taken), Piece):
                break
            if isinstance(message := item.message, messages.Rows):
                taken, size = taken + message.rows.num_rows, size + message.rows.nbytes
            pieces.append(item)
        outcomes: list[tuple[int | None, Outcome]] = []
        # Those that were gathered came at the same time.
        for received, together in groupby(pieces, lambda piece: piece.received):
            inputs = [piece.message for piece in together]
            for run in messages.alike_runs(inputs):
                outcomes += self._accept(stream_node, inputs[run], received)
        accepted = np.cumsum([0, *(tally.accepted for _, (tally, _) in outcomes)])
        sheds = turn.keep < turn.take and taken
        kept = self._thin(queued, math.ceil(turn.keep * taken / turn.take), accepted) if sheds else accepted
        for (feed, (tally, refusals)), count in zip(outcomes, np.diff(kept).tolist(), strict=True):
            self._feeder.credit(feed, (replace(tally, accepted=count, shed=tally.accepted - count), refusals))
        began = time.monotonic()
        if isinstance(item, Call):
            try:
                self._feeder.handle(item)
            except SqlError as error:
                item.reply(error)
        if isinstance(item, Call) or queue.place != stream_node.taken:
            self._settle(stream_node, queue)
        # Panes put their work off, which would hide what the rows cost.
        for each in queued.downstream:
            self._feeder.prepare(each)
        queue.end_turn()
        seconds = time.monotonic() - began
        queued.controller.learn(Turn(taken, int(kept[-1])), seconds, waiting - taken, stream_node.fed.clock)

    def _accept(
        self, stream_node: StreamNode, run: list[messages.Rows | messages.Heartbeat], received: int
    ) -> list[tuple[int | None, Outcome]]:
        """Return the feed and the outcome of each message that has one."""
        run = [each for each in run if not self._feeder.failure_of(each.feed)]
        try:
            results = self._feeder.take(stream_node, run, received) if run else []
        except Exception as fault:
            # To end the process would only bring the same messages back.
            error = self._report(stream_node, fault)
            for message in run:
                self._feeder.credit(message.feed, error)
            return []
        outcomes = []
        for message, result in zip(run, results, strict=True):
            if isinstance(result, SqlError):
                self._feeder.credit(message.feed, self._report(stream_node, result))
            elif result:
                outcomes.append((message.feed, result))
        return outcomes

    def _thin(self, queued: _QueuedStream, keep: int, accepted: Int64s) -> Int64s:
        """Take the running count of the pieces' accepted rows, and return that of the rows that are kept."""
        try:
            return np.searchsorted(shed(queued.stream_node, keep, queued.strata, self._services.private), accepted)
        except Exception as fault:
            self._report(queued.stream_node, fault)
            return accepted

    def _report(self, stream_node: StreamNode, fault: Exception) -> SqlError:
        if not isinstance(fault, SqlError):
            log.error("the input of stream %r failed", str(stream_node.stream.name), exc_info=fault)
            fault = internal(fault)
        self._services.journal.failed(str(stream_node.stream.name), stream_node.fed.clock, fault)
        return fault

    def _settle(self, stream_node: StreamNode, queue: InputQueue, durable: bool = False) -> None:
        stream_node.taken = queue.place
        self._feeder.when_settled(stream_node, partial(queue.remove_before, queue.place), durable)
        self._feeder.settle()
