"""Changing the shared plan between two consistent points."""

import pyarrow as pa

from tailrace.catalog import stored
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import (
    Connector,
    Definition,
    Relation,
    SinkConnector,
    Stream,
)
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.model.feeds import Tally
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan, ViewPlan
from tailrace.runtime.driving.catching_up import LONGEST_QUANTUM, CatchingUp
from tailrace.runtime.driving.rebuilding import Rebuilder
from tailrace.runtime.driving.resetting import ClockReset
from tailrace.runtime.driving.truncating import Truncation
from tailrace.runtime.durability.recovery import Recovery
from tailrace.runtime.graph import queries
from tailrace.runtime.graph.graph import Node
from tailrace.runtime.nodes.corrections import Correction
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Services, Sink, Source
from tailrace.runtime.nodes.staged_table import STAGED
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.preemption.suspects import SUSPECTS
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.parts import PartNode
from tailrace.runtime.views.subscription import Subscriber
from tailrace.runtime.views.successor import Successor


class Driver(CatchingUp):
    def __init__(self, services: Services, snapshot_rows: int) -> None:
        super().__init__(services, snapshot_rows)
        self._rebuilder = Rebuilder(self.graph, services)

    def set_paused(self, source: Source, is_paused: bool) -> None:
        self._run(self.graph.downstream(self.graph.set_paused(source, is_paused)), durable=True)

    def subscribe(self, name: str, plan: SubscriptionPlan, reader: Subscriber) -> list[Notice]:
        for part in plan.view.parts:
            queries.check(self.graph, part.plan)
        self._writer.flush()
        node = self.graph.subscribe(name, plan, reader)
        self._run_new(node)
        return self._start_parts()

    def stop(self, sink: Sink) -> None:
        self.graph.stop(sink)
        self._run([])

    def abort(self, query: Task | ViewNode, error: SqlError) -> None:
        """Stop a query or view for good, as a fault of its own would."""
        query.stop(error)
        self.graph.stop(sink := query.sink if isinstance(query, Task) else query)
        self._run(self.graph.downstream([sink] if isinstance(sink, Source) else []), durable=True)

    def define(self, relation: Relation, plan: QueryPlan | ViewPlan | None) -> list[Notice]:
        for query in [part.plan for part in plan.parts] if isinstance(plan, ViewPlan) else filter(None, [plan]):
            queries.check(self.graph, query)
        self._writer.run_alone(stored.create_sql(relation))
        source = self.graph.add(relation, plan)
        if isinstance(plan, QueryPlan):
            return self.start(str(relation.name), plan, source)
        self._run_new(source)
        return [*self._start_parts(), *_waiting_notices(source)]

    def rebuild(self, oid: int, relation: Relation, plan: QueryPlan | ViewPlan) -> list[Notice]:
        """Begin to build a view or active table anew, under an oid of its own."""
        self._run(self.graph.downstream(self._rebuilder.begin(oid, relation, plan)))
        return [*self._start_parts(), *_waiting_notices(self.graph.sources[oid])]

    def end_rebuild(self, oid: int, old: Relation, relation: Relation | None) -> bool:
        """What was built becomes the `relation`, or with none is dropped. Return False if it is behind again."""
        if relation and isinstance(new := self.graph.sources.get(oid), Successor):
            self._await_views([new])
            if new.is_behind:
                return False
        with self._services.following.committing:
            changed = []
            try:
                if relation:
                    self._writer.flush()
                    changed = self._rebuilder.take_over(oid, old, relation)
            finally:
                self._rebuilder.drop(oid)
                self._run(self.graph.downstream(changed), durable=True)
                self._writer.flush()
        return True

    def redefine(self, old: Relation, relation: Relation, plan: QueryPlan | None) -> list[Notice]:
        if plan is None:
            if isinstance(relation, Stream):
                self.graph.stream_node(relation.oid).check_alter(relation)
            self._writer.run_alone(stored.update_sql(old, relation))
            self.settle([self.graph.redefine(relation, None)])
            return []
        task = self.graph.tasks.get(self.graph.sources[relation.oid])
        self._rejoin(tasks := list(task.with_helpers()) if task else [])
        if any(each.lag for each in tasks) or self.graph.is_behind(self.graph.sources[relation.oid]):
            message = f'cannot replace {relation.kind} "{relation.name}" while its query is behind or paused'
            raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="Wait for it, RESUME it, or DROP it.")
        queries.check(self.graph, plan)
        source = self.graph.redefine(relation, plan)
        return self.start(str(relation.name), plan, source, stored.update_sql(old, relation))

    def undefine(self, definitions: list[Definition], erase: bool) -> None:
        if erase:
            self._writer.run_alone("; ".join(map(stored.drop_sql, definitions)))
        for oid in self._rebuilder.resting_on({each.oid for each in definitions}):
            self.graph.sources[oid].end(
                SqlError(SqlState.UNDEFINED_TABLE, "another session has dropped it or its source")
            )
            self._rebuilder.drop(oid)
        for source in filter(None, (self.graph.sources.get(each.oid) for each in definitions)):
            if isinstance(source, ViewNode):
                source.end(SqlError(SqlState.UNDEFINED_TABLE, "another session has dropped it"))
        self.graph.remove(definitions)
        stream_nodes: list[Node] = []
        for each in definitions:
            stream_node = self.graph.sources.get(each.stream) if isinstance(each, Connector) else None
            if isinstance(stream_node, StreamNode):
                stream_node.positions.pop(str(each.oid), None)
                stream_node.backlogs.pop(each.oid, None)
                stream_nodes.append(stream_node)
        self._run(self.graph.downstream(stream_nodes), durable=True)

    def attach(self, connector: Connector, relation: Relation, old: Connector | None) -> None:
        self._writer.begin_with(stored.update_sql(old, connector) if old else stored.create_sql(connector))
        if isinstance(connector, SinkConnector) and not old:
            (stream_node := self.graph.add_sink(connector, relation)).add_backlog(connector).create()
            self._checkpoints.record([stream_node], durable=True)
        else:
            self._checkpoints.record([], durable=True)

    def correct(self, stream: Stream, old: pa.Table, new: pa.Table | None) -> Tally | None:
        """Commit a change to an archive together with its effects. See `messages.Correct`."""
        node = self.graph.stream_node(stream.oid)
        if node.stream.columns != stream.columns:
            raise SqlError(SqlState.SERIALIZATION_FAILURE, f'another session has changed stream "{stream.name}"')
        self._services.storage.check_room()
        self._writer.flush()
        if not Correction(node, old, new, self._services).apply():
            return None
        self._run(self.graph.downstream([node]), durable=True)
        self._writer.flush()
        return node.misses.take().get(None, Tally())

    def reset_clock(self, stream_node: StreamNode, time: int | None) -> list[Notice]:
        self._services.storage.check_room()
        self._rejoin(self.graph.downstream([stream_node]))
        self._writer.flush()
        reset = ClockReset(self.graph, self._services, stream_node)
        try:
            reset.run(time)
        except SqlError:
            self._run([])
            raise
        self._run(reset.nodes, durable=True)
        for task in reset.readers_of_commits:
            self._writer.flush()
            with task.guarded():
                task.refill_table()
            self._run(self.graph.downstream([task]), durable=True)
        return reset.notices

    def restart(self, stream_node: StreamNode, emptied: list[Relation]) -> None:
        """Make a stream and all that it feeds as new, in one commit. Then start their queries again."""
        truncation = Truncation(self.graph, self._services, stream_node, emptied)
        self._writer.flush()
        truncation.check()
        changed, sources = truncation.run(self._rebuilder), truncation.sources
        self._checkpoints.record([*sources, *self.graph.run(self.graph.downstream(changed))], durable=True)
        self._await_views(truncation.views, sources)
        for task in (each for each in truncation.tasks if not isinstance(each.sink, PartNode)):
            self._start_again(task.name, task.query.plan, task.sink, sources)

    def resume(
        self, relations: list[tuple[Relation, QueryPlan | ViewPlan | None]], sinks: list[tuple[SinkConnector, Relation]]
    ) -> None:
        never_ran = Recovery(self.graph, self._checkpoints, self._services).run(relations, sinks)
        self._checkpoints.review()
        self.graph.run([node for node, _ in self.graph.order])
        self._checkpoints.record_recovery()
        if SUSPECTS.guilty:
            self._checkpoints.record([], durable=True)
        for table in self._services.storage.tables_named(STAGED):
            self._writer.run_alone(f"DROP TABLE {identifier(table)}")
        self._await_views(self.graph.views.nodes)
        for name, plan, source in never_ran:
            self._start_again(name, plan, source)
        self.catch_up(LONGEST_QUANTUM)
        self._note_held_up()

    def _run_new(self, source: Source) -> None:
        """Mark the progress of a node that has just been added, and of the tables that it has begun to follow."""
        self._run(self.graph.downstream([source, *(each for each in source.inputs if isinstance(each, FollowedTable))]))


def _waiting_notices(source: Source) -> list[Notice]:
    tables = source.awaited_tables if isinstance(source, ViewNode) else []
    return [Notice(f'waiting for the open transactions that have written to "{each.name}"') for each in tables]
