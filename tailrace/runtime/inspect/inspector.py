"""The tcq_ tables that describe the running plan, and what EXPLAIN asks about it. For the engine's thread."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import count, pairwise
from weakref import WeakKeyDictionary

import pyarrow as pa

from tailrace.cluster.pool import Pool
from tailrace.engine.circuit.operator import AnyOperator
from tailrace.ipc.messages import Sharing
from tailrace.model import system
from tailrace.model.definitions import SystemTable
from tailrace.model.times import format_instant
from tailrace.plan.plans import QueryPlan, Shared
from tailrace.plan.views import ViewPlan
from tailrace.runtime.graph.graph import Graph
from tailrace.runtime.inspect import circuits
from tailrace.runtime.inspect.operator_list import Operator, facts_of, operators_of
from tailrace.runtime.inspect.waiting import counted_rows, waiting_for
from tailrace.runtime.inspect.workers import worker_rows
from tailrace.runtime.nodes.channels import ChannelSink
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.overload.gate import Gate
from tailrace.runtime.storage.journal import Journal, system_rows
from tailrace.runtime.tasks.lag import MOST_QUEUED_BYTES
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.parts import PartNode

Row = tuple[object, ...]


class Inspector:
    """`queues` gives the rows for those that are outside the plan."""

    def __init__(
        self, graph: Graph, journal: Journal, gate: Gate, queues: Callable[[], Iterable[Row]], pool: Pool
    ) -> None:
        self._pool = pool
        self._gate = gate
        self._graph = graph
        self._journal = journal
        self._other_queues = queues
        self._ids: WeakKeyDictionary[object, dict[Hashable, int]] = WeakKeyDictionary()
        self._new_ids = count(1)

    def read(self, table: SystemTable) -> pa.Table:
        """Any thread may read those that are not OF_THE_PLAN."""
        rows = {
            system.STREAMS: self._streams,
            system.QUERIES: self._queries,
            system.OPERATORS: self._operators,
            system.QUEUES: self._queues,
            system.WORKERS: self._workers,
        }
        return system_rows(table, list(rows[table]())) if table in rows else self._journal.read(table)

    def sharing(self, plan: QueryPlan) -> Sharing:
        """Return how many running queries have each part that this plan needs."""
        sources, groups = [self._graph.sources.get(each.oid) for each in plan.sources], self._graph.groups
        scans = Counter(stream_node.stream.oid for task in self._graph.all_tasks() for stream_node in task.stream_nodes)
        calls = filters = state = 0
        if isinstance(plan.strategy, Shared) and isinstance(stream_node := sources[0], StreamNode):
            query_batch = groups.query_batches.get((stream_node, plan.shape))
            shared_state = plan.shared.state and stream_node.shared_states.get(plan.shared.state)
            members = [each.query for each in query_batch.tasks] if query_batch else []
            calls, state = len(members), len(shared_state.queries) if shared_state else 0
            others = shared_state.queries if shared_state and plan.lane.predicate.conjuncts else members
            filters = sum(bool(each.plan.shared.predicate.conjuncts) for each in others)
        elif plan.shares_windows:
            state = max((len(each.tasks) for each in groups.joins.get((*sources, plan.join_key), ())), default=0)
        inner = {stream.oid: self.sharing(own) for stream, own in plan.inner}
        return Sharing(calls, state, filters, dict(scans), inner, self._graph.services.pool.partition_count)

    def analyze(self, whole: Task | ViewNode) -> list[str]:
        if isinstance(whole, ViewNode):
            awaited = circuits.waiting_for(whole, map(waiting_for, tasks := self._tasks_of(whole)))
            lines = [f"Running: {counted_rows(whole.fed.rows)} out", f"Waiting for {awaited}"]
            lines += circuits.analyze(whole, circuits.count_served(self._views))
            for number, task in enumerate(tasks, 1):
                running, _, *operators = self.analyze(task)
                lines += [f"Part {number}: {running}", *operators]
            return lines
        tick, served = whole.query.position.last_good_tick, self._served()
        ticked = "no tick yet" if tick is None else f"last tick {format_instant(tick)}"
        lines = [f"Running: {ticked}, {counted_rows(_rows_out(whole))} out", f"Waiting for {waiting_for(whole)}"]

        def describe(task: Task, depth: int) -> None:
            for operator in operators_of(task, self._graph.groups):
                kind, description, rows_in, rows_out, size = facts_of(operator, task, self._graph.groups)
                counts = f"queries={served[operator]} rows_in={rows_in} rows_out={rows_out} state_bytes={size}"
                lines.append(f"{'  ' * depth}-> {kind.capitalize()}: {description} ({counts})")
                if kind not in ("scan", "probe"):
                    depth += 1
                for helper in task.helpers:
                    if helper.sink is operator.owner:
                        describe(helper, depth + 1)

        describe(whole, 0)
        return lines

    def explain_view(self, plan: ViewPlan, oid: int | None) -> list[str]:
        """Describe the view with this oid, or with none, a new one that has this plan."""
        if isinstance(view := self._graph.sources.get(oid or 0), ViewNode):
            served = circuits.count_served([view, *(each for each in self._views if each is not view)])
            return circuits.explain(view.current.dataflow, [served[each] - 1 for each in view.dataflow.operators])
        views = self._graph.views
        return circuits.explain(views.blank(plan), views.count_sharers(plan, self._graph.sources))

    @property
    def _views(self) -> list[ViewNode]:
        return [each for each in self._graph.views.nodes if not each.failure]

    def _tasks_of(self, view: ViewNode) -> list[Task]:
        return [task for part in view.current.parts if (task := self._graph.tasks.get(part))]

    def _streams(self) -> Iterator[Row]:
        for stream_node in self._graph.stream_nodes():
            if (oid := stream_node.stream.oid) not in system.SYSTEM_STREAMS and not stream_node.inputs:
                state, counters = stream_node.clock.state, stream_node.counters
                totals = (state.accepted, counters.rejected, counters.late, counters.duplicate, counters.shed)
                waiting = (stream_node.clock.waiting_count, self._gate.queued_rows(oid), self._gate.lag(oid))
                yield str(stream_node.stream.name), state.clock, *totals, *waiting, counters.behind, counters.revised

    def _queries(self) -> Iterator[Row]:
        for task in (each for each in self._graph.tasks.values() if not isinstance(each.sink, PartNode)):
            query = task.query
            facts = (query.plan.text, query.position.last_good_tick, _rows_out(task), waiting_for(task))
            output = next(operators_of(task, self._graph.groups))
            pace = _pace(list(task.with_helpers()))
            yield self._id(task), task.name, *facts, task.state_bytes(), self._id(*output), *_disorder([task]), *pace
        for view in self._views:
            tasks = self._tasks_of(view)
            ticks = [tick for task in tasks if (tick := task.query.position.last_good_tick) is not None]
            awaited = circuits.waiting_for(view, map(waiting_for, tasks))
            facts = (view.plan.text, max(ticks, default=None), view.fed.rows, awaited)
            missed, revised = _disorder(tasks)
            size = view.state_bytes() + sum(task.state_bytes() for task in tasks)
            yield (
                self._id(view),
                view.name,
                *facts,
                size,
                self._id(circuits.output_of(view)),
                view.missed + missed,
                revised,
                *_pace([view, *(each for task in tasks for each in task.with_helpers())]),
            )

    def _operators(self) -> Iterator[Row]:
        own = {task: list(operators_of(task, self._graph.groups)) for task in self._graph.all_tasks()}
        found = {operator: task for task, operators in own.items() for operator in operators}
        served, inputs = self._served(), defaultdict[int, set[int]](set)
        for task, operators in own.items():
            ids = [self._id(*each) for each in operators]
            chain, scans = ids[: -len(task.stream_nodes)], ids[-len(task.stream_nodes) :]
            for later, earlier in (*pairwise(chain), *((chain[-1], scan) for scan in scans)):
                inputs[later].add(earlier)
            if Operator(task.sink) in found:
                inputs[self._id(task.sink)].add(ids[0])
        for operator, task in found.items():
            kind, description, *counts = facts_of(operator, task, self._graph.groups)
            yield (number := self._id(*operator)), kind, description, served[operator], *counts, sorted(inputs[number])
        for owner, parts in self._ids.items():
            for part in [part for part in parts if part is not None and (owner, part) not in found]:
                del parts[part]
        yield from self._operators_of_views()

    def _operators_of_views(self) -> Iterator[Row]:
        served, found = circuits.count_served(self._views), dict[AnyOperator, list[AnyOperator]]()
        outputs: dict[object, list[int]] = {}
        for view in self._views:
            found |= circuits.operators_of(view)
            for operator, source in circuits.scans_of(view):
                if isinstance(source, PartNode) and (task := self._graph.tasks.get(source)):
                    outputs[operator] = [self._id(*next(operators_of(task, self._graph.groups)))]
        for operator, inputs in found.items():
            kind, description, *counts = circuits.facts_of(operator)
            ids = {*map(self._id, inputs), *outputs.get(operator, ())}
            yield self._id(operator), kind, description, served[operator], *counts, sorted(ids)

    def _queues(self) -> Iterator[Row]:
        yield from self._other_queues()
        for sink, task in self._graph.tasks.items():
            if isinstance(sink, ChannelSink):
                yield f"results of {task.name}", *sink.queued
        for subscription in self._graph.subscriptions.values():
            yield f"results of {subscription.name}", *subscription.reader.queued
        names = {}
        for task in self._graph.all_tasks():
            if task.lag and task.lag.queue:
                yield f"input of {task.name}", task.lag.queue.nbytes, MOST_QUEUED_BYTES
            if len(task.sources) > 1:
                for stream_node, queue in zip(task.stream_nodes, task.query.queues, strict=True):
                    names[queue] = f"rows of {stream_node.stream.name} in {task.name}"
        yield from ((name, *queue.fullness) for queue, name in names.items())

    def _workers(self) -> Iterator[Row]:
        return iter(worker_rows(self._pool))

    def _served(self) -> Counter[Operator]:
        """A query counts once, however many of its inline streams an operator serves."""
        return Counter(
            operator
            for whole in self._graph.tasks.values()
            for operator in {each for task in whole.with_helpers() for each in operators_of(task, self._graph.groups)}
        )

    def _id(self, owner: object, part: Hashable = None) -> int:
        if part not in (parts := self._ids.setdefault(owner, {})):
            parts[part] = next(self._new_ids)
        return parts[part]


def _disorder(tasks: list[Task]) -> tuple[int, int]:
    """Return how many rows they have missed, and how many ticks they have revised."""
    positions = [each.query.position for task in tasks for each in task.with_helpers()]
    return sum(each.missed for each in positions), sum(each.revised for each in positions)


def _pace(parts: list[Task | ViewNode]) -> tuple[str, float, float]:
    """Return a query's state, for how many seconds its oldest input has waited, and its CPU time."""
    since = min((own for each in parts if (own := each.lagging_since) is not None), default=None)
    is_behind = since is not None or any(each.is_behind for each in parts)
    state = "paused" if any(each.is_paused for each in parts) else "behind" if is_behind else "live"
    return state, 0.0 if since is None else time.monotonic() - since, sum(each.cpu_seconds for each in parts)


def _rows_out(task: Task) -> int:
    plan, made = task.query.plan, task.query.position.rows_made
    offset, limit = plan.output.offset, plan.output.limit
    return max(0, made - offset) if limit is None else max(0, min(made - offset, limit))
