"""Building a view or active table anew. The old one goes on, and is what readers see, until the new is whole.

begin       the new one joins the plan, under an oid of its own. It reads its past in slices, as any new one does
take_over   in one commit, the old one gets its operators, its rows and its definition
drop        instead, if it fails or its statement is cancelled. A crash does the same, since none of it is stored
"""

from tailrace.catalog import stored
from tailrace.engine.ticks.query import Position
from tailrace.model.definitions import MaterializedView, Relation
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import EARLIEST
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import ViewPlan
from tailrace.runtime.graph import queries
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes.sources import Offset, Services, Source
from tailrace.runtime.nodes.staged_table import StagedTable
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.tasks import history
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.successor import Successor

_NEW_ONE = Successor | StagedTable


class Rebuilder:
    """Each method returns the nodes that must run next."""

    def __init__(self, graph: Graph, services: Services) -> None:
        self._graph = graph
        self._services = services

    def begin(self, oid: int, relation: Relation, plan: QueryPlan | ViewPlan) -> list[Node]:
        graph, what = self._graph, f'{relation.kind} "{relation.name}"'
        if (old := graph.sources.get(relation.oid)) is None:
            raise SqlError(SqlState.UNDEFINED_TABLE, f"{what} was dropped")
        if graph.is_behind(old) or any(each.old is old for each in self._new_ones().values()):
            raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f"{what} is being filled by another statement")
        self._services.storage.check_room()
        self._services.writer.flush()
        if isinstance(plan, QueryPlan):
            assert isinstance(old, TableSink)
            return self._begin_table(oid, old, plan)
        assert isinstance(old, ViewNode)
        for spec in plan.parts:
            queries.check(graph, spec.plan)
        successor = graph.add_successor(oid, old, plan)
        try:
            old.past.kept(old.current, successor.current)
        except SqlError as error:
            successor.stop(error)
        for part in successor.current.parts:
            # One that has stopped is to start again.
            part.failure = None
        return [successor, *successor.followed_tables]

    def take_over(self, oid: int, old: Relation, relation: Relation) -> list[Node]:
        graph = self._graph
        if not isinstance(new := graph.sources.get(oid), _NEW_ONE):
            raise SqlError(SqlState.UNDEFINED_TABLE, f'another session has dropped "{old.name}" or what it reads')
        if new.failure:
            raise new.failure
        if isinstance(new, Successor):
            assert isinstance(relation, MaterializedView)
            new.old.take_over(new, relation, stored.update_sql(old, relation), len(graph.downstream([new.old])) > 1)
            graph.views.review_leads()
            return [new.old]
        new.hand_over()
        self._services.writer.execute(stored.CATALOG_TABLE, stored.update_sql(old, relation))
        graph.redirect(new, new.old)
        return [graph.tasks[new.old], new.old]

    def drop(self, oid: int) -> None:
        if isinstance(new := self._graph.sources.get(oid), _NEW_ONE):
            self._graph.discard(oid)
            if isinstance(new, StagedTable):
                new.close()

    def interrupt(self, changed: list[Node], error: SqlError) -> None:
        """Fail those that are among these nodes."""
        for new in (each for each in self._new_ones().values() if each in changed):
            self._graph.stop(new)
            new.end(error)

    def resting_on(self, oids: set[int]) -> list[int]:
        def needs(new: Successor | StagedTable) -> tuple[int, ...]:
            return (new.old.view.oid, *new.plan.needs) if isinstance(new, Successor) else (new.old.table.oid,)

        return [oid for oid, new in self._new_ones().items() if oids.intersection(needs(new))]

    def _new_ones(self) -> dict[int, Successor | StagedTable]:
        return {oid: each for oid, each in self._graph.sources.items() if isinstance(each, _NEW_ONE)}

    def _begin_table(self, oid: int, old: TableSink, plan: QueryPlan) -> list[Node]:
        graph, name = self._graph, str(old.table.name)
        queries.check(graph, plan)
        # A REPLACE table fills its windows from the archives. An inline stream has none, and must be made again.
        began, later = ({}, None) if old.table.replace and not plan.inner else self._starting_point(old, plan)
        graph.sources[oid] = new = StagedTable(oid, old, None if later is None else 2 * later + 1, self._services)
        task, lacking = queries.attach(graph, name, plan, new), list[Source]()
        for each in task.with_helpers():
            _go_back(each, began, forced=later is not None)
            with each.guarded():
                lacking += each.start(resumes=False)
        if partial := next((each for each in lacking if isinstance(each, StreamNode)), None):
            self.interrupt([new], _only_a_part(partial))
            return []
        return list(task.with_helpers())

    def _starting_point(self, old: TableSink, plan: QueryPlan) -> tuple[dict[int, Offset], int | None]:
        """Return where it began in each stream. If retention has since taken rows, that is later, at the time given."""
        storage, running = self._services.storage, self._graph.tasks.get(old)
        streams = [self._graph.stream_node(each.oid) for each in plan.named_streams]

        def at(stream: StreamNode, time: int) -> Offset:
            first = history.first_row_since(stream, time, storage)
            return Offset(stream.fed.rows if first is None else first - 1, time)

        began = {int(oid): Offset(*offset) for oid, offset in old.began.items()}
        for stream in (each for each in streams if each.stream.oid not in began):
            if running is None:
                message = f'the starting point of "{old.table.name}" in stream "{stream.stream.name}" is not known'
                raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="CREATE OR REPLACE starts it again.")
            start = running.query.position.start
            began[stream.stream.oid] = Offset(0, None) if start is None else at(stream, start)
        cut = [each for each in streams if each.first_kept_row > 1]
        if not cut:
            return began, None
        if plan.inner:
            raise _only_a_part(cut[0])
        whole_from = max(each.removed_before or EARLIEST for each in cut)
        there = Position(starts=[whole_from], start=whole_from, clock=whole_from)
        since = min(history.needed_since(plan, there, each.stream, True, storage) or whole_from for each in cut)
        later = 2 * whole_from - since
        if since <= EARLIEST or any(later > (each.fed.clock or EARLIEST) for each in cut):
            raise _only_a_part(cut[0])
        if plan.start_at is None and all((began[each.stream.oid].clock or EARLIEST) > later for each in streams):
            return began, None
        return {each.stream.oid: at(each, later + 1)._replace(clock=later) for each in streams}, later


def _go_back(task: Task, began: dict[int, Offset], forced: bool) -> None:
    """A query with START has gone back already, and so have its helpers, which are open.

    One that was made before a stream had a clock began at its origin.
    """
    plan, position = task.query.plan, task.query.position
    position.skips_past, was_open = forced, position.is_open
    position.is_open |= not plan.has_start and all(each.clock is None for each in began.values()) and bool(began)
    for index, stream in enumerate(task.stream_nodes):
        has_start = plan.start_at is not None or history.start_after(plan, stream.stream.oid) is not None
        if (offset := began.get(stream.stream.oid)) and (forced or not (has_start or was_open)):
            position.seen[index] = offset.rows
            position.starts[index] = stream.clock.state.origin if offset.clock is None else offset.clock


def _only_a_part(stream: StreamNode) -> SqlError:
    message = f'the table would start again from a part of the rows of stream "{stream.stream.name}"'
    hint = "To start again all the same, DROP the table and CREATE it."
    return SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f"{message}: retention has removed some", hint=hint)
