"""Running the shared plan from one consistent point to the next, and changing it in between."""

import time
from collections.abc import Callable, Collection, Container, Iterable

import pyarrow as pa

from tailrace.catalog import stored
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import (
    Connector,
    Definition,
    MaterializedView,
    Relation,
    SinkConnector,
    Stream,
    Table,
)
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.model.feeds import Tally
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan, ViewPlan
from tailrace.runtime.durability import retention
from tailrace.runtime.durability.checkpoints import Checkpoints
from tailrace.runtime.durability.recovery import Recovery
from tailrace.runtime.graph import queries
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes.change_stream import ChangeNode
from tailrace.runtime.nodes.corrections import Correction
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Services, Sink, Source
from tailrace.runtime.nodes.staged_table import STAGED, StagedTable
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.preemption.suspects import SUSPECTS
from tailrace.runtime.preemption.usage import LONGEST_TURN
from tailrace.runtime.rebuilding import Rebuilder
from tailrace.runtime.resetting import ClockReset
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.parts import PartNode, WindowPart
from tailrace.runtime.views.past import Past
from tailrace.runtime.views.subscription import Subscriber, Subscription
from tailrace.runtime.views.successor import Successor

# How long a task that is behind works at a time. Input that comes meanwhile waits.
_SHORTEST_QUANTUM, _LONGEST_QUANTUM = 0.003, 0.1
_LONGEST_GOODBYE = 5.0


