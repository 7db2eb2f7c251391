"""Running the shared plan from one consistent point to the next, and changing it in between."""

import time
from collections.abc import Callable, Container, Sequence

from tailrace.catalog import stored
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import Connector, Definition, Relation, SinkConnector, Stream, Table
from tailrace.model.errors import Notice, SqlError, SqlState, not_built
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan, ViewPlan
from tailrace.runtime.durability import retention
from tailrace.runtime.durability.checkpoints import Checkpoints
from tailrace.runtime.durability.recovery import Recovery
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Services, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.subscription import Subscriber


class Driver:
    """Each method leaves the plan settled: all input so far has had its effects, and the writer has a mark."""

    def __init__(self, services: Services, snapshot_rows: int) -> None:
        self.graph = Graph(services)
        self._services = services
        self._writer = services.writer
        self._checkpoints = Checkpoints(self.graph, services, snapshot_rows)
        self._awaited: list[tuple[Sink, Callable[[], None]]] = []

    def settle(
        self, changed: list[Node], then: Sequence[Callable[[], None]] = (), durable: bool = False, patient: bool = False
    ) -> None:
        """Run what these sources feed. `then` runs after the commit, unless it is `patient`, as in `Mark`."""
        nodes = self.graph.downstream(changed)
        self._commit_followed(nodes)
        self._run(nodes, then, durable, patient)

    def follow_wall_clock(self, now: int) -> None:
        """Move now() in the views, if that is due."""
        if views := self.graph.views.move_clock(now):
            self.settle(list(views))

    def expire_views(self) -> None:
        for view in [each for each in self.graph.views.nodes if each.can_expire]:
            self._writer.flush()
            view.expire(is_followed=len(nodes := self.graph.downstream([view])) > 1)
            self._run(nodes)

    def catch_up(self, seconds: float) -> None:
        """Fill views and replay history for about this long, and at least one slice of each."""
        deadline = time.monotonic() + seconds
        while views := self.graph.views.fillable:
            views[0].fill()
            self._run(self.graph.downstream(views[:1]), durable=not self.graph.is_behind(views[0]))
            if time.monotonic() >= deadline:
                break
        while self.graph.lagging:
            self._commit_followed(self.graph.downstream(self.graph.lagging[:1]))
            self._run(self.graph.downstream([self.graph.catch_up()]))
            if time.monotonic() >= deadline:
                return

    def when_live(self, sink: Sink, then: Callable[[], None]) -> None:
        """Call back once the query that fills a sink has caught up, or has ended."""
        if self.graph.is_behind(sink):
            self._awaited.append((sink, then))
        else:
            then()

    def start(
        self, name: str, plan: QueryPlan, sink: Sink, with_sql: str | None = None, afresh: Container[Source] = ()
    ) -> list[Notice]:
        """`with_sql` changes the catalog, in the commit of the query's first progress. `afresh` were just truncated."""
        self.graph.check(plan, afresh)
        if isinstance(sink, Source):
            self._commit_followed(self.graph.downstream([sink]))
        nodes, notices = self.graph.start(name, plan, sink)
        if with_sql:
            self._writer.execute(stored.CATALOG_TABLE, with_sql)
        self._run(self.graph.downstream(nodes), durable=sink.node is not None)
        return notices

    def subscribe(self, name: str, plan: SubscriptionPlan, reader: Subscriber) -> None:
        self._writer.flush()
        node = self.graph.subscribe(name, plan, reader)
        self.settle([node, *(each for each in node.inputs if isinstance(each, FollowedTable))])

    def stop(self, sink: Sink) -> None:
        self.graph.stop(sink)
        self._run([])

    def abort(self, task: Task, error: SqlError) -> None:
        """Stop a query for good, as a fault of its own would."""
        task.stop(error)
        self.graph.stop(task.sink)
        self._run(self.graph.downstream([task.sink] if isinstance(task.sink, Source) else []), durable=True)

    def define(self, relation: Relation, plan: QueryPlan | ViewPlan | None) -> list[Notice]:
        if isinstance(plan, QueryPlan):
            self.graph.check(plan)
        self._writer.run_alone(stored.create_sql(relation))
        source = self.graph.add(relation, plan)
        if isinstance(plan, QueryPlan):
            return self.start(str(relation.name), plan, source)
        self.settle([source, *(each for each in source.inputs if isinstance(each, FollowedTable))])
        return []

    def redefine(self, old: Relation, relation: Relation, plan: QueryPlan | ViewPlan | None) -> list[Notice]:
        if isinstance(plan, ViewPlan):
            raise not_built("replacing a materialized view")
        if plan is None:
            if isinstance(relation, Stream):
                self.graph.stream_node(relation.oid).check_alter(relation)
            self._writer.run_alone(stored.update_sql(old, relation))
            self.settle([self.graph.redefine(relation, None)])
            return []
        if self.graph.is_behind(self.graph.sources[relation.oid]):
            message = f'cannot replace {relation.kind} "{relation.name}" while it replays history'
            raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message)
        self.graph.check(plan)
        source = self.graph.redefine(relation, plan)
        return self.start(str(relation.name), plan, source, stored.update_sql(old, relation))

    def undefine(self, definitions: list[Definition], erase: bool) -> None:
        if erase:
            self._writer.run_alone("; ".join(map(stored.drop_sql, definitions)))
        self.graph.remove(definitions)
        stream_nodes: list[Node] = []
        for each in definitions:
            stream_node = self.graph.sources.get(each.stream) if isinstance(each, Connector) else None
            if isinstance(stream_node, StreamNode):
                stream_node.positions.pop(str(each.oid), None)
                stream_node.backlogs.pop(each.oid, None)
                stream_nodes.append(stream_node)
        self._run(self.graph.downstream(stream_nodes), durable=True)

    def attach(self, connector: Connector, old: Connector | None) -> None:
        stream_node = self.graph.stream_node(connector.stream)
        self._writer.begin_with(stored.update_sql(old, connector) if old else stored.create_sql(connector))
        if isinstance(connector, SinkConnector) and not old:
            stream_node.add_backlog(connector).create()
        self._checkpoints.record([stream_node], durable=True)

    def restart(self, stream_node: StreamNode, emptied: list[Relation]) -> None:
        """Make a stream and all that it feeds as new, in one commit. Then start their queries again."""
        nodes, graph, name = self.graph.restarted_with(stream_node), self.graph, stream_node.stream.name
        sources = [node for node in nodes if isinstance(node, Source)]
        tasks = [node for node in nodes if isinstance(node, Task) and node.sink is node.consumer]
        for each in sources:
            if isinstance(each, StreamNode) and each.stream.archived and all(each.stream.oid != r.oid for r in emptied):
                message = f'cannot truncate stream "{name}" because "{each.stream.name}" archives its effects'
                raise SqlError(SqlState.DEPENDENT_OBJECTS, message)
        for task in tasks:
            graph.check(task.query.plan, sources)
        self._writer.flush()
        followed = (each for each in sources if isinstance(each, TableSink) and each.is_followed)
        removed = {each: self._services.storage.rows_of(each.table) for each in followed if each.table in emptied}
        self._writer.begin_with("; ".join(f"DELETE FROM {identifier(each.stored_name)}" for each in emptied))
        for task in tasks:
            graph.stop(task.sink)
        for source in sources:
            source.start_afresh()
        graph.reorder()
        for sink, rows in removed.items():
            sink.note_removed(rows)
        self._checkpoints.record([*sources, *graph.run(graph.downstream(removed))], durable=True)
        for task in tasks:
            self.start(task.name, task.query.plan, task.sink, afresh=sources)

    def resume(self, relations: list[tuple[Relation, QueryPlan | ViewPlan | None]], sinks: list[SinkConnector]) -> None:
        never_ran = Recovery(self.graph, self._checkpoints, self._services).run(relations, sinks)
        self._checkpoints.review()
        self.graph.run([node for node, _ in self.graph.order])
        self._checkpoints.record_recovery()
        for name, plan, source in never_ran:
            self.start(name, plan, source)
        self.catch_up(float("inf"))

    def save_all(self) -> None:
        self._checkpoints.save_all()

    def _commit_followed(self, nodes: list[Node]) -> None:
        """A query reads an archive or APPEND table as what is committed, plus the rows of the batch in hand."""
        plans = (node.query.plan for node in nodes if isinstance(node, Task))
        if not all(isinstance(table, Table) for plan in plans for table in plan.tables):
            self._writer.flush()

    def _run(
        self, nodes: list[Node], then: Sequence[Callable[[], None]] = (), durable: bool = False, patient: bool = False
    ) -> None:
        self._checkpoints.review()
        ran = self.graph.run(nodes)
        if expiring := retention.expiring(ran):
            self._checkpoints.record(ran, durable=durable)
            for sink in expiring:
                for _ in retention.expire(sink, self._services):
                    self._checkpoints.record(self.graph.run(self.graph.downstream([sink])))
            ran = []
        self._checkpoints.record(ran, then, durable, patient)
        awaited, self._awaited = self._awaited, []
        for sink, callback in awaited:
            self.when_live(sink, callback)
