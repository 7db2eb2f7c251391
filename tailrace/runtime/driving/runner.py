"""Running the shared plan from one consistent point to the next."""

from collections.abc import Callable, Collection, Container, Iterable

from tailrace.catalog import stored
from tailrace.model.definitions import (
    Table,
)
from tailrace.model.errors import Notice, SqlError
from tailrace.plan.plans import QueryPlan
from tailrace.runtime.durability import retention
from tailrace.runtime.durability.checkpoints import Checkpoints
from tailrace.runtime.graph import queries
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes.sources import Services, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.tasks.task import Task


class Runner:
    """Each method leaves the plan settled: all input so far has had its effects, and the writer has a mark."""

    def __init__(self, services: Services, snapshot_rows: int) -> None:
        self.graph = Graph(services)
        self._services = services
        self._writer = services.writer
        self._checkpoints = Checkpoints(self.graph, services, snapshot_rows)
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

    def prepare(self, stream_node: StreamNode) -> None:
        self.graph.groups.prepare(stream_node)
        if not self._checkpoints.is_reviewed:
            self._run([])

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

    def release_readers(self) -> None:
        """Let readers pass that no query holds up any more, once its results are committed."""
        following = self._services.following
        if following.is_any_behind:
            if (held_up := self.graph.held_up()) != following.held_up:
                self._writer.flush()
            following.held_up = held_up
            following.is_any_behind = bool(held_up) or any(each.is_behind for each in self.graph.not_live)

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

    def _note_held_up(self) -> None:
        """Readers must learn of a query that has fallen behind before any write returns that it has not had."""
        following = self._services.following
        following.held_up = following.held_up | self.graph.held_up()
        following.is_any_behind |= bool(following.held_up) or any(each.is_behind for each in self.graph.not_live)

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