class Driver:
    """Each method leaves the plan settled: all input so far has had its effects, and the writer has a mark."""

    def __init__(self, services: Services, snapshot_rows: int) -> None:
        self.graph = Graph(services)
        self._services = services
        self._writer = services.writer
        self._checkpoints = Checkpoints(self.graph, services, snapshot_rows)
        self._rebuilder = Rebuilder(self.graph, services)
        self._awaited: list[tuple[Sink, Callable[[], None]]] = []

    def settle(
        self, changed: list[Node], then: Iterable[Callable[[], None]] = (), durable: bool = False, patient: bool = False
    ) -> None:
        """Run what these sources feed. `then` is read once they have run.

        Its calls are made after the commit, unless it is `patient`, as in `Mark`.
        """
        nodes = self.graph.downstream(changed)
        self._commit_followed(nodes)
        self._run(nodes, then, durable, patient)

    def follow_wall_clock(self, now: int) -> None:
        """Move now() in the views, if that is due."""
        if views := self.graph.views.move_clock(now):
            self.settle(list(views))

    def revise_overdue(self, now: float) -> None:
        """Revise the ticks that were left for later, where that time has come."""
        if streams := [stream for stream, due in self.graph.groups.revisions_due.items() if due <= now]:
            self.settle(list(streams))

    def expire_views(self) -> None:
        for view in [each for each in self.graph.views.nodes if each.can_expire]:
            self._writer.flush()
            view.expire(is_followed=len(nodes := self.graph.downstream([view])) > 1)
            self._run(nodes)

    def catch_up(self, seconds: float) -> None:
        """Let the views and tasks that are behind work for about this long, or a little while if that is none."""
        for changes in self.graph.ready_to_begin:
            self._begin(changes)
        self._fill_views(deadline := time.monotonic() + seconds)
        while self.graph.lagging:
            self._replay_slice(deadline - time.monotonic())
            if time.monotonic() >= deadline:
                return

    def prepare(self, stream_node: StreamNode) -> None:
        self.graph.groups.prepare(stream_node)
        if not self._checkpoints.is_reviewed:
            self._run([])

    def set_paused(self, source: Source, is_paused: bool) -> None:
        self._run(self.graph.downstream(self.graph.set_paused(source, is_paused)), durable=True)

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
        queries.check(self.graph, plan, afresh)
        if isinstance(sink, Source):
            self._commit_followed(self.graph.downstream([sink]))
        nodes, notices = queries.start(self.graph, name, plan, sink)
        if with_sql:
            self._writer.execute(stored.CATALOG_TABLE, with_sql)
        self._run(self.graph.downstream(nodes), durable=sink.node is not None)
        return notices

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
        nodes, graph, name = self.graph.restarted_with(stream_node), self.graph, stream_node.stream.name
        views = [node for node in nodes if isinstance(node, ViewNode) and node.node]
        sources = [node for node in nodes if isinstance(node, Source) and not isinstance(node, ViewNode | StagedTable)]
        tasks = [node for node in nodes if isinstance(node, Task) and node.sink is node.consumer]
        tasks = [task for task in tasks if not isinstance(task.sink, StagedTable)]
        cascades, emptied = emptied, [each for each in emptied if not isinstance(each, MaterializedView)]
        self._writer.flush()
        for view in (each for each in views if each.view not in cascades):
            view.check_can_restart(sources)
        for each in sources:
            if isinstance(each, StreamNode) and each.stream.archived and all(each.stream.oid != r.oid for r in emptied):
                message = f'cannot truncate stream "{name}" because "{each.stream.name}" archives its effects'
                raise SqlError(SqlState.DEPENDENT_OBJECTS, message)
        for task in tasks:
            queries.check(graph, task.query.plan, [*sources, *views])
            is_kept = isinstance(task.sink, TableSink) and task.sink.table not in emptied
            upstream = graph.upstream([task]) if is_kept and any(graph.not_live) else ()
            if any(isinstance(each, Task) and each.is_behind and not each.is_filling for each in upstream):
                message = f'cannot truncate stream "{name}" while "{task.name}" has yet to get some of its rows'
                raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="RESUME what is paused, or wait.")
        followed = (each for each in sources if isinstance(each, TableSink) and each.is_followed)
        removed = {each: self._services.storage.rows_of(each.table) for each in followed if each.table in emptied}
        appended = [each.table for each in sources if type(each) is TableSink and not each.table.replace]
        deletes = [f"DELETE FROM {identifier(each.stored_name)}" for each in emptied]
        self._writer.begin_with("; ".join([*deletes, *map(stored.keep_ticks_sql, appended)]))
        self._services.edits.tables.update(each.oid for each in appended)
        truncated = SqlError(SqlState.SERIALIZATION_FAILURE, f'stream "{name}" was truncated')
        self._rebuilder.interrupt(nodes, truncated)
        for subscription in (node for node in nodes if isinstance(node, Subscription)):
            subscription.stop(truncated)
            graph.stop(subscription.reader)
        for task in tasks:
            graph.stop(task.sink)
        for source in sources:
            source.start_afresh()
        for view in views:
            view.past = Past()
            view.fill_again(has_readers=len(graph.downstream([view])) > 1)
        graph.reorder()
        for table, rows in removed.items():
            table.note_removed(rows)
        changed = [*removed, *views, *(each for each in sources if isinstance(each, WindowPart))]
        self._checkpoints.record([*sources, *graph.run(graph.downstream(changed))], durable=True)
        self._await_views(views, sources)
        for task in (each for each in tasks if not isinstance(each.sink, PartNode)):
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
        self.catch_up(_LONGEST_QUANTUM)
        self._note_held_up()

    def save_all(self) -> None:
        """Windows cannot be saved in mid-turn, so a turn gets a little time to end if no log could bring them back."""
        deadline = time.monotonic() + _LONGEST_GOODBYE
        own: list[Task] = [each for each in self.graph.not_live if isinstance(each, OwnTask)]
        for task, turn in [(each, each.turn) for each in own if each.turn and each.node and not each.lasts]:
            while task.turn is turn and (left := deadline - time.monotonic()) > 0:
                if turn.fiber and not turn.fiber.is_ready:
                    time.sleep(_SHORTEST_QUANTUM)
                else:
                    self._run(self.graph.downstream(self.graph.catch_up(task, left)))
        for task in list(self.graph.not_live):
            task.interrupt()
        for view in self.graph.views.nodes:
            view.interrupt()
        self._checkpoints.save_all()

    def _run_new(self, source: Source) -> None:
        """Mark the progress of a node that has just been added, and of the tables that it has begun to follow."""
        self._run(self.graph.downstream([source, *(each for each in source.inputs if isinstance(each, FollowedTable))]))

    def _begin(self, changes: ChangeNode) -> None:
        """A sink's first rows must be committed before the table can change again."""
        self.settle([*changes.inputs])
        self._writer.flush()
        changes.begin()
        self._run(self.graph.downstream([changes]), durable=True)
        self._writer.flush()

    def _fill_views(self, deadline: float) -> None:
        """Give each view that is being filled, or lags, a turn, and more until the deadline."""
        while True:
            self._start_parts()
            self._give_turns(views := self.graph.views.fillable)
            if not views or time.monotonic() >= deadline:
                return

    def _await_views(self, views: list[ViewNode], afresh: Collection[Source] = ()) -> None:
        """Wait until these are filled, unless that takes long. Then it goes on in the background."""
        deadline = time.monotonic() + LONGEST_TURN
        while (left := deadline - time.monotonic()) > 0:
            self._start_parts(afresh)
            unfilled = [each for each in views if self.graph.is_behind(each)]
            parts = [part for each in unfilled for part in each.current.parts]
            if ready := [each for each in unfilled if each.wants_turn]:
                self._give_turns(ready, min(left / len(ready), _LONGEST_QUANTUM))
            elif any(task.consumer in parts for task in self.graph.lagging):
                self._replay_slice(left)
            else:
                return

    def _give_turns(self, views: list[ViewNode], seconds: float = 0.0) -> None:
        for view in (each for each in views if each.wants_turn):
            self._commit_followed(nodes := self.graph.downstream([view]))
            if view.take_turn(seconds):
                self._run(nodes)
            if view.is_filled:
                self._go_live(view)

    def _go_live(self, view: ViewNode) -> None:
        self._commit_followed(nodes := self.graph.downstream([view]))
        view.go_live()
        # Its waiting readers must not get in before its rows are committed.
        with self._services.following.committing:
            self._run(nodes, durable=view.node is not None)
            if view.node:
                self._writer.flush()

    def _replay_slice(self, seconds: float = 0.0) -> None:
        """A task's state must have been saved before it takes a turn that may be suspended."""
        task, *others = self.graph.lagging
        if not self._checkpoints.is_reviewed:
            self._run([])
        share = min(max(seconds / (1 + len(others)), _SHORTEST_QUANTUM), _LONGEST_QUANTUM)
        self._commit_followed(self.graph.downstream([task]))
        if (done := self.graph.catch_up(task, share)) or self._writer.needs_mark:
            self._run(self.graph.downstream(done))

    def _rejoin(self, nodes: Iterable[Node]) -> None:
        """Have those of these tasks go live that have caught up."""
        if tasks := [each for each in nodes if isinstance(each, Task) and each.lag and not each.is_behind]:
            for task in tasks:
                self.graph.rejoin(task, at_once=True)
            self._run(self.graph.downstream(tasks))

    def _note_held_up(self) -> None:
        """Readers must learn of a query that has fallen behind before any write returns that it has not had."""
        following = self._services.following
        following.held_up = following.held_up | self.graph.held_up()
        following.is_any_behind |= bool(following.held_up) or any(each.is_behind for each in self.graph.not_live)

    def release_readers(self) -> None:
        """Let readers pass that no query holds up any more, once its results are committed."""
        following = self._services.following
        if following.is_any_behind:
            if (held_up := self.graph.held_up()) != following.held_up:
                self._writer.flush()
            following.held_up = held_up
            following.is_any_behind = bool(held_up) or any(each.is_behind for each in self.graph.not_live)

    def _start_parts(self, afresh: Collection[Source] = ()) -> list[Notice]:
        """Start as new the views' parts that have no task: after CREATE, TRUNCATE, or a crash in mid-filling."""
        notices: list[Notice] = []
        for view in [each for each in self.graph.views.nodes if each.current.parts]:
            for part in (each for each in view.current.parts if each not in self.graph.tasks):
                awaited = (each for each in self.graph.views.nodes if each.view.oid in part.spec.plan.needs)
                if not (view.failure or any(each.is_behind for each in awaited)):
                    part.start_afresh()
                    self._run(self.graph.downstream([part]))
                    notices += self._start_again(str(view.view.name), part.spec.plan, part, afresh)
        return list(dict.fromkeys(notices))

    def _start_again(self, name: str, plan: QueryPlan, sink: Sink, afresh: Collection[Source] = ()) -> list[Notice]:
        """A view that the query reads may have stopped meanwhile, or be slow to fill."""
        try:
            return self.start(
                name, plan, sink, afresh=[*afresh, *(each for each in self.graph.views.nodes if each.is_behind)]
            )
        except SqlError as error:
            sink.end(error)
            self._services.journal.failed(name, None, error, lasting=sink.node is not None)
            self._run(self.graph.downstream([sink] if isinstance(sink, Source) else []), durable=True)
            return []

    def _commit_followed(self, nodes: list[Node]) -> None:
        """A query reads an archive or APPEND table as what is committed, plus the rows of the batch in hand."""
        plans = (node.query.plan for node in nodes if isinstance(node, Task))
        if not all(isinstance(table, Table) for plan in plans for table in plan.tables):
            self._writer.flush()

    def _run(
        self, nodes: list[Node], then: Iterable[Callable[[], None]] = (), durable: bool = False, patient: bool = False
    ) -> None:
        self._checkpoints.review()
        ran = self.graph.run(nodes, patient)
        self._note_held_up()
        if expiring := retention.expiring(ran):
            self._checkpoints.record(ran, durable=durable)
            for table in expiring:
                for _ in retention.expire(table, self._services):
                    self._checkpoints.record(self.graph.run(self.graph.downstream([table])))
            ran = []
        self._checkpoints.record(ran, then, durable, patient)
        if self._services.edits.is_awaited:
            # Under a steady feed, some revision would always be uncommitted.
            self._writer.flush()
        awaited, self._awaited = self._awaited, []
        for sink, callback in awaited:
            self.when_live(sink, callback)


def _waiting_notices(source: Source) -> list[Notice]:
    tables = source.awaited_tables if isinstance(source, ViewNode) else []
    return [Notice(f'waiting for the open transactions that have written to "{each.name}"') for each in tables]
