"""The shared plan: streams and active tables, and the queries that lead from one to the next."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter

from tailrace.model import system
from tailrace.model.changes import ChangeStream, changes_for
from tailrace.model.definitions import ActiveTable, Definition, MaterializedView, Relation, SinkConnector, Stream, Table
from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan, ViewPlan
from tailrace.runtime.graph.groups import TaskGroups
from tailrace.runtime.graph.pacing import next_tick_of
from tailrace.runtime.nodes.change_stream import ChangeNode, SinkNode
from tailrace.runtime.nodes.derived import DerivedNode
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Services, Sink, Source
from tailrace.runtime.nodes.stream import Rereader, StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.followed import FollowedView
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.parts import PartNode, WindowPart, parts_of
from tailrace.runtime.views.subscription import Subscriber, Subscription
from tailrace.runtime.views.successor import Successor
from tailrace.runtime.views.views import Views

Node = Source | Task
Order = list[tuple[Node, list[Node]]]
"""Each node with its inputs, and after them."""
NEW: Mapping[str, Progress] = {}
_IN_THE_PLAN = (Stream, Table, ActiveTable, SinkConnector)


class Graph:
    def __init__(self, services: Services) -> None:
        self.services = services
        self.sources: dict[int, Source] = {}
        self.tasks: dict[Sink, Task] = {}
        """The task that fills each sink, but for those of inline derived streams."""
        self.subscriptions: dict[Sink, Subscription] = {}
        """By their readers."""
        self.groups = TaskGroups(services)
        self.views = Views(services)
        self._order: Order | None = None
        self._lagging: deque[Task] = deque()
        services.reorder = self.reorder

    @property
    def order(self) -> Order:
        """It is the same list for as long as the plan stays the same."""
        if self._order is None:
            inputs: dict[Node, list[Node]] = {source: [*source.inputs] for source in self.sources.values()}
            inputs |= {each: [*each.inputs] for each in self.views.followed.values()}
            for task in self.all_tasks():
                inputs[task] = list(task.sources)
                if isinstance(task.sink, Source):
                    inputs[task.sink] = [task]
            self._order = [(node, inputs.get(node, [])) for node in TopologicalSorter(inputs).static_order()]
            lagging = dict.fromkeys(node for node, _ in self._order if isinstance(node, Task) and node.lag)
            self._lagging = deque({task: None for task in self._lagging if task in lagging} | lagging)
            self._introduce_readers()
        return self._order

    @property
    def lagging(self) -> list[Task]:
        """The tasks that are behind and could go on now, those first that have waited longest."""
        return [task for task in self.not_live if task.is_ready]

    @property
    def not_live(self) -> Iterable[Task]:
        return self._lagging if self.order else ()

    @property
    def ready_to_begin(self) -> list[ChangeNode]:
        return [each for each in self.sources.values() if isinstance(each, ChangeNode) and each.can_begin]

    def reorder(self) -> None:
        """Call this when tasks have begun or ceased to lag, or a stream was made as new."""
        self._order = None

    def all_tasks(self) -> Iterator[Task]:
        return (each for task in self.tasks.values() for each in task.with_helpers())

    def stream_node(self, oid: int) -> StreamNode:
        if not isinstance(stream_node := self.sources.get(oid), StreamNode):
            raise SqlError(SqlState.UNDEFINED_TABLE, "the stream was dropped")
        return stream_node

    def is_behind(self, sink: Sink) -> bool:
        if isinstance(sink, ViewNode):
            return sink in self.views.nodes and (sink.is_behind or any(map(self.is_behind, sink.current.parts)))
        if isinstance(sink, ChangeNode):
            return sink.is_behind and self.sources.get(sink.stream.oid) is sink
        tasks = self.tasks[sink].with_helpers() if sink in self.tasks else ()
        return any(task.is_filling or any(each.is_behind for each in task.stream_nodes) for task in tasks)

    def downstream(self, changed: Iterable[Node]) -> list[Node]:
        """Return these nodes and all that they feed, each after its inputs."""
        found = set(changed)
        for node, inputs in self.order:
            if not found.isdisjoint(inputs):
                found.add(node)
        return [node for node, _ in self.order if node in found]

    def upstream(self, read: Iterable[Node]) -> list[Node]:
        """Return these nodes and all that feed them, each after its inputs."""
        found = set(read)
        for node, inputs in reversed(self.order):
            if node in found:
                found.update(inputs)
        return [node for node, _ in self.order if node in found]

    def held_up(self) -> dict[int, bool]:
        """Return the oids of all results that a query which is behind or paused leads to, and whether one is behind."""
        queries: list[Task | ViewNode] = [*self.not_live, *self.views.held]
        behind = [each for each in queries if each.lagging_since is not None and not each.is_paused]
        if not (late := [*behind, *(each for each in queries if each.is_paused)]):
            return {}
        after, after_behind = set(self.downstream(late)), set(self.downstream(behind))
        return {oid: source in after_behind for oid, source in self.sources.items() if source in after}

    def outrunning(self) -> set[StreamNode]:
        """Return the streams whose input must wait for a query that is slow, but not stuck.

        Otherwise a long feed would fill its queue, and rows would leave a stream's queue, where they can be shed.
        """
        slow = [(each, each.lag) for each in self.not_live if each.lag and each.is_behind and each.lag.is_moving]
        if not (slow := [(task, lag) for task, lag in slow if not (task.is_paused or task.is_filling)]):
            return set()
        full = self.upstream(task for task, lag in slow if task.is_standing and lag.is_crowded)
        streams = (each for each in self.upstream(task for task, _ in slow) if isinstance(each, StreamNode))
        return {each for each in streams if each.is_queued or each in full}

    def set_paused(self, source: Source, is_paused: bool) -> list[Node]:
        """Pause or resume what fills it. Return the nodes that must run next."""
        if isinstance(source, ViewNode):
            source.set_paused(is_paused)
        sinks: list[Source] = [source, *(source.current.parts if isinstance(source, ViewNode) else ())]
        tasks = [each for sink in sinks if sink in self.tasks for each in self.tasks[sink].with_helpers()]
        for sink in sinks:
            sink.is_paused = is_paused
        for task in tasks:
            if is_paused:
                task.pause()
            else:
                self.rejoin(task)
        self.groups.merge_joins()
        return [*sinks, *tasks]

    def restarted_with(self, stream_node: StreamNode) -> list[Node]:
        """Like `downstream`, but for what follows a table's or view's changes, and so need not start again."""
        found: set[Node] = {stream_node}
        for node, inputs in self.order:
            followed = (TableSink, ViewNode, WindowPart) if not isinstance(node, Task) else FollowedView
            if any(each in found and not isinstance(each, followed) for each in inputs):
                found.add(node)
        return [node for node, _ in self.order if node in found]

    def next_due(self, root: StreamNode) -> int | None:
        """Return the wall time at which moving this stream's clock next has an effect."""
        clock, offset, times = root.clock.state.clock, root.wall_offset, list[int | None]()
        if clock is None or offset is None:
            return None
        for node in self.downstream([root]):
            if isinstance(node, Task) and not node.turn:
                times += node.query.next_due()
            elif isinstance(node, StreamNode):
                times.append(node.clock.next_release)
        return min((each + offset for each in times if each is not None and each > clock), default=None)

    def run(self, nodes: list[Node], is_patient: bool = False) -> list[Node]:
        """Bring up to date these nodes, which `downstream` returned. Return all whose progress may have changed.

        If it `is_patient`, no one waits for the results, and revising them can be left for later.
        """
        ran = self._run_once(nodes, is_patient)
        while more := [each for each in nodes if isinstance(each, StreamNode) and each.clock.has_more]:
            ran = list(dict.fromkeys([*ran, *self._run_once(self.downstream(more), is_patient)]))
        # A stream does not lead to its late_into table, since a view of that table may lead back to the stream.
        while written := self._note_appended():
            ran += self._run_once(self.downstream(written))
        for failed in [each for each in ran if isinstance(each, Subscription) and each.failure]:
            self.stop(failed.reader)
        return list(dict.fromkeys(ran))

    def _note_appended(self) -> list[Node]:
        appended, tables = self.services.appended, list[Node]()
        for oid, rows in appended:
            if isinstance(table := self.sources.get(oid), FollowedTable):
                table.note_written(rows)
                tables.append(table)
        appended.clear()
        return tables

    def _introduce_readers(self) -> None:
        """Tell each stream who may read its past again, and whose ticks its release must stop at."""
        streams = [node for node, _ in self.order if isinstance(node, StreamNode)]
        readers: dict[Node, list[Rereader]] = {each: [] for each in streams}
        first_rows: dict[Node, set[int]] = {each: set() for each in streams}
        for node, inputs in self.order:
            if isinstance(node, SharedTask) and node.layout:
                first_rows[node.sources[0]].add(node.query.position.first_row)
            if isinstance(node, Task):
                node.introduce_sink()
                for stream in (each for each in node.stream_nodes if node.rereads(each)):
                    readers[stream].append(node)
            elif isinstance(node, ViewNode):
                for each in (each for each in inputs if each in readers):
                    readers[each].append(node)
        stored_by_row = _stored_by_row(self.order)
        for stream in streams:
            stream.is_stored_by_row = stream in stored_by_row
            stream.rereaders, stream.first_rows = readers[stream], sorted(first_rows[stream])
            if not isinstance(stream, DerivedNode) and not stream.stream.system_time:
                stream.next_tick = next_tick_of(stream, self.downstream([stream]))

    def _run_once(self, nodes: list[Node], is_patient: bool = False) -> list[Node]:
        fed = set[object]()
        for node in nodes:
            if isinstance(node, SharedTask) and (stream := node.sources[0]) not in fed:
                fed.add(stream)
                self.groups.take_news(node.stream_nodes[0], is_patient)
            elif isinstance(node, OwnTask) and node.ticks_with_others and self.groups.join_of[node] not in fed:
                fed.add(join := self.groups.join_of[node])
                fed.update(join.take_news())
            if isinstance(node, Source) or node not in fed:
                node.run()
        for node in nodes:
            if isinstance(node, Source):
                node.rest()
            elif node.stopped and (whole := self.tasks.get(node.consumer)):
                whole.stop(node.error)
                self.stop(node.consumer)
        self.groups.merge_joins()
        failed = [node for node in nodes if isinstance(node, ViewNode) and node.failure]
        if failed:
            self._stop_unread_parts()
        for part in (node for node in nodes if isinstance(node, PartNode)):
            part.is_ready = part in self.tasks and not (isinstance(part, WindowPart) and self.is_behind(part))
        stopped = [sink for view in failed for sink in self._stop_readers(view)]
        return [*nodes, *stopped, *self.views.end_round(nodes)]

    def catch_up(self, task: Task, seconds: float) -> list[Task]:
        """Let a lagging task work for about this long. Return the tasks whose turn has ended, which must run next."""
        self._lagging.remove(task)
        self._lagging.append(task)
        fiber = None
        with task.guarded():
            fiber = task.catch_up(seconds)
        if fiber is None:
            return [task] if task.stopped else []
        done = [each for each in self.groups.sharing_turns_with(task) if each.turn and each.turn.fiber is fiber]
        for each in done:
            each.end_lagging_turn()
        self.groups.merge_joins()
        for each in done:
            self.rejoin(each)
        return done

    def rejoin(self, task: Task, at_once: bool = False) -> None:
        if isinstance(task, SharedTask) and not task.is_behind:
            self.groups.prepare(task.stream_nodes[0])
        with task.guarded():
            task.rejoin(at_once)

    def add(self, relation: Relation, plan: QueryPlan | ViewPlan | None, past: Mapping[str, Progress] = NEW) -> Source:
        node = str(relation.oid)
        if isinstance(plan, ViewPlan):
            assert isinstance(relation, MaterializedView)
            read = {n: self.followed(each, past) for n, each in enumerate(plan.sources) if isinstance(each, Relation)}
            read |= parts_of(plan, node, past, self.services)
            source: Source = self.views.add(relation, plan, read, past.get(node, {}))
        elif isinstance(relation, ActiveTable):
            source = TableSink(relation, self.services, node, past.get(node, {}))
        else:
            assert isinstance(relation, Stream)
            source = self.new_stream_node(relation, plan, node, past)
        self.sources[relation.oid], self._order = source, None
        return source

    def add_sink(self, sink: SinkConnector, relation: Relation, past: Mapping[str, Progress] = NEW) -> StreamNode:
        """Return the stream that a sink delivers. One of changes has its own, and its relation must be committed."""
        if isinstance(relation, Stream):
            return self.stream_node(relation.oid)
        source, progress = self.followed(relation, past), past.get(str(sink.oid), {})
        node = SinkNode(sink, changes_for(sink, relation), source, self.services, progress)
        self.sources[sink.oid], self._order = node, None
        return node

    def subscribe(self, name: str, plan: SubscriptionPlan, reader: Subscriber) -> Subscription:
        """All that it reads must be committed."""
        node = self.views.subscribe(
            name, plan, reader, self._newly_read(plan.view) | parts_of(plan.view, None, NEW, self.services)
        )
        self.sources[node.view.oid], self.subscriptions[reader], self._order = node, node, None
        return node

    def add_successor(self, oid: int, old: ViewNode, plan: ViewPlan) -> Successor:
        """All that it reads must be committed."""
        read = self._newly_read(plan) | parts_of(plan, old.node, NEW, self.services, old.current.parts)
        node = self.views.add_successor(oid, old, plan, read)
        self.sources[oid], self._order = node, None
        return node

    def redirect(self, sink: Source, to: Source) -> None:
        """Have the query that fills one sink, and stores nothing, take the place of the one that fills another."""
        self.stop(to)
        self.tasks[to] = task = self.tasks.pop(sink)
        task.sink, self._order = to, None
        task.work_for(to)

    def discard(self, oid: int) -> None:
        """Remove a source that nothing reads, and that is in no catalog."""
        self.stop(source := self.sources.pop(oid))
        if isinstance(source, ViewNode):
            self.views.remove(source)
        self._drop_unread()

    def redefine(self, relation: Relation, plan: QueryPlan | None) -> Source:
        source = self.sources[relation.oid]
        if isinstance(source, StreamNode) and isinstance(relation, Stream):
            source.alter(relation)
            if plan:
                source.clock.follows_rows = plan.output.stamp is None
        elif isinstance(source, TableSink) and isinstance(relation, ActiveTable):
            source.table = relation
            if source.followers:
                self.services.writer.flush()
                source.as_it_stands()
        return source

    def stop(self, sink: Sink) -> None:
        if sink in self.tasks:
            self.detach(self.tasks.pop(sink))
        elif subscription := self.subscriptions.pop(sink, None):
            self.views.remove(subscription)
            del self.sources[subscription.view.oid]
            self._drop_unread()

    def remove(self, definitions: list[Definition]) -> None:
        gone = {each.oid: each for each in definitions if isinstance(each, _IN_THE_PLAN)}
        needs = {sink: (*task.query.plan.needs, task.oid) for sink, task in self.tasks.items()}
        needs |= {reader: each.plan.needs for reader, each in self.subscriptions.items()}
        for sink, needed in needs.items():
            if dropped := next((gone[oid] for oid in needed if oid in gone), None):
                sink.end(SqlError(SqlState.UNDEFINED_TABLE, f'{dropped.kind} "{dropped.name}" was dropped'))
                self.stop(sink)
        for view in [each for each in self.views.nodes if each.view.oid in gone]:
            self.views.remove(view)
        for oid in gone:
            if isinstance(table := self.sources.pop(oid, None), FollowedTable) and table.is_followed:
                table.unfollow()
            self.services.following.forget(oid)
        self._drop_unread()

    def stream_nodes(self) -> list[StreamNode]:
        """Any thread may call this."""
        return [each for each in list(self.sources.values()) if isinstance(each, StreamNode)]

    def _newly_read(self, plan: ViewPlan) -> dict[int, Source]:
        named = {n: each for n, each in enumerate(plan.sources) if isinstance(each, Relation)}
        for relation in named.values():
            self.check_exists(relation)
        return {n: self.followed(each, NEW) for n, each in named.items()}

    def check_exists(self, relation: Relation) -> None:
        relation = relation.of if isinstance(relation, ChangeStream) else relation
        is_table = isinstance(relation, Table) and self.services.storage.has_table(relation.stored_name)
        if not (is_table or relation.oid in self.sources):
            raise SqlError(SqlState.UNDEFINED_TABLE, f'{relation.kind} "{relation.name}" was dropped')

    def _drop_unread(self) -> None:
        """A table that has lost its last follower is written as fast as any other again."""
        self._order = None
        self._stop_unread_parts()
        if changes := [each for each in self.sources.values() if type(each) is ChangeNode]:
            read = {each for source in self.sources.values() for each in source.inputs}
            read.update(each for task in self.all_tasks() for each in task.sources)
            for unread in (each for each in changes if each not in read):
                del self.sources[unread.stream.oid]
        read = {each for source in self.sources.values() for each in source.inputs}
        for oid, each in list(self.sources.items()):
            if isinstance(each, FollowedTable) and each.is_followed and each not in read:
                each.unfollow()
                if not isinstance(each, TableSink):
                    del self.sources[oid]

    def _stop_unread_parts(self) -> None:
        read = {part for view in self.views.nodes if not view.failure for part in view.current.parts}
        for part in [each for each in self.tasks if isinstance(each, PartNode) and each not in read]:
            self.stop(part)

    def followed(self, relation: Relation, past: Mapping[str, Progress]) -> Source:
        if isinstance(relation, ChangeStream) and relation.oid not in self.sources:
            changed, progress = self.followed(relation.of, past), past.get(str(relation.oid), {})
            self.sources[relation.oid] = ChangeNode(relation, changed, self.services, progress)
        if isinstance(relation, Table) and relation.oid not in self.sources:
            node = str(relation.oid)
            self.sources[relation.oid] = FollowedTable(relation, self.services, node, past.get(node, {}))
        if isinstance(source := self.sources[relation.oid], FollowedTable) and not source.is_followed:
            source.follow()
        return source

    def _stop_readers(self, view: ViewNode) -> list[Source]:
        """Stop the queries that would go on with a stopped view's old rows. Return what they filled."""
        readers = [
            task
            for task in self.tasks.values()
            for plan in [each.query.plan for each in task.with_helpers()]
            if any(each.oid == view.view.oid for each in (*plan.followed, *plan.tables))
        ]
        for task in readers:
            task.stop(view.as_cause)
            self.stop(task.sink)
        return [task.sink for task in readers if isinstance(task.sink, Source)]

    def new_stream_node(
        self, stream: Stream, plan: QueryPlan | None, node: str | None, past: Mapping[str, Progress]
    ) -> StreamNode:
        if plan is None:
            return StreamNode(stream, self.services, node, past.get(node or "", {}), led=False)
        return DerivedNode(stream, self.services, node, past.get(node or "", {}), led=plan.output.stamp is not None)

    def detach(self, whole: Task) -> None:
        self._order = None
        for task in whole.with_helpers():
            task.close(shares_turn=len(self.groups.sharing_turns_with(task)) > 1)
            self.groups.remove(task)
            for source in task.sources:
                if isinstance(source, TableSink):
                    source.followers -= 1
        if any(isinstance(each, ChangeNode) for task in whole.with_helpers() for each in task.sources):
            self._drop_unread()
        self.views.drop_unfollowed()
        if any(oid in self.sources for oid in system.SYSTEM_STREAMS):
            read = {stream_node.stream.oid for task in self.all_tasks() for stream_node in task.stream_nodes}
            for oid in system.SYSTEM_STREAMS.keys() - read:
                self.sources.pop(oid, None)


def _stored_by_row(order: Order) -> set[Node]:
    """Return the nodes whose rows each have an effect that is stored at once. A window's wait for its tick."""
    found = set[Node]()
    for node, inputs in reversed(order):
        is_archive = isinstance(node, StreamNode) and node.stream.archived
        if node.node and (is_archive or isinstance(node, TableSink | ViewNode)):
            found.add(node)
        if node in found and not (isinstance(node, Task) and node.query.plan.keeps_rows):
            found.update(inputs)
    return found
